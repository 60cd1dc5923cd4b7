"""Compiling CUDA C with NVRTC, which needs neither a driver nor a card.

The library is called through ctypes, because several major versions may be installed side by side and
we choose among them.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ..cache import Cache
from ..gpu.driver import DeviceUnavailable
from ..plan import Source
from ..toolchain import CompilerError
from ..units import build_units
from .interfaces import locations

Version: TypeAlias = tuple[int, int]

_OPTIONS = ("--fmad=false", "--std=c++17", "--disable-warnings", "--ptxas-options=-v")
_REPORTED_CHARACTERS = 4000


class _Release(NamedTuple):
    wheel: str
    folder: str  # Where the wheel puts its libraries.
    library: str
    oldest_card: int
    oldest_driver: int


_RELEASES = {
    13: _Release("nvidia-cuda-nvrtc==13.*", "nvidia/cu13/lib", "libnvrtc.so.13", 75, 580),
    12: _Release("nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/lib", "libnvrtc.so.12", 50, 525),
}


class Compiled(NamedTuple):
    """One kernel. The figures are ptxas's, so they are None where the image is PTX."""

    image: bytes  # A cubin, shared with the kernels that were compiled alongside.
    registers: int | None
    spill_bytes: int | None  # Stores and loads.
    stack_bytes: int | None
    shared_bytes: int | None


class Nvrtc:
    def __init__(self, path: str) -> None:
        self.path = path
        if os.path.isabs(path):  # NVRTC opens its other half by name, and so would not find it in a wheel.
            for builtins in Path(path).parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins))
        self._library = ctypes.CDLL(path)
        self._library.nvrtcGetErrorString.restype = ctypes.c_char_p
        major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        self._call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        self._call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
        architectures = (ctypes.c_int * count.value)()
        self._call("nvrtcGetSupportedArchs", architectures)
        self.version: Version = (major.value, minor.value)
        self.architectures: list[int] = sorted(architectures)

    def code_for(self, architecture: int) -> str | None:
        """What to emit for a card: a cubin of its own generation if possible, else PTX for its driver."""
        older = [known for known in self.architectures if known <= architecture]
        if not older:
            return None
        return f"sm_{older[-1]}" if older[-1] // 10 == architecture // 10 else f"compute_{older[-1]}"

    def suits(self, driver: Version, architecture: int) -> bool:
        code = self.code_for(architecture)
        if code is None:
            return False
        return self.version[0] <= driver[0] if code.startswith("sm_") else self.version <= driver

    def compile(
        self, sources: Sequence[Source], architecture: int, cache: Cache | None = None
    ) -> dict[str, Compiled]:
        """Kernels by name, for a card such as 90. Those not in the cache are compiled on all cores."""
        code = self.code_for(architecture)
        if code is None:
            raise CompilerError(
                f"NVRTC {dotted(self.version)} starts at sm_{self.architectures[0]}, "
                f"so it cannot compile for sm_{architecture}.\nFix: use an older NVRTC."
            )
        options: tuple[str, ...] = (f"--gpu-architecture={code}", *_OPTIONS)
        if self.version >= (12, 9):  # Its own cache would start the driver, and on a hit skip ptxas's report.
            options += ("--no-cache",)
        prefix = f"nvrtc {self.version} {options} "
        kernels = _read_cache(cache, prefix, sources) if cache else {}
        product = "CUBIN" if code.startswith("sm_") else "PTX"
        missing = [source for source in sources if source.name not in kernels]
        for unit, (image, log) in build_units(missing, lambda text: self._build(text, options, product)):
            usage = _usage_in(log)
            built = {each.name: Compiled(image, *usage.get(each.name, [None] * 4)) for each in unit}
            kernels |= built
            if cache:
                _write_cache(cache, prefix, image, built)
        return kernels

    def _build(self, text: str, options: Sequence[str], product: str) -> tuple[bytes, str]:
        program = ctypes.c_void_p()
        self._call("nvrtcCreateProgram", ctypes.byref(program), text.encode(), b"kernels.cu", 0, None, None)
        try:
            words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
            status = self._library.nvrtcCompileProgram(program, len(words), words)
            log = self._fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status:
                raise CompilerError(
                    f"NVRTC {dotted(self.version)} ({self.path}) failed:\n{log[:_REPORTED_CHARACTERS]}\n"
                    "Fix: reinstall NVRTC if it lacks a file; otherwise please report this as graphc's bug."
                )
            return self._fetch(program, product), log
        finally:
            self._call("nvrtcDestroyProgram", ctypes.byref(program))

    def _fetch(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"nvrtcGet{what}Size", program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        self._call(f"nvrtcGet{what}", program, data)
        return data.raw

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise CompilerError(f"{function} failed: {self._library.nvrtcGetErrorString(status).decode()}")


def _write_cache(cache: Cache, prefix: str, image: bytes, kernels: dict[str, Compiled]) -> None:
    image_key = prefix + hashlib.sha256(image).hexdigest()
    cache.put(image_key, image)
    for name, kernel in kernels.items():
        cache.put(prefix + name, json.dumps([image_key, *kernel[1:]]).encode())


def _read_cache(cache: Cache, prefix: str, sources: Sequence[Source]) -> dict[str, Compiled]:
    kernels = {}
    read_image = functools.cache(cache.get)
    for source in sources:
        if entry := cache.get(prefix + source.name):
            image_key, *usage = json.loads(entry)
            if image := read_image(image_key):
                kernels[source.name] = Compiled(image, *usage)
    return kernels


def _usage_in(log: str) -> dict[str, Sequence[int | None]]:
    figures = ("registers", "bytes spill (?:stores|loads)", "bytes stack frame", "bytes smem")
    return {
        report.partition("'")[0]: [sum(map(int, re.findall(rf"(\d+) {unit}", report))) for unit in figures]
        for report in log.split("Compiling entry function '")[1:]
    }


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


@functools.cache
def installed() -> tuple[Nvrtc, ...]:
    """One NVRTC of each major version, newest first: a wheel's, a toolkit's, or the system's."""
    found = []
    for release in _RELEASES.values():
        for path in locations(release.folder, release.library):
            with contextlib.suppress(OSError):
                found.append(Nvrtc(path))
                break
    return tuple(found)


def choose(candidates: Sequence[Nvrtc], driver: Version, architecture: int) -> Nvrtc:
    """The newest NVRTC that compiles for a card, and whose code the driver loads."""
    for nvrtc in candidates:
        if nvrtc.suits(driver, architecture):
            return nvrtc
    able = {major: release for major, release in _RELEASES.items() if release.oldest_card <= architecture}
    if not able:
        raise DeviceUnavailable(
            f"This GPU (sm_{architecture}) is too old for NVRTC {min(_RELEASES)} and later.\n"
            "Fix: use a newer card, or GRAPHC_FLAGS=device=cpu."
        )
    newest = candidates[0] if candidates else None
    if newest is None:
        cause = "NVRTC, NVIDIA's run-time compiler, is not installed"
    elif newest.code_for(architecture) is None:
        cause = f"NVRTC {dotted(newest.version)} no longer compiles for this GPU (sm_{architecture})"
    else:
        cause = f"The NVIDIA driver, which runs CUDA {dotted(driver)}, is too old for NVRTC "
        cause += dotted(newest.version)
    present = {nvrtc.version[0] for nvrtc in candidates}
    wheels = [release.wheel for major, release in able.items() if major <= driver[0] and major not in present]
    if wheels:
        fix = f"run `pip install '{wheels[0]}'`"
    elif driver[0] < min(able):
        fix = f"upgrade the NVIDIA driver to release {able[min(able)].oldest_driver} or later"
    else:
        fix = "upgrade the NVIDIA driver"
    raise DeviceUnavailable(f"{cause}.\nFix: {fix}.")
