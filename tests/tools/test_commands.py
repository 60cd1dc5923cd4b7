"""`graphc run`, compared with plain `python`."""

import os
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, input="typed", capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
def run(tmp_path):
    def run(script, *options, **environment):
        (tmp_path / "train.py").write_text(textwrap.dedent(script))
        return python("-m", "graphc", "run", *options, "train.py", cwd=tmp_path, **environment)

    return run


SHOW = "import sys; print(sys.argv, sys.path, __name__, __file__, __package__, input())\n"


@pytest.mark.parametrize("program", [["models/train.py"], ["-m", "models.train"]])
@pytest.mark.parametrize("ending", ["", "sys.exit(3)", "1 / 0", "raise KeyboardInterrupt", "def"])
def test_a_program_runs_as_under_python(tmp_path, program, ending):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "train.py").write_text(SHOW + ending)
    arguments = [*program, "--device", "x y", "-h", "--", "-m", "$HOME"]
    expected = python(*arguments, cwd=tmp_path)
    assert "typed" in expected[1] or "SyntaxError" in expected[2]
    assert python("-m", "graphc", "run", *arguments, cwd=tmp_path) == expected


def test_a_missing_program_is_named(tmp_path):
    status, _, error = python("-m", "graphc", "run", "absent.py", cwd=tmp_path)
    assert status == 2 and "absent.py" in error and "Traceback" not in error
    status, _, error = python("-m", "graphc", "run", "-m", cwd=tmp_path)
    assert status == 2 and "name a script" in error


def test_the_alias_and_the_options_reach_children(run):
    script = """
        import multiprocessing

        def look():
            import theano.tensor, graphc
            return theano.tensor is graphc.tensor, theano.config.device, theano.config.floatX

        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(*pool.apply(look))
            print(*look())
    """
    assert run(script, "--device", "cuda-sim", "--floatX=float32") == (0, "True cuda-sim float32\n" * 4, "")


def test_a_program_can_set_its_environment_before_importing_theano(run):
    script = """
        import os, sys
        print("numpy" in sys.modules)
        os.environ["THEANO_FLAGS"] = "floatX=float32"
        from theano.tensor import matrix
        print(matrix().dtype)
    """
    assert run(script, GRAPHC_FLAGS="", HOME="/nonexistent") == (0, "False\nfloat32\n", "")


def test_it_outranks_an_installed_theano_and_keeps_the_users_sitecustomize(run, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "theano.py").write_text("raise SystemExit('the real one')")
    (tmp_path / "site" / "sitecustomize.py").write_text("mark = 'mine'")
    script = "import theano, sitecustomize; print(theano.function.__module__, sitecustomize.mark)"
    assert run(script, PYTHONPATH=f"{tmp_path / 'site'}:{ROOT}") == (0, "graphc.compat mine\n", "")


def test_it_runs_from_a_checkout_that_is_not_installed(tmp_path):
    (tmp_path / "train.py").write_text("import theano, graphc; print(graphc.__file__)")
    _, printed, _ = python("-m", "graphc", "run", tmp_path / "train.py", cwd=ROOT, PYTHONPATH="")
    assert Path(printed.strip()).samefile(ROOT / "graphc" / "__init__.py")


def test_another_environments_python_keeps_its_own_theano(run, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    (tmp_path / "theano.py").write_text("print('the real one')")
    script = "import subprocess; subprocess.run(['other/bin/python', '-c', 'import theano'])"
    assert run(script) == (0, "the real one\n", "")


@pytest.mark.parametrize(
    ("options", "flags", "start"),
    [
        (["--device", "tpu"], "", "--device: device='tpu' is not valid"),
        (["--device", "cpu,cxx=other"], "", "--device: "),
        (["--floatX", "float128"], "", "--floatX: floatX='float128'"),
        ([], "floatX=float31", "GRAPHC_FLAGS: floatX='float31' is not valid"),
        ([], "cxx='cc", "GRAPHC_FLAGS: a quote is never closed"),
    ],
)
def test_a_bad_setting_is_one_paragraph(run, options, flags, start):
    status, printed, error = run("print('started')", *options, GRAPHC_FLAGS=flags)
    assert (status, printed, len(error.splitlines())) == (1, "", 2)
    assert error.startswith(start) and "\nFix: " in error


def test_an_option_overrides_a_bad_flag_and_a_misspelt_key_warns_once(run):
    script = "import theano; print(theano.config.device)"
    status, printed, error = run(script, "--device=cpu", GRAPHC_FLAGS="device=tpu,flaotX=float32")
    assert (status, printed, error.count("'flaotX' is not a setting")) == (0, "cpu\n", 1)


def test_a_bad_setting_raises_at_every_use_but_not_at_import(tmp_path):
    program = """
        import graphc
        for use in ("graphc.config.device", "graphc.config.threads = 1", "graphc.tensor.matrix()"):
            try:
                exec(use)
            except ValueError as error:
                print("float31" in str(error))
    """
    done = python("-c", textwrap.dedent(program), cwd=tmp_path, GRAPHC_FLAGS="floatX=float31")
    assert done == (0, "True\n" * 3, "")
