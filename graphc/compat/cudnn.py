"""cuDNN's classes of operations, which programs used before Theano had a transposed convolution.

As in `dnn.py`, they build the ordinary operations, on any device.
"""

from __future__ import annotations

from typing import Any

from .. import tensor as T
from ..core import Variable, as_variable, blame
from ..core.ops.views import dims
from ..tensor.nnet.conv_shapes import get_conv_output_shape
from . import dnn
from .classes import operation, without_settings

HostFromGpu = without_settings("HostFromGpu", as_variable)


@operation
def GpuFromHost(x: Any, *, context_name: str | None = None) -> Variable:
    return as_variable(x)


@operation
def GpuAllocEmpty(*shape: Any, dtype: str = "float32", context_name: str | None = None) -> Variable:
    return T.zeros(shape, dtype)


gpu_alloc_empty = GpuAllocEmpty()


@operation
def GpuDnnConvDesc(
    kern_shape: Any,
    *,
    border_mode: Any,
    subsample: Any = (1, 1),
    dilation: Any = 1,
    conv_mode: str = "conv",
    precision: str = "float32",
    num_groups: int = 1,
) -> dict[str, Any]:
    """Return the settings of a convolution, for the three classes below."""
    geometry = {"border_mode": border_mode, "subsample": subsample, "dilation": dilation}
    return geometry | {"conv_mode": conv_mode, "num_groups": num_groups}


@operation
def OldGpuDnnConvDesc(
    img_shape: Any,
    kern_shape: Any,
    *,
    border_mode: Any,
    subsample: Any = (1, 1),
    conv_mode: str = "conv",
    precision: str = "float32",
) -> Any:
    return GpuDnnConvDesc(border_mode, subsample, 1, conv_mode)(kern_shape)


def _blended(result: Variable, output: Any, alpha: Any, beta: Any) -> Variable:
    result = result if alpha is None else T.cast(alpha, result.dtype) * result
    return result if beta is None else result + T.cast(beta, result.dtype) * output


@operation
def GpuDnnConv(
    img: Any,
    kern: Any,
    output: Any,
    desc: dict[str, Any],
    alpha: Any = None,
    beta: Any = None,
    *,
    algo: str | None = None,
    inplace: bool = False,
    num_groups: int = 1,
    workmem: str | None = None,
) -> Variable:
    """Return `alpha * convolution + beta * output`. The two gradients also take their shape from it."""
    convolve = dnn.dnn_conv3d if as_variable(img).ndim == 5 else dnn.dnn_conv
    return _blended(convolve(img, kern, **desc), output, alpha, beta)


GpuDnnConv.get_out_shape = staticmethod(get_conv_output_shape)


def _gradient(name: str, function: Any) -> Any:
    def build(
        given: Any,
        topgrad: Any,
        output: Any,
        desc: dict[str, Any],
        alpha: Any = None,
        beta: Any = None,
        *,
        inplace: bool = False,
        algo: str | None = None,
        num_groups: int = 1,
        workmem: str | None = None,
    ) -> Variable:
        return _blended(function(given, topgrad, dims(as_variable(output)), **desc), output, alpha, beta)

    return operation(build, name)


GpuDnnConvGradI = _gradient("GpuDnnConvGradI", dnn.dnn_gradinput)
GpuDnnConvGradW = _gradient("GpuDnnConvGradW", dnn.dnn_gradweight)


@operation
def GpuDnnPoolDesc(
    *, ws: Any = (1, 1), stride: Any = (1, 1), mode: str = "max", pad: Any = (0, 0)
) -> dict[str, Any]:
    """Return the settings of a pooling, which the older `GpuDnnPool` takes in place of `ws`."""
    return {"ws": ws, "stride": stride, "mode": mode, "pad": pad}


@operation
def GpuDnnPool(img: Any, ws: Any, stride: Any = None, pad: Any = None, *, mode: str = "max") -> Variable:
    return dnn.dnn_pool(img, **ws) if isinstance(ws, dict) else dnn.dnn_pool(img, ws, stride, mode, pad)


@operation
def GpuDnnSoftmax(x: Any, *, algo: str, mode: str) -> Variable:
    """Take the softmax over each pixel's channels, or each sample's elements. "log" gives its log."""
    images = as_variable(x)
    if mode not in ("channel", "instance") or images.ndim != 4:
        raise ValueError(
            blame(f"GpuDnnSoftmax has mode {mode!r}", "give four axes, and 'channel' or 'instance'")
        )
    soft = T.nnet.logsoftmax if algo == "log" else T.nnet.softmax
    if mode == "instance":
        return soft(images.flatten(2)).reshape(images.shape)
    pixels = images.dimshuffle(0, 2, 3, 1)
    return soft(pixels.reshape((-1, pixels.shape[3]))).reshape(pixels.shape).dimshuffle(0, 3, 1, 2)


@operation
def OldGpuDnnSoftmax(x: Any, *, tensor_format: str, algo: str, mode: str) -> Any:
    if tensor_format != "bc01":
        raise NotImplementedError(
            blame(f"the format is {tensor_format!r}", "put the channels second: 'bc01'")
        )
    return GpuDnnSoftmax(algo, mode)(x)
