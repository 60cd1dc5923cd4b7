"""`ifelse`, and the pass that moves into each branch what only that branch needs.

In the user's graph both branches are ordinary inputs, so that `grad` and `givens` reach into them.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ...errors import report
from ...runtime.extents import Extent, Shape
from ..encoded import is_encoded
from ..op import Extents, Op, ShapeGuards, Shapes
from ..ops.elemwise import cast
from ..ops.views import rebroadcast
from ..shapes import Inferred
from ..sites import user_site
from ..types import TensorType
from ..variable import Apply, Constant, Variable, as_variable
from ..walk import leaves, rebuild, toposort
from .bodies import (
    SIZE_ERRORS,
    BodyChange,
    Compiler,
    Enclosing,
    NeedsHost,
    Run,
    read_under,
    replace_together,
    sizes_last,
    zeros_for,
)

# The conditions that lead into a branch, outermost first, each with the value that it has there.
Path: TypeAlias = tuple[tuple[Variable, bool], ...]


@dataclass(frozen=True)
class IfElse(Op):
    """Takes a boolean, the results for when it is true, and those for when it is not.

    It never runs, since `enclose_branches` makes a `Cond` of it. The backward walk knows its derivative.
    """

    def types(self, *inputs: Variable) -> list[TensorType]:
        half = len(inputs) // 2
        for first, second in zip(inputs[1 : 1 + half], inputs[1 + half :], strict=True):
            if (is_encoded(first) or is_encoded(second)) and first.type != second.type:
                cause = f"ifelse: one branch is {first.type}, and the other is {second.type}"
                raise TypeError(report(user_site(), cause, "convert one to the type of the other"))
            if (first.dtype, first.ndim) != (second.dtype, second.ndim):
                cause = f"ifelse: one branch is {first.ndim}-d {first.dtype}, "
                cause += f"and the other is {second.ndim}-d {second.dtype}"
                fix = "give both the same number of axes, and the same dtype with T.cast"
                raise TypeError(report(user_site(), cause, fix))
        return [
            a.type
            if a.type == b.type
            else TensorType(a.dtype, map(all, zip(a.broadcastable, b.broadcastable, strict=True)))
            for a, b in zip(inputs[1 : 1 + half], inputs[1 + half :], strict=True)
        ]

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return [0, 1 + output, 1 + len(node.outputs) + output]  # The condition gets zeros, as in `switch`.


def side_of(node: Apply, taken: bool) -> list[Variable]:
    """An `IfElse`'s results for one value of its condition."""
    return node.inputs[1 : 1 + len(node.outputs)] if taken else node.inputs[1 + len(node.outputs) :]


def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """One of two results. What only the other needs is not computed, and cannot fail.

    Args:
        condition: A scalar, which is true unless it is 0.
        then_branch: A variable, or a list or tuple of them.
        else_branch: As many, with the same dtypes and ranks. Shapes may differ.
        name: The name of the result, if there is just one.

    Example:
        first = ifelse(x.shape[0] > 0, x[0], np.float64(0))
    """
    test = as_variable(condition)
    if test.ndim:
        cause = f"ifelse: the condition must be a scalar, but it is {test.ndim}-d"
        raise TypeError(report(user_site(), cause, "use T.switch to choose element by element"))
    first, second = (
        [as_variable(x) for x in (side if isinstance(side, list | tuple) else [side])]
        for side in (then_branch, else_branch)
    )
    if len(first) != len(second) or not first:
        cause = f"ifelse: one branch has {len(first)} results, and the other has {len(second)}"
        raise ValueError(report(user_site(), cause, "give both the same number, of one or more"))
    patterns = [type.broadcastable for type in IfElse().types(test, *first, *second)]
    sides = map(rebroadcast, first + second, patterns * 2)
    results = IfElse().make_node(cast(test, "bool"), *sides).outputs
    if len(results) == 1:
        results[0].name = name
    if isinstance(then_branch, list | tuple):
        return tuple(results) if isinstance(then_branch, tuple) else list(results)
    return results[0]


def common_path(paths: Sequence[Path]) -> Path:
    shared = 0
    while all(len(path) > shared and path[shared] == paths[0][shared] for path in paths):
        shared += 1
    return paths[0][:shared]


def zero_elsewhere(g: Variable, x: Variable, path: Path) -> Variable:
    """The gradient for `x`, given that it is `g` at the end of `path` and zero in all other branches."""
    zeros = zeros_for(x, g.type)
    for condition, taken in reversed(path):
        g = IfElse()(condition, *((g, zeros) if taken else (zeros, g)))
    return g


def _add_path(paths: dict[Path, None], path: Path) -> None:
    """What both sides of a condition need is needed whatever its value."""
    while path and (sibling := (*path[:-1], (path[-1][0], not path[-1][1]))) in paths:
        del paths[sibling]
        path = path[:-1]
    paths[path] = None


def paths_to(outputs: Sequence[Variable]) -> dict[Apply, list[Path]]:
    """Give for each node the branches that need it. The empty path alone means that it always runs."""
    needs: dict[Apply | None, dict[Path, None]] = defaultdict(dict, {x.owner: {(): None} for x in outputs})
    found: dict[Apply, list[Path]] = {}
    for node in reversed(toposort(outputs)):
        paths = found[node] = [()] if () in needs[node] else list(needs[node])
        for position, x in enumerate(node.inputs):
            turn: Path = ()
            if isinstance(node.op, IfElse) and position:
                turn = ((node.inputs[0], position <= len(node.outputs)),)
            for path in paths if x.owner else ():
                if len(path) > sys.getrecursionlimit() // 3:  # Spares the minutes that it would take to fail.
                    raise RecursionError
                _add_path(needs[x.owner], path + turn)
    return found


def always_needed(outputs: Sequence[Variable]) -> set[Apply]:
    """The nodes that must run whichever branches are taken."""
    return {node for node, paths in paths_to(outputs).items() if () in paths}


@dataclass(frozen=True)
class Cond(Enclosing):
    """Takes a boolean and then `inputs`, whose last `size_count` decide sizes. Runs one of two graphs."""

    inputs: tuple[Variable, ...]
    then: tuple[Variable, ...]
    otherwise: tuple[Variable, ...]
    size_count: int

    @property
    def name(self) -> str:
        return "ifelse"

    @property
    def results(self) -> tuple[Variable, ...]:
        return self.then + self.otherwise

    def size_inputs(self, node: Apply) -> list[Variable]:
        return node.inputs[len(node.inputs) - self.size_count :]

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [x.type for x in self.then]

    def bind(self, shapes: Shapes, sizes: Extents) -> tuple[dict[Variable, Shape], dict[Variable, Extent]]:
        """The shapes and values that the branches start from."""
        values = zip(self.inputs[len(self.inputs) - self.size_count :], sizes, strict=True)
        return dict(zip(self.inputs, shapes[1:], strict=True)), dict(values)

    def infer_branch(
        self, branch: Sequence[Variable], shapes: Shapes, sizes: Extents, guards: ShapeGuards
    ) -> Inferred:
        return self.infer_body(branch, *self.bind(shapes, sizes), guards)

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        possible = []
        for branch in (self.then, self.otherwise):
            try:
                known = self.infer_branch(branch, shapes, sizes, guards)
            except SIZE_ERRORS:  # An error only if the branch is taken, and then there is no result.
                continue
            possible.append([known.shapes[x] for x in branch])
        if not possible or not all(
            all(map(guards.same, a, b)) for a, b in zip(possible[0], possible[-1], strict=True)
        ):
            raise NeedsHost(self)
        return possible[0]

    def with_bodies(self, node: Apply, change: BodyChange) -> Sequence[Variable]:
        given = dict(zip(self.inputs, node.inputs[1:], strict=True))
        return _cond(node.inputs[0], given, change(self.then, given), change(self.otherwise, given))

    def live_inputs(self, node: Apply, read: Collection[int]) -> list[Variable]:
        live = read_under([branch[k] for branch in (self.then, self.otherwise) for k in read])
        pairs = zip(self.inputs, node.inputs[1:], strict=True)
        return [node.inputs[0], *(outer for inner, outer in pairs if inner in live)]

    def driver(self, node: Apply, compile: Compiler) -> Run:
        compiled: dict[bool, Run] = {}

        def run(values: Sequence[np.ndarray]) -> list[np.ndarray]:
            taken = bool(values[0])
            if taken not in compiled:
                compiled[taken] = compile(self.inputs, self.then if taken else self.otherwise)
            return compiled[taken](values[1:])

        return run


def _cond(
    test: Variable, given: Mapping[Variable, Variable], then: list[Variable], otherwise: list[Variable]
) -> list[Variable]:
    inputs, size_count = sizes_last(given, then + otherwise)
    op = Cond(inputs, tuple(then), tuple(otherwise), size_count)
    return op.make_node(test, *(given[x] for x in inputs)).outputs


def enclose_branches(outputs: Sequence[Variable]) -> list[Variable]:
    """Turns each `IfElse` into a `Cond`. Those with one condition are joined, so that they share work."""
    if not any(isinstance(node.op, IfElse) for node in toposort(outputs)):
        return list(outputs)
    certain = always_needed(outputs)
    outside = {x for node in certain for x in node.outputs}

    def condition_of(node: Apply) -> Variable | None:
        return node.inputs[0] if isinstance(node.op, IfElse) and node in certain else None

    def enclose(nodes: list[Apply], current: Callable[[Variable], Variable]) -> list[Variable]:
        sides = [[x for node in nodes for x in side_of(node, taken)] for taken in (True, False)]
        inner = {
            x: x.type(x.name) for x in leaves(sides[0] + sides[1], outside) if not isinstance(x, Constant)
        }
        then, otherwise = (enclose_branches(rebuild(side, inner)) for side in sides)
        return _cond(current(nodes[0].inputs[0]), {inner[x]: current(x) for x in inner}, then, otherwise)

    return replace_together(outputs, condition_of, enclose)
