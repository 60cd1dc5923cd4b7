"""Transforms and draws that run in NumPy, on the host."""

import numpy as np
import pytest
import scipy.sparse
import theano
import theano.tensor as T
from numpy.testing import assert_allclose
from theano.tensor import fft, raw_random

rng = np.random.RandomState(0)


@pytest.mark.parametrize("length, norm", [(6, None), (5, "ortho")])
def test_fourier_transforms(length, norm):
    signal = rng.rand(2, 3, length)
    spectrum, want = fft.rfft(signal, norm), np.fft.rfftn(signal, axes=(1, 2), norm=norm)
    assert_allclose(spectrum.eval() @ [1, 1j], want, atol=1e-12)
    assert_allclose(fft.irfft(spectrum, norm, length == 5).eval(), signal)
    T.verify_grad(lambda x: fft.rfft(x, norm), [signal], rng=rng)
    T.verify_grad(lambda x: fft.irfft(x, norm, length == 5), [rng.rand(2, 3, 3, 2)], rng=rng)


def test_sparse_draws_and_the_shapes_of_a_graph():
    from theano.sparse.sandbox import sp2

    chances = scipy.sparse.csr_matrix([[0, 1.0], [0.5, 0.5]])
    counts = sp2.multinomial([3, 4], chances).eval().toarray()
    assert counts[0].tolist() == [0, 3] and counts[1].sum() == 4
    assert (sp2.csc_dbinomial(5, 1.0, [2, 3]).eval().toarray() == 5).all()
    assert (sp2.poisson(chances * 1e4).eval().toarray() > 0).tolist() == [[False, True], [True, True]]
    tail = (x := T.matrix())[1:]
    graph = theano.FunctionGraph([x], [tail], clone=False)
    assert T.utils.shape_of_variables(graph, {x: (5, 2)})[tail] == (4, 2)


def test_raw_random_draws_what_numpy_does():
    state, reference = raw_random.random_state_type(), np.random.RandomState(3)
    following, draws = raw_random.normal(state, (3,))
    f = theano.function([theano.In(state, value=np.random.RandomState(3), update=following)], draws)
    assert_allclose([f(), f()], reference.normal(size=(2, 3)))
