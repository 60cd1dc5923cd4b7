"""Storing graphs without recursion, in linear size, and with sharing kept across a whole pickle.

A variable is pickled as an empty object, so that pickle's own memo keeps its identity. The first variable
to be met is followed by flat tables that fill in itself and all that it reaches. Later ones add only what
is new, which a ledger tells.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core import Apply, Constant, SharedVariable, TensorType, Variable
from ..runtime.device import Cell
from ..runtime.snapshots import Snapshot
from .format import OP_NAMES, VARIABLES, op_record
from .records import Nested, Reduction, record

_KINDS = {variable_class: kind for kind, variable_class in VARIABLES.items()}
_OWN_ATTRIBUTES = {"type", "name", "owner", "index", "site", "tag", "_evaluators"}
_VALUE_ATTRIBUTES = {Constant: ("data",), SharedVariable: ("cell", "strict", "allow_downcast")}


class _Ledger:
    """The variables whose contents one pickler has been given.

    `__reduce__` is not told which pickler is calling. But each pickler reduces an object only once, so a
    ledger that goes into every variable's record learns when a second one has seen it. The pickler's memo
    is what keeps it alive.
    """

    _latest = threading.local()

    def __init__(self) -> None:
        self.variables: set[Variable] = set()
        self.picklers = 0
        self._snapshot: Snapshot | None = None
        self._latest.reference = weakref.ref(self)

    @classmethod
    def latest(cls) -> _Ledger:
        reference = getattr(cls._latest, "reference", None)
        return (reference and reference()) or cls()

    def read(self, cell: Cell) -> np.ndarray:
        """Give the cell's value at the step from which this pickler has all its values."""
        if not (self._snapshot and self._snapshot.is_open):
            self._snapshot = Snapshot(until_own_write=True)
        return self._snapshot.read(cell)

    def __reduce__(self) -> Reduction:
        self.picklers += 1
        return tuple, ()


class _Contents:
    """A variable's state. It is worked out when the pickler gets to it, which is after the ledger."""

    def __init__(self, variable: Variable, ledger: _Ledger) -> None:
        self._variable, self._ledger = variable, ledger

    def __reduce__(self) -> Reduction:
        ledger = self._ledger if self._ledger.picklers == 1 else _Ledger()
        if self._variable in ledger.variables:
            return dict, ()
        variables = _claim(self._variable, ledger.variables)
        nodes = dict.fromkeys(variable.owner for variable in variables if variable.owner)
        graph = Nested("graph", ledger, list(map(_variable_row, variables)), list(map(_node_row, nodes)))
        # Attributes come after the graph, since they can hold anything, even a function of that graph.
        rows = [(variable, *_attributes(variable)) for variable in variables]
        return record("attributes", graph, [row for row in rows if any(row[1:])])


def reduce_variable(variable: Variable) -> Reduction:
    ledger = _Ledger.latest()
    kind = _KINDS.get(type(variable), type(variable))  # A user's own subclass is stored by its name.
    return (*record("variable", kind, ledger), _Contents(variable, ledger))


def reduce_cell(cell: Cell) -> Reduction:
    return record("cell", _Ledger.latest().read(cell), cell.serial)


def _claim(root: Variable, claimed: set[Variable]) -> list[Variable]:
    """Add to `claimed` all that `root` reaches. Gives the new ones, each after those it is computed from."""
    order: list[Variable] = []
    roots = [root]
    while roots:
        pending = [(roots.pop(), False)]
        while pending:
            variable, ready = pending.pop()
            if variable in claimed:
                continue
            node = variable.owner
            if node and not ready:
                inner = _variables_in(op_record(node.op)) if type(node.op) in OP_NAMES else ()
                pending += [(variable, True), *((source, False) for source in (*node.inputs, *inner))]
                continue
            for output in node.outputs if node else [variable]:
                claimed.add(output)
                order.append(output)
                roots += _variables_in(_attributes(output))
    return order


def _variables_in(value: object) -> Iterator[Variable]:
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if isinstance(item, Variable):
            yield item
        elif isinstance(item, tuple | list | set | dict) and id(item) not in seen:
            seen.add(id(item))
            pending += [*item, *item.values()] if isinstance(item, dict) else item


def _value_attributes(variable: Variable) -> tuple[str, ...]:
    return next((names for kind, names in _VALUE_ATTRIBUTES.items() if isinstance(variable, kind)), ())


def _attributes(variable: Variable) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what the user has set on a variable, `default_update` included, and on its tag."""
    own = _OWN_ATTRIBUTES.union(_value_attributes(variable))
    attributes = {name: value for name, value in vars(variable).items() if name not in own}
    return attributes, dict(vars(variable.tag)) if "tag" in vars(variable) else {}


def _variable_row(variable: Variable) -> tuple[Any, ...]:
    is_dense = variable.type.__class__ is TensorType
    type = (variable.dtype, variable.broadcastable, variable.type.name) if is_dense else variable.type
    value = (getattr(variable, name) for name in _value_attributes(variable))
    return (variable, type, variable.name, variable.site and variable.site[:2], *value)


def _node_row(node: Apply) -> tuple[Any, ...]:
    return op_record(node.op) if type(node.op) in OP_NAMES else node.op, node.inputs, node.outputs
