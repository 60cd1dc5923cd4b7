import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graphc.core.configuration import Config, ConfigurationError, describe
from graphc.core.configuration.settings import SETTINGS
from graphc.core.configuration.sources import read_entries

pytestmark = pytest.mark.filterwarnings("error")
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def load(**environment):
    return Config(read_entries(environment))


def origin(config, name):
    return next(entry.origin for entry in describe(config) if entry.key == name)


def test_defaults():
    config = load()
    assert (config.floatX, config.device, config.mode) == ("float64", "cpu", "FAST_RUN")
    assert (config.base_compiledir, config.cxx, config.threads) == (None, None, None)
    assert {entry.origin for entry in describe(config)} == {"default"}


def test_each_source_overrides_those_below_it(home):
    def threads(config):
        return config.threads, origin(config, "threads")

    (home / ".theanorc").write_text("[global]\nthreads = 1\nfloatX = float32\n")
    assert threads(load()) == (1, f"{home}/.theanorc:2")
    assert threads(load(THEANO_FLAGS="threads=2")) == (2, "THEANO_FLAGS")
    (home / ".graphcrc").write_text("threads = 3\n")
    assert threads(load(THEANO_FLAGS="threads=2")) == (3, f"{home}/.graphcrc:1")
    config = load(THEANO_FLAGS="threads=2", GRAPHC_FLAGS="threads=4")
    assert threads(config) == (4, "GRAPHC_FLAGS")
    config.threads = 5
    assert threads(config) == (5, f"{__file__}:{sys._getframe().f_lineno - 1}")
    assert config.floatX == "float32"


def test_theanorc_variable_lists_files_of_which_later_ones_win(home):
    (home / ".theanorc").write_text("threads = 9")
    (home / "a").write_text("device = cuda1\nfloatX = float32")
    (home / "b").write_text("device = cuda2")
    config = load(THEANORC=f"{home}/a:~/b:{home}/absent")
    assert (config.device, config.floatX, config.threads) == ("cuda2", "float32", None)


def test_importing_graphc_reads_the_environment():
    program = "from graphc import config; print(config.floatX)"
    environment = os.environ | {"GRAPHC_FLAGS": "floatX=float32"}
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment) == b"float32\n"


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        ("device=gpu", "device", "cuda"),
        ("device=gpu1", "device", "cuda1"),
        ("DEVICE=CUDA0", "device", "cuda0"),
        ("device=cuda:2", "device", "cuda2"),
        ("device=cuda-sim", "device", "cuda-sim"),
        (" device = cuda , Device=auto ,, ", "device", "auto"),
        ("mode=fast_compile", "mode", "FAST_COMPILE"),
        ("mode=Mode", "mode", "FAST_RUN"),
        ("cxx=", "cxx", ""),
        ("cxx='gcc -Wl,-z,now',threads=2", "cxx", "gcc -Wl,-z,now"),
        ("threads=2,threads=None", "threads", None),
        ("base_compiledir=/data/é 100%#1", "base_compiledir", "/data/é 100%#1"),
    ],
)
def test_flags(flags, name, value):
    assert getattr(load(GRAPHC_FLAGS=flags), name) == value


def test_paths_expand_home(home):
    config = load(GRAPHC_FLAGS="base_compiledir=~/cache,cxx=$HOME/bin/g++ -O1")
    assert (config.base_compiledir, config.cxx) == (f"{home}/cache", f"{home}/bin/g++ -O1")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("compute_test_value=pdb", "'pdb' is not supported.\nFix: set compute_test_value to off, ignore"),
        ("memory_budget=lots", "is not valid.\nFix: set memory_budget to a size such as 512MB"),
        ("floatX=32", "floatX='32' is not valid"),
        ("device=opencl0", "is not valid"),
        ("device=cdua", "Fix: set device to cpu, cuda"),
        ("device=", "device='' is not valid"),
        ("mode=DebugMode", "is not supported"),
        ("threads=0", "threads='0' is not valid"),
        ("cast_policy=numpy+floatX", "Fix: remove it, or set cast_policy to custom"),
        ("cxx='gcc", "a quote is never closed"),
        ("openmp=True device=cuda", "runs on into device"),
    ],
)
def test_bad_flag_names_the_variable_and_the_fix(flags, message):
    with pytest.raises(ConfigurationError, match=rf"(?s)^THEANO_FLAGS: .*{re.escape(message)}"):
        load(THEANO_FLAGS=flags)


def test_overridden_value_is_not_checked():
    assert load(THEANO_FLAGS="floatX=float8", GRAPHC_FLAGS="floatx=float32").floatX == "float32"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("flaotX=float32", "if you meant floatX"),
        ("devcie=cuda", "if you meant device"),
        ("zzz=1", "use one of floatX, device"),
        ("cuda", "'cuda' has no value"),
        ("compute_test_value_opt=raise", "do not compute test values"),
        ("profile_memory=True", "`graphc.explain` that shows"),
    ],
)
def test_ineffective_flag_warns(flags, message):
    with pytest.warns(UserWarning, match=rf"(?s)^GRAPHC_FLAGS: .*{message}"):
        config = load(GRAPHC_FLAGS=flags)
    assert describe(config) == describe(Config())
    assert config.compute_test_value_opt == "off"


CLEAN = "[global]\nfloatX = float32\ndevice = cuda1\n"
TYPED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "upper case": CLEAN.upper(),
    "no section": "floatX=float32\ndevice: cuda1",
    "spaces": " [ global ] \n\n  floatX\t=\xa0float32  \n\tdevice=cuda1",
    "quotes": "[global]\nfloatX = 'float32' # it's faster\ndevice = \"cuda1\"",
    "comments": "# top\n[global] ; all\nfloatX = float32 # 100%\n;device = cpu\ndevice = cuda1 ; second",
    "Latin-1 comment": "# caf\udce9\n" + CLEAN,
    "text after a section": CLEAN + "[mode]=FAST_RUN\n[ mode ] = fast_run # copied\n",
    "Python 2's division": CLEAN + "int_division = raise\n",
    "section in the key": CLEAN + "blas__ldflags = -lblas\n[nvcc]\nnvcc.flags = -O3\n[ctc]\nroot = /opt\n",
    "repeats": "[global]\ndevice = cpu\n" + CLEAN,
    "obsolete": CLEAN + "openmp = True\n[nvcc]\nflags = -O3\n  -arch=sm_52\n[dnn.conv]\nalgo_bwd = x%\n",
}


@pytest.mark.parametrize("name", [".graphcrc", ".theanorc"])
@pytest.mark.parametrize("form", TYPED)
def test_files_as_people_type_them(home, name, form):
    (home / name).write_bytes(TYPED[form].encode(errors="surrogateescape"))
    config = load()
    assert (config.floatX, config.device) == ("float32", "cuda1")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (b"[global]\n\nfloatX = float31\n", 3),
        (b"[global]\nfloatX float32\n", 2),
        (b"[global\nfloatX = float32\n", 1),
        (b"floatX = float32, device = cuda\n", 1),
        (CLEAN.encode("utf-16"), 1),
    ],
)
def test_bad_file_names_the_line(home, content, line):
    (home / ".graphcrc").write_bytes(content)
    with pytest.raises(ConfigurationError, match=rf"\.graphcrc:{line}: .*\nFix: "):
        load()


@pytest.mark.parametrize("section", ["nvcc", "gloabl"])
def test_setting_in_the_wrong_section_warns(home, section):
    (home / ".theanorc").write_text(f"[{section}]\ndevice = cuda\n")
    with pytest.warns(UserWarning, match=r"(?s)\.theanorc:2: .*under \[global\]"):
        assert load().device == "cpu"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("[global] device=cuda", "'device=cuda' follows [global], and is ignored"),
        ("[device]=cuda", "'=cuda' follows [device], and is ignored"),
        ("export device=cuda", "write it as device"),
    ],
)
def test_a_line_that_theano_passes_over_warns(home, line, message):
    (home / ".theanorc").write_text(f"[global]\nfloatX = float32\n{line}\n")
    with pytest.warns(UserWarning, match=rf"(?s)\.theanorc:3: .*{re.escape(message)}"):
        config = load()
    assert (config.floatX, config.device) == ("float32", "cpu")


@pytest.mark.parametrize(
    ("written", "folder"),
    [
        ("%(TMPDIR)s/%(user)s/%(PID)s", f"/scratch/ann/{os.getpid()}"),
        ("%(root)s/built", "/opt/ann/built"),
        ("/100%/%(other)s", "/100%/%(other)s"),
    ],
    ids=["variables", "an earlier key", "neither"],
)
def test_placeholders_in_a_file_are_filled_in(home, written, folder):
    (home / ".theanorc").write_text(f"[cuda]\nroot = /opt/%(USER)s\n[global]\nbase_compiledir = {written}")
    assert load(USER="ann", TMPDIR="/scratch").base_compiledir == folder


def test_unreadable_file_is_an_error(home):
    (home / ".graphcrc").mkdir()
    with pytest.raises(ConfigurationError, match="cannot be read"):
        load()


def test_obsolete_keys_are_quiet():
    config = load(THEANO_FLAGS="lib.cnmem=0.8,blas.ldflags=-L/opt -lblas,optimizer=None,profile=0")
    config.dnn.conv.algo_fwd = "time_once"
    config.exception_verbosity = "high"
    config.compute_test_value = "off"
    assert (config.dnn.conv.algo_fwd, config.exception_verbosity) == ("time_once", "high")
    assert config.blas.ldflags == "-L/opt -lblas"


def test_assignment_is_checked_and_ignores_case():
    config = Config()
    config.floatx = np.dtype("float32")
    with pytest.raises(ConfigurationError, match=r"test_configuration.py:\d+: floatX='int8'"):
        config.floatX = "int8"
    with pytest.warns(UserWarning, match="if you meant floatX") as caught:
        config.flotX = "float64"
    assert caught[0].filename == __file__
    assert config.floatX == config.FLOATX == "float32"


def test_reading_an_unknown_key_is_an_attribute_error():
    with pytest.raises(AttributeError, match="if you meant device"):
        _ = Config().devise


def test_change_flags_restores_values_and_origins():
    config = Config()
    with pytest.raises(KeyError), config.change_flags(floatX="float32", openmp=True):
        assert (config.floatX, config.openmp) == ("float32", True)
        raise KeyError
    assert describe(config) == describe(Config())
    assert config.openmp is False


def test_change_flags_takes_back_a_key_that_had_no_value():
    config = Config()
    with config.change_flags(NanGuardMode__nan_is_error=False):
        assert config.NanGuardMode.nan_is_error is False
    assert not hasattr(config.NanGuardMode, "nan_is_error")


def test_change_flags_keeps_other_assignments():
    config = Config()
    with config.change_flags(floatX="float32"):
        config.device = "cuda"
    assert (config.floatX, config.device) == ("float64", "cuda")


def test_every_setting_is_typed_and_documented():
    manual = (ROOT / "docs" / "configuration.md").read_text()
    for setting in SETTINGS:
        assert setting.name in Config.__annotations__
        assert f"| `{setting.name}` |" in manual


@pytest.mark.parametrize(
    ("text", "size"), [("4096", 4096), ("2k", 2048), ("512MB", 2**29), ("1.5 GiB", 3 * 2**29), ("None", None)]
)
def test_sizes_are_read_with_their_units(text, size):
    assert load(GRAPHC_FLAGS=f"memory_budget='{text}'").memory_budget == size
