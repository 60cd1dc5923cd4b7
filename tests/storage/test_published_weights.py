"""Loading files that other programs wrote, whole or in part."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import graphc
from graphc.errors import CheckpointError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def zeros(shape, dtype="float32"):
    return graphc.shared(np.zeros(shape, dtype))


def test_a_file_alone_gives_arrays_and_bfloat16_widens_exactly(path):
    values = np.float32([[1, -2.5, np.inf], [2.0**-133, np.nan, -0.0]])
    header = {
        "odd": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
        "w": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [1, 13]},
        "scalar": {"dtype": "BF16", "shape": [], "data_offsets": [13, 15]},
        "empty": {"dtype": "BF16", "shape": [0, 2], "data_offsets": [15, 15]},
    }
    text, bits = json.dumps(header).encode(), (values.view("uint32") >> 16).astype("<u2").tobytes()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"\7" + bits + bits[:2])
    arrays = graphc.load(path)
    assert arrays["w"].tobytes() == values.tobytes() and arrays["w"].flags.writeable
    assert (arrays["odd"].tolist(), arrays["scalar"].tolist(), arrays["empty"].shape) == ([7], 1.0, (0, 2))
    w = zeros((2, 3))
    graphc.load(path, {"w": w}, strict=False)
    np.testing.assert_array_equal(w.get_value(), values)


def test_what_matches_is_loaded_and_the_rest_is_returned(path):
    shapes = {"body": (2, 2), "head": (5,), "extra": (1,)}
    save_file({key: np.ones(shape, "float32") for key, shape in shapes.items()} | {"wide": np.ones(2)}, path)
    state = {"body": zeros((2, 2)), "head": zeros(3), "new": zeros(1), "wide": zeros(2)}
    with pytest.raises(CheckpointError, match="strict=False"):
        graphc.load(path, state)
    assert not state["body"].get_value().any()
    missing, unexpected = graphc.load(path, state, strict=False)
    assert (missing, sorted(unexpected)) == (["head", "new", "wide"], ["extra", "head", "wide"])
    assert [key for key, x in state.items() if x.get_value().any()] == ["body"]
    assert graphc.load(path, {"other": zeros(1)}, strict=False).missing == ["other"]


def test_published_floats_widen_and_those_of_a_checkpoint_only_if_it_is_not_strict(path):
    w = zeros(2, "float64")
    save_file({"w": np.float16([1, 2])}, path)
    graphc.load(path, {"w": w})
    assert (w.get_value().dtype, w.get_value().tolist()) == ("float64", [1, 2])
    graphc.save(path, {"w": zeros(2)})
    with pytest.raises(CheckpointError, match="floatX"):
        graphc.load(path, {"w": w})
    assert graphc.load(path, {"w": w}, strict=False) == ([], [])


def test_a_dict_of_arrays_is_copied_and_may_be_transposed():
    w, array = zeros((3, 2)), np.arange(6, dtype="float32").reshape(2, 3)
    with pytest.raises(CheckpointError, match=r"the dict of arrays does not match"):
        graphc.load({"w": array}, {"w": w})
    graphc.load({"w": array.T}, {"w": w})
    expected, array[:] = array.T.copy(), 0
    assert (w.get_value() == expected).all() and w.get_value(borrow=True).flags.c_contiguous


def test_arguments_in_the_wrong_order_are_refused(path):
    with pytest.raises(TypeError, match="and then the model"):
        graphc.load(graphc.nn.Linear(2, 2), path)
