"""`grad_scale` changes a gradient and not a value."""

import pickle

from numpy.testing import assert_array_equal

import graphc
import graphc.tensor as T
from graphc.gradient import grad_scale


def test_only_the_gradient_is_scaled(backend):
    x, factor = T.fvector(), T.fscalar()
    scaled = [grad_scale(x, -0.5), grad_scale(x, factor)]
    x, factor, scaled = pickle.loads(pickle.dumps((x, factor, scaled)))
    f = graphc.function([x, factor], [*scaled, *(T.grad(T.sqr(y).sum(), x) for y in scaled)])
    assert_array_equal(f([1, 3], 4), [[1, 3], [1, 3], [-1, -3], [8, 24]])
