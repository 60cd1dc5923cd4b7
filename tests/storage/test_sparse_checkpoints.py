"""A sparse shared variable loads into one of its format, dtype and shape, and into no other."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

import graphc
from graphc.errors import CheckpointError

SAMPLE = Path(__file__).parents[1] / "samples" / "checkpoint_1_sparse.safetensors"
MATRICES = runpy.run_path(str(SAMPLE.with_suffix(".py")))["MATRICES"]
SQUARE = scipy.sparse.csr_matrix(np.triu(np.arange(9.0).reshape(3, 3)))


@pytest.mark.parametrize("fresh", [False, True])
def test_matrices_load_whatever_the_variables_stored(tmp_path, fresh):
    path = tmp_path / "fresh" if fresh else SAMPLE
    if fresh:
        graphc.save(path, {key: graphc.shared(matrix) for key, matrix in MATRICES.items()})
    variables = {key: graphc.shared(type(m)(np.ones(m.shape, m.dtype))) for key, m in MATRICES.items()}
    graphc.load(path, variables)
    for key, matrix in MATRICES.items():
        loaded = variables[key].get_value()
        assert (loaded.format, loaded.dtype, loaded.nnz) == (matrix.format, matrix.dtype, matrix.nnz)
        np.testing.assert_array_equal(loaded.toarray(), matrix.toarray(), strict=True)


@pytest.mark.parametrize(
    ("other", "fault"),
    [
        (SQUARE.tocsc(), "'S/csc/data'.* is not in the file"),
        (SQUARE.astype("float32"), "float32 .* but in the file it is float64"),
        (scipy.sparse.csr_matrix((3, 9)), r"is \(3, 9\), but in the file it is \(3, 3\)"),
        (scipy.sparse.csr_matrix((4, 3)), "'S/csr/indptr'"),
        (SQUARE.toarray(), "'S/csr/data'.* is only in the file"),
    ],
)
def test_another_kind_of_matrix_loads_nothing(tmp_path, other, fault):
    graphc.save(tmp_path / "c", {"step": graphc.shared(5), "S": graphc.shared(SQUARE)})
    step = graphc.shared(0)
    with pytest.raises(CheckpointError, match=fault):
        graphc.load(tmp_path / "c", {"step": step, "S": graphc.shared(other)})
    assert step.get_value() == 0


def test_an_index_out_of_range_is_refused(tmp_path):
    graphc.save(path := tmp_path / "c", state := {"S": graphc.shared(SQUARE)})
    tensors = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(tensors | {"S/csr/indices": tensors["S/csr/indices"] + 2}, path)
    with pytest.raises(CheckpointError, match="not a csr matrix"):
        graphc.load(path, state)


def test_a_key_cannot_take_the_place_of_a_part(tmp_path):
    with pytest.raises(ValueError, match="two variables would have the key 'S/csr/data'"):
        graphc.save(tmp_path / "c", {"S": graphc.shared(SQUARE), "S/csr/data": graphc.shared(1.0)})
