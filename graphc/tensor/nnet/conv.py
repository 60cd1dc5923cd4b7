"""`conv2d` with the order of arguments that it had before Theano 0.8."""

from __future__ import annotations

from typing import Any

from ...core import Variable, blame
from . import abstract_conv

__all__ = ["conv2d"]

# These chose among Theano's loops, and change no result.
_TUNING = {"unroll_batch", "unroll_kern", "unroll_patch", "version", "verbose", "direction_hint", "openmp"}


def conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    **kargs: Any,
) -> Variable:
    """Convolve as `T.nnet.conv2d` does."""
    if unknown := sorted(kargs.keys() - _TUNING):
        raise TypeError(blame(f"this conv2d does not take {', '.join(unknown)}", "use T.nnet.conv2d"))
    return abstract_conv.conv2d(input, filters, image_shape, filter_shape, border_mode, subsample)
