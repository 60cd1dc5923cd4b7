"""Labels and assertions are checked by kernels inside the plan."""

import numpy as np
import pytest
from backends import assert_same

import graphc
import graphc.tensor as T
from graphc.tensor.nnet import categorical_crossentropy, h_softmax, softmax

LINE = r"(?s)test_checks_of_data\.py.*"


def two_levels(z, y):
    first, second = (np.zeros((3, 2)), np.zeros(2)), (np.zeros((2, 3, 2)), np.zeros((2, 2)))
    return h_softmax(z, z.shape[0], 3, 2, 2, *first, *second, target=y)


def in_a_loop(z, y):
    losses, _ = graphc.scan(lambda a, b: categorical_crossentropy(softmax(a), b[None]), [z, y])
    return T.grad(losses.sum(), z)


SCORES = {
    "loss": lambda z, y: categorical_crossentropy(softmax(z), y),
    "gradient alone": lambda z, y: T.grad(categorical_crossentropy(softmax(z), y).sum(), z),
    "one hot": lambda z, y: T.extra_ops.to_one_hot(y, 3) * z,
    "two levels": two_levels,
    "in a loop": in_a_loop,
}


@pytest.mark.parametrize("name", SCORES)
def test_a_label_out_of_range_fails_the_call_and_changes_nothing(backend, name):
    z, y, calls = T.dmatrix(), T.ivector(), graphc.shared(0)
    f = graphc.function([z, y], SCORES[name](z, y), updates={calls: calls + 1})
    f(np.ones((2, 3)), [0, 2])
    for label in (-1, -100, 3):
        with pytest.raises(IndexError, match=LINE + f"label {label} is out of range for 3 classes"):
            f(np.ones((2, 3)), [0, label])
    assert calls.get_value() == 1
    assert backend == "interpreter" or len(f.program.stages) == 1


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8"])
def test_checked_labels_take_no_more_kernels_than_plain_indices(dtype):
    z, y = T.fmatrix(), T.vector(dtype=dtype)

    def kernels(losses):
        f = graphc.function([z, y], [losses.mean(), T.grad(losses.mean(), z)])
        for rows in (4, 5):
            loss, slope = f(np.float32([[0, 200]] * rows), np.zeros(rows, dtype))
            assert loss == 200 and np.allclose(slope * rows, [-1, 1])
        return [(len(plan.steps), len(plan.checks)) for plan in f.program.stages[0].plans]

    plain = kernels(-T.log(softmax(z))[T.arange(z.shape[0]), y])
    assert kernels(categorical_crossentropy(softmax(z), y)) == plain


def test_the_first_failure_among_many_is_the_one_that_is_named(backend):
    y, labels = T.lvector(), np.zeros(40_001, "int64")
    f = graphc.function([y], T.extra_ops.to_one_hot(y, 2, "int8").sum(0))
    assert_same(f(labels), np.int64([40_001, 0]))
    for place in (40_000, 20_003, 1):
        labels[place] = -place
        with pytest.raises(IndexError, match=f"label {-place} "):
            f(labels)


def test_an_assertion_on_data_stays_in_the_plan_and_guards_the_gradient(backend):
    x = T.dvector()
    checked = T.opt.Assert("{not} a template")(x, x > 0, x.shape[0] < 3)
    for output in (checked, T.grad(checked.sum(), x)):
        f = graphc.function([x], output)
        assert_same(f([1.0, 1.0]), np.ones(2))
        for value in ([1.0, -1.0], [1.0] * 3):
            with pytest.raises(AssertionError, match=LINE + "{not} a template"):
                f(value)
        assert backend == "interpreter" or len(f.program.stages) == 1


def test_labels_that_would_be_scored_as_something_else_are_refused():
    with pytest.raises(TypeError, match=LINE + "a vector of integers"):
        categorical_crossentropy(T.dmatrix(), T.icol())
    with pytest.raises(ValueError, match=LINE + "the blank"):
        T.nnet.ctc.ctc(np.zeros((3, 1, 2)), np.array([[1, 0]]), np.array([3])).eval()


def test_an_integer_to_a_negative_power_is_not_truncated_to_zero(backend):
    base, n = T.lscalar(), T.ivector()
    f = graphc.function([base, n], base**-n)
    assert_same(f(10, [-2, 0]), np.int64([100, 1]))
    assert_same(f(-1, [3, 2]), np.int64([-1, 1]))
    with pytest.raises(ValueError, match=LINE + "integer 10 is raised to the negative power -3"):
        f(10, [0, 3])


def test_a_logarithm_stays_stable_across_an_assertion():
    z = T.fmatrix()
    logs = T.log(T.opt.assert_op(softmax(z), z < 999))
    value, slope = graphc.function([z], [logs, T.grad(logs[0, 0], z)], mode="FAST_COMPILE")([[0, 200]])
    assert value.tolist() == [[-200, 0]] and slope.tolist() == [[1, -1]]
