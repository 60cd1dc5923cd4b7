"""Test values: with `config.compute_test_value` on, each node is evaluated as it is built."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ..core import Apply, Constant, SharedVariable, Variable, as_variable, blame, is_encoded
from ..core.configuration import config
from ..core.control.bodies import ControlFlowOp
from ..core.control.branches import IfElse
from ..core.control.inlining import Inlined
from ..core.encoded import decoded
from ..core.interpreter import Interpreter, evaluate_node
from ..core.op import made_at
from ..core.ops.host import HostOp
from ..core.sites import complain
from ..core.values import convert
from ..passes.pipeline import prepare

# Nodes are also built while a graph is defined, run, loaded or shown. Looking at who is building tells these
# apart at no cost to a program that has test values off.
_NOT_EAGER = (
    *("graphc.compile.definition", "graphc.compile.functions", "graphc.compile.eager"),
    *("graphc.core.interpreter", "graphc.storage", "graphc.tools", "graphc.printing"),
)
_WITH_PLACEHOLDERS = (
    "graphc.gradient",
    "graphc.autodiff",
    "graphc.core.substitution",
    "graphc.extending.graphs",
)


def _builders() -> list[str]:
    """Return the module of each frame that led to the node, innermost first."""
    frame: FrameType | None = sys._getframe(2)
    modules = []
    while frame:
        modules.append(str(frame.f_globals.get("__name__")))
        frame = frame.f_back
    return modules


def _may_use_placeholders(modules: Sequence[str]) -> bool:
    """Say whether a loop, a gradient or a copy of a graph is being built, whose inputs need no test
    values.
    """
    caller = next((k for k, name in enumerate(modules) if not name.startswith("graphc.")), len(modules))
    in_scan = "graphc.loops.interface" in modules[:caller]
    return in_scan or any(name.startswith(_WITH_PLACEHOLDERS) for name in modules)


def _find(x: Variable) -> np.ndarray | None:
    if isinstance(x, Constant):
        return x.data
    if isinstance(x, SharedVariable):
        return x.cell.read()
    if not hasattr(x.tag, "test_value"):
        return None
    return convert(x.tag.test_value, x.type, f"the test value of {x}")


def _missing(x: Variable, where: str = "") -> str:
    fix = "set its .tag.test_value to an example"
    if x.owner:
        fix = "turn compute_test_value on, and set each input's .tag.test_value, before that line"
    return blame(f"{where}{x}{made_at(x)} has no test value", fix)


def _evaluate(node: Apply, values: Sequence[np.ndarray]) -> list[np.ndarray]:
    if not isinstance(node.op, ControlFlowOp | IfElse | Inlined) and (
        isinstance(node.op, HostOp) or not any(map(is_encoded, node.inputs))
    ):
        return evaluate_node(node, values)
    inputs = [x.type(x.name) for x in node.inputs]  # `ifelse` runs only in its prepared form.
    alone = Apply(node.op, inputs, [x.type() for x in node.outputs])
    return Interpreter(inputs, prepare(alone.outputs))(values)


def attach_test_values(node: Apply) -> None:
    modules = _builders()
    if any(name.startswith(_NOT_EAGER) for name in modules):
        return
    values = []
    for x in node.inputs:
        if (value := _find(x)) is not None:
            values.append(value)
            continue
        if config.compute_test_value != "ignore" and not _may_use_placeholders(modules):
            complain(config.compute_test_value, ValueError, _missing(x, f"{node.op.name}: "), stacklevel=1)
        return
    for output, result in zip(node.outputs, _evaluate(node, values), strict=True):
        # A view would follow a shared variable's later updates.
        output.tag.test_value = decoded(output, np.array(result))


def give_first_values(
    rows: Mapping[Variable, Variable], histories: Sequence[Mapping[Variable, Variable]]
) -> None:
    """Gives the inputs of a loop's step their first values: row 0 of a sequence, or an initial value."""
    if config.compute_test_value == "off":
        return
    for inner, sequence in rows.items():
        if (value := _find(sequence)) is not None:
            inner.tag.test_value = (
                np.array(value[0]) if len(value) else np.zeros(value.shape[1:], inner.dtype)
            )
    for history in histories:
        for inner, initial in history.items():
            if (value := _find(initial)) is not None:
                inner.tag.test_value = np.array(value)


def get_test_value(v: Any) -> Any:
    """Return a variable's test value, or the value of a constant, a shared variable or plain numbers."""
    if (value := _find(as_variable(v))) is None:
        raise AttributeError(_missing(v))
    return decoded(as_variable(v), value.copy() if isinstance(v, SharedVariable) else value)


def get_debug_values(*args: Any) -> list[Any]:
    """Return test values for `for a, b in get_debug_values(x, y): ...`, whose body runs only if there are
    test values.
    """
    if config.compute_test_value == "off":
        return []
    try:
        values = tuple(map(get_test_value, args))
    except AttributeError as error:
        complain(config.compute_test_value, AttributeError, str(error), stacklevel=2)
        return []
    return list(values) if len(values) == 1 else [values]
