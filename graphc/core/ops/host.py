"""The host callback: an operation that runs in Python, on NumPy arrays, whatever the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...errors import NullTypeGradError, ShapeError, report
from ...runtime.extents import Shape
from ..encoded import EncodedType, decoded
from ..op import Extents, Grads, Op, ShapeGuards, Shapes
from ..sites import on_behalf_of
from ..variable import Apply, Variable


class NeedsHost(Exception):
    """The sizes inside or out of `op` depend on data, so no plan can hold it, and the host must drive it."""

    def __init__(self, op: Op) -> None:
        super().__init__(f"the sizes in a {op.name} depend on data")
        self.op = op


class HostOp(Op):
    """An operation that runs in Python, between compiled stages. Subclasses define `types` and `call`.

    It runs at every call that needs one of its results, and never while compiling, so it may have side
    effects. Equal operations on the same inputs run once.
    """

    checks_own_shapes = True
    # False promises that the inputs' shapes decide the results'. A loop then saves them for its gradient.
    shapes_follow_data: ClassVar[bool] = True
    # True promises the same results from the same inputs, and no side effect.
    is_pure: ClassVar[bool] = False

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        """Return one result for each output, of its dtype and rank. The values are read-only."""
        raise NotImplementedError

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        fix = "pass this value in consider_constant, or wrap it in zero_grad"
        raise NullTypeGradError(report(node.site, f"{self.name} has no gradient for this result", fix))

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        raise NeedsHost(self)

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        try:
            results = self.call(node, *map(decoded, node.inputs, map(_read_only, values)))
        except Exception as error:
            _add_site(error, node)
            raise
        if len(results) != len(node.outputs):
            cause = f"{self.name} gave {len(results)} results, but has {len(node.outputs)} outputs"
            raise ValueError(report(node.site, cause, "give one result for each output"))
        return [_checked(node, output, result) for output, result in zip(node.outputs, results, strict=True)]


def _read_only(value: np.ndarray) -> np.ndarray:
    view = np.asarray(value).view()
    view.flags.writeable = False
    return view


def _add_site(error: Exception, node: Apply) -> None:
    """Put the user's line in an error. The error keeps its class, which callers may be waiting for."""
    fix = f"check what {node.op.name} is given on this line"
    if len(error.args) <= 1 and str(error) == "".join(map(str, error.args)):
        error.args = (report(node.site, f"{node.op.name}: {str(error).rstrip('.') or 'failed'}", fix),)
    else:
        error.add_note(report(node.site, f"{node.op.name} failed", fix))


def _checked(node: Apply, output: Variable, result: Any) -> np.ndarray:
    """Check a result and copy it, since the callback may keep the array, or return one that it was given."""
    what = f"result {output.index + 1} of {node.op.name}"
    if isinstance(output.type, EncodedType):
        with on_behalf_of(node.site):
            return output.type.encode(result, what, strict=True)
    array = np.array(result, order="C")
    if array.dtype.name != output.dtype or array.ndim != output.ndim:
        found = "None" if result is None else f"{array.ndim}-d {array.dtype}"
        cause = f"{what} is {found}, but is declared {output.ndim}-d {output.dtype}"
        raise TypeError(report(node.site, cause, "return an array of the declared type, or declare another"))
    if any(spreads and n != 1 for spreads, n in zip(output.broadcastable, array.shape, strict=True)):
        cause = f"{what} is {array.shape}, but its broadcast pattern is {output.broadcastable}"
        raise ShapeError(report(node.site, cause, "give each broadcastable axis length 1"))
    return array.astype(output.dtype, copy=False)
