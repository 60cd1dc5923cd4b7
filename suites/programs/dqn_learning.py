"""Train the Q-network of deep_q_rl, in its cuDNN form, on one made-up batch of transitions."""

import numpy as np
from deep_q_rl.q_network import DeepQLearner

rng = np.random.RandomState(0)
learner = DeepQLearner(
    24, 24, 3, 2, 0.9, 0.01, 0.95, 0.01, 0, 1.0, 100, 4, "nips_dnn", "deepmind_rmsprop", "sum", rng
)
frames = rng.randint(256, size=(4, 3, 24, 24)).astype("float32")
batch = (
    frames,
    np.int32([[0], [1], [2], [0]]),
    np.float32([[1], [0], [-1], [1]]),
    np.int32([[0], [0], [1], [1]]),
)
losses = [learner.train(*batch).item() for _ in range(8)]
print(losses)
assert losses[-1] < losses[0] and learner.choose_action(frames[0, :2], 0) in range(3)
