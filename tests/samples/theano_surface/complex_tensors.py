"""Complex tensors, against NumPy."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_allclose

rng = np.random.RandomState(0)


FUNCTIONS = """
    exp sqrt exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh
    arctanh conj angle tril
"""
FORMULAS = """
    z + x; x - z; z * w; z / w; 2 / z; z ** w; -z; abs(z); z.imag; x * 1j; m.dot(z, w.T); m.dot(x, z.T);
    z.sum(0); z.mean(); z[1, ::-1]; m.concatenate([z, x]); m.maximum(z, w); m.minimum(z, x); z * (z < w);
    z * (z >= x); z.reshape((3, 2))
"""
COMPLEX = [*(f"m.{name}(z)" for name in FUNCTIONS.split()), *map(str.strip, FORMULAS.split(";"))]


def complex_values():
    return rng.randn(2, 3) + 1j * rng.randn(2, 3), rng.randn(2, 3) + 1j * rng.randn(2, 3), rng.randn(2, 3)


def test_complex_tensors_give_what_numpy_does():
    symbols, values = {"z": T.zmatrix("z"), "w": T.zmatrix(), "x": T.dmatrix()}, complex_values()
    results = [eval(text, {"m": T, **symbols}) for text in COMPLEX]
    found = theano.function(list(symbols.values()), results)(*values)
    for text, result, got in zip(COMPLEX, results, found, strict=True):
        want = eval(text, {"m": np, **dict(zip(symbols, values, strict=True))})
        assert result.dtype == got.dtype == want.dtype, text
        assert_allclose(got, want, rtol=1e-12, err_msg=text)


@pytest.mark.parametrize("text", COMPLEX)
def test_a_real_cost_has_its_gradient_through_complex_tensors(text):
    z, w, x = complex_values()

    def cost(real, imag):
        whole = T.complex(real, imag)
        return T.real(eval(text, {"m": T, "z": whole, "w": w * whole[::-1], "x": x * real}) * (2 - 3j)).sum()

    T.verify_grad(cost, [z.real, z.imag], n_tests=1, rng=rng)


def test_types_take_their_arguments_by_name():
    assert T.TensorType(dtype="complex64", broadcastable=[False]) == T.cvector
    assert theano.sparse.SparseType("csr", dtype="float32") == theano.sparse.csr_fmatrix


def test_complex_state_compiles_and_pickles():
    state, z = theano.shared(np.complex64([1, 1j])), T.cscalar("z")
    f = theano.function([z], {"root": T.sqrt(state)}, "FAST_RUN", updates={state: state * z / 2})
    f, state = pickle.loads(pickle.dumps((f, state)))
    assert_allclose([f(2j)["root"], f(z=2)["root"]], np.sqrt([[1, 1j], [1j, -1]]), atol=1e-6)
    assert state.get_value().dtype == "complex64" and state.get_value().tolist() == [1j, -1]
    assert theano.function([], z + 1, givens={z: 1j})() == 1 + 1j and z.imag.eval({z: 3j}) == 3
    with pytest.raises(TypeError, match="could lose precision"):
        f(np.array(0.1j))


@pytest.mark.parametrize(
    "text",
    [
        "T.ceil(z)",
        "z % 2",
        "z.sum(dtype='float64')",
        "T.cast(z, 'float64')",
        "T.nnet.softmax(z)",
        "T.max(z)",
        "T.grad(abs(z).sum(), z)",
    ],
)
def test_what_has_no_complex_rule_is_refused(text):
    with pytest.raises(TypeError):
        eval(text, {"T": T, "z": T.zmatrix()})


def test_a_complex_variable_compares_and_updates_as_a_real_one_does():
    x, z = T.dvector(), theano.shared(np.array([1 + 2j]))
    with pytest.raises(TypeError, match="T.neq"):
        x * (z != 0)
    with pytest.raises(TypeError, match="T.neq"):
        z * (z == 0)
    assert z in [x, z] and z not in [x] and {z: 1}[z]
    z.default_update = z * 1j
    assert theano.function([], z, no_default_updates=[z])() == theano.function([], z)() == 1 + 2j
    assert z.get_value() == -2 + 1j


def test_complex_infinities():
    z, w = T.zvector(), T.zvector()
    a, b = np.array([800, 1 + 2j, 3]), np.array([np.inf, complex(1, -np.inf), 2j])
    with np.errstate(all="ignore"):
        assert_allclose(theano.function([z, w], [T.exp(z), z / w])(a, b), [np.exp(a), a / b])
