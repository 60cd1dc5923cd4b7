"""Rewrites: graphs in, equivalent graphs out. None changes a type or replaces an input."""

from .simplify import optimize

__all__ = ["optimize"]
