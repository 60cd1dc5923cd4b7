"""Warns of float64 that would slow a card: where it enters a narrower model, or that it is all there is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...compile.definition import Definition
from ...core import Apply, Constant, SharedVariable, Variable, leaves, toposort
from ...core.control.bodies import ControlFlowOp, read_under
from ...core.widening import Widening, first_widening, widenings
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


def _costly(roots: Sequence[Variable]) -> Iterator[Apply]:
    """Yield the nodes whose float64 reaches an array. A scalar, such as a reported mean, costs nothing."""
    read, reaches_array = read_under(roots), set[Variable]()
    for node in reversed(toposort(roots)):
        if read.isdisjoint(node.outputs):
            continue
        if isinstance(node.op, ControlFlowOp):
            yield from _costly(node.op.results)
        if any(x.dtype == "float64" and (x.ndim or x in reaches_array) for x in node.outputs):
            reaches_array.update(node.inputs)
            yield node


def _leaks(roots: Sequence[Variable]) -> Iterator[Finding]:
    nodes = sorted(costly := set(_costly(roots)), key=lambda node: node.serial)
    found = [one for one in (first_widening(nodes), *widenings(nodes)) if one and one.node in costly]
    # A leak's gradient widens other lines too, by way of scalars that the user never wrote.
    return map(_finding, found[:1] + [one for one in found[1:] if _is_data(one.origin)])


def _is_data(x: Variable) -> bool:
    return x.data.size > 1 if isinstance(x, Constant) else x.owner is None


def _finding(widening: Widening) -> Finding:
    """Point at the line to change, which for float64 data is the one that made it."""
    node, cause, fix, origin = widening
    if not _is_data(origin):
        return Finding("float64", f"float64 enters here: {cause}", fix, node.site)
    kind = "constant" if isinstance(origin, Constant) else "input"
    kind = "shared variable" if isinstance(origin, SharedVariable) else kind
    message = f"float64 enters here, in the {kind} {origin.name or ''}".rstrip()
    site = origin.site or node.site
    if node.site and node.site != site:
        message += f", and widens the model from {place(node.site)} on"
    return Finding("float64", message, fix, site)
