"""Lowers a convolution and its two gradients. The sizes and the target choose an algorithm for each."""

from .choice import convolve

__all__ = ["convolve"]
