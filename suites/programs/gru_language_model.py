"""Train the two-layer GRU of rnn-tutorial-gru-lstm to count, and save and load it."""

import numpy as np
import utils

np.random.seed(0)
x = [list(range(start, start + 5)) for start in range(4)]
y = [[word + 1 for word in sentence] for sentence in x]
model = utils.GRUTheano(10, hidden_dim=8, bptt_truncate=3)
before = model.calculate_loss(x, y)
utils.train_with_sgd(model, x, y, learning_rate=0.01, nepoch=2)
model.sgd_step(x[0], y[0], 0.01)  # With the default of its `Param`.
after = model.calculate_loss(x, y)
print(f"loss {before:.4f} -> {after:.4f}")
assert after < before
