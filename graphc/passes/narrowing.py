"""Computes only the part of a product that is read, by moving slices and lookups to its operands.

    softmax(dot(h, W) + b)[-1]   ->  softmax(dot(h[-1], W) + b)
    dot(a, b)[arange(n), y]      ->  one sum of products for each of the n elements

A slice moves past a node only if every reader of the node's elements takes that same slice. So nothing is
computed in two ways, which might round differently. Slices also move towards a loop's history and a sort.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ..autodiff.rows import along_result, axes_kept, axes_left
from ..core import Apply, Trait, Variable, toposort
from ..core.constants import is_zeros
from ..core.control.bodies import data_inputs
from ..core.control.loops import Scan
from ..core.ops.contraction import Contract, contract
from ..core.ops.elemwise import Cast, Elemwise, divides_integers
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.reduction import ArgExtreme, ArgSort, Reduce, restore_axes, without
from ..core.ops.slicing import WHOLE, Slice
from ..core.ops.views import Dim, DimShuffle, Iota, Rebroadcast, broadcast, dims, dimshuffle, rebroadcast
from ..core.walk import rebuild_with_originals, under
from .tables import with_lookup_outermost

# What is taken of one axis: its entry in a slice's layout, and its numbers. An integer leaves a length of 1.
Cut: TypeAlias = tuple[tuple[bool, bool, bool] | None, tuple[Variable, ...]]
Cuts: TypeAlias = dict[int, Cut]  # By axis.

_FURTHEST = 8  # Elementwise operations between a lookup and a product.


def _is_elementwise(node: Apply) -> bool:
    return isinstance(node.op, Elemwise | Cast) and node.has(Trait.NEVER_FAILS) and not divides_integers(node)


def _sorts(node: Apply) -> bool:
    """Say whether a lookup puts a tensor in order, and so has no index that could be out of range."""
    x, *indices = node.inputs
    sources = [under(index, DimShuffle, Rebroadcast).owner for index in indices]
    places = [k for k, s in enumerate(sources) if s and s.op == ArgSort(k) and s.inputs[0] is x]
    if len(indices) != x.ndim or len(places) != 1 or indices[places[0]].owner is not sources[places[0]]:
        return False
    counts = [source.inputs[0].owner if source and source.op == Iota() else None for source in sources]
    return all(k in places or (n and n.op == Dim(k) and n.inputs[0] is x) for k, n in enumerate(counts))


def _axes_kept(node: Apply) -> list[Sequence[int | None]] | None:
    """Give `axes_kept`, for the nodes that a slice may move past."""
    match node.op:
        case Slice(layout):
            kept = axes_left(len(layout), [axis for axis, part in enumerate(layout) if part is None])
            return [[axis if part == WHOLE else None for axis, part in zip(kept, layout, strict=True)]]
        case Gather() if _sorts(node):
            return [(), *map(along_result, node.inputs[1:])]
        case Contract() | Reduce() | ArgExtreme() | DimShuffle() | Rebroadcast():
            return axes_kept(node)
    return axes_kept(node) if _is_elementwise(node) else None


def _own_cuts(node: Apply) -> Cuts:
    if not isinstance(node.op, Slice):
        return {}
    numbers = iter(node.inputs[1:])
    return {
        axis: (part, tuple(next(numbers) for _ in range(1 if part is None else sum(part))))
        for axis, part in enumerate(node.op.layout)
        if part != WHOLE
    }


def _cut(x: Variable, cuts: Cuts) -> Variable:
    if not cuts:
        return x
    layout = tuple(cuts[axis][0] if axis in cuts else WHOLE for axis in range(x.ndim))
    part = Slice(layout)(x, *(number for axis in sorted(cuts) for number in cuts[axis][1]))
    return restore_axes(part, [axis for axis, entry in enumerate(layout) if entry is None])


def _demands(
    nodes: Sequence[Apply], outputs: Sequence[Variable], costly: set[Variable]
) -> dict[Apply, tuple[Cuts, list[Cuts]]]:
    """Give, for each node that can narrow, the cuts that all its readers take, and those that it takes."""
    common: dict[Variable, Cuts] = {x: {} for x in outputs}
    found = {}
    for node in reversed(nodes):
        if not (read := [x.index for x in node.outputs if x in common]):
            continue
        wanted: list[tuple[Variable, Cuts]] = [(x, {}) for x in data_inputs(node, read)]
        if node.outputs[0] in costly and (kept := _axes_kept(node)) is not None:
            free = {
                axis
                for axes in kept
                for axis in axes
                if axis is not None and not node.output.broadcastable[axis]
            }
            own = {axis: cut for axis, cut in common[node.output].items() if axis in free}
            taken = [{k: own[a] for k, a in enumerate(axes) if a in own} | _own_cuts(node) for axes in kept]
            found[node], wanted = (own, taken), list(zip(node.inputs, taken, strict=False))
        for x, cuts in wanted:
            common[x] = {k: cut for k, cut in common.get(x, cuts).items() if cuts.get(k) == cut}
    return found


def narrow_to_slices(outputs: Sequence[Variable]) -> list[Variable]:
    """Move slices up through the graph. Whatever reads only a shape still reads that of the whole."""
    nodes = toposort(outputs)
    costly: set[Variable] = set()
    for node in nodes:
        is_source = isinstance(node.op, Contract | Reduce | ArgExtreme | ArgSort | Scan)
        if is_source or (not costly.isdisjoint(node.inputs) and _axes_kept(node) is not None):
            costly.update(node.outputs)
    if not any(isinstance(node.op, Slice) and node.output in costly for node in nodes):
        return list(outputs)
    demands = _demands(nodes, outputs, costly)
    narrowed: dict[Variable, tuple[Variable, Cuts]] = {}

    def operand(x: Variable, whole: Variable, cuts: Cuts) -> Variable:
        part, made = narrowed.get(x, (whole, {}))
        return _cut(part, {axis: cut for axis, cut in cuts.items() if axis not in made})

    def change(node: Apply, whole: Apply) -> Sequence[Variable]:
        own, taken = demands.get(node, ({}, []))
        if not own and (not taken or narrowed.keys().isdisjoint(node.inputs)):
            return whole.outputs
        operands = list(map(operand, node.inputs, whole.inputs, taken))
        if isinstance(node.op, Slice):
            part = dimshuffle(operands[0], [k for k, p in enumerate(node.op.layout) if p is not None])
        else:
            part = operands[0] if isinstance(node.op, Rebroadcast) else node.op.make_node(*operands).output
        single = [axis for axis, (entry, _) in own.items() if entry is None]
        part = rebroadcast(part, [one or k in single for k, one in enumerate(node.output.broadcastable)])
        if not own:
            return [part]
        narrowed[node.output] = part, own
        return whole.outputs

    return rebuild_with_originals(outputs, change)


def way_to_product(x: Variable, readers: Counter[Variable], depth: int = _FURTHEST) -> tuple[int, ...] | None:
    """Give the inputs to follow from x to a product of its shape, if nothing else reads any on the way."""
    if x.owner is None or readers[x] != 1 or not depth:
        return None
    if isinstance(x.owner.op, Contract):
        return ()
    for place, source in enumerate(x.owner.inputs if _is_elementwise(x.owner) else ()):
        way = way_to_product(source, readers, depth - 1) if source.broadcastable == x.broadcastable else None
        if way is not None:
            return place, *way
    return None


def looked_up_early(x: Variable, first: int, indices: Sequence[Variable], way: Sequence[int]) -> Variable:
    """Give `Gather(first)(x, *indices)`, from lookups in the operands of the product that `way` leads to.

    The indices have one shape.
    """
    assert x.owner
    if way:
        operands = []
        for place, y in enumerate(x.owner.inputs):
            own = [0 * i if one else i for i, one in zip(indices, y.broadcastable[first:], strict=False)]
            operands.append(
                looked_up_early(y, first, indices, way[1:]) if place == way[0] else Gather(first)(y, *own)
            )
        return x.owner.op.make_node(*operands).output
    op = x.owner.op
    assert isinstance(op, Contract)
    picked = dict(zip(op.result[first:], indices, strict=False))
    joint = [-1 - axis for axis in range(indices[0].ndim)]
    result = [*op.result[:first], *joint, *op.result[first + len(indices) :]]
    left, right = x.owner.inputs
    return contract(*_picked(left, op.left, picked), *_picked(right, op.right, picked), result, op.precision)


def _picked(y: Variable, labels: Sequence[int], picked: Mapping[int, Variable]) -> tuple[Variable, list[int]]:
    """Look an operand up along its labels that have an index. The indices' own axes are -1, -2 and so on."""
    axes = [axis for axis, name in enumerate(labels) if name in picked]
    if not axes:
        return y, list(labels)
    indices = [picked[labels[axis]] for axis in axes]
    moved = dimshuffle(y, [*axes, *without(range(y.ndim), axes)])
    return Gather(0)(moved, *indices), [*range(-1, -1 - indices[0].ndim, -1), *without(labels, axes)]


def as_few_elements(x: Variable) -> Apply | None:
    """Give the scatter that x is, if it adds to zeros, as the gradient of a lookup does."""
    source = under(x, Rebroadcast).owner
    node = source and with_lookup_outermost(source)
    is_found = node and isinstance(node.op, Scatter) and node.op.accumulate and is_zeros(node.inputs[0])
    return node if is_found else None


def scattered_late(node: Apply, place: int) -> Sequence[Variable]:
    """Multiply only the elements that are scattered into the operand at `place`, and scatter the results.

    The indices have one shape.
    """
    op, few = node.op, as_few_elements(node.inputs[place])
    assert isinstance(op, Contract) and few and isinstance(few.op, Scatter)
    (zeros, value, *indices), first = few.inputs, few.op.axis
    own, other = (op.right, op.left) if place else (op.left, op.right)
    picked, joint = dict(zip(own[first:], indices, strict=False)), [*range(-1, -1 - indices[0].ndim, -1)]
    value = broadcast(value, dims(Gather(first)(zeros, *indices)))
    labels = [*own[:first], *joint, *own[first + len(indices) :]]
    axes = [axis for axis, name in enumerate(op.result) if name in picked]
    result = [*(joint if axes else ()), *without(op.result, axes)]
    terms = contract(value, labels, *_picked(node.inputs[1 - place], other, picked), result, op.precision)
    if not axes:
        return [terms]
    order = [*axes, *without(range(len(op.result)), axes)]
    blank = broadcast(np.zeros((), terms.dtype), [Dim(axis)(node.output) for axis in order])
    whole = Scatter(0, True)(blank, terms, *(picked[op.result[axis]] for axis in axes))
    return [dimshuffle(whole, [order.index(axis) for axis in range(len(order))])]
