"""Replacing a file so that a crash, a full disk or a power cut leaves either the old one or the new one.

Each writer fills a draft of its own and renames it. None waits for another, which may be the very code that
its signal's handler has interrupted. Of two that overlap, the one that began later wins: it deletes the
other's draft just before it renames its own.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a file that becomes `path` if the block succeeds. A link at `path` is followed, and stays."""
    path = Path(os.path.realpath(path))
    old = _replaceable(path)
    earlier = _drafts(path)
    for other in filter(_is_abandoned, earlier):  # Their room may be needed.
        _discard(other)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    mode = 0o600 if old else 0o666  # Nobody may open it before it has the old file's permissions.
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if old:
                _copy_permissions(old, file)
            yield file
            file.flush()
            os.fsync(file.fileno())
            for other in earlier:
                _discard(other)
            try:
                os.replace(draft, path)
            except FileNotFoundError:
                if not (set(_drafts(path)).difference(earlier) or _was_replaced(path, old)):
                    raise  # It is not a later writer that has deleted the draft.
    finally:
        _discard(draft)
    with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _replaceable(path: Path) -> os.stat_result | None:
    """Give the status of the file at `path`, if there is one. A rename would ignore its write protection."""
    try:
        old = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(old.st_mode) else errno.EINVAL, "it is not a regular file")
    if not os.access(path, os.W_OK, effective_ids=True):
        raise OSError(errno.EACCES, "it is write-protected")
    return old


def _copy_permissions(old: os.stat_result, file: BinaryIO) -> None:
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):  # Only root may give a file away, and only a member to a group.
            os.fchown(file.fileno(), owner, group)
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))


def _drafts(path: Path) -> list[Path]:
    pattern = re.compile(rf"\.{re.escape(path.name)}\.[0-9a-f]{{8}}\.part")
    try:
        return [path.with_name(name) for name in os.listdir(path.parent) if pattern.fullmatch(name)]
    except PermissionError:  # A folder can be writable and not readable.
        return []


def _is_abandoned(draft: Path) -> bool:
    """Tell whether its writer was killed, which has ended its lock."""
    try:
        with open(draft, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _discard(draft: Path) -> None:
    with contextlib.suppress(OSError):  # It may be gone, or another user's.
        draft.unlink()


def _was_replaced(path: Path, old: os.stat_result | None) -> bool:
    new = path.stat()
    return old is None or (new.st_ino, new.st_ctime_ns) != (old.st_ino, old.st_ctime_ns)
