"""Chains of products in bfloat16 or tf32 run on tensor cores, with no matrix of scores in memory."""

import backends
import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.codegen.ir.tasks import Nest
from graphc.runtime.plan import launches_in

pytestmark = pytest.mark.parametrize("backend", backends.cuda_gpus(), indirect=True)


@pytest.fixture(autouse=True)
def narrow(backend):
    graphc.config.floatX, graphc.config.precision = "float32", "bfloat16"


def causal(q, k, v):
    scores = T.batched_dot(q, k.dimshuffle(0, 2, 1)) * 0.25
    is_seen = T.arange(q.shape[1])[None, :, None] >= T.arange(k.shape[1])[None, None, :]
    return T.batched_dot(T.nnet.softmax(T.switch(is_seen, scores, np.float32(-np.inf)), axis=-1), v)


def padded_heads(q, k, v):
    """The keys lie transposed, and the mask is data."""
    return graphc.nn.attention(q, k.dimshuffle(0, 1, 3, 2), v, mask=v[:, 0, None, None, :, 0] > -0.5)


def gated(x, w, u):
    """No softmax, and no batch."""
    return T.tanh(x.dot(w)).dot(u)


def compared(build, *shape_lists, returned=lambda *inputs: []):
    inputs = [T.TensorType("float32", (False,) * len(shape))() for shape in shape_lists[0]]
    value, rng = build(*inputs), np.random.default_rng(0)
    outputs = [value, *T.grad(T.sin(value).sum(), inputs), *returned(*inputs)]
    f, reference = (graphc.function(inputs, outputs, mode=mode) for mode in ("FAST_RUN", "FAST_COMPILE"))
    step = 2.0**-7 if graphc.config.precision == "bfloat16" else 2.0**-10
    for shapes in shape_lists:
        values = [rng.normal(size=shape).astype("float32") / 2 for shape in shapes]
        for got, want in zip(f(*values), reference(*values), strict=True):
            assert abs(got - want).max() <= 2 * step * abs(want).max()
            assert abs(got - want).mean() <= step / 8 * abs(want).mean()
    return f.program.stages[0].plans


def fused(plan):
    return [launch for launch in launches_in(plan.steps) if isinstance(launch.kernel, Nest)]


def test_causal_attention_takes_three_launches_at_any_length():
    fixed, changing = compared(
        causal, [(2, 128, 16)] * 3, [(1, 70, 16), (1, 150, 16), (1, 150, 16)], [(2, 65, 16)] * 3
    )[:2]
    assert len(fused(fixed)) == 3 and fixed.arena_bytes < 2 * 128 * 128 * 2 * 2
    assert all("= !((" in launch.source.text for launch in fused(fixed))  # Masked tiles are skipped.
    assert len(fused(changing)) == 3


@pytest.mark.parametrize("precision", ["bfloat16", "tf32"])
def test_heads_under_a_mask_with_uneven_sizes(precision):
    graphc.config.precision = precision
    [plan] = compared(padded_heads, [(2, 2, 67, 24), (2, 2, 24, 75), (2, 2, 75, 8)])
    assert len(fused(plan)) == 3


def test_any_chain_of_two_products_is_fused():
    [plan] = compared(gated, [(80, 32), (32, 72), (72, 16)])
    assert fused(plan)


def test_weights_that_are_returned_stay_in_memory():
    [plan] = compared(gated, [(80, 32), (32, 72), (72, 16)], returned=lambda x, w, u: [T.tanh(x.dot(w))])
    assert not fused(plan)
