"""Up to each limit of docs/guarantees.md a program works, and past it the error says what to do.

The tests marked `long` need 10 GB of memory, or minutes: `make test-long` runs them.
"""

import platform
import resource
import sys

import numpy as np
import pytest
from processes import run_script

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse
from graphc.runtime import system

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
EXPLAINED = r"(?s)test_limits.py:\d+: .*\nFix: "
on_the_host = pytest.mark.parametrize("backend", ["interpreter", "cpu"], indirect=True)


def test_64_axes_and_no_more(backend):
    x = T.TensorType("float64", [False] * 64)()
    value = np.arange(4.0).reshape(2, *[1] * 62, 2)
    assert graphc.function([x], T.grad((x * x.T).sum(0).sum(), x))(value).ravel().tolist() == [0, 4, 2, 6]
    with pytest.raises(ValueError, match=EXPLAINED):
        x[None]


def test_hundreds_of_parts_are_joined_and_split(backend):
    parts = [T.dmatrix() for _ in range(70)]
    whole = T.concatenate(parts, axis=1)
    f = graphc.function(parts, T.grad((T.cumsum(whole, 1) ** 2).sum(), parts[::23]))
    for rows in (2, 3, 0):
        values = [np.full((rows, 2), k % 3.0) for k in range(70)]
        expected = 2 * np.hstack(values).cumsum(1)[:, ::-1].cumsum(1)[:, ::-1]
        for k, got in enumerate(f(*values)):
            np.testing.assert_array_equal(got, expected[:, 46 * k : 46 * k + 2])


def chain_of_branches(x, depth):
    y = x
    for k in range(depth):
        y = ifelse(x.sum() > k, x * k, y + 1)
    return y


@on_the_host
def test_deep_nesting(backend):
    def loops(h, depth):
        return graphc.scan(lambda h: loops(h, depth - 1), None, h, n_steps=1)[0][-1] if depth else h * 2

    x = T.dvector()
    results = graphc.function([x], [chain_of_branches(x, 50), loops(x, 16)])([-1.0])
    assert [result.tolist() for result in results] == [[49], [-2]]


@pytest.mark.sweep
def test_loops_nest_as_deep_as_documented(tmp_path):
    script = """
def step(depth):
    return (lambda h: graphc.scan(step(depth - 1), None, h, n_steps=1)[0][-1]) if depth else lambda h: h + 1

x = T.dscalar()
results = [graphc.function([x], step(150)(x), mode)(1.0).item() for mode in ("FAST_COMPILE", "FAST_RUN")]
assert results == [2, 2]
"""
    run_script(script, tmp_path)


def test_nesting_too_deep_is_explained():
    x = T.dvector()
    with pytest.raises(RecursionError, match=EXPLAINED):
        graphc.function([x], chain_of_branches(x, 1000))
    op = graphc.OpFromGraph([x], [x + 1])
    for _ in range(1000):
        op = graphc.OpFromGraph([x], [op(x) + 1])
    with pytest.raises(RecursionError, match=EXPLAINED):
        T.grad(op(x).sum(), x)


@pytest.mark.parametrize("result", ["T.arange(n * n)", "T.cumsum(T.arange(n * n))[-1]", "T.ones((n, n, n))"])
def test_an_impossible_size_is_refused_and_changes_nothing(backend, result):
    calls, n = graphc.shared(0), T.lscalar()
    f = graphc.function([n], eval(result), updates={calls: calls + 1})
    f(2), f(3)
    with pytest.raises(MemoryError, match=EXPLAINED):
        f(10**7)
    f(2)
    assert calls.get_value() == 3


@on_the_host
def test_arrays_that_fit_one_by_one_but_not_together_are_refused(backend, monkeypatch):
    """Linux would grant each of them, and kill the process as they filled."""
    monkeypatch.setattr(system, "available_memory", lambda: 1 << 30)
    n = T.lscalar()
    f = graphc.function([n], [T.alloc(np.float64(k), n) for k in range(8)])
    with pytest.raises(MemoryError, match=EXPLAINED + "use a smaller batch"):
        f(50 << 20)
    assert [x.tolist() for x in f(1)] == [[k] for k in range(8)]


def test_room_under_a_containers_limit(tmp_path):
    for name, text in {
        "job/memory.max": "1000",
        "job/memory.stat": "anon 300\nfile 600\nshmem 50",
        "job/step/memory.max": "max",
        "memory/old/memory.limit_in_bytes": "500",
        "memory/old/memory.stat": "rss 1\ntotal_rss 100",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert system.cgroup_rooms(tmp_path, "0::/job/step") == [650]
    assert system.cgroup_rooms(tmp_path, "4:memory:/old") == [400]
    assert 0 < system.available_memory() < 2**50


@needs_linux
@on_the_host
@pytest.mark.parametrize("spare_mb", [300, 2000])
def test_under_ulimit_v(backend, spare_mb, tmp_path):
    script = f"""
        import resource
        mapped = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit({resource.RLIMIT_AS}, (mapped + ({spare_mb} << 20),) * 2)
        graphc.config.threads, graphc.config.base_compiledir = 200, {str(tmp_path)!r}
        calls, n = graphc.shared(0), T.lscalar()
        for result in (T.arange(n) * 2, T.cumsum(T.arange(n) * 2)[::n // 2]):
            f = graphc.function([n], result, updates={{calls: calls + 1}})
            assert f(2_000_000)[0] == 0
            try:
                f(400_000_000)
            except MemoryError as error:
                assert "script.py:" in str(error) and "Fix: " in str(error), error
            assert f(2_000_000)[0] == 0
        print(calls.get_value())
    """
    assert run_script(script, tmp_path) == "4\n"


@needs_linux
def test_the_memory_of_a_large_call_is_kept_only_while_such_calls_come(tmp_path):
    script = """
        import time
        n = T.lscalar()
        f = graphc.function([n], T.cumsum(T.arange(n))[:: n // 2])
        f(10), f(20)
        before = resident_mb()
        for steps, pause in [(20_000_000, 0), (20_000_000, 1.1), (10, 0)]:
            f(steps)
            print(resident_mb() - before > 100)
            time.sleep(pause)
    """
    assert run_script(script, tmp_path).split() == ["False", "True", "False"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="counts on its malloc")
def test_results_of_a_megabyte_reuse_their_pages(tmp_path):
    script = """
        import resource
        x = T.dvector()
        f, faults = graphc.function([x], x + 1), []
        for _ in range(6):
            f(np.ones(200_000))
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        print(faults[-1] - faults[2])
    """
    assert int(run_script(script, tmp_path)) < 200  # Each array has 390 pages.


def growth(setup, repeated, warm_up, count, folder):
    """In MB and in mappings, from repeating a line for `k` up to `count`."""
    script = f"""
        mappings = lambda: len(open("/proc/self/maps").readlines())
        {setup}
        for k in range({warm_up + count}):
            if k == {warm_up}:
                before = resident_mb(), mappings()
            {repeated}
        print(resident_mb() - before[0], mappings() - before[1])
    """
    return tuple(map(float, run_script(script, folder, timeout=3000).split()))


MODEL = "x, w = T.dmatrix(), graphc.shared(np.ones(4)); cost = T.tanh(x[:, :, None] * w).sum()"
STEP = f"{MODEL}; f = graphc.function([x], cost, updates={{w: w - 1e-3 * T.grad(cost, w)}})"
REPEATED = {
    "calls": (STEP + "; v = np.ones((2, 3))", "f(v)"),
    "shapes": (STEP, "f(np.ones((k * 7 % 61, k % 97)))"),
    "equal functions": ("", STEP + "; f(np.ones((2, 3)))"),
    "different functions": ("x = T.dvector()", "graphc.function([x], x * (k + 0.5))(np.ones(2))"),
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@needs_linux
@pytest.mark.parametrize(
    ("kind", "backend", "count"),
    [
        ("calls", "cpu", 1_000_000),
        ("shapes", "cpu", 5000),
        ("equal functions", "cpu", 200),
        ("different functions", "cpu", 60),
        slow("equal functions", "cpu", 5000),
        slow("different functions", "cpu", 3000),
        slow("calls", "cuda-sim", 1_000_000),
        slow("shapes", "cuda-sim", 5000),
        slow("equal functions", "cuda-sim", 3000),
    ],
    indirect=["backend"],
)
def test_memory_stays_flat(kind, backend, count, tmp_path):
    megabytes, mappings = growth(*REPEATED[kind], min(count // 2, 2500), count, tmp_path)
    assert megabytes < 5 and mappings < 50


@pytest.mark.long
@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_past_two_to_the_31_elements(backend):
    rows, width = 2**16 + 3, 2**15
    size = rows * width
    data = np.zeros(size, "int8")
    marked = np.array([5, 2**31 - 1, 2**31, 2**31 + 7, size - 1])
    data[marked] = [1, 2, 3, 9, 4]
    v, i = T.bvector(), T.lvector()
    m = v.reshape((-1, width))

    def run(result):
        f = graphc.function([v, i], result, on_unused_input="ignore")
        first = f(data, marked).copy()
        f(data[: 2 * width] + 1, marked[:1])  # The general plan must agree with the specialised one.
        f.program.stages[-1].runner._plans.pop(0)
        np.testing.assert_array_equal(f(data, marked), first)
        return first.tolist()

    assert run(T.stack([v.sum(), v.argmax(), v.shape[0], T.eq(v, 0).sum()])) == [
        19,
        2**31 + 7,
        size,
        size - 5,
    ]
    assert run(T.concatenate([v[i], v[::-1][-1 - i], v[i - v.shape[0]]])) == [1, 2, 3, 9, 4] * 3
    assert run(v.nonzero()[0]) == marked.tolist()
    assert run(T.cumsum(v)[i]) == [1, 3, 6, 15, 19]
    assert run(T.inc_subtensor(v[i], 10)[i]) == [11, 12, 13, 19, 14]
    assert run(T.concatenate([v[3:], v[:3]])[i - 3]) == [1, 2, 3, 9, 4]
    assert run(m.sum(1)[i // width]) == [1, 2, 12, 12, 4]
    assert run(m.max(0)[i % width]) == [1, 4, 3, 9, 4]
    assert run(m.argmax(0)[i % width]) == [0, rows - 1, 2**16, 2**16, rows - 1]
    assert run(T.dot(m, T.ones((width, 2), "int8"))[i // width, 1]) == [1, 2, 12, 12, 4]
    assert run(graphc.scan(lambda row, total: total + row.sum(), m, np.int64(0))[0][-1]) == 19
    doubled = graphc.function([v], v * 2)(data)
    assert doubled[marked].tolist() == [2, 4, 6, 18, 8] and np.count_nonzero(doubled) == 5
