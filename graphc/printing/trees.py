"""`debugprint`: a graph as an indented tree."""

from __future__ import annotations

import string
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TextIO

from ..compile import Function
from ..compile.native import NativeProgram
from ..compile.observer import pass_settings
from ..core import Apply, Variable, blame
from ..core.control.bodies import ControlFlowOp
from ..passes.pipeline import optimize, prepare, run_passes
from .labels import leaf_label, op_label, roots_of
from .text import emit, one_line, place

_DEEPEST = 40  # A deeper part starts again at the margin, or a long chain would take quadratic room.


def rewritten(function: Any) -> list[Variable]:
    """Give a function's graph after its passes, as one stage."""
    settings = pass_settings(function.compile_options)
    outputs = run_passes("adapt", prepare(function.definition.roots, settings), settings)
    return optimize(outputs, settings) if isinstance(function.program, NativeProgram) else outputs


def graph_that_runs(function: Any) -> list[Variable]:
    """Return a function's optimised graph.

    One of several stages is shown whole, as it would be without the cuts.
    """
    stages: Sequence[Any] = getattr(function.program, "stages", ())
    return list(stages[0].graph.outputs) if len(stages) == 1 else rewritten(function)


def _letters(number: int) -> str:
    letters = ""
    while number:
        number, digit = divmod(number - 1, 26)
        letters = string.ascii_uppercase[digit] + letters
    return letters


class _Tree:
    def __init__(self, depth: int, print_type: bool, ids: str, stop_on_name: bool) -> None:
        self._depth, self._print_type, self._ids, self._stop_on_name = depth, print_type, ids, stop_on_name
        self._numbers: dict[Apply | Variable, int] = {}
        self._opened: dict[Apply, None] = {}

    def _id(self, x: Variable) -> str:
        number = self._numbers.setdefault(x.owner or x, len(self._numbers) + 1)
        shown = {"CHAR": _letters(number), "int": number - 1, "id": id(x.owner or x)}
        return f" [id {shown[self._ids]}]" if self._ids else ""

    def _line(self, x: Variable) -> str:
        if (node := x.owner) is None:
            return leaf_label(x) + self._id(x) + f" <{x.type}>" * self._print_type
        text = op_label(node) + f".{x.index}" * (len(node.outputs) > 1) + self._id(x)
        text += f" <{x.type}>" * self._print_type + f" '{one_line(x.name)}'" * (x.name is not None)
        return f"{text}  {place(node.site)}" if node.site else text

    def lines(self, roots: Sequence[Variable], margin: str = "") -> Iterator[str]:
        pending = [(x, 0, 0) for x in reversed(roots)]
        while pending:
            x, depth, indent = pending.pop()
            yield margin + " |" * indent + self._line(x)
            named = self._stop_on_name and depth and x.name is not None
            if x.owner is None or x.owner in self._opened or named or depth + 1 == self._depth:
                continue
            if indent == _DEEPEST:
                pending.insert(0, (x, depth, 0))
            else:
                self._opened[x.owner] = None
                pending += [(source, depth + 1, indent + 1) for source in reversed(x.owner.inputs)]

    def bodies(self) -> Iterator[str]:
        shown: set[Apply] = set()
        while nodes := [n for n in self._opened if isinstance(n.op, ControlFlowOp) and n not in shown]:
            shown.update(nodes)
            for node in nodes:
                assert isinstance(node.op, ControlFlowOp)
                yield from ["", f"Inside {node.op.name}{self._id(node.outputs[0])}:"]
                yield from self.lines(node.op.results, " >")


def debugprint(
    obj: Any,
    depth: int = -1,
    print_type: bool = False,
    file: TextIO | Literal["str"] | None = None,
    ids: str = "CHAR",
    stop_on_name: bool = False,
) -> Any:
    """Print a graph as a tree, each operation above its operands. One that comes again is not reopened.

    Args:
        obj: A variable as it was written, a function as it was rewritten, or a list of those.
        depth: How many levels to print, or -1 for all.
        print_type: Give each variable's type.
        file: Where to print. By default stdout; "str" returns the text instead.
        ids: How nodes are told apart: "CHAR" (letters), "int", "id" (Python's), or "" for not at all.
        stop_on_name: Do not open operands that have a name.
    """
    if ids not in ("CHAR", "int", "id", ""):
        raise ValueError(blame(f"ids is {ids!r}", "use 'CHAR', 'int', 'id' or ''"))
    items = obj if isinstance(obj, list | tuple) else [obj]
    graphs = (graph_that_runs(item) if isinstance(item, Function) else roots_of(item) for item in items)
    roots = [x for graph in graphs for x in graph]
    tree = _Tree(depth, print_type, ids, stop_on_name)
    return emit([*tree.lines(roots), *tree.bodies()] if depth else [], file)
