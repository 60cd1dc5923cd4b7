"""Values as ONNX's messages: in order, named, and with equal nodes and constants merged."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import __version__
from .names import Names
from .values import Dims, OnnxGraph, OnnxNode, OnnxValue

# The oldest that has bitwise operators and a scatter with maxima, so that old engines read the model too.
OPSET, IR_VERSION = 18, 8


@dataclass
class Model:
    body: OnnxGraph
    title: str
    input_names: Sequence[object]
    output_names: Sequence[object]
    defaults: Mapping[OnnxValue, np.ndarray]


def element_type(dtype: Any) -> int:
    import onnx

    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _content(value: OnnxValue) -> Hashable:
    """Return a key that is equal for constants that can be one initialiser.

    Shared variables are kept apart.
    """
    data = value.data
    assert data is not None
    if value.source is None:
        return data.dtype, data.shape, data.tobytes()
    steps = tuple(stride for stride, length in zip(data.strides, data.shape, strict=True) if length > 1)
    return value.source, data.ctypes.data, data.shape, steps


class _Writer:
    def __init__(self, model: Model) -> None:
        import onnx

        self.helper = onnx.helper
        values = [value for body in model.body.with_inner() for value in body.values()]
        self.names = Names([*model.input_names, *model.output_names, *(value.name for value in values)])
        self.inputs = [self.names.take(name, "input") for name in model.input_names]
        self.outputs = [self.names.take(name, "output") for name in model.output_names]
        self.name_of = dict(zip((value for value, _ in model.body.inputs), self.inputs, strict=True))
        self.arrays = {self.name_of[value]: default for value, default in model.defaults.items()}
        # Of a shared variable's layouts, its own gets its name.
        constants = sorted(values, key=lambda value: value.source is not value)
        stored: dict[Hashable, str] = {}
        for value in constants:
            if value.data is not None:
                if (content := _content(value)) not in stored:
                    stored[content] = self.names.take(
                        value.name, "constant" if value.source is None else "shared"
                    )
                    self.arrays[stored[content]] = value.data
                self.name_of[value] = stored[content]

    def graph(
        self, body: OnnxGraph, title: str, outputs: Sequence[str], made: ChainMap[Hashable, list[str]]
    ) -> Any:
        """Write a graph.

        `made` has the outputs' names for each node so far, here and in the graphs around.
        """
        for value, _ in body.inputs:
            if value not in self.name_of:
                self.name_of[value] = self.names.take(None, "state")
        final = {value: name for (value, _), name in zip(body.outputs[::-1], outputs[::-1], strict=True)}
        nodes = [proto for node in body.nodes() for proto in self._node(node, final, made)]
        for (value, _), name in zip(body.outputs, outputs, strict=True):
            if self.name_of[value] != name:
                nodes.append(self.helper.make_node("Identity", [self.name_of[value]], [name], name))
        return self.helper.make_graph(
            nodes,
            title,
            [self._declared(self.name_of[value], value, dims) for value, dims in body.inputs],
            [self._declared(name, *output) for name, output in zip(outputs, body.outputs, strict=True)],
        )

    def _declared(self, name: str, value: OnnxValue, dims: Dims) -> Any:
        return self.helper.make_tensor_value_info(name, element_type(value.dtype), dims)

    def _node(
        self, node: OnnxNode, final: Mapping[OnnxValue, str], made: ChainMap[Hashable, list[str]]
    ) -> list[Any]:
        inputs = [self.name_of[value] for value in node.inputs]
        key = node if node.bodies else (node.op, *inputs, repr(node.attributes))
        protos = []
        if key not in made:
            attributes = {name: self._attribute(name, item, made) for name, item in node.attributes.items()}
            made[key] = [final.get(value) or self.names.take(value.name, node.op) for value in node.outputs]
            protos.append(self.helper.make_node(node.op, inputs, made[key], made[key][0], **attributes))
        self.name_of.update(zip(node.outputs, made[key], strict=True))
        return protos

    def _attribute(self, name: str, item: Any, made: ChainMap[Hashable, list[str]]) -> Any:
        if isinstance(item, OnnxGraph):
            outputs = [self.names.take(None, "result") for _ in item.outputs]
            return self.graph(item, name, outputs, made.new_child())
        return element_type(item) if isinstance(item, np.dtype) else item


def as_message(model: Model) -> tuple[Any, dict[str, np.ndarray]]:
    """Return a `ModelProto` without its initialisers, and their arrays by name."""
    writer = _Writer(model)
    message = writer.helper.make_model(
        writer.graph(model.body, model.title, writer.outputs, ChainMap()),
        opset_imports=[writer.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="graphc",
        producer_version=__version__,
    )
    return message, writer.arrays
