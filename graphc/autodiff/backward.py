"""Reverse mode (backpropagation): the walk from a graph's outputs back to its inputs."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ..core import FLOATS, Apply, Constant, SharedVariable, Variable, is_encoded, leaves, toposort
from ..core.control.bodies import downstream
from ..core.control.branches import IfElse, Path, any_of, common_path, side_of, zero_elsewhere
from ..core.control.loops import Scan
from ..core.encoded import as_tensor
from ..core.ops.markers import Identity
from ..core.ops.views import rebroadcast, zeros_like
from ..core.sites import on_behalf_of
from ..core.types import dtype_name
from ..errors import NullTypeGradError
from ..stability import StableForms
from .draws import draw_error, draw_in
from .flow import Flow, through
from .loops import through_loop
from .masks import unused
from .placeholders import NullType


def zero_gradient(x: Variable) -> Variable:
    dtype = x.dtype if x.dtype in FLOATS else dtype_name(None)
    return x.zeros_like(dtype) if is_encoded(x) else zeros_like(x, dtype)


def _widened(flow: Flow, x: Variable, path: Path, outer: Path) -> Flow:
    """A flow inside a branch, as one that holds in the branches around it too."""
    if path == outer:
        return flow
    turns, mask = path[len(outer) :], flow.mask
    mask = mask and mask.moved(zero_elsewhere(mask.used, unused(x, mask.axes), turns))
    return Flow(zero_elsewhere(flow.value, x, turns), mask)


def _add(parts: dict[Path, Flow], path: Path, flow: Flow) -> None:
    parts[path] = parts[path].plus(flow) if path in parts else flow


def _in_dtype_of(flow: Flow, output: Variable) -> Flow:
    """Narrow the float64 gradient of a float32 result, so that a float64 cost widens no earlier layer."""
    if (flow.value.dtype, output.dtype) != ("float64", "float32"):
        return flow
    return Flow(flow.value.astype(output.dtype), flow.mask)


class Backward:
    """One backward walk. `seeds` add to what flows into their variables, and `known` ones replace it.

    Nothing flows on from a variable in `constant`, though it has a gradient of its own. Inside a branch of an
    `ifelse` a flow holds only where the branch is taken, and `paths` says which that is.

    The walk goes through stable forms, but through none that would skip an `observed` variable. In a loop's
    step, `changing` holds what differs from step to step.
    """

    def __init__(
        self,
        seeds: Iterable[tuple[Variable, Variable | Flow]],
        wrt: Iterable[Variable],
        constant: Iterable[Variable] = (),
        known: Mapping[Variable, Variable] | None = None,
        observed: Iterable[Variable] = (),
        changing: Container[Variable] | None = None,
    ) -> None:
        self.changing = changing
        self.seeds, self.wrt = list(seeds), set(wrt)
        self.constant = set(constant)
        self.known = dict(known or {})
        self.flows = {variable: Flow(g) for variable, g in self.known.items()}
        self.paths: dict[Variable, Path] = {}
        self._arrivals: dict[Variable, dict[Path, Flow]] = {}  # Not yet in `flows`: a sum for each branch.
        self.undefined: dict[Variable, NullTypeGradError] = {}
        for variable, g in self.seeds:
            self._receive(variable, g if isinstance(g, Flow) else Flow(g))
            self._gather(variable)
        self.reached = set(self.flows)  # Connected to a seed, if only by a gradient of zero.
        self.felt = set(self.flows)  # Likewise, but by a path that no `zero_grad` cuts.
        self.varying = set(self.wrt)  # Connected to one of `wrt`.

        opaque = {*self.constant, *self.known, *observed}
        forms = StableForms(self.flows, self.constant, opaque)
        self.skipped = {x for x in forms.skipped - opaque if x.owner or isinstance(x, Constant)}
        nodes = toposort(self.flows, self.constant, forms.detours)
        for node in nodes:
            for index, output in enumerate(node.outputs):
                sources = (node.inputs[k] for k in node.op.connected(node, index))
                if output not in self.constant and not self.varying.isdisjoint(sources):
                    self.varying.add(output)
        for node in reversed(nodes):
            with on_behalf_of(node.site):
                self._visit(node)

    def gradient(self, x: Variable) -> Variable | None:
        """None if no seed depends on the values of x."""
        flow = self.flow(x)
        return None if flow is None else flow.value

    def flow(self, x: Variable) -> Flow | None:
        """Give the gradient with its mask."""
        # Such a variable has a walk of its own, as for the p of `log(p)`, so that the others stay stable.
        if x in self.skipped:
            return Backward(self.seeds, [x], self.constant, self.known, [x], self.changing).flow(x)
        if x in self.undefined:
            raise self.undefined[x]
        self._gather(x)
        if x in self.flows:
            return _widened(self.flows[x], x, self.paths.get(x, ()), ())
        return Flow(zero_gradient(x)) if x in self.reached else None

    @cached_property
    def _from_data(self) -> set[Variable]:
        """What may have gaps, unlike that which follows from trained weights and integers alone."""
        roots = [*(x for x, _ in self.seeds), *self.known]

        def is_data(x: Variable) -> bool:
            if isinstance(x, Constant):
                return not np.isfinite(x.data).all()
            return bool(x.ndim) and not (isinstance(x, SharedVariable) and x in self.wrt)

        return downstream([x for x in leaves(roots) if x.dtype in FLOATS and is_data(x)], roots)

    def _receive(self, x: Variable, flow: Flow, path: Path = ()) -> None:
        if x in self.known:
            return
        value = flow.value if is_encoded(x) else as_tensor(flow.value)
        flow = Flow(rebroadcast(value, x.broadcastable), flow.mask)
        if x not in self._arrivals:
            self._arrivals[x] = {self.paths[x]: self.flows[x]} if x in self.flows else {}
        _add(self._arrivals[x], path, flow)

    def _gather(self, x: Variable) -> None:
        """Add up what has reached x. Inner branches go first, so that a sum leaves each branch only once."""
        if parts := self._arrivals.pop(x, None):
            outer = common_path(list(parts))
            needed = any_of([path[len(outer) :] for path in parts]) if x.owner else ()
            for length in range(max(map(len, parts)), len(outer), -1):
                for path in [path for path in parts if len(path) == length]:
                    _add(parts, path[:-1], _widened(parts.pop(path), x, path, path[:-1]))
            self.flows[x], self.paths[x] = parts[outer], outer + needed

    def _visit(self, node: Apply) -> None:
        for output in node.outputs:
            self._gather(output)
        live = [output for output in node.outputs if output in self.reached and output not in self.constant]
        connected = {k for output in live for k in node.op.connected(node, output.index)}
        wanted = [k in connected and x in self.varying for k, x in enumerate(node.inputs)]
        sources = [x for x, want in zip(node.inputs, wanted, strict=True) if want]
        self.reached.update(sources)
        if node.op != Identity("zero") and not self.felt.isdisjoint(live):
            self.felt.update(sources)
            # Under the outputs that have a flow, the node's own derivative meets any draw.
            flat = [x for x in live if x in self.felt and not (x.dtype in FLOATS and x in self.flows)]
            if sources and (draw := draw_in(node, flat, self.varying)):
                self.undefined.update({x: draw_error(draw.site) for x in sources if x not in self.known})
        # An integer result is flat wherever it has a slope at all.
        live = [output for output in live if output.dtype in FLOATS]
        flows = [self.flows.get(output) if output in live else None for output in node.outputs]
        error = next((self.undefined[output] for output in live if output in self.undefined), None)
        if sources and any(flows) and not error:
            try:
                self._send(node, flows, wanted)
            except NullTypeGradError as raised:
                error = raised
        if error:
            self.undefined.update({x: error for x in sources if x not in self.known})

    def _send(self, node: Apply, flows: Sequence[Flow | None], wanted: Sequence[bool]) -> None:
        paths = {x: self.paths.get(x, ()) for x, flow in zip(node.outputs, flows, strict=True) if flow}
        if isinstance(node.op, IfElse):
            self._send_into_branches(node, paths)
            return
        path = common_path(list(paths.values()))
        flows = [_widened(self.flows[x], x, paths[x], path) if x in paths else None for x in node.outputs]
        flows = [flow and _in_dtype_of(flow, x) for x, flow in zip(node.outputs, flows, strict=True)]
        if not isinstance(node.op, Scan):
            terms = through(node, flows, wanted, self.changing)
        elif any(flow and flow.mask for flow in flows) and self._from_data.isdisjoint(node.inputs):
            terms = through_loop(node, [flow and Flow(flow.value) for flow in flows], wanted)
        else:
            terms = through_loop(node, flows, wanted)
        for x, flow, want in zip(node.inputs, terms, wanted, strict=False):
            if not flow or not want or x in self.known:
                continue
            if isinstance(flow.value.type, NullType):
                self.undefined[x] = flow.value.type.error(node)
            else:
                self._receive(x, flow, path)

    def _send_into_branches(self, node: Apply, paths: Mapping[Variable, Path]) -> None:
        for output, path in paths.items():
            for taken in (True, False):
                if (x := side_of(node, taken)[output.index]) in self.varying:
                    self._receive(
                        x, _in_dtype_of(self.flows[output], output), (*path, (node.inputs[0], taken))
                    )


def backpropagate(
    seeds: Iterable[tuple[Variable, Variable]], wrt: Sequence[Variable], constant: Iterable[Variable] = ()
) -> list[Variable | None]:
    """From (output, its gradient) pairs, the gradient of each of `wrt`, or None where it is disconnected."""
    walk = Backward(seeds, wrt, constant)
    return [walk.gradient(x) for x in wrt]
