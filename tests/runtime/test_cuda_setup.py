"""NVRTC, and opening a card on machines that are set up well and badly."""

import json
import textwrap

import pytest
import standin
from needs import require
from standin import kernels as k

from graphc.runtime.cache import Cache
from graphc.runtime.cuda import DeviceUnavailable, describe, nvrtc, open_cuda
from graphc.runtime.toolchain import CompilerError

PRELUDE = """
import json, os, numpy as np, standin
from standin import kernels as k
from graphc.runtime.cuda import *
from graphc.runtime.device import ArraySpec, Cell

def doubler(device, length=k.LENGTH):
    runner = device.runner([ArraySpec("float32", 1)], [])
    buffers = [k.floats("input", 0), k.floats("input", 0), k.floats("output", 0)]
    runner.add(k.plan([k.launch(k.ADD, buffers, [length], length)], [k.vector()]))
    return lambda: runner.run([np.float32([1, 2])])[0].tolist()

def attempt(index=0, driver=None):
    try:
        device = open_cuda(index, standin.cache(), driver)
        return [device.driver.name, doubler(device)()]
    except DeviceUnavailable as error:
        return str(error)
"""


def run(script, driver="cuda-bindings", **machine):
    environment = {f"STANDIN_{name.upper()}": value for name, value in machine.items()}
    return standin.run(driver, "-c", PRELUDE + textwrap.dedent(script), **environment)


def evaluate(expression, driver="cuda-bindings", **machine):
    return json.loads(run(f"print(json.dumps({expression}))", driver, **machine).stdout)


def release(major):
    found = [each for each in nvrtc.installed() if each.version[0] == major]
    require(found, f"NVRTC {major}")
    return found[0]


@pytest.mark.parametrize("major, architecture", [(13, 75), (13, 80), (13, 90), (13, 120), (12, 61), (12, 70)])
def test_nvrtc_reports_each_kernels_resources(major, architecture):
    compiled = release(major).compile([k.ADD, k.MATMUL, k.BLOCK_SUMS], architecture)
    add, matmul = compiled[k.ADD.name], compiled[k.MATMUL.name]
    assert add.image is matmul.image
    assert add.image.startswith(b"\x7fELF")
    assert 0 < add.registers < matmul.registers
    assert (add.shared_bytes, matmul.shared_bytes, matmul.spill_bytes) == (0, 4 * 16 * 33, 0)


def test_nvrtc_reports_spills():
    body = """float r[96];
    #pragma unroll
    for (int j = 0; j < 96; j++) r[j] = b0[i + j];
    for (int n = 0; n < s0; n++) {
        #pragma unroll
        for (int j = 0; j < 96; j++) r[j] *= r[(j + 1) % 96];
    }
    #pragma unroll
    for (int j = 0; j < 96; j++) b0[i + j] = r[j];"""
    source = k.kernel("float *b0, long long s0", body, threads=1024)
    assert release(13).compile([source], 80)[source.name].spill_bytes > 0


def test_nvrtc_does_not_fuse_a_multiply_and_an_add():
    source = k.kernel("float *b0", "b0[0] = b0[1] * b0[2] + b0[3];")
    ptx = release(13).compile([source], 990)[source.name].image
    assert b"mul.rn.f32" in ptx
    assert b"fma" not in ptx


def test_only_missing_kernels_are_compiled(tmp_path, monkeypatch):
    compiler, cache, texts = release(13), Cache(tmp_path), []
    first = compiler.compile([k.ADD, k.SCALE], 80, cache)
    build = compiler._build
    monkeypatch.setattr(compiler, "_build", lambda text, *rest: texts.append(text) or build(text, *rest))
    second = compiler.compile([k.ADD, k.GATHER, k.EXCEEDS], 80, cache)
    assert second[k.ADD.name] == first[k.ADD.name]
    assert [text.count("__global__") for text in texts] == [2]
    assert compiler.compile([k.ADD], 90, cache)[k.ADD.name].image != first[k.ADD.name].image


def test_nvrtc_errors():
    with pytest.raises(CompilerError, match='"nonsense" is undefined'):
        release(13).compile([k.kernel("float *b0", "b0[0] = nonsense;")], 80)
    with pytest.raises(CompilerError, match="cannot compile for sm_61"):
        release(13).compile([k.ADD], 61)


@pytest.mark.parametrize(
    "majors, driver, architecture, message",
    [
        ([], (13, 0), 90, r"not installed.\nFix: .*nvidia-cuda-nvrtc==13"),
        ([], (12, 4), 90, r"not installed.\nFix: .*nvidia-cuda-nvrtc-cu12"),
        ([13], (12, 4), 90, r"runs CUDA 12.4, is too old for NVRTC 13.\d+.\nFix: .*nvidia-cuda-nvrtc-cu12"),
        ([13, 12], (11, 8), 80, r"too old .*\nFix: upgrade the NVIDIA driver to release 525"),
        ([13], (13, 0), 61, r"no longer compiles .*sm_61.*\nFix: .*nvidia-cuda-nvrtc-cu12"),
        ([13, 12], (12, 0), 35, r"sm_35\) is too old"),
        ([12], (12, 8), 990, r"too old .*\nFix: upgrade the NVIDIA driver\."),
    ],
)
def test_an_unsuitable_nvrtc_is_explained(majors, driver, architecture, message):
    with pytest.raises(DeviceUnavailable, match=message):
        nvrtc.choose([release(major) for major in majors], driver, architecture)


def test_no_driver(tmp_path):
    if describe()["driver"]:
        pytest.skip("this machine has a driver")
    with pytest.raises(DeviceUnavailable, match="No NVIDIA driver.*\nFix") as raised:
        open_cuda(0, Cache(tmp_path))
    assert describe()["problem"] == str(raised.value)


@pytest.mark.parametrize(
    "driver, machine, message",
    [
        ("neither", {}, "pip install '.[cuda]'"),
        ("both", {"cards": 0}, "finds no GPU"),
        ("both", {"init_error": 34}, "toolkit's stub"),
        ("both", {"init_error": 803}, "unsupported display driver"),
        ("both", {"driver_version": 11080}, "too old for NVRTC"),
    ],
)
def test_opening_and_describing_give_the_same_problem(driver, machine, message):
    problem, report = evaluate("[attempt(), describe()]", driver, **machine)
    assert message in problem
    assert "\nFix: " in problem
    assert problem == (report["problem"] or report["cards"][0]["problem"])


@pytest.mark.parametrize("driver", standin.DRIVERS)
def test_a_card_that_is_absent_or_busy(driver):
    absent, busy = evaluate("[attempt(2), attempt(1)]", driver, cards=2, busy=1)
    assert "no GPU number 2" in absent
    assert "cuda1 (Stand-in 1)" in absent
    assert "GPU 1 cannot be opened: cuDevicePrimaryCtxRetain failed" in busy


def test_pycuda_is_preferred():
    opened = evaluate("[attempt(), attempt(driver='cuda-bindings'), describe()['package']]", "both")
    assert opened == [["pycuda", [2, 4]], ["cuda-bindings", [2, 4]], "pycuda"]


@pytest.mark.parametrize(
    "driver_version, architecture, major",
    [(12040, 89, 12), (13000, 61, 12), (13000, 120, 13), (14000, 990, 13)],
)
def test_the_nvrtc_chosen_suits_the_driver_and_the_card(driver_version, architecture, major):
    version = nvrtc.dotted(release(major).version)
    opened, report = evaluate(
        "[attempt(), describe()]", driver_version=driver_version, architecture=architecture
    )
    assert opened == ["cuda-bindings", [2, 4]]
    [card] = report["cards"]
    assert (card["nvrtc"], card["problem"], report["problem"]) == (version, None, None)
    assert (card["target"]["architecture"], card["target"]["multiprocessors"]) == (architecture, 3)


def test_a_child_forked_after_the_driver_started_is_refused():
    script = "describe()\nif not os.fork(): print(attempt())\nelse: os.wait()"
    assert "forked after" in run(script).stdout


@pytest.mark.parametrize("driver", standin.DRIVERS)
def test_a_kernels_crash_is_an_error_from_then_on(driver):
    script = """
    device = open_cuda(0, standin.cache())
    for function in [doubler(device, 1000), doubler(device)]:
        try:
            function()
        except DriverError as error:
            print(error)
    """
    assert run(script, driver).stdout.count("illegal memory access") == 2


@pytest.mark.parametrize("driver", standin.DRIVERS)
def test_a_clean_exit(driver):
    """Even if the device was opened by a thread that has ended, and a daemon is still using it."""
    script = """
    import atexit, itertools, threading
    from concurrent.futures import ThreadPoolExecutor
    atexit.register(lambda: print(function(), kept.to_host()))
    with ThreadPoolExecutor() as pool:
        device = pool.submit(open_cuda, 0, standin.cache()).result()
    function = doubler(device)
    with device.memory as memory:
        kept = memory.upload(np.arange(2))
    threading.Thread(target=lambda: [function() for _ in itertools.count()], daemon=True).start()
    function()
    """
    done = run(script, driver)
    assert (done.stdout, done.stderr) == ("[2.0, 4.0] [0 1]\n", "")


def test_the_stand_in_refuses_what_a_driver_would():
    release(13), release(12)
    script = """
    import threading
    from graphc.runtime.cuda import nvrtc
    device = open_cuda(0, standin.cache())
    driver, (newer, older) = device.driver, nvrtc.installed()
    def refusal(action, *arguments):
        try:
            action(*arguments)
        except DriverError as error:
            print(error.failure.split()[-1].strip(")"))
    with device.memory:
        stranger = threading.Thread(target=refusal, args=(driver.allocate, 8))
        stranger.start(), stranger.join()
        refusal(driver.allocate, 0)
        kernel, words = driver.load([k.ADD])[k.ADD.name], np.zeros(4, np.int64)
        refusal(driver.launch, kernel, 0, 32, words, None)
        refusal(driver.launch, kernel, 1, 32, words[:3], None)
        for compiler, architecture in [(older, 75), (newer, 86), (newer, 990)]:
            refusal(driver._load_module, compiler.compile([k.ADD], architecture)[k.ADD.name].image)
    """
    assert run(script, driver_version=12040).stdout.split() == ["201", "1", "1", "1", "209", "200", "222"]
