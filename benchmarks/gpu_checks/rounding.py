"""Whether the card's arrays are further from the CPU's than rounding explains.

A sum that cancels, a rectifier at zero or a narrow format can magnify rounding without bound. So an array
outside its tolerance is wrong only if the CPU's own result moves much less when its inputs are shaken.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_TRIALS = 3
_SHAKE = 16  # Units in the last place.
_MARGIN = 4


class Excess(NamedTuple):
    array: int
    error: float
    norm: float
    element: int  # The one that is furthest off.
    got: float
    wanted: float

    def text(self, position: int) -> str:
        example = f"element {position} is {self.got:.6g}, not {self.wanted:.6g}"
        return f"is off by {self.error:.2g} in a norm of {self.norm:.2g}: {example}"


def shaken(array: np.ndarray, trial: int) -> np.ndarray:
    """Move each float a little, as its bits and the trial decide. So equal elements stay equal."""
    if array.dtype not in (np.float32, np.float64):
        return array
    mixed = array.view(f"u{array.itemsize}").astype(np.uint64) * np.uint64(
        0x9E3779B97F4A7C15 * (2 * trial + 1) % 2**64
    )
    noise = (mixed >> np.uint64(40)).astype(array.dtype) / 2**23 - 1
    with np.errstate(all="ignore"):
        return array * (1 + noise * _SHAKE * np.finfo(array.dtype).eps)


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    """Return the norm of the difference, which is infinite where only one of the two is finite."""
    with np.errstate(all="ignore"):
        differs = (a != b) & ((a == a) | (b == b))
        gaps = a[differs].astype(np.float64) - b[differs]
        return float(np.linalg.norm(gaps)) if np.isfinite(gaps).all() else np.inf


def excess(
    got: Sequence[np.ndarray],
    reference: Callable[[int | None], Sequence[np.ndarray]],
    tolerance: tuple[float, float],
) -> Excess | None:
    """Find the first array that is wrong.

    `reference(None)` gives the right arrays, and `reference(trial)` gives them from `shaken` inputs. The
    tolerance is a share of an array's norm, and an amount for each element.
    """
    wanted, (relative, each) = reference(None), tolerance
    norms = [_distance(np.where(np.isfinite(x), x, 0), np.zeros_like(x)) for x in wanted]
    errors = {k: _distance(a, b) for k, (a, b) in enumerate(zip(got, wanted, strict=True))}
    errors = {k: e for k, e in errors.items() if e > relative * norms[k] + each * wanted[k].size ** 0.5}
    for trial in range(_TRIALS):
        if errors:
            again = reference(trial)
            errors = {
                k: e for k, e in errors.items() if e == np.inf or e > _MARGIN * _distance(again[k], wanted[k])
            }
    for k, error in errors.items():
        a, b = got[k].ravel(), wanted[k].ravel()
        with np.errstate(all="ignore"):
            gaps = np.nan_to_num(np.abs(a.astype(np.float64) - b), nan=np.inf)
        worst = np.argmax(np.where((a == b) | ((a != a) & (b != b)), 0, gaps))
        return Excess(k, error, norms[k], int(worst), a[worst], b[worst])
    return None
