"""Resumes from a checkpoint if there is one, makes two steps with dropout, and saves. Each rank logs them."""

import os

import numpy as np

import graphc
import graphc.tensor as T
from graphc import distributed

w = graphc.shared(np.zeros(8), "w")
noise = graphc.random.RandomStreams(0).uniform((8,), dtype="float64")
step = graphc.function([], [w, noise], updates={w: w + distributed.mean(T.sqr(noise))})
if os.path.exists("run.safetensors"):
    graphc.load("run.safetensors", step)
np.save(f"log-{distributed.rank()}.npy", [step() for _ in range(2)])
graphc.save("run.safetensors", step)
graphc.load("run.safetensors", step)
