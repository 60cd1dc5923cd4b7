"""Gives each unstable variable of a graph its stable form, and changes nothing in the graph itself.

`givens` may replace any variable after `grad` has run. So a form reads the user's own variables, and a walk
reaches it by a detour: an identity from the form to the variable that it stands for.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from ..core import FLOATS, Apply, Variable, leaves, toposort
from ..core.constants import scalar_value
from ..core.control.bodies import nodes_within
from ..core.control.branches import IfElse
from ..core.control.inlining import Inlined
from ..core.control.loops import Loop, Scan
from ..core.op import HasSignAndLog
from ..core.ops import scalar
from ..core.ops.composite import Softmax
from ..core.ops.contraction import Contract
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.joining import Concatenate
from ..core.ops.markers import Identity
from ..core.ops.reduction import Reduce, restoring_order
from ..core.ops.views import DimShuffle, rebroadcast
from ..core.rewriting import note_applied
from ..core.sites import on_behalf_of
from ..core.walk import with_inputs
from .exponentials import EXPONENTIALS, UNDER_LOG
from .reading import Reader
from .rules import RULES, Rule, mask_other_factor

_ARITHMETIC = {
    *(scalar.ADD, scalar.SUB, scalar.MUL, scalar.DIV, scalar.NEG),
    *(scalar.ABS, scalar.SQRT, scalar.POW, scalar.SELECT, scalar.MASKING_MUL),
}


class StableForms(Reader):
    """The forms of the variables under some outputs. The walk ends at `stop`, and no form skips an `opaque`.

    In the step of a `loop`, `around` has the forms of the graph outside it.
    """

    def __init__(
        self,
        outputs: Iterable[Variable],
        stop: Container[Variable] = (),
        opaque: Container[Variable] = (),
        values_only: bool = False,
        loop: Loop | None = None,
        around: StableForms | None = None,
    ) -> None:
        super().__init__(opaque, values_only)
        self.loop, self.around = loop, around
        self.detours: dict[Variable, Apply] = {}
        self.skipped: set[Variable] = set()  # Some form may reach past these, so they miss its gradient.
        # Supersets of what the rules can take apart, which spare them a search at every node.
        self.exponential: set[Variable] = set()
        self.under_log: set[Variable] = set()
        self.masked: set[Variable] = set()
        self._seen: set[Variable] = set()
        self._bodies: dict[Apply, StableForms] = {}
        if loop and around:
            given = loop.sequences | loop.constants
            self.exponential.update(x for x in given if given[x] in around.exponential)
            self.under_log.update(x for x in given if given[x] in around.under_log)
        self._read(toposort(outputs, stop))

    def _read(self, nodes: Sequence[Apply]) -> None:
        for node in nodes:
            self._classify(node)
            with on_behalf_of(node.site):
                for x, form in zip(node.outputs, self._forms_of(node), strict=False):
                    self._add_form(x, rebroadcast(form, x.broadcastable))

    def _forms_of(self, node: Apply) -> Sequence[Variable]:
        if isinstance(node.op, Inlined) and node.op.is_transparent:
            results = node.op.inlined(node)
            self._read(toposort(results, set(node.inputs)))
            return results
        if isinstance(node.op, Scan):
            return self._loop_with_logarithms(node)
        if not isinstance(node.op, Elemwise) or node.op not in RULES or node.output.dtype not in FLOATS:
            return []
        found = (self._applied_rule(rule, node) for rule in RULES[node.op])
        form = next((form for form in found if form is not None), None)
        if (mask := self._applied_rule(mask_other_factor, node)) is not None:
            form = self.noted(scalar.SELECT(mask, node.op(*node.inputs) if form is None else form, 0))
        return [] if form is None else [form]

    def _applied_rule(self, rule: Rule, node: Apply) -> Variable | None:
        self.looked = []
        if (found := rule(self, node)) is None:
            return None
        note_applied(rule, node)
        self.skipped.update(x for x in self.looked if x is not node.output)
        return self.noted(found)

    def _loop_with_logarithms(self, node: Apply) -> Sequence[Variable]:
        """Rebuild a loop whose step takes the logarithm of an exponential that was made outside it."""
        if self.under_log.isdisjoint(node.inputs):
            return []
        if not any(inner.op is scalar.LOG or inner.op is scalar.LOG1P for inner in nodes_within([node])):
            return []
        self.looked = []
        body = self.body_of(node)
        assert body.loop and isinstance(node.op, Scan)
        results = body.applied(body.loop.results)
        added = {*body.loop.sequences, *body.loop.constants}.difference(node.op.inputs)
        if added.isdisjoint(leaves(results)):
            return []
        self.skipped.update(self.looked)
        return [self.noted(x) for x in body.loop.with_results(results).build().all]

    def body_of(self, node: Apply) -> StableForms:
        if node not in self._bodies:
            loop = Loop.of(node)
            self._bodies[node] = StableForms(loop.results, (), (), self.values_only, loop, self)
        return self._bodies[node]

    def _add_form(self, x: Variable, form: Variable) -> None:
        self.forms[x] = self.noted(form)
        self.detours[x] = Identity().make_node(form)
        self.detours[x].outputs = [x]
        for kind in (self.exponential, self.under_log, self.masked):
            (kind.add if form in kind else kind.discard)(x)

    def noted(self, x: Variable) -> Variable:
        """Make a new variable known to the rules. No form is sought for it."""
        for node in toposort([x], self._seen):
            self._classify(node)
        return x

    def _classify(self, node: Apply) -> None:
        self._seen.update(node.inputs, node.outputs)
        op, is_move = node.op, self.is_move(node)
        scalar_op = op if isinstance(op, Elemwise) else None
        is_fold = isinstance(op, Reduce) and op.kind in ("sum", "prod")
        passes_on = is_move or is_fold or scalar_op in _ARITHMETIC or isinstance(op, Concatenate | IfElse)
        is_source = isinstance(op, Scan) or scalar_op in EXPONENTIALS
        if scalar_op is scalar.POW:
            is_source = scalar_value(node.inputs[0]) is not None
        carriers = node.inputs if passes_on or isinstance(op, Contract) else []
        if scalar_op in (scalar.MUL, scalar.DIV) and not all(node.output.broadcastable):
            # A scalar gain, such as Adam's 1 - beta ** t, is not worth an exponential for each element.
            carriers = [x for x in carriers if not all(x.broadcastable)]
        if is_source or not self.exponential.isdisjoint(carriers):
            self.exponential.update(node.outputs)
            self.under_log.update(node.outputs)
        elif (
            scalar_op in UNDER_LOG
            or isinstance(op, Softmax | HasSignAndLog)
            or (isinstance(op, Reduce) and op.kind == "prod")
            or (passes_on and not self.under_log.isdisjoint(node.inputs))
        ):
            self.under_log.update(node.outputs)
        if self._is_masked(node, is_move):
            self.masked.add(node.output)

    def _is_masked(self, node: Apply, is_move: bool) -> bool:
        if node.op is scalar.SELECT:
            return 0 in map(scalar_value, node.inputs[1:])
        if node.op is scalar.MUL:
            return not self.masked.isdisjoint(node.inputs)
        keeps_zeros = is_move or node.op is scalar.NEG or node.op is scalar.DIV or isinstance(node.op, Cast)
        return keeps_zeros and node.inputs[0] in self.masked

    def unshifted(self, x: Variable, axes: tuple[int, ...]) -> Variable:
        """Give the z of `z - z.max(axes, keepdims=True)`, or else x itself."""
        match self.open(x).owner:
            case Apply(scalar.SUB, [z, Variable(Apply(DimShuffle(order), [top])) as shift]):
                if order == restoring_order(x.ndim, axes):
                    match self.open(shift).owner and self.open(top).owner:
                        case Apply(Reduce("max" | "top", found), [y]) if found == axes and self.same(y, z):
                            return z
        return x

    def applied(self, outputs: Sequence[Variable]) -> list[Variable]:
        """Give the outputs with each form in the place of its variable."""
        new: dict[Variable, Variable] = {}
        for node in toposort(outputs, detours=self.detours):
            inputs = [new.get(x, x) for x in node.inputs]
            is_detour = self.detours.get(node.outputs[0]) is node
            new.update(
                zip(node.outputs, inputs if is_detour else with_inputs(node, inputs).outputs, strict=True)
            )
        return [new.get(x, x) for x in outputs]


def stabilize(outputs: Sequence[Variable]) -> list[Variable]:
    """Replace formulas that overflow or cancel. It changes results, so the interpreter gets it too."""
    return StableForms(outputs, values_only=True).applied(outputs)
