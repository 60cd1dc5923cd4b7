"""benchmarks/sweep.py: its calls are sound, and its verdict follows its figures."""

import numpy as np
import pytest
import sweep
from sweep_calls import CALLS

import graphc


def test_every_call_runs_beside_its_peer():
    graphc.config.mode = "FAST_COMPILE"
    with np.errstate(all="ignore"):
        kinds = {name: list(sweep.measure(call, 0.01, repeats=1)) for name, call in CALLS.items()}
    assert (kinds["sort"], kinds["argsort"]) == (["value", "gradient"], ["value"])
    assert sweep.explained() <= set(CALLS)


@pytest.mark.parametrize(
    ("name", "times", "fault"),
    [
        ("exp", (4, 40), None),
        ("exp", (6, 60), "exp takes 6.0 times as long"),
        ("j0", (6, 60), None),
        ("j0", (6, 600), "j0 grows 10.0 times as fast"),
    ],
)
def test_a_slow_function_needs_a_reason_and_none_excuses_growth(name, times, fault, monkeypatch):
    monkeypatch.setattr(sweep, "measure", lambda call, scale: {"value": (times[scale > 1], scale)})
    assert sweep.sweep([name]) == ([fault] if fault else [])
