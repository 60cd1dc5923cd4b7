"""Walks a PyTensor graph, and builds ours by a table with a row for each class of operation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.random.op import AbstractRNGConstructor, RNGConsumerOp
from pytensor.tensor.type_other import NoneTypeT

from ..core import Constant, Variable, as_variable
from ..core.ops.elemwise import cast
from ..core.ops.views import rebroadcast
from ..core.sites import is_installed, on_behalf_of, user_site
from ..runtime.plan import Site
from .callbacks import Perform
from .values import HANDLE, is_object, is_plain, type_of


class NoRow(Exception):
    """The table cannot translate this use of an operation."""


class Use(NamedTuple):
    """What a row is given before its inputs: PyTensor's node, and the means to translate inner graphs."""

    node: Any
    translator: Translator

    @property
    def op(self) -> Any:
        return self.node.op

    @property
    def dtype(self) -> str:
        return str(self.node.outputs[0].type.dtype)


# A row gives one result or a list. They are then cast to the dtypes and broadcast patterns that PyTensor has.
Row: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class PassesObjects:
    """Marks a row that only hands its inputs on, so that they need not be tensors."""

    row: Row

    def __call__(self, *arguments: Any) -> Any:
        return self.row(*arguments)


def conformed(value: Any, like: Any) -> Variable:
    """Give the value the type of a PyTensor variable. A scalar stands for a whole tensor of them."""
    wanted = type_of(like)
    value = cast(as_variable(value), wanted.dtype)
    return rebroadcast(value, wanted.broadcastable) if is_plain(like) else value


def _site(node: Any) -> Site | None:
    """Give the user's line from the trace that PyTensor keeps."""
    for trace in getattr(node.outputs[0].tag, "trace", None) or ():
        for file, line, *_ in reversed(trace):
            if not is_installed(file):
                return Site(file, line)
    return None


class Translator:
    def __init__(self, rows: Mapping[type, Row]) -> None:
        self._rows = rows
        self.objects: list[Any] = []  # The constants that are not tensors.
        self.in_python: set[str] = set()  # The operations that have no row, but for random draws.
        self.calls_back = False
        self.may_call_back = True

    def graph(self, fgraph: Any, inputs: Sequence[Variable]) -> list[Variable]:
        """Give the outputs of a PyTensor graph, on these inputs."""
        found = dict(zip(fgraph.inputs, map(conformed, inputs, fgraph.inputs), strict=True))

        def value(x: Any) -> Variable:
            return found[x] if x in found else found.setdefault(x, self._constant(x))

        outer_site = user_site()
        for node in fgraph.toposort():
            with on_behalf_of(_site(node) or outer_site):
                found.update(zip(node.outputs, self.node(node, [*map(value, node.inputs)]), strict=True))
        return list(map(value, fgraph.outputs))

    def _constant(self, x: Any) -> Variable:
        if not is_object(x):
            return Constant(np.asarray(x.data, x.type.dtype), x.name, type_of(x).broadcastable)
        self.objects.append(x.data)
        self.calls_back = True
        return Constant(np.array(len(self.objects) - 1, HANDLE.dtype))

    def node(self, node: Any, inputs: Sequence[Variable]) -> list[Variable]:
        try:
            return self.by_row(node, inputs)
        except NoRow:
            if not self.may_call_back:
                raise
        if not isinstance(node.op, RNGConsumerOp | AbstractRNGConstructor):
            self.in_python.add(str(node.op))
        self.calls_back = True
        return Perform(node).make_node(*inputs).outputs

    def by_row(self, node: Any, inputs: Sequence[Variable]) -> list[Variable]:
        row = self.row_for(node.op)
        ends = [x for x in (*node.inputs, *node.outputs) if not isinstance(x.type, NoneTypeT)]
        if any(map(is_object, ends)) and not isinstance(row, PassesObjects):
            raise NoRow
        results = row(Use(node, self), *inputs)
        results = results if isinstance(results, list | tuple) else [results]
        return [conformed(result, x) for result, x in zip(results, node.outputs, strict=True)]

    def row_for(self, op: Any) -> Row:
        """Find the row of the nearest class. A subclass that computes in its own way inherits none."""
        for kind in type(op).__mro__:
            if kind in self._rows:
                return self._rows[kind]
            is_foreign = not kind.__module__.startswith("pytensor.")
            if is_foreign and "nfunc_spec" in vars(kind) and issubclass(kind, ScalarOp):
                return self._rows[ScalarOp]
            if is_foreign and {"perform", "impl"} & vars(kind).keys():
                break
        raise NoRow

    def without_callbacks(self) -> Translator:
        """Give a translator that raises `NoRow` where this one would run `perform`."""
        twin = Translator(self._rows)
        twin.objects, twin.may_call_back = self.objects, False
        return twin
