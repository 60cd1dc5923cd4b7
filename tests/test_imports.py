"""Importing graphc brings in nothing optional. `make lint` holds the layers."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = {"graphc": "graphc", "codegen": "graphc.codegen", "runtime": "graphc.runtime"}


def nodes_run_on_import(tree):
    pending = [tree]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            pending.extend(node.orelse)
        elif not isinstance(node, ast.FunctionDef):
            pending.extend(ast.iter_child_nodes(node))


def imports(folder):
    """The place and the absolute dotted name of everything imported under a folder."""
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    for path in paths:
        top, *inner = path.parent.relative_to(ROOT).parts
        package = ".".join([PACKAGES[top], *inner])
        for node in nodes_run_on_import(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = ""
                if isinstance(node, ast.ImportFrom):
                    prefix = resolve_name("." * node.level + (node.module or ""), package) + "."
                for alias in node.names:
                    yield f"{path.relative_to(ROOT)}:{node.lineno}", prefix + alias.name


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("folder", PACKAGES)
def test_modules_load_with_the_required_dependencies_alone(folder):
    allowed = ["graphc", "numpy", "networkx", *sys.stdlib_module_names]
    found = [(place, name) for place, name in imports(folder) if not place.startswith("graphc/pytensor/")]
    assert [(place, name) for place, name in found if not within(name, *allowed)] == []


def test_importing_graphc_loads_only_the_required_dependencies():
    program = (
        "import sys, numpy, numpy.random, networkx; before = set(sys.modules); import graphc, graphc.tensor; "
        "print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    packages = {name.partition(".")[0] for name in loaded if not name.startswith("_")}
    assert packages - sys.stdlib_module_names - {"numpy", "networkx"} == {"graphc"}
