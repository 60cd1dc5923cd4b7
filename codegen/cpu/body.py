"""The C text of one kernel. Each expression is written once, in the outermost loop where it is known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...runtime.cpu.scipy_functions import is_pointer
from ...runtime.extents import Extent, terms_of
from ...runtime.plan import PoolSchedule
from ...runtime.target import CpuTarget
from ..emit.dialect import Helpers
from ..emit.routine import KERNEL_NAME, Arguments, Routine
from ..ir.dtypes import itemsize
from ..ir.expressions import Call, Const, Expr, Index, Load, Position, in_order
from ..ir.kernel import Kernel, Store
from .vectors import VectorDialect

_PARAMETERS = "void **buffers, const int64_t *scalars, int64_t begin, int64_t end, char *scratch"
_FEW_STORES = 6
_GIL_CYCLES = 30000  # As in `replay.c`.
_SCIPY_SLOWNESS = 64  # Its functions iterate, and take one element at a time.
_LESSER = "static inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }"


class CValue(NamedTuple):
    text: str
    is_vector: bool
    depth: int  # Of the block that holds it.


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    values: list[Expr] = field(default_factory=list)
    integers: dict[str, str] = field(default_factory=dict)


def lanes_for(kernel: Kernel, axis: int | None, target: CpuTarget) -> int:
    """As many as fit a register, for the widest of the values that vary along `axis`."""
    varying = [e for e in (*kernel.expressions, *kernel.targets) if axis in e.axes]
    return target.vector_bytes // max([4, *(itemsize(expr.dtype) for expr in varying)])


def can_repeat(kernel: Kernel) -> bool:
    """Whether computing a point twice gives what computing it once does."""
    return not kernel.works_in_place and all(store.mode != "add" for store in kernel.stores)


class KernelBody:
    """Axis k is the variable `ik`. Along `vector_axis`, that is the index of a vector's first lane."""

    def __init__(self, target: CpuTarget, lanes: int, vector_axis: int | None) -> None:
        self.helpers, self.arguments = Helpers(), Arguments()
        self.vectors = VectorDialect(self.helpers, target, lanes)
        self.scalars = self.vectors.scalar
        self.helpers.add(_LESSER)
        self.vector_axis = vector_axis
        self.tail: str | None = None  # The number of lanes in use, inside a loop's last, partial step.
        self._blocks = [_Scope()]
        self._axis_depths: dict[int, int] = {}
        self._values: dict[Expr, CValue] = {}
        self._names = 0

    def extent(self, extent: Extent) -> str:
        return self.arguments.extent(extent)

    def line(self, text: str) -> None:
        self._blocks[-1].lines.append(text)

    def declare(self, c_type: str, text: str, depth: int = -1) -> str:
        self._names += 1
        self._blocks[depth].lines.append(f"{c_type} v{self._names} = {text};")
        return f"v{self._names}"

    @contextmanager
    def block(self, header: str, axes: Iterable[int] = ()) -> Iterator[None]:
        """Braces, inside which `axes` have values. What is hoisted meanwhile lands before them."""
        self._blocks.append(_Scope())
        self._axis_depths.update(dict.fromkeys(axes, len(self._blocks) - 1))
        yield
        closed = self._blocks.pop()
        for expr in closed.values:
            del self._values[expr]
        self._blocks[-1].lines += [f"{header} {{".lstrip(), *(f"    {line}" for line in closed.lines), "}"]

    def unravel(self, number: str, extents: Mapping[str, Extent]) -> None:
        """Declare variables that count through the extents, the last fastest, as `number` counts up."""
        names = list(extents)
        for name in reversed(names[1:]):
            extent = self.extent(extents[name])
            self.line(f"const int64_t {name} = (uint64_t){number} % {extent};")
            number = self.declare("const int64_t", f"(uint64_t){number} / {extent}")
        if names:
            self.line(f"const int64_t {names[0]} = {number};")

    def loop(
        self, name: str, stop: int | str, start: str = "0", step: int = 1, axes: Iterable[int] = ()
    ) -> AbstractContextManager[None]:
        return self.block(f"for (int64_t {name} = {start}; {name} < {stop}; {name} += {step})", axes)

    def tasks(self, axes: Iterable[int] = ()) -> AbstractContextManager[None]:
        return self.loop("task", "end", start="begin", axes=axes)

    def vector_steps(
        self, start: str, stop: str, length: Extent | None, repeats: bool = False
    ) -> Iterator[None]:
        """Yields inside a loop over whole vectors and then, if one may be left, inside the partial one.

        Every run is whole vectors, or else has `length`. Where the work `repeats` harmlessly, the last vector
        steps back to overlap the one before, which halves the code.
        """
        assert self.vector_axis is not None
        axis, lanes, axes = f"i{self.vector_axis}", self.vectors.lanes, [self.vector_axis]
        ragged = length is None or length % lanes != 0
        if ragged and repeats and isinstance(length, int) and length > lanes:
            with self.loop("next", stop, start, lanes, axes):
                self.line(f"const int64_t {axis} = lesser(next, {stop} - {lanes});")
                yield
            return
        with self.block(""):
            self.line(f"int64_t {axis} = {start};")
            with self.block(f"for (; {axis} + {lanes} <= {stop}; {axis} += {lanes})", axes):
                yield
            if ragged:
                with self.block(f"if ({axis} < {stop})", axes):
                    self.tail = self.declare("const int", f"{stop} - {axis}")
                    yield
                    self.tail = None

    def define(self, expr: Expr, text: str, is_vector: bool) -> None:
        """Give an expression a value, for the rest of the current block."""
        dialect = self.vectors if is_vector else self.scalars
        self._remember(
            expr, CValue(self.declare(dialect.type(expr.dtype), text), is_vector, len(self._blocks) - 1)
        )

    def value(self, root: Expr) -> CValue:
        for expr in () if root in self._values else in_order([root], self._values.__contains__):
            if expr not in self._values:
                self._remember(expr, self._compute(expr))
        return self._values[root]

    def vector(self, expr: Expr) -> str:
        value = self.value(expr)
        return value.text if value.is_vector else self.vectors.splat(expr.dtype, value.text)

    def apply(self, op: str, like: Expr, a: str, b: str, is_vector: bool) -> str:
        """The C expression for an operation on two values that have the dtype of `like`."""
        return (self.vectors if is_vector else self.scalars).call(Call(like.dtype, op, (like, like)), [a, b])

    def offset(self, index: Index) -> str:
        """Of the first lane, leaving out the lookups that differ between lanes."""
        terms = [(f"i{axis}", stride) for axis, stride in index.strides]
        values = ((self.value(value), stride) for value, stride in index.lookups)
        terms += [(value.text, stride) for value, stride in values if not value.is_vector]
        texts = [name if stride == 1 else f"{name} * {self.extent(stride)}" for name, stride in terms]
        fixed = terms_of(index.offset).get((), 0)  # Set apart, so that neighbouring loads share a register.
        return (
            " + ".join(texts + [self.extent(part) for part in (index.offset - fixed, fixed) if part != 0])
            or "0"
        )

    def address(self, access: Load) -> str:
        return f"({self.arguments.buffer(access.buffer)} + {self.offset(access.index)})"

    def store(self, stores: Sequence[Store]) -> None:
        """Every value is computed before any is stored, if a store may overwrite what another reads."""
        pending = in_order((store.value for store in stores), self._values.__contains__)
        written = {store.buffer for store in stores}
        if len(stores) > _FEW_STORES and not any(
            isinstance(x, Load) and x.buffer in written for x in pending
        ):
            self._store_eagerly(stores, pending)
            return
        for store in stores:
            self.value(store.value)
        for store in stores:
            self._store(store)

    def _store_eagerly(self, stores: Sequence[Store], expressions: Sequence[Expr]) -> None:
        """Use each value as soon as it is there, so that few are held at once. Compilers keep our order."""
        users: dict[Expr, list[Expr | Store]] = defaultdict(list)
        for expr in expressions:
            for operand in set(() if expr in self._values else expr.operands):
                users[operand].append(expr)
        for store in stores:
            users[store.value].append(store)
        for expr in sorted(expressions, key=lambda expr: bool(expr.axes)):
            ready: list[Expr | Store] = [expr]
            while ready:
                if isinstance(item := ready.pop(), Store):
                    self._store(item)
                elif all(operand in self._values for operand in item.operands) or item is expr:
                    self.value(item)
                    ready += reversed(users.pop(item, ()))

    def _store(self, store: Store) -> None:
        target, is_vector = store.target, self.vector_axis in store.target.axes
        text = self.vector(store.value) if is_vector else self.value(store.value).text
        address = self.address(target)
        if self._has_lane_lookups(target):
            self._scatter(store, address, text)
            return
        if store.mode == "add":
            old = self._vector_load(target) if is_vector else f"{address}[0]"
            text = self.apply("add", target, old, text, is_vector)
        if not is_vector:
            self.line(f"{address}[0] = {text};")
        elif (stride := self._lane_stride(target.index)) == 1:
            self.line(self.vectors.store(target.dtype, address, text, self.tail))
        else:
            self.line(self.vectors.store_strided(target.dtype, address, self.extent(stride), text, self.tail))

    def _scatter(self, store: Store, address: str, text: str) -> None:
        """Store one lane after another, since they may collide."""
        dtype = store.target.dtype
        values = self.declare(self.vectors.type(dtype), text)
        for lane, place in enumerate(self._lane_places(store.target.index)):
            element, value = f"{address}[{place}]", self.vectors.lane(dtype, values, lane)
            value = self.apply("add", store.target, element, value, False) if store.mode == "add" else value
            self.line(f"{f'if ({self.tail} > {lane}) ' if self.tail else ''}{element} = {value};")

    def _once(self, text: str, depth: int) -> str:
        """Name an integer for the rest of a block. The compiler would load it again after every store."""
        named = self._blocks[depth].integers
        if text not in named:
            named[text] = self.declare("const int64_t", text, depth)
        return named[text]

    def _has_lane_lookups(self, access: Load) -> bool:
        return any(self.value(value).is_vector for value in access.operands)

    def _lane_places(self, index: Index) -> list[str]:
        """Give each lane's offset. An index that lies in memory is read from there, and not from a vector."""

        def of_lane(value: Expr, lane: int) -> str:
            widens = isinstance(value, Call) and (value.op, value.dtype) == ("cast", "int64")
            source = value.operands[0] if widens else value
            if isinstance(source, Load) and not source.operands and "int" in source.dtype:
                step = self.extent(self._lane_stride(source.index))
                text = f"(int64_t){self.address(source)}[{lane} * {step}]"
                return text if self.tail else self._once(text, self.value(source).depth)
            return f"{self.vector(value)}[{lane}]"

        own, varying = self._lane_stride(index), [x for x in index.lookups if self.value(x[0]).is_vector]
        return [
            " + ".join(
                [f"{of_lane(value, lane)} * {self.extent(stride)}" for value, stride in varying]
                + [f"{lane} * {self.extent(own)}"] * (own != 0)
            )
            for lane in range(self.vectors.lanes)
        ]

    def scalar_declarations(self) -> list[str]:
        return [
            f"const int64_t {name} = scalars[{k}];" for k, name in enumerate(self.arguments.scalars.values())
        ]

    def take_lines(self) -> list[str]:
        """What has been written so far, to be the body of a function of its own."""
        lines, self._blocks[0].lines = self._blocks[0].lines, []
        return lines

    def routine(self, schedule: PoolSchedule, before: str = "") -> Routine:
        if any(map(is_pointer, self.helpers.texts())):  # SciPy takes the GIL to warn, so it must be let go.
            schedule = replace(schedule, work=schedule.work * _SCIPY_SLOWNESS + _GIL_CYCLES)
        pointers = [
            f"{self.scalars.storage_type(buffer.dtype)} *const {name} = buffers[{k}];"
            for k, (buffer, name) in enumerate(self.arguments.buffers.items())
        ]
        signature = f"void {KERNEL_NAME}({_PARAMETERS})"
        text = before + function_text(signature, pointers + self.scalar_declarations() + self.take_lines())
        return self.arguments.routine(self.helpers.texts(), text, schedule)

    def _remember(self, expr: Expr, value: CValue) -> None:
        self._values[expr] = value
        self._blocks[value.depth].values.append(expr)

    def _lane_stride(self, index: Index) -> Extent:
        return 0 if self.vector_axis is None else index.stride(self.vector_axis)

    def _compute(self, expr: Expr) -> CValue:
        if isinstance(expr, Const):
            return CValue(self.scalars.literal(expr), False, 0)
        operands = [self._values[operand] for operand in expr.operands]
        depth = max((operand.depth for operand in operands), default=0)
        is_vector = any(operand.is_vector for operand in operands)
        if isinstance(expr, Call):
            if is_vector:
                text = self.vectors.call(expr, [self.vector(arg) for arg in expr.args])
            else:
                text = self.scalars.call(expr, [operand.text for operand in operands])
        else:
            assert isinstance(expr, Position), "a fold is defined by the loop that computes it"
            depth = max([depth, *(self._axis_depths[axis] for axis, _ in expr.index.strides)])
            is_vector |= self._lane_stride(expr.index) != 0
            if isinstance(expr, Load):
                text = self._vector_load(expr) if is_vector else f"{self.address(expr)}[0]"
            else:
                text = self.offset(expr.index)
                if is_vector:
                    lanes = self._lane_offsets(expr.index, expr.dtype)
                    text = f"{self.vectors.splat(expr.dtype, text)} + {lanes}"
        dialect = self.vectors if is_vector else self.scalars
        return CValue(self.declare(dialect.type(expr.dtype), text, depth), is_vector, depth)

    def _lane_offsets(self, index: Index, dtype: str) -> str:
        terms = [(self.vectors.iota(dtype), self._lane_stride(index))]
        terms += [
            (self.vector(value), stride) for value, stride in index.lookups if self.value(value).is_vector
        ]
        return " + ".join(
            f"{text} * {self.vectors.splat(dtype, self.extent(stride))}" for text, stride in terms
        )

    def _vector_load(self, load: Load) -> str:
        address, stride = self.address(load), self._lane_stride(load.index)
        if self._has_lane_lookups(load):
            return self.vectors.gather(load.dtype, address, self._lane_places(load.index), self.tail)
        if stride == 1:
            return self.vectors.load(load.dtype, address, self.tail)
        return self.vectors.load_strided(load.dtype, address, self.extent(stride), self.tail)


def function_text(signature: str, lines: Sequence[str]) -> str:
    return signature + " {\n" + "".join(f"    {line}\n" for line in lines) + "}\n"
