"""Shared variables: tensors whose value lasts from call to call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..runtime.device import Cell, DeviceArray, aligned_copy
from ..runtime.snapshots import assign, whole_copy
from . import bindings, dlpack
from .public import overridable
from .sites import blame
from .types import TensorType
from .values import as_numbers, check_gpu_array, convert, gpu_layout, is_on_gpu, refuse
from .variable import Variable

_last_shown: WeakKeyDictionary[Variable, Any] = WeakKeyDictionary()


class _Container:
    """Theano's view of a shared variable's storage."""

    def __init__(self, variable: SharedVariable) -> None:
        self._variable, self.type, self.name = variable, variable.type, variable.name

    value = data = property(
        lambda self: self._variable.get_value(borrow=True, return_internal_type=True),
        lambda self, value: self._variable.set_value(value, borrow=True),
    )

    @property
    def storage(self) -> tuple[Any]:
        """The value on the host. The latest is kept, since programs remember it by its `id`."""
        _last_shown[self._variable] = self._variable.get_value(borrow=True)
        return (_last_shown[self._variable],)


class SharedVariable(Variable):
    """A variable that holds a value. A function that reads it also applies its `default_update`, if any."""

    _has_gradient = False  # Set by `grad`, and kept in pickles. By it the ranks of a job know a weight.
    _in_function = False  # Set once a function uses it. Modules then leave its name alone.

    def __init__(
        self,
        type: TensorType,
        cell: Cell,
        name: str | None = None,
        strict: bool = False,
        allow_downcast: bool | None = None,
    ) -> None:
        super().__init__(type, name=name)
        self.cell = cell
        self.strict = strict
        self.allow_downcast = allow_downcast

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """Return a copy of the value, as a NumPy array.

        With `borrow` it may be the storage itself, which a later update may overwrite. With
        `return_internal_type` as well, it is the storage wherever that is: on a GPU, a device array.
        """
        stored = self.cell.slot[0]
        if isinstance(stored, np.ndarray):
            return stored if borrow else whole_copy(stored)
        return stored if borrow and return_internal_type else stored.to_host()

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Replace the value, with one of any shape. With `borrow`, the array may become the storage."""
        assign([self.cell], [self._storage_for(new_value, borrow)])

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Export the value by DLPack, in the host's memory, as `get_value(borrow=not copy)` gives it."""
        value = self.get_value(borrow=not copy)
        if not isinstance(value, np.ndarray):
            raise BufferError(blame(f"{self} is sparse, which DLPack cannot hold", "use its get_value()"))
        if copy is False and value is not self.cell.slot[0]:
            fix = "allow a copy, or use its get_value(borrow=True, return_internal_type=True)"
            raise BufferError(blame(f"{self} is on a GPU, and goes out by DLPack only as a copy", fix))
        return value.__dlpack__(**{name: given for name, given in options.items() if given is not None})

    container = overridable(_Container)

    def zero(self, borrow: bool = False) -> None:
        self.set_value(np.zeros(self.cell.shape, self.dtype), borrow=True)

    def _storage_for(self, value: Any, borrow: bool) -> np.ndarray | DeviceArray:
        what = "the value of " + ("a shared variable" if self.name is None else str(self.name))
        if is_on_gpu(value) and (gpu := bindings.configured_gpu()):
            check_gpu_array(value, self.type, what)
            return gpu.adopt(value, not borrow)
        array = convert(value, self.type, what, self.strict, self.allow_downcast)
        return array if borrow else aligned_copy(array)


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Sequence[bool] | None = None,
) -> SharedVariable:
    """Make a variable that holds `value`, and has its dtype and rank.

    Args:
        strict: `set_value` accepts only arrays of that very dtype.
        allow_downcast: `set_value` narrows whatever it is given to that dtype.
        borrow: Use the array itself as storage instead of a copy, so that updates may overwrite it.
        broadcastable: The axes that always have length 1, and broadcast. By default none does.
    """
    if hasattr(value, "tocsr"):
        if broadcastable is not None and any(broadcastable):
            refuse("a sparse matrix has no broadcastable axis", "leave broadcastable out")
        return bindings.sparse_shared(value, name, strict, allow_downcast)
    if is_on_gpu(value) and bindings.configured_gpu():
        dtype, shape = gpu_layout(value)
    else:
        value = as_numbers(value, "the value of a shared variable")
        dtype, shape = value.dtype, value.shape
    type = TensorType(dtype, [False] * len(shape) if broadcastable is None else broadcastable)
    variable = SharedVariable(type, Cell(np.empty(0)), name, strict, allow_downcast)
    variable.cell.slot[0] = variable._storage_for(value, borrow)
    return variable
