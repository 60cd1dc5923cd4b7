"""Joins two kernels into one, where one reads each element that the other stores at the very same point."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from ...runtime.extents import Sizes
from ..ir.axes import by_stride, regroup, with_axes
from ..ir.expressions import Buffer, Expr, Index, Load, Position, in_order, length_of
from ..ir.kernel import Kernel
from ..ir.origins import join_sites

MAX_EXPRESSIONS = 200  # Bounds the time that one kernel takes to compile.
MAX_BUFFERS = 24  # Bounds its arguments, and the streams that it reads at once.


def can_merge(kernel: Kernel) -> bool:
    return not (kernel.check or kernel.schedule or kernel.order == "scatter" or kernel.is_running)


def _placed(guest: Kernel, own: Index, host: Kernel, hosts: Index, sizes: Sizes) -> Kernel | None:
    """Move the guest onto the host's axes, so that its index `own` becomes the host's `hosts`."""
    linked, links = by_stride(own, sizes), by_stride(hosts, sizes)
    mapping = regroup(guest.indices, linked, guest.shape, links, host.shape)
    if mapping is None:
        return None
    rest = [axis for axis in range(len(guest.shape)) if axis not in linked]
    spare = [axis for axis in range(len(host.shape)) if axis not in links]
    if spare and (set(spare) != host.inner or (host.dot and rest)):
        return None
    if rest:
        if [guest.shape[axis] for axis in rest] != [host.shape[axis] for axis in spare]:
            return None
        mapping.update({axis: Index.along(place) for axis, place in zip(rest, spare, strict=True)})
    if guest.inner and [mapping[axis] for axis in sorted(guest.inner)] != list(
        map(Index.along, sorted(host.inner))
    ):
        return None
    return with_axes(guest, mapping, host.shape, host.outer)


def _alignments(producer: Kernel, consumer: Kernel, sizes: Sizes) -> Iterator[tuple[Kernel, Kernel]]:
    """Yield both kernels on the same axes, in each way worth trying. One with inner axes keeps its own."""
    links = ((s.target, load) for s in producer.stores for load in consumer.loads if load.buffer is s.buffer)
    stored, loaded = max(links, key=lambda link: len(link[1].index.strides))
    if stored.index.lookups or (loaded.index.lookups and (consumer.inner or len(producer.inner) != 1)):
        return
    if loaded.index.lookups:
        rows = Index(0, tuple(pair for pair in stored.index.strides if pair[0] < producer.outer))
        if guest := _placed(consumer, loaded.index, producer, rows, sizes):
            yield producer, guest
        return
    can_host = producer.inner or not consumer.inner
    if can_host and (guest := _placed(consumer, loaded.index, producer, stored.index, sizes)):
        yield producer, guest
    if not producer.inner and (guest := _placed(producer, stored.index, consumer, loaded.index, sizes)):
        yield guest, consumer


def _stored_value(kernel: Kernel, values: Mapping[Expr, Expr], expr: Expr) -> Expr:
    """Give what the kernel stores where a load reads. The load may pick an element of the row by a lookup."""
    if not (isinstance(expr, Load) and len(expr.index.lookups) == 1 and len(kernel.inner) == 1):
        return values.get(expr, expr)
    [(lookup, stride)], axis = expr.index.lookups, kernel.outer
    in_row = expr.at(expr.index._replace(lookups=()) + Index.along(axis) * stride)
    if in_row not in values or axis in expr.axes or length_of(lookup) != kernel.shape[axis]:
        return expr
    moves = {other: Index.along(other) for other in range(axis)} | {axis: Index(0, (), ((lookup, 1),))}
    new: dict[Expr, Expr] = {}
    for part in in_order([values[in_row]], lambda part: axis not in part.axes):
        if axis in part.axes:
            moved = part.with_operands(tuple(new.get(operand, operand) for operand in part.operands))
            new[part] = moved.at(moved.index.moved(moves)) if isinstance(moved, Position) else moved
    return new.get(values[in_row], values[in_row])


def merged(producer: Kernel, consumer: Kernel, pieced: Container[Buffer], sizes: Sizes) -> Kernel | None:
    """Give a kernel that makes the stores of both, or None. `pieced` buffers have several writers."""
    if len(producer.expressions) + len(consumer.expressions) > MAX_EXPRESSIONS:
        return None
    passed = set(producer.writes) & set(consumer.reads)
    if not passed or any(buffer in pieced for buffer in passed):
        return None
    if sum(x.buffer in passed and not x.operands for x in consumer.loads) > len(producer.stores):
        return None  # It reads neighbouring elements too.
    shared = set(producer.writes) & set(consumer.writes)
    if any(s.buffer in shared and s.mode != "fill" for s in producer.stores + consumer.stores):
        return None
    if len({*producer.reads, *producer.writes, *consumer.reads, *consumer.writes}) > MAX_BUFFERS:
        return None
    if consumer.dot and (
        producer.inner or any(a.buffer in passed for a in consumer.dot.args if isinstance(a, Load))
    ):
        return None
    alike = not producer.dot and (producer.order, producer.divisible) == (consumer.order, consumer.divisible)
    if producer.inner and consumer.inner and not alike:
        return None

    anchor = producer if producer.inner else consumer
    for first, second in _alignments(producer, consumer, sizes):
        values: dict[Expr, Expr] = {store.target: store.value for store in first.stores}
        second = second.rebuilt(functools.partial(_stored_value, first, values))
        if passed & set(second.reads):
            continue
        kernel = replace(
            first,
            stores=first.stores + second.stores,
            order=anchor.order,
            divisible=anchor.divisible,
            precision=anchor.precision,
            sites=join_sites(producer.sites, consumer.sites),
        )
        if not (kernel.divisible and kernel.passes > 1):
            return kernel
    return None
