"""Calling a C library through ctypes, from a table that `benchmarks/gpu_headers.py` holds to its header."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

_NUMBERS = {"size_t": ctypes.c_size_t, "long long": ctypes.c_longlong, "unsigned long long": ctypes.c_uint64}
_NUMBERS["CUdeviceptr"] = ctypes.c_uint64
_HANDLES = (
    "Handle_t",
    "Descriptor_t",
    "cudaStream_t",
    "CUcontext",
    "CUstream",
    "CUevent",
    "CUgraph",
    "CUgraphExec",
    "Comm_t",
)


class Interface(NamedTuple):
    header: str
    constants: type[IntEnum]
    functions: Mapping[str, str]  # By exported name: the C types, as "result: parameter, parameter".
    structures: Mapping[str, Any] = {}  # By their names in C.

    def types(self, name: str) -> list[str]:
        """The result's, then the parameters'."""
        return [each.strip() for each in self.functions[name].replace(":", ",").split(",") if each.strip()]

    def ctype(self, name: str) -> Any:
        return self.structures.get(name) or _plain_ctype(name)

    def bind(self, library: ctypes.CDLL) -> dict[str, Any]:
        return {
            name: ctypes.CFUNCTYPE(*map(self.ctype, self.types(name)))((name, library))
            for name in self.functions
        }


def _plain_ctype(name: str) -> Any:
    """Whatever is no pointer and no wide number is an enumeration or an int."""
    if name == "const char *":
        return ctypes.c_char_p
    return ctypes.c_void_p if name.endswith(("*", *_HANDLES)) else _NUMBERS.get(name, ctypes.c_int)


def load_whole(path: str, parts: Sequence[str]) -> ctypes.CDLL:
    """Load a library after the `parts` beside it, which it opens by name. They may be glob patterns.

    Left to itself it might find another release's through LD_LIBRARY_PATH, which outranks a wheel's RUNPATH.
    """
    folder = Path(path).parent
    for part in parts if os.path.isabs(path) else ():
        for file in sorted(folder.glob(part)) if "*" in part else [folder / part]:
            if _is_loaded(file.name) and not _is_loaded(str(file)):
                raise OSError(f"this process has already loaded another {file.name} than that in {folder}")
            ctypes.CDLL(str(file))
    return ctypes.CDLL(path)


def _is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def locations(wheel_folder: str, library: str) -> list[str]:
    """What to try loading, in order: a wheel's file, a toolkit's, and whichever the system finds."""
    toolkits = [sys.prefix, os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [Path(entry, wheel_folder) for entry in sys.path if entry]
    folders += [Path(toolkit, name) for toolkit in toolkits if toolkit for name in ("lib64", "lib")]
    files = [folder.absolute() / library for folder in folders]
    return [*(str(file) for file in files if os.path.exists(file)), library]
