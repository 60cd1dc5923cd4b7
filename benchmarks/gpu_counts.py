"""Count what one step of a workload would do on a card, from its plan alone. It needs no card.

    python benchmarks/gpu_counts.py lstm resnet18 gpt2 --precision bfloat16 --sectors

Launches include library calls, and bytes are counted as a rehearsal counts them. With --sectors, the
simulator runs a few blocks of each kernel that moves over 1% of the bytes, on zeros.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import workloads
from gpu_compile import Lowered

import graphc
from graphc.codegen.ir.tasks import Nest
from graphc.printing.kernels import describe
from graphc.runtime import system
from graphc.runtime.cache import Cache
from graphc.runtime.cuda.survey import Surveyor
from graphc.runtime.plan import Launch, LibraryCall, Loop, Step
from graphc.runtime.toolchain import find_compiler
from graphc.tools.rehearsal.cards import cards
from graphc.tools.rehearsal.drafts import Draft

_SAMPLED_BLOCKS, _SAMPLED_NEST_BLOCKS, _NOTABLE_SHARE = 64, 3, 0.01


class Row(NamedTuple):
    step: Launch | LibraryCall
    launches: int
    moved_bytes: int


def rows_of(draft: Draft, steps: Sequence[Step], passes: int = 1) -> Iterator[Row]:
    sizes = draft.program.sizes
    for step in steps:
        if isinstance(step, Loop):
            yield from rows_of(draft, step.body, passes * sizes(step.count))
        elif isinstance(step, LibraryCall) or sizes(step.schedule.blocks):
            yield Row(step, passes, passes * draft.moved_bytes(step, sizes))


def sector_ratios(draft: Draft, launches: Sequence[Launch]) -> dict[str, float]:
    """Give, by kernel, the sectors that its warps meet over the least that would hold the same bytes."""
    cache = Cache(system.cache_folder(graphc.config.base_compiledir))
    surveyor, sizes, ratios = Surveyor(find_compiler(graphc.config.cxx), cache), draft.program.sizes, {}
    launches = list({launch.source.name: launch for launch in launches}.values())
    kernels = surveyor.build.kernels([launch.source for launch in launches])
    for launch in launches:
        bounds = np.array([sizes(buffer.nbytes) for buffer in launch.buffers], np.int64)
        arrays = [np.zeros(nbytes + 256, np.uint8) for nbytes in bounds]  # Untouched pages take no memory.
        addresses = [-(-array.ctypes.data // 256) * 256 for array in arrays]
        words = np.array([*addresses, *map(sizes, launch.scalars)], np.int64)
        name, blocks = launch.source.name, sizes(launch.schedule.blocks)
        grid = kernels[name], blocks, launch.schedule.threads
        visits = _SAMPLED_NEST_BLOCKS if isinstance(launch.kernel, Nest) else _SAMPLED_BLOCKS
        complaint, counts, _ = surveyor.launch(*grid, words, bounds, min(blocks, visits))
        if complaint:
            raise RuntimeError(f"{describe(launch)}: {complaint}")
        ratios[name] = counts.sectors / max(counts.least_sectors, 1)
    return ratios


def report(name: str, options: argparse.Namespace) -> None:
    ops = Lowered("graphc")
    ops.build(workloads.ALL[name](workloads.Data(0))).step()
    target = cards()[options.gpu].target(("cuBLAS", "cuDNN"))
    draft = Draft(ops.program(target), target)
    rows = list(rows_of(draft, draft.plan.steps))
    total = sum(row.moved_bytes for row in rows)
    by_kernel: dict[str, int] = {}
    for step, _, moved_bytes in rows:
        if isinstance(step, Launch):
            by_kernel[step.source.name] = by_kernel.get(step.source.name, 0) + moved_bytes
    notable = [step for step in draft.launches if by_kernel.get(step.source.name, 0) > _NOTABLE_SHARE * total]
    ratios = sector_ratios(draft, notable) if options.sectors else {}
    for step, launches, moved_bytes in rows if options.each else ():
        ratio = ratios.get(step.source.name) if isinstance(step, Launch) else None
        what = describe(step) if isinstance(step, Launch) else step.name
        print(f"{launches:5} {moved_bytes / 1e6:9.1f} MB {f'{ratio:.2f}' if ratio else '':5} {what[:90]}")
    sectors = f", at most {max(ratios.values()):.2f} times the least sectors" if ratios else ""
    print(f"{name}: {sum(row.launches for row in rows)} launches, {total / 1e9:.3f} GB{sectors}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=["lstm", *workloads.LARGE])
    parser.add_argument("--gpu", default="h100", choices=cards())
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--sectors", action="store_true")
    parser.add_argument("--each", action="store_true", help="list every launch")
    options = parser.parse_args()
    graphc.config.device, graphc.config.precision = "cuda-sim", options.precision
    for name in options.names:
        report(name, options)


if __name__ == "__main__":
    main()
