"""Branches: `IfElse` as users write it, and `Cond`, which holds what only each branch needs.

In the user's graph both branches are ordinary inputs, so that `grad` and `givens` reach into them.
"""

from __future__ import annotations

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from ...runtime.extents import Extent, Shape
from ..encoded import EncodedType, is_encoded
from ..op import Extents, Op, ShapeGuards, Shapes
from ..shapes import Inferred
from ..sites import blame
from ..types import TensorType
from ..variable import Apply, Constant, Variable
from ..walk import toposort
from ..widening import why_wider
from .bodies import (
    SIZE_ERRORS,
    BodyChange,
    Compiler,
    ControlFlowOp,
    NeedsHost,
    Run,
    read_under,
    sizes_last,
    zeros_for,
)

# The conditions that lead into a branch, outermost first, each with the value that it has there.
Path: TypeAlias = tuple[tuple[Variable, bool], ...]
_MOST_PATHS = 8

# The shapes of each `Cond`, so that those inside it are not inferred again for each one around them.
_inferred: WeakKeyDictionary[ShapeGuards, dict[Hashable, list[Shape]]] = WeakKeyDictionary()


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
                raise TypeError(blame(cause, "convert one to the type of the other"))
            if (first.dtype, first.ndim) != (second.dtype, second.ndim):
                cause = f"ifelse: one branch is {first.ndim}-d {first.dtype}, "
                cause += f"and the other is {second.ndim}-d {second.dtype}"
                fix = "give both the same number of axes, and the same dtype with T.cast"
                narrow, wide = sorted((first, second), key=lambda x: x.dtype == "float64")
                origin, fix = why_wider(wide, narrow.dtype, fix)
                raise TypeError(blame(cause + origin, fix))
        return [
            a.type
            if a.type == b.type
            else TensorType(a.dtype, map(all, zip(a.broadcastable, b.broadcastable, strict=True)))
            for a, b in zip(inputs[1 : 1 + half], inputs[1 + half :], strict=True)
        ]

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return [0, 1 + output, 1 + len(node.outputs) + output]  # The condition gets zeros, as in `switch`.


def side_of(node: Apply, taken: bool) -> list[Variable]:
    """Return an `IfElse`'s results for one value of its condition."""
    return node.inputs[1 : 1 + len(node.outputs)] if taken else node.inputs[1 + len(node.outputs) :]


def common_path(paths: Sequence[Path]) -> Path:
    shared = len(paths[0]) if len(paths) == 1 else 0
    while all(len(path) > shared and path[shared] == paths[0][shared] for path in paths):
        shared += 1
    return paths[0][:shared]


def zero_elsewhere(g: Variable, x: Variable, path: Path) -> Variable:
    """Give the gradient for `x`, given that it is `g` at the end of `path` and zero in all other branches."""
    return where_needed([g], [path], [zeros_for(x, g.type)])[0]


def _add_path(paths: dict[Path, None], path: Path) -> None:
    """Add a path. What both sides of a condition need is needed whatever its value."""
    while path and (sibling := (*path[:-1], (path[-1][0], not path[-1][1]))) in paths:
        del paths[sibling]
        path = path[:-1]
    paths[path] = None


def shortest(paths: Sequence[Path]) -> list[Path]:
    """Leave out the paths that only go further along another."""
    lengths, found = {len(path) for path in paths}, set(paths)
    return [path for path in paths if not any(n < len(path) and path[:n] in found for n in lengths)]


def any_of(paths: Sequence[Path]) -> Path:
    """Give a path that is taken if any of a few is. It is empty if one always is, or if they are many."""
    merged: dict[Path, None] = {}
    for path in paths:
        _add_path(merged, path)
    if () in merged or len(merged) > _MOST_PATHS or sum(map(len, merged)) > 2 * _MOST_PATHS:
        return ()
    return ((where_needed([Constant(True)], shortest(list(merged)), [Constant(False)])[0], True),)


def paths_to(
    outputs: Sequence[Variable], joined: Callable[[Apply, list[Path]], list[Path]] = lambda _, paths: paths
) -> dict[Apply, list[Path]]:
    """Give for each node the branches that need it. The empty path alone means that it always runs.

    Paths multiply at each `IfElse` that has several, so `joined` may put fewer in their place.
    """
    needs: dict[Apply | None, dict[Path, None]] = defaultdict(dict, {x.owner: {(): None} for x in outputs})
    found: dict[Apply, list[Path]] = {}
    for node in reversed(toposort(outputs)):
        paths = found[node] = [()] if () in needs[node] else joined(node, list(needs[node]))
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
    """Return the nodes that must run whichever branches are taken. It may miss some where many paths meet."""

    def joined(node: Apply, paths: list[Path]) -> list[Path]:
        if isinstance(node.op, IfElse) and len(paths := shortest(paths)) > _MOST_PATHS:
            return [((node.inputs[0].type(), True),)]
        return paths

    return {node for node, paths in paths_to(outputs, joined).items() if () in paths}


@dataclass(frozen=True)
class Cond(ControlFlowOp):
    """Takes a boolean and then `inputs`, whose last `size_count` decide sizes. Runs one of two graphs.

    Nothing reads the outputs at the `absent` positions if the boolean is false, so they may have any value.
    """

    inputs: tuple[Variable, ...]
    then: tuple[Variable, ...]
    otherwise: tuple[Variable, ...]
    size_count: int
    absent: frozenset[int] = frozenset()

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
        """Return the shapes and values that the branches start from."""
        values = zip(self.inputs[len(self.inputs) - self.size_count :], sizes, strict=True)
        return dict(zip(self.inputs, shapes[1:], strict=True)), dict(values)

    def infer_branch(
        self, branch: Sequence[Variable], shapes: Shapes, sizes: Extents, guards: ShapeGuards
    ) -> Inferred:
        return self.infer_body(branch, *self.bind(shapes, sizes), guards)

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        found, key = _inferred.setdefault(guards, {}), (self, *shapes, *sizes)
        if key not in found:
            found[key] = self._common_shapes(shapes, sizes, guards)
        return found[key]

    def _common_shapes(self, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        possible = []
        for branch in (self.then, self.otherwise):
            try:
                known = self.infer_branch(branch, shapes, sizes, guards)
            except SIZE_ERRORS:  # An error only if the branch is taken, and then there is no result.
                continue
            possible.append([known.shapes[x] for x in branch])
        if not possible or not all(
            k in self.absent or all(map(guards.same, a, b))
            for k, (a, b) in enumerate(zip(possible[0], possible[-1], strict=True))
        ):
            raise NeedsHost(self)
        return possible[0]

    def with_bodies(self, node: Apply, change: BodyChange) -> Sequence[Variable]:
        given = dict(zip(self.inputs, node.inputs[1:], strict=True))
        return cond(
            node.inputs[0], given, change(self.then, given), change(self.otherwise, given), self.absent
        )

    @functools.cached_property
    def _live(self) -> dict[frozenset[int], set[Variable]]:
        return {}

    def live_inputs(self, node: Apply, read: Collection[int]) -> list[Variable]:
        if (key := frozenset(read)) not in self._live:
            found = read_under([branch[k] for branch in (self.then, self.otherwise) for k in read])
            self._live[key] = found.intersection(self.inputs)
        pairs = zip(self.inputs, node.inputs[1:], strict=True)
        return [node.inputs[0], *(outer for inner, outer in pairs if inner in self._live[key])]

    def driver(self, node: Apply, compile: Compiler) -> Run:
        compiled: dict[bool, Run] = {}

        def run(values: Sequence[np.ndarray]) -> list[np.ndarray]:
            taken = bool(values[0])
            if taken not in compiled:
                compiled[taken] = compile(self.inputs, self.then if taken else self.otherwise)
            return compiled[taken](values[1:])

        return run


def cond(
    test: Variable,
    given: Mapping[Variable, Variable],
    then: list[Variable],
    otherwise: list[Variable],
    absent: Iterable[int] = (),
) -> list[Variable]:
    inputs, size_count = sizes_last(given, then + otherwise)
    op = Cond(inputs, tuple(then), tuple(otherwise), size_count, frozenset(absent))
    return op.make_node(test, *(given[x] for x in inputs)).outputs


def placeholder_for(x: Variable) -> Variable:
    """Give a value of the type of x, for where x is not computed."""
    if isinstance(x.type, EncodedType):
        return x.type.zeros([Constant(np.int64(0))] * 2)
    return Constant(np.zeros([int(one) for one in x.broadcastable], x.dtype), None, x.broadcastable)


def where_needed(
    values: Sequence[Variable], paths: Iterable[Path], otherwise: Sequence[Variable]
) -> list[Variable]:
    """Give the values at the end of each of the paths, and `otherwise` in all other branches."""

    def on_path(rest: Sequence[Variable], path: Path) -> Sequence[Variable]:
        found = values
        for condition, taken in reversed(path):
            sides = (*found, *rest) if taken else (*rest, *found)
            found = IfElse().make_node(condition, *sides).outputs
        return found

    return list(functools.reduce(on_path, paths, otherwise))
