"""Subprocesses that end at a shared deadline."""

import os
import signal
import subprocess
import time


class Deadline:
    def __init__(self, seconds):
        self._end = time.monotonic() + seconds

    @property
    def remaining_seconds(self):
        return max(self._end - time.monotonic(), 0)

    def run_command(self, arguments, **variables):
        """Runs a command with extra environment variables. At the deadline, kills it and its children, and raises."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(arguments, env=os.environ | variables, start_new_session=True, **pipes) as process:
            try:
                output, _ = process.communicate(timeout=self.remaining_seconds)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        return subprocess.CompletedProcess(arguments, process.returncode, output)
