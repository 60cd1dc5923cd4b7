"""Turning stored records back into objects."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..compile.definition import Definition
from ..compile.functions import Function
from ..compile.parameters import In, Out
from ..core import Apply, Constant, SharedVariable, TensorType, Variable
from ..extending import FromFunctionOp
from ..runtime.device import Cell
from ..runtime.plan import Site
from ..sparse import SparseType
from .format import IN_OPTIONS, OBJECTS, VARIABLES, VERSION, op_from_record, too_new


def load(version: int, kind: str, *fields: Any) -> Any:
    """Give the object that a record stands for, or None if the record fills in objects that exist already."""
    if version > VERSION:
        raise too_new(f"version {version} of the format")
    if kind not in _READERS:
        raise too_new(f"a record {kind!r}")
    return _READERS[kind](*fields)


def _empty_variable(kind: str | type[Variable], ledger: object) -> Variable:
    if isinstance(kind, str) and kind not in VARIABLES:
        raise too_new(f"a variable of kind {kind!r}")
    return object.__new__(VARIABLES[kind] if isinstance(kind, str) else kind)


def _fill_graph(ledger: object, variables: Sequence[Any], nodes: Sequence[Any]) -> None:
    for variable, type, name, site, *value in variables:
        type = TensorType(*type) if isinstance(type, tuple) else type
        vars(variable).update(type=type, name=name, owner=None, index=0)
        variable.site = Site(*site) if site else None
        if isinstance(variable, Constant):
            [variable.data] = value
            variable.data.flags.writeable = False
        elif isinstance(variable, SharedVariable):
            variable.cell, variable.strict, variable.allow_downcast = value
    for op, inputs, outputs in nodes:
        Apply(op_from_record(*op) if isinstance(op, tuple) else op, inputs, outputs)


def _fill_attributes(graph: None, rows: Sequence[Any]) -> None:
    for variable, attributes, tag in rows:
        vars(variable).update(attributes)
        vars(variable.tag).update(tag)


def _fill_function(function: Function, record: dict[str, Any], attributes: dict[str, Any]) -> None:
    definition = Definition(record["inputs"], record["outputs"], record["updates"], record["returns"])
    Function.__init__(function, definition, record["mode"], record["name"])
    vars(function).update(attributes)


def _empty_object(name: str) -> object:
    if name not in OBJECTS:
        raise too_new(f"an object of kind {name!r}")
    return object.__new__(OBJECTS[name][0])


def _fill_object(instance: object, name: str, fields: Sequence[Any], attributes: dict[str, Any]) -> None:
    if len(fields) > len(OBJECTS[name][1]):
        raise too_new(f"an object {name!r} of {len(fields)} fields")
    vars(instance).update(zip(OBJECTS[name][1], fields, strict=True), **attributes)


def _input(options: dict[str, Any]) -> In:
    if unknown := sorted(set(options) - set(IN_OPTIONS)):
        raise too_new(f"the option {unknown[0]!r} of In")
    return In(**options)


def _public(module: str, name: str) -> Any:
    found = sys.modules.get(module) if module.partition(".")[0] == "graphc" else None
    if not (hasattr(found, name) and (module == "graphc.compat" or name in getattr(found, "__all__", ()))):
        raise too_new(f"the name {module}.{name}")
    return getattr(found, name)


_READERS: dict[str, Callable[..., Any]] = {
    "variable": _empty_variable,
    "graph": _fill_graph,
    "attributes": _fill_attributes,
    "function": lambda: object.__new__(Function),
    "definition": _fill_function,
    "node": lambda output: output.owner,
    "op": op_from_record,
    "type": TensorType,
    "sparse_type": SparseType,
    "as_op": FromFunctionOp,
    "cell": Cell,
    "object": _empty_object,
    "fields": _fill_object,
    "in": _input,
    "out": Out,
    "name": _public,
}
