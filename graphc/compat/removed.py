"""What Python, NumPy and other packages have removed since Theano's day, which `graphc run` puts back.

This runs as Python starts, so it imports nothing of graphc's. It waits for the program to import each module.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[Any], None]


def _getargspec(inspect: Any) -> Callable[[Any], Any]:
    import collections

    ArgSpec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")
    return lambda function: ArgSpec(*inspect.getfullargspec(function)[:4])


def _cast(np: Any) -> Any:
    class Converters:
        def __getitem__(self, dtype: Any) -> Callable[[Any], Any]:
            return lambda value: np.asarray(value).astype(dtype)

    return Converters()


def _find_common_type(np: Any) -> Any:
    def find(array_types: Any, scalar_types: Any) -> Any:
        """Scalars count only if they are of a higher kind, as a float is beside an integer."""
        arrays, scalars = (
            max(("buifc".find(np.dtype(x).kind) for x in group), default=-1)
            for group in (array_types, scalar_types)
        )
        return np.result_type(*array_types, *(scalar_types if scalars > arrays else ()))

    return find


_CONTAINERS = """
    Callable Container Hashable Iterable Iterator Mapping MutableMapping MutableSequence MutableSet Sequence
    Set Sized
"""

# For each module, a name that it has lost, and where that thing is now or how to make it from the module.
ALIASES: dict[str, dict[str, str | Callable[[Any], Any]]] = {
    "collections": {name: f"collections.abc.{name}" for name in _CONTAINERS.split()},
    "fractions": {"gcd": "math.gcd"},
    "inspect": {"getargspec": _getargspec},
    "time": {"clock": "time.process_time"},
    "numpy": {
        **{name: f"builtins.{name}" for name in ("int", "float", "complex", "object", "str")},
        **dict.fromkeys(("Inf", "Infinity", "infty"), "numpy.inf"),
        **dict.fromkeys(("NaN", "NAN"), "numpy.nan"),
        "alltrue": "numpy.all",
        "asscalar": lambda np: lambda array: array.item(),
        "cast": _cast,
        "complex_": "numpy.complex128",
        "cumproduct": "numpy.cumprod",
        "find_common_type": _find_common_type,
        "in1d": lambda np: lambda a, b, **options: np.isin(a, b, **options).ravel(),
        "float_": "numpy.float64",
        "product": "numpy.prod",
        "round_": "numpy.round",
        "sometrue": "numpy.any",
        "string_": "numpy.bytes_",
        "unicode": "builtins.str",
        "unicode_": "numpy.str_",
    },
}


def _only_for(libraries: tuple[str, ...], old: Callable[..., Any], present: Callable[..., Any]) -> Any:
    """Make a function that is `old` where those libraries' own code calls it, and `present` elsewhere."""

    @functools.wraps(present)
    def call(*args: Any, **kwargs: Any) -> Any:
        caller = str(sys._getframe(1).f_globals.get("__package__")).partition(".")[0]
        return (old if caller in libraries else present)(*args, **kwargs)

    return call


def _linspace_takes_a_float_count(special: Any) -> None:
    """Let a module give `linspace` a float count.

    The module gets a NumPy of its own, since arrays with units know `np.linspace` by its identity.
    """
    np, special.np = special.np, ModuleType("numpy")
    special.np.__getattr__ = functools.partial(getattr, np)
    special.np.linspace = lambda start, stop, num: np.linspace(start, stop, int(num))


def _attributes_written_as_bytes_read_as_bytes(h5py: Any) -> None:
    """Read attributes as h5py 2 did.

    Those written as text still read as text, and an empty array reads as a list.
    """
    import numpy as np

    decoded = h5py.AttributeManager.__getitem__

    def read(self: Any, name: str) -> Any:
        value = decoded(self, name)
        if isinstance(value, np.ndarray) and value.shape == (0,):  # Keras takes its truth value.
            return []
        text = h5py.check_string_dtype(self.get_id(name).dtype)
        if text is None or text.encoding != "ascii" or text.length or isinstance(value, h5py.Empty):
            return value
        encoded = np.char.encode(np.asarray(value, str), "utf-8", "surrogateescape")
        return encoded.item() if isinstance(value, str) else encoded

    h5py.AttributeManager.__getitem__ = _only_for(("keras",), read, decoded)


def _kernels_flip_without_a_list_of_slices(conv_utils: Any) -> None:
    """Mend a flip.

    Keras flips the filters of weights from another back end, with an index that NumPy now refuses.
    """
    import numpy as np

    def convert_kernel(kernel: Any) -> Any:
        if not 3 <= np.ndim(kernel) <= 5:
            raise ValueError(f"a kernel has 3 to 5 axes, but this one is {np.shape(kernel)}")
        return np.flip(kernel, tuple(range(np.ndim(kernel) - 2))).copy()

    conv_utils.convert_kernel = convert_kernel


def _load_has_a_default_loader(yaml: Any) -> None:
    """Give `yaml.load` its old default loader, which builds any Python object, as pylearn2 and Keras need."""
    strict = yaml.load

    def load(stream: Any, Loader: Any = yaml.Loader) -> Any:
        return strict(stream, Loader)

    yaml.load = _only_for(("keras", "pylearn2"), load, strict)


def _scan_keeps_initial_states(base: Any) -> None:
    """Give Blocks each state as a slice of a tensor that starts with the initial one, which it reads back."""
    theano, base.theano = base.theano, ModuleType("theano")
    base.theano.__getattr__ = functools.partial(getattr, theano)

    def scan(*args: Any, outputs_info: list[Any], **kwargs: Any) -> Any:
        stacks, updates = theano.scan(*args, outputs_info=outputs_info, return_list=True, **kwargs)
        if sys._getframe(1).f_locals.get("return_initial_states"):
            stacks = [
                stack
                if first is None
                else theano.tensor.concatenate([theano.tensor.shape_padleft(first), stack])[1:]
                for first, stack in zip(outputs_info, stacks, strict=True)
            ]
        return stacks, updates

    base.theano.scan = scan


# Each waits for the library that needs it, and changes nothing for other code: (library, package, patch).
PATCHES: list[tuple[str, str, Action]] = [
    ("lasagne.layers.special", "lasagne.layers.special", _linspace_takes_a_float_count),
    ("keras.backend.theano_backend", "h5py", _attributes_written_as_bytes_read_as_bytes),
    ("keras.utils.conv_utils", "keras.utils.conv_utils", _kernels_flip_without_a_list_of_slices),
    ("keras.backend.theano_backend", "yaml", _load_has_a_default_loader),
    ("blocks.bricks.recurrent.base", "blocks.bricks.recurrent.base", _scan_keeps_initial_states),
    ("pylearn2", "yaml", _load_has_a_default_loader),
]


def restore() -> None:
    """Apply both tables in this process."""
    watcher = _Watcher()
    sys.meta_path.insert(0, watcher)
    for name in ALIASES:
        watcher.after(name, _add_aliases)
    for library, package, patch in PATCHES:
        watcher.after(library, functools.partial(_patch_later, watcher, package, patch))


def _patch_later(watcher: _Watcher, package: str, patch: Action, library: ModuleType) -> None:
    watcher.after(package, patch)


def _add_aliases(module: ModuleType) -> None:
    for name, source in ALIASES[module.__name__].items():
        if isinstance(source, str):
            home, _, member = source.rpartition(".")
            vars(module).setdefault(name, getattr(import_module(home), member))
        else:
            vars(module).setdefault(name, source(module))


class _Watcher:
    """A finder that finds nothing itself, and acts on a module once it has been imported."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Action]] = {}

    def after(self, name: str, action: Action) -> None:
        if module := sys.modules.get(name):
            action(module)
        else:
            self.waiting.setdefault(name, []).append(action)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, watcher: _Watcher) -> None:
        self._loader, self._watcher = loader, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for action in self._watcher.waiting.pop(module.__name__, ()):
            action(module)
