"""Sparse matrices, whose values are SciPy's. `docs/extending.md` describes them."""

# ruff: noqa: F403
from . import arithmetic, structure, variables
from . import patterns as patterns
from . import primitives as primitives
from .arithmetic import *
from .structure import *
from .types import SparseType
from .variables import *

__all__ = ["SparseType", *variables.__all__, *structure.__all__, *arithmetic.__all__]
