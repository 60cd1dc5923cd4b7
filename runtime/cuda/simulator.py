"""`device=cuda-sim`: a driver whose card is the CPU. `sim/kernel.h` says what it accepts and enforces."""

from __future__ import annotations

import bisect
import contextlib
import functools
import operator
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from ..cache import Cache
from ..gpu.driver import Card, DeviceUnavailable, KernelFault, Prepared
from ..gpu.replay import GpuDevice
from ..plan import Formats, Operation, Source
from ..target import GpuTarget
from ..toolchain import Compiler
from .survey import AccessCounts, Surveyor, engine_lock
from .translation import SimulatorBuild

# The limits that every supported card shares, which sim/machine.h enforces.
_TARGET = GpuTarget(
    architecture=80,  # The first with tensor cores for bfloat16.
    multiprocessors=4,  # Few, so that kernels which fill the card stay cheap to simulate.
    warp_size=32,
    max_threads=1024,
    max_blocks=2**31 - 1,
    shared_bytes=48 << 10,
)
_ALIGNMENT = 256
_POISON = 0xFF  # Every float reads as NaN.


class CountedLaunch(NamedTuple):
    kernel: str
    counts: AccessCounts
    touched_bytes: list[int]  # Of each buffer: those that it read or wrote, each counted once.


class _Loaded(NamedTuple):
    name: str
    address: int
    unit: Sequence[Source]  # All that were loaded with it, which are built for counting together too.


def open_simulator(compiler: Compiler | None, cache: Cache, memory_bytes: int | None = None) -> GpuDevice:
    """By default the card has as much memory as the machine."""
    if compiler is None:
        raise DeviceUnavailable(
            "device=cuda-sim needs a C++ compiler, and none was found.\n"
            "Fix: install g++ or clang, or run `pip install ziglang`, which is graphc's extra [cc]."
        )
    if memory_bytes is None:
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return GpuDevice(SimulatorDriver(SimulatorBuild(compiler, cache), memory_bytes), cache)


class SimulatorDriver:
    name = "simulator"
    stream: int | None = None  # All work is done by the time that it is queued.

    def __init__(self, build: SimulatorBuild, memory_bytes: int) -> None:
        self.card = Card(0, "simulator", memory_bytes, _TARGET)
        self.largest_allocation = memory_bytes
        self.versions: dict[str, str] = {}
        self._recording: list[Callable[[], None]] | None = None
        self._build = build
        self._launch = build.engine()
        self._blocks: dict[int, np.ndarray] = {}
        self._starts: list[int] = []  # The blocks' addresses, in order.
        self._free_bytes = memory_bytes
        self._counted: list[CountedLaunch] | None = None
        self._counting_kernels: dict[str, int] = {}

    @contextlib.contextmanager
    def counting(self) -> Iterator[list[CountedLaunch]]:
        """Count the memory accesses of each launch in the block, which then runs a few times more slowly."""
        outer, self._counted = self._counted, []
        try:
            yield self._counted
        finally:
            if outer is not None:
                outer += self._counted
            self._counted = outer

    def push(self) -> None:
        pass

    def pop(self) -> None:
        pass

    def wait(self) -> None:
        pass

    def wait_for(self, stream: int | None) -> None:
        pass

    def allocate(self, nbytes: int) -> int:
        if nbytes > self._free_bytes:
            raise MemoryError
        padded = np.full(nbytes + _ALIGNMENT, _POISON, np.uint8)
        block = padded[-padded.ctypes.data % _ALIGNMENT :][:nbytes]
        self._blocks[block.ctypes.data] = block
        bisect.insort(self._starts, block.ctypes.data)
        self._free_bytes -= nbytes
        return block.ctypes.data

    def free(self, pointer: int) -> None:
        self._starts.remove(pointer)
        self._free_bytes += self._blocks.pop(pointer).size

    def free_bytes(self) -> int:
        return self._free_bytes

    def discard(self, pointer: int, nbytes: int) -> None:
        self._bytes(pointer, nbytes).fill(_POISON)

    def owns(self, pointer: int) -> bool:
        return self._find(pointer, 1) is not None

    def pinned(self, nbytes: int) -> np.ndarray:
        return np.empty(nbytes, np.uint8)

    def upload(self, pointer: int, pinned: np.ndarray) -> None:
        self._bytes(pointer, pinned.size)[:] = pinned

    def download(self, pinned: np.ndarray, pointer: int) -> None:
        pinned[:] = self._bytes(pointer, pinned.size)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        self._bytes(destination, nbytes)[:] = self._bytes(source, nbytes)

    def zero(self, pointer: int, nbytes: int) -> None:
        self._queue(lambda: self._bytes(pointer, nbytes).fill(0))

    def load(self, sources: Sequence[Source]) -> dict[str, Any]:
        return {name: _Loaded(name, at, sources) for name, at in self._build.kernels(sources).items()}

    def launch(self, kernel: Any, blocks: int, threads: int, words: np.ndarray, bounds: np.ndarray) -> None:
        self._queue(functools.partial(self._run, kernel, blocks, threads, words.copy(), bounds.copy()))

    def prepare(self, operation: Operation, formats: Formats, workspace_bytes: int) -> Prepared:
        raise TypeError("This plan calls cuBLAS or cuDNN, which the simulator's card does not have.")

    def record(self, queue: Callable[[], None]) -> Any:
        """The graph runs as far out of order as its marks allow, so that a missing one shows."""
        graph = self._recording = []
        self._marked: list[tuple[Sequence[int], slice]] = []
        try:
            queue()
        finally:
            self._recording = None
        order = nx.DiGraph()
        order.add_nodes_from(range(len(self._marked)))
        order.add_edges_from((mark, own) for own, (marks, _) in enumerate(self._marked) for mark in marks)
        latest_first = nx.lexicographical_topological_sort(order, operator.neg)
        return [work for own in latest_first for work in graph[self._marked[own][1]]] or graph

    def record_after(self, marks: Sequence[Any], queue: Callable[[], None]) -> Any:
        assert self._recording is not None
        start = len(self._recording)
        queue()
        self._marked.append((marks, slice(start, len(self._recording))))
        return len(self._marked) - 1

    def replay(self, graph: Any) -> None:
        for work in graph:
            work()

    def forget(self, graph: Any) -> None:
        graph.clear()

    def seconds(self, queue: Callable[[], None]) -> float:
        start = time.perf_counter()
        queue()
        return time.perf_counter() - start

    def _queue(self, work: Callable[[], None]) -> None:
        if self._recording is None:
            work()
        else:
            self._recording.append(work)

    def _run(self, kernel: _Loaded, blocks: int, threads: int, words: np.ndarray, bounds: np.ndarray) -> None:
        name, address, unit = kernel
        for position, (pointer, nbytes) in enumerate(zip(words.tolist(), bounds.tolist(), strict=False)):
            if self._find(pointer, nbytes) is None:
                raise _fault(name, f"the {nbytes} bytes of buffer {position} are not all allocated")
        if self._counted is None:
            arguments = words.tobytes(), words.size, bounds.tobytes(), bounds.size
            with engine_lock:
                complaint = self._launch(address, blocks, threads, *arguments)
            complaint = complaint and complaint.decode()
        else:
            if name not in self._counting_kernels:
                self._counting_kernels |= self._surveyor.build.kernels(unit)
            grid = self._counting_kernels[name], blocks, threads
            complaint, counts, journals = self._surveyor.launch(*grid, words, bounds, blocks)
            self._counted.append(CountedLaunch(name, counts, [each.touched_bytes for each in journals]))
        if complaint:
            raise _fault(name, complaint)

    @functools.cached_property
    def _surveyor(self) -> Surveyor:
        return Surveyor(self._build.compiler, self._build.cache)

    def _find(self, pointer: int, nbytes: int) -> int | None:
        """The address of the block that holds all of a range."""
        place = bisect.bisect_right(self._starts, pointer)
        start = self._starts[place - 1]
        return start if place and 0 <= nbytes <= start + self._blocks[start].size - pointer else None

    def _bytes(self, pointer: int, nbytes: int) -> np.ndarray:
        start = self._find(pointer, nbytes)
        if start is None:
            raise KernelFault(
                f"A copy of {nbytes} bytes at {pointer:#x} leaves the memory that is allocated."
            )
        return self._blocks[start][pointer - start :][:nbytes]


def _fault(kernel: str, complaint: str) -> KernelFault:
    return KernelFault(
        f"Kernel {kernel} would fail on a GPU: {complaint}.\n"
        "Fix: please report this as graphc's bug; GRAPHC_FLAGS=device=cpu avoids it."
    )
