"""Finds the activations that `graphc.tensor` spells out. Engines fuse their own into the layer before."""

from __future__ import annotations

from ..core import Apply, Variable
from ..core.ops import scalar
from ..core.ops.elemwise import Cast
from ..core.ops.views import DimShuffle
from ..core.walk import under
from . import functions
from .scope import Scope
from .values import OnnxValue, apply, only_element


def as_activation(scope: Scope, node: Apply) -> OnnxValue | None:
    """Return the fewest operators for what ends in this node.

    They give what the formula does, for NaN too.
    """
    dtype = scope.dtype(node.output.dtype)
    if dtype not in ("float32", "float64"):
        return None
    # ONNX Runtime has a float64 Clip too, but cannot load a model where that follows a Relu.
    for find in (_relu, _clip, _leaky_relu, _elu, _softsign) if dtype == "float32" else (_relu,):
        if (found := find(scope, node)) is not None:
            return found
    return None


def _numbers(scope: Scope, *variables: Variable) -> list[float | None]:
    """Return the values of constants that broadcast.

    A shared variable is none, so that it stays an initialiser.
    """
    values = [scope.values[x] if all(x.broadcastable) else None for x in variables]
    return [None if value is None or value.source is not None else only_element(value) for value in values]


def _compares(scope: Scope, test: Variable, op: object, x: Variable) -> bool:
    """Return whether `test` is op(x, 0)."""
    node = test.owner
    return bool(node and node.op is op and node.inputs[0] is x and _numbers(scope, node.inputs[1]) == [0])


def _relu(scope: Scope, node: Apply) -> OnnxValue | None:
    match node:
        case Apply(scalar.MAXIMUM, [x, zero]) if _numbers(scope, zero) == [0]:
            return apply("Relu", scope.values[x])
        case Apply(scalar.MAXIMUM, [zero, x]) if _numbers(scope, zero) == [0]:
            return apply("Relu", scope.values[x])
        case Apply(scalar.SELECT, [below, zero, Variable(Apply(scalar.MUL, [x, slope]))]):
            match slope.owner:
                case Apply(scalar.SELECT, [above, one, half]) if (
                    _numbers(scope, zero, one, half) == [0, 1, 0.5]
                    and _compares(scope, below, scalar.LT, x)
                    and _compares(scope, above, scalar.GT, x)
                ):
                    return apply("Relu", scope.values[x])
    return None


def _as_written(x: Variable) -> Variable:
    """Return x without the casts and axes that an operand is given."""
    return under(x, Cast, DimShuffle)


def _is_halfway_to_one(scope: Scope, mean: Variable, leak: Variable) -> bool:
    match _as_written(mean).owner:
        case Apply(scalar.ADD, [Variable(Apply(scalar.MUL, [half, slope])), shift]):
            return _numbers(scope, half, shift) == [0.5, 0.5] and _as_written(slope) is _as_written(leak)
    return False


def _leaky_relu(scope: Scope, node: Apply) -> OnnxValue | None:
    match node:
        case Apply(scalar.MUL, [x, Variable(Apply(scalar.SELECT, [above, one, rest]))]):
            match rest.owner:
                case Apply(scalar.SELECT, [below, leak, at_zero]) if (
                    _numbers(scope, one) == [1]
                    and _is_halfway_to_one(scope, at_zero, leak)
                    and _compares(scope, above, scalar.GT, x)
                    and _compares(scope, below, scalar.LT, x)
                    and x.type == node.output.type
                ):
                    if not (alpha := _numbers(scope, leak)[0]):
                        return apply("PRelu", scope.values[x], scope.values[leak])
                    return apply("LeakyRelu", scope.values[x], alpha=alpha)
    return None


def _elu(scope: Scope, node: Apply) -> OnnxValue | None:
    match node:
        case Apply(
            scalar.SELECT,
            [above, x, Variable(Apply(scalar.MUL, [scale, Variable(Apply(scalar.EXPM1, [y]))]))],
        ) if y is x and _compares(scope, above, scalar.GT, x):
            if (alpha := _numbers(scope, scale)[0]) is not None:
                return functions.elu(scope.values[x], alpha)
    return None


def _softsign(scope: Scope, node: Apply) -> OnnxValue | None:
    match node:
        case Apply(scalar.DIV, [x, Variable(Apply(scalar.ADD, [one, Variable(Apply(scalar.ABS, [y]))]))]):
            if y is x and _numbers(scope, one) == [1]:
                return apply("Softsign", scope.values[x])
    return None


def _clip(scope: Scope, node: Apply) -> OnnxValue | None:
    match node:
        case Apply(scalar.MINIMUM, [Variable(Apply(scalar.MAXIMUM, [x, floor])), ceiling]):
            low, high = _numbers(scope, floor, ceiling)
            if low is not None and high is not None and low <= high:
                return _hard_sigmoid(scope, x, low, high)
    return None


def _hard_sigmoid(scope: Scope, x: Variable, low: float, high: float) -> OnnxValue:
    """Match a hard sigmoid, or else a plain clip."""
    match x.owner:
        case Apply(scalar.ADD, [Variable(Apply(scalar.MUL, [inner, slope])), shift]):
            alpha, beta = _numbers(scope, slope, shift)
            if (low, high) == (0, 1) and alpha and beta:  # OpenVINO takes a 0 for the default.
                return apply("HardSigmoid", scope.values[inner], alpha=alpha, beta=beta)
    return apply("Clip", scope.values[x], low, high)
