"""All-reduces from card to card, by NCCL. MPI only introduces the ranks, and keeps them in step."""

from __future__ import annotations

import ctypes
import enum

from ..gpu.memory import GpuArray, Memory
from ..gpu.routes import Route, ThroughHost, Wait
from ..job import Job
from .interfaces import Interface, locations
from .libcuda import LibCuda, SideStream


class Constant(enum.IntEnum):
    NCCL_UNIQUE_ID_BYTES = 128
    ncclSum = 0
    ncclFloat32 = 7
    ncclFloat64 = 8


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
        "ncclCommDestroy": "ncclResult_t: ncclComm_t",
    },
    {"ncclUniqueId": UniqueId},
)
_FILE = "libnccl.so.2"
_TYPES = {"float32": Constant.ncclFloat32, "float64": Constant.ncclFloat64}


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

    def unique_id(self) -> bytes:
        made = UniqueId()
        self.call("ncclGetUniqueId", ctypes.byref(made))
        return bytes(made)

    def call(self, function: str, *arguments: object) -> None:
        if status := self._functions[function](*arguments):
            texts = self._functions["ncclGetErrorString"](status), self._functions["ncclGetLastError"](None)
            cause = ": ".join(text.decode(errors="replace").strip() for text in texts if text)
            raise NcclError(
                f"NCCL reported an error: {function} failed: {cause}.\n"
                "Fix: give each rank a card of its own, and see what NCCL_DEBUG=INFO prints; or set "
                "GRAPHC_FLAGS=gpu_libraries=False, so that MPI does this work through the host."
            )


def find_nccl(wanted: bool) -> Nccl | str:
    """The library, or why it is not to be used."""
    if not wanted:
        return "gpu_libraries is False"
    causes = []
    for path in locations("nvidia/nccl/lib", _FILE):
        try:
            return Nccl(path)
        except (OSError, AttributeError, NcclError) as error:
            if path != _FILE or not isinstance(error, OSError):  # The system need not have one.
                causes.append(f"NCCL does not load: {error}")
    return causes[0] if causes else "NCCL is not installed: install graphc with its extra [nccl]"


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

        def close() -> None:
            with self._memory as memory:
                memory.wait()
                communicator.close()

        ranks.cleanups.append(close)
        return communicator


def find_route(library: LibCuda, wanted: bool, memory: Memory) -> Route:
    found = find_nccl(wanted)
    return ThroughHost(memory, found) if isinstance(found, str) else NcclRoute(found, library, memory)
