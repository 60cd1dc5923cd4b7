"""The mode "GRAPHC" against PyTensor's own Python mode. `make test-pymc` runs this folder."""

import os
import pickle
import warnings

import numpy as np
import pytest

pytensor = pytest.importorskip("pytensor")

import pytensor.tensor as pt  # noqa: E402
from pytensor.compile.builders import OpFromGraph  # noqa: E402
from pytensor.raise_op import CheckAndRaise  # noqa: E402
from pytensor.scan.utils import until  # noqa: E402

from graphc.pytensor import MODE, compiled  # noqa: E402

PYTHON = pytensor.compile.mode.Mode("py", "fast_compile")
rng = np.random.default_rng(0)


def agree(inputs, outputs, *calls, rtol=1e-11):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "graphc runs")
        ours = pytensor.function(inputs, outputs, mode="GRAPHC")
    theirs = pytensor.function(inputs, outputs, mode=PYTHON)
    for values in calls:
        for k, (got, want) in enumerate(zip(ours(*values), theirs(*values), strict=True)):
            np.testing.assert_allclose(got, want, rtol=rtol, atol=1e-13, strict=True, err_msg=f"output {k}")
    return compiled(ours)


def scan(*arguments, **keywords):
    return pytensor.scan(*arguments, **keywords, return_updates=False)


def test_reductions_and_indexing_at_two_sizes(backend):
    x, i = pt.tensor("x", shape=(None, 3)), pt.lvector("i")
    outputs = [x.max(1), x.min(0), (-abs(x)).max(), x.prod(0), (x > 0).all(1), x.argmax(0), x.cumsum(0)]
    outputs += [pt.logsumexp(x - 900, 1), pt.special.softmax(x, axis=0), x[i, 1:].inc(2.0), x[::-2, i % 3]]
    outputs += [x[x > 0], x.T.reshape((-1, 1)), pt.sort(x, 0), pt.concatenate([x, x[:1] / x[0, 0]])]
    outputs += [pt.grad((x[i] * pt.constant([1.0, 2, 3])).prod(), x), pt.arange(x.shape[0]) // 2]
    agree([x, i], outputs, *((rng.normal(size=(n, 3)), [0, -1, 0]) for n in (40, 5)))


def test_loops_with_taps_and_their_gradients(backend):
    first, u, w = pt.matrix("first"), pt.matrix("u"), pt.scalar("w")
    states, squares = scan(
        lambda u, a, b: (pt.tanh(w * a - b / 2 + u), u * b),
        sequences=u,
        outputs_info=[{"initial": first, "taps": [-3, -1]}, None],
    )
    cost = states[-2:].sum() + squares.sum()
    outputs = [states, squares[-1], *pt.grad(cost, [first, u, w])]
    f = agree(
        [first, u, w], outputs, *((rng.normal(size=(3, 2)), rng.normal(size=(n, 2)), 0.7) for n in (6, 2))
    )
    assert backend == "interpreter" or len(f.program.stages) == 1


def test_a_loop_that_stops_early(backend):
    limit = pt.scalar("limit")
    powers = scan(lambda x: (x * 2, until(x * 2 > limit)), outputs_info=pt.ones(()), n_steps=9)
    agree([limit], [powers, powers[-1]], [20], [0], [1e9])


def test_linear_algebra_with_batches_and_gradients(backend):
    a, b = pt.tensor("a", shape=(None, 4, 4)), pt.tensor("b", shape=(4,))
    positive = a @ a.mT + pt.eye(4)
    factor = pt.linalg.cholesky(positive)
    outputs = [factor, pt.linalg.inv(a), pt.linalg.det(a), *pt.linalg.slogdet(a)]
    outputs += [pt.linalg.solve(positive, b, b_ndim=1, assume_a=kind) for kind in ("gen", "sym", "pos")]
    outputs += [pt.linalg.solve_triangular(a, a[0], lower=True, unit_diagonal=True)]
    outputs += [pt.linalg.cho_solve((factor, True), b, b_ndim=1), pt.linalg.cholesky(-positive)]
    outputs += pt.grad(outputs[-2].sum() + outputs[4].sum(), [a, b])
    agree([a, b], outputs, (rng.normal(size=(2, 4, 4)), rng.normal(size=4)), rtol=1e-9)


def test_inner_graphs_are_mapped_over_batches(backend):
    row, place = pt.vector("row"), pt.lscalar("place")
    inner = OpFromGraph([row, place], [row[place] * row.cumsum()])
    x, i = pt.tensor("x", shape=(None, 1, None)), pt.tensor("i", shape=(1, None), dtype="int64")
    mapped = pt.blockwise.Blockwise(inner, signature="(n),()->(n)")(x, i)
    agree([x, i], [mapped], (rng.normal(size=(2, 1, 4)), [[3, 0, -2]]))


def test_special_functions_and_the_loops_of_their_gradients(backend):
    a, x = pt.vectors("ax")
    outputs = [
        pt.betainc(a, 2.5, x),
        pt.gammainc(a, x),
        pt.gammaincc(a, 9 * x),
        pt.hyp2f1(a, 1.5, 4.0, x / 2),
    ]
    outputs += [pt.owens_t(a, x), pt.polygamma(2, a + x)]
    outputs += [g for y in outputs for g in pt.grad(y.sum(), [a, x])] + [pt.ive(a, x), pt.kve(a, x)]
    f = agree([a, x], outputs, ([0.4, 3, 1.7], [0.2, 0.9, 0.5]), rtol=1e-9)
    assert backend != "cpu" or len(f.program.stages) == 1


def test_convolutions_with_batches_and_either_operand_the_longer(backend):
    x, kernel = pt.matrix("x"), pt.vector("kernel")
    outputs = [pt.signal.convolve1d(x, kernel, mode) for mode in ("full", "valid")]
    outputs += [*pt.grad((outputs[0] ** 2).sum(), [x, kernel]), pt.linalg.block_diag(x, kernel[None], x.T)]
    agree([x, kernel], outputs, *((rng.normal(size=(2, n)), rng.normal(size=4)) for n in (9, 2)))


class Refusal(Exception):
    pass


def test_checks_raise_their_own_class_only_in_the_branch_taken(backend):
    x, total = pt.vector("x"), pytensor.shared(0.0)
    checked = CheckAndRaise(Refusal, "not positive")(x, (x > 0).all())
    length = CheckAndRaise(Refusal, "too long")(x.shape[0], x.shape[0] < 4)
    y = pytensor.ifelse(x[0] > 0, checked, x) + pt.arange(length)
    f = pytensor.function([x], y, updates={total: total + y.sum()}, mode="GRAPHC")
    assert (f([-1, -2]).tolist(), f([1, 2]).tolist()) == ([-1, -1], [1, 3])
    for values, cause in (([1, -2], "not positive"), ([1] * 4, "too long")):
        with pytest.raises(Refusal, match=cause):
            f(values)
    assert total.get_value() == 2


def test_one_warning_names_what_runs_in_python():
    x = pt.matrix("x")
    outputs = [pt.linalg.pinv(x) + 1, abs(x + 1j), pt.linalg.expm(x)]
    with pytest.warns(UserWarning, match="in Python: .*Expm.*MatrixPinv") as caught:
        f = pytensor.function([x], outputs, mode="GRAPHC")
    assert len(caught) == 1
    value = rng.normal(size=(3, 3))
    np.testing.assert_allclose(f(value), pytensor.function([x], outputs, mode=PYTHON)(value))


def test_draws_follow_the_generator_also_in_a_loop():
    def draws(mode):
        generator = pytensor.shared(np.random.default_rng(5))

        def step(x, state):
            state, noise = pt.random.normal(x, rng=state).owner.outputs
            return noise * 2, state

        walk, last = scan(step, outputs_info=[pt.zeros(()), generator], n_steps=3)
        f = pytensor.function([], walk, updates={generator: last}, mode=mode)
        return [f(), f()]

    np.testing.assert_array_equal(draws("GRAPHC"), draws(PYTHON))


def test_functions_copy_and_pickle_and_return_new_arrays():
    x, scale, n = pt.vector("x"), pytensor.shared(np.array(2.0)), pytensor.scalar.int64("n")
    f = pytensor.function([x, n], [x * scale, x, n + 1], mode="GRAPHC")
    value = np.arange(6.0)[::2]
    for g in (f, f.copy(), pickle.loads(pickle.dumps(f))):
        doubled, same, number = g(value, 3)
        assert doubled.tolist() == [0, 4, 8] and not np.shares_memory(same, value)
        assert (type(number), number) == (np.int64, 4)
    scale.set_value(3.0)
    assert f(value, 0)[0].tolist() == [0, 6, 12]
    with pytensor.config.change_flags(mode=MODE):
        assert compiled(pytensor.function([x], -x))([1.0])[0].tolist() == [-1]
    with pytest.raises(TypeError, match="mode='GRAPHC'"):
        compiled(pytensor.function([x], x, mode=PYTHON))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="it counts threads as Linux lists them")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_starts_no_threads():
    x = pt.vector("x")
    f = pytensor.function([x], pt.exp(x), mode="GRAPHC")
    f(values := np.zeros(10**6))
    if not (child := os.fork()):
        os._exit(len(os.listdir("/proc/self/task")) if f(values).all() else 0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
