"""Rounding raises no alarm however much a model magnifies it, and faults barely above it are caught."""

import contextlib
import dataclasses
import re

import numpy as np
import pytest
from walks import walking

import graphc
import graphc.tensor as T
from graphc.codegen.emit.routine import Arguments
from graphc.codegen.gpu import folds, libraries, packing, scheduler
from graphc.codegen.plan import planning
from graphc.ifelse import ifelse
from graphc.tools.rehearsal import sampling, simulating
from graphc.tools.rehearsal.agreement import Elements


def normal(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype("float32")


@pytest.fixture(autouse=True)
def single_precision():
    graphc.config.floatX = "float32"


@pytest.fixture
def excused(monkeypatch):
    """Lists how many elements differed from the CPU's in each judgement."""
    counts, judge = [], simulating.unexplained

    def counting(kernel, inputs, suspects, *arguments, **options):
        counts.append(sum(found.positions.size for found in suspects.values()))
        return judge(kernel, inputs, suspects, *arguments, **options)

    monkeypatch.setattr(simulating, "unexplained", counting)
    return counts


def findings(formula, *values, calls=1, **card):
    inputs = [T.TensorType(str(value.dtype), (False,) * value.ndim)() for value in values]
    made = formula(*inputs)
    outputs, updates = made if isinstance(made, tuple) else (made, [])
    with walking(**card) as walked:
        f = graphc.function(inputs, outputs, updates=updates)
        for _ in range(calls):
            f(*values)
    assert len(walked) >= calls
    return [finding.message for each in walked for finding in each.walk.findings]


def magnifiers(x):
    """Each turns the last bit of a sum that cancels into a large difference."""
    total = x.sum(axis=1)
    near_one = 1 + total
    centred = x - x.mean(axis=1, keepdims=True)
    return [
        *(total, 1 / total, T.sqrt(total), T.log(total), T.sgn(total), total > 0, T.eq(total, 0)),
        *(T.floor(near_one), T.round(near_one / 2), T.cast(near_one, "int32"), near_one % 1, near_one**1e5),
        *(T.switch(total > 0, np.float32(np.nan), total), T.tan(1e7 * total), T.exp(1e7 * total)),
        *(T.cast(near_one + np.float32(2**-11), "float16"), T.arctan2(total, -abs(near_one))),
        *(T.argmax(centred * total[:, None], axis=1), x.cumsum(axis=1), (1 + x / 99).prod(axis=1)),
        T.sqrt(T.sqr(1000 + x / 999).mean(axis=1) - T.sqr((1000 + x / 999).mean(axis=1))),
    ]


def test_sums_that_cancel_raise_no_alarm_through_jumps_and_poles(excused):
    half = normal(64, 150)
    x = np.hstack([half, -half[:, ::-1]])
    x[:8] = np.hstack([half, -half])[:8] * np.float32(1e-40)
    x[8, 3], x[9, 5], x[10, :2], x[11], x[12] = np.nan, np.inf, (np.inf, -np.inf), 0, -0.0
    x[13] = np.sign(x[13]) * np.float32(3e38)  # Whether this sum overflows depends on its order.
    assert findings(magnifiers, x) == [] and sum(excused) > 200


def test_saturated_softmaxes_and_ties_raise_no_alarm(excused):
    logits = np.round(normal(96, 200))
    logits[np.arange(64), np.arange(64)] = np.linspace(15, 120, 64)
    logits[90, 1:] = -np.inf

    def losses(z):
        p = T.nnet.softmax(z)
        loss = -T.log(p)[T.arange(z.shape[0]), T.arange(z.shape[0]) % 64 * (T.arange(z.shape[0]) < 64)]
        slope = T.grad(loss.sum(), z)
        return [loss, slope, 1 - p.max(axis=1), T.argmax(p, axis=1), slope.dot(T.maximum(z, 0).T)]

    graphc.config.precision = "bfloat16"
    assert findings(losses, logits) == [] and sum(excused) > 100


def test_optimisers_raise_no_alarm_among_denormal_numbers(excused):
    def steps(x):
        w = graphc.shared(normal(300, 40) / 10)
        scales = np.float32(10) ** np.linspace(-24, -16, 40, dtype="float32")
        g = T.grad((T.tanh(x.dot(w)) * scales).sum(), w)
        squares, moves, mean = (graphc.shared(np.zeros((300, 40), "float32")) for _ in range(3))
        new_squares, new_mean = 0.95 * squares + 0.05 * g * g, 0.9 * mean + 0.1 * g
        adadelta = g * T.sqrt(moves + 1e-6) / T.sqrt(new_squares + 1e-6)
        adam, lion = new_mean / (T.sqrt(new_squares) + 1e-30), T.sgn(new_mean)
        clipped = g / T.maximum(g.norm(2), 1e-30)
        updates = [(squares, new_squares), (mean, new_mean), (moves, 0.95 * moves + 0.05 * adadelta**2)]
        return [adam], [*updates, (w, w - adadelta - 1e-3 * (lion + clipped))]

    assert findings(steps, normal(600, 300, seed=1), calls=2, libraries=()) == [] and sum(excused) > 1000


def convolutions(x):
    filters = [graphc.shared(normal(16, 16, 3, 3, seed=k) / 12) for k in range(2)]
    for each in filters:
        x = T.nnet.relu(T.nnet.conv2d(x, each, border_mode="half"))
        x = x - x.mean(axis=(0, 2, 3), keepdims=True)
    cost = T.sqr(x).mean()
    return cost, [(each, each - T.grad(cost, each)) for each in filters]


@pytest.mark.parametrize(("precision", "budget"), [("bfloat16", None), ("tf32", "5400KB")])
def test_a_narrow_model_on_libraries_raises_no_alarm(excused, precision, budget):
    graphc.config.precision, graphc.config.memory_budget = precision, budget
    assert findings(convolutions, normal(32, 16, 16, 16), gpu="h100") == [] and sum(excused) > 10


def test_unwritten_bfloat16_is_like_any_other_nan():
    got, wanted = np.array([[0xFFFF, 0x8000, 0xFFFF, 0x3F80], [0x7FC0, 0, 0x3F80, 0x3F81]], "uint16")
    assert Elements(None, got).unlike(wanted, "bfloat16").positions.tolist() == [2, 3]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_depthwise_convolution_is_bounded_tightly_through_its_multiply_adds(excused, dtype):
    def model(x):
        maps = T.nnet.conv2d(x, graphc.shared(normal(16, 1, 3, 3).astype(dtype)), num_groups=16)
        return [maps, maps.sum(axis=(0, 2, 3))]

    x = normal(4, 16, 20, 20).astype(dtype)
    assert findings(model, x) == [] and sum(excused)
    with planted(r"= (fmaf?\(.*\));", r"= \1 * (1 + 0x1p-22f);"):
        assert "off by more than its rounding" in findings(model, x)[0]


def test_loops_branches_sorts_and_scatters_raise_no_alarm(excused):
    def model(x, labels):
        w = graphc.shared(normal(600, 8) / 9)

        def step(row, state):
            state = T.tanh(state + row.dot(w).sum(axis=0))
            return ifelse(state.sum() > 0, state, -state), graphc.until(row[0, 0] > 6)

        states = graphc.scan(step, x, T.zeros((8,)))[0]
        counts = T.inc_subtensor(T.zeros((3,))[labels], x.flatten())
        return [states, counts, T.argsort(x.flatten()), x.flatten().cumsum()]

    x = normal(6, 12, 600)
    x[3, 0, 0] = 7
    assert findings(model, x, np.random.RandomState(0).randint(3, size=x.size)) == [] and sum(excused)


@contextlib.contextmanager
def planted(pattern, replacement):
    """Edits the CUDA of every kernel, which must change some."""
    sound, edits = Arguments.routine, []

    def spoilt(self, helpers, text, schedule):
        if "__global__" in text:
            text, count = re.subn(pattern, replacement, text)
            edits.append(count)
        return sound(self, helpers, text, schedule)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Arguments, "routine", spoilt)
        yield
    assert any(edits)


ROWS, POSITIVE = normal(40, 300), 1 + abs(normal(3, 30001))
STORE = r"(b\d+\[([^;]*)\]) = ((?:v|total)\d+);"
IN_KERNELS = {
    "one element's last bit": (
        (STORE, r"\1 = (\2) == 777 ? nextafterf(\3, 0.0f) : \3;"),
        lambda x: x * x + x / 3,
        ROWS,
    ),
    "one element of a softmax, by 1e-5": (
        (STORE, r"\1 = (\2) == 777 ? \3 * 1.00001f : \3;"),
        T.nnet.softmax,
        ROWS,
    ),
    "one small element among large ones": (
        (STORE, r"\1 = (\2) == 0 ? 2 * \3 : \3;"),
        lambda x: x.sum(axis=1),
        ROWS * np.float32(10) ** np.linspace(-30, 30, 40, dtype="float32")[:, None],
    ),
    "CUDA's own pow": ((r"pow_f32\(", "powf("), lambda x: T.round(x) ** T.round(abs(x[::-1]) + 1), 3 * ROWS),
    "one element not stored": ((STORE, r"if ((\2) != 777) \1 = \3;"), T.tanh, ROWS),
    "denormals flushed": ((STORE, r"\1 = fabsf(\3) < 1.1e-38f ? 0 : \3;"), T.sqr, ROWS * np.float32(1e-20)),
    "a NaN dropped": (
        (r"native_maximum_f32\(", "fmaxf("),
        lambda x: x.max(axis=1),
        np.where(ROWS > 3, np.nan, ROWS),
    ),
    "the last of 30,001 terms": (
        (r"(j\d+ < count\d+);", r"\1 - (blockIdx.x + 1 == gridDim.x);"),
        lambda x: x.sum(axis=1),
        POSITIVE,
    ),
    "a sum not compensated": (
        (r"(excess\d+) = (v\d+) - ", r"\1 = 0; (void)0, \2 - "),
        lambda x: x - x.sum(axis=1, keepdims=True),
        np.where(np.arange(32768) < 1024, np.float32(1), np.full((2, 1), 5.9e-8, "float32")),
    ),
    "the last term of a product": (
        (r"(i\d+ < end\d+)\)", r"\1 - 1)"),
        lambda x: x.dot(x.T),
        POSITIVE,
    ),
    "a missing rounding to tf32": ((r"round_tf32_f32\(", "("), lambda x: T.tanh(x).dot(x.T), ROWS),
    "the second greatest": (
        (r"(b\d+\[[^;]*\]) = (total\d+);", r"\1 = \2 + 1;"),
        lambda x: T.argmax(T.exp(x), axis=1),
        ROWS,
    ),
    "a scatter's last point": (
        (r"(stop\d+ = last\d+) \+ 1;", r"\1;"),
        lambda x: T.inc_subtensor(T.zeros((2,))[T.cast(x.flatten() > 0, "int64")], abs(x.flatten())),
        ROWS,
    ),
}


@pytest.mark.parametrize("fault", IN_KERNELS)
def test_a_slight_fault_in_a_kernel_is_caught(fault):
    edit, formula, x = IN_KERNELS[fault]
    graphc.config.precision = "tf32" if "tf32" in fault else "float32"
    with planted(*edit):
        found = findings(formula, x)
    assert found and all("off by more than its rounding" in message for message in found)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (r"\1[\2] = (\2) == 777 ? nextafterf(\3, 0.0f) : \3;", "1 element differs: element 777 "),
        (r"if ((\2) != 777) \1[\2] = \3;", "1 element differs: element 777 "),
        (r"\1[(\2) == 777 ? 776 : (\2)] = \3;", "a race"),
        (r"\1[(\2) == 777 ? 99999 : (\2)] = \3;", "out of bounds"),
    ],
    ids=["a last bit", "not stored", "a race", "out of bounds"],
)
def test_a_shared_launch_is_checked_beyond_the_blocks_that_are_counted(monkeypatch, edit, problem):
    def model(x, y):
        return [x * x + x / 3, y * y - y / 3]

    monkeypatch.setattr(sampling, "_CALL_WORK", 1)
    values = ROWS.ravel()[:11999], ROWS[:2, :7].copy()
    assert findings(model, *values) == []
    with planted(r"(b\d+)\[([^;]*)\] = (v\d+);", edit):
        [message] = findings(model, *values)
    assert problem in message


def test_a_term_that_falls_between_the_parts_of_a_sum_is_caught(monkeypatch):
    def short(*arguments, sound=folds.split_reduction):
        first, final = sound(*arguments)
        return [dataclasses.replace(first, limit=first.limit - 1), final]

    monkeypatch.setattr(folds, "split_reduction", short)
    [message] = findings(lambda x: x.sum(axis=1), POSITIVE)
    assert "cut into steps that do not add up" in message


def test_a_library_call_that_lacks_its_last_term_is_caught(monkeypatch):
    def short(self, operation, *arguments, sound=libraries._Matcher._call):
        sound(self, operation._replace(terms=operation.terms - 1), *arguments)

    monkeypatch.setattr(libraries._Matcher, "_call", short)
    [message] = findings(lambda x: T.tanh(x.dot(x.T) / 1e5), 1 + abs(normal(64, 30000)))
    assert "cut into steps that do not add up" in message


def test_launches_in_the_wrong_order_are_caught(monkeypatch):
    def step(x):
        w = graphc.shared(normal(40, 300, seed=1))
        return [(x.cumsum(axis=0).cumsum(axis=1) * w).sum(axis=0)], [(w, w / 2)]

    def ignoring_readers(self, earlier):
        return bool(earlier.writes & (self.reads | self.amends))

    monkeypatch.setattr(packing._Uses, "must_follow", ignoring_readers)
    [message] = findings(step, ROWS)
    assert "its plan gives another result" in message


def test_buffers_that_overlap_are_caught(monkeypatch):
    def crowded(lives, sound=planning.plan_arena):
        monkeypatch.setattr(planning, "plan_arena", sound)
        offsets, size = sound(lives)
        return dict.fromkeys(offsets, 0), size

    def prepare(self, *arguments, sound=scheduler.GpuScheduler.prepare):
        monkeypatch.setattr(planning, "plan_arena", crowded)  # For this plan alone, and not for the CPU's.
        return sound(self, *arguments)

    monkeypatch.setattr(scheduler.GpuScheduler, "prepare", prepare)
    assert findings(lambda x: x.cumsum(axis=0).sum(axis=1) * x.cumsum(axis=1).T.cumsum(axis=1), ROWS)


def test_fused_attention_is_held_against_the_cpu():
    def model(x):
        mixed = graphc.nn.attention(x, x[::-1], T.tanh(x), causal=True)
        return [mixed, T.grad(T.sqr(mixed).sum(), x)]

    graphc.config.precision, x = "bfloat16", normal(9, 128, 16)
    assert findings(model, x, gpu="h100") == []
    with planted(r"quick_exp\((v\d+)\)", r"quick_exp(\1 / 2)"):
        assert "off by more than its rounding" in findings(model, x, gpu="h100")[0]
