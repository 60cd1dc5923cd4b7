import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from backends import assert_same
from numpy.testing import assert_array_equal

import graphc
import graphc.tensor as T
from graphc import In, Out, config, function, shared
from graphc.compile import devices, functions
from graphc.errors import MissingInputError, UnusedInputError
from graphc.runtime.toolchain import CompilerError


def test_results_take_the_form_of_the_outputs(backend):
    x, v = T.dscalar("x"), np.array(2.0)
    forms = [x + 1, Out(x + 1, borrow=True), (x + 1,), {"b": x + 1, "a": x}, None]
    one, wrapped, several, named, none = (function([x], form, on_unused_input="ignore") for form in forms)
    for _ in range(2):  # The second call takes the fast path.
        assert_same(one(v), 3.0)
        assert_same(wrapped(v), 3.0)
        assert (several(v), named(v), none(v)) == ([3], {"b": 3, "a": 2}, [])


def test_keywords_and_defaults(backend):
    a, b, c, default = T.dscalar("self"), T.dvector("b"), T.dscalar(), np.ones(2)
    f = function([a, In(b, value=default), In(c, "scale", 1)], (a - b) * c)
    default[:] = 9
    assert_array_equal([f(3), f(3, [1, 2]), f(scale=2, self=3), f(3)], [[2, 2], [2, 1], [4, 4], [2, 2]])


@pytest.mark.parametrize(
    ("dtype", "value", "options", "expected"),
    [
        ("float32", 0.1, {}, np.float32(0.1)),
        ("float32", [0.5, np.nan, 3], {}, [0.5, np.nan, 3]),
        ("float32", np.int16([3]), {}, [3]),
        ("float64", np.array([1.5], ">f8"), {}, [1.5]),
        ("int32", [1], {}, [1]),
        ("int32", [], {}, []),
        ("int32", np.int64(1), {}, 1),
        ("int32", 2.0, {}, 2),
        ("bool", [1, 0], {}, [True, False]),
        ("int32", 1.7, {"allow_input_downcast": True}, 1),
        ("float32", np.array([0.1]), {"allow_input_downcast": True}, [0.1]),
        ("float32", 0.1, {"allow_input_downcast": False}, TypeError),
        ("float32", np.array([0.5]), {}, TypeError),
        ("float32", [0.1], {}, TypeError),
        ("float32", 2**24 + 1, {"allow_input_downcast": False}, TypeError),
        ("float64", 2**53 + 1, {}, TypeError),
        ("int32", np.array([1]), {}, TypeError),
        ("int32", [1.5], {}, TypeError),
        ("int32", np.nan, {}, TypeError),
        ("int8", 128, {}, TypeError),
        ("uint64", -1, {}, TypeError),
    ],
)
def test_arguments_convert_only_without_loss(dtype, value, options, expected, backend):
    config.floatX = "float32"
    x = T.TensorType(dtype, [False] * np.ndim(value))()
    f = function([x], x, **options)
    f(np.zeros(np.shape(value), dtype))
    if expected is TypeError:
        with pytest.raises(TypeError, match=f"must be {dtype}"):
            f(value)
    else:
        assert_same(f(value), np.array(expected, dtype))


def test_a_python_float_rounds_only_to_floatx():
    x = T.fscalar()
    with pytest.raises(TypeError, match="0.1"):
        function([x], x)(0.1)


def test_a_strict_input_takes_only_its_own_arrays(backend):
    x = T.dscalar()
    f = function([In(x, strict=True)], x)
    assert f(np.array(1.0)) == 1
    for value in (1.0, np.array(1, "float32")):
        with pytest.raises(TypeError, match="strict"):
            f(value)


def test_results_share_memory_with_nothing(backend):
    x, w, c, v = T.dvector(), shared(np.ones(3)), T.constant(np.arange(3.0)), np.ones(3)
    y = x * 2
    f = function([x], [x, x[::-1], w, c, y, y], updates={w: y})
    for _ in range(2):
        before = w.get_value(borrow=True)
        arrays = [*f(v), v, c.data]
        assert all(array.flags.writeable for array in arrays[:-1])
        for k, array in enumerate(arrays):
            assert not any(
                np.shares_memory(array, a) for a in [*arrays[:k], before, w.get_value(borrow=True)]
            )


def test_updates_are_simultaneous_and_may_change_shape(backend):
    a, b, x = shared(np.zeros(1)), shared(np.ones(2)), T.dvector()
    f = function([x], a, updates=[(a, b), (b, T.concatenate([a, x]))])
    assert [f(np.array([k + 2.0])).tolist() for k in range(4)] == [[0], [1, 1], [0, 2], [1, 1, 3]]


def test_an_update_may_be_a_number_and_its_variable_unread(backend):
    w = shared(np.float32(5))
    function([], updates={w: 0})()
    assert_same(w.get_value(), np.float32(0))


def test_default_updates(backend):
    count, other = shared(0), shared(10)
    count.default_update = count + other
    other.default_update = other + 1

    def after(*outputs, **options):
        count.set_value(0), other.set_value(10)
        function([], outputs, **options)()
        return count.get_value(), other.get_value()

    assert after(count * 0) == (10, 11)
    assert after(other) == (0, 11)
    assert after(count, updates={count: count - 1}) == (-1, 10)
    assert after(count, no_default_updates=True) == (0, 10)
    assert after(count, no_default_updates=[other]) == (10, 10)
    assert after(count, givens={other: 3}) == (3, 10)
    assert after(count, givens={count: other}) == (0, 11)


def test_variables_on_one_storage_are_one_input(backend):
    mean, x = shared(np.zeros(2)), T.dvector()
    running = graphc.clone(mean, share_inputs=False)
    running.default_update = running + x
    f = function([x], mean + running)
    assert_array_equal([f([1, 2]), f([1, 2]), mean.get_value()], [[0, 0], [2, 4], [2, 4]])
    function([x], running, updates={mean: x})([7, 7])
    assert_array_equal(mean.get_value(), [7, 7])
    with pytest.raises(ValueError, match="two updates"):
        function([x], updates={mean: x, running: x})


def test_givens_and_intermediate_inputs(backend):
    data, x, i = shared(np.arange(6.0)), T.dvector("x"), T.lscalar("i")
    hidden = x * 2
    y = hidden.sum()
    batch = function([i], y, givens={x: data[2 * i : 2 * i + 2]})
    assert [batch(0), batch(1), batch(2)] == [2, 10, 18]
    assert function([], y, givens=[(hidden, data)])() == 15
    assert function([], y, givens=[(i, 4), (x, data[i:])])() == 18
    assert function([], y, givens={x: T.ones((1,))})() == 2
    assert function([], data.sum(), givens={data: data + 1})() == 21
    assert function([hidden], y)([1, 2]) == 3
    assert function([x, hidden], y + x.sum())([10], [1, 2]) == 13
    narrow = T.fvector()
    assert_same(
        function([narrow], (x + x).sum(), givens={x: narrow}, rebuild_strict=False)([1]), np.float32(2)
    )


def test_unused_and_missing_inputs():
    x, y = T.dscalars("x", "y")
    with pytest.raises(UnusedInputError, match=r"argument 2 \(y\)"):
        function([x, y], x)
    with pytest.warns(UserWarning, match="on_unused_input") as caught:
        assert function([x, y], x, on_unused_input="warn")(1, 2) == 1
    assert caught[0].filename == __file__
    config.on_unused_input = "ignore"
    assert function([x, y], x)(1, 2) == 1
    with pytest.raises(MissingInputError, match=r"needs y \(made at .*test_function.py"):
        function([x], x + y)


def test_stabilisation_applies_on_every_back_end(backend):
    x = T.dscalar()
    assert function([x], T.log(1 + T.exp(x)))(1000.0) == 1000


@pytest.mark.parametrize("backend", ["interpreter", "cpu"], indirect=True)
def test_eval_follows_its_inputs_and_compiles_only_after_much_work(backend, monkeypatch):
    x, y, w = T.dscalar(), T.dscalar(), shared(1.0)
    z = x - y * w
    opened = []
    monkeypatch.setattr(devices, "_open", lambda *key: opened.append(key))
    assert (z.eval({x: 5, y: 2}), z.eval({y: 5, x: 2})) == (3, -3)
    w.set_value(2)
    assert z.eval({x: 5, y: 2}) == 1 and not opened
    assert {float(z.eval({x: 5, y: 2})) for _ in range(1100)} == {1}
    assert len(opened) == (backend != "interpreter")
    with pytest.raises(UnusedInputError):
        (x + 1).eval({x: 1, y: 1})


def test_without_a_compiler_functions_are_interpreted_after_one_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "find_compiler", lambda command: None)
    devices._warn_of_interpreter.cache_clear()
    config.base_compiledir, x = tmp_path, T.dscalar()
    with pytest.warns(UserWarning, match=r"no C compiler.*\nFix: install .*\[cc\]") as caught:
        assert [function([x], x + k)(1) for k in range(3)] == [1, 2, 3]
    assert len(caught) == 1
    config.device = "cuda-sim"
    with pytest.raises(CompilerError, match="cuda-sim needs a compiler"):
        function([x], x)


def test_only_auto_falls_back_from_a_gpu_and_says_so_once(tmp_path, monkeypatch):
    from graphc.runtime import cuda

    def open_cuda(index, cache, **options):
        raise cuda.DeviceUnavailable(f"there is no card {index}")

    monkeypatch.setattr(cuda, "open_cuda", open_cuda)
    config.base_compiledir, config.device, x = tmp_path, "gpu3", T.dscalar()
    with pytest.raises(cuda.DeviceUnavailable, match="no card 3"):
        function([x], x)
    config.device = "auto"
    with pytest.warns(UserWarning, match="runs on the CPU.*no card 0"):
        device = devices.configured_device()
    with warnings.catch_warnings(action="error"), config.change_flags(device="cpu"):
        assert devices.configured_device() is device
        config.device = "auto"
        assert devices.configured_device() is device


def test_a_gpu_is_never_quietly_replaced_by_the_interpreter():
    config.device, config.mode, x = "cuda-sim", "FAST_COMPILE", T.dscalar()
    with pytest.raises(ValueError, match="device=cuda-sim is set, but so is mode=FAST_COMPILE"):
        graphc.function([x], x + 1)
    config.device, config.mode = "cuda99", "FAST_RUN"
    with pytest.raises(RuntimeError, match="Fix"):
        (x + 1).eval({x: 1.0})


def test_the_cache_keeps_to_a_private_folder_inside_a_shared_one(tmp_path):
    tmp_path.chmod(0o775)
    config.base_compiledir, x = tmp_path, T.dscalar()
    assert graphc.function([x], x + 1)(1.0) == 2
    assert [folder.stat().st_mode & 0o777 for folder in tmp_path.iterdir()] == [0o700]


def test_a_python_without_the_gil_is_refused(monkeypatch):
    monkeypatch.setattr(
        functions, "sys", SimpleNamespace(version_info=(3, 14), _is_gil_enabled=lambda: False)
    )
    with pytest.raises(RuntimeError, match=r"^graphc needs the GIL: set PYTHON_GIL=1.*$"):
        function([], [])
