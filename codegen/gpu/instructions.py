"""Operations that NVIDIA's cards do in one instruction, to the value that `maths` gives in several.

Only the bits of a NaN may differ, and the sign that `maximum` and `minimum` give to two opposite zeros.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..emit.dialect import ScalarDialect
from ..ir.expressions import Call


class _Instruction(NamedTuple):
    architecture: int  # The first that has it.
    text: str


# By operation, and the dtypes of its result and of its operands.
_INSTRUCTIONS = {
    ("maximum", "float32", "float32"): _Instruction(80, "max.NaN.f32 %0, %1, %2;"),
    ("minimum", "float32", "float32"): _Instruction(80, "min.NaN.f32 %0, %1, %2;"),
    ("round_bfloat16", "float32", "float32"): _Instruction(
        80, "{ .reg .b32 both; cvt.rn.bf16x2.f32 both, %1, 0f00000000; mov.b32 %0, both; }"
    ),
    # Converting a pair is several times quicker than converting one.
    ("cast", "bfloat16", "float32"): _Instruction(
        80, "{ .reg .b32 both; cvt.rn.bf16x2.f32 both, %1, %1; mov.b32 {%0, _}, both; }"
    ),
    ("cast", "float16", "float32"): _Instruction(50, "cvt.rn.f16.f32 %0, %1;"),
    ("cast", "float32", "float16"): _Instruction(50, "cvt.f32.f16 %0, %1;"),
}


def _register(dtype: str) -> str:
    return "f" if dtype == "float32" else "h"


class CudaDialect(ScalarDialect):
    def call(self, expr: Call, args: Sequence[str]) -> str:
        found = _INSTRUCTIONS.get((expr.op, expr.dtype, expr.args[-1].dtype))
        if found is None:
            return super().call(expr, args)
        names, result = "ab"[: len(args)], self.type(expr.dtype)
        operands = ", ".join(f'"{_register(expr.args[-1].dtype)}"({name})' for name in names)
        body = [
            f"#if __CUDA_ARCH__ >= {10 * found.architecture}",
            f'{result} r; asm("{found.text}" : "={_register(expr.dtype)}"(r) : {operands}); return r;',
            "#else",
            f"return {super().call(expr, names)};",
            "#endif",
        ]
        name = self.function(result, f"native_{self._name(expr)}", self._parameters(expr), body)
        return f"{name}({', '.join(args)})"
