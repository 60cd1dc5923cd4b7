"""Loop-invariant code motion: moves work out of a loop, to before it or after it.

    h = tanh(dot(x[t], W) + dot(h, 2 * U))    2 * U once, and one product of all of x with W, before
    total = total + dot(h.T, g)               h and g are stacked, and one product after sums over time too

What data can make fail is moved only if the loop would have run it on that very data. Shape errors are
left to `pipeline.Optimised`.

A sum over all steps at once may round differently from one in the step. So no sum is computed in both ways:
the gradient of a maximum compares the two, and would find them unequal.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ..autodiff.batching import BATCH, batched
from ..core import Apply, Constant, Trait, Variable, leaves, rebuild, toposort
from ..core.control.bodies import downstream
from ..core.control.loops import Carry, Loop, Scan
from ..core.ops.contraction import Contract, contract
from ..core.ops.elemwise import divides_integers
from ..core.ops.gathering import Scatter
from ..core.ops.reduction import Reduce, reduce
from ..core.ops.scalar import ADD
from ..core.ops.views import Dim, DimShuffle, Rebroadcast, rebroadcast
from ..core.sites import on_behalf_of
from ..core.walk import variables_under, with_inputs

_WORTH_BATCHING = Trait.LOOKUP | Trait.REDUCES | Trait.PRODUCT


def _cannot_fail(node: Apply) -> bool:
    return node.has(Trait.NEVER_FAILS) and not divides_integers(node)


def outer_values(loop: Loop) -> dict[Variable, Variable]:
    """Give each of the step's variables that needs no carry, as computed outside: once, or for all steps."""
    outer = loop.constants | {x: x for x in leaves(loop.results) if isinstance(x, Constant)}
    if loop.stop is None and loop.batches:  # With a stop, most of the rows may never be reached.
        outer |= loop.sequences
    for node in toposort(loop.results):
        if not all(x in outer for x in node.inputs):
            continue
        inputs = [outer[x] for x in node.inputs]
        with on_behalf_of(node.site):
            if all(new.ndim == old.ndim for new, old in zip(inputs, node.inputs, strict=True)):
                if _cannot_fail(node):
                    outer[node.output] = with_inputs(node, inputs).output
            elif isinstance(node.op, Dim):
                outer[node.output] = Dim(node.op.axis + 1)(inputs[0])
            elif (rows := batched(node, inputs)) is not None:
                outer[node.output] = rows
    return outer


def _move_before(loop: Loop) -> Loop:
    """Hoist work out of a loop.

    Invariants become constants. Sums, lookups and outputs of sequences alone become sequences.
    """
    loop = replace(loop, sequences=dict(loop.sequences), constants=dict(loop.constants))
    stacked, moved = set(loop.stacked), {}
    for x, outer in outer_values(loop).items():
        is_timed = outer.ndim > x.ndim
        if x.owner and (not is_timed or x in stacked or x.owner.has(_WORTH_BATCHING)):
            moved[x] = x.type(x.name)
            (loop.sequences if is_timed else loop.constants)[moved[x]] = outer
    return loop.substituted(moved)


def _additions(carry: Carry, readers: Counter[Variable], results: list[Variable]) -> list[tuple[Apply, int]]:
    """If the step only adds to a carry, return each node that does, in order, and which input
    is the total.
    """
    if readers[carry.inner] != 1 or readers[carry.following] != 1:
        return []
    totals, x, links = downstream([carry.inner], results), carry.following, []
    while x is not carry.inner:
        node = x.owner
        if node is None or readers[x] != 1 or x.type != carry.inner.type:
            return []
        places = [k for k, source in enumerate(node.inputs) if source in totals]
        if not (len(places) == 1 if node.op is ADD else node.op == Scatter(0, True) and places == [0]):
            return []
        links.append((node, places[0]))
        x = node.inputs[places[0]]
    return links[::-1]


def _under_linear_steps(term: Variable) -> tuple[list[Apply], Variable]:
    """Return the sums and views that end a term, outermost first, and what they are applied to."""
    steps = []
    while (node := term.owner) and (
        isinstance(node.op, DimShuffle | Rebroadcast)
        or (isinstance(node.op, Reduce) and node.op.kind == "sum")
    ):
        steps.append(node)
        term = node.inputs[0]
    return steps, term


class _Sinking:
    """Decides which additions to carries, and which outputs, are cheaper to compute after the loop."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        readers = Counter(x for node in toposort(loop.results) for x in node.inputs) + Counter(loop.results)
        self.links = {carry.inner: _additions(carry, readers, loop.results) for carry in loop.carries}
        self.recurrent = set(variables_under(c.following for c in loop.carries if not self.links[c.inner]))
        self.varying = downstream([*self.links, *loop.sequences], loop.results)
        stacks = Counter(loop.stacked)
        self.late_outputs = {x for x in stacks if readers[x] == stacks[x] and self._is_late_product(x)}
        self.stacked = dict.fromkeys(x for x in loop.stacked if x not in self.late_outputs)
        self.late: set[Apply] = set()
        for x in loop.stacked:
            self._stack(x.owner.inputs if x.owner and x in self.late_outputs else [])
        for node, total in self._all_links():
            if operands := self._costly_operands(node, total):
                self.late.add(node)
                self._stack(operands)
        for node, total in self._all_links():  # A bias's gradient is a sum of what is stacked by now.
            if node.op is ADD and _under_linear_steps(node.inputs[1 - total])[1] in self.stacked:
                self.late.add(node)

    def _all_links(self) -> Iterator[tuple[Apply, int]]:
        return (link for links in self.links.values() for link in links)

    def _stack(self, operands: list[Variable]) -> None:
        self.stacked.update({x: None for x in operands if x in self.varying})

    def _is_late_product(self, x: Variable) -> bool:
        if x.owner is None or not isinstance(x.owner.op, Contract):
            return False
        fixed = [k for k in x.owner.inputs if k in self.loop.constants or isinstance(k, Constant)]
        return len(fixed) == 1 and not self.varying.isdisjoint(x.owner.inputs)

    def _costly_operands(self, node: Apply, total: int) -> list[Variable]:
        """Return the operands of a scatter, or of a product that makes a matrix, if all change from step to
        step.
        """
        operands = node.inputs[1:]
        if node.op is ADD:
            _, term = _under_linear_steps(node.inputs[1 - total])
            is_product = term.owner and isinstance(term.owner.op, Contract) and term.ndim > 1
            operands = term.owner.inputs if term.owner and is_product and term not in self.recurrent else []
        return operands if self.varying.issuperset(operands) else []

    def remaining(self, carry: Carry) -> Variable:
        """Return the carry's next value, without the additions that wait."""
        total = carry.inner
        for node, place in self.links[carry.inner]:
            if node not in self.late:
                total = with_inputs(node, [*node.inputs[:place], total, *node.inputs[place + 1 :]]).output
        return total if self.links[carry.inner] else carry.following

    def completed(self, carry: Carry, total: Variable, rows: Callable[[Variable], Variable]) -> Variable:
        for node, place in self.links[carry.inner]:
            if node in self.late:
                with on_behalf_of(node.site):
                    if node.op is ADD:
                        total = total + self._summed(node.inputs[1 - place], rows)
                    else:
                        total = node.op(total, *map(rows, node.inputs[1:]))
        return rebroadcast(total, carry.inner.broadcastable)

    def _summed(self, term: Variable, rows: Callable[[Variable], Variable]) -> Variable:
        steps, x = _under_linear_steps(term)
        if x in self.stacked:
            total = reduce("sum", rows(x), [0])
        else:
            assert x.owner and isinstance(x.owner.op, Contract)
            op, (a, b) = x.owner.op, map(rows, x.owner.inputs)
            total = contract(a, (BATCH, *op.left), b, (BATCH, *op.right), op.result, op.precision)
        for node in reversed(steps):
            total = with_inputs(node, [rebroadcast(total, node.inputs[0].broadcastable)]).output
        return total


def _build_with_sunk_work(loop: Loop) -> list[Variable]:
    """Return the loop's outputs, with the products that no later step needs made once, after it."""
    if loop.stop is not None or not loop.batches:
        return loop.without_unused_inputs().build().all
    sinking = _Sinking(loop)
    carries = [carry._replace(following=sinking.remaining(carry)) for carry in loop.carries]
    carries = [c for c in carries if not (sinking.links[c.inner] and c.following is c.inner)]
    outer = outer_values(loop)  # What follows from the sequences alone is not worth a kernel in each step.
    timed = [x for x in sinking.stacked if x in outer and outer[x].ndim > x.ndim]
    known = {x: rebroadcast(outer[x], (False, *x.broadcastable)) for x in timed}
    stacked = [x for x in sinking.stacked if x not in known]
    built = replace(loop, carries=carries, stacked=stacked).without_unused_inputs().build()

    def rows(x: Variable) -> Variable:
        return known[x] if x in known else built.stacks[x]

    def output(x: Variable) -> Variable | None:
        if x.owner is None or x not in sinking.late_outputs:
            return rows(x)
        operands = [rows(k) if k in sinking.varying else loop.constants.get(k, k) for k in x.owner.inputs]
        with on_behalf_of(x.owner.site):
            return batched(x.owner, operands)

    finals = [sinking.completed(c, built.finals.get(c.inner, c.initial), rows) for c in loop.carries]
    return finals + [rebroadcast(output(x), (False, *x.broadcastable)) for x in loop.stacked]


def stacked_by_motion(loop: Loop) -> set[Variable]:
    """Give the step's values that moving work would keep for all steps at once."""
    if loop.stop is not None or not loop.batches:
        return set()
    timed = {x for x, outer in outer_values(loop).items() if outer.ndim > x.ndim}
    hoisted = {x for x in timed if x.owner and x.owner.has(_WORTH_BATCHING)}
    return hoisted | (_Sinking(loop).stacked.keys() - set(loop.stacked))


def move_work_out_of_loops(outputs: Sequence[Variable]) -> list[Variable]:
    """Hoist what needs no carry to before each loop, and sink what no later step needs to after it."""

    def change(node: Apply) -> Sequence[Variable]:
        return (
            _build_with_sunk_work(_move_before(Loop.of(node))) if isinstance(node.op, Scan) else node.outputs
        )

    return rebuild(outputs, change=change)
