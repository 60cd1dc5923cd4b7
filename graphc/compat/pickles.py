"""Opening what real Theano pickled: shared variables, inputs, constants and streams, but no computation.

Such a pickle makes an empty object of one of Theano's classes, and hands it Theano's attributes. Under the
alias that class is often graphc's own, whose `__setstate__` then comes here.
"""

from __future__ import annotations

import copyreg
import functools
import pickle
import zipfile
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from ..compile import SharedVariable, shared
from ..core import Constant, TensorType, Variable, blame
from ..core.public import Public
from ..core.walk import variables_under
from ..random import MRG_RandomStreams, RandomStreams
from ..sparse import SparseType
from .archives import ArrayReader, is_archive
from .classes import Recognises
from .dialect import TensorVariable
from .operations import Elemwise
from .scalars import ScalarOp

_THEANOS_OWN = {"type", "name", "owner", "index", "tag", "auto_name", "container", "data", "cached"}


class Container(metaclass=Public):
    """Held a shared variable's value, in `storage`."""


class scratchpad(metaclass=Public):
    """A tag."""

    def __init__(self, **notes: Any) -> None:
        vars(self).update(notes)

    def __repr__(self) -> str:
        return f"scratchpad{vars(self)}"


class GpuArrayType(metaclass=Public):
    """The type of a variable on a GPU. Making one gives a `TensorType`: variables move by themselves."""

    def __new__(
        cls, dtype: Any = None, broadcastable: Any = None, context_name: Any = None, name: Any = None
    ) -> Any:
        return super().__new__(cls) if broadcastable is None else TensorType(dtype, broadcastable, name)


class CudaNdarrayType(metaclass=Public):
    """The same, before Theano 1.0."""

    dtype = "float32"

    def __new__(cls, broadcastable: Any = None, name: Any = None, dtype: Any = None) -> Any:
        return super().__new__(cls) if broadcastable is None else TensorType("float32", broadcastable, name)


class OtherSharedVariable(SharedVariable):
    """One that held a Python number, or an array on a GPU. It becomes an ordinary one as it is loaded."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = SharedVariable  # type: ignore[assignment]
        restore_variable(self, state)


class RandomStateSharedVariable(OtherSharedVariable, metaclass=Recognises):
    """The state of a random variable."""

    recognises = staticmethod(lambda x: isinstance(x, SharedVariable) and hasattr(x.tag, "is_rng"))


def host_array(array: np.ndarray, context_name: str | None = None) -> np.ndarray:
    """Return the array, since one on a GPU was stored as a NumPy one."""
    return array


def accept_old_protocols() -> None:
    """Let protocols 0 and 1 make a class that is a plain object in Theano, but a string or a tuple here.

    They call `object.__new__` through `copyreg`, which such a class refuses, and they offer it no hook.
    """
    original = vars(copyreg)["_reconstructor"]

    @functools.wraps(original)
    def reconstruct(cls: Any, base: type, state: Any) -> Any:
        if base is object and isinstance(cls, Public) and issubclass(cls, str | tuple):
            return cls.__new__(cls)  # type: ignore[type-var]
        return original(cls, base, state)

    vars(copyreg)["_reconstructor"] = reconstruct


def restore_variable(variable: Variable, state: dict[str, Any]) -> None:
    if "type" not in state:
        vars(variable).update(state)
        return
    if variable.__class__ is TensorVariable:
        variable.__class__ = Variable  # type: ignore[assignment]
    old_type, name = state["type"], state["name"]
    if isinstance(old_type, Unread) or not vars(old_type):  # Of no tensor, or inside a loop of references.
        vars(variable).update(vars(Variable(TensorType("int8", ()), "a variable that was not read")))
        return
    if isinstance(old_type, SparseType):
        type: TensorType = SparseType(old_type.format, old_type.dtype)
    else:
        type = TensorType(old_type.dtype, old_type.broadcastable, getattr(old_type, "name", None))
    if isinstance(variable, SharedVariable):
        held = state["container"]
        options = {"strict": held.strict, "allow_downcast": getattr(held, "allow_downcast", None)}
        new: Any = shared(held.storage[0], name, broadcastable=type.broadcastable, **options)
        new.cell = vars(held).setdefault("cell", new.cell)  # Clones have one container.
    elif isinstance(variable, Constant) and isinstance(type, SparseType):
        new = type.constant(state["data"], "a pickled constant")
        new.name = name
    elif isinstance(variable, Constant):
        new = Constant(state["data"], name, type.broadcastable)
    else:
        new = type(f"{name or 'a variable'} (computed in Theano's pickle)" if state["owner"] else name)
    vars(variable).update(vars(new), **{key: state[key] for key in state.keys() - _THEANOS_OWN})
    vars(variable.tag).update({key: note for key, note in vars(state["tag"]).items() if key != "trace"})


class Unread(metaclass=Public):
    """Stands for a part of Theano's machinery, such as a node or a compiled function."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return Unread, ()

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        cause = f"this stands for something of Theano's own ({type(self).__name__}), which graphc cannot run"
        raise TypeError(blame(cause, "build it again from the model's shared variables"))


_READABLE = (
    *(Variable, TensorType, GpuArrayType, CudaNdarrayType, Container, scratchpad),
    *(RandomStreams, MRG_RandomStreams, Elemwise, ScalarOp),
)


class CompatUnpickler(pickle.Unpickler, metaclass=Public):
    """Opens a pickle that also holds Theano's computations, and leaves those out.

    Python 2's open too, as do the zip files of `pkl_utils.dump`.
    """

    def __init__(self, file: Any, *, encoding: str = "latin1", **options: Any) -> None:
        if is_archive(file):
            self._arrays = ArrayReader(zipfile.ZipFile(file))
            file = self._arrays.pickled()
        super().__init__(file, encoding=encoding, **options)

    def persistent_load(self, key: Any) -> Any:
        if not hasattr(self, "_arrays"):
            cause = f"this pickle refers to {key!r}, which is stored outside it"
            raise pickle.UnpicklingError(blame(cause, "open the whole zip file that holds it"))
        return self._arrays.read(key)

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "theano":
            return super().find_class(module, name)
        try:
            found = super().find_class(module, name)
        except (ImportError, AttributeError):
            found = None
        if isinstance(found, FunctionType) or (isinstance(found, type) and issubclass(found, _READABLE)):
            return found
        return type(f"{module}.{name}", (Unread,), {})


class StripPickler(pickle.Pickler, metaclass=Public):
    """Leaves test values, and the other tags that are named, out of a pickle."""

    def __init__(self, file: Any, protocol: int = 0, extra_tag_to_remove: Any = None) -> None:
        super().__init__(file, protocol)
        self._seen: set[Variable] = set()
        self._names = ["trace", "test_value", *(extra_tag_to_remove or ())]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Variable):  # As in Theano, the variables themselves lose them.
            for variable in variables_under([obj], self._seen):
                self._seen.add(variable)
                for name in self._names:
                    vars(variable.tag).pop(name, None)
        return NotImplemented
