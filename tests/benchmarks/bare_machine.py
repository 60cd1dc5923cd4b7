"""A copy of the checkout, and a Python that has only what a rented card's would, on the stand-in driver."""

import importlib.util
import os
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import standin
from gpu_checks import journal

ROOT = Path(__file__).parents[2]
BARE = ("numpy", "networkx", "cuda", "nvidia", "standin")
PYTEST = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")
FOR_TESTS = ("scipy", "mpmath", "safetensors")


class Machine:
    def __init__(self, folder, packages=BARE):
        self.checkout, self.python = folder / "checkout", folder / "python/bin/python"
        for name in ("graphc", "codegen", "runtime", "benchmarks", "examples", "suites", "tests"):
            shutil.copytree(ROOT / name, self.checkout / name)
        shutil.copy(ROOT / "pyproject.toml", self.checkout)
        venv.create(folder / "python", symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "python"}))
        shutil.copy(Path(__file__).with_name("bare_site.py"), site / "sitecustomize.py")
        self._environment = standin.environment_for("cuda-bindings")
        del self._environment["PYTHONPATH"]
        for spec in map(importlib.util.find_spec, packages):
            place = Path(next(iter(spec.submodule_search_locations or [spec.origin])))
            (site / place.name).symlink_to(place)

    def start(self, script, *arguments, **environment):
        """Start a script of benchmarks/, from a folder that is not the checkout."""
        return subprocess.Popen(
            [self.python, self.checkout / "benchmarks" / script, *map(str, arguments)],
            cwd=os.sep,
            env=self._environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def check(self, out, *arguments, **environment):
        """Run gpu_check.py to its end."""
        return Run(self.start("gpu_check.py", "--out", out, "--shrink=16", *arguments, **environment), out)


class Run:
    def __init__(self, process, out):
        self.printed, self.status = process.communicate()[0], process.returncode
        assert (out / "report.md").exists(), self.printed
        self.results, self.report = journal.read(out), (out / "report.md").read_text()
        self.verdicts = {name: result.verdict for name, result in self.results.items()}
