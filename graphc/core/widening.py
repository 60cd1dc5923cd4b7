"""Finds where float64 came into a graph of narrower floats, for errors, `explain` and rehearsals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import quoted
from .op import label, made_at
from .ops.elemwise import Cast
from .ops.views import Dim, DimShuffle, Rebroadcast
from .types import FLOATS
from .variable import Apply, Constant, Variable
from .walk import Where, toposort, under


class Widening(NamedTuple):
    """A node that makes float64 of a narrower float, with what made it do so and the fix."""

    node: Apply
    cause: str
    fix: str
    origin: Variable  # The float64 that it all began with.


def _widened_from(x: Variable) -> str | None:
    """Give the narrower float dtype that a float64 was just cast from."""
    match under(x, DimShuffle, Rebroadcast):
        case Variable(Apply(Cast("float64"), [source])) if source.dtype in FLOATS:
            return source.dtype
    return None


def _origin(x: Variable) -> Variable:
    """Find what made a variable float64 in the first place."""
    while x.owner and (wide := [source for source in x.owner.inputs if source.dtype == "float64"]):
        x = min(wide, key=lambda source: isinstance(source, Constant))  # A number takes the other's dtype.
    return x


def _source(x: Variable, dtype: str) -> tuple[str, str]:
    """Describe an origin, and say how to make it `dtype` instead."""
    made = made_at(x)
    if isinstance(x, Constant) and x.data.size == 1:
        fix = f"write np.{dtype}(number), or use a Python float with floatX set to {dtype}"
        return f"the float64 number {x.data.item()!r}", fix
    if isinstance(x, Constant):
        return f"a float64 array of shape {x.data.shape}{made}", f"convert it with .astype('{dtype}')"
    if x.owner is None:
        return f"{label(x, 'a variable')}{made}, which is float64", f"create it with the dtype {dtype}"
    if not isinstance(x.owner.op, Cast):
        return f"the float64 result of {x.owner.op.name}{made}", f"cast it with .astype('{dtype}')"
    [source] = x.owner.inputs
    is_length = source.owner is not None and isinstance(source.owner.op, Dim)
    what = label(source, "the length of an axis" if is_length else "a value")
    return (
        f"{what}, which is {source.dtype} and so counts as float64",
        f"cast it with .astype('{dtype}') first",
    )


def _with_bodies(nodes: Sequence[Apply]) -> Iterator[Apply]:
    for node in nodes:
        yield from _with_bodies(toposort(getattr(node.op, "results", ())))
        yield node


def widenings(nodes: Sequence[Apply]) -> Iterator[Widening]:
    """Yield each node in which a narrower float meets a float64 that did not itself come from one."""
    derived: set[Variable] = set()
    for node in _with_bodies(nodes):
        wide = [x for x in node.inputs if x.dtype == "float64"]
        if not derived.isdisjoint(wide) or _widened_from(node.outputs[0]):
            derived.update(x for x in node.outputs if x.dtype == "float64")
        # A cast on another line is the user's own, and not one that this operation added.
        narrow = [dtype for x in wide if (dtype := _widened_from(x)) and x.site == node.site]
        if narrow and (foreign := [x for x in wide if x not in derived]):
            source, fix = _source(origin := _origin(foreign[0]), narrow[0])
            yield Widening(node, f"{node.op.name} joins {narrow[0]} with {source}", fix, origin)


def first_widening(nodes: Sequence[Apply]) -> Widening | None:
    """Find the earliest of the `widenings`, or a cast of the user's own that comes before it."""
    nodes = sorted(nodes, key=lambda node: node.serial)
    cast = next((node for node in nodes if _widened_from(node.outputs[0])), None)
    found = next(widenings(nodes), None)
    if cast and (found is None or (found.node.site != cast.site and cast.serial < found.node.serial)):
        return Widening(cast, "it is made by a cast", "leave that cast out", cast.outputs[0])
    return found


def why_wider(x: Variable, dtype: str, otherwise: str) -> tuple[str, str]:
    """Give a line to add to the cause, and the fix, for an error that `x` should have had this dtype.

    Unless a float64 has spoiled a narrower float, nothing is added, and the fix is `otherwise`.
    """
    if x.dtype != "float64" or dtype not in ("float16", "float32") or x.owner is None:
        return "", otherwise
    if (found := first_widening(toposort([x], Where(lambda y: y.dtype != "float64")))) is None:
        source, fix = _source(_origin(x), dtype)
        return f".\nThe float64 comes from {source}", f"{otherwise}; or better, {fix}"
    where = f" at {quoted(site.file, site.line)}" if (site := found.node.site) else ""
    return (
        f".\nThe float64 comes in{where}\nThere, {found.cause}",
        f"{otherwise}; or better, on that line {found.fix}",
    )
