"""Oclgrind finds no race, divergent barrier or bad access in the examples' kernels.

It interprets each instruction, so the data is tiny. GRAPHC_TEST_OCLGRIND=all adds the slow cases.
"""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from needs import require, require_programs
from test_examples import idx

ROOT = Path(__file__).parents[2]
slow = pytest.mark.skipif(
    os.environ.get("GRAPHC_TEST_OCLGRIND") != "all", reason="is slow: `make opencl-check` runs it"
)

# The last batch of images is short, so that a plan with symbols runs too.
OPTIONS = {
    "mlp": ["--data=.", "--batch-size=20", "--hidden=70"],
    "lenet": ["--data=.", "--batch-size=20"],
    "char_lstm": ["--text=text", "--batch-size=5", "--length=7", "--hidden=12"],
}


@pytest.fixture(autouse=True)
def oclgrind():
    require_programs("oclgrind")
    require(importlib.util.find_spec("pyopencl"), "PyOpenCL")


def run(folder, device, *command):
    flags = f"{os.environ['GRAPHC_FLAGS']},device={device}"
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GRAPHC_FLAGS": flags}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def examined(folder, vector_bytes, *script):
    """What a script prints, and Oclgrind's findings, which do not show in its exit status."""
    oclgrind = ["oclgrind", "--data-races", "--uniform-writes", "--max-errors", "5", "--log", "findings"]
    runner = [sys.executable, ROOT / "tests" / "oclgrind_runner.py", str(vector_bytes)]
    return run(folder, "opencl", *oclgrind, *runner, *script), (folder / "findings").read_text()


@pytest.mark.parametrize(
    ("example", "vector_bytes"),
    [
        ("mlp", 0),
        ("mlp", 32),
        *(pytest.param(name, width, marks=slow) for name in ("lenet", "char_lstm") for width in (0, 32)),
    ],
)
def test_an_example_is_clean(tmp_path, example, vector_bytes):
    rng = np.random.default_rng(0)
    for prefix, count in (("train", 23), ("t10k", 3)):
        (tmp_path / f"{prefix}-images-idx3-ubyte").write_bytes(idx(rng.integers(0, 256, (count, 6, 7))))
        (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(idx(np.arange(count) % 10))
    (tmp_path / "text").write_text("the quick brown fox jumps over the lazy dog. " * 2)
    script = [ROOT / "examples" / f"{example}.py", "--epochs=1", *OPTIONS[example]]
    printed, findings = examined(tmp_path, vector_bytes, *script)
    assert findings == ""
    got, want = (
        re.search(r"loss ([\d.]+)", s)[1] for s in (printed, run(tmp_path, "cpu", sys.executable, *script))
    )
    assert float(got) == pytest.approx(float(want), abs=1e-4)


@slow
def test_random_graphs_are_clean_and_right(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_TEST_BACKENDS", "opencl")
    monkeypatch.delenv("GRAPHC_TEST_CACHE", raising=False)  # Its binaries were optimised.
    oclgrind = ["oclgrind", "--data-races", "--max-errors", "5", "--log", tmp_path / "findings"]
    oclgrind += ["--build-options", "-cl-opt-disable"]  # Its optimiser emits llvm.abs, which it cannot run.
    run(
        ROOT,
        "opencl",
        *oclgrind,
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "tests/fuzzing/test_random_graphs.py",
    )
    assert (tmp_path / "findings").read_text() == ""


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("Writer.barrier = lambda *_, **__: None", "data race"),
        ("Point.index = lambda *a, index=Point.index: index(*a) + ' + 1'", "Invalid"),
    ],
)
def test_a_planted_fault_is_found(tmp_path, fault, finding):
    lines = ["import graphc, numpy", "from graphc.codegen.gpu.writer import Point, Writer", fault]
    lines.append("graphc.function([], graphc.shared(numpy.ones((3, 50), 'float32')).sum(1))()")
    (tmp_path / "faulty.py").write_text("\n".join(lines))
    assert finding in examined(tmp_path, 0, "faulty.py")[1]


def test_a_drivers_binaries_are_cached_and_replaced_if_it_refuses_them(tmp_path, monkeypatch):
    """Here, because PoCL keeps its own cache, and Oclgrind is a driver that does not."""
    monkeypatch.setenv("GRAPHC_FLAGS", f"{os.environ['GRAPHC_FLAGS']},base_compiledir={tmp_path / 'cache'}")

    def printed(change):
        lines = ["import graphc", "from graphc.runtime.cache import Cache", change]
        lines.append("print(graphc.function([], graphc.shared(6) * 7)())")
        return run(tmp_path, "opencl", "oclgrind", sys.executable, "-c", "\n".join(lines)).split()

    assert printed("Cache.put = lambda *a, put=Cache.put: (put(*a), print('built'))") == ["built", "42"]
    assert printed("Cache.put = None") == ["42"]
    assert printed("Cache.get, Cache.put = lambda *_: b'old', lambda *_: print('built')") == ["built", "42"]
