"""The names of NumPy and of the array API standard, for what Theano calls otherwise."""

from ..core import as_variable
from ..core.ops import scalar
from . import creation, elementwise, joining, reductions, shapes

__all__ = [
    "absolute", "sign", "negative", "positive", "subtract", "multiply", "divide", "true_divide",
    "floor_divide", "remainder", "reciprocal", "rint", "equal", "not_equal", "less", "less_equal", "greater",
    "greater_equal", "asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh", "bitwise_invert",
    "bitwise_left_shift", "bitwise_right_shift", "amax", "amin", "concat", "permute_dims", "array", "empty",
    "empty_like",
]  # fmt: skip

absolute, sign, negative, positive = scalar.ABS, scalar.SIGN, scalar.NEG, as_variable
subtract, multiply, reciprocal = scalar.SUB, scalar.MUL, elementwise.inv
divide = true_divide = scalar.DIV
floor_divide, remainder, rint = scalar.FLOORDIV, scalar.MOD, scalar.RINT
equal, not_equal = scalar.EQ, scalar.NE
less, less_equal, greater, greater_equal = scalar.LT, scalar.LE, scalar.GT, scalar.GE
asin, acos, atan, atan2 = scalar.ARCSIN, scalar.ARCCOS, scalar.ARCTAN, scalar.ARCTAN2
asinh, acosh, atanh = scalar.ARCSINH, scalar.ARCCOSH, scalar.ARCTANH
bitwise_invert = scalar.INVERT
bitwise_left_shift, bitwise_right_shift = elementwise.left_shift, elementwise.right_shift
amax, amin = reductions.max, reductions.min
concat, permute_dims = joining.concatenate, shapes.transpose
array, empty, empty_like = creation.asarray, creation.zeros, creation.zeros_like
