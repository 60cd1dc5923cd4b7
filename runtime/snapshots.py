"""Reading many shared variables as they were between two steps, while other threads go on training.

It is copy-on-write. Whatever is about to change a cell first hands the present value to each open snapshot.
So a reader holds no lock and copies nothing, and while none is open a step only finds `OPEN` empty.
"""

from __future__ import annotations

import functools
import operator
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from .device import Cell, DeviceArray, aligned_copy, value_in
from .turns import Turn

OPEN: list[weakref.ref[Snapshot]] = []  # The C driver reads its length.
# A device adds itself before its first call.
cpu_turns: list[Callable[[Callable[[], Any]], Any]] = []  # Each runs an action between two calls.
gpu_waits: list[weakref.WeakMethod[Callable[[], None]]] = []  # Each waits for the call that is running.

_replacing = Turn()


class Snapshot:
    """The values that some cells, or else all, have now. It is open until `close`, or until it is garbage.

    With `until_own_write` it also closes when its own thread changes a cell. That is for a reader whose end
    we are not told of, as a pickler's.
    """

    def __init__(self, cells: Iterable[Cell] | None = None, until_own_write: bool = False) -> None:
        self._wanted = None if cells is None else set(cells)
        self._kept: weakref.WeakKeyDictionary[Cell, np.ndarray | DeviceArray] = weakref.WeakKeyDictionary()
        self._thread, self._until_own_write = threading.get_ident(), until_own_write
        self._is_settled = False
        self._reference = weakref.ref(self, _forget)
        OPEN.append(self._reference)
        self._settle()

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        return self._reference in OPEN

    def close(self) -> None:
        _forget(self._reference)
        self._kept.clear()

    def shape(self, cell: Cell) -> tuple[int, ...]:
        return tuple(self._keep(cell).shape)

    def read(self, cell: Cell) -> np.ndarray:
        """Give the value on the host. It may be the cell's storage, so use it before the snapshot closes."""
        value = self._keep(cell)
        if isinstance(value, np.ndarray):
            return value
        downloaded = value.to_host()
        # A step that came before the download has left one of its own.
        return rescued if isinstance(rescued := self._keep(cell), np.ndarray) else downloaded

    def _keep(self, cell: Cell) -> np.ndarray | DeviceArray:
        return self._kept.setdefault(cell, cell.slot[0])

    def _settle(self) -> None:
        """Wait for the changes that began before this opened, since they hand over nothing."""
        for in_turn in cpu_turns:
            in_turn(lambda: None)
        for reference in gpu_waits[:]:
            if wait := reference():
                wait()
        with _replacing():
            self._is_settled = True

    def _affected(self, cells: Iterable[Cell]) -> Iterable[Cell]:
        if self._until_own_write and self._thread == threading.get_ident():
            self.close()
            return ()
        return cells if self._wanted is None else self._wanted.intersection(cells)


def _open_snapshots() -> list[Snapshot]:
    return [snapshot for reference in OPEN[:] if (snapshot := reference())]


def _forget(reference: weakref.ref[Snapshot]) -> None:
    if reference in OPEN:
        OPEN.remove(reference)


def _close_those_of_other_threads() -> None:
    for snapshot in _open_snapshots():
        if snapshot._thread != threading.get_ident():
            snapshot.close()


os.register_at_fork(after_in_child=_close_those_of_other_threads)


def before_updates(cells: Collection[Cell]) -> None:
    """Hand over the values that a call may overwrite. A device calls this in its turn."""
    holders: dict[Cell, list[Snapshot]] = {}
    for snapshot in _open_snapshots():
        for cell in snapshot._affected(cells):
            if snapshot._keep(cell) is cell.slot[0]:
                holders.setdefault(cell, []).append(snapshot)
    for cell, snapshots in holders.items():
        value = cell.slot[0]
        if isinstance(value, np.ndarray):
            # A reader may be in the middle of it, so it is the cell that moves.
            cell.move(value, aligned_copy(value))
            continue
        downloaded = value.to_host()  # The card may have no room for a second copy.
        for snapshot in snapshots:
            if snapshot._keep(cell) is value:
                snapshot._kept[cell] = downloaded


def whole_copy(array: np.ndarray) -> np.ndarray:
    """Copy a cell's storage on the host, at a moment when no call is overwriting it."""
    copy: Callable[[], np.ndarray] = array.copy
    for in_turn in cpu_turns if array.size > 1 else ():
        copy = functools.partial(in_turn, copy)
    return copy()


def replace_together(cells: Sequence[Cell], values: Iterable[Any]) -> None:
    """Give the cells new storage, in one act that neither a thread nor a signal's handler can come into."""
    slots, new = [cell.slot for cell in cells], list(values)
    while True:
        with _replacing():
            snapshots = _open_snapshots() if OPEN else []
            if not snapshots or all(snapshot._is_settled for snapshot in snapshots):
                for snapshot in snapshots:
                    for cell in snapshot._affected(cells):
                        snapshot._keep(cell)
                old = list(map(value_in, slots))  # Freeing one may run a finaliser.
                deque(map(operator.setitem, slots, repeat(0), new), maxlen=0)
                break
        for snapshot in snapshots:  # Or it would keep values that a running call is still changing.
            snapshot._settle()
    del old


def assign(cells: Sequence[Cell], values: Iterable[Any]) -> None:
    """Give the cells values from outside any function, as `set_value` and `load` do."""
    replace_together(cells, values)
    Cell.assignments += 1
    for cell in cells:
        cell.assigned = Cell.assignments
