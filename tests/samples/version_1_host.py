"""Wrote version_1_host.pickle, which stays as it is: later releases must open it unchanged."""

import pickle
from pathlib import Path

import graphc
import graphc.tensor as T
from graphc import sparse
from graphc.core.sites import on_behalf_of
from graphc.runtime.plan import Site
from graphc.tensor import nlinalg, slinalg
from graphc.tensor.nnet.neighbours import images2neibs

with on_behalf_of(Site("model.py", 1)):
    x = T.dmatrix("x")
    s = sparse.csr_from_dense(x)
    q, r = nlinalg.qr(x)
    patches = images2neibs(x[None, None], (1, 2), (1, 1), mode="half")
    outputs = {
        "inverse": nlinalg.matrix_inverse(x),
        "pinv": nlinalg.pinv(x),
        "det": nlinalg.det(x),
        "eig": T.sort(nlinalg.eig(x)[0]),
        "eigh": nlinalg.eigh(x)[0],
        "qr": T.dot(q, r),
        "svd": nlinalg.svd(x, compute_uv=False),
        "lstsq": nlinalg.lstsq()(x, x, -1.0)[0],
        "cholesky": slinalg.cholesky(x),
        "solve": slinalg.solve(x, x[0]),
        "expm": slinalg.expm(x),
        "trigamma": T.tri_gamma(x),
        "zeta": T.grad(T.tri_gamma(x).sum(), x),
        "scaled": T.grad(graphc.gradient.grad_scale(x, 3).sum(), x),
        "unchanged": graphc.printing.Print("x")(graphc.gradient.grad_scale(T.specify_shape(x, (2, 2)), 3)),
        "patches": T.grad(T.sqr(patches).sum(), x),
        "shape": T.stack(sparse.primitives.Lengths().make_node(s).outputs),
        "product": sparse.dot(sparse.transpose(s + s), x),
        "stack": sparse.dense_from_sparse(sparse.vstack([s, s[::-1]])),
        "diagonal": sparse.diag(sparse.square_diagonal(x[0])),
        "rebuilt": sparse.dense_from_sparse(sparse.CSR(*sparse.csm_properties(s))),
        "rows scaled": sparse.dense_from_sparse(sparse.row_scale(s, x[0])),
        "squares": sparse.dense_from_sparse(sparse.sqr(s)),
    }
    f = graphc.function([x], outputs, mode=graphc.NanGuardMode(big_is_error=False))
    doubled = graphc.OpFromGraph([x], [2 * x])

Path(__file__).with_suffix(".pickle").write_bytes(pickle.dumps((f, doubled), 4))
