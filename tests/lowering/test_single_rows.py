"""One row times the transpose of a large matrix reads that matrix as it lies."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T


@pytest.mark.parametrize("order", [(1, 3, 5, 1), (3, 5, 1, 4)])
def test_a_single_row_is_not_tiled_and_rounds_alike_in_every_plan(order):
    rng = np.random.default_rng(0)
    weights, rows = (rng.standard_normal(shape, "float32") for shape in ((130, 150), (5, 1, 150)))
    x, w = T.ftensor3(), graphc.shared(weights)
    f, alone = (graphc.function([x], x @ w.T) for _ in range(2))
    for count in order:
        np.testing.assert_allclose(f(rows[:count]), rows[:count] @ weights.T, atol=1e-4)
    np.testing.assert_array_equal(f(rows[:1]), alone(rows[:1]))
    assert "_tile" not in graphc.explain(f, rows[:1], source=True, file="str")
    assert "_tile" in graphc.explain(f, rows[:3], source=True, file="str")
    assert len(f.program.stages[0].plans) <= 3
