"""The one generator from which layers take their first weights, and dropout its seeds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import FLOATS, SharedVariable, refuse
from ..core.shared import shared
from ..core.types import dtype_name
from ..random import RandomStreams

_generator = np.random.default_rng(0)  # Seeded, so that the ranks of a job start from equal weights.


def manual_seed(seed: int) -> None:
    """Decide the weights of the layers that are made from now on, and dropout's masks. The default is 0."""
    global _generator
    _generator = np.random.default_rng(seed)


def _parameter(values: np.ndarray, dtype: Any) -> SharedVariable:
    if (name := dtype_name(dtype)) not in FLOATS:
        refuse(f"a layer's weights cannot be {name}", f"use one of {', '.join(FLOATS)}")
    return shared(values.astype(name, copy=False))


def uniform(shape: Sequence[int], bound: float, dtype: Any) -> SharedVariable:
    """Make a parameter whose elements are drawn evenly from -bound to bound."""
    values = _generator.random(tuple(shape), np.float32)
    values *= 2 * bound
    values -= bound
    return _parameter(values, dtype)


def normal(shape: Sequence[int], dtype: Any) -> SharedVariable:
    return _parameter(_generator.standard_normal(tuple(shape), np.float32), dtype)


def filled(shape: Sequence[int], value: float, dtype: Any) -> SharedVariable:
    return _parameter(np.full(shape, value), dtype)


def new_stream() -> RandomStreams:
    return RandomStreams(int(_generator.integers(2**63)))
