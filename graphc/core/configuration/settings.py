"""The table of settings: each one's name, default and legal values."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Setting:
    name: str
    default: object
    parse: Callable[[str], object]  # Raises ValueError for a bad value.
    expected: str  # Completes "set NAME to ...".
    unsupported: str = ""  # A pattern of the values that Theano has and graphc lacks.


def _one_of(*choices: str, **synonyms: str) -> Callable[[str], str]:
    spellings = {choice.lower(): choice for choice in choices} | synonyms

    def parse(text: str) -> str:
        if text.lower() not in spellings:
            raise ValueError(text)
        return spellings[text.lower()]

    return parse


def _device(text: str) -> str:
    if place := re.fullmatch(r"opencl([0-9]+):([0-9]+)", text.lower()):
        return f"opencl{int(place[1])}:{int(place[2])}"
    card = re.fullmatch(r"(?:cuda|gpu)(?::?([0-9]+))?", text.lower())
    if card is None:
        return _one_of("cpu", "cuda-sim", "opencl", "auto")(text)
    return "cuda" if card[1] is None else f"cuda{int(card[1])}"


def _folder(text: str) -> str | None:
    # Absolute, so that a later change of directory does not move it.
    return os.path.abspath(os.path.expanduser(os.path.expandvars(text))) if text else None


def _command(text: str) -> str:
    text = os.path.expanduser(os.path.expandvars(text))
    if not os.path.isfile(text):
        shlex.split(text)  # Refuses an unclosed quote.
    return text


def _count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _switch(text: str) -> bool:
    return _one_of("True", "False", **{"1": "True", "0": "False"})(text) == "True"


def parse_size(text: str) -> int:
    """Read bytes from such as `512MB` or `1.5 GiB`.

    Every unit is a power of 1024, as a card's memory is sold.
    """
    size = re.fullmatch(r"([0-9]+\.?[0-9]*) *(?:([kmgt])i?)?b?", text.strip().lower())
    if size is None:
        raise ValueError(text)
    return int(float(size[1]) * 1024 ** " kmgt".index(size[2] or " "))


_A_SIZE = "a size such as 512MB or 8GB"

# A setting whose default is None also takes None, which means "choose for me".
SETTINGS = (
    Setting("floatX", "float64", _one_of("float16", "float32", "float64"), "float16, float32 or float64"),
    Setting(
        "device",
        "cpu",
        _device,
        "cpu, cuda, a numbered card such as cuda0, cuda-sim, opencl, a device such as opencl0:1, or auto",
    ),
    Setting(
        "mode",
        "FAST_RUN",
        _one_of("FAST_RUN", "FAST_COMPILE", "NanGuardMode", mode="FAST_RUN"),
        "FAST_RUN (compiled), FAST_COMPILE (the NumPy interpreter) or NanGuardMode",
        unsupported="debug_?mode|profile_?mode",
    ),
    Setting("on_unused_input", "raise", _one_of("raise", "warn", "ignore"), "raise, warn or ignore"),
    Setting("base_compiledir", None, _folder, "a folder"),
    Setting("cxx", None, _command, "a compiler command with its quotes closed, or to nothing for none"),
    Setting("threads", None, _count, "a whole number from 1 up, or None for all usable cores"),
    Setting("cache_size", 2**31, parse_size, _A_SIZE),
    Setting(
        "precision",
        "float32",
        _one_of("float32", "tf32", "float16", "bfloat16"),
        "float32, tf32, float16 or bfloat16",
    ),
    Setting("gpu_libraries", True, _switch, "True or False"),
    Setting("cuda_graphs", True, _switch, "True or False"),
    Setting("cache_plans", True, _switch, "True or False"),
    Setting("autotune", False, _switch, "True or False"),
    Setting("memory_budget", None, parse_size, f"{_A_SIZE}, or None for no limit"),
    Setting(
        "compute_test_value",
        "off",
        _one_of("off", "ignore", "warn", "raise"),
        "off, ignore, warn or raise",
        unsupported="pdb",
    ),
    Setting("profile", False, _switch, "True or False"),
    Setting("print_passes", False, _switch, "True or False"),
)
