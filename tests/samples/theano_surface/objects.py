"""Variables whose values are lists or other Python objects."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from theano import typed_list

import graphc

from . import compiled


def test_typed_lists():
    items, x = typed_list.TypedListType(T.bvector)(), T.bvector()
    longer = items.append(x).insert(0, x * 2)
    f = compiled([items, x], [longer[::-1], longer[1] + 1, longer.ind(x), typed_list.make_list([items[:1]])])
    backwards, item, place, [[nested]] = f([[1, 2, 3], []], [4])
    assert [part.tolist() for part in backwards] == [[4], [], [1, 2, 3], [8]]
    assert (item.tolist(), place, nested.tolist()) == ([2, 3, 4], 3, [1, 2, 3])
    with pytest.raises(TypeError, match="the list needs"):
        items.append(T.dvector())


class Text(theano.Type):
    def filter(self, data, strict=False, allow_downcast=None):
        return str(data)


TEXT = Text()


class Repeat(theano.Op):
    __props__, itypes, otypes = (), [TEXT, T.lscalar], [TEXT]

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] * int(inputs[1])


def test_values_that_are_python_objects(tmp_path):
    text, count, path = TEXT("text"), T.lscalar("count"), theano.generic()
    twice = Repeat()(Repeat()(text, count), count)
    assert theano.function([text, count], twice, mode="FAST_RUN")(12, 2) == "12" * 4
    assert theano.gof.graph.as_string([], [twice]) == ["Repeat(Repeat(text, count), count)"]
    np.save(file := str(tmp_path / "array.npy"), np.arange(3.0))
    assert compiled([path], T.load(path, "float64", [False]) * 2)(file).tolist() == [0, 2, 4]
    held = theano.shared({"a": 1})
    theano.function([path], updates={held: path})(None)
    assert pickle.loads(pickle.dumps(held)).get_value() is None
    with pytest.raises(TypeError, match="dense tensor"):
        theano.function([text], text * 2)


def test_a_checkpoint_never_holds_a_python_object(tmp_path):
    w, note, path = theano.shared(1.0, "w"), theano.shared({"a": 1}, "note"), tmp_path / "run.safetensors"
    graphc.save(path, [w, note], exclude=[note])
    with pytest.raises(TypeError, match=r"(?s)Python object in 'note'.*exclude"):
        graphc.save(path, [w, note])
    assert graphc.load(path) == {"w": 1}

    other = np.frombuffer(pickle.dumps({"a": 2}), "uint8")
    graphc.save(path, {"w": graphc.shared(2.0), "note": graphc.shared(other)})
    for source, strict in [(path, True), (path, False), (graphc.load(path), False)]:
        with pytest.raises(TypeError, match="could run code"):
            graphc.load(source, [w, note], strict=strict)
    assert (w.get_value(), note.get_value()) == (1, {"a": 1})
    assert typed_list.TypedListType(theano.generic, 1).holds_pickles
