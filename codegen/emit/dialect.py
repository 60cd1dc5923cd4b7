"""How scalar operations are written in C, CUDA C and OpenCL C.

A dialect spells the primitives. Any other operation has a definition in `maths`, which becomes a helper
function: `exp` of a float32 is `exp_f32(x)`, or `exp_f32x8(x)` for a vector.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...runtime.cpu import scipy_functions
from ...runtime.target import CpuTarget
from ..ir.dtypes import held_as
from ..ir.expressions import Call, Const, Expr, Parameter, in_order
from ..maths import PARAMETER_NAMES, Definition, definition
from ..maths.narrow import narrow_definition
from ..maths.values import bit_width

COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
FLOAT_OPERATORS = {**ARITHMETIC, "div": "/"}
INTEGER_OPERATORS = {
    **ARITHMETIC,
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "shr": ">>",
    "quotient": "/",
    "remainder": "%",
}
LIBM = {
    **{name: name for name in ["sqrt", "floor", "ceil", "trunc", "rint", "fmod", "pow", "erfc"]},
    **{name: name for name in ["sin", "cos", "tan", "sinh", "cosh"]},
    **{f"arc{name}": f"a{name}" for name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]},
    "gamma": "tgamma",
    "gammaln": "lgamma",
}
_STORAGE_TYPES = {"bool": "uint8_t", "float16": "uint16_t", "float32": "float", "float64": "double"}


class Helpers:
    """The definitions that some code needs, each once, and after those that it uses."""

    def __init__(self) -> None:
        self._texts: dict[str, None] = {}

    def add(self, text: str) -> None:
        self._texts[text] = None

    def texts(self) -> tuple[str, ...]:
        return tuple(self._texts)


@dataclass(frozen=True)
class Spelling:
    """What differs between the languages. None may include a header."""

    prelude: str
    qualifier: str
    libm_prefix: str
    fuses: bool  # Whether `fma` rounds once.
    to_bits: Mapping[str, str]  # Format strings, by the float's dtype.
    from_bits: Mapping[str, str]
    float_suffix: str = "f"  # Of libm's functions.
    long_suffix: str = "LL"  # Of 64-bit literals.
    is_for_gpus: bool = False


def c_spelling(target: CpuTarget) -> Spelling:
    names = [f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64)]
    single, double = "union {{ float f; uint32_t u; }}", "union {{ double f; uint64_t u; }}"
    unions = {"float32": single, "float64": double}
    return Spelling(
        prelude="\n".join(f"typedef __{name.upper()}_TYPE__ {name}_t;" for name in names),
        qualifier="static inline",
        libm_prefix="__builtin_",
        fuses=target.isa in ("avx512", "avx2", "neon"),
        to_bits={dtype: f"(({union}){{{{.f = {{}}}}}}).u" for dtype, union in unions.items()},
        from_bits={dtype: f"(({union}){{{{.u = {{}}}}}}).f" for dtype, union in unions.items()},
    )


CUDA = Spelling(
    prelude="\n".join(
        f"typedef signed {name} int{width}_t;\ntypedef unsigned {name} uint{width}_t;"
        for name, width in [("char", 8), ("short", 16), ("int", 32), ("long long", 64)]
    ),
    qualifier="static __device__ inline",
    libm_prefix="",
    fuses=True,
    to_bits={"float32": "__float_as_uint({})", "float64": "(uint64_t)__double_as_longlong({})"},
    from_bits={"float32": "__uint_as_float({})", "float64": "__longlong_as_double((int64_t){})"},
    is_for_gpus=True,
)

OPENCL = Spelling(
    prelude="\n".join(
        [
            "#pragma OPENCL FP_CONTRACT OFF",
            "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif",
            # Macros, since some drivers have types of these names already.
            *(
                f"#define int{width}_t {name}\n#define uint{width}_t u{name}"
                for name, width in [("char", 8), ("short", 16), ("int", 32), ("long", 64)]
            ),
        ]
    ),
    qualifier="static inline",
    libm_prefix="",
    fuses=True,
    to_bits={"float32": "as_uint({})", "float64": "as_ulong({})"},
    from_bits={"float32": "as_float((uint){})", "float64": "as_double((ulong){})"},
    float_suffix="",
    long_suffix="L",
    is_for_gpus=True,
)


def is_float(dtype: str) -> bool:
    """Whether C has arithmetic for it. A float16 is held as its bits: see `narrow`."""
    return dtype in ("float32", "float64")


class Dialect(ABC):
    """Every expression that a dialect returns can be an operand as it stands."""

    def __init__(self, helpers: Helpers, spelling: Spelling) -> None:
        self.helpers = helpers
        self.spelling = spelling
        self._defined: set[str] = set()
        helpers.add(spelling.prelude)

    @abstractmethod
    def type(self, dtype: str) -> str: ...

    @abstractmethod
    def literal(self, const: Const) -> str: ...

    @abstractmethod
    def _primitive(self, expr: Call, args: Sequence[str]) -> str: ...

    @abstractmethod
    def _guard(self, expr: Call, result: str, beyond: str) -> list[str]:
        """Statements that put libm's answer in the variable `result` where `beyond` holds."""

    def storage_type(self, dtype: str) -> str:
        """Of one element in memory. A bool is one byte, 0 or 1."""
        return _STORAGE_TYPES.get(dtype, f"{held_as(dtype)}_t")

    def tag(self, dtype: str) -> str:
        """Stands for the type in the names of helpers."""
        return dtype if dtype == "bool" else f"{dtype[0]}{bit_width(dtype)}"

    def call(self, expr: Call, args: Sequence[str]) -> str:
        operand_dtypes = tuple(arg.dtype for arg in expr.args)
        found = narrow_definition(expr) or definition(
            expr.op, expr.dtype, operand_dtypes, self.spelling.is_for_gpus, self.spelling.fuses
        )
        if found is None:
            return self._primitive(expr, args)
        name = self._name(expr)
        if name not in self._defined:
            self._defined.add(name)
            self.function(self.type(expr.dtype), name, self._parameters(expr), self._body(expr, found))
        return f"{name}({', '.join(args)})"

    def function(
        self, result: str, name: str, parameters: str, body: Sequence[str], small: bool = False
    ) -> str:
        """Define a helper and return its name. A `small` one is inlined however large its caller is."""
        qualifier = self.spelling.qualifier + (" __attribute__((always_inline))" if small else "")
        lines = "".join(f"{line}\n" if line.startswith("#") else f"    {line}\n" for line in body)
        self.helpers.add(f"{qualifier} {result} {name}({parameters}) {{\n{lines}}}")
        return name

    def _name(self, expr: Call) -> str:
        dtypes = dict.fromkeys([expr.args[-1].dtype, expr.dtype])
        return "_".join([expr.op, *map(self.tag, dtypes)])

    def _parameters(self, expr: Call) -> str:
        pairs = zip(expr.args, PARAMETER_NAMES, strict=False)
        return ", ".join(f"{self.type(arg.dtype)} {name}" for arg, name in pairs)

    def _body(self, expr: Call, found: Definition) -> list[str]:
        texts: dict[Expr, str] = {}
        lines: list[str] = []
        for step in in_order([found.result, found.beyond or found.result]):
            if isinstance(step, Parameter):
                texts[step] = step.name
            elif isinstance(step, Const):
                texts[step] = self.literal(step)
            else:
                assert isinstance(step, Call)
                texts[step] = f"t{len(lines)}"
                value = self.call(step, [texts[arg] for arg in step.args])
                lines.append(f"{self.type(step.dtype)} {texts[step]} = {value};")
        if found.beyond:
            lines += self._guard(expr, texts[found.result], texts[found.beyond])
        return [*lines, f"return {texts[found.result]};"]


class ScalarDialect(Dialect):
    def type(self, dtype: str) -> str:
        return self.storage_type(dtype)

    def literal(self, const: Const) -> str:
        text = self._number(const)
        return f"({text})" if text.startswith("-") else text

    def libm(self, op: str, dtype: str, args: Sequence[str]) -> str:
        suffix = self.spelling.float_suffix if dtype == "float32" else ""
        return f"{self.spelling.libm_prefix}{op}{suffix}({', '.join(args)})"

    def _number(self, number: Const) -> str:
        dtype = "uint16" if number.dtype == "float16" else number.dtype
        value = Const(dtype, number.bits).value
        if not is_float(dtype):
            long = self.spelling.long_suffix
            suffix = {"uint32": "U", "int64": long, "uint64": f"U{long}"}.get(dtype, "")
            if dtype in ("int32", "int64") and value == np.iinfo(dtype).min:
                return f"{int(value) + 1}{suffix} - 1"  # C would negate a number that is out of range.
            return f"{int(value)}{suffix}"
        if np.isfinite(value):
            return np.format_float_scientific(value, trim="0") + ("f" if dtype == "float32" else "")
        bits = Const(f"uint{bit_width(dtype)}", number.bits)
        return self.spelling.from_bits[dtype].format(self._number(bits))

    def _guard(self, expr: Call, result: str, beyond: str) -> list[str]:
        return [f"if ({beyond}) {result} = {self.libm(LIBM[expr.op], expr.dtype, ['a'])};"]

    def _primitive(self, expr: Call, args: Sequence[str]) -> str:
        match expr.op, args:
            case op, [a, b] if op in COMPARISONS:
                return f"({a} {COMPARISONS[op]} {b})"
            case "select", [condition, a, b]:
                return f"({condition} ? {a} : {b})"
            case "larger" | "smaller", [a, b]:
                return f"({a} {'>' if expr.op == 'larger' else '<'} {b} ? {a} : {b})"
            case "convert", [a]:
                return f"(({self.type(expr.dtype)}){a})"
            case "bitcast", [a]:
                source = expr.args[0].dtype
                bits = self.spelling.to_bits[source].format(a) if is_float(source) else a
                if is_float(expr.dtype):
                    return self.spelling.from_bits[expr.dtype].format(bits)
                return f"(({self.type(expr.dtype)}){bits})"
        text = self._float(expr, args) if is_float(expr.dtype) else self._integer(expr, args)
        if text is None:
            raise NotImplementedError(f"{expr.op} is not defined for {expr.args[-1].dtype} operands.")
        return text

    def _float(self, expr: Call, args: Sequence[str]) -> str | None:
        match expr.op, args:
            case op, [a, b] if op in FLOAT_OPERATORS:
                return f"({a} {FLOAT_OPERATORS[op]} {b})"
            case "neg", [a]:
                return f"(-{a})"
            case "fma", [a, b, c]:
                return self.libm("fma", expr.dtype, args) if self.spelling.fuses else f"({a} * {b} + {c})"
            case op, _ if op in LIBM:
                return self.libm(LIBM[op], expr.dtype, args)
            case op, _ if op.startswith(scipy_functions.PREFIX):
                self.helpers.add(scipy_functions.pointer_text(op, len(args)))
                return f"{op}({', '.join(args)}, 0)"
        return None

    def _integer(self, expr: Call, args: Sequence[str]) -> str | None:
        result = self.type(expr.dtype)
        wrapping = f"uint{max(32, bit_width(expr.dtype))}_t"  # Only unsigned overflow is defined everywhere.
        match expr.op, args:
            case op, [a, b] if op in ARITHMETIC or op == "shl":
                return f"(({result})(({wrapping}){a} {INTEGER_OPERATORS[op]} ({wrapping}){b}))"
            case op, [a, b] if op in INTEGER_OPERATORS:
                return f"(({result})({a} {INTEGER_OPERATORS[op]} {b}))"
            case "neg", [a]:
                return f"(({result})-({wrapping}){a})"
            case "invert", [a]:
                return f"(!{a})" if expr.dtype == "bool" else f"(({result})~{a})"
            case "fma", [a, b, c]:
                return f"(({result})(({wrapping}){a} * ({wrapping}){b} + ({wrapping}){c}))"
            case "pow", [a, b]:
                return f"{self._integer_power(expr, wrapping)}({a}, {b})"
        return None

    def _integer_power(self, expr: Call, wrapping: str) -> str:
        body = [
            f"{wrapping} result = 1, square = a;",
            f"for ({wrapping} rest = b; rest; rest >>= 1, square *= square)",
            "    if (rest & 1) result *= square;",
            "return result;",
        ]
        if expr.dtype.startswith("int"):
            body.insert(0, "if (b < 0 && a != 1 && a != -1) return 0;")
        return self.function(self.type(expr.dtype), self._name(expr), self._parameters(expr), body)
