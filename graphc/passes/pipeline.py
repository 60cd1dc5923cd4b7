"""Everything that happens to a function's graph before it is lowered, as one ordered list.

A pass takes a graph's outputs and gives new ones of the same types. It never replaces an input. Three of them
lie in lower layers, since `grad` and the interpreter need them too. `config.print_passes` shows each result.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from .. import stability
from ..core import Apply, Variable, toposort
from ..core.configuration.pinning import default_float, pinned
from ..core.control.bodies import SIZE_ERRORS
from ..core.control.indexing import index_by_data
from ..core.control.inlining import inline
from ..core.control.loops import Scan
from ..core.op import ShapeGuards
from ..core.shapes import Inferred, infer_shapes
from ..core.sites import on_behalf_of
from ..core.walk import rebuild_with_originals
from ..runtime.extents import Extent, Shape
from ..runtime.job import Job
from .branches import enclose_branches
from .callbacks import merge_callbacks
from .clipping import clip_only_rows
from .fitting import Choice, choices_for, fitted
from .histories import drop_histories_of_early_stops, use_final_carries
from .increments import update_only_rows
from .loop_merging import merge_loops
from .loop_motion import move_work_out_of_loops
from .narrowing import narrow_to_slices
from .precision import round_to_precision
from .ranks import adapt_to_rank
from .simplify import dissolve_composites, expand_markers, simplify
from .special import call_scipy_from_kernels
from .sums import factor_sums

# "prepare"   Settles what the graph means. Test values and ONNX models start from the result.
# "adapt"     Applies the function's settings. The interpreter runs the result.
# "native"    Runs for compiled code alone, before the graph is cut into stages.
# "simplify"  Optimises each stage, once and without sizes. A branch is optimised when it is lowered.
# "loops"     Follows "simplify" in a stage that has a loop. What depends on sizes comes next: see `fitting`.
# "motion"    Then moves work out of loops.
Phase: TypeAlias = Literal["prepare", "adapt", "native", "simplify", "loops", "motion"]


class PassSettings(NamedTuple):
    """All that passes know of a function's `Options`. Without a `floatX`, the present one holds."""

    floatX: str | None = None
    precision: str = "float32"
    job: Job | None = None
    after_pass: Callable[[str, Sequence[Variable]], None] | None = None
    stabilizes: bool = True
    is_for_cpu: bool = False


DEFAULTS = PassSettings()


class Pass(NamedTuple):
    """`run` takes the outputs, and then the field of `PassSettings` that `setting` names, if any."""

    phase: Phase
    run: Callable[..., list[Variable]]
    setting: str | None = None


def _in_loop_bodies(
    outputs: Sequence[Variable], run: Callable[[Sequence[Variable]], list[Variable]]
) -> list[Variable]:
    bodies: dict[Apply, list[Variable]] = {}
    for node in toposort(outputs):  # Before the rebuild, whose frames would limit how deep loops nest.
        if isinstance(node.op, Scan):
            with on_behalf_of(node.site):
                bodies[node] = run(node.op.results)

    def change(original: Apply, node: Apply) -> Sequence[Variable]:
        if not isinstance(node.op, Scan):
            return node.outputs
        return node.op.with_bodies(node, lambda *unused: bodies[original])

    return rebuild_with_originals(outputs, change) if bodies else list(outputs)


def stabilize(outputs: Sequence[Variable], stabilizes: bool) -> list[Variable]:
    return stability.stabilize(outputs) if stabilizes else list(outputs)


def prepare_loop_bodies(outputs: Sequence[Variable], stabilizes: bool) -> list[Variable]:
    return _in_loop_bodies(outputs, lambda body: prepare(body, PassSettings(stabilizes=stabilizes)))


def simplify_loop_bodies(outputs: Sequence[Variable]) -> list[Variable]:
    return _in_loop_bodies(outputs, _simplified)


def move_work_in_loop_bodies(outputs: Sequence[Variable]) -> list[Variable]:
    return _in_loop_bodies(outputs, _moved)


def narrow(outputs: Sequence[Variable]) -> list[Variable]:
    """Move slices towards the operands of products, and simplify what that leaves."""
    narrowed = narrow_to_slices(outputs)
    return narrowed if narrowed == list(outputs) else simplify(narrowed)


PASSES = [
    Pass("prepare", inline),
    Pass("prepare", stabilize, "stabilizes"),  # Before anything dissolves, which would hide its patterns.
    Pass("prepare", factor_sums),  # It needs the strong products that the next pass spells out.
    Pass("prepare", expand_markers),
    Pass("prepare", clip_only_rows),
    Pass("prepare", update_only_rows),  # For the interpreter too, since it changes where NaN spreads.
    Pass("prepare", merge_callbacks),  # Before branches set equal ones apart.
    Pass("prepare", prepare_loop_bodies, "stabilizes"),
    Pass("prepare", enclose_branches),
    Pass("adapt", adapt_to_rank, "job"),  # Before the optimiser, whose work may differ between the ranks.
    Pass("adapt", round_to_precision, "precision"),  # While a softmax is whole, so that it is rounded once.
    Pass("native", index_by_data),
    Pass("native", drop_histories_of_early_stops),
    Pass("native", call_scipy_from_kernels, "is_for_cpu"),
    Pass("simplify", dissolve_composites),
    Pass("simplify", simplify),
    Pass("simplify", narrow),  # Once equal nodes are merged, so that it sees all the readers of each.
    Pass("loops", use_final_carries),
    Pass("loops", merge_loops),
    Pass("loops", simplify_loop_bodies),
    Pass("motion", move_work_in_loop_bodies),
    Pass("motion", move_work_out_of_loops),
    Pass("motion", simplify),
    Pass("motion", narrow),
]


def run_passes(
    phase: Phase, outputs: Sequence[Variable], settings: PassSettings = DEFAULTS
) -> list[Variable]:
    """Run the passes of one phase, in order."""
    with pinned(settings.floatX or default_float()):
        for _, run, setting in (entry for entry in PASSES if entry.phase == phase):
            outputs = run(outputs, getattr(settings, setting)) if setting else run(outputs)
            if settings.after_pass:
                settings.after_pass(run.__name__, outputs)
    return list(outputs)


def prepare(outputs: Sequence[Variable], settings: PassSettings = DEFAULTS) -> list[Variable]:
    """Give the graph as every back end is to understand it: stabilised, and with lazy branches."""
    return run_passes("prepare", outputs, settings)


def _has_loops(outputs: Sequence[Variable]) -> bool:
    return any(isinstance(node.op, Scan) for node in toposort(outputs))


def _simplified(outputs: Sequence[Variable], settings: PassSettings = DEFAULTS) -> list[Variable]:
    outputs = run_passes("simplify", outputs, settings)
    return run_passes("loops", outputs, settings) if _has_loops(outputs) else outputs


def _moved(outputs: Sequence[Variable], settings: PassSettings = DEFAULTS) -> list[Variable]:
    return run_passes("motion", outputs, settings) if _has_loops(outputs) else list(outputs)


def optimize(outputs: Sequence[Variable], settings: PassSettings = DEFAULTS) -> list[Variable]:
    """Give the same values from primitives alone, with no two nodes or constants equal."""
    return _moved(_simplified(outputs, settings), settings)


class Optimised:
    """A prepared graph, and the faster one to run in its place."""

    def __init__(self, written: Sequence[Variable], settings: PassSettings = DEFAULTS) -> None:
        self.written, self._settings = written, settings
        self._unmoved = _simplified(written, settings)
        self.outputs = _moved(self._unmoved, settings)
        # Plans that make the same choices share a graph, from which they learn the sizes that change.
        self._fitted: dict[tuple[tuple[Apply, Choice], ...], list[Variable]] = {(): self.outputs}

    def _with(self, choices: Mapping[Apply, Choice]) -> list[Variable]:
        if (key := tuple(choices.items())) not in self._fitted:
            self._fitted[key] = optimize(fitted(self._unmoved, choices), self._settings)
        return self._fitted[key]

    def for_sizes(
        self, shapes: Mapping[Variable, Shape], values: Mapping[Variable, Extent], guards: ShapeGuards
    ) -> tuple[list[Variable], Inferred]:
        """Give the outputs to compute at some sizes, and all that is known of them."""
        # Shapes are checked on the graph as written, so no rewrite can hide a mistake or misplace its line.
        infer_shapes(self.written, shapes, values, guards)
        known = infer_shapes(self._unmoved, shapes, values, guards)
        outputs = self._with(choices_for(self._unmoved, known, guards))
        if outputs == self._unmoved:
            return outputs, known
        try:
            return outputs, infer_shapes(outputs, shapes, values, guards)
        except SIZE_ERRORS:  # In work taken from a loop that makes no steps, where it is no mistake.
            return self._unmoved, known
