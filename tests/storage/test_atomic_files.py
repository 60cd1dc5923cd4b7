"""Writers of one path never wait for each other, and never leave a file that is not whole."""

import errno
import fcntl
import os
import signal
import zlib

import numpy as np
import pytest
import safetensors.numpy
from processes import run_script

import graphc
from graphc.storage.atomic import replacing


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run (1).safetensors"


@pytest.fixture(params=["locks", "no locks"])
def either_file_system(request, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if request.param == "no locks":
        monkeypatch.setattr(fcntl, "flock", refuse)


def contents(path):
    assert list(path.parent.iterdir()) == [path]
    return path.read_bytes()


@pytest.mark.usefixtures("either_file_system")
@pytest.mark.parametrize("last_to_end", [0, 1])
def test_the_writer_that_began_later_wins(path, last_to_end):
    writers = [replacing(path), replacing(path)]
    for writer, text in zip(writers, [b"earlier", b"later"], strict=True):
        writer.__enter__().write(text)
    for writer in writers[1 - last_to_end], writers[last_to_end]:
        writer.__exit__(None, None, None)
    assert contents(path) == b"later"


@pytest.mark.usefixtures("either_file_system")
def test_a_later_writer_that_fails_takes_nothing_from_an_earlier_one(path):
    with replacing(path) as file:
        file.write(b"earlier")
        with pytest.raises(KeyboardInterrupt), replacing(path):
            raise KeyboardInterrupt
    assert contents(path) == b"earlier"


def test_a_draft_that_someone_deletes_is_an_error(path):
    path.write_bytes(b"old")
    with pytest.raises(FileNotFoundError), replacing(path) as file:
        os.unlink(file.name)
    assert contents(path) == b"old"


def test_the_draft_of_a_killed_writer_makes_room_first(path):
    (leftover := path.with_name(f".{path.name}.0123abcd.part")).touch(0o400)
    with replacing(path):
        assert not leftover.exists()


def test_a_write_protected_file_stays(path, monkeypatch):
    path.write_bytes(b"old")
    path.chmod(0o444)
    if os.geteuid() == 0:  # Root may write anything.
        monkeypatch.setattr(os, "access", lambda *_, **__: False)
    with pytest.raises(PermissionError, match="write-protected"):
        graphc.save(path, graphc.shared(1.0))
    assert contents(path) == b"old"


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_group(path):
    before = os.umask(0o027)
    try:
        graphc.save(path, graphc.shared(1.0))
    finally:
        os.umask(before)
    group = 1234 if os.geteuid() == 0 else max(os.getgroups(), default=os.getegid())
    os.chown(path, -1, group)
    graphc.save(path, graphc.shared(1.0))
    assert (path.stat().st_mode & 0o777, path.stat().st_gid) == (0o640, group)


def test_links_that_dangle_or_loop(path):
    (link := path.with_name("latest")).symlink_to(path.name)
    graphc.save(link, graphc.shared(1.0))
    assert link.is_symlink() and path.is_file()
    (loop := path.with_name("loop")).symlink_to("loop")
    with pytest.raises(OSError, match="cannot be saved"):
        graphc.save(loop, graphc.shared(1.0))


@pytest.mark.parametrize("action", [graphc.save, graphc.load])
def test_a_handler_saves_during_a_save_or_a_load(path, monkeypatch, action):
    state, crc32 = {key: graphc.shared(np.zeros(2)) for key in "ab"}, zlib.crc32
    graphc.save(path, state)

    def signalling(data):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGUSR1)
        return crc32(data)

    def handler(*_):
        for x in state.values():
            x.set_value(np.ones(2))
        graphc.save(path, state)

    monkeypatch.setattr(zlib, "crc32", signalling)
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        action(path, state)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert [x.tolist() for x in safetensors.numpy.load(contents(path)).values()] == [[1, 1]] * 2
    assert {x.get_value()[0] for x in state.values()} == {action is graphc.save}


def test_processes_save_to_one_path(tmp_path):
    script = """
        first, second = os.fork(), os.fork()
        state = [graphc.shared(np.zeros(50_000)) for _ in range(2)]
        for _ in range(25):
            for x in state:
                x.set_value(np.full(50_000, float(os.getpid())))
            graphc.save("run", state)
            graphc.load("run", state)
            assert np.ptp([x.get_value() for x in state]) == 0
        for child in [second] * bool(second) + [first] * bool(first and second):
            assert os.waitpid(child, 0)[1] == 0
    """
    run_script(script, tmp_path, cwd=tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["run", "script.py"]
