"""Walks a card's plan through one real call, and compares each launch in the simulator with the CPU.

The CPU's version of a launch gives the values that the next one reads. So a large launch can be sampled,
rounding does not build up, and a wrong kernel is blamed alone. The walk's own results are compared with the
real call's at the end, which tests how the work was cut up, and the kernels that have no CPU version.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..codegen.gpu.products import PartialProduct
from ..codegen.ir.expressions import Buffer
from ..codegen.ir.kernel import Kernel
from ..codegen.maths.costs import total_cost
from ..printing.text import places
from ..runtime.cache import Cache
from ..runtime.cuda.translation import SimulatorBuild
from ..runtime.device import aligned_copy
from ..runtime.extents import Sizes, atoms_in, product
from ..runtime.plan import Address, Branch, GridSchedule, Launch, LibraryCall, Loop, Site, Step
from ..runtime.toolchain import Compiler
from .agreement import Pair, bits, disagreement, shaken
from .compiling import REPORT_IT
from .drafts import Draft, first_site
from .records import Finding
from .references import References, has_reference, run_library_call, unwritten
from .reruns import Rerun

_WHOLE_WORK = 60_000_000  # Operations. A launch with more is sampled down to this many.
_FEWEST_BLOCKS = 3
_VECTOR_BYTES = 16
_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_SIM_SAMPLE = ctypes.CFUNCTYPE(
    ctypes.c_char_p, _POINTER, _INTEGER, _INTEGER, _POINTER, _INTEGER, _POINTER, _INTEGER, _INTEGER
)


def points(kernel: Kernel, sizes: Sizes) -> int:
    """How often its innermost statement runs."""
    return sizes(product(kernel.shape[isinstance(kernel, PartialProduct) :]))


def operations(kernel: Kernel, sizes: Sizes) -> int:
    return points(kernel, sizes) * (2 if kernel.dot else total_cost(kernel.expressions))


class Walk:
    """`inputs` are the call's arguments and stored values as they were before it. None is written."""

    def __init__(self, draft: Draft, inputs: Sequence[np.ndarray], compiler: Compiler, cache: Cache) -> None:
        self.covered: dict[str, float] = {}  # For each kernel that ran, the share of its blocks.
        self.findings: list[Finding] = []
        self._draft, self._inputs, self._sizes = draft, inputs, Sizes(inputs)
        self._unreferenced: list[Site] = []
        plan, sizes, build = draft.plan, self._sizes, SimulatorBuild(compiler, cache)
        self._sample = _SIM_SAMPLE(("sim_sample", build.engine_library()))
        self._kernels = build.kernels(draft.sources)
        members = (member for launch in draft.launches for member in draft.written(launch).members)
        self._references = References(members, sizes, compiler, cache)
        outputs = (sizes(product(out.shape)) * np.dtype(out.dtype).itemsize for out in plan.outputs)
        self._arrays = {
            "input": [_as_bytes(value, k in plan.overwrites) for k, value in enumerate(inputs)],
            "constant": [_as_bytes(value, False) for value in plan.constants],
            "output": list(map(unwritten, outputs)),
        }
        self._blocks = {
            "arena": unwritten(sizes(plan.arena_bytes)),
            "status": np.zeros(3, np.int64).view(np.uint8),
            "parameters": np.array([*map(sizes, plan.parameters)], np.int64).view(np.uint8),
        }

    def run(self, expected: Sequence[np.ndarray], rerun: Rerun) -> None:
        """`expected` is the outcome of the real call."""
        self._steps(self._draft.plan.steps, self._sizes, simulate=True)
        if not self.findings:
            self._compare_outcome([np.ravel(value) for value in expected], rerun)

    def _at(self, address: Address) -> np.ndarray:
        position, nbytes = self._sizes(address.position), self._sizes(address.nbytes)
        if address.space in self._blocks:
            return self._blocks[address.space][position : position + nbytes]
        return self._arrays[address.space][position]

    def _steps(self, steps: Sequence[Step], sizes: Sizes, simulate: bool) -> None:
        for step in steps:
            match step:
                case Launch():
                    self._launch(step, sizes, simulate)
                case LibraryCall():
                    run_library_call(step, [self._at(at).view(step.dtype) for at in step.buffers], sizes)
                case Branch(condition, then, otherwise):
                    self._steps(then if self._at(condition)[0] else otherwise, sizes, simulate)
                case Loop(counter, count, body, stop):
                    [atom], last = atoms_in([counter]), sizes(count) - 1
                    for number in range(last + 1):
                        inside = Sizes(self._inputs, sizes.counters | {atom.args[0]: number})
                        # The first pass often reads only zeros.
                        self._steps(body, inside, simulate and number in (0, 1, last))
                        if stop and self._at(stop)[0]:
                            break

    def _launch(self, launch: Launch, sizes: Sizes, simulate: bool) -> None:
        assert isinstance(launch.schedule, GridSchedule)
        if not (blocks := sizes(launch.schedule.blocks)):
            return
        members, addresses = self._draft.written(launch)
        arrays = {buffer: self._at(address).view(buffer.dtype) for buffer, address in addresses.items()}
        known = list(filter(has_reference, members))
        others = [member for member in members if member not in known]
        if not (simulate or others or launch.source.name not in self.covered):
            for member in known:
                self._references.run(member, arrays, sizes)
            return
        self._unreferenced += [site for member in others for site in member.sites]
        writers = {buffer: member for member in known for buffer in member.writes if buffer in arrays}
        before = {buffer: arrays[buffer].copy() for buffer in writers}
        # A sample could miss a whole member of a shared launch. Those are small.
        share = _WHOLE_WORK / max(operations(members[0], sizes), 1) if known == [members[-1]] else 1
        visits = blocks if others else min(max(math.floor(blocks * share), _FEWEST_BLOCKS), blocks)
        complaint = self._simulate(launch, sizes, blocks, visits)
        if complaint:
            self._report(launch.sites, first_site(launch.sites), f"would fail on a GPU: {complaint}")
        self.covered[launch.source.name] = max(visits / blocks, self.covered.get(launch.source.name, 0))

        compared = [buffer for buffer in writers if not any(buffer in member.writes for member in others)]

        def reference(trial: int | None) -> list[np.ndarray]:
            start = arrays | before
            if trial is not None:
                start = {buffer: shaken(array, trial) for buffer, array in start.items()}
            start |= {buffer: aligned_copy(start[buffer]) for buffer in (writers if trial is None else start)}
            for member in known:
                self._references.run(member, start, sizes)
            return [start[buffer] for buffer in compared]

        pairs = []
        for buffer, wanted in zip(compared, reference(None), strict=True):
            changed = bits(arrays[buffer]) != bits(before[buffer])
            if visits == blocks:
                changed |= bits(wanted) != bits(before[buffer])
            pairs.append(Pair(arrays[buffer], wanted, np.flatnonzero(changed)))
        if not complaint and (wrong := disagreement(pairs, reference)):
            self._blame(compared[wrong.pair], writers, wrong.text)
        for pair in pairs:
            pair.got[...] = pair.wanted

    def _simulate(self, launch: Launch, sizes: Sizes, blocks: int, visits: int) -> str | None:
        assert isinstance(launch.schedule, GridSchedule)
        buffers = list(map(self._at, launch.buffers))
        words = np.array([*(buffer.ctypes.data for buffer in buffers), *map(sizes, launch.scalars)], np.int64)
        bounds = np.array([buffer.size for buffer in buffers], np.int64)
        grid = self._kernels[launch.source.name], blocks, launch.schedule.threads
        complaint = self._sample(*grid, words.tobytes(), words.size, bounds.tobytes(), bounds.size, visits)
        if self._blocks["status"].any():
            self._blocks["status"].fill(0)
            return "it refuses an index or a divisor that the CPU accepts"
        return str(complaint.decode()) if complaint else None

    def _blame(self, buffer: Buffer, writers: Mapping[Buffer, Kernel], text: str) -> None:
        sites = writers[buffer].sites
        site = buffer.site if buffer.site in sites else first_site(sites)
        self._report(sites, site, f"disagrees with the CPU. {text}")

    def _compare_outcome(self, expected: list[np.ndarray], rerun: Rerun) -> None:
        results, fresh, pairs = self._draft.program.results, iter(self._arrays["output"]), []
        for result, wanted in zip(results, expected, strict=True):
            in_place = result.replaces is not None and result.replaces in self._draft.plan.overwrites
            got = self._arrays["input"][result.replaces or 0] if in_place else next(fresh)
            pairs.append(Pair(got.view(wanted.dtype), wanted, np.arange(wanted.size)))

        def reference(trial: int) -> list[np.ndarray]:
            try:
                values = rerun([shaken(value, trial) for value in self._inputs]) or expected
            except (IndexError, ZeroDivisionError):  # An index or a divisor that is computed from floats.
                return expected
            return [np.ravel(value) for value in values]

        if wrong := disagreement(pairs, reference):
            sites = self._unreferenced or list(filter(None, [results[wrong.pair].buffer.site]))
            self._report(sites, first_site(sites), f"gives a result that is not the CPU's. {wrong.text}")

    def _report(self, sites: Sequence[Site], site: Site | None, problem: str) -> None:
        self.findings.append(Finding("mismatch", f"The CUDA for {places(sites)} {problem}", REPORT_IT, site))


def _as_bytes(value: np.ndarray, private: bool) -> np.ndarray:
    if private or not value.flags.c_contiguous or value.ctypes.data % _VECTOR_BYTES:
        value = aligned_copy(value)
    return value.reshape(-1).view(np.uint8)
