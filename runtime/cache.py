"""Compiled code on disk, shared between processes without a lock.

Data is stored under the digest of its content, and each key is a small file that holds that digest.
Files appear by atomic rename and are verified when read, so a damaged entry is merely a missing one.
"""

from __future__ import annotations

import _ctypes
import atexit
import contextlib
import ctypes
import hashlib
import os
import re
import shlex
import shutil
import stat
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import trimming
from .toolchain import INSTALL_A_COMPILER, CompilerError

_ATTEMPTS = 3  # To load a new library before another process trims it away.
_kept: set[ctypes.CDLL] = set()


def keep_loaded(library: ctypes.CDLL) -> ctypes.CDLL:
    """For a library whose addresses are handed out bare."""
    _kept.add(library)
    return library


class Cache:
    """A key is any text. It must spell out everything that the data depends on. `limit` gives bytes."""

    def __init__(self, folder: str | os.PathLike[str], limit: Callable[[], int] | None = None) -> None:
        self._limit = limit
        self.folder = Path(folder).absolute()
        self._folders = [self.folder]  # All are read, and the last is written.
        self._libraries: weakref.WeakValueDictionary[str, ctypes.CDLL] = weakref.WeakValueDictionary()
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            self._folders = []
            self._use_temporary_folder(error)
        else:
            _require_private(self.folder)

    def get(self, key: str) -> bytes | None:
        for pointer, path in self._candidates(key):
            if (data := _read_verified(path)) is not None:
                trimming.mark_used(pointer, path)
                return data
        return None

    def put(self, key: str, data: bytes) -> None:
        self._store([key], data)
        self._account(1, data)

    def get_library(self, key: str) -> ctypes.CDLL | None:
        for pointer, path in self._candidates(key):
            with contextlib.suppress(OSError):
                if (library := self._libraries.get(path.name)) or _read_verified(path) is not None:
                    trimming.mark_used(pointer, path)
                    return library or self._load(path)
        return None

    def put_library(self, keys: Iterable[str], data: bytes) -> ctypes.CDLL:
        """Store a shared library once, to be found by any of `keys`, and load it."""
        keys = list(keys)
        try:
            for _ in range(_ATTEMPTS):
                path = self._store(keys, data)
                try:
                    return self._load(path)
                except OSError as error:
                    failure = error
            if not (path.exists() and _can_run_code(path.parent)):
                self._use_temporary_folder(failure)
            path = self._store(keys, data)
            try:
                return self._load(path)
            except OSError as error:
                fix = f"check that the compiler builds for this machine, or {INSTALL_A_COMPILER}"
                fix = fix if _can_run_code(path.parent) else "set TMPDIR to a folder that is not noexec"
                raise CompilerError(f"Compiled code cannot be loaded: {error}\nFix: {fix}.") from None
        finally:
            self._account(len(keys), data)  # Only now, since a trim may take the library itself.

    def _account(self, keys: int, data: bytes) -> None:
        if self._limit and self._folders == [self.folder]:
            with contextlib.suppress(OSError):  # The next write reports a full disk.
                trimming.account(self.folder, keys + trimming.blocks(len(data)), self._limit())

    def _load(self, path: Path) -> ctypes.CDLL:
        """A library is unloaded once nothing holds it: a process can map only some thousands."""
        if not (library := self._libraries.get(path.name)):
            library = self._libraries[path.name] = ctypes.CDLL(str(path))
            weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
        return library

    def _candidates(self, key: str) -> Iterable[tuple[Path, Path]]:
        """A key's file, and the one that it names."""
        for folder in self._folders:
            name = _read(pointer := folder / _key_name(key)) or b""
            if re.fullmatch(rb"[0-9a-f]+\.bin", name):
                yield pointer, folder / name.decode()

    def _store(self, keys: list[str], data: bytes) -> Path:
        if self._folders[-1] == self.folder:
            try:
                return _write_entry(self.folder, keys, data)
            except OSError as error:
                self._use_temporary_folder(error)
        with _no_room_explained():
            return _write_entry(self._folders[-1], keys, data)

    def _use_temporary_folder(self, cause: OSError) -> None:
        if self._folders and self._folders[-1] != self.folder:
            return
        with _no_room_explained():
            folder = Path(tempfile.mkdtemp(prefix="graphc-"))
        atexit.register(_remove_if_creator, folder, os.getpid())
        self._folders.append(folder)
        warnings.warn(
            f"graphc cannot keep compiled code in {self.folder} ({cause}), so each run compiles again.\n"
            "Fix: make room there, or set GRAPHC_FLAGS=base_compiledir=DIR to a folder that you can write.",
            stacklevel=2,
        )


@contextlib.contextmanager
def _no_room_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompilerError(
            f"graphc can write compiled code neither to its cache nor to a temporary folder: {error}\n"
            "Fix: make room on the disk, or set TMPDIR to a folder that has some."
        ) from None


def _can_run_code(folder: Path) -> bool:
    return not os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _require_private(folder: Path) -> None:
    if not _is_private(folder.stat()):
        raise PermissionError(
            f"Other users can write to {folder}, and graphc runs the code that it caches there.\n"
            f"Fix: if it is yours, empty it and run `chmod 700 {shlex.quote(str(folder))}`; "
            "or set GRAPHC_FLAGS=base_compiledir=DIR to a folder of your own."
        )


def _remove_if_creator(folder: Path, creator: int) -> None:
    if os.getpid() == creator:  # A forked child must leave its parent's files.
        shutil.rmtree(folder, ignore_errors=True)


def _key_name(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:40] + ".key"


def _content_name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:40] + ".bin"


def _read(path: Path) -> bytes | None:
    """A file that another user could have written counts as missing."""
    try:
        with path.open("rb") as file:
            return file.read() if _is_private(os.fstat(file.fileno())) else None
    except OSError:
        return None


def _read_verified(path: Path) -> bytes | None:
    data = _read(path)
    return data if data is not None and _content_name(data) == path.name else None


def _write_entry(folder: Path, keys: list[str], data: bytes) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Users delete caches while programs run.
    _require_private(folder)
    path = folder / _content_name(data)
    _write_atomically(path, data)
    for key in keys:
        _write_atomically(folder / _key_name(key), path.name.encode())
    return path


def _write_atomically(path: Path, data: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".part")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
