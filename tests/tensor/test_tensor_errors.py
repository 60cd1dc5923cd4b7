"""Mistakes are refused with the user's line and a fix."""

import pytest
from expression_tables import build, evaluate

WHEN_BUILT = {
    TypeError: """
        bool(x > 0); len(x); x.__setitem__(0, 1); -(x > 0); (x > 0) - (x > 0); x & x; x + "a"; x[s]; x[0.5:];
        x[True]; x.sum(n); x.sum(acc_dtype="int64"); x.astype("complex64"); T.zeros((2.0,)); T.constant(x);
        T.alloc(m, 3); T.arange(i); T.concatenate(m); T.concatenate([m, v]); T.concatenate([s, s]); T.add();
        T.repeat(v, s); T.set_subtensor(x + 1, 0); T.set_subtensor(m[0], m); T.tril(v); T.batched_dot(s, m);
        T.nnet.categorical_crossentropy(m, v); T.extra_ops.to_one_hot(v, 3); v.dimshuffle("y");
        T.take(v, slice(1)); v.dimshuffle(n)""",
    ValueError: """
        list(x); list(s); m.dimshuffle(0); m.sum(2); m.sum((0, -2)); m.var(0, True); m.flatten(3);
        m.reshape((2, 6), ndim=3); T.nnet.softmax(t, 3); T.nnet.softmax(i);
        T.tensordot(m, v); T.round(x, "up");
        T.tensordot(m, m, [(0, 1), 0]); T.batched_tensordot(t, t, (0, 1)); T.arange(0, 5, 0); T.stack([]);
        T.take(v, i, mode="fold"); T.split(v, [2, 2], 3); T.constant([[1], [2]], ndim=1); T.diagonal(v);
        T.patternbroadcast(m, [True]); s.nonzero(); T.tile(m, 2, ndim=1); m.reshape(i)""",
    IndexError: "m[0, 0, 0]; m[..., 0, ...]; v[m > 0]; s[0]",
    NotImplementedError: "x.norm(0)",
}

WHEN_CALLED = {
    ValueError: """
        m + m[:1]; T.addbroadcast(m, 0); m.reshape((5, -1)); T.reshape(m, j, ndim=2); T.zeros((-n,));
        T.split(v, [1, 2], 2)[0]; T.split(v, [5, -1], 2)[0]; T.repeat(m, i, 0); T.repeat(v, j); v[i > 0];
        T.nnet.categorical_crossentropy(m, j[:1]); T.set_subtensor(v[1:], u); T.eye(-n)""",
    IndexError: "v[4]; m.shape[2]; v[2 * j]; T.zeros((t.shape[1:][2],)); T.extra_ops.to_one_hot(j, 3)",
    ZeroDivisionError: "j // i",
}


def cases(table):
    return [(error, expression.strip()) for error, text in table.items() for expression in text.split(";")]


@pytest.mark.parametrize(("error", "expression"), cases(WHEN_BUILT))
def test_refused_when_built(error, expression):
    with pytest.raises(error, match=r"(?s)^<string>:1: .*\nFix: "):
        build(expression)


@pytest.mark.parametrize(("error", "expression"), cases(WHEN_CALLED))
def test_refused_when_called(backend, error, expression):
    with pytest.raises(error, match=r"(?s)^<string>:1: .*\nFix: "):
        evaluate(expression)
