"""OpenCL on whichever driver is installed, with the limits of other devices put in place of its own.

`make opencl-check` runs every back-end test on it too.
"""

import dataclasses
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import backends
import numpy as np
import pytest
import sweeps
from needs import require

import graphc
import graphc.tensor as T
from graphc.compile import devices
from graphc.runtime import cuda, opencl
from graphc.runtime.opencl import discovery
from graphc.runtime.plan import launches_in
from graphc.tensor.signal.pool import pool_2d
from graphc.tools.commands import main

ROOT = Path(__file__).parents[2]


@pytest.fixture
def driver(restored_settings):
    require(not opencl.describe()["problem"], "An OpenCL device")
    graphc.config.device = "opencl"
    return devices.configured_device().driver


@pytest.fixture
def pretend(driver, monkeypatch):
    def pretend(**limits):
        target = dataclasses.replace(driver.card.target, **limits)
        monkeypatch.setattr(driver, "card", driver.card._replace(target=target))

    return pretend


@pytest.fixture
def small_buffers(driver, monkeypatch):
    """A device that allows 1 MiB in one buffer, and holds its user to that."""
    memory, allocate = devices.configured_device().memory, driver.allocate

    def capped(nbytes):
        assert nbytes <= 1 << 20
        return allocate(nbytes)

    with memory:
        memory.free_unused()
    monkeypatch.setattr(driver, "largest_allocation", 1 << 20)
    monkeypatch.setattr(driver, "allocate", capped)
    yield
    with memory:
        memory.free_unused()


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def agree(build, *calls, tolerance=1e-4):
    inputs = [T.TensorType(str(value.dtype), (False,) * value.ndim)() for value in calls[0]]
    compiled, reference = (graphc.function(inputs, build(*inputs), mode=m) for m in (None, "FAST_COMPILE"))
    for values in calls:
        for got, want in zip(compiled(*values), reference(*values), strict=True):
            backends.assert_same(got, want, tolerance)
    return compiled


def launches(function):
    return [step for stage in function.program.stages for p in stage.plans for step in launches_in(p.steps)]


def python(program, **environment):
    command = [sys.executable, "-c", textwrap.dedent(program)]
    environment = os.environ | {"GRAPHC_FLAGS": os.environ["GRAPHC_FLAGS"] + ",device=opencl"} | environment
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("seeds", sweeps.sample(["0:2", "2:6"], ["0:2"]))
def test_a_slice_of_the_back_end_tests_passes(driver, seeds):
    files = ["tests/runtime/test_gpu.py", "tests/runtime/test_gpu_graphs.py", "tests/core/test_shared.py"]
    files += ["tests/fuzzing/test_random_graphs.py", "tests/codegen/test_powers.py"]
    arguments = ["-q", "-k", "opencl", "-p", "no:cacheprovider", *files]
    program = f"import pytest; raise SystemExit(pytest.main({arguments}))"
    done = python(program, GRAPHC_TEST_BACKENDS="opencl", GRAPHC_TEST_SEEDS=seeds)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-4000:]


def test_dropout_masks_equal_the_cpus(driver):
    def masks(device):
        with graphc.config.change_flags(device=device, floatX="float32"):
            streams = graphc.random.RandomStreams(7)
            kept = streams.binomial((33, 70), p=0.7, dtype="float32"), streams.uniform((501,)) < 0.5
            draw = graphc.function([], list(kept))
            return [mask for _ in range(3) for mask in draw()]

    for got, want in zip(masks("opencl"), masks("cpu"), strict=True):
        assert 0.4 < want.mean() < 0.8
        backends.assert_same(got, want)


@pytest.mark.parametrize(("vector_bytes", "dtype"), [(16, "float64"), (32, "float32"), (64, "float32")])
def test_products_on_a_processor_of_any_width(pretend, vector_bytes, dtype):
    def build(a, b, bt):
        return [T.tanh(a.dot(b) / 8), a.dot(bt.T), b.T.dot(a.T)]

    pretend(vector_bytes=vector_bytes)
    sizes = [(13, 20, 70), (3, 1100, 5)]
    agree(build, *([normal(*s, dtype=dtype) for s in [(m, k), (k, n), (n, k)]] for m, k, n in sizes))


def test_a_processor_and_a_gpu_round_a_product_alike(pretend):
    def product(vector_bytes):
        pretend(vector_bytes=vector_bytes)
        return agree(lambda a, b: [a.dot(b)], operands)(*operands)[0].tobytes()

    operands = normal(21, 50), normal(50, 35)
    assert product(0) == product(32)


@pytest.mark.parametrize(("allowed", "vector_bytes"), [(128, 0), (1, 0), (1, 32)])
def test_kernels_that_allow_only_small_groups_are_planned_again(pretend, monkeypatch, allowed, vector_bytes):
    """As on Apple's driver for CPUs. Each case has sizes of its own, since a device keeps its kernels."""
    import pyopencl

    def limited(kernel, what, device):
        is_limit = what == pyopencl.kernel_work_group_info.WORK_GROUP_SIZE
        return allowed if is_limit else ask(kernel, what, device)

    def build(a, b):
        return [T.nnet.softmax(a.dot(b))]

    ask, rows = pyopencl.Kernel.get_work_group_info, 301 + allowed + vector_bytes
    monkeypatch.setattr(pyopencl.Kernel, "get_work_group_info", limited)
    pretend(vector_bytes=vector_bytes)
    function = agree(build, [normal(rows, 9), normal(9, 70)])
    assert max(step.schedule.threads for step in launches(function)) <= allowed


def test_it_needs_neither_a_fill_nor_what_old_pyopencl_lacks(driver, monkeypatch):
    import pyopencl

    monkeypatch.delattr(pyopencl, "enqueue_fill_buffer")
    monkeypatch.setattr(driver._builder, "_cl", SimpleNamespace(**vars(pyopencl) | {"characterize": None}))
    agree(lambda x, i: [x[i] * 1.0625], [normal(77), np.array([3, 76])])
    with devices.configured_device().memory as memory:
        ones = memory.upload(np.ones(700_000, np.uint8))
        driver.zero(ones.pointer + 3, 699_990)
    assert np.flatnonzero(ones.to_host()).tolist() == [0, 1, 2, *range(699_993, 700_000)]


def test_a_model_larger_than_one_buffer_trains(small_buffers):
    def trainer(mode):
        weights, x = [graphc.shared(normal(4, 4) / (k + 1)) for k in range(5)], T.fmatrix()
        hidden = x
        for w in weights:
            hidden = T.tanh(hidden.dot(w))
        cost = T.sqr(hidden).mean()
        return graphc.function([x], cost, updates={w: w - T.grad(cost, w) for w in weights}, mode=mode)

    step, reference = trainer(None), trainer("FAST_COMPILE")
    for rows in (40_000, 40_000, 40_000, 10, 60_000, 30_000, 40_000):
        backends.assert_same(step(normal(rows, 4)), reference(normal(rows, 4)), 1e-5)
    assert step.program.stages[0].plans[0].arena_bytes > 3 << 20


def test_a_product_larger_than_one_buffer_is_tuned(small_buffers):
    graphc.config.autotune = True
    agree(lambda a, b: [a.dot(b)], [normal(30_000, 8), normal(8, 8)])


def test_one_array_larger_than_a_buffer_is_an_error(small_buffers):
    steps, n = graphc.shared(0), T.lscalar()
    step = graphc.function([n], T.arange(n).cumsum()[-1], updates=[(steps, steps + 1)])
    with pytest.raises(MemoryError, match=r"allows 1.0 MiB in one buffer, but 7.6 MiB.*\nFix: "):
        step(10**6)
    assert (step(5), steps.get_value()) == (10, 1)


def test_scalars_beyond_the_limit_on_arguments_are_read_from_memory(pretend):
    def build(*arrays):
        return [sum(x[1:, k : k + 3].T for k, x in enumerate(arrays))]

    pretend(argument_bytes=128)
    function = agree(build, *([normal(rows, rows + 9 + k) for k in range(6)] for rows in (4, 5, 6)))
    assert all(16 * len(step.buffers) + 8 * len(step.scalars) <= 128 for step in launches(function))
    assert function.program.stages[0].plans[-1].parameters


def test_a_loop_with_many_taps_fits_the_limit_on_arguments(pretend):
    def build(x):
        taps = {"input": x, "taps": list(range(-20, 1))}
        return [graphc.scan(lambda *rows: sum(rows[1:-1]) + rows[0] * rows[-1] / 9, [taps], x[0])[0]]

    pretend(argument_bytes=128)
    function = agree(build, [normal(25, 3)], [normal(27, 4)])
    assert all(16 * len(step.buffers) + 8 * len(step.scalars) <= 128 for step in launches(function))


def test_float32_needs_no_float64(pretend):
    def build(x, images, filters):
        maps = pool_2d(T.nnet.conv2d(images, filters), (2, 2), ignore_border=True, mode="average_exc_pad")
        cost = T.log(T.nnet.softmax(x)).mean() + maps.var()
        totals = [x.cumsum(1), (1 + x / 1e4).prod(1), (1 + x / 1e4).cumprod(1), x.dot(x[0]), T.sin(x)]
        return [cost, *T.grad(cost, [x, filters]), *totals, (x > 0).mean(dtype="float32")]

    pretend(has_float64=False)
    graphc.config.floatX = "float32"
    function = agree(build, [normal(2, 20_000), normal(2, 2, 6, 6), normal(3, 2, 3, 3)], tolerance=2e-3)
    streams = graphc.random.RandomStreams(0)
    draw = graphc.function([], [streams.normal((9,)), streams.binomial((9,), p=0.5)])
    draw()
    for step in launches(function) + launches(draw):
        assert "double" not in "".join([*step.source.helpers, step.source.text])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: x.astype("float64") * 3, "computes in float64.*\nFix: set floatX=float32"),
        (lambda x: (x > 0).mean(), "computes in float64.*\nFix: .*before a mean"),
        (lambda x: T.psi(x), "psi is computed in float64.*\nFix: .*device=cpu"),
    ],
)
def test_float64_on_a_device_without_it_is_an_error(pretend, build, cause):
    pretend(has_float64=False)
    steps, x = graphc.shared(0), T.fvector()
    cause = cause.replace("\n", "\n(Called from .*\n)*")
    with pytest.raises(TypeError, match=rf"test_opencl.py:\d+: .*lambda x.*\n.*{cause}"):
        graphc.function([x], build(x), updates=[(steps, steps + 1)])(normal(3))
    assert steps.get_value() == 0


def test_storage_is_not_offered_to_cuda_libraries_and_moves_between_devices(driver):
    total = graphc.shared(np.float32([1, 2]))
    for device in ("opencl", "cuda-sim", "opencl", "cpu", opencl.describe()["default"]):
        graphc.config.device = device
        graphc.function([], updates=[(total, 2 * total)])()
    assert not hasattr(total.get_value(borrow=True, return_internal_type=True), "__cuda_array_interface__")
    assert total.get_value().tolist() == [32, 64] and devices.configured_device().driver is driver


def test_a_program_may_end_with_work_queued(driver):
    done = python("""
        import graphc, numpy as np
        total = graphc.shared(np.ones(9, "float32"))
        step = graphc.function([], updates=[(total, total.cumsum() / 7)])
        for _ in range(5000):
            step()
        """)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_child_forked_after_the_driver_started_is_refused(driver):
    done = python("""
        import os, graphc.runtime.opencl
        graphc.runtime.opencl.describe()
        os.wait() if os.fork() else graphc.function([], graphc.shared(1) + 1)()
        """)
    assert re.search(r"forked after.*\nFix: ", done.stderr)


def test_a_wrong_device_number_lists_the_right_ones(driver):
    graphc.config.device = "opencl0:99"
    with pytest.raises(RuntimeError, match=r"no OpenCL device opencl0:99.\nFix: .*one of opencl\d+:0 \("):
        graphc.function([], T.constant(1))


@pytest.mark.parametrize(
    ("prelude", "message"),
    [
        ("", r"No OpenCL platform is installed.\nFix: install your GPU's OpenCL driver"),
        ("import sys; sys.modules['pyopencl'] = None", r"PyOpenCL cannot be imported.*\nFix: .*\[opencl\]"),
    ],
)
def test_a_missing_part_is_named(driver, tmp_path, prelude, message):
    program = f"{prelude}\nimport graphc; graphc.function([], graphc.shared(1) + 1)"
    assert re.search(message, python(program, OCL_ICD_VENDORS=str(tmp_path)).stderr)


def test_the_doctor_lists_and_tries_each_device(driver, capsys):
    assert main(["doctor", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    name = report["opencl"]["default"]
    assert report["device"] == name and report["devices"][name] == {"problem": None}
    assert main(["doctor"]) == 0
    listed = rf"\nOpenCL\n +platform 0 (.*\n)* +{name} +{re.escape(driver.card.name)}, "
    assert re.search(listed, capsys.readouterr().out)


def device(name, type=4, unified=False, version="OpenCL C 2.0"):
    """Enough of a device to be chosen. Type 2 is a CPU, and 4 a GPU."""
    facts = {"available": True, "compiler_available": True, "profile": "FULL_PROFILE"}
    return SimpleNamespace(
        name=name, type=type, host_unified_memory=unified, opencl_c_version=version, **facts
    )


@pytest.fixture
def machine(restored_settings, monkeypatch, tmp_path):
    """Gives the OpenCL device that a setting opens on a made-up machine, which has no NVIDIA card."""

    def no_card(*arguments, **options):
        raise cuda.DeviceUnavailable("there is no card")

    def opened(setting, *platforms):
        listed = [(SimpleNamespace(name=f"platform {k}"), each) for k, each in enumerate(platforms)]
        monkeypatch.setattr(discovery, "_platforms", lambda: listed)
        graphc.config.device = setting
        return getattr(devices.configured_device(), "chosen", None)

    def described(device, cache):
        return SimpleNamespace(chosen=device.name, memory=SimpleNamespace(finish=int))

    monkeypatch.setattr(cuda, "open_cuda", no_card)
    monkeypatch.setattr(discovery, "OpenClDriver", lambda device, *_: device)
    monkeypatch.setattr(discovery, "GpuDevice", described)
    graphc.config.base_compiledir = tmp_path  # Each cache has devices of its own.
    return opened


@pytest.mark.parametrize(
    ("setting", "name"),
    [("auto", "card"), ("opencl", "card"), ("opencl1:0", "built in"), ("OpenCL0:00", "cpu")],
)
def test_a_card_is_preferred_unless_another_device_is_named(machine, setting, name):
    gpus = [device("built in", unified=True), device("old", version="OpenCL C 1.1"), device("card")]
    assert machine(setting, [device("cpu", 2, True)], gpus) == name


def test_auto_prefers_cuda(machine, monkeypatch):
    monkeypatch.setattr(cuda, "open_cuda", lambda *_, **__: SimpleNamespace(chosen="NVIDIA"))
    assert machine("auto", [device("card")]) == "NVIDIA"


def test_auto_prefers_our_own_cpu_code_to_opencls(machine):
    with pytest.warns(UserWarning, match=r"(?s)runs on the CPU.*no card.*OpenCL has no usable GPU"):
        assert machine("auto", [device("cpu", 2, True)]) is None


def test_the_ranks_on_a_machine_take_its_cards_in_turn(machine):
    machine("cpu", [device("built in", unified=True)], [device("first"), device("second")])
    assert [opencl.best_gpu(rank) for rank in range(3)] == ["opencl1:0", "opencl1:1", "opencl1:0"]


@pytest.mark.parametrize(
    ("found", "message"),
    [([], "No OpenCL platform has a device"), ([device("old", version="OpenCL C 1.1")], "graphc needs 1.2")],
)
def test_an_unusable_platform_is_an_error(machine, found, message):
    with pytest.raises(RuntimeError, match=rf"{message}.*\nFix: "):
        machine("opencl", found)
