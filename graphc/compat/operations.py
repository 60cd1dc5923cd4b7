"""`Elemwise` and the other classes of operations that programs both test for and subclass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..autodiff.forward import HasTangents
from ..autodiff.reverse import derivative
from ..core import Apply, Grads, Op, TensorType, Variable, as_variable, blame
from ..core.op import Extents, ShapeGuards, Shapes
from ..core.ops import composite, views
from ..core.ops.reduction import sum_like
from ..core.ops.scalar import ADD
from ..core.public import Public, refuse_own_methods
from ..gradient import DisconnectedType
from ..runtime.extents import Shape
from ..tensor import nnet
from .classes import BuildsPrimitives, Recognises
from .scalars import ScalarOp


class Softmax(BuildsPrimitives):
    recognises = staticmethod(lambda op: type(op) is composite.Softmax)

    def _results(self, *inputs: Any, **named: Any) -> Variable:
        return nnet.softmax(*inputs, **named)


class LogSoftmax(BuildsPrimitives):
    recognises = staticmethod(lambda op: type(op) is composite.LogSoftmax)

    def _results(self, *inputs: Any, **named: Any) -> Variable:
        return nnet.logsoftmax(*inputs, **named)


class DimShuffle(BuildsPrimitives):
    recognises = staticmethod(lambda op: isinstance(op, views.DimShuffle))

    def __init__(self, input_broadcastable: Sequence[bool], new_order: Sequence[Any], inplace: bool = True):
        self.input_broadcastable, self.new_order = tuple(input_broadcastable), tuple(new_order)

    def _results(self, *inputs: Any, **named: Any) -> Variable:
        [x] = *inputs, *named.values()
        return as_variable(x).dimshuffle(self.new_order)


class Elemwise(composite.Composite, HasTangents, metaclass=Recognises):
    """An operation of `theano.scalar`, on tensors. A subclass may define its gradient, as an `Op` does."""

    recognises = staticmethod(lambda op: isinstance(op, Op) and hasattr(op, "scalar_op"))

    def __init__(
        self,
        scalar_op: ScalarOp,
        inplace_pattern: Any = None,
        name: str | None = None,
        nfunc_spec: Any = None,
        openmp: Any = None,
    ) -> None:
        if not isinstance(scalar_op, ScalarOp) or inplace_pattern:
            cause = "Elemwise takes only a ScalarOp, and none in place"
            raise NotImplementedError(blame(cause, "write it with T's functions, or as an Op"))
        self.scalar_op = scalar_op

    def __call__(self, *inputs: Any) -> Variable:
        result: Variable = self.scalar_op(*inputs)
        if type(self) is Elemwise:
            return result
        refuse_own_methods(self, ("perform", "c_code", "make_thunk"))
        if not result.owner or result.owner.op != getattr(self.scalar_op, "primitive", None):
            cause = f"{self.scalar_op} is not one operation in graphc, so Elemwise of it has no subclasses"
            raise NotImplementedError(blame(cause, "write it as an Op or an OpFromGraph"))
        return self.make_node(*result.owner.inputs).output

    def __setstate__(self, state: dict[str, Any]) -> None:
        from_theano = "inplace_pattern" in state and type(self) is Elemwise
        vars(self).update({"scalar_op": state["scalar_op"]} if from_theano else state)

    def types(self, *inputs: Variable) -> list[TensorType]:
        return self.scalar_op.primitive.types(*inputs)

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        if not hasattr(self, "connection_pattern"):
            return super().connected(node, output)
        return [k for k, reaches in enumerate(self.connection_pattern(node)) if reaches[output]]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        return ADD.shapes(node, shapes, sizes, guards)

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return self.scalar_op.primitive.compute(node, *values)

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        if hasattr(self, "L_op"):
            terms = self.L_op(node.inputs, node.outputs, grads)
        elif type(self).grad is not Op.grad:
            terms = self.grad(node.inputs, grads)
        else:
            return derivative(self.scalar_op.primitive.make_node(*node.inputs), grads, wanted)
        return [
            None if isinstance(term.type, DisconnectedType) else sum_like(term, x)
            for term, x in zip(terms, node.inputs, strict=True)
        ]

    def tangents(self, node: Apply, given: Grads) -> Grads | None:
        return self.R_op(list(node.inputs), list(given)) if hasattr(self, "R_op") else None

    def dissolve(self, node: Apply) -> Variable:
        result = self.scalar_op.primitive(*node.inputs)
        assert result.owner
        inner = result.owner.op
        return inner.dissolve(result.owner) if isinstance(inner, composite.Composite) else result


class ConvOp(metaclass=Public):
    """Only its rule for sizes. `T.nnet.conv.conv2d` convolves."""

    @staticmethod
    def getOutputShape(inshp: Any, kshp: Any, stride: Any = (1, 1), mode: str = "valid") -> tuple[Any, ...]:
        if mode not in ("valid", "full"):
            raise ValueError(blame(f"mode is {mode!r}", "use 'valid' or 'full'"))
        sign = 1 if mode == "full" else -1
        return tuple(
            None if None in (length, width, step) else (length + sign * (width - 1) - 1) // step + 1
            for length, width, step in zip(inshp, kshp, stride, strict=True)
        )
