"""Accesses of up to 16 bytes, for neighbouring elements whose alignment can be proved.

Every buffer starts on a 16-byte boundary: the runtime copies a foreign array that does not.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

from ...runtime.extents import Extent, exact_quotient
from ..ir.dtypes import itemsize
from ..ir.expressions import Expr, Load, in_order
from ..ir.kernel import Store
from .writer import Point, Writer, stored_value


def widest(dtype: str) -> int:
    return min(4, 16 // itemsize(dtype))


def divides(width: int, extent: Extent) -> bool:
    return exact_quotient(extent, width) is not None


def is_aligned_run(access: Load, axis: int, width: int) -> bool:
    """Whether `width` steps along `axis`, from any multiple of `width`, are one aligned vector."""
    index = access.index
    if not 1 < width <= widest(access.dtype) or index.stride(axis) != 1:
        return False
    if any(axis in value.axes for value, _ in index.lookups):
        return False
    others = [stride for other, stride in index.strides if other != axis]
    return all(divides(width, term) for term in [index.offset, *others, *(s for _, s in index.lookups)])


def _type(writer: Writer, dtype: str, width: int) -> str:
    return f"{writer.dialect.vector_elements[dtype]}{width}"


def read(writer: Writer, space: str, dtype: str, address: str, into: Sequence[str]) -> None:
    """`space` is the dialect's `global_vector` or `shared_vector`."""
    if len(into) == 1:
        writer.line(f"{into[0]} = *({address});")
        return
    vector, name = _type(writer, dtype, len(into)), writer.name("vector")
    writer.line(f"{vector} {name} = {space.format(type=f'const {vector}', address=address)};")
    writer.line(" ".join(f"{to} = {name}.{c};" for to, c in zip(into, "xyzw", strict=False)))


def write(writer: Writer, space: str, dtype: str, address: str, values: Sequence[str]) -> None:
    if len(values) == 1:
        writer.line(f"*({address}) = {values[0]};")
        return
    vector, name = _type(writer, dtype, len(values)), writer.name("vector")
    writer.line(f"{vector} {name};")
    writer.line(" ".join(f"{name}.{c} = {v};" for v, c in zip(values, "xyzw", strict=False)))
    writer.line(f"{space.format(type=vector, address=address)} = {name};")


def elements(array: str, width: int, run: str = "0") -> list[str]:
    """Those of one of the runs of `width` that make up an array."""
    start = "" if run == "0" else f"{run} * {width} + "
    return [f"{array}[{start}{lane}]" for lane in range(width)]


def store_run(first: Point, axis: int, width: int, held: Mapping[Expr, str]) -> None:
    """Make the kernel's stores at `width` points along `axis`, of which the `first` is at a multiple of that.

    `held` names arrays that already have some expressions' values at these points.
    """
    writer, stores = first.writer, first.writer.kernel.stores
    space, arrays = writer.dialect.global_vector, dict(held)
    for expr in in_order(map(stored_value, stores), held.__contains__):
        if isinstance(expr, Load) and is_aligned_run(expr, axis, width):
            arrays[expr] = writer.array(expr.dtype, width, "loaded")
            read(writer, space, expr.dtype, first.address(expr), elements(arrays[expr], width))
    results = {
        store: writer.array(store.target.dtype, width, "results")
        for store in stores
        if is_aligned_run(store.target, axis, width)
    }
    with writer.unrolled(width) as lane:
        point = first.at({axis: writer.integer(f"{first.coordinates[axis]} + {lane}")})
        point.values.update({expr: f"{array}[{lane}]" for expr, array in arrays.items()})
        for store, array in results.items():
            writer.line(f"{array}[{lane}] = {point.value(stored_value(store))};")
        point.store([store for store in stores if store not in results])
    for store, array in results.items():
        write(writer, space, store.target.dtype, first.address(store.target), elements(array, width))


def load_runs(points: Sequence[Point], axis: int, roots: Iterable[Expr], *conditions: str) -> None:
    """Read as vectors what can be, for neighbouring points along `axis` that start at an aligned one."""
    first, width = points[0], len(points)
    for expr in in_order(roots, first.values.__contains__):
        if expr not in first.values and isinstance(expr, Load) and is_aligned_run(expr, axis, width):
            lanes = elements(first.writer.array(expr.dtype, width, "loaded"), width)
            address = first.address(expr)
            with first.writer.when(*conditions):
                read(first.writer, first.writer.dialect.global_vector, expr.dtype, address, lanes)
            for point, lane in zip(points, lanes, strict=True):
                point.values[expr] = lane


def store_runs(points: Sequence[Point], axis: int, stores: Sequence[Store], *conditions: str) -> None:
    """Make stores at such points. Their values are computed whatever the conditions, and before any store."""
    first, writer = points[0], points[0].writer
    values = {store: [point.value(stored_value(store)) for point in points] for store in stores}
    for store, point in itertools.product(stores, points):
        for lookup in store.target.operands:
            point.value(lookup)
    with writer.when(*conditions if stores else ()):
        for store, lanes in values.items():
            if is_aligned_run(store.target, axis, len(points)):
                address = first.address(store.target)
                write(writer, writer.dialect.global_vector, store.target.dtype, address, lanes)
                continue
            for point, lane in zip(points, lanes, strict=True):
                writer.line(f"{point.element(store.target)} = {lane};")
