"""The cases of `published.py`. Each `with_` module has `prepare`, which gives a step and values to compare.

The values are an inference's outputs, the losses of the first training steps, or the logits of the first
generated token followed by all the tokens.
"""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

MODELS = {
    "gpt": "distilbert/distilgpt2",
    "resnet": "timm/resnet18.a1_in1k",
    "encoder": "sentence-transformers/all-MiniLM-L6-v2",
}
PROMPT = [464, 1266, 835, 284, 2193]  # "The best way to learn"
TOKENS, RATE, CHECKED_STEPS = 64, 1e-5, 3


class Case(NamedTuple):
    title: str
    model: str
    task: Literal["generate", "train", "infer"]
    shape: tuple[int, ...] = ()

    def inputs(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        if self.model == "resnet":
            labels = [rng.integers(1000, size=self.shape[0])] if self.task == "train" else []
            return [rng.standard_normal(self.shape, "float32"), *labels]
        rows, length = self.shape
        tokens = rng.integers(1000, 30_000, (rows, length + (self.task == "train")))
        mask = np.arange(length) < length - np.arange(rows)[:, None]  # Each row is padded a little more.
        return [tokens] if self.model == "gpt" else [tokens, mask.astype("int64")]

    def exported(self, folder: Path) -> Path:
        return folder / f"{self.model}.onnx"


CASES = {
    "gpt-token": Case(f"distilgpt2, a token of {TOKENS}", "gpt", "generate"),
    "gpt-train": Case("distilgpt2, AdamW on 4 x 128 tokens", "gpt", "train", (4, 128)),
    "resnet-train": Case("ResNet-18, AdamW on 16 pictures", "resnet", "train", (16, 3, 224, 224)),
    "gpt-one": Case("distilgpt2, 16 tokens", "gpt", "infer", (1, 16)),
    "gpt-batch": Case("distilgpt2, 4 x 128 tokens", "gpt", "infer", (4, 128)),
    "resnet-one": Case("ResNet-18, 1 picture", "resnet", "infer", (1, 3, 224, 224)),
    "resnet-batch": Case("ResNet-18, 16 pictures", "resnet", "infer", (16, 3, 224, 224)),
    "encoder-one": Case("MiniLM, 16 tokens", "encoder", "infer", (1, 16)),
    "encoder-batch": Case("MiniLM, 16 x 128 tokens", "encoder", "infer", (16, 128)),
}


def sampled(output: np.ndarray) -> np.ndarray:
    """Keep about a million elements at most."""
    return np.array(output.ravel()[:: output.size // 1_000_000 + 1])
