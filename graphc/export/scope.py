"""The translation of one graph, node by node: a function's own, a loop's step or a branch."""

from __future__ import annotations

import math
import operator
import warnings
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ..core import FLOATS, Apply, Constant, Op, Variable, toposort
from ..core.control.bodies import ControlFlowOp
from ..core.interpreter import evaluate_node
from ..core.ops import scalar
from ..core.ops.elemwise import Elemwise
from ..core.ops.views import Dim
from ..core.sites import on_behalf_of, user_site
from ..errors import ShapeError, report
from ..runtime.extents import Extent, Shape, Symbol, equal, larger, smaller
from . import checks, lengths, refusals
from .arrays import length_of
from .formulas import Formulas
from .values import Dims, OnnxValue, Size, as_value, constant, convert, only_element, refused

# From the operation, the scope, the node and its inputs' values: its output's value. The rule of a loop or a
# branch is given the positions of the outputs that are read instead, and binds those itself.
Rule: TypeAlias = Callable[..., OnnxValue | None]

_LARGEST_FOLD = 1024  # Elements. More would swell the file, and engines fold constants themselves.
_POLYNOMIAL: dict[Op, Callable[[Extent, Extent], Extent]] = {
    scalar.ADD: operator.add,
    scalar.SUB: operator.sub,
    scalar.MUL: operator.mul,
    scalar.FLOORDIV: operator.floordiv,
    scalar.MAXIMUM: larger,
    scalar.MINIMUM: smaller,
}
_MOST_FACTORS = 16  # In a size that is followed, so that long arithmetic takes linear time.


class Scope:
    def __init__(self, rules: Mapping[type[Op], Rule], float32: bool, outer: Scope | None = None) -> None:
        self.rules, self.float32 = rules, float32
        self.values: dict[Variable, OnnxValue] = {}
        self.shapes: dict[Variable, Shape] = {}
        self.required: dict[Extent, int] = {}  # Lengths without which a call fails.
        self.misfits: list[checks.Misfit] = []  # Those that no engine would notice.
        # Conditions that hold, or else an engine stops.
        self.settled: ChainMap[Extent, Extent] = outer.settled.new_child() if outer else ChainMap()
        self.formulas: Formulas = Formulas(self.size, outer.formulas if outer else None)
        self._integers: dict[Variable, Extent] = {}
        self._scalars: ChainMap[Extent, OnnxValue] = outer._scalars.new_child() if outer else ChainMap()
        # Each length that is worked out gets a symbol of its own, which keeps expressions small.
        self._symbols: ChainMap[Extent, Extent] = outer._symbols.new_child() if outer else ChainMap()
        # The first place of each, so that a tensor is not computed just for its shape.
        self._places: ChainMap[Extent, tuple[OnnxValue, int]] = (
            outer._places.new_child() if outer else ChainMap()
        )

    def entered(self, inputs: Sequence[Variable], given: Sequence[Variable]) -> Scope:
        """Return a scope within this one, in which `inputs` stand for the `given` variables."""
        inner = Scope(self.rules, self.float32, self)
        for x, outer in zip(inputs, given, strict=True):
            inner.bind(x, self.values[outer], self.shapes[outer])
            if (x.dtype, x.ndim) == ("int64", 0):
                inner._integers[x] = self.integer(outer)
        return inner

    def dtype(self, dtype: str) -> str:
        return "float32" if self.float32 and dtype == "float64" else dtype

    def constant(self, data: np.ndarray, x: Variable) -> OnnxValue:
        """Return the value of `x`. A few weights may round to 0 unremarked, but not a lone epsilon."""
        value, given = constant(data, self.dtype(x.dtype)), np.asarray(data)
        if value.dtype != x.dtype and value.data is not None:
            lost = np.isfinite(given) & np.isinf(value.data) | (given != 0) & ~value.data.any()
            if lost.any():
                cause = f"float32 cannot hold {given[lost][0]:g}, which becomes {value.data[lost][0]:g}"
                fix = "use a number between 1e-37 and 1e38 in size, or export without float32=True"
                warnings.warn(report(x.site or user_site(), cause, fix), stacklevel=1)
        return value

    def bind(self, x: Variable, value: OnnxValue, shape: Sequence[Extent | None] | None = None) -> None:
        if value.data is not None:
            shape = value.data.shape
        axes = zip(shape or [None] * x.ndim, x.broadcastable, strict=True)
        self.values[x] = value
        self.shapes[x] = tuple(1 if one else self._symbol(extent) for extent, one in axes)
        for axis, extent in enumerate(self.shapes[x]):
            self._places.setdefault(extent, (value, axis))

    def _symbol(self, extent: Extent | None) -> Extent:
        if isinstance(extent, int):
            return extent
        if extent is None or extent not in self._symbols:
            symbol = lengths.unknown_length()
            self._symbols.update({symbol: symbol, symbol if extent is None else extent: symbol})
            if extent is not None:
                self.formulas.define(symbol, extent)
            return symbol
        return self._symbols[extent]

    # What rules ask

    def size(self, extent: Extent) -> Size | None:
        """Return an extent as a size, or None for a length that only a scope within this one has."""
        if isinstance(extent, int):
            return extent
        return length_of(*self._places[extent]) if extent in self._places else self._scalars.get(extent)

    def computed(self, extent: Extent) -> Size:
        """Return an extent of this scope, without asking a tensor for its shape if that can be helped."""
        size = self.formulas.evaluate(extent)
        assert size is not None
        return size

    def lengths(self, x: Variable) -> list[Size]:
        return [n if isinstance(n, int) else length_of(*self._places[n]) for n in self.shapes[x]]

    def declared(self, x: Variable) -> Dims:
        return [extent if isinstance(extent, int) else None for extent in self.shapes[x]]

    def sizes(self, node: Apply) -> list[Size]:
        given = node.op.size_inputs(node)
        return [n if isinstance(n := self.integer(x), int) else self.values[x] for x in given]

    def refuse(self, node: Apply) -> list[OnnxValue]:
        return refused(refusals.of_node(node), [self.dtype(x.dtype) for x in node.outputs])

    # Checks

    def settle(self, a: Extent, b: Extent) -> None:
        """Note that an engine stops unless two lengths are equal."""
        self.settled.update({test: 1 for test in (equal(a, b), equal(b, a)) if isinstance(test, Symbol)})

    def require_equal(self, a: Extent, b: Extent, cause: str) -> None:
        self.misfits.append(checks.Misfit(((equal(a, b), False),), cause))

    def open_misfits(self) -> list[checks.Misfit]:
        """List once each the misfits that can happen, for all that is settled by now."""
        found: dict[Extent, checks.Misfit] = {}
        for answers, cause in self.misfits:
            answers = tuple((self.settled.get(test, test), answer) for test, answer in answers)
            found.setdefault(checks.all_hold(answers), checks.Misfit(answers, cause))
        return [misfit for happens, misfit in found.items() if happens != 0]

    def checked(self, results: Sequence[OnnxValue]) -> list[OnnxValue]:
        """Return the scope's results, behind its checks. At the end they are in the way of no fusion."""
        assertions = [
            checks.assertion(self.computed(checks.all_hold(answers)), cause)
            for answers, cause in self.open_misfits()
        ]
        # A check of what cannot be exported belongs to a part that is not needed, or is refused anyway.
        usable = [zero for zero in assertions if not zero.is_refused]
        return [checks.after(value, usable) for value in results]

    # The walk

    def translate(self, outputs: Sequence[Variable]) -> list[OnnxValue]:
        nodes = toposort(outputs, self.values)
        read = {*outputs, *(x for node in nodes for x in node.inputs)}
        for x in (*outputs, *(x for node in nodes for x in node.inputs)):
            if isinstance(x, Constant) and x not in self.values:
                self.bind(x, self.constant(x.data, x))
        for node in nodes:
            with on_behalf_of(node.site):
                if isinstance(node.op, ControlFlowOp):
                    self.rules[type(node.op)](
                        node.op, self, node, [x.index for x in node.outputs if x in read]
                    )
                elif type(node.op) in self.rules:
                    self._add(node)
                else:
                    for x, value in zip(node.outputs, self.refuse(node), strict=True):
                        self.bind(x, value)
        return [self.values[x] for x in outputs]

    def _add(self, node: Apply) -> None:
        x, operands = node.output, [self.values[source] for source in node.inputs]
        sizes = [self.integer(size) for size in node.op.size_inputs(node)]
        try:
            shape, equalities, misfits = lengths.infer(
                node, [self.shapes[source] for source in node.inputs], sizes
            )
        except ShapeError:
            error = refusals.of_misfit(node, [self.declared(source) for source in node.inputs])
            self.bind(x, refused(error, [self.dtype(x.dtype)])[0])
            return
        for pair in equalities:
            self.required.update({a: b for a, b in (pair, pair[::-1]) if isinstance(b, int)})
            if checks.engine_checks(node):
                self.settle(*pair)
        self.misfits += [] if checks.engine_checks(node) else misfits
        self._follow_integer(node)
        value = self._folded(node, operands, shape)
        if isinstance(known := self._integers.get(x), int):
            value = as_value(known)
        if value is None:
            value = self.rules[type(node.op)](node.op, self, node, *operands)
        assert value is not None
        if value.node and value.name is None and x.name is not None:
            value.name = str(x.name)
        # An operand that is passed on keeps its lengths. The other side of a switch may be a refused one.
        passed = [source for source in node.inputs if self.values[source] is value]
        self.bind(x, value, self.shapes[passed[0]] if passed else shape)

    def integer(self, x: Variable) -> Extent:
        if x not in self._integers:
            known = only_element(self.values[x])
            self._integers[x] = lengths.unknown_integer() if known is None else int(known)
            self._scalars[self._integers[x]] = convert(self.values[x], "int64")
        return self._integers[x]

    def _follow_integer(self, node: Apply) -> None:
        if isinstance(node.op, Dim):
            self._integers[node.output] = self.shapes[node.inputs[0]][node.op.axis]
        elif node.op in _POLYNOMIAL and node.output.dtype == "int64" and node.output.ndim == 0:
            a, b = map(self.integer, node.inputs)
            result = None if isinstance(a, int) and isinstance(b, int) else _POLYNOMIAL[node.op](a, b)
            if isinstance(result, Symbol) and sum(map(len, result.terms)) <= _MOST_FACTORS:
                self._integers[node.output] = result

    def _folded(
        self, node: Apply, operands: Sequence[OnnxValue], shape: Sequence[Extent | None]
    ) -> OnnxValue | None:
        """Fold a node of constants.

        Shared variables are folded only into flags and counts, so that weights keep their names.

        Arithmetic on one float64 is folded too, since `apply` must see the number that an engine would.
        """
        data = [operand.data for operand in operands if operand.data is not None]
        if len(data) < len(operands):
            return None
        count = math.prod(extent if isinstance(extent, int) else _LARGEST_FOLD + 1 for extent in shape)
        from_shared = any(operand.source is not None for operand in operands)
        is_double = isinstance(node.op, Elemwise) and self.dtype(node.output.dtype) == "float64"
        if count > (is_double or node.output.dtype not in FLOATS if from_shared else _LARGEST_FOLD):
            return None
        try:
            return self.constant(evaluate_node(node, data)[0], node.output)
        except lengths.FAILURES:  # It fails when it is run, if it ever is.
            return None
