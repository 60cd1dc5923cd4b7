"""`scan` as `Loop`, and `ifelse` as `If`. Their graphs read the values around them directly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..core import Apply, Variable
from ..core.control.branches import Cond
from ..core.control.loops import Scan
from ..runtime.extents import Extent, Shape, Symbol, equal, less
from .arrays import flip, length_of, reshape
from .checks import Misfit, after, all_hold, assertion
from .lengths import is_negative_length
from .scope import Scope
from .values import Dims, OnnxGraph, OnnxValue, constant, convert, emit, emit_many, only_element, serials


def _results(scope: Scope, outputs: Sequence[Variable]) -> list[tuple[OnnxValue, Dims]]:
    return list(zip(scope.checked(scope.translate(outputs)), map(scope.declared, outputs), strict=True))


def _seen_from(scope: Scope, extent: Extent) -> Extent | None:
    return None if scope.formulas.evaluate(extent) is None else extent


def translate_cond(op: Cond, scope: Scope, node: Apply, read: Sequence[int]) -> None:
    test = scope.values[node.inputs[0]]
    sides = [[side[k] for k in read] for side in (op.then, op.otherwise)]
    if (known := only_element(test)) is not None:  # The other side may be dropout, in a phase that is off.
        sides = [sides[0 if known else 1]]
    bodies, shapes = [], []
    for side in sides:
        start, inner = next(serials), scope.entered(op.inputs, node.inputs[1:])
        bodies.append(OnnxGraph([], _results(inner, side), start))
        shapes.append([inner.shapes[x] for x in side])
    results = [value for value, _ in bodies[0].outputs]
    if known is None:
        dtypes = [value.dtype for value in results]
        results = emit_many("If", [test], dtypes, then_branch=bodies[0], else_branch=bodies[1])
    for k, value, first, last in zip(read, results, shapes[0], shapes[-1], strict=True):
        shape = [_seen_from(scope, a) if a == b else None for a, b in zip(first, last, strict=True)]
        scope.bind(node.outputs[k], value, shape)


def _live(
    wanted: Sequence[OnnxValue], following: Mapping[OnnxValue, OnnxValue], start: int
) -> set[OnnxValue]:
    """Return what a step needs for `wanted`, now or at a later step. An idle random state is not among it."""
    live: set[OnnxValue] = set()
    pending = list(wanted)
    while pending:
        if (value := pending.pop()) not in live and value.serial > start:
            live.add(value)
            pending += [following[value]] if value in following else value.node.needs if value.node else []
    return live


def _hoist_checks(scope: Scope, step: Scope, steps: Extent) -> Extent:
    """Move out of a loop the checks that are the same at each step. Return how many of them fail."""
    if not isinstance(negative := less(steps, 0), Symbol) or not is_negative_length(negative):
        scope.misfits.append(Misfit(((negative, True),), "scan: n_steps is negative"))
    failing: list[Extent] = []
    misfits, step.misfits = step.open_misfits(), []
    for misfit in misfits:
        if scope.formulas.evaluate(all_hold(misfit.answers)) is None:
            step.misfits.append(misfit)
        else:
            scope.misfits.append(Misfit(((less(0, steps), True), *misfit.answers), misfit.cause))
            failing.append(all_hold(misfit.answers))
    return sum(failing)


def _with_lengths(scope: Scope, stack: OnnxValue, rows: OnnxValue, shape: Shape) -> OnnxValue:
    """Give a loop's output the lengths of a step's result, which engines make 0 if there is no step."""
    sizes = [scope.formulas.evaluate(extent) for extent in shape]
    if any(size is None for size in sizes):
        cause = "scan: there are no steps, and only a step can tell the shape of an output"
        stack = after(stack, [assertion(convert(rows < 1, "int64"), cause)])
    return reshape(stack, [rows, *(length_of(stack, k) if n is None else n for k, n in enumerate(sizes, 1))])


def translate_scan(op: Scan, scope: Scope, node: Apply, read: Sequence[int]) -> None:
    outer = dict(zip(op.inputs, node.inputs, strict=False))
    steps, count = scope.values[node.inputs[-1]], len(op.carry)
    stacked = [k for k in read if count <= k < count + len(op.stacked)]

    start, inner = next(serials), scope.entered(op.constants, [outer[x] for x in op.constants])
    turn, going = OnnxValue("int64"), OnnxValue("bool")
    row = steps - 1 - turn if op.reverse else turn
    for x in op.sequences:
        inner.bind(x, emit("Gather", scope.values[outer[x]], row), scope.shapes[outer[x]][1:])
    for x in op.carry:
        inner.bind(x, OnnxValue(scope.dtype(x.dtype)), scope.shapes[outer[x]])
    results = inner.translate(op.results)
    for x, new in zip(op.carry, op.following, strict=True):
        for before, now in zip(inner.shapes[x], inner.shapes[new], strict=True):
            inner.require_equal(before, now, "scan: a step changes the shape of a state")
    is_unworkable = _hoist_checks(scope, inner, scope.integer(node.inputs[-1]))
    [again] = inner.checked([going if op.stop is None else ~convert(results[-1], "bool")])
    following = {inner.values[x]: new for x, new in zip(op.carry, results, strict=False)}
    wanted = [inner.values[op.carry[k]] for k in read if k < count] + [results[k] for k in stacked]
    live = _live([again, *wanted], following, start)
    carried = [k for k, x in enumerate(following) if x in live]
    inputs = [(inner.values[op.carry[k]], inner.declared(op.carry[k])) for k in carried]
    outputs = [(results[k], inner.declared(op.results[k])) for k in carried + stacked]
    counted = op.stop is not None
    outputs += [(turn, [])] * counted
    step = OnnxGraph([(turn, []), (going, []), *inputs], [(again, []), *outputs], start)

    initial = [scope.values[outer[op.carry[k]]] for k in carried]
    dtypes = [value.dtype for value, _ in outputs]
    results = emit_many("Loop", [steps, constant(True, "bool"), *initial], dtypes, body=step)
    made = length_of(results[-1], 0) if counted else steps
    if counted:
        scope.bind(node.outputs[-1], made)
    for k, value in zip(carried, results, strict=False):
        scope.bind(node.outputs[k], value, scope.shapes[node.inputs[k]])
    for k, value in zip(stacked, results[len(carried) :], strict=False):
        shape = inner.shapes[op.results[k]]
        if op.results[k] not in op.carry + op.following:  # As in `Scan`, if the step cannot be worked out.
            pairs = zip(shape, op.results[k].broadcastable, strict=True)
            shape = tuple(n if is_one else n * equal(is_unworkable, 0) for n, is_one in pairs)
        if not all(isinstance(extent, int) for extent in shape):
            value = _with_lengths(scope, value, made, shape)
        rows = None if counted else scope.integer(node.inputs[-1])
        seen = [_seen_from(scope, extent) for extent in shape]
        scope.bind(node.outputs[k], flip(value, [0] * op.reverse), [rows, *seen])
