"""What Theano's programs find as a function's `maker`."""

from __future__ import annotations

from types import SimpleNamespace

from ..compile.functions import Function
from .modes import get_mode
from .walks import FunctionGraph


def maker_of(function: Function) -> SimpleNamespace:
    """Describe a function.

    Its `fgraph` is the graph as written, with `givens` applied: the outputs, and then the updates.
    """
    definition = function.definition
    inputs = [*(entry.variable for entry in definition.inputs), *definition.shared]
    fgraph = FunctionGraph(inputs, definition.roots, clone=False)
    mode = get_mode(function.compile_options.mode)
    return SimpleNamespace(fgraph=fgraph, inputs=definition.inputs, outputs=function.outputs, mode=mode)
