"""Finds float64 in a function: where it enters a narrower model, or that it is all there is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ...compile.definition import Definition
from ...core import Apply, Constant, SharedVariable, Variable, leaves, toposort
from ...core.control.bodies import ControlFlowOp, read_under
from ...core.ops.elemwise import Cast
from ...core.ops.views import DimShuffle
from ...printing.text import place
from .cards import Card
from .records import Finding

_SLOW = 4  # A card is slow at float64 if float32 is this many times faster.


def _is_narrow(x: Variable) -> bool:
    return x.dtype in ("float16", "float32")


def float64_findings(definition: Definition, float_x: str, card: Card) -> list[Finding]:
    given = [x for x in leaves(definition.roots) if x.dtype[0] == "f" and not isinstance(x, Constant)]
    weights = [x for x, _ in definition.updates if x.dtype[0] == "f" and x.ndim] or given
    wide = [x for x in weights if x.dtype == "float64"]
    is_narrow_model = any(map(_is_narrow, given)) and (float_x != "float64" or 2 * len(wide) <= len(weights))
    if is_narrow_model and (found := list(_leaks(definition.roots))):
        return found
    ratio = card.rate("float32") / card.rate("float64")
    arrays = [x for x in wide if x.ndim]
    if is_narrow_model or not arrays or ratio < _SLOW:
        return []
    message = f"The model is float64, at which the {card.name} is {ratio:.0f} times slower than at float32"
    return [
        Finding("float64", message, "set floatX=float32, and make shared variables float32", arrays[0].site)
    ]


def _graphs(roots: Sequence[Variable]) -> Iterator[list[Apply]]:
    """The nodes whose elements are computed, and likewise inside each loop."""
    read = read_under(roots)
    nodes = [node for node in toposort(roots) if not read.isdisjoint(node.outputs)]
    yield nodes
    for node in nodes:
        if isinstance(node.op, ControlFlowOp):
            yield from _graphs(node.op.results)


def _leaks(roots: Sequence[Variable]) -> Iterator[Finding]:
    """A float64 scalar, such as a reported mean, costs nothing: a leak must reach an array."""
    has_reported = False
    for nodes in _graphs(roots):
        reaches_array: set[Variable] = set()
        for node in reversed(nodes):
            if any(x.dtype == "float64" and (x.ndim or x in reaches_array) for x in node.outputs):
                reaches_array.update(node.outputs, node.inputs)
        widened: set[Variable] = set()  # Float64 that was computed from narrower floats.
        for node in nodes:
            if not any(x.dtype == "float64" for x in node.outputs):
                continue
            is_downstream = not widened.isdisjoint(node.inputs)
            if is_downstream or any(map(_is_narrow, node.inputs)):
                widened.update(x for x in node.outputs if x.dtype == "float64")
                if (
                    is_downstream
                    or isinstance(node.op, ControlFlowOp)
                    or reaches_array.isdisjoint(node.outputs)
                ):
                    continue
                operation = _served(node, nodes)
                source = _source(operation)
                # A leak's gradient widens other lines too, by way of scalars that the user never wrote.
                if not has_reported or (source and (source.ndim or not isinstance(source, Constant))):
                    has_reported = True
                    yield _finding(operation, source)


def _served(node: Apply, nodes: Sequence[Apply]) -> Apply:
    """The operation that a conversion was put in for, if its line has one."""
    for later in nodes[nodes.index(node) :]:
        if isinstance(node.op, Cast | DimShuffle) and node.output in later.inputs and later.site == node.site:
            node = later
    return node


def _as_written(x: Variable) -> Variable:
    while x.owner and isinstance(x.owner.op, Cast | DimShuffle):
        [x] = x.owner.inputs
    return x


def _source(node: Apply) -> Variable | None:
    """The float64 input, shared variable or constant that an operand of this node is computed from."""
    pending, seen = [x for x in node.inputs if x.dtype == "float64"], set[Variable]()
    for x in pending:
        if x.owner and x not in seen:
            seen.add(x)
            pending += [operand for operand in x.owner.inputs if operand.dtype == "float64"]
    found = [x for x in pending if not x.owner and not (isinstance(x, Constant) and np.all(x.data == 1))]
    return next(iter(found or [x for x in pending if isinstance(x, Constant) and x.ndim]), None)


def _finding(node: Apply, source: Variable | None) -> Finding:
    if source is None:
        operands = " and ".join(dict.fromkeys(_as_written(x).dtype for x in node.inputs))
        cause = f"{node.op.name} of {operands} gives float64"
        fix = "cast the other operand to floatX" if len(node.inputs) > 1 else "cast to floatX instead"
        return Finding("float64", f"float64 enters here: {cause}", fix, node.site)
    kind = "constant" if isinstance(source, Constant) else "input"
    kind = "shared variable" if isinstance(source, SharedVariable) else kind
    message = f"float64 enters here, in the {kind} {source.name or ''}".rstrip()
    site = source.site or node.site
    if node.site and node.site != site:
        message += f", and widens the model from {place(node.site)} on"
    fix = "declare it with dtype floatX" if kind == "input" else "convert its value with astype(floatX)"
    return Finding("float64", message, fix, site)
