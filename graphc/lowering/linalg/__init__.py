"""Lowers Cholesky factors, linear systems and determinants to loops of kernels, for every device."""

from .rules import cofactors, determinant, factor, solution

__all__ = ["cofactors", "determinant", "factor", "solution"]
