"""`profile=True`. No test depends on how long anything takes."""

import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.tools import profiling


def model(**options):
    x, w = T.dmatrix("x"), graphc.shared(np.eye(3))
    hidden = T.tanh(T.dot(x, w))
    totals, _ = graphc.scan(lambda row, total: T.sin(total + row), hidden, T.zeros((3,), "float64"))
    return graphc.function([x], totals[-1], updates={w: w * 2}, **options)


def summary(f, **options):
    f.profile.summary(text := io.StringIO(), **options)
    return text.getvalue()


def test_a_profile_changes_no_result_and_names_kernels_and_lines(backend):
    f, plain = model(profile=True, name="step"), model(mode="FAST_COMPILE")
    assert plain.profile is None and "0 calls" in summary(f)
    for rows in (4, 4, 5):
        assert_allclose(f(np.ones((rows, 3))), plain(np.ones((rows, 3))))
    heading, kernels, lines = summary(f).split("\nTime by ")
    assert re.match(r"Profile of step made at test_profiles.py:\d+: 3 calls", heading)
    on_a_gpu = "generated OpenCL" if backend.startswith("opencl") else "generated CUDA"
    assert {"interpreter": "NumPy", "cpu": "generated C"}.get(backend, on_a_gpu) in kernels
    assert "dot" in kernels and "sin" in kernels
    assert "hidden = T.tanh(T.dot(x, w))" in lines and "totals, _ = graphc.scan(" in lines
    shares = [sum(map(float, re.findall(r"([\d.]+)%", part))) for part in (kernels, lines)]
    assert 0 < shares[0] <= 101 and shares[1] == pytest.approx(shares[0], abs=1.5)
    assert "more, with" in summary(f, n_ops_to_print=1)


def test_the_trace_nests_each_kernel_in_its_call(backend, tmp_path):
    f = model(profile='a "name"')
    for _ in range(3):
        f(np.ones((4, 3)))
    f.profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert all(event["ph"] == "X" and min(event["ts"], event["dur"]) >= 0 for event in events)
    calls = [event for event in events if event["name"].startswith('a "name"')]
    assert len(calls) == 3 < len(events)
    for event in events:
        if event in calls:
            free, end = event["ts"], event["ts"] + event["dur"]
        else:
            assert free <= event["ts"] and (free := event["ts"] + event["dur"]) <= end
            assert "test_profiles.py:" in event["args"]["lines"]
    summary(f)


def test_a_long_run_keeps_only_its_latest_calls_for_the_trace(monkeypatch, tmp_path):
    monkeypatch.setattr(profiling, "_TRACED_EVENTS", 10)
    x = T.dscalar("x")
    f = graphc.function([x], T.exp(x), profile=True, mode="FAST_COMPILE")
    for _ in range(50):
        f(0)
    f.profile.write_trace(tmp_path / "trace.json")
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == 10
    assert "50 calls" in summary(f)


def test_host_callbacks_are_timed(backend):
    x = T.dvector("x")
    shown = graphc.printing.Print(global_fn=lambda op, value: None)
    totals, _ = graphc.scan(lambda row: shown(row) + 1, x)
    f = graphc.function([x], shown(totals * 2) + 1, profile=True)
    for _ in range(2):
        assert_allclose(f([1, 2]), [5, 7])
    assert len(re.findall(r"print .* host callback", summary(f))) == 2


def test_the_guard_and_a_profile_work_together():
    f = model(profile=True, mode="NanGuardMode")
    f(np.ones((4, 3)))
    assert re.search(r"tanh .* NumPy", summary(f))
    with pytest.raises(AssertionError, match="NaN detected"):
        f(np.full((4, 3), np.nan))


def test_functions_can_share_a_profile():
    first = model(profile=True, mode="FAST_COMPILE")
    for f in (first, model(profile=first.profile, mode="FAST_COMPILE")):
        f(np.ones((4, 3)))
    assert "2 calls" in summary(first)


def test_the_setting_profiles_every_function_and_reports_at_exit():
    program = (
        "import graphc, graphc.tensor as T; graphc.config.profile = True; x = T.dscalar(); "
        "graphc.function([x], x + 1, name='adder', mode='FAST_COMPILE')(1)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stderr.count("Profile of adder") == 1
