"""Faults to plant in the compiler, to show that the fuzzer finds them: `make fuzz FUZZ_ARGS="--plant NAME"`.

Each is a plausible mistake, as a change to the source of one function.
"""

import inspect
import pkgutil
import textwrap

FAULTS = {
    "power-is-root": ("passes.algebra:_half_power", "return ", "return scalar.SQRT(x) or "),
    "cast-skipped": ("passes.algebra:_is_exact", "np.can_cast(source, target)", "True"),
    "increment-sign": ("passes.increments:_added_into", "-value if negate else value", "value"),
    "fused-across-pieces": (
        "codegen.fuse.merging:merged",
        "any(buffer in pieced for buffer in passed)",
        "False",
    ),
    "fused-store-dropped": ("codegen.fuse.fusion:fuse", " or s.buffer in kept", ""),
    "freed-too-soon": (
        "codegen.ir.arena:_largest_first",
        "other.first <= life.last and life.first <=",
        "other.first < life.last and life.first <",
    ),
    "freed-inside-a-loop": ("codegen.ir.arena:lifetimes", "loops.append(Life(start, time))", "pass"),
    "overwritten-too-soon": (
        "codegen.plan.ordering:_Ordering.overwrite",
        "(self.readers[old] - own) | self.safe",
        "self.safe",
    ),
    "product-made-twice": ("passes.loop_motion:_Sinking.__init__", "readers[x] == stacks[x] and ", ""),
    "callback-run-again": (
        "autodiff.residuals:_recorded",
        "filter(_calls_back,",
        "filter(lambda node: False,",
    ),
    "ties-added-up": ("autodiff.forward:_extreme", "total / MAXIMUM(ties, 1)", "total"),
    "exponents-not-cancelled": ("stability.rules:_both", "if first and second", "if False"),
    "shares-from-their-logarithm": (
        "autodiff.reverse:_log_sum_exp",
        "op.shifted(x)",
        "None, (x - restore_axes(out, op.axes)).exp(), 1",
    ),
    "zero-times-nan": ("core.ops.scalar:chain", "if is_finite(slope)", "if True"),
    "unused-samples-multiplied": ("autodiff.masks:_before_product", "if mask.axes and", "if True or"),
}


def with_fault(name, task, *arguments):
    """Call the task while the compiler has that fault, if one is named."""
    if name is None:
        return task(*arguments)
    place, right, wrong = FAULTS[name]
    function = pkgutil.resolve_name(f"graphc.{place}")
    source, original, changed = textwrap.dedent(inspect.getsource(function)), function.__code__, {}
    assert right in source, f"{function.__name__} has changed: bring the fault {name} up to date"
    exec("from __future__ import annotations\n" + source.replace(right, wrong), function.__globals__, changed)
    function.__code__ = changed[function.__name__].__code__
    try:
        return task(*arguments)
    finally:
        function.__code__ = original
