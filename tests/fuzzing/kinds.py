"""The kinds of program that the fuzzer writes, and how each is judged."""

import traceback
from collections.abc import Callable
from typing import NamedTuple

from . import accuracy, differences, formulas, gaps, judging, layers, models, wild_graphs


class Kind(NamedTuple):
    generate: Callable  # From a seed.
    judge: Callable  # Of a program and a back end. It raises if the program fails.
    share: int  # Of the programs.


KINDS = {
    "graphs": Kind(wild_graphs.generate, judging.judge, 3),
    "models": Kind(models.generate, differences.judge, 3),
    "formulas": Kind(formulas.generate, accuracy.judge, 5),
    "gaps": Kind(gaps.generate, gaps.judge, 2),
    "layers": Kind(layers.generate, layers.judge, 1),
}


class Failure(NamedTuple):
    backend: str
    cause: str  # The class of the error. A program is cut down only as far as it keeps this.
    message: str


def first_failure(kind, program, backends):
    for backend in backends:
        try:
            KINDS[kind].judge(program, backend)
        except AssertionError as error:
            return Failure(backend, "AssertionError", str(error).strip() or traceback.format_exc())
        except Exception as error:
            return Failure(backend, type(error).__name__ + str(error).strip()[-20:], traceback.format_exc())
    return None
