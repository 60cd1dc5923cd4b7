"""Faults to plant in the compiler, to show that the fuzzer finds them: `make fuzz FUZZ_ARGS="--plant NAME"`.

Each is a plausible mistake, as a change to the source of one function.
"""

import contextlib
import inspect
import textwrap

from graphc.codegen.fuse import fusion, merging
from graphc.codegen.ir import arena as memory
from graphc.codegen.plan import ordering
from graphc.passes import algebra, increments

FAULTS = {
    "power-is-root": (algebra._half_power, "return ", "return scalar.SQRT(x) or "),
    "cast-skipped": (algebra._is_exact, "np.can_cast(source, target)", "True"),
    "increment-sign": (increments._added_into, "-factor if negate else factor", "factor"),
    "fused-across-pieces": (merging.merged, "any(buffer in pieced for buffer in passed)", "False"),
    "fused-store-dropped": (fusion.fuse, " or s.buffer in kept", ""),
    "freed-too-soon": (
        memory._largest_first,
        "other.first <= life.last and life.first <=",
        "other.first < life.last and life.first <",
    ),
    "freed-inside-a-loop": (memory.lifetimes, "loops.append(Life(start, time))", "pass"),
    "overwritten-too-soon": (ordering.order_tasks, "(readers[old] - own) | {safe}", "{safe}"),
}


@contextlib.contextmanager
def planted(name):
    function, right, wrong = FAULTS[name]
    source, original, changed = textwrap.dedent(inspect.getsource(function)), function.__code__, {}
    assert right in source, f"{function.__name__} has changed: bring the fault {name} up to date"
    exec("from __future__ import annotations\n" + source.replace(right, wrong), function.__globals__, changed)
    function.__code__ = changed[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = original
