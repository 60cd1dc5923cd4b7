"""What would make a call fit on its card. Each suggestion is planned and added up before it is made."""

from __future__ import annotations

import bisect
import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...compile.definition import Computation
from ...compile.native.failures import least_memory
from ...compile.native.stage import Stage
from ...core import Apply, Constant, SharedVariable, Variable, leaves, rebuild, toposort
from ...core.configuration.settings import parse_size
from ...core.configuration.sizes import show_size
from ...core.control.bodies import SIZE_ERRORS, downstream
from ...core.op import ShapeGuards
from ...core.ops.slicing import Slice
from ...core.shapes import infer_shapes, is_count
from ...printing.text import size_text
from ...runtime.device import Device
from ...runtime.extents import Extent, Sizes
from ...runtime.target import GpuTarget
from .drafts import Draft, Shaped
from .ledger import Ledger, demand_of


class _Batch(NamedTuple):
    size: int
    axis: int  # Of the arguments.
    slices: list[Apply]
    is_written_in: bool  # To the graph as well, as in `reshape((128, 1, 28, 28))`.


@dataclass
class Adviser:
    """About a call of `stage` on `inputs`, for which `draft` takes more than the card has."""

    stage: Stage
    draft: Draft
    inputs: Sequence[Shaped]
    ledger: Ledger
    target: GpuTarget
    cpu: Device

    def fix(self, is_whole_function: bool) -> str:
        parts = self.ledger.usage(self.draft, demand_of(self.stage, self.draft, Sizes(self.inputs))).parts
        if parts["context"] >= self.ledger.capacity:
            return "use a larger card, since the driver's context alone fills this one"
        if parts["context"] + parts["shared variables"] >= self.ledger.capacity:
            stored = size_text(parts["shared variables"])
            return (
                f"no batch size would fit, since the shared variables take {stored}: "
                "pass the data batch by batch, or use a smaller model or a larger card"
            )
        ways = [self._batch_size() if is_whole_function else None, self._budget()]
        unknown = "use a smaller model or a larger card; no batch size or memory_budget was found that fits"
        return "; or ".join(filter(None, ways)) or unknown

    def _fits(self, stage: Stage, draft: Draft) -> bool:
        demand = demand_of(stage, draft, draft.program.sizes)
        return self.ledger.usage(self.draft, demand).total <= self.ledger.capacity

    def _budget(self) -> str | None:
        program = self.stage.program_for(self.inputs, (), self.target)[0]
        least = least_memory(program, self.target)

        def drafted(budget: int) -> Draft:
            return Draft(replace(program, budget=parse_size(show_size(budget))), self.target)

        leanest = drafted(least)
        spare = self.ledger.capacity
        spare -= self.ledger.usage(self.draft, demand_of(self.stage, leanest, program.sizes)).total
        # A looser budget recomputes less. The pool's rounding may take some of what is spare.
        for budget in (least + spare * 3 // 4, least) if spare >= 0 else ():
            if self._fits(self.stage, drafted(budget)):
                return f"set memory_budget={show_size(budget)}, which recomputes activations"
        return None

    def _batch_size(self) -> str | None:
        for batch in self._batches():
            with contextlib.suppress(*SIZE_ERRORS):  # The model does not take another size in that way.
                if largest := self._largest_that_fits(batch):
                    return f"use a batch size of {largest:,} or less, not {batch.size:,}"
        return None

    def _largest_that_fits(self, batch: _Batch) -> int:
        _, probe = self._resized(batch, batch.size - 1)
        passes = {*map(probe.program.sizes, probe.loop_counts)}
        if passes != {*map(Sizes(self.inputs), self.draft.loop_counts)}:
            return 0  # That axis is time.
        return bisect.bisect(
            range(1, batch.size), False, key=lambda n: not self._fits(*self._resized(batch, n))
        )

    def _batches(self) -> Iterator[_Batch]:
        """Guesses: slices of data at a place that an argument gives, then axes of the largest argument."""
        count = self.stage.argument_count
        slices = self._data_slices(self.stage.inputs[:count])
        guesses = [(max(slices.values()), 0)] if slices else []
        largest = max((value.shape for value in self.inputs[:count]), key=math.prod, default=())
        for size, axis in [*guesses, *zip(largest, range(2), strict=False)]:
            sliced = [node for node, length in slices.items() if length == size]
            yield from (_Batch(size, axis, sliced, is_written) for is_written in (False, True) if size > 1)

    def _data_slices(self, arguments: Sequence[Variable]) -> Mapping[Apply, int]:
        roots, pairs = self.stage.graph.written, list(zip(self.stage.inputs, self.inputs, strict=True))
        values: dict[Variable, Extent] = {x: value.value for x, value in pairs if is_count(x)}
        shapes = infer_shapes(roots, {x: value.shape for x, value in pairs}, values, ShapeGuards()).shapes
        moving, sizes = downstream(filter(is_count, arguments), roots), Sizes(self.inputs)
        return {
            node: sizes(shapes[node.output][0])
            for node in toposort(roots)
            if isinstance(node.op, Slice) and node.output.ndim and not moving.isdisjoint(node.inputs[1:])
            if node.inputs[0] not in moving
            and any(isinstance(x, SharedVariable) for x in leaves(node.inputs[:1]))
        }

    def _resized(self, batch: _Batch, n: int) -> tuple[Stage, Draft]:
        size, axis, sliced, is_written_in = batch
        stage, roots = self.stage, self.stage.graph.written
        new = {node.output: node.output[:n] for node in sliced}
        if is_written_in:
            extents = [x for node in toposort(roots, new) for x in node.op.size_inputs(node)]
            written = (x for x in leaves(extents, new) if isinstance(x, Constant) and is_count(x))
            new |= {x: Constant(x.data.dtype.type(n)) for x in written if x.data == size}
        roots, count = rebuild(roots, new), stage.argument_count
        updates = {stage.inputs[position]: roots[result] for result, position in stage.replaces.items()}
        stored = dict(zip(stage.inputs[count:], stage.cells, strict=True))
        outputs = roots[: len(roots) - len(updates)]
        twin = Stage(Computation(stage.inputs[:count], stored, outputs, updates), self.cpu, stage.options)
        inputs = list(self.inputs)
        for position, (shape, _) in enumerate(inputs[:count]):
            own = min(axis, len(shape) - 1)  # Labels lack the axis of time.
            if shape and shape[own] == size:
                inputs[position] = Shaped((*shape[:own], n, *shape[own + 1 :]))
        return twin, Draft(twin.program_for(inputs, None, self.target)[0], self.target)
