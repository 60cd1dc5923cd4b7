"""graphc: a compiler for tensor graphs, with Theano's API. `docs/api.md` lists what is public."""

# ruff: noqa: E402
import importlib as _importlib
import sys as _sys
import typing as _typing
from pathlib import Path as _Path

# In a checkout, graphc.codegen and graphc.runtime sit beside this package instead of inside it.
_checkout = _Path(__file__).parent.parent
if not _Path(__file__).with_name("codegen").exists():
    __path__.append(str(_checkout))

from . import compat, errors, gradient, ifelse, nn, optim, printing, random, sparse, storage, tensor
from .compat import install_as_theano
from .compile import In, Out, clone, function, shared
from .compile.nan_guard import NanGuardMode
from .core import __version__ as __version__
from .core.configuration import config
from .core.variable import Apply
from .export import export_onnx
from .extending import Op, OpFromGraph, as_op
from .gradient import grad
from .loops.arguments import until
from .loops.checkpoints import scan_checkpoints
from .loops.interface import foldl, foldr, map, reduce, scan
from .mapping import vmap
from .printing import pp
from .printing.explanation import explain
from .storage.checkpoints import save
from .storage.loading import load

__all__ = [
    "function", "In", "Out", "shared", "grad", "vmap", "clone", "config", "install_as_theano",
    "scan", "until", "map", "reduce", "foldl", "foldr", "save", "load", "export_onnx",
    "explain", "pp", "NanGuardMode",
    "scan_checkpoints", "Op", "Apply", "OpFromGraph", "as_op",
    "sparse", "errors", "gradient", "ifelse", "nn", "optim", "printing", "random", "tensor",
]  # fmt: skip

storage.names.publish(_sys.modules[__name__])
storage.names.publish(compat)

if _typing.TYPE_CHECKING:
    from . import distributed as distributed
else:

    def __getattr__(name: str) -> object:
        """Load `distributed` only for a program that names it, since under mpiexec that starts MPI."""
        if name != "distributed":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _importlib.import_module(".distributed", __name__)
