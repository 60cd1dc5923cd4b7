"""`theano.typed_list`: symbolic lists of tensors of one type and any shapes. They run in Python.

Compiled code carries a list as one array. Its bytes are int64 for the count and for each item's shape, and
then the items, each padded to a multiple of eight bytes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..core import Apply, Constant, TensorType, Variable, as_variable, blame, refuse
from ..core.encoded import EncodedType
from ..core.ops.views import as_size
from ..core.substitution import as_stand_in
from ..core.values import convert
from ..extending import Op


@dataclass(frozen=True, init=False, repr=False)
class TypedListType(EncodedType):
    """The type of a list of `ttype`. `depth` nests it that many times more."""

    ttype: TensorType

    def __init__(self, ttype: TensorType, depth: int = 0) -> None:
        if depth < 0:
            raise ValueError(blame(f"depth is {depth}", "give 0 or more"))
        if not isinstance(ttype, TensorType):
            refuse(f"a list cannot hold {ttype!r}", "give a type, such as T.dmatrix")
        vars(self)["ttype"] = TypedListType(ttype, depth - 1) if depth else ttype
        # A copy of booleans need not keep their bytes.
        super().__init__("uint8" if ttype.dtype == "bool" else ttype.dtype, [False] * (self.ttype.ndim + 1))

    def __call__(self, name: str | None = None) -> Variable:
        return TypedListVariable(self, name=name)

    def __repr__(self) -> str:
        return f"TypedList <{self.ttype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return TypedListType, (self.ttype,)

    @property
    def holds_pickles(self) -> bool:
        return isinstance(self.ttype, EncodedType) and self.ttype.holds_pickles

    def get_depth(self) -> int:
        return self.ttype.get_depth() + 1 if isinstance(self.ttype, TypedListType) else 0

    def encode(
        self, value: Any, what: str, strict: bool = False, allow_downcast: bool | None = None
    ) -> np.ndarray:
        if not isinstance(value, list if strict else list | tuple | np.ndarray):
            refuse(f"{what} is a {type(value).__name__}", "pass a list")
        items = [convert(x, self.ttype, f"an item of {what}", strict, allow_downcast) for x in value]
        header = np.array([len(items), *(length for x in items for length in x.shape)], "int64")
        data = b"".join(x.tobytes() + bytes(-x.nbytes % 8) for x in (header, *items))
        return np.frombuffer(data, self.dtype).reshape(*[1] * self.ttype.ndim, -1).copy()

    def decode(self, array: np.ndarray) -> Any:
        data, rank = bytearray(array.tobytes()), self.ttype.ndim
        count = int(np.frombuffer(data, "int64", 1)[0])
        items, start = [], 8 * (1 + count * rank)
        for shape in np.frombuffer(data, "int64", count * rank, 8).reshape(count, rank):
            item = np.frombuffer(data, self.ttype.dtype, math.prod(shape), start).reshape(shape)
            items.append(self.ttype.decode(item) if isinstance(self.ttype, EncodedType) else item)
            start += item.nbytes + -item.nbytes % 8
        return items

    def filter(self, data: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        return self.decode(super().filter(data, strict, allow_downcast))

    def values_eq(self, a: Any, b: Any) -> bool:  # type: ignore[override]
        return len(a) == len(b) and all(map(self.ttype.values_eq, a, b))

    def constant(self, value: Any, what: str) -> Variable:
        return TypedListConstant(self, value)

    def _no_tensor(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("a typed list is not a tensor", "take an item with x[k], or its length with typed_list.length")

    lengths = as_tensor = zeros = _no_tensor


def _type_of(x: Any) -> TypedListType:
    if not isinstance(getattr(x, "type", None), TypedListType):
        refuse(f"{x!r} is not a typed list", "make one with typed_list.make_list")
    result: TypedListType = x.type
    return result


def _as(type: TensorType, value: Any) -> Variable:
    if (x := as_stand_in(value, type(), "an item")).type != type:
        refuse(f"{x} is {x.type}, but the list needs {type}", "convert it, as T.cast does")
    return x


class ListOp(Op):
    """A method of Python's list. `make_node` takes the list, and then that method's arguments."""

    __props__ = ()

    def __init__(self, inplace: bool = False) -> None:
        pass

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = self.result(node, *inputs)

    def result(self, node: Apply, *values: Any) -> Any:
        raise NotImplementedError

    def _matches(self, node: Apply, items: list[Any], item: Any) -> list[bool]:
        return [_type_of(node.inputs[0]).ttype.values_eq(x, item) for x in items]


class MakeList(ListOp):
    def make_node(self, *inputs: Any) -> Apply:
        items = list(map(as_variable, *inputs))
        return Apply(self, [_as(items[0].type, x) for x in items], [TypedListType(items[0].type)()])

    def result(self, node: Apply, *values: Any) -> Any:
        return list(values)


class GetItem(ListOp):
    def make_node(self, *inputs: Any) -> Apply:
        x, index = inputs
        if not isinstance(index, slice):
            return Apply(self, [x, as_size(index)], [_type_of(x).ttype()])
        bounds = (index.start, index.stop, index.step)
        given = Constant(np.array([bound is not None for bound in bounds]))
        return Apply(self, [x, given, *(as_size(0 if b is None else b) for b in bounds)], [_type_of(x)()])

    def result(self, node: Apply, *values: Any) -> Any:
        items, first, *bounds = values
        if not bounds:
            return items[first]
        return items[slice(*(bound if given else None for given, bound in zip(first, bounds, strict=True)))]


class Append(ListOp):
    def make_node(self, *inputs: Any) -> Apply:
        x, item = inputs
        return Apply(self, [x, _as(_type_of(x).ttype, item)], [x.type()])

    def result(self, node: Apply, *values: Any) -> Any:
        return [*values[0], values[1]]


class Remove(Append):
    def result(self, node: Apply, *values: Any) -> Any:
        first = [*self._matches(node, *values), True].index(True)
        return values[0][:first] + values[0][first + 1 :]


class Extend(ListOp):
    def make_node(self, *inputs: Any) -> Apply:
        x, more = inputs
        return Apply(self, [x, _as(_type_of(x), more)], [x.type()])

    def result(self, node: Apply, *values: Any) -> Any:
        return values[0] + values[1]


class Insert(ListOp):
    def make_node(self, *inputs: Any) -> Apply:
        x, index, item = inputs
        return Apply(self, [x, as_size(index), _as(_type_of(x).ttype, item)], [x.type()])

    def result(self, node: Apply, *values: Any) -> Any:
        items, index, item = values
        return [*items[:index], item, *items[index:]]


class Reverse(ListOp):
    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [_type_of(*inputs)()])

    def result(self, node: Apply, *values: Any) -> Any:
        return values[0][::-1]


class Count(ListOp):
    """As in Theano, this and `Index` give a float."""

    def make_node(self, *inputs: Any) -> Apply:
        x, item = inputs
        return Apply(self, [x, _as(_type_of(x).ttype, item)], [TensorType(None, ())()])

    def result(self, node: Apply, *values: Any) -> Any:
        return np.array(sum(self._matches(node, *values)), node.output.dtype)


class Index(Count):
    def result(self, node: Apply, *values: Any) -> Any:
        if True not in (matches := self._matches(node, *values)):
            raise ValueError("the item is not in the list")
        return np.array(matches.index(True), node.output.dtype)


class Length(ListOp):
    def make_node(self, *inputs: Any) -> Apply:
        _type_of(*inputs)
        return Apply(self, inputs, [TensorType("int64", ())()])

    def result(self, node: Apply, *values: Any) -> Any:
        return np.int64(len(values[0]))


make_list, getitem, append, remove, extend = MakeList(), GetItem(), Append(), Remove(), Extend()
insert, reverse, count, index_, length = Insert(), Reverse(), Count(), Index(), Length()


def _method(op: ListOp) -> Any:
    return lambda *inputs: op(*inputs)


class TypedListVariable(Variable):
    """Each method gives a new list, or a number."""

    __getitem__, __len__, ind = map(_method, (getitem, length, index_))
    append, extend, insert = map(_method, (append, extend, insert))
    remove, reverse, count = map(_method, (remove, reverse, count))
    ttype = property(lambda self: self.type.ttype)


class TypedListConstant(TypedListVariable, Constant):
    def __init__(self, type: TypedListType, data: Any, name: str | None = None) -> None:
        Constant.__init__(self, type.encode(data, "a constant list"), name)
        self.type = type
