"""What an OpenCL device says of itself, in the scheduler's terms."""

from __future__ import annotations

import re
from typing import Any

from ..gpu.driver import Card
from ..target import GpuTarget

_CPU, _GPU = 1 << 1, 1 << 2  # Bits of CL_DEVICE_TYPE.
_MOST_BLOCKS = 2**22  # Some drivers count a launch's threads in 32 bits.
_VECTOR_LANES = (4, 8, 16)  # OpenCL C has no wider vectors.


def kind_of(device: Any) -> str:
    return "GPU" if device.type & _GPU else "CPU" if device.type & _CPU else "accelerator"


def card_of(device: Any, number: int) -> Card:
    # A driver that vectorises kernels itself prefers a width of 1, whatever its processor has.
    lanes = max(device.preferred_vector_width_float, device.native_vector_width_float)
    lanes = max((each for each in _VECTOR_LANES if each <= lanes), default=_VECTOR_LANES[0])
    target = GpuTarget(
        architecture=0,
        multiprocessors=device.max_compute_units,
        warp_size=1,
        max_threads=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        max_blocks=_MOST_BLOCKS,
        shared_bytes=device.local_mem_size,
        language="OpenCL",
        has_float64="cl_khr_fp64" in device.extensions.split(),
        argument_bytes=device.max_parameter_size,
        vector_bytes=4 * lanes if kind_of(device) == "CPU" else 0,
    )
    return Card(number, device.name.strip(), device.global_mem_size, target)


def shortcoming(device: Any) -> str | None:
    """Why graphc's kernels cannot run on the device, if they cannot."""
    version = re.search(r"(\d+)\.(\d+)", device.opencl_c_version)
    if not (device.available and device.compiler_available):
        return "its driver reports it unavailable, or has no compiler for it"
    if version is None or (int(version[1]), int(version[2])) < (1, 2):
        return f"it has {device.opencl_c_version.strip()}, and graphc needs 1.2"
    if device.profile != "FULL_PROFILE" and "cles_khr_int64" not in device.extensions.split():
        return "it has no 64-bit integers"
    return None
