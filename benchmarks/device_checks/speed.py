"""Times jaxdet beside PyTorch. All processes compile concurrently, and then use the device one at a time."""

import math
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict
from subprocess import CalledProcessError
from threading import Timer

from comparison import measuring
from comparison.cases import COCO_BATCH_COUNT, JAXDET, write_photo
from timing import spread

from device_checks.profiles import summarize_profile

REPEAT_COUNT = 3
TIMING_SECONDS_PER_WORKER = 3  # reserved before the deadline


class Contender:
    """One side's process for one case."""

    def __init__(self, case, side, **variables):
        self.case, self.side, self.task = case, side, "train" if case.train else "batch"
        self.worker = measuring.start(
            side, case.device, case.output, XLA_PYTHON_CLIENT_PREALLOCATE="false", **variables
        )
        self.row = {"stage": "speed", "family": case.family, "task": self.task, "side": side}

    def build_model(self):
        self.row |= self.worker.ask(do="build", **asdict(self.case))

    def warm_up(self):
        first = self.worker.ask(do="first", task=self.task)
        self.row |= {"first_call_seconds": round(first["first"], 1)} | (first["result"] if self.case.train else {})
        self.worker.time(COCO_BATCH_COUNT - 1)  # CUDA graphs are recorded in the second and third calls
        self.worker.ask(do="release_memory")

    def measure_speed(self):
        self.worker.time(COCO_BATCH_COUNT)  # allocates the released memory again
        seconds = spread([self.worker.time(COCO_BATCH_COUNT) for _ in range(REPEAT_COUNT)])
        self.row |= {f"{name}_ms": round(1e3 * value, 2) for name, value in seconds.items()}
        self.row["images_per_second"] = round(self.case.batch / seconds["median"], 1)

    def save_profile(self, directory):
        self.worker.ask(do="save_profile", directory=str(directory), calls=COCO_BATCH_COUNT)
        self.row |= summarize_profile(directory, COCO_BATCH_COUNT)

    def close(self):
        self.worker.process.kill()
        self.worker.process.wait()

    def report_failure(self, error):
        self.close()
        return self.row | {"passed": False, "error": str(error)}


def compare_speed(groups, profile_directory, deadline):
    """Yields a row for each contender. Each of `groups` lists one case's contenders, with jaxdet last."""
    contenders = [contender for group in groups for contender in group]

    def kill_workers():
        for contender in contenders:
            contender.worker.process.kill()

    timer = Timer(deadline.remaining_seconds, kill_workers)
    timer.start()
    with ThreadPoolExecutor(2 * len(contenders)) as pool:
        try:
            futures = _start_warm_up(contenders, pool)
            wait(futures.values(), deadline.remaining_seconds - TIMING_SECONDS_PER_WORKER * len(contenders))
            errors = {each: future.exception() if future.done() else "timeout" for each, future in futures.items()}
            for contender in filter(errors.get, contenders):
                yield contender.report_failure(errors[contender])
            for group in groups:
                yield from _time_group([each for each in group if not errors[each]], profile_directory)
        finally:
            timer.cancel()
            kill_workers()


def _start_warm_up(contenders, pool):
    """A future for each contender. A family's first contender writes the weights that the others load."""
    weights_written, futures = {}, {}

    def prepare(contender, is_writer):
        weights_written[contender.case.family].result()
        if not is_writer:
            contender.build_model()
        contender.warm_up()

    for contender in contenders:
        case = contender.case
        if is_writer := case.family not in weights_written:
            write_photo(case.photo, *case.photo_size)
            weights_written[case.family] = pool.submit(contender.build_model)
        futures[contender] = pool.submit(prepare, contender, is_writer)
    return futures


def _time_group(group, profile_directory):
    best_baseline_ms = math.inf
    for contender in group:
        row = contender.row
        try:
            contender.measure_speed()
            if contender.side == JAXDET:
                contender.save_profile(profile_directory / row["family"] / row["task"])
        except (CalledProcessError, BrokenPipeError) as error:
            yield contender.report_failure(error)
            continue
        if contender.side != JAXDET:
            best_baseline_ms = min(best_baseline_ms, row["median_ms"])
        elif math.isfinite(best_baseline_ms):
            row["speedup"] = round(best_baseline_ms / row["median_ms"], 2)
        contender.close()
        yield row | {"passed": math.isfinite(row.get("loss", 0))}
