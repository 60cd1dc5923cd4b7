"""One file of the back-end tests, with a result for each test as it ends."""

from __future__ import annotations

import os
import re

import pytest

from graphc import config
from graphc.compile.devices import configured_device

from .journal import Result, Verdict
from .request import Request, failure

_LOG_CHARACTERS = 6000
_MISSING = re.compile(r"ModuleNotFoundError: No module named '(?!graphc)([\w.]+)'")


class Reporter:
    """A plugin of pytest's. It leaves out the tests that have a result, and stops after a sticky error."""

    def __init__(self, request: Request, done: set[str]) -> None:
        self._request, self._done = request, done
        self._result: Result | None = None
        self.problem: str | None = None  # With collecting the file.
        self.has_lost_card = False

    def pytest_collectreport(self, report) -> None:
        if report.failed:
            self.problem = report.longreprtext

    def pytest_collection_modifyitems(self, items) -> None:
        if self._request.traced:
            items[:] = [item for item in items if item.nodeid == self._request.name]
        else:
            items[:] = [item for item in items if item.nodeid not in self._done]

    def pytest_runtest_logstart(self, nodeid) -> None:
        self._request.note(test=nodeid)
        self._result = Result(nodeid, Verdict.PASSED)

    def pytest_runtest_logreport(self, report) -> None:
        if report.skipped:
            self._result = Result(report.nodeid, Verdict.SKIPPED, report.longreprtext[-200:])

    def pytest_exception_interact(self, call, report) -> None:
        if report.when == "collect" or self._result.verdict.is_failure:
            return
        log = f"{report.longreprtext}\n{report.capstdout}{report.capstderr}".strip()[-_LOG_CHARACTERS:]
        self._result = failure(report.nodeid, call.excinfo.value, log)
        if missing := _MISSING.search(log):  # Also in a process that the test started.
            self._result = Result(report.nodeid, Verdict.SKIPPED, f"this Python lacks {missing[1]}")

    def pytest_runtest_logfinish(self) -> None:
        self._request.note(tested=self._result)
        if self._result.verdict.is_failure and not _card_works(self._request.device):
            self.has_lost_card = True
            pytest.exit("the CUDA error lasts until the process ends")


def _card_works(device: str) -> bool:
    try:
        with config.change_flags(device=device), configured_device().memory as memory:
            memory.wait()
    except RuntimeError:
        return False
    return True


def run_file(request: Request, file: str) -> Result:
    # Whatever plugins and options this machine has, the tests want none of them.
    os.environ |= {
        "GRAPHC_TEST_BACKENDS": request.device,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "",
    }
    reporter = Reporter(request, set(request.earlier_results()))
    status = pytest.main(
        [file, "-q", "--tb=short", "-p", "no:cacheprovider", "-k", request.device], [reporter]
    )
    if reporter.has_lost_card:
        return request.result(Verdict.RUNNING, "")
    if reporter.problem and (missing := _MISSING.search(reporter.problem)):
        return request.result(Verdict.SKIPPED, f"this Python lacks {missing[1]}")
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        return request.result(Verdict.FAILED, f"pytest ended with {pytest.ExitCode(status).name}")
    return request.result(Verdict.PASSED, "")
