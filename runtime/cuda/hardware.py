"""The two ways to drive a real card: PyCUDA, and NVIDIA's cuda-bindings."""

from __future__ import annotations

import abc
import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..cache import Cache
from ..gpu.driver import Card, DriverError, Prepared
from ..gpu.refusals import GRAPHS, Refusal
from ..plan import Formats, MatrixProduct, Operation, Source
from .libcuda import Constant, LibCuda, StreamTools
from .libraries import Libraries
from .nvrtc import Nvrtc, dotted

_NON_BLOCKING = 1  # Stream 0 neither waits for our stream nor holds it up.
_PARAMETER_POINTER, _PARAMETER_SIZE, _PARAMETER_END = 1, 2, 0
_PREPARED_CALLS = 1024
_WORKSPACE_SHARE = 16  # cuDNN may have this fraction of the card, if the plan's workspace is too small.


def _graph_refusal(error: Exception) -> Refusal:
    cause = error.failure if isinstance(error, DriverError) else str(error).splitlines()[0]
    return Refusal(GRAPHS, cause.removesuffix("."))


class HardwareDriver(abc.ABC):
    """What the two share. Both use the card's primary context, as other libraries do."""

    stream: int | None

    def __init__(
        self, library: LibCuda, card: Card, nvrtc: Nvrtc, libraries: Libraries, cache: Cache
    ) -> None:
        self.card = card._replace(target=replace(card.target, libraries=tuple(libraries.versions)))
        self.versions = {
            "driver": dotted(library.version),
            "NVRTC": dotted(nvrtc.version),
        } | libraries.versions
        self.largest_allocation = card.memory_bytes
        self._libraries = libraries
        self._prepared = functools.lru_cache(_PREPARED_CALLS)(self._prepare)
        self._library, self._nvrtc, self._cache = library, nvrtc, cache
        self._modules: dict[bytes, Any] = {}
        # The process's end releases everything. PyCUDA's destructors must not try: they would run on
        # whichever thread exits, or in a forked child, and before a user's own exit handlers were done.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._connect()
        self._tools = StreamTools(library, self.stream)

    def load(self, sources: Sequence[Source]) -> dict[str, Any]:
        kernels = {}
        for name, compiled in self._nvrtc.compile(
            sources, self.card.target.architecture, self._cache
        ).items():
            if compiled.image not in self._modules:
                self._modules[compiled.image] = self._load_module(compiled.image)
            kernels[name] = self._function(self._modules[compiled.image], name)
        return kernels

    def discard(self, pointer: int, nbytes: int) -> None:
        return

    def owns(self, pointer: int) -> bool:
        return self._library.card_of(pointer) == self.card.number

    def wait_for(self, stream: int | None) -> None:
        self._library.wait_for(stream)

    def prepare(self, operation: Operation, formats: Formats, workspace_bytes: int) -> Prepared:
        return self._prepared(operation, formats, workspace_bytes)

    def record(self, queue: Callable[[], None]) -> Any:
        try:
            return self._tools.record(queue)
        except (DriverError, MemoryError, Refusal) as error:
            raise _graph_refusal(error) from None

    def record_after(self, marks: Sequence[Any], queue: Callable[[], None]) -> Any:
        return self._tools.record_after(marks, queue)

    def replay(self, graph: Any) -> None:
        try:
            self._tools.replay(graph)
        except (DriverError, MemoryError) as error:
            raise _graph_refusal(error) from None

    def forget(self, graph: Any) -> None:
        self._tools.forget(graph)

    def seconds(self, queue: Callable[[], None]) -> float:
        return self._tools.seconds(queue)

    def _prepare(self, operation: Operation, formats: Formats, workspace_bytes: int) -> Prepared:
        cublas, cudnn = self._libraries.cublas, self._libraries.cudnn
        if isinstance(operation, MatrixProduct):
            assert cublas
            return cublas.prepare(self.stream, operation, formats, workspace_bytes)
        assert cudnn
        prepared = cudnn.prepare(self.stream, operation, formats, workspace_bytes)
        if prepared.workspace_bytes > max(workspace_bytes, self.card.memory_bytes // _WORKSPACE_SHARE):
            raise Refusal(cudnn.name, f"it wants a workspace of {prepared.workspace_bytes >> 20} MiB")
        return prepared

    @abc.abstractmethod
    def _connect(self) -> None: ...

    @abc.abstractmethod
    def _load_module(self, image: bytes) -> Any: ...

    @abc.abstractmethod
    def _function(self, module: Any, name: str) -> Any: ...


class PyCudaDriver(HardwareDriver):
    name = "pycuda"

    def _connect(self) -> None:
        import pycuda.driver

        self._cuda = cuda = pycuda.driver
        self._allocations: dict[int, Any] = {}
        self._pinned: list[np.ndarray] = []  # Held so that they are never freed.
        self._call(cuda.init)
        self._context = self._call(cuda.Device(self.card.number).retain_primary_context)
        self.push()
        try:
            self._stream = self._call(cuda.Stream, _NON_BLOCKING)
        finally:
            self.pop()
        self.stream = self._stream.handle

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except self._cuda.MemoryError as error:
            raise MemoryError(str(error)) from None
        except self._cuda.Error as error:
            raise DriverError(str(error)) from None

    def push(self) -> None:
        self._call(self._context.push)

    def pop(self) -> None:
        self._call(self._context.pop)

    def allocate(self, nbytes: int) -> int:
        allocation = self._call(self._cuda.mem_alloc, nbytes)
        self._allocations[int(allocation)] = allocation
        return int(allocation)

    def free(self, pointer: int) -> None:
        self._call(self._allocations.pop(pointer).free)

    def free_bytes(self) -> int:
        return int(self._call(self._cuda.mem_get_info)[0])

    def pinned(self, nbytes: int) -> np.ndarray:
        array: np.ndarray = self._call(self._cuda.pagelocked_empty, nbytes, np.uint8)
        self._pinned.append(array)
        return array

    def upload(self, pointer: int, pinned: np.ndarray) -> None:
        self._call(self._cuda.memcpy_htod_async, pointer, pinned, self._stream)

    def download(self, pinned: np.ndarray, pointer: int) -> None:
        self._call(self._cuda.memcpy_dtoh_async, pinned, pointer, self._stream)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        self._call(self._cuda.memcpy_dtod_async, destination, source, nbytes, self._stream)

    def zero(self, pointer: int, nbytes: int) -> None:
        self._call(self._cuda.memset_d8_async, pointer, 0, nbytes, self._stream)

    def _load_module(self, image: bytes) -> Any:
        return self._call(self._cuda.module_from_buffer, image)

    def _function(self, module: Any, name: str) -> Any:
        # The public ways to launch pack the parameters again, at five to ten times the cost.
        return self._call(module.get_function, name)._launch_kernel

    def launch(self, kernel: Any, blocks: int, threads: int, words: np.ndarray, bounds: np.ndarray) -> None:
        self._call(kernel, (blocks,), (threads,), words, 0, self._stream)

    def wait(self) -> None:
        self._call(self._stream.synchronize)


class BindingsDriver(HardwareDriver):
    name = "cuda-bindings"

    def _connect(self) -> None:
        from cuda.bindings import driver

        self._cuda = cuda = driver
        self._call(cuda.cuInit, 0)
        device = self._call(cuda.cuDeviceGet, self.card.number)
        self._context = self._call(cuda.cuDevicePrimaryCtxRetain, device)
        self.push()
        try:
            self._stream = self._call(cuda.cuStreamCreate, _NON_BLOCKING)
        finally:
            self.pop()
        self.stream = int(self._stream)
        # cuLaunchKernel's `extra` list, which names a packed buffer of parameters and its size.
        self._size = ctypes.c_size_t()
        size_at = ctypes.addressof(self._size)
        self._extra = (ctypes.c_size_t * 5)(_PARAMETER_POINTER, 0, _PARAMETER_SIZE, size_at, _PARAMETER_END)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The first result after the status, if there is one."""
        status, *results = function(*arguments)
        if status:
            failure = f"{function.__name__} failed: {self._library.explain(int(status))}"
            is_full = status == Constant.CUDA_ERROR_OUT_OF_MEMORY
            raise MemoryError(failure) if is_full else DriverError(failure)
        return results[0] if results else None

    def push(self) -> None:
        self._call(self._cuda.cuCtxPushCurrent, self._context)

    def pop(self) -> None:
        self._call(self._cuda.cuCtxPopCurrent)

    def allocate(self, nbytes: int) -> int:
        return int(self._call(self._cuda.cuMemAlloc, nbytes))

    def free(self, pointer: int) -> None:
        self._call(self._cuda.cuMemFree, pointer)

    def free_bytes(self) -> int:
        return int(self._call(self._cuda.cuMemGetInfo))

    def pinned(self, nbytes: int) -> np.ndarray:
        address = self._call(self._cuda.cuMemHostAlloc, nbytes, 0)
        return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(int(address)))

    def upload(self, pointer: int, pinned: np.ndarray) -> None:
        self._call(self._cuda.cuMemcpyHtoDAsync, pointer, pinned, pinned.nbytes, self._stream)

    def download(self, pinned: np.ndarray, pointer: int) -> None:
        self._call(self._cuda.cuMemcpyDtoHAsync, pinned, pointer, pinned.nbytes, self._stream)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        self._call(self._cuda.cuMemcpyDtoDAsync, destination, source, nbytes, self._stream)

    def zero(self, pointer: int, nbytes: int) -> None:
        self._call(self._cuda.cuMemsetD8Async, pointer, 0, nbytes, self._stream)

    def _load_module(self, image: bytes) -> Any:
        return self._call(self._cuda.cuModuleLoadData, image)

    def _function(self, module: Any, name: str) -> Any:
        function = self._call(self._cuda.cuModuleGetFunction, module, name.encode())
        return functools.partial(self._call, self._cuda.cuLaunchKernel, function)

    def launch(self, kernel: Any, blocks: int, threads: int, words: np.ndarray, bounds: np.ndarray) -> None:
        self._extra[1] = ctypes.addressof(ctypes.c_char.from_buffer(words.data))  # `words.ctypes` is slow.
        self._size.value = words.nbytes
        kernel(blocks, 1, 1, threads, 1, 1, 0, self._stream, 0, ctypes.addressof(self._extra))

    def wait(self) -> None:
        self._call(self._cuda.cuStreamSynchronize, self._stream)
