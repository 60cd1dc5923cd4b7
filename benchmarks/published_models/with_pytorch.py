"""The models on eager PyTorch: transformers' own, with fused attention, and a ResNet with channels last."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from pretrained import fetch
from safetensors.torch import load_file
from torch import nn

from . import CHECKED_STEPS, MODELS, PROMPT, RATE, TOKENS, sampled


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1, self.fc = (
            nn.Conv2d(3, 64, 7, 2, 3, bias=False),
            nn.BatchNorm2d(64),
            nn.Linear(512, 1000),
        )
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(inputs, maps, maps // inputs), Block(maps, maps, 1))
            for inputs, maps in ((64, 64), (64, 128), (128, 256), (256, 512))
        )

    def forward(self, x):
        x = F.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


class FirstOutput(nn.Module):
    """A model of transformers, as a function of tensors."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, tokens, mask=None):
        mask = torch.ones_like(tokens) if mask is None else mask
        return self.inner(tokens, attention_mask=mask, use_cache=False)[0]


def load(name, attention="sdpa"):
    _, weights = fetch(MODELS[name], "config.json", "model.safetensors")
    if name == "resnet":
        model = ResNet18()
        model.load_state_dict(load_file(weights))
        return model.to(memory_format=torch.channels_last).eval()
    if name == "gpt":
        kind, options = transformers.GPT2LMHeadModel, {}
    else:
        kind, options = transformers.BertModel, {"add_pooling_layer": False}
    return FirstOutput(kind.from_pretrained(weights.parent, attn_implementation=attention, **options)).eval()


@torch.inference_mode()
def generate(model):
    """A bare loop, which has less overhead than transformers' `generate`."""
    cache, tokens, first = None, [], None
    for _ in range(TOKENS):
        found = model(torch.tensor([tokens[-1:] or PROMPT]), past_key_values=cache, logits_to_keep=1)
        cache, first = found.past_key_values, found.logits[0, -1] if first is None else first
        tokens.append(int(found.logits[0, -1].argmax()))
    return np.concatenate([first, tokens])


def training(model, inputs):
    """The language model stays in its inference form, since the example has no dropout."""
    optimiser = torch.optim.AdamW(model.train(len(inputs) > 1).parameters(), RATE, fused=True)
    x, y = inputs if len(inputs) > 1 else (inputs[0][:, :-1], inputs[0][:, 1:])

    def step():
        optimiser.zero_grad()
        loss = F.cross_entropy(model(x).flatten(0, -2), y.flatten())
        loss.backward()
        optimiser.step()
        return loss.item()

    return step, np.array([step() for _ in range(CHECKED_STEPS)])


def export(case, path):
    """Write the model with open sizes, and attention spelt out, as published ONNX files have it."""
    inputs = tuple(torch.from_numpy(array[:2]) for array in case.inputs())
    names = [f"input{k}" for k in range(len(inputs))]
    axes = {name: {0: "batch"} if case.model == "resnet" else {0: "batch", 1: "length"} for name in names}
    with warnings.catch_warnings(action="ignore"):
        model = load(case.model, "eager")
        torch.onnx.export(
            model, inputs, path, input_names=names, dynamic_axes=axes, opset_version=20, dynamo=False
        )


def prepare(case, folder, threads):
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = load(case.model)
    if case.task == "generate":
        return lambda: generate(model.inner), generate(model.inner)
    inputs = [torch.from_numpy(array) for array in case.inputs()]
    inputs = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
    if case.task == "train":
        return training(model, inputs)
    if not case.exported(folder).exists():
        export(case, case.exported(folder))
    infer = torch.inference_mode()(lambda: model(*inputs).numpy())
    return infer, sampled(infer())
