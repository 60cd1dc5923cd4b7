"""A lazy choice between two results."""

from .core.control.branches import ifelse

__all__ = ["ifelse"]
