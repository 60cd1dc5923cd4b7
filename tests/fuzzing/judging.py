"""Judges a random graph: the interpreter by NumPy and by differences, and all else by the interpreter."""

import contextlib
import re

import backends
import numpy as np
from conditioning import LARGEST
from programs import Call, make_call

import graphc
from graphc.core.control.bodies import SIZE_ERRORS, ControlFlowOp
from graphc.core.walk import toposort
from graphc.errors import ShapeError

from . import eager
from .devices import making_for

STEP = 1e-6


def against_numpy(program):
    """Each line alone, on the interpreter's values of its operands."""
    for name, value in program.values.items():
        if not value.expression or re.search(r"graphc\.(grad|clone)", value.expression):
            continue
        tolerance = value.tolerance
        for k, got in enumerate(value.arrays):
            if "graphc.scan" in value.expression and not got.size:  # Without a step, NumPy has no shape.
                continue
            operands = {operand: program.values[operand].arrays[k] for operand in program.operands(name)}
            backends.assert_same(
                got, eager.evaluate(value.expression, operands), tolerance, f"{name}, call {k}"
            )
    with making_for("interpreter"):  # Stabilised, as a whole.
        expected = [
            [program.values[name].arrays[k] for name in program.results] for k in range(len(program.calls))
        ]
        compare(program, program.run(), expected)


def _has_differences(nodes):
    """Whether differences approximate the gradient: only in float64, and not where there are ties."""
    for node in nodes:
        is_narrow = any(y.dtype in ("float16", "float32") for y in node.outputs)
        if is_narrow or node.op.name in ("max", "min", "pool"):
            return False
        if isinstance(node.op, ControlFlowOp) and not _has_differences(toposort(node.op.results)):
            return False
    return True


def against_differences(program):
    """Each gradient along one direction, at a point moved off the grid so that it meets no kink."""
    rng = np.random.RandomState(program.seed % 2**32)
    with making_for("interpreter"):
        names = program.build()
    for name, value in program.values.items():
        match = re.search(
            r"graphc\.grad\((.*), (\w+), disconnected_inputs='ignore'\)", value.expression or ""
        )
        if not match or "truncate_gradient" in program.source:
            continue
        cost, wrt = eval(match[1], names), match[2]
        if names[wrt].dtype != "float64" or not _has_differences(toposort([cost])):
            continue
        moved = names[wrt].type()
        outputs = graphc.clone([cost, eval(match[0], names)], {names[wrt]: moved})
        inputs = [moved, *names["inputs"]]
        f = graphc.function(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")
        for k, (call, point) in enumerate(zip(program.calls, program.values[wrt].arrays, strict=True)):
            if any((abs(x.arrays[k].astype(float)) > LARGEST).any() for x in program.values.values()):
                continue  # A large term would swallow the step.
            for variable, array in zip(names["state"], call.state, strict=True):
                variable.set_value(array)
            point, direction = point + rng.uniform(-0.01, 0.01, point.shape), rng.uniform(-1, 1, point.shape)
            try:
                (low, _), (middle, slopes), (high, _) = (
                    f(point + STEP * side * direction, *call.arguments) for side in (-1, 0, 1)
                )
            except (ShapeError, IndexError, ZeroDivisionError):  # A mask or an index has moved too.
                continue
            with np.errstate(all="ignore"):
                left, right, slope = (middle - low) / STEP, (high - middle) / STEP, (slopes * direction).sum()
                margin = 1e-5 * (abs(left) + abs(middle) / 100 + 1)
                if np.isfinite([left, right, slope]).all() and abs(left - right) < margin < 1:
                    assert abs(slope - left) < 4 * margin, (
                        f"{name}: slope {slope}, but differences give {left}"
                    )


def compare(program, calls, expected):
    for k, (results, wanted) in enumerate(zip(calls, expected, strict=True)):
        for name, got, want in zip(program.results, results, wanted, strict=True):
            backends.assert_same(got, want, program.values[name].tolerance, f"{name}, call {k}")


def _spoilt(program):
    """The first call, with one array a row short."""
    state, arguments = program.calls[0]
    arrays = [*state, *arguments]
    names = program.state + program.inputs
    places = [k for k, name in enumerate(names) if program.values[name].pattern[:1] == (False,)]
    for place in places[program.seed % max(1, len(places)) :][:1]:
        arrays[place] = arrays[place][1:]
    return Call(arrays[: len(state)], arrays[len(state) :])


def _refusal(names, call):
    """The kind of error that a call raises, which must leave the state as it was."""
    try:
        make_call(names, call)
    except (ShapeError, IndexError, ZeroDivisionError) as error:
        for variable, before in zip(names["state"], call.state, strict=True):
            backends.assert_same(variable.get_value(), before, note=f"{variable}, after {error}")
        return type(error)
    return None


def against_interpreter(program, backend):
    with making_for("interpreter"):
        reference = program.build()
    with making_for(backend, program.seed, **program.settings):
        names = program.build()
    before = [[array.copy() for array in call.arguments] for call in program.calls]
    results, expected = ([make_call(built, call) for call in program.calls] for built in (names, reference))
    compare(program, results, expected)  # After all the calls, so that a result which one overwrites shows.
    for call, arguments in zip(program.calls, before, strict=True):
        for got, want in zip(call.arguments, arguments, strict=True):
            backends.assert_same(got, want, note="an argument was overwritten")
    spoilt = _spoilt(program)
    # Only an index or a divisor that no result needs may go unchecked.
    if _refusal(reference, spoilt) is ShapeError:
        assert _refusal(names, spoilt), "a call with a row missing was not refused"


def against_rewritten(program):
    with making_for("interpreter"):
        expected = program.run()
    with making_for("rewrites"):
        names = program.build()
    for call, wanted in zip(program.calls, expected, strict=True):
        # Work taken from a loop of no steps may fail. Compiled code then leaves that work in the loop.
        excused = SIZE_ERRORS if "graphc.scan" in program.source else ()
        with contextlib.suppress(*excused):
            compare(program, [make_call(names, call)], [wanted])


def judge(program, backend):
    if backend == "interpreter":
        against_numpy(program)
        against_differences(program)
    elif backend == "rewrites":
        against_rewritten(program)
    else:
        against_interpreter(program, backend)
