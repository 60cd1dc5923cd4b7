"""The operations that Theano's programs switch to on a GPU. Here they are the ordinary ones, on any device.

`algo`, `workmem`, `direction_hint` and `precision` tuned cuDNN. `config.precision` is what does that here.
"""

from __future__ import annotations

from typing import Any

from ..core import Variable, as_variable, blame
from ..tensor.nnet import abstract_conv, bn
from ..tensor.signal.pool import pool_2d, pool_3d


def gpu_contiguous(x: Any) -> Variable:
    """Return `x` itself: the compiler chooses where a value is, and how it is laid out."""
    return as_variable(x)


def as_gpuarray_variable(x: Any, context_name: str | None = None) -> Variable:
    return as_variable(x)


def _flips(conv_mode: str) -> bool:
    if conv_mode not in ("conv", "cross"):
        raise ValueError(blame(f"conv_mode is {conv_mode!r}", "use 'conv' or 'cross'"))
    return conv_mode == "conv"


def dnn_conv(
    img: Any,
    kerns: Any,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    dilation: Any = (1, 1),
    conv_mode: str = "conv",
    direction_hint: str | None = None,
    workmem: str | None = None,
    algo: str | None = None,
    precision: str | None = None,
    num_groups: int = 1,
) -> Variable:
    settings = (border_mode, subsample, _flips(conv_mode), dilation, num_groups)
    return abstract_conv.AbstractConv2d(None, None, *settings)(img, kerns)


def dnn_conv3d(
    img: Any,
    kerns: Any,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    dilation: Any = (1, 1, 1),
    conv_mode: str = "conv",
    direction_hint: str | None = None,
    algo: str | None = None,
    precision: str | None = None,
    num_groups: int = 1,
) -> Variable:
    settings = (border_mode, subsample, _flips(conv_mode), dilation, num_groups)
    return abstract_conv.AbstractConv3d(None, None, *settings)(img, kerns)


def old_dnn_conv(
    img: Any, kerns: Any, border_mode: Any = "valid", subsample: Any = (1, 1), *a: Any, **k: Any
) -> Variable:
    """Convolve as `theano.sandbox.cuda` does, without dilation."""
    return dnn_conv(img, kerns, border_mode, subsample, 1, *a, **k)


def old_dnn_conv3d(
    img: Any, kerns: Any, border_mode: Any = "valid", subsample: Any = (1, 1, 1), *a: Any, **k: Any
) -> Variable:
    return dnn_conv3d(img, kerns, border_mode, subsample, 1, *a, **k)


def dnn_gradweight(
    img: Any,
    topgrad: Any,
    kerns_shp: Any,
    border_mode: Any = "valid",
    subsample: Any = 1,
    dilation: Any = 1,
    conv_mode: str = "conv",
    precision: str | None = None,
    algo: str | None = None,
    num_groups: int = 1,
) -> Variable:
    """Return the gradient for filters of shape `kerns_shp`, in two or three dimensions."""
    flat = as_variable(img).ndim != 5
    kind = abstract_conv.AbstractConv2d_gradWeights if flat else abstract_conv.AbstractConv3d_gradWeights
    settings = (border_mode, subsample, _flips(conv_mode), dilation, num_groups)
    return kind(None, None, *settings)(img, topgrad, kerns_shp[2:])


def dnn_gradinput(
    kerns: Any,
    topgrad: Any,
    img_shp: Any,
    border_mode: Any = "valid",
    subsample: Any = 1,
    dilation: Any = 1,
    conv_mode: str = "conv",
    precision: str | None = None,
    algo: str | None = None,
    num_groups: int = 1,
) -> Variable:
    """Return the gradient for images of shape `img_shp`, in two or three dimensions."""
    flat = as_variable(kerns).ndim != 5
    kind = abstract_conv.AbstractConv2d_gradInputs if flat else abstract_conv.AbstractConv3d_gradInputs
    settings = (border_mode, subsample, _flips(conv_mode), dilation, num_groups)
    return kind(None, None, *settings)(kerns, topgrad, img_shp[2:])


def old_dnn_gradweight(
    img: Any,
    topgrad: Any,
    kerns_shp: Any,
    border_mode: Any = "valid",
    subsample: Any = 1,
    conv_mode: str = "conv",
) -> Variable:
    return dnn_gradweight(img, topgrad, kerns_shp, border_mode, subsample, 1, conv_mode)


def old_dnn_gradinput(
    kerns: Any,
    topgrad: Any,
    img_shp: Any,
    border_mode: Any = "valid",
    subsample: Any = 1,
    conv_mode: str = "conv",
) -> Variable:
    return dnn_gradinput(kerns, topgrad, img_shp, border_mode, subsample, 1, conv_mode)


def GpuCorrMM(
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    *,
    pad: Any = (0, 0),
) -> abstract_conv.AbstractConv2d:
    """Make a cross-correlation, to call on images and filters. `pad` is the older `border_mode`."""
    if pad not in (None, (0, 0)):
        if border_mode != "valid":
            raise ValueError(blame("GpuCorrMM is given both pad and border_mode", "give only border_mode"))
        border_mode = pad
    return abstract_conv.AbstractConv2d(
        None, None, border_mode, subsample, False, filter_dilation, num_groups
    )


def dnn_pool(img: Any, ws: Any, stride: Any = None, mode: str = "max", pad: Any = None) -> Variable:
    """Pool as cuDNN does.

    Unlike `pool_2d`, it moves by one by default, and always leaves out partial windows.
    """
    rank = len(list(ws))
    mode = {"average": "average_inc_pad", "max_deterministic": "max"}.get(mode, mode)
    stride, pad = (1,) * rank if stride is None else stride, (0,) * rank if pad is None else pad
    return (pool_3d if rank == 3 else pool_2d)(img, ws, True, stride, pad, mode)


def dnn_batch_normalization_train(
    inputs: Any, gamma: Any, beta: Any, mode: str = "per-activation", *args: Any, **kwargs: Any
) -> Any:
    """Normalise as `T.nnet.bn.batch_normalization_train`, whose `axes` is `mode` here."""
    return bn.batch_normalization_train(inputs, gamma, beta, mode, *args, **kwargs)


def dnn_batch_normalization_test(
    inputs: Any, gamma: Any, beta: Any, mean: Any, var: Any, mode: str = "per-activation", epsilon: Any = 1e-4
) -> Variable:
    return bn.batch_normalization_test(inputs, gamma, beta, mean, var, mode, epsilon)
