"""The classes of operations in `theano.tensor.nnet` and `theano.tensor.signal`, and their fused functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import tensor as T
from ..core import Variable, as_variable
from ..core.ops import pooling
from ..gradient import Lop
from ..tensor import nnet
from ..tensor.nnet import abstract_conv, blocksparse, neighbours
from ..tensor.signal import pool
from .classes import operation, recognising, without_settings


def _gradient(function: Callable[[Variable], Variable], x: Any, g: Any) -> Variable:
    own = as_variable(x).copy()  # So that nothing flows through `g` to it.
    result: Variable = Lop(function(own), own, g)
    return result


def crossentropy_softmax_1hot_with_bias(x: Any, b: Any, y_idx: Any) -> tuple[Variable, Variable]:
    return nnet.crossentropy_softmax_1hot(as_variable(x) + b, y_idx)


def crossentropy_softmax_argmax_1hot_with_bias(x: Any, b: Any, y_idx: Any) -> list[Variable]:
    """Return each row's loss, its probabilities and its most likely class."""
    best = T.argmax(as_variable(x) + b, 1).astype(as_variable(y_idx).dtype)
    return [*crossentropy_softmax_1hot_with_bias(x, b, y_idx), best]


def crossentropy_softmax_1hot_with_bias_dx(dy: Any, sm: Any, y_idx: Any) -> Variable:
    """Return the gradient for the logits, from that of the losses and the probabilities."""
    p = as_variable(sm)
    return T.mul(T.shape_padright(dy), p - T.extra_ops.to_one_hot(y_idx, p.shape[1], p.dtype))


def softmax_grad(dy: Any, sm: Any) -> Variable:
    weighted: Variable = as_variable(dy) * sm
    return T.sub(weighted, weighted.sum(-1, keepdims=True) * sm)


def prepend_scalar_to_each_row(val: Any, mat: Any) -> Variable:
    rows = as_variable(mat)
    return T.concatenate([T.alloc(T.cast(val, rows.dtype), rows.shape[0], 1), rows], 1)


@operation
def Prepend_scalar_constant_to_each_row(mat: Any, *, val: Any = 0) -> Variable:
    return prepend_scalar_to_each_row(val, mat)


prepend_0_to_each_row, prepend_1_to_each_row = map(Prepend_scalar_constant_to_each_row, (0, 1))
Prepend_scalar_to_each_row = without_settings("Prepend_scalar_to_each_row", prepend_scalar_to_each_row)
SoftmaxWithBias = without_settings("SoftmaxWithBias", nnet.softmax_with_bias)
SoftmaxGrad = without_settings("SoftmaxGrad", softmax_grad)
CrossentropyCategorical1Hot = without_settings("CrossentropyCategorical1Hot", nnet.categorical_crossentropy)
CrossentropySoftmaxArgmax1HotWithBias = without_settings(
    "CrossentropySoftmaxArgmax1HotWithBias", crossentropy_softmax_argmax_1hot_with_bias
)
CrossentropySoftmax1HotWithBiasDx = without_settings(
    "CrossentropySoftmax1HotWithBiasDx", crossentropy_softmax_1hot_with_bias_dx
)


@operation
def Images2Neibs(ten4: Any, neib_shape: Any, neib_step: Any = None, *, mode: str = "valid") -> Variable:
    return neighbours.images2neibs(ten4, neib_shape, neib_step, mode)


@operation
def SparseBlockGemv(*inputs: Any, inplace: bool = False) -> Variable:
    return blocksparse.sparse_block_gemv(*inputs)


@operation
def SparseBlockOuter(*inputs: Any, inplace: bool = False) -> Variable:
    return blocksparse.sparse_block_outer(*inputs)


# Pooling


@recognising(pooling.Pool, role="output")
def Pool(
    x: Any,
    ws: Any,
    stride: Any = None,
    pad: Any = None,
    *,
    ignore_border: bool = False,
    mode: str = "max",
    ndim: int = 2,
    openmp: Any = None,
) -> Variable:
    return pool._pool(ndim, x, ws, ignore_border, stride, pad, mode, None, None, None)


def _out_shape(
    imgshape: Any,
    ws: Any = None,
    ignore_border: bool = False,
    stride: Any = None,
    pad: Any = None,
    ndim: int = 2,
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> list[Any]:
    """Return the shape that pooling gives. Lengths may be numbers or variables."""
    windows = ds if ws is None else ws
    strides = next(x for x in (stride, st, windows) if x is not None)
    margins = next(x for x in (padding, pad, [0] * ndim) if x is not None)
    shape = list(imgshape)
    for k in range(ndim):
        length, window, step = shape[k - ndim] + 2 * margins[k], windows[k], strides[k]
        is_symbolic = any(isinstance(x, Variable) for x in (length, window, step))
        larger: Any = T.maximum if is_symbolic else max
        if ignore_border:
            shape[k - ndim] = larger((length - window) // step + 1, 0)
        else:  # Windows start until one has reached the end, or there is nothing left to start at.
            reaching, starting = larger((length - window + step - 1) // step, 0), (length - 1) // step
            shape[k - ndim] = 1 - larger(-reaching, -starting)
    return shape


@operation
def DownsampleFactorMax(
    x: Any, *, ds: Any, ignore_border: bool = False, st: Any = None, padding: Any = (0, 0), mode: str = "max"
) -> Variable:
    return pool.pool_2d(x, ds, ignore_border, st, padding, mode)


Pool.out_shape = DownsampleFactorMax.out_shape = staticmethod(_out_shape)


@operation
def MaxPoolGrad(
    x: Any,
    maxout: Any,
    gz: Any,
    ws: Any,
    stride: Any = None,
    pad: Any = None,
    *,
    ignore_border: bool,
    ndim: int = 2,
    openmp: Any = None,
) -> Variable:
    return _gradient(lambda x: Pool(ignore_border, "max", ndim)(x, ws, stride, pad), x, gz)


@operation
def AveragePoolGrad(
    x: Any,
    gz: Any,
    ws: Any,
    stride: Any = None,
    pad: Any = None,
    *,
    ignore_border: bool,
    mode: str = "average_inc_pad",
    ndim: int = 2,
) -> Variable:
    return _gradient(lambda x: Pool(ignore_border, mode, ndim)(x, ws, stride, pad), x, gz)


@operation
def DownsampleFactorMaxGradGrad(
    x: Any,
    maxout: Any,
    gz: Any,
    ws: Any,
    stride: Any = None,
    pad: Any = None,
    *,
    ignore_border: bool,
    mode: str = "max",
    ndim: int = 2,
) -> Variable:
    spread = MaxPoolGrad(ignore_border, ndim)
    return _gradient(lambda g: spread(x, maxout, g, ws, stride, pad), T.zeros_like(maxout), gz)


# Cross-correlation


def _correlation(name: str, kind: type, rank: int) -> Any:
    def build(
        *inputs: Any,
        border_mode: Any = "valid",
        subsample: Any = (1,) * rank,
        filter_dilation: Any = (1,) * rank,
        num_groups: int = 1,
        unshared: bool = False,
    ) -> Any:
        settings = (border_mode, subsample, False, filter_dilation, num_groups, *[True] * unshared)
        return kind(None, None, *settings)(*inputs)

    return operation(build, name)


CorrMM = _correlation("CorrMM", abstract_conv.AbstractConv2d, 2)
CorrMM_gradInputs = _correlation("CorrMM_gradInputs", abstract_conv.AbstractConv2d_gradInputs, 2)
CorrMM_gradWeights = _correlation("CorrMM_gradWeights", abstract_conv.AbstractConv2d_gradWeights, 2)
Corr3dMM = _correlation("Corr3dMM", abstract_conv.AbstractConv3d, 3)
Corr3dMM_gradInputs = _correlation("Corr3dMM_gradInputs", abstract_conv.AbstractConv3d_gradInputs, 3)
Corr3dMM_gradWeights = _correlation("Corr3dMM_gradWeights", abstract_conv.AbstractConv3d_gradWeights, 3)
