"""Keeps a float32 scatter-add accurate when very many of its points meet in one element.

Added one by one, three million equal terms come out 3% off: each is rounded to the total's last digit.
So every few hundred points, the row that has just been added to is spilled: its total moves to a queue in
scratch memory, and it starts again from zero. The more often a row is hit, the more often it is spilled. So
no chain of additions grows long, and nothing need be counted. At the end the queue is added back likewise.

The gaps between spills vary, so that no period in the indices escapes them. They depend only on the number of
points so far, and so the result does not depend on the plan or the threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...runtime.extents import Extent, round_up
from ..ir.kernel import Kernel
from ..ir.splitting import may_pile_up
from .body import KernelBody

_FIRST_GAP = 4096  # In points. A scatter of fewer is never spilled.
_GAP_BITS = 9  # Later gaps are from 2**9 to below 2**10.

# An entry of the queue is a pointer to the row, then its `count` totals.
_QUEUE = f"""\
typedef struct {{ char *head, *tail; int64_t count, stride; uint32_t dice; }} spill_queue;
static __attribute__((noinline)) int64_t spill(spill_queue *q, float *row) {{
    float *held = (float *)(q->tail + 8);
    *(float **)q->tail = row;
    for (int64_t k = 0; k < q->count; k++) held[k] = row[k * q->stride], row[k * q->stride] = 0;
    q->tail += 8 + (q->count + 1) / 2 * 8;
    q->dice = q->dice * 1664525u + 1013904223u;
    return {2**_GAP_BITS} + (q->dice >> {32 - _GAP_BITS});
}}
static __attribute__((noinline)) void add_back(spill_queue *q, int64_t gap) {{
    for (; q->head < q->tail; q->head += 8 + (q->count + 1) / 2 * 8) {{
        float *row = *(float **)q->head, *held = (float *)(q->head + 8);
        for (int64_t k = 0; k < q->count; k++) row[k * q->stride] += held[k];
        if (--gap == 0) gap = spill(q, row);
    }}
}}"""


def _needs_spills(kernel: Kernel) -> bool:
    points = kernel.inner_points
    return may_pile_up(kernel) and not (isinstance(points, int) and points < _FIRST_GAP)


def spill_scratch(kernel: Kernel, width: Extent) -> Extent:
    """Give the bytes of the queue, for rows of up to `width` elements."""
    if not _needs_spills(kernel):
        return 0
    entries: Extent = kernel.inner_points // ((1 << _GAP_BITS) - 1) + 1
    return entries * (8 + round_up(4 * width, 8))


@contextmanager
def spilling(
    body: KernelBody, kernel: Kernel, start: str = "0", stop: str = "1"
) -> Iterator[Callable[[], None]]:
    """Surround the loops over a kernel's points. Call the result after each point's stores.

    A row runs from `start` to `stop` along the body's vector axis, if it has one.
    """
    if not _needs_spills(kernel):
        yield lambda: None
        return
    target, along = kernel.stores[0].target, body.vector_axis
    stride = body.extent(0 if along is None else target.index.stride(along))
    body.helpers.add(_QUEUE)
    queue = body.declare("spill_queue", f"{{scratch, scratch, {stop} - {start}, {stride}, 0}}")
    gap = body.declare("int64_t", str(_FIRST_GAP))

    def after_point() -> None:
        with body.block(f"if (__builtin_expect(--{gap} == 0, 0))", [] if along is None else [along]):
            if along is not None:
                body.line(f"const int64_t i{along} = {start};")
            body.line(f"{gap} = spill(&{queue}, {body.address(target)});")

    yield after_point
    body.line(f"add_back(&{queue}, {gap});")
