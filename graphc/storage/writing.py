"""The records of everything but variables."""

from __future__ import annotations

import copyreg
import functools
import sys
from collections.abc import Callable
from typing import Any

from ..compile.functions import Function
from ..compile.parameters import In, Out
from ..core import Apply, TensorType
from ..extending.functions import FromFunctionOp
from ..runtime.device import Cell
from ..sparse import SparseType
from .format import IN_OPTIONS, OBJECTS, OP_NAMES, op_record
from .records import Nested, Reduction, record
from .variables import reduce_cell


def _reduce_function(function: Function) -> Reduction:
    """Store a function.

    It is empty at first, like a variable, because its graph's attributes may refer back to it.
    """
    definition = function.definition
    fields = {
        "inputs": definition.inputs,
        "outputs": definition.outputs,
        "updates": definition.updates,
        "returns": definition.returns,
        "mode": function.mode,
        "name": function.name,
    }
    return (*record("function"), Nested("definition", function, fields, vars(function)))


def _reduce_object(name: str, instance: Any) -> Reduction:
    attributes = dict(vars(instance))
    fields = [attributes.pop(field) for field in OBJECTS[name][1]]
    return (*record("object", name), Nested("fields", instance, name, fields, attributes))


def _reduce_as_op(op: FromFunctionOp) -> Any:
    """Store an `as_op`.

    As a decorator, the operation has taken the name under which pickle would find the function.
    """
    if getattr(sys.modules.get(op.__module__), op.name, None) is op:
        return op.name
    return record("as_op", op.function, op.itypes, op.otypes)


def register() -> None:
    reducers: dict[type, Callable[[Any], Reduction]] = {
        Function: _reduce_function,
        Apply: lambda node: record("node", node.outputs[0]),
        TensorType: lambda type: record("type", type.dtype, type.broadcastable, type.name),
        SparseType: lambda type: record("sparse_type", type.format, type.dtype),
        Cell: reduce_cell,
        FromFunctionOp: _reduce_as_op,
        In: lambda entry: record("in", {name: getattr(entry, name) for name in IN_OPTIONS}),
        Out: lambda entry: record("out", entry.variable, entry.borrow),
        **dict.fromkeys(OP_NAMES, lambda op: record("op", *op_record(op))),
        **{kind: functools.partial(_reduce_object, name) for name, (kind, _) in OBJECTS.items()},
    }
    for stored_class, reducer in reducers.items():
        copyreg.pickle(stored_class, reducer)
