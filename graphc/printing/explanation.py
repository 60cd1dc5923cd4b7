"""`explain`: what the compiler made of a function."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TextIO, cast

import numpy as np

from ..compile import Function
from ..compile.devices import Gpu
from ..compile.native.hosted import HostedStage
from ..compile.native.stage import Stage
from ..core import Apply, Variable, blame, refuse, toposort
from ..core.control.bodies import ControlFlowOp, read_under
from ..core.rewriting import recording
from ..core.widening import Widening, widenings
from ..runtime.extents import Sizes, product
from ..runtime.gpu.refusals import Declined
from ..runtime.plan import Address, AllReduce, Branch, Launch, Loop, Plan, Step, library_calls_in, work_in
from ..runtime.target import CpuTarget
from .kernels import (
    StagePlan,
    Work,
    describe,
    host_runs_on,
    is_view,
    parts_of,
    result_shape,
    runs_on,
    unpacked,
    whole_loop,
)
from .labels import shape_of
from .text import Callers, code_at, counted, emit, one_line, place, places, size_text, table
from .trees import rewritten

_BUFFERS_SHOWN = 6
_WIDENINGS_SHOWN = 4
_SHORT_SOURCE = 100  # Lines. More would push the rest off the screen, so it is printed only when asked for.

Numbers = dict[int, int]  # Each kernel's number, by the identity of its step.


def _operation_count(roots: Sequence[Variable]) -> int:
    """Count operations, without views, and arithmetic on sizes."""
    nodes = {x.owner for x in read_under(roots) if x.owner and not is_view(x.owner)}
    return sum(_operation_count(n.op.results) if isinstance(n.op, ControlFlowOp) else 1 for n in nodes)


def _heading(function: Any, parts: Sequence[StagePlan]) -> str:
    names = [one_line(entry.name or f"<{entry.variable.type}>") for entry in function.definition.inputs]
    where = "the NumPy interpreter"
    if parts:
        last = parts[-1]
        assert isinstance(last.stage, Stage)
        target = last.stage.device.target
        if isinstance(target, CpuTarget):
            where = f"the CPU ({target.isa})"
        else:
            where = f"CUDA (sm_{target.architecture})" if target.language == "CUDA" else target.language
        if last.plan:
            shapes = (shape_of(x, v.shape) for x, v in zip(last.stage.inputs, last.sizes.inputs, strict=True))
            names = [f"{name}: {shape}" for name, shape in zip(names, shapes, strict=False)]
    return f"{one_line(function.name or 'function')}({', '.join(names)}) on {where}"


def _rewrites(function: Any) -> Iterator[str]:
    with recording() as applied:
        after = _operation_count(rewritten(function))
    before = counted(_operation_count(function.definition.roots), "operation")
    yield f"Rewrites: {before} as written, {after} after"
    by_rule: dict[str, list[Apply]] = defaultdict(list)
    for rule, node in applied:
        by_rule[rule].append(node)
    rows = [
        (
            len(nodes),
            rule.replace("_", " "),
            one_line(", ".join(dict.fromkeys(node.op.name.partition(" ")[0] for node in nodes)), 36),
            places([node.site for node in nodes if node.site]),
        )
        for rule, nodes in by_rule.items()
    ]
    yield from table("><<<", [("times", "rule", "applied to", "lines"), *rows]) if rows else []


def _step_rows(
    steps: Sequence[Step],
    sizes: Sizes,
    numbers: Numbers,
    declined: Sequence[Declined],
    callers: Callers,
    margin: str = "",
    route: str = "",
) -> Iterator[Sequence[object]]:
    for step in steps:
        if isinstance(step, Loop):
            bound = "at most " if step.stop else ""
            yield "", f"{margin}loop of {bound}{counted(sizes(step.count), 'step')}:", "", "", ""
            yield from _step_rows(step.body, sizes, numbers, declined, callers, margin + "| ")
        elif isinstance(step, Branch):
            for title, side in (("if true:", step.then), ("if false:", step.otherwise)):
                yield "", margin + title, "", "", ""
                yield from _step_rows(side, sizes, numbers, declined, callers, margin + "| ")
        elif isinstance(step, AllReduce):
            what = f"{step.phase} all-reduce of {counted(len(step.bucket.shapes), 'tensor')}"
            yield "", what, size_text(sizes(step.buffer.nbytes)), route, places(step.sites)
        else:
            inside = margin
            if loop := whole_loop(step):
                yield "", f"{margin}loop of {counted(sizes(loop.count), 'step')}:", "", "one launch", ""
                inside += "| "
            for position, one in enumerate(unpacked(step)):
                number, work = "+" if position else numbers[id(step)], one_line(inside + describe(one), 50)
                yield (
                    number,
                    work,
                    result_shape(one, sizes),
                    _doer(one, sizes, declined),
                    callers.places(one.sites),
                )


def _doer(step: Work, sizes: Sizes, declined: Sequence[Declined]) -> str:
    if any(call is step and at == tuple(map(sizes, call.operation)) for _, call, at in declined if call):
        return f"generated CUDA, for {runs_on(step)}"
    return runs_on(step)


def _declined(stage: Stage | HostedStage) -> list[Declined]:
    refusals = getattr(stage.runner, "refusals", list) if isinstance(stage, Stage) else list  # Only on GPUs.
    return list(refusals())


def _refusal_notes(declined: Sequence[Declined]) -> Iterator[str]:
    for refusal, call, _ in declined:
        which = f" ({call.name}, {places(call.sites)})" if call else ""
        yield f"  {refusal}{which}. {refusal.remedy} instead."


def _route(stage: Stage, plan: Plan) -> tuple[str, str | None]:
    """Return what the plan's all-reduces run on, and for a GPU why that is not NCCL."""
    if isinstance(stage.device.target, CpuTarget) or not any(isinstance(s, AllReduce) for s in plan.steps):
        return "MPI", None
    why = cast(Gpu, stage.device).route.detour
    return "MPI, through the host" if why else "NCCL", why


def _kernels(parts: Sequence[StagePlan], numbers: Numbers, callers: Callers) -> Iterator[str]:
    rows: list[Sequence[object]] = [("#", "operations", "result", "runs on", "lines")]
    detours: set[str | None] = set()
    for stage, plan, sizes in parts:
        if isinstance(stage, HostedStage):
            nodes = list(dict.fromkeys([stage.node, *stage.callbacks]))
            names = one_line(", ".join(dict.fromkeys(node.op.name for node in nodes)), 50)
            where = host_runs_on(stage.callbacks) if stage.callbacks else "host loop"
            rows.append(("", names, "", where, places([node.site for node in nodes if node.site])))
        elif plan:
            route, detour = _route(stage, plan)
            rows += _step_rows(plan.steps, sizes, numbers, _declined(stage), callers, "", route)
            detours |= {detour} - {None}
    yield f"Kernels: {len(numbers)}, in the order that they run"
    yield from table("><<<<", rows)
    yield from (f"  All-reduces go through the host, since {why}." for why in detours)
    yield from dict.fromkeys(note for part in parts for note in _refusal_notes(_declined(part.stage)))


def _lines(work: Sequence[Work], callers: Callers) -> Iterator[str]:
    if sites := sorted({site for step in work for site in step.sites}):
        yield from ["", "Lines"]
        yield from table("<<", [(callers.place(site), code_at(site)) for site in sites])


def _float64(function: Any) -> Iterator[str]:
    """List the lines on which float64 spoils narrower floats."""
    found: dict[object, Widening] = {}
    for one in widenings(toposort(function.definition.roots)):
        found.setdefault(one.node.site and one.node.site[:2], one)
    if found:
        yield "float64, which is slower, comes into narrower floats here:"
        for node, cause, fix, _ in list(found.values())[:_WIDENINGS_SHOWN]:
            yield from [f"  {place(node.site)}  {code_at(node.site)}"] if node.site else []
            yield one_line(f"    {cause}. Fix: {fix}.")
        yield ""


def _memory(parts: Sequence[StagePlan], numbers: Numbers) -> Iterator[str]:
    planned = [part for part in parts if part.plan]
    rows, buffers = max(
        (_memory_of(part, numbers, alone=len(parts) == 1) for part in planned),
        key=lambda found: sum(nbytes for nbytes, _ in found[0]),
    )
    where = f", in the largest of {len(planned)} stages" * (len(planned) > 1)
    yield f"Memory: {size_text(sum(nbytes for nbytes, _ in rows))}{where}"
    yield from table("><", [(size_text(nbytes), what) for nbytes, what in rows if nbytes])
    heading = ("size", "offset", "kernels", "largest buffers, by the kernel that fills each")
    yield from ["", *table(">>><", [heading, *buffers])] if buffers else []


def _memory_of(
    part: StagePlan, numbers: Numbers, alone: bool
) -> tuple[list[tuple[int, str]], list[Sequence[object]]]:
    """Return a stage's bytes by their use, and a row for each of its largest buffers."""
    stage, plan, sizes = part
    assert plan and isinstance(stage, Stage)
    users: dict[int, list[Work]] = defaultdict(list)
    temporaries: dict[int, Address] = {}  # By identity, since buffers that take turns at a place are equal.
    for step in work_in(plan.steps):
        for address in step.buffers:
            users[id(address)].append(step)
            temporaries.update({id(address): address} if address.space == "arena" else {})
    held = [
        sizes(product(v.shape)) * np.dtype(x.dtype).itemsize
        for x, v in zip(stage.inputs, sizes.inputs, strict=True)
    ]
    count = len(held) - len(stage.cells)
    results = sum(sizes(product(output.shape)) * np.dtype(output.dtype).itemsize for output in plan.outputs)
    apart = size_text(sum(sizes(address.nbytes) for address in temporaries.values()))
    updates = f", with {len(plan.overwrites)} of {counted(len(stage.replaces), 'update')} made in place"
    note = updates * bool(stage.replaces) if alone else ", and values passed between stages"
    workspaces = [sizes(call.workspace_bytes) for call in library_calls_in(plan.steps)]
    rows = [
        (sum(held[:count]), "arguments"),
        (sum(held[count:]), "shared variables" + note),
        (sum(constant.nbytes for constant in plan.constants), "constants"),
        (results, "results, allocated at each call"),
        (
            sizes(plan.arena_bytes),
            f"arena, in which {counted(len(temporaries), 'buffer')} of {apart} take turns",
        ),
        (max(workspaces, default=0), "workspace for libraries"),
    ]
    largest: list[Sequence[object]] = []
    for key in sorted(temporaries, key=lambda key: -sizes(temporaries[key].nbytes))[:_BUFFERS_SHOWN]:
        address, first, last = temporaries[key], users[key][0], users[key][-1]
        extent = map(size_text, (sizes(address.nbytes), sizes(address.position)))
        life = f"{numbers[id(first)]} to {numbers[id(last)]}"
        largest.append((*extent, life, f"{one_line(describe(first), 50)}  {places(first.sites)}"))
    return rows, largest


def _source(work: Sequence[Work], wanted: bool | int | None) -> Iterator[str]:
    launches = {k: step for k, step in enumerate(work, start=1) if isinstance(step, Launch)}
    if not isinstance(wanted, bool | None):
        if wanted not in launches:
            cause = f"source is {wanted!r}, which is not the number of a generated kernel"
            raise ValueError(blame(cause, "give True, or a number from the table of kernels"))
        launches = {wanted: launches[wanted]}
    lines = []
    for number, step in launches.items():
        lines += [
            "",
            f"// Kernel {number}: {describe(step)}  {places(step.sites)}",
            *step.source.text.splitlines(),
        ]
    helpers = dict.fromkeys(helper for step in launches.values() for helper in step.source.helpers)
    if wanted:
        yield from ["Source", *"\n".join(helpers).splitlines(), *lines]
    elif wanted is None and len(lines) <= _SHORT_SOURCE:
        yield from ["Source, without the helpers that source=True adds", *lines]
    else:
        yield f"Source: {counted(len(lines), 'line')}. Pass source=True for all, or source=N for kernel N."


def explain(
    function: Any,
    /,
    *arguments: Any,
    source: bool | int | None = None,
    file: TextIO | Literal["str"] | None = None,
) -> Any:
    """Print a function's rewrites, its kernels and what each runs on, its memory plan and its source.

    Args:
        arguments: Those of a call, which is not made. By default the sizes are those of the first call.
        source: True prints all generated code, a number that of one kernel, and False none. By default it
            is printed if it is short.
        file: Where to print. By default stdout; "str" returns the text instead.
    """
    if not isinstance(function, Function):
        refuse(f"explain is given a {type(function).__name__}", "give it the result of graphc.function")
    parts = parts_of(function, arguments)
    lines = [_heading(function, parts), "", *_float64(function), *_rewrites(function), ""]
    if not parts:
        return emit([*lines, "Kernels: none, since NumPy runs each operation."], file)
    if parts[-1].plan is None:
        advice = "Call the function once, or give its arguments too: explain(f, x, y)."
        return emit([*lines, f"Kernels: none yet, since they depend on sizes. {advice}"], file)
    work = [step for part in parts if part.plan for step in work_in(part.plan.steps)]
    numbers = dict(zip(map(id, work), itertools.count(1)))
    callers = Callers(site for step in work for one in unpacked(step) for site in (*step.sites, *one.sites))
    lines += [*_kernels(parts, numbers, callers), *_lines(work, callers)]
    lines += ["", *_memory(parts, numbers)]
    return emit([*lines, "", *_source(work, source)], file)
