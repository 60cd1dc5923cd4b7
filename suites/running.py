"""What the suites share."""

import gzip
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "suites" / "programs"


def graphc_run(
    *arguments: object,
    cwd: Path,
    env: Mapping[str, object] | None = None,
    quiet: bool = False,
    tool: Sequence[str] = ("run",),
) -> int:
    """The exit status of `graphc run`, from this checkout. A PYTHONPATH in `env` goes before the user's."""
    given = {name: str(value) for name, value in (env or {}).items()}
    paths = filter(None, [str(ROOT), given.get("PYTHONPATH"), os.environ.get("PYTHONPATH")])
    given |= {"PYTHONPATH": os.pathsep.join(paths), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "graphc", *tool, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | given, stdout=subprocess.DEVNULL if quiet else None
    ).returncode


def require(folder: Path, file: str, what: str) -> None:
    if not (folder / file).exists():
        sys.exit(f"{folder} has no {file}.\nFix: name {what}.")


def fashion_mnist(folder: Path) -> tuple[np.ndarray, ...]:
    """The training images and labels, and then the test ones, as bytes."""

    def read(file: str, header: int) -> np.ndarray:
        require(folder, file, "a folder that holds the four .gz files of Fashion-MNIST or MNIST")
        return np.frombuffer(gzip.decompress((folder / file).read_bytes()), "uint8", offset=header)

    arrays = []
    for part in ("train", "t10k"):
        arrays.append(read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28))
        arrays.append(read(f"{part}-labels-idx1-ubyte.gz", 8))
    return tuple(arrays)


def summarise(statuses: Mapping[str, int]) -> int:
    """Prints how each part ended, and gives the suite's exit status."""
    for name, status in statuses.items():
        print(f"{name}: {'FAILED' if status else 'passed'}")
    return int(any(statuses.values()))
