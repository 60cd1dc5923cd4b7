"""The rows for PyTensor's scalar operations. Each works on whole tensors, so `Elemwise` adds nothing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import pytensor.scalar.basic as basic
import pytensor.scalar.math as maths
from pytensor.scalar.loop import ScalarLoop
from pytensor.tensor.elemwise import Elemwise

from .. import tensor as T
from ..core import FLOATS, Constant, Variable
from ..core.control.loops import Carry, Loop
from ..core.ops import scalar, special
from ..core.ops.elemwise import cast
from ..core.ops.scalar import SELECT, like
from ..core.ops.views import as_size, rebroadcast
from ..runtime.cpu.scipy_functions import address_of
from .layouts import long_axis_last, restored, transposed
from .translation import NoRow, Row, Use

_ENDLESS = 2**40


def _in_result_dtype(function: Callable[..., Any]) -> Row:
    return lambda use, *inputs: function(*(cast(x, use.dtype) for x in inputs))


def _as_given(function: Callable[..., Any]) -> Row:
    return lambda use, *inputs: function(*inputs)


def _folded(op: Callable[..., Variable]) -> Row:
    return _in_result_dtype(lambda *inputs: functools.reduce(op, inputs))


def _logical(bitwise: Callable[..., Variable], on_booleans: Callable[..., Variable]) -> Row:
    """Booleans get the arithmetic that a plan can also do on sizes."""
    return lambda use, *inputs: _folded(on_booleans if use.dtype == "bool" else bitwise)(use, *inputs)


def _rounding(op: Callable[[Variable], Variable]) -> Row:
    return lambda use, x: op(x) if x.dtype in FLOATS else x


def _quotient(x: Variable, y: Variable) -> Variable:
    """Multiply by the reciprocal of a parameter that many elements share, as the Numba back end does."""
    is_shared = any(one and not other for one, other in zip(y.broadcastable, x.broadcastable, strict=False))
    return x * (like(y, 1) / y) if is_shared and not isinstance(y, Constant) else x / y


def _log1mexp(x: Variable) -> Variable:
    return SELECT(x < like(x, -math.log(2)), scalar.LOG1P(-scalar.EXP(x)), scalar.LOG(-scalar.EXPM1(x)))


def _switch(use: Use, test: Variable, a: Variable, b: Variable) -> Variable:
    return SELECT(test, cast(a, use.dtype), cast(b, use.dtype))


def _polygamma(use: Use, n: Variable, x: Variable) -> Variable:
    return special.polygamma(n, cast(x, use.dtype))


def _by_scipy(use: Use, *inputs: Variable) -> Variable:
    """Translate any scalar operation that names a function of SciPy's as its meaning."""
    module, _, name = (getattr(use.op, "nfunc_spec", None) or [""])[0].rpartition(".")
    if module != "scipy.special" or not address_of(name, len(inputs)):
        raise NoRow
    return special.SciPyFunction(name)(*(cast(x, "float64") for x in inputs))


def _elemwise(use: Use, *inputs: Variable) -> list[Variable]:
    order = long_axis_last(use.node.outputs[0])
    inputs = tuple(transposed(x, order) for x in inputs)
    node = use.op.scalar_op.make_node(*(basic.get_scalar_type(x.dtype)() for x in inputs))
    results = use.translator.without_callbacks().by_row(node, inputs)
    # A fused operation's result need not use all its inputs, but it has their joint shape.
    if isinstance(node.op, basic.ScalarInnerGraphOp):
        results = [functools.reduce(lambda y, x: T.fill(x, y), inputs, y) for y in results]
    return [restored(y, order) for y in results]


def _scalar_loop(use: Use, steps: Variable, *inputs: Variable) -> list[Variable]:
    """Run all elements in step, until the last has finished. Those that have finished keep their values."""
    op, count = use.op, len(use.op.outputs) - use.op.is_while
    joint = functools.reduce(T.fill, [*inputs, steps])
    starts = [T.fill(joint, x) for x in inputs[:count]]
    state, fixed = [x.type() for x in starts], {x.type(): x for x in [*inputs[count:], steps]}
    *constants, limit = fixed
    results = use.translator.without_callbacks().graph(op.fgraph, [*state, *constants])
    first_count, never = T.zeros((), "int64"), T.zeros_like(joint, "bool")
    counter, has_ended = first_count.type(), never.type()
    rests = has_ended | (counter >= limit)
    ends = has_ended | (~rests & results[-1]) if op.is_while else has_ended
    carries = [
        Carry(old, start, rebroadcast(SELECT(rests, old, new), old.broadcastable))
        for old, start, new in zip(state, starts, results, strict=False)
    ]
    carries += [Carry(has_ended, never, ends), Carry(counter, first_count, counter + 1)]
    # Each element has its own limit. As a size, the largest of those would cut the function into stages.
    loop = Loop(as_size(_ENDLESS), carries, {}, fixed, [], (ends | (counter + 1 >= limit)).all())
    return loop.build().all[: count + op.is_while]


_SAME: dict[type, Callable[..., Any]] = {
    basic.Sub: scalar.SUB,
    basic.Neg: scalar.NEG,
    basic.Abs: scalar.ABS,
    basic.Sign: scalar.SIGN,
    basic.TrueDiv: _quotient,
    basic.IntDiv: scalar.FLOORDIV,
    basic.Mod: scalar.MOD,
    basic.Pow: scalar.POW,
    basic.Sqrt: scalar.SQRT,
    basic.Exp: scalar.EXP,
    basic.Exp2: scalar.EXP2,
    basic.Expm1: scalar.EXPM1,
    basic.Log: scalar.LOG,
    basic.Log2: scalar.LOG2,
    basic.Log10: scalar.LOG10,
    basic.Log1p: scalar.LOG1P,
    basic.Sin: scalar.SIN,
    basic.Cos: scalar.COS,
    basic.Tan: scalar.TAN,
    basic.ArcSin: scalar.ARCSIN,
    basic.ArcCos: scalar.ARCCOS,
    basic.ArcTan: scalar.ARCTAN,
    basic.ArcTan2: scalar.ARCTAN2,
    basic.Sinh: scalar.SINH,
    basic.Cosh: scalar.COSH,
    basic.Tanh: scalar.TANH,
    basic.ArcSinh: scalar.ARCSINH,
    basic.ArcCosh: scalar.ARCCOSH,
    basic.ArcTanh: scalar.ARCTANH,
    maths.Erf: scalar.ERF,
    maths.Erfc: scalar.ERFC,
    maths.Sigmoid: scalar.SIGMOID,
    maths.Softplus: scalar.SOFTPLUS,
    maths.Log1mexp: _log1mexp,
    maths.Erfcx: special.ERFCX,
    maths.Erfinv: special.ERFINV,
    maths.Erfcinv: special.ERFCINV,
    maths.Gamma: special.GAMMA,
    maths.GammaLn: special.GAMMALN,
    maths.Psi: special.PSI,
    maths.TriGamma: special.TRI_GAMMA,
    maths.J0: special.J0,
    maths.J1: special.J1,
    maths.I0: special.I0,
    maths.I1: special.I1,
    basic.Sqr: lambda x: x * x,
    basic.Reciprocal: lambda x: like(x, 1) / x,
    basic.Invert: lambda x: scalar.EQ(x, False) if (x.dtype, x.ndim) == ("bool", 0) else ~x,
    basic.Clip: lambda x, low, high: SELECT(x < low, low, SELECT(x > high, high, x)),
    **{kind: (lambda x: x) for kind in (basic.Identity, basic.Cast, basic.Real, basic.Conj)},
}
_PREDICATES = {
    basic.EQ: scalar.EQ,
    basic.NEQ: scalar.NE,
    basic.LT: scalar.LT,
    basic.LE: scalar.LE,
    basic.GT: scalar.GT,
    basic.GE: scalar.GE,
    basic.IsNan: scalar.ISNAN,
    basic.IsInf: scalar.ISINF,
}

ROWS: dict[type, Row] = {
    **{kind: _in_result_dtype(function) for kind, function in _SAME.items()},
    **{kind: _as_given(function) for kind, function in _PREDICATES.items()},
    basic.Add: _folded(scalar.ADD),
    basic.Mul: _folded(scalar.MUL),
    basic.Maximum: _folded(scalar.MAXIMUM),
    basic.Minimum: _folded(scalar.MINIMUM),
    basic.AND: _logical(scalar.AND, scalar.MINIMUM),
    basic.OR: _logical(scalar.OR, scalar.MAXIMUM),
    basic.XOR: _logical(scalar.XOR, scalar.NE),
    basic.Floor: _rounding(scalar.FLOOR),
    basic.Ceil: _rounding(scalar.CEIL),
    basic.Trunc: _rounding(scalar.TRUNC),
    basic.RoundHalfToEven: _rounding(scalar.RINT),
    basic.RoundHalfAwayFromZero: _rounding(scalar.ROUND_AWAY),
    basic.Imag: _as_given(T.zeros_like),
    basic.Second: _as_given(T.fill),
    basic.Switch: _switch,
    basic.Composite: lambda use, *inputs: use.translator.graph(use.op.fgraph, inputs),
    maths.PolyGamma: _polygamma,
    basic.ScalarOp: _by_scipy,
    ScalarLoop: _scalar_loop,
    Elemwise: _elemwise,
}
