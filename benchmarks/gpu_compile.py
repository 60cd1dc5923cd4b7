"""Compile workloads' kernels with NVRTC for six generations of card, and fail if any spills registers.

It needs NVRTC 12 and 13, but no driver and no card.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import peers
import workloads

import graphc
from graphc.codegen.plan.planning import LoweredFunction, build_plan
from graphc.runtime.cuda import nvrtc
from graphc.runtime.plan import launches_in
from graphc.runtime.target import GpuTarget

# Each card's architecture, its multiprocessors, and the major version of NVRTC to use.
CARDS = {
    "GTX 1080": (61, 20, 12),
    "V100": (70, 80, 12),
    "T4": (75, 40, 13),
    "A100": (80, 108, 13),
    "H100": (90, 132, 13),
    "RTX 5090": (120, 170, 13),
}


class Lowered(peers.Theano):
    """Its step only sets `program`, which gives for a target the kernels that a call would run."""

    def compile(self, inputs, outputs, updates=None):
        [stage] = graphc.function(inputs, outputs, updates=updates).program.stages

        def lower(*arguments):
            self.program = lambda target: stage.program_for(
                [*map(np.asarray, arguments), *stage.cells], None, target
            )[0]

        return lower


def spills(
    name: str, program: Callable[[GpuTarget], LoweredFunction], card: str, compilers: dict[int, nvrtc.Nvrtc]
) -> int:
    architecture, multiprocessors, major = CARDS[card]
    alone = GpuTarget(architecture, multiprocessors, 32, 1024, 2**31 - 1, 48 << 10)
    plans = [
        build_plan(program(target), target)
        for target in (alone, replace(alone, libraries=("cuBLAS", "cuDNN")))
    ]
    sources = list(
        {step.source.name: step.source for plan in plans for step in launches_in(plan.steps)}.values()
    )
    kernels = compilers[major].compile(sources, architecture).values()
    spilled = sum(kernel.spill_bytes > 0 for kernel in kernels)
    print(
        f"{name:12}{card:9} sm_{architecture:<4}{len(sources):4} kernels  "
        f"at most {max(kernel.registers for kernel in kernels):3} registers "
        f"and {max(kernel.stack_bytes for kernel in kernels):3} bytes of stack  {spilled} spilled",
        flush=True,
    )
    return spilled


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [*workloads.EXPRESSIONS, *workloads.TRAINING]
    parser.add_argument("names", nargs="*", default=usual, help=f"default: {', '.join(usual)}")
    parser.add_argument("--precision", default="float32")
    options = parser.parse_args()
    names, graphc.config.precision = options.names, options.precision
    compilers = {compiler.version[0]: compiler for compiler in nvrtc.installed()}
    if missing := {12, 13} - set(compilers):
        sys.exit(f"NVRTC {min(missing)} is not installed.\nFix: install graphc with its extra [test].")
    graphc.config.device, spilled = "cuda-sim", 0
    for name in names:
        ops = Lowered("graphc")
        ops.build(workloads.ALL[name](workloads.Data(0))).step()
        spilled += sum(spills(name, ops.program, card, compilers) for card in CARDS)
    return int(spilled > 0)


if __name__ == "__main__":
    sys.exit(main())
