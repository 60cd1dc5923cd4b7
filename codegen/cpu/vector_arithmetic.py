"""The primitives on GCC's and Clang's vector extensions.

The extensions lack a few operations, such as square roots. Headers of intrinsics are slow to compile and
builtins differ between versions, so each of those is one instruction of inline assembly.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...runtime.target import CpuTarget
from ..emit.dialect import (
    COMPARISONS,
    FLOAT_OPERATORS,
    INTEGER_OPERATORS,
    LIBM,
    Dialect,
    Helpers,
    ScalarDialect,
    c_spelling,
    is_float,
)
from ..ir.dtypes import itemsize
from ..ir.expressions import Call, Const
from ..maths import PARAMETER_NAMES
from ..maths.values import bit_width

# Vectors pass only between static functions, so how a compiler passes wide ones does not matter.
QUIET_ABI = '#pragma GCC diagnostic ignored "-Wpsabi"'
X86_ROUNDING = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}
SSE2_PREDICATES = {"<": "lt", "<=": "le", "==": "eq", "!=": "neq"}
NEON_INSTRUCTIONS = {
    "sqrt": "fsqrt",
    "rint": "frintn",
    "floor": "frintm",
    "ceil": "frintp",
    "trunc": "frintz",
}


class VectorArithmetic(Dialect):
    """Every vector has `lanes` lanes. A bool is a mask: each lane of a full-width vector is 0 or -1."""

    def __init__(self, helpers: Helpers, target: CpuTarget, lanes: int) -> None:
        super().__init__(helpers, c_spelling(target))
        self.target = target
        self.lanes = lanes
        self.scalar = ScalarDialect(helpers, self.spelling)
        self._mask_dtype = f"int{8 * target.vector_bytes // lanes}"
        self._types: dict[str, str] = {}
        helpers.add(QUIET_ABI)

    def tag(self, dtype: str) -> str:
        return f"{self.scalar.tag(dtype)}x{self.lanes}"

    def type(self, dtype: str) -> str:
        if dtype not in self._types:
            element, name = self.storage_type(self._lane_dtype(dtype)), self.tag(dtype)
            self.helpers.add(f"typedef {element} {name} __attribute__((vector_size({self._bytes(dtype)})));")
            self._types[dtype] = name
        return self._types[dtype]

    def literal(self, const: Const) -> str:
        return self.splat(const.dtype, self.scalar.literal(const))

    def splat(self, dtype: str, scalar: str) -> str:
        body = [f"return {self._from_scalars(dtype, ['a'] * self.lanes)};"]
        return f"{self._helper('splat', dtype, f'{self.storage_type(dtype)} a', body)}({scalar})"

    def lane(self, dtype: str, value: str, i: int | str) -> str:
        return f"(({value})[{i}] & 1)" if dtype == "bool" else f"({value})[{i}]"

    def fma(self, dtype: str, a: str, b: str, c: str) -> str:
        if not (is_float(dtype) and self.spelling.fuses):
            return f"(({a}) * ({b}) + ({c}))"
        lanes = (self.scalar.libm("fma", dtype, [f"a[{i}]", f"b[{i}]", f"c[{i}]"]) for i in range(self.lanes))
        body = [
            "#ifdef __clang__",
            "#pragma clang fp contract(on)",
            "return a * b + c;",
            "#else",
            f"return {self._gcc_fma(dtype) or self._from_scalars(dtype, lanes)};",
            "#endif",
        ]
        parameters = ", ".join(f"{self.type(dtype)} {name}" for name in "abc")
        return f"{self._helper('fma', dtype, parameters, body)}({a}, {b}, {c})"

    def call(self, expr: Call, args: Sequence[str]) -> str:
        on_x86 = self.target.isa in ("sse2", "avx2", "avx512")
        if (expr.op, expr.dtype) == ("mul_high", "uint32") and on_x86 and self._fits_register("uint32"):
            return f"{self._x86_mul_high(expr)}({', '.join(args)})"
        dtypes = {expr.dtype, expr.args[0].dtype}
        if expr.op == "cast" and dtypes == {"float16", "float32"} and self._converts_halves:
            return f"{self._x86_half_cast(expr)}({args[0]})"
        return super().call(expr, args)

    @property
    def _converts_halves(self) -> bool:
        """Every processor with AVX2 has the F16C instructions."""
        return self.target.isa in ("avx2", "avx512") and self._fits_register("float16")

    def _x86_half_cast(self, expr: Call) -> str:
        mnemonic = "vcvtps2ph $0," if expr.dtype == "float16" else "vcvtph2ps"
        body = [
            f"{self.type(expr.dtype)} result;",
            f'__asm__("{mnemonic} %1, %0" : "=x"(result) : "x"(a));',
            "return result;",
        ]
        return self._helper("cast", expr.dtype, self._parameters(expr), body)

    def _x86_mul_high(self, expr: Call) -> str:
        """One instruction multiplies the even lanes in full. GCC would multiply 64-bit lanes instead."""
        text = '"vpmuludq %2, %1, %0" : "=v"({0}) : "v"({0}), "v"({1})'
        if self.target.isa == "sse2":
            text = '"pmuludq %1, %0" : "+x"({0}) : "x"({1})'
        body = [
            f"typedef uint64_t pairs __attribute__((vector_size({self._bytes('uint32')})));",
            "pairs even = (pairs)a, odd = (pairs)a >> 32, other = (pairs)b >> 32;",
            f"__asm__({text.format('even', 'b')});",
            f"__asm__({text.format('odd', 'other')});",
            f"return ({self.type('uint32')})(even >> 32 | (odd & 0xFFFFFFFF00000000ULL));",
        ]
        return self._helper("mul_high", "uint32", self._parameters(expr), body)

    def _gcc_fma(self, dtype: str) -> str | None:
        size, single = self._bytes(dtype), dtype == "float32"
        if self.target.isa == "neon":
            mode = f"v{self.lanes}{'s' if single else 'd'}f"
            return f"__builtin_aarch64_fma{mode}(a, b, c)" if self._fits_register(dtype) else None
        name = f"__builtin_ia32_vfmadd{'ps' if single else 'pd'}"
        forms = {16: "(a, b, c)", 32: "256(a, b, c)", 64: "512_mask(a, b, c, -1, 4)"}
        return name + forms[size] if self._fits_register(dtype) else None

    def _lane_dtype(self, dtype: str) -> str:
        return self._mask_dtype if dtype == "bool" else dtype

    def _itemsize(self, dtype: str) -> int:
        return itemsize(self._lane_dtype(dtype))

    def _bytes(self, dtype: str) -> int:
        return self.lanes * self._itemsize(dtype)

    def _fits_register(self, dtype: str) -> bool:
        smallest = 8 if self.target.isa == "neon" else 16
        return smallest <= self._bytes(dtype) <= self.target.vector_bytes

    def _signed(self, dtype: str) -> str:
        return f"int{8 * self._itemsize(dtype)}"

    def _helper(self, name: str, dtype: str, parameters: str, body: Sequence[str]) -> str:
        return self.function(self.type(dtype), f"{name}_{self.tag(dtype)}", parameters, body, small=True)

    def _from_scalars(self, dtype: str, scalars: Iterable[str]) -> str:
        return f"({'-' if dtype == 'bool' else ''}({self.type(dtype)}){{{', '.join(scalars)}}})"

    def _primitive(self, expr: Call, args: Sequence[str]) -> str:
        dtype = expr.args[-1].dtype
        operators = FLOAT_OPERATORS if is_float(dtype) else INTEGER_OPERATORS
        match expr.op, args:
            case op, [a, b] if op in operators:
                return f"({a} {operators[op]} {b})"
            case op, [a, b] if op in COMPARISONS:
                return self._compare(dtype, a, COMPARISONS[op], b)
            case "neg", [a]:
                return f"(-{a})"
            case "invert", [a] if not is_float(dtype):
                return f"(~{a})"
            case "select", [condition, a, b]:
                return self._select(dtype, condition, a, b)
            case "fma", [a, b, c]:
                return self.fma(dtype, a, b, c)
            case "bitcast", [a]:
                return f"(({self.type(expr.dtype)}){a})"
            case "convert", [a] if dtype == "bool":
                return self._convert(f"(({self.type(self._mask_dtype)})-{a})", self._mask_dtype, expr.dtype)
            case "convert", [a]:
                return self._convert(a, dtype, expr.dtype)
        body = self._instruction(expr.op, dtype) or [f"return {self._without_instruction(expr)};"]
        return f"{self._helper(expr.op, dtype, self._parameters(expr), body)}({', '.join(args)})"

    def _without_instruction(self, expr: Call) -> str:
        if expr.op in ("larger", "smaller"):
            wins = self._compare(expr.dtype, "a", ">" if expr.op == "larger" else "<", "b")
            return self._select(expr.dtype, wins, "a", "b")
        names = PARAMETER_NAMES[: len(expr.args)]
        lanes = (self.scalar.call(expr, [f"{name}[{i}]" for name in names]) for i in range(self.lanes))
        return self._from_scalars(expr.dtype, lanes)

    def _instruction(self, op: str, dtype: str) -> list[str] | None:
        """The body of a helper, if the target has an instruction for the operation."""
        if not (is_float(dtype) and self._fits_register(dtype)):
            return None
        isa, letter = self.target.isa, "s" if dtype == "float32" else "d"
        mnemonic = {"sqrt": "sqrt", "larger": "max", "smaller": "min"}.get(op)
        if isa == "neon" and op in NEON_INSTRUCTIONS:
            shape = f"{self.lanes}{letter}"
            text = f'"{NEON_INSTRUCTIONS[op]} %0.{shape}, %1.{shape}" : "=w"(a) : "w"(a)'
        elif isa == "sse2" and mnemonic:
            text = f'"{mnemonic}p{letter} %1, %0" : "+x"(a) : "x"({"a" if op == "sqrt" else "b"})'
        elif isa in ("avx2", "avx512") and op == "sqrt":
            text = f'"vsqrtp{letter} %1, %0" : "=v"(a) : "v"(a)'
        elif isa in ("avx2", "avx512") and mnemonic:
            text = f'"v{mnemonic}p{letter} %2, %1, %0" : "=v"(a) : "v"(a), "v"(b)'
        elif isa in ("avx2", "avx512") and op in X86_ROUNDING:
            name = "vrndscale" if isa == "avx512" else "vround"
            text = f'"{name}p{letter} ${X86_ROUNDING[op]}, %1, %0" : "=v"(a) : "v"(a)'
        else:
            return None
        return [f"__asm__({text});", "return a;"]

    def _compare(self, dtype: str, a: str, operator: str, b: str) -> str:
        signed, test = self._signed(dtype), f"({a} {operator} {b})"
        if self.target.isa in ("sse2", "portable") and (dtype, self.lanes) == ("float64", 2):
            test = self._sse2_comparison(a, operator, b)
        mask = self._convert(f"(({self.type(signed)}){test})", signed, self._mask_dtype)
        return f"(({self.type('bool')}){mask})"

    def _sse2_comparison(self, a: str, operator: str, b: str) -> str:
        """GCC 12 crashes if it moves such a comparison away from its use, for want of a 64-bit blend."""
        if operator.startswith(">"):
            a, operator, b = b, operator.replace(">", "<"), a
        vector, predicate = self.type("float64"), SSE2_PREDICATES[operator]
        body = [
            "#ifdef __SSE2__",
            f'__asm__("cmp{predicate}pd %1, %0" : "+x"(a) : "x"(b));',
            "return a;",
            "#else",
            f"return ({vector})(a {operator} b);",
            "#endif",
        ]
        return f"{self._helper(f'compare_{predicate}', 'float64', f'{vector} a, {vector} b', body)}({a}, {b})"

    def _select(self, dtype: str, condition: str, a: str, b: str) -> str:
        vector, signed = self.type(dtype), self._signed(dtype)
        bits = self.type(signed)
        mask = self._convert(f"(({self.type(self._mask_dtype)})c)", self._mask_dtype, signed)
        body = [
            f"{bits} mask = {mask};",
            f"return ({vector})((mask & ({bits})a) | (~mask & ({bits})b));",
        ]
        name = self._helper("select", dtype, f"{self.type('bool')} c, {vector} a, {vector} b", body)
        return f"{name}({condition}, {a}, {b})"

    def _convert(self, value: str, source: str, dtype: str) -> str:
        for step in _conversion_steps(source, dtype):
            if for_gcc := self._gcc_conversion(source, step):
                plain = f"return __builtin_convertvector(a, {self.type(step)});"
                body = ["#ifdef __clang__", plain, "#else", *for_gcc, "#endif"]
                name = self._helper(f"convert_{self.tag(source)}", step, f"{self.type(source)} a", body)
                value = f"{name}({value})"
            else:
                for size in _resizing_steps(source, step):
                    value = f"__builtin_convertvector({value}, {self.type(size)})"
            source = step
        return value

    def _gcc_conversion(self, source: str, dtype: str) -> list[str] | None:
        """A helper's body, where GCC on its own would take the vector apart."""
        isa, have, want = self.target.isa, self._bytes(source), self._bytes(dtype)
        if have == want or not self._fits_register(source if have > want else dtype):
            return None
        result = f"{self.type(dtype)} wide;"
        if isa == "neon" and (source, dtype) == ("float32", "float64"):
            return [result, '__asm__("fcvtl %0.2d, %1.2s" : "=w"(wide) : "w"(a));', "return wide;"]
        if isa in ("avx2", "avx512") and have < want and (mnemonic := _x86_widening(source, dtype)):
            holder = {4: "float", 8: "double"}.get(have, self.type(source))  # What a register can take.
            hold = f"{holder} held; __builtin_memcpy(&held, &a, sizeof a);"
            return [result, hold, f'__asm__("{mnemonic} %1, %0" : "=v"(wide) : "v"(held));', "return wide;"]
        if isa == "avx2" and have > want and not (is_float(source) or is_float(dtype)):
            ratio = have // want
            picks = ", ".join(str(i % self.lanes * ratio) for i in range(self.lanes * ratio))
            return [
                f"typedef {self.storage_type(dtype)} parts __attribute__((vector_size({have})));",
                f"parts packed = __builtin_shuffle((parts)a, (parts){{{picks}}});",
                f"{self.type(dtype)} narrow; __builtin_memcpy(&narrow, &packed, sizeof narrow);",
                "return narrow;",
            ]
        return None

    def _guard(self, expr: Call, result: str, beyond: str) -> list[str]:
        vector = self.type(expr.dtype)
        libm = self.scalar.libm(LIBM[expr.op], expr.dtype, ["a[i]"])
        repair = [f"for (int i = 0; i < {self.lanes}; i++)", f"    if (beyond[i]) result[i] = {libm};"]
        parameters = f"{vector} a, {vector} result, {self.type('bool')} beyond"
        name = f"libm_{self._name(expr)}"
        self.function(f"__attribute__((cold)) {vector}", name, parameters, [*repair, "return result;"])
        return [f"if (__builtin_expect({self._any(beyond)}, 0)) {result} = {name}(a, {result}, {beyond});"]

    def _any(self, mask: str) -> str:
        words = self.target.vector_bytes // 8
        if self.target.isa == "avx2":
            body = ["int signs;", '__asm__("vpmovmskb %1, %0" : "=r"(signs) : "x"(a));', "return signs != 0;"]
        else:
            merged = " | ".join(f"words[{i}]" for i in range(words))
            body = [f"uint64_t words[{words}];", "__builtin_memcpy(words, &a, sizeof a);"]
            body.append(f"return ({merged}) != 0;")
        name = self.function("int", f"any_{self.tag('bool')}", f"{self.type('bool')} a", body, small=True)
        return f"{name}({mask})"


def _conversion_steps(source: str, dtype: str) -> list[str]:
    """Integers narrower than 32 bits reach floats, and leave them, as int32."""
    if is_float(source) != is_float(dtype) and min(bit_width(source), bit_width(dtype)) < 32:
        return ["int32", dtype]
    return [] if source == dtype else [dtype]


def _resizing_steps(source: str, dtype: str) -> list[str]:
    """GCC converts lane by lane unless each step at most doubles or halves an integer's size."""
    have, want = bit_width(source), bit_width(dtype)
    between = [
        f"{source.rstrip('0123456789')}{width}"
        for width in (16, 32)
        if min(have, want) < width < max(have, want)
    ]
    return [*(between if have < want else reversed(between)), dtype]


def _x86_widening(source: str, dtype: str) -> str | None:
    if is_float(source) or is_float(dtype):
        return {("float32", "float64"): "vcvtps2pd", ("int32", "float64"): "vcvtdq2pd"}.get((source, dtype))
    letters = {8: "b", 16: "w", 32: "d", 64: "q"}
    extension = "zx" if source.startswith("u") else "sx"
    return f"vpmov{extension}{letters[bit_width(source)]}{letters[bit_width(dtype)]}"
