"""Signals, threads and forks never catch a step half done."""

import contextlib
import os
import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fuzzing.judging import compare
from processes import run_script
from random_graphs import generate

import graphc
import graphc.tensor as T
from graphc.runtime.interrupts import signals


def repeat_until_interrupted(action, seconds):
    pressed = []

    def press(*_):
        pressed.append(True)  # Python drops an exception that it raises inside a finaliser.
        raise KeyboardInterrupt

    def repeat():  # Python 3.13 leaves the jump at the end of a `while` outside the `with` around it.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while not pressed:
            action()

    before = signal.signal(signal.SIGALRM, press)
    with contextlib.suppress(KeyboardInterrupt):
        repeat()
    signal.signal(signal.SIGALRM, before)


# Each would run for many minutes. The second has few steps, and the third does its work before its loop.
ENDLESS = {
    "many steps": "graphc.scan(lambda h: T.sin(T.arange(n) * h[0]).sum() + h, None, w, n_steps=n)[0][-1]",
    "heavy steps": "graphc.scan(lambda h: h + slow(h.sum()), outputs_info=w, n_steps=3)[0][-1]",
    "hoisted work": "graphc.scan(lambda h: T.tanh(h + slow(w.sum())), outputs_info=w, n_steps=3)[0][-1]",
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_ctrl_c_stops_a_scan_and_changes_nothing(kind, backend, tmp_path):
    if kind != "many steps" and backend != "cpu":
        pytest.skip("only on the CPU can a single kernel be stopped")
    script = f"""
        w, count, n = graphc.shared(np.ones(1)), graphc.shared(0), T.lscalar()
        slow = lambda s: T.sin(T.arange(n * 20)[:, None] * s + T.arange(n)).sum(1).max()
        f = graphc.function([n], [], updates={{w: {ENDLESS[kind]}, count: count + 1}})
        f(2), f(3)
        before = w.get_value()
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def press():
            global pressed
            pressed = time.process_time()
            os.kill(os.getpid(), signal.SIGINT)

        try:
            threading.Timer(0.5, press).start()
            f(200_000)
        except KeyboardInterrupt:
            print(time.process_time() - pressed)
        assert count.get_value() == 2 and (w.get_value() == before).all()
        f(2)
        assert count.get_value() == 3
    """
    assert float(run_script(script, tmp_path, timeout=120)) < 20  # benchmarks/stopping.py times it.


def counters(number):
    """Some are updated in place. Those that swap cannot both be."""
    state = [graphc.shared(np.zeros(k // 2 + 1)) for k in range(number)]
    sources = [state[k ^ 1 if k % 4 < 2 else k] for k in range(number)]
    return state, graphc.function([], [], updates=[(x, y + 1) for x, y in zip(state, sources, strict=True)])


def counts_of(state):
    return {value for x in state for value in x.get_value()}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interruption_at_any_moment_leaves_whole_steps(backend):
    state, step = counters(40)
    step(), step(), step()
    moments = random.Random(0)
    for _ in range(150):
        repeat_until_interrupted(step, moments.uniform(1e-5, 3e-3))
        assert len(counts_of(state)) == 1


def test_a_handler_that_saves_the_model_sees_whole_steps(backend):
    state, step = counters(40)
    step()
    seen = []
    before = signal.signal(signal.SIGALRM, lambda *_: seen.append(counts_of(state)))
    try:
        for taken in range(1, 40):
            signal.setitimer(signal.ITIMER_REAL, taken * 5e-5)
            while len(seen) < taken:
                step()
    finally:
        signal.signal(signal.SIGALRM, before)
    assert all(len(counts) == 1 for counts in seen)


def test_held_signals_merge_and_no_handler_runs_inside_itself():
    depths, running = [], []

    def handler(*_):
        running.append(True)
        depths.append(len(running))
        signals.hold()
        if len(depths) == 1:
            signal.raise_signal(signal.SIGUSR1)
        signals.release()
        running.pop()

    before = signal.signal(signal.SIGUSR1, handler)
    signals.hold()
    for _ in range(3):
        signal.raise_signal(signal.SIGUSR1)
    assert depths == []
    signals.deliver()
    assert depths == [1, 1]  # The one that came during its own handler too.
    signals.release()
    assert depths == [1, 1] and signal.signal(signal.SIGUSR1, before) is handler


def test_a_handler_that_raises_does_not_cost_the_next_its_turn():
    seen = []
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGHUP: lambda *_: seen.append(True)}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    signals.hold()
    for number in handlers:
        signal.raise_signal(number)
    assert seen == []
    with pytest.raises(KeyboardInterrupt):
        signals.release()
    assert seen == [True]
    assert {number: signal.signal(number, handler) for number, handler in before.items()} == handlers


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupted_load_is_whole_or_absent(tmp_path):
    state = [graphc.shared(np.zeros(1)) for _ in range(300)]
    for value in (0, 1):
        for x in state:
            x.set_value([value])
        graphc.save(tmp_path / f"{value}", state)

    def load_the_other():
        graphc.load(tmp_path / f"{1 - int(state[0].get_value()[0])}", state)

    moments = random.Random(0)
    for _ in range(60):
        repeat_until_interrupted(load_the_other, moments.uniform(1e-3, 3e-2))
        assert len(counts_of(state)) == 1


@contextlib.contextmanager
def hasty_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("staged", [False, True])
def test_threads_lose_no_update(backend, staged):
    total, x = graphc.shared(np.zeros(3)), T.dvector()
    f = graphc.function([x], [], updates={total: total + (x[x > 0] if staged else x).sum()})
    with hasty_switching(), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: [f(np.ones(k)) for _ in range(100)], range(1, 5)))
    assert total.get_value().tolist() == [1000] * 3


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("backend", ["interpreter", "cpu"], indirect=True)
def test_a_fork_during_another_threads_call_leaves_a_working_child(backend):
    parent, entered, forked = os.getpid(), threading.Event(), threading.Event()

    @graphc.as_op([T.dvector], [T.dvector])
    def paused(v):
        if os.getpid() == parent:
            entered.set()
            forked.wait()
        return v

    total, x = graphc.shared(0.0), T.dvector()
    f = graphc.function([x], [], updates={total: total + paused(x + 1).sum()})
    thread = threading.Thread(target=f, args=[np.ones(2)])
    thread.start()
    entered.wait()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(100)
            f(np.ones(3))
        finally:
            os._exit(int(total.get_value()))
    forked.set()
    thread.join()
    assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), total.get_value()) == (6, 4)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_a_function_that_calls_itself_is_refused(backend):
    x = T.dvector()
    f = graphc.function([x], graphc.as_op([T.dvector], [T.dvector])(lambda v: f(v))(x + 1) * 2)
    with pytest.raises(RuntimeError, match="inside one of its own calls"):
        f(np.ones(2))


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_threads_compile_at_once(backend):
    programs = list(map(generate, range(8)))
    with graphc.config.change_flags(mode="FAST_COMPILE"):
        expected = [program.run() for program in programs]
    with hasty_switching(), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda program: program.run(), programs))
    for arguments in zip(programs, results, expected, strict=True):
        compare(*arguments)
