"""What is known as a graph is built: dtypes, broadcast patterns, and sizes as scalar arithmetic."""

import itertools

import numpy as np
import pytest
from expression_tables import build, inputs

import graphc
import graphc.tensor as T
from graphc.core.ops.vectors import elements
from graphc.core.ops.views import Dim, Iota
from graphc.core.walk import variables_under

# With floatX=float32.
DTYPES = {
    "bool": "x > 0; (x > 0) + (x > 0); x.any(); T.isclose(x, x); T.tril(m > 0)",
    "int8": "T.constant(1); T.constant(True); 1 - (x > 0); T.switch(x > 0, 1, 0); T.alloc(0, 3)",
    "int16": "T.constant(128); b + 128",
    "int32": "T.constant(40000); i // j; T.sqr(i); i.max(); T.round(i); T.zeros_like(i); T.stack(n, 1)",
    "int64": """T.constant(2**31); b.sum(); b.cumsum(); (x > 0).sum(); x.shape; x.argmax(); T.arange(n);
        x.size""",
    "uint64": "b.astype('uint8').sum()",
    "float32": """T.constant(0.1); x * 1000; x[:3] * b; i / j; b / b; T.exp(b); x.sum(); x.mean(); x.var();
        T.zeros((2,)); T.eye(2); T.nnet.relu(x, 0.1); T.nnet.selu(x); T.nnet.hard_sigmoid(x); T.inv(b);
        x.sum(acc_dtype='float64'); i.mean(dtype='float32'); T.arange(0, 1, 0.5); T.set_subtensor(x[0], s);
        T.nnet.binary_crossentropy(x, x > 0); T.extra_ops.to_one_hot(i, 3); x.norm(2)""",
    "float64": """x * np.float64(0.5); x * np.int64(2); x * s; x * 40000; x[:3] * i; x / x.shape[0]; i * 0.5;
        T.exp(i); b.mean(); (x > 0).mean(); i.std(); x.sum(dtype='float64'); T.nnet.relu(i)""",
}

PATTERNS = {
    "10": """T.constant(np.ones((1, 3))); m.sum(0, keepdims=True); v[None, :]; v.reshape((1, -1));
        T.zeros((1, n)); T.zeros(v[None, :].shape); T.zeros_like(v[None, :]); T.nnet.softmax(v);
        T.addbroadcast(m, 0); v[None, :][:1]; T.sort(v[None, :]); T.concatenate([v[None, :], m], 1)""",
    "00": "m[:1]; T.unbroadcast(v[None, :], 0); m.squeeze(); T.eye(1); T.repeat(v[None, :], 2, 0)",
    "0": "v.shape; T.stack([s]); T.as_tensor_variable([n]); T.arange(1)",
}


def expressions(table):
    return [(key, expression.strip()) for key, text in table.items() for expression in text.split(";")]


@pytest.mark.parametrize(("dtype", "expression"), expressions(DTYPES))
def test_dtypes(dtype, expression):
    graphc.config.floatX = "float32"
    assert build(expression).dtype == dtype


def test_a_literal_widens_to_floatx_only_if_it_must():
    assert [build(text).dtype for text in ("x * 0.5", "x * 0.1", "i / j")] == [
        "float32",
        "float64",
        "float64",
    ]


@pytest.mark.parametrize(("pattern", "expression"), expressions(PATTERNS))
def test_broadcast_patterns(pattern, expression):
    assert build(expression).broadcastable == tuple(flag == "1" for flag in pattern)


def test_constructors():
    dtypes = {
        "": "float64",
        "b": "int8",
        "w": "int16",
        "i": "int32",
        "l": "int64",
        "f": "float32",
        "d": "float64",
    }
    patterns = {"scalar": "", "vector": "0", "row": "10", "col": "01", "matrix": "00", "tensor5": "00000"}
    for (prefix, dtype), (rank, pattern) in itertools.product(dtypes.items(), patterns.items()):
        x = getattr(T, prefix + rank)("x")
        assert (x.name, x.type) == ("x", T.TensorType(dtype, map(int, pattern)))
    assert T.matrix(dtype="uint8").dtype == "uint8"
    assert [x.name for x in T.dmatrices("ab") + T.vectors("cc", "d") + T.iscalars(1)] == [
        *"ab",
        "cc",
        "d",
        None,
    ]


def test_constants():
    data = np.ones(3)
    fixed = T.constant(data, "c", ndim=2, dtype="int32")
    data[0] = 5
    assert (fixed.name, fixed.dtype, fixed.data.tolist()) == ("c", "int32", [[1, 1, 1]])
    graphc.config.floatX = "float32"
    assert T.constant(0.1, dtype="float64").data == 0.1
    assert T.as_tensor_variable(fixed) is fixed


def test_variables_are_truthy_and_compare_by_identity():
    x, y = T.vectors("xy")
    assert x and x != y and {x: 1, y: 2}[y] == 2


def test_float32_statistics_do_no_float64_work():
    assert "float64" not in {x.dtype for x in variables_under([build("x.mean() + x.std(ddof=1)")])}


@pytest.mark.parametrize(
    "expression",
    [
        "T.zeros(t.shape)",
        "T.zeros((T.prod(v.shape[1:]),))",
        "m.reshape(t.shape[1:])",
        "T.zeros((t.size, T.prod(t.shape[1:]), t.shape[1:][0] * 2, (t.shape * 2).sum()))",
        "T.zeros(list(t.shape[::-1]))",
        "T.zeros((t.shape // 2 + 1).astype('int32'))",
        "t.reshape(T.concatenate([t.shape[:-2], [n, -1]]))",
        "t.reshape(T.set_subtensor(t.shape[1], -1))",
        "T.arange(n, t.shape[1:][0], 3)",
        "T.tile(T.roll(t.flatten(2), n, 1), m.shape)[: m.shape[0] - 1]",
    ],
)
def test_sizes_are_scalar_arithmetic(expression):
    nodes = [x.owner for x in variables_under([build(expression)]) if x.owner]
    sizes = [size for node in nodes for size in node.op.size_inputs(node)]
    lengths = {node.output for node in nodes if isinstance(node.op, Dim)}
    assert sizes and all(x.ndim == 0 for x in variables_under(sizes, lengths))


def test_a_length_and_a_plain_range_are_single_primitives():
    variables = inputs()
    node = build("T.arange(t.shape[-2])", variables).owner
    assert node.op == Iota()
    assert (node.inputs[0].owner.op, node.inputs[0].owner.inputs) == (Dim(1), [variables["t"]])


@pytest.mark.parametrize("expression", ["i", "t.shape[:n]", "t.shape + m.shape", "t.shape + i", "m"])
def test_unknown_lengths_have_no_elements(expression):
    assert elements(build(expression)) is None


def test_a_computed_size_can_still_be_an_input():
    length = T.iscalar().astype("int64") + 1
    assert graphc.function([length], T.arange(length), mode="FAST_COMPILE")(2).tolist() == [0, 1]
