"""A function's plans, and the steps of a plan in the words of the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..codegen.gpu.loops import Persistent
from ..codegen.gpu.packing import members_of
from ..codegen.gpu.split_k import is_split
from ..codegen.ir.expressions import Const
from ..codegen.ir.kernel import Kernel
from ..codegen.ir.origins import nodes_at
from ..codegen.ir.tasks import Block, Nest, kernels_in
from ..codegen.plan.planning import build_plan
from ..compile.native import NativeProgram
from ..compile.native.hosted import HostedStage
from ..compile.native.stage import Stage
from ..core import Apply, Trait, blame
from ..core.control.bodies import ControlFlowOp
from ..core.ops import reduction
from ..core.ops.convolution import Convolution
from ..core.ops.views import Dim
from ..core.ops.windows import Windows
from ..runtime.extents import Extent, Shape, Sizes
from ..runtime.plan import GridSchedule, Launch, LibraryCall, Plan, Site
from ..tensor.lapack import LapackOp
from .text import one_line, shape_text

Work = Launch | LibraryCall
_FOLDS = Trait.REDUCES | Trait.PRODUCT


def is_view(node: Apply) -> bool:
    """Say whether a node is index arithmetic, which no kernel computes."""
    return node.has(Trait.VIEW) or isinstance(node.op, Dim)


class StagePlan(NamedTuple):
    """A stage of a function. It has no plan if Python runs it, or if no call has brought sizes yet."""

    stage: Stage | HostedStage
    plan: Plan | None = None
    sizes: Sizes = Sizes(())


def parts_of(function: Any, arguments: Sequence[Any] = ()) -> list[StagePlan]:
    """Return the plans for a call on these arguments, which is not made.

    Without any, those of the first call.
    """
    if not isinstance(function.program, NativeProgram):
        return []
    [first, *later] = stages = function.program.stages
    if arguments and later:
        cause = "the sizes in this function depend on data or on a host callback, so only a call gives them"
        raise ValueError(blame(cause, "call it once, and leave out the arguments here"))
    if (
        isinstance(first, Stage)
        and not later
        and (arguments or not (first.plans or function.definition.inputs))
    ):
        inputs = [*map(first._readable, function._parameters.bind(arguments, {})), *first.cells]
        sizes = Sizes(inputs)
        plan = next((plan for plan in first.plans if all(map(sizes, plan.guards))), None)
        return [
            StagePlan(first, plan or build_plan(first.program_for(inputs)[0], first.device.target), sizes)
        ]
    return [
        StagePlan(s, s.plans[0], s.sizes[0]) if isinstance(s, Stage) and s.plans else StagePlan(s)
        for s in stages
    ]


def _members(launch: Launch) -> Sequence[Kernel]:
    """Return a launch's kernels.

    A GPU packs several small kernels into one launch, and a nest runs several on each tile.
    """
    if isinstance(launch.kernel, Nest):
        return list(kernels_in(launch.kernel.body))
    assert isinstance(launch.kernel, Kernel)
    return members_of(launch.kernel)


def whole_loop(step: Work) -> Block | None:
    """Return the loop that a GPU runs in this one launch, if it does."""
    nest = step.kernel if isinstance(step, Launch) else None
    first = nest.body[0] if isinstance(nest, Nest) and isinstance(nest.schedule, Persistent) else None
    return first if isinstance(first, Block) else None


def unpacked(step: Work) -> list[Work]:
    """Return each kernel of a launch as if it were alone, for describing it."""
    if isinstance(step, LibraryCall):
        return [step]
    return [replace(step, kernel=kernel, sites=kernel.sites) for kernel in _members(step)]


def nodes_in(step: Work) -> dict[Apply, Shape]:
    """Return the nodes whose arithmetic it does.

    Its sites also name the one that it gets an operand ready for.
    """
    if isinstance(step, LibraryCall):
        return {node: shape for node, shape in _noted(step.sites) if node.has(Trait.PRODUCT)}
    return {node: shape for kernel in _members(step) for node, shape in _computed(kernel).items()}


def _noted(sites: Sequence[Site]) -> list[tuple[Apply, Shape]]:
    return sorted((pair for site in sites for pair in nodes_at(site).items()), key=lambda p: p[0].serial)


def _chore(kernel: Kernel) -> str | None:
    """Return what a kernel does, if that is no operation of the graph."""
    if kernel.check or kernel.prepares:
        return "check operands" if kernel.check else "rearrange an operand"
    return "fill" if all(isinstance(store.value, Const) for store in kernel.stores) else None


def _is_partial(kernel: Kernel) -> bool:
    return kernel.limit is not None or is_split(kernel)


def _computed(kernel: Kernel) -> dict[Apply, Shape]:
    if _chore(kernel):
        return {}
    pairs = [
        (n, shape) for n, shape in _noted(kernel.sites) if not (is_view(n) or isinstance(n.op, ControlFlowOp))
    ]
    return {n: shape for n, shape in pairs if (kernel.folds if n.has(_FOLDS) else not _is_partial(kernel))}


def operation(node: Apply) -> str:
    if isinstance(node.op, Convolution):
        return "convolve"
    if (
        isinstance(node.op, reduction.Reduce)
        and (source := node.inputs[0].owner)
        and isinstance(source.op, Windows)
    ):
        return f"pool {node.op.name}"
    return "max" if node.op.name == "top" else one_line(node.op.name)


def main_sites(step: Work) -> Sequence[Site]:
    """Give the lines that its time is put down to: that of a product outweighs whatever is fused with it."""
    prepares = isinstance(step, Launch) and all(kernel.prepares for kernel in _members(step))
    nodes = dict(_noted(step.sites)) if prepares else nodes_in(step)
    return [node.site for node in nodes if node.site and node.has(Trait.PRODUCT)] or step.sites


def describe(step: Work) -> str:
    """Describe a step, as in `dot, add, mul x2`. Semicolons part the kernels that share a launch."""
    if isinstance(step, LibraryCall):
        return _listed(nodes_in(step))
    return "; ".join(map(_describe, _members(step)))


def _describe(kernel: Kernel) -> str:
    listed = _listed(_computed(kernel))
    return listed + " (in parts)" * _is_partial(kernel) if listed else f"({_chore(kernel) or 'copy'})"


def _listed(nodes: Iterable[Apply]) -> str:
    """List operations. A product comes first, since a long list is cut short."""
    counts = Counter(map(operation, sorted(nodes, key=lambda node: not node.has(Trait.PRODUCT))))
    return ", ".join(name + f" x{count}" * (count > 1) for name, count in counts.items())


def result_shape(step: Work, sizes: Callable[[Extent], object]) -> str:
    shapes = list(nodes_in(step).values())
    return shape_text([*map(sizes, shapes[-1])]) if shapes and len(unpacked(step)) == 1 else ""


def runs_on(step: Work) -> str:
    if isinstance(step, LibraryCall):
        return step.library
    return f"generated {step.schedule.language}" if isinstance(step.schedule, GridSchedule) else "generated C"


def host_runs_on(callbacks: Iterable[Apply]) -> str:
    is_lapack = all(isinstance(node.op, LapackOp) for node in callbacks)
    return "host callback" + ", LAPACK" * is_lapack
