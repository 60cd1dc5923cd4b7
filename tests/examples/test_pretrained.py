"""The examples with published weights. All but the long tests use tiny random models, and no network."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import graphc

EXAMPLES = Path(__file__).parents[2] / "examples"
CONFIG = {"n_embd": 8, "n_head": 2, "n_positions": 24, "n_layer": 2, "vocab_size": 256}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def run(example, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        example(name).main()
        return capsys.readouterr().out

    return run


def gpt_weights():
    """As GPT-2's files have them: linear layers are (inputs, outputs), and there is a mask."""
    shapes = {"wte.weight": (256, 8), "wpe.weight": (24, 8), "ln_f.weight": (8,), "ln_f.bias": (8,)}
    layers = {"ln_1": (8,), "ln_2": (8,), "attn.c_attn": (8, 24), "attn.c_proj": (8, 8)}
    for n in range(2):
        shapes[f"h.{n}.attn.bias"] = (1, 1, 24, 24)
        for name, shape in (layers | {"mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8)}).items():
            shapes |= {f"h.{n}.{name}.weight": shape, f"h.{n}.{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    return {key: rng.normal(0, 0.5, shape).astype("float32") for key, shape in shapes.items()}


def gpt_in_numpy(tokens):
    w = {key: array.astype("float64") for key, array in gpt_weights().items()}

    def norm(x, name):
        return (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * w[f"{name}.weight"] + w[
            f"{name}.bias"
        ]

    def dense(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens] + w["wpe.weight"][: len(tokens)]
    for h in "h.0", "h.1":
        q, k, v = dense(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn").reshape(-1, 3, 2, 4).transpose(1, 2, 0, 3)
        weights = np.tril(np.exp(q @ k.mT / 2))
        x = x + dense(np.hstack(weights @ v / weights.sum(2, keepdims=True)), f"{h}.attn.c_proj")
        z = dense(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        x = x + dense(z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))), f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


@pytest.fixture
def gpt_folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    save_file({f"transformer.{key}": x for key, x in gpt_weights().items()}, tmp_path / "model.safetensors")
    letters = {"type": "BPE", "vocab": {chr(number): number for number in range(256)}, "merges": []}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": letters, "decoder": {"type": "Fuse"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "text.txt").write_text("abc" * 50)
    return tmp_path


@pytest.fixture
def resnet_folder(example, tmp_path):
    recipe = {"input_size": [3, 32, 32], "crop_pct": 0.9, "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"num_classes": 5, "num_features": 16, "pretrained_cfg": recipe}
    (tmp_path / "config.json").write_text(json.dumps(config))
    graphc.config.floatX = "float32"
    graphc.nn.manual_seed(0)
    graphc.save(tmp_path / "model.safetensors", example("resnet").ResNet18(5, width=2))
    for colour in "red", "blue":
        (folder := tmp_path / "pictures" / colour).mkdir(parents=True)
        (folder / "notes.txt").write_text("Not a picture.")
        for name, mode, size in ("0.png", "RGBA", (40, 20)), ("1.JPG", "RGB", (9, 50)):
            Image.new(mode, size, colour).save(folder / name)
    return tmp_path


def test_the_cache_gives_a_whole_pass_s_logits_in_place_and_with_no_compilation(
    example, gpt_folder, monkeypatch
):
    gpt, made, make = example("gpt"), [], graphc.function
    monkeypatch.setattr(graphc, "function", lambda *a, **k: made.append(make(*a, **k)) or made[-1])
    read = gpt.make_reader(gpt.load(CONFIG, gpt_folder / "model.safetensors"))
    [stage], tokens = made[1].program.stages, np.random.default_rng(1).integers(256, size=24)
    plans = len(stage.plans)
    found = [read(tokens[:3], 0), *(read(tokens[k : k + 1], k) for k in range(3, 24))]
    np.testing.assert_allclose(found, gpt_in_numpy(tokens)[2:], atol=1e-4)
    assert len(stage.plans) == plans
    assert "4 of 4 updates made in place" in graphc.explain(made[1], tokens[:1], 7, source=False, file="str")


def test_gpt_learns_a_text_and_goes_on_from_its_saved_weights(run, gpt_folder):
    graphc.config.mode = "FAST_COMPILE"
    common, saved = ["gpt", "ab", "--model", gpt_folder, "--tokens=6"], gpt_folder / "tuned.safetensors"
    training = "--train", gpt_folder / "text.txt", "--steps=50", "--length=7", "--rate=0.05", "--save", saved
    assert run(*common, *training).endswith("\nabcabcab\n")
    assert run(*common, "--weights", saved) == "abcabcab\n" != run(*common)


def test_resnet_learns_a_folder_and_what_it_saves_is_a_model(run, resnet_folder):
    graphc.config.mode = "FAST_COMPILE"
    pictures, saved = resnet_folder / "pictures", resnet_folder / "tuned"
    assert re.match(r"grace_hopper.jpg: class \d [\d.]+%, ", run("resnet", "--model", resnet_folder))
    training = "--model", resnet_folder, "--train", pictures, "--epochs=4", "--rate=0.02", "--save", saved
    *epochs, answer = run("resnet", pictures / "red" / "0.png", *training).splitlines()
    assert float(epochs[-1].split()[-1]) < float(epochs[0].split()[-1])
    assert set(re.findall(r"red|blue|class", answer)) == {"red", "blue"}
    assert run("resnet", pictures / "red" / "0.png", "--model", saved) == answer + "\n"


def test_mistakes_end_with_a_message(run, gpt_folder, capsys):
    with pytest.raises(SystemExit):
        run("gpt", "abc", "--model", gpt_folder, "--tokens=23")
    assert "24 tokens" in capsys.readouterr().err
    (gpt_folder / "tokenizer.json").unlink()
    with pytest.raises(SystemExit, match="has no tokenizer.json"):
        run("gpt", "--model", gpt_folder)


@pytest.mark.long
def test_published_weights_give_what_pytorch_gives(run):
    assert (
        run("gpt", "--tokens=12") == "The best way to learn about the game is to play it in a way that is\n"
    )
    assert run("resnet").startswith("grace_hopper.jpg: class 457 66.")  # A bow tie.


@pytest.mark.long
@pytest.mark.parametrize("name", ["gpt", "resnet"])
def test_fine_tuning_passes_a_rehearsal(name, request):
    folder = request.getfixturevalue(f"{name}_folder")
    training = (
        [folder / "text.txt", "--steps=3", "--tokens=4", "ab"] if name == "gpt" else [folder / "pictures"]
    )
    command = [sys.executable, "-m", "graphc", "rehearse", "--gpu", "h100", EXAMPLES / f"{name}.py"]
    finished = subprocess.run(
        [*command, "--model", folder, "--train", *training], capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
