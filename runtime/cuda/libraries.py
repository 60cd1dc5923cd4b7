"""Finding a cuBLAS and a cuDNN that suit a card."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from ..gpu.refusals import Refusal
from .cublas import TENSOR_CORES, Cublas
from .cudnn import FIRST_WITH_TF32, Cudnn
from .interfaces import locations
from .nvrtc import dotted

# By CUDA's major version: the folder in cuBLAS's wheel, and how to install both libraries.
_RELEASES = {
    13: ("nvidia/cu13/lib", "install graphc with its extra [cudnn]"),
    12: ("nvidia/cublas/lib", "run `pip install nvidia-cudnn-cu12`"),
}
TURING, _FIRST_CUDNN_FROM_TURING = 75, (9, 11)
_Library = TypeVar("_Library", Cublas, Cudnn)


class Libraries(NamedTuple):
    cublas: Cublas | None
    cudnn: Cudnn | None
    absences: dict[str, str]  # By name: why a library is not in use.
    refusals: Sequence[Refusal] = ()  # Of those that are installed, but cannot be used.

    @property
    def versions(self) -> dict[str, str]:
        return {each.name: dotted(each.version) for each in (self.cublas, self.cudnn) if each}

    def describe(self, architecture: int) -> dict[str, Any]:
        """By name. "tensor_cores" lists the precisions at which a library may use them on this card."""
        report: dict[str, Any] = {
            name: {"version": None, "path": None, "tensor_cores": [], "absence": why}
            for name, why in self.absences.items()
        }
        for library, oldest in (self.cublas, 0), (self.cudnn, FIRST_WITH_TF32):
            if library:
                narrow = [
                    name for name, (first, _) in TENSOR_CORES.items() if architecture >= max(first, oldest)
                ]
                facts = {"version": dotted(library.version), "path": library.path, "tensor_cores": narrow}
                report[library.name] = facts | {"absence": None}
        return dict(sorted(report.items()))


def find_libraries(cuda: int, architecture: int, wanted: bool) -> Libraries:
    """Those built for the major version `cuda`: that of an NVRTC which suits both the driver and the card."""
    if not wanted:
        return Libraries(None, None, dict.fromkeys((Cublas.name, Cudnn.name), "gpu_libraries is False"))
    folder, fix = _RELEASES[cuda]
    absences: dict[str, str] = {}
    refusals: list[Refusal] = []

    def first(kind: type[_Library], folder: str, file: str) -> _Library | None:
        causes = []
        for path in locations(folder, file):
            try:
                library = kind(path, architecture)
            except (OSError, AttributeError, Refusal) as error:
                if path != file or not isinstance(error, OSError):  # The system need not have one.
                    causes.append(f"it does not load: {error}")
                continue
            if library.cuda != cuda:
                causes.append(f"{path} is for CUDA {library.cuda}, not {cuda}: uninstall it, and {fix}")
            elif kind is Cudnn and architecture < TURING and library.version >= _FIRST_CUDNN_FROM_TURING:
                causes.append(f"{path} starts at sm_{TURING}: run `pip install 'nvidia-cudnn-cu12<9.11'`")
            else:
                return library
        absences[kind.name] = causes[0] if causes else f"it is not installed: {fix}"
        refusals.extend(Refusal(kind.name, cause) for cause in causes[:1])
        return None

    cublas = first(Cublas, folder, f"libcublas.so.{cuda}")  # First, since cuDNN opens parts of it by name.
    return Libraries(cublas, first(Cudnn, "nvidia/cudnn/lib", "libcudnn.so.9"), absences, refusals)
