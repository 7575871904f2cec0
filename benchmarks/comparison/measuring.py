"""Runs the sides of a case, each in its own process, and records their rows."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from subprocess import CalledProcessError

from timing import Worker, cores, peer_python, spread, take_turns

from comparison import agreement
from comparison.cases import BENCHMARKS, JAXDET, family_of, write_photo
from comparison.memory import watching

CACHES = {JAXDET: "JAX_COMPILATION_CACHE_DIR", "compiled": "TORCHINDUCTOR_CACHE_DIR"}


def environment(device):
    """For every process that is timed: all the cores, one device, and this checkout."""
    paths = [BENCHMARKS, BENCHMARKS.parent, *filter(None, [os.environ.get("PYTHONPATH")])]
    fixed = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "JAX_NUM_CPU_DEVICES": "1"}
    fixed["JAX_PLATFORMS"] = "cpu" if device == "cpu" else f"{device},cpu"
    fixed |= dict.fromkeys(("PJRT_NPROC", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(cores()))
    if device == "cpu":
        # A pool of compiling processes would stay in the peer's memory.
        return os.environ | fixed | {"CUDA_VISIBLE_DEVICES": "", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    return os.environ | fixed | {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}


def caches(output):
    """The folder of each side that compiles: the user's, or one under `output`."""
    folders = {side: Path(os.environ.get(name) or Path(output) / f"{side}_cache") for side, name in CACHES.items()}
    # XLA compiles for a number of threads, which is not in JAX's key.
    return folders | {JAXDET: folders[JAXDET] / f"{cores()}_threads"}


def start(side, device, output, **overrides):
    variables = {CACHES[name]: str(folder) for name, folder in caches(output).items()}
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    variables["THP_MEM_ALLOC_ENABLE"] = str(int(side in ("channels_last", "compiled")))
    python = sys.executable if side == JAXDET else peer_python()
    return Worker("-m", "comparison.worker", side, python=python, env=environment(device) | variables | overrides)


def measure_rate(device, precision, output, results):
    """The better of JAX's and PyTorch's rates, once for each file of results."""
    if not results.latest("rate", device=device, precision=precision):
        replies = []
        for side in (JAXDET, "default"):
            with start(side, device, output) as worker:
                replies.append(worker.ask(do="rate", device=device, precision=precision))
        results.add("rate", device=device, precision=precision, rate=max(reply["rate"] for reply in replies))


def reference_of(case, results):
    """The results to agree with, and the FLOPs for one image. The first run also makes the weights and the photo."""
    key = {"family": case.family, "train": case.train, "size": f"{case.height}x{case.width}"}
    if not (case.photo.exists() and results.latest("reference", **key)):
        write_photo(case.photo, *case.photo_size)
        if family_of(case.family).PEER is None:
            return key | {"result": None, "flops": 0}
        with start(family_of(case.family).SETTINGS[0], "cpu", case.output) as worker:
            worker.ask(do="build", **asdict(replace(case, batch=2, device="cpu", precision="float32")))
            result = worker.ask(do="first", task="train" if case.train else "photo")["result"]
            results.add("reference", **key, result=result, flops=worker.ask(do="flops")["flops"] / (1 + case.train))
    return results.latest("reference", **key)[0]


def measure(case, tasks, sides, repeats, results):
    """Yields each side's row for each task. With no `repeats`, the sides only make their first calls."""
    reference = reference_of(case, results)
    # On an accelerator each side has the memory to itself.
    for group in [sides] if case.device == "cpu" and repeats else [[side] for side in sides]:
        with ExitStack() as stack, ThreadPoolExecutor() as pool:
            workers = {side: stack.enter_context(start(side, case.device, case.output)) for side in group}
            building = {side: pool.submit(worker.ask, do="build", **asdict(case)) for side, worker in workers.items()}
            built = {side: future.result() for side, future in building.items() if not future.exception()}
            for task in tasks:
                key = {"family": case.family, "task": task, "size": reference["size"], "device": case.device}
                key |= {"precision": case.precision, "images": 1 if task == "photo" else case.batch}
                firsts = {side: _first(workers[side], task, caches(case.output).get(side)) for side in built}
                built = {side: reply for side, reply in built.items() if firsts[side]}
                times = take_turns({side: workers[side] for side in built}, repeats=repeats, least_seconds=0.4)
                for side in group:
                    row = key | {"side": side, "failed": side not in built}
                    if side in built:
                        result = firsts[side].pop("result")
                        row |= agreement.check(case, result, reference["result"]) | (result if case.train else {})
                        row |= built[side] | firsts[side] | (spread(times[side]) if repeats else {})
                        row |= {"peak": workers[side].peak, "flops": reference["flops"] * key["images"]}
                    yield row


def _first(worker, task, cache):
    """A task's first call, and whether it added to the side's cache. None if the process failed."""

    def entries():
        return sum(len(files) for _, _, files in os.walk(cache)) if cache else 0

    before = entries()
    try:
        with watching(worker.process.pid) as totals:
            reply = worker.ask(do="first", task=task)
    except CalledProcessError:
        return None
    worker.peak = max(worker.peak, *totals)
    return reply | {"compiled_anew": entries() > before}
