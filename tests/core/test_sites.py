"""Errors, profiles and `explain` name the callers of a helper, and the line on which a float64 came in."""

import io
import pickle
import re
import sys

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.errors import ShapeError
from graphc.ifelse import ifelse


def linear(x, shape):
    return T.tanh(x @ graphc.shared(np.ones(shape)))


def model(x, width):
    hidden = linear(x, (4, 3))
    return linear(hidden, (width, 2))


INSIDE = linear.__code__.co_firstlineno + 1
FIRST, SECOND = model.__code__.co_firstlineno + 1, model.__code__.co_firstlineno + 2


def test_an_error_in_a_call_names_the_callers(backend):
    x = T.dmatrix()
    result = model(x, 5)
    with pytest.raises(ShapeError) as raised:
        graphc.function([x], graphc.grad(result.sum(), x))(np.ones((2, 4)))
    inside, _, caller, outer, fix = str(raised.value).splitlines()
    assert inside.startswith(f"{__file__}:{INSIDE}: return T.tanh") and fix.startswith("Fix: ")
    assert caller == f"Called from {__file__}:{SECOND}: return linear(hidden, (width, 2))"
    assert outer.endswith(": result = model(x, 5)")


def test_callers_are_few_and_distinct():
    def deep(x, depth):
        return deep(x, depth - 1) if depth else [-y for y in [x]].pop()

    result = deep(T.vector(), 20)
    assert [line for _, line in result.site.callers] == [sys._getframe().f_lineno - 1]
    assert pickle.loads(pickle.dumps(result)).site[:2] == result.site[:2]


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_a_profile_and_explain_tell_layers_apart(backend):
    x = T.dmatrix()
    f = graphc.function([x], model(x, 3), profile=True)
    f(np.ones((2, 4)))
    f.profile.summary(summary := io.StringIO())
    for text in (summary.getvalue(), graphc.explain(f, file="str", source=False)):
        first, second = (f"test_sites.py:{INSIDE} from test_sites.py:{line}" for line in (FIRST, SECOND))
        assert re.search(f"2x3 +generated C +{first}", text) and re.search(
            f"2x2 +generated C +{second}", text
        )
        assert f"{first}  return T.tanh" in text and f"{second}  return T.tanh" in text


SPOILERS = {
    "h * 0.1": "mul joins float32 with the float64 number 0.1.*floatX",
    "h / np.sqrt(64)": "the float64 number 8.0.*np.float32",
    "h / T.sqrt(h.shape[0] * 2)": "int64 and so counts as float64",
    "h / h.shape[0]": "the length of an axis, which is int64",
    "h + np.ones(3)": r"a float64 array of shape \(3,\)",
    "h @ T.exp(2 * graphc.shared(np.eye(3), 'V'))": r"dot joins float32 with V \(made at <spoiler>:1\)",
    "T.cast(h, 'float64')": "made by a cast",
}
USES = {
    "update": lambda w, spoil: graphc.function(
        [], updates={w: w - graphc.grad(spoil(w).sum(), w) * spoil(w)}
    ),
    "scan": lambda w, spoil: graphc.scan(spoil, outputs_info=w, n_steps=2),
    "ifelse": lambda w, spoil: ifelse(w[0], w, spoil(w)),
    "givens": lambda w, spoil: graphc.clone(-w, {w: spoil(w)}),
}


def spoiler(text):
    inner = eval(compile(f"lambda h: {text}", "<spoiler>", "eval"))
    return lambda h: T.tanh(inner(h * 2) + 1) * h


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("text", SPOILERS)
def test_a_float64_is_named_where_it_came_in(text, use, restored_settings):
    graphc.config.floatX = "float64"
    with pytest.raises(
        (TypeError, ValueError), match=f"(?s)float64 comes in at <spoiler>:1: .*{SPOILERS[text]}"
    ):
        USES[use](graphc.shared(np.ones(3, "float32")), spoiler(text))


def test_an_update_that_was_never_float32():
    w, x = graphc.shared(np.ones(3, "float32")), T.dvector("x")
    with pytest.raises(TypeError, match=r"comes from x \(made at .*test_sites.py"):
        graphc.function([x], updates={w: 2 * x})


def test_explain_names_a_float64_that_nothing_refuses(restored_settings):
    graphc.config.floatX, x = "float32", T.fmatrix()
    rows, _ = graphc.scan(spoiler("h / np.sqrt(64)"), x)
    assert re.search("<spoiler>:1.*\n.*number 8.0", graphc.explain(graphc.function([x], rows), file="str"))
    assert "float64" not in graphc.explain(graphc.function([x], spoiler("h * 0.1")(x).mean()), file="str")
