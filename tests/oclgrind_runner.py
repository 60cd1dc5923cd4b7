"""Runs a script on an OpenCL device that has no float64, with every array in a buffer of its exact size.

Oclgrind knows only where a buffer ends, so in the arena or a rounded block it would miss a stray access.
The first argument is the device's `vector_bytes`: 0 for a GPU's schedules, and otherwise a CPU's.
"""

import dataclasses
import runpy
import sys
from pathlib import Path

import numpy as np

from graphc.compile.devices import configured_device
from graphc.runtime.gpu import calls, memory
from graphc.runtime.gpu.arena_parts import ArenaParts


def a_part_for_each_buffer(call):
    spans = call._program.arena_spans
    sizes = [call._table[size] for size in spans.values()]
    return ArenaParts(sizes or [0], {slot: (part, 0) for part, slot in enumerate(spans)})


def exact_arena(self, sizes):
    self._arena = []
    self._arena = [self.empty((nbytes,), np.dtype(np.uint8)) for nbytes in sizes]
    return [part.pointer for part in self._arena]


if __name__ == "__main__":
    _, vector_bytes, *sys.argv = sys.argv
    memory.block_bytes = lambda nbytes: max(nbytes, 1)
    memory.Memory.arena, calls.Call._cut_arena = exact_arena, a_part_for_each_buffer
    driver = configured_device().driver
    assert "Oclgrind" in driver.card.name, driver.card.name
    target = dataclasses.replace(driver.card.target, has_float64=False, vector_bytes=int(vector_bytes))
    driver.card = driver.card._replace(target=target)
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
