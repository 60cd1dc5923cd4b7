"""Finding OpenCL's platforms and devices, or saying why there are none."""

from __future__ import annotations

import atexit
import functools
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..cache import Cache
from ..gpu.driver import DeviceUnavailable, DriverError, forked_error
from ..gpu.replay import GpuDevice
from .driver import OpenClDriver
from .limits import card_of, kind_of, shortcoming

_INSTALL_A_DRIVER = (
    "install your GPU's OpenCL driver: on Debian or Ubuntu, rocm-opencl-icd for AMD or intel-opencl-icd for "
    "Intel; pocl-opencl-icd runs on the CPU"
)
_opened: dict[tuple[str, Path], GpuDevice] = {}  # So that both of a device's names share its memory.
_first_process = functools.cache(os.getpid)


def open_opencl(name: str, cache: Cache, turn: int = 0) -> GpuDevice:
    """A device such as "opencl0:1". Plain "opencl" is the best one, or the `turn`th of several as good.

    It lasts as long as the process.
    """
    devices = _devices()
    name = _preferred(devices, turn) if name == "opencl" else name
    if name not in devices:
        raise DeviceUnavailable(
            f"There is no OpenCL device {name}.\nFix: set device to one of {_listed(devices)}."
        )
    if problem := _problem(name, devices[name]):
        raise DeviceUnavailable(problem)
    key = name, cache.folder
    if key not in _opened:
        try:
            driver = OpenClDriver(devices[name], list(devices).index(name), cache)
            _opened[key] = GpuDevice(driver, cache)
        except (DriverError, MemoryError) as error:
            raise DeviceUnavailable(
                f"{name} cannot be opened: {getattr(error, 'failure', error)}.\n"
                "Fix: stop other programs that fill it, or choose another device from `graphc doctor`."
            ) from None
        atexit.register(_opened[key].memory.finish)
    return _opened[key]


def best_gpu(turn: int = 0) -> str:
    """Its name, for `device=auto`, which has a better way than OpenCL to use a CPU."""
    devices = _devices()
    name = _preferred(devices, turn)
    if kind_of(devices[name]) != "GPU":
        raise DeviceUnavailable(
            f"OpenCL has no usable GPU among {_listed(devices)}.\nFix: {_INSTALL_A_DRIVER}."
        )
    return name


def describe() -> dict[str, Any]:
    """The machine's OpenCL set-up as plain data, without opening a device.

    "default" is what `device=opencl` takes. A "problem" is None, or the text of the error of opening.
    """
    report: dict[str, Any] = {"platforms": [], "default": None, "problem": None}
    try:
        for number, (platform, devices) in enumerate(_platforms()):
            entries = [_describe_device(*each) for each in _on_platform(number, devices).items()]
            facts = {"name": platform.name.strip(), "version": platform.version.strip()}
            report["platforms"].append({"number": number, **facts, "devices": entries})
        report["default"] = _preferred(_devices(), 0)
    except DeviceUnavailable as error:
        report["problem"] = str(error)
    return report


def _describe_device(name: str, device: Any) -> dict[str, Any]:
    card = card_of(device, 0)
    return {
        "device": name,
        "name": card.name,
        "kind": kind_of(device),
        "driver": device.driver_version.strip(),
        "memory_bytes": card.memory_bytes,
        "largest_buffer_bytes": device.max_mem_alloc_size,
        "target": asdict(card.target),
        "problem": _problem(name, device),
    }


def _platforms() -> list[tuple[Any, list[Any]]]:
    try:
        import pyopencl
    except ImportError as error:
        raise DeviceUnavailable(
            f"PyOpenCL cannot be imported ({error}).\n"
            "Fix: install graphc with its extra [opencl]: in its folder, run `pip install '.[opencl]'`."
        ) from None

    if _first_process() != os.getpid():  # Even listing the devices starts a driver's threads.
        raise forked_error()

    def found(query: Any) -> list[Any]:
        try:
            return list(query())
        except pyopencl.Error:  # OpenCL's way to say that there are none.
            return []

    if platforms := found(pyopencl.get_platforms):
        return [(platform, found(platform.get_devices)) for platform in platforms]
    raise DeviceUnavailable(f"No OpenCL platform is installed.\nFix: {_INSTALL_A_DRIVER}.")


def _on_platform(number: int, devices: list[Any]) -> dict[str, Any]:
    return {f"opencl{number}:{place}": device for place, device in enumerate(devices)}


def _devices() -> dict[str, Any]:
    platforms, found = _platforms(), {}
    for number, (_, devices) in enumerate(platforms):
        found.update(_on_platform(number, devices))
    if found:
        return found
    names = ", ".join(platform.name.strip() for platform, _ in platforms)
    raise DeviceUnavailable(
        f"No OpenCL platform has a device ({names}).\n"
        f"Fix: join the groups render and video, which may open a GPU, or {_INSTALL_A_DRIVER}."
    )


def _preferred(devices: dict[str, Any], turn: int) -> str:
    """A GPU with memory of its own is nearly always quicker than one inside the processor."""
    faults = {
        name: (shortcoming(device) is not None, kind_of(device) != "GPU", bool(device.host_unified_memory))
        for name, device in devices.items()
    }
    best = [name for name in devices if faults[name] == min(faults.values())]
    return best[turn % len(best)]


def _problem(name: str, device: Any) -> str | None:
    if (cause := shortcoming(device)) is None:
        return None
    return (
        f"{name} ({device.name.strip()}) cannot be used: {cause}.\n"
        "Fix: upgrade its driver, or choose another device from `graphc doctor`."
    )


def _listed(devices: dict[str, Any]) -> str:
    return ", ".join(f"{name} ({device.name.strip()})" for name, device in devices.items())
