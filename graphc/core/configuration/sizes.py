"""Numbers of bytes, as people read them."""

from __future__ import annotations

import math


def show_size(nbytes: int) -> str:
    """Write a size rounded up, in a form that the settings read."""
    for power, unit in ((40, "TB"), (30, "GB"), (20, "MB"), (10, "KB")):
        if nbytes >= 2**power:
            return f"{math.ceil(100 * nbytes / 2**power) / 100:g}{unit}"
    return f"{nbytes}B"
