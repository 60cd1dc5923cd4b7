"""An importer that serves the modules of `paths.py` under the name `theano`."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import FunctionType, ModuleType
from typing import Any

from ..core import blame
from ..storage.names import public_modules, publish_member
from .advice import THEANOS_PICKLE
from .paths import API_VERSION, HIDDEN, NAMES, ONLY_IN_PICKLES, SHARED, STARRED

Origins = dict[str, tuple[str, str]]  # For each name, the module that has it, and its name there.
# Pickle replaces the error for a missing class with its own, which shows the module and so its origin.
_ORIGIN = "graphc; theano.misc.pkl_utils.CompatUnpickler opens a pickle without what it lacks"


def install_as_theano() -> None:
    """Make `import theano`, and every path under it, give graphc in this process. Call it first."""
    present = sys.modules.get("theano")
    if isinstance(getattr(present, "__loader__", None), _Importer):
        return
    if present is not None:
        cause = (
            f"another Theano is already imported ({present!r}), and its variables cannot mix with graphc's"
        )
        fix = "call graphc.install_as_theano() before anything imports theano, or start with `graphc run`"
        raise RuntimeError(blame(cause, fix))
    _publish_own_names()
    import_module(".dialect", __package__).adopt()
    import_module(".pickles", __package__).accept_old_protocols()
    importer = _Importer()
    sys.meta_path.insert(0, importer)
    root = importer.load("theano")
    vars(root).update(__version__=API_VERSION, theano=root)
    vars(root)["__all__"] += STARRED
    for path in importer.shared:  # They can be reached as attributes, with no import to prepare them.
        import_module(path)
    for path in HIDDEN:  # An import would put the module in the function's place.
        importer.load(path)


class _Importer:
    def __init__(self) -> None:
        self.shared = {
            path + module.__name__.removeprefix(source): module
            for path, source in SHARED.items()
            for module in public_modules(import_module(source))
        }
        self._own_exports: dict[str, list[str]] = {}
        self._paths = {
            path.rsplit(".", depth)[0]
            for path in (*NAMES, *self.shared)
            for depth in range(path.count(".") + 1)
        }

    def spec(self, path: str) -> ModuleSpec:
        return ModuleSpec(path, self, origin=_ORIGIN, is_package=True)  # type: ignore[arg-type]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("theano."):
            return None
        if name not in self._paths:
            # Returning None would let Python find a private file of a shared package, and run it again.
            # With a `name`, `from theano import x` would replace this message by its own. Without one,
            # `__import__` would fail at a made-up `fromlist`, which programs give to get the last module.
            raise ModuleNotFoundError(_lacks(name), name=None if _in_import_statement() else name)
        return self.spec(name)

    def load(self, path: str) -> ModuleType:
        self.exec_module(module_from_spec(self.spec(path)))
        return sys.modules[path]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = module.__name__
        module = sys.modules[path] = self.shared.get(path, module)
        namespace, origins = vars(module), _origins(NAMES.get(path, {}))
        if path not in self.shared:
            namespace["__all__"] = [name for name in origins if name[0] != "_"]
            namespace["__dir__"] = lambda: sorted({*namespace, *origins})
        original = namespace.get("__getattr__")
        if path in self.shared and origins and "__all__" in namespace:
            self._own_exports[path] = namespace.pop("__all__")  # From now on, it depends on who asks.
        namespace["__getattr__"] = functools.partial(self._attribute, path, origins, original)

    def _attribute(
        self, path: str, origins: Origins, original: Callable[[str], Any] | None, name: str
    ) -> Any:
        """Find a name.

        A name is looked up when it is used, since some start a GPU or need an optional package.
        """
        if name == "__all__" and path in self._own_exports:
            is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("graphc.")
            if is_ours or not import_module(".dialect", __package__).caller_wants_theano():
                return self._own_exports[path]
            return [*self._own_exports[path], *(name for name in origins if name[0] != "_")]
        if name in origins:
            source, member = origins[name]
            value = getattr(import_module(source), member)
            is_fixed = member in vars(sys.modules[source])  # Else it is a probe, whose answer may change.
            return vars(sys.modules[path]).setdefault(name, value) if is_fixed else value
        if f"{path}.{name}" in self._paths:
            return import_module(f"{path}.{name}")
        if original and name in sys.modules[path].__all__:
            return original(name)
        raise AttributeError(_lacks(f"{path}.{name}"))


def _in_import_statement() -> bool:
    """Say whether the import under way comes from a statement, and not from a call."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_NAME"


def _origins(row: Mapping[str, str]) -> Origins:
    origins = {}
    for source, names in row.items():
        for name in [
            *(_exported(import_module(source)) if "*" in names else ()),
            *names.replace("*", "").split(),
        ]:
            origins[name.partition("=")[0]] = source, name.rpartition("=")[2]
    return origins


def _exported(module: ModuleType) -> list[str]:
    if hasattr(module, "__all__"):
        return [name for name in module.__all__ if not isinstance(vars(module).get(name), ModuleType)]
    return [name for name in dir(module) if name[0] != "_" and f"{module.__name__}.{name}" not in sys.modules]


@functools.cache
def own_names() -> dict[str, str]:
    """Return the private module that holds each thing that the alias takes from one."""
    public = {__package__, *(module.__name__ for module in public_modules(import_module("graphc")))}
    private = [
        {source: row[source] for source in row.keys() - public if source.startswith("graphc.")}
        for row in (*NAMES.values(), ONLY_IN_PICKLES)
    ]
    return {member: source for row in private for source, member in _origins(row).values()}


def _publish_own_names() -> None:
    """Make pickles name this package, and no private file."""
    for name, source in own_names().items():
        if isinstance(member := vars(import_module(source)).get(name), FunctionType | type):
            publish_member(member, str(__package__), name)


def _lacks(name: str) -> str:
    return (
        f"graphc, which stands in for Theano here, lacks {name}.\n"
        "Fix: check the spelling. graphc's docs/theano.md says what is missing, and what to do. "
        + THEANOS_PICKLE
    )
