"""Collects the kernels of one straight run of code, and decides when a formula becomes a buffer."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar

from ..codegen.gpu.libraries import Bare, suits_cublas
from ..codegen.ir.axes import arranged, by_stride
from ..codegen.ir.expressions import Buffer, Call, Combiner, Expr, Fold, call, cast, const, identity_of
from ..codegen.ir.kernel import Check, Kernel, Store
from ..codegen.ir.origins import join_sites
from ..codegen.ir.splitting import PART_POINTS
from ..codegen.ir.tasks import Task
from ..codegen.maths.costs import total_cost
from ..core.op import ShapeGuards
from ..core.types import FLOATS
from ..runtime.extents import Extent, Shape, product
from ..runtime.plan import Site
from ..runtime.target import Target
from .formulas import Formula

Work = TypeVar("Work")
_FREE_COST = 2  # Arithmetic this cheap is repeated rather than stored.
_FREE_SCALAR_COST = 16  # The same for a single number, which a kernel computes outside its loops.


class Builder:
    def __init__(self, guards: ShapeGuards, target: Target) -> None:
        self.guards, self.target = guards, target
        self.tasks: list[Task] = []
        self.site: Site | None = None  # Of the node being lowered.
        self._stored: dict[tuple[Shape, Expr], Expr] = {}
        self._shared: dict[Hashable, Any] = {}
        self._checked: set[tuple[Shape, Expr]] = set()
        # Each index, with a length, that a check has found to lie from 0 to below that length.
        self.in_range: set[tuple[Shape, Expr, Expr]] = set()

    def add(self, kernel: Kernel, *sources: Formula) -> Kernel:
        """Append a kernel, less its axes of length 1. One with no points is left out."""
        kernel = replace(kernel, sites=join_sites(*(source.sites for source in sources), [self.site]))
        shape = list(kernel.shape)
        for axis in range(kernel.outer):
            # A block of an axis of length 1 has length 0 or 1. A store needs to know which.
            if any(axis not in store.target.axes for store in kernel.stores):
                shape[axis] = self.guards.value(shape[axis])
                self.guards.same(kernel.shape[axis], shape[axis])
        kernel = replace(kernel, shape=tuple(shape))
        kernel = arranged(kernel, [[axis] for axis, extent in enumerate(kernel.shape) if extent != 1])
        if 0 not in kernel.shape:
            self.tasks.append(kernel)
        return kernel

    def once(self, key: Hashable, make: Callable[[], Work]) -> Work:
        """Do work that several nodes need, such as padding images or factoring a matrix, for the first."""
        if key not in self._shared:
            self._shared[key] = make()
        work: Work = self._shared[key]
        return work

    def fixed(self, extent: Extent) -> int:
        """Give an extent as a number. Another value will need another plan."""
        self.guards.same(extent, value := self.guards.value(extent))
        return value

    def allocate(self, dtype: str, shape: Shape, layout: Sequence[int] | None = None) -> Formula:
        return Formula.stored(Buffer(dtype, product(shape), self.site), shape, layout)

    def write(self, target: Formula, value: Formula, mode: Literal["fill", "set", "add"] = "fill") -> Kernel:
        """Store `value` at each element of `target`, which is a view of a buffer."""
        return self.add(
            Kernel(target.shape, len(target.shape), (Store(target.access, value.expr, mode),)), value
        )

    def layout_of(self, formula: Formula) -> list[int]:
        """Give the order in memory of the axes of the formula's operands, so that nothing is transposed."""
        rank = len(formula.shape)
        widest = max(formula.loads, key=lambda load: len(load.index.strides), default=None)
        followed = by_stride(widest.index, self.guards.value) if widest else []
        pending = iter(followed)
        return [next(pending) if axis in followed else axis for axis in range(rank)]

    def copy(self, formula: Formula, layout: Sequence[int] | None = None) -> Formula:
        """Write the formula to a new buffer, in C order unless a layout is given."""
        target = self.allocate(formula.dtype, formula.shape, layout)
        self.write(target, formula)
        return target

    def stored(self, formula: Formula) -> Formula:
        """Give the formula as a view of memory. Axes along which it merely repeats take no room."""
        if formula.is_strided:
            return formula
        shape = tuple(extent if axis in formula.expr.axes else 1 for axis, extent in enumerate(formula.shape))
        if (shape, formula.expr) not in self._stored:
            # The kernel keeps the line that needs it, but does none of the work of that line's node.
            reader, self.site = self.site, self.site and Site(*self.site)
            copy = self.copy(replace(formula, shape=shape), self.layout_of(formula))
            self._stored[shape, formula.expr], self.site = copy.expr, reader
        return Formula(formula.shape, self._stored[shape, formula.expr])

    def reusable(self, formula: Formula) -> Formula:
        """Give the formula in a form that is cheap to evaluate many times."""
        allowed = _FREE_COST if formula.expr.axes else _FREE_SCALAR_COST
        cheap = total_cost(formula.calls) <= allowed and len(formula.loads) <= 1
        return formula if cheap else self.settled(formula)

    def settled(self, formula: Formula) -> Formula:
        """Compute the formula and store it. A narrow float that its readers widen is stored as it is."""
        match formula.expr:
            case Call(dtype, "cast", (Expr("float16" | "bfloat16") as half,)):
                return Formula(formula.shape, cast(self.stored(replace(formula, expr=half)).expr, dtype))
        return self.stored(formula)

    def along_inner_axes(self, formula: Formula, axes: Sequence[int]) -> tuple[Formula, list[int]]:
        """Move `axes` last, where a kernel has its inner axes, and give the order that results too."""
        order = [axis for axis in range(len(formula.shape)) if axis not in axes] + list(axes)
        return formula.transposed(order), order

    def fold(
        self,
        op: Combiner,
        formula: Formula,
        axes: Sequence[int],
        *,
        interleaved: bool = False,
        divisible: bool = False,
    ) -> Formula:
        """Reduce `axes`. The flags are the kernel's, and must not depend on sizes."""
        moved, order = self.along_inner_axes(formula, axes)
        outer = len(order) - len(axes)
        kept, inner = moved.shape[:outer], moved.shape[outer:]
        if 0 in inner:
            return Formula(kept, identity_of(op, formula.dtype))
        if all(extent == 1 for extent in inner):
            return replace(moved, shape=kept)
        value = cast(fold_of(op, moved.expr, range(outer, len(order))), formula.dtype)
        target = self.allocate(formula.dtype, kept, [axis for axis in self.layout_of(moved) if axis < outer])
        points = product(moved.shape)
        kernel = Kernel(
            moved.shape,
            outer,
            (Store(target.access, value),),
            order="interleaved" if interleaved and inner[-1] != 1 else "sequential",
            divisible=divisible and inner[0] != 1 and not (isinstance(points, int) and points <= PART_POINTS),
        )
        self.add(kernel, formula)
        return target

    def product(self, target: Formula, left: Formula, right: Formula, precision: str = "float32") -> None:
        """Store a matrix product (GEMM) of two views of memory. It sums their axes that `target` lacks."""
        shape, outer = left.shape, len(target.shape)
        summed = frozenset(axis for axis in range(outer, len(shape)) if shape[axis] != 1)
        if 0 in shape[outer:]:
            self.write(target, Formula(target.shape, const(0, target.dtype)))
        elif summed and target.dtype in FLOATS:
            total = Fold(target.dtype, "dot", (left.expr, right.expr), summed, False)
            kernel = self.add(Kernel(shape, outer, (Store(target.access, total),), precision=precision))
            if 0 not in shape and suits_cublas(kernel, self.target, self.guards.value):
                self.tasks[-1] = replace(kernel, schedule=Bare())
        else:
            terms = Formula(shape, call("mul", left.expr, right.expr))
            self.write(target, self.fold("add", terms, range(outer, len(shape))))

    def running(self, op: Combiner, formula: Formula, axis: int, dtype: str) -> Formula:
        """Fold along `axis` with a result at every element, as a running total does."""
        if formula.shape[axis] == 1:
            return Formula(formula.shape, const(0, dtype)) if op == "argsort" else formula
        target = self.allocate(dtype, formula.shape, self.layout_of(formula))
        (place, _), (moved, order) = (self.along_inner_axes(f, [axis]) for f in (target, formula))
        value = cast(fold_of(op, moved.expr, [len(order) - 1], running=True), dtype)
        self.add(Kernel(moved.shape, len(order) - 1, (Store(place.access, value),)), formula)
        return target

    def check(self, shape: Shape, check: Check) -> None:
        if (shape, check.ok) not in self._checked:  # A gather and its gradient have the same indices.
            self._checked.add((shape, check.ok))
            self.add(Kernel(shape, 0, (), check=check))


def fold_of(op: Combiner, operand: Expr, over: Sequence[int], running: bool = False) -> Fold:
    """Make a fold. Sums and products of floats are kept in float64, so that long ones stay accurate."""
    dtype = "float64" if operand.dtype in FLOATS and op in ("add", "mul") else operand.dtype
    return Fold("int64" if op == "argsort" else dtype, op, (operand,), frozenset(over), running)
