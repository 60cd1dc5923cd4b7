"""Users' lines, sizes, times and tables as short text."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TextIO

from ..runtime.plan import Site

WIDTH = 120


def one_line(text: object, limit: int | None = None) -> str:
    """Put text on one line.

    Control characters are spelled out, so that a name cannot break a table, a terminal or a picture.
    """
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
    return shown if limit is None or len(shown) <= limit else shown[: limit - 3] + "..."


def place(site: Site) -> str:
    return f"{one_line(os.path.basename(site.file))}:{site.line}"


def places(sites: Sequence[Site]) -> str:
    """List lines, as in `lenet.py:27,48 layers.py:9`."""
    lines: dict[str, set[int]] = {}
    for site in sites:
        lines.setdefault(one_line(os.path.basename(site.file)), set()).add(site.line)
    return " ".join(f"{file}:{','.join(map(str, sorted(numbers)))}" for file, numbers in lines.items())


def code_at(site: Site) -> str:
    return one_line(linecache.getline(site.file, site.line).strip())


class Callers:
    """Names the lines that called helper functions, for the sites of one table."""

    def __init__(self, sites: Iterable[Site]) -> None:
        chains: dict[tuple[str, int], list[set[tuple[str, int]]]] = {}
        for site in sites:
            chains.setdefault(site[:2], []).append(set(site.callers))
        self._of_every_use = {line: set.intersection(*found) for line, found in chains.items()}
        self._of_all = set.intersection(*self._of_every_use.values()) if chains else set()

    def place(self, site: Site) -> str:
        """Give a line with its callers, as in `layers.py:9 from model.py:27`, but for those of all lines."""
        callers = (Site(*line) for line in site.callers if line not in self._of_all)
        return " from ".join(map(place, [site, *callers]))

    def places(self, sites: Sequence[Site]) -> str:
        """List lines, and then just the callers that tell these uses of them from the others."""
        callers = [Site(*line) for s in sites for line in s.callers if line not in self._of_every_use[s[:2]]]
        return places(sites) + (f" from {places(callers)}" if callers else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shape_text(shape: Sequence[object]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def size_text(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:.1f} {' KMGT'[power]}B" if power else f"{nbytes} B"


def time_text(seconds: float) -> str:
    unit, scale = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.1f} {unit}"


def table(align: str, rows: Sequence[Sequence[object]]) -> list[str]:
    """Lay out a table.

    `align` has a `<` or a `>` for each column. The last column is cut short to fit the width.
    """
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    limit = max(WIDTH, sum(widths[:-1]) + 2 * len(widths) + 40)
    padded = ([f"{c:{a}{w}}" for c, a, w in zip(row, align, widths, strict=True)] for row in cells)
    return [one_line(("  " + "  ".join(row)).rstrip(), limit) for row in padded]


def emit(lines: Sequence[str], file: TextIO | Literal["str"] | None) -> Any:
    """Writes to a file, by default stdout, and gives it back as Theano does. "str" gives the text."""
    text = "".join(line + "\n" for line in lines)
    if file == "str":
        return text
    (file or sys.stdout).write(text)
    return file
