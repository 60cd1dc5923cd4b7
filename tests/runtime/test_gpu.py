"""What a user of a GPU meets, through the public interface, and the back-end tests through each driver."""

import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import backends
import numpy as np
import pytest
import standin

import graphc
import graphc.tensor as T
from graphc.compile.devices import configured_device
from graphc.runtime.cuda import describe

ROOT = Path(__file__).parents[2]
on_gpus = pytest.mark.parametrize("backend", backends.gpus(), indirect=True)


class Foreign:
    """Another library's view of some of a shared variable's memory."""

    def __init__(self, variable, skipped=0):
        self.storage = variable.get_value(borrow=True, return_internal_type=True)
        interface = self.storage.__cuda_array_interface__
        address, [length] = interface["data"][0] + 4 * skipped, interface["shape"]
        self.__cuda_array_interface__ = interface | {"data": (address, False), "shape": (length - skipped,)}


def on_the_card(values):
    variable = graphc.shared(values)
    graphc.function([], updates=[(variable, -variable)])()
    return variable


@pytest.mark.parametrize("backend", backends.cuda_gpus(), indirect=True)
@pytest.mark.parametrize("skipped", [0, 1])
def test_foreign_arrays_never_visit_the_host(backend, skipped, monkeypatch):
    values = np.arange(600_000, dtype="float32")
    foreign, x = Foreign(on_the_card(values), skipped), T.fvector()
    monkeypatch.setattr(configured_device().memory, "upload", None)
    total = graphc.shared(foreign)
    graphc.function([x], updates=[(total, total + 2 * x)])(foreign)
    backends.assert_same(total.get_value(), -3 * values[skipped:])
    total.set_value(foreign)
    backends.assert_same(total.get_value(), -values[skipped:])


@on_gpus
def test_a_shared_variables_storage_is_an_argument_and_a_value(backend, monkeypatch):
    storage = on_the_card(np.float32([1, 2])).get_value(borrow=True, return_internal_type=True)
    monkeypatch.setattr(configured_device().memory, "upload", None)
    total, x = graphc.shared(storage), T.fvector()
    graphc.function([x], updates=[(total, total + 2 * x)])(storage)
    backends.assert_same(total.get_value(), np.float32([-3, -6]))
    total.set_value(storage)
    backends.assert_same(total.get_value(), np.float32([-1, -2]))


@on_gpus
def test_a_bad_index_loses_no_shared_variable(backend):
    table, steps, i = graphc.shared(np.arange(5.0)), graphc.shared(0), T.lvector()
    step = graphc.function([i], updates=[(steps, steps + 1), (table, T.inc_subtensor(table[i], 10))])
    step([1])
    with pytest.raises(IndexError, match=r"(?s)test_gpu.py.*\b9\b.*Fix: "):
        step([0, 9, 2])
    step([4])
    assert (table.get_value().tolist(), steps.get_value()) == ([0, 11, 2, 3, 14], 2)


@on_gpus
def test_exhausted_memory_loses_no_shared_variable(backend):
    steps, n = graphc.shared(0), T.lscalar()
    step = graphc.function([n], T.arange(n).cumsum()[-1], updates=[(steps, steps + 1)])
    assert step(4) == 6
    with pytest.raises(MemoryError, match=r"(?s)out of memory.*Fix: "):
        step(2**40)
    assert (step(5), steps.get_value()) == (10, 2)


@on_gpus
def test_a_pickle_from_a_gpu_opens_without_one(backend):
    total, x = on_the_card(np.float32([1, 2])), T.fvector()
    add = graphc.function([x], total + x, updates=[(total, total + x)])
    add([10, 10])
    script = "import pickle, sys; add, total = pickle.load(sys.stdin.buffer); add([1, 1]); "
    script += "print(total.get_value(), 'graphc.runtime.cuda' in sys.modules)"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["GRAPHC_FLAGS"] += ",device=cpu,mode=FAST_COMPILE"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps((add, total)), cwd=ROOT, env=environment
    )
    assert printed.strip() == b"[10.  9.] False"


REFUSED = textwrap.dedent("""
    import graphc
    steps = graphc.shared(7)
    try:
        graphc.function([], updates=[(steps, steps + 1)])()
    except RuntimeError as error:
        print(error, steps.get_value())
    """)


def test_a_missing_driver_is_an_error():
    if describe()["driver"]:
        pytest.skip("this machine has a driver")
    steps = graphc.shared(7)
    graphc.config.device = "cuda"
    with pytest.raises(RuntimeError, match=r"No NVIDIA driver.*\nFix: "):
        graphc.function([], updates=[(steps, steps + 1)])
    assert steps.get_value() == 7


@standin.starts_one
@pytest.mark.parametrize(
    ("device", "machine", "cause"),
    [("cuda", {"STANDIN_DRIVER_VERSION": 11080}, "too old for NVRTC"), ("gpu3", {}, "no GPU number 3")],
)
def test_an_unusable_card_is_an_error(device, machine, cause):
    flags = f"{os.environ['GRAPHC_FLAGS']},device={device}"
    printed = standin.run("both", "-c", REFUSED, GRAPHC_FLAGS=flags, **machine).stdout
    assert cause in printed
    assert "\nFix: " in printed
    assert printed.endswith(" 7\n")


@standin.starts_one
@pytest.mark.parametrize(
    ("driver", "seeds", "own"), [("pycuda", "0:2", "gpu_graphs"), ("cuda-bindings", "2:4", "gpu_libraries")]
)
def test_back_end_tests_pass_through_a_driver(driver, seeds, own):
    """A slice of them. GRAPHC_TEST_STANDIN=all runs every one."""
    tests = [f"tests/runtime/test_{name}.py" for name in ("gpu", own)]
    tests += ["tests/core/test_shared.py", "tests/fuzzing/test_random_graphs.py"]
    if os.environ.get("GRAPHC_TEST_STANDIN") == "all":
        tests, seeds = ["tests"], os.environ.get("GRAPHC_TEST_SEEDS", "60")
    settings = {"GRAPHC_TEST_BACKENDS": "cuda0", "GRAPHC_TEST_SEEDS": seeds}
    done = standin.run_tests(driver, *tests, "-k", "cuda0", timeout=3600, **settings)
    assert " passed" in done.stdout


@standin.starts_one
def test_a_training_step_compiles_without_spills():
    """`make gpu-compile` does this for every workload."""
    done = standin.run("neither", "benchmarks/gpu_compile.py", "logreg")
    assert done.stdout.count(" 0 spilled") == 6
