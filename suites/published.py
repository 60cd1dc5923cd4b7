"""Published programs, each of which trains for a few steps on made-up data, in a copy of its checkout.

One in Python 2 is first converted, by the command that `graphc run` prints. Its patch mends only what
Python 3 and newer packages have broken.
"""

import argparse
import gzip
import pickle
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphc.compat.advice import conversion_command

from .running import PROGRAMS, graphc_run, require, summarise


@dataclass
class Program:
    about: str
    folder: str  # Where it starts.
    marker: str  # A file in that folder.
    script: Path | str
    arguments: Sequence[str] = ()
    steps: int = 0  # After which a script of the program's own is stopped.
    sizes: Mapping[str, int] = field(default_factory=dict)
    python_2: Sequence[str] = ()  # What to convert.
    patch: Sequence[tuple[str, str, str]] = ()  # A file in the checkout, its text, and what replaces that.
    write_data: Callable[[Path], None] = lambda folder: None
    floatX: str = "float32"

    def __post_init__(self) -> None:
        self.__doc__ = self.about

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--rehearse", metavar="CARD", help="run under `graphc rehearse`, for that card")
        parser.add_argument("--device", default="cpu", help="(default: %(default)s)")

    def main(self, options: argparse.Namespace) -> int:
        require(options.checkout, f"{self.folder}/{self.marker}", "a checkout of that project")
        with tempfile.TemporaryDirectory() as name:
            left_out = shutil.ignore_patterns(".git", "*.npy", "*.jl", "*.ipynb", "*.mat", "*.png", "*.gz")
            copy = shutil.copytree(options.checkout, Path(name, "checkout"), ignore=left_out)
            self.prepare(copy)
            tool = (
                ["rehearse", "--gpu", options.rehearse]
                if options.rehearse
                else ["run", "--device", options.device]
            )
            command = [PROGRAMS / "steps.py", self.steps, dict(self.sizes), self.script, *self.arguments]
            env = {"PYTHONPATH": copy, "PYLEARN2_DATA_PATH": copy / self.folder, "MPLBACKEND": "Agg"}
            status = graphc_run("--floatX", self.floatX, *command, cwd=copy / self.folder, env=env, tool=tool)
        return summarise({options.checkout.name: status})

    def prepare(self, copy: Path) -> None:
        for part in self.python_2:
            subprocess.run(conversion_command(copy / part), shell=True, check=True, capture_output=True)
        for file, old, new in self.patch:
            if old not in (text := (copy / file).read_text()):
                sys.exit(f"{file} has no {old!r} to patch.\nFix: use the commit that --help names.")
            (copy / file).write_text(text.replace(old, new))
        self.write_data(copy / self.folder)


def digits(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Images in MNIST's form, which are ten random patterns."""
    labels = np.arange(count, dtype="uint8") % 10
    return np.random.RandomState(0).randint(256, size=(10, 28, 28), dtype="uint8")[labels], labels


def write_idx(folder: Path, separator: str) -> None:
    folder.mkdir(exist_ok=True)
    for part, count in (("train", 60000), ("t10k", 10000)):
        for kind, array in zip(("images", "labels"), digits(count), strict=True):
            header = struct.pack(f">{array.ndim + 1}i", 2048 + array.ndim, *array.shape)
            (folder / f"{part}-{kind}{separator}idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())


def write_pickled_digits(folder: Path) -> None:
    images, labels = digits(200)
    parts = [(images.reshape(-1, 784) / np.float32(255), labels)] * 3
    (folder / "mnist.pkl.gz").write_bytes(gzip.compress(pickle.dumps(parts)))


def write_tagged_text(folder: Path) -> None:
    sentences = ["Ann B-PER\nsaw O\nNew B-LOC\nYork I-LOC\n", "in O\nRome B-LOC\nBo B-PER\n"]
    (folder / "text").write_text("\n".join(sentences))


def divisions(file: str, *quotients: str) -> list[tuple[str, str, str]]:
    return [(file, quotient, quotient.replace("/", "//")) for quotient in quotients]


PUBLISHED = {
    "dl4mt": Program(
        "Translation with attention: nyu-dl/dl4mt-tutorial at c476acb. It needs ipdb.",
        *("session2", "nmt.py", PROGRAMS / "dl4mt_translation.py"),
        python_2=["session2"],
    ),
    "nielsen": Program(
        "network3.py of mnielsen/neural-networks-and-deep-learning at 72db53d.",
        *("src", "network3.py", PROGRAMS / "nielsen_convnet.py"),
        steps=8,
        python_2=["src"],
        patch=divisions("src/network3.py", "_data)/mini_batch_size"),
    ),
    "gru": Program(
        "A language model: dennybritz/rnn-tutorial-gru-lstm at 444ec93. It needs nltk.",
        *(".", "gru_theano.py", PROGRAMS / "gru_language_model.py"),
        python_2=["."],
        floatX="float64",
    ),
    "binarynet": Program(
        "MatthieuCourbariaux/BinaryNet at d7d45ae. It needs Lasagne and pylearn2.",
        *("Train-time", "binary_net.py", "mnist.py"),
        steps=8,
        sizes={"num_units": 32},
        python_2=["Train-time"],
        patch=divisions("Train-time/binary_net.py", "len(X)/"),
        write_data=lambda folder: write_idx(folder / "mnist", "-"),
    ),
    "dcgan": Program(
        "Newmu/dcgan_code at ee12b2d. It needs matplotlib, pandas, scikit-learn and tqdm.",
        *("mnist", "train_cond_dcgan.py", "train_cond_dcgan.py"),
        steps=6,
        sizes={"nbatch": 8, "nz": 8, "ngfc": 16, "ndfc": 16, "ngf": 4, "ndf": 4},
        python_2=["."],
        patch=[
            ("lib/config.py", "data_dir = ", "data_dir = '.' or "),
            ("lib/vis.py", "scipy.misc", "matplotlib.pyplot"),
            ("mnist/train_cond_dcgan.py", "from sklearn.externals import", "import"),
            ("mnist/train_cond_dcgan.py", "tr_idxs[trY==y]", "list(tr_idxs[trY==y])"),
            *divisions("lib/data_utils.py", "n / size"),
            *divisions("lib/vis.py", "n/nw"),
        ],
        write_data=lambda folder: write_idx(folder, "."),
    ),
    "gru4rec": Program(
        "Recommendation: hidasib/GRU4Rec at a4ed5fb. It needs pandas.",
        *(".", "gru4rec.py", PROGRAMS / "gru4rec_sessions.py"),
    ),
    "blocks": Program(
        "mila-iqia/blocks at c69c2dc. It needs Fuel, picklable-itertools, progressbar2 and toolz.",
        *(".", "blocks/main_loop.py", PROGRAMS / "blocks_models.py"),
    ),
    "pymc3": Program(
        "PyMC3 3.9.3. It needs ArviZ, fastprogress, h5py, pandas and patsy.",
        *(".", "pymc3/sampling.py", PROGRAMS / "pymc3_models.py"),
        patch=[
            ("pymc3/__init__.py", "from .tests import test", ""),
            ("pymc3/step_methods/metropolis.py", ": self.scaling,", ": np.mean(self.scaling),"),
            *(("pymc3/stats/__init__.py", f"map_args(az.{gone})", "None") for gone in ("geweke", "hpd")),
        ],
        floatX="float64",
    ),
    "recipes": Program(
        "Lasagne/Recipes at 7b4516e. It needs Lasagne.",
        *(".", "modelzoo/cifar10_nin.py", PROGRAMS / "recipes_networks.py"),
    ),
    "dqn": Program(
        "Reinforcement learning: spragunr/deep_q_rl at 3420249. It needs Lasagne.",
        *(".", "deep_q_rl/q_network.py", PROGRAMS / "dqn_learning.py"),
        python_2=["."],
    ),
    "tagger": Program(
        "An LSTM with a conditional random field: glample/tagger at 1c96188.",
        *(
            ".",
            "train.py",
            "train.py",
            ["--train=text", "--dev=text", "--test=text", "-c4", "-C4", "-w4", "-W4"],
        ),
        steps=8,
        python_2=["."],
        write_data=write_tagged_text,
    ),
    "vae": Program(
        "y0ast/Variational-Autoencoder at 9b104b8.",
        *(".", "VAE.py", "run.py"),
        steps=6,
        sizes={"hu_encoder": 16, "hu_decoder": 16, "n_latent": 4},
        write_data=write_pickled_digits,
    ),
    "ilqr": Program(
        "Optimal control: anassinator/ilqr at dd3a29d.",
        *(".", "ilqr/controller.py", PROGRAMS / "ilqr_pendulum.py"),
        floatX="float64",
    ),
    "theanets": Program(
        "lmjohns3/theanets at 79db9f8. It needs downhill.",
        *(".", "theanets/graph.py", PROGRAMS / "theanets_models.py"),
    ),
}
