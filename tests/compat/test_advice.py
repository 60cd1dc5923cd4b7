"""What `graphc run` says of Python 2's programs and pickles."""

import pickle
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from graphc.compat.advice import advice_for

ROOT = Path(__file__).parents[2]


def advice_after(action):
    with pytest.raises(Exception) as raised:
        action()
    return advice_for(raised.value) or ""


@pytest.mark.skipif(not any(map(find_spec, ("lib2to3", "fissix"))), reason="the command would install fissix")
def test_the_printed_command_converts_the_whole_checkout(tmp_path):
    project = tmp_path / "it's mine; really"
    (project / ".git").mkdir(parents=True)
    (project / "code").mkdir()
    (project / "code/model.py").write_text("import cPickle\ndef add((a, b)): return a + b\n")
    (project / "code/train.py").write_text("import model\nfor k in xrange(2): print model.add((k, 1))\n")
    (project / "other.py").write_text("print 1\n")
    command = [sys.executable, "-m", "graphc", "run", project / "code/train.py"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert said.returncode == 1 and "`/` between integers" in said.stderr and "latin1" in said.stderr
    [conversion] = [line for line in said.stderr.splitlines() if "--write" in line]
    subprocess.run(conversion, shell=True, check=True, capture_output=True)
    assert subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.split() == ["1", "2"]
    assert [(project / name).read_text() for name in ("other.py", "other.py.bak")] == [
        "print(1)\n",
        "print 1\n",
    ]


PYTHON_2 = [
    *("print 'a'", "if x: print x, y", "exec 'a'", "raise ValueError, 'a'", "def f(a, (b, c)): pass"),
    *(
        "f = lambda (a, b): a",
        "x = `1`",
        "1 <> 2",
        "x = 10L",
        "x = 0755",
    ),
    *("import cPickle", "xrange(3)", "{}.iteritems()"),
    *("from itertools import izip", "import sys; print >>sys.stderr, 1", "import sys; sys.maxint"),
    *("def f(x,\n  (a, b)): pass", "{}.keys()[0]"),
]


@pytest.mark.parametrize("code", PYTHON_2)
def test_python_2_is_recognised(code):
    assert "written in Python 2" in advice_after(lambda: exec(code, {}))


def test_python_2s_handler_is_recognised_even_where_it_parses(tmp_path):
    (script := tmp_path / "old.py").write_text("try:\n    {}[0]\nexcept KeyError, e:\n    pass\n")
    assert "written in Python 2" in advice_after(lambda: runpy.run_path(str(script)))


@pytest.mark.parametrize(
    "code", ["print(1", "x = = 0.05", "import absent", "absent", "[].iteritems()", "1 / 0", "None % 2"]
)
def test_other_mistakes_get_no_advice(code):
    assert not advice_after(lambda: exec(code, {}))


def test_python_2s_pickles_get_their_encoding():
    assert 'encoding="latin1"' in advice_after(lambda: pickle.loads(b"\x80\x02U\x01\xff."))


def test_a_format_outside_prints_parentheses_is_recognised():
    assert "written in Python 2" in advice_after(lambda: print("%d") % 3)


def test_a_pickle_that_was_opened_as_text_gets_its_mode(tmp_path):
    (tmp_path / "old.pkl").write_bytes(b"\x80\x02U\x01\xff.")
    with open(tmp_path / "old.pkl", encoding="utf-8") as file:
        assert '"rb"' in advice_after(lambda: pickle.load(file))
