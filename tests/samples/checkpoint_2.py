"""The program that wrote checkpoint_2.safetensors, on two ranks. Neither may ever change."""

import numpy as np

import graphc
from graphc import distributed

state = {"w": graphc.shared(np.array([1.0, 2.0])), "seen": graphc.shared(10 + distributed.rank())}
graphc.save("checkpoint_2.safetensors", state)
