"""A program that is only lines and data. Its judge works out what to expect, so any part may be cut out."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
from programs import shown

IMPORTS = "from fuzzing.props import *"


def templates(text):
    return [template.strip() for template in text.strip().replace("\n", ";").split(";")]


def words(text):
    return set(re.findall(r"[A-Za-z_]\w*", text))


@dataclass(frozen=True)
class Listing:
    seed: int
    dtype: str  # Of every input, and `floatX` too.
    lines: dict  # Expressions by name, each after those that it reads. The last is the result.
    calls: list  # For each, an array for every name that a line might read.
    cost: str = "(y * r).sum()"  # Of the result `y`.
    parts: frozenset = frozenset()  # Lines that mean nothing alone, and so become neither inputs nor results.
    is_nested: bool = False  # Whether a line may be cut down inside, and not just to one of its operands.
    options: dict = field(default_factory=dict)  # For its judge.

    @property
    def inputs(self):
        read = words(" ".join([*self.lines.values(), self.cost]))
        return [name for name in self.calls[0] if name in read and name not in self.lines]

    def with_lines(self, lines):
        """Give the listing with those of the lines that the last one needs."""
        needed = {list(lines)[-1]}
        for name in reversed(lines):
            needed |= words(lines[name]) if name in needed else set()
        return replace(self, lines={name: line for name, line in lines.items() if name in needed})

    def arguments(self, call):
        return [np.asarray(call[name], self.dtype) for name in self.inputs]

    @property
    def source(self):
        declared = [
            f"{name} = T.TensorType(graphc.config.floatX, (False,) * {self.calls[0][name].ndim})('{name}')"
            for name in self.inputs
        ]
        lines = [f"{name} = {expression}" for name, expression in self.lines.items()]
        ending = [f"y = {list(self.lines)[-1]}", f"cost = {self.cost}"]
        return "\n".join([IMPORTS, "chance = Chance()", *declared, *lines, *ending])

    def build(self, **given):
        """Run the lines under the current settings, and give their names. `inputs` lists the variables."""
        names = dict(given)
        exec(compile(self.source, f"<listing {self.seed}>", "exec"), names)
        return names | {"inputs": [names[name] for name in self.inputs]}

    def __str__(self):
        lines = [f"# Seed {self.seed}. floatX={self.dtype} {self.options or ''}", self.source]
        for k, call in enumerate(self.calls):
            given = zip(self.inputs, self.arguments(call), strict=True)
            lines.append(f"# Call {k}: " + ", ".join(f"{name} = {shown(array)}" for name, array in given))
        return "\n".join(lines)
