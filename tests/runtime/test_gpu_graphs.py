"""A repeated call on a GPU is one graph launch, and `autotune` picks kernels by timing them."""

import gc
import sys

import backends
import numpy as np
import peers
import pytest
import standin
import sweeps
import workloads

import graphc
import graphc.tensor as T
from graphc.compile.devices import configured_device
from graphc.runtime.plan import work_in

pytestmark = pytest.mark.parametrize("backend", backends.gpus(), indirect=True)


@pytest.fixture(autouse=True)
def no_garbage(backend):
    """An earlier test's arrays, if freed during this one, would give a step new addresses to record.

    Its arena goes too, since the stand-in copies all of the arena at each launch.
    """
    gc.collect()
    with configured_device().memory as memory:
        memory.free_unused()


def recurrent(**options):
    """A batch sliced from stored data, a loop, a random draw and an update."""
    rng = np.random.default_rng(0)
    data, w, i = graphc.shared(rng.normal(size=(12, 5, 4))), graphc.shared(np.eye(4)), T.lscalar()
    mask = graphc.random.RandomStreams(0).binomial((4,), p=0.7)
    states, _ = graphc.scan(lambda x, h: T.tanh(x + h.dot(w)) * mask, data[i : i + 3], T.zeros((5, 4)))
    cost = T.sqr(states[-1]).sum()
    return graphc.function([i], cost, updates={w: w - 0.1 * T.grad(cost, w)}, **options)


def test_a_replayed_step_follows_its_index_its_loop_and_its_state(backend, monkeypatch):
    step, reference, driver = recurrent(), recurrent(mode="FAST_COMPILE"), configured_device().driver
    for index in (0, 1, 2, 3):
        backends.assert_same(step(index), reference(index), 1e-12)
    monkeypatch.setattr(driver, "launch", None)
    monkeypatch.setattr(driver, "allocate", None)
    for index in (9, 4, 0, 7):
        backends.assert_same(step(index), reference(index), 1e-12)


def test_a_setting_turns_graphs_off_for_one_function(backend, monkeypatch):
    with graphc.config.change_flags(cuda_graphs=False, autotune=True):
        plain, reference = recurrent(), recurrent(mode="FAST_COMPILE")
        memory = configured_device().memory
    device, recorded = configured_device(), []
    assert device.memory is memory
    record = device.driver.record
    monkeypatch.setattr(device.driver, "record", lambda queue: recorded.append(queue) or record(queue))
    for index in (0, 1, 2, 3):
        backends.assert_same(plain(index), reference(index), 1e-12)
    assert not recorded
    usual = recurrent()
    assert [usual(index) for index in (0, 1, 2, 3)] and recorded


def test_a_replayed_step_sees_new_values_and_new_sizes(backend):
    x, w = T.dmatrix(), graphc.shared(np.eye(3))
    f = graphc.function([x], T.tanh(x.dot(w)).sum(axis=0).cumsum())
    for number, rows in enumerate(
        [2, 2, 2, 5, 2, 5, 5, 5, 70_000, 2, 2, 5]
    ):  # The large one moves the arena.
        value = np.full((rows, 3), number / 10)
        if number % 4 == 3:
            w.set_value(number * np.eye(3))
        backends.assert_same(f(value), np.tanh(value @ w.get_value()).sum(axis=0).cumsum(), 1e-10)


def test_a_bad_index_in_a_replayed_step_changes_nothing(backend):
    table, i = graphc.shared(np.zeros(4)), T.lvector()
    step = graphc.function([i], table[i].sum(), updates={table: T.inc_subtensor(table[i], 1)})
    assert [step([1]) for _ in range(4)] == [0, 1, 2, 3]
    with pytest.raises(IndexError, match=r"\b4\b"):
        step([4])
    assert (step([1]), table.get_value().tolist()) == (4, [0, 5, 0, 0])


def test_a_loop_that_the_host_stops_lies_between_graphs(backend):
    x = T.dvector()
    doubled, _ = graphc.scan(
        lambda v: (2 * v, graphc.until(v.sum() > 10)), outputs_info=x.cumsum() / x.max(), n_steps=20
    )
    f, reference = (graphc.function([x], doubled[-1].cumsum(), mode=m) for m in ("FAST_RUN", "FAST_COMPILE"))
    for first in (1, 1, 1, -0.4, 5, -0.49):
        backends.assert_same(f([first, 1]), reference([first, 1]), 1e-12)


def test_tuning_takes_the_quickest_way_and_remembers_it(backend, monkeypatch, tmp_path):
    judge, timed = configured_device().judge, []
    time = judge._time

    def last_is_quickest(plans, sizes):
        timed.append(plans)
        assert all(seconds > 0 for seconds in time(plans, sizes))
        return [2.0] * (len(plans) - 1) + [1.0]

    def kernels(autotune):
        graphc.config.autotune = autotune
        f = graphc.function([x], T.tanh(x.dot(w)), updates={w: w * 1})
        backends.assert_same(f(value), np.tanh(value @ weights), 1e-12)
        return [getattr(step, "source", None) for step in work_in(f.program.stages[0].plans[0].steps)]

    monkeypatch.setattr(judge, "_time", last_is_quickest)
    monkeypatch.setattr(judge, "_cache", type(judge._cache)(tmp_path))
    value, weights = np.random.default_rng(0).normal(size=(2, 70, 70))
    x, w = T.dmatrix(), graphc.shared(weights)
    by_rule, tuned = kernels(False), kernels(True)
    assert len(timed) == 1 and tuned != by_rule
    judge._winners.clear()  # As in a new process.
    assert kernels(True) == tuned and len(timed) == 1
    backends.assert_same(w.get_value(), weights)


@standin.only
@pytest.mark.parametrize("name", sweeps.sample(workloads.TRAINING, ["mlp", "lenet", "lstm"]))
def test_a_training_step_is_one_graph_launch_one_wait_and_no_allocation(backend, name):
    with standin.without_running():
        step = peers.Theano("graphc").build(workloads.ALL[name](workloads.Data(0))).step
        for _ in range(4):
            step()
        counters = ("graph_launches", "launches", "waits", "allocations")
        before = np.array([*map(standin.counter, counters)])
        for _ in range(5):
            step()
        assert ([*map(standin.counter, counters)] - before).tolist() == [5, 0, 5, 0]


def python_calls(action):
    """Count the Python functions that run."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        action()
    finally:
        sys.setprofile(None)
    return events.count("call") - 1


@standin.only
def test_a_recorded_call_goes_to_the_launch_in_c(backend):
    x, v = T.fmatrix(), graphc.shared(np.zeros(3, "float32"))
    step, reference = recurrent(), recurrent(mode="FAST_COMPILE")
    add, values = graphc.function([x], updates={v: v + x.sum(axis=0)}), np.ones((2, 3), "float32")
    for index in (0, 1, 2, 3, 4):
        backends.assert_same(step(index), reference(index), 1e-12)
        add(values)
    for index in (9, -5, 0):  # In turns, and with indices that they have not seen.
        assert python_calls(lambda: step(index)) <= 3 + 40 * (index < 0)  # noqa: B023
        reference(index)
        assert python_calls(lambda: add(values)) <= 3 + 40 * (index == 9)
    backends.assert_same(step(7), reference(7), 1e-12)
    backends.assert_same(step(11), reference(11), 1e-12)  # This slice is shorter.
    backends.assert_same(step(7), reference(7), 1e-12)
    assert v.get_value().tolist() == [16] * 3


def test_a_repeated_call_spares_memory_that_has_since_been_taken(backend):
    x = T.dvector()
    f, value = graphc.function([x], x.cumsum()[::-1].cumsum()), np.arange(4.0)
    assert [f(value)[-1] for _ in range(4)] == [10] * 4
    kept = [graphc.shared(np.full(4, 7.0)) for _ in range(3)]
    graphc.function([], sum(kept))()  # They move to the places that the argument and the result had.
    assert [f(value)[-1] for _ in range(4)] == [10] * 4
    assert all(each.get_value().tolist() == [7] * 4 for each in kept)
    assert f(np.arange(8.0)[::2])[-1] == 20 and f([0, 1, 2, 3])[-1] == 10


@standin.only
def test_the_mlp_has_at_most_eight_kernels(backend):
    with standin.without_running():
        before = standin.counter("launches")
        peers.Theano("graphc").build(workloads.ALL["mlp"](workloads.Data(0))).step()
        assert 0 < standin.counter("launches") - before <= 8


@standin.only
@pytest.mark.parametrize("offence", ["wait", "allocate", "wait for all", "pageable copy"])
def test_the_stand_in_refuses_what_a_capture_forbids(backend, offence):
    device = configured_device()
    driver = device.driver
    offend = {
        "wait": driver.wait,
        "allocate": lambda: driver.allocate(256),
        "wait for all": lambda: driver.wait_for(None),
        "pageable copy": lambda: driver.upload(device.status.pointer, np.zeros(8, np.uint8)),
    }[offence]
    with device.memory:
        with pytest.raises(RuntimeError, match="CUDA graphs declined"):
            driver.record(offend)
        driver.wait()  # The capture has ended, and the stream works.
