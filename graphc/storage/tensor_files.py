"""The safetensors format: the header's length in 8 bytes, the header as JSON, then each tensor's bytes.

The `safetensors` package reads it. The writer is our own, because that package's takes the addresses of all
tensors at once: the host would have to hold all that a GPU does, and rank 0 what every other rank does.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np

from ..core.dlpack import from_bfloat16
from ..runtime.device import aligned_copy

VERSION = 2  # Only a file that holds values of several ranks needs it. Others are written as version 1.
METADATA = "__metadata__"
_VERSION_KEY, _CHECKSUMS_KEY = "graphc.version", "graphc.crc32"
_NAMESAKES_KEY, _RANKS_KEY = "graphc.made", "graphc.ranks"
_LONGEST_HEADER = 100_000_000  # The format's own limit.
_HEADER_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()} | {"BF16": "float32"}


class Unreadable(Exception):
    """A file cannot be loaded. The text completes a sentence about it."""

    def __init__(self, fault: str, fix: str = "copy the file again, or use an earlier checkpoint") -> None:
        super().__init__(fault)
        self.fix = fix


class Layout(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


def name_on_rank(name: str, rank: int) -> str:
    return f"{name}@rank{rank}"


def storable(key: str) -> str:
    """Spell out each lone surrogate, such as a file's name may hold, since the format is UTF-8."""
    return key.encode(errors="backslashreplace").decode()


def checksum(array: np.ndarray) -> str:
    return f"{zlib.crc32(_bytes_of(array)):08x}"


def _bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _encoded(header: Mapping[str, Any]) -> bytes:
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def write(
    file: BinaryIO,
    layouts: Mapping[str, Layout],
    fetch: Callable[[str], np.ndarray],
    namesakes: Sequence[Sequence[str]],
    apart: Sequence[Sequence[str]] = (),
) -> None:
    """Fetch and write one tensor at a time. `apart` names, for each rank, those that differ from rank 0's."""
    names = sorted(layouts, key=lambda name: -np.dtype(layouts[name].dtype).itemsize)  # Keeps each aligned.
    entries, end = {}, 0
    for name in names:
        dtype, shape = layouts[name]
        start, end = end, end + layouts[name].nbytes
        entries[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": [start, end]}
    checksums = dict.fromkeys(names, "0" * 8)

    def header() -> bytes:
        metadata = {_VERSION_KEY: "2" if any(apart) else "1", _CHECKSUMS_KEY: json.dumps(checksums)}
        lists = {_NAMESAKES_KEY: namesakes, _RANKS_KEY: apart}
        metadata |= {key: json.dumps(groups) for key, groups in lists.items() if any(groups)}
        return _encoded({METADATA: metadata, **entries})

    file.write(header())
    for name in names:
        array = np.asarray(fetch(name), order="C")
        checksums[name] = checksum(array)
        file.write(_bytes_of(array))
    file.seek(0)
    file.write(header())


@contextlib.contextmanager
def reading(path: str | os.PathLike[str], rank: int) -> Iterator[Reader]:
    try:
        import safetensors
    except ImportError:
        cause = "graphc.load needs the package safetensors, which is not installed"
        raise ImportError(f"{cause}.\nFix: pip install safetensors.") from None
    with _opened(path) as file:  # The package's own errors have no number, and some no cause.
        try:
            # Not mapped: a file that is copied over meanwhile would kill the process with SIGBUS.
            with safetensors.safe_open(os.fsdecode(file.name), "np", backend="pread") as opened:
                yield Reader(opened, file, rank)
        except safetensors.SafetensorError as error:
            raise _diagnosis(file, error) from None


@contextlib.contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a file, or a mended copy of one in which release 0.1.0 wrote keys that are not `storable`."""
    with contextlib.ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(open(os.fspath(path), "rb"))
        if header := _mended_header(file):
            original, file = file, stack.enter_context(tempfile.NamedTemporaryFile(prefix="graphc-"))
            file.write(header)
            shutil.copyfileobj(original, file)
        file.seek(0)
        yield file


def _mended_header(file: IO[bytes]) -> bytes | None:
    """Read past the header, and give another if its keys need one. The package finds any other fault."""
    length = int.from_bytes(file.read(8), "little")
    if length <= min(_LONGEST_HEADER, os.fstat(file.fileno()).st_size):
        with contextlib.suppress(*_HEADER_ERRORS):
            header = json.loads(file.read(length))
            if any(key != storable(key) for key in header):
                checksums = json.loads(header[METADATA][_CHECKSUMS_KEY])
                header[METADATA][_CHECKSUMS_KEY] = json.dumps({storable(k): v for k, v in checksums.items()})
                return _encoded({storable(key): entry for key, entry in header.items()})
    return None


def _diagnosis(file: IO[bytes], error: Exception) -> Unreadable:
    """Say why the package has refused a file. Its words do not tell one that is cut short from a pickle."""
    size, opening = os.fstat(file.fileno()).st_size, file.read(9)
    length = int.from_bytes(opening[:8], "little")
    if size < 9:
        return Unreadable(f"is cut short: it has only {size} bytes")
    if opening[8:] != b"{" or not 2 <= length <= _LONGEST_HEADER:
        fix = "name a file that graphc.save wrote; a pickle is opened by pickle.load"
        return Unreadable("is not a safetensors file, or is damaged at its start", fix)
    if size < 8 + length:
        return Unreadable(f"is cut short: it has {size} bytes, and its header alone needs {8 + length}")
    with contextlib.suppress(*_HEADER_ERRORS):
        entries = json.loads(b"{" + file.read(length - 1))
        ends = [entry["data_offsets"][1] for name, entry in entries.items() if name != METADATA]
        if min(ends) >= 0 and size != (end := 8 + length + max(ends)):
            fault = "is cut short" if size < end else "is damaged"
            return Unreadable(f"{fault}: it has {size} bytes, and should have {end}")
    return Unreadable(f"has a damaged header ({error})")


class Reader:
    """The tensors of a file as one rank is to see them. A rank that it lacks takes another's in rotation."""

    def __init__(self, opened: Any, file: IO[bytes], rank: int) -> None:
        self._file = file
        self._opened, metadata, names = opened, opened.metadata() or {}, opened.offset_keys()
        self.is_checkpoint = _VERSION_KEY in metadata
        try:
            self._checksums = _checksums_in(metadata, names)
            self.namesakes = _lists_in(metadata.get(_NAMESAKES_KEY, "[]"))
            apart = _lists_in(metadata.get(_RANKS_KEY, "[[]]"))
            extra = {name_on_rank(name, k) for k, own in enumerate(apart) for name in own}
            if not (apart and extra.issubset(names)):
                raise ValueError("its tensors are not those that it lists for its ranks")
        except _HEADER_ERRORS as error:
            raise Unreadable(f"has a damaged header ({type(error).__name__}: {error})") from None
        rank %= len(apart)
        self._stored = {name: name for name in names if name not in extra}
        self._stored |= {name: name_on_rank(name, rank) for name in apart[rank]}
        self.layouts = {name: self._layout(stored) for name, stored in self._stored.items()}

    def _layout(self, name: str) -> Layout:
        entry = self._opened.get_slice(name)
        if (code := entry.get_dtype()) not in _DTYPES:
            fault = f"holds {name!r} as {code!r}, a dtype that graphc lacks"
            raise Unreadable(fault, "convert it to float32 or another of graphc's dtypes")
        return Layout(_DTYPES[code], tuple(entry.get_shape()))

    def read(self, name: str) -> np.ndarray:
        if self._opened.get_slice(stored := self._stored[name]).get_dtype() == "BF16":
            array = from_bfloat16(self._bits(stored, self.layouts[name].shape))
        else:
            array = self._opened.get_tensor(stored)
        if self._checksums and self._checksums[stored] != checksum(array):
            raise Unreadable(f"is damaged: the values of {stored!r} do not match their checksum")
        if array.dtype == bool and array.view(np.uint8).max(initial=0) > 1:
            raise Unreadable(f"is damaged: {stored!r} holds bools that are neither 0 nor 1")
        return aligned_copy(array)

    @functools.cached_property
    def _header(self) -> tuple[int, dict[str, Any]]:
        """Give the place where the tensors start, and their entries."""
        self._file.seek(0)
        length = int.from_bytes(self._file.read(8), "little")
        return 8 + length, json.loads(self._file.read(min(length, _LONGEST_HEADER)))

    def _bits(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Read a bfloat16 tensor as uint16. The package has checked the file, but lacks the dtype."""
        try:
            start, entries = self._header
            self._file.seek(start + entries[name]["data_offsets"][0])
            return np.frombuffer(self._file.read(2 * math.prod(shape)), "<u2").reshape(shape)
        except _HEADER_ERRORS:
            raise Unreadable("has changed while it was read", "load it again") from None


def _lists_in(text: str) -> list[list[str]]:
    lists = [list(names) for names in json.loads(text)]
    if any(len(set(names)) < len(names) for names in lists):
        raise ValueError("it lists a key twice")
    return lists


def _checksums_in(metadata: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """Read a file's checksums. One that another program wrote has none."""
    if _VERSION_KEY not in metadata and _CHECKSUMS_KEY not in metadata:
        return {}
    if (version := int(metadata[_VERSION_KEY])) > VERSION:
        fault = f"is in version {version} of the format, and this graphc reads up to version {VERSION}"
        raise Unreadable(fault, "upgrade graphc")
    checksums = dict(json.loads(metadata[_CHECKSUMS_KEY]))
    if checksums.keys() != set(names):
        raise ValueError("its tensors are not those that it has checksums for")
    return checksums
