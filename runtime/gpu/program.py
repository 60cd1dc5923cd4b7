"""A plan in the form that a call replays.

Each parameter of each launch is a number plus an address, both picked from short tables. A call fills
the two tables, and one NumPy addition then binds every launch: `LoadedPlan.words` holds all the parameters,
and a launch keeps a view of its own.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..extents import Atom, Extent, Monomial, Sizes, Symbol, atoms_in, follows_counter, terms_of
from ..plan import (
    Address,
    AllReduce,
    Branch,
    GridSchedule,
    Launch,
    LibraryCall,
    Loop,
    Operation,
    Plan,
    Step,
    launches_in,
)
from .driver import Prepared
from .footprint import workspace_bytes, workspace_offset
from .memory import GpuArray
from .refusals import Refusal

_REMEMBERED_CALLS = 2048  # Enough for an epoch in which each batch has an index of its own.
_REMEMBERED_PASSES = 8192
_REMEMBERED_SUBSTITUTES = 1024
# Places in the address table. The arrays are the inputs, the outputs and the constants.
NO_ADDRESS, ARENA, STATUS, PARAMETERS, FIRST_ARRAY = range(5)
_SPACES = {"status": STATUS, "parameters": PARAMETERS}

# Each input's shape, or its value if an extent depends on that. It determines every extent.
Signature: TypeAlias = tuple[tuple[int, ...] | int, ...]
Loader: TypeAlias = Callable[[Plan], Mapping[str, Any]]  # Compiles a plan's kernels, and gives them by name.


class Slots(NamedTuple):
    """Where a buffer's address comes from."""

    address: int
    offset: int


class Numbers(NamedTuple):
    """What a signature determines."""

    table: list[int]
    frozen: bytes  # The table again, as a key: with the addresses, it is all that a recording holds.
    parameters: bytes  # Kernels read these from memory, so that a recording serves any values.


@dataclass(slots=True, eq=False)
class KernelStep:
    origin: Launch
    kernel: Any
    blocks: int  # A slot in the table of numbers, as are `count`, `sizes` and the outputs' shapes.
    threads: int
    words: np.ndarray
    bounds: np.ndarray
    writes: tuple[bool, ...]


@dataclass(slots=True, eq=False)
class LibraryStep:
    origin: LibraryCall
    sizes: list[int]
    workspace_bytes: int
    buffers: list[Slots]
    nbytes: list[int]
    refusals: dict[Operation, Refusal] = field(default_factory=dict)  # By the sizes that were declined.

    def operation(self, table: list[int]) -> Operation:
        return type(self.origin.operation)(*(table[slot] for slot in self.sizes))


@dataclass(slots=True, eq=False)
class AllReduceStep:
    origin: AllReduce
    buffer: Slots
    nbytes: int
    shapes: list[list[int]]


@dataclass(slots=True, eq=False)
class LoopStep:
    counter: int
    count: int
    stop: Slots | None
    varying_count: Extent | None  # In place of `count`, if it depends on an outer loop's counter.
    body: list[ReplayStep] = field(default_factory=list)
    # The parameters that change with each pass, and their places in `LoadedPlan.words`.
    scalars: list[Extent] = field(default_factory=list)
    places: list[int] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class BranchStep:
    condition: Slots
    then: list[ReplayStep]
    otherwise: list[ReplayStep]


ReplayStep: TypeAlias = KernelStep | LibraryStep | AllReduceStep | LoopStep | BranchStep


class Stretch(NamedTuple):
    """Consecutive steps. They are `straight` if the host decides nothing, so that they can be recorded."""

    steps: list[ReplayStep]
    straight: bool
    identity: object  # Stands for the steps in keys, which outlive a program.


class _Shaped(NamedTuple):
    shape: tuple[int, ...]


class LoadedPlan:
    def __init__(self, plan: Plan, load: Loader, input_count: int) -> None:
        self.plan = plan
        self.constants: list[GpuArray] | None = None  # Uploaded by the first call.
        self.parameters: GpuArray | None = None
        self.uploaded = b""  # What `parameters` holds, by the time that the next launch runs.
        self.used_inputs: set[int] = set()
        self.library_steps: list[LibraryStep] = []
        self.prepared: tuple[bytes, dict[LibraryStep, Prepared]] = b"", {}  # For the latest `Numbers.frozen`.
        self.has_all_reduces = any(isinstance(step, AllReduce) for step in plan.steps)
        self.graph_refusal: Refusal | None = None  # The latest.
        self._load, self._kernels = load, load(plan)
        self._first = {
            "input": FIRST_ARRAY,
            "output": FIRST_ARRAY + input_count,
            "constant": FIRST_ARRAY + input_count + len(plan.outputs),
        }
        self._slots: dict[Extent | Address, int] = {}  # An address stands for its offset in the arena.
        self.arena_spans: dict[int, int] = {}  # The slot of each such offset, and that of its buffer's bytes.
        self._recipe: list[Slots] = []  # For each word.
        count = sum(2 * len(launch.buffers) + len(launch.scalars) for launch in launches_in(plan.steps))
        self.words = np.zeros(count, np.int64)
        runs = itertools.groupby(self._translate(plan.steps, None), _is_straight)
        self.stretches = [Stretch(list(steps), straight, object()) for straight, steps in runs]
        self.stretches = self.stretches or [Stretch([], True, object())]
        self.workspace = self._slot(workspace_offset(plan))
        self.workspace_bytes = self._slot(workspace_bytes(plan))
        self.outputs = [(list(map(self._slot, out.shape)), np.dtype(out.dtype)) for out in plan.outputs]
        self._addresses, self._offsets = np.array(self._recipe, np.intp).reshape(-1, 2).T.copy()
        self.extents = [key.position if isinstance(key, Address) else key for key in self._slots]
        atoms = atoms_in([*plan.guards, *plan.parameters, *self.extents])
        self.valued_inputs: set[int] = {atom.args[0] for atom in atoms if atom.op == "value"}
        self.numbers = functools.lru_cache(_REMEMBERED_CALLS)(self._numbers)
        self.pass_scalars = functools.lru_cache(_REMEMBERED_PASSES)(_pass_scalars)
        self.substitute = functools.lru_cache(_REMEMBERED_SUBSTITUTES)(self._substitute)

    def bind(self, table: list[int], addresses: list[int]) -> None:
        offsets = np.array(table, np.int64)[self._offsets]
        np.add(offsets, np.array(addresses, np.int64)[self._addresses], out=self.words)

    def _numbers(self, signature: Signature) -> Numbers | None:
        """None if a guard fails."""
        sizes = sizes_of(signature, {})
        if not all(map(sizes, self.plan.guards)):
            return None
        table = list(map(sizes, self.extents))
        parameters = np.array([sizes(extent) % 2**64 for extent in self.plan.parameters], np.uint64)
        return Numbers(table, repr(table).encode(), parameters.tobytes())

    def _substitute(self, step: LibraryStep, operation: Operation, workspace_bytes: int) -> LoadedPlan:
        return LoadedPlan(step.origin.substitute(operation, workspace_bytes), self._load, 2)

    def _slot(self, extent: Extent | Address) -> int:
        return self._slots.setdefault(extent, len(self._slots))

    def _locate(self, buffer: Address) -> Slots:
        if buffer.space == "arena":
            self.arena_spans[self._slot(buffer)] = self._slot(buffer.nbytes)
            return Slots(ARENA, self._slot(buffer))
        if buffer.space in _SPACES:
            return Slots(_SPACES[buffer.space], self._slot(buffer.position))
        assert isinstance(buffer.position, int)
        if buffer.space == "input":
            self.used_inputs.add(buffer.position)
        return Slots(self._first[buffer.space] + buffer.position, self._slot(0))

    def _translate(self, steps: Sequence[Step], loop: LoopStep | None) -> list[ReplayStep]:
        translated: list[ReplayStep] = []
        for step in steps:
            match step:
                case Launch():
                    translated.append(self._translate_launch(step, loop))
                case LibraryCall(operation, _, buffers, workspace_bytes):
                    sizes, places = list(map(self._slot, operation)), list(map(self._locate, buffers))
                    nbytes = [self._slot(buffer.nbytes) for buffer in buffers]
                    self.library_steps.append(
                        LibraryStep(step, sizes, self._slot(workspace_bytes), places, nbytes)
                    )
                    translated.append(self.library_steps[-1])
                case AllReduce(_, bucket, buffer):
                    shapes = [list(map(self._slot, shape)) for shape in bucket.shapes]
                    translated.append(
                        AllReduceStep(step, self._locate(buffer), self._slot(buffer.nbytes), shapes)
                    )
                case Loop(counter, count, body, stop):
                    [atom] = atoms_in([counter])
                    flag = self._locate(stop) if stop else None
                    inner = LoopStep(
                        atom.args[0], self._slot(count), flag, count if self._varies(count) else None
                    )
                    inner.body = self._translate(body, inner)
                    translated.append(inner)
                case Branch(condition, then, otherwise):
                    arms = self._translate(then, loop), self._translate(otherwise, loop)
                    translated.append(BranchStep(self._locate(condition), *arms))
        return translated

    def _varies(self, extent: Extent) -> bool:
        """Say whether it depends on a counter. If so, see to it that equal tables mean equal values."""
        varies = follows_counter(extent)
        for part in _steady_parts(extent) if varies else ():
            self._slot(part)
        return varies

    def _translate_launch(self, launch: Launch, loop: LoopStep | None) -> KernelStep:
        if not isinstance(launch.schedule, GridSchedule):
            raise TypeError(f"Kernel {launch.source.name} was generated for a CPU, and cannot run on a GPU.")
        start = len(self._recipe)
        self._recipe += map(self._locate, launch.buffers)
        for scalar in launch.scalars:
            if loop and self._varies(scalar):
                loop.scalars.append(scalar)
                loop.places.append(len(self._recipe))
            self._recipe.append(Slots(NO_ADDRESS, self._slot(scalar)))
        middle = len(self._recipe)
        self._recipe += (Slots(NO_ADDRESS, self._slot(buffer.nbytes)) for buffer in launch.buffers)
        return KernelStep(
            launch,
            self._kernels[launch.source.name],
            self._slot(launch.schedule.blocks),
            launch.schedule.threads,
            words=self.words[start:middle],
            bounds=self.words[middle : len(self._recipe)],
            writes=tuple(k not in launch.schedule.only_read for k in range(len(launch.buffers))),
        )


def _is_straight(step: ReplayStep) -> bool:
    if isinstance(step, LoopStep):
        return step.stop is None and all(map(_is_straight, step.body))
    return not isinstance(step, BranchStep | AllReduceStep)


def launch_count(steps: list[ReplayStep], table: list[int]) -> int:
    """Of straight steps."""
    return sum(
        table[step.count] * launch_count(step.body, table)
        if isinstance(step, LoopStep)
        else not isinstance(step, KernelStep) or table[step.blocks] > 0
        for step in steps
    )


def _counts(atom: Atom) -> bool:
    return atom.op == "counter" or follows_counter(*atom.args)


def _steady_parts(extent: Extent) -> Iterator[Extent]:
    """Extents without counters which, with the counters, determine this one."""
    coefficients: defaultdict[Monomial, Extent] = defaultdict(int)
    for atoms, factor in terms_of(extent).items():
        steady = tuple(atom for atom in atoms if not _counts(atom))
        coefficients[tuple(filter(_counts, atoms))] += Symbol({steady: factor})
    yield from coefficients.values()
    for atom in itertools.chain.from_iterable(coefficients):
        for argument in atom.args:
            yield from _steady_parts(argument)


def sizes_of(signature: Signature, counters: dict[int, int]) -> Sizes:
    return Sizes([_Shaped(item) if isinstance(item, tuple) else item for item in signature], counters)


def _pass_scalars(loop: LoopStep, signature: Signature, counters: tuple[tuple[int, int], ...]) -> list[int]:
    return list(map(sizes_of(signature, dict(counters)), loop.scalars))
