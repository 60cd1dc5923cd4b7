"""Optimisers, which turn a cost into the updates of a training step. `docs/nn.md` describes them."""

from .gradients import clip_by_global_norm, global_norm
from .rules import adam, adamw, sgd
from .schedules import cosine_schedule, linear_schedule

__all__ = ["sgd", "adam", "adamw", "clip_by_global_norm", "global_norm", "cosine_schedule", "linear_schedule"]
