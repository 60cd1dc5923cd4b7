"""`Observer`: the one door through which tools see a function, from its passes to its calls.

`graphc.tools.observers` chooses a function's observers when it is made.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core import Variable
from ..core.control.bodies import Compiler, Run
from ..core.interpreter import Evaluate
from ..passes.pipeline import PassSettings
from ..runtime.device import Runner
from .options import Options


class Observer:
    """Each method does nothing until a tool overrides it. A later observer wraps an earlier one.

    A function with an observer has no fast path, so every call passes through `wrap_call`.
    """

    def after_pass(self, name: str, outputs: Sequence[Variable]) -> None:
        """See the graph that a pass has just given."""

    def wrap_call(self, run: Run) -> Run:
        """Give what to call in place of the whole function, on checked arguments."""
        return run

    def wrap_runner(self, runner: Runner, stage: Any) -> Runner:
        """Give what a compiled `Stage` is to load and run its plans with."""
        return runner

    def wrap_callback(self, evaluate: Evaluate) -> Evaluate:
        """Give what is to run a host callback between compiled stages."""
        return evaluate

    def wrap_interpreter(self, interpreter: Compiler) -> Compiler:
        """Give what is to interpret the graph, if the function is not compiled."""
        return interpreter


def pass_settings(options: Options, observers: Sequence[Observer] = ()) -> PassSettings:
    """Give what the passes need of a function's options, with a hook that tells the observers of each."""

    def after_pass(name: str, outputs: Sequence[Variable]) -> None:
        for observer in observers:
            observer.after_pass(name, outputs)

    return PassSettings(
        options.floatX, options.precision, options.job, after_pass, stabilizes=options.stabilizes
    )
