import numpy as np
import pytest
from backends import assert_same

import graphc.tensor as T
from graphc import clone, shared
from graphc.core.walk import leaves


def test_replacements_are_simultaneous_and_leave_the_original():
    a, b = T.dscalars("a", "b")
    y, values = a - 2 * b, {a: 1, b: 10}
    assert clone(y, {a: b, b: a}).eval(values) == 8
    assert clone(y, [(a, a + 1)]).eval(values) == -18
    assert clone(y, {b: 3}).eval({a: 1}) == -5
    assert y.eval(values) == -19


def test_lists_keep_their_sharing_and_names():
    x, z = T.dvectors("x", "z")
    hidden = T.exp(x)
    hidden.name = "hidden"
    new_hidden, total, same = clone([hidden, hidden.sum(), z], {x: z})
    assert total.owner.inputs[0] is new_hidden and new_hidden.name == "hidden" and same is z


def test_unshared_inputs_are_new_variables_on_the_same_storage():
    x, w = T.dscalar("x"), shared(1.0, "w")
    w.tag.role = "weight"
    new_x, new_w = leaves([y := clone(x * w, share_inputs=False)])
    assert new_x is not x and new_w is not w and (new_x.name, new_w.tag.role) == ("x", "weight")
    new_w.default_update, new_w.tag.role = new_w, "copy"
    assert not hasattr(w, "default_update") and w.tag.role == "weight"
    w.set_value(3)
    assert y.eval({new_x: 2}) == 6


def test_another_type_needs_strict_off():
    x, wide, row = T.fmatrix("x"), T.dmatrix("wide"), T.frow("row")
    y = T.dot(T.inc_subtensor(x[0], 1), T.concatenate([x.T, T.ones_like(x.T)], axis=1)).sum(axis=0) * 2
    with pytest.raises(TypeError, match=r"float32.*float64.*\nFix: use T.cast"):
        clone(y, {x: wide})
    assert_same(clone(y, {x: wide}, strict=False).eval({wide: [[1, 2]]}), np.array([16.0, 10.0]))
    assert clone(x + 1, {x: row}).type == x.type and clone(x + 1, {x: row}, strict=False).type == row.type
    with pytest.raises(TypeError, match="2-d.*1-d"):
        clone(y, {x: T.fvector()}, strict=False)
    with pytest.raises(TypeError, match="sum was built for float32"):
        clone(x.sum(), {x: T.bmatrix()}, strict=False)
