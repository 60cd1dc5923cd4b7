"""Theano's classes of operations, and users' subclasses of them."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_allclose
from theano import scalar

from . import compiled

rng = np.random.RandomState(0)


def test_a_kernel_of_the_users_own_is_refused_by_name():
    class Mine(theano.gpuarray.basic_ops.GpuKernelBase, theano.Op):
        params_type = theano.gof.ParamsType(flag=scalar.bool)

    class Faster(theano.gpuarray.subtensor.GpuAdvancedSubtensor1):
        c_code = None

    for kind in (Mine, Faster):
        with pytest.raises(NotImplementedError, match=kind.__name__):
            kind()(T.matrix(), [0])


def test_the_old_cudnn_classes_transpose_a_convolution():
    from theano.sandbox.cuda import dnn

    images, filters = rng.rand(2, 3, 4, 4).astype("float32"), rng.rand(3, 2, 5, 5).astype("float32")
    out = dnn.gpu_alloc_empty(2, 2, 8, 8)
    desc = dnn.GpuDnnConvDesc((2, 2), (2, 2), "cross")(out.shape, filters.shape)
    forward = dnn.GpuDnnConv()(out, filters, T.zeros_like(images), desc)
    want = T.grad((forward * images).sum(), out).eval()
    assert_allclose(
        dnn.GpuDnnConvGradI()(filters, images, out + 1, desc, 2, 3).eval(), 2 * want + 3, rtol=1e-5
    )


def test_classes_of_operations():
    x, value = T.dmatrix(), rng.rand(5, 7)
    assert_allclose(T.extra_ops.CumOp(1, "mul")(x).eval({x: value}), value.cumprod(1))
    assert_allclose(T.AllocDiag(1)(x[0]).eval({x: value}), np.diag(value[0], 1))
    assert isinstance(x.sum().owner.op, T.Sum) and not isinstance(x.prod().owner.op, T.Sum)
    assert pickle.loads(pickle.dumps(T.Sum(0))) == T.Sum(axis=0) != T.Sum(1)
    for whole, window, stride in np.ndindex(2, 4, 4):
        pool, sizes = T.signal.pool.Pool(bool(whole)), ([window + 1] * 2, [stride + 1] * 2)
        assert list(pool(value, *sizes).eval().shape) == pool.out_shape((5, 7), sizes[0], whole, sizes[1])


def test_each_class_of_reduction_recognises_its_own_nodes():
    x, kinds = T.dmatrix(), T.elemwise
    made = {kinds.Sum: x.sum(), kinds.Prod: x.prod(), kinds.All: x.all(), kinds.Any: x.any()}
    for kind, result in made.items():
        assert [other for other in made if isinstance(result.owner.op, other)] == [kind]


class GradClip(theano.compile.ViewOp):
    def __init__(self, bound):
        self.bound = bound

    def grad(self, inputs, gradients):
        return [T.clip(gradients[0], -self.bound, self.bound)]


def test_the_recipe_that_clips_a_gradient():
    x, clip = T.dvector(), GradClip(2)
    T.opt.register_canonicalize(theano.gof.OpRemove(clip), name="clip")
    steps = theano.scan(lambda a: 5 * clip(a), x)[0]
    f = compiled([x], [clip(x), T.grad((clip(x) ** 2).sum(), x), T.grad(steps.sum(), x)])
    assert_allclose(f([0.5, -3]), [[0.5, -3], [1, -2], [2, 2]])


@pytest.mark.parametrize("method", ["grad", "L_op"])
@pytest.mark.parametrize(
    "base, settings",
    [
        (T.nnet.Softmax, ()),
        (T.nnet.LogSoftmax, ()),
        (T.DimShuffle, ([False] * 2, [1, 0])),
        (T.Rebroadcast, ()),
        (T.extra_ops.CumOp, (0,)),
    ],
)
def test_a_subclass_has_its_own_gradient(base, settings, method):
    members = {
        method: lambda self, *rest: [3 * rest[-1][0]],
        "R_op": lambda self, x, changes: [7 * changes[0]],
    }
    m, value = T.dmatrix(), rng.rand(2, 2)
    y = type("Own", (base,), members)(*settings)(m)
    f = theano.function([m], [y, T.grad(y.sum(), m), T.Rop(y, m, m)])
    assert_allclose(f(value), [base(*settings)(m).eval({m: value}), np.full((2, 2), 3), 7 * value])


@pytest.mark.parametrize(
    "base, settings, method",
    [
        (T.nnet.Softmax, (), "perform"),
        (T.nnet.Softmax, (), "R_op"),
        (T.Elemwise, (scalar.exp,), "perform"),
        (T.opt.Assert, (), "grad"),
        (T.extra_ops.Unique, (), "perform"),
        (T.slinalg.Cholesky, (), "L_op"),
        (T.nlinalg.MatrixInverse, (), "grad"),
    ],
)
def test_a_method_that_would_be_ignored_is_refused(base, settings, method):
    with pytest.raises(NotImplementedError, match=f"Own changes {method}"):
        type("Own", (base,), {method: lambda *_: None})(*settings)(T.dmatrix())


def test_names_from_before_theano_1():
    old, x, w = theano.sandbox.cuda.dnn, T.constant(rng.rand(1, 1, 4, 4)), T.constant(rng.rand(1, 1, 3, 3))
    m, v = rng.rand(2, 2), rng.rand(2)
    pooled, y = T.signal.pool.pool_2d(x, (2, 2), True), old.dnn_conv(x, w, conv_mode="cross")
    for found, wanted in [
        (T.signal.downsample.DownsampleFactorMax((2, 2))(x), pooled),
        (old.GpuDnnPool()(x, old.GpuDnnPoolDesc((2, 2), (2, 2))()), pooled),
        (theano.sandbox.cuda.blas.GpuCorrMM(pad=(1, 1))(x, w), old.dnn_conv(x, w, 1, conv_mode="cross")),
        (old.dnn_gradinput(w, y, x.shape, "valid", (1, 1), "cross"), T.Lop(y, x, y)),
        (old.dnn_gradweight(x, y, w.shape, "valid", (1, 1), "cross"), T.Lop(y, w, y)),
        (T.blas.gemv(v, 2, m, v, 3), T.constant(3 * v + 2 * m @ v)),
        (T.blas.ger(m, 2, v, v), T.constant(m + 2 * np.outer(v, v))),
        (theano.shared(v, target="cpu"), T.constant(v)),
    ]:
        assert_allclose(found.eval(), wanted.eval())
    assert old.GpuDnnConv.get_out_shape((5, 1, 4, 4), (2, 1, 3, 3), "full", (1, 1)) == (5, 2, 6, 6)
    streams = theano.sandbox.rng_mrg.MRG_RandomStreams
    assert streams(1, use_cuda=False).uniform((1,)).eval() == streams(1).uniform((1,)).eval()
