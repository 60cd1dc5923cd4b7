"""Building CUDA C for the simulator. Only pointer types and `__shared__` declarations are rewritten."""

from __future__ import annotations

import ctypes
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..cache import Cache, keep_loaded
from ..plan import Source, unit_text
from ..system import host_target
from ..toolchain import Compiler, CompilerError, target_flags
from ..units import units_in_turn

# -O1, because a test suite spends longer compiling its kernels than running them.
_KERNEL_FLAGS = ("-O1", "-std=c++17", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-w")
_ENGINE_FLAGS = ("-O2", "-U_FORTIFY_SOURCE", "-pthread")  # A fortified longjmp refuses to leave a fiber.

_BUILT_IN_TYPES = r"void|unsigned|signed|bool|u?(?:char|short|int|long|longlong)[24]?|(?:float|double)[24]?"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ALIAS = re.compile(r"\btypedef\b[^;{]*\b(\w+)\s*;|\b(?:using|struct|typename)\s+(\w+)")
_SHARED = re.compile(r"(?:__align__\(\w+\)\s*)?__shared__\s[^;]*;")
_DECLARATION = re.compile(r"\s*([\w\s]+?)\s+(\w+)\s*((?:\[[^\]]+\]\s*)*);")
_ALIGN = re.compile(r"__align__\((\w+)\)")
_COOPERATES = re.compile(r"\b__(?:syncthreads|syncwarp|shfl\w*_sync)\b")
_LAUNCH_BOUNDS = re.compile(r"__launch_bounds__\(([^,)]+)")


def engine_text() -> str:
    return _read("machine.h") + _read("engine.c") + _read("survey.c")


def kernel_text(sources: Sequence[Source]) -> str:
    """C++ that exports a `struct sim_kernel NAME_kernel` for each kernel."""
    text = _COMMENT.sub(" ", unit_text(sources))
    names = "|".join([_BUILT_IN_TYPES, *(a or b for a, b in _ALIAS.findall(text))])
    pointer = rf"\b((?:(?:const|volatile)\s+)*(?:(?:{names})\b\s*)+(?:(?:const|volatile)\b\s*)*)\*"
    text = re.sub(pointer, r"sim::Pointer<\1> ", text)
    text = re.sub(r"reinterpret_cast\s*<\s*sim::", "static_cast<sim::", text)
    text = _SHARED.sub(_checked_shared, text)
    headers = [
        "machine.h",
        "kernel.h",
        "library.h",
        *["tensor_cores.h"] * ("__CUDA_ARCH__" in text or not sources),
    ]
    return "".join([*map(_read, headers), text, *map(_entry, sources)])


def _checked_shared(match: re.Match[str]) -> str:
    plain = _DECLARATION.fullmatch(_ALIGN.sub("", match[0]).replace("__shared__", ""))
    if plain is None:
        raise CompilerError(f"The simulator needs one name to a __shared__ declaration, not `{match[0]}`.")
    element, name, extents = plain.groups()
    alignment = "".join(_ALIGN.findall(match[0])) or "1"
    storage = f"static sim::Shared<{element}{extents}, {alignment}> {name}_storage;"
    return f"{storage} auto &&{name} = {name}_storage.share();"


def _entry(source: Source) -> str:
    text = _COMMENT.sub(" ", source.text)
    signature = re.search(rf"\b{source.name}\s*\(([^)]*)\)", text)
    parameters = signature[1].split(",") if signature else []
    buffers = [parameter for parameter in parameters if "*" in parameter]
    scalars = parameters[len(buffers) :]
    if not buffers or not all(re.fullmatch(r"\s*(const\s+)?long long\s+\w+\s*", each) for each in scalars):
        raise CompilerError(f"Kernel {source.name} must take pointers and then `long long`s: {parameters}.")
    arguments = [f"sim::buffer({place})" for place in range(len(buffers))]
    arguments += [f"sim::machine->words[{place}]" for place in range(len(buffers), len(parameters))]
    access = "".join("r" if re.search(r"\bconst\b.*\*", buffer) else "w" for buffer in buffers)
    cooperates = any(_COOPERATES.search(_COMMENT.sub(" ", part)) for part in (text, *source.helpers))
    bounds = _LAUNCH_BOUNDS.search(text)
    max_threads = bounds[1] if bounds else "SIM_THREADS"
    runner = "run_thread" if cooperates else "run_grid"
    return f"""
static void {source.name}_run(sim_machine *machine) {{
    sim::machine = machine;
    {" ".join(f"auto a{place} = {argument};" for place, argument in enumerate(arguments))}
    sim::{runner}([&] {{ {source.name}({", ".join(f"a{place}" for place in range(len(arguments)))}); }});
}}
extern "C" const sim_kernel {source.name}_kernel = {{
    {source.name}_run, "{access}", {len(scalars)}, {max_threads}, {int(cooperates)}}};
"""


def _read(name: str) -> str:
    return (Path(__file__).parent / "sim" / name).read_text(encoding="utf-8")


class SimulatorBuild:
    """Kernels that are built for `counting` report each access, and only a `Surveyor` can run them."""

    def __init__(self, compiler: Compiler, cache: Cache, counting: bool = False) -> None:
        self.compiler, self.cache = compiler, cache
        self._flags = (*target_flags(host_target()), *_KERNEL_FLAGS, *["-DSIM_COUNTING"] * counting)
        recipe = engine_text() + kernel_text([]) + Path(__file__).read_text(encoding="utf-8")
        digest = hashlib.sha256(recipe.encode()).hexdigest()
        self._prefix = f"cuda-sim {digest} {compiler.identity} {_ENGINE_FLAGS} "

    def engine(self) -> Any:
        """The function `sim_launch` of sim/engine.c."""
        address, integer = ctypes.c_void_p, ctypes.c_int64
        signature = ctypes.CFUNCTYPE(
            ctypes.c_char_p, address, integer, integer, address, integer, address, integer
        )
        return signature(("sim_launch", self.engine_library()))

    def engine_library(self) -> ctypes.CDLL:
        library = self.cache.get_library(self._prefix)
        if library is None:
            data = self.compiler.build(engine_text(), _ENGINE_FLAGS)
            library = self.cache.put_library([self._prefix], data)
        return keep_loaded(library)

    def kernels(self, sources: Sequence[Source]) -> dict[str, int]:
        """The address of each kernel's `struct sim_kernel`, by name."""
        libraries, prefix = {}, f"{self._prefix}{self._flags} "
        for source in sources:
            if library := self.cache.get_library(prefix + source.name):
                libraries[source.name] = library
        for unit in units_in_turn(source for source in sources if source.name not in libraries):
            data = self.compiler.build(kernel_text(unit), self._flags, "c++")
            library = self.cache.put_library([prefix + source.name for source in unit], data)
            libraries |= {source.name: library for source in unit}
        return {
            name: ctypes.addressof(ctypes.c_char.in_dll(keep_loaded(library), f"{name}_kernel"))
            for name, library in libraries.items()
        }
