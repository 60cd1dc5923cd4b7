"""Which dtypes an operator is given. ONNX permits more than these, but engines have no kernels for them."""

from __future__ import annotations

PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}

_USUAL = ("int32", "int64", "float32", "float64")
_ORDERED = (*_USUAL, "uint64")
_KERNELS = {
    **dict.fromkeys(["And", "Or", "Xor", "Not"], ("bool",)),
    **dict.fromkeys(["Less", "LessOrEqual", "Greater", "GreaterOrEqual"], _ORDERED),
    **dict.fromkeys(["Max", "Min", "Clip", "Div", "Mod", "Abs", "Sign"], _ORDERED),
}
# A float32 sum of this many terms is right to about 1e-5, in whatever order an engine adds them.
LONGEST_SHORT_SUM = 1024
_WIDER = {"float16": "float32", "uint32": "int64", "uint64": "int64"}


def computed_in(op: str, dtype: str) -> str:
    """Choose the dtype to compute in. Casting the result back wraps, as the narrow operation would have.

    int64 stands for uint64 bit by bit, which does for all but order and division.
    """
    return dtype if dtype in _KERNELS.get(op, _USUAL) else _WIDER.get(dtype, "int32")
