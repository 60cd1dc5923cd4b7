"""A tensor as a formula for its elements. Views change the formula's indices, and run nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..codegen.ir.axes import dense_index, indices_in, regroup
from ..codegen.ir.expressions import Buffer, Call, Expr, Index, Load, cast, in_order, load, move_axes
from ..runtime.extents import Extent, Shape, product
from ..runtime.plan import Site


@dataclass(frozen=True)
class Formula:
    """`expr` over the axes of `shape`. It holds no Fold, and uses no axis of length 1."""

    shape: Shape
    expr: Expr
    sites: tuple[Site, ...] = ()  # The lines whose arithmetic is in it.

    @staticmethod
    def stored(buffer: Buffer, shape: Shape, layout: Sequence[int] | None = None) -> Formula:
        """View a whole buffer, whose axes lie in memory in the order of `layout`."""
        return Formula(
            shape, load(buffer, dense_index(range(len(shape)) if layout is None else layout, shape))
        )

    @property
    def dtype(self) -> str:
        return self.expr.dtype

    @property
    def calls(self) -> list[Call]:
        return [expr for expr in in_order([self.expr]) if isinstance(expr, Call)]

    @property
    def loads(self) -> list[Load]:
        return [expr for expr in in_order([self.expr]) if isinstance(expr, Load)]

    @property
    def access(self) -> Load:
        """Give the load of a formula that is a view of memory."""
        assert isinstance(self.expr, Load)
        return self.expr

    @property
    def is_strided(self) -> bool:
        """Say whether the formula reads memory at linear indices, and does no more."""
        return isinstance(self.expr, Load) and not self.expr.index.lookups

    @property
    def only_widens(self) -> bool:
        """Say whether the formula reads a library's result in bfloat16, and does no more."""
        match self.expr:
            case Call(_, "cast", (Load("bfloat16", Index(lookups=())),)):
                return True
        return False

    @property
    def is_whole_buffer(self) -> bool:
        if not isinstance(self.expr, Load):
            return False
        buffer = self.expr.buffer
        return self.expr is Formula.stored(buffer, self.shape).expr and buffer.size == product(self.shape)

    def astype(self, dtype: str) -> Formula:
        return Formula(self.shape, cast(self.expr, dtype), self.sites)

    def viewed(self, shape: Shape, axes: Mapping[int, Index] | Sequence[Index]) -> Formula:
        """View the tensor in a new shape. `axes` gives the index along each old axis."""
        flat = {axis: Index() if extent == 1 else Index.along(axis) for axis, extent in enumerate(shape)}
        mapping = {axis: axes[axis].moved(flat) for axis in self.expr.axes}
        if all(index == Index.along(axis) for axis, index in mapping.items()):
            return Formula(shape, self.expr, self.sites)
        return Formula(shape, move_axes([self.expr], mapping)[self.expr], self.sites)

    def placed(self, shape: Shape, positions: Sequence[int]) -> Formula:
        """Move each axis to a position in a new shape, and repeat along that shape's other axes."""
        return self.viewed(shape, [Index.along(position) for position in positions])

    def transposed(self, order: Sequence[int]) -> Formula:
        """Put the axes in this order."""
        return self.placed(
            tuple(self.shape[axis] for axis in order), [order.index(a) for a in range(len(order))]
        )

    def along(self, axis: int, start: Extent, length: Extent, step: Extent = 1) -> Formula:
        """Take a slice of one axis."""
        indices = [Index.along(other) for other in range(len(self.shape))]
        indices[axis] = Index(start) + indices[axis] * step
        return self.viewed((*self.shape[:axis], length, *self.shape[axis + 1 :]), indices)

    def reversed(self, *axes: int) -> Formula:
        """Read these axes from the end. A negative axis counts from the last."""
        x = self
        for axis in axes:
            x = x.along(axis % len(x.shape), x.shape[axis] - 1, x.shape[axis], -1)
        return x

    def split(self, axis: int, *lengths: Extent) -> Formula:
        """View the first elements of one axis as several axes."""
        shape = (*self.shape[:axis], *lengths, *self.shape[axis + 1 :])
        indices = [Index.along(other) for other in range(len(shape))]
        indices[axis : axis + len(lengths)] = [dense_index(range(axis, axis + len(lengths)), shape)]
        return self.viewed(shape, indices)

    def reshaped(self, shape: Shape) -> Formula | None:
        old, new = range(len(self.shape)), range(len(shape))
        mapping = regroup(indices_in([self.expr]), old, self.shape, new, shape)
        return None if mapping is None else self.viewed(shape, mapping)
