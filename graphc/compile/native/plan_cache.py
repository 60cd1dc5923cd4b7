"""Keeps whole plans in the cache, so that a later process need not optimise and lower a large graph again.

A key spells out the graph, the call's sizes, the target and graphc's own files. It holds no name and no line
number, so a script can be edited around its model. A stored plan therefore has neither: see `Stage.plans`.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import io
import pickle
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ... import codegen, runtime
from ...core import Constant, Variable, __version__, toposort
from ...core.ops.elemwise import Elemwise
from ...core.ops.scalar import BY_NAME
from ...runtime.cache import Cache
from ...runtime.extents import Atom, Symbol, atoms_in
from ...runtime.plan import Launch, Plan

_FEWEST_VARIABLES = 100  # A smaller graph is planned about as soon as a plan is read.
_MOST_CONSTANT_BYTES = 32 << 20
_PACKAGE = __name__.partition(".")[0]
_IMPORTED_AT = time.time_ns()


class _Opaque(Exception):
    """The graph holds something whose meaning may lie outside graphc's files, such as a user's subclass."""


class _GraphDigest:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.numbers: dict[Variable, int] = {}

    def _number(self, x: Variable) -> int:
        if x not in self.numbers:
            self.numbers[x] = len(self.numbers)
            self.hash.update(f"{len(self.numbers)} {x.dtype} {x.broadcastable};".encode())
            if isinstance(x, Constant):
                self.hash.update(f"= {x.data.shape} {x.data.strides}".encode() + x.data.tobytes())
        return self.numbers[x]

    def _define(self, outputs: Sequence[Variable]) -> None:
        for node in toposort(outputs, self.numbers):
            text = self.spelled(node.op)
            self.hash.update(f"{text} {[*map(self._number, (*node.inputs, *node.outputs))]};".encode())

    def spelled(self, value: Any) -> str:
        if value is None or isinstance(value, str | int | float | np.generic):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self.spelled, value))})"
        if isinstance(value, frozenset) and all(isinstance(member, int) for member in value):
            return repr(sorted(value))
        if isinstance(value, Variable):
            self._define([value])
            return f"#{self._number(value)}"
        if isinstance(value, Elemwise) and BY_NAME.get(value.name) is value:
            return value.name
        kind = type(value)
        if not (dataclasses.is_dataclass(kind) and kind.__module__.partition(".")[0] == _PACKAGE):
            raise _Opaque
        fields = [getattr(value, field.name) for field in dataclasses.fields(kind)]
        return f"{kind.__module__}.{kind.__qualname__}{self.spelled(fields)}"


def graph_key(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> str | None:
    """Give a digest of what the outputs compute, or None if their plans are not to be kept."""
    digest = _GraphDigest()
    try:
        digest.hash.update(digest.spelled([inputs, outputs]).encode())
    except (_Opaque, RecursionError):  # Loops that nest too deep for this walk can still be compiled.
        return None
    if len(digest.numbers) < _FEWEST_VARIABLES or not (compiler := _compiler_identity()):
        return None
    return f"plan {compiler} {digest.hash.hexdigest()}"


@functools.cache
def _compiler_identity() -> str | None:
    """Give a digest of graphc's files, or None if they have changed since this process read them."""
    folders = [Path(__file__).parents[2], *(Path(package.__path__[0]) for package in (codegen, runtime))]
    files = {path: path.stat() for folder in folders for path in folder.rglob("*.py")}
    if any(status.st_ctime_ns > _IMPORTED_AT for status in files.values()):
        return None
    stamps = sorted((str(path), status.st_size, status.st_mtime_ns) for path, status in files.items())
    return hashlib.sha256(repr((__version__, np.__version__, sys.version, stamps)).encode()).hexdigest()


class _Writer(pickle.Pickler):
    """Names each atom by its serial. Atoms may lie a thousand deep in each other, too deep for `pickle`."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.symbols: set[Symbol] = set()

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, Symbol):
            return None
        self.symbols.add(value)
        return [(factor, [atom.serial for atom in atoms]) for atoms, factor in value.terms.items()]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Launch):
            return Launch, (value.source, value.buffers, value.scalars, value.schedule)
        return NotImplemented


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, atoms: dict[int, Atom]) -> None:
        super().__init__(file)
        self._atoms = atoms

    def persistent_load(self, terms: Any) -> Symbol:
        return Symbol.of_terms((map(self._atoms.__getitem__, serials), factor) for factor, serials in terms)


def store_plan(cache: Cache, key: str, plan: Plan) -> None:
    if sum(array.nbytes for array in plan.constants) > _MOST_CONSTANT_BYTES:
        return
    writer = _Writer(body := io.BytesIO())
    writer.dump((dataclasses.replace(plan, checks=()), len(plan.checks)))
    file = io.BytesIO()
    for atom in atoms_in(writer.symbols):
        _Writer(file).dump((atom.serial, atom.op, atom.args))
    _Writer(file).dump(None)
    cache.put(key, file.getvalue() + body.getvalue())


def stored_plan(cache: Cache, key: str) -> tuple[Plan, int] | None:
    """Give a plan without its checks' complaints, and their number."""
    if (data := cache.get(key)) is None:
        return None
    file, atoms = io.BytesIO(data), dict[int, Atom]()
    while entry := _Reader(file, atoms).load():
        serial, op, args = entry
        atoms[serial] = Atom(op, *args)
    plan, checks = _Reader(file, atoms).load()
    return plan, checks
