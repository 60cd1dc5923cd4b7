"""Finding a C compiler, and building shared libraries with it."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from . import system
from .target import CpuTarget

# The generator decides where a multiply-add fuses, and integers wrap as NumPy's do.
_EXACT_ARITHMETIC = ("-O2", "-ffp-contract=off", "-fno-math-errno", "-fwrapv", "-fno-strict-aliasing")
_AVX2 = ("-mavx2", "-mfma")
_ISA_FLAGS = {
    "avx512": (*_AVX2, "-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw", "-mprefer-vector-width=512"),
    "avx2": _AVX2,
}
# These take a third of gcc's time, and find nothing in kernels that are already vectorised and scheduled.
_IDLE_PASSES = """
    code-hoisting crossjumping dse if-conversion2 ipa-bit-cp ipa-cp ipa-icf ipa-modref ipa-sra ipa-vrp
    partial-inlining rerun-cse-after-loop schedule-insns2 store-merging thread-jumps tree-bit-ccp
    tree-dominator-opts tree-dse tree-loop-vectorize tree-pre tree-pta tree-reassoc tree-sink
    tree-slp-vectorize tree-tail-merge tree-vrp
"""
INSTALL_A_COMPILER = "install gcc or clang, or run `pip install ziglang`, which is graphc's extra [cc]"
_REPORTED_CHARACTERS = 4000


class CompilerError(RuntimeError):
    """The C compiler is missing, or did not produce a library."""


def target_flags(target: CpuTarget) -> tuple[str, ...]:
    """Features are spelled out, never `-march=native`, so that flags can be part of a cache key."""
    return (*_EXACT_ARITHMETIC, *_ISA_FLAGS.get(target.isa, ()))


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    identity: str  # For cache keys: changes when the compiler or the platform does.

    @cached_property
    def without_idle_passes(self) -> tuple[str, ...]:
        """Give the flags that turn off those of the passes that this compiler has. Only gcc lists any."""
        command, listed = [*self.command, "--help=optimizers"], []
        with contextlib.suppress(OSError):  # `build` will say what is wrong.
            listed = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, check=False
            ).stdout.split()
        return tuple(f"-fno-{name}" for name in _IDLE_PASSES.split() if f"-f{name}".encode() in listed)

    def build(self, text: str, flags: Sequence[str], language: Literal["c", "c++"] = "c") -> bytes:
        """A shared library that may call libm. `flags` follow the source, so they can name libraries."""
        try:
            with tempfile.TemporaryDirectory(prefix="graphc-") as folder:
                source = Path(folder, "unit.c" if language == "c" else "unit.cpp")
                library = Path(folder, "unit.so")
                source.write_text(text, encoding="utf-8")
                # Relative names keep the folder out of the library, so equal texts give equal bytes.
                # The language is named, since g++ and clang++ would take a .c file for C++.
                files = ["-x", language, source.name, "-o", library.name]
                options = ["-shared", "-fPIC", "-pipe", "-g0", *files, *flags, "-lm"]
                complaint = _run([*self.command, *options], folder)
                if complaint is None and library.exists() and (data := library.read_bytes()):
                    return data
        except OSError as error:
            raise CompilerError(
                f"graphc cannot write the temporary files that the compiler needs: {error}\n"
                "Fix: make room on the disk, or set TMPDIR to a folder that has some."
            ) from None
        raise CompilerError(
            f"The compiler `{shlex.join(self.command)}` failed: {complaint or 'it wrote no library'}\n"
            f"Fix: check that it can build a {language.upper()} program and that the disk has room; "
            f"or {INSTALL_A_COMPILER}."
        )


def find_compiler(command: str | None = None) -> Compiler | None:
    """The compiler that `command` runs, or else the first one installed."""
    if command:
        return _named_compiler(command)
    for name in ("cc", "gcc", "clang"):
        path = shutil.which(name)
        if path and not system.is_compiler_stub(path):
            return _compiler(path)
    package = importlib.util.find_spec("ziglang")
    if package and package.origin:  # What `python -m ziglang` runs, less an interpreter's start-up.
        return _compiler(str(Path(package.origin).with_name("zig")), "cc")
    return None


def _named_compiler(command: str) -> Compiler:
    program, *arguments = [command] if shutil.which(command) else shlex.split(command) or [command]
    path = shutil.which(program)
    complaint = _run([path, *arguments, "--version"]) if path else "there is no such program"
    if path is None or complaint is not None:
        raise CompilerError(
            f"The compiler {command!r} does not work: {complaint}\n"
            "Fix: name an installed compiler, or name none and graphc looks for one."
        )
    return _compiler(path, *arguments)


def _compiler(path: str, *arguments: str) -> Compiler:
    if Path(path).name == "zig" or "ziglang" in arguments:
        arguments += ("-mcpu=baseline",)  # Zig alone assumes the CPU that it runs on.
    file = os.stat(path)
    identity = (os.path.realpath(path), arguments, file.st_size, file.st_mtime_ns, system.platform_identity())
    return Compiler((os.path.abspath(path), *arguments), repr(identity))


def _run(command: Sequence[str], folder: str | None = None) -> str | None:
    """What went wrong, or None."""
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
        )
    except OSError as error:
        return str(error)
    if done.returncode == 0:
        return None
    return f"exit status {done.returncode}\n{(done.stderr + done.stdout)[:_REPORTED_CHARACTERS]}".rstrip()
