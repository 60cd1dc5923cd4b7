"""The benchmark's workloads, each written once against the small `Ops` interface of peers/."""

from .data import Data, Table, Workload
from .expressions import EXPRESSIONS
from .models import LARGE, MODELS
from .others import OTHERS
from .training import TRAINING

GROUPS = {
    "expressions": EXPRESSIONS,
    "training": TRAINING,
    "models": MODELS,
    "others": OTHERS,
    "large": LARGE,
}
ALL = {name: make for group in GROUPS.values() for name, make in group.items()}

__all__ = ["Data", "Table", "Workload", "EXPRESSIONS", "TRAINING", "MODELS", "LARGE", "GROUPS", "ALL"]
