"""docs/api.md lists exactly the public names."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

import graphc
import graphc.tensor as T
from graphc.storage.names import public_modules

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
# Under a heading that names a module, the names are in the last column of the table.
LISTED = {
    module: {
        name for cell in re.findall(r"(?m)^\|.*\|(.*)\|$", body) for name in re.findall(r"`(\w+)`", cell)
    }
    for module, body in re.findall(r"(?ms)^## `([\w.]+)`$(.*?)(?=^## |\Z)", PAGE)
}
RANKS = ["scalar", "vector", "row", "col", "matrix", "tensor3", "tensor4", "tensor5", "tensor6", "tensor7"]
PLURALS = [f"{rank}s".replace("matrixs", "matrices") for rank in RANKS]
PREFIXED = {prefix + name for prefix in "bwilfd" for name in RANKS + PLURALS}


@pytest.mark.parametrize("module", LISTED)
def test_listed_names_exist(module):
    assert [name for name in LISTED[module] if not hasattr(importlib.import_module(module), name)] == []


def test_the_modules_export_what_is_listed():
    assert set(T.__all__) == LISTED["graphc.tensor"] | PREFIXED
    for module in public_modules(graphc):
        if module not in (T, T.signal):
            assert set(module.__all__) == LISTED[module.__name__]
    assert T.grad is graphc.grad


def test_listed_members_of_a_variable_exist():
    section = PAGE.partition("## Variables")[2].partition("\n## ")[0]
    names = re.findall(r"`\.(\w+)`", "".join(line for line in section.splitlines() if line[:1] == "|"))
    assert names and [name for name in names if not hasattr(T.matrix(), name)] == []


def test_every_public_function_class_and_method_of_a_variable_has_a_docstring():
    members = [(name, getattr(module, name)) for module in public_modules(graphc) for name in module.__all__]
    members += [(name, member) for name, member in inspect.getmembers(T.Variable) if name[0] != "_"]
    assert [name for name, member in members if member.__doc__ is None] == []
    assert "numpy.exp" in T.exp.__doc__
