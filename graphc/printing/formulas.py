"""`pp`: a graph as a formula."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..core import Apply, Variable, as_variable, toposort
from ..core.ops.elemwise import Elemwise
from ..core.ops.slicing import Slice
from ..core.ops.views import Dim, DimShuffle
from ..core.walk import variables_under
from .labels import leaf_label, only_adds_axes, op_label, subscript

_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "and": "&",
    "or": "|",
    "xor": "^",
}
_PREFIX = {"neg": "-", "invert": "~"}
# Longer parts get a line of their own, since repeating one for each reader can double the text at each level.
_LONGEST_REPEATED, _LONGEST = 60, 2000


def _applied(node: Apply, operands: Sequence[str]) -> str:
    match node.op:
        case Elemwise(name) if name in _INFIX:
            return f"({operands[0]} {_INFIX[name]} {operands[1]})"
        case Elemwise(name) if name in _PREFIX:
            return f"({_PREFIX[name]}{operands[0]})"
        case DimShuffle((1, 0)) if node.inputs[0].ndim == 2:
            return f"{operands[0]}.T"
        case Dim(axis):
            return f"{operands[0]}.shape[{axis}]"
        case Slice(layout):
            return operands[0] + subscript(layout, operands[1:])
    return operands[0] if only_adds_axes(node) else f"{op_label(node)}({', '.join(operands)})"


def pp(variable: Any) -> str:
    """Return the formula for a variable. Long parts that it uses twice follow on lines of their own.

    Example:
        >>> graphc.pp(T.tanh(T.dot(x, W) + b) ** 2)
        '(tanh((dot(x, W) + b)) ** 2.0)'
    """
    root = as_variable(variable)
    readers = Counter(x for node in toposort([root]) for x in node.inputs)
    texts: dict[Variable, str] = {}
    parts: list[str] = []
    for x in variables_under([root]):
        if (node := x.owner) is None:
            texts[x] = leaf_label(x)
            continue
        text = _applied(node, [texts[source] for source in node.inputs])
        text += f"[{x.index}]" if len(node.outputs) > 1 else ""
        if x is not root and len(text) > (_LONGEST_REPEATED if readers[x] > 1 else _LONGEST):
            parts.append(f"  where %{len(parts) + 1} = {text}")
            text = f"%{len(parts)}"
        texts[x] = text
    return "\n".join([texts[root], *reversed(parts)])
