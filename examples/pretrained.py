"""What the examples with published weights share: finding and reading a model's files."""

import json
import sys
from pathlib import Path


def fetch(model, *names):
    """Give the paths of these files, in a folder or else in that repository of the Hugging Face Hub."""
    folder = Path(model)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download  # It shows progress bars, and keeps what it fetches.

        try:
            folder = Path(snapshot_download(model, allow_patterns=list(names)))
        except Exception as error:  # Its HTTP library's errors have no common class with its own.
            sys.exit(f"{model} cannot be fetched: {error}\nFix: check the name, or give a folder.")
    if missing := [name for name in names if not (folder / name).is_file()]:
        sys.exit(f"{model} has no {missing[0]}.\nFix: give a model that has {', '.join(names)}.")
    return [folder / name for name in names]


def read_json(path):
    return json.loads(path.read_bytes())


def read_tokenizer(path):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(path))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # From its version 1 on.


def positive(text):
    """The type of an option that counts something."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
