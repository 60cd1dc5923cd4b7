"""Running plans on a GPU: picking the plan that fits a call, and finding a place for each array."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import copy as shallow_copy
from typing import Any

import numpy as np

from .. import snapshots
from ..cache import Cache
from ..device import ArraySpec, Cell, value_in
from ..extents import Sizes
from ..plan import Judge, Launch, LibraryCall, Plan, launches_in
from ..target import GpuTarget
from ..tuning import Tuner
from .calls import Call, Timings
from .driver import Driver
from .footprint import STATUS_BYTES
from .foreign import borrow, private_copy
from .memory import GpuArray, Memory
from .program import LoadedPlan, Numbers, Signature, sizes_of
from .refusals import Declined, Refusal
from .repeats import Repeat, Shortcut, Transfer
from .routes import Route, ThroughHost
from .trials import time_plans

_KEPT_SHORTCUTS, _TRIED_SHORTCUTS = 64, 4


def _without_nccl(memory: Memory) -> Route:
    return ThroughHost(memory, "NCCL runs only on NVIDIA's cards, with device=cuda")


class GpuDevice:
    def __init__(
        self,
        driver: Driver,
        cache: Cache,
        find_route: Callable[[Memory], Route] = _without_nccl,
        unusable: Sequence[Refusal] = (),
        find_shortcut: Callable[[Repeat], Shortcut | None] | None = None,
    ) -> None:
        """`unusable` tells of the libraries that are installed, but that the driver could not load."""
        self.driver, self._cache, self.uses_graphs = driver, cache, True
        self.memory, self.find_shortcut = Memory(driver), find_shortcut
        self.unusable = list(map(self.memory.refusals.tell, unusable))
        self._find_route = functools.cache(find_route)
        self._kernels: dict[str, Any] = {}
        with self.memory:
            self.status = self.memory.empty((STATUS_BYTES,), np.dtype(np.uint8))

    @property
    def target(self) -> GpuTarget:
        return self.driver.card.target

    @functools.cached_property
    def without_graphs(self) -> GpuDevice:
        """The same card, memory and kernels, for functions that launch kernel by kernel."""
        twin = shallow_copy(self)
        twin.uses_graphs = False
        vars(twin).pop("judge", None)
        return twin

    @functools.cached_property
    def judge(self) -> Judge:
        return Tuner(self._cache, f"{self.driver.card.name} {self.target} {self.driver.versions}", self._time)

    @property
    def route(self) -> Route:
        """Found late, so that a process that is alone never loads NCCL."""
        return self._find_route(self.memory)

    def runner(self, arguments: Sequence[ArraySpec], cells: Sequence[Cell]) -> GpuRunner:
        return GpuRunner(self, arguments, cells)

    def adopt(self, array: Any, copy: bool) -> GpuArray:
        """A shared variable's storage, from a `GpuArray` or anything with `__cuda_array_interface__`.

        Without `copy` it shares `array`'s memory where it can, as Theano's `borrow=True` does.
        """
        if self.is_elsewhere(array):
            host = array.to_host()
            with self.memory as memory:
                return memory.upload(host)
        with self.memory as memory:
            view = array if isinstance(array, GpuArray) else borrow(memory, array)
            return private_copy(memory, view) if copy else view

    def is_elsewhere(self, value: Any) -> bool:
        """Whether this is the storage of another of our devices."""
        if isinstance(value, GpuArray):
            return value.memory is not self.memory
        return hasattr(value, "to_host") and not hasattr(value, "__cuda_array_interface__")

    def load(self, *plans: Plan) -> dict[str, Any]:
        sources = {step.source.name: step.source for plan in plans for step in launches_in(plan.steps)}
        if missing := [source for name, source in sources.items() if name not in self._kernels]:
            self._kernels |= self.driver.load(missing)
        return self._kernels

    def _time(self, plans: Sequence[Plan], sizes: Sizes) -> list[float]:
        with self.memory:
            self.load(*plans)  # Together, which is quicker.
            return time_plans(self.status, self.load, plans, sizes, self.uses_graphs)


class GpuRunner:
    def __init__(self, device: GpuDevice, arguments: Sequence[ArraySpec], cells: Sequence[Cell]) -> None:
        self._device = device
        self._specs = [(np.dtype(spec.dtype), spec.ndim) for spec in arguments]
        self._cells, self._slots = list(cells), [cell.slot for cell in cells]
        self._updated: set[Cell] = set()
        self._programs: list[LoadedPlan] = []
        # By key: a graph, and its shortcut.
        self._shortcuts: dict[Hashable, tuple[Any, Shortcut | None]] = {}
        self._latest: list[Shortcut] = []

    def add(self, plan: Plan) -> None:
        first = len(self._specs)
        with self._device.memory:
            self._updated.update([self._cells[k - first] for k in plan.updated if k >= first])
            self._programs.append(LoadedPlan(plan, self._device.load, len(self._specs) + len(self._cells)))

    def try_run(self, *arguments: Any) -> list[Any] | None:
        if self._latest:
            with self._device.memory.turn():
                for shortcut in self._latest:
                    if (results := shortcut(*arguments)) is not None:
                        return results
        return None

    def refusals(self) -> Iterator[Declined]:
        """Yield what has been declined so far, in any of the function's plans."""
        yield from map(Declined, self._device.unusable)
        for program in self._programs:
            for step in program.library_steps:
                for operation, refusal in list(step.refusals.items()):
                    yield Declined(refusal, step.origin, operation)
            if program.graph_refusal:
                yield Declined(program.graph_refusal)

    def profile(
        self, arguments: Sequence[Any]
    ) -> tuple[list[Any], list[tuple[Launch | LibraryCall, float]]] | None:
        """As `run`, with the seconds that each step took on the card."""
        timings: Timings = defaultdict(float)
        results = self.run(arguments, timings)
        return None if results is None else (results, [(step.origin, time) for step, time in timings.items()])

    def run(self, arguments: Sequence[Any], timings: Timings | None = None) -> list[Any] | None:
        device = self._device
        # Other devices are read before ours is locked, or two threads could each hold what the other needs.
        arguments = [value.to_host() if device.is_elsewhere(value) else value for value in arguments]
        for cell in self._cells:
            if device.is_elsewhere(cell.slot[0]):
                cell.to_host()
        with device.memory:
            inputs = [self._accept(position, value) for position, value in enumerate(arguments)]
            if snapshots.OPEN:
                snapshots.before_updates(self._updated)
            inputs += map(value_in, self._slots)
            shapes = tuple([value.shape for value in inputs])
            values: dict[int, int] = {}  # Each is read once: on the card, that means a wait.
            for program in self._programs:
                signature: Signature = shapes
                if valued := program.valued_inputs:
                    values |= {position: int(inputs[position]) for position in valued - values.keys()}
                    signature = tuple([values[i] if i in valued else shape for i, shape in enumerate(shapes)])
                if (numbers := program.numbers(signature)) is not None:
                    return self._call(program, signature, numbers, inputs, timings)
        return None

    def _accept(self, position: int, value: Any) -> np.ndarray | GpuArray:
        array: np.ndarray | GpuArray
        if isinstance(value, np.ndarray | GpuArray):
            array = value
        elif hasattr(value, "__cuda_array_interface__"):
            array = borrow(self._device.memory, value)
        else:
            array = np.asarray(value)
        dtype, ndim = self._specs[position]
        if array.dtype != dtype or array.ndim != ndim:
            raise TypeError(
                f"Argument {position} must be {dtype} with {ndim} dimensions, but is {array.dtype} with "
                f"shape {array.shape}.\nFix: convert it first; graphc does not convert arrays on a GPU."
            )
        return array

    def _call(
        self,
        program: LoadedPlan,
        signature: Signature,
        numbers: Numbers,
        inputs: list[Any],
        timings: Timings | None,
    ) -> list[Any]:
        device, memory, plan = self._device, self._device.memory, program.plan
        # Everything is allocated before the first launch, so that running out of memory changes nothing.
        route = device.route if program.has_all_reduces else None
        if self._latest:  # A shortcut uploads parameters of its own.
            program.uploaded = b""
        call = Call(memory, program, signature, numbers, timings, route)
        for position in program.used_inputs:
            value = inputs[position]
            if not isinstance(value, GpuArray) or value.memory is not memory:
                host = value if isinstance(value, np.ndarray) else value.to_host()
                self._store(inputs, position, memory.upload(host))
        resident = [value for value in inputs if isinstance(value, GpuArray)]
        shared = [array for array in resident if array.is_shared and array.memory is memory]
        if shared:
            memory.wait_for_owners(shared)
        if plan.overwrites and (shared or len({array.pointer for array in resident}) < len(resident)):
            self._separate(inputs, plan.overwrites)
        table = numbers.table
        outputs = [memory.empty(tuple([table[i] for i in shape]), dtype) for shape, dtype in program.outputs]
        used = program.used_inputs
        arrays = [value.pointer if position in used else 0 for position, value in enumerate(inputs)]
        call.place(
            memory.arena(call.arena.sizes), device.status.pointer, arrays + [x.pointer for x in outputs]
        )
        try:
            if device.uses_graphs:
                call.run()
            else:
                call.queue_all()
            results = [
                memory.download(array.pointer, array.shape, array.dtype)
                for array, output in zip(outputs, plan.outputs, strict=True)
                if output.replaces is None
            ]
            if results or plan.checks:
                call.settle()
        finally:
            if shared:  # Other libraries may read or reuse them as soon as we return.
                memory.wait()
        for array, output in zip(outputs, plan.outputs, strict=True):
            if output.replaces is not None:
                self._store(inputs, output.replaces, array)
        if device.find_shortcut and not shared and len(results) == len(outputs) and not timings:
            self._offer_shortcut(program, signature, call.key, inputs, outputs)
        return results

    def _offer_shortcut(
        self,
        program: LoadedPlan,
        signature: Signature,
        key: Hashable,
        inputs: list[Any],
        outputs: list[GpuArray],
    ) -> None:
        """Let later calls like this one skip Python, if it was a single graph on the device's own arrays."""
        device, memory, count = self._device, self._device.memory, len(self._specs)
        graph = memory.recordings.graph_for(key)
        if graph is None or program.stretches[1:] or max(program.valued_inputs, default=-1) >= count:
            return
        if not all(isinstance(array, GpuArray) and array.memory is memory for array in inputs[count:]):
            return
        if self._shortcuts.get(key, (None,))[0] is not graph:
            assert device.find_shortcut
            arguments, results = ([*map(Transfer.of, arrays)] for arrays in (inputs[:count], outputs))
            places = [(x.pointer, x.nbytes) for x in arguments + results if x.pointer]
            repeat = Repeat(
                memory,
                program.plan,
                sizes_of(signature, {}),
                recorded=program.extents,
                graph=graph,
                status=device.status.pointer,
                parameters=program.parameters.pointer if program.parameters else 0,
                arguments=arguments,
                results=results,
                cells=list(zip(self._slots, inputs[count:], strict=True)),
                is_good=functools.partial(_can_repeat, memory, key, graph, places),
            )
            if len(self._shortcuts) >= _KEPT_SHORTCUTS:
                self._shortcuts.clear()
            self._shortcuts[key] = graph, device.find_shortcut(repeat)
        if shortcut := self._shortcuts[key][1]:
            self._latest = [shortcut, *(x for x in self._latest if x is not shortcut)][:_TRIED_SHORTCUTS]

    def _store(self, inputs: list[Any], position: int, array: GpuArray) -> None:
        """A cell that was set while the call ran keeps that value."""
        if (k := position - len(self._specs)) >= 0 and self._slots[k][0] is inputs[position]:
            self._slots[k][0] = array
        inputs[position] = array

    def _separate(self, inputs: list[Any], overwrites: Sequence[int]) -> None:
        """Gives a private copy to each overwritten input that is read-only, or overlaps another."""
        for position in overwrites:
            array, others = inputs[position], inputs[:position] + inputs[position + 1 :]
            if not isinstance(array, GpuArray):
                continue
            if array.read_only or any(isinstance(it, GpuArray) and _overlap(array, it) for it in others):
                self._store(inputs, position, private_copy(self._device.memory, array))


def _can_repeat(memory: Memory, key: Hashable, graph: Any, places: list[tuple[int, int]]) -> bool:
    return memory.recordings.graph_for(key) is graph and all(memory.is_idle(*place) for place in places)


def _overlap(a: GpuArray, b: GpuArray) -> bool:
    return a.pointer < b.pointer + b.nbytes and b.pointer < a.pointer + a.nbytes
