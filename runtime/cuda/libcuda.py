"""Calls made straight to NVIDIA's driver: questions, which then need no package, and what PyCUDA lacks."""

from __future__ import annotations

import ctypes
import enum
import gc
import os
from collections.abc import Callable, Sequence

from ..gpu.driver import Card, DeviceUnavailable, DriverError, forked_error
from ..target import GpuTarget
from .interfaces import Interface


class Constant(enum.IntEnum):
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_STUB_LIBRARY = 34
    CUDA_ERROR_NO_DEVICE = 100
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1
    CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X = 5
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 8
    CU_DEVICE_ATTRIBUTE_WARP_SIZE = 10
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1
    CU_STREAM_SET_CAPTURE_DEPENDENCIES = 1
    CU_EVENT_DEFAULT = 0
    CU_EVENT_DISABLE_TIMING = 2
    CU_EVENT_WAIT_DEFAULT = 0
    CU_STREAM_NON_BLOCKING = 1


# For graphs, timing, shortcuts and a second stream. An old driver may lack them, so they are bound only once
# a card has proved usable.
INTERFACE = Interface(
    "cuda.h",
    Constant,
    {
        "cuStreamBeginCapture_v2": "CUresult: CUstream, CUstreamCaptureMode",
        "cuStreamEndCapture": "CUresult: CUstream, CUgraph *",
        "cuStreamUpdateCaptureDependencies": "CUresult: CUstream, CUgraphNode *, size_t, unsigned",
        "cuStreamGetCaptureInfo_v2": "CUresult: CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *, "
        "const CUgraphNode **, size_t *",
        "cuGraphInstantiateWithFlags": "CUresult: CUgraphExec *, CUgraph, unsigned long long",
        "cuGraphLaunch": "CUresult: CUgraphExec, CUstream",
        "cuGraphDestroy": "CUresult: CUgraph",
        "cuGraphExecDestroy": "CUresult: CUgraphExec",
        "cuEventCreate": "CUresult: CUevent *, unsigned",
        "cuEventRecord": "CUresult: CUevent, CUstream",
        "cuEventSynchronize": "CUresult: CUevent",
        "cuEventElapsedTime": "CUresult: float *, CUevent, CUevent",
        "cuCtxGetCurrent": "CUresult: CUcontext *",
        "cuCtxPushCurrent_v2": "CUresult: CUcontext",
        "cuCtxPopCurrent_v2": "CUresult: CUcontext *",
        "cuMemcpyHtoDAsync_v2": "CUresult: CUdeviceptr, const void *, size_t, CUstream",
        "cuMemcpyDtoHAsync_v2": "CUresult: void *, CUdeviceptr, size_t, CUstream",
        "cuStreamSynchronize": "CUresult: CUstream",
        "cuStreamCreate": "CUresult: CUstream *, unsigned",
        "cuStreamWaitEvent": "CUresult: CUstream, CUevent, unsigned",
    },
)
_WITHOUT_A_GPU = "use GRAPHC_FLAGS=device=cpu, or device=cuda-sim to check the GPU's code without one"

_initialised_by: int | None = None


class LibCuda:
    def __init__(self) -> None:
        try:
            self.library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise DeviceUnavailable(
                f"No NVIDIA driver was found ({error}).\n"
                f"Fix: install it (in a container, pass `--gpus all`); or {_WITHOUT_A_GPU}."
            ) from None
        number = ctypes.c_int()
        self.library.cuDriverGetVersion(ctypes.byref(number))
        self.version = (number.value // 1000, number.value % 1000 // 10)  # The newest CUDA that it runs.

    def cards(self) -> list[Card]:
        self._initialise()
        return [self._card(number) for number in range(self._integer("cuDeviceGetCount"))]

    def card_of(self, pointer: int) -> int | None:
        number = ctypes.c_int()
        query, attribute = self.library.cuPointerGetAttribute, Constant.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return None if query(ctypes.byref(number), attribute, ctypes.c_uint64(pointer)) else number.value

    def wait_for(self, stream: int | None) -> None:
        if stream is None:
            self._call("cuCtxSynchronize")
        else:
            self._call("cuStreamSynchronize", ctypes.c_void_p(stream))

    def explain(self, status: int) -> str:
        text = ctypes.c_char_p()
        self.library.cuGetErrorString(status, ctypes.byref(text))
        return f"{(text.value or b'unknown error').decode()} (CUDA error {status})"

    def _initialise(self) -> None:
        global _initialised_by
        if _initialised_by not in (None, os.getpid()):
            raise forked_error()
        status = self.library.cuInit(0)
        if status == Constant.CUDA_ERROR_NO_DEVICE:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            fix = "check that `nvidia-smi` lists one"
            if visible is not None:
                fix = f"unset CUDA_VISIBLE_DEVICES, which is {visible!r}"
            raise DeviceUnavailable(f"The NVIDIA driver finds no GPU.\nFix: {fix}; or {_WITHOUT_A_GPU}.")
        if status == Constant.CUDA_ERROR_STUB_LIBRARY:
            raise DeviceUnavailable(
                "The libcuda.so.1 that was found is the toolkit's stub, not a driver.\n"
                "Fix: take the `stubs` folder out of LD_LIBRARY_PATH, and install NVIDIA's driver."
            )
        if status:
            raise DeviceUnavailable(
                f"The NVIDIA driver cannot start: {self.explain(status)}.\n"
                "Fix: check that `nvidia-smi` works; a driver that was just upgraded needs a reboot."
            )
        _initialised_by = os.getpid()

    def _card(self, number: int) -> Card:
        device = self._integer("cuDeviceGet", number)
        name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
        self._call("cuDeviceGetName", name, len(name), device)
        self._call("cuDeviceTotalMem_v2", ctypes.byref(memory), device)

        def limit(attribute: int) -> int:
            return self._integer("cuDeviceGetAttribute", attribute, device)

        target = GpuTarget(
            architecture=10 * limit(Constant.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
            + limit(Constant.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            multiprocessors=limit(Constant.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            warp_size=limit(Constant.CU_DEVICE_ATTRIBUTE_WARP_SIZE),
            max_threads=limit(Constant.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
            max_blocks=limit(Constant.CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X),
            shared_bytes=limit(Constant.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
        )
        return Card(number, name.value.decode(), memory.value, target)

    def _integer(self, function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        self._call(function, ctypes.byref(answer), *arguments)
        return answer.value

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self.library, function)(*arguments):
            raise DriverError(f"{function} failed: {self.explain(status)}")


class _OnStream:
    """The stream's context must be current."""

    def __init__(self, library: LibCuda, stream: int | None) -> None:
        self._explain, self._stream = library.explain, stream
        self._functions = INTERFACE.bind(library.library)
        self._events: list[ctypes.c_void_p] = []

    def _create(self, function: str, flags: int) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self._call(function, ctypes.byref(handle), flags)
        return handle

    def _call(self, function: str, *arguments: object) -> None:
        self._check(function, self._functions[function](*arguments))

    def _check(self, function: str, status: int) -> None:
        if status == Constant.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError(
                f"The GPU is out of memory in {function}.\n"
                "Fix: use smaller batches, or stop other programs that use this card."
            )
        if status:
            raise DriverError(f"{function} failed: {self._explain(status)}")


class StreamTools(_OnStream):
    """Graphs and timing, as `Driver` describes them."""

    def record(self, queue: Callable[[], None]) -> ctypes.c_void_p:
        graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
        was_collecting = gc.isenabled()
        gc.disable()  # A destructor of another library's might free memory, which would spoil the capture.
        try:
            try:
                # The default mode would forbid other threads to allocate meanwhile.
                self._call(
                    "cuStreamBeginCapture_v2", self._stream, Constant.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
                )
                queue()
            finally:  # Whatever went wrong, the stream is of no use until the capture has ended.
                status = self._functions["cuStreamEndCapture"](self._stream, ctypes.byref(graph))
            self._check("cuStreamEndCapture", status)
            self._call("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, 0)
        finally:
            if was_collecting:
                gc.enable()
            if graph:
                self._functions["cuGraphDestroy"](graph)
        return executable

    def record_after(self, marks: Sequence[list[int]], queue: Callable[[], None]) -> list[int]:
        """A mark is the nodes of the graph that the stream's next launch would follow."""
        nodes = list({node for mark in marks for node in mark})
        given = (ctypes.c_void_p * len(nodes))(*nodes)
        setting = Constant.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        self._call("cuStreamUpdateCaptureDependencies", self._stream, given, len(nodes), setting)
        queue()
        status, ends, count = ctypes.c_int(), ctypes.POINTER(ctypes.c_void_p)(), ctypes.c_size_t()
        answers = ctypes.byref(status), None, None, ctypes.byref(ends), ctypes.byref(count)
        self._call("cuStreamGetCaptureInfo_v2", self._stream, *answers)
        return [ends[k] for k in range(count.value)]

    def replay(self, graph: ctypes.c_void_p) -> None:
        self._call("cuGraphLaunch", graph, self._stream)

    def forget(self, graph: ctypes.c_void_p) -> None:
        self._call("cuGraphExecDestroy", graph)

    def seconds(self, queue: Callable[[], None]) -> float:
        while len(self._events) < 2:
            self._events.append(self._create("cuEventCreate", Constant.CU_EVENT_DEFAULT))
        (start, end), milliseconds = self._events, ctypes.c_float()
        self._call("cuEventRecord", start, self._stream)
        queue()
        self._call("cuEventRecord", end, self._stream)
        self._call("cuEventSynchronize", end)
        self._call("cuEventElapsedTime", ctypes.byref(milliseconds), start, end)
        return milliseconds.value / 1000


class SideStream(_OnStream):
    """For work that runs beside the device's own stream."""

    def __init__(self, library: LibCuda, stream: int | None) -> None:
        super().__init__(library, stream)
        self._side = self._create("cuStreamCreate", Constant.CU_STREAM_NON_BLOCKING)

    def fork(self, queue: Callable[[ctypes.c_void_p], None]) -> Callable[[], None]:
        """What `queue` puts here follows the device's work so far. Calling the result joins the two again."""
        idle = self._events  # An event can be recorded again as soon as the wait for it has been queued.
        event = idle.pop() if idle else self._create("cuEventCreate", Constant.CU_EVENT_DISABLE_TIMING)
        self._call("cuEventRecord", event, self._stream)
        self._call("cuStreamWaitEvent", self._side, event, Constant.CU_EVENT_WAIT_DEFAULT)
        queue(self._side)
        self._call("cuEventRecord", event, self._side)

        def join() -> None:
            self._call("cuStreamWaitEvent", self._stream, event, Constant.CU_EVENT_WAIT_DEFAULT)
            idle.append(event)

        return join
