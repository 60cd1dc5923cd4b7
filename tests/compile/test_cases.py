"""Places where tensor-graph compilers break for their users, as small tests on every back end.

Only the public API is used. Expected values come from NumPy or from working by hand, never from what a
compiler happens to return. The fork case is only searching when there is more than one thread.
"""

import functools
import multiprocessing
import os
import pickle
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T

pytestmark = pytest.mark.usefixtures("backend")

IMPORTS = "import numpy as np, graphc, graphc.tensor as T\n"
CHILD_SECONDS = 180


def start(*args, cache=None):
    """Start a fresh interpreter, with its own compile cache if one is given."""
    env = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path))
    if cache is not None:
        env["GRAPHC_FLAGS"] += f",base_compiledir={shlex.quote(str(cache))}"
    return subprocess.Popen(
        [sys.executable, *map(str, args)],
        env=env,
        start_new_session=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(*children):
    """Wait for interpreters from start(); a crash, a hang or an exception fails the test."""
    logs = []
    for child in children:
        try:
            logs.append(child.communicate(timeout=CHILD_SECONDS)[0])
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            logs.append(child.communicate()[0] + "\ntimed out")
    for child, log in zip(children, logs, strict=True):
        if child.returncode:
            pytest.fail(f"exit status {child.returncode}\n{log[-3000:]}", pytrace=False)


def isolated(case):
    """Run the case in its own interpreter, so that a crash costs one test and not the run."""

    @functools.wraps(case)
    def test():
        finish(start(__file__, case.__name__))

    return test


def resident_mb():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads resident memory on Linux")


def test_rewrites_keep_values():
    """Simplifying algebra, casts and nested slices must not change the answer."""

    def build(m, x):
        return [
            m.sqrt(x**2),
            (x**2) ** 1.5,
            x.astype("int32").astype("float64"),
            x.astype("float32").astype("float64") - x,
            abs(-2 * x) / x,
            (-3 * x).max(),
            x[0:-4:-1],
            x[::-1][1:4][::-1],
            x[1:50][-2],
            x[-50:3][::-2],
            x[4:1][::-1],
        ]

    x = T.dvector()
    f = graphc.function([x], build(T, x))
    for v in (np.array([-2.7, 0.1, 3.3]), np.linspace(-5.3, 4.1, 12)):
        for i, (got, want) in enumerate(zip(f(v), build(np, v), strict=True)):
            assert got.shape == want.shape, i
            assert_allclose(got, want, rtol=1e-12, err_msg=f"output {i}")


def test_gradients_at_zero():
    """A guarded division, a product and a running product all have finite gradients at zero."""
    x = T.dvector()
    guarded = T.switch(T.eq(x, 0), 0.0, 1 / x).sum()
    f = graphc.function([x], [T.grad(c, x) for c in (guarded, x.prod(), T.cumprod(x).sum())])
    d_guarded, d_prod, d_cumprod = f([2.0, 0.0, 4.0])
    assert_allclose(d_guarded, [-0.25, 0, -0.0625])
    assert_allclose(d_prod, [0, 8, 0])
    assert_allclose(d_cumprod, [1, 10, 0])


def test_softmax_with_huge_logits():
    """Cross-entropy, its gradient and log of a transposed softmax stay finite for huge logits."""
    z, y = T.dmatrix(), T.lvector()
    p = T.nnet.softmax(z)
    loss = -T.log(p)[T.arange(y.shape[0]), y].sum()
    v = np.array([[900.0, -900.0, 0.0], [-2000.0, -2000.0, -5000.0]])
    value, slope = graphc.function([z, y], [loss, T.grad(loss, z)])(v, [1, 0])
    assert_allclose(value, 1800 + np.log(2))
    assert_allclose(slope, [[1, -1, 0], [-0.5, 0.5, 0]], atol=1e-12)
    want = v - np.logaddexp.reduce(v, axis=1, keepdims=True)
    assert_allclose(graphc.function([z], T.log(p.T))(v), want.T, atol=1e-9)


def test_float32_functions_at_extremes():
    """Tiny, huge and non-finite float32 arguments work in every vector lane and in the tail."""
    x = T.fvector()
    f = graphc.function(
        [x], [T.tanh(x), T.nnet.sigmoid(x), T.exp(x), T.expm1(x), T.log(1 + abs(x)), T.log(1 + T.exp(x))]
    )
    points = [0, 1e-20, -1e-7, 0.3, 9, -20, 45, -80, 88, 100, -200, 3e38, np.inf, -np.inf, np.nan]
    v = np.tile(np.float32(points), 17)
    d = v.astype("float64")
    with np.errstate(all="ignore"):
        wants = [
            np.tanh(d),
            1 / (1 + np.exp(-d)),
            np.exp(d),
            np.expm1(d),
            np.log1p(abs(d)),
            np.logaddexp(0, d),
        ]
        for i, (got, want) in enumerate(zip(f(v), wants, strict=True)):
            assert got.dtype == "float32"
            assert_allclose(got, want.astype("float32"), rtol=1e-5, atol=1e-37, err_msg=str(i))


def test_max_and_argmax_see_nan_anywhere():
    """One NaN at any position wins max, argmax and maximum; all minus infinity is handled."""
    x = T.fvector()
    f = graphc.function([x], [x.max(), x.argmax(), T.maximum(x, 0), T.maximum(0, x)])
    assert [float(r) for r in f(np.full(67, -np.inf, "float32"))[:2]] == [-np.inf, 0]
    for at in range(67):
        v = np.cos(np.arange(67, dtype="float32"))
        v[at - 5], v[at] = np.inf, np.nan
        top, where, left, right = f(v)
        assert np.isnan(top) and where == at
        assert_array_equal(left, np.maximum(v, 0))
        assert_array_equal(right, np.maximum(v, 0))


def test_long_float32_sum():
    """Twenty million float32 values add up without the running total swallowing them."""
    x = T.fvector()
    v = np.full(20_000_003, 0.1, "float32")
    total, mean, squares = graphc.function([x], [x.sum(), x.mean(), (x * x).sum()])(v)
    assert total.dtype == mean.dtype == squares.dtype == "float32"
    one = float(v[0])
    assert_allclose([total, mean, squares], [one * v.size, one, one * one * v.size], rtol=1e-5)


@isolated
def test_integer_division():
    """Quotients round down, remainders take the divisor's sign, and no divisor ends the process."""
    a, b = T.ivector(), T.ivector()
    f = graphc.function([a, b], [a // b, a % b])
    top = np.int32([7, -7, 7, -7, 0, 2**31 - 1, 16777217, -6] * 5)
    bottom = np.int32([2, 2, -2, -2, -3, 3, 1, 3] * 5)
    assert_array_equal(f(top, bottom), [top // bottom, top % bottom])
    with pytest.raises(ZeroDivisionError):
        f(np.int32([5, 9]), np.int32([0, 2]))
    lowest = -(2**31)
    assert_array_equal(f(np.int32([lowest]), np.int32([-1])), [[lowest], [0]])
    assert_array_equal(f(np.int32([lowest]), np.int32([3])), [[lowest // 3], [lowest % 3]])


def test_shapes_change_and_become_empty():
    """One function follows its inputs through larger, smaller, length-one and empty shapes."""

    def build(m, a, v):
        return [m.dot(a, v), m.dot(a, a.T), a.sum(axis=1), a.prod(axis=0), m.exp(a) * a.shape[0]]

    a, v = T.dmatrix(), T.dvector()
    f = graphc.function([a, v], build(T, a, v))
    rng = np.random.RandomState(0)
    for rows, cols in [(6, 4), (6, 0), (4, 6), (1, 1), (0, 4), (33, 17), (0, 0), (6, 4)]:
        av, vv = rng.randn(rows, cols), rng.randn(cols)
        for got, want in zip(f(av, vv), build(np, av, vv), strict=True):
            assert got.shape == want.shape
            assert_allclose(got, want, atol=1e-12)


@isolated
def test_strided_and_unaligned_inputs():
    """Reversed, sliced, Fortran, broadcast and unaligned arrays act like their plain copies."""

    def build(m, a):
        return [m.tanh(a) + 2 * a, a.sum(axis=0), m.dot(a, a.T), m.dot(a, a[0]), a.reshape((-1,))]

    a = T.dmatrix()
    f = graphc.function([a], build(T, a))
    base = np.random.RandomState(1).randn(18, 38)
    unaligned = np.frombuffer(bytearray(b"\0" + base.tobytes()), offset=1).reshape(base.shape)
    assert not unaligned.flags.aligned
    for v in (
        base,
        base[::-1, ::-1],
        base[1::2, ::3],
        np.asfortranarray(base),
        base[:, 5:6],
        np.broadcast_to(base[0], (9, 38)),
        unaligned,
    ):
        for got, want in zip(f(v), build(np, v.copy()), strict=True):
            assert_allclose(got, want, atol=1e-11)


def test_duplicate_indices_accumulate():
    """Repeated indices add up in inc_subtensor, when read back, and in a lookup's gradient."""
    x, y, i = T.dvector(), T.dvector(), T.lvector()
    bins = T.inc_subtensor(T.zeros_like(x)[i], y)
    f = graphc.function([x, y, i], [bins, bins[i], T.grad((x[i] * y).sum(), x)])
    index = np.tile([3, 3, 0, -2, 3, 1], 5000)
    weights = np.arange(index.size, dtype="float64")
    want = np.bincount(index % 5, weights, minlength=5)
    for got, expected in zip(f(np.ones(5), weights, index), [want, want[index], want], strict=True):
        assert_array_equal(got, expected)


@isolated
def test_bad_index_raises_and_changes_nothing():
    """An out-of-range index raises IndexError and none of that call's updates take effect."""
    table, calls, i = graphc.shared(np.zeros(4)), graphc.shared(np.zeros(2)), T.lvector()
    f = graphc.function([i], [], updates=[(calls, calls + 1), (table, T.inc_subtensor(table[i], 1.0))])
    f([0, -1])
    for bad in ([1, 2, 4], [1, -5], [2, 2**32]):
        with pytest.raises(IndexError):
            f(bad)
        assert_array_equal(table.get_value(), [1, 0, 0, 1])
        assert_array_equal(calls.get_value(), [1, 1])
    f([1])
    assert_array_equal(table.get_value(), [1, 1, 0, 1])


def test_swap_updates_and_aliasing():
    """Updates all read the old values, and results share memory with nothing the caller holds."""
    first = np.arange(40.0)
    a, b, x = graphc.shared(first), graphc.shared(-first), T.dvector()
    f = graphc.function([x], [a, x, x + 1, x + 1], updates=[(a, b), (b, a + a[::-1] * x)])
    arg, av, bv, kept = np.full(40, 2.0), first.copy(), -first, []
    for _ in range(3):
        kept.append((f(arg), av))
        av, bv = bv, av + av[::-1] * 2
    for results, old_a in kept:
        for got, want in zip(results, [old_a, 2, 3, 3], strict=True):
            assert_array_equal(got, want)
            got[...] = 99
    a.get_value()[...] = 99
    assert_array_equal([a.get_value(), b.get_value()], [av, bv])
    assert_array_equal([first, arg], [np.arange(40.0), np.full(40, 2.0)])


@isolated
def test_deep_graph():
    """A chain of 10,000 operations differentiates and runs under the default recursion limit."""
    x = y = T.dvector()
    v = want = np.array([0.3, -1.0, 2.5])
    slope = np.ones(3)
    for _ in range(3334):
        y = y + 0.001 * T.sin(y)
        want, slope = want + 0.001 * np.sin(want), slope * (1 + 0.001 * np.cos(want))
    assert_allclose(graphc.function([x], [y, T.grad(y.sum(), x)])(v), [want, slope], rtol=1e-9)


@isolated
def test_wide_graph():
    """One elementwise expression over 100 separate inputs compiles and weighs each correctly."""
    xs = [T.dvector() for _ in range(100)]
    f = graphc.function(xs, T.add(*[x * (k + 2.0) for k, x in enumerate(xs)]))
    values = np.random.RandomState(2).randn(100, 9)
    assert_allclose(f(*values), np.dot(np.arange(100) + 2.0, values), atol=1e-8)


def test_scan_taps_gradient_and_zero_steps():
    """A two-tap recurrence and its gradient are right for many steps, one step and none."""
    start, c, n = T.dvector(), T.dscalar(), T.lscalar()
    state = {"initial": start, "taps": [-2, -1]}
    out, _ = graphc.scan(lambda older, old, c: old + c * older, None, [state], c, n_steps=n)
    f = graphc.function([start, c, n], [out, T.grad(out.sum(), c)])
    for steps in (7, 2, 1, 0):
        values, slopes = [1.0, 3.0], [0.0, 0.0]
        for _ in range(steps):
            slopes.append(slopes[-1] + values[-2] + 0.5 * slopes[-2])
            values.append(values[-1] + 0.5 * values[-2])
        got, got_slope = f([1.0, 3.0], 0.5, steps)
        assert got.shape == (steps,)
        assert_allclose(got, values[2:])
        assert_allclose(got_slope, sum(slopes))


def test_cache_race_then_emptied_files(tmp_path, backend):
    """Two processes fill one cold cache together; a third copes after its files are emptied."""
    script = IMPORTS + (
        "x, v = T.dvector(), np.linspace(0, 1, 100000)\n"
        "assert np.allclose(graphc.function([x], T.exp(x) * 3 - x)(v), np.exp(v) * 3 - v)\n"
    )
    finish(*[start("-c", script, cache=tmp_path) for _ in range(2)])
    files = [p for p in tmp_path.rglob("*") if p.is_file()]
    # An OpenCL driver may keep a cache of its own.
    assert files or backend.startswith(("interpreter", "opencl")), "the base_compiledir flag was ignored"
    for path in files:  # what a power cut or a full disk leaves behind
        path.write_bytes(b"")
    finish(start("-c", script, cache=tmp_path))


@isolated
def test_fork_after_use():
    """A function that already ran on a large input still runs in a forked child and its parent."""
    x, v = T.dvector(), np.linspace(-1, 1, 2_000_000)
    f = graphc.function([x], (T.tanh(x) ** 2).sum())

    def check():
        assert_allclose(f(v), (np.tanh(v) ** 2).sum())

    def refused():  # CUDA does not survive a fork.
        with pytest.raises(RuntimeError, match="forked after.*\nFix: "):
            f(v)

    check()
    in_child = check if graphc.config.device == "cpu" else refused
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(CHILD_SECONDS / 2)
    assert child.exitcode == 0
    check()


@isolated
def test_calls_from_threads():
    """Four threads calling one function each get the answer to their own arguments."""
    x = T.dmatrix()
    f = graphc.function([x], T.dot(x + 1, x.T).sum(axis=0))

    def work(k):
        v = np.full((20 + k, 30), float(k))
        for _ in range(500):
            assert_array_equal(f(v), np.full(20 + k, (20 + k) * 30 * k * (k + 1)))

    work(5)
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


def test_pickled_function_keeps_its_state(tmp_path):
    """A function pickled with its shared variable resumes in another process, still linked."""
    total, x = graphc.shared(np.zeros(2)), T.dvector()
    f = graphc.function([x], total.sum(), updates=[(total, total + x)])
    f([1.0, 2.0])
    (tmp_path / "saved").write_bytes(pickle.dumps((f, total)))
    finish(
        start(
            "-c",
            IMPORTS
            + (
                "import pickle, sys\n"
                "f, total = pickle.load(open(sys.argv[1], 'rb'))\n"
                "assert f([10.0, 20.0]) == 3 and list(total.get_value()) == [11, 22]\n"
                "total.set_value(np.ones(2))\n"
                "assert f([0.0, 0.0]) == 2\n"
            ),
            tmp_path / "saved",
        )
    )
    pickle.loads(pickle.dumps(f))([5.0, 5.0])
    assert_array_equal(total.get_value(), [1, 2])


def test_random_streams():
    """Draws differ between variables and calls, agree within a call, and repeat on reseeding."""
    rng = T.shared_randomstreams.RandomStreams(7)
    u, w = rng.uniform((20000,)), rng.uniform((20000,))
    f = graphc.function([], [u, w, 2 * u])
    rng.seed(11)
    (u1, w1, doubled), (u2, _, _) = f(), f()
    assert_allclose(doubled, 2 * u1)
    assert u1.min() >= 0 and u1.max() < 1 and abs(u1.mean() - 0.5) < 0.02
    assert abs(np.corrcoef([u1, w1, u2]) - np.eye(3)).max() < 0.05
    rng.seed(11)
    assert_array_equal(f()[0], u1)
    frozen = graphc.function([], u, no_default_updates=True)
    assert_array_equal(frozen(), frozen())


def test_names_holding_c_syntax():
    """Names are only labels: comment marks, newlines, quotes and keywords change nothing."""
    for name in ["rate */ 2", "/* open", "two\nlines", 'say "hi"', "ends in \\", "double", "%s{0}"]:
        x, w = T.dvector(name), graphc.shared(np.array([2.0, 3.0]), name=name + "w")
        y = T.exp(x) * w
        y.name = name
        assert_allclose(graphc.function([x], y + x, name=name)([0.0, 1.0]), [2, 3 * np.e + 1])


@needs_linux
@isolated
def test_memory_is_flat_over_many_calls():
    """Fifty thousand calls with an update neither grow the process nor hold on to the argument."""
    w, x = graphc.shared(np.zeros(500)), T.dvector()
    f = graphc.function([x], [x * 2 + w, x.sum()], updates=[(w, 0.5 * w + x)])
    v = np.ones(500)
    for _ in range(2000):
        f(v)
    before, references = resident_mb(), sys.getrefcount(v)
    for _ in range(50000):
        f(v)
    assert resident_mb() - before < 4
    assert sys.getrefcount(v) <= references + 2
    assert_allclose(w.get_value(), 2)


if __name__ == "__main__":
    globals()[sys.argv[1]].__wrapped__()
