"""Train GRU4Rec on made-up sessions, and evaluate it.

Two of its operations exist only in CUDA. graphc refuses them by name, so this uses GRU4Rec's own switch for
their plain forms.
"""

import functools

import evaluation
import gpu_ops
import gru4rec
import numpy as np
import pandas as pd
import theano.tensor as T

try:
    gpu_ops.gpu_diag(T.matrix())
except NotImplementedError as error:
    assert "GpuExtractDiag2D" in str(error)
else:
    raise AssertionError("an operation that has only a CUDA kernel was accepted")
for name in ("gpu_diag", "gpu_searchsorted"):
    setattr(gru4rec, name, functools.partial(getattr(gpu_ops, name), disable_custom_op=True))

rows = [(session, f"item{(session + k) % 12}", 10 * session + k) for session in range(24) for k in range(4)]
data = pd.DataFrame(rows, columns=["SessionId", "ItemId", "Time"])
sizes = {"layers": [8], "batch_size": 8, "n_sample": 4, "n_epochs": 3}
model = gru4rec.GRU4Rec(loss="bpr-max", final_act="elu-1", momentum=0.1, dropout_p_hidden=0.1, **sizes)
model.fit(data.copy(), sample_store=64, store_type="cpu")
assert not model.error_during_train
recall, _ = evaluation.evaluate_gpu(model, data, cut_off=[3], batch_size=8)
print(f"recall at 3: {recall}")
assert np.all(np.greater(recall, 0.25))
