"""Pooling over the last two or three axes."""

from __future__ import annotations

from typing import Any, get_args

from ...core import FLOATS, Constant, Variable, as_variable, blame
from ...core.ops import pooling
from ...core.ops.elemwise import cast
from ...core.ops.pooling import Mode
from ...core.ops.scalar import EQ
from ..arguments import as_sizes, describe, is_literal, require
from ..reductions import total_dtype

__all__ = ["pool_2d", "pool_3d", "max_pool_2d_same_size"]


def _either(name: str, value: Any, older_name: str, older: Any) -> Any:
    if value is not None and older is not None:
        raise ValueError(
            blame(f"{older_name} is the older name of {name}, and both are given", f"give {name}")
        )
    return older if value is None else value


def _pool(
    rank: int,
    input: Any,
    ws: Any,
    ignore_border: Any,
    stride: Any,
    pad: Any,
    mode: Any,
    ds: Any,
    st: Any,
    padding: Any,
) -> Variable:
    x, ws, stride = as_variable(input), _either("ws", ws, "ds", ds), _either("stride", stride, "st", st)
    pad = _either("pad", None if isinstance(pad, tuple) and pad == (0,) * rank else pad, "padding", padding)
    if ws is None:
        raise ValueError(blame(f"pool_{rank}d is given no window", f"give one, as in ws={(2,) * rank}"))
    if mode not in get_args(Mode):
        raise ValueError(blame(f"the pooling mode is {mode!r}", f"use one of {', '.join(get_args(Mode))}"))
    if x.ndim < rank:
        raise TypeError(blame(f"pool_{rank}d cannot pool {describe(x)}", f"give it {rank} axes or more"))
    lengths = as_sizes(ws, rank)
    strides = lengths if stride is None else as_sizes(stride, rank)
    margins = as_sizes([0] * rank if pad is None else pad, rank)
    if not ignore_border and (padded := [margin for margin in margins if not is_literal(margin, 0)]):
        cause, fix = "padding cannot be combined with partial windows", "give ignore_border=True"
        if any(isinstance(margin, Constant) for margin in padded):
            raise NotImplementedError(blame(cause, fix))
        x, margins = require(x, [EQ(margin, 0) for margin in padded], cause, fix), as_sizes([0] * rank)
    dtype = total_dtype(x.dtype) if mode == "sum" else x.dtype
    exact = cast(x, "float64" if mode.startswith("average") and dtype not in FLOATS else dtype)
    pool = pooling.Pool("output", mode, rank, bool(ignore_border))
    return cast(pool(exact, *lengths, *strides, *margins), dtype)


def pool_2d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Variable:
    """Reduces windows of shape `ws` on the last two axes. The dtype stays, but a sum widens integers.

    Args:
        ignore_border: Leave out the partial windows at the end of each axis.
        stride: From one window to the next. By default `ws`.
        pad: Added on both sides of each axis. It is never the maximum.
        mode: "max", "sum", "average_inc_pad" or "average_exc_pad".
        ds, st, padding: The older names of `ws`, `stride` and `pad`.
    """
    return _pool(2, input, ws, ignore_border, stride, pad, mode, ds, st, padding)


def pool_3d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Variable:
    """Pool as `pool_2d` does, on the last three axes."""
    return _pool(3, input, ws, ignore_border, stride, pad, mode, ds, st, padding)


def max_pool_2d_same_size(input: Any, patch_size: Any) -> Variable:
    """Return `input` with zeros everywhere but at the maxima of whole patches."""
    x = as_variable(input)
    maxima = pool_2d(x, patch_size, ignore_border=True)
    sizes = as_sizes(patch_size, 2) * 2 + as_sizes((0, 0))
    return pooling.Pool("spread", "max", 2, True)(x, maxima, maxima, *sizes)
