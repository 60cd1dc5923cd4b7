"""A plan from the cache serves only the graph and the sizes that it was built for."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.compile import progress
from graphc.compile.native import plan_cache, stage
from graphc.compile.options import Options


@pytest.fixture(autouse=True)
def lowered():
    graphc.config.cache_plans = True
    with mock.patch.object(stage, "lower", wraps=stage.lower) as spy:
        yield spy


def model(salt, scale=0.5, axis=0, activation=T.tanh, dtype="float64", mode=None):
    x, rows = T.matrix("x", dtype), T.lvector("rows")
    total = graphc.shared(np.zeros(3, dtype))
    h = x[rows] + salt
    for _ in range(20):
        h = h - h.mean(axis, keepdims=True) / 2
    h = graphc.ifelse.ifelse(h[0, 0] > 0, h * 2, T.cos(h))
    states = graphc.scan(lambda row, state: activation(row + state * scale), [h], [h[0]])[0]
    return graphc.function([x, rows], states + total, updates={total: total + states[-1]}, mode=mode)


def arguments(count, dtype="float64"):
    return np.arange(15, dtype=dtype).reshape(5, 3) / 9, np.arange(count) % 5


@pytest.fixture
def salt():
    """Sets this run's graphs apart from those in a cache that lasts. No kernel's text holds it."""
    return T.constant(np.random.default_rng().normal(size=(1, 3)).astype("float32"))


def test_a_second_function_lowers_nothing_at_any_size(salt, lowered):
    first, second = model(salt), model(salt)
    expected = [first(*arguments(count)) for count in (4, 6, 7, 4)]
    lowered.reset_mock()
    for count, want in zip((4, 6, 7, 4), expected, strict=True):
        np.testing.assert_array_equal(second(*arguments(count)), want)
    assert not lowered.called


def test_a_stored_plan_may_be_followed_by_a_new_one(salt):
    model(salt)(*arguments(4))
    f, oracle = model(salt), model(salt, mode="FAST_COMPILE")
    for count in 4, 6, 7:
        np.testing.assert_allclose(f(*arguments(count)), oracle(*arguments(count)))
    assert len(f.program.stages[0].plans) == 2


@pytest.mark.parametrize(
    "change", [{"scale": 0.25}, {"axis": 1}, {"activation": T.sin}, {"dtype": "float32"}]
)
def test_another_graph_gets_a_plan_of_its_own(salt, change):
    model(salt)(*arguments(4))
    given = arguments(4, change.get("dtype", "float64"))
    want = model(salt, **change, mode="FAST_COMPILE")(*given)
    np.testing.assert_allclose(model(salt, **change)(*given), want, rtol=1e-4, atol=1e-5)


def test_errors_and_explanations_still_name_lines(salt, lowered, capsys):
    model(salt)(*arguments(4))
    f = model(salt)
    f(*arguments(4))
    assert lowered.call_count == 1
    with pytest.raises(IndexError, match=r"test_plan_cache\.py:\d+: h = x\[rows\]"):
        f(arguments(4)[0], [0, 1, 9, 2])
    graphc.explain(f)
    assert "test_plan_cache.py" in capsys.readouterr().out


def test_nothing_is_stored_once_graphc_has_changed_under_a_process(monkeypatch):
    assert plan_cache._compiler_identity.__wrapped__()
    monkeypatch.setattr(plan_cache, "_IMPORTED_AT", 0)
    assert plan_cache._compiler_identity.__wrapped__() is None


def test_another_process_finds_the_plans():
    script = """
import sys, numpy as np, test_plan_cache as t
from graphc.runtime.extents import input_dim
t.graphc.config.cache_plans = True
if sys.argv[1] == "again":
    t.stage.lower, others = None, [input_dim(k, 0) for k in (3, 2, 1, 0)]
f = t.model(0.5)
print([f(*t.arguments(count)).sum() for count in (4, 6, 7)])
"""
    folder = os.path.dirname(__file__)
    path = {"PYTHONPATH": os.pathsep.join([folder, *sys.path])}
    first, again = (
        subprocess.check_output([sys.executable, "-c", script, word], env=os.environ | path)
        for word in ("first", "again")
    )
    assert first == again


def test_a_long_compilation_shows_a_line_on_a_terminal_and_clears_it(monkeypatch):
    screen, terminal = os.openpty()
    monkeypatch.setattr(progress, "_STDERR", terminal)
    with progress.compiling(Options.configured()):
        pass
    os.write(terminal, b"|")
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    with progress.compiling(Options.configured()):
        shown = b""
        while b"\b" not in shown:
            shown += os.read(screen, 200)
    assert shown.startswith(b"|graphc is compiling...\b")
    assert os.read(screen, 200).lstrip(b"\b").startswith(b" " * len("graphc is compiling..."))
    os.close(screen)
    os.close(terminal)
