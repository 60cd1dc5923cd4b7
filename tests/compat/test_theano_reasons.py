"""No reason of Theano's suite can hide a wrong number."""

import pytest

from suites.theano import verdict


def failure(line, error):
    return {"status": "failed", "lines": [line], "error": error}


@pytest.mark.parametrize(
    "test", ["CeilTester.test_good", "AddInplaceTester.test_good", "test_printing.py::f"]
)
def test_a_name_alone_explains_nothing(test):
    assert verdict(test, failure("assert f(x) == 3", "AssertionError: ")) == "unexplained"


def test_a_comparison_of_values_is_explained_only_for_a_named_test():
    line = "assert np.allclose(f(y.owner.inputs[0]), 1)"
    assert verdict("test_any", failure(line, "AssertionError: ")) == "unexplained"
    assert "optimiser" in verdict("test_any", failure("y.owner.inputs[3]", "IndexError: "))
