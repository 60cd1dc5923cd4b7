"""The GPU runtime's `Driver`, on one in-order OpenCL queue.

OpenCL has buffers and no addresses. So an address here is a buffer's number, with an offset in its low bits,
and a kernel is given the two apart. Sub-buffers would need an alignment that the arena does not have.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..cache import Cache
from ..gpu.driver import DriverError, Prepared
from ..plan import Formats, Operation, Source, unit_text
from ..units import units_in_turn
from .building import Builder
from .limits import card_of

_OFFSET_BITS = 40
_ZERO_BYTES = 1 << 18
_LAUNCHES_AHEAD = 2048  # A queue has no bound of its own, so a loop that never waits would fill the memory.


@dataclass(slots=True, eq=False)
class _Kernel:
    handle: Any
    words: list[int] = field(default_factory=list)  # Its arguments, which last until they are set again.


class OpenClDriver:
    name = "pyopencl"
    stream: int | None = None

    def __init__(self, device: Any, number: int, cache: Cache) -> None:
        import pyopencl

        self._cl = pyopencl
        self.card = card_of(device, number)
        self.largest_allocation: int = min(device.max_mem_alloc_size, 1 << _OFFSET_BITS)
        self.versions = {"platform": device.platform.version, "driver": device.driver_version}
        self._buffers: dict[int, Any] = {}
        self._spare_numbers: list[int] = []
        self._held_bytes = 0
        self._kernels: list[_Kernel] = []
        self._recording: list[Callable[[], None]] | None = None
        self._transfers: list[Any] = []  # PyOpenCL waits for a transfer when its event is dropped.
        self._launches = 0
        self._milestone: Any = None
        # The process's end releases everything. Destructors must not try: they might run in a forked child.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        with self._errors_explained():
            self.context = pyopencl.Context([device])
            self.queue = pyopencl.CommandQueue(self.context)
            self._builder = Builder(self.context, cache)
            flags = pyopencl.mem_flags.READ_ONLY | pyopencl.mem_flags.COPY_HOST_PTR
            self._zeros = pyopencl.Buffer(self.context, flags, hostbuf=np.zeros(_ZERO_BYTES, np.uint8))

    def push(self) -> None:
        pass

    def pop(self) -> None:
        with self._errors_explained():
            self.queue.flush()  # Until then a driver need not start.

    def allocate(self, nbytes: int) -> int:
        if nbytes > self.free_bytes():  # A driver might accept it, and page or fail later.
            raise MemoryError
        with self._errors_explained():
            buffer = self._cl.Buffer(self.context, self._cl.mem_flags.READ_WRITE, nbytes)
            # Drivers find the memory at its first use, which must not be in the middle of a call.
            self._cl.enqueue_copy(self.queue, buffer, self._zeros, byte_count=1).wait()
        number = self._spare_numbers.pop() if self._spare_numbers else len(self._buffers) + 1
        self._buffers[number] = buffer
        self._held_bytes += nbytes
        return number << _OFFSET_BITS

    def free(self, pointer: int) -> None:
        number = pointer >> _OFFSET_BITS
        self._spare_numbers.append(number)
        for kernel in self._kernels:  # The number will stand for another buffer.
            kernel.words = []
        with self._errors_explained():
            self._held_bytes -= self._buffers[number].size
            self._buffers.pop(number).release()

    def free_bytes(self) -> int:
        """OpenCL does not say what other programs hold."""
        return self.card.memory_bytes - self._held_bytes

    def discard(self, pointer: int, nbytes: int) -> None:
        pass

    def owns(self, pointer: int) -> bool:
        return False

    def pinned(self, nbytes: int) -> np.ndarray:
        return np.empty(nbytes, np.uint8)

    def upload(self, pointer: int, pinned: np.ndarray) -> None:
        buffer, offset = self._locate(pointer)
        self._transfer(buffer, pinned, dst_offset=offset, is_blocking=False)

    def download(self, pinned: np.ndarray, pointer: int) -> None:
        buffer, offset = self._locate(pointer)
        self._transfer(pinned, buffer, src_offset=offset, is_blocking=False)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        (to, to_offset), (origin, offset) = self._locate(destination), self._locate(source)
        self._transfer(to, origin, byte_count=nbytes, src_offset=offset, dst_offset=to_offset)

    def zero(self, pointer: int, nbytes: int) -> None:
        self._submit(functools.partial(self._fill, pointer, nbytes))

    def load(self, sources: Sequence[Source]) -> dict[str, Any]:
        kernels = {}
        for unit in units_in_turn(sources):
            with self._errors_explained():
                built = self._builder.kernels(unit_text(unit))
            kernels.update({name: _Kernel(handle) for name, handle in built.items()})
        self._kernels += kernels.values()
        return kernels

    def launch(self, kernel: Any, blocks: int, threads: int, words: np.ndarray, bounds: np.ndarray) -> None:
        self._submit(functools.partial(self._run, kernel, blocks, threads, words.tolist(), bounds.size))

    def prepare(self, operation: Operation, formats: Formats, workspace_bytes: int) -> Prepared:
        raise TypeError("This plan calls cuBLAS or cuDNN, which an OpenCL device does not have.")

    def record(self, queue: Callable[[], None]) -> Any:
        """OpenCL 1.2 has no graphs. A list still saves the walk through the plan."""
        graph = self._recording = []
        try:
            queue()
        finally:
            self._recording = None
        return graph

    def record_after(self, marks: Sequence[Any], queue: Callable[[], None]) -> Any:
        queue()

    def replay(self, graph: Any) -> None:
        with self._errors_explained():
            for work in graph:
                work()

    def forget(self, graph: Any) -> None:
        graph.clear()

    def seconds(self, queue: Callable[[], None]) -> float:
        self.wait()
        start = time.perf_counter()
        queue()
        self.wait()
        return time.perf_counter() - start

    def wait(self) -> None:
        with self._errors_explained():
            self.queue.finish()
            while self._transfers:
                self._transfers.pop().wait()  # Only an event tells of a command that failed as it ran.

    def wait_for(self, stream: int | None) -> None:
        pass

    @contextlib.contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except self._cl.MemoryError as error:
            raise MemoryError(
                f"{self.card.name} is out of memory: {error}.\n"
                "Fix: use smaller batches, or stop other programs that use this device."
            ) from None
        except self._cl.Error as error:
            raise DriverError(str(error), "OpenCL") from None

    def _locate(self, pointer: int) -> tuple[Any, int]:
        number, offset = divmod(pointer, 1 << _OFFSET_BITS)
        return self._buffers[number], offset

    def _transfer(self, destination: Any, source: Any, **options: int) -> None:
        with self._errors_explained():
            self._transfers.append(self._cl.enqueue_copy(self.queue, destination, source, **options))

    def _submit(self, work: Callable[[], None]) -> None:
        if self._recording is None:
            self.replay([work])
        else:
            self._recording.append(work)

    def _fill(self, pointer: int, nbytes: int) -> None:
        """Copy zeros, since clEnqueueFillBuffer is reported not to work in Apple's driver."""
        buffer, offset = self._locate(pointer)
        for start in range(0, nbytes, _ZERO_BYTES):
            count = min(nbytes - start, _ZERO_BYTES)
            self._cl.enqueue_copy(
                self.queue, buffer, self._zeros, byte_count=count, dst_offset=offset + start
            )

    def _run(self, kernel: _Kernel, blocks: int, threads: int, words: list[int], buffers: int) -> None:
        if words != kernel.words:
            self._set_arguments(kernel, words, buffers)
        event = self._cl.enqueue_nd_range_kernel(self.queue, kernel.handle, (blocks * threads,), (threads,))
        self._launches += 1
        if self._launches % _LAUNCHES_AHEAD == 0:
            earlier, self._milestone = self._milestone, event
            if earlier is not None:
                earlier.wait()

    def _set_arguments(self, kernel: _Kernel, words: list[int], buffers: int) -> None:
        previous, kernel.words = kernel.words, []  # In case of an interruption.
        for place, word in enumerate(words):
            if previous and previous[place] == word:
                continue
            if place < buffers:
                buffer, offset = self._locate(word)
                kernel.handle.set_arg(2 * place, buffer)
                kernel.handle.set_arg(2 * place + 1, np.int64(offset))
            else:
                kernel.handle.set_arg(buffers + place, np.int64(word))
        kernel.words = words
