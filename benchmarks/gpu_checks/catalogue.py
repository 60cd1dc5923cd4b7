"""Every check, from the cheapest and most telling to the dearest."""

from __future__ import annotations

import re

import workloads
from checkout import ROOT

from .journal import Check

CARD = Check("doctor/card", "machine.describe_card", alone=True, traced=False)
KERNELS = ("map", "rows", "product", "cuBLAS", "cuDNN")
PEERS = ("cudagraph", "jax", "inductor", "torch")
CASES = [(name, "float32") for name in workloads.ALL]
CASES += [(name, precision) for precision in ("tf32", "bfloat16") for name in workloads.LARGE]
_ONLY_COMPARED = [("vgg", "float16"), ("transformer", "float16")]


def back_end_test_files() -> list[str]:
    """Find them without importing any, which would take long. Likely large ones come first."""
    paths = sorted((ROOT / "tests").rglob("test_*.py"))
    uses = {path: len(re.findall(r"\bbackend\b", path.read_text("utf-8"))) for path in paths}
    return [str(path.relative_to(ROOT)) for path in sorted(paths, key=lambda path: -uses[path]) if uses[path]]


def checks() -> list[Check]:
    found = [CARD, Check("doctor/report", "machine.doctor", traced=False)]
    found += [Check(f"kernels/{name}", "values.kernel", (name,)) for name in KERNELS]
    found += [Check("/".join(("steps", *case)), "values.steps", case) for case in CASES + _ONLY_COMPARED]
    found += [Check("/".join(("timings", *case)), "timings.of_graphc", case) for case in CASES]
    found += [
        Check(f"figures/{name}", f"figures.{name}", alone=True, traced=False)
        for name in ("overheads", "memory")
    ]
    found += [
        Check(f"figures/{library}/{precision}", "crossovers.sweep", (library, precision), alone=True)
        for precision in ("float32", "tf32", "bfloat16")
        for library in ("cuBLAS", "cuDNN")
    ]
    found.append(Check("figures/rehearsal", "figures.rehearsed_memory", ("lenet",), alone=True, traced=False))
    found += [
        Check("tests/random-graphs", "values.random_graphs"),
        Check("tests/nccl/one-card", "nccl.on_one_card"),
        Check("tests/nccl/all-cards", "nccl.on_all_cards", traced=False),
    ]
    found += [Check(file, "suite.run_file", (file,)) for file in back_end_test_files()]
    for tool in ("memcheck", "racecheck"):
        # cuda-bindings asks the driver for functions that an older one lacks, and each counts as an error.
        under = ("compute-sanitizer", "--tool", tool, "--report-api-errors", "no", "--error-exitcode", "1")
        found.append(Check(f"sanitizer/{tool}", "values.for_sanitizer", under=under, traced=False))
    found += [
        Check("/".join(("peers", peer, *case)), "timings.of_peer", (peer, *case), traced=False)
        for peer in PEERS
        for case in CASES
        if peer != "cudagraph" or case[0] not in (*workloads.EXPRESSIONS, "gaussian_process")
    ]
    return found
