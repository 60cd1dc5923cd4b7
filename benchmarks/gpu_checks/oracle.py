"""The CPU's version of one launch, run on the bytes that the card had, with the rehearsal's references."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from graphc import config
from graphc.codegen.gpu.packing import members_of
from graphc.codegen.gpu.split_k import is_split
from graphc.codegen.gpu.substitutes import substitute_for
from graphc.codegen.ir.dtypes import as_numbers, held_as
from graphc.codegen.ir.expressions import Buffer
from graphc.codegen.ir.kernel import Kernel
from graphc.runtime import system
from graphc.runtime.cache import Cache
from graphc.runtime.device import aligned_copy
from graphc.runtime.extents import Sizes
from graphc.runtime.plan import Launch, LibraryCall, Plan, launches_in
from graphc.runtime.toolchain import find_compiler
from graphc.tools.rehearsal.references import References, piece_on_cpu, sample_product

from .rounding import excess, shaken

_TOLERANCE = (1e-4, 1e-37)  # A card may flush denormal numbers.
_NARROW_TOLERANCE = (2.0**-7, 1e-37)  # A sum in another order may round to the next bfloat16.


def members(launch: Launch) -> Sequence[Kernel]:
    """A nest has none that can be checked alone."""
    return members_of(launch.kernel) if isinstance(launch.kernel, Kernel) else ()


class Oracle:
    """`buffers` gives the parameters of each launch's kernel."""

    def __init__(self, buffers: Mapping[Kernel, Sequence[Buffer]]) -> None:
        self._buffers, self._threads = buffers, ThreadPoolExecutor()
        self._compiled: dict[Plan, tuple[References, dict[Kernel, Kernel]]] = {}

    def difference(
        self, plan: Plan, step: Launch | LibraryCall, before: list, after: list, sizes: Sizes
    ) -> str | None:
        """Say which buffer is wrong and how, from the bytes of each before the step and after it."""
        references, on_cpu = self._references(plan, sizes)
        if isinstance(step, LibraryCall):
            operation = type(step.operation)(*map(sizes, step.operation))
            (*whole, product), buffers = substitute_for(operation, step.formats)
            sampled = [product]
            references = self._compile(whole, sizes) if whole else references
        else:
            buffers, whole = self._buffers[step.kernel], [on_cpu[k] for k in members(step) if k in on_cpu]
            sampled = [kernel for kernel in members(step) if is_split(kernel)]
        old, new = (
            {b: x.view(held_as(b.dtype)) for b, x in zip(buffers, xs, strict=True)} for xs in (before, after)
        )
        written = [buffer for buffer in buffers if any(buffer in kernel.writes for kernel in whole + sampled)]
        places: dict[Buffer, np.ndarray] = {}  # Of the elements to compare.

        def reference(trial: int | None) -> list[np.ndarray]:
            arrays = {b: aligned_copy(x if trial is None else shaken(x, trial)) for b, x in old.items()}
            scratch = {b for kernel in whole for b in kernel.writes if b not in arrays}
            arrays |= {b: aligned_copy(np.zeros(sizes(b.size), held_as(b.dtype))) for b in scratch}
            references.run(whole, arrays, sizes)
            places.update({kernel.writes[0]: sample_product(kernel, arrays, sizes) for kernel in sampled})
            for buffer in set(written) - set(places):  # The rest of it may hold anything.
                was = _bits(old[buffer])
                places[buffer] = np.flatnonzero((_bits(new[buffer]) != was) | (_bits(arrays[buffer]) != was))
            return [as_numbers(arrays[b][places[b]], b.dtype) for b in written]

        right = reference(None)
        got = [as_numbers(new[b][places[b]], b.dtype) for b in written]
        tolerance = _NARROW_TOLERANCE if any(b.dtype == "bfloat16" for b in written) else _TOLERANCE
        wrong = excess(got, lambda trial: right if trial is None else reference(trial), tolerance)
        if wrong is None:
            return None
        buffer = written[wrong.array]
        return f"{buffers.index(buffer)} {wrong.text(places[buffer][wrong.element])}"

    def _references(self, plan: Plan, sizes: Sizes) -> tuple[References, dict[Kernel, Kernel]]:
        if plan not in self._compiled:
            kernels = [kernel for launch in launches_in(plan.steps) for kernel in members(launch)]
            on_cpu = {kernel: plain for kernel in kernels if (plain := piece_on_cpu(kernel))}
            self._compiled[plan] = self._compile([*on_cpu.values()], sizes), on_cpu
        return self._compiled[plan]

    def _compile(self, kernels: Sequence[Kernel], sizes: Sizes) -> References:
        references = References(kernels, sizes, self._threads)
        references.compile(find_compiler(config.cxx), Cache(system.cache_folder(config.base_compiledir)))
        return references


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}")
