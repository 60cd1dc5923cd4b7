"""What ONNX cannot express, and what the user can do about each."""

from __future__ import annotations

from collections.abc import Sequence

from ..core import Apply, SharedVariable, Variable, blame, is_encoded
from ..core.op import label
from ..core.ops.random import RandomBits, Sample
from ..errors import ExportError, report
from ..extending.ops import Op as UsersOp
from ..extending.printing import Print
from ..tensor.lapack import LapackOp
from .values import Dims

_OUTSIDE = "compute it outside the model, and pass the result as an input"


def of_node(node: Apply) -> ExportError:
    name = node.op.name
    if isinstance(node.op, RandomBits | Sample):
        cause = "a random draw cannot be exported to ONNX, whose engines have other generators"
        fix = (
            "build the model without dropout or noise, or pass the draw as an input. "
            "In Keras, compile it with givens={K.learning_phase(): np.uint8(0)}"
        )
    elif any(map(is_encoded, node.inputs + node.outputs)):
        cause, fix = f"{name} works on a sparse matrix, which cannot be exported to ONNX", "use dense tensors"
    elif isinstance(node.op, Print):
        cause, fix = "Print runs in Python, so it cannot be exported to ONNX", "remove it"
    elif isinstance(node.op, UsersOp) and not isinstance(node.op, LapackOp):
        cause = f"{name} is an operation that runs in Python, so it cannot be exported to ONNX"
        fix = "write it with the functions of graphc.tensor; OpFromGraph can give it a gradient of its own"
    else:
        cause, fix = f"{name} cannot be exported, since ONNX has no such operator", _OUTSIDE
    return ExportError(report(node.site, cause, fix))


def of_misfit(node: Apply, shapes: Sequence[Dims]) -> ExportError:
    """Make the error for sizes that never fit.

    Engines refuse to load such a node, even in a branch that is never taken.
    """
    tensors = [", ".join("?" if n is None else str(n) for n in shape) for shape in shapes if shape]
    cause = f"{node.op.name} fails whatever the inputs are"
    cause += f": its operands are ({') and ('.join(tensors)})" if tensors else ""
    return ExportError(report(node.site, cause, "make the sizes on this line fit, as a call would report"))


def of_update(target: SharedVariable, value: Variable) -> ExportError:
    cause = f"the function updates {label(target, 'a shared variable')}, but an ONNX model keeps no state"
    if value.owner and value.site:
        cause += f" (the update is made at {value.site.file}:{value.site.line})"
    fix = "export a function without updates, which takes any state as an input and returns its next value"
    if getattr(target, "default_update", None) is not None:
        fix += "; no_default_updates=True leaves out a default_update"
    return ExportError(blame(cause, fix))


def of_sparse(x: Variable) -> ExportError:
    cause = f"{label(x, 'a variable')} is a sparse matrix, which cannot be exported to ONNX"
    return ExportError(report(x.site, cause, "use a dense tensor"))
