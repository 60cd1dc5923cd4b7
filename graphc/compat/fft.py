"""`theano.tensor.fft`: Fourier transforms of real tensors, which run in NumPy, on the host.

The first axis is the batch. A spectrum has one more axis, the last, for its real and imaginary parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import tensor as T
from ..autodiff.placeholders import disconnected_type
from ..core import Apply, TensorType, Variable, as_variable, blame
from ..core.ops.views import dims
from ..core.values import require_choice
from ..extending import Op
from ..tensor.arguments import as_sizes, describe, product
from ..tensor.elementwise import as_float


def _operands(name: str, a: Any, least: int) -> Variable:
    if (x := as_float(a)).ndim < least:
        raise TypeError(blame(f"{name} cannot transform {describe(x)}", f"give it {least} axes or more"))
    return x


def _mirrored(spectrum: Variable, length: Variable) -> Variable:
    """Return 2 for each frequency that also stands for its negative, and 1 for the others."""
    frequency = T.arange(spectrum.shape[-2])[:, None]
    return T.cast(1 + ((frequency > 0) & (2 * frequency < length)), spectrum.dtype)


def _resized(x: Variable, model: Variable) -> Variable:
    """Crop or pad `x` to the shape of `model`, which undoes what NumPy does to a transform's input."""
    common = tuple(slice(T.minimum(a, b)) for a, b in zip(dims(x), dims(model), strict=True))
    return T.set_subtensor(T.zeros(dims(model), x.dtype)[common], x[common])


class RFFTOp(Op):
    """The unscaled transform, over the lengths `s`."""

    __props__ = ()

    def make_node(self, a: Any, s: Any = None) -> Apply:  # type: ignore[override]
        x = _operands("rfft", a, 2)
        lengths = dims(x)[1:] if s is None else as_sizes(s, x.ndim - 1)
        return Apply(self, [x, *lengths], [TensorType(x.dtype, [False] * (x.ndim + 1))()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        x, *lengths = inputs
        spectrum = np.fft.rfftn(x, list(map(int, lengths)), range(1, x.ndim))
        output_storage[0][0] = np.stack([spectrum.real, spectrum.imag], -1).astype(x.dtype)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k == 0] for k in range(len(node.inputs))]

    def grad(self, inputs: list[Variable], output_grads: list[Variable]) -> Sequence[Any]:
        [x, *lengths], [g] = inputs, output_grads
        term = irfft_op(g / _mirrored(g, lengths[-1]), lengths)
        return [_resized(term, x), *(disconnected_type() for _ in lengths)]


class IRFFTOp(RFFTOp):
    """The unscaled inverse, whose result has the lengths `s`."""

    def make_node(self, a: Any, s: Any = None) -> Apply:  # type: ignore[override]
        x = _operands("irfft", a, 3)
        lengths = _signal_lengths(x, False) if s is None else as_sizes(s, x.ndim - 2)
        return Apply(self, [x, *lengths], [TensorType(x.dtype, [False] * (x.ndim - 1))()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        x, *lengths = inputs
        real, imaginary = np.moveaxis(x, -1, 0)
        signal = np.fft.irfftn(real + 1j * imaginary, list(map(int, lengths)), range(1, real.ndim), "forward")
        output_storage[0][0] = signal.astype(x.dtype)

    def grad(self, inputs: list[Variable], output_grads: list[Variable]) -> Sequence[Any]:
        [x, *lengths], [g] = inputs, output_grads
        term = rfft_op(g, lengths)
        return [_resized(term * _mirrored(term, lengths[-1]), x), *(disconnected_type() for _ in lengths)]


rfft_op, irfft_op = RFFTOp(), IRFFTOp()


def _signal_lengths(spectrum: Variable, is_odd: bool) -> list[Variable]:
    *others, last = dims(spectrum)[1:-1]
    return [*others, 2 * (last - 1) + int(is_odd)]


def rfft(inp: Any, norm: str | None = None) -> Variable:
    """Transform all axes but the first. Of the last, only the frequencies from 0 up are kept."""
    require_choice("norm", norm, None, "ortho", "no_norm")  # type: ignore[arg-type]
    spectrum: Variable = rfft_op(inp)
    count = product(dims(as_variable(inp))[1:]).astype(spectrum.dtype)
    return spectrum / T.sqrt(count) if norm == "ortho" else spectrum


def irfft(inp: Any, norm: str | None = None, is_odd: bool = False) -> Variable:
    """Undo `rfft`. `is_odd` says whether the last axis had an odd length."""
    require_choice("norm", norm, None, "ortho", "no_norm")  # type: ignore[arg-type]
    require_choice("is_odd", is_odd, False, True)  # type: ignore[arg-type]
    lengths = _signal_lengths(_operands("irfft", inp, 3), is_odd)
    signal: Variable = irfft_op(inp, lengths)
    count = product(lengths).astype(signal.dtype)
    return signal if norm == "no_norm" else signal / (T.sqrt(count) if norm else count)
