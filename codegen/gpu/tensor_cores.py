"""The warp-wide instructions of sm_80 and later for bfloat16 and tf32: `mma.sync`, `ldmatrix`, `cp.async`.

With g = lane / 4 and t = lane % 4, a lane holds these parts of `c[16, 8] += a[16, 16] @ b[16, 8]`. Each
register of a and b holds two bfloat16s, at k and k + 1.

    a0..a3    rows g, g + 8, g, g + 8        k = 2t, 2t, 2t + 8, 2t + 8
    b0, b1    column g                       k = 2t, 2t + 8
    c0..c3    rows g, g, g + 8, g + 8        columns 2t, 2t + 1, 2t, 2t + 1

In tf32 there are 8 terms, and a register holds one: at k = t where the table has 2t, and t + 4 for 2t + 8.
The simulator has its own version of each, in `runtime/cuda/sim/tensor_cores.h`.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.expressions import Call
from .instructions import CudaDialect

_PACK = 'uint32_t r; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low)); return r;'
_MMA = (
    'asm("mma.sync.aligned.FORM.f32 '
    '{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" '
    ': "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));'
)
_EXP = 'float r; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(a * 1.44269504f)); return r;'
_COPY = (
    'asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: '
    '"r"((uint32_t)__cvta_generic_to_shared(to)), "l"(from), "r"(exists ? 16 : 0) : "memory");'
)
_FORMS = {"bfloat16": "m16n8k16.row.col.f32.bf16.bf16", "float32": "m16n8k8.row.col.f32.tf32.tf32"}
_LOAD = (
    'uint4 r; asm volatile("ldmatrix.sync.aligned.m8n8.x4TURN.shared.b16 {%0, %1, %2, %3}, [%4];" '
    ': "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w) : "r"((uint32_t)__cvta_generic_to_shared(row)) '
    ': "memory"); return r;'
)


class TensorCoreDialect(CudaDialect):
    """It also takes `exp` from the hardware, which is quicker and less exact."""

    def call(self, expr: Call, args: Sequence[str]) -> str:
        if (expr.op, expr.dtype) == ("exp", "float32"):
            name = self._instruction("float", "quick_exp", "float a", _EXP, "return __expf(a);")
            return f"{name}({args[0]})"
        return super().call(expr, args)

    def pack(self, low: str, high: str) -> str:
        """Round two float32s into one register."""
        simulated = "return sim::pack_bfloat16(low, high);"
        name = self._instruction("uint32_t", "pack_b16", "float low, float high", _PACK, simulated)
        return f"{name}({low}, {high})"

    def mma(self, dtype: str, sums: Sequence[str], a: str, b: Sequence[str]) -> str:
        parameters = "float &c0, float &c1, float &c2, float &c3, uint4 a, uint32_t b0, uint32_t b1"
        simulated = f"sim::mma(c0, c1, c2, c3, a, b0, b1, {int(dtype == 'float32')});"
        on_card = _MMA.replace("FORM", _FORMS[dtype])
        name = self._instruction("void", f"mma_{self.tag(dtype)}", parameters, on_card, simulated)
        return f"{name}({', '.join([*sums, a, *b])});"

    def load_matrices(self, row: str, transposed: bool = False) -> str:
        """Read four matrices of 8 rows of 16 bytes. Lane 8m + r points at row r of matrix m."""
        name, text = "load_matrices" + "_turned" * transposed, _LOAD.replace("TURN", ".trans" * transposed)
        simulated = f"return sim::load_matrices(row, {int(transposed)});"
        return f"{self._instruction('uint4', name, 'const uint8_t *row', text, simulated)}({row})"

    def start_copy(self, to: str, source: str, exists: str) -> str:
        """Copy 16 bytes to shared memory, or zeros. They have arrived only after `await_copies`."""
        simulated = "uint4 run = {0}; if (exists) run = *(const uint4 *)from; *(uint4 *)to = run;"
        parameters = "uint8_t *to, const void *from, bool exists"
        name = self._instruction("void", "start_copy", parameters, _COPY, simulated)
        return f"{name}({to}, {source}, {exists});"

    def await_copies(self) -> str:
        on_card = 'asm volatile("cp.async.wait_all;" ::: "memory");'
        return f"{self._instruction('void', 'await_copies', '', on_card, '')}();"

    def _instruction(self, result: str, name: str, parameters: str, on_card: str, simulated: str) -> str:
        body = ["#ifdef __CUDA_ARCH__", on_card, "#else", simulated, "#endif"]
        return self.function(result, name, parameters, body)
