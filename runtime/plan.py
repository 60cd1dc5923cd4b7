"""A plan: all that a device needs to run one call, as plain data. Building one allocates nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .extents import Extent, Shape, Sizes, Symbol, product

ALIGNMENT = 64  # Bytes, of the arena, of each buffer in it and of scratch memory.


class Site(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int
    callers: tuple[tuple[str, int], ...] = ()  # The lines that called its function, innermost first.


@dataclass(frozen=True)
class Source:
    """One kernel's text. `name` is a digest of the rest, so equal kernels compile once."""

    name: str
    helpers: tuple[str, ...]  # Definitions, in order. Kernels that share a file share equal ones.
    text: str


def unit_text(sources: Sequence[Source]) -> str:
    """Join kernels into one file for a compiler, with each of their helpers once."""
    helpers = dict.fromkeys(helper for source in sources for helper in source.helpers)
    return "\n".join([*helpers, *(source.text for source in sources), ""])


@dataclass(frozen=True)
class Address:
    """Where a buffer lives. Every buffer is dense, in C order.

    `position` counts bytes in the arena, and otherwise picks one of the call's inputs (arguments,
    then shared variables), of `Plan.outputs` or of `Plan.constants`. "status" is three int64s, zero
    at the start of a call: a failed check writes 1 + its place in `Plan.checks`, and two details.
    "parameters" is `Plan.parameters`, in which `position` counts bytes too.
    """

    space: Literal["input", "output", "constant", "arena", "status", "parameters"]
    position: Extent
    nbytes: Extent


@dataclass(frozen=True)
class PoolSchedule:
    """Calls `void name(void **buffers, const int64_t *scalars, int64_t begin, int64_t end, char *scratch)`
    on ranges that cover `tasks`. Results never depend on how the ranges are cut."""

    tasks: Extent
    work: Extent  # Roughly the cycles that one core would need: small launches stay on one thread.
    scratch_bytes: Extent = 0  # For each thread.
    members: tuple[Source, ...] = ()  # Kernels that this one calls. Their addresses follow its scalars.


@dataclass(frozen=True)
class GridSchedule:
    """A one-dimensional GPU launch, whose parameters are the buffers and then the int64 scalars."""

    blocks: Extent  # The launch is skipped where this is 0.
    threads: int
    language: str = "CUDA"
    only_read: frozenset[int] = frozenset()  # Places among the buffers.


@dataclass(frozen=True)
class Launch:
    source: Source
    buffers: tuple[Address, ...]
    scalars: tuple[Extent, ...]
    schedule: PoolSchedule | GridSchedule
    sites: tuple[Site, ...] = ()
    kernel: object = field(default=None, compare=False, repr=False)  # For `explain`. No device reads it.


class MatrixProduct(NamedTuple):
    """Row-major `result[b] = left[b] @ right[b]`. An operand's pitch is the distance between the rows that
    it has in memory, which are its columns if it is transposed. The result is dense."""

    batches: Extent
    rows: Extent
    columns: Extent
    terms: Extent
    left_pitch: Extent
    left_batch_stride: Extent
    left_transposed: Extent
    right_pitch: Extent
    right_batch_stride: Extent
    right_transposed: Extent

    @property
    def multiply_adds(self) -> Extent:
        return self.batches * self.rows * self.columns * self.terms

    @property
    def elements(self) -> tuple[Extent, Extent, Extent]:
        """Count those of the two operands, and of the result."""
        sides = self.rows * self.terms, self.terms * self.columns, self.rows * self.columns
        return self.batches * sides[0], self.batches * sides[1], self.batches * sides[2]


# Which of a correlation's tensors is computed. The other two are its operands, in this order.
IMAGES, FILTERS, OUTPUT = range(3)


class Correlation(NamedTuple):
    """Dense and channels-last, in two dimensions. Channels and filters are counted in one group.

    It computes the output; or from the output's gradient, that of the images or of the filters.
    """

    computed: Extent
    samples: Extent
    groups: Extent
    channels: Extent
    filters: Extent
    height: Extent  # Of an image.
    width: Extent
    rows: Extent  # Of the output.
    columns: Extent
    filter_height: Extent
    filter_width: Extent
    row_stride: Extent
    column_stride: Extent
    row_dilation: Extent
    column_dilation: Extent
    row_padding: Extent  # On each side. It is shorter than a dilated filter.
    column_padding: Extent

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        """Give those of the images, the filters and the output, as they lie in memory."""
        return (
            (self.samples, self.height, self.width, self.groups, self.channels),
            (self.groups, self.filters, self.filter_height, self.filter_width, self.channels),
            (self.samples, self.rows, self.columns, self.groups, self.filters),
        )

    @property
    def order(self) -> list[int]:
        """List the two operands, and then the result."""
        return sorted((IMAGES, FILTERS, OUTPUT), key=lambda tensor: tensor == self.computed)

    @property
    def elements(self) -> tuple[Extent, ...]:
        return tuple(product(self.shapes[tensor]) for tensor in self.order)

    @property
    def multiply_adds(self) -> Extent:
        return product(self.shapes[OUTPUT]) * self.channels * self.filter_height * self.filter_width


Operation: TypeAlias = MatrixProduct | Correlation
Substitution: TypeAlias = Callable[[Operation, int], "Plan"]


class Formats(NamedTuple):
    """The dtypes of a library call's buffers. Narrow operands are summed in float32, and rounded once."""

    operands: str
    result: str
    precision: str  # As `Kernel.precision`.


@dataclass(frozen=True)
class LibraryCall:
    """Work that one of `GpuTarget.libraries` does. It never writes an input.

    If the library declines, `substitute` gives a plan of generated kernels, from the values of `operation`
    and `workspace_bytes`. Its two inputs and its output are `buffers`, its arena is the workspace, and its
    extents read the values of `operation` as the shape of input 0.
    """

    operation: Operation
    formats: Formats
    buffers: tuple[Address, ...]  # Two operands, then the result.
    workspace_bytes: Extent  # The calls of a plan share one workspace, which lies behind the arena.
    substitute: Substitution = field(compare=False, repr=False)
    sites: tuple[Site, ...] = ()

    @property
    def library(self) -> str:
        return "cuBLAS" if isinstance(self.operation, MatrixProduct) else "cuDNN"

    @property
    def name(self) -> str:
        if isinstance(self.operation, MatrixProduct):
            return "cuBLAS matrix product"
        names: dict[Extent, str] = {IMAGES: "input gradient", FILTERS: "filter gradient"}
        return f"cuDNN {names.get(self.operation.computed, 'convolution')}"

    @property
    def multiply_adds(self) -> Extent:
        return self.operation.multiply_adds


class Bucket(NamedTuple):
    """Tensors that lie in one buffer, and are summed over the ranks of a job together."""

    dtype: str
    first: int  # The number of its first tensor, among all that the function averages.
    shapes: tuple[Shape, ...]

    def activity(self, shapes: Sequence[tuple[int, ...]]) -> str:
        """For `Job`, from the shapes' values in a call."""
        return f"is averaging {self.dtype} {', '.join(map(str, shapes))}, from tensor {self.first + 1} on,"


@dataclass(frozen=True)
class AllReduce:
    """Between its start and its wait, a buffer becomes its sum over all ranks, and no step touches it.

    Every rank has the same starts in the same order. None is inside a loop or a branch.
    """

    phase: Literal["start", "wait"]
    bucket: Bucket
    buffer: Address
    sites: tuple[Site, ...] = ()


@dataclass(frozen=True)
class Loop:
    """Runs `body` with `counter` at 0, 1, ...

    No address depends on a counter. A launch is never larger than on the first pass, whose grid a GPU keeps.
    """

    counter: Symbol
    count: Extent
    body: tuple[Step, ...]
    stop: Address | None = None  # A bool, read after each pass.
    runs: Loop | None = None  # For a CPU: the same loop, with one launch that makes many passes.


@dataclass(frozen=True)
class Branch:
    condition: Address  # A bool.
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]


Step: TypeAlias = Launch | LibraryCall | AllReduce | Loop | Branch
Complaint: TypeAlias = Callable[[int, int], Exception]  # From a failed check's two details.


@dataclass(frozen=True)
class Output:
    """An array that each call allocates."""

    dtype: str
    shape: Shape
    replaces: int | None = None  # The input whose new value this is; otherwise it is returned.


@dataclass(frozen=True, eq=False)
class Plan:
    guards: tuple[Extent, ...]  # The plan fits a call only if none of these is 0.
    steps: tuple[Step, ...]
    outputs: tuple[Output, ...]
    constants: tuple[np.ndarray, ...]
    arena_bytes: Extent
    # Inputs updated in place, always after the last check, loop and branch. A GPU runs on after a check has
    # failed, so there the kernels that write them first read the status.
    overwrites: tuple[int, ...]
    checks: tuple[Complaint, ...]
    live_bytes: int = 0  # The most of the arena in use at once, in the call that the plan was built for.
    # The int64s that a GPU's kernels read from memory, so that a recorded launch serves any batch index.
    parameters: tuple[Extent, ...] = ()

    @property
    def updated(self) -> set[int]:
        """The inputs that a call overwrites or replaces."""
        return {*self.overwrites, *(out.replaces for out in self.outputs if out.replaces is not None)}


# Times plans that have no inputs, at some sizes, and gives the place of the quickest.
Judge: TypeAlias = Callable[[Sequence[Plan], Sizes], int]


def with_loops(plan: Plan, change: Callable[[Loop], Loop]) -> Plan:
    """Give the plan with each loop changed, the outermost first."""

    def changed(step: Step) -> Step:
        if isinstance(step, Loop):
            return replace(new := change(step), body=tuple(map(changed, new.body)))
        if isinstance(step, Branch):
            return Branch(step.condition, tuple(map(changed, step.then)), tuple(map(changed, step.otherwise)))
        return step

    return replace(plan, steps=tuple(map(changed, plan.steps)))


def work_in(steps: Sequence[Step]) -> Iterator[Launch | LibraryCall]:
    for step in steps:
        if isinstance(step, Launch | LibraryCall):
            yield step
        elif not isinstance(step, AllReduce):
            yield from work_in(step.body if isinstance(step, Loop) else step.then + step.otherwise)


def launches_in(steps: Sequence[Step]) -> Iterator[Launch]:
    return (step for step in work_in(steps) if isinstance(step, Launch))


def library_calls_in(steps: Sequence[Step]) -> Iterator[LibraryCall]:
    return (step for step in work_in(steps) if isinstance(step, LibraryCall))


def sources_in(steps: Sequence[Step]) -> Iterator[Source]:
    for launch in launches_in(steps):
        yield launch.source
        yield from launch.schedule.members if isinstance(launch.schedule, PoolSchedule) else ()
