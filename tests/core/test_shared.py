from types import SimpleNamespace

import numpy as np
import pytest
from backends import assert_same
from numpy.testing import assert_array_equal

import graphc.tensor as T
from graphc import In, function, shared
from graphc.compile import devices
from graphc.compile.parameters import Parameters


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(1, "int64"), (1.0, "float64"), (np.float32(1), "float32"), (np.ones((1, 3), "uint8"), "uint8")],
)
def test_the_type_comes_from_the_value(value, dtype):
    w = shared(value)
    assert w.type == T.TensorType(dtype, [False] * np.ndim(value))
    assert_same(w.get_value(), np.array(value, dtype))
    assert not hasattr(w, "default_update")


def test_values_are_copied_unless_borrowed():
    v = np.zeros(2)
    copied, borrowed, assigned = shared(v), shared(v, borrow=True), shared(v)
    assigned.set_value(v)
    v[0] = 1
    copied.get_value()[1] = copied.get_value(return_internal_type=True)[1] = 5
    assert_array_equal([copied.get_value(), assigned.get_value()], np.zeros((2, 2)))
    copied.set_value(v, borrow=True)
    assert copied.get_value(borrow=True) is borrowed.get_value(borrow=True) is v


def test_set_value_converts_as_the_variable_was_told():
    v = np.zeros(2, "float32")
    plain, lenient, strict = shared(v, "plain"), shared(v, allow_downcast=True), shared(v, strict=True)
    plain.set_value([1, 2, 3])
    lenient.set_value(np.array([0.1]))
    for variable, value in [(plain, np.ones(2)), (plain, np.float32(1)), (strict, [1, 2])]:
        with pytest.raises(TypeError, match="the value of"):
            variable.set_value(value)
    assert_same(plain.get_value(), np.float32([1, 2, 3]))
    assert_same(lenient.get_value(), np.float32([0.1]))


def test_broadcastable_axes(backend):
    row, m = shared(np.ones((1, 2)), broadcastable=(True, False)), T.dmatrix()
    assert_array_equal(function([m], m + row)(np.ones((3, 2))), np.full((3, 2), 2))
    with pytest.raises(TypeError, match="axis 0 is declared broadcastable"):
        row.set_value(np.ones((2, 2)))


def test_functions_see_new_values_in_any_layout(backend):
    w = shared(np.zeros((2, 2)))
    f = function([], w.sum(axis=0), updates={w: w + 1})
    frozen = np.broadcast_to(np.arange(3.0), (2, 3))
    for value in (np.ones((2, 2)), np.arange(6.0).reshape(2, 3).T, frozen):
        original = value.copy()
        w.set_value(value, borrow=True)
        assert_array_equal([f(), f()], [original.sum(0), (original + 1).sum(0)])
    assert_array_equal(frozen, original)


@pytest.mark.parametrize(
    "value", ["text", None, [[1], [1, 2]], 1j, np.complex64(1), np.ma.zeros(2), T.dscalar()]
)
def test_values_that_are_not_tensors_are_refused(value):
    with pytest.raises(TypeError, match=r"test_shared.py:\d+: shared\(value\)\n.*\nFix: "):
        shared(value)


def on_gpu(dtype, *shape):
    return SimpleNamespace(__cuda_array_interface__={"typestr": np.dtype(dtype).str, "shape": shape})


def test_gpu_arrays_are_checked_and_handed_to_the_gpu(monkeypatch):
    array = on_gpu("float32", 2, 3)
    with pytest.raises(TypeError, match="device=cuda"):
        shared(array)
    monkeypatch.setattr(devices, "configured_gpu", lambda: SimpleNamespace(adopt=lambda *given: given))
    w = shared(array)
    assert w.type == T.fmatrix().type and w.get_value(True, True) == (array, True)
    w.set_value(array, borrow=True)
    assert w.get_value(True, True) == (array, False)

    parameters = Parameters([In(T.fmatrix())], None, "float64", takes_gpu_arrays=True)
    assert parameters.bind([array], {})[0] is array
    for wrong, cause in [(on_gpu("float64", 2, 3), "must be float32"), (on_gpu("float32", 6), "must be 2-d")]:
        with pytest.raises(TypeError, match=cause):
            w.set_value(wrong)
        with pytest.raises(TypeError, match=cause):
            parameters.bind([wrong], {})
