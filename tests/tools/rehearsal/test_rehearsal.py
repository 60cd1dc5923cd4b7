"""`graphc rehearse`, on scripts with one planted fault each. A comment marks the line to be named."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest
import standin
from needs import require

from graphc.runtime.cuda import nvrtc

ROOT = Path(__file__).parents[3]
MODEL = """
import numpy as np, theano, theano.tensor as T
theano.config.floatX = "float32"
rng = np.random.RandomState(0)
x, w = T.matrix("x"), theano.shared(rng.randn(8, WIDTH).astype("float32"), "w")
hidden = T.tanh(x.dot(w))  # hidden
cost = T.sqr(hidden).mean()  # cost
step = theano.function([x], cost, updates=[(w, w - T.cast(T.grad(cost, w), "float32"))])
for _ in range(CALLS):
    print(step(rng.randn(BATCH, 8).astype("float32")))
"""


class Rehearsed(NamedTuple):
    status: int
    text: str
    report: dict
    script: Path

    def finding(self, kind, marker=None):
        [found] = [each for each in self.report["findings"] if each["kind"] == kind]
        if marker:
            assert found["file"] == str(self.script)
            assert self.script.read_text().splitlines()[found["line"] - 1].endswith(f"# {marker}")
            assert f"{self.script.name}:{found['line']}" in self.text
        return found["message"]


def model(*edits, width=16, batch=4, calls=3):
    text = MODEL.replace("WIDTH", str(width)).replace("BATCH", str(batch)).replace("CALLS", str(calls))
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return text


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "graphc", *map(str, arguments)], cwd=ROOT, capture_output=True, text=True
    )


@pytest.fixture
def rehearse(tmp_path):
    require(nvrtc.installed(), "NVRTC")

    def rehearse(text, *options, gpu="t4"):
        script, report = tmp_path / "mon modèle.py", tmp_path / "report.json"
        script.write_text(textwrap.dedent(text))
        done = command("rehearse", "--gpu", gpu, "--json", report, *options, script)
        assert "Verdict: " in done.stdout and "Rehearsing" not in done.stderr, done.stderr
        return Rehearsed(done.returncode, done.stdout, json.loads(report.read_text()), script)

    return rehearse


def test_a_sound_script_passes_on_one_screen_and_prints_what_it_always_does(rehearse):
    done = rehearse(
        model(("T.sqr(hidden)", "T.sqr(hidden * T.shared_randomstreams.RandomStreams(1).uniform((16,)))"))
    )
    printed, _, report = done.text.partition("\nRehearsal of ")
    assert printed == command("run", done.script).stdout
    assert (done.status, done.report["ok"], done.report["findings"]) == (0, True, [])
    assert set(done.report["checks"].values()) == {"passed"}
    [step] = done.report["functions"]
    assert (step["name"], step["calls"], step["shapes"]) == ("step", 3, [[4, 8]])
    assert step["kernels"] == step["compiled"] == step["simulated"] > 0
    assert step["moved_bytes"] == sum(each["moved_bytes"] for each in step["work"]) > 0
    assert all(each["sectors"] >= each["least_sectors"] > 0 for each in step["work"])
    assert f"{step['launches']}  {step['moved_bytes'] / 1024:.1f} KB" in report
    lines = report.splitlines()
    assert len(lines) <= 30 and max(map(len, lines[1:])) <= 100 and "estimate" in report
    assert lines[-1] == "Verdict: it would work on the T4."


def test_a_model_that_is_too_large_is_told_the_batch_size_that_fits(rehearse):
    done = rehearse(model(width=2048, batch=200, calls=1), "--memory", "635MiB")
    assert (done.status, done.report["ok"]) == (1, False) and done.report["peak_bytes"] > 635 << 20
    batch = int(re.search(r"batch size of ([\d,]+)", done.finding("memory", "hidden"))[1].replace(",", ""))
    for size, status in (batch, 0), (batch + 1, 1):
        assert rehearse(model(width=2048, batch=size, calls=1), "--memory", "635MiB").status == status


def test_a_memory_budget_is_suggested_and_then_fits(rehearse):
    deep = ("cost = ", "for _ in range(7): hidden = T.tanh(hidden.dot(w.T).dot(w))\ncost = ")
    script = model(deep, width=2048, batch=32, calls=1)
    done = rehearse(script, "--memory", "635MiB")
    budget = re.search(r"memory_budget=(\S+),", done.finding("memory"))[1]
    script = script.replace("rng = ", f"theano.config.memory_budget = {budget!r}\nrng = ")
    assert rehearse(script, "--memory", "635MiB").status == 0


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("b = theano.shared(np.zeros(16), 'b')  # leak\nhidden += b", "in the shared variable b"),
        ("hidden = hidden * np.ones(16)  # leak", "in the constant"),
        (
            "hidden = hidden / x.shape[0]  # leak",
            "div joins float32 with the length of an axis, which is int64",
        ),
    ],
)
def test_a_float64_leak_is_a_warning_at_the_line_where_it_enters(rehearse, lines, cause):
    done = rehearse(model(("cost = ", f"{lines}\ncost = ")))
    assert done.status == 0 and cause in done.finding("float64", "leak")


@pytest.mark.parametrize(("gpu", "is_slow"), [("t4", True), ("h100", False)])
def test_a_float64_model_is_a_warning_on_a_card_that_is_slow_at_it(rehearse, gpu, is_slow):
    done = rehearse(model(("float32", "float64")), gpu=gpu)
    assert done.status == 0 and done.report["checks"]["float64"] == ("warning" if is_slow else "passed")


def test_a_nan_is_traced_to_its_call_and_its_line(rehearse):
    planted = "left = theano.shared(np.float32(5.5))\nleft.default_update = left - 1\n"
    planted += "hidden = hidden * T.sqrt(left)  # nan\ncost = "
    done = rehearse(model(("cost = ", planted), calls=9))
    assert done.status == 1 and "In call 7 of step" in done.finding("nan", "nan")


@pytest.mark.parametrize(("kind", "wrong"), [("mismatch", "sinf"), ("compile", "no_such_function")])
def test_a_wrong_kernel_is_reported_at_its_line(rehearse, kind, wrong):
    done = rehearse(f"""
        import numpy as np, graphc, graphc.tensor as T
        from graphc.codegen.emit.routine import Arguments

        def spoilt(self, helpers, text, schedule, sound=Arguments.routine):
            if "__global__" in text:
                text, *helpers = (part.replace("tanf(", "{wrong}(") for part in (text, *helpers))
            return sound(self, helpers, text, schedule)

        Arguments.routine = spoilt
        x = T.fmatrix()
        sums = x.cumsum(axis=0)
        slopes = T.tan(sums.T)  # wrong
        graphc.function([x], [sums, slopes])(np.ones((5, 3), "float32"))
    """)
    assert done.status == 1 and done.finding(kind, "wrong")


def test_a_large_transfer_in_every_call_is_a_warning(rehearse):
    done = rehearse(model(batch=200_000, width=2))
    assert done.status == 0 and "argument x" in done.finding("transfer")


def test_library_calls_and_host_calls_are_listed_and_change_no_verdict(rehearse):
    done = rehearse("""
        import numpy as np, graphc, graphc.tensor as T
        x = T.fmatrix()
        product = x.dot(x)
        graphc.function([x], T.nlinalg.pinv(product.max(0).reshape((2, -1))))(np.eye(512, dtype="float32"))
    """)
    [function] = done.report["functions"]
    assert [(call["name"], call["line"]) for call in function["library_calls"]] == [
        ("cuBLAS matrix product", 4)
    ]
    assert [call["line"] for call in function["host_calls"]] == [5]
    product = function["work"][0]
    assert (product["name"], product["sectors"]) == ("cuBLAS matrix product", None)
    assert product["moved_bytes"] == 2 * 512 * 512 * 4  # It reads x once, for both operands.
    assert done.status == 0 and "not simulated: cuBLAS" in done.text and "library workspace" in done.text


@pytest.mark.parametrize(
    ("script", "status", "verdict"),
    [
        ("print('no function')", 2, "unknown"),
        ("import graphc.runtime.cuda.nvrtc as n; n.installed = list" + model(), 2, "unknown"),
        (model() + "raise KeyError", 1, "exited with status 1"),
    ],
    ids=["no function", "no NVRTC", "a crash"],
)
def test_what_did_not_run_has_not_passed(rehearse, script, status, verdict):
    done = rehearse(script)
    assert (done.status, done.report["ok"]) == (status, False) and verdict in done.text.splitlines()[-1]
    assert status == 1 or done.report["checks"]["compile"] == "not run"


def test_an_interrupted_simulation_leaves_both_checks_of_kernels_not_run(rehearse):
    stop = "import signal, graphc.tools.rehearsal.simulating as s\n"
    stop += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A background job ignores it.
    stop += "s.PlanSimulation.run = lambda *_: signal.raise_signal(signal.SIGINT)"
    checks = rehearse(stop + model()).report["checks"]
    assert checks["compile"] == checks["mismatch"] == "not run"


def test_a_terminal_gets_a_line_of_progress_that_is_then_erased(tmp_path):
    require(nvrtc.installed(), "NVRTC")
    script, (screen, terminal) = tmp_path / "train.py", os.openpty()
    script.write_text(model())
    arguments = [sys.executable, "-m", "graphc", "rehearse", "--gpu", "h200", script]
    done = subprocess.run(arguments, cwd=ROOT, stdout=subprocess.PIPE, stderr=terminal, text=True)
    shown = os.read(screen, 10_000).decode()
    os.close(screen), os.close(terminal)
    assert "on H200 SXM, sm_90, 139.8 GB" in done.stdout and "Rehearsing" not in done.stdout
    assert "Rehearsing step: launch 2 of " in shown and re.search(r"\x08( +)\x08+$", shown)


def test_an_endless_script_is_stopped(rehearse):
    done = rehearse(model(("print(step", "(step"), calls=10**12), "--seconds", "1")
    assert (done.status, done.report["script_status"]) == (0, None) and "stopped early" in done.text


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--gpu", "h900"], "rtx4090"),
        (["--gpu", "t4", "--memory", "lots"], "8GB"),
        (["--gpu", "t4"], "there is no script"),
    ],
)
def test_bad_arguments(options, complaint):
    done = command("rehearse", *options, "absent.py")
    assert done.returncode == 2 and complaint in done.stderr


@standin.starts_one
def test_the_memory_figure_covers_all_that_a_driver_is_asked_for(tmp_path):
    require(nvrtc.installed(), "NVRTC")
    script, report = ["examples/lenet.py", "--epochs=1", "--picture", tmp_path / "p.png"], tmp_path / "r.json"
    assert command("rehearse", "--gpu", "h100", "--json", report, *script).returncode == 0
    counted = f"""
import runpy, sys, standin
sys.argv, sys.path[0] = {list(map(str, script))}, "examples"
with standin.without_running():
    runpy.run_path(sys.argv[0], run_name="__main__")
print(standin.counter("peak_bytes"))
"""
    flags = f"{os.environ['GRAPHC_FLAGS']},device=cuda"
    h100 = {"STANDIN_ARCHITECTURE": 90, "STANDIN_MULTIPROCESSORS": 132}
    printed = standin.run("cuda-bindings", "-c", counted, GRAPHC_FLAGS=flags, **h100).stdout
    seen = int(printed.split()[-1])
    assert seen <= json.loads(report.read_text())["allocated_bytes"] <= 1.5 * seen
