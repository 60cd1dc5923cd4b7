"""Checks. One block finds the first element that fails, and reports it unless an earlier check has failed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...runtime.extents import Extent, Sizes, product
from ...runtime.target import GpuTarget
from ..emit.routine import STATUS
from ..ir.checks import NO_FAILURE, split_check
from ..ir.kernel import Kernel
from ..ir.splitting import PART_POINTS
from .folds import one_pass_pieces
from .teams import Total, each_team
from .writer import Writer


def check_pieces(
    kernel: Kernel, target: GpuTarget, sizes: Sizes, holds: Callable[[Extent], bool]
) -> list[Kernel]:
    """Many points are searched by the whole card, and then only the one that was found is checked."""
    kernel = replace(kernel, order="interleaved")
    if sizes(product(kernel.shape)) <= PART_POINTS:
        return [kernel]
    search, check = split_check(kernel)
    return [*one_pass_pieces(search, target, holds), check]


def write_check(writer: Writer, sizes: Sizes, number: int) -> None:
    kernel, none = writer.kernel, writer.scalars.literal(NO_FAILURE)
    assert kernel.check
    with each_team(writer, sizes) as team:
        first = writer.variable("int64", none, "first")
        with team.each_point(unroll=1) as (place, point):
            writer.line(f"if (!{point.value(kernel.check.ok)} && {place} < {first}) {first} = {place};")
        team.combine([Total("minimum", "int64", first)])
        status = writer.arguments.buffer(STATUS)
        with writer.when("thread == 0", f"{first} != {none}", f"{status}[0] == 0"):
            point = team.point(writer.integer(first))
            words = [writer.arguments.scalar(number), *map(point.value, kernel.check.details)]
            for position, word in enumerate(words):
                writer.line(f"{status}[{position}] = {word};")
