"""Products by cuBLAS and convolutions by cuDNN: on their stand-ins, or on a card that has them."""

import io
import json
import os

import backends
import numpy as np
import pytest
import standin

import graphc
import graphc.tensor as T
from graphc.codegen.gpu import libraries as rules
from graphc.compile.devices import configured_device
from graphc.runtime.plan import library_calls_in

on_cards = pytest.mark.parametrize("backend", backends.cards(), indirect=True)


@pytest.fixture
def eager_libraries(backend, monkeypatch):
    """They take work of any size."""
    if set(configured_device().target.libraries) != {"cuBLAS", "cuDNN"}:
        pytest.skip("needs graphc's extra [cudnn]")
    delegate_everything(monkeypatch)


def delegate_everything(monkeypatch):
    for name in ("_LEAST_WORK", "_LEAST_WORK_ON_TENSOR_CORES", "_LEAST_SIDE", "_LEAST_CHANNELS"):
        monkeypatch.setattr(rules, name, 2)
    if standin.ACTIVE:  # It copies the arena at each launch, up to the end of the workspace.
        for name in ("_CUBLAS_BYTES", "_CUDNN_SPARE_BYTES"):
            monkeypatch.setattr(rules, name, 16 << 10)


def calls(function):
    plans = [plan for stage in function.program.stages for plan in stage.plans]
    return {call.name for plan in plans for call in library_calls_in(plan.steps)}


def compared(build, *shape_lists, dtype="float32", tolerance=1e-4):
    """A function of a value and its gradients, after calls with each list of shapes."""
    inputs = [T.TensorType(dtype, (False,) * len(shape))() for shape in shape_lists[0]]
    value, rng = build(*inputs), np.random.default_rng(0)
    outputs = [value, *T.grad(T.sin(value).sum(), inputs)]
    f, reference = (graphc.function(inputs, outputs, mode=mode) for mode in ("FAST_RUN", "FAST_COMPILE"))
    for shapes in shape_lists:
        for _ in range(3):  # The last is replayed.
            values = [(rng.normal(size=shape) / 2).astype(dtype) for shape in shapes]
            for got, want in zip(f(*values), reference(*values), strict=True):
                backends.assert_same(got, want, tolerance)
    return f


PRODUCTS = {
    "with an epilogue": (lambda a, b: T.tanh(a.dot(b) + 1), [(5, 7), (7, 3)], [(9, 7), (7, 4)]),
    "transposed": (lambda a, b: a.T.dot(b.T).T, [(7, 5), (3, 7)]),
    "sliced and reversed": (lambda a, b: a[1:, ::2].dot(b[::-1, :3]), [(6, 8), (4, 9)]),
    "batched": (lambda a, b: T.batched_dot(a, b.dimshuffle(0, 2, 1)), [(3, 4, 5), (3, 6, 5)]),
    "over two axes": (lambda a, b: T.tensordot(a, b, [[0, 2], [1, 0]]), [(3, 4, 5), (5, 3, 6)]),
    "in a loop": (
        lambda xs, w: graphc.scan(lambda x, h: T.tanh(x + h.dot(w)), xs, xs[0])[0],
        [(4, 3, 5), (5, 5)],
        [(2, 6, 5), (5, 5)],
    ),
    "that turn empty": (T.dot, [(5, 7), (7, 3)], [(0, 7), (7, 3)], [(5, 0), (0, 3)], [(1, 7), (7, 3)]),
}


@on_cards
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(eager_libraries, name):
    assert calls(compared(*PRODUCTS[name])) == {"cuBLAS matrix product"}


@on_cards
def test_products_in_float64(eager_libraries):
    assert calls(compared(T.dot, [(5, 7), (7, 3)], dtype="float64", tolerance=1e-12))


CONVOLUTIONS = [
    {},
    {"border_mode": "half", "filter_flip": False},
    {"border_mode": (2, 1), "subsample": (2, 3)},
    {"border_mode": ((0, 1), (4, 2))},  # cuDNN cannot pad like this.
    {"filter_dilation": (2, 1)},
    {"num_groups": 2},
]


def compared_convolution(options, **tolerance):
    filters = 4, 4 // options.get("num_groups", 1), 3, 3
    shapes = [(3, 4, 9, 8), filters], [(2, 4, 9, 8), filters]
    return compared(lambda x, w: T.nnet.conv2d(x, w, **options), *shapes, **tolerance)


@on_cards
@pytest.mark.parametrize("options", CONVOLUTIONS, ids=str)
def test_convolutions(eager_libraries, options):
    gradients = set() if "filter_dilation" in options else {"cuDNN filter gradient", "cuDNN input gradient"}
    assert calls(compared_convolution(options)) == {"cuDNN convolution", *gradients}


@on_cards
def test_a_convolution_in_a_loop_reads_and_writes_rows_of_its_history(eager_libraries):
    def model(xs, w):
        def step(x, h):
            return T.nnet.conv2d(h.dimshuffle(0, 3, 1, 2), w, border_mode="half").dimshuffle(0, 2, 3, 1)

        return graphc.scan(step, xs, xs[0])[0]

    assert "cuDNN convolution" in calls(compared(model, [(3, 2, 4, 5, 3), (3, 3, 3, 3)]))


@on_cards
def test_tuning_may_take_a_convolution_from_cudnn(eager_libraries, monkeypatch):
    graphc.config.autotune = True
    monkeypatch.setattr(configured_device(), "judge", lambda plans, sizes: 1)
    assert not calls(compared_convolution(CONVOLUTIONS[2]))


def formats(function):
    plans = [plan for stage in function.program.stages for plan in stage.plans]
    return {call.formats[:2] for plan in plans for call in library_calls_in(plan.steps)}


@on_cards
def test_libraries_get_narrow_buffers(eager_libraries):
    graphc.config.precision = "bfloat16"
    both = {("bfloat16", "bfloat16")}
    assert formats(compared_convolution(CONVOLUTIONS[2], tolerance=2**-7)) == both
    returned = {("bfloat16", "float32")}  # The gradients, which are results of the call.
    assert formats(compared(*PRODUCTS["with an epilogue"], tolerance=2**-7)) == both | returned
    graphc.config.precision = "float16"
    assert formats(compared(*PRODUCTS["batched"], tolerance=2**-10)) == {("float16", "float32")}


@on_cards
def test_a_convolution_in_three_dimensions_is_left_to_our_kernels(eager_libraries):
    assert not any(
        "cuDNN" in name for name in calls(compared(T.nnet.conv3d, [(2, 3, 5, 5, 5), (2, 3, 2, 2, 2)]))
    )


@on_cards
@pytest.mark.parametrize("precision", ["float32", "tf32", "float16", "bfloat16"])
def test_tensor_cores_are_used_only_when_asked_for(eager_libraries, precision):
    graphc.config.precision = precision
    before = standin.ACTIVE and standin.counter("on_tensor_cores")
    x, w, rng = T.ftensor4(), T.ftensor4(), np.random.default_rng(0)
    values = [rng.normal(size=shape).astype("float32") for shape in [(3, 4, 6, 6), (4, 4, 3, 3)]]
    outputs = [T.nnet.conv2d(x, w), x.flatten(2).dot(x.flatten(2).T)]
    f, reference = (graphc.function([x, w], outputs, mode=mode) for mode in ("FAST_RUN", "FAST_COMPILE"))
    for got, want in zip(f(*values), reference(*values), strict=True):
        backends.assert_same(got, want, 2**-7 if precision == "bfloat16" else 2e-5)
    if standin.ACTIVE:
        assert standin.counter("on_tensor_cores") - before == (0 if precision == "float32" else 2)


@on_cards
def test_a_batch_of_stored_data_and_a_failed_step(eager_libraries):
    def model(mode):
        data, w = graphc.shared(np.cos(np.arange(96.0)).reshape(16, 6)), graphc.shared(np.eye(6))
        i, y = T.lscalar(), T.lvector()
        cost = T.tanh(data[4 * i : 4 * i + 4].dot(w))[T.arange(4), y].sum()
        return graphc.function([i, y], cost, updates={w: w - T.grad(cost, w)}, mode=mode)

    step, reference = model("FAST_RUN"), model("FAST_COMPILE")
    for index in (0, 1, 2, 3, 1):
        backends.assert_same(step(index, [0, 1, 2, 5]), reference(index, [0, 1, 2, 5]), 1e-12)
        with pytest.raises(IndexError):
            step(index, [0, 1, 2, 6])
    assert calls(step)


@on_cards
def test_explain_names_the_library_and_the_setting_turns_it_off(eager_libraries):
    for wanted in (True, False):
        graphc.config.gpu_libraries = wanted
        graphc.explain(compared(T.dot, [(5, 7), (7, 3)]), file=(text := io.StringIO()))
        assert ("cuBLAS" in text.getvalue()) == wanted


@on_cards
def test_small_work_stays_with_our_fused_kernels(backend):
    assert not calls(compared(lambda a, b: T.tanh(a.dot(b)), [(40, 40), (40, 40)]))


@standin.only
@on_cards
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("ranking", "side", "precision", "forward", "for_filters"),
    [
        ("3402751", 3, "float32", 0, 5),  # Neither atomics nor an FFT.
        ("751", 3, "float32", 7, 5),
        ("751", 3, "tf32", 1, 1),  # Winograd's is not accurate enough in this, nor in the next.
        ("751", 2, "float32", 1, 1),
        ("", 3, "float32", 1, 1),
    ],
)
def test_cudnns_heuristics_choose_among_repeatable_algorithms(
    eager_libraries, monkeypatch, ranking, side, precision, forward, for_filters
):
    monkeypatch.setenv("STANDIN_CUDNN_RANKING", ranking)
    graphc.config.precision = precision
    configured_device().driver._prepared.cache_clear()
    x, w = T.ftensor4(), T.ftensor4()
    maps = T.nnet.conv2d(x, w)
    for output, algorithm in (maps, forward), (T.grad(T.sqr(maps).sum(), w), for_filters):
        graphc.function([x, w], output)(np.ones((2, 2, 8, 8), "f"), np.ones((2, 2, side, side), "f"))
        assert standin.counter("algorithm") == algorithm


@standin.starts_one
def test_a_library_is_not_joined_to_a_part_that_another_has_loaded():
    script = """
import ctypes, graphc.compile.devices
ctypes.CDLL("libcublasLt.so.13")
print(graphc.compile.devices.configured_device().target.libraries)
"""
    done = standin.run(
        "cuda-bindings", "-c", script, GRAPHC_FLAGS=f"{os.environ['GRAPHC_FLAGS']},device=cuda"
    )
    assert done.stdout == "('cuDNN',)\n"
    assert "cuBLAS declined" in done.stderr and "already loaded another libcublasLt.so.13" in done.stderr


@standin.starts_one
@pytest.mark.parametrize(("workspace", "convolutions"), [(-1, 1), (64 << 20, 2), (1 << 30, 1)])
def test_cudnn_may_lack_an_algorithm_or_want_more_room(workspace, convolutions):
    script = """
import numpy as np, graphc, graphc.tensor as T, standin
from graphc.codegen.gpu import libraries
libraries._LEAST_WORK = libraries._LEAST_CHANNELS = 2
x, w = T.ftensor4(), T.ftensor4()
f = graphc.function([x, w], T.grad(T.sqr(T.nnet.conv2d(x, w)).sum(), w))
print(f(np.ones((2, 2, 6, 6), "f"), np.ones((2, 2, 2, 2), "f")).mean(), standin.counter("convolutions"))
"""
    flags = f"{os.environ['GRAPHC_FLAGS']},device=cuda"
    done = standin.run("cuda-bindings", "-c", script, GRAPHC_FLAGS=flags, STANDIN_CUDNN_WORKSPACE=workspace)
    assert done.stdout == f"800.0 {convolutions}\n"


@standin.starts_one
@pytest.mark.parametrize(
    ("machine", "absence"),
    [({"STANDIN_LIBRARIES": "cublas"}, "extra [cudnn]"), ({"STANDIN_CUDNN_CUDA": 12080}, "is for CUDA 12")],
)
def test_doctor_says_which_library_is_in_use(machine, absence):
    printed = standin.run("cuda-bindings", "-m", "graphc", "doctor", "--json", **machine).stdout
    found = json.loads(printed)["cuda"]["cards"][0]["libraries"]
    assert found["cuBLAS"]["absence"] is None and "tf32" in found["cuBLAS"]["tensor_cores"]
    assert absence in found["cuDNN"]["absence"]
