"""Layers follow PyTorch, and refuse mistakes at the user's line."""

import numpy as np
import pytest
from pytorch_runs import LAYERS, assert_follows_pytorch

import graphc
import graphc.tensor as T
from graphc import nn
from graphc.errors import ShapeError

AT_THIS_FILE = r"(?s)test_layers\.py:\d+.*Fix: "


@pytest.fixture
def interpreted():
    graphc.config.mode = "FAST_COMPILE"


@pytest.mark.parametrize("layer", LAYERS)
def test_ten_steps_follow_pytorch(interpreted, layer):
    assert_follows_pytorch(layer, "adamw")


@pytest.mark.parametrize("layer", ["convolutional block", "padded attention"])
def test_ten_steps_follow_pytorch_on_each_back_end(backend, layer):
    assert_follows_pytorch(layer, "adamw", "float32")


@pytest.mark.long
@pytest.mark.parametrize("layer", LAYERS)
def test_ten_steps_of_every_layer_follow_pytorch_on_each_back_end(backend, layer):
    assert_follows_pytorch(layer, "adamw", "float32")


def test_float32_layers_stay_float32_whatever_floatX_is():
    x, ids = T.ftensor3(), T.lmatrix()
    layers = [kind(4, 4, dtype="float32") for kind in (nn.Linear, nn.Attention)]
    layers += [kind(4, dtype="float32") for kind in (nn.LayerNorm, nn.RMSNorm, nn.BatchNorm)]
    results = [f(x) for f in (*layers, nn.Dropout(0.1), nn.GELU(), nn.GELU("tanh"))]
    results += [nn.LSTM(4, 4, dtype="float32")(x)[0], nn.attention(x, x, x, ids[:, None], causal=True)]
    results.append(nn.cross_entropy(x, ids, label_smoothing=0.1))
    assert {y.dtype for y in results} == {"float32"}


def test_dropout_draws_anew_keeps_the_mean_and_shares_its_mask_with_the_gradient(interpreted):
    x, layer = T.matrix(), nn.Dropout(0.25)
    y = layer(x)
    f = graphc.function([x], [y, graphc.grad(y.sum(), x), layer(x)])
    (first, slope, other), (second, _, _) = f(np.ones((100, 100))), f(np.ones((100, 100)))
    assert set(first.flat) == {0, 4 / 3} and abs(first.mean() - 1) < 0.03
    assert (first == slope).all() and (first != second).any() and (first != other).any()
    assert layer.eval()(x) is x
    assert not nn.dropout(x, 1).eval({x: np.ones((3, 3))}).any()


def test_only_a_function_of_the_training_form_moves_the_statistics(interpreted):
    x, layer, data = T.matrix(), nn.BatchNorm(2), [[1.0, 2.0], [3.0, 6.0]]
    trained, inferred = layer(x), layer.eval()(x)
    graphc.function([x], inferred)(data)
    graphc.function([x], trained, no_default_updates=True)(data)
    assert not layer.running_mean.get_value().any()
    graphc.function([x], [trained, inferred])(data)
    np.testing.assert_allclose(layer.running_mean.get_value(), [0.2, 0.4])
    assert layer.num_batches_tracked.get_value() == 1


def test_batch_norm_in_a_loop_moves_its_statistics_at_each_step(interpreted):
    xs, layer = T.tensor3(), nn.BatchNorm(1, momentum=0.5)
    ys, updates = graphc.scan(layer, xs)
    graphc.function([xs], ys, updates=updates)([[[4.0], [4.0]], [[8.0], [8.0]]])
    assert (layer.running_mean.get_value(), layer.num_batches_tracked.get_value()) == ([5], 2)
    with pytest.raises(graphc.errors.MissingInputError, match="that scan's updates"):
        graphc.function([xs], ys)


def test_the_mean_of_per_example_gradients_is_the_batch_s(interpreted):
    def attend(x):
        return heads(x, causal=True)

    heads, rng = nn.Attention(4, 2), np.random.default_rng(0)
    model = nn.Sequential(nn.Embedding(9, 4), attend, nn.LayerNorm(4), nn.Linear(4, 3))
    words, tags = T.constant(rng.integers(9, size=(3, 5))), T.constant(rng.integers(3, size=(3, 5)))

    def gradients(x, y):
        return graphc.grad(nn.cross_entropy(model(x), y), model.parameters() | heads.parameters())

    each = graphc.function([], graphc.vmap(lambda x, y: gradients(x[None], y[None]))(words, tags))()
    for key, whole in graphc.function([], gradients(words, tags))().items():
        np.testing.assert_allclose(each[key].mean(0), whole, atol=1e-12)


def test_causal_queries_are_the_last_positions_and_a_query_with_no_key_gives_zeros(interpreted):
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 5, 4))
    whole = nn.attention(q, k, v, causal=True).eval()
    np.testing.assert_allclose(nn.attention(q[:, 3:], k, v, causal=True).eval(), whole[:, 3:])
    np.testing.assert_allclose(nn.attention(q, k, v, np.triu(np.full((5, 5), -np.inf), 1)).eval(), whole)
    keys = graphc.shared(k)
    padded = nn.attention(q, keys, v, np.arange(5) >= 2, causal=True)
    assert not padded.eval()[:, :2].any() and np.isfinite(graphc.grad(padded.sum(), keys).eval()).all()
    np.testing.assert_allclose(
        padded.eval()[:, 2:], nn.attention(*(x[:, 2:] for x in (q, k, v)), causal=True).eval()
    )


def test_cross_entropy_of_any_rank_with_ignored_labels_and_with_probabilities(interpreted):
    values = np.random.default_rng(0).normal(size=(2, 3, 4))
    logits, labels = graphc.shared(values), np.array([[0, -100, 3], [2, 2, -100]])
    one_hot = (labels[..., None] == np.arange(4)) * 1.0
    expected = -(one_hot * (values - np.log(np.exp(values).sum(-1, keepdims=True)))).sum(-1)
    for targets in labels, one_hot:
        np.testing.assert_allclose(nn.cross_entropy(logits, targets, reduction="none").eval(), expected)
        np.testing.assert_allclose(nn.cross_entropy(logits, targets, reduction="sum").eval(), expected.sum())
    np.testing.assert_allclose(nn.cross_entropy(logits, labels).eval(), expected.sum() / 4)
    np.testing.assert_allclose(nn.cross_entropy(logits[0, 0], 0).eval(), expected[0, 0])
    assert not graphc.grad(nn.cross_entropy(logits, labels), logits).eval()[labels < 0].any()
    assert nn.cross_entropy(logits, np.full((2, 3), -100)).eval() == 0
    assert nn.cross_entropy([[1000.0, -1000.0, -np.inf]], [1]).eval() == 2000


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (ValueError, lambda: nn.Linear(0, 3)),
        (TypeError, lambda: nn.Linear(2.5, 3)),
        (TypeError, lambda: nn.Linear(2, 3, dtype="int32")),
        (TypeError, lambda: nn.Linear(2, 3)(T.lmatrix())),
        (ShapeError, lambda: nn.Linear(2, 3)(np.ones((4, 3))).eval()),
        (TypeError, lambda: nn.Embedding(2, 3)(T.matrix())),
        (IndexError, lambda: nn.Embedding(2, 3)([0, -1]).eval()),
        (ValueError, lambda: nn.Conv2d(3, 4, 3, groups=2)),
        (ValueError, lambda: nn.Conv2d(3, 4, 3, stride=2, padding="same")),
        (ValueError, lambda: nn.Conv2d(3, 4, 3)(T.tensor3())),
        (ShapeError, lambda: nn.LayerNorm(3, elementwise_affine=False)(np.ones((3, 2))).eval()),
        (ShapeError, lambda: nn.BatchNorm(3)(np.ones((3, 2))).eval()),
        (ValueError, lambda: nn.Dropout(1.5)),
        (ValueError, lambda: nn.Attention(10, 3)),
        (TypeError, lambda: nn.LSTM(2, 3)(T.tensor3(), T.tensor3())),
        (ShapeError, lambda: nn.GRU(2, 3)(np.ones((4, 2, 2)), np.ones((2, 2, 3)))[0].eval()),
        (TypeError, lambda: nn.cross_entropy(T.matrix(), T.vector())),
        (IndexError, lambda: nn.cross_entropy(np.ones((2, 3)), [0, -1]).eval()),
        (ShapeError, lambda: nn.cross_entropy(np.ones((2, 3, 4)), np.zeros((3, 2), int)).eval()),
        (TypeError, lambda: nn.Sequential(nn.ReLU)),
        (TypeError, lambda: nn.Sequential([nn.ReLU()])),
        (NotImplementedError, lambda: nn.Module()(T.matrix())),
    ],
)
def test_mistakes_name_the_line_and_the_fix(interpreted, error, mistake):
    with pytest.raises(error, match=AT_THIS_FILE):
        mistake()


def test_what_is_masked_by_minus_infinity_makes_no_nan():
    x, mask = T.dmatrix(), np.array([[0, -np.inf], [-np.inf, -np.inf]])
    mixed = nn.attention(x, x, x, mask)
    loss = nn.cross_entropy(x[:1] + mask[:1], np.array([[1.0, 0.0]]))
    f = graphc.function([x], [mixed, loss, graphc.grad(mixed.sum() + loss, x)], mode="FAST_COMPILE")
    for got, want in zip(f([[1, 2], [3, 4]]), [[[1, 2], [0, 0]], 0, [[1, 1], [0, 0]]], strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)
    with pytest.raises(ValueError, match="more queries than keys"):
        nn.attention(x, x[:1], x[:1], causal=True).eval({x: np.ones((2, 2))})
