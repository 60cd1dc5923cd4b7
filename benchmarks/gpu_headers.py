"""Check the signatures and constants with which graphc calls NVIDIA's libraries against their own headers.

It needs a C compiler and some wheels, but no driver and no card.
"""

from __future__ import annotations

import ctypes
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from graphc.runtime.cuda import cublas, cudnn, libcuda, nccl
from graphc.runtime.cuda.interfaces import Interface
from graphc.runtime.cuda.libraries import find_libraries

WHEELS = (
    "nvidia-cublas nvidia-cudnn-cu13 nvidia-nccl-cu13 nvidia-cuda-runtime nvidia-cuda-crt nvidia-cuda-cccl"
)
INTERFACES = [libcuda.INTERFACE, cublas.INTERFACE, cudnn.INTERFACE, nccl.INTERFACE]
_SAME_KIND = "__builtin_classify_type(({0})0) == __builtin_classify_type({1})"


def claims(interface: Interface) -> Iterator[str]:
    """Conditions in C that must all be true."""
    for name, value in interface.constants.__members__.items():
        yield f"{name} == {int(value)}"
    for name in interface.functions:
        result, *parameters = interface.types(name)
        signature = f"{result} ({', '.join(parameters) or 'void'})"
        yield f"__builtin_types_compatible_p(__typeof__({name}), {signature})"
    for name, structure in interface.structures.items():
        yield f"sizeof({name}) == {ctypes.sizeof(structure)}"
        yield f"_Alignof({name}) == {ctypes.alignment(structure)}"
        for member, _ in structure._fields_:
            yield f"__builtin_offsetof({name}, {member}) == {getattr(structure, member).offset}"
    for name in dict.fromkeys(each for function in interface.functions for each in interface.types(function)):
        if name in interface.structures:
            continue
        passed_as = interface.ctype(name)
        example = "(void *)0" if passed_as in (ctypes.c_void_p, ctypes.c_char_p) else "0"
        yield f"sizeof({name}) == {ctypes.sizeof(passed_as)} && {_SAME_KIND.format(name, example)}"


def complaints(interface: Interface) -> str:
    """The compiler's, or nothing."""
    # Without it cuda.h hides the older forms of calls, which drivers before release 545 need.
    lines = ["#define __CUDA_API_VERSION_INTERNAL"] * (interface is libcuda.INTERFACE)
    lines += [f"#include <{interface.header}>"]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims(interface)]
    wheels = ("cu13", "cudnn", "nccl")
    folders = [Path(entry, "nvidia", wheel, "include") for entry in sys.path for wheel in wheels]
    includes = [f"-I{folder}" for folder in folders if folder.is_dir()]
    command = ["cc", "-fsyntax-only", "-w", *includes, "-x", "c", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    return done.stderr or f"cc exited with {done.returncode}" if done.returncode else ""


def main() -> int:
    found = find_libraries(cuda=13, architecture=90, wanted=True)  # This looks up every function by name.
    problems = [f"{name}: {why}" for name, why in found.absences.items()]
    collectives = nccl.find_nccl(wanted=True)
    problems += [collectives] if isinstance(collectives, str) else []
    versions = found.versions | ({} if isinstance(collectives, str) else {"NCCL": collectives.version})
    if not isinstance(collectives, str) and collectives.cuda != 13:
        problems.append(f"NCCL: its release of CUDA is read as {collectives.cuda}, not 13")
    for name, version in versions.items():
        print(f"{name} {version} loads, and exports every function")
    for interface in INTERFACES:
        if problem := complaints(interface):
            problems.append(problem)
        else:
            counts = len(interface.functions), len(interface.constants.__members__)
            print(f"{interface.header}: {counts[0]} signatures and {counts[1]} constants agree")
    if problems:
        sys.exit("\n".join([*problems, f"If a header or a library is missing: pip install {WHEELS}"]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
