"""The one form of every loop: `Scan` is the operation, and `Loop` is the same thing opened for editing."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ...runtime.extents import Extent, Shape, less, product
from ..encoded import is_encoded
from ..op import Extents, Grads, ShapeGuards, Shapes, label, shape_error
from ..ops.host import HostOp
from ..ops.slicing import take_slice
from ..ops.views import Dim
from ..shapes import Inferred
from ..sites import blame, on_behalf_of
from ..types import TensorType
from ..variable import Apply, Variable, as_variable
from ..walk import leaves, reached_from, rebuild
from .bodies import SIZE_ERRORS, BodyChange, Compiler, ControlFlowOp, NeedsHost, Run, read_under, sizes_last
from .indexing import index_by_data

# A loop that can stop early reserves a row for every step. If that is more than both of these, Python drives
# it in runs of steps, each of which reserves its own.
MOST_RESERVED_BYTES, LONGEST_RUN = 256 << 20, 1024
_FIRST_RUN = 16


@dataclass(frozen=True)
class Ragged(HostOp):
    """Marks a vector whose length may change from step to step. A loop pads its rows with zeros."""

    def call(self, node: Apply, *values: np.ndarray) -> Sequence[np.ndarray]:
        return values

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        return [take_slice(as_variable(grads[0]), [slice(Dim(0)(node.inputs[0]))])]


def _as_wide(array: np.ndarray, other: np.ndarray) -> np.ndarray:
    missing = other.shape[-1] - array.shape[-1]
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, missing)]) if missing > 0 else array


@dataclass(frozen=True)
class Scan(ControlFlowOp):
    """Runs a step, whose inputs are `carry`, one element of each sequence, and `constants`.

    A node's inputs are the values of those three, in order, and then the number of steps, which is every
    sequence's length. The last `size_count` constants decide sizes in the step.

    Its outputs are the last value of each carry, then each of `stacked` with a leading axis for the steps.
    A loop with a `stop` also gives the number of steps that it made; rows past that are useless, or absent.
    A `reverse` loop, which has no stop, reads and writes the rows from last to first.
    """

    carry: tuple[Variable, ...]
    sequences: tuple[Variable, ...]
    constants: tuple[Variable, ...]
    size_count: int
    following: tuple[Variable, ...]  # The carry for the next step.
    stacked: tuple[Variable, ...]
    stop: Variable | None
    reverse: bool
    gradient_steps: int | None  # The gradient goes back through only this many.
    batches: bool = True  # Whether the optimiser may do some work of all its steps at once, outside it.

    @property
    def inputs(self) -> tuple[Variable, ...]:
        return self.carry + self.sequences + self.constants

    @property
    def results(self) -> tuple[Variable, ...]:
        return self.following + self.stacked + (() if self.stop is None else (self.stop,))

    outputs = results  # Theano's name, by which libraries look inside a step.

    def size_inputs(self, node: Apply) -> list[Variable]:
        return node.inputs[-1 - self.size_count :]

    def types(self, *inputs: Variable) -> list[TensorType]:
        for inner, outer in zip(self.inputs, inputs, strict=False):
            if inner.dtype != outer.dtype:
                cause = f"scan was built for {inner.dtype}, and a replacement gives it {outer.dtype}"
                raise TypeError(blame(cause, f"use T.cast(replacement, '{inner.dtype}')"))
        stacks = [TensorType(x.dtype, (False, *x.broadcastable)) for x in self.stacked]
        return [x.type for x in self.carry] + stacks + [TensorType("int64", ())] * (self.stop is not None)

    @cached_property
    def _sources(self) -> list[frozenset[int]]:
        """For each result, the inputs whose values reach it in any number of steps."""
        direct = reached_from(self.inputs, self.following + self.stacked)
        closed = []
        for position, first in enumerate(direct):
            found, pending = set(), [*first, *([position] if position < len(self.carry) else [])]
            while pending:
                if (source := pending.pop()) not in found:
                    found.add(source)
                    pending += direct[source] if source < len(self.carry) else ()
            closed.append(frozenset(found))
        return [*closed, frozenset()]

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return sorted(self._sources[output])

    def with_bodies(self, node: Apply, change: BodyChange) -> Sequence[Variable]:
        loop = Loop.of(node)
        results = change(self.results, loop.constants)
        return node.outputs if tuple(results) == self.results else loop.with_results(results).build().all

    def live(self, read: Collection[int]) -> set[Variable]:
        """Return the step's variables whose elements are needed for the outputs that are `read`."""
        live = {(self.carry + self.stacked)[k] for k in read if k < len(self.carry + self.stacked)}
        roots = [*live, *([] if self.stop is None else [self.stop])]
        while True:
            live = read_under(roots)
            more = [new for old, new in zip(self.carry, self.following, strict=True) if old in live]
            if live.issuperset(more):
                return live
            roots += more

    def live_inputs(self, node: Apply, read: Collection[int]) -> list[Variable]:
        live = self.live(read)
        return [outer for inner, outer in zip(self.inputs, node.inputs, strict=False) if inner in live]

    def infer_step(self, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> Inferred:
        """Infer the step's shapes from those of a node's inputs, and the values of its size inputs."""
        given = dict(zip(self.inputs, shapes, strict=False))
        given.update({x: given[x][1:] for x in self.sequences})
        values = dict(zip(self.inputs[len(self.inputs) - self.size_count :], sizes, strict=False))
        return self.infer_body(self.results, given, values, guards)

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        steps, count = sizes[-1], len(self.carry)
        self._check_lengths(node, shapes, steps, guards)
        if any(map(is_encoded, self.carry)):  # An encoding may grow from step to step.
            raise NeedsHost(self)
        try:
            known = self.infer_step(shapes, sizes, guards).shapes
            self._check_carry(node, shapes, [known[x] for x in self.following], guards)
        except SIZE_ERRORS:
            if not guards.same(steps, 0):
                raise
            return self._shapes_without_a_step(shapes)
        stacks = [(steps, *known[x]) for x in self.stacked]
        if self.stop is not None:
            reserved = sum(
                product(s) * np.dtype(x.dtype).itemsize for x, s in zip(self.stacked, stacks, strict=True)
            )
            if guards.holds(less(MOST_RESERVED_BYTES, reserved)) and guards.holds(less(LONGEST_RUN, steps)):
                raise NeedsHost(self)
        return [*shapes[:count], *stacks, *[()] * (self.stop is not None)]

    def _check_lengths(
        self, node: Apply, shapes: Sequence[Shape], steps: Extent, guards: ShapeGuards
    ) -> None:
        if guards.holds(less(steps, 0)):
            raise shape_error(node, f"n_steps is {guards.value(steps)}", "give 0 or more")
        for x, shape in zip(self.sequences, shapes[len(self.carry) :], strict=False):
            if not guards.same(shape[0], steps):
                cause = f"n_steps is {guards.value(steps)}, but {label(x, 'a sequence')} has elements "
                cause += f"for only {guards.value(shape[0])} steps, of shape {guards.show(shape)}"
                raise shape_error(node, cause, "lower n_steps, or leave it out")

    def _check_carry(
        self, node: Apply, old: Sequence[Shape], new: Sequence[Shape], guards: ShapeGuards
    ) -> None:
        for position, (x, before, after) in enumerate(zip(self.carry, old, new, strict=False)):
            if not is_encoded(x) and not all(map(guards.same, before, after)):
                cause = f"{label(x, f'state {position + 1}')} starts as {guards.show(before)}, "
                cause += f"but a step makes it {guards.show(after)}"
                raise shape_error(node, cause, "give its initial value the shape that the step returns")

    def _shapes_without_a_step(self, shapes: Sequence[Shape]) -> list[Shape]:
        """Guess the shapes.

        A step that cannot be worked out, and is never made, leaves unknown axes empty.
        """
        known = dict(zip(self.following, shapes, strict=False)) | dict(zip(self.carry, shapes, strict=False))
        stacks = [(0, *known.get(x, map(int, x.broadcastable))) for x in self.stacked]
        return [*shapes[: len(self.carry)], *stacks, *[()] * (self.stop is not None)]

    def _run_no_steps(self, node: Apply, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        shapes, count = [value.shape for value in values], len(self.carry)
        sizes = [int(value) for value in values[-1 - self.size_count :]]
        results = index_by_data(self.results, set(self.constants))
        op = replace(
            self, following=tuple(results[:count]), stacked=tuple(results[count:][: len(self.stacked)])
        )
        try:
            empty = op.shapes(node, shapes, sizes, ShapeGuards())
        except NeedsHost:
            empty = self._shapes_without_a_step(shapes)
        rest = zip(node.outputs[count:], empty[count:], strict=True)
        return [*values[:count], *(np.zeros(ShapeGuards().show(shape), x.dtype) for x, shape in rest)]

    def _row_to_fit(
        self, node: Apply, position: int, stack: np.ndarray, rows: np.ndarray
    ) -> list[np.ndarray]:
        """Give a stack and further rows for it, padded to one shape if they are ragged."""
        owner = self.stacked[position].owner
        if owner and isinstance(owner.op, Ragged):
            stack, rows = _as_wide(stack, rows), _as_wide(rows, stack)
        if rows.shape[1:] != stack.shape[1:]:
            cause = f"an output is {stack.shape[1:]} at one step, and {rows.shape[1:]} at another"
            raise shape_error(node, cause, "return the same shape from every step")
        return [stack, rows]

    def _step_by_step(self, node: Apply, step: Run, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        shapes, steps, count = [value.shape for value in values], int(values[-1]), len(self.carry)
        carry, rest = list(values[:count]), values[count:-1]
        sequences, constants = rest[: len(self.sequences)], rest[len(self.sequences) :]
        stacks: list[np.ndarray] = []
        made = 0
        for row in reversed(range(steps)) if self.reverse else range(steps):
            results = step([*carry, *(x[row, ...] for x in sequences), *constants])
            carry, new = results[:count], results[count : count + len(self.stacked)]
            self._check_carry(node, shapes, [value.shape for value in carry], ShapeGuards())
            stacks = stacks or [np.zeros((steps, *value.shape), value.dtype) for value in new]
            for k, value in enumerate(new):
                stacks[k], [stacks[k][row]] = self._row_to_fit(node, k, stacks[k], value[None])
            made += 1
            if self.stop is not None and results[-1]:
                break
        return carry + stacks + [np.array(made, "int64")] * (self.stop is not None)

    def _one_run(self, node: Apply, compile: Compiler) -> Run:
        """Compile the same loop, with the stop of each step as a further stack."""
        assert self.stop is not None
        inputs = [x.type(x.name) for x in node.inputs]
        with on_behalf_of(node.site):
            return compile(
                inputs, replace(self, stacked=(*self.stacked, self.stop)).make_node(*inputs).outputs
            )

    def _run_by_run(self, node: Apply, run: Run, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        steps, count = int(values[-1]), len(self.carry)
        carry, rest = list(values[:count]), values[count:-1]
        sequences, constants = rest[: len(self.sequences)], rest[len(self.sequences) :]
        parts: list[list[np.ndarray]] = [[] for _ in self.stacked]
        made, has_stopped = 0, False
        while made < steps and not has_stopped:
            length = min(max(made, _FIRST_RUN), LONGEST_RUN, steps - made)
            rows = [x[made : made + length] for x in sequences]
            *results, stops, taken = run([*carry, *rows, *constants, np.array(length, "int64")])
            carry, made, has_stopped = results[:count], made + int(taken), bool(stops[int(taken) - 1])
            for own, stack in zip(parts, results[count:], strict=True):
                own.append(stack[: int(taken)])
        widest = [max(own, key=lambda part: part.shape[1:]) for own in parts]
        stacks = [
            [self._row_to_fit(node, k, widest[k], part)[1] for part in own] for k, own in enumerate(parts)
        ]
        return [*carry, *map(np.concatenate, stacks), np.array(made, "int64")]

    def driver(self, node: Apply, compile: Compiler) -> Run:
        step = cache(lambda: compile(self.inputs, self.results))
        one_run = cache(lambda: self._one_run(node, compile))

        def run(values: Sequence[np.ndarray]) -> list[np.ndarray]:
            steps = int(values[-1])
            self._check_lengths(node, [value.shape for value in values], steps, ShapeGuards())
            if steps == 0:
                return self._run_no_steps(node, values)
            if self.stop is not None and steps > LONGEST_RUN:
                return self._run_by_run(node, one_run(), values)
            return self._step_by_step(node, step(), values)

        return run


class Carry(NamedTuple):
    inner: Variable
    initial: Variable
    following: Variable


class Outputs(NamedTuple):
    """The outputs of a loop's node: all in order, and by the variable that each stands for in the step."""

    all: list[Variable]
    finals: dict[Variable, Variable]
    stacks: dict[Variable, Variable]
    steps_made: Variable


@dataclass
class Loop:
    """A loop opened for editing. `sequences` and `constants` give the outer values of the step's inputs."""

    steps: Variable
    carries: list[Carry] = field(default_factory=list)
    sequences: dict[Variable, Variable] = field(default_factory=dict)
    constants: dict[Variable, Variable] = field(default_factory=dict)
    stacked: list[Variable] = field(default_factory=list)
    stop: Variable | None = None
    reverse: bool = False
    gradient_steps: int | None = None
    batches: bool = True

    @staticmethod
    def of(node: Apply) -> Loop:
        op = node.op
        assert isinstance(op, Scan)
        outer = dict(zip(op.inputs, node.inputs, strict=False))
        return Loop(
            node.inputs[-1],
            [Carry(x, outer[x], new) for x, new in zip(op.carry, op.following, strict=True)],
            {x: outer[x] for x in op.sequences},
            {x: outer[x] for x in op.constants},
            list(op.stacked),
            op.stop,
            op.reverse,
            op.gradient_steps,
            op.batches,
        )

    @property
    def results(self) -> list[Variable]:
        stop = [] if self.stop is None else [self.stop]
        return [carry.following for carry in self.carries] + self.stacked + stop

    def with_results(self, results: Sequence[Variable]) -> Loop:
        count = len(self.carries)
        return replace(
            self,
            carries=[old._replace(following=new) for old, new in zip(self.carries, results, strict=False)],
            stacked=list(results[count : count + len(self.stacked)]),
            stop=None if self.stop is None else results[-1],
        )

    def substituted(self, replacements: Mapping[Variable, Variable]) -> Loop:
        return self.with_results(rebuild(self.results, replacements))

    def without_unused_inputs(self) -> Loop:
        used = set(leaves(self.results))
        return replace(
            self,
            sequences={x: outer for x, outer in self.sequences.items() if x in used},
            constants={x: outer for x, outer in self.constants.items() if x in used},
        )

    def build(self) -> Outputs:
        if not self.results:
            return Outputs([], {}, {}, self.steps)
        sequences = tuple(self.sequences)
        constants, size_count = sizes_last(self.constants, self.results)
        carry, following = tuple(c.inner for c in self.carries), tuple(c.following for c in self.carries)
        settings = (self.stop, self.reverse, self.gradient_steps, self.batches)
        op = Scan(carry, sequences, constants, size_count, following, tuple(self.stacked), *settings)
        outputs = op.make_node(
            *(c.initial for c in self.carries),
            *(self.sequences[x] for x in sequences),
            *(self.constants[x] for x in constants),
            self.steps,
        ).outputs
        return Outputs(
            list(outputs),
            dict(zip(carry, outputs, strict=False)),
            dict(zip(self.stacked, outputs[len(carry) :], strict=False)),
            self.steps if self.stop is None else outputs[-1],
        )


def element_of(sequence: Variable, name: str | None = None) -> Variable:
    """Return a new input for a step, which stands for one row of a sequence."""
    return TensorType(sequence.dtype, sequence.broadcastable[1:])(name)
