"""Leaves the rounding of a product's result to the library that computes it."""

from __future__ import annotations

from dataclasses import replace

from ..codegen.gpu.libraries import Bare
from ..codegen.gpu.storage import is_exact
from ..codegen.ir.expressions import call
from ..codegen.ir.kernel import Kernel
from ..core.ops.contraction import Contract
from ..core.variable import Variable
from .walker import Lowering


def rounded_at_source(low: Lowering, x: Variable) -> bool:
    """Say whether the formula of x is rounded to bfloat16. That of a bare product is made so."""
    if low.readers[x] == 1 and x.owner and isinstance(x.owner.op, Contract) and low[x].is_strided:
        writers = (k for k in reversed(range(len(low.tasks))) if low[x].access.buffer in low.tasks[k].writes)
        place = next(writers, None)
        kernel = None if place is None else low.tasks[place]
        if place is not None and isinstance(kernel, Kernel) and isinstance(kernel.schedule, Bare):
            stores = tuple(replace(s, value=call("round_bfloat16", s.value)) for s in kernel.stores)
            low.tasks[place] = replace(kernel, stores=stores)
            return True
    return is_exact(low[x].expr, "bfloat16")
