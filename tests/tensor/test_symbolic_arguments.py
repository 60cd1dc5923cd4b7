"""Axes and margins that only a call gives, and statistics that are held constant."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T

VALUE = np.random.RandomState(0).rand(2, 3)


def interpreted(inputs, outputs):
    return graphc.function(inputs, outputs, mode="FAST_COMPILE")


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "FAST_RUN"])
def test_join_and_sort_take_a_symbolic_axis(mode):
    x, y, axis = T.dmatrix(), T.dmatrix(), T.iscalar()
    joined = T.join(axis, x, y)
    results = [joined, T.grad((joined**2).sum(), y), T.sort(x, axis), T.argsort(x, axis)]
    f = graphc.function([x, y, axis], results, mode=mode)
    for k, other in [(0, VALUE[:1]), (-1, VALUE[:, :2])]:
        wanted = [np.concatenate([VALUE, other], k), 2 * other, np.sort(VALUE, k), np.argsort(VALUE, k)]
        for got, want in zip(f(VALUE, other, k), wanted, strict=True):
            assert_allclose(got, want)
    with pytest.raises(IndexError, match="out of range"):
        f(VALUE, VALUE, 2)


def test_symbolic_padding_beside_partial_windows_must_be_zero():
    pad = T.ivector()
    f = interpreted([pad], T.signal.pool.pool_2d(VALUE, (2, 2), False, pad=pad))
    assert_allclose(f([0, 0]), [[VALUE[:, :2].max(), VALUE[:, 2].max()]])
    with pytest.raises(ValueError, match="partial windows"):
        f([0, 1])


def test_an_element_of_a_constant_is_a_fixed_number():
    assert T.get_scalar_constant_value(T.constant(VALUE)[1, 2]) == VALUE[1, 2]


def test_a_failed_cholesky_factor_spoils_its_whole_gradient():
    x = T.dmatrix()
    gradient = T.grad(T.slinalg.Cholesky(on_error="nan")(x).sum(), x)
    assert np.isnan(interpreted([x], gradient)([[1, 0.2], [0.2, -2]])).all()


def test_holding_a_batchs_statistics_holds_them_in_its_second_derivative():
    x = T.dmatrix()
    out, mean, inverse = T.nnet.bn.batch_normalization_train(x, np.ones(3), np.zeros(3), epsilon=0.1)
    held = [mean.owner.inputs[0], inverse.owner.inputs[0]]  # With the axis that the results have dropped.
    variance = T.sqr(x - (centre := x.mean(0))).mean(0)
    results = [
        T.grad(T.sqr(T.grad((y * VALUE**2).sum(), x)).sum(), x, consider_constant=statistics)
        for y, statistics in [(out, held), ((x - centre) / T.sqrt(variance + 0.1), [centre, variance])]
    ]
    assert_allclose(*interpreted([x], results)(VALUE))
