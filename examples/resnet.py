"""Classify pictures with a published ResNet-18, after fine-tuning it if a folder of pictures is given."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from pretrained import fetch, positive, read_json
from tqdm import tqdm

import graphc
import graphc.tensor as T
from graphc import nn, optim


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Sequential()

    def forward(self, x):
        return nn.relu(self.bn2(self.conv2(nn.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self, classes=1000, width=64):
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        self.layer1 = [Block(width, width, 1), Block(width, width, 1)]
        self.layer2, self.layer3, self.layer4 = (
            [Block(maps, 2 * maps, 2), Block(2 * maps, 2 * maps, 1)] for maps in (width, 2 * width, 4 * width)
        )
        self.fc = nn.Linear(8 * width, classes)

    def forward(self, x):
        x = nn.MaxPool2d(3, 2, 1)(nn.relu(self.bn1(self.conv1(x))))
        for block in self.layer1 + self.layer2 + self.layer3 + self.layer4:
            x = block(x)
        return self.fc(x.mean(axis=(2, 3)))


def load(config, weights):
    graphc.config.floatX = "float32"
    model = ResNet18(config["num_classes"], config["num_features"] // 8)
    graphc.load(weights, model)
    return model


def read_picture(path, recipe):
    """Crop the middle and scale it, as the model's publisher does. Give (channels, height, width)."""
    with Image.open(path) as file:
        picture, side = ImageOps.exif_transpose(file).convert("RGB"), recipe["input_size"][-1]
    half, (x, y) = min(picture.size) * recipe["crop_pct"] / 2, np.divide(picture.size, 2)
    picture = picture.resize((side, side), Image.Resampling.BICUBIC, (x - half, y - half, x + half, y + half))
    return ((np.asarray(picture) / 255 - recipe["mean"]) / recipe["std"]).transpose(2, 0, 1).astype("float32")


def sample_picture():
    from matplotlib.cbook import get_sample_data  # Slow to import, and needed only here.

    return Path(get_sample_data("grace_hopper.jpg", asfileobj=False))


def make_trainer(model, rate):
    x, y = T.tensor4("pictures"), T.lvector("labels")
    loss = nn.cross_entropy(model.train()(x), y)
    return graphc.function([x, y], loss, updates=optim.adamw(loss, model.parameters(), rate))


def fine_tune(model, recipe, options):
    """Give the model a new last layer, with a class for each subfolder, and train it whole."""
    files = sorted(options.train.glob("[!.]*/[!.]*"))
    files = [path for path in files if path.suffix.lower() in Image.registered_extensions()]
    names, labels = np.unique([path.parent.name for path in files], return_inverse=True)
    if len(names) < 2:
        sys.exit(f"{options.train} has no two classes.\nFix: give each class a subfolder of pictures.")
    model.fc, size = nn.Linear(model.fc.in_features, len(names)), min(options.batch_size, len(files))
    steps, rng = len(files) // size, np.random.default_rng(0)  # What is left over differs in each epoch.
    train = make_trainer(model, optim.cosine_schedule(options.rate, steps * options.epochs))
    for epoch in range(1, options.epochs + 1):
        batches, losses = rng.permutation(len(files))[: steps * size].reshape(steps, size), []
        for batch in tqdm(batches, desc=f"epoch {epoch}", leave=False, disable=None):
            losses.append(train(np.stack([read_picture(files[k], recipe) for k in batch]), labels[batch]))
        print(f"epoch {epoch:2}  loss {np.mean(losses):.4f}")
    return names


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("pictures", nargs="*", type=Path, help="files to classify; without any, a sample")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name on the Hub, or a folder")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="the classes' names, one on each line")
    parser.add_argument("--train", type=Path, metavar="DIR", help="pictures, in a subfolder for each class")
    parser.add_argument("--epochs", type=positive, default=3, help="passes over those pictures")
    parser.add_argument("--batch-size", type=positive, default=16, help="pictures in a step")
    parser.add_argument("--rate", type=float, default=1e-3, help="the highest learning rate")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write the model here, for --model")
    options = parser.parse_args()
    config, weights = fetch(options.model, "config.json", "model.safetensors")
    model = load(config := read_json(config), weights)
    recipe, names = config["pretrained_cfg"], config.get("label_names", [])
    if options.labels:
        names = options.labels.read_text("utf-8-sig").splitlines()
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
    if options.train:
        names = fine_tune(model, recipe, options).tolist()
    if options.save:
        graphc.save(options.save / "model.safetensors", model)
        config |= {"num_classes": model.fc.out_features, "label_names": names}
        (options.save / "config.json").write_text(json.dumps(config))
    x = T.tensor4("pictures")
    classify = graphc.function([x], T.nnet.softmax(model.eval()(x)))
    for path in options.pictures or [sample_picture()]:
        [chances] = classify(read_picture(path, recipe)[None])
        best = [(names[k] if k < len(names) else f"class {k}", chances[k]) for k in np.argsort(-chances)[:3]]
        print(f"{path.name}: " + ", ".join(f"{name} {chance:.1%}" for name, chance in best))


if __name__ == "__main__":
    try:
        main()
    except (OSError, UnicodeError, graphc.errors.CheckpointError) as error:
        sys.exit(str(error))
