"""The device memory that the runtime allocates for a plan."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ..extents import Extent, Sizes, larger, product, round_up
from ..plan import Plan, library_calls_in
from .memory import ARENA_SLACK, block_bytes

STATUS_BYTES = 24
WORKSPACE_ALIGNMENT = 256
_PRODUCTS_AT_ONCE = 4


class Footprint(NamedTuple):
    """Bytes, as the pool rounds them. Each input that a plan uses takes its `block_bytes` besides."""

    arena: int  # With the workspace, one block that all of a device's functions share: the largest counts.
    workspace: int
    constants: int  # Held for as long as the function lives.
    outputs: int  # Results, and new values of shared variables that are not written in place.
    parameters: int  # With the status words.


def workspace_offset(plan: Plan) -> Extent:
    return round_up(plan.arena_bytes, WORKSPACE_ALIGNMENT)


def workspace_bytes(plan: Plan) -> Extent:
    """Leave room for the largest need, and for a few products that run at once."""
    calls = list(library_calls_in(plan.steps))
    products = [call.workspace_bytes for call in calls if call.library == "cuBLAS"][:_PRODUCTS_AT_ONCE]
    return functools.reduce(larger, dict.fromkeys(call.workspace_bytes for call in calls), sum(products))


def device_bytes(plan: Plan, sizes: Sizes) -> Footprint:
    workspace = sizes(workspace_bytes(plan))
    outputs = (sizes(product(out.shape)) * np.dtype(out.dtype).itemsize for out in plan.outputs)
    return Footprint(
        arena=block_bytes(sizes(workspace_offset(plan)) + workspace + ARENA_SLACK) - workspace,
        workspace=workspace,
        constants=sum(block_bytes(constant.nbytes) for constant in plan.constants),
        outputs=sum(map(block_bytes, outputs)),
        parameters=sum(block_bytes(nbytes) for nbytes in (STATUS_BYTES, 8 * len(plan.parameters)) if nbytes),
    )
