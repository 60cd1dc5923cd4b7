"""The gradient through one node, with the mask that keeps unused samples out of a product's gradient."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from ..core import Apply, Trait, Variable, is_encoded
from ..core.encoded import as_tensor
from ..core.ops.elemwise import Cast, cast
from ..core.ops.scalar import ADD, SELECT
from ..core.ops.views import rebroadcast
from ..core.walk import with_inputs
from .choices import SwitchSide
from .masks import Mask, mask_for
from .reverse import derivative
from .rows import as_row, derivative_of_row


class Flow(NamedTuple):
    """A gradient, and what is known of the elements that are in use."""

    value: Variable
    mask: Mask | None = None

    def plus(self, other: Flow) -> Flow:
        a, b = self.value, other.value
        total = a + b if is_encoded(a) and is_encoded(b) else _sum(as_tensor(a), as_tensor(b))
        return Flow(total, self.mask and other.mask and self.mask.either(other.mask))


def _sum(total: Variable, term: Variable) -> Variable:
    """Add a term to a gradient. A float16 one is rounded once, and not after each of thousands of terms."""
    if (a := as_row(total)) and (b := as_row(term)) and a.has_place_of(b):  # As a skip connection makes them.
        return a._replace(value=_sum(a.value, b.value)).within(total)
    if (total.dtype, term.dtype) != ("float16", "float16"):
        return total + term
    match total:
        case Variable(Apply(Cast(), [Variable(Apply(op)) as wide])) if op is ADD:
            return cast(wide + term, "float16")
    return cast(cast(total, "float32") + term, "float16")


def _may_be_data(x: Variable, mask: Mask, changing: Container[Variable] | None) -> bool:
    """Say whether an operand is worth zeroing as a whole, which a copy of the weights is not."""
    if changing is None:
        return x.owner is not None
    return x in changing or (x.owner is not None and isinstance(mask.origin, SwitchSide))


def _without_unused(node: Apply, mask: Mask, changing: Container[Variable] | None) -> Apply:
    """Give the same product, of operands that are zero wherever they reach nothing that is in use."""
    inputs = list(node.inputs)
    for position, x in enumerate(inputs[:2]):
        own = mask_for(node, mask, position)
        if own and (own.axes or _may_be_data(x, mask, changing)):
            inputs[position] = rebroadcast(SELECT(own.used, x, 0), x.broadcastable)
    return with_inputs(node, inputs)


def through(
    node: Apply, flows: Sequence[Flow | None], wanted: Sequence[bool], changing: Container[Variable] | None
) -> list[Flow | None]:
    """From the gradients of a node's outputs, those of its leading inputs. None means zero.

    In a loop, `changing` holds what differs from step to step.
    """
    mask = flows[0].mask if flows[0] else None
    guarded = _without_unused(node, mask, changing) if mask and node.has(Trait.PRODUCT) else node
    terms = derivative_of_row(guarded, flows[0].value) if flows[0] else None
    if terms is None:
        terms = derivative(guarded, [flow.value if flow else None for flow in flows], wanted)
    return [
        Flow(term, mask_for(node, mask, k) if wanted[k] else None) if term is not None else None
        for k, term in enumerate(terms)
    ]
