"""Compiling kernels with a device's own compiler, and keeping its binaries in the cache."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

from ..cache import Cache
from ..gpu.driver import BlockTooLarge
from ..toolchain import CompilerError

_CORRECTLY_ROUNDED = 1 << 7  # A bit of CL_DEVICE_SINGLE_FP_CONFIG.
# These keep caches of their own, and PoCL would compile everything a second time to give a binary.
_CACHING_PLATFORMS = ("Portable Computing Language", "NVIDIA CUDA")
_REPORTED_CHARACTERS = 4000
_REPORT_IT = "Fix: upgrade the driver; otherwise please report this as graphc's bug."


class Builder:
    def __init__(self, context: Any, cache: Cache) -> None:
        import pyopencl

        self._cl, self._context, self._cache = pyopencl, context, cache
        [self._device] = [device] = context.devices
        self._options = ["-cl-std=CL1.2", "-w"]
        if device.single_fp_config & _CORRECTLY_ROUNDED:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        compiler = device.platform.version, device.name, device.version, device.driver_version
        self._prefix = f"opencl {compiler} {self._options} "

    def kernels(self, text: str) -> dict[str, Any]:
        # Drivers chatter even under -w, and a user can do nothing about generated code.
        with warnings.catch_warnings(action="ignore", category=self._cl.CompilerWarning):
            kernels = self._program(text).all_kernels()
        for kernel in kernels:
            self._check_block(kernel)
        return {kernel.function_name: kernel for kernel in kernels}

    def _program(self, text: str) -> Any:
        cl, key = self._cl, self._prefix + text
        if binary := self._cache.get(key):
            with contextlib.suppress(cl.Error):  # A driver may change without changing its version.
                return cl.Program(self._context, [self._device], [binary]).build(self._options)
        try:
            program = cl.Program(self._context, text).build(self._options, cache_dir=False)
        except cl.RuntimeError as error:
            complaint = str(error)[:_REPORTED_CHARACTERS]
            raise CompilerError(
                f"The OpenCL driver of {self._device.name} failed to compile:\n{complaint}\n{_REPORT_IT}"
            ) from None
        if self._device.platform.name.strip() not in _CACHING_PLATFORMS:
            self._cache.put(key, bytes(program.binaries[0]))
        return program

    def _check_block(self, kernel: Any) -> None:
        """A kernel's own limit may be below the device's. Finding that at its launch would tear an update."""
        info = self._cl.kernel_work_group_info
        needed = kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, self._device)[0]
        if needed > (allowed := kernel.get_work_group_info(info.WORK_GROUP_SIZE, self._device)):
            raise BlockTooLarge(needed, allowed)
