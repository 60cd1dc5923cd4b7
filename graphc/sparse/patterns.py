"""The places at which a sparse matrix needs its gradient.

They are those that it stores, if its pattern does not depend on its values, and so arithmetic keeps the zeros
that it computes. But `csr_from_dense` and `remove0` exist to drop zeros. A matrix made from their results
also needs a gradient wherever the smallest change of an operand would give it an element.
"""

from __future__ import annotations

from ..core import Apply, Variable, toposort
from ..core.control.branches import IfElse
from ..core.control.inlining import Inlined
from ..core.ops.markers import Identity
from ..core.ops.views import dims
from ..core.walk import with_inputs
from ..tensor.creation import ones
from . import primitives as P
from .elementwise import OnStored
from .types import is_sparse, type_of


class _Dense:
    """Contains every dense variable, so that a walk stops there."""

    def __contains__(self, x: object) -> bool:
        return isinstance(x, Variable) and not is_sparse(x)


def support(x: Variable) -> Variable | None:
    """Return a matrix that stores each place where x may be nonzero nearby. None stands for all places."""
    found: dict[Variable, Variable | None] = {}
    for node in toposort([x], _Dense()):
        for output in filter(is_sparse, node.outputs):
            found[output] = _support_of(
                output, node, [found.get(operand, operand) for operand in node.inputs]
            )
    return found.get(x, x)


def pattern(x: Variable) -> Variable:
    """Return the support of x as a matrix that stores each place once."""
    return P.distinct(_like(support(x), x))


def widened(x: Variable, places: Variable | None) -> Variable:
    """Return x with zeros stored in the rest of a support."""
    if places is x:
        return x
    places = _like(places, x)
    return P.Combine("add")(x, P.with_data(places, Identity("disconnected")(P.stored(places).zeros_like())))


def is_full(x: Variable) -> bool:
    """Tell whether x needs its whole gradient. Inside a loop, where x is opaque, it is too late to ask."""
    return support(x) is None


def _support_of(x: Variable, node: Apply, operands: list[Variable | None]) -> Variable | None:
    match node.op:
        case P.Convert() | P.Dot() if not all(map(is_sparse, node.inputs)):
            return None
        case OnStored(is_full=True):
            return None
        case Inlined() if not isinstance(node.op, OnStored):
            inside = node.op.inlined(node)[x.index]
            return x if (places := support(inside)) is inside else places
        case P.Convert(prune=True):
            return operands[0]
        case _ if all(new is old for new, old in zip(operands, node.inputs, strict=True)):
            return x
        case OnStored():
            return operands[0] if node.op.is_dense_formula else x
        case P.Convert() | P.SumDuplicates() | Identity():
            return operands[0]
        case P.Transpose() | P.Take() | P.Combine("add") if any(places is None for places in operands):
            return None
        case P.Transpose() | P.Take() | P.Stack() | P.Dot() | P.Combine("add" | "mul") | IfElse():
            pairs = zip(operands, node.inputs, strict=True)
            return with_inputs(node, [_like(new, old) for new, old in pairs]).outputs[x.index]
    return x


def _like(places: Variable | None, x: Variable) -> Variable:
    """Return a support as a matrix of the type of x."""
    matrix = ones(dims(x), x.dtype) if places is None else places
    return matrix if matrix.type == x.type else P.Convert(type_of(x).format, x.dtype)(matrix)
