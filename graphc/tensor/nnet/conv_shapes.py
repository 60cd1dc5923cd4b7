"""The shapes of convolutions, from lengths that are integers, symbolic, or None for unknown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from ...core import Variable, as_variable, blame
from ...core.ops.scalar import EQ
from ...core.ops.views import dims
from ..arguments import describe, is_several
from ..opt import Assert


def _sides(border_mode: Any, span: Any) -> tuple[Any, Any]:
    """Return the zeros before and after an axis."""
    if isinstance(border_mode, str):
        if border_mode in ("valid", "half", "full"):
            margin = 0 if border_mode == "valid" else span // 2 if border_mode == "half" else span - 1
            return margin, margin
    elif len(pair := border_mode if is_several(border_mode) else [border_mode] * 2) == 2 and min(pair) >= 0:
        return pair[0], pair[1]
    fix = "give 'valid', 'half', 'full', a count of zeros or a (before, after) pair"
    raise ValueError(blame(f"border_mode is {border_mode!r}", fix))


def _margins(border_mode: Any, span: Any) -> Any:
    return sum(_sides(border_mode, span))


def _modes(border_mode: Any, rank: int) -> Sequence[Any]:
    modes: Sequence[Any] = border_mode if is_several(border_mode) else [border_mode] * rank
    if len(modes) != rank:
        raise ValueError(blame(f"border_mode is {border_mode!r}", f"give one mode, or {rank} of them"))
    return modes


def border_mode_to_pad(mode: Any, convdim: int, kshp: Sequence[Any]) -> tuple[tuple[Any, Any], ...]:
    """Return, for each axis, the zeros before and after it. `kshp` has the filters' spatial lengths."""
    return tuple(_sides(each, kshp[axis]) for axis, each in enumerate(_modes(mode, convdim)))


def _unknown(*lengths: Any) -> bool:
    return any(length is None for length in lengths)


def get_conv_shape_1axis(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, dilation: Any = 1
) -> Any:
    """Return the length of one axis of a convolution's output, or None if it cannot be known."""
    if _unknown(image_shape, kernel_shape, border_mode, subsample, dilation):
        return None
    span = (kernel_shape - 1) * dilation + 1
    return (image_shape + _margins(border_mode, span) - span) // subsample + 1


def get_conv_gradinputs_shape_1axis(
    kernel_shape: Any, top_shape: Any, border_mode: Any, subsample: Any, dilation: Any
) -> Any:
    """Return the images' length. It is None with a stride too, since several lengths then give one output."""
    if _unknown(kernel_shape, top_shape, border_mode, dilation) or subsample != 1:
        return None
    span = (kernel_shape - 1) * dilation + 1
    return top_shape - 1 + span - _margins(border_mode, span)


def get_conv_gradweights_shape_1axis(
    image_shape: Any, top_shape: Any, border_mode: Any, subsample: Any, dilation: Any
) -> Any:
    """Return the filters' length.

    It is None with a stride or "half" too, since several lengths then give one output.
    """
    if _unknown(image_shape, top_shape, border_mode, dilation) or subsample != 1 or border_mode == "half":
        return None
    if border_mode == "full":
        return (top_shape - image_shape) // dilation + 1
    return (image_shape + _margins(border_mode, 1) - top_shape) // dilation + 1


def _by_axis(
    rule: Callable[..., Any],
    a: Sequence[Any],
    b: Sequence[Any],
    border_mode: Any,
    strides: Any,
    dilations: Any,
) -> list[Any]:
    rank = len(strides)
    modes = _modes(border_mode, rank)
    dilations = [1] * rank if dilations is None else dilations
    return [rule(a[k - rank], b[k - rank], modes[k], strides[k], dilations[k]) for k in range(rank)]


def get_conv_output_shape(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, filter_dilation: Any = None
) -> tuple[Any, ...]:
    """Return the shape of a convolution's output. A length that cannot be known is None."""
    space = _by_axis(get_conv_shape_1axis, image_shape, kernel_shape, border_mode, subsample, filter_dilation)
    return (image_shape[0], kernel_shape[0], *space)


def get_conv_gradinputs_shape(
    kernel_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
    num_groups: int = 1,
) -> tuple[Any, ...]:
    """Return the shape of the images, from those of the filters and the output."""
    rule, read = get_conv_gradinputs_shape_1axis, kernel_shape[-1 - len(subsample)]
    space = _by_axis(rule, kernel_shape, top_shape, border_mode, subsample, filter_dilation)
    return (top_shape[0], None if read is None else read * num_groups, *space)


def get_conv_gradweights_shape(
    image_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
    num_groups: int = 1,
    unshared: bool = False,
) -> tuple[Any, ...]:
    """Return the shape of the filters, from those of the images and the output."""
    rule, read = get_conv_gradweights_shape_1axis, image_shape[1]
    space = _by_axis(rule, image_shape, top_shape, border_mode, subsample, filter_dilation)
    return (
        *(top_shape[1:] if unshared else [top_shape[1]]),
        None if read is None else read // num_groups,
        *space,
    )


def check_conv_gradinputs_shape(
    image_shape: Any,
    kernel_shape: Any,
    output_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
) -> bool:
    """Return False if the integers among these lengths cannot belong to one convolution."""
    if not len(image_shape) == len(kernel_shape) == len(output_shape) == len(subsample) + 2:
        return False
    expected = get_conv_output_shape(image_shape, kernel_shape, border_mode, subsample, filter_dilation)
    pairs = zip(expected, output_shape, strict=True)
    return all(a == b for a, b in pairs if isinstance(a, Integral) and isinstance(b, Integral))


def assert_conv_shape(shape: Sequence[Any]) -> tuple[Any, ...]:
    """Return the lengths, checked to be positive, or 0 in the first two places. Calls check symbolic ones."""
    checked = []
    for axis, length in enumerate(shape):
        least = int(axis >= 2)
        cause = f"axis {axis} of a convolution's shape is shorter than {least}"
        if isinstance(length, Variable):
            length = Assert(cause)(length, length >= least)
        elif length < least:
            raise ValueError(blame(cause, "give smaller filters, or a wider border"))
        checked.append(length)
    return tuple(checked)


def assert_shape(x: Any, expected_shape: Any, msg: str = "Unexpected shape.") -> Variable:
    """Return `x` itself, but a call fails unless it has each of these lengths that is not None."""
    tensor = as_variable(x)
    expected = [None] * tensor.ndim if expected_shape is None else list(expected_shape)
    if len(expected) != tensor.ndim:
        raise ValueError(blame(f"{expected} is no shape for {describe(tensor)}", "give one length per axis"))
    equal = [EQ(n, wanted) for n, wanted in zip(dims(tensor), expected, strict=True) if wanted is not None]
    return Assert(msg)(tensor, *equal) if equal else tensor
