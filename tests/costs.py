"""What a call would cost, counted from its plan. Nothing is compiled or run, so sizes may be large."""

from typing import NamedTuple

import numpy as np

from graphc.codegen.gpu.packing import Pack
from graphc.codegen.ir.kernel import Kernel
from graphc.codegen.ir.tasks import Block, Nest
from graphc.codegen.plan.planning import build_plan
from graphc.runtime.extents import product
from graphc.runtime.plan import Branch, Launch, Loop


class Cost(NamedTuple):
    points: int  # Of all kernels, on all passes of all loops: elements written or read, and multiply-adds.
    nbytes: int  # Of the arena and the new arrays.


def blank(*shape, dtype="float64"):
    """An argument that has a shape, and takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def _points(step):
    match step:
        case Launch():
            return _points(step.kernel)
        case Loop() | Block():
            return step.count * sum(map(_points, step.body))
        case Branch():
            return sum(map(_points, step.then + step.otherwise))
        case Nest():
            return product(step.grid.values()) * sum(map(_points, step.body))
        case Pack():
            return sum(map(_points, step.members))
        case Kernel(prepares=False):  # One that packs an operand has the shape of its product.
            return product(step.shape)
    return 0


def cost_of(f, *arguments):
    [stage] = f.program.stages
    program, _ = stage.program_for([*arguments, *stage.cells])
    plan = build_plan(program, stage.device.target)
    fresh = sum(product(out.shape) * np.dtype(out.dtype).itemsize for out in plan.outputs)
    return Cost(program.sizes(sum(map(_points, plan.steps))), program.sizes(plan.arena_bytes + fresh))
