"""Whatever reads or sets a model meets it between two steps, though another thread is training it."""

import contextlib
import copy
import io
import pickle
import signal
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import graphc
import graphc.tensor as T
from graphc.runtime import snapshots


def counters(staged=False, length=3000):
    """Each step adds 1 to all. Two are updated in place, and the two that swap cannot both be."""
    state = {key: graphc.shared(np.zeros(length), key) for key in "abcd"}
    a, b, c, d = state.values()
    old = graphc.as_op([T.dvector], [T.dvector])(np.copy)(a) if staged else a
    return state, graphc.function([], updates={a: old + 1, b: b + 1, c: d + 1, d: c + 1})


@contextlib.contextmanager
def training(*steps):
    """Runs each function in a loop, on a thread of its own."""
    stop = threading.Event()

    def loop(step):
        while not stop.is_set():
            step()

    with ThreadPoolExecutor(len(steps)) as pool:
        threads = [pool.submit(loop, step) for step in steps]
        try:
            yield
        finally:
            stop.set()
    for thread in threads:
        thread.result()


def on_another_thread(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


def counts(values):
    return set(np.unique([x.get_value() if hasattr(x, "cell") else x for x in values]))


@pytest.mark.parametrize("staged", [False, True])
def test_saves_pickles_and_copies_hold_one_step(backend, staged, tmp_path):
    (state, step), (others, other_step) = counters(staged), counters()
    path, seen = tmp_path / "run", set()

    def saved():
        graphc.save(path, {"one": step, "other": other_step})
        return [x for _, x in sorted(safetensors.numpy.load_file(path).items())]

    everything = [*state.values(), *others.values()]
    readers = [saved, lambda: pickle.loads(pickle.dumps(everything, 5)), lambda: copy.deepcopy(everything)]
    with training(step, other_step):
        while len(seen) < 8:
            for values in (read() for read in readers):
                assert len(counts(values[:4])) == len(counts(values[4:])) == 1
            seen |= counts(values[:4])
    assert not snapshots.OPEN


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_get_value_is_whole(backend):
    state, step = counters(length=500_000)
    step()
    with training(step):
        assert all(np.ptp(state["a"].get_value()) == 0 for _ in range(30))


@pytest.mark.parametrize("staged", [False, True])
def test_a_load_comes_between_two_steps(backend, staged, tmp_path):
    state, step = counters(staged)
    for k in range(1, 9):
        safetensors.numpy.save_file(dict.fromkeys(state, np.full(3000, k * 1e9)), tmp_path / f"{k}")
    step()
    with training(step):
        for k in range(1, 9):
            graphc.load(tmp_path / f"{k}", state)
            [count] = counts(copy.deepcopy(state).values())
            assert count // 1e9 == k


def test_steps_in_the_middle_of_a_save_neither_wait_nor_show(backend, tmp_path, monkeypatch):
    (state, step), epoch, crc32 = counters(), graphc.shared(1), zlib.crc32
    step()

    def go_on(data):
        on_another_thread(step), step(), epoch.set_value(epoch.get_value() + 2)
        return crc32(data)

    with monkeypatch.context() as patch:
        patch.setattr(zlib, "crc32", go_on)
        graphc.save(tmp_path / "run", [step, epoch])
    assert counts(state.values()) == {11}
    graphc.load(tmp_path / "run", [step, epoch])
    assert counts(state.values()) == {1} and epoch.get_value() == 1


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_an_export_holds_one_step(backend, tmp_path, monkeypatch):
    onnx = pytest.importorskip("onnx")
    state, step = counters()
    step()
    monkeypatch.setattr("graphc.export.interface.fuse_biases", lambda body: on_another_thread(step))
    graphc.export_onnx(graphc.function([], [T.sin(x) for x in state.values()]), tmp_path / "model")
    arrays = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "model").graph.initializer)
    assert counts(arrays) == {1} and counts(state.values()) == {2}


def test_a_pickler_keeps_to_its_step_until_its_own_thread_trains(backend):
    (state, step), file = counters(), io.BytesIO()
    pickler, nothing = pickle.Pickler(file), lambda: None
    for key, then in zip("acbd", [lambda: on_another_thread(step), step, nothing, step], strict=True):
        pickler.dump(state[key])
        then()
    assert not snapshots.OPEN
    unpickler = pickle.Unpickler(io.BytesIO(file.getvalue()))
    assert [unpickler.load().get_value()[0] for _ in state] == [0, 0, 2, 2]


def test_a_callback_may_save_but_not_load(backend, tmp_path):
    w, actions = graphc.shared(np.zeros(2)), [graphc.load, graphc.save]

    @graphc.as_op([T.dvector], [T.dvector])
    def callback(value):
        actions.pop()(tmp_path / "run", w)
        return value

    step = graphc.function([], updates={w: callback(w) + 1})
    step()
    with pytest.raises(RuntimeError, match="in the middle of a call"):
        step()
    assert counts([w]) == {1}


@pytest.mark.parametrize("backend", ["interpreter"], indirect=True)
def test_a_load_waits_for_a_function_that_calls_another(backend, tmp_path):
    state, inner = counters()
    a = state["a"]
    outer = graphc.function(
        [], updates={a: graphc.as_op([T.dvector], [T.dvector])(lambda v: (inner(), v + 1)[1])(a)}
    )
    graphc.save(tmp_path / "run", state)
    with training(outer):
        for _ in range(5):
            graphc.load(tmp_path / "run", state)
    assert len(counts(state.values())) == 1


@pytest.mark.parametrize("backend", ["cpu", "cuda-sim"], indirect=True)
def test_a_handler_saves_and_loads_in_a_long_call_while_a_thread_saves(backend, tmp_path):
    state, path, n = counters(length=1)[0], tmp_path / "run", T.lscalar()
    a, b, c, d = state.values()
    slow = graphc.scan(lambda h: T.sin(h + T.arange(3000)).sum(), outputs_info=a[0], n_steps=n)[0][-1]
    step = graphc.function([n], updates={a: a + 1 + T.isnan(slow), b: b + 1, c: d + 1, d: c + 1})
    safetensors.numpy.save_file(dict.fromkeys(state, np.full(1, -1.0)), tmp_path / "best")
    handled = []
    step(2), step(3)

    def handler(*_):
        graphc.save(path, state)
        graphc.load(tmp_path / "best", state)
        handled.append(True)

    before = signal.signal(signal.SIGALRM, handler)
    try:
        with training(lambda: graphc.save(path, state)):
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            step({"cpu": 40_000, "cuda-sim": 2000}[backend])
            # It polls, since Python sleeps through a signal that comes just before it waits for a lock.
            assert any(handled or time.sleep(0.01) for _ in range(10_000))
    finally:
        signal.signal(signal.SIGALRM, before)
    assert counts(state.values()) in ({-1}, {0})  # The second, if the handler ran before the call began.
    assert len(counts(safetensors.numpy.load_file(path).values())) == 1
