"""Finding a driver, a card and an NVRTC that work together, or saying why there are none."""

from __future__ import annotations

import atexit
import functools
import importlib
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ..cache import Cache
from ..gpu.driver import Card, DeviceUnavailable, DriverError
from ..gpu.replay import GpuDevice
from ..toolchain import Compiler, find_compiler
from . import nvrtc
from .hardware import BindingsDriver, PyCudaDriver
from .libcuda import LibCuda
from .libraries import find_libraries
from .nccl import describe_nccl, find_route, newest_cuda
from .shortcuts import Shortcuts

# In order of preference, each with the module that it needs.
_DRIVERS: dict[str, tuple[str, type[PyCudaDriver | BindingsDriver]]] = {
    "pycuda": ("pycuda.driver", PyCudaDriver),
    "cuda-bindings": ("cuda.bindings.driver", BindingsDriver),
}


def open_cuda(
    index: int,
    cache: Cache,
    driver: str | None = None,
    libraries: bool = True,
    wraps: bool = False,
    c_compiler: Callable[[], Compiler | None] = find_compiler,
) -> GpuDevice:
    """Card number `index`, through "pycuda" or "cuda-bindings": by default the first that works.

    With `libraries`, it uses cuBLAS, cuDNN and NCCL where they are installed. If it `wraps`, the numbers
    start again after the last card, since a scheduler may show each process only its own.
    The device lasts as long as the process, so open each card once.
    """
    if driver is not None and driver not in _DRIVERS:
        raise ValueError(f"There is no CUDA driver package {driver!r}.\nFix: use one of {list(_DRIVERS)}.")
    library = LibCuda()
    try:
        cards = library.cards()
        card = _card(cards, index % len(cards) if wraps and cards else index)
        compiler = nvrtc.choose(nvrtc.installed(), library.version, card.target.architecture)
        _, connect = _DRIVERS[_package(driver)]
        found = find_libraries(compiler.version[0], card.target.architecture, libraries)
        route = functools.partial(find_route, library, libraries)
        device = GpuDevice(
            connect(library, card, compiler, found, cache),
            cache,
            route,
            found.refusals,
            Shortcuts(library, cache, c_compiler),
        )
    except (DriverError, MemoryError) as error:
        raise DeviceUnavailable(
            f"GPU {index} cannot be opened: {getattr(error, 'failure', error)}.\n"
            "Fix: see with `nvidia-smi` whether another program fills or holds it, or choose another card."
        ) from None
    atexit.register(device.memory.stop_other_threads)
    return device


def describe(libraries: bool = True) -> dict[str, Any]:
    """The machine's CUDA set-up as plain data, without opening a card.

    A "problem" is None, or the text of the error that `open_cuda` would raise: for every card at the top
    level, and for one card in its own entry.
    """
    compilers = nvrtc.installed()
    report: dict[str, Any] = {
        "driver": None,
        "package": None,
        "nvrtc": [{"version": nvrtc.dotted(found.version), "path": found.path} for found in compilers],
        "cards": [],
        "problem": None,
    }
    try:
        library = LibCuda()
        report["driver"] = nvrtc.dotted(library.version)
        for card in library.cards():
            architecture, limits = card.target.architecture, asdict(card.target)
            del limits["libraries"]
            entry = card._asdict() | {"target": limits, "nvrtc": None, "libraries": {}, "problem": None}
            entry["nccl"] = describe_nccl(libraries, newest_cuda(library, architecture))
            report["cards"].append(entry)
            try:
                chosen = nvrtc.choose(compilers, library.version, architecture)
                entry["nvrtc"] = nvrtc.dotted(chosen.version)
                found = find_libraries(chosen.version[0], architecture, libraries)
                entry["libraries"] = found.describe(architecture)
            except DeviceUnavailable as error:
                entry["problem"] = str(error)
        report["package"] = _package(None)
    except (DeviceUnavailable, DriverError) as error:
        report["problem"] = str(error)
    return report


def _card(cards: list[Card], index: int) -> Card:
    if not 0 <= index < len(cards):
        choices = ", ".join(f"cuda{card.number} ({card.name})" for card in cards)
        raise DeviceUnavailable(
            f"There is no GPU number {index}: the driver shows {len(cards)}.\n"
            f"Fix: set device to one of {choices}. CUDA_VISIBLE_DEVICES hides and renumbers cards."
        )
    return cards[index]


def _package(wanted: str | None) -> str:
    failures = []
    for name in [wanted] if wanted else _DRIVERS:
        try:
            importlib.import_module(_DRIVERS[name][0])
        except ImportError as error:  # Also a PyCUDA that was built for a newer driver.
            failures.append(f"{name}: {error}")
        else:
            return name
    extra = "pycuda" if wanted == "pycuda" else "cuda"
    raise DeviceUnavailable(
        f"No Python package for the CUDA driver can be imported ({'; '.join(failures)}).\n"
        f"Fix: install graphc with its extra [{extra}]: in its folder, run `pip install '.[{extra}]'`."
    )
