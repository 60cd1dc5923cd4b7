"""What the backward loop reads from the forward loop, and what it computes again.

Costly values are saved, and cheap ones are computed again from those, which gives the same bits. A sum that
cannot be saved, because its shape may change from step to step, may round differently the second time. So
then a maximum of it is computed again too, and the gradient compares like with like. What a host callback
returns is always saved, since it need not return the same again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ..core import Apply, Trait, Variable, is_encoded, leaves, rebuild, toposort
from ..core.control.bodies import downstream, host_calls, read_under
from ..core.control.branches import IfElse, always_needed, paths_to, placeholder_for, where_needed
from ..core.control.inlining import Inlined, inline
from ..core.control.loops import Loop, Ragged, Scan
from ..core.encoded import EncodedType
from ..core.ops import scalar
from ..core.ops.elemwise import Elemwise
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.host import HostOp
from ..core.ops.joining import stack
from ..core.ops.pooling import Pool
from ..core.ops.reduction import Reduce
from ..core.ops.slicing import SetSlice, Slice, slice_bounds, take_slice
from ..core.ops.views import Dim, DimShuffle, Rebroadcast, Reshape, as_size, dims, flattened
from ..core.walk import under, variables_under, with_inputs
from ..stability import StableForms

_EXACT = Trait.SIZE | Trait.MOVES | Trait.CONVERTS
_CHEAP_ARITHMETIC = {
    *(scalar.ADD, scalar.SUB, scalar.MUL, scalar.DIV, scalar.NEG, scalar.ABS, scalar.SIGN, scalar.RELU),
    *(scalar.STRONG_MUL, scalar.STRONG_DIV, scalar.MASKING_MUL),
    *(scalar.MAXIMUM, scalar.MINIMUM, scalar.SELECT, scalar.AND, scalar.OR, scalar.INVERT),
    *(scalar.EQ, scalar.NE, scalar.LT, scalar.LE, scalar.GT, scalar.GE),
}


def _lengths_given(node: Apply) -> list[Variable]:
    """Return the size inputs, less the integer indices, whose values never change a shape."""
    return slice_bounds(node) if isinstance(node.op, Slice | SetSlice) else node.op.size_inputs(node)


def _compares(node: Apply) -> bool:
    """Say whether the node's gradient looks for its result among its operands."""
    return isinstance(node.op, Pool) or (isinstance(node.op, Reduce) and node.op.kind not in ("sum", "prod"))


def _parts_of_amended(loop: Loop) -> set[Apply]:
    """Give the nodes that read a part of a carry which the step only amends.

    To read such a part again would take the whole carry's history.
    """
    versions: set[Variable] = set()
    for carry in loop.carries:
        chain = [carry.following]
        while (node := chain[-1].owner) and isinstance(node.op, SetSlice | Scatter | Rebroadcast):
            chain.append(node.inputs[0])
        versions.update(chain if chain[-1] is carry.inner else ())
    parts = (
        node for node in toposort(loop.results if versions else ()) if isinstance(node.op, Slice | Gather)
    )
    return {node for node in parts if under(node.inputs[0], DimShuffle, Rebroadcast) in versions}


def _worth_saving(loop: Loop, slopes: Sequence[Variable]) -> set[Variable]:
    """Give the costly values that every step computes afresh, with a shape that is sure to stay the same.

    The next value of a carry counts too, since its history is kept anyway. So do the costly `slopes`, which
    take less room than what they are computed from.
    """
    varying = {*(carry.inner for carry in loop.carries), *loop.sequences}
    results = [*loop.results, *slopes]
    forms = StableForms(results, values_only=True)
    ragged: set[Variable] = set()
    inexact: set[Variable] = set()  # Computed again, and perhaps to other bits.
    certain, parts, saved = always_needed(results), _parts_of_amended(loop), set()
    for node in toposort(results):
        is_callback = isinstance(node.op, HostOp)
        varies = is_callback or not (ragged if isinstance(node.op, Dim) else varying).isdisjoint(node.inputs)
        follows_data = isinstance(node.op, IfElse | Inlined | Scan)
        follows_data |= isinstance(node.op, HostOp) and node.op.shapes_follow_data
        follows_data |= not varying.isdisjoint(_lengths_given(node)) or not ragged.isdisjoint(node.inputs)
        varying.update(node.outputs if varies else ())
        ragged.update(node.outputs if varies and follows_data else ())
        is_cheap = (node.has(_EXACT) or node.op in _CHEAP_ARITHMETIC) and node not in parts
        is_tainted = not isinstance(node.op, Dim) and not inexact.isdisjoint(node.inputs)
        can_save = varies and not follows_data and node in certain and not (is_tainted and _compares(node))
        if can_save and not is_cheap:
            saved.update(node.outputs)
        elif is_tainted or not (node.has(_EXACT) or isinstance(node.op, Elemwise)):
            inexact.update(node.outputs)
    saved.update(c.following for c in loop.carries if c.following.owner and c.following not in inexact)
    # A stable form must find the formula that it stands for, and not a saved part that has overflowed.
    return {x for x in saved if not is_encoded(x) and x not in forms.skipped}


def _calls_back(node: Apply) -> bool:
    if isinstance(node.op, Inlined):
        return bool(host_calls(toposort(inline(with_inputs(node, [x.type() for x in node.inputs]).outputs))))
    return isinstance(node.op, HostOp) or (
        isinstance(node.op, Scan) and any(map(_calls_back, toposort(node.op.results)))
    )


def _as_vectors(x: Variable) -> list[Variable]:
    """Give the elements and the shape of x as two vectors, or of each of its parts if it is encoded."""
    if isinstance(x.type, EncodedType):
        return [vector for part in x.type.parts(x) for vector in _as_vectors(part)]
    return [flattened(x), stack([as_size(0), *dims(x)])]


def _restored(x: Variable, *vectors: Variable) -> Variable:
    if isinstance(x.type, EncodedType):
        return x.type.assembled(list(map(_restored, x.type.parts(x), vectors[::2], vectors[1::2])))
    elements, lengths = vectors
    shape = [take_slice(lengths, [axis + 1]) for axis in range(x.ndim)]
    return Reshape(x.broadcastable)(take_slice(elements, [slice(math.prod(shape))]), *shape)


def _recorded(backward: Loop, later: set[Variable], saved: set[Variable]) -> dict[Variable, list[Variable]]:
    """Give the results of callbacks that the backward step would run again, each as the rows to stack."""
    callbacks = list(filter(_calls_back, toposort(backward.results, saved)))
    paths, found = paths_to(backward.results if callbacks else ()), {}
    for node in callbacks:
        conditions = [condition for path in paths[node] for condition, _ in path]
        if later.isdisjoint([*node.inputs, *conditions]):
            is_pure = isinstance(node.op, HostOp) and node.op.is_pure
            for x in (x for x in node.outputs if not (is_pure and is_encoded(x))):
                vectors = where_needed(_as_vectors(x), paths[node], _as_vectors(placeholder_for(x)))
                found[x] = [vector if k % 2 else Ragged()(vector) for k, vector in enumerate(vectors)]
    return found


def with_residuals(loop: Loop, backward: Loop) -> tuple[Loop, Variable]:
    """Give the backward loop the forward step's values as sequences. Also give how many steps were made."""
    gradients = {*(carry.inner for carry in backward.carries), *backward.sequences}.difference(loop.sequences)
    later, certain = downstream(gradients, backward.results), always_needed(backward.results)
    slopes = [
        node.output
        for node in toposort(backward.results, set(variables_under(loop.results)))
        if isinstance(node.op, Elemwise) and node in certain and node.output not in later
    ]
    available = _worth_saving(loop, slopes)
    recorded = _recorded(backward, later, available)
    kept = available & read_under(backward.results, {*available, *recorded})
    needed: Sequence[Variable] = leaves(backward.results, {*kept, *recorded})
    saved = [carry.inner for carry in loop.carries] + [x for x in needed if x in kept]
    saved += [row for x in needed for row in recorded.get(x, ())]
    forward = replace(loop, stacked=loop.stacked + saved).build()
    rows = {x: x.type(x.name) for x in saved}
    restored = {x: _restored(x, *(rows[row] for row in recorded[x])) for x in needed if x in recorded}
    backward = backward.with_results(rebuild(backward.results, rows | restored))
    backward.sequences = backward.sequences | {rows[x]: forward.stacks[x] for x in saved}
    return backward, forward.steps_made
