"""The graph: typed variables, the primitives that make them, walks, the interpreter and the settings.

The names here are those that nearly every higher layer needs.
"""

from .encoded import is_encoded
from .op import Grads, Op
from .shared import SharedVariable
from .sites import blame
from .traits import Trait
from .types import FLOATS, TensorType
from .values import refuse
from .variable import Apply, Constant, Variable, as_variable
from .walk import leaves, rebuild, toposort

__version__ = "0.1.0"

__all__ = [
    "Apply", "Constant", "SharedVariable", "Variable", "as_variable", "is_encoded", "FLOATS", "TensorType",
    "Grads", "Op", "Trait", "leaves", "rebuild", "toposort", "blame", "refuse",
]  # fmt: skip
