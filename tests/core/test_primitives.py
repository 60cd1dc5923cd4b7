"""A primitive is one class and a row in each rule table. This names the rows that are missing."""

import importlib
import pkgutil

import pytest

import graphc
from graphc.autodiff import batching, reverse
from graphc.core.control.branches import Cond, IfElse
from graphc.core.control.inlining import Inlined
from graphc.core.op import Op
from graphc.core.ops.composite import Composite
from graphc.core.ops.host import HostOp
from graphc.core.ops.views import Patterned
from graphc.export import rules as export
from graphc.lowering import pipeline as lowering
from graphc.storage import format


def primitives():
    """Every dataclass of operations in `core`, but for those that run in Python or stand for a graph."""
    for module in pkgutil.walk_packages(graphc.core.__path__, "graphc.core."):
        for found in vars(importlib.import_module(module.name)).values():
            is_own = isinstance(found, type) and found.__module__ == module.name and issubclass(found, Op)
            is_own = is_own and found is not Patterned
            if is_own and hasattr(found, "__dataclass_fields__") and not issubclass(found, HostOp | Inlined):
                yield found


def named(names):
    return {kind for kind in primitives() if kind.__name__ in names.split()}


INTEGER_RESULTS = named("ArgExtreme ArgSort Dim Iota Nonzero RandomBits SearchSorted")
COMPOSITES = {kind for kind in primitives() if issubclass(kind, Composite)}
NOT_BATCHED = named("Cond IfElse Iota Nonzero RandomBits Scan")  # `autodiff/vectorising.py` handles these.
# Each table, and the primitives that do without a row. Forward mode transposes the rule of reverse mode.
# An `IfElse` becomes a `Cond` before anything runs, and no `Cond` is differentiated or stored.
TABLES = {
    "autodiff/reverse.py": (reverse.RULES, INTEGER_RESULTS | named("Cond IfElse Scan")),
    "autodiff/batching.py": (batching.RULES, NOT_BATCHED),
    "lowering/pipeline.py": (lowering.RULES, COMPOSITES | {IfElse}),
    "storage/format.py": (format.OP_NAMES, {Cond}),
    "export/rules.py": (export.RULES, named("IfElse MeanOverRanks RandomBits Sample")),
}


@pytest.mark.parametrize("table", TABLES)
def test_each_table_has_a_row_for_each_primitive(table):
    rows, exempt = TABLES[table]
    missing = sorted(kind.__name__ for kind in primitives() if kind not in rows and kind not in exempt)
    assert not missing, f"graphc/{table} has no row for {', '.join(missing)}"
    assert exempt.isdisjoint(rows)
