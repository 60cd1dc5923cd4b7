"""Changes to a kernel's axes that leave its meaning alone: reordering, merging and splitting."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ...runtime.extents import Extent, Shape, Sizes, product
from .expressions import Expr, Index, Position, in_order, move_axes
from .kernel import Kernel


def indices_in(roots: Iterable[Expr]) -> set[Index]:
    return {expr.index for expr in in_order(roots) if isinstance(expr, Position)}


def nests(indices: Iterable[Index], outer: int, inner: int, shape: Shape) -> bool:
    """Say whether two axes can be one: in every index, a step on one is a whole run of the other."""
    return all(index.stride(outer) == index.stride(inner) * shape[inner] for index in indices)


def dense_index(axes: Sequence[int], shape: Shape) -> Index:
    """Give the index that counts the points of some axes of a shape, the last of them fastest."""
    index = Index()
    for axis in axes:
        if shape[axis] != 1:
            index = index * shape[axis] + Index.along(axis)
    return index


def regroup(
    indices: set[Index], old: Sequence[int], old_shape: Shape, new: Sequence[int], new_shape: Shape
) -> dict[int, Index] | None:
    """Map the `old` axes to the `new` ones, as a reshape. Give None if an index would not stay linear."""
    mapping = dict.fromkeys(old, Index())
    old = [axis for axis in old if old_shape[axis] != 1]
    new = [axis for axis in new if new_shape[axis] != 1]
    boundaries = {product(new_shape[axis] for axis in new[:end]): end for end in range(len(new) + 1)}
    start, size = 0, product(())
    for axis, following in itertools.zip_longest(old, old[1:]):
        size *= old_shape[axis]
        if size in boundaries:
            mapping[axis] = dense_index(new[start : boundaries[size]], new_shape)
            start = boundaries[size]
        elif following is None or not nests(indices, axis, following, old_shape):
            return None
    return mapping if start == len(new) else None


def by_stride(index: Index, sizes: Sizes) -> list[int]:
    """List the axes that an index strides along, in the order of memory: the longest stride first."""
    return [axis for axis, _ in sorted(index.strides, key=lambda pair: -abs(sizes(pair[1])))]


def with_axes(kernel: Kernel, mapping: Mapping[int, Index], shape: Sequence[Extent], outer: int) -> Kernel:
    moved = kernel.rewritten(move_axes(kernel.all_roots, mapping))
    return replace(moved, shape=tuple(shape), outer=outer)


def arranged(kernel: Kernel, groups: Sequence[Sequence[int]]) -> Kernel:
    """Merge each group of nested axes into one, outer ones first. Axes in no group are held at 0."""
    if [list(group) for group in groups] == [[axis] for axis in range(len(kernel.shape))]:
        return kernel
    mapping = dict.fromkeys(range(len(kernel.shape)), Index())
    mapping.update({group[-1]: Index.along(axis) for axis, group in enumerate(groups)})
    shape = [product(kernel.shape[axis] for axis in group) for group in groups]
    return with_axes(kernel, mapping, shape, sum(group[0] < kernel.outer for group in groups))


def simplified(kernel: Kernel, sizes: Sizes) -> Kernel:
    """Put the outer axes in the order of memory, and merge axes as far as the order of summation allows."""
    widest = max(kernel.targets + kernel.loads, key=lambda access: len(access.index.strides), default=None)
    layout = widest.index if widest else Index()
    if kernel.dot:
        layout = kernel.targets[0].index
    outer = sorted(range(kernel.outer), key=lambda axis: -abs(sizes(layout.stride(axis))))
    inner = sorted(kernel.inner)
    # The lanes of an interleaved sum, and the parts of a divided one, are tied to particular axes.
    fixed = kernel.order == "interleaved" or kernel.divisible
    indices = kernel.indices
    groups: list[list[int]] = []
    for run in (outer, inner):
        for previous, axis in zip([None, *run], run, strict=False):
            if (
                previous is None
                or (fixed and run is inner)
                or not nests(indices, previous, axis, kernel.shape)
            ):
                groups.append([])
            groups[-1].append(axis)
    return arranged(kernel, groups)
