"""The device that the configuration names. Each is opened once, when it is first needed."""

from __future__ import annotations

import functools
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeGuard

from ..core.configuration import config
from ..runtime import system
from ..runtime.cache import Cache
from ..runtime.device import Device, DeviceArray
from ..runtime.target import GpuTarget
from ..runtime.toolchain import INSTALL_A_COMPILER, Compiler, CompilerError, find_compiler
from .options import Options

if TYPE_CHECKING:
    from ..runtime.gpu.routes import Route


class Gpu(Device, Protocol):
    @property
    def route(self) -> Route: ...

    @property
    def without_graphs(self) -> Gpu: ...

    def adopt(self, array: Any, copy: bool, /) -> DeviceArray:
        """Return storage for a shared variable, from another's or from an object with
        `__cuda_array_interface__`.
        """


class _Settings(NamedTuple):
    cxx: str | None
    base_compiledir: str | None
    threads: int | None
    gpu_libraries: bool
    local_rank: int  # Among the ranks on this machine.


def open_device(options: Options) -> Device | None:
    """Return the device for these options, or None for the interpreter if a CPU has no C compiler."""
    ranks = options.job
    threads, local_rank = (
        (options.threads or ranks.cores, ranks.local_rank) if ranks else (options.threads, 0)
    )
    settings = _Settings(options.cxx, options.base_compiledir, threads, options.gpu_libraries, local_rank)
    device = _open(options.device, settings)
    return device.without_graphs if not options.cuda_graphs and is_gpu(device) else device


def configured_device() -> Device | None:
    """Return the device of a function that is compiled now."""
    return open_device(Options.configured("FAST_RUN"))


def configured_gpu() -> Gpu | None:
    device = None if config.device == "cpu" else configured_device()
    return device if is_gpu(device) else None


def is_gpu(device: Device | None) -> TypeGuard[Gpu]:
    return device is not None and isinstance(device.target, GpuTarget)


@functools.cache
def _open(name: str, settings: _Settings) -> Device | None:
    if name == "cpu":
        return _open_cpu(settings)
    if name == "auto":
        return _open_best(settings)
    from ..runtime import cuda, opencl

    if name.startswith("opencl"):
        return opencl.open_opencl(name, _cache(settings), settings.local_rank)
    if name != "cuda-sim":
        number = int(name.removeprefix("cuda") or settings.local_rank)
        return cuda.open_cuda(
            number,
            _cache(settings),
            libraries=settings.gpu_libraries,
            wraps=name == "cuda",
            c_compiler=lambda: _compiler(settings.cxx),
        )
    if (compiler := _compiler(settings.cxx)) is None:
        raise CompilerError(f"device=cuda-sim needs a compiler.\nFix: {_compiler_fix(settings.cxx)}.")
    return cuda.open_simulator(compiler, _cache(settings))


def _open_best(settings: _Settings) -> Device | None:
    from ..runtime import cuda, opencl

    try:
        return _open("cuda", settings)
    except cuda.DeviceUnavailable as error:
        without_cuda = error
    try:
        return _open(opencl.best_gpu(settings.local_rank), settings)
    except cuda.DeviceUnavailable as error:
        causes = f"{without_cuda}\n{error}"
    warnings.warn(f"device=auto runs on the CPU, since no GPU can be used: {causes}", stacklevel=1)
    return _open("cpu", settings)


def _open_cpu(settings: _Settings) -> Device | None:
    if (compiler := _compiler(settings.cxx)) is None:
        _warn_of_interpreter(_compiler_fix(settings.cxx))
        return None
    from ..runtime.cpu.device import CpuDevice

    return CpuDevice(compiler, _cache(settings), None, settings.threads)


def _cache(settings: _Settings) -> Cache:
    # The limit belongs to the folder, which all functions share, and so follows the setting.
    return Cache(system.cache_folder(settings.base_compiledir), lambda: config.cache_size)


def _compiler(command: str | None) -> Compiler | None:
    return None if command == "" else find_compiler(command)


def _compiler_fix(command: str | None) -> str:
    return (
        f"remove the empty cxx setting, and if need be {INSTALL_A_COMPILER}"
        if command == ""
        else INSTALL_A_COMPILER
    )


@functools.cache
def _warn_of_interpreter(fix: str) -> None:
    cause = "graphc has no C compiler, so functions run on the NumPy interpreter, which is much slower"
    warnings.warn(f"{cause}.\nFix: {fix}.", stacklevel=1)
