"""Pickles that Theano wrote, and those of the alias itself."""

import io
import pickle

import numpy as np
import pytest
import scipy.sparse
import theano
import theano.tensor as T
from numpy.testing import assert_allclose
from theano import scalar
from theano.misc import pkl_utils


def theanos(path, *arguments, **state):
    """Make what pickles as an object of Theano's: a call if there are arguments, or else an instance."""
    module, _, name = f"theano.{path}".rpartition(".")
    call = {"__reduce__": lambda self: (type(self), arguments)} if arguments else {}
    made = type(name, (), {"__module__": module, **call})()
    vars(made).update(state)
    return made


def reloaded(content, protocol=2, load=pickle.load):
    class Writer(pickle._Pickler):
        def save_global(self, item, name=None):
            self.write(f"c{item.__module__}\n{name or item.__name__}\n".encode())

    Writer(file := io.BytesIO(), protocol).dump(content)
    return load(io.BytesIO(file.getvalue()))


def reloaded_shared(path, kind, value, protocol=2):
    box = theanos("gof.link.Container", storage=[value], strict=False)
    tag = theanos("gof.utils.scratchpad", trace=[])
    return reloaded(theanos(path, type=kind, name="W", owner=None, container=box, tag=tag), protocol)


def test_pickles_of_the_old_gpu_back_end_and_of_sparse_matrices():
    weights = np.float32([[0, 2], [3, 0]])
    kind = theanos("sandbox.cuda.type.CudaNdarrayType", broadcastable=(False, False), name=None)
    stored = theanos("sandbox.cuda.type.CudaNdarray_unpickler", weights)
    assert_allclose(
        reloaded_shared("sandbox.cuda.var.CudaNdarraySharedVariable", kind, stored).eval(), weights
    )
    kind = theanos("sparse.type.SparseType", format="csc", dtype="float32")
    matrix = reloaded_shared(
        "sparse.sharedvar.SparseTensorSharedVariable", kind, scipy.sparse.csc_matrix(weights)
    )
    assert_allclose(matrix.toarray().eval(), weights)
    assert matrix.size.eval() == 2


@pytest.mark.parametrize(
    "path", ["tensor.basic.Absent", "absent.Op", "scalar.basic.Scalar", "scalar.basic.Cast"]
)
@pytest.mark.parametrize("protocol", [0, 2])
def test_a_pickle_that_cannot_open_gives_the_way_out(path, protocol):
    content = [theanos(path, state=1), 7]
    with pytest.raises((AttributeError, ImportError, pickle.UnpicklingError), match="CompatUnpickler"):
        reloaded(content, protocol)
    assert reloaded(content, protocol, lambda file: pkl_utils.CompatUnpickler(file).load())[1] == 7


@pytest.mark.parametrize("protocol", [0, 1, 2])
def test_every_protocol_opens_weights_and_modes(protocol):
    home = "sandbox.gpuarray.type"
    kind = theanos(f"{home}.GpuArrayType", dtype="float32", broadcastable=(False,), name=None)
    stored = theanos(f"{home}.GpuArray_unpickler", np.float32([2, 3]), None)
    assert reloaded_shared(f"{home}.GpuArraySharedVariable", kind, stored, protocol).eval().tolist() == [2, 3]
    mode = theanos("compile.mode.Mode")
    type(mode).__getstate__ = lambda self: ("cvm", "fast_compile")
    assert (reloaded(mode, protocol), reloaded(mode, protocol).optimizer) == ("FAST_RUN", "fast_compile")
    for own in (theano.compile.FAST_COMPILE, scalar.float32):
        assert pickle.loads(pickle.dumps(own, protocol)) == own


def test_the_way_out_opens_zip_files_too():
    with open("tests/samples/theano_1.zip", "rb") as file:
        assert [x.get_value().sum() for x in pkl_utils.CompatUnpickler(file).load()] == [15, 7]


class Halved(theano.compile.ViewOp):
    def grad(self, inputs, gradients):
        return [gradients[0] / 2]


class Sample(pickle.Unpickler):
    def find_class(self, module, name):
        return Halved if name == "Halved" else super().find_class(module, name)


def test_version_1_of_what_the_alias_stores():
    with open("tests/samples/version_1_alias.pickle", "rb") as file:
        root, x, halved, normalised, note = Sample(file).load()
    assert_allclose(root([-3 + 4j]), [-2 + 1j])
    assert T.grad(halved.sum(), x).eval({x: [1.0]}) == 0.5
    assert_allclose(normalised.eval({x: [1.0, 5]}), [-1, 1], rtol=1e-4)
    assert note.get_value() == {"epoch": 3}
