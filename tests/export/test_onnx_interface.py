"""What a user meets: names, shapes, dtypes, refusals and files."""

import errno
import os
import signal
import stat
import subprocess
import sys

import engines
import numpy as np
import pytest
import scipy.sparse
from engines import check, interpreted, onnx, operators

import graphc
import graphc.tensor as T
from graphc.errors import ExportError
from graphc.export import files


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def names(entries):
    return [entry.name for entry in entries]


def dims(entry):
    return [dim.dim_param or dim.dim_value for dim in entry.type.tensor_type.shape.dim]


def initialisers(path):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def layer(scale=1):
    x, w = T.fmatrix("x"), graphc.shared(np.arange(600, dtype="float32").reshape(30, 20) * scale, "w")
    return interpreted(
        [x], [x.dot(w) + 1, x[:, :20].dot(w.T * 2), x[:, :20] * graphc.shared(w.get_value()[0])]
    )


def test_names_and_values_are_kept_and_the_batch_is_free(backend, path):
    x, w, b = T.fmatrix("x"), graphc.shared(np.eye(4, 3, dtype="f"), "W"), graphc.shared(np.ones(3, "f"), "b")
    hidden = T.tanh(x.dot(w) + b)
    hidden.name = "hidden"
    step = graphc.function([], updates=[(w, w * 2)])
    step()
    graphc.export_onnx(graphc.function([x], {"again": hidden.dot(w.T)}, name="tied"), path)
    graph = onnx.load(path).graph
    assert (graph.name, names(graph.input), names(graph.output)) == ("tied", ["x"], ["again"])
    assert dims(graph.input[0]) == dims(graph.output[0]) == ["x_axis0", 4]
    assert operators(path) == ["Gemm", "Tanh", "Gemm"] and graph.node[1].output == ["hidden"]
    stored = {name: array.tolist() for name, array in initialisers(path).items()}
    assert stored == {"W": (2 * np.eye(4, 3)).tolist(), "b": [1, 1, 1]}


def test_names_that_are_missing_repeated_or_odd(path):
    given = [None, "x", "x", "x_2", "", "input", "a/b:0 é", 7, "\udc80", "Add"]
    inputs = [T.dscalar(name) for name in given]
    total = sum(x * graphc.shared(k + 1.0, "x") for k, x in enumerate(inputs))
    total.name = "x"
    outputs = [total, total, inputs[1], T.constant(2.5), graphc.shared(1.5, "s"), total + 1]
    check(interpreted(inputs, outputs), path, list(np.arange(10.0)))
    graph = onnx.load(path).graph
    assert names(graph.input) == [
        "input_2",
        "x",
        "x_3",
        "x_2",
        "input_3",
        "input",
        "a/b:0 é",
        "7",
        "?",
        "Add",
    ]
    assert len(set(names(graph.output))) == len(outputs)


def test_givens_defaults_and_unused_inputs(path):
    x, data, i, unused, scale = T.dvector(), graphc.shared(np.arange(6.0)), *T.lscalars(2), T.dscalar("scale")
    inputs = [i, unused, graphc.In(scale, value=3)]
    function = interpreted(inputs, x * scale, givens={x: data[2 * i : 2 * i + 2]})
    check(function, path, [1, 0], [2, 0, 0.5])


def test_float64_is_exact_and_warns_where_slow_unless_float32_is_asked_for(path):
    x, w = T.dtensor4("x"), graphc.shared(np.random.default_rng(0).normal(size=(2, 1, 2, 2)))
    function = interpreted([x], T.erf(T.nnet.conv2d(x, w) * 0.1).mean(axis=(2, 3)))
    images = np.random.default_rng(1).normal(size=(3, 1, 4, 4))
    with pytest.warns(UserWarning, match=r"(?s)test_onnx_interface.py.*no float64 conv2d.*float32=True"):
        check(function, path, [images])
    graphc.export_onnx(function, path, float32=True)
    [got] = engines.in_onnx_runtime(path)(images.astype("float32"))
    assert got.dtype == "float32" and {"Conv", "Erf"} <= set(operators(path))
    np.testing.assert_allclose(got, function(images), atol=1e-6)


@pytest.mark.parametrize("holder", [np.float64, graphc.shared])
@pytest.mark.parametrize(("number", "stored"), [(-1e100, "-inf"), (1e-100, "0")])
def test_a_number_that_float32_cannot_hold_is_warned_of(number, stored, holder, path):
    x = T.dvector("x")
    function = interpreted([x], T.maximum(x, holder(number)) * graphc.shared(np.array([1e-100, np.inf, 1])))
    with pytest.warns(
        UserWarning, match=rf"(?s)test_onnx_interface.py.*100, which becomes {stored}\."
    ) as said:
        graphc.export_onnx(function, path, float32=True)
    assert len(said) == 1


@pytest.mark.parametrize("choose", [T.switch, graphc.ifelse.ifelse])
def test_dropout_behind_a_shared_flag_exports_only_while_that_is_off(choose, path):
    x, noisy, stream = T.dmatrix("x"), graphc.shared(0.0), graphc.random.RandomStreams(0)

    def dropout(h):
        return choose(noisy, stream.binomial(h.shape) * h, h * 0.5)

    function = interpreted([x], [dropout(x).mean(), graphc.map(dropout, x)[0]])
    check(function, path, [np.ones((2, 3))])
    noisy.set_value(1.0)
    with pytest.raises(ExportError, match=r"(?s)stream.binomial.*a random draw"):
        graphc.export_onnx(function, path)


@graphc.as_op([T.dmatrix], [T.dmatrix])
def mine(x):
    return x


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: mine(x), "mine is an operation that runs in Python.*Fix: write it with"),
        (lambda x: graphc.map(lambda row: mine(x) * row, x)[0], "mine is an operation"),
        (lambda x: graphc.ifelse.ifelse(x.sum(), x, mine(x)), "mine is an operation"),
        (lambda x: x + graphc.random.RandomStreams(0).normal(x.shape), "a random draw.*Fix: build"),
        (lambda x: graphc.printing.Print()(x), "Print runs in Python.*Fix: remove it"),
        (lambda x: T.nlinalg.matrix_inverse(x), "ONNX has no such operator.*Fix: compute it outside"),
        (lambda x: x.dot(np.eye(2)).dot(np.eye(3)), r"dot fails whatever.*\(\?, 2\) and \(3, 3\)"),
        (lambda x: T.gammaln(x), "gammaln cannot be exported"),
        (lambda x: graphc.sparse.csr_from_dense(x), "a sparse matrix.*Fix: use a dense"),
        (lambda x: graphc.sparse.dot(graphc.shared(scipy.sparse.eye(2).tocsr()), x), "a sparse matrix"),
    ],
)
def test_a_refusal_names_the_line_and_the_fix_and_leaves_no_file(build, message, path):
    x = T.dmatrix("x")
    with pytest.raises(ExportError, match=f"(?s)^{__file__}:{build.__code__.co_firstlineno}: .*{message}"):
        graphc.export_onnx(interpreted([x], build(x)), path)
    assert not list(path.parent.iterdir())


def test_updates_and_other_mistakes_leave_the_earlier_file(path, monkeypatch):
    path.write_text("earlier")
    count = graphc.shared(0, "count")
    with pytest.raises(ExportError, match=r"(?s)export_onnx.*updates count.*made at.*Fix: export a function"):
        graphc.export_onnx(interpreted([], count, updates=[(count, count + 1)]), path)
    count.default_update = count + 1
    with pytest.raises(ExportError, match="no_default_updates=True"):
        graphc.export_onnx(interpreted([], count), path)
    with pytest.raises(ExportError, match="no outputs"):
        graphc.export_onnx(interpreted([], []), path)
    with pytest.raises(TypeError, match="not a compiled function"):
        graphc.export_onnx(count, path)
    with pytest.raises(FileNotFoundError, match="Fix: name a file in a folder that exists"):
        graphc.export_onnx(layer(), path.parent / "absent" / "model.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        graphc.export_onnx(layer(), path)
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "earlier"


def test_a_large_model_keeps_its_arrays_in_a_second_file(path, monkeypatch):
    arguments = [np.ones((2, 30), "float32")]
    monkeypatch.setattr(files, "LARGEST_MESSAGE", 2000)
    for scale in (1, 2, 2):
        check(layer(scale), path, arguments)
        assert len(list(path.parent.iterdir())) == 2 and path.stat().st_size < 2000
    before = {each: each.read_bytes() for each in path.parent.iterdir()}

    for fails_at in (1, 2):  # The second file, and then the model.
        syncs = []

        def sync(descriptor, syncs=syncs, fails_at=fails_at):
            syncs += [descriptor] * stat.S_ISREG(os.fstat(descriptor).st_mode)
            if len(syncs) == fails_at:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
            patch.setattr(os, "fsync", sync)
            graphc.export_onnx(layer(3), path)
        assert {each: each.read_bytes() for each in path.parent.iterdir()} == before
    monkeypatch.undo()
    check(layer(), path, arguments)
    assert list(path.parent.iterdir()) == [path]


def test_a_kill_leaves_the_earlier_file(path):
    path.write_text("earlier")
    program = (
        "import os, sys, graphc; x = graphc.tensor.vector(); os.fsync = lambda _: os.kill(os.getpid(), 9); "
        "graphc.export_onnx(graphc.function([x], -x, mode='FAST_COMPILE'), sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == -signal.SIGKILL
    assert path.read_text() == "earlier"
    graphc.export_onnx(layer(), path)
    assert list(path.parent.iterdir()) == [path]


def test_a_deep_graph(path):
    x = y = T.dvector("x")
    for _ in range(1500):
        y = T.sin(y)
    check(interpreted([x], y), path, [np.ones(2)])
