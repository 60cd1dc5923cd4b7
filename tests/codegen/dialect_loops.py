"""Compiles many one-operation loops into one library, to test the dialects without the loop generator."""

import ctypes
import platform
from dataclasses import dataclass

import numpy as np
import pytest

from graphc.codegen.cpu.vectors import VectorDialect
from graphc.codegen.emit.dialect import Helpers, ScalarDialect, c_spelling
from graphc.codegen.ir.expressions import Call, Parameter
from graphc.runtime.system import host_target
from graphc.runtime.target import CpuTarget
from graphc.runtime.toolchain import find_compiler, target_flags

STRICT = ("-Wall", "-Wextra", "-Werror")
X86 = platform.machine() == "x86_64"


def target(isa, vector_bytes):
    return CpuTarget(isa, vector_bytes, 16, 32768, 524288)


NATIVE = host_target()
UNFUSED = target("sse2" if X86 else "portable", 16)
WIDE = target("portable", 64)


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str
    operands: tuple[str, ...]

    @property
    def name(self):
        return "_".join([self.op, self.dtype, *self.operands])

    @property
    def expr(self):
        return Call(self.dtype, self.op, tuple(Parameter(dtype, "x") for dtype in self.operands))


def loops_text(cases, cpu):
    helpers, functions = Helpers(), []
    scalar = ScalarDialect(helpers, c_spelling(cpu))
    vectors = {size: VectorDialect(helpers, cpu, cpu.vector_bytes // size) for size in (4, 8)}
    for case in cases:
        vector = vectors[8 if "64" in case.name else 4]
        inputs = [f"x{k}" for k in range(len(case.operands))]
        pairs = list(zip(case.operands, inputs, strict=True))
        declared = "".join(f", const {scalar.storage_type(dtype)} *{x}" for dtype, x in pairs)
        header = f"(int64_t n, {scalar.storage_type(case.dtype)} *out{declared})"
        one = scalar.call(case.expr, [f"{x}[i]" for x in inputs])
        many = vector.call(case.expr, [vector.load(dtype, f"{x} + i") for dtype, x in pairs])
        store = vector.store(case.dtype, "out + i", many)
        functions += [
            f"void scalar_{case.name}{header} {{ for (int64_t i = 0; i < n; i++) out[i] = {one}; }}",
            f"void vector_{case.name}{header} {{ for (int64_t i = 0; i < n; i += {vector.lanes}) {store} }}",
        ]
    return "\n".join([*helpers.texts(), *functions, ""])


def build(text, cpu, folder):
    compiler = find_compiler()
    if compiler is None:
        pytest.skip("needs a C compiler")
    path = folder / "loops.so"
    path.write_bytes(compiler.build(text, [*target_flags(cpu), *STRICT]))
    return ctypes.CDLL(str(path))


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


def run(library, case, *operands):
    """The results, once the scalar and vector forms are seen to agree."""
    size = len(operands[0])
    padded = [np.resize(operand, size + -size % 16) for operand in operands]
    results = []
    for form in ("scalar", "vector"):
        out = np.empty(len(padded[0]), case.dtype)
        library[f"{form}_{case.name}"](ctypes.c_int64(len(out)), address(out), *map(address, padded))
        results.append(out[:size])
    assert_same_bits(*results, f"{case.name}: scalar and vector")
    return results[0]


def assert_same_bits(got, want, message):
    """Any NaN matches any other."""
    assert got.dtype == want.dtype, message
    bits = f"u{got.itemsize}"
    wrong = (got.view(bits) != want.view(bits)) & ((got == got) | (want == want))
    assert not wrong.any(), f"{message}: {got[wrong]} is not {want[wrong]} at {np.flatnonzero(wrong)}"
