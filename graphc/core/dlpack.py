"""Reading other libraries' arrays in the host's memory, by NumPy's protocol or by DLPack."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any

import numpy as np

from .sites import blame

CPU = (1, 0)  # DLPack's kind and number of the device.
_UNSIGNED, _BFLOAT = 1, 4  # DLPack's codes for kinds of dtype.
_DTYPE_OFFSET = 2 * ctypes.sizeof(ctypes.c_int32) + ctypes.sizeof(ctypes.c_void_p) + 4  # In a DLTensor.
_REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    """Widen bfloat16 numbers, given as uint16, to float32, whose upper half they are."""
    wide = bits.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


class _Bits:
    """Exports an array as it is, but bfloat16, which NumPy lacks, as uint16."""

    def __init__(self, array: Any) -> None:
        self._array, self.is_bfloat16 = array, False

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __dlpack__(self, **_: Any) -> Any:
        capsule = self._array.__dlpack__()  # With no version asked for, it starts with the DLTensor.
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        dtype = (ctypes.c_uint8 * 2).from_address(address + _DTYPE_OFFSET)
        if tuple(dtype) == (_BFLOAT, 16):
            dtype[0], self.is_bfloat16 = _UNSIGNED, True
        return capsule


def imported(value: Any, what: str) -> np.ndarray:
    """Return a view of an array that has `__dlpack__`, or for bfloat16 a copy in float32."""
    if hasattr(value, "__array__"):
        with contextlib.suppress(*_REFUSALS):
            return np.asarray(value)
    with contextlib.suppress(*_REFUSALS):
        return np.from_dlpack(value)
    try:
        array = np.from_dlpack(bits := _Bits(value))
    except _REFUSALS as error:
        cause = f"{what} is a {type(value).__name__} that cannot be read by DLPack: {str(error).rstrip('.')}"
        fix = "pass real numbers in the host's memory, as x.detach().cpu() gives in PyTorch"
        raise TypeError(blame(cause, fix)) from None
    return from_bfloat16(array) if bits.is_bfloat16 else array
