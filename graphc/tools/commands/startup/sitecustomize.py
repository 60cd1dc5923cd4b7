"""Python runs this as it starts, in each process under `graphc run`, which puts this folder on PYTHONPATH.

Nothing is loaded before the program imports `theano`, so it can still set THEANO_FLAGS or OMP_NUM_THREADS.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType, TracebackType

_FOLDER = os.path.dirname(__file__)
_ABOVE_GRAPHC = os.path.normpath(os.path.join(_FOLDER, "..", "..", "..", ".."))


class _FirstImport:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "graphc":  # The copy that ran the command, even if it is not installed.
            return PathFinder.find_spec(name, [_ABOVE_GRAPHC])
        return ModuleSpec(name, self, is_package=True) if name == "theano" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        del sys.modules["theano"]
        import graphc

        graphc.install_as_theano()


def _load(name: str) -> ModuleType:
    """Load a file of `graphc.compat` by its path, since importing the package around it would load NumPy."""
    spec = spec_from_file_location(f"graphc_{name}", os.path.join(_ABOVE_GRAPHC, f"graphc/compat/{name}.py"))
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _advise_under_tracebacks() -> None:
    show = sys.excepthook

    def show_and_advise(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        show(kind, error, trace)
        if isinstance(error, Exception) and (advice := _load("advice").advice_for(error)):
            print(f"\ngraphc: {advice}", file=sys.stderr)

    sys.excepthook = show_and_advise


def _start() -> None:
    sys.path.remove(_FOLDER)
    # A program may start another environment's Python, whose Theano is its own business.
    if os.environ.get("GRAPHC_RUN_PYTHON") == f"{sys.implementation.cache_tag} {sys.prefix}":
        sys.meta_path.insert(0, _FirstImport())
        _load("removed").restore()
        _advise_under_tracebacks()
    hidden = PathFinder.find_spec(__name__)  # The one that Python would have run instead of this.
    if hidden and hidden.loader:
        sys.modules[__name__] = module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    _start()
