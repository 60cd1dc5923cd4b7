"""Modules name their variables, and go into checkpoints and pickles."""

import copy
import pickle

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc import nn


@pytest.fixture(autouse=True)
def interpreted():
    graphc.config.mode = "FAST_COMPILE"


class Net(nn.Module):
    def __init__(self):
        self.blocks = [nn.Sequential(nn.Linear(3, 3, bias=False), nn.BatchNorm(3), nn.Dropout(), T.tanh)]
        self.heads = {"tied": nn.Linear(3, 3)}
        self.heads["tied"].weight = self.blocks[0][0].weight
        self.scale, self.calls = graphc.shared(2.0), graphc.shared(0)

    def forward(self, x):
        return self.heads["tied"](self.blocks[0](x)) * self.scale


def training_step(model):
    x = T.matrix()
    loss = (model(x) ** 2).mean()
    return graphc.function([x], loss, updates=graphc.optim.adam(loss, model, 0.1))


DATA = np.random.default_rng(0).normal(size=(8, 3))


def test_names_are_dotted_and_a_tied_weight_has_one():
    model = Net()
    names = ["blocks.0.0.weight", "blocks.0.1.weight", "blocks.0.1.bias", "heads.tied.bias", "scale"]
    assert list(model.parameters()) == names
    statistics = {f"blocks.0.1.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")}
    assert set(model.state_dict()) == {*names, *statistics, "calls"}
    assert "\n  heads.tied.bias: float64 (3,)\n" in repr(model)
    model.blocks[0][1](T.matrix())
    assert all(variable.name == key for key, variable in model.state_dict().items())


def test_eval_and_train_reach_every_layer():
    model = Net()
    model.blocks[0].parent = model  # A cycle ends the walk.
    model.eval()
    assert len(model.modules()) == 6 and not any(module.training for module in model.modules())
    assert all(module.training for module in model.train().modules())


def test_a_seed_decides_weights_and_masks():
    def losses(seed):
        nn.manual_seed(seed)
        step = training_step(Net())
        return [step(DATA) for _ in range(2)]

    assert losses(1) == losses(1) != losses(2)


def test_a_run_resumes_exactly_and_its_checkpoint_holds_the_model(tmp_path):
    path, model = tmp_path / "run.safetensors", Net()
    step, other = training_step(model), training_step(Net())
    step(DATA)
    graphc.save(path, step)
    assert {"optimizer.step", "optimizer.scale.exp_avg_sq", "blocks.0.1.running_var"} <= set(
        graphc.load(path)
    )
    fresh = Net()
    assert graphc.load(path, fresh, strict=False).missing == ["calls"]
    np.testing.assert_array_equal(fresh.eval()(DATA).eval(), model.eval()(DATA).eval())
    graphc.load(path, other)
    assert [other(DATA) for _ in range(3)] == [step(DATA) for _ in range(3)]


def test_modules_in_a_dict_have_dotted_keys(tmp_path):
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    graphc.save(tmp_path / "both", {"a": first, "more": {"b": second}}, exclude=[first.bias])
    assert set(graphc.load(tmp_path / "both")) == {"a.weight", "more.b.weight", "more.b.bias"}
    graphc.save(tmp_path / "one", [first, second], exclude=first)
    assert set(graphc.load(tmp_path / "one")) == {"weight", "bias"}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_model_and_its_step_trains_apart(duplicate):
    model = Net()
    step = training_step(model)
    twin, twin_step = duplicate((model, step))
    first = twin_step(DATA)
    assert [each.blocks[0][1].num_batches_tracked.get_value() for each in (model, twin)] == [0, 1]
    assert step(DATA) == first
    assert b"normalisation" not in pickle.dumps(model)  # Only public paths.


def test_a_module_around_others_changes_no_key_of_a_function_that_exists(tmp_path):
    def program(seed):
        nn.manual_seed(seed)
        first, second, x = nn.Linear(3, 3), nn.Linear(3, 3), T.matrix()
        return first, second, graphc.function([x], second(first(x)))

    *layers, f = program(0)
    nn.Sequential(*layers)(T.matrix())
    graphc.save(tmp_path / "function", f)
    graphc.save(tmp_path / "layers", layers)
    for around in (lambda *layers: None, lambda *layers: nn.Sequential(*layers[::-1])(T.matrix())):
        for name in ("function", "layers"):
            *others, g = program(1)
            around(*others)
            graphc.load(tmp_path / name, g if name == "function" else others)
            np.testing.assert_array_equal(g(DATA), f(DATA))
