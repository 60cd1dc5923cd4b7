"""All-reduces from card to card, by NCCL. MPI only introduces the ranks, and keeps them in step."""

from __future__ import annotations

import ctypes
import enum
import mmap
import re
import threading
from typing import Any, cast

from ..gpu.memory import GpuArray, Memory
from ..gpu.routes import Route, ThroughHost, Wait
from ..job import Job
from .interfaces import Interface, locations
from .libcuda import LibCuda, SideStream
from .libraries import TURING


class Constant(enum.IntEnum):
    NCCL_UNIQUE_ID_BYTES = 128
    ncclSum = 0
    ncclFloat32 = 7
    ncclFloat64 = 8
    ncclInProgress = 7


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_uint8 * Constant.NCCL_UNIQUE_ID_BYTES),)  # Raw bytes, and no string.


INTERFACE = Interface(
    "nccl.h",
    Constant,
    {
        "ncclGetVersion": "ncclResult_t: int *",
        "ncclGetErrorString": "const char *: ncclResult_t",
        "ncclGetLastError": "const char *: ncclComm_t",
        "ncclGetUniqueId": "ncclResult_t: ncclUniqueId *",
        "ncclCommInitRank": "ncclResult_t: ncclComm_t *, int, ncclUniqueId, int",
        "ncclAllReduce": "ncclResult_t: const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, "
        "ncclComm_t, cudaStream_t",
        "ncclCommGetAsyncError": "ncclResult_t: ncclComm_t, ncclResult_t *",
        "ncclCommDestroy": "ncclResult_t: ncclComm_t",
    },
    {"ncclUniqueId": UniqueId},
)
_FILE = "libnccl.so.2"
_TYPES = {"float32": Constant.ncclFloat32, "float64": Constant.ncclFloat64}
_WHEELS = {13: "install graphc with its extra [nccl]", 12: "run `pip install nvidia-nccl-cu12`"}
_POLL_SECONDS = 1


class NcclError(RuntimeError):
    """NCCL reported a failure."""


class Nccl:
    """Loading it touches no card."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._functions = INTERFACE.bind(ctypes.CDLL(path))
        number = ctypes.c_int()
        self.call("ncclGetVersion", ctypes.byref(number))
        self.version = f"{number.value // 10000}.{number.value // 100 % 100}"
        self.cuda = _built_for(self._functions["ncclGetVersion"])

    def unique_id(self) -> bytes:
        made = UniqueId()
        self.call("ncclGetUniqueId", ctypes.byref(made))
        return bytes(made)

    def call(self, function: str, *arguments: object) -> None:
        if status := self._functions[function](*arguments):
            raise NcclError(
                f"NCCL reported an error: {function} failed: {self.explain(status)}.\n"
                "Fix: give each rank a card of its own, and see what NCCL_DEBUG=INFO prints; or set "
                "GRAPHC_FLAGS=gpu_libraries=False, so that MPI does this work through the host."
            )

    def explain(self, status: int) -> str:
        texts = self._functions["ncclGetErrorString"](status), self._functions["ncclGetLastError"](None)
        return ": ".join(text.decode(errors="replace").strip() for text in texts if text)


def _built_for(function: object) -> int | None:
    """Read CUDA's major version from the banner of a function's library, since no call gives it."""
    found = (ctypes.c_char_p * 4)()  # A Dl_info, which starts with the file's path.
    ctypes.CDLL(None).dladdr(function, found)
    with (
        open(cast(bytes, found[0]), "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents,
    ):
        banner = re.search(rb"NCCL version [\w.]+\+cuda(\d+)", contents)
        return int(banner[1]) if banner else None


def find_nccl(wanted: bool, cuda: int = max(_WHEELS)) -> Nccl | str:
    """Return the library, or why it is not to be used. `cuda` is the newest that the driver and card run."""
    if not wanted:
        return "gpu_libraries is False"
    causes, fix = [], _WHEELS.get(cuda, "upgrade the NVIDIA driver")
    for path in locations("nvidia/nccl/lib", _FILE):
        try:
            nccl = Nccl(path)
        except (OSError, AttributeError, NcclError) as error:
            if path != _FILE or not isinstance(error, OSError):  # The system need not have one.
                causes.append(f"NCCL does not load: {error}")
            continue
        if (nccl.cuda or 0) <= cuda:
            return nccl
        causes.append(
            f"{path} is for CUDA {nccl.cuda}, but this GPU runs only {cuda}: uninstall it, and {fix}"
        )
    return causes[0] if causes else f"NCCL is not installed: {fix}"


class Communicator:
    """One rank's end. Every method needs the card's context to be current; making one waits for all ranks."""

    def __init__(self, nccl: Nccl, side: SideStream, unique_id: bytes, rank: int, size: int) -> None:
        self._nccl, self._side, self._handle = nccl, side, ctypes.c_void_p()
        identity = UniqueId.from_buffer_copy(unique_id)
        nccl.call("ncclCommInitRank", ctypes.byref(self._handle), size, identity, rank)

    def start(self, bucket: GpuArray) -> Wait:
        def queue(stream: ctypes.c_void_p) -> None:
            operands = bucket.pointer, bucket.pointer, bucket.shape[0], _TYPES[bucket.dtype.name]
            self._nccl.call("ncclAllReduce", *operands, Constant.ncclSum, self._handle, stream)

        return self._side.fork(queue)

    def failure(self) -> str | None:
        """Say what has gone wrong with work that is queued, if anything has. Any thread may ask."""
        status = ctypes.c_int()
        self._nccl.call("ncclCommGetAsyncError", self._handle, ctypes.byref(status))
        return self._nccl.explain(status.value) if status.value not in (0, Constant.ncclInProgress) else None

    def close(self) -> None:
        self._nccl.call("ncclCommDestroy", self._handle)


class NcclRoute:
    """It connects at the first all-reduce, since a rank may open its card and compute by itself."""

    detour = None

    def __init__(self, nccl: Nccl, library: LibCuda, memory: Memory) -> None:
        self._nccl, self._library, self._memory = nccl, library, memory
        self._communicator: Communicator | None = None

    def start(self, ranks: Job, bucket: GpuArray, activity: str) -> Wait:
        # The hosts run ahead of their cards, so this holds up no card.
        ranks.agree(f"{activity} by NCCL")
        self._communicator = self._communicator or self._connect(ranks)
        return self._communicator.start(bucket)

    def _connect(self, ranks: Job) -> Communicator:
        unique_id = ranks.gather(None if ranks.rank else self._nccl.unique_id(), "is starting NCCL")[0]
        side = SideStream(self._library, self._memory.driver.stream)
        communicator = Communicator(self._nccl, side, unique_id, ranks.rank, ranks.size)

        closing = threading.Event()

        def watch() -> None:
            """After a fault in the network, an all-reduce never ends, and nor would a wait for the card."""
            while not closing.wait(_POLL_SECONDS):
                if failure := communicator.failure():
                    ranks.abort(f"cannot finish an all-reduce (NCCL reported: {failure})")

        def close() -> None:
            with self._memory as memory:
                memory.wait()
                closing.set()
                watchdog.join()
                communicator.close()

        watchdog = threading.Thread(target=watch, name="NCCL watchdog", daemon=True)
        watchdog.start()
        ranks.cleanups.append(close)
        return communicator


def newest_cuda(library: LibCuda, architecture: int) -> int:
    """Return the last major version of CUDA, among those with wheels, that a driver and a card both run."""
    return min(library.version[0], max(_WHEELS) if architecture >= TURING else 12)


def describe_nccl(wanted: bool, cuda: int) -> dict[str, Any]:
    found = find_nccl(wanted, cuda)
    if isinstance(found, str):
        return {"version": None, "path": None, "cuda": None, "absence": found}
    return {"version": found.version, "path": found.path, "cuda": found.cuda, "absence": None}


def find_route(library: LibCuda, wanted: bool, memory: Memory) -> Route:
    found = find_nccl(wanted, newest_cuda(library, memory.driver.card.target.architecture))
    return ThroughHost(memory, found) if isinstance(found, str) else NcclRoute(found, library, memory)
