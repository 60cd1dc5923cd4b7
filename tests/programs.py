"""A generated program: its lines, the value of each at every call, and how closely back ends must agree."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

IMPORTS = """\
import numpy as np, graphc, graphc.tensor as T
from graphc.ifelse import ifelse
from graphc.tensor.signal.pool import pool_2d"""


class Call(NamedTuple):
    state: list  # What to set the shared variables to first.
    arguments: list


class Value(NamedTuple):
    expression: str | None  # None for an input or a shared variable.
    dtype: str
    pattern: tuple
    arrays: list  # One for each call.
    tolerance: float


def declaration(name, dtype, pattern, shared):
    if not shared:
        return f"{name} = T.TensorType('{dtype}', {pattern})('{name}')"
    value = f"np.zeros({(1,) * len(pattern)}, '{dtype}')"
    return f"{name} = graphc.shared({value}, '{name}', broadcastable={pattern})"


@dataclass(frozen=True)
class Program:
    seed: int
    values: dict  # By name, each after those that it reads.
    state: list  # The names of the shared variables.
    outputs: list
    updates: dict
    settings: dict = field(default_factory=dict)  # For compiled back ends.

    def operands(self, name):
        words = dict.fromkeys(re.findall(r"\w+", self.values[name].expression or ""))
        return [word for word in words if word in self.values]

    @property
    def inputs(self):
        return [name for name, value in self.values.items() if not (value.expression or name in self.state)]

    @property
    def results(self):
        """The names of what a call gives: each output, and then the new value of each shared variable."""
        return self.outputs + [self.updates.get(name, name) for name in self.state]

    @property
    def tolerances(self):
        return [self.values[name].tolerance for name in self.results]

    @property
    def calls(self):
        count = len(self.values[self.results[0]].arrays)
        return [
            Call(*([self.values[name].arrays[k] for name in names] for names in (self.state, self.inputs)))
            for k in range(count)
        ]

    @property
    def source(self):
        lines = [
            f"{name} = {expression}" if expression else declaration(name, dtype, pattern, name in self.state)
            for name, (expression, dtype, pattern, *_) in self.values.items()
        ]
        updates = ", ".join(f"({old}, {new})" for old, new in self.updates.items())
        lines += [
            f"state = [{', '.join(self.state)}]",
            f"inputs, outputs = [{', '.join(self.inputs)}], [{', '.join(self.outputs)}]",
            f"f = graphc.function(inputs, outputs, updates=[{updates}], on_unused_input='ignore')",
        ]
        return "\n".join([IMPORTS, *lines])

    def build(self):
        """Under the current settings. Gives the program's names."""
        names = {}
        exec(compile(self.source, f"<random graph {self.seed}>", "exec"), names)
        return names

    def run(self):
        names = self.build()
        return [make_call(names, call) for call in self.calls]

    def __str__(self):
        lines = [f"# Seed {self.seed}. {self.settings or ''}", self.source]
        for k, call in enumerate(self.calls):
            given = zip(self.inputs + self.state, call.arguments + call.state, strict=True)
            lines.append(f"# Call {k}: " + ", ".join(f"{name} = {shown(array)}" for name, array in given))
        return "\n".join(lines)


def make_call(names, call):
    for variable, value in zip(names["state"], call.state, strict=True):
        variable.set_value(value)
    return names["f"](*call.arguments) + [variable.get_value() for variable in names["state"]]


def shown(array):
    return np.asarray(array).tolist() if 0 < array.size <= 12 else f"<{' x '.join(map(str, array.shape))}>"
