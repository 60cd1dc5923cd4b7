"""Checkpoints hold all of a run's state, are written atomically, and load wholly or not at all."""

import contextlib
import copy
import errno
import itertools
import json
import os
import pickle
import resource
import runpy
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from backends import assert_same, settings

import graphc
from graphc.core.types import DTYPES
from graphc.errors import CheckpointError

SAMPLES = Path(__file__).parents[1] / "samples"
sample = runpy.run_path(str(SAMPLES / "checkpoint_1.py"))
build, X = sample["build"], sample["X"]


@pytest.fixture(autouse=True)
def interpreted(request):
    if "backend" not in request.fixturenames:
        graphc.config.mode = "FAST_COMPILE"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "un café.safetensors"


def values(variables):
    return {key: variable.get_value().tobytes() for key, variable in variables.items()}


def pair(fill=0.0):
    return {"W": graphc.shared(np.full((2, 3), fill)), "b": graphc.shared(np.full(3, fill))}


def trained(steps):
    step, variables = build()
    for _ in range(steps):
        step(X)
    return step, variables


def test_a_run_goes_back_to_its_checkpoint(backend, path):
    step, variables = trained(2)
    graphc.save(path, step)
    losses, final = [step(X).tobytes() for _ in range(3)], values(variables)
    graphc.load(path, step)
    assert [step(X).tobytes() for _ in range(3)] == losses and values(variables) == final


@pytest.mark.parametrize(
    ("other", "tolerance"), [(settings("cuda-sim"), 1e-5), ({"precision": "float16"}, 1e-2)]
)
def test_a_cpu_checkpoint_continues_under_other_settings_and_back(path, other, tolerance):
    graphc.config.mode = "FAST_RUN"
    step, _ = trained(2)
    graphc.save(path, step)
    expected = [step(X) for _ in range(4)]
    with graphc.config.change_flags(**other):
        moved, _ = build()
        graphc.load(path, moved)
        losses = [moved(X), moved(X)]
        graphc.save(path, moved)
    graphc.load(path, step)
    np.testing.assert_allclose([*losses, step(X), step(X)], expected, rtol=tolerance)


def test_the_sample_of_version_1_opens():
    (step, variables), (_, expected) = build(), trained(3)
    graphc.load(SAMPLES / "checkpoint_1.safetensors", step)
    for key, variable in variables.items():
        assert_same(variable.get_value(), expected[key].get_value(), 1e-5, key)


def test_the_sample_of_version_2_gives_a_plain_run_the_values_of_rank_0():
    state = {"w": graphc.shared(np.zeros(2)), "seen": graphc.shared(0)}
    graphc.load(SAMPLES / "checkpoint_2.safetensors", state)
    assert [x.get_value().tolist() for x in state.values()] == [[1, 2], 10]


def namesakes(name="W"):
    return [graphc.shared(np.full(2, fill), name) for fill in (1.0, 2.0)]


@pytest.mark.parametrize("name", ["W", None])
@pytest.mark.parametrize("wrap", [lambda state: state, lambda state: {"model": state}])
def test_variables_of_one_name_never_load_crosswise(path, name, wrap):
    first, second = namesakes(name)
    f = graphc.function([], second - first)
    for saved, loaded in itertools.product([f, [first, second], [second, first], [second, f]], repeat=2):
        graphc.save(path, wrap(saved))
        agree = len({state is f or state[0] is first for state in (saved, loaded)}) == 1
        with contextlib.nullcontext() if agree else pytest.raises(CheckpointError, match="another order"):
            graphc.load(path, wrap(loaded))
        assert f().tolist() == [1, 1]


def test_keys_or_shapes_settle_which_namesake_is_which(path):
    graphc.save(path, namesakes())
    first, second = namesakes()
    graphc.load(path, {"W#1": second, "W#2": first})
    assert (first.get_value()[0], second.get_value()[0]) == (2, 1)
    graphc.save(path, [graphc.shared(np.ones(2)), graphc.shared(np.ones(3))])
    longer, shorter = graphc.shared(np.zeros(3)), graphc.shared(np.zeros(2))
    graphc.load(path, [shorter, longer])
    assert longer.get_value().all() and shorter.get_value().all()


def test_a_file_that_does_not_give_the_order_of_making_loads_by_number(path):
    tensors, (first, second) = {"W#1": np.zeros(2), "W#2": np.ones(2)}, namesakes()
    safetensors.numpy.save_file(tensors, path)
    graphc.load(path, [second, first])
    assert (first.get_value()[0], second.get_value()[0]) == (1, 0)
    safetensors.numpy.save_file(tensors, path, {"graphc.made": '[["W#1", "W#2"]]'})
    with pytest.raises(CheckpointError, match="'W#2' .* may be the file's 'W#1'"):
        graphc.load(path, [second, first])


def test_only_loading_needs_safetensors(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    graphc.save(path, pair())
    with pytest.raises(ImportError, match="pip install safetensors"):
        graphc.load(path, pair())


@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy, lambda step: pickle.loads(pickle.dumps(step))])
def test_keys_follow_names_and_the_order_of_creation(path, twin):
    step, variables = trained(3)
    graphc.save(path, twin(step))
    assert {k: array.tobytes() for k, array in safetensors.numpy.load_file(path).items()} == values(variables)


def test_every_dtype_and_shape_passes_both_ways_through_safetensors(path):
    arrays = {dtype: np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES}
    arrays |= {"scalar": np.array(np.nan), "empty": np.zeros((0, 2)), 'é "\n': np.array([-0.0])}
    variables = {key: graphc.shared(array) for key, array in arrays.items()}
    variables["strided"] = graphc.shared(np.arange(6.0).reshape(2, 3).T, borrow=True)
    before = values(variables)
    graphc.save(path, variables)
    stored = safetensors.numpy.load_file(path)
    assert {key: array.tobytes() for key, array in stored.items()} == before
    safetensors.numpy.save_file(stored, path.with_name("theirs"))
    for source in (path, path.with_name("theirs")):
        fresh = {key: graphc.shared(np.ones_like(v.get_value())) for key, v in variables.items()}
        graphc.load(source, fresh)
        assert values(fresh) == before


def test_lists_dicts_and_exclusions(path):
    step, variables = build()
    named = [graphc.shared(0, name=name) for name in ("a", "a", "a#1", "__metadata__", None)]
    graphc.save(path, [*named, named[0]])
    assert set(safetensors.numpy.load_file(path)) == {"a#1", "a#2", "a#1#1", "__metadata__#1", "#1"}
    graphc.save(path, {"run": step, "epoch": named[0]}, exclude=[variables["rate"]])
    assert set(safetensors.numpy.load_file(path)) == {
        "epoch",
        *(f"run/{k}" for k in variables if k != "rate"),
    }


@pytest.mark.parametrize("source", ["release 0.1.0", "save", "arrays"])
def test_keys_need_not_be_valid_unicode(path, source):
    def state(scale):
        unnamed = graphc.shared(np.arange(3.0) * scale)
        return {
            "caf\udce9": unnamed,
            "b": [graphc.shared(np.int8(7 * scale), "\ud800")],
            "é": graphc.shared(1.5),
        }

    if source == "save":
        graphc.save(path, state(1))
        assert set(safetensors.numpy.load_file(path)) == {r"caf\udce9", r"b/\ud800", "é"}
    sources = {
        "release 0.1.0": SAMPLES / "checkpoint_1_surrogates.safetensors",
        "arrays": {"caf\udce9": np.arange(3.0), "b/\ud800": np.int8(7), "é": 1.5},
    }
    graphc.load(sources.get(source, path), loaded := state(0))
    assert loaded["caf\udce9"].get_value().tolist() == [0, 1, 2]
    assert loaded["b"][0].get_value() == 7


def test_damage_is_found_beside_keys_that_are_not_valid_unicode(path):
    whole = (SAMPLES / "checkpoint_1_surrogates.safetensors").read_bytes()
    for data, message in (whole[:-1], "is cut short"), (whole[:-1] + b"\0", "do not match their checksum"):
        path.write_bytes(data)
        with pytest.raises(CheckpointError, match=message):
            graphc.load(path)


@pytest.mark.parametrize(
    "state",
    [
        np.zeros(3),
        [1.0],
        {1: graphc.shared(0)},
        {"\udcff": graphc.shared(0), "\\udcff": graphc.shared(0)},
        "W",
        None,
        [],
        graphc.tensor.vector(),
    ],
)
def test_what_is_not_state_is_refused(path, state):
    with pytest.raises((TypeError, ValueError), match=r"(?s)test_checkpoints\.py.*Fix: "):
        graphc.save(path, state)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"b": graphc.shared(np.zeros(4))},
            r"'b' .* is float64 \(4,\), but in the file it is float64 \(3,\)",
        ),
        ({"b": graphc.shared(np.zeros(3, "float32"))}, r"is float32 \(3,\), but in the file it is float64"),
        ({"c": graphc.shared(0.0)}, r"'c' \(made at .*test_checkpoints.py:\d+\).* is not in the file"),
        ({"b": None}, r"'b', float64 \(3,\), is only in the file"),
    ],
)
def test_a_mismatch_says_how_and_loads_nothing(path, change, message):
    graphc.save(path, pair(1.0))
    variables = {key: v for key, v in (pair() | change).items() if v is not None}
    with pytest.raises(CheckpointError, match=message):
        graphc.load(path, variables)
    assert not variables["W"].get_value().any()


def test_any_cut_or_changed_byte_is_reported_and_loads_nothing(path):
    graphc.save(path, pair(1.0))
    whole, variables = path.read_bytes(), pair()
    cases = [(whole[:k], "cut short") for k in range(len(whole))] + [(whole + b"\0", "damaged")]
    for k, byte in enumerate(whole):
        cases += [
            (whole[:k] + bytes([byte ^ bit]) + whole[k + 1 :], "Nothing was loaded") for bit in (2, 128)
        ]
    for content, message in cases:
        path.write_bytes(content)
        with pytest.raises(CheckpointError, match=message):
            graphc.load(path, variables)
    assert values(variables) == values(pair())


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"__metadata__": {"graphc.version": "3"}}, "version 3"),
        ({"W": {"dtype": "C64", "shape": [0], "data_offsets": [0, 0]}}, "'C64', a dtype that graphc lacks"),
        ({"W": {"dtype": "U8", "shape": [2**60], "data_offsets": [0, 2**60]}}, "cut short"),
        ({"W": {"dtype": "U8", "shape": [-1], "data_offsets": [0, -1]}}, "damaged header"),
        ({"W": []}, "damaged header"),
        ({"__metadata__": {"graphc.made": "[1]"}}, "damaged header"),
        ({"__metadata__": {"graphc.ranks": '[[], ["W"]]'}}, "damaged header"),
    ],
)
def test_headers_that_cannot_be_followed(path, header, message):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    with pytest.raises(CheckpointError, match=message):
        graphc.load(path, pair())


def test_a_pickle_is_not_run(path):
    class Trace:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("ran")),)

    path.write_bytes(pickle.dumps(Trace()))
    with pytest.raises(CheckpointError, match="not a safetensors file"):
        graphc.load(path, pair())
    assert not path.with_name("ran").exists()


def test_bad_paths_keep_their_kind_of_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="cannot be read"):
        graphc.load(tmp_path / "missing", pair())
    with pytest.raises(FileNotFoundError, match="cannot be saved"):
        graphc.save(tmp_path / "missing" / "file", pair())
    with pytest.raises(IsADirectoryError, match="not a regular file"):
        graphc.save(tmp_path, pair())


def test_a_link_and_a_mode_survive_a_save(path):
    graphc.save(path, pair())
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    graphc.save(link, pair(1.0))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert safetensors.numpy.load_file(path)["b"].all()


def test_a_full_disk_leaves_the_old_file(path):
    graphc.save(path, pair())
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="earlier file there is unchanged") as caught:
            graphc.save(path, [graphc.shared(np.zeros(10_000))])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_racing_saves_leave_a_whole_file(path):
    def race(fill):
        for _ in range(10):
            graphc.save(path, pair(fill))
            graphc.load(path, loaded := pair())
            assert loaded["W"].get_value().min() == loaded["b"].get_value().max()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, [1.0, 2.0, 3.0, 4.0]))


RUN = """
import os, runpy, signal, sys, zlib
import graphc

sample, path, fatal = runpy.run_path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
step, done = sample["build"]()[0], graphc.shared(0)
if os.path.exists(path):
    graphc.load(path, [step, done])
for number in range(done.get_value() + 1, 9):
    step(sample["X"])
    done.set_value(number)
    if number == fatal:  # After the header is written, and before the values are.
        zlib.crc32 = lambda data: os.kill(os.getpid(), signal.SIGKILL)
    graphc.save(path, [step, done])
    print(number, flush=True)
"""


def test_a_run_killed_during_a_save_ends_where_an_unbroken_one_does(backend, path):
    def run(fatal):
        command = [sys.executable, "-c", RUN, SAMPLES / "checkpoint_1.py", path, str(fatal)]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=SAMPLES.parent.parent)
        return done.returncode, "".join(done.stdout.split())

    assert run(4) == (-signal.SIGKILL, "123")
    assert run(0) == (0, "45678")
    assert list(path.parent.iterdir()) == [path]
    graphc.save(unbroken := path.with_name("unbroken"), [trained(8)[0], graphc.shared(8)])
    assert path.read_bytes() == unbroken.read_bytes()
