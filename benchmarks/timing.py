"""Times jaxdet and a peer in turns, each in its own process, so that both meet the same machine.

A benchmark script gives `serve` a function that builds a case and returns the call to time. `Worker` starts such a
script, and `compare` alternates between workers.
"""

import json
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

VECTORS = {"avx512f": "AVX-512, 512 bits", "avx2": "AVX2, 256 bits", "asimd": "Neon, 128 bits"}


def answer(handle):
    """Answers a `Worker` on standard input, with the dictionary that `handle(**request)` returns."""
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        print(json.dumps(handle(**json.loads(line)) | {"peak": peak_memory()}), file=replies, flush=True)


def serve(make):
    """Times calls for a `Worker`. `make(**case)` returns a function that does the work and waits for it."""
    call = None

    def handle(calls, case=None):
        nonlocal call
        if case is not None:
            call = None  # frees the last case before the next is built
            call = make(**case)
        return {"seconds": seconds_each(call, calls)}

    answer(handle)


def seconds_each(call, calls=1, wait=lambda: None):
    """The mean time of some calls in a row. `wait` returns when a device has finished them."""
    start = time.perf_counter()
    for _ in range(calls):
        call()
    wait()
    return (time.perf_counter() - start) / calls


def peak_memory():
    """The most resident bytes that this process has had."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss starts from the parent's.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peer_python():
    """The interpreter that has the peers: `$JAXDET_PEER_PYTHON`, or this one."""
    return os.environ.get("JAXDET_PEER_PYTHON", sys.executable)


class Worker:
    """A process that runs `script ARGUMENTS`, which calls `serve` or `answer`."""

    def __init__(self, script, *arguments, python=sys.executable, env=None):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([python, script, *arguments], stdin=pipe, stdout=pipe, text=True, env=env)
        self.peak = 0  # resident bytes, over the process's life

    def ask(self, **request):
        """The process's reply."""
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise subprocess.CalledProcessError(self.process.wait(), self.process.args)
        reply = json.loads(line)
        self.peak = max(self.peak, reply.pop("peak"))
        return reply

    def time(self, calls=1, **request):
        """Seconds a call."""
        return self.ask(calls=calls, **request)["seconds"]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.communicate()


def compare(workers, case, *, repeats=5, least_seconds=0.05):
    """For each named worker: the first call's seconds, and the median, least and most of the warm ones."""
    first = {name: worker.time(case=case) for name, worker in workers.items()}
    warm = take_turns(workers, repeats=repeats, least_seconds=least_seconds)
    return {name: {"first": first[name], **spread(times)} for name, times in warm.items()}


def take_turns(workers, *, repeats, least_seconds):
    """Each named worker's seconds a call, in `repeats` turns that each last about `least_seconds` or more."""
    times, calls = {name: [] for name in workers}, {}
    while due := [name for name in workers if len(times[name]) < repeats]:
        for name in due:
            time.sleep(0.02)  # lets the other worker's threads stop spinning
            seconds = workers[name].time(calls.get(name, 1))
            # The first turn finds how many calls fill one. It counts only if a single call does.
            if name in calls or 2 * seconds > least_seconds:
                times[name].append(seconds)
            calls.setdefault(name, max(1, int(least_seconds / seconds)))
    return times


def spread(times):
    """The median, the least and the most."""
    return {"median": statistics.median(times), "min": min(times), "max": max(times)}


def machine():
    """The processor's name, its widest vectors, and the number of cores."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    widest = next((f" ({vectors})" for flag, vectors in VECTORS.items() if flag in text.split()), "")
    return f"{name[1] if name else platform.processor()}{widest}, {cores()} cores"


def cores():
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
