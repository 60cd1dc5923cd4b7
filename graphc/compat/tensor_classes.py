"""The classes of operations in `theano.tensor`, and their instances that have no other name in graphc."""

from __future__ import annotations

from typing import Any

from .. import tensor as T
from ..core import Variable, as_variable, blame
from ..core.control import branches, loops
from ..core.ops import contraction, gathering, joining, markers, reduction, slicing, views
from ..core.ops.scalar import SELECT
from ..ifelse import ifelse
from ..tensor import extra_ops, nlinalg, slinalg
from ..tensor.arguments import as_sizes
from .classes import BuildsPrimitives, Recognises, operation, recognising, without_settings

view_op = markers.Identity()
ViewOp = without_settings("ViewOp", view_op, markers.Identity)
DeepCopyOp = without_settings("DeepCopyOp", view_op)
ScalarFromTensor = without_settings("ScalarFromTensor", view_op)
TensorFromScalar = without_settings("TensorFromScalar", view_op)
Shape = without_settings("Shape", T.shape)
SpecifyShape = without_settings("SpecifyShape", T.specify_shape)
Alloc = without_settings("Alloc", T.alloc, views.Broadcast)
Dot = without_settings("Dot", T.dot, contraction.Contract)
Join = without_settings("Join", T.join, joining.Concatenate)
PermuteRowElements = without_settings("PermuteRowElements", T.permute_row_elements)
Nonzero = without_settings("Nonzero", lambda a: T.nonzero(a, return_matrix=True))
CpuContiguous = without_settings("CpuContiguous", view_op)
Bartlett = without_settings("Bartlett", extra_ops.bartlett)
FillDiagonal = without_settings("FillDiagonal", extra_ops.fill_diagonal)
FillDiagonalOffset = without_settings("FillDiagonalOffset", extra_ops.fill_diagonal_offset)
AllocDiagonalMatrix = without_settings("AllocDiagonalMatrix", nlinalg.alloc_diag)
AdvancedSubtensor = without_settings(
    "AdvancedSubtensor", lambda x, *key: as_variable(x)[key], gathering.Gather
)


def tensor_copy(x: Any) -> Any:
    return T.as_tensor_variable(x).copy()


class Scan(metaclass=Recognises):
    """The operation of a loop. Its `inputs` and `outputs` are those of the step."""

    recognises = staticmethod(lambda op: isinstance(op, loops.Scan))


@recognising(branches.IfElse)
def IfElse(
    condition: Any, *sides: Any, n_outs: int, as_view: bool = False, gpu: bool = False, name: Any = None
) -> Any:
    results = ifelse(condition, list(sides[:n_outs]), list(sides[n_outs:]))
    return results[0] if n_outs == 1 and isinstance(results, list) else results


# Shapes


@recognising(views.Dim)
def Shape_i(x: Any, *, i: int) -> Variable:
    return T.shape(x)[i]


@recognising(views.Reshape)
def Reshape(x: Any, shp: Any, *, ndim: int, name: str | None = None) -> Variable:
    return T.reshape(x, as_sizes(shp, ndim))


@operation
def Flatten(x: Any, *, outdim: int = 1) -> Variable:
    return T.flatten(x, outdim)


class Rebroadcast(BuildsPrimitives):
    """Takes pairs of an axis and whether it broadcasts."""

    recognises = staticmethod(lambda op: isinstance(op, views.Rebroadcast))

    def __init__(self, *axis: tuple[int, bool]) -> None:
        self.axis = dict(axis)

    def _results(self, *inputs: Any, **named: Any) -> Variable:
        [x] = *inputs, *named.values()
        for axis, spreads in self.axis.items():
            x = (T.addbroadcast if spreads else T.unbroadcast)(x, axis)
        return as_variable(x)


@operation
def Split(x: Any, axis: Any, splits: Any, *, len_splits: int) -> Any:
    return T.split(x, splits, len_splits, axis)


@operation
def Tile(x: Any, reps: Any, *, ndim: int) -> Variable:
    return T.tile(x, as_sizes(reps, ndim))


@operation
def RepeatOp(x: Any, repeats: Any, *, axis: int | None = None) -> Variable:
    return T.repeat(x, repeats, axis)


# New tensors


@operation
def MakeVector(*inputs: Any, dtype: str = "int64") -> Variable:
    return T.stack([T.cast(x, dtype) for x in inputs]) if inputs else T.zeros([0], dtype)


@operation
def AllocEmpty(*shape: Any, dtype: str) -> Variable:
    return T.zeros(shape, dtype)


@operation
def ARange(start: Any, stop: Any, step: Any, *, dtype: str) -> Variable:
    return T.arange(start, stop, step, dtype)


@operation
def Eye(n: Any, m: Any, k: Any, *, dtype: str | None = None) -> Variable:
    return T.eye(n, m, k, dtype)


@operation
def Tri(N: Any, M: Any, k: Any, *, dtype: str | None = None) -> Variable:
    return T.tri(N, M, k, dtype)


@operation
def ExtractDiag(x: Any, *, offset: int = 0, axis1: int = 0, axis2: int = 1, view: bool = False) -> Variable:
    return T.diagonal(x, offset, axis1, axis2)


@operation
def AllocDiag(diag: Any, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """Put the last axis on a diagonal of two new axes."""
    x = as_variable(diag)
    steps = T.arange(x.shape[-1])
    blank = T.zeros([*views.dims(x)[:-1], *[x.shape[-1] + abs(offset)] * 2], x.dtype)
    filled = T.set_subtensor(blank[..., steps + max(-offset, 0), steps + max(offset, 0)], x)
    others, new = iter(range(x.ndim - 1)), {axis1 % filled.ndim: x.ndim - 1, axis2 % filled.ndim: x.ndim}
    return filled.dimshuffle([new[k] if k in new else next(others) for k in range(filled.ndim)])


# Indexing


class Subtensor(metaclass=Recognises):
    """Indexing by integers and slices. Brackets build it."""

    recognises = staticmethod(lambda op: isinstance(op, slicing.Slice))


class IncSubtensor(metaclass=Recognises):
    """Writing to integers and slices. `set_subtensor` and `inc_subtensor` build it."""

    recognises = staticmethod(lambda op: isinstance(op, slicing.SetSlice))


@recognising(gathering.Gather, axis=0)
def AdvancedSubtensor1(x: Any, ilist: Any, *, sparse_grad: bool = False) -> Variable:
    return T.take(x, ilist, axis=0)


@recognising(gathering.Scatter, axis=0)
def AdvancedIncSubtensor1(
    x: Any, y: Any, ilist: Any, *, inplace: bool = False, set_instead_of_inc: bool = False
) -> Variable:
    return T.inc_subtensor(T.take(x, ilist, axis=0), y, inplace, set_instead_of_inc)


@recognising(gathering.Scatter)
def AdvancedIncSubtensor(
    x: Any, y: Any, *key: Any, inplace: bool = False, set_instead_of_inc: bool = False
) -> Variable:
    return T.inc_subtensor(as_variable(x)[key], y, inplace, set_instead_of_inc)


advanced_subtensor1, advanced_subtensor = AdvancedSubtensor1(), AdvancedSubtensor()
advanced_inc_subtensor1, advanced_set_subtensor1 = AdvancedIncSubtensor1(), AdvancedIncSubtensor1(False, True)
advanced_inc_subtensor, advanced_set_subtensor = AdvancedIncSubtensor(), AdvancedIncSubtensor(False, True)
make_vector = MakeVector()


@operation
def Choose(a: Any, choices: Any, *, mode: str) -> Variable:
    return T.choose(a, choices, mode=mode)


@operation
def SearchsortedOp(x: Any, v: Any, sorter: Any = None, *, side: str = "left") -> Variable:
    return extra_ops.searchsorted(x, v, side, sorter)


@operation
def UnravelIndex(indices: Any, dims: Any, *, ndim: int, order: str = "C") -> Any:
    places = extra_ops.unravel_index(indices, dims, order, ndim)
    return places[0] if ndim == 1 else list(places)


@operation
def RavelMultiIndex(*inputs: Any, mode: str = "raise", order: str = "C") -> Variable:
    return extra_ops.ravel_multi_index(inputs[:-1], inputs[-1], mode, order)


# Reductions and order

_FOLDS: dict[str, Any] = {"maximum": T.max, "minimum": T.min, "and_": T.all, "or_": T.any}


@recognising(reduction.Reduce)
def CAReduceDtype(
    x: Any, *, scalar_op: Any, axis: Any = None, dtype: Any = None, acc_dtype: Any = None
) -> Any:
    x = as_variable(x)
    if scalar_op.name in ("add", "mul"):
        return (T.sum if scalar_op.name == "add" else T.prod)(x, axis, dtype, acc_dtype=acc_dtype)
    if scalar_op.name not in _FOLDS or (scalar_op.name in ("and_", "or_") and x.dtype != "bool"):
        cause = f"graphc cannot reduce {x.dtype} by {scalar_op}"
        raise NotImplementedError(blame(cause, "use add, mul, maximum, minimum, or and_ and or_ on booleans"))
    return T.cast(_FOLDS[scalar_op.name](x, axis), dtype or x.dtype)


@recognising(reduction.Reduce)
def CAReduce(x: Any, *, scalar_op: Any, axis: Any = None) -> Variable:
    return T.cast(CAReduceDtype(scalar_op, axis)(x), as_variable(x).dtype)


@recognising(reduction.Reduce, kind="sum")
def Sum(x: Any, *, axis: Any = None, dtype: Any = None, acc_dtype: Any = None) -> Variable:
    return T.sum(x, axis, dtype, acc_dtype=acc_dtype)


@recognising(reduction.Reduce, kind="prod")
def Prod(
    x: Any, *, axis: Any = None, dtype: Any = None, acc_dtype: Any = None, no_zeros_in_input: bool = False
) -> Variable:
    return T.prod(x, axis, dtype, acc_dtype=acc_dtype)


@operation
def ProdWithoutZeros(x: Any, *, axis: Any = None, dtype: Any = None, acc_dtype: Any = None) -> Variable:
    """Multiply the elements that are not 0. If all are, so is the result."""
    x = as_variable(x)
    return T.prod(SELECT(T.eq(x, 0), T.ones_like(x), x), axis, dtype, acc_dtype=acc_dtype) * T.any(x, axis)


@recognising(reduction.Reduce, kind="all")
def All(x: Any, *, axis: Any = None) -> Variable:
    return T.all(x, axis)


@recognising(reduction.Reduce, kind="top")
def Any_(x: Any, *, axis: Any = None) -> Variable:
    return T.any(x, axis)


@operation
def Mean(x: Any, *, axis: Any = None) -> Variable:
    return T.mean(x, axis, "float64")


@operation
def MaxAndArgmax(x: Any, *, axis: Any) -> Any:
    return T.max_and_argmax(x, axis)


@recognising(reduction.ArgExtreme, kind="max")
def Argmax(x: Any, *, axis: Any) -> Variable:
    return T.argmax(x, axis)


@recognising(reduction.Cumulative)
def CumOp(x: Any, *, axis: int | None = None, mode: str = "add") -> Variable:
    if mode not in ("add", "mul"):
        raise ValueError(blame(f"CumOp has no mode {mode!r}", "use 'add' or 'mul'"))
    return (T.cumsum if mode == "add" else T.cumprod)(x, axis)


@operation
def DiffOp(x: Any, *, n: int = 1, axis: int = -1) -> Variable:
    return extra_ops.diff(x, n, axis)


@operation
def SortOp(x: Any, axis: Any = -1, *, kind: str, order: Any = None) -> Variable:
    return T.sort(x, axis, kind, order)


@operation
def ArgSortOp(x: Any, axis: Any = -1, *, kind: str, order: Any = None) -> Variable:
    return T.argsort(x, axis, kind, order)


@operation
def TopKOp(
    x: Any,
    kth: Any,
    *,
    axis: int = -1,
    sorted: bool = True,
    idx_dtype: str = "int64",
    return_values: bool = True,
    return_indices: bool = True,
) -> Any:
    both = T.topk_and_argtopk(x, kth, axis, sorted, idx_dtype)
    return both if return_values and return_indices else both[return_indices]


# Linear algebra


@operation
def Gemm(z: Any, a: Any, x: Any, y: Any, b: Any, *, inplace: bool = False) -> Variable:
    return T.add(T.mul(b, z), T.mul(a, T.dot(x, y)))


@operation
def Gemv(y: Any, alpha: Any, A: Any, x: Any, beta: Any, *, inplace: bool = False) -> Any:
    return Gemm()(y, alpha, A, x, beta)


@operation
def Ger(A: Any, alpha: Any, x: Any, y: Any, *, destructive: bool = False) -> Variable:
    return T.add(A, T.mul(alpha, T.outer(x, y)))


gemm, gemv, ger = Gemm(), Gemv(), Ger()
BatchedDot = without_settings("BatchedDot", T.batched_dot)


@operation
def QRFull(x: Any, *, mode: str) -> Any:
    return nlinalg.qr(x, mode)


@operation
def TensorInv(a: Any, *, ind: int = 2) -> Variable:
    return nlinalg.tensorinv(a, ind)


@operation
def TensorSolve(a: Any, b: Any, *, axes: Any = None) -> Variable:
    return nlinalg.tensorsolve(a, b, axes)


@operation
def Eigvalsh(a: Any, b: Any = None, *, lower: bool = True) -> Variable:
    return slinalg.eigvalsh(a, b, lower)
