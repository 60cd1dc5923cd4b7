"""Using other libraries' GPU arrays in place, through `__cuda_array_interface__`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .memory import GpuArray, Memory

_VECTOR_BYTES = 16  # Kernels may read any input as float4.


def borrow(memory: Memory, owner: Any) -> GpuArray:
    """A view of `owner`; or a copy on the card, if its address is not aligned for vector loads."""
    interface = owner.__cuda_array_interface__
    shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
    pointer, read_only = interface["data"]
    subject = f"This {type(owner).__name__} of shape {shape}"
    if dtype.kind not in "biuf" or not dtype.isnative:
        raise TypeError(f"{subject} has the unsupported dtype {dtype}.\nFix: cast it to a plain number type.")
    if interface.get("mask") is not None:
        raise TypeError(f"{subject} has a mask, which graphc would ignore.\nFix: fill in the masked values.")
    if interface.get("stream") == 0:
        raise ValueError(
            f"{subject} names stream 0, which __cuda_array_interface__ forbids as ambiguous.\n"
            "Fix: upgrade the library that made it, or pass a NumPy array."
        )
    if math.prod(shape) == 0:
        return memory.empty(shape, dtype)
    strides = interface.get("strides")
    if strides is not None and not _is_dense(shape, strides, dtype.itemsize):
        raise ValueError(
            f"{subject} has strides {tuple(strides)}, but an array on a GPU must be dense and in C order.\n"
            "Fix: pass x.contiguous() in PyTorch, or cupy.ascontiguousarray(x) in CuPy."
        )
    if not memory.driver.owns(pointer):
        card = memory.driver.card
        raise ValueError(
            f"{subject} is not in the memory of GPU {card.number} ({card.name}).\n"
            "Fix: move it to that card, or pass a NumPy array."
        )
    view = GpuArray(memory, pointer, shape, dtype, owner, bool(read_only))
    return private_copy(memory, view) if pointer % _VECTOR_BYTES else view


def private_copy(memory: Memory, array: GpuArray) -> GpuArray:
    memory.wait_for_owners([array])
    copy = memory.copy(array)
    if array.is_shared:
        memory.wait()  # The other library is free to change or release its memory from now on.
    return copy


def _is_dense(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    return all(
        extent == 1 or stride == itemsize * math.prod(shape[axis + 1 :])
        for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True))
    )
