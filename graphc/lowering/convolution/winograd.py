"""Winograd's convolution: a tile of 4 x 4 results of a 3 x 3 filter takes 36 multiplications, and not 144.

    y = A' [(G w G') * (B' d B)] A      for each tile d of the images, summed over the input channels

The transforms are maps and the sum is a batched product. They are written for whole tensors, and nesting
then runs them tile by tile. The interpolation points are 0, ±3/4, ±3/2 and infinity: they have half the
error of the usual 0, ±1, ±2, and keep A and B exact.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from ...codegen.ir.expressions import Expr, Index, Load, call, const, load
from ...codegen.ir.kernel import Kernel, Store
from ...runtime.extents import Extent, ceil_div, larger, less, product, round_up
from ...runtime.target import CpuTarget
from ..builder import Builder
from ..formulas import Formula
from .direct import sample_parts, sum_of_parts
from .geometry import Domain, Geometry, with_border

Matrix: TypeAlias = tuple[tuple[Fraction, ...], ...]

_POINTS = {4: (0, 1, -1), 6: tuple(Fraction(n, 4) for n in (0, 3, -3, 6, -6))}  # By the side of a tile.
_LEAST_CHANNELS, _LEAST_TILES = 12, 48  # With fewer, the transforms cost more than they save.
_LINE_ELEMENTS = 16


class _Transforms(NamedTuple):
    """For one axis: `side` pixels give `results` results."""

    results: int
    images: Matrix  # B'
    filters: Matrix  # G
    output: Matrix  # A'

    @property
    def side(self) -> int:
        return len(self.images)


def _polynomial(roots: Sequence[Fraction]) -> list[Fraction]:
    """Give the coefficients, lowest first."""
    terms = [Fraction(1)]
    for root in roots:
        terms = [
            lower - root * same
            for lower, same in zip([Fraction(0), *terms], [*terms, Fraction(0)], strict=True)
        ]
    return terms


@functools.cache
def _transforms(results: int, taps: int) -> _Transforms:
    """Derive the matrices by Toom-Cook interpolation."""
    points = [Fraction(point) for point in _POINTS[results + taps - 1]]
    others = [[other for other in points if other != point] for point in points]
    scales = [math.prod(point - other for other in rest) for point, rest in zip(points, others, strict=True)]
    images = [[*_polynomial(rest), Fraction(0)] for rest in others] + [_polynomial(points)]
    filters = [[point**k / scale for k in range(taps)] for point, scale in zip(points, scales, strict=True)]
    filters.append([Fraction(k == taps - 1) for k in range(taps)])
    output = [[*(point**k for point in points), Fraction(k == results - 1)] for k in range(results)]
    return _Transforms(results, *(tuple(map(tuple, matrix)) for matrix in (images, filters, output)))


def transforms_for(low: Builder, shape: Geometry, dtype: str) -> list[_Transforms] | None:
    """Give the transforms of both axes, or None if the direct algorithm is the better one."""
    is_plain = all((axis.stride, axis.dilation) == (1, 1) for axis in shape.axes) and shape.groups == 1
    if not (
        isinstance(low.target, CpuTarget) and is_plain and shape.rank == 2 and dtype in ("float32", "float64")
    ):
        return None
    holds, found = low.guards.holds, []
    if not all(holds(less(_LEAST_CHANNELS - 1, n)) for n in (shape.inputs, shape.outputs)):
        return None
    for axis in shape.axes:
        taps = next((n for n in (3, 5) if low.guards.same(axis.taps, n)), None)
        if taps is None or holds(less(axis.positions, 2)):
            return None
        found.append(_transforms(4 if taps == 3 and holds(less(2, axis.positions)) else 2, taps))
    return found if holds(less(_LEAST_TILES - 1, shape.samples * product(_tiles(shape, found)))) else None


def _tiles(shape: Geometry, transforms: Sequence[_Transforms]) -> list[Extent]:
    return [ceil_div(axis.positions, each.results) for axis, each in zip(shape.axes, transforms, strict=True)]


def _combination(terms: Sequence[tuple[Fraction, Expr]]) -> Expr:
    """Add up values with weights. A weight of 1 starts the sum, so that the rest are multiply-adds."""
    (weight, total), *rest = sorted(((w, x) for w, x in terms if w), key=lambda term: term[0] != 1)
    total = total if weight == 1 else call("mul", const(float(weight), total.dtype), total)
    for weight, x in rest:
        if abs(weight) == 1:
            total = call("add" if weight > 0 else "sub", total, x)
        else:
            total = call("fma", const(float(weight), x.dtype), x, total)
    return total


def _applied(matrix: Matrix, values: Sequence[Expr]) -> list[Expr]:
    """Multiply by a matrix. The points come in pairs ±p, whose rows or columns share half their work."""
    if len(values) > len(matrix):  # A column for each point.
        pairs = [
            (call("add", a, b), call("sub", a, b))
            for a, b in zip(values[1:-1:2], values[2:-1:2], strict=True)
        ]
        return [
            _combination(
                [
                    (row[0], values[0]),
                    *((w, p[k % 2]) for w, p in zip(row[1:-1:2], pairs, strict=True)),
                    (row[-1], values[-1]),
                ]
            )
            for k, row in enumerate(matrix)
        ]
    first, *paired, last = (list(zip(row, values, strict=True)) for row in matrix)
    results = [_combination(first)]
    for row in paired[::2]:
        own, (weight, odd) = _combination(row[::2]), _scaled(row[1::2])
        results += [_combination([(Fraction(1), own), (sign * weight, odd)]) for sign in (1, -1)]
    return [*results, _combination(last)]


def _scaled(terms: Sequence[tuple[Fraction, Expr]]) -> tuple[Fraction, Expr]:
    """Give a sum as a weight times a sum that needs one multiplication less."""
    weight = next(w for w, _ in reversed(terms) if w)
    return weight, _combination([(w / weight, x) for w, x in terms])


def _transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


def _transform(low: Builder, matrices: Sequence[Matrix], source: Formula, target: Formula) -> None:
    """Apply a matrix along each of the first two axes, which the kernel unrolls."""

    def elements(x: Formula) -> Callable[[int, int], Load]:
        first = x.viewed(x.shape[2:], [Index(), Index(), *map(Index.along, range(len(x.shape) - 2))]).access
        down, across = map(x.access.index.stride, (0, 1))
        return lambda row, column: load(first.buffer, first.index + Index(row * down + column * across))

    read, written = elements(source), elements(target)
    down, across = matrices
    rows = [_applied(across, [read(i, j) for j in range(len(across[0]))]) for i in range(len(down[0]))]
    stores = []
    for j, column in enumerate(zip(*rows, strict=True)):
        for i, value in enumerate(_applied(down, column)):
            stores.append(Store(written(i, j), value))
    low.add(Kernel(target.shape[2:], len(target.shape) - 2, tuple(stores)), source)


def _by_tiles(
    images: Formula, transforms: Sequence[_Transforms], tiles: Sequence[Extent], sides: Sequence[int]
) -> Formula:
    """View images as (row in the tile, column in the tile, sample, *tile, channel)."""
    at = Domain()
    inside, [sample, *places, channel] = at.axes(*sides), at.axes(images.shape[0], *tiles, images.shape[-1])
    pixels = [place * each.results + own for place, each, own in zip(places, transforms, inside, strict=True)]
    return at.view(images, sample, *pixels, Index(), channel)


def _transformed_tiles(low: Builder, dtype: str, shape: Sequence[Extent]) -> Formula:
    """Allocate what `_by_tiles` gives, tile after tile. Tiles are an odd number of cache lines apart."""
    points = product([*shape[:2], shape[-1]])
    pitch = round_up(points, 2 * _LINE_ELEMENTS) + _LINE_ELEMENTS
    whole = low.allocate(dtype, (*shape[2:-1], pitch)).split(len(shape) - 3, *shape[:2], shape[-1])
    return whole.transposed([3, 4, 0, 1, 2, 5])


def _transform_images(
    low: Builder, shape: Geometry, transforms: Sequence[_Transforms], padded: Formula
) -> Formula:
    tiled = _by_tiles(padded, transforms, _tiles(shape, transforms), [each.side for each in transforms])
    _transform(
        low,
        [each.images for each in transforms],
        tiled,
        result := _transformed_tiles(low, padded.dtype, tiled.shape),
    )
    return result


def _padded(low: Builder, shape: Geometry, transforms: Sequence[_Transforms], images: Formula) -> Formula:
    tiles = zip(_tiles(shape, transforms), transforms, strict=True)
    least = [(count - 1) * each.results + each.side for count, each in tiles]
    return with_border(low, images, shape.axes, least, channels_last=True)


def output(
    low: Builder, shape: Geometry, images: Formula, filters: Formula, transforms: Sequence[_Transforms]
) -> Formula:
    dtype, sides, tiles = images.dtype, [each.side for each in transforms], _tiles(shape, transforms)
    weights = low.allocate(dtype, (*sides, shape.inputs, shape.outputs))
    taps = low.copy(
        filters.viewed((*shape.taps, *weights.shape[2:]), [Index(), *map(Index.along, (3, 2, 0, 1))])
    )
    _transform(low, [each.filters for each in transforms], taps, weights)
    given = _transform_images(low, shape, transforms, _padded(low, shape, transforms, images))
    sums, at = _transformed_tiles(low, dtype, (*given.shape[:-1], shape.outputs)), Domain()
    *point, out, channel = at.axes(*sums.shape, shape.inputs)
    low.product(sums, at.view(given, *point, channel), at.view(weights, *point[:2], channel, out))
    lengths = [count * each.results for count, each in zip(tiles, transforms, strict=True)]
    result = low.allocate(dtype, (shape.samples, *lengths, 1, shape.outputs))
    _transform(
        low,
        [each.output for each in transforms],
        sums,
        _by_tiles(result, transforms, tiles, [each.results for each in transforms]),
    )
    return result.along(1, 0, shape.positions[0]).along(2, 0, shape.positions[1])


def filters_gradient(
    low: Builder, shape: Geometry, images: Formula, g: Formula, transforms: Sequence[_Transforms]
) -> Formula:
    """Give G' [sum over the tiles of (A g A') * (B' d B)] G."""
    dtype, sides, tiles = images.dtype, [each.side for each in transforms], _tiles(shape, transforms)
    images, back = _padded(low, shape, transforms, images), shape.transposed()
    # The gradient for the images pads g too, so one copy serves both.
    reach = [count * each.results for count, each in zip(tiles, transforms, strict=True)]
    g = _within_border(low, back, transforms, g, reach)
    results, partials = product([*sides, shape.inputs, shape.outputs]), []
    for first, parts, length in sample_parts(low, shape, 4 * product(tiles), results):
        part = shape._replace(samples=parts * length)
        given = _transform_images(low, part, transforms, images.along(0, first, part.samples))
        spread = _transformed_tiles(low, dtype, (*given.shape[:-1], shape.outputs))
        tiled = _by_tiles(
            g.along(0, first, part.samples), transforms, tiles, [each.results for each in transforms]
        )
        _transform(low, [_transposed(each.output) for each in transforms], tiled, spread)
        at = Domain()
        which, row, column, channel, out = at.axes(parts, *sides, shape.inputs, shape.outputs)
        partials.append(low.allocate(dtype, at.shape))
        own, *place = at.axes(length, *tiles)
        point = [row, column, which * length + own, *place]
        low.product(partials[-1], at.view(given, *point, channel), at.view(spread, *point, out))
    result = low.allocate(dtype, (*shape.taps, shape.inputs, shape.outputs))
    _transform(
        low,
        [_transposed(each.filters) for each in transforms],
        low.stored(sum_of_parts(low, partials)),
        result,
    )
    return result.viewed(shape.filter_shape, [Index.along(axis) for axis in (3, 4, 2, 1)])


def _within_border(
    low: Builder, back: Geometry, transforms: Sequence[_Transforms], g: Formula, reach: Sequence[Extent]
) -> Formula:
    """Give g with zeros after it, as a view of the copy that the gradient for the images makes."""
    axes = [axis._replace(before=larger(axis.before, 0)) for axis in back.axes]
    tiles = zip(_tiles(back, transforms), transforms, axes, reach, strict=True)
    least = [
        larger((count - 1) * each.results + each.side, axis.before + n) for count, each, axis, n in tiles
    ]
    padded = with_border(low, g, axes, least, channels_last=True)
    return padded.along(1, axes[0].before, reach[0]).along(2, axes[1].before, reach[1])
