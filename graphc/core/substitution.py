"""Replacing variables inside a graph: `clone`, and the `givens` of a function."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .encoded import EncodedType, is_encoded
from .ops.contraction import Contract, contract
from .ops.elemwise import Cast, Elemwise, cast
from .ops.gathering import Gather, Scatter
from .ops.joining import Concatenate, concatenate
from .ops.markers import Ensure
from .ops.slicing import SetSlice
from .ops.views import Dim, rebroadcast
from .sites import blame, on_behalf_of
from .traits import Trait
from .types import FLOATS, INTEGERS, TensorType, upcast
from .values import convert, refuse
from .variable import Apply, Constant, Variable, as_variable, holds_variables
from .walk import leaves, variables_under, with_inputs
from .widening import why_wider

Pairs = Mapping[Any, Any] | Iterable[Sequence[Any]] | None


def as_pairs(pairs: Pairs, what: str) -> list[tuple[Variable, Any]]:
    """Read a dict or a list of pairs, each led by a variable."""
    fix = "give a dict, or a list of (variable, expression) pairs"
    if isinstance(pairs, Variable) or not isinstance(pairs, Iterable | None):
        refuse(f"{what} is {pairs!r}", fix)
    items = list(pairs.items() if isinstance(pairs, Mapping) else () if pairs is None else pairs)
    for item in items:
        if not (isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], Variable)):
            refuse(f"{what} holds {item!r}", fix)
    return [(old, new) for old, new in items]


def as_stand_in(value: Any, old: Variable, what: str) -> Variable:
    """Convert a value to stand in for a variable. Plain numbers become a constant of its type."""
    if holds_variables(value):
        return as_variable(value)
    if isinstance(old.type, EncodedType):
        return old.type.constant(value, what)
    return Constant(convert(value, old.type, what), broadcastable=old.broadcastable)


def read_replacements(pairs: Pairs, what: str, strict: bool) -> dict[Variable, Variable]:
    replacements: dict[Variable, Variable] = {}
    for old, value in as_pairs(pairs, what):
        if old in replacements:
            raise ValueError(blame(f"{what} names {old} twice", "keep one of the two"))
        new = as_stand_in(value, old, f"the replacement for {old}")
        if (is_encoded(old) or is_encoded(new)) and new.type != old.type:
            cause = f"{what} replaces {old}, which is {old.type}, by {new}, which is {new.type}"
            refuse(cause, "give a replacement of the same type, as graphc.sparse makes for a sparse matrix")
        if new.ndim != old.ndim:
            cause = f"{what} replaces {old}, which is {old.ndim}-d, by {new}, which is {new.ndim}-d"
            refuse(cause, "give a replacement with the same number of axes")
        if strict and new.dtype != old.dtype:
            cause = f"{what} replaces {old}, which is {old.dtype}, by {new}, which is {new.dtype}"
            origin, fix = why_wider(new, old.dtype, f"use T.cast(replacement, '{old.dtype}')")
            refuse(cause + origin, fix)
        replacements[old] = rebroadcast(new, old.broadcastable) if strict else new
    return replacements


def substitute(outputs: Sequence[Variable], new: dict[Variable, Variable]) -> list[Variable]:
    """Return the outputs with replacements made.

    `new` gains every variable met, so a later call extends this.
    """
    for variable in variables_under(outputs, new):
        if variable in new:
            continue
        if (node := variable.owner) is None:
            new[variable] = variable
        else:
            results = _reapply(node, [new[source] for source in node.inputs])
            for old, result in zip(node.outputs, results, strict=True):
                new.setdefault(old, result)
    return [new[output] for output in outputs]


def _reapply(node: Apply, inputs: Sequence[Variable]) -> Sequence[Variable]:
    if all(new.type == old.type for new, old in zip(inputs, node.inputs, strict=True)):
        return with_inputs(node, inputs).outputs
    with on_behalf_of(node.site):
        match node.op:
            case Cast(dtype):
                return [cast(inputs[0], dtype)]
            case Elemwise():
                return [node.op(*inputs)]
            case Contract(left, right, result):
                return [contract(inputs[0], left, inputs[1], right, result)]
            case Concatenate(axis):
                return [concatenate(inputs, axis)]
        # Other operations take the dtype of their first input, and rely on the patterns that they had.
        retyped = [rebroadcast(new, old.broadcastable) for new, old in zip(inputs, node.inputs, strict=True)]
        if isinstance(node.op, SetSlice | Scatter):
            retyped[:2] = [cast(x, upcast(retyped[0].dtype, retyped[1].dtype)) for x in retyped[:2]]
        for position, (new, old) in enumerate(zip(retyped, node.inputs, strict=True)):
            if new.dtype != old.dtype and not {new.dtype, old.dtype} <= set(FLOATS):
                _require_any_dtype(node, position, new)
        return node.op.make_node(*retyped).outputs


def _require_any_dtype(node: Apply, position: int, new: Variable) -> None:
    """Raise unless the node suits a new dtype.

    Beyond a change of float width, only operations that do no arithmetic suit another dtype.
    """
    moves_elements = node.has(Trait.MOVES) and position in node.op.connected(node, 0)
    indexes = isinstance(node.op, Gather | Scatter) and new.dtype in INTEGERS
    if not (moves_elements or indexes or isinstance(node.op, Dim | Ensure)):
        old = node.inputs[position]
        cause = f"{node.op.name} was built for {old.dtype}, and a replacement gives it {new.dtype}"
        refuse(cause, f"use T.cast(replacement, '{old.dtype}')")


def clone(output: Any, replace: Pairs = None, strict: bool = True, share_inputs: bool = True) -> Any:
    """Return a variable, or a list of them, computed as `output` is but with some variables replaced.

    Args:
        replace: Pairs of a variable and what stands in for it. All are replaced at once.
        strict: A replacement must have the dtype of what it replaces. If False, types are worked out
            anew, but constants and casts in the graph keep theirs.
        share_inputs: If False, the inputs are new variables too. A shared one keeps its storage.
    """
    many = isinstance(output, list | tuple)
    outputs = [as_variable(item) for item in (output if many else [output])]
    new = read_replacements(replace, "replace", strict)
    if not share_inputs:
        new |= {leaf: copy.copy(leaf) for leaf in leaves(outputs, new) if leaf not in new}
    replaced = set(new)
    results = substitute(outputs, new)
    # Where a replacement has no test value, the old ones stay, as in Theano.
    for old in new.keys() - replaced:
        if "tag" in vars(old) and "test_value" in vars(old.tag) and new[old].owner:
            vars(new[old].tag).setdefault("test_value", old.tag.test_value)
    return results if many else results[0]


def clone_with_new_inputs(node: Apply, inputs: Sequence[Variable], strict: bool) -> Apply | None:
    """Apply a node's operation to other inputs, as Theano's method of this name does."""
    # Fresh leaves, since a node may read one variable twice.
    node = Apply(node.op, [old.type() for old in node.inputs], list(map(Variable.clone, node.outputs)))
    new = read_replacements(list(zip(node.inputs, inputs, strict=True)), "inputs", strict)
    return substitute(node.outputs, new)[0].owner


def filter_variable(type: TensorType, value: Any, allow_convert: bool) -> Variable:
    """Give a value as a variable of this type, as Theano's method of this name does."""
    slot = type()
    if not allow_convert and (given := as_stand_in(value, slot, "the value")).type != type:
        raise TypeError(blame(f"{given} is a {given.type}", f"give a {type}"))
    return read_replacements([(slot, value)], "filter_variable", strict=True)[slot]
