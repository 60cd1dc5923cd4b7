"""While one check of a card measures, the processes of the others are stopped."""

import functools
import os
import subprocess
import sys

from gpu_checks.pausing import Processes


def test_only_the_others_are_stopped_and_they_go_on_afterwards():
    processes, echo = Processes(), [sys.executable, "-c", "print(input())"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    start = functools.partial(subprocess.Popen, echo, process_group=0, **pipes)
    with processes.started(start) as measuring, processes.started(start) as other:
        with processes.alone(measuring):
            assert os.WIFSTOPPED(os.waitpid(other.pid, os.WUNTRACED)[1])
            assert measuring.communicate("alone")[0] == "alone\n"
        assert other.communicate("again")[0] == "again\n"
