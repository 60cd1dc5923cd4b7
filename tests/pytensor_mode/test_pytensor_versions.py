"""What happens without a PyTensor that graphc works with. These need none."""

import subprocess
import sys


def run(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_graphc_itself_does_not_import_pytensor():
    assert run("import sys, graphc; sys.exit('pytensor' in sys.modules)").returncode == 0


def test_a_missing_or_unsupported_pytensor_is_named():
    program = """
import sys, types
for stand_in in (None, types.SimpleNamespace(__version__="2.31.7")):
    sys.modules["pytensor"] = stand_in
    try:
        import graphc.pytensor
    except ImportError as error:
        print(error)
"""
    said = run(program).stdout
    assert "not installed" in said and "but this is 2.31.7" in said
    assert said.count("pip install 'graphc-compiler[pytensor]'") == 2
