"""Turns the kernels that lowering wrote into fewer, which move less memory and round as they did."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from ...runtime.extents import Extent, Sizes
from ...runtime.target import CpuTarget, Target
from ..ir.expressions import Buffer
from ..ir.kernel import Kernel
from ..ir.tasks import Task
from .fusion import fuse, without_dead_stores
from .inlining import with_cheap_maps_inlined
from .nesting import with_nests
from .scatters import is_scatter, with_scatter


def fused(
    tasks: Sequence[Task],
    kept: Collection[Buffer],
    target: Target,
    sizes: Sizes,
    holds: Callable[[Extent], bool],
) -> list[Task]:
    """Give the same effect on the `kept` buffers. `holds` answers a condition on sizes, and guards it."""
    tasks = fuse(tasks, kept, sizes)
    if isinstance(target, CpuTarget) and any(isinstance(task, Kernel) and is_scatter(task) for task in tasks):
        tasks = fuse(tasks, kept, sizes, is_scatter, with_scatter)
    tasks = without_dead_stores(with_cheap_maps_inlined(tasks, kept, sizes), kept)
    return with_nests(tasks, kept, target, sizes, holds) if isinstance(target, CpuTarget) else tasks
