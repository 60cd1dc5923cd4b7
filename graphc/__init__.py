"""graphc: a compiler for tensor graphs, with Theano's API. `docs/api.md` lists what is public."""

import importlib as _importlib
import sys as _sys
import typing as _typing
from pathlib import Path as _Path

# In a checkout, graphc.codegen and graphc.runtime sit beside this package instead of inside it.
_checkout = _Path(__file__).parent.parent
if not _Path(__file__).with_name("codegen").exists():
    __path__.append(str(_checkout))

from . import gradient, ifelse, tensor  # noqa: E402
from .compile import In, Out, clone, function, shared  # noqa: E402
from .core.configuration import config  # noqa: E402
from .gradient import grad  # noqa: E402
from .loops.arguments import until  # noqa: E402
from .loops.interface import foldl, foldr, map, reduce, scan  # noqa: E402

# isort: split
from . import compat, errors, printing, random, sparse, storage  # noqa: E402
from .compat import install_as_theano  # noqa: E402
from .compile.nan_guard import NanGuardMode  # noqa: E402
from .core.variable import Apply  # noqa: E402
from .export import export_onnx  # noqa: E402
from .extending import Op, OpFromGraph, as_op  # noqa: E402
from .loops.checkpoints import scan_checkpoints  # noqa: E402
from .printing import pp  # noqa: E402
from .printing.explanation import explain  # noqa: E402
from .storage.checkpoints import load, save  # noqa: E402

__version__ = "0.1.0"

__all__ = [
    "function", "In", "Out", "shared", "grad", "clone", "config", "install_as_theano",
    "scan", "until", "map", "reduce", "foldl", "foldr", "save", "load", "export_onnx",
    "explain", "pp", "NanGuardMode",
    "scan_checkpoints", "Op", "Apply", "OpFromGraph", "as_op",
    "sparse", "errors", "gradient", "ifelse", "printing", "random", "tensor",
]  # fmt: skip

storage.names.publish(_sys.modules[__name__])
storage.names.publish(compat)

if _typing.TYPE_CHECKING:
    from . import distributed as distributed
else:

    def __getattr__(name: str) -> object:
        """`distributed` loads only for a program that names it, since under mpiexec that starts MPI."""
        if name != "distributed":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _importlib.import_module(".distributed", __name__)
