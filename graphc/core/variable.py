"""Variables, and the nodes that compute them. Structure never changes, and identity matters."""

from __future__ import annotations

import copy
import itertools
import pickle
from collections.abc import Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from . import bindings
from .configuration.pinning import wants_test_values
from .identity import IdentityTest
from .public import Public
from .sites import blame, user_site
from .traits import Trait
from .types import DTYPES, TensorType, literal_dtype

if TYPE_CHECKING:
    from .op import Op


class Variable(bindings.TensorMethods, metaclass=Public):
    """A symbolic tensor: output `index` of the node `owner`, or an input if it has none."""

    __match_args__ = ("owner",)

    def __init__(
        self,
        type: TensorType,
        owner: Apply | str | None = None,
        index: int | None = None,
        name: str | None = None,
    ) -> None:
        """Take Theano's arguments, as subclasses pass them, or just a type and a name."""
        if isinstance(owner, str):
            owner, name = None, owner
        self.type = type
        self.name = name
        self.owner: Apply | None = owner
        self.index = index or 0
        self.site = user_site()

    @cached_property
    def tag(self) -> SimpleNamespace:
        """For the user's own notes."""
        return SimpleNamespace()

    @property
    def dtype(self) -> str:
        """The name of the elements' type, such as "float32"."""
        return self.type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.type.ndim

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        """For each axis, whether it is declared to have length 1, and so repeats."""
        return self.type.broadcastable

    def __copy__(self) -> Variable:
        """Make another variable with the same value: a shared one keeps its storage."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        vars(twin).pop("_evaluators", None)
        twin.tag = SimpleNamespace(**vars(self.tag))
        if node := self.owner:
            outputs = [twin if output is self else output.type() for output in node.outputs]
            Apply(node.op, node.inputs, outputs)
        return twin

    def __repr__(self) -> str:
        if self.name is not None:
            return str(self.name)
        return f"{self.owner.op.name}.{self.index}" if self.owner else f"<{self.type}>"

    def clone(self) -> Variable:
        """Make a copy that no node computes."""
        twin = copy.copy(self)
        twin.owner, twin.index = None, 0
        return twin

    def get_parents(self) -> list[Apply]:
        """Return the node that computes it in a list, which is empty for an input."""
        return [self.owner] if self.owner else []


class _ConstantTag(SimpleNamespace):
    """A constant is its own test value, since `x.shape` and its like may turn out to be constants."""

    __slots__ = ("_data",)

    def __getattr__(self, name: str) -> Any:
        return self._data if name == "test_value" else object.__getattribute__(self, name)


class Constant(Variable):
    """A fixed value. Its axes of length 1 broadcast, unless `broadcastable` says otherwise."""

    def __init__(self, data: Any, name: str | None = None, broadcastable: Sequence[bool] | None = None):
        self.data: np.ndarray = np.array(data, order="C")
        self.data.flags.writeable = False
        pattern = [extent == 1 for extent in self.data.shape] if broadcastable is None else broadcastable
        super().__init__(TensorType(self.data.dtype, pattern), name=name)

    @cached_property
    def tag(self) -> SimpleNamespace:
        tag = _ConstantTag()
        tag._data = self.value
        return tag

    @property
    def value(self) -> np.ndarray:
        return self.data

    def __repr__(self) -> str:
        return super().__repr__() if self.name or self.data.size > 1 else f"Constant({self.data.tolist()})"

    def signature(self) -> tuple[Any, ...]:
        return self.type, self.data.shape, self.data.tobytes()

    def equals(self, other: Any) -> bool:
        return isinstance(other, Constant) and self.signature() == other.signature()


class Apply(metaclass=Public):
    """One use of an operation."""

    __match_args__ = ("op", "inputs")
    serials = itertools.count()  # `scan` tells by age which nodes its step has built.

    def __init__(self, op: Op, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.op = op
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.site = self.outputs[0].site
        self.serial = next(self.serials)
        for index, output in enumerate(self.outputs):
            output.owner, output.index = self, index
        if wants_test_values():
            bindings.attach_test_values(self)

    @property
    def output(self) -> Variable:
        [only] = self.outputs
        return only

    def has(self, traits: Trait) -> bool:
        """Say whether the operation has any of these traits."""
        return bool(self.op.TRAITS._value_ & traits._value_)

    def __repr__(self) -> str:
        return f"{self.op.name}({', '.join(map(repr, self.inputs))})"

    # The rest is for programs that inspect a graph as Theano documents it.

    nin = property(lambda self: len(self.inputs))
    nout = property(lambda self: len(self.outputs))
    out = property(lambda self: self.default_output())

    @cached_property
    def tag(self) -> SimpleNamespace:
        return SimpleNamespace()

    def default_output(self) -> Any:
        index = getattr(self.op, "default_output", None)
        if index is None and len(self.outputs) != 1:
            cause = f"{self.op.name} has {len(self.outputs)} outputs, and no default one"
            raise AttributeError(blame(cause, "take one from node.outputs"))
        return self.outputs[index or 0]

    def get_parents(self) -> list[Variable]:
        return list(self.inputs)

    def clone(self) -> Apply:
        return Apply(self.op, self.inputs, list(map(Variable.clone, self.outputs)))

    def clone_with_new_inputs(self, inputs: Sequence[Variable], strict: bool = True) -> Any:
        return bindings.clone_with_new_inputs(self, inputs, strict)

    def __setstate__(self, state: Any) -> NoReturn:
        cause = "this pickle holds a computation of Theano's own, which graphc cannot read"
        fix = "open the rest of it with theano.misc.pkl_utils.CompatUnpickler(file).load()"
        raise pickle.UnpicklingError(blame(cause, fix))


def as_array(value: Any) -> np.ndarray:
    """Convert a number, a nested list or an array to the dtype that it has in a graph."""
    if isinstance(value, int | float) and not isinstance(value, np.generic):
        return np.array(value, literal_dtype(value))
    array = np.asarray(value)
    if array.dtype.name not in DTYPES:
        if array.size and isinstance(test := array.flat[0], IdentityTest):
            test.refuse()
        cause = f"cannot make a tensor from a {type(value).__name__} of dtype {array.dtype}"
        raise TypeError(blame(cause, f"give a variable, or numbers of {', '.join(DTYPES)}"))
    return array.astype(array.dtype.name, copy=False)


def as_variable(value: Any) -> Variable:
    """Return a variable as it is, a list that holds variables stacked, and anything else as a constant."""
    if isinstance(value, Variable):
        return value
    if holds_variables(value):
        return bindings.stack([as_variable(item) for item in value])
    return Constant(as_array(value))


def holds_variables(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_variables, value))
    return isinstance(value, Variable)
