"""A card's memory: arrays, the pool that they come from, the arena, and transfers."""

from __future__ import annotations

import ctypes
import gc
import heapq
import math
import operator
import os
import weakref
from collections import defaultdict, deque
from typing import Any

import numpy as np

from .. import snapshots
from ..extents import round_up
from ..interrupts import signals
from ..turns import Turn
from .driver import Driver, forked_error
from .recordings import Recordings
from .refusals import Refusals

_GRANULE = 256
_LARGEST_GRANULE = 2 << 20
ARENA_SLACK = 256
_STAGING_BYTES = 8 << 20
_IDLE_SHARE = 4  # The pool keeps at most this fraction of the card unused, when it has to grow.
_EXIT_SECONDS = 10


class GpuArray:
    """A dense array in C order. Its memory is the pool's, unless it is borrowed from `owner`.

    It `is_shared` once another library can reach it, on streams that know nothing of ours.
    """

    __slots__ = ("dtype", "is_shared", "memory", "nbytes", "owner", "pointer", "read_only", "shape")

    def __init__(
        self,
        memory: Memory,
        pointer: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        owner: Any = None,
        read_only: bool = False,
    ) -> None:
        self.memory, self.pointer, self.owner, self.read_only = memory, pointer, owner, read_only
        self.shape, self.dtype, self.is_shared = shape, dtype, owner is not None
        self.nbytes: int = math.prod(shape) * dtype.itemsize

    def __del__(self) -> None:
        # This runs on any thread, at any moment, so it only leaves word for the pool.
        if self.owner is None:
            self.memory.returned.append((self.pointer, self.nbytes, self.is_shared))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.memory.driver.card.target.language != "CUDA":
            raise AttributeError(f"{self!r} is not in memory that CUDA can reach")
        with self.memory as memory:  # The interface can name a stream to wait for, but PyTorch ignores that.
            memory.wait()
            self.is_shared = True
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.pointer if self.nbytes else 0, self.read_only),
            "strides": None,
            "stream": None,
        }

    def to_host(self) -> np.ndarray:
        with self.memory as memory:
            memory.wait_for_owners([self])
            array = memory.download(self.pointer, self.shape, self.dtype)
            memory.wait()
        return array

    def __int__(self) -> int:
        return int(self.to_host())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as a NumPy array, which opens on a machine with no GPU."""
        return np.array, (self.to_host(),)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on {self.memory.driver.card.name}>"


class Memory:
    """Use it inside `with memory:`, which admits one thread at a time and makes the context current.

    Memory that is given back can be reused at once, because all work is queued on one stream. The lowest
    idle address is reused first, so that the calls of a training loop settle on addresses, and graphs fit.
    """

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.returned: deque[tuple[int, int, bool]] = deque()  # Each dead array's address, size, `is_shared`.
        self.held_bytes = 0
        self.refusals = Refusals()
        self.changes = ctypes.c_int64(1)  # Counts the allocations and the graphs forgotten, for shortcuts.
        self.recordings = Recordings(driver, self.refusals, self.changes)
        self._idle: defaultdict[int, list[int]] = defaultdict(list)  # Heaps of addresses, by block size.
        self._arena: list[GpuArray] = []
        self._process = os.getpid()
        self.turn = Turn()
        self.staged = ctypes.c_int64()  # The staging bytes that queued copies may still be using.
        self._arriving: list[tuple[np.ndarray, np.ndarray]] = []  # Destinations, and their staged bytes.
        with self:
            self.staging = driver.pinned(_STAGING_BYTES)
        snapshots.gpu_waits.append(weakref.WeakMethod(self._wait_for_call, snapshots.gpu_waits.remove))

    def __enter__(self) -> Memory:
        if os.getpid() != self._process:
            raise forked_error()
        signals.hold()  # Or Ctrl-C could come between two updates, or leave the lock taken.
        self.turn.take()
        try:
            self.driver.push()
        except BaseException:
            self.turn.release()
            signals.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.driver.pop()
        finally:
            self.turn.release()
            signals.release()

    def _wait_for_call(self) -> None:
        """Return once the call that is running has ended. It needs no context, so a forked child may too."""
        signals.hold()
        self.turn.take()
        self.turn.release()
        signals.release()

    def stop_other_threads(self) -> None:
        """For the program's end: PyCUDA aborts if a daemon thread is ended in the middle of a call."""
        if os.getpid() == self._process:
            self.turn.take(_EXIT_SECONDS)

    def finish(self) -> None:
        """For the program's end too: a driver that works in this process's threads crashes if cut short."""
        self.stop_other_threads()
        if os.getpid() == self._process:
            self.driver.wait()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> GpuArray:
        nbytes = math.prod(shape) * dtype.itemsize
        pointer = self._take(nbytes)
        if pointer is None:
            raise self._exhausted(nbytes, f"a {dtype} array of shape {shape}")
        return GpuArray(self, pointer, shape, dtype)

    @property
    def largest_part(self) -> int:
        return self.driver.largest_allocation - ARENA_SLACK

    def arena(self, sizes: list[int]) -> list[int]:
        """The addresses of the parts of a call's working memory, valid until the next allocation."""
        sizes = [nbytes + ARENA_SLACK for nbytes in sizes]
        held = [part.nbytes for part in self._arena]
        if len(held) < len(sizes) or any(map(operator.lt, held, sizes)):
            if held:
                self.free_unused()
            self._arena = [self._part(nbytes) for nbytes in sizes]
        for part, nbytes in zip(self._arena, sizes, strict=False):
            self.driver.discard(part.pointer, nbytes)
        return [part.pointer for part in self._arena[: len(sizes)]]

    def _part(self, nbytes: int) -> GpuArray:
        pointer = self._take(nbytes)
        if pointer is None:
            raise self._exhausted(nbytes, "the intermediate results of a call")
        return GpuArray(self, pointer, (self._block_bytes(nbytes),), np.dtype(np.uint8))

    def copy(self, array: GpuArray) -> GpuArray:
        private = self.empty(array.shape, array.dtype)
        if array.nbytes:
            self.driver.copy(private.pointer, array.pointer, array.nbytes)
        return private

    def upload(self, array: np.ndarray) -> GpuArray:
        """The caller may change `array` as soon as this returns."""
        uploaded = self.empty(array.shape, array.dtype)
        self.write(uploaded, array)
        return uploaded

    def write(self, destination: GpuArray, array: np.ndarray) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for start in range(0, data.size, _STAGING_BYTES):
            part = data[start : start + _STAGING_BYTES]
            staged = self._stage(part.size)
            staged[:] = part
            self.driver.upload(destination.pointer + start, staged)

    def download(self, pointer: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        """An array that is filled by the time that `wait` returns."""
        array = np.empty(shape, dtype)
        data = array.reshape(-1).view(np.uint8)
        for start in range(0, data.size, _STAGING_BYTES):
            part = data[start : start + _STAGING_BYTES]
            staged = self._stage(part.size)
            self.driver.download(staged, pointer + start)
            self._arriving.append((part, staged))
        return array

    def wait(self) -> None:
        self.driver.wait()
        while self._arriving:
            part, staged = self._arriving.pop()
            part[:] = staged
        self.staged.value = 0

    def wait_for_owners(self, arrays: list[GpuArray]) -> None:
        """Let other libraries finish with the arrays that were borrowed from them, or exported to them."""
        interfaces = [array.owner.__cuda_array_interface__ for array in arrays if array.owner is not None]
        is_exported = any(array.is_shared and array.owner is None for array in arrays)
        if is_exported or any("stream" not in each and each["version"] < 3 for each in interfaces):
            self.driver.wait_for(None)  # PyTorch, for one, does not say which stream it used.
        for stream in {interface.get("stream") for interface in interfaces} - {None, self.driver.stream}:
            self.driver.wait_for(stream)

    def is_idle(self, pointer: int, nbytes: int) -> bool:
        """Say whether a block of the pool is free. It needs the turn, but no context."""
        size = self._block_bytes(nbytes)
        is_back = any(dead == pointer and not was_exported for dead, _, was_exported in self.returned.copy())
        return is_back or pointer in self._idle.get(size, ())

    def _stage(self, nbytes: int) -> np.ndarray:
        if self.staged.value + nbytes > _STAGING_BYTES:
            self.wait()
        start = self.staged.value
        self.staged.value += staged_bytes(nbytes)
        return self.staging[start : start + nbytes]

    def _block_bytes(self, nbytes: int) -> int:
        return min(block_bytes(nbytes), self.driver.largest_allocation)

    def _take(self, nbytes: int) -> int | None:
        if nbytes > self.driver.largest_allocation:
            return None
        size = self._block_bytes(nbytes)
        self.changes.value += 1
        self._collect()
        if idle := self._idle.get(size):
            self.driver.discard(idle[0], size)
            return heapq.heappop(idle)
        capacity = self.driver.card.memory_bytes
        if sum(size * len(idle) for size, idle in self._idle.items()) > capacity // _IDLE_SHARE:
            self.free_unused()
        pointer = self._allocate(size)
        if pointer is None:
            gc.collect()
            self.free_unused()
            pointer = self._allocate(size)
        return pointer

    def _allocate(self, size: int) -> int | None:
        try:
            pointer = self.driver.allocate(size)
        except MemoryError:
            return None
        self.held_bytes += size
        return pointer

    def _collect(self) -> None:
        while self.returned:
            pointer, nbytes, was_exported = self.returned.pop()
            if was_exported:  # Another library may have queued work on it before it let go.
                self.driver.wait_for(None)
            heapq.heappush(self._idle[self._block_bytes(nbytes)], pointer)

    def free_unused(self) -> None:
        self._arena = []
        self.wait()
        self.recordings.clear()  # A graph must not outlive the allocations that it names.
        self._collect()
        while self._idle:
            size, idle = self._idle.popitem()
            for pointer in idle:
                self.driver.free(pointer)
                self.held_bytes -= size

    def _exhausted(self, nbytes: int, purpose: str) -> MemoryError:
        card, largest = self.driver.card, self.driver.largest_allocation
        if largest < nbytes <= card.memory_bytes:
            return MemoryError(
                f"GPU {card.number} ({card.name}) allows {_readable(largest)} in one buffer, but "
                f"{_readable(nbytes)} is needed for {purpose}. No shared variable has changed.\n"
                "Fix: use smaller batches or floatX=float32, or split the largest array into several."
            )
        return MemoryError(
            f"GPU {card.number} ({card.name}) is out of memory: {_readable(nbytes)} is needed for {purpose}, "
            f"but only {_readable(self.driver.free_bytes())} of {_readable(card.memory_bytes)} is free; "
            f"graphc holds {_readable(self.held_bytes)}. No shared variable has changed.\n"
            "Fix: use smaller batches or floatX=float32, pass large data sets batch by batch instead of "
            "sharing them, or stop other programs that use this card."
        )


def block_bytes(nbytes: int) -> int:
    """At most an eighth more, so that arrays of nearly one size can reuse each other's memory."""
    granule = min(max((1 << nbytes.bit_length()) // 16, _GRANULE), _LARGEST_GRANULE)
    return round_up(max(nbytes, 1), granule)


def staged_bytes(nbytes: int) -> int:
    return round_up(nbytes, _GRANULE)


def _readable(nbytes: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if nbytes >= size:
            return f"{nbytes / size:.1f} {unit}"
    return f"{nbytes} B"
