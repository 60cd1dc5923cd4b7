"""A graph whose sizes all follow from its inputs, and so runs as one plan."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from ...codegen.plan.planning import LoweredFunction, build_plan
from ...core import Variable, blame
from ...core.configuration.pinning import pinned
from ...core.op import label
from ...core.shapes import is_count
from ...core.values import is_on_gpu
from ...errors import ShapeError
from ...lowering.pipeline import lower
from ...lowering.specialise import Seen, Specialiser
from ...passes.pipeline import Optimised
from ...runtime.cache import Cache
from ...runtime.device import ArraySpec, Device
from ...runtime.extents import Extent, Shape, Sizes, atoms_in, input_dim, input_value
from ...runtime.gpu.driver import BlockTooLarge
from ...runtime.plan import Plan
from ...runtime.target import GpuTarget, Target
from ...runtime.turns import Turn
from ..definition import Computation
from ..devices import Gpu
from ..observer import Observer, pass_settings
from ..options import Options
from ..progress import compiling
from .failures import failures_explained
from .plan_cache import graph_key, store_plan, stored_plan


class _Built(NamedTuple):
    plan: Plan
    seen: Seen


def _complaint(stage: Stage, plan: int, check: int, *details: int) -> Exception:
    return stage._rebuilt(plan + 1)[plan].plan.checks[check](*details)


class Stage:
    """Compiles a plan for each kind of call when it first comes, and has its device's runner replay it."""

    def __init__(
        self, work: Computation, device: Device, options: Options, observers: Sequence[Observer] = ()
    ) -> None:
        self.inputs, self.cells = [*work.arguments, *work.stored], list(work.stored.values())
        self.argument_count = len(work.arguments)  # The other inputs are in cells.
        self.device, self.options = device, options
        self._judge = getattr(device, "judge", None) if options.autotune else None  # Only GPUs have one.
        self._written, self._pass_settings = work.results, pass_settings(options, observers)
        positions = {x: position for position, x in enumerate(self.inputs)}
        self.replaces = {len(work.outputs) + k: positions[old] for k, old in enumerate(work.updates)}
        self.runner = device.runner([ArraySpec(x.dtype, x.ndim) for x in work.arguments], self.cells)
        self.sizes: list[Sizes] = []  # Of the call that each plan was built for. They hold on to no array.
        self._built: list[_Built | None] = []  # None for a plan that came from the cache.
        self._compiling = Turn()
        self._cache: Cache | None = getattr(device, "plan_cache", None)
        is_cached = self._cache and options.cache_plans and not observers
        self._key = graph_key(self.inputs, work.results) if is_cached else None
        if not self._key:
            _ = self.graph
        for observer in observers:
            self.runner = observer.wrap_runner(self.runner, self)

    @cached_property
    def graph(self) -> Optimised:
        return Optimised(self._written, self._pass_settings)

    @property
    def plans(self) -> list[Plan]:
        """Give the plans with their kernels, lines and complaints. Those from the cache are built again."""
        return [built.plan for built in self._rebuilt(len(self._built))]

    def _rebuilt(self, count: int) -> list[_Built]:
        found: list[_Built] = []
        for number, built in enumerate(self._built[:count]):
            if built is None:
                program, seen = self.program_for(self.sizes[number].inputs, [each.seen for each in found])
                built = self._built[number] = _Built(build_plan(program, self.device.target), seen)
            found.append(built)
        return found

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        results = self.runner.run(arguments)
        while results is None:
            with self._compiling():
                results = self.runner.run(arguments)  # Another thread may just have compiled it.
                if results is None:
                    self._compile([*map(self._readable, arguments), *self.cells])
        return results

    def _compile(self, inputs: Sequence[Any]) -> None:
        counts = [int(value) if is_count(x) else 0 for x, value in zip(self.inputs, inputs, strict=True)]
        sizes = Sizes([np.broadcast_to(n, x.shape) for n, x in zip(counts, inputs, strict=True)])
        built, key = None, self._key
        if key:
            # It goes on from the last plan's key, since the earlier calls decide which sizes are symbols.
            settings = self.device.target, self.options.floatX, self.options.memory_budget, self.replaces
            key += f"\n{settings} {counts} {[x.shape for x in inputs]}"
        with compiling(self.options):
            if not (key and self._load_stored(key, sizes)):
                built = self._build(inputs)
                if key and self._cache:
                    store_plan(self._cache, key, built.plan)
        self.sizes.append(sizes)
        self._built.append(built)
        self._key = key

    def _load_stored(self, key: str, sizes: Sizes) -> bool:
        assert self._cache
        if not (found := stored_plan(self._cache, key)) or not all(map(sizes, found[0].guards)):
            return False
        complaint = partial(_complaint, weakref.proxy(self), len(self._built))
        with failures_explained():
            self.runner.add(replace(found[0], checks=tuple(partial(complaint, k) for k in range(found[1]))))
        return True

    def _build(self, inputs: Sequence[Any]) -> _Built:
        program, seen = self.program_for(inputs)
        if any(
            not -(2**63) <= program.sizes(e) < 2**63 for atom in atoms_in(program.guards) for e in atom.args
        ):
            fix = "check the integer arguments, and the arithmetic on them"
            raise OverflowError(blame("a length or an index does not fit in 64 bits", fix))
        with failures_explained():
            return _Built(self._load(program, self.device.target), seen)

    def _load(self, program: LoweredFunction, target: Target) -> Plan:
        """Build a plan and compile it. Only then does OpenCL tell how large a kernel's blocks may be."""
        try:
            plan = build_plan(program, target, judge=self._judge)
            self.runner.add(plan)
        except BlockTooLarge as error:
            if not isinstance(target, GpuTarget) or not 0 < error.allowed < target.max_threads:
                raise
            return self._load(program, replace(target, max_threads=error.allowed))
        return plan

    def _readable(self, argument: Any) -> Any:
        """Wrap an argument so that its sizes can be read.

        Another library's GPU array need have no `shape`, nor convert to an int.
        """
        return cast(Gpu, self.device).adopt(argument, False) if is_on_gpu(argument) else argument

    def program_for(
        self, inputs: Sequence[Any], earlier: Sequence[Seen] | None = None, target: Target | None = None
    ) -> tuple[LoweredFunction, Seen]:
        """Return the kernels for a call on these inputs, of which only shapes and integer scalars are looked
        at.
        """
        if earlier is None:
            earlier = [built.seen for built in self._rebuilt(len(self._built))]
        guards = Specialiser(Sizes(inputs), earlier)
        shapes = {x: self._shape(x, position, guards) for position, x in enumerate(self.inputs)}
        values: dict[Variable, Extent] = {x: input_value(k) for k, x in enumerate(self.inputs) if is_count(x)}
        with pinned(self.options.floatX):
            outputs, known = self.graph.for_sizes(shapes, values, guards)
            program = lower(self.inputs, outputs, self.replaces, known, guards, target or self.device.target)
        return replace(program, budget=self.options.memory_budget), guards.seen

    def _shape(self, x: Variable, position: int, guards: Specialiser) -> Shape:
        shape: list[Extent] = [input_dim(position, axis) for axis in range(x.ndim)]
        for axis in range(x.ndim):
            if x.broadcastable[axis] and not guards.same(shape[axis], 1):
                cause = (
                    f"{label(x, 'an input')} is {guards.show(shape)}, but its axis {axis} is broadcastable"
                )
                raise ShapeError(blame(cause, "give that axis length 1"))
        return guards.settle(x, tuple(shape))
