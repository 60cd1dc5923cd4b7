"""Every test starts from the default settings, whatever the user's own are, with a cache for this run.

All of a run's processes share the cache. GRAPHC_TEST_CACHE names one that lasts from run to run.
"""

import gc
import os
import shlex
import shutil
import tempfile

import backends
import pytest

from graphc.core.configuration import config, describe
from graphc.core.configuration.settings import SETTINGS


def pytest_configure(config):
    """Set what the workers of `-n` inherit, as do the processes that tests start."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin on the other workers' cores.
    if not os.environ.get("GRAPHC_TEST_CACHE"):
        folder = tempfile.mkdtemp(prefix="graphc-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        os.environ["GRAPHC_TEST_CACHE"] = os.path.join(folder, "compiled")


def pytest_collection_finish():
    """Spare each garbage collection a walk over every imported module and every collected test."""
    gc.collect()
    gc.freeze()


def as_flags(settings):
    return ",".join(f"{key}={shlex.quote(str(value))}" for key, value in settings.items())


@pytest.fixture(scope="session", autouse=True)
def default_settings():
    cache = os.environ["GRAPHC_TEST_CACHE"]
    settings = {setting.name: setting.default for setting in SETTINGS} | {"base_compiledir": cache}
    settings["cache_plans"] = False  # A stored plan would get round a test's changes to the compiler.
    with pytest.MonkeyPatch.context() as patch, config.change_flags(**settings):
        # For child processes. Flags for every setting outrank ~/.graphcrc.
        patch.setenv("GRAPHC_FLAGS", as_flags(settings))
        patch.setenv("THEANORC", os.devnull)
        patch.setenv("POCL_CACHE_DIR", f"{cache}-pocl")
        patch.delenv("THEANO_FLAGS", raising=False)
        yield


@pytest.fixture(autouse=True)
def restored_settings(default_settings):
    with config.change_flags(**{entry.key: entry.value for entry in describe(config)}):
        yield


@pytest.fixture(params=backends.chosen())
def backend(request, restored_settings, monkeypatch):
    """Runs the test, and the processes that it starts, on each back end in turn. Gives the name."""
    settings = backends.settings(request.param)
    for key, value in settings.items():
        setattr(config, key, value)
    monkeypatch.setenv("GRAPHC_FLAGS", f"{os.environ['GRAPHC_FLAGS']},{as_flags(settings)}")
    return request.param
