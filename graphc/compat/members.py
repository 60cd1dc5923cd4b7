"""Theano's attributes of variables, nodes, types and functions. The alias adds them to graphc's classes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..compile import Function, Out, SharedVariable
from ..core.op import Op
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.markers import Identity
from ..core.ops.views import DimShuffle
from ..core.sites import user_site
from ..core.substitution import as_stand_in, read_replacements, substitute
from ..core.types import FLOATS, TensorType
from ..core.values import convert, refuse
from ..core.variable import Apply, Constant, Variable
from ..core.walk import leaves
from ..errors import report
from ..gradient import grad
from ..random import MRG_RandomStreams, RandomStreams
from . import pickles, scalars
from .modes import get_mode
from .walks import FunctionGraph, unowned_copy


class _Variable:
    clone = unowned_copy
    __setstate__ = pickles.restore_variable

    def get_parents(self: Any) -> list[Apply]:
        return [self.owner] if self.owner else []


class _Constant:
    def signature(self: Any) -> tuple[Any, ...]:
        return self.type, self.data.shape, self.data.tobytes()

    def equals(self, other: Any) -> bool:
        return isinstance(other, Constant) and self.signature() == _Constant.signature(other)


class _Storage:
    def __init__(self, variable: SharedVariable) -> None:
        self._variable, self.type, self.name = variable, variable.type, variable.name

    value = data = property(
        lambda self: self._variable.get_value(borrow=True, return_internal_type=True),
        lambda self, value: self._variable.set_value(value, borrow=True),
    )


class _SharedVariable:
    container = property(_Storage)

    def zero(self: Any, borrow: bool = False) -> None:
        self.set_value(np.zeros(self.cell.shape, self.dtype), borrow=True)


class _Apply:
    nin = property(lambda self: len(self.inputs))
    nout = property(lambda self: len(self.outputs))
    out = property(lambda self: self.default_output())
    __setstate__ = pickles.refuse_node

    @cached_property
    def tag(self) -> SimpleNamespace:
        return SimpleNamespace()

    def default_output(self: Any) -> Any:
        index = getattr(self.op, "default_output", None)
        if index is None and len(self.outputs) != 1:
            cause = f"{self.op.name} has {len(self.outputs)} outputs, and no default one"
            raise AttributeError(report(user_site(), cause, "take one from node.outputs"))
        return self.outputs[index or 0]

    def get_parents(self: Any) -> list[Variable]:
        return list(self.inputs)

    def clone(self: Any) -> Apply:
        return Apply(self.op, self.inputs, list(map(unowned_copy, self.outputs)))

    def clone_with_new_inputs(self: Any, inputs: Sequence[Variable], strict: bool = True) -> Any:
        # Fresh leaves, since a node may read one variable twice.
        node = Apply(self.op, [old.type() for old in self.inputs], list(map(unowned_copy, self.outputs)))
        new = read_replacements(list(zip(node.inputs, inputs, strict=True)), "inputs", strict)
        return substitute(node.outputs, new)[0].owner


class _Op:
    def grad(self: Any, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> Any:
        """The gradient for each input, from one for each output."""
        own = [x.copy() for x in inputs]  # So that one input's gradient never flows on to another.
        outputs = self.make_node(*own).outputs
        known = dict(zip(outputs, output_grads, strict=True))
        return grad(None, own, known_grads=known, disconnected_inputs="ignore")


class _Elemwise:
    scalar_op = property(scalars.scalar_of)


class _DimShuffle:
    new_order = property(lambda self: tuple(self.order))


class _TensorType:
    numpy_dtype = property(lambda self: np.dtype(self.dtype))
    make_variable = TensorType.__call__

    def clone(self: Any, dtype: Any = None, broadcastable: Any = None) -> TensorType:
        pattern = self.broadcastable if broadcastable is None else broadcastable
        return TensorType(self.dtype if dtype is None else dtype, pattern, self.name)

    def filter(self: Any, data: Any, strict: bool = False, allow_downcast: bool | None = None) -> np.ndarray:
        return convert(data, self, "the value", strict, allow_downcast)

    def filter_variable(self: Any, other: Any, allow_convert: bool = True) -> Variable:
        slot = self()
        if not allow_convert and (given := as_stand_in(other, slot, "the value")).type != self:
            refuse(f"{given} is a {given.type}", f"give a {self}")
        return read_replacements([(slot, other)], "filter_variable", strict=True)[slot]

    def make_constant(self: Any, value: Any, name: str | None = None) -> Constant:
        return Constant(self.filter(value), name, self.broadcastable)

    def is_valid_value(self, a: Any) -> bool:
        try:
            self.filter(a, strict=True)
        except TypeError:
            return False
        return True

    def value_zeros(self: Any, shape: Any) -> np.ndarray:
        return np.zeros(shape, self.dtype)

    @staticmethod
    def values_eq(a: Any, b: Any, force_same_dtype: bool = True) -> bool:
        return (a.dtype == b.dtype or not force_same_dtype) and np.array_equal(a, b, equal_nan=True)

    @staticmethod
    def values_eq_approx(a: Any, b: Any, *, rtol: float | None = None, atol: float | None = None) -> bool:
        if (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype.name not in FLOATS:
            return _TensorType.values_eq(a, b)
        usual_atol = 1e-8 if a.dtype == "float64" else 1e-5
        return np.allclose(a, b, 1e-5 if rtol is None else rtol, usual_atol if atol is None else atol, True)


class _Function:
    outputs = property(lambda self: list(map(Out, self.definition.outputs)))

    @property
    def maker(self: Any) -> SimpleNamespace:
        """Its `fgraph` is the graph as written, with `givens` applied: the outputs, and then the updates."""
        definition = self.definition
        inputs = [*(entry.variable for entry in definition.inputs), *self.get_shared()]
        fgraph = FunctionGraph(inputs, definition.roots, clone=False)
        mode = get_mode(self.compile_options.mode)
        return SimpleNamespace(fgraph=fgraph, inputs=definition.inputs, outputs=self.outputs, mode=mode)

    def get_shared(self: Any) -> list[SharedVariable]:
        found = (*leaves(self.definition.roots), *(target for target, _ in self.definition.updates))
        return [variable for variable in dict.fromkeys(found) if isinstance(variable, SharedVariable)]

    def free(self) -> None:
        """A function keeps no intermediate values of its own: all share the device's arena."""

    def copy(
        self: Any,
        share_memory: bool = False,
        swap: Mapping[Any, Any] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
        profile: Any = None,
    ) -> Function:
        """Another function, which reads and updates the shared variables in `swap` instead of their keys."""
        swap, used = dict(swap or {}), self.get_shared()
        for old, new in swap.items():
            if old not in used:
                cause = f"swap names {old}, which is not a shared variable of this function"
                raise ValueError(report(user_site(), cause, "pick from its get_shared()"))
            if not isinstance(new, SharedVariable) or new.type != old.type:
                refuse(f"swap replaces {old} by {new}", f"give a shared variable that is a {old.type}")
        updates, met = [] if delete_updates else self.definition.updates, dict(swap)
        updates = [(swap.get(target, target), substitute([value], met)[0]) for target, value in updates]
        if len({target.cell for target, _ in updates}) < len(updates):
            raise ValueError(report(user_site(), "swap gives one variable two updates", "swap in another"))
        outputs = substitute(self.definition.outputs, met)
        definition = dataclasses.replace(self.definition, outputs=outputs, updates=updates)
        name = name or (self.name and f"{self.name} copy")
        return Function(definition, self.mode, name, profile, self.compile_options)


class _RandomStreams:
    __setstate__ = pickles.restore_streams


_MEMBERS: dict[type, type] = {
    Variable: _Variable,
    Constant: _Constant,
    SharedVariable: _SharedVariable,
    Apply: _Apply,
    Op: _Op,
    **dict.fromkeys((Elemwise, Cast, Identity), _Elemwise),
    DimShuffle: _DimShuffle,
    TensorType: _TensorType,
    Function: _Function,
    **dict.fromkeys((RandomStreams, MRG_RandomStreams), _RandomStreams),
}


def add_members() -> None:
    """What a class already has, it keeps."""
    for owner, members in _MEMBERS.items():
        for name, member in vars(members).items():
            if not hasattr(owner, name) and (name == "__setstate__" or not name.startswith("_")):
                setattr(owner, name, member)
