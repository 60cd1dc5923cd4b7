"""The code on the first pages that a newcomer reads runs as it is written."""

import re
from pathlib import Path

import numpy as np
import pytest

import graphc

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    def run(page):
        names = {"__name__": "page"}
        for block in re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / page).read_text()):
            exec(compile(block, page, "exec"), names)
        return names

    monkeypatch.chdir(tmp_path)
    graphc.nn.manual_seed(0)
    return run


def test_the_tutorial_trains_saves_and_restores(run_page):
    page = run_page("docs/tutorial.md")
    assert page["accuracy"] > 0.95
    np.testing.assert_array_equal(page["classify"](page["images"]), page["predict"](page["images"]))


def test_the_readme_learns(run_page, capsys):
    run_page("README.md")
    first, *_, last = map(float, capsys.readouterr().out.split())
    assert last < first / 10


def test_the_page_of_layers_runs(run_page):
    graphc.config.mode = "FAST_COMPILE"
    page, words, tags = run_page("docs/nn.md"), [[5, 6, 7, 0]], [[1, 2, 3, -100]]
    assert set(page["model"].parameters().values()) < set(page["updates"])
    assert np.isfinite(page["train"](words, tags)) and page["predict"](words).shape == (1, 4)
