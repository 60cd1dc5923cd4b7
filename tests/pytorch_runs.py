"""Ten training steps of each layer and optimiser, written once for graphc and for PyTorch.

`python tests/pytorch_runs.py`, with PyTorch installed, records its figures in `samples/pytorch_runs.json`.
"""

import json
import zlib
from pathlib import Path

import numpy as np

import graphc
import graphc.tensor as T

RECORD, STEPS = Path(__file__).parent / "samples" / "pytorch_runs.json", 10
KEEP = np.arange(5) < np.array([[5], [3], [4]])  # The keys of each sample that are not padding.


def attend(nn, layer, x, memory=None, causal=False, keep=None):
    if nn is graphc.nn:
        mask = None if keep is None else T.constant(keep)[:, None, None, :]
        return layer(x, memory, mask=mask, causal=causal)
    import torch

    memory, later = x if memory is None else memory, torch.ones(5, 5).triu(1).bool() if causal else None
    padding = None if keep is None else torch.tensor(~keep)
    return layer(x, memory, memory, attn_mask=later, key_padding_mask=padding)[0]


def heads(nn):
    return nn.Attention(8, 2) if nn is graphc.nn else nn.MultiheadAttention(8, 2, batch_first=True)


def lstm_in_two_halves(nn, layer, x):
    output, (h, c) = layer(x[2:], layer(x[:2])[1])
    return output[-1, :, :3] + h[0] + c[-1]


def gru_in_two_halves(nn, layer, x):
    output, h = layer(x[:, 2:], layer(x[:, :2])[1])
    return output[:, 0, 3:] + h[1] + h[2]


def residual_block(nn):
    layers = nn.Conv2d(2, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1), nn.ReLU()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3))


def call(nn, layer, x):
    return layer(x)


# A name: the layer, the shape of its input, and how it is called. Integers are drawn for an embedding.
LAYERS = {
    "linear": (lambda nn: nn.Sequential(nn.Linear(4, 5), nn.GELU(), nn.Linear(5, 3, False)), (2, 3, 4), call),
    "tanh gelu": (lambda nn: nn.Sequential(nn.Linear(4, 3), nn.GELU("tanh")), (6, 4), call),
    "embedding": (lambda nn: nn.Embedding(7, 4, padding_idx=2), (3, 5), call),
    "conv1d": (lambda nn: nn.Conv1d(4, 6, 4, padding="same", groups=2), (2, 4, 7), call),
    "conv2d": (
        lambda nn: nn.Sequential(nn.Conv2d(2, 3, (3, 2), (1, 2), (2, 1), (2, 1)), nn.AvgPool2d(2, padding=1)),
        (2, 2, 6, 7),
        call,
    ),
    "convolutional block": (residual_block, (4, 2, 8, 8), call),
    "layer norm": (lambda nn: nn.Sequential(nn.Linear(4, 4), nn.LayerNorm((3, 4))), (2, 3, 4), call),
    "rms norm": (lambda nn: nn.Sequential(nn.Linear(4, 4), nn.RMSNorm(4)), (2, 3, 4), call),
    "batch norm twice": (
        lambda nn: nn.BatchNorm1d(4, momentum=0.3),
        (6, 4),
        lambda nn, f, x: f(x) * f(x * x),
    ),
    "causal attention": (heads, (3, 5, 8), lambda nn, f, x: attend(nn, f, x, causal=True)),
    "padded attention": (heads, (3, 5, 8), lambda nn, f, x: attend(nn, f, x, causal=True, keep=KEEP)),
    "cross attention": (heads, (3, 5, 8), lambda nn, f, x: attend(nn, f, x[:, :2], x * x, keep=KEEP)),
    "lstm": (lambda nn: nn.LSTM(4, 3, 2, bidirectional=True), (4, 2, 4), lstm_in_two_halves),
    "gru": (lambda nn: nn.GRU(4, 3, 2, batch_first=True, bidirectional=True), (2, 4, 4), gru_in_two_halves),
    "gru without bias": (lambda nn: nn.GRU(4, 3, bias=False), (3, 2, 4), lambda nn, f, x: f(x)[0]),
}
# A name: PyTorch's class, and the arguments. These train the layer "linear", and "adamw" trains the others.
OPTIMISERS = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"learning_rate": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    "nesterov": ("SGD", {"learning_rate": 0.1, "momentum": 0.8, "nesterov": True}),
    "clipped": ("SGD", {"learning_rate": 0.5, "clip_norm": 0.4}),
    "adam": ("Adam", {}),
    "adam with decay": (
        "Adam",
        {"learning_rate": 0.05, "betas": (0.0, 0.9), "eps": 0.01, "weight_decay": 0.2},
    ),
    "adamw by default": ("AdamW", {}),
    "scheduled": ("AdamW", {"learning_rate": lambda step: 0.1 / (1 + step), "weight_decay": 0.3}),
    "adamw": ("AdamW", {"learning_rate": 0.02, "eps": 1e-4}),
}
RUNS = [(layer, "adamw") for layer in LAYERS] + [("linear", name) for name in OPTIMISERS if name != "adamw"]
LOSS = {"ignore_index": -1, "label_smoothing": 0.1}


def drawn(key, shape):
    return np.random.default_rng(zlib.crc32(key.encode())).uniform(-1, 1, shape)


def batch(layer, step):
    values = drawn(f"x{step}", LAYERS[layer][1])
    return (3.5 * (values + 1)).astype("int64") if layer == "embedding" else values


def labels(step, rows):
    return np.floor(2 * drawn(f"y{step}", rows) + 1).astype("int64")  # From -1 to 2.


def summary(losses, outputs, state):
    """Each array as one number, which all its elements count in."""
    arrays = {"output": outputs} | state
    return {"losses": losses} | {key: float((drawn(key, a.shape) * a).sum()) for key, a in arrays.items()}


def with_graphc(layer, optimiser, dtype="float64"):
    (make, shape, apply), (rule, arguments) = LAYERS[layer], OPTIMISERS[optimiser]
    graphc.config.floatX = dtype
    model = make(graphc.nn)
    for key, parameter in model.parameters().items():
        parameter.set_value(drawn(key, parameter.get_value().shape).astype(dtype))
    x, y = T.tensor("int64" if layer == "embedding" else dtype, [False] * len(shape)), T.lvector()
    logits = apply(graphc.nn, model, x)
    logits = logits.reshape(-1, logits.shape[-1])
    loss = graphc.nn.cross_entropy(logits, y[: logits.shape[0]], **LOSS)
    updates = getattr(graphc.optim, rule.lower())(loss, model.parameters(), **arguments)
    train = graphc.function([x, y], loss, updates=updates, allow_input_downcast=True)
    predict = graphc.function([x], apply(graphc.nn, model.eval(), x), allow_input_downcast=True)
    losses = [float(train(batch(layer, step), labels(step, 100))) for step in range(STEPS)]
    outputs = predict(batch(layer, STEPS))
    assert outputs.dtype == dtype
    return summary(losses, outputs, {key: v.get_value() for key, v in model.state_dict().items()})


def with_pytorch(layer, optimiser):
    import torch

    (make, _, apply), (rule, arguments) = LAYERS[layer], OPTIMISERS[optimiser]
    model, arguments, losses = make(torch.nn).double(), dict(arguments), []
    for key, parameter in model.named_parameters():
        parameter.data = torch.tensor(drawn(key, parameter.shape))
    rate, clip_norm = arguments.pop("learning_rate", None), arguments.pop("clip_norm", None)
    stepper = getattr(torch.optim, rule)(model.parameters(), **arguments)
    for step in range(STEPS):
        if rate:
            stepper.param_groups[0]["lr"] = rate(step) if callable(rate) else rate
        logits = apply(torch.nn, model, torch.tensor(batch(layer, step))).flatten(0, -2)
        loss = torch.nn.functional.cross_entropy(
            logits, torch.tensor(labels(step, 100)[: len(logits)]), **LOSS
        )
        stepper.zero_grad()
        loss.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        stepper.step()
        losses.append(loss.nan_to_num().item())  # The mean over no labels is NaN there.
    outputs = apply(torch.nn, model.eval(), torch.tensor(batch(layer, STEPS))).detach().numpy()
    return summary(losses, outputs, {key: v.numpy() for key, v in model.state_dict().items()})


def assert_follows_pytorch(layer, optimiser, dtype="float64"):
    found, recorded = (
        with_graphc(layer, optimiser, dtype),
        json.loads(RECORD.read_text())[f"{layer}, {optimiser}"],
    )
    assert list(found) == list(recorded)  # The same keys, in the same order.
    tolerance = 1e-9 if dtype == "float64" else 2e-4
    for key, value in recorded.items():
        np.testing.assert_allclose(found[key], value, rtol=tolerance, atol=tolerance, err_msg=key)


if __name__ == "__main__":
    lines = (
        f'"{layer}, {optimiser}": {json.dumps(with_pytorch(layer, optimiser))}' for layer, optimiser in RUNS
    )
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
