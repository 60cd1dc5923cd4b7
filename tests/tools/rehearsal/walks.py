"""A rehearsal's simulation of the calls in a block, in this process and without NVRTC."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from unittest import mock

import numpy as np

import graphc
from graphc.compile.native import NativeProgram
from graphc.compile.native.stage import Stage
from graphc.runtime import system
from graphc.runtime.cache import Cache
from graphc.runtime.extents import Sizes
from graphc.runtime.toolchain import find_compiler
from graphc.tools.rehearsal.cards import cards
from graphc.tools.rehearsal.drafts import Draft
from graphc.tools.rehearsal.reruns import as_for_the_card, outcome
from graphc.tools.rehearsal.simulating import PlanSimulation


class Walked(NamedTuple):
    draft: Draft
    sizes: Sizes
    walk: PlanSimulation


@contextlib.contextmanager
def walking(gpu="t4", libraries=("cuBLAS", "cuDNN")):
    walked, run, seen = [], Stage.run, {}
    cache = Cache(system.cache_folder(graphc.config.base_compiledir))

    def run_and_walk(stage, arguments):
        inputs = [np.array(value) for value in (*arguments, *(cell.slot[0] for cell in stage.cells))]
        results = run(stage, arguments)
        target = cards()[gpu].target(libraries)
        program, sizes = stage.program_for(inputs, seen.setdefault(stage, []), target)
        seen[stage].append(sizes)
        draft = Draft(program, target)
        with ThreadPoolExecutor(3) as threads:
            walk = PlanSimulation(draft, inputs, find_compiler(), cache, threads)
            walk.run(lambda _: None)
        real = outcome(stage, results, stage.cells)
        walk.compare_outcome(real, lambda: as_for_the_card(stage, draft, inputs, stage.device))
        walked.append(Walked(draft, Sizes(inputs), walk))
        return results

    with (
        mock.patch.object(Stage, "run", run_and_walk),
        mock.patch.object(NativeProgram, "try_run", lambda *_: None),
    ):
        yield walked
