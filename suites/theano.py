"""Theano's own tests, from a checkout of 1.0.5. They need nose, parameterized, six and SciPy.

They run on the interpreter unless --compiled is given. A failure that `theano_reasons.py` does not explain
fails the suite.
"""

import argparse
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

from .running import PROGRAMS, graphc_run, require
from .theano_reasons import COMPARES_VALUES, FILES, LACKING, SET_ASIDE

PARTLY = "passed without its checks of the optimiser"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-k", default="", metavar="PATTERN", help="run the files whose path matches")
    parser.add_argument("--compiled", action="store_true", help="compile for the configured device")
    parser.add_argument("--report", type=Path, metavar="FILE", help="keep each test's result here, as JSON")
    parser.add_argument("--failed", action="store_true", help="run only what failed in that report")


def run_file(options: argparse.Namespace, file: str, tests: list[str]) -> dict[str, dict]:
    back_end = "compiled" if options.compiled else "interpreter"
    with tempfile.TemporaryDirectory() as name:
        report = Path(name, "report.json")
        arguments = (PROGRAMS / "nose_tests.py", options.checkout, back_end, file, report, *tests)
        graphc_run(*arguments, cwd=Path(name), quiet=True)
        if report.exists():
            return json.loads(report.read_text())
    return {test: {"status": "failed", "error": "the process ended", "lines": []} for test in tests or ["*"]}


def found(pattern: str, text: str) -> bool:
    return bool(re.search(pattern.replace("~", " "), text))


def verdict(test: str, result: dict) -> str:
    if result["status"] == "passed":
        return PARTLY if result["without"] else "passed"
    if result["status"] == "skipped":
        return "skipped itself"
    failure = "\n".join([*result["lines"][-1:], result["error"]])
    needs_name = any(found(pattern, failure) for pattern in COMPARES_VALUES.split())
    for reason, patterns in (SET_ASIDE | LACKING).items():
        for name, _, pattern in (entry.rpartition("@") for entry in patterns.split()):
            if (found(name, test) if name else not needs_name) and found(pattern, failure):
                return reason
    return "unexplained"


def main(options: argparse.Namespace) -> int:
    require(options.checkout, "theano/tensor/tests/test_basic.py", "a checkout of Theano 1.0.5")
    results = json.loads(options.report.read_text()) if options.report and options.report.exists() else {}
    for file in filter(re.compile(options.k).search, FILES):
        known = results.setdefault(file, {})
        failed = [
            test
            for test in known
            if known[test]["status"] == "failed" and "stopped after" not in known[test]["error"]
        ]
        if options.failed and known and "*" not in known:
            known |= run_file(options, file, failed) if failed else {}
        else:
            known = results[file] = run_file(options, file, [])
        print(f"{file}: {sum(r['status'] == 'passed' for r in known.values())} of {len(known)}", flush=True)
        if options.report:
            options.report.write_text(json.dumps(results, indent=1))
    verdicts = {
        f"{file}::{test}": verdict(f"{file}::{test}", result)
        for file, tests in results.items()
        for test, result in tests.items()
    }
    unexplained = [test for test in verdicts if verdicts[test] == "unexplained"]
    print(*(f"unexplained: {test}" for test in unexplained[:50]), sep="\n")
    counts = Counter(verdicts.values())
    for reason, count in counts.most_common():
        print(f"{count:5} {reason}")
    passed = counts["passed"] + counts[PARTLY]
    judged = passed + sum(counts[reason] for reason in (*LACKING, "unexplained"))
    print(f"{passed} of the {judged} of the documented interface pass. There are {len(verdicts)} tests.")
    return int(bool(unexplained))
