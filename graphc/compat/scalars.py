"""`theano.scalar`: what a program finds as the `scalar_op` of an elementwise node, and the scalar types."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

from ..core import FLOATS, Op
from ..core.ops import elemwise, markers
from ..core.ops.scalar import BY_NAME
from ..core.public import Public
from ..core.types import DTYPES, INTEGERS, SIGNED, UNSIGNED
from ..tensor import inv, sqr


class Scalar(NamedTuple("Scalar", [("dtype", str)]), metaclass=Public):
    """A scalar's type. Pickles hold it as a tuple."""


all_types, float_types, int_types, uint_types, integer_types = (
    tuple(map(Scalar, dtypes)) for dtypes in (DTYPES, FLOATS, SIGNED, UNSIGNED, INTEGERS)
)


class ScalarOp(metaclass=Public):
    """A class for each operation, as in Theano, whose instances are all equal."""

    name: ClassVar[str]
    primitive: ClassVar[Op]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __setstate__(self, state: object) -> None:
        """Ignore what Theano pickled, since the class says all that matters."""

    def __repr__(self) -> str:
        return self.name


class Cast(NamedTuple("Cast", [("o_type", Scalar)]), metaclass=Public):
    """The conversion to a type."""


# Theano's class for each of graphc's scalar operations, and then its name for the operation if that differs.
_NAMES = """
    identity:Identity add:Add sub:Sub mul:Mul div:TrueDiv:true_div floordiv:IntDiv:int_div mod:Mod pow:Pow
    neg:Neg abs:Abs:abs_ sign:Sgn:sgn maximum:Maximum minimum:Minimum select:Switch:switch
    eq:EQ ne:NEQ:neq lt:LT le:LE gt:GT ge:GE isnan:IsNan isinf:IsInf and:AND:and_ or:OR:or_ xor:XOR
    invert:Invert floor:Floor ceil:Ceil trunc:Trunc rint:RoundHalfToEven:round_half_to_even
    round_away:RoundHalfAwayFromZero:round_half_away_from_zero sqrt:Sqrt exp:Exp exp2:Exp2 expm1:Expm1
    log:Log log2:Log2 log10:Log10 log1p:Log1p sin:Sin cos:Cos tan:Tan arcsin:ArcSin arccos:ArcCos
    arctan:ArcTan arctan2:ArcTan2 sinh:Sinh cosh:Cosh tanh:Tanh arcsinh:ArcSinh arccosh:ArcCosh
    arctanh:ArcTanh erf:Erf erfc:Erfc sigmoid:ScalarSigmoid:scalar_sigmoid
    softplus:ScalarSoftplus:scalar_softplus
"""
_THEANOS = {ours: names for ours, *names in (row.split(":") for row in _NAMES.split())}
_BY_PRIMITIVE: dict[Op, ScalarOp] = {}

__all__ = ["Cast", "Scalar", "ScalarOp"]
__all__ += ["all_types", "float_types", "int_types", "integer_types", "uint_types"]


def _define(ours: str, primitive: Any) -> None:
    kind, name, *_ = *_THEANOS.get(ours, [ours.title()]), ours
    members = {"name": name, "primitive": staticmethod(primitive), "__module__": __name__}
    _BY_PRIMITIVE[primitive] = operation = type(kind, (ScalarOp,), members)()
    globals().update({kind: type(operation), name: operation})
    __all__.extend([kind, name])


for _row in {"identity": markers.Identity(), "sqr": sqr, "inv": inv, **BY_NAME}.items():
    _define(*_row)


def scalar_of(op: Any) -> ScalarOp | Cast:
    if isinstance(op, elemwise.Cast):
        return Cast(Scalar(op.dtype))
    if op not in _BY_PRIMITIVE:  # Such as `grad_clip`, which is not elementwise in Theano.
        raise AttributeError(f"{op!r} has no scalar_op")
    return _BY_PRIMITIVE[op]
