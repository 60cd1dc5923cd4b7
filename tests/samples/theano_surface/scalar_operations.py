"""Users' own scalar operations, in C or in Python."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_allclose
from theano import scalar

from . import compiled


class InC(scalar.BinaryScalarOp):
    def __init__(self, code, rule=scalar.upcast_out):
        super().__init__(rule)
        self.code = code

    def c_code(self, node, name, inputs, outputs, sub):
        return self.code.format(*inputs, z=outputs[0])

    def grad(self, inputs, gradients):
        return [gradients[0], 2 * gradients[0] if inputs[1].type in scalar.float_types else None]


class InPython(scalar.UnaryScalarOp):
    def impl(self, x):
        return max(x, 0.0) ** 2

    def c_code(self, node, name, inputs, outputs, sub):
        return f"{outputs[0]} = helper({inputs[0]});"

    def grad(self, inputs, gradients):
        return [gradients[0] * 2 * scalar.maximum(inputs[0], 0)]


def test_c_code_keeps_the_meaning_that_c_gives_it():
    a, b = np.array([-2.5, 0.5, 7]), np.array([2.0, -3, 2])
    cases = {
        "{z} = round({0});": [-3, 1, 7],
        "{z} = {0} > 0 && !({1} < 0) ? 1 : {1} < 0 ? -.5f : 2e1; // Why.": [20, -0.5, 1],
        "{z} = (int){0} / (int){1} - 1 - 1;": [-3, -2, 1],
        "const double t = fabs({0}); {z} = -t * 2 + fmaxf({0}, {1}) / 4;": -2 * abs(a) + np.maximum(a, b) / 4,
        "{z} = ({0} > 0) + ({1} > 0) + 1 / 2;": [1, 1, 2],
        "{z} = 3;": [3, 3, 3],
        "double t = {0}; {{ double t = 1; t += 1; }} {z} = t;": a,
        "double t = {0}, max; {{ t *= 2; max = t; }} {z} = max;": 2 * a,
        "if ({0} < 0) {z} = 1; else if ({1} < 0) {{ int t = 2.5; {z} = t; }} else {z} = 3;": [1, 2, 3],
        "{z} = 5; if ({0} > 0) if ({1} > 0) {z} -= 1; else {z} /= 2;": [5, 2.5, 4],
        "{z} = fmod({0}, {1});": np.fmod(a, b),
        "int i = {0}; if (i != 0) {z} = 14 / i; else {z} = 9;": [-7, 9, 2],
        "int i = {0}; {z} = (i == 0 ? 0 : 9 % i) + (i && 4 / i) + (!i || 8 / i < 0);": [3, 1, 2],
        "{z} = 1; // The next line goes on from this one. \\\n {z} = 2;": [1, 1, 1],
        "{z} = (int){0} % 3 + float({1} > 0) / 2;": [-1.5, 0, 1.5],
        "{z} = copysign(abs({0}), {1}) + lround({0}) / 2;": [1.5, -0.5, 10],
        "{z} = std::max({0}, {1}) + (double(std::min(3, 5)) / static_cast<int>(2.5));": [3.5, 2, 8.5],
    }
    x, y = T.dvectors(2)
    f = compiled([x, y], [T.Elemwise(InC(code))(x, y) for code in cases])
    assert_allclose(f(a, b), list(cases.values()))


def test_c_code_keeps_the_types_that_c_gives_it():
    x, y = T.fvectors(2)
    a, b = np.float32([0.1, 1e-9]), np.float32([100, 1])
    cases = {
        "{z} = {0} > 0.1;": [1, 0],
        "{z} = {0} > 0.1f;": [0, 0],
        "{z} = ({0} + 1.0) - 1.0;": a,
        "{z} = ({0} * 0 + {1}) * 1e300 / 1e299;": 10 * b,
        "{z} = log(exp(1.0 * {1}));": b,
        "{z} = isinf(expf(1.0 * {1}));": [1, 0],
        "{z} = (M_PI - 3.14159265) * 1e9;": [(np.pi - 3.14159265) * 1e9] * 2,
    }
    results = compiled([x, y], [T.Elemwise(InC(code))(x, y) for code in cases])(a, b)
    assert_allclose(results, list(cases.values()), rtol=1e-6)
    wide = T.Elemwise(InC("{z} = 0.1f;"))(np.zeros(1), np.zeros(1))
    assert wide.eval().tolist() == [float(np.float32(0.1))]


@pytest.mark.parametrize(
    "code",
    [
        "{z} = system({0});",
        "if ({0}) {z} = 1;",
        "{z} = {0}++;",
        "{z} = 010;",
        "",
        "{{ double t = 1; }} {z} = t;",
        "{{ double {z} = 1; }}",
        "{z} = {0} % 2;",
        "{z} = fmod({0});",
    ],
)
def test_other_c_code_is_refused(code):
    with pytest.raises(NotImplementedError, match="InC has no impl, and graphc cannot read"):
        T.Elemwise(InC(code))(*T.dvectors(2))


def test_a_scalar_operation_has_its_own_gradient():
    x, y = T.dvector(), T.dscalar()
    squares = T.Elemwise(InPython(scalar.upgrade_to_float))(x)
    results = [*T.grad(T.Elemwise(InC("{z} = {0};"))(x, y).sum(), [x, y]), squares, T.grad(squares.sum(), x)]
    assert [r.tolist() for r in theano.function([x, y], results)([-1, 3], 0)] == [[1, 1], 4, [0, 9], [0, 6]]


def test_a_composite_of_scalars_applies_to_tensors():
    a, b = scalar.float64(), scalar.float64()
    both = T.Elemwise(scalar.Composite([a, b], [scalar.cast(a * b + 0.5, "int32"), scalar.sqr(a)]))
    results = theano.function([], both(np.array([1.0, 2]), np.array([[3.0], [4]])))()
    assert [x.tolist() for x in results] == [[[3, 6], [4, 8]], [[1, 4], [1, 4]]]
