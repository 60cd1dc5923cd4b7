"""Theano's vocabulary for tensors, usually imported as `T`. It is plain Python over the primitives."""

# ruff: noqa: F403
import types as _types
import typing as _typing

import graphc as _graphc

from ..core.types import TensorType as TensorType
from ..core.variable import Constant as Constant
from ..core.variable import Variable as Variable
from . import extra_ops as extra_ops
from . import nlinalg as nlinalg
from . import nnet as nnet
from . import numpy_functions as numpy_functions
from . import opt as opt
from . import shared_randomstreams as shared_randomstreams
from . import signal as signal
from . import slinalg as slinalg
from . import xlogx as xlogx
from .constructors import *
from .creation import *
from .elementwise import *
from .extra_ops import bartlett as bartlett
from .extra_ops import bincount as bincount
from .extra_ops import fill_diagonal as fill_diagonal
from .extra_ops import fill_diagonal_offset as fill_diagonal_offset
from .extra_ops import ravel_multi_index as ravel_multi_index
from .extra_ops import unravel_index as unravel_index
from .indexing import *
from .joining import *
from .ordering import *
from .products import *
from .reductions import *
from .shapes import *
from .special import *
from .static import *
from .writing import *

TensorVariable: _typing.TypeAlias = Variable
TensorConstant: _typing.TypeAlias = Constant

_FROM_GRADIENT = (
    "grad", "Lop", "Rop", "jacobian", "hessian", "consider_constant", "numeric_grad", "verify_grad",
)  # fmt: skip

__all__ = ["extra_ops", "nlinalg", "slinalg", "nnet", "opt", "shared_randomstreams", "signal", "xlogx"]
__all__ += _FROM_GRADIENT
__all__ += [
    name for name, value in globals().items() if name[0] != "_" and not isinstance(value, _types.ModuleType)
]


def __getattr__(name: str) -> _typing.Any:
    if name in _FROM_GRADIENT:  # Late, so that the gradient's own modules may import this one.
        return getattr(_graphc.gradient, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
