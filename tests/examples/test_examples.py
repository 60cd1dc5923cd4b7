import gzip
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest
import safetensors.numpy
from needs import require

ROOT = Path(__file__).parents[2]
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
TRAIN_IMAGES = "train-images-idx3-ubyte"

spec = importlib.util.spec_from_file_location("image_data", ROOT / "examples" / "image_data.py")
image_data = importlib.util.module_from_spec(spec)
spec.loader.exec_module(image_data)


def start(example, *arguments, flags=""):
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "GRAPHC_FLAGS": f"{os.environ.get('GRAPHC_FLAGS', '')},{flags}",
    }
    command = [sys.executable, "-u", ROOT / "examples" / f"{example}.py", *arguments]
    return subprocess.Popen(command, env=environment, stdout=PIPE, stderr=PIPE, text=True)


def run(example, *arguments, flags=""):
    process = start(example, *arguments, flags=flags)
    output, errors = process.communicate()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def figures(name, finished):
    assert finished.returncode == 0, finished.stderr
    return [float(number) for number in re.findall(rf"{name} ([\d.]+)", finished.stdout)]


def idx(values):
    header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
    return header + values.astype("uint8").tobytes()


def pixels(count):
    return np.random.default_rng(count).integers(0, 256, (count, 4, 5))


@pytest.fixture
def folder(tmp_path):
    for prefix, count in (("train", 50), ("t10k", 7)):
        (tmp_path / f"{prefix}-images-idx3-ubyte").write_bytes(idx(pixels(count)))
        (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(idx(np.arange(count) % 3))
    return tmp_path


def test_mlp_learns_the_digits():
    assert figures("test accuracy", run("mlp"))[0] >= 95


@pytest.mark.sweep
def test_mlp_learns_fashion_mnist_in_two_epochs():
    require(FASHION_MNIST.exists(), "Fashion-MNIST")
    finished = run("mlp", "--data", FASHION_MNIST, "--epochs=2", "--batch-size=100")
    assert figures("test error", finished)[1] < 18


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
def test_mlp_follows_the_interpreter(folder, device):
    arguments = ["--data", folder, "--epochs=3", "--hidden=16"]  # The last batch is short.
    expected = figures("loss", run("mlp", *arguments, flags="device=cpu,mode=FAST_COMPILE"))
    assert len(expected) == 3
    assert figures("loss", run("mlp", *arguments, flags=f"device={device}")) == pytest.approx(
        expected, rel=1e-5
    )


def test_mlp_killed_and_resumed_ends_where_an_unbroken_run_does_and_logs_each_epoch_once(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    checkpoint, logs = folder / "un café", folder / "logs é"
    arguments = ["--data", folder, "--hidden=16", "--resume"]
    with start("mlp", *arguments, checkpoint, "--tensorboard", logs, "--epochs=1000000") as process:
        lines = [process.stdout.readline() for _ in range(3)]
        process.kill()
    assert lines[2].startswith("epoch  3")
    epochs = int(safetensors.numpy.load_file(checkpoint)["epochs"]) + 2
    resumed = run("mlp", *arguments, checkpoint, "--tensorboard", logs, f"--epochs={epochs}")
    losses = figures("loss", run("mlp", *arguments, folder / "unbroken", f"--epochs={epochs}"))
    assert figures("loss", resumed) == losses[-2:]
    assert checkpoint.read_bytes() == (folder / "unbroken").read_bytes()
    logged = EventAccumulator(str(logs)).Reload().Scalars("loss")
    assert [event.step for event in logged] == list(range(1, epochs + 1))
    assert [event.value for event in logged] == pytest.approx(losses, abs=1e-5)

    other = run("mlp", "--data", folder, "--hidden=8", "--resume", checkpoint)
    assert other.returncode == 1 and "in the file it is float32 (20, 16)" in other.stderr
    assert "Traceback" not in other.stderr


def test_mlp_reports_missing_data_without_a_traceback(tmp_path):
    finished = run("mlp", "--data", tmp_path)
    assert finished.returncode == 1
    assert finished.stderr.startswith(f"{tmp_path}: found neither {TRAIN_IMAGES}")


@pytest.mark.parametrize("name", [TRAIN_IMAGES, f"{TRAIN_IMAGES}.gz", "train-images.idx3-ubyte"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_files_are_read_packed_or_not(folder, name, pack):
    (folder / TRAIN_IMAGES).unlink()
    (folder / name).write_bytes(pack(idx(pixels(50))))
    train, test = image_data.load(folder)
    assert train.images.dtype == "float32"
    np.testing.assert_allclose(train.images, pixels(50) / 255, rtol=1e-6)
    assert test.labels.tolist() == [0, 1, 2, 0, 1, 2, 0]


DAMAGED = {
    "not an IDX file": b"<html>Not found</html>",
    "3-dimensional": idx(np.zeros(50)),
    "holds 999 values, not 1000": idx(pixels(50))[:-1],
    "cannot be read": gzip.compress(idx(pixels(50)))[:-20],
    "49 images and 50 labels": idx(pixels(49)),
    r"training images are \(2, 2\)": idx(np.zeros((50, 2, 2))),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_damaged_data_is_named(folder, message):
    (folder / TRAIN_IMAGES).write_bytes(DAMAGED[message])
    with pytest.raises(image_data.DataError, match=rf"{re.escape(str(folder))}.*{message}.*\nFix: "):
        image_data.load(folder)


def test_lenet_learns_the_digits_and_draws(tmp_path):
    finished = run("lenet", "--epochs=4", "--picture", tmp_path / "lenet.png")
    assert figures("test accuracy", finished)[0] >= 90
    assert (tmp_path / "lenet.png").read_bytes().startswith(b"\x89PNG")


def test_lenet_follows_the_interpreter(folder):
    arguments = ["--data", folder, "--epochs=2", "--batch-size=25", "--picture", folder / "lenet.png"]
    expected = figures("loss", run("lenet", *arguments, flags="mode=FAST_COMPILE"))
    assert len(expected) == 2
    assert figures("loss", run("lenet", *arguments)) == pytest.approx(expected, rel=1e-4)


def test_char_lstm_learns_a_text_that_needs_memory(tmp_path):
    line = "the cat, the dog, the café.\n"  # What follows "the " depends on the word before.
    (tmp_path / "text").write_text(line * 300, encoding="utf-8")
    finished = run("char_lstm", "--text", tmp_path / "text", "--hidden=32", "--length=20", "--epochs=15")
    assert figures("loss", finished)[-1] < 0.2
    assert line * 3 in finished.stdout


@pytest.mark.parametrize(
    ("content", "message"), [(b"short", "only 5 characters"), (b"\xff", "cannot be read")]
)
def test_char_lstm_reports_a_bad_text_without_a_traceback(tmp_path, content, message):
    (tmp_path / "text").write_bytes(content)
    finished = run("char_lstm", "--text", tmp_path / "text")
    assert finished.returncode == 1 and re.fullmatch(rf".*{message}.*\nFix: .*\n", finished.stderr)
