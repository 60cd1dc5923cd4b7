"""Train the attention model of dl4mt-tutorial to reverse made-up sentences, with sampling and validation."""

import pickle
from pathlib import Path

import numpy as np
from nmt import train

rng = np.random.RandomState(0)
sentences = [[f"w{k}" for k in rng.randint(2, 12, rng.randint(2, 7))] for _ in range(24)]
Path("source").write_text("".join(" ".join(words) + "\n" for words in sentences))
Path("target").write_text("".join(" ".join(words[::-1]) + "\n" for words in sentences))
Path("words.pkl").write_bytes(pickle.dumps({"eos": 0, "UNK": 1, **{f"w{k}": k for k in range(2, 12)}}))
sizes = {"dim_word": 8, "dim": 8, "n_words_src": 12, "n_words": 12, "batch_size": 4, "valid_batch_size": 8}
files = {"datasets": ["source", "target"], "valid_datasets": ["source", "target"]}
every = {"dispFreq": 1, "sampleFreq": 3, "validFreq": 3, "saveFreq": 3, "finish_after": 6}
options = {"optimizer": "adadelta", "clip_c": 1.0, "use_dropout": True, "dictionaries": ["words.pkl"] * 2}
assert 0 < train(**sizes, **files, **every, **options) < 30
