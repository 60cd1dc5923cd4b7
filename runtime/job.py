"""The processes of one MPI job, and what keeps them in step.

Collective calls that do not match hang, or mix up their data. So before each one the ranks hold a roll call,
in which each says what it is about to do. Leaving the program is such an activity too.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import sys
import threading
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any, NoReturn

import numpy as np

from . import system
from .launchers import MEMBER, launcher
from .plan import Site

_LEAVING = "has reached the end of its program"
_EAGER_SECONDS, _NAP_SECONDS = 0.1, 0.002  # A rank that has waited for long stops holding on to its core.
_LAST_WORDS_SECONDS = 0.5  # Launchers drop the output that they have not yet passed on when a job aborts.
_RANKS_LISTED = 4


class OutOfStep(RuntimeError):
    """The ranks are not all doing the same thing. The job cannot go on."""


@dataclass(eq=False)
class _RollCall:
    activity: str
    # Becomes the largest digest of an activity, minus the smallest, and whether any asks.
    extremes: np.ndarray
    request: Any


@dataclass(eq=False)
class Sum:
    """An array that is becoming the sum over all ranks. Nothing may touch it until `Job.finish`."""

    array: np.ndarray
    roll_call: _RollCall
    request: Any = None  # None until the ranks have agreed.


@functools.lru_cache(1024)
def _digest(activity: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(activity), digest_size=7).digest())


def ranks_text(ranks: list[int]) -> str:
    more = f" and {len(ranks) - _RANKS_LISTED} more" * (len(ranks) > _RANKS_LISTED)
    return "rank " + ", ".join(map(str, ranks[:_RANKS_LISTED])) + more


def _print_with_callers(error: BaseException) -> None:
    """As Python would, had nothing caught it. The frames that only deliver it here are left out."""
    told = traceback.TracebackException.from_exception(error)
    told.stack = traceback.StackSummary.from_list([*traceback.extract_stack()[:-4], *told.stack[1:]])
    told.print()


class Job:
    """`locate` gives the line of the user's program that is running."""

    def __init__(self, mpi: Any, locate: Callable[[], Site | None]) -> None:
        self._mpi, self._locate, self.process = mpi, locate, os.getpid()
        world = mpi.COMM_WORLD
        self.rank: int = world.rank
        self.size: int = world.size
        self._report, sys.excepthook = sys.excepthook, self._on_uncaught
        # A rank may be at other points in these three sequences of calls than its peers are.
        self._roll_calls, self._data, self._disputes = (world.Dup() for _ in range(3))
        node = world.Split_type(mpi.COMM_TYPE_SHARED, key=self.rank)
        self.local_rank: int = node.rank
        allowed = system.allowed_cores()
        rivals = sum(not allowed.isdisjoint(theirs) for theirs in node.allgather(allowed))
        self.cores = max(1, system.usable_cores() // rivals)
        node.Free()

        self.cleanups: list[Callable[[], None]] = []  # They run once all ranks have reached their ends.
        self._turn = threading.RLock()
        self._step = ""
        self._is_awaited = False  # Whether the others know that this rank has begun the step.
        self._asks = False
        self.is_asked = False  # Whether any rank has asked, in this step so far.
        self._unagreed: deque[Sum] = deque()
        self._travelling: deque[Sum] = deque()
        self._dispute: str | None = None
        # MPI deletes this attribute as it finalises, which the program may have it do before it exits.
        self._farewell = mpi.Comm.Create_keyval(delete_fn=lambda *_: self._leave())
        mpi.COMM_SELF.Set_attr(self._farewell, True)
        atexit.register(self._at_exit)

    def agree(self, activity: str) -> None:
        """Waits until every rank has come to this `activity`, which completes "rank 0 ..."."""
        with self._turn:
            self._hear(self._announce(activity))

    def gather(self, value: Any, activity: str) -> list[Any]:
        """Each rank's value, which is small."""
        with self._turn:
            self.agree(activity)
            return list(self._disputes.allgather(value))

    def broadcast(self, array: np.ndarray, activity: str) -> np.ndarray:
        """A copy of rank 0's array. The others give one of its dtype."""
        with self._turn:
            shape = self.gather(array.shape, activity)[0]
            result = np.empty(shape, array.dtype)
            if self.rank == 0:
                result[...] = array
            self._data.Bcast(result.reshape(-1).view(f"u{array.itemsize}"))  # MPI need have no float16.
            return result

    def send_to_first(self, array: np.ndarray) -> None:
        """Send rank 0 an array. The ranks must have agreed that it is about to `receive` it."""
        with self._turn:
            self._data.Send(np.ascontiguousarray(array).reshape(-1).view(f"u{array.itemsize}"), 0)

    def receive(self, source: int, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        array = np.empty(shape, dtype)
        with self._turn:
            self._data.Recv(array.reshape(-1).view(f"u{array.itemsize}"), source)
        return array

    def start(self, array: np.ndarray, activity: str) -> Sum:
        """Begins a sum in place, without waiting for any rank. It moves on only inside our methods."""
        self._unagreed.append(Sum(array, self._announce(activity)))
        started = self._unagreed[-1]
        self.advance()
        return started

    def advance(self) -> None:
        while self._unagreed and self._unagreed[0].roll_call.request.Test():
            self._send_next()
        while self._travelling and self._travelling[0].request.Test():
            self._travelling.popleft()

    def finish(self, started: Sum) -> None:
        while started.request is None:
            self._send_next()
        while started in self._travelling:
            os.sched_yield()  # Unlike MPI's own wait, this lets ranks that share a core take turns.
            self.advance()

    def finish_all(self) -> None:
        for started in [*self._travelling, *self._unagreed]:
            self.finish(started)

    @contextlib.contextmanager
    def step(self, name: str, asks: bool = False) -> Iterator[None]:
        """Enclose one call of a function. A rank that fails halfway would leave the others waiting.

        A rank that `asks` sets `is_asked` on all. That travels with the step's roll calls, at no cost.
        """
        with self._turn:
            # A host callback may call another function.
            outer = self._step, self._is_awaited, self._asks, self.is_asked
            self._step, self._is_awaited, self._asks, self.is_asked = f" in {name}", False, asks, False
            try:
                yield
            except BaseException as error:
                if self._is_awaited:
                    _print_with_callers(error)
                    self.abort("failed in a step that the others have begun")
                raise
            finally:
                self._step, self._is_awaited, self._asks, self.is_asked = outer

    def _announce(self, activity: str) -> _RollCall:
        if self._dispute:
            raise OutOfStep(self._dispute)
        if os.getpid() != self.process:
            raise RuntimeError(
                f"A process that was forked from a rank {activity}, but is no rank itself.\n"
                "Fix: do that in the process that the launcher started."
            )
        activity, self._is_awaited = activity + self._step, True
        extremes = np.array([digest := _digest(activity), -digest, self._asks], np.int64)
        request = self._roll_calls.Iallreduce(self._mpi.IN_PLACE, extremes, self._mpi.MAX)
        return _RollCall(activity, extremes, request)

    def _hear(self, roll_call: _RollCall) -> None:
        patience = time.monotonic() + _EAGER_SECONDS
        while not roll_call.request.Test():
            if time.monotonic() < patience:
                os.sched_yield()
            else:
                time.sleep(_NAP_SECONDS)
        largest, minus_smallest, is_asked = roll_call.extremes.tolist()
        self.is_asked |= is_asked > 0
        if largest + minus_smallest:
            self._dispute = self._explain(roll_call.activity)
            raise OutOfStep(self._dispute)

    def _send_next(self) -> None:
        self._hear(self._unagreed[0].roll_call)
        agreed = self._unagreed.popleft()
        agreed.request = self._data.Iallreduce(self._mpi.IN_PLACE, agreed.array, self._mpi.SUM)
        self._travelling.append(agreed)

    def _explain(self, activity: str) -> str:
        site = None if activity == _LEAVING else self._locate()
        doing: dict[str, list[int]] = defaultdict(list)
        own = activity + (f", at {site.file}:{site.line}" if site else "")
        for rank, text in enumerate(self._disputes.allgather(own)):
            doing[text].append(rank)
        lines = "".join(f"\n  {ranks_text(ranks)} {text}" for text, ranks in doing.items())
        return (
            f"The ranks are out of step:{lines}\n"
            "Fix: have every rank make the same calls in the same order: as many steps of the same "
            "functions, and each broadcast and save."
        )

    def _on_uncaught(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            self._report(kind, error, trace)
        finally:
            if os.getpid() == self.process:
                self.abort("raised that error")

    def _at_exit(self) -> None:
        """mpi4py finalises only once Python has stopped, which is too late."""
        if os.getpid() == self.process and not self._mpi.Is_finalized():
            self._mpi.COMM_SELF.Delete_attr(self._farewell)

    def _leave(self) -> None:
        was_told = self._dispute is not None
        try:
            self.agree(_LEAVING)
        except OutOfStep as error:
            if not was_told:  # A rank that is still running has been told too, and says more about where.
                threading.Event().wait()
            print(error, file=sys.stderr)
            self.abort("caught that error, and has ended")
        for cleanup in self.cleanups:
            cleanup()

    def abort(self, why: str) -> NoReturn:
        """End every rank. `why` completes "Rank 0 of 2 ..."."""
        with contextlib.suppress(BaseException):
            print(f"Rank {self.rank} of {self.size} {why}, so the job ends.", file=sys.stderr, flush=True)
            sys.stdout.flush()
            time.sleep(_LAST_WORDS_SECONDS)
        if not self._mpi.Is_finalized():
            self._mpi.COMM_WORLD.Abort(1)
        os._exit(1)


_job: Job | None = None
_joining = threading.RLock()
on_joining: list[Callable[[Job], None]] = []


def current() -> Job | None:
    """None until this process has joined others."""
    return _job


def join(locate: Callable[[], Site | None]) -> Job | None:
    """Waits for the other ranks, the first time. None, with MPI never loaded, for a process that is alone."""
    global _job
    with _joining:
        if _job or not (found := launcher()):
            return _job
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # mpi4py raises the second if it finds no MPI library.
            raise ImportError(
                f"This process is one of several ({found.sign}), but MPI cannot be loaded: {error}.\n"
                "Fix: install graphc with its extra [mpi], and an MPI library such as `pip install mpich`."
            ) from None
        if found.size not in (None, MPI.COMM_WORLD.size):
            library = MPI.Get_library_version().splitlines()[0].strip(" \0")
            raise RuntimeError(
                f"The launcher started {found.size} processes ({found.sign}), but MPI sees "
                f"{MPI.COMM_WORLD.size}. mpi4py has loaded: {' '.join(library.split())}.\n"
                "Fix: use the mpiexec of that library, or give srun the --mpi option that it needs: "
                "pmi2 for MPICH, pmix for Open MPI."
            )
        if MPI.COMM_WORLD.size > 1:
            os.environ[MEMBER] = str(os.getpid())
            _job = Job(MPI, locate)
            for action in on_joining:
                action(_job)
        return _job
