"""A sketch as boxes, arrows and groups, in Graphviz's language."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core import SharedVariable, Variable
from ..runtime.plan import Launch
from .kernels import describe, runs_on
from .labels import shape_of
from .sketch import Cluster, Item, Sketch, Source
from .text import one_line, places

_MOST_OPERATIONS_OPEN = 40  # With more, the arrows between kernels' operations hide the model's structure.
_WRAP = 30

_STYLES = {
    "operation": 'style="rounded,filled" fillcolor="#ffffff" color="#5b6b7c"',
    "host": 'style="rounded,filled" fillcolor="#f6d9ec" color="#a2487f"',
    "input": 'style=filled fillcolor="#d7efd2" color="#4e8a44"',
    "state": 'style=filled fillcolor="#d7efd2" color="#4e8a44"',
    "shared": 'style=filled fillcolor="#fdf0c8" color="#b08a1c"',
    "result": 'style=filled fillcolor="#ffd9bd" color="#b8621e"',
    "kernel": 'style="rounded,filled" fillcolor="#e1ecf8" color="#8fb0d4"',
    "library": 'style="rounded,filled" fillcolor="#e7e0f6" color="#9b87cc"',
    "body": 'style="rounded,dashed" color="#5b6b7c" fontsize=13',
}
_FED_BACK = ' [style=dashed constraint=false color="#4e8a44"]'
_PREAMBLE = (
    "graph [fontname=Helvetica fontsize=10 labeljust=l ranksep=0.25 nodesep=0.2 newrank=true]",
    'node [fontname=Helvetica fontsize=11 shape=box height=0.25 width=0.4 margin="0.08,0.04"]',
    'edge [arrowsize=0.6 color="#5b6b7c"]',
)


@dataclass(eq=False)
class _Shape:
    """A box, or with `members` a group."""

    name: str
    lines: list[str]
    style: str
    members: list[_Shape] = field(default_factory=list)
    reads: dict[str, None] = field(default_factory=dict)  # The shared variables of a closed kernel.
    updates: dict[str, None] = field(default_factory=dict)


class _Copy(NamedTuple):
    """An item, as one of its kernels computes it."""

    item: Item
    kernel: int | None


class Drawing:
    """A kernel is a group around its operations. In a large `compact` picture it is closed, into one box."""

    def __init__(self, subject: Any, label_size: int = 70, compact: bool = True) -> None:
        self._sketch = sketch = Sketch(subject, detailed=not compact)
        self._is_closed = compact and bool(sketch.kernels) and sketch.item_count > _MOST_OPERATIONS_OPEN
        self._label_size = label_size
        self._page = _Shape("", [], "")
        self._shapes: dict[object, _Shape] = {}
        self._arrows: dict[str, None] = {}
        copies = [_Copy(item, None) for item in sketch.results]
        seen = set(copies)
        for copy in copies:
            item = copy.item
            ends = itertools.chain(
                ((source, "") for source in item.sources), ((x, _FED_BACK) for x in item.next_values)
            )
            for source, style in ends:
                start = _choose(source, copy.kernel)
                self._connect(start, copy, style)
                if isinstance(start, _Copy) and start not in seen:
                    seen.add(start)
                    copies.append(start)
            if not item.sources:
                self._box(copy)

    @property
    def box_count(self) -> int:
        return len(self._shapes)

    def _connect(self, start: _Copy | Variable, end: _Copy, style: str) -> None:
        if self._is_closed and isinstance(start, SharedVariable) and end.kernel:
            self._box(end).reads[self._sketch.name_of(start)] = None
        elif self._is_closed and isinstance(start, _Copy) and start.kernel and end.item.updates:
            self._box(start).updates[end.item.updates] = None
        else:
            tail = self._box(start) if isinstance(start, _Copy) else self._leaf(start, end)
            if tail is not (head := self._box(end)):
                self._arrows[f"{tail.name} -> {head.name}{style}"] = None

    def _shape(self, key: object, lines: Sequence[str], style: str, parent: _Shape) -> _Shape:
        if key not in self._shapes:
            self._shapes[key] = _Shape(f"n{len(self._shapes)}", list(lines), style)
            parent.members.append(self._shapes[key])
        return self._shapes[key]

    def _body(self, body: Cluster | None) -> _Shape:
        return self._shape(body, [body.title], "body", self._body(body.parent)) if body else self._page

    def _kernel(self, number: int, body: Cluster | None) -> _Shape:
        if number in self._shapes:
            return self._shapes[number]
        step, shape = self._sketch.kernels[number]
        is_generated = isinstance(step, Launch)
        title = f"{'kernel' if is_generated else runs_on(step)} {number}"
        lines = [f"{title}: {shape}" if shape else title, places(step.sites)]
        lines += _wrapped(describe(step).split(", ")) if self._is_closed else []
        return self._shape(number, lines, "kernel" if is_generated else "library", self._body(body))

    def _box(self, copy: _Copy) -> _Shape:
        item, number = copy
        parent = self._kernel(number, item.body) if number else self._body(item.body)
        return parent if number and self._is_closed else self._shape(copy, item.lines, item.style, parent)

    def _leaf(self, x: Variable, reader: _Copy) -> _Shape:
        """Draw an input.

        Each kernel has its own box for an input, which saves arrows across the whole picture.
        """
        lines, style, number = [self._sketch.name_of(x)], "input", reader.kernel
        if isinstance(x, SharedVariable):
            lines, style = [*lines, shape_of(x, x.cell.shape)], "shared"
        inside = self._kernel(number, reader.item.body) if number and not self._is_closed else self._page
        return self._shape((x, number), lines, style, inside)

    def _quoted(self, lines: Iterable[str], end: str) -> str:
        """Quote a label. Graphviz reads backslashes and entities in a label, and a quote would end it."""
        escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
        shown = (one_line(line, self._label_size).translate(escapes) + end for line in lines)
        return f'"{"".join(shown)}"'

    def _table(self, kernel: _Shape) -> str:
        """Return a closed kernel's label, in Graphviz's HTML, in which it still reads backslashes."""
        escapes = str.maketrans({"\\": "\\\\", "&": "&amp;", "<": "&lt;", ">": "&gt;"})
        title, where, *operations = kernel.lines
        rows = [(title, 'point-size="10"'), *((line, 'point-size="12"') for line in operations)]
        reads = [name for name in kernel.reads if name not in kernel.updates]
        for verb, names, colour in (("reads ", reads, "#7a5c00"), ("updates ", kernel.updates, "#b04a00")):
            rows += [(line, f'point-size="10" color="{colour}"') for line in _wrapped(sorted(names), verb)]
        rows += [(where, 'point-size="10" color="#5b6b7c"')] * bool(where)
        texts = ((one_line(text, self._label_size).translate(escapes), font) for text, font in rows)
        cells = "".join(f"<tr><td><font {font}>{text}</font></td></tr>" for text, font in texts)
        return f'<<table border="0" cellspacing="0" cellpadding="0">{cells}</table>>'

    def _statements(self, group: _Shape) -> Iterator[str]:
        for shape in group.members:
            style = _STYLES[shape.style]
            if shape.members:
                title = self._quoted(shape.lines, "\\l")
                yield from [f"subgraph cluster_{shape.name} {{", f"graph [label={title} fontsize=10 {style}]"]
                yield from [*self._statements(shape), "}"]
            else:
                is_kernel = shape.style in ("kernel", "library")
                label = self._table(shape) if is_kernel else self._quoted(shape.lines, "\\n")
                yield f"{shape.name} [label={label} {style}]"

    def dot(self) -> str:
        statements = [*_PREAMBLE, *self._statements(self._page), *self._arrows]
        return "\n".join(["digraph graphc {", *statements, "}\n"])


def _wrapped(words: Sequence[str], start: str = "") -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1] + word) <= _WRAP:
            lines[-1] += f", {word}"
        else:
            lines.append(word if lines else start + word)
    return lines


def _choose(source: Source, reader: int | None) -> _Copy | Variable:
    """Choose where an arrow starts.

    A kernel computes a value itself if it can, and otherwise reads that of the latest one which does.
    """
    if not isinstance(source, Item):
        return source
    earlier = [number for number in source.kernels if reader is None or number <= reader]
    return _Copy(source, max(earlier or source.kernels, default=None))
