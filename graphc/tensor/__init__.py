"""Theano's vocabulary for tensors, usually imported as `T`. It is plain Python over the primitives."""

# ruff: noqa: F401, F403
import math as _math
import types as _types
import typing as _typing

from ..core.types import DTYPES as _DTYPES
from ..core.types import TensorType as TensorType
from ..core.variable import Constant as Constant
from ..core.variable import Variable as Variable
from ..gradient import Lop, Rop, consider_constant, grad, hessian, jacobian, numeric_grad, verify_grad
from . import extra_ops, linalg, nlinalg, nnet, opt, shared_randomstreams, signal, slinalg, xlogx
from . import numpy_functions as numpy_functions
from .constructors import *
from .creation import *
from .dtypes import *
from .einstein import *
from .elementwise import *
from .extra_ops import bartlett as bartlett
from .extra_ops import bincount as bincount
from .extra_ops import compress as compress
from .extra_ops import diff as diff
from .extra_ops import fill_diagonal as fill_diagonal
from .extra_ops import fill_diagonal_offset as fill_diagonal_offset
from .extra_ops import ravel_multi_index as ravel_multi_index
from .extra_ops import unravel_index as unravel_index
from .indexing import *
from .joining import *
from .ordering import *
from .ordering import searchsorted as searchsorted
from .padding import *
from .products import *
from .reductions import *
from .shapes import *
from .slinalg import kron as kron
from .special import *
from .static import *
from .statistics import *
from .writing import *

# isort: split
from .aliases import *  # Last, so that pickles keep the names that they have used.

TensorVariable: _typing.TypeAlias = Variable
TensorConstant: _typing.TypeAlias = Constant


__all__ = [
    "extra_ops",
    "linalg",
    "nlinalg",
    "slinalg",
    "nnet",
    "opt",
    "shared_randomstreams",
    "signal",
    "xlogx",
]
__all__ += [
    name for name, value in globals().items() if name[0] != "_" and not isinstance(value, _types.ModuleType)
]

# These are left out of `__all__`, so that `from graphc.tensor import *` hides no name of Python's or NumPy's.
abs, newaxis = absolute, None  # noqa: F405
e, pi, inf, nan = _math.e, _math.pi, _math.inf, _math.nan
bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, float32, float64 = _DTYPES
