"""Whole models: the examples' own after some training, Keras', and the benchmark's."""

import importlib
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import engines
import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.core.shared import SharedVariable
from graphc.core.walk import leaves

ROOT = Path(__file__).parents[2]
OPTIONS = SimpleNamespace(
    epochs=1, batch_size=20, rate=0.05, hidden=32, length=12, resume=None, tensorboard=None
)


def trained(monkeypatch, name, arguments):
    """A function that gives the probabilities of an example's model, once the example has fitted it."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    example, softmax, found = importlib.import_module(name), T.nnet.softmax, []
    monkeypatch.setattr(T.nnet, "softmax", lambda logits: found.append(softmax(logits)) or found[-1])
    graphc.config.floatX = "float32"
    with graphc.config.change_flags(mode="FAST_COMPILE"):
        example.fit(*arguments(example), OPTIONS)
    [probabilities] = found
    inputs = [x for x in leaves(found) if not isinstance(x, SharedVariable | T.Constant)]
    return graphc.function(inputs, probabilities)


@pytest.mark.parametrize(
    "engine", [engines.in_onnx_runtime, pytest.param(engines.in_openvino, marks=engines.needs_openvino)]
)
@pytest.mark.parametrize("name", ["mlp", "lenet"])
def test_the_image_examples(name, engine, monkeypatch, tmp_path):
    rng = np.random.default_rng(0)  # Sides that leave partial windows to pool.
    data = SimpleNamespace(
        images=rng.random((60, 10, 7), "float32"), labels=np.arange(60, dtype="int32") % 10
    )
    predict = trained(monkeypatch, name, lambda example: (data, data))
    engines.check(predict, tmp_path / "model.onnx", [data.images[:1]], [data.images[:37]], engine=engine)
    assert not engines.checks(tmp_path / "model.onnx")


def test_the_lstm_example(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(20, size=800, dtype="int32")
    predict = trained(monkeypatch, "char_lstm", lambda example: (example.Model(rng, 20, 16), codes))
    engines.check(predict, tmp_path / "model.onnx", [codes[:9, None]], [codes[:150].reshape(30, 5)])
    assert engines.operators(tmp_path / "model.onnx").count("Loop") == 1
    assert not engines.checks(tmp_path / "model.onnx")


@pytest.mark.skipif(not find_spec("keras"), reason="needs Keras 2.2.4, which the test extra installs")
def test_keras_models_in_the_test_phase(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", "theano")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setenv("GRAPHC_FLAGS", os.environ["GRAPHC_FLAGS"] + ",mode=FAST_COMPILE")
    command = [sys.executable, "-m", "graphc", "run", Path(__file__).with_name("keras_programs.py"), tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name in ("cnn", "lstm"):
        model = engines.in_onnx_runtime(tmp_path / f"{name}.onnx")
        for batch in (1, 5):
            with np.load(tmp_path / f"{name}_{batch}.npz") as case:
                np.testing.assert_allclose(model(case["x"])[0], case["y"], rtol=0, atol=1e-5)
    found = set(engines.operators(tmp_path / "cnn.onnx"))
    assert {"Conv", "MaxPool", "AveragePool", "Relu", "Gemm", "Softmax"} <= found
    assert not {"If", "ScatterElements"} & found


def test_lenet_has_the_operators_of_one_written_directly(tmp_path):
    import onnx_lenet

    exported, direct = (
        onnx_lenet.load(w, tmp_path) for w in (onnx_lenet.write_exported, onnx_lenet.write_direct)
    )
    for ours, theirs in zip(exported[1:], direct[1:], strict=True):  # Three more operators keep a NaN.
        assert " ".join(ours) == " ".join(theirs).replace("MaxPool", "MaxPool AveragePool HardSigmoid Mul")
    x = {"x": np.random.default_rng(0).random((3, 28, 28), "float32")}
    np.testing.assert_allclose(exported[0].run(None, x), direct[0].run(None, x), atol=1e-6)
