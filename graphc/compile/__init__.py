"""From a graph to something that can be called."""

from ..core.shared import SharedVariable, shared
from ..core.substitution import clone
from . import devices as devices
from . import eager as eager
from .evaluation import evaluate
from .functions import Function, function
from .parameters import In, Out

__all__ = ["Function", "In", "Out", "SharedVariable", "clone", "evaluate", "function", "shared"]
