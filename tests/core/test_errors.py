"""An error names the user's line, the values involved and a fix, and a failed call changes nothing."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphc.tensor as T
from graphc import function, shared
from graphc.errors import ShapeError, UnusedInputError


def assert_reported(error, line, *words):
    place, *_, fix = lines = str(error).splitlines()
    assert re.match(rf"{re.escape(__file__)}:\d+: .*{re.escape(line)}", place), error
    assert fix.startswith("Fix: ") and all(word in "\n".join(lines[1:]) for word in words), error


ROW, LABELS = np.ones((1, 2), "float32"), np.int32([0])


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ([np.ones((1, 2)), LABELS], {}, ["argument 1 (x) of train", "float32", "float64", "np.asarray"]),
        ([ROW[0], LABELS], {}, ["argument 1 (x)", "2-d", "(2,)"]),
        ([np.ones((3, 2), "float32"), LABELS], {}, ["(3, 2)", "axis 0", "broadcastable"]),
        ([ROW, [0.5]], {}, ["argument 2 (y)", "int32", "[0.5]"]),
        ([[[1], [1, 2]], LABELS], {}, ["not rectangular"]),
        ([ROW, None], {}, ["argument 2 (y)", "None"]),
        ([ROW, np.array(["a"])], {}, ["argument 2 (y)", "<U1"]),
        ([ROW, np.ma.array(LABELS)], {}, ["masked"]),
        ([ROW, T.ivector("other")], {}, ["symbolic", "other"]),
        ([ROW], {}, ["argument 2 (y)", "missing", "(x, y)"]),
        ([ROW, LABELS, 1], {}, ["takes 2", "given 3"]),
        ([ROW], {"z": 1}, ["'z'", "(x, y)"]),
        ([ROW, LABELS], {"x": ROW}, ["argument 1 (x)", "twice"]),
    ],
)
def test_bad_arguments(args, kwargs, words, backend):
    x, y, calls = T.frow("x"), T.ivector("y"), shared(0)
    train = function([x, y], x[0, y], updates={calls: calls + 1}, name="train")
    train(ROW, LABELS)
    with pytest.raises(TypeError) as caught:
        train(*args, **kwargs)
    assert_reported(caught.value, "train(*args, **kwargs)", *words)
    assert calls.get_value() == 1


def test_bad_data_names_the_line_that_built_the_operation(backend):
    x, i, d = T.dmatrix("x"), T.lvector("i"), T.lscalar("d")
    w, calls = shared(np.ones((3, 2)), "W"), shared(0)
    hidden = T.dot(x, w)
    picked = hidden[i]
    ratio = i // d
    f = function([x, i, d], [picked, ratio], updates=[(calls, calls + 1), (w, w * 2)])
    good = np.ones((4, 3))
    f(good, [0], 1)
    for arguments, kind, *expected in [
        ((np.ones((4, 2)), [0], 1), ShapeError, "hidden = T.dot(x, w)", "x is (4, 2)", "W is (3, 2)"),
        ((good, [7], 1), IndexError, "picked = hidden[i]", "index 7", "length is 4"),
        ((good, [1], 0), ZeroDivisionError, "ratio = i // d", "zero"),
    ]:
        with pytest.raises(kind) as caught:
            f(*arguments)
        assert_reported(caught.value, *expected)
        assert calls.get_value() == 1
        assert_array_equal(w.get_value(), np.full((3, 2), 2))


X, Y, W = T.dvector("x"), T.dvector("y"), shared(np.ones(2), "w")


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"inputs": X}, TypeError, ["not a list"]),
        ({"inputs": [X, W]}, TypeError, ["input 2, w,", "shared"]),
        ({"inputs": [X, T.constant(1)]}, TypeError, ["input 2"]),
        ({"inputs": [X, X]}, UnusedInputError, ["x is an input twice"]),
        ({"outputs": [X, [X]]}, TypeError, ["output 2"]),
        ({"updates": (W, X)}, TypeError, ["pairs"]),
        ({"updates": {Y: X}}, TypeError, ["y is updated", "not a shared"]),
        ({"updates": [(W, X), (W, X)]}, ValueError, ["w has two updates"]),
        ({"updates": {W: X.astype("float32")}}, TypeError, ["float32", "T.cast(update, 'float64')"]),
        ({"updates": {W: X.sum(keepdims=True)}}, TypeError, ["patternbroadcast"]),
        ({"updates": {W: X.sum()}}, TypeError, ["1-d"]),
        ({"givens": {X: W}}, RuntimeError, ["x is an input"]),
        ({"givens": {Y: T.fvector("f")}}, TypeError, ["float64", "float32"]),
        ({"givens": [(Y, W), (W, X)]}, ValueError, ["list w first"]),
        ({"mode": "DebugMode"}, ValueError, ["'DebugMode'", "FAST_COMPILE"]),
        ({"on_unused_input": "never"}, ValueError, ["'never'"]),
    ],
)
def test_bad_definitions(options, kind, words):
    with pytest.raises(kind) as caught:
        function(**{"inputs": [X], "outputs": X} | options)
    assert_reported(caught.value, "function(**", *words)
