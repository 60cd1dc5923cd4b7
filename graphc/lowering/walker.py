"""Lowers a graph node by node. Each primitive has a rule, which returns a formula for each output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from ..codegen.ir.expressions import Buffer, const
from ..codegen.ir.origins import Origin, join_sites
from ..core.control.bodies import data_inputs
from ..core.op import Op, ShapeGuards
from ..core.shapes import Inferred
from ..core.variable import Apply, Constant, Variable
from ..core.walk import toposort
from ..runtime.extents import Shape
from ..runtime.target import Target
from .builder import Builder
from .formulas import Formula
from .layouts import Layout, result_layout

if TYPE_CHECKING:
    from .buckets import Place
    from .slices import Canvas

_MAX_CALLS, _MAX_LOADS = 40, 12  # In one formula, so that a kernel stays quick to compile.

Rule: TypeAlias = Callable[["Lowering", Apply], "Formula | Sequence[Formula]"]


class Lowering(Builder):
    def __init__(
        self, rules: Mapping[type[Op], Rule], guards: ShapeGuards, target: Target, known: Inferred
    ) -> None:
        super().__init__(guards, target)
        self.rules = rules
        self.known = known
        self.formulas: dict[Variable, Formula] = {}
        self.layouts: dict[Variable, Layout] = {}
        self.readers: Counter[Variable] = Counter()
        self.first_reader: dict[Variable, Apply] = {}
        # Variables that own their buffer, with what is known of its contents.
        self.amendable: dict[Variable, Canvas | None] = {}
        # The places of means over ranks, which are computed first, in this order.
        self.places: dict[Variable, Place] = {}

    def shape(self, variable: Variable) -> Shape:
        return self.known.shapes[variable]

    def __getitem__(self, variable: Variable) -> Formula:
        if isinstance(variable, Constant) and variable not in self.formulas:
            data = variable.data
            if data.size == 1:
                self.formulas[variable] = Formula(data.shape, const(data, variable.dtype))
            else:
                buffer = Buffer(variable.dtype, data.size, variable.site, data)
                self.formulas[variable] = Formula.stored(buffer, data.shape)
        return self.formulas[variable]

    def run(self, inputs: Mapping[Variable, Formula], outputs: Sequence[Variable]) -> list[Formula]:
        """Lower the nodes behind `outputs`, skipping those that matter only for their shapes."""
        self.formulas.update(inputs)
        self.readers.update(outputs)
        live = []
        for node in reversed(toposort([*self.places, *outputs], inputs)):
            if read := [output.index for output in node.outputs if output in self.readers]:
                live.append(node)
                self.readers.update(sources := set(data_inputs(node, read)))
                self.first_reader.update(dict.fromkeys(sources, node))
        for node in reversed(live):
            self.site = node.site and Origin.of(node.site, {node: self.shape(node.outputs[0])})
            if layout := result_layout(node, self.layouts):
                self.layouts[node.outputs[0]] = layout
            rule = next(self.rules[kind] for kind in type(node.op).__mro__ if kind in self.rules)
            results = rule(self, node)
            formulas = [results] if isinstance(results, Formula) else results
            for output, formula in zip(node.outputs, formulas, strict=True):
                self.formulas[output] = self._kept(formula, output)
        return [self[output] for output in outputs]

    def _kept(self, formula: Formula, variable: Variable) -> Formula:
        """Inline a formula that has one reader, and store the others, which fusion may yet join."""
        shape = self.shape(variable)
        if 0 in shape:
            self.amendable.pop(variable, None)
            return Formula(shape, const(0, variable.dtype))
        formula = formula.placed(shape, range(len(shape)))
        if formula.is_strided or formula.only_widens:
            return formula
        formula = replace(formula, sites=join_sites(formula.sites, [self.site]))
        if len(formula.calls) > _MAX_CALLS or len(formula.loads) > _MAX_LOADS:
            return self.settled(formula)
        return self.reusable(formula) if self.readers[variable] > 1 else formula

    def spread(self, variable: Variable, shape: Shape) -> Formula:
        """Repeat an operand along its broadcastable axes, to a shape of its own rank."""
        formula = self[variable]
        if any(have == 1 and want != 1 for have, want in zip(formula.shape, shape, strict=True)):
            formula = self.formulas[variable] = self.reusable(formula)
        return formula.placed(shape, range(len(shape)))
