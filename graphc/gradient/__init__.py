"""Symbolic gradients, and ways to change what flows back through a variable."""

from ..autodiff.placeholders import (
    DisconnectedType,
    NullType,
    disconnected_type,
    grad_not_implemented,
    grad_undefined,
)
from ..errors import DisconnectedInputError, NullTypeGradError
from .checking import GradientError, numeric_grad, verify_grad
from .interface import consider_constant, disconnected_grad, grad, grad_clip, undefined_grad, zero_grad
from .jacobians import Lop, Rop, hessian, jacobian, subgraph_grad
from .scaling import grad_scale

__all__ = [
    "grad", "Lop", "Rop", "jacobian", "hessian", "subgraph_grad",
    "consider_constant", "disconnected_grad", "grad_clip", "grad_scale", "undefined_grad", "zero_grad",
    "DisconnectedType", "NullType", "disconnected_type", "grad_not_implemented", "grad_undefined",
    "numeric_grad", "verify_grad",
    "DisconnectedInputError", "GradientError", "NullTypeGradError",
]  # fmt: skip
