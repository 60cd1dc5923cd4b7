"""Writes one GPU kernel: its statements, its grid, and the values of its expressions at points."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ...runtime.extents import (
    Atom,
    Extent,
    Symbol,
    atoms_in,
    ceil_div,
    follows_counter,
    product,
    smaller,
    terms_of,
)
from ...runtime.plan import GridSchedule
from ...runtime.target import GpuTarget
from ..emit.dialect import Helpers
from ..emit.routine import KERNEL_NAME, PARAMETERS, STATUS, Arguments, Routine
from ..ir.axes import indices_in
from ..ir.dtypes import itemsize
from ..ir.expressions import Buffer, Call, Const, Expr, Index, Load, Parameter, Position, call, cast, in_order
from ..ir.kernel import Kernel, Store
from .dialect import GpuDialect

_NARROW_LIMIT = 2**30  # Leaves room for counters that overshoot their ends by a grid or a tile.
_SCALAR_OPS = {"min": "minimum", "max": "maximum", "less": "lt", "equal": "eq"}  # For those of extents.


def block_threads(target: GpuTarget) -> int:
    """A power of two."""
    return min(256, 1 << (target.max_threads.bit_length() - 1))


def busy_threads(target: GpuTarget) -> int:
    """About how many it takes to keep the whole card at work."""
    return 4 * block_threads(target) * target.multiprocessors


def fits_32_bits(kernel: Kernel, counts_points: bool = True) -> bool:
    """Symbolic offsets and strides are 64-bit arguments, which widen whatever they meet."""
    shape = [extent for extent in kernel.shape if isinstance(extent, int)]
    if len(shape) < len(kernel.shape):
        return False
    reaches = [product(shape) if counts_points else 0]
    for index in indices_in(kernel.all_roots):
        terms = [index.offset, *(stride * shape[axis] for axis, stride in index.strides)]
        reaches.append(sum(abs(term) for term in terms if isinstance(term, int)))
    return all(isinstance(reach, int) and reach < _NARROW_LIMIT for reach in reaches)


def _per_call_part(extent: Extent) -> Extent:
    """The terms that follow an integer input, such as a batch's index, and no loop's counter."""
    part: Extent = 0
    for atoms, factor in terms_of(extent).items():
        term = Symbol({atoms: factor})
        kinds = {atom.op for atom in atoms_in([term])}
        if "value" in kinds and "counter" not in kinds:
            part += term
    return part


class Writer:
    """Writes the text of one launch, its `members` in turn. `kernel` is the one being written."""

    def __init__(self, kernel: Kernel, target: GpuTarget, dialect: GpuDialect, members: int) -> None:
        self.kernel, self.target, self.dialect = kernel, target, dialect
        self._whole, self._members = kernel, members
        self.scalars = dialect.scalars(Helpers())
        self.arguments = Arguments()
        self.threads = block_threads(target)
        self.index_type = "int64_t"
        self.shared_arrays: dict[str, tuple[str, int]] = {}  # A block runs one member, so all can use these.
        self._blocks: Extent = 0
        self._is_guarded = False
        self.is_within_block = False  # One block is to run all of `kernel`.
        self._counters: dict[Atom, str] = {}  # Those that the text itself counts.
        self._lines: list[str] = []
        self._depth = 0
        self._serials = itertools.count()

    @contextmanager
    def member(self, kernel: Kernel, is_guarded: bool) -> Iterator[None]:
        """One that `is_guarded` does nothing once a check has failed."""
        self.kernel, self._is_guarded = kernel, is_guarded
        self.index_type = "int32_t" if fits_32_bits(kernel) else "int64_t"
        yield
        self.kernel = self._whole

    @contextmanager
    def within_block(self, kernel: Kernel) -> Iterator[None]:
        """Write a kernel that the present block runs whole, and has finished before it goes on."""
        self.is_within_block = True
        with self.member(kernel, False):
            yield
        self.barrier()

    def bind(self, counter: Symbol, name: str) -> None:
        self._counters.update(dict.fromkeys(atoms_in([counter]), name))

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._serials)}"

    def _counted(self, extent: Extent) -> str:
        """Compute in the text an extent that follows its own counters."""

        def factor(atom: Atom) -> str:
            if atom in self._counters:
                return self._counters[atom]
            if self._counters.keys().isdisjoint(atoms_in(atom.args)):
                return self.extent(Symbol({(atom,): 1}))
            operands = (f"(int64_t){self.extent(each)}" for each in atom.args)
            return f"(int64_t){self.apply(_SCALAR_OPS.get(atom.op, atom.op), 'int64', *operands)}"

        terms = terms_of(extent).items()
        return f"({' + '.join(' * '.join([*map(factor, atoms), self.extent(k)]) for atoms, k in terms)})"

    def extent(self, extent: Extent) -> str:
        if self._counters and not self._counters.keys().isdisjoint(atoms_in([extent])):
            return self._counted(extent)
        per_call = _per_call_part(extent)
        if per_call == 0:
            return self.arguments.extent(extent)
        name = self.arguments.parameter(per_call)
        return name if per_call == extent else f"({name} + {self.arguments.extent(extent - per_call)})"

    def variable(self, dtype: str, text: str, stem: str = "v") -> str:
        name = self.name(stem)
        self.line(f"{self.scalars.type(dtype)} {name} = {text};")
        return name

    def integer(self, text: str, stem: str = "i") -> str:
        """A variable wide enough for any count of the kernel's points."""
        name = self.name(stem)
        self.line(f"{self.index_type} {name} = {text};")
        return name

    def least(self, a: str, b: str, stem: str = "end") -> str:
        return self.integer(f"{a} < {b} ? {a} : {b}", stem)

    def array(self, dtype: str, size: int, stem: str) -> str:
        """Of zeros. It stays in registers if only unrolled loops index it."""
        name = self.name(stem)
        self.line(f"{self.scalars.type(dtype)} {name}[{size}] = {{0}};")
        return name

    def shared(self, dtype: str, size: int, name: str) -> str:
        name = f"{name}_{dtype}"
        self.shared_arrays[name] = dtype, max(size, self.shared_arrays.get(name, (dtype, 0))[1])
        return name

    def shared_bytes(self, name: str) -> int:
        dtype, size = self.shared_arrays.get(name, ("uint8", 0))
        return itemsize(dtype) * size

    def barrier(self, shared_only: bool = False) -> None:
        self.line(self.dialect.shared_barrier if shared_only else self.dialect.barrier)

    def cast(self, text: str, source: str, dtype: str) -> str:
        converted = cast(Parameter(source, text), dtype)
        return self.scalars.call(converted, [text]) if isinstance(converted, Call) else text

    def apply(self, op: str, dtype: str, *operands: str) -> str:
        return self.scalars.call(call(op, *(Parameter(dtype, text) for text in operands)), operands)

    @contextmanager
    def scope(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def when(self, *conditions: str) -> AbstractContextManager[None]:
        return self.scope(f"if ({' && '.join(conditions)})") if conditions else nullcontext()

    @contextmanager
    def loop(self, start: str, end: str, step: str = "1", unroll: int | None = None) -> Iterator[str]:
        counter = self.name("j")
        if unroll:
            self.line(f"#pragma unroll {unroll}")
        with self.scope(
            f"for ({self.index_type} {counter} = {start}; {counter} < {end}; {counter} += {step})"
        ):
            yield counter

    @contextmanager
    def unrolled(self, count: int) -> Iterator[str]:
        if count == 1:
            yield "0"
            return
        counter = self.name("u")
        self.line(f"#pragma unroll {count}")
        with self.scope(f"for (int32_t {counter} = 0; {counter} < {count}; {counter}++)"):
            yield counter

    @contextmanager
    def each_block(self, count: Extent) -> Iterator[str]:
        """Adds a member to the grid. Where `count` may exceed its share, a block takes several turns."""
        if self.is_within_block:
            with self.loop("0", self.extent(count), unroll=1) as block:
                yield block
            return
        first, share = self._blocks, smaller(count, self.target.max_blocks // self._members)
        self._blocks += share
        own, stride, conditions = self.dialect.block, self.dialect.blocks, []
        if self._members > 1:
            start, end = self.extent(first), self.extent(self._blocks)
            conditions = [f"{start} <= {own}", f"{own} < {end}"][first == 0 :]
            own, stride = f"{own} - {start}", f"{end} - {start}"
        if self._is_guarded:
            conditions.append(f"{self.arguments.buffer(STATUS)}[0] == 0")
        with self.when(*conditions):
            if share == count:
                yield self.integer(own, "block")
            else:
                with self.loop(own, self.extent(count), stride) as block:
                    yield block

    @contextmanager
    def each_thread(self, count: Extent) -> Iterator[str]:
        """For threads that never wait for each other."""
        with self.each_block(ceil_div(count, self.threads)) as block:
            item = self.integer(f"{block} * {self.threads} + thread", "item")
            with self.when(f"{item} < {self.extent(count)}"):
                yield item

    def split(self, flat: str, extents: Sequence[Extent]) -> list[str]:
        """The coordinates of an item that is counted in C order. The item must exist."""
        coordinates = []
        for extent in reversed(extents[1:]):
            unsigned = f"(u{self.index_type})({flat})"  # Such a division takes fewer instructions.
            coordinates.append(self.integer(f"{unsigned} % {self.extent(extent)}"))
            flat = self.integer(f"{unsigned} / {self.extent(extent)}")
        return [flat, *reversed(coordinates)] if extents else []

    @property
    def argument_bytes(self) -> int:
        return self.dialect.buffer_bytes * len(self.arguments.buffers) + 8 * len(self.arguments.scalars)

    def finish(self) -> Routine:
        dialect = self.dialect
        self._fit_arguments()
        parameters = [self._parameter(buffer, name) for buffer, name in self.arguments.buffers.items()]
        parameters += [dialect.scalar_parameter.format(name=name) for name in self.arguments.scalars.values()]
        head = dialect.head.format(threads=self.threads, name=KERNEL_NAME, parameters=", ".join(parameters))
        body = "".join(f"    {line}\n" for line in [*self._declarations(), *self._lines])
        only_read = frozenset(k for k, b in enumerate(self.arguments.buffers) if not self._is_written(b))
        schedule = GridSchedule(self._blocks, self.threads, self.target.language, only_read)
        return self.arguments.routine(self.scalars.helpers.texts(), f"{head} {{\n{body}}}\n", schedule)

    def _fit_arguments(self) -> None:
        """Scalars beyond the launch's limit are read from memory, which cannot change within a call.

        So for one that follows a loop's counter, memory holds its distance from another that does.
        """
        scalars = self.arguments.scalars
        for extent in reversed(list(scalars)):
            if self.argument_bytes <= self.target.argument_bytes:
                return
            for base, text in ({0: "0"} | scalars).items():
                if base != extent and not follows_counter(extent - base):
                    distance = self.arguments.parameter(extent - base)
                    self._lines.insert(0, f"const int64_t {scalars.pop(extent)} = {text} + {distance};")
                    break

    def _declarations(self) -> Iterator[str]:
        if start := self.dialect.buffer_start:
            yield from (start.format(name=name) for name in self.arguments.buffers.values())
        # The mask changes nothing, but tells the compiler the range.
        yield f"const int32_t thread = {self.dialect.thread} & {(1 << (self.threads - 1).bit_length()) - 1};"
        for name, (dtype, size) in self.shared_arrays.items():
            yield self.dialect.shared_array.format(type=self.scalars.type(dtype), name=name, size=size)
        for place, name in enumerate(self.arguments.parameters.values()):
            yield f"const int64_t {name} = {self.arguments.buffer(PARAMETERS)}[{place}];"

    def _is_written(self, buffer: Buffer) -> bool:
        return self.kernel.check is not None if buffer is STATUS else buffer in self.kernel.writes

    def _parameter(self, buffer: Buffer, name: str) -> str:
        written = self._is_written(buffer)
        return self.dialect.buffer_parameter.format(
            type=("" if written else "const ") + self.scalars.storage_type(buffer.dtype),
            qualifier="" if written and buffer in self.kernel.reads else self.dialect.unaliased,
            name=name,
        )


class Point:
    """Some of a kernel's axes held at coordinates, with the values that the text has computed there."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.coordinates: dict[int, str] = {}
        self.values: dict[Expr, str] = {}

    def at(self, coordinates: Mapping[int, str]) -> Point:
        """For use in this point's scope, or in one inside it."""
        point = Point(self.writer)
        point.coordinates = {**self.coordinates, **coordinates}
        point.values = {expr: text for expr, text in self.values.items() if expr.axes.isdisjoint(coordinates)}
        return point

    def at_item(self, flat: str, axes: Sequence[int]) -> Point:
        """With `axes` at the item that `flat` counts in C order."""
        coordinates = self.writer.split(flat, [self.writer.kernel.shape[axis] for axis in axes])
        return self.at(dict(zip(axes, coordinates, strict=True)))

    def value(self, root: Expr) -> str:
        for expr in in_order([root], self.values.__contains__):
            if isinstance(expr, Const):
                self.values[expr] = self.writer.scalars.literal(expr)
            elif expr not in self.values:
                self.values[expr] = self.writer.variable(expr.dtype, self._compute(expr))
        return self.values[root]

    def index(self, index: Index) -> str:
        factors = [(self.coordinates[axis], stride) for axis, stride in index.strides]
        factors += [(f"(int64_t){self.value(value)}", stride) for value, stride in index.lookups]
        terms = [
            text if stride == 1 else f"{text} * {self.writer.extent(stride)}" for text, stride in factors
        ]
        if index.offset != 0 or not terms:
            terms.append(self.writer.extent(index.offset))
        return " + ".join(terms)

    def element(self, access: Load) -> str:
        return f"{self.writer.arguments.buffer(access.buffer)}[{self.index(access.index)}]"

    def address(self, access: Load) -> str:
        return f"{self.writer.arguments.buffer(access.buffer)} + ({self.index(access.index)})"

    def store(self, stores: Sequence[Store]) -> None:
        """Everything is read before anything is written, since an update may be made in place."""
        assignments = [(self.element(store.target), self.value(stored_value(store))) for store in stores]
        for element, value in assignments:
            self.writer.line(f"{element} = {value};")

    def _compute(self, expr: Expr) -> str:
        if isinstance(expr, Load):
            return self.element(expr)
        if isinstance(expr, Position):
            return self.index(expr.index)
        assert isinstance(expr, Call), f"{expr} has not been given a value here"
        match expr:
            case Call("float32", "cast", (Call("bfloat16", "cast", (Expr("float32") as wide,)),)) if (
                wide in self.values
            ):
                return self.writer.apply("round_bfloat16", "float32", self.values[wide])
        return self.writer.scalars.call(expr, [self.values[arg] for arg in expr.args])


def stored_value(store: Store) -> Expr:
    return call("add", store.target, store.value) if store.mode == "add" else store.value
