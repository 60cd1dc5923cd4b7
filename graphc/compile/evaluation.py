"""`Variable.eval`: on a CPU, interpreted until it has done enough work to repay compiling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import SharedVariable, Variable, leaves
from ..core.substitution import Pairs, as_pairs
from .functions import Function, function
from .options import Options

# Work is counted in elements and not in seconds, so that every run of a program rounds alike.
_WORK_PER_CALL = 20_000
_WORK_WORTH_COMPILING = 1000 * _WORK_PER_CALL


class _Evaluator:
    def __init__(self, inputs: Sequence[Variable], output: Variable, options: Options) -> None:
        self._options, self._work = options, 0
        self._is_waiting = options.device == "cpu" and options.mode == "FAST_RUN" and not options.rehearsed
        self._function = function(inputs, output, "FAST_COMPILE" if self._is_waiting else None, profile=False)
        self._shared = [leaf for leaf in leaves([output], inputs) if isinstance(leaf, SharedVariable)]

    def __call__(self, values: Sequence[Any]) -> Any:
        if self._is_waiting and self._work >= _WORK_WORTH_COMPILING:
            self._function = Function(self._function.definition, profile=False, options=self._options)
            self._is_waiting = False
        if not self._is_waiting:
            return self._function(*values)
        result = self._function(*values)
        self._work += _WORK_PER_CALL + sum(x.size for x in (*values, result) if isinstance(x, np.ndarray))
        self._work += sum(math.prod(variable.cell.shape) for variable in self._shared)
        return result


def evaluate(variable: Variable, inputs_to_values: Pairs = None) -> Any:
    """Return the variable's value, given a dict of values for the inputs that it depends on."""
    values = dict(as_pairs(inputs_to_values, "the argument of eval"))
    evaluators = vars(variable).setdefault("_evaluators", {})
    options = Options.configured()
    if (key := (tuple(values), options)) not in evaluators:
        evaluators[key] = _Evaluator(list(values), variable, options)
    return evaluators[key](list(values.values()))
