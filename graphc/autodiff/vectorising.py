"""The walk behind `vmap`: from a graph for one member of a batch to the graph for all of them.

A variable that differs between members gets a leading axis, by the rules in `batching.py`. A node with no
rule becomes a loop over the members. If even the shape of its result may differ between them, as that of
`x[x > 0]` does, then it and all that follows from it are *ragged*, and share one loop at the end.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..core import Apply, Constant, TensorType, Trait, Variable, is_encoded, leaves, rebuild, toposort
from ..core.control.branches import IfElse, always_needed, paths_to, side_of
from ..core.control.indexing import index_by_data
from ..core.control.inlining import Inlined
from ..core.control.loops import Carry, Loop, Scan
from ..core.ops.composite import Composite
from ..core.ops.elemwise import cast, divides_integers
from ..core.ops.host import HostOp
from ..core.ops.markers import Require
from ..core.ops.random import RandomBits
from ..core.ops.reduction import restore_axes
from ..core.ops.scalar import EQ, SELECT
from ..core.ops.slicing import slice_bounds, slice_key
from ..core.ops.views import as_size, dims, iota
from ..core.sites import on_behalf_of
from ..core.walk import variables_under, with_inputs
from .batching import batched_outputs, moved, repeated

_STRIDE, _MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)  # Odd, so they lose no bits.


def _may_fail(node: Apply) -> bool:
    if any(isinstance(part, Variable) and not isinstance(part, Constant) for part in slice_key(node)):
        return True
    is_safe = node.has(Trait.NEVER_FAILS) or isinstance(node.op, Composite | IfElse | RandomBits)
    return divides_integers(node) or not is_safe


def _guarding_conditions(outputs: Sequence[Variable]) -> set[Variable]:
    """Give the conditions of each `ifelse` with a branch that may fail if it runs where it is not taken."""
    found = paths_to(outputs).items()
    return {test for node, paths in found if _may_fail(node) for path in paths for test, _ in path}


def _selected(test: Variable, a: Variable, b: Variable) -> Variable:
    """Take each member from `a` or from `b`, as its own element of `test` says."""
    cause = "vmap: the examples may take different branches of this ifelse, so both need one shape"
    check = Require("shape", cause, "give both branches the same shape, or choose after reducing them")
    equal = [as_size(EQ(m, n)) for m, n in zip(dims(a)[1:], dims(b)[1:], strict=True)]
    return SELECT(restore_axes(test, range(1, a.ndim)), check(a, *equal), b)


def _looped(
    outputs: Sequence[Variable],
    given: Mapping[Variable, Variable],
    size: Variable,
    states: Container[Variable] = (),
) -> list[Variable]:
    """Compute the outputs for one member after another. Each gets random `states` of its own."""
    loop, inner = Loop(size), {}
    number = TensorType("uint64", ())()
    for old, new in given.items():
        inner[old] = old.type(old.name)
        (loop.sequences if new.ndim > old.ndim else loop.constants)[inner[old]] = new
        if old in states:
            loop.sequences[number] = cast(iota(size), "uint64")
            inner[old] = (inner[old] + number * _STRIDE) * _MIXER
    return replace(loop, stacked=rebuild(outputs, inner)).build().all


class _Walk:
    """Batches the nodes between some leaves and the outputs.

    `new` holds what each variable has become, and `states` the random states from which each member draws
    numbers of its own.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        given: Mapping[Variable, Variable],
        size: Variable,
        states: Collection[Variable],
    ) -> None:
        self.new, self.size, self.states = dict(given), size, set(states)
        self.ragged: set[Variable] = set()
        nodes = toposort(outputs, given)
        has_branches = any(isinstance(node.op, IfElse) for node in nodes)
        self.guarding = _guarding_conditions(outputs) if has_branches else set()
        for node in nodes:
            for x in node.outputs if not self.states.isdisjoint(node.inputs) else ():
                sources = (node.inputs[k] for k in node.op.connected(node, x.index))
                if x.dtype == "uint64" and not self.states.isdisjoint(sources):
                    self.states.add(x)
            with on_behalf_of(node.site):
                results = self._batched(node) if self.ragged.isdisjoint(node.inputs) else None
            if results is None:
                self.ragged.update(node.outputs)
            else:
                self.new.update(zip(node.outputs, results, strict=True))

    def __getitem__(self, x: Variable) -> Variable:
        return self.new.get(x, x)

    def is_mapped(self, x: Variable) -> bool:
        return self[x].ndim > x.ndim

    def full(self, x: Variable) -> Variable:
        """Give what a variable has become, with the batch axis even if all members share it."""
        return self[x] if self.is_mapped(x) else repeated(self[x], self.size)

    def _batched(self, node: Apply) -> Sequence[Variable] | None:
        """Give the node's outputs for the whole batch, or None if they are ragged."""
        op, inputs = node.op, [self[x] for x in node.inputs]
        draws = isinstance(op, RandomBits | Scan | Inlined) and not self.states.isdisjoint(node.inputs)
        if not (draws or any(map(self.is_mapped, node.inputs))):
            return with_inputs(node, inputs).outputs
        if any(map(self.is_mapped, op.size_inputs(node))):
            return self._lookup(node)
        if any(map(is_encoded, node.outputs)):
            return None
        match op:
            case Scan():
                return self._scan(node)
            case IfElse():
                return self._branches(node)
            case RandomBits(pattern) if not self.is_mapped(node.inputs[0]):
                return [replace(op, pattern=(False, *pattern))(inputs[0], self.size, *inputs[1:])]
            case Inlined() if op.is_transparent:
                alone = self._alone(node)
                return self._through(node, alone, op.inlined(alone))
            case Inlined() if (own := op.batched(node, inputs, self.size)) is not None:
                return own
        if (results := batched_outputs(node, inputs)) is not None:
            return results
        if draws or (isinstance(op, HostOp) and op.shapes_follow_data):
            return None
        given = {x: self[x] for x in node.inputs if not isinstance(x, Constant)}
        return _looped(node.outputs, given, self.size)

    @staticmethod
    def _alone(node: Apply) -> Apply:
        return with_inputs(node, [x if isinstance(x, Constant) else x.type(x.name) for x in node.inputs])

    def _through(self, node: Apply, alone: Apply, results: Sequence[Variable]) -> list[Variable] | None:
        """Batch a graph that computes the node's outputs, from the inputs of its copy `alone`."""
        pairs = list(zip(alone.inputs, node.inputs, strict=True))
        states = [inner for inner, x in pairs if x in self.states]
        walk = _Walk(results, {inner: self[x] for inner, x in pairs}, self.size, states)
        return None if walk.ragged else [walk[x] for x in results]

    def _lookup(self, node: Apply) -> list[Variable] | None:
        """Batch `x[i]`, where the members have their own i, as a gather. No other size may differ."""
        if not slice_key(node) or any(map(self.is_mapped, slice_bounds(node))):
            return None
        alone = self._alone(node)
        shared = {inner for inner, x in zip(alone.inputs, node.inputs, strict=True) if not self.is_mapped(x)}
        return self._through(node, alone, index_by_data(alone.outputs, shared))

    def _branches(self, node: Apply) -> Sequence[Variable] | None:
        test, sides = node.inputs[0], (side_of(node, True), side_of(node, False))
        pairs = list(zip(*sides, strict=True))
        if not self.is_mapped(test):
            form = [self.full if any(map(self.is_mapped, pair)) else self.__getitem__ for pair in pairs]
            results = (convert(x) for side in sides for convert, x in zip(form, side, strict=True))
            return node.op.make_node(self[test], *results).outputs
        if test in self.guarding:
            return None
        return [_selected(self[test], self.full(a), self.full(b)) for a, b in pairs]

    def _scan(self, node: Apply) -> list[Variable] | None:
        """Give a loop whose every step works on the whole batch."""
        loop, size = Loop.of(node), self.size.type()
        outer = {c.inner: c.initial for c in loop.carries} | loop.sequences | loop.constants
        mapped = {inner for inner, x in outer.items() if self.is_mapped(x)}
        states = [inner for inner, x in outer.items() if x in self.states]
        while True:  # A state that one step makes differ between members does so in the next.
            given = {x: TensorType(x.dtype, (False, *x.broadcastable))(x.name) for x in mapped}
            step = _Walk(loop.results, given, size, states)
            if step.ragged or (loop.stop is not None and step.is_mapped(loop.stop)):
                return None
            if not (more := {c.inner for c in loop.carries if step.is_mapped(c.following)} - mapped):
                break
            mapped |= more
        loop = replace(
            loop,
            steps=self[loop.steps],
            carries=[
                Carry(step[x], self.full(initial), step.full(following))
                if x in mapped
                else Carry(x, self[initial], step[following])
                for x, initial, following in loop.carries
            ],
            sequences={step[x]: moved(self[y], 0, int(x in mapped)) for x, y in loop.sequences.items()},
            constants={step[x]: self[y] for x, y in loop.constants.items()},
            stacked=[step[x] for x in loop.stacked],
            stop=None if loop.stop is None else step[loop.stop],
        )
        if size in leaves(loop.results):
            loop.constants[size] = self.size
        pairs = enumerate(zip(loop.build().all, node.outputs, strict=True))
        return [
            moved(x, 1, 0) if k >= len(loop.carries) and x.ndim > old.ndim else x for k, (x, old) in pairs
        ]


def vectorise(
    outputs: Sequence[Variable],
    batches: Mapping[Variable, Variable],
    size: Variable,
    states: Collection[Variable],
) -> list[Variable]:
    """Return the outputs for a batch of `size` members. Those that all members share get no batch axis.

    Args:
        batches: For each input that differs between members, its values along a first axis.
        states: The random states from which each member draws numbers of its own.
    """
    walk = _Walk(outputs, batches, size, states)
    ragged = [x for x in outputs if x in walk.ragged]
    if not ragged:
        return [walk[x] for x in outputs]
    needed = always_needed(outputs)  # The rest stays in the loop, so that branches stay lazy.
    ready = {x for x in variables_under(ragged) if x not in walk.ragged and x.owner in needed}
    is_random = not walk.states.isdisjoint(leaves(ragged, ready))
    if is_random:  # A loop draws other numbers than a batch does, and a gradient may draw its mask again.
        ragged, ready = [x for x in outputs if x in walk.ragged or walk.is_mapped(x)], set()
    given = {x: walk[x] for x in leaves(ragged, ready) if not isinstance(x, Constant)}
    stacks = dict(zip(ragged, _looped(ragged, given, size, states), strict=True))
    return [stacks.get(x, walk[x]) for x in outputs]
