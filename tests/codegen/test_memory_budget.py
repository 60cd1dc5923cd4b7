"""Under `memory_budget`, a plan takes less memory and a little more work, and gives the very same bits."""

import math
import re

import backends
import numpy as np
import pytest
import sweeps
from random_graphs import generate

import graphc
import graphc.tensor as T
from graphc.codegen.gpu.packing import Pack
from graphc.codegen.ir.expressions import in_order
from graphc.codegen.ir.tasks import kernels_in
from graphc.codegen.plan import budget, planning, recomputation
from graphc.compile.native.failures import least_memory
from graphc.runtime.extents import Sizes
from graphc.tensor.shared_randomstreams import RandomStreams
from graphc.tensor.signal.pool import pool_2d

compiled = pytest.mark.parametrize("backend", backends.compiled(), indirect=True)
WIDTH = 16


def sgd(loss, parameters):
    return [(p, p - g / 8) for p, g in zip(parameters, T.grad(loss, parameters), strict=True)]


def clipped_momentum(loss, parameters):
    """No weight can change until every gradient is known."""
    gradients = T.grad(loss, parameters)
    scale = 1 / (1 + T.sqrt(sum(T.sqr(g).sum() for g in gradients)))
    speeds = [graphc.shared(np.zeros_like(p.get_value())) for p in parameters]
    new = [v / 2 + scale * g for v, g in zip(speeds, gradients, strict=True)]
    return [*zip(speeds, new, strict=True), *((p, p - v) for p, v in zip(parameters, new, strict=True))]


def dense(h, new, streams):
    return T.tanh(T.dot(h, new(WIDTH, WIDTH)) + new(WIDTH))


def dropped_out(h, new, streams):
    return dense(h, new, streams) * streams.binomial(h.shape, p=0.9, dtype="float32")


def residual(h, new, streams):
    normal = (h - h.mean(1, keepdims=True)) / T.sqrt(h.var(1, keepdims=True) + 1)
    return h + T.dot(T.nnet.relu(T.dot(normal, new(WIDTH, WIDTH))), new(WIDTH, WIDTH))


def convolutional(h, new, streams):
    maps = T.nnet.conv2d(h.reshape((-1, 1, 4, 4)), new(4, 1, 3, 3), border_mode="half")
    return pool_2d(T.tanh(maps), (2, 2), ignore_border=True).flatten(2)


def recurrent(h, new, streams):
    hidden = dense(dense(h, new, streams), new, streams)
    states, _ = graphc.scan(lambda state: T.tanh(state + hidden), outputs_info=[h], n_steps=2)
    return dense(dense(states[-1], new, streams), new, streams)


class Network:
    def __init__(self, layer=dense, depth=32, optimiser=sgd, memory_budget=None):
        rng, streams, self.parameters = np.random.default_rng(0), RandomStreams(0), []

        def new(*shape):
            self.parameters.append(graphc.shared(rng.normal(0, 0.25, shape).astype("float32")))
            return self.parameters[-1]

        h = x = T.fmatrix()
        labels = T.lvector()
        for _ in range(depth):
            h = layer(h, new, streams)
        loss = T.nnet.categorical_crossentropy(T.nnet.softmax(h), labels).mean()
        with graphc.config.change_flags(memory_budget=memory_budget):
            self.step = graphc.function([x, labels], loss, updates=optimiser(loss, self.parameters))
        [self.stage] = self.step.program.stages

    def train(self, *batches):
        losses = [self.step(*batch(size)) for size in batches]
        return [array.tobytes() for array in losses + [p.get_value() for p in self.parameters]]

    def program(self, size):
        return self.stage.program_for([*batch(size), *self.stage.cells])[0]

    def fixed_bytes(self, size):
        return sum(array.nbytes for array in [*batch(size), *(cell.read() for cell in self.stage.cells)]) + 4

    def arena_bytes(self, size):
        sizes = Sizes([*batch(size), *self.stage.cells])
        return sizes(next(plan for plan in self.stage.plans if all(map(sizes, plan.guards))).arena_bytes)


def batch(size):
    rng = np.random.default_rng(size)
    return rng.normal(size=(size, WIDTH)).astype("float32"), rng.integers(WIDTH, size=size)


def operations(kernel):
    """Scalar loads and operations. What follows a product's sum is done once for each sum."""
    if isinstance(kernel.schedule, Pack):
        return sum(map(operations, kernel.schedule.members))
    summed = len(in_order([kernel.dot])) if kernel.dot else len(kernel.expressions)
    after = len(kernel.expressions) - summed
    return math.prod(kernel.shape) * summed + math.prod(kernel.shape[: kernel.outer]) * after


@pytest.fixture
def work(monkeypatch):
    """The operations of each plan that is built."""
    counts = []

    def counted(*arguments):
        fitted = budget.within_budget(*arguments)
        counts.append(sum(map(operations, kernels_in(fitted.tasks))))
        return fitted

    monkeypatch.setattr(planning, "within_budget", counted)
    return counts


@compiled
@pytest.mark.parametrize(("layer", "optimiser"), [(dense, sgd), (dropped_out, clipped_momentum)])
def test_32_layers_train_in_half_the_memory(backend, layer, optimiser, work):
    free = Network(layer, 32, optimiser)
    expected = free.train(128, 128)
    half = free.arena_bytes(128) // 2
    bound = Network(layer, 32, optimiser, free.fixed_bytes(128) + half)
    assert bound.train(128, 128) == expected
    print(f"{backend}: memory {bound.arena_bytes(128) / half / 2:.2f}, work {work[1] / work[0]:.2f}")
    assert bound.arena_bytes(128) <= half and work[0] < work[1] <= 1.4 * work[0]
    assert bound.stage.plans[0].overwrites == free.stage.plans[0].overwrites != ()


@compiled
@pytest.mark.parametrize(
    ("layer", "depth", "share"),
    [(dense, 32, 0.3), (residual, 4, 0.6), (convolutional, 4, 0.7), (recurrent, 2, 1)],
)
def test_the_least_memory_is_reached_with_the_same_results(backend, layer, depth, share, work):
    free = Network(layer, depth)
    least = least_memory(free.program(128), free.stage.device.target)
    bound = Network(layer, depth, memory_budget=least)
    assert free.train(128, 128) == bound.train(128, 128)
    memory = bound.arena_bytes(128) / free.arena_bytes(128)
    print(f"{backend}, {layer.__name__}: memory {memory:.2f}, work {work[1] / work[0]:.2f}")
    assert bound.fixed_bytes(128) + bound.arena_bytes(128) <= least and memory < share


def test_a_budget_that_is_met_already_changes_nothing():
    free, bound = Network(depth=4), Network(depth=4, memory_budget="1GB")
    assert free.train(128) == bound.train(128)
    assert free.stage.plans[0].steps == bound.stage.plans[0].steps


def test_a_budget_that_cannot_be_met_gives_one_that_can():
    network = Network(depth=8, memory_budget="10KB")
    before = network.train()
    with pytest.raises(MemoryError, match=r"(?s)test_memory_budget.py:\d+.*memory_budget=10KB") as caught:
        network.train(128)
    assert network.train() == before
    [advised] = re.findall(r"Fix: set memory_budget=(\S+)", str(caught.value))
    assert Network(depth=8, memory_budget=advised).train(128) == Network(depth=8).train(128)


def test_the_budget_holds_as_sizes_change():
    sizes, limit = (8, 16, 128, 100, 8), 70_000
    free, bound = Network(depth=8), Network(depth=8, memory_budget=limit)
    assert bound.train(*sizes) == free.train(*sizes)
    assert free.fixed_bytes(128) + free.arena_bytes(128) > limit
    assert all(bound.fixed_bytes(size) + bound.arena_bytes(size) <= limit for size in sizes)
    with pytest.raises(MemoryError, match="memory_budget"):
        bound.train(1000)


@compiled
def test_a_failed_call_changes_nothing(backend):
    least = least_memory((free := Network(dropped_out, 6)).program(128), free.stage.device.target)
    network = Network(dropped_out, 6, memory_budget=least)
    with pytest.raises(IndexError):
        network.step(batch(128)[0], np.full(128, WIDTH))
    assert network.train(128) == free.train(128)


@pytest.mark.parametrize("seed", sweeps.seeds(6, quick=3))
def test_recomputing_all_that_can_be_keeps_the_bits_of_random_programs(seed, monkeypatch):
    def wasteful(tasks, scheduled, inputs, results, sizes, limit):
        order = next(recomputation.leaner_orders(tasks, set(inputs), set(results), sizes))
        for share in (0.4, 0.7) if tasks else ():
            order.live[int(share * len(order.steps))] = np.inf
            relief = recomputation.Relief(order, set(inputs))
            order = relief.cut_at([relief.time])
        return budget.Fitted(scheduled(order.tasks()), ())

    def bits(program):
        return [[np.asarray(result).tobytes() for result in call] for call in program.run()]

    expected = bits(generate(seed))
    monkeypatch.setattr(planning, "within_budget", wasteful)
    assert bits(generate(seed)) == expected
