"""Arrays come in and go out by DLPack."""

import ctypes

import numpy as np
import pytest

import graphc
import graphc.tensor as T


class Foreign:
    """Another library's array, which has DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class ForeignBfloat16:
    def __init__(self, values):
        self.bits = (np.float32(values).view("uint32") >> 16).astype("uint16")

    def __dlpack__(self, **_):
        capsule = self.bits.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(tensor + 20).value = 4  # DLTensor.dtype.code = kDLBfloat
        return capsule


def test_arguments_and_shared_variables_take_them(backend):
    array, x = np.arange(6, dtype="float32").reshape(2, 3), T.fmatrix()
    w = graphc.shared(Foreign(array.T), strict=True)
    f = graphc.function([x], updates={w: w + x})
    for _ in range(2):
        f(Foreign(array.T))
    np.testing.assert_array_equal(np.from_dlpack(w), 3 * array.T)
    w.set_value(Foreign(array))
    np.testing.assert_array_equal(w.get_value(), array)


def test_memory_is_shared_where_that_is_asked_for():
    array = np.zeros(3)
    assert not np.shares_memory(np.from_dlpack(graphc.shared(Foreign(array))), array)
    w = graphc.shared(Foreign(array), borrow=True)
    assert np.shares_memory(np.from_dlpack(w), array)
    w.__dlpack__(copy=False)
    copied = type("Copied", (), {"__dlpack__": lambda _, **options: w.__dlpack__(**options | {"copy": True})})
    assert not np.shares_memory(np.from_dlpack(copied()), array)


def test_bfloat16_comes_in_as_float32():
    w = graphc.shared(ForeignBfloat16([1.5, -(2.0**100)]))
    assert (w.dtype, w.get_value().tolist()) == ("float32", [1.5, -(2.0**100)])


def test_a_refusal_is_passed_on_with_the_fix():
    with pytest.raises(TypeError, match=r"(?s)test_dlpack\.py.*cannot be read by DLPack.*detach"):
        graphc.shared(Foreign(np.array(["text"])))


def test_pytorch_tensors_pass_both_ways():
    torch = pytest.importorskip("torch")
    w = graphc.shared(torch.tensor([[1.5, 2], [3, 4]], dtype=torch.bfloat16).T)
    assert torch.from_dlpack(w).tolist() == [[1.5, 3], [2, 4]]
    with pytest.raises(TypeError, match="detach"):
        w.set_value(torch.ones(2, 2, requires_grad=True))
