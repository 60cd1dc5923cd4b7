"""The rows for PyTensor's operations that enclose others, and for its checks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse, LazyIfElse
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot

from ..core import Apply, Constant, Variable
from ..core.control import branches
from ..core.op import Extents, ShapeGuards, Shapes
from ..core.ops.elemwise import cast
from ..core.ops.markers import Ensure, Require
from ..core.ops.scalar import MINIMUM
from ..core.ops.views import Dim, as_size, dimshuffle
from ..core.shapes import is_count
from ..errors import report
from ..mapping import vmap
from ..runtime.extents import Shape, equal
from ..tensor.arguments import follows_from_shapes
from . import linalg
from .scans import scan
from .translation import PassesObjects, Row, Use

_FIX = "check the values that this line is given"


@dataclass(frozen=True)
class _RaiseOnData(Ensure):
    exception: type[Exception] = ValueError

    def error(self, node: Apply, *shown: np.generic) -> Exception:
        return self.exception(report(node.site, self.cause, self.fix))


@dataclass(frozen=True)
class _RaiseOnSizes(Require):
    exception: type[Exception] = ValueError

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        if guards.holds(equal(sizes[0], 0)):
            raise self.exception(report(node.site, self.cause, self.fix))
        return [shapes[0]]


def _check(use: Use, x: Variable, *conditions: Variable) -> Variable:
    ok = functools.reduce(MINIMUM, [cast(each, "bool") for each in conditions or [Constant(True)]])
    details = (use.op.msg.rstrip(".") or "a check failed", _FIX, use.op.exc_type)
    if not follows_from_shapes(ok):
        return _RaiseOnData("value", *details)(x, ok)
    checked = _RaiseOnSizes("value", *details)
    if is_count(x):  # A size stays one that a plan can work out: it gains the length of an empty vector.
        return x + Dim(0)(checked(np.zeros(0), as_size(ok)))
    return checked(x, as_size(ok))


def _ifelse(use: Use, test: Variable, *sides: Variable) -> list[Variable]:
    return branches.IfElse().make_node(cast(test, "bool"), *sides).outputs


def _lazy_ifelse(use: Use, test: Variable, *inputs: Variable) -> list[Variable]:
    sides = (use.translator.graph(op.fgraph, inputs) for op in (use.op.true_branch, use.op.false_branch))
    return _ifelse(use, test, *(x for side in sides for x in side))


def _mapped(function: Callable[..., list[Variable]], inputs: Sequence[Variable], rank: int) -> list[Variable]:
    """Apply a function along the first `rank` axes of the inputs, which broadcast against each other."""
    if not rank:
        return function(*inputs)
    axes = tuple(None if x.broadcastable[0] else 0 for x in inputs)
    inputs = [
        x if axis == 0 else dimshuffle(x, range(1, x.ndim)) for x, axis in zip(inputs, axes, strict=True)
    ]
    if 0 not in axes:
        return [x[None] for x in _mapped(function, inputs, rank - 1)]
    return list(vmap(lambda *members: _mapped(function, members, rank - 1), axes)(*inputs))


def _blockwise(use: Use, *inputs: Variable) -> list[Variable]:
    core, translator = use.op._create_dummy_core_node(use.node.inputs), use.translator.without_callbacks()
    if type(core.op) in (Dot, *linalg.ROWS):  # These take batches as they are.
        return translator.row_for(core.op)(Use(core, translator), *inputs)  # type: ignore[no-any-return]
    return _mapped(lambda *members: translator.by_row(core, members), inputs, use.op.batch_ndim(use.node))


ROWS: dict[type, Row] = {
    OpFromGraph: PassesObjects(lambda use, *inputs: use.translator.graph(use.op.fgraph, inputs)),
    IfElse: PassesObjects(_ifelse),
    LazyIfElse: PassesObjects(_lazy_ifelse),
    CheckAndRaise: PassesObjects(_check),
    Scan: PassesObjects(scan),
    Blockwise: _blockwise,
}
