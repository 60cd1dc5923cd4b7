"""The models of `examples/`, and an encoder, on graphc."""

from unittest import mock

import gpt
import numpy as np
import resnet
from pretrained import fetch, read_json

import graphc
import graphc.tensor as T
from graphc.compile.native.stage import Stage

from . import CHECKED_STEPS, MODELS, PROMPT, RATE, TOKENS, sampled
from .encoder import make_encoder


def generation(model):
    read = gpt.make_reader(model)
    logits = read(PROMPT, 0)
    with mock.patch.object(Stage, "_compile", side_effect=AssertionError("It compiles as the text grows")):
        tokens = list(gpt.generate(read, PROMPT, TOKENS))
        read([0], model.context - 1)
    return lambda: list(gpt.generate(read, PROMPT, TOKENS)), np.concatenate([logits, tokens])


def prepare(case, folder, threads):
    graphc.config.threads = threads
    config, weights = fetch(MODELS[case.model], "config.json", "model.safetensors")
    if case.model == "encoder":
        f = make_encoder(read_json(config), graphc.load(weights))
    else:
        example = gpt if case.model == "gpt" else resnet
        model = example.load(read_json(config), weights)
        if case.task == "generate":
            return generation(model)
        x = T.lmatrix() if case.model == "gpt" else T.tensor4()
        f = (
            example.make_trainer(model, RATE)
            if case.task == "train"
            else graphc.function([x], model.eval()(x))
        )
    inputs = case.inputs()
    values = np.array([f(*inputs) for _ in range(CHECKED_STEPS)]) if case.task == "train" else f(*inputs)
    return lambda: f(*inputs), sampled(values)
