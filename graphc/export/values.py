"""An ONNX graph as plain data. As in graphc's own, a value knows its node, and unread nodes fall away."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from .dtypes import PREDICATES, computed_in

serials = itertools.count()
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def _operator(op: str, reflected: bool = False) -> Callable[[OnnxValue, Any], OnnxValue]:
    return lambda a, b: apply(op, b, a) if reflected else apply(op, a, b)


class OnnxValue:
    """A node's output, a constant with `data`, or else an input. `/` truncates integers, as in ONNX."""

    def __init__(self, dtype: str, node: OnnxNode | None = None, data: np.ndarray | None = None) -> None:
        self.dtype, self.node, self.data = dtype, node, data
        self.name: str | None = None  # The user's, which may be taken.
        # For a shared variable's value in any layout: that value itself.
        self.source: OnnxValue | None = None
        self.caution: str | None = None  # What to warn of, if the model turns out to need this value.
        self.is_refused: bool = node is not None and node.is_refused  # It, or something that it needs.
        self.serial = next(serials)

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")

    def __neg__(self) -> OnnxValue:
        return apply("Neg", self)

    def __abs__(self) -> OnnxValue:
        return apply("Abs", self)

    def __invert__(self) -> OnnxValue:
        return apply("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("a value of an exported model is known only when the model runs")


Size: TypeAlias = int | OnnxValue  # An int64 scalar, as an int if it is known now.
Dims: TypeAlias = Sequence[int | str | None]  # As ONNX declares them: fixed, named or unknown.


@dataclass(eq=False)
class OnnxNode:
    op: str
    inputs: list[OnnxValue]
    attributes: dict[str, Any]
    outputs: list[OnnxValue] = field(default_factory=list)
    refusal: Exception | None = None  # Raised only if the model turns out to need this node.

    @property
    def is_refused(self) -> bool:
        inside = [value for body in self.bodies for value, _ in body.outputs]
        return self.refusal is not None or any(value.is_refused for value in self.inputs + inside)

    @property
    def bodies(self) -> list[OnnxGraph]:
        return [body for body in self.attributes.values() if isinstance(body, OnnxGraph)]

    @property
    def needs(self) -> list[OnnxValue]:
        return self.inputs + [value for body in self.bodies for value in body.captured]


class OnnxGraph:
    """A graph. Values with a serial before `start` are those of the graph around it."""

    def __init__(
        self,
        inputs: Sequence[tuple[OnnxValue, Dims]],
        outputs: Sequence[tuple[OnnxValue, Dims]],
        start: int = -1,
    ) -> None:
        self.inputs, self.outputs, self.start = inputs, outputs, start
        self.captured = [value for value in self.values() if value in self and value.data is None]

    def __contains__(self, value: object) -> bool:
        """Return whether a value comes from outside."""
        return isinstance(value, OnnxValue) and value.serial < self.start

    def values(self) -> list[OnnxValue]:
        return values_under([value for value, _ in self.outputs], self)

    def nodes(self) -> list[OnnxNode]:
        return list({value.node: None for value in self.values() if value.node and value not in self})

    def with_inner(self) -> list[OnnxGraph]:
        found = [self]
        for body in found:
            found += [inner for node in body.nodes() for inner in node.bodies]
        return found


def values_under(outputs: Iterable[OnnxValue], stop: Container[OnnxValue]) -> list[OnnxValue]:
    """Return each value that the outputs need, once, after its own inputs."""
    order: dict[OnnxValue, None] = {}
    pending = [(output, False) for output in reversed(list(outputs))]
    while pending:
        value, ready = pending.pop()
        if ready or value.node is None or value in stop:
            order[value] = None
        elif value not in order:
            pending.append((value, True))
            pending += [(source, False) for source in reversed(value.node.needs)]
    return list(order)


def constant(data: Any, dtype: str = "int64") -> OnnxValue:
    with np.errstate(over="ignore"):
        return OnnxValue(dtype, data=np.asarray(data).astype(dtype, copy=False))


def as_value(operand: Any, dtype: str = "int64") -> OnnxValue:
    return operand if isinstance(operand, OnnxValue) else constant(operand, dtype)


def only_element(value: OnnxValue) -> Any:
    """Return the number that a constant of one element holds, or else None."""
    return value.data.item() if value.data is not None and value.data.size == 1 else None


def emit_many(op: str, inputs: Sequence[Any], dtypes: Sequence[str], **attributes: Any) -> list[OnnxValue]:
    """Emit a node as it stands. Inputs that are not values are int64 constants."""
    node = OnnxNode(op, [as_value(operand) for operand in inputs], attributes)
    node.outputs = [OnnxValue(dtype, node) for dtype in dtypes]
    return node.outputs


def emit(op: str, first: OnnxValue, *rest: Any, dtype: str | None = None, **attributes: Any) -> OnnxValue:
    """Emit a node with one output, which has the first input's dtype unless another is given."""
    return emit_many(op, [first, *rest], [dtype or first.dtype], **attributes)[0]


def refused(error: Exception, dtypes: Sequence[str]) -> list[OnnxValue]:
    node = OnnxNode("", [], {}, refusal=error)
    node.outputs = [OnnxValue(dtype, node) for dtype in dtypes]
    return node.outputs


def convert(value: OnnxValue, dtype: str) -> OnnxValue:
    """Apply ONNX's own cast, which is undefined for a float that the integer type cannot hold."""
    if value.dtype == dtype:
        return value
    if value.data is not None and value.source is None:
        return constant(value.data, dtype)
    if value.node and value.node.op == "Transpose":
        # The other order, before a MatMul, can crash ONNX Runtime.
        return emit("Transpose", convert(value.node.inputs[0], dtype), **value.node.attributes)
    return emit("Cast", value, dtype=dtype, to=np.dtype(dtype))


def apply(op: str, *operands: Any, given: Sequence[Any] = (), **attributes: Any) -> OnnxValue:
    """Apply an operator on operands of one dtype, through a wider one if engines lack a kernel for that.

    Numbers take the dtype of the values beside them. `given` are further inputs, such as axes.
    """
    dtype = next(operand.dtype for operand in operands if isinstance(operand, OnnxValue))
    wide = computed_in(op, dtype)
    inputs = [convert(as_value(operand, dtype), wide) for operand in operands]
    if op in PREDICATES:
        return emit(op, *inputs, dtype="bool")
    if dtype == "float64" and op in _NEUTRAL and any(_passes_for(_NEUTRAL[op], x) for x in inputs):
        a, b = inputs
        if op in ("Add", "Sub"):
            return emit("Sum", a, b if op == "Add" else -b)
        return emit(op, -a, -b)
    return convert(emit(op, *inputs, *given, **attributes), dtype)


def _passes_for(neutral: int, x: OnnxValue) -> bool:
    """Say whether the engine would take this for 0 or 1.

    ONNX Runtime drops an operand that rounds to 0 or 1 in float32, such as an epsilon of 1e-100.
    """
    number = only_element(x)
    return bool(
        number is not None and number != neutral and abs(number) < 2 and np.float32(number) == neutral
    )


def equal(a: Any, b: Any) -> OnnxValue:
    return apply("Equal", a, b)


def is_nan(x: OnnxValue) -> OnnxValue:
    return apply("IsNaN", x)


def where(test: OnnxValue, a: Any, b: Any, dtype: str = "int64") -> OnnxValue:
    """Choose by a condition. `dtype` is for when both choices are numbers."""
    dtype = next((choice.dtype for choice in (a, b) if isinstance(choice, OnnxValue)), dtype)
    wide = computed_in("Where", dtype)
    choices = [convert(as_value(choice, dtype), wide) for choice in (a, b)]
    return convert(emit("Where", test, *choices, dtype=wide), dtype)
