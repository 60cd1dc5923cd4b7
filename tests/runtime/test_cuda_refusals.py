"""When cuBLAS, cuDNN or graph capture declines, a run goes on, with each update applied exactly once."""

import os
import warnings

import backends
import numpy as np
import pytest
import standin
from test_gpu_libraries import CONVOLUTIONS, PRODUCTS, compared, compared_convolution, delegate_everything

import graphc
import graphc.tensor as T
from graphc.compile import devices
from graphc.runtime.gpu import trials

GRAPH_CALLS = [
    "cuStreamBeginCapture",
    "capturedLibraryCall",
    "cuStreamEndCapture",
    "cuGraphInstantiate",
    "cuGraphLaunch",
]


@pytest.fixture
def plant(monkeypatch):
    """Each test opens the card anew, and the libraries take work of any size."""
    delegate_everything(monkeypatch)
    devices._open.cache_clear()
    graphc.config.device = "cuda"
    return lambda functions: monkeypatch.setenv("STANDIN_REFUSE", functions)


class Training:
    """A convolution and a dense layer, whose update comes before the last call of cuDNN."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        (self.step, self.weights), (self.reference, self.expected) = map(
            self._model, ["FAST_RUN", "FAST_COMPILE"]
        )

    def _model(self, mode):
        x, rng = T.ftensor4(), np.random.default_rng(1)
        weights = [graphc.shared(rng.normal(size=s).astype("f") / 4) for s in [(2, 2, 2, 2), (32, 3)]]
        cost = T.sin(T.tanh(T.nnet.conv2d(x, weights[0])).flatten(2).dot(weights[1])).sum()
        updates = [(w, w - np.float32(0.05) * T.grad(cost, w)) for w in weights]
        return graphc.function([x], cost, updates=updates, mode=mode), weights

    def run(self, steps, samples=3):
        for _ in range(steps):
            batch = self.rng.normal(size=(samples, 2, 5, 5)).astype("f")
            backends.assert_same(self.step(batch), self.reference(batch), 1e-4)
            for got, want in zip(self.weights, self.expected, strict=True):
                backends.assert_same(got.get_value(), want.get_value(), 1e-4)

    def explained(self, samples=3):
        return graphc.explain(self.step, np.zeros((samples, 2, 5, 5), "f"), source=False, file="str")


def counted(name, action):
    before = standin.counter(name)
    action()
    return standin.counter(name) - before


@standin.starts_one
@pytest.mark.parametrize(("driver", "tests"), [("cuda-bindings", "not stand_in"), ("pycuda", "graph_that")])
def test_refusals_on_the_stand_in(driver, tests):
    assert " passed" in standin.run_tests(driver, __file__, "-k", tests).stdout


@standin.only
@pytest.mark.parametrize(
    ("function", "who"),
    [
        ("cublasGetProperty", "cuBLAS"),
        ("cublasCreate", "cuBLAS"),
        ("cublasGemm", "cuBLAS"),
        ("cudnnCreate", "cuDNN"),
        ("cudnnGetConvolution", "cuDNN"),
        ("cudnnConvolutionForward", "cuDNN"),
        ("cudnnConvolutionBackwardFilter", "cuDNN"),
    ],
)
def test_a_library_that_declines_is_replaced_by_generated_kernels(plant, function, who):
    plant(function)
    with pytest.warns(UserWarning, match=f"{who} declined") as caught:
        training = Training()
        training.run(3)
    assert len(caught) == 1 and f"{who} declined" in training.explained()
    assert (f"generated CUDA, for {who}" in training.explained()) == (function != "cublasGetProperty")
    assert counted("graph_launches", lambda: training.run(2)) == 2


@standin.only
@pytest.mark.parametrize(("case", "precision"), [(2, "float32"), (5, "bfloat16")])
def test_substitutes_pad_and_stride_as_cudnn_does(plant, case, precision):
    plant("cudnnConvolution")
    graphc.config.precision = precision
    with pytest.warns(UserWarning, match="cuDNN declined"):
        compared_convolution(CONVOLUTIONS[case], tolerance=1e-4 if precision == "float32" else 2**-7)


@standin.only
def test_a_refusal_at_a_later_size_leaves_the_library_the_other_sizes(plant):
    training = Training()
    training.run(1, samples=3)
    training.run(1, samples=4)
    plant("cudnnConvolutionBackwardFilter")
    with pytest.warns(UserWarning, match="cuDNN declined"):
        training.run(1, samples=5)
    plant("")
    devices.configured_device().memory.recordings.clear()
    assert [counted("convolutions", lambda n=n: training.run(1, n)) for n in (4, 5)] == [2, 1]
    assert ["for cuDNN" in training.explained(n) for n in (4, 5)] == [False, True]
    assert "(cuDNN filter gradient, test_cuda_refusals.py:" in training.explained(4)


@standin.only
def test_a_library_that_first_declines_inside_a_capture(plant):
    training = Training()
    training.run(1)
    plant("cudnnConvolutionBackwardFilter")
    with pytest.warns(UserWarning, match="cuDNN declined"):
        training.run(3)


@standin.only
@pytest.mark.parametrize("function", GRAPH_CALLS)
def test_a_graph_that_is_declined_is_launched_kernel_by_kernel(plant, function):
    plant(function)
    training, alive = Training(), standin.counter("graphs")
    with pytest.warns(UserWarning, match="CUDA graphs declined") as caught:
        assert counted("graph_launches", lambda: training.run(5)) == 0
    assert len(caught) == 1 and standin.counter("graphs") == alive
    assert "launched one by one" in training.explained() and "for cu" not in training.explained()


@standin.only
@pytest.mark.parametrize("function", ["cublasGemm", "cuGraphInstantiate", "cuGraphLaunch"])
@pytest.mark.filterwarnings("ignore:.* declined")
def test_tuning_outlasts_a_refusal(plant, function, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "_REPEATS", 2)
    plant(function)
    graphc.config.autotune = True
    judge = devices.configured_device().judge
    judge._cache = type(judge._cache)(tmp_path)
    a, b, value = T.dmatrix(), T.dmatrix(), np.arange(9.0).reshape(3, 3)
    backends.assert_same(graphc.function([a, b], a.dot(b))(value, value), value @ value)
    assert judge._winners


@standin.only
def test_a_filter_that_makes_warnings_errors_does_not_cut_a_step_in_two(plant):
    plant("cudnnConvolutionBackwardFilter")
    with warnings.catch_warnings(record=True, action="error"):
        Training().run(2)


@standin.only
@pytest.mark.parametrize("name", ["transposed", "batched", "in a loop"])
@pytest.mark.filterwarnings("ignore:.* declined")
def test_substitutes_for_products(plant, name):
    plant("cublasGemm")
    assert counted("products", lambda: compared(*PRODUCTS[name], dtype="float64", tolerance=1e-12)) == 0


@standin.only
@pytest.mark.filterwarnings("ignore:.* declined")
def test_a_substitute_cuts_a_long_sum_only_if_the_workspace_has_room(plant):
    plant("cublasGemm")
    a, b, rng = T.dmatrix(), T.dmatrix(), np.random.default_rng(0)
    f = graphc.function([a, b], a.dot(b))
    for side, launches in (3, 2), (48, 1):
        left, right = rng.normal(size=(side, 1040)), rng.normal(size=(1040, side))
        before = standin.counter("launches")
        backends.assert_same(f(left, right), left @ right, 1e-12)
        assert standin.counter("launches") - before == launches


@standin.only
@pytest.mark.parametrize(
    "options", [{"subsample": (2, 1), "num_groups": 2}, {"filter_dilation": (1, 2), "num_groups": 2}], ids=str
)
@pytest.mark.filterwarnings("ignore:.* declined")
def test_substitutes_for_convolutions(plant, options):
    plant("cudnn")
    shapes = [[(samples, 4, 11, 9), (6, 2, 3, 2)] for samples in (3, 2)]
    f = compared(lambda x, w: T.nnet.conv2d(x, w, **options), *shapes)
    assert "generated CUDA, for cuDNN" in graphc.explain(f, file="str")


@standin.starts_one
@pytest.mark.parametrize("function", ["cudnnConvolutionBackwardFilter", "cuStreamEndCapture"])
def test_a_sticky_error_on_the_stand_in_is_no_refusal(function):
    script = f"""
import sys; sys.path.insert(0, {os.path.dirname(__file__)!r})
from graphc.runtime.cuda import DriverError
from test_cuda_refusals import Training, delegate_everything, pytest
delegate_everything(pytest.MonkeyPatch())
try:
    Training().run(3)
except DriverError as error:
    print(error)
"""
    flags = f"{os.environ['GRAPHC_FLAGS']},device=cuda"
    machine = {"STANDIN_REFUSE": function, "STANDIN_REFUSAL_IS_STICKY": 1}
    done = standin.run("cuda-bindings", "-c", script, GRAPHC_FLAGS=flags, **machine)
    assert "illegal memory access" in done.stdout and "declined" not in done.stdout + done.stderr
