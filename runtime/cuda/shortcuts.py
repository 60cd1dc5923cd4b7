"""Takes a recorded call from Python's arguments to the graph launch in C: see `shortcut.c`.

A shortcut repeats one call with the same sizes and addresses, and owns none of that memory. It declines
whenever anything differs, and the call then takes the ordinary way.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any, NoReturn

import numpy as np

from .. import snapshots, system
from ..cache import Cache, keep_loaded
from ..extents import OPERATIONS, Atom, Extent, Sizes, Symbol, atoms_in, terms_of
from ..gpu.driver import DriverError
from ..gpu.footprint import STATUS_BYTES
from ..gpu.memory import GpuArray, staged_bytes
from ..gpu.repeats import Repeat, Shortcut, Transfer
from ..plan import Complaint
from ..toolchain import Compiler, CompilerError
from .libcuda import INTERFACE, LibCuda

_FLAGS = ("-O1", "-fno-strict-aliasing", *system.EXTENSION_FLAGS, f"-DOBJECT_BYTES={object.__basicsize__}")
_ENTRIES = (
    *("cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2"),
    *("cuGraphLaunch", "cuStreamSynchronize"),
)
_OPCODES = (
    *("add", "mul", "floordiv", "mod", "min", "max", "less", "equal"),
    *("constant", "value", "require", "parameter"),
)
_MOST_ARGUMENTS, _MOST_REGISTERS = 64, 1024
_COMPARED = ("pointer", "shape", "memory", "is_shared")  # Of each shared variable's array.


class _Program:
    """Extents as instructions, of which number k fills register k. Only integer arguments can vary."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self.instructions: list[tuple[int, int, int]] = []
        self._known: dict[Extent | Atom, int] = {}

    def emit(self, op: str, a: int, b: int = 0) -> int:
        self.instructions.append((_OPCODES.index(op), a, b))
        return len(self.instructions) - 1

    def register(self, extent: Extent) -> int:
        if extent not in self._known:
            if _varies(extent):
                terms = [
                    functools.reduce(
                        functools.partial(self.emit, "mul"), map(self._atom, atoms), self.register(k)
                    )
                    for atoms, k in terms_of(extent).items()
                ]
                self._known[extent] = functools.reduce(functools.partial(self.emit, "add"), terms)
            else:
                self._known[extent] = self.emit("constant", self._sizes(extent))
        return self._known[extent]

    def _atom(self, atom: Atom) -> int:
        if atom not in self._known:
            if atom.op in OPERATIONS:
                self._known[atom] = self.emit(atom.op, *map(self.register, atom.args))
            elif atom.op == "value":
                self._known[atom] = self.emit("value", atom.args[0])
            else:
                self._known[atom] = self.register(Symbol({(atom,): 1}))
        return self._known[atom]


def _varies(extent: Extent) -> bool:
    return any(atom.op == "value" for atom in atoms_in([extent]))


def _instructions(repeat: Repeat) -> list[tuple[int, int, int]]:
    program = _Program(repeat.sizes)
    for guard in filter(_varies, repeat.plan.guards):
        program.emit("require", program.register(guard))
    for extent in filter(_varies, repeat.recorded):
        same = program.emit("equal", program.register(extent), program.register(repeat.sizes(extent)))
        program.emit("require", same)
    for extent in repeat.plan.parameters:
        program.emit("parameter", program.register(extent))
    return program.instructions


def _described(transfers: Sequence[Transfer]) -> tuple[tuple[Any, np.ndarray], ...]:
    return tuple(
        (x.dtype, np.array([x.pointer, x.nbytes, len(x.shape), *x.shape], np.uint64)) for x in transfers
    )


def _fail(library: LibCuda, checks: Sequence[Complaint], error: int, failed: int, *details: int) -> NoReturn:
    raise (
        DriverError(f"a recorded call failed: {library.explain(error)}")
        if error
        else checks[failed - 1](*details)
    )


class Shortcuts:
    """Makes them for one card, whose context must be current. Without a C compiler there are none."""

    def __init__(self, library: LibCuda, cache: Cache, compiler: Callable[[], Compiler | None]) -> None:
        self._library, self._cache, self._compiler = library, cache, compiler

    @functools.cached_property
    def _bind(self) -> Callable[[tuple[Any, ...]], Shortcut] | None:
        if (compiler := self._compiler()) is None:
            return None
        folder = resources.files(__package__.rpartition(".")[0])
        text = "".join((folder / name).read_text("utf-8") for name in ("cpu/python.h", "cuda/shortcut.c"))
        key = "\n".join(["shortcut", compiler.identity, *_FLAGS, text])
        try:
            built = self._cache.get_library(key) or self._cache.put_library(
                [key], compiler.build(text, _FLAGS)
            )
        except CompilerError:  # A machine for GPUs may have a compiler without its C library's headers.
            return None
        bind = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3)(("graphc_bind_shortcut", keep_loaded(built)))
        return functools.partial(bind, importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API)

    @functools.cached_property
    def _entries(self) -> list[int]:
        """Give the addresses of the driver's functions, and then the context."""
        functions, context = INTERFACE.bind(self._library.library), ctypes.c_void_p()
        functions["cuCtxGetCurrent"](ctypes.byref(context))
        return [
            *(ctypes.cast(functions[name], ctypes.c_void_p).value or 0 for name in _ENTRIES),
            context.value or 0,
        ]

    def __call__(self, repeat: Repeat) -> Shortcut | None:
        memory, instructions = repeat.memory, _instructions(repeat)
        copied = [x.nbytes for x in (*repeat.arguments, *repeat.results) if x.pointer]
        needed = sum(map(staged_bytes, [*copied, STATUS_BYTES, 8 * len(repeat.plan.parameters)]))
        is_small = len(repeat.arguments) <= _MOST_ARGUMENTS and len(instructions) <= _MOST_REGISTERS
        is_small = is_small and all(-(2**63) <= a < 2**63 for _, a, _ in instructions)
        if not is_small or needed > memory.staging.size or self._bind is None:
            return None
        header = [
            *self._entries,
            *(memory.driver.stream, repeat.graph.value, memory.staging.ctypes.data, memory.staging.size),
            *(ctypes.addressof(memory.staged), ctypes.addressof(memory.changes), os.getpid()),
            *(repeat.status if repeat.plan.checks else 0, repeat.parameters, needed, 0),
        ]
        return self._bind(
            (
                np.array(header, np.uint64),
                np.array(instructions, np.int64).reshape(-1, 3),
                _described(repeat.arguments),
                tuple((slot, *(getattr(array, name) for name in _COMPARED)) for slot, array in repeat.cells),
                _described(repeat.results),
                *(GpuArray, _COMPARED, snapshots.OPEN, repeat.is_good),
                functools.partial(_fail, self._library, repeat.plan.checks),
            )
        )
