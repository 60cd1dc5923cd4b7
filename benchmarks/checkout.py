"""The checkout that holds these benchmarks. Its graphc is the one measured, even if another is installed."""

from __future__ import annotations

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def use() -> None:
    """Make this process, and those that it starts, import the checkout's graphc."""
    sys.path.insert(0, str(ROOT))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def replace_text(path: Path, text: str) -> None:
    """Write a file so that, whenever the process is killed, it holds the old text or the new."""
    draft = path.with_name(path.name + ".new")
    draft.write_text(text, "utf-8")
    draft.replace(path)
