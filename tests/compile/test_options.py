"""A function keeps the settings that it was made with."""

import copy
import pickle

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc import config, function
from graphc.core.configuration.store import ProcessConfig
from graphc.ifelse import ifelse
from graphc.passes.pipeline import PASSES

COPIES = {"copy": copy.copy, "deepcopy": copy.deepcopy, "Theano's copy": lambda f: f.copy()}


def cut_at_its_first_call():
    """The loop's steps differ in size, which shows only when a plan is built."""
    x, lengths = T.dvector(), T.lvector()
    totals, _ = graphc.scan(lambda k: x[:k].sum(), sequences=lengths)
    return [x, lengths], totals.sum() * T.tanh(x).cumsum()


def test_stages_that_are_made_at_the_first_call_keep_the_budget():
    free = function(*cut_at_its_first_call())
    with config.change_flags(memory_budget=1000):
        limited = function(*cut_at_its_first_call())
        assert free(np.ones(100_000), [1, 2, 3])[0] == pytest.approx(6 * np.tanh(1))
    with pytest.raises(MemoryError, match="memory_budget=1000B"):
        limited(np.ones(100_000), [1, 2, 3])


def test_no_call_reads_a_setting(backend, monkeypatch):
    (x, lengths), y = cut_at_its_first_call()
    rate, twice = T.dscalar(), graphc.as_op([T.dvector], [T.dvector])(lambda v: 2 * v)
    hosted = graphc.scan(twice, outputs_info=x, n_steps=2)[0][-1]
    branch = ifelse(rate > 0, T.log(1 + T.exp(x)) / 3, x * (lengths[0] / lengths[1]))
    f = function([x, lengths, rate], [y, hosted, branch, T.grad(branch.sum(), x), x[x > 0].mean()])
    read = set()

    def spy(self, name):
        read.add(name)
        return object.__getattribute__(self, name)

    with monkeypatch.context() as patch:
        patch.setattr(ProcessConfig, "__getattribute__", spy)
        results = [f(np.ones(n), [1, 2], 0.1) for n in (2, 3)]
    assert read <= {"cache_size"}
    assert results[1][1].tolist() == [4, 4, 4]


def test_a_python_float_rounds_to_the_floatx_of_the_function():
    x = T.fscalar()
    wide = function([x], x, mode="FAST_COMPILE")
    with config.change_flags(floatX="float32"):
        narrow = function([x], x, mode="FAST_COMPILE")
        with pytest.raises(TypeError, match="could lose precision"):
            wide(0.1)
    assert narrow(0.1) == np.float32(0.1)


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_keeps_the_settings(how):
    x, w = T.fmatrix(), graphc.shared(np.ones((1, 1), "float32"))
    with config.change_flags(precision="bfloat16", mode="NanGuardMode", threads=3, memory_budget=999):
        f = function([x], x.dot(w))
    with config.change_flags(device="cuda99", profile=True):
        twin = COPIES[how](f)
    assert twin.compile_options == f.compile_options and twin.profile is None
    assert twin(np.float32([[1.001]])) == 1
    with pytest.raises(AssertionError, match="NaN detected"):
        twin(np.float32([[np.nan]]))


def test_a_deep_copy_has_its_own_variables_and_keeps_cycles():
    total = graphc.shared(0.0)
    f = total.step = function([], updates={total: total + 1}, mode="FAST_COMPILE")
    f.total = total
    for twin in (copy.deepcopy(f), copy.deepcopy(total).step):
        twin()
        assert (twin.total.get_value(), total.get_value(), twin.total.step) == (1, 0, twin)


def test_a_pickle_takes_the_settings_under_which_it_is_loaded():
    x = T.dscalar()
    with config.change_flags(device="cuda-sim", memory_budget=999):
        data = pickle.dumps(function([x], x))
    options = pickle.loads(data).compile_options
    assert (options.device, options.memory_budget) == ("cpu", None)


def test_eval_follows_the_settings_of_each_call():
    x = T.fmatrix()
    y, value = T.sqrt(x.dot(x)) / x.sum(), np.float32([[1.001]])
    assert y.eval({x: value}) == 1 and np.isnan(y.eval({x: 0 * value}))
    with config.change_flags(precision="bfloat16"):
        assert y.eval({x: value}) == 1 / value
    with config.change_flags(mode="NanGuardMode"), pytest.raises(AssertionError, match="NaN detected"):
        y.eval({x: 0 * value})
    with config.change_flags(device="cuda-sim"):
        y.eval({x: value})
        with config.change_flags(memory_budget=1), pytest.raises(MemoryError):
            y.eval({x: value})


def test_printing_and_export_rewrite_under_the_floatx_of_the_function(tmp_path, monkeypatch):
    x = T.fvector()
    with config.change_flags(floatX="float32"):
        f = function([x], T.log(1 + T.exp(x)) * T.nnet.relu(x), mode="FAST_COMPILE")

    def spy(self, name):
        assert name != "floatX"
        return object.__getattribute__(self, name)

    with monkeypatch.context() as patch:
        patch.setattr(ProcessConfig, "__getattribute__", spy)
        graphc.printing.debugprint(f, file="str")
        graphc.export_onnx(f, tmp_path / "model.onnx")


def test_print_passes_shows_the_graph_after_each_pass(capsys):
    x = T.dvector("x")
    totals, _ = graphc.scan(lambda y, total: total + y, T.log(1 + T.exp(x)), T.zeros(()))
    with config.change_flags(print_passes=True):
        function([x], totals[-1], name="f")
    titles, *sections = capsys.readouterr().err.split("== f after ")
    assert not titles and [text.split()[0].rstrip(":") for text in sections] == [
        p.run.__name__ for p in PASSES
    ]
    assert "softplus" not in sections[0] and "softplus" in sections[1] and "no change" in sections[2]
