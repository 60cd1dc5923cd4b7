"""The rule for each primitive, and the path from a graph to a program of fused kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..codegen.fuse import fused
from ..codegen.ir.expressions import Buffer
from ..codegen.plan.planning import LoweredFunction, Result
from ..core.control.branches import Cond
from ..core.control.loops import Scan
from ..core.op import Op, ShapeGuards
from ..core.ops import contraction, elemwise, gathering, joining, markers, reduction, slicing, views
from ..core.ops.averaging import MeanOverRanks
from ..core.ops.convolution import Convolution
from ..core.ops.linalg import Determinant, Factor, SignedMinors, Solution
from ..core.ops.random import RandomBits
from ..core.ops.searching import SearchSorted
from ..core.ops.windows import OverlapAdd, Pad, Windows
from ..core.shapes import Inferred
from ..core.variable import Variable
from ..runtime.extents import product
from ..runtime.target import Target
from . import (
    buckets,
    checks,
    control,
    convolution,
    folds,
    linalg,
    lookups,
    maps,
    ordering,
    random,
    slices,
    windows,
)
from .formulas import Formula
from .walker import Lowering, Rule

RULES: dict[type[Op], Rule] = {
    elemwise.Elemwise: maps.elemwise,
    elemwise.Cast: maps.convert,
    views.Dim: maps.dim,
    views.Iota: maps.iota,
    views.DimShuffle: maps.dimshuffle,
    views.Rebroadcast: maps.rebroadcast,
    views.Broadcast: maps.broadcast,
    views.Reshape: maps.reshape,
    slicing.Slice: slices.take_slice,
    slicing.SetSlice: slices.set_slice,
    joining.Concatenate: slices.concatenate,
    gathering.Gather: lookups.gather,
    gathering.Scatter: lookups.scatter,
    gathering.Nonzero: lookups.nonzero,
    markers.Ensure: checks.ensure,
    reduction.Reduce: folds.reduce,
    reduction.ArgExtreme: folds.arg_extreme,
    reduction.Cumulative: folds.cumulative,
    reduction.ArgSort: ordering.argsort,
    SearchSorted: ordering.search_sorted,
    contraction.Contract: folds.contract,
    Convolution: convolution.convolve,
    Factor: linalg.factor,
    Solution: linalg.solution,
    Determinant: linalg.determinant,
    SignedMinors: linalg.cofactors,
    Windows: windows.windows,
    OverlapAdd: windows.overlap_add,
    Pad: windows.pad,
    RandomBits: random.random_bits,
    MeanOverRanks: buckets.mean_over_ranks,
    Scan: control.scan,
    Cond: control.cond,
}


def lower(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    replaces: Mapping[int, int],
    known: Inferred,
    guards: ShapeGuards,
    target: Target,
) -> LoweredFunction:
    """Lower a graph to tasks. `replaces` says which outputs are new values of which inputs, by position."""
    buffers = [Buffer(x.dtype, product(known.shapes[x]), x.site) for x in inputs]
    given = {x: Formula.stored(buffer, known.shapes[x]) for x, buffer in zip(inputs, buffers, strict=True)}
    low = Lowering(RULES, guards, target, known)
    low.places = buckets.places_in_buckets(outputs, known, guards)
    formulas = low.run(given, outputs)

    taken, results = {*buffers, *(place.start.buffer for place in low.places.values() if place.start)}, []
    for position, (output, formula) in enumerate(zip(outputs, formulas, strict=True)):
        low.site = output.site
        if (
            not formula.is_whole_buffer
            or formula.loads[0].buffer in taken
            or formula.loads[0].buffer.constant is not None
        ):
            formula = low.copy(formula)
        buffer, old = formula.loads[0].buffer, replaces.get(position)
        taken.add(buffer)
        results.append(
            Result(buffer, formula.shape, old, old is not None and known.shapes[inputs[old]] == formula.shape)
        )
    tasks = fused(
        buckets.with_waits(low.tasks), {r.buffer for r in results}, target, guards.value, guards.holds
    )
    return LoweredFunction(buffers, tasks, results, list(guards.conditions), guards.value)
