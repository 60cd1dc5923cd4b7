"""Machine code for kernels and for the driver: from memory, from the cache, or from the compiler."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import resources
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from .. import snapshots, system
from ..cache import Cache, keep_loaded
from ..headroom import require_memory
from ..plan import Source
from ..target import CpuTarget
from ..toolchain import Compiler, target_flags
from ..units import build_units
from .scipy_functions import set_pointers

# The first run waits for the driver to compile, and -O2 would not make it noticeably faster.
DRIVER_FLAGS = (
    *("-O1", "-fwrapv", "-fno-strict-aliasing", "-pthread", *system.EXTENSION_FLAGS),
    f"-DOBJECT_BYTES={object.__basicsize__}",
)
_DRIVER_FILES = ("python.h", "pool.c", "replay.c", "entry.c")  # Each builds on those before it.

# By compiler. A driver has the pool and the arena, so devices share one.
_drivers: dict[str, CpuDriver] = {}
_thread_limits: list[int] = []


@functools.cache
def driver_text() -> str:
    folder = resources.files(__package__)
    return "".join(f'#line 1 "{name}"\n{(folder / name).read_text("utf-8")}' for name in _DRIVER_FILES)


class CpuDriver:
    def __init__(self, library: ctypes.CDLL) -> None:
        def function(name: str, *types: Any) -> Any:
            return ctypes.PYFUNCTYPE(*types)((name, library))  # These are called with the GIL held.

        array_api = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
        function("graphc_start", None, *[ctypes.py_object] * 3)(array_api, require_memory, snapshots.OPEN)
        snapshots.cpu_turns.append(function("graphc_in_turn", ctypes.py_object, ctypes.py_object))
        keep_loaded(library)  # It has threads, and a hook for forks.
        # A fork waits for the running call, or the child could inherit half of an update.
        take_turn, end_turn = function("graphc_claim_turn", None), function("graphc_end_turn", None)
        os.register_at_fork(before=take_turn, after_in_parent=end_turn, after_in_child=end_turn)
        self.limit_threads = function("graphc_limit_threads", None, ctypes.c_int64)
        for count in _thread_limits:
            self.limit_threads(count)
        self.bind: Callable[[tuple[Any, ...]], Callable[..., list[Any] | None]]
        self.bind = function("graphc_bind", ctypes.py_object, ctypes.py_object)


def limit_threads(count: int) -> None:
    """Use no more threads than this from now on, in any function of this process."""
    _thread_limits.append(count)
    for driver in _drivers.values():
        driver.limit_threads(count)


class Loaded(NamedTuple):
    """A kernel's function. Its library is unloaded when nothing holds it."""

    address: int
    library: ctypes.CDLL


class Loader:
    def __init__(self, compiler: Compiler, cache: Cache, target: CpuTarget) -> None:
        self.compiler, self.cache, self.flags = compiler, cache, target_flags(target)
        self._libraries: WeakValueDictionary[str, ctypes.CDLL] = WeakValueDictionary()  # By kernel.
        self._drivers_begun: dict[int, Future[bytes]] = {}  # By process, since a fork takes no thread along.

    def driver(self) -> CpuDriver:
        if self.compiler.identity not in _drivers:
            self.load([])
        return _drivers[self.compiler.identity]

    def load(self, sources: Iterable[Source]) -> dict[str, Loaded]:
        """Make the driver and these kernels ready to call. Gives the kernels by name."""
        missing: list[Source] = []
        kernels: dict[str, Loaded] = {}
        for name, source in {source.name: source for source in sources}.items():
            if library := self._libraries.get(name) or self.cache.get_library(self._key(name, self.flags)):
                self._register(kernels, [source], library)
            else:
                missing.append(source)
        self.begin_driver()
        if missing:
            flags = (*self.flags, *self.compiler.without_idle_passes)
            for unit, built in build_units(missing, lambda text: self.compiler.build(text, flags)):
                keys = [self._key(source.name, self.flags) for source in unit]
                self._register(kernels, unit, self.cache.put_library(keys, built))
        if driver := self._drivers_begun.pop(os.getpid(), None):
            key = self._key(driver_text(), DRIVER_FLAGS)
            self._start_driver(self.cache.put_library([key], driver.result()))
        return kernels

    def begin_driver(self) -> None:
        """Load the driver, or else start to compile it, so that Python can write the kernels meanwhile."""
        if self.compiler.identity in _drivers or os.getpid() in self._drivers_begun:
            return
        if library := self.cache.get_library(self._key(driver_text(), DRIVER_FLAGS)):
            return self._start_driver(library)
        executor = ThreadPoolExecutor(1)
        self._drivers_begun[os.getpid()] = executor.submit(self.compiler.build, driver_text(), DRIVER_FLAGS)
        executor.shutdown(wait=False)

    def _key(self, content: str, flags: Sequence[str]) -> str:
        return "\n".join(["cpu", self.compiler.identity, *flags, content])

    def _register(self, kernels: dict[str, Loaded], sources: Sequence[Source], library: ctypes.CDLL) -> None:
        for source in sources:
            set_pointers(source, library)
            kernels[source.name] = Loaded(
                ctypes.addressof(ctypes.c_char.in_dll(library, source.name)), library
            )
            self._libraries[source.name] = library

    def _start_driver(self, library: ctypes.CDLL) -> None:
        _drivers.setdefault(self.compiler.identity, CpuDriver(library))
