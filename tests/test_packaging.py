import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
INSTALLED_AS = {"graphc": "graphc", "codegen": "graphc/codegen", "runtime": "graphc/runtime"}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """The sources, and a sub-package in each folder that setup.cfg has never heard of."""
    copy = tmp_path_factory.mktemp("sources")
    for folder in INSTALLED_AS:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        (copy / folder / "brand" / "new").mkdir(parents=True)
        for name in ("__init__.py", "new/__init__.py", "new/header.h"):
            (copy / folder / "brand" / name).touch()
    for name in ("setup.cfg", "pyproject.toml"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(copy):
    # `build` makes the wheel from a source archive, so this covers both.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=copy, check=True)
    with zipfile.ZipFile(next(copy.glob("dist/graphc_compiler-*.whl"))) as wheel:
        yield wheel


def test_wheel_holds_every_source_file_and_nothing_else(copy, wheel):
    expected = {
        f"{destination}/{path.relative_to(copy / folder)}"
        for folder, destination in INSTALLED_AS.items()
        for path in (copy / folder).rglob("*")
        if path.is_file()
    }
    assert "graphc/py.typed" in expected
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_only_three_packages_are_required(wheel):
    metadata = message_from_bytes(wheel.read(next(n for n in wheel.namelist() if n.endswith("/METADATA"))))
    required = [line for line in metadata.get_all("Requires-Dist") if "extra ==" not in line]
    assert sorted(line.partition(">")[0] for line in required) == ["networkx", "numpy", "safetensors"]


def test_installed_layout_imports_away_from_the_checkout(wheel, tmp_path):
    wheel.extractall(tmp_path)
    program = "import graphc.codegen, graphc.runtime; print(graphc.runtime.__file__)"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert Path(printed.strip()).samefile(tmp_path / "graphc" / "runtime" / "__init__.py")
