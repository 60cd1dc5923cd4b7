"""Inputs that are state, and updates."""

import copy
import pickle

import pytest
import theano
import theano.tensor as T

import graphc


def test_inputs_that_are_state():
    x, total = T.dscalars("x", "total")
    add = theano.function([x, theano.In(total, value=10, update=total + x)], total)
    read = theano.function([theano.In(total, value=add.container[total])], total * 2)
    assert [add(1), add(2), add["total"], read()] == [10, 11, 13, 26]
    twin = copy.copy(add)
    add[total] = 0
    assert [add(1), twin(1), pickle.loads(pickle.dumps(add))(1), read()] == [0, 13, 1, 2]
    assert type(theano.function([theano.Param(x, default=2)], x)) is type(graphc.function([], []))


def test_ordered_updates_join():
    w, updates = theano.shared(1.0), theano.OrderedUpdates()
    updates += [(w, w + 1)]
    with pytest.raises(KeyError, match="two updates"):
        {w: w * 2} + updates


def test_inputs_as_tuples():
    s, k = T.dscalar(), T.iscalar()
    assert theano.function([s, (k, 3)], s * k)(2) == theano.function([s, ("n", k, 1)], s * k)(2, n=3) == 6
    count = theano.function([((k, k + 1), 5)], k)
    assert [count(), count()] == [5, 6]
