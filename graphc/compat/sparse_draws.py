"""`theano.sparse.sandbox.sp2`: sparse draws, on the host. As in Theano, they use NumPy's global generator."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import Apply, as_variable, blame
from ..extending import Op
from ..sparse import SparseType, as_sparse_variable
from ..sparse.types import type_of


class Poisson(Op):
    """Replaces each stored element by a draw with that mean."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        x = as_sparse_variable(*inputs)
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        [matrix] = inputs
        matrix.data[:] = np.random.poisson(matrix.data)
        matrix.eliminate_zeros()
        output_storage[0][0] = matrix


class Binomial(Op):
    """`Binomial(format, dtype)(n, p, shape)` counts successes in each element of a new matrix."""

    __props__ = ("format", "dtype")

    def __init__(self, format: str, dtype: Any) -> None:
        self.format, self.dtype = format, dtype

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(map(as_variable, inputs)), [SparseType(self.format, self.dtype)()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        n, p, shape = inputs
        output_storage[0][0] = type_of(node.output).converted(np.random.binomial(n, p, tuple(shape)))


class Multinomial(Op):
    """`multinomial(n, p)` shares `n` trials, or `n[row]`, among the stored elements of each row of `p`."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        n, p = as_variable(inputs[0]), as_sparse_variable(inputs[1])
        if type_of(p).format != "csr":
            raise NotImplementedError(
                blame("the probabilities are compressed by columns", "give them as CSR")
            )
        return Apply(self, [n, p], [p.type()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        n, matrix = inputs
        for row, trials in enumerate(np.broadcast_to(n, matrix.shape[:1])):
            if (chances := matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]).size:
                chances[:] = np.random.multinomial(trials, chances)
        output_storage[0][0] = matrix


sparse_poisson, sparse_multinomial = Poisson(), Multinomial()
csr_fbinomial, csr_dbinomial = Binomial("csr", "float32"), Binomial("csr", "float64")
csc_fbinomial, csc_dbinomial = Binomial("csc", "float32"), Binomial("csc", "float64")
