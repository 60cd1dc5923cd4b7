"""SciPy's special functions as C functions, which kernels call through pointers that are set at loading."""

from __future__ import annotations

import ctypes
import functools
import re

from ..plan import Source

PREFIX = "scipy_"  # Of the operation's name in a kernel, and of its pointer's.
_POINTER = re.compile(rf"double \(\*{PREFIX}(\w+)\)\((.*), int\);")


def pointer_text(name: str, arity: int) -> str:
    """Define the pointer. Cython's functions end with a flag of their own, which is passed as 0."""
    return f"double (*{name})({', '.join(['double'] * arity)}, int);"


def is_pointer(helper: str) -> bool:
    return helper.startswith(f"double (*{PREFIX}")


@functools.cache
def address_of(function: str, arity: int) -> int | None:
    """Give the address of the float64 form of a function of `scipy.special`, if SciPy exports one."""
    try:
        from scipy.special import cython_special
    except ImportError:
        return None
    signature = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    api = ctypes.pythonapi
    has_name = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", api)
    )
    for name, capsule in cython_special.__pyx_capi__.items():
        if re.sub(r"^__pyx_fuse_[\d_]+", "", name) == function and has_name(capsule, signature):
            return int(pointer(capsule, signature))
    return None


def set_pointers(source: Source, library: ctypes.CDLL) -> None:
    for found in filter(None, map(_POINTER.fullmatch, filter(is_pointer, source.helpers))):
        if not (address := address_of(found[1], found[2].count("double"))):
            raise ImportError(f"This function was compiled to call SciPy's {found[1]}.\nFix: install SciPy.")
        ctypes.c_void_p.in_dll(library, PREFIX + found[1]).value = address
