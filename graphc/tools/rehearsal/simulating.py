"""Walks a card's plan through one real call, in the plan's own memory, and makes three comparisons.

1. Each launch runs in the simulator, and is held against the CPU's version of it on the same inputs.
2. Where a kernel of the program became several pieces, what they give together is held against that kernel.
3. Each kernel's results are then replaced by the CPU's. So a launch can be sampled, rounding never builds up,
   and a wrong kernel is blamed alone. The walk must therefore end with the very results that a plan for the
   CPU gives, which tests the order of the launches and the places of their buffers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import TypeAlias

import numpy as np

from ...codegen.gpu.split_k import is_split
from ...codegen.ir.dtypes import held_as, itemsize
from ...codegen.ir.expressions import Buffer
from ...codegen.ir.kernel import Kernel
from ...codegen.ir.tasks import Extern, Nest, Piece, kernels_in
from ...codegen.plan.planning import Result
from ...printing.text import places
from ...runtime.cache import Cache
from ...runtime.device import aligned_copy
from ...runtime.extents import Sizes, atoms_in, product
from ...runtime.plan import Address, Branch, Launch, LibraryCall, Loop, Site, Step, work_in
from ...runtime.toolchain import Compiler
from .agreement import Elements, described, far_from, shaken, unexplained
from .compiling import REPORT_IT
from .drafts import Draft, as_kernel, first_site
from .points import batches, rows_at
from .records import Finding
from .references import References, aligned_bytes, compute_product, piece_on_cpu, sample_product
from .sampling import Sampler, undone
from .units import Unit

Arrays: TypeAlias = dict[Buffer, np.ndarray]

_VECTOR_BYTES = 16


class PlanSimulation:
    """`inputs` are the call's arguments and stored values as they were before it. None is written."""

    def __init__(
        self, draft: Draft, inputs: Sequence[np.ndarray], compiler: Compiler, cache: Cache, threads: Executor
    ) -> None:
        self.findings: list[Finding] = []
        self._draft, self._inputs, self._sizes = draft, inputs, Sizes(inputs)
        plan, sizes = draft.plan, self._sizes
        sampler = threads.submit(Sampler, draft, sizes, compiler, cache)
        arena = threads.submit(_unwritten, sizes(plan.arena_bytes))
        units = dict.fromkeys(draft.units.values())
        pieces = (piece for unit in units if unit.is_cut for piece in unit.pieces)
        self._pieces_on_cpu = {piece: plain for piece in pieces if (plain := piece_on_cpu(piece))}
        kernels = [*self._pieces_on_cpu.values(), *(unit.kernel for unit in units)]
        kernels += [kernel for own in draft.definitions.values() for kernel in own]
        nests = [launch.kernel for launch in draft.launches if isinstance(launch.kernel, Nest)]
        kernels += kernels_in(nests)
        self._references = References(kernels, sizes, threads)
        self._references.compile(compiler, cache)
        self._sampler = sampler.result()
        self.covered = self._sampler.covered
        outputs = (sizes(product(out.shape)) * np.dtype(out.dtype).itemsize for out in plan.outputs)
        self._arrays = {
            "input": [_as_bytes(value, k in plan.overwrites) for k, value in enumerate(inputs)],
            "constant": [_as_bytes(value, False) for value in plan.constants],
            "output": list(map(_unwritten, outputs)),
        }
        self._blocks = {
            "arena": arena.result(),
            "status": np.zeros(3, np.int64).view(np.uint8),
            "parameters": np.array([*map(sizes, plan.parameters)], np.int64).view(np.uint8),
        }
        self._reached: set[int] = set()
        # The rows that a loop did not reach hold anything, and so may what is computed from its history.
        self._unfinished: set[Buffer] = set()
        # What each piece read, until its unit ends; and the loops that it ran in.
        self._held: dict[Piece, tuple[Arrays, int]] = {}
        # Of these buffers, only the elements at these positions are true.
        self._sampled: dict[Buffer, np.ndarray] = {}

    def run(self, on_progress: Callable[[int], None]) -> None:
        """Make the first two comparisons. `on_progress` is told how many of the steps have been reached."""
        self._on_progress = on_progress
        self._steps(self._draft.plan.steps, self._sizes, simulate=True)
        self._blocks.clear()
        self._references.release_scratch()

    def compare_outcome(self, real: Sequence[np.ndarray], rerun: Callable[[], Sequence[np.ndarray]]) -> None:
        """Make the third comparison: with the real call's outcome, or failing that with `rerun()`.

        The real call may round otherwise, since it has algorithms of its own, such as Winograd's convolution.
        """
        if not self.findings and any(self._differences(real)):
            for result, text in self._differences(rerun()):
                sites = list(filter(None, [result.buffer.site]))
                problem = f"has sound kernels, but its plan gives another result. {text}"
                return self._report(sites, first_site(sites), problem)

    def _at(self, address: Address) -> np.ndarray:
        position, nbytes = self._sizes(address.position), self._sizes(address.nbytes)
        if address.space in self._blocks:
            return self._blocks[address.space][position : position + nbytes]
        return self._arrays[address.space][position]

    def _steps(self, steps: Sequence[Step], sizes: Sizes, simulate: bool) -> None:
        for step in steps:
            match step:
                case Launch() | LibraryCall():
                    is_new = id(step) not in self._reached
                    if is_new:
                        self._reached.add(id(step))
                        self._on_progress(len(self._reached))
                    self._step(step, sizes, simulate or is_new)
                case Branch(condition, then, otherwise):
                    self._steps(then if self._at(condition)[0] else otherwise, sizes, simulate)
                case Loop(counter, count, body, stop):
                    [atom], last = atoms_in([counter]), sizes(count) - 1
                    for number in range(last + 1):
                        inside = Sizes(self._inputs, sizes.counters | {atom.args[0]: number})
                        # The first pass often reads only zeros.
                        self._steps(body, inside, simulate and number in (0, 1, last))
                        if stop and self._at(stop)[0]:
                            self._unfinished.update(self._histories(step) if number < last else ())
                            break

    def _histories(self, loop: Loop) -> Iterator[Buffer]:
        for step in work_in(loop.body):
            for member in self._draft.written(step).members:
                unit = self._draft.units.get(member)
                for store in unit.kernel.stores if unit else ():
                    if set(atoms_in([loop.counter])) <= set(atoms_in([store.target.index.offset])):
                        yield store.buffer

    def _step(self, step: Launch | LibraryCall, sizes: Sizes, simulate: bool) -> None:
        members, addresses = self._draft.written(step)
        arrays = {b: self._at(address).view(held_as(b.dtype)) for b, address in addresses.items()}
        if isinstance(step, Launch) and isinstance(step.kernel, Nest):
            self._keep_held([arrays[buffer] for buffer in step.kernel.writes if buffer in arrays])
            return self._nest(step, step.kernel, arrays, sizes, simulate)
        self._hold_inputs(members, arrays, sizes)
        if (whole := members[0]) in self._draft.definitions:
            self._unfinished.update(() if self._unfinished.isdisjoint(whole.reads) else whole.writes)
            return self._references.run(self._draft.definitions[whole], arrays, sizes)
        units = [self._draft.units[member] for member in members]
        for kernel in (unit.kernel for unit in units):
            self._unfinished.update(() if self._unfinished.isdisjoint(kernel.reads) else kernel.writes)
        before = arrays
        if simulate:
            reused = {buffer for member in members for buffer in member.amends}
            reused.update(*(member.reads for member in members), *(unit.kernel.reads for unit in units))
            written = {buffer for member in members for buffer in member.writes}
            before = arrays | {buffer: arrays[buffer].copy() for buffer in written & reused}
            if isinstance(step, Launch):
                self._launch(step, arrays, before, sizes)
        for member, unit in zip(members, units, strict=True):
            if simulate and (isinstance(member, Extern) or is_split(member)):
                self._sampled[member.writes[0]] = sample_product(as_kernel(member, sizes), arrays, sizes)
            if member is unit.pieces[-1]:
                if unit.kernel.stores and (unit.is_cut or not simulate):
                    self._end_unit(unit, arrays, before, sizes, simulate)
            elif not simulate and set(member.writes) & set(unit.kernel.writes):
                self._references.run([self._pieces_on_cpu[member]], arrays, sizes)

    def _hold_inputs(self, members: Sequence[Piece], arrays: Arrays, sizes: Sizes) -> None:
        """Keep what a unit's earlier pieces read for its last. It is copied only if it gets overwritten."""
        for member in members:
            unit = self._draft.units.get(member)
            if unit and unit.kernel.stores and member is not unit.pieces[-1]:
                inputs = {buffer: arrays[buffer] for buffer in unit.kernel.reads if buffer in member.reads}
                self._held[member] = inputs, len(sizes.counters)
        self._keep_held([arrays[buffer] for member in members for buffer in member.writes])

    def _keep_held(self, written: Sequence[np.ndarray]) -> None:
        for inputs, _ in self._held.values():
            for buffer, array in inputs.items():
                if any(np.may_share_memory(array, other) for other in written):
                    inputs[buffer] = aligned_copy(array)

    def _nest(self, launch: Launch, nest: Nest, arrays: Arrays, sizes: Sizes, simulate: bool) -> None:
        """Make the first comparison for fused attention or a whole loop, which have no tight bounds."""
        self._unfinished.update(() if self._unfinished.isdisjoint(nest.reads) else nest.writes)
        if not simulate:
            return self._references.run_tasks(nest.body, arrays, sizes)
        sample = self._sampler.run(launch, [*map(self._at, launch.buffers)], sizes, False)
        got = {b: undone(arrays[b], journal) for b, journal in sample.journals.items() if b in nest.writes}
        before, site = {buffer: arrays[buffer].copy() for buffer in got}, first_site(launch.sites)
        self._references.run_tasks(nest.body, arrays, sizes)
        if sample.complaint:
            return self._report(launch.sites, site, f"would fail on a GPU: {sample.complaint}")
        is_narrow = any(kernel.precision != "float32" for kernel in kernels_in(nest.body))

        def wrong_in(buffer: Buffer, found: Elements) -> Elements:
            return far_from(found, arrays[buffer], buffer.dtype, is_narrow or itemsize(buffer.dtype) == 2)

        if not (suspects := [b for b, found in got.items() if wrong_in(b, found).positions.size]):
            return None
        # A chaotic loop magnifies the last bit. Then so does the CPU's, when its inputs are shaken.
        again = {buffer: shaken(array) for buffer, array in (arrays | before).items()}
        self._references.run_tasks(nest.body, again, sizes)
        for buffer in suspects[:1]:
            places = got[buffer].positions
            if not wrong_in(buffer, Elements(places, again[buffer][places])).positions.size:
                difference = described(wrong_in(buffer, got[buffer]), arrays[buffer], buffer.dtype)
                self._report(launch.sites, site, f"is off by more than its rounding. {difference}")

    def _launch(self, launch: Launch, arrays: Arrays, before: Arrays, sizes: Sizes) -> None:
        """Make the first comparison. The buffers are left with the CPU's values, where it has any."""
        definitions, references, kept = [], [], set()
        for member in (members := self._draft.kernels_of(launch, sizes)):
            if not (unit := self._draft.units[member]).is_cut:
                definitions.append(unit.kernel)
                references.append(unit.kernel)
            elif member in self._pieces_on_cpu:
                definitions.append(member)
                references.append(self._pieces_on_cpu[member])
            elif is_split(member):
                definitions.append(member)
            else:  # Its own results go on, to the second comparison.
                kept.update(member.writes)
        # A sample could miss a whole member of a shared launch.
        sample = self._sampler.run(launch, [*map(self._at, launch.buffers)], sizes, bool(kept or members[1:]))
        complaint, got = sample.complaint, {}
        if self._blocks["status"].any():
            self._blocks["status"].fill(0)
            complaint = "it refuses an index or a divisor that the CPU accepts"
        for buffer in sample.journals:
            if buffer not in kept and any(buffer in kernel.writes for kernel in definitions):
                got[buffer] = sample.taken_back(buffer, arrays[buffer])
        self._references.run(references, arrays, sizes)
        if complaint:
            return self._report(launch.sites, first_site(launch.sites), f"would fail on a GPU: {complaint}")
        # The CPU has no version of a product's parts, so their bounds alone judge them.
        parts = {member.writes[0] for member in members if is_split(member)}
        suspects = {
            buffer: found.where(np.ones(found.values.size, bool))
            if buffer in parts
            else found.unlike(arrays[buffer], buffer.dtype)
            for buffer, found in got.items()
        }
        for kernel in definitions:
            suspects = unexplained(kernel, before, suspects, sizes)
        for buffer, wrong in suspects.items():
            kernel = next(kernel for kernel in definitions if buffer in kernel.writes)
            if buffer in parts:
                rows = rows_at(kernel, kernel.stores[0].target.index, wrong.positions[:1], sizes)
                compute_product(kernel, rows, arrays, sizes)
            self._blame(
                kernel,
                buffer,
                f"is off by more than its rounding. {described(wrong, arrays[buffer], buffer.dtype)}",
            )

    def _end_unit(self, unit: Unit, arrays: Arrays, before: Arrays, sizes: Sizes, judge: bool) -> None:
        """Put the CPU's results in place of the last piece's, and make the second comparison."""
        last, inputs = unit.pieces[-1], dict(before)
        for piece in reversed(unit.pieces[:-1]):
            held, loops = self._held[piece]
            inputs |= held
            if loops == len(sizes.counters):  # One that was hoisted serves every pass.
                del self._held[piece]
        results, got = [buffer for buffer in unit.kernel.writes if buffer in last.writes], {}
        for buffer in results if judge else ():
            positions = self._true_positions(last, buffer, sizes)
            got[buffer] = Elements(positions, arrays[buffer][... if positions is None else positions].copy())
            if before[buffer] is not arrays[buffer]:
                arrays[buffer][...] = before[buffer]
        for buffer in (buffer for piece in unit.pieces for buffer in piece.writes):
            self._sampled.pop(buffer, None)
        # What an earlier piece wrote may be gone by now. The third comparison answers for it.
        earlier = {b: aligned_copy(inputs[b]) for b in unit.kernel.writes if b in inputs and b not in results}
        self._references.run([unit.kernel], inputs | earlier | {b: arrays[b] for b in results}, sizes)
        if isinstance(last, Kernel) and last.order == "scatter":
            return  # That piece has the kernel's own store, so it has been judged.
        suspects = {buffer: found.unlike(arrays[buffer], buffer.dtype) for buffer, found in got.items()}
        for buffer, wrong in unexplained(unit.kernel, inputs, suspects, sizes, is_reference=True).items():
            if not self.findings:
                difference = described(wrong, arrays[buffer], buffer.dtype)
                problem = f"is cut into steps that do not add up to it. {difference}"
                self._blame(unit.kernel, buffer, problem)

    def _true_positions(self, piece: Piece, buffer: Buffer, sizes: Sizes) -> np.ndarray | None:
        """Find the results that a piece made from a product's sample. None stands for all."""
        if isinstance(piece, Extern):
            return self._sampled[buffer]
        for load in piece.loads:
            if load.buffer in self._sampled:
                rows = rows_at(piece, load.index, self._sampled[load.buffer], sizes)
                targets = [store.target.index for store in piece.stores if store.buffer is buffer]
                found = [each.place(at).ravel() for each in batches(piece, rows, sizes) for at in targets]
                return np.concatenate([rows[:0], *found])
        return None

    def _differences(self, expected: Sequence[np.ndarray]) -> Iterator[tuple[Result, str]]:
        fresh = iter(self._arrays["output"])
        for result, wanted in zip(self._draft.program.results, map(np.ravel, expected), strict=True):
            in_place = result.replaces is not None and result.replaces in self._draft.plan.overwrites
            got = self._arrays["input"][result.replaces or 0] if in_place else next(fresh)
            wrong = Elements(None, got.view(wanted.dtype)).unlike(wanted, wanted.dtype.name)
            buffer = self._draft.program.inputs[result.replaces or 0] if in_place else result.buffer
            if wrong.positions.size and buffer not in self._unfinished:
                yield result, described(wrong, wanted, buffer.dtype)

    def _blame(self, kernel: Kernel, buffer: Buffer, problem: str) -> None:
        self._report(
            kernel.sites, buffer.site if buffer.site in kernel.sites else first_site(kernel.sites), problem
        )

    def _report(self, sites: Sequence[Site], site: Site | None, problem: str) -> None:
        self.findings.append(Finding("mismatch", f"The CUDA for {places(sites)} {problem}", REPORT_IT, site))


def _unwritten(nbytes: int) -> np.ndarray:
    """Allocate bytes in which every float reads as NaN."""
    array = aligned_bytes(nbytes)
    array.fill(0xFF)
    return array


def _as_bytes(value: np.ndarray, private: bool) -> np.ndarray:
    if private or not value.flags.c_contiguous or value.ctypes.data % _VECTOR_BYTES:
        value = aligned_copy(value)
    return value.reshape(-1).view(np.uint8)
