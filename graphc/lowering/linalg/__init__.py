"""Lowers Cholesky factors, linear systems and determinants to loops of kernels, for every device."""

from .rules import determinant, factor, solution

__all__ = ["determinant", "factor", "solution"]
