"""What the operations of `nlinalg` and `slinalg` have in common."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ..core import Apply, Grads, TensorType, Variable, as_variable, blame, is_encoded
from ..core.op import Op
from ..core.ops.contraction import contract
from ..core.ops.elemwise import cast
from ..core.ops.host import HostOp
from ..core.ops.linalg import OnSquareMatrices
from ..core.ops.scalar import AND, EQ, ISNAN, SELECT
from ..core.ops.views import dimshuffle
from ..core.public import Public, refuse_own_methods
from ..core.types import upcast
from ..errors import ShapeError
from .arguments import describe
from .creation import identity_like, tril, triu
from .shapes import shape_padright


def as_matrix(value: Any, function: str, ranks: Sequence[int] = (2,), has_batch: bool = False) -> Variable:
    x = as_variable(value)
    if is_encoded(x) or not (x.ndim in ranks or (has_batch and x.ndim > max(ranks))):
        fix = f"give a dense tensor of {' or '.join(map(str, ranks))} axes{', or more' * has_batch}"
        raise TypeError(blame(f"{function} is given {x.type if is_encoded(x) else describe(x)}", fix))
    return x


class MatrixOp(Op, metaclass=Public):
    """It computes in float32 or float64. By default it takes one matrix and gives one."""

    ranks: ClassVar[tuple[tuple[int, ...], ...]] = ((2,),)  # Those that each operand may have.

    def __call__(self, *inputs: Any) -> Any:
        refuse_own_methods(self)
        if len(inputs) != len(self.ranks):
            raise TypeError(blame(f"{self.name} is given {len(inputs)} operands", f"give {len(self.ranks)}"))
        pairs, has_batch = zip(inputs, self.ranks, strict=True), isinstance(self, OnSquareMatrices)
        operands = [as_matrix(x, self.name, ranks, has_batch) for x, ranks in pairs]
        dtype = upcast("float32", *(x.dtype for x in operands if x.ndim))
        outputs = self.make_node(*(cast(x, dtype) for x in operands)).outputs
        return outputs[0] if len(outputs) == 1 else list(outputs)

    def terms(self, node: Apply, grads: Grads) -> Grads:
        """Return the gradient for each operand. By default there is none, which is an error."""
        return super().derivative(node, grads, [True] * len(node.inputs))

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        """Differentiate by `terms`. Results that nothing uses pass on zeros, even if they are NaN."""
        batch = node.inputs[0].ndim - 2
        unused = functools.reduce(AND, [EQ(g, 0).all(range(batch, g.ndim)) for g in grads if g is not None])
        # Finite terms are left alone, since their own derivatives need not vanish.
        return [
            None if x is None else SELECT(shape_padright(unused, x.ndim - batch) & ISNAN(x), 0, x)
            for x in self.terms(node, grads)
        ]


class LapackOp(MatrixOp, HostOp):
    """It runs in NumPy or SciPy, on one matrix."""

    shapes_follow_data = False

    def types(self, *inputs: Variable) -> list[TensorType]:
        return of_ranks(inputs[0], 2)


def swapped(x: Variable) -> Variable:
    """Transpose each matrix of a batch."""
    return dimshuffle(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def times(a: Variable, b: Variable) -> Variable:
    """Multiply the matrices of two equal batches."""
    *batch, row, term, column = range(a.ndim + 1)
    return contract(a, [*batch, row, term], b, [*batch, term, column], [*batch, row, column])


def of_ranks(x: Variable, *ranks: int) -> list[TensorType]:
    return [TensorType(x.dtype, [False] * rank) for rank in ranks]


def require_square(value: np.ndarray) -> None:
    if value.shape[0] != value.shape[1]:
        raise ShapeError(f"the matrix is {value.shape}, which is not square")


def check_on_error(on_error: str) -> None:
    if on_error not in ("raise", "nan"):
        raise ValueError(blame(f"on_error is {on_error!r}", "use 'raise' or 'nan'"))


def triangle(x: Variable, lower: bool) -> Variable:
    return tril(x) if lower else triu(x)


def halved_diagonal(x: Variable) -> Variable:
    return x - x * identity_like(x) / 2


def folded(g: Variable, lower: bool) -> Variable:
    """Return the gradient for a symmetric matrix, as that for the one triangle that was read."""
    return halved_diagonal(triangle(g + swapped(g), lower))
