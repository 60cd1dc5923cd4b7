"""What users name stays text. The cache's privacy is in `test_cache_faults.py`."""

import json
from xml.etree import ElementTree

import backends
import numpy as np
import pytest
from needs import require_programs

import graphc
import graphc.tensor as T
from graphc.runtime.plan import launches_in

ODD = 'MARK */ "; <b>&{x} $(y) `z` %s é \\'
MODEL = """
x, i, w = T.dmatrix(ODD), T.lvector(ODD + "i"), graphc.shared(np.ones((3, 3)), ODD + "w")
rows, _ = graphc.scan(lambda row, h: T.tanh(h.dot(w) + row), x[i], T.zeros(3), name=ODD)
rows.name = ODD
f = graphc.function([x, i], rows, updates={w: w - T.grad(rows.sum(), w)}, name=ODD, profile=profile)
"""


def called_model(profile=False):
    """From a file whose name is as odd as those of its variables."""
    names = {"graphc": graphc, "T": T, "np": np, "ODD": ODD, "profile": profile}
    exec(compile(MODEL, f"/{ODD}.py", "exec"), names)
    np.testing.assert_allclose(names["f"](np.ones((2, 3)), [1]), np.full((1, 3), np.tanh(1)))
    return names["f"]


@pytest.mark.parametrize("backend", backends.compiled(), indirect=True)
def test_generated_source_holds_no_name_or_path(backend):
    plans = [plan for stage in called_model().program.stages for plan in stage.plans]
    sources = [launch.source for plan in plans for launch in launches_in(plan.steps)]
    assert sources and not any("MARK" in "".join([source.text, *source.helpers]) for source in sources)


def test_a_trace_keeps_them_as_text(tmp_path):
    profile = called_model(profile=True).profile
    profile.summary()
    profile.write_trace(tmp_path / "trace é.json")
    assert json.dumps(ODD)[1:-1] in json.dumps(json.loads((tmp_path / "trace é.json").read_bytes()))


def test_a_picture_keeps_them_as_text(tmp_path):
    require_programs("dot")
    path = tmp_path / "a $(b) `c`; é.svg"
    graphc.printing.pydotprint(called_model(), path)
    assert ODD in [element.text for element in ElementTree.parse(path).findall(".//{*}text")]
    assert list(tmp_path.iterdir()) == [path]
