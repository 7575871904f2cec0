"""The training loop: step, log, evaluate, save."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import jax
from etils import epath
from tqdm.auto import tqdm

from jaxdet.data.feed import Feed
from jaxdet.evaluation.summary import decimals, headline
from jaxdet.training import hosts
from jaxdet.training.checkpoint_writer import CheckpointWriter
from jaxdet.training.checkpoints import Checkpoints
from jaxdet.training.devices import MappedStep, StepMetrics
from jaxdet.training.faults import Interrupted, Skips, deferred_signals, run_before_termination
from jaxdet.training.hosts import tell
from jaxdet.training.logs import Logs
from jaxdet.training.phases import PhasedFeed
from jaxdet.training.progress import Progress, Row
from jaxdet.training.recipe import Recipe
from jaxdet.training.state import State
from jaxdet.training.step import Share
from jaxdet.training.throughput import Throughput
from jaxdet.training.validation import Validator
from jaxdet.training.waiting import InputWait


@dataclass
class Loop:
    """Takes a run from `progress` to its end. Every host runs it, and all take the same branches."""

    recipe: Recipe
    step: MappedStep
    feed: Feed | PhasedFeed
    image_names: Sequence[str]
    validator: Validator
    folder: epath.Path
    progress: Progress
    on_metrics: Callable[[Row], object] | None = None

    _logs: Logs | None = field(default=None, init=False)  # on the lead host
    _skips: Skips = field(default_factory=Skips, init=False)
    _input: InputWait = field(default_factory=InputWait, init=False)

    def __post_init__(self) -> None:
        self._checkpoints = Checkpoints(self.folder / "checkpoints")
        self._writer = CheckpointWriter(self._checkpoints)  # only the lead host's is given anything to write
        self._throughput = Throughput()

    def run(self, state: State) -> None:
        """Trains from `state`, which is on the devices and is used up. Raises `Interrupted` after a signal."""
        recipe, progress = self.recipe, self.progress
        hosts.on_lead(self._open_logs)
        bar = tqdm(
            desc="Training",
            initial=progress.step,
            total=recipe.steps,
            unit="step",
            mininterval=0.1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30,  # logs keep every redraw
            maxinterval=30,
            disable=not hosts.is_lead() or progress.step == recipe.steps,
        )
        with (
            bar,
            run_before_termination(self._writer.wait_until_idle),
            self._writer,
            closing(self.feed.batches(progress.step, recipe.steps)) as host_batches,
            closing(self.step.prefetch_batches(host_batches)) as batches,
        ):
            # An evaluation follows the start of a checkpoint, so a run that is stopped during one loses no step.
            while True:
                if progress.step in recipe.evaluation_steps and progress.evaluated_step != progress.step:
                    self._evaluate(state)
                if progress.step == recipe.steps or self._out_of_patience():
                    break
                state = self._to_next_checkpoint(state, batches, bar)
            hosts.on_lead(self._writer.finish_write)
        if progress.step < recipe.steps:
            tell(
                f"Stopped early at step {progress.step:,}: no gain in {recipe.metric} for "
                f"{progress.since_gain} evaluations (train.patience)"
            )

    def _to_next_checkpoint(self, state: State, batches: Iterator[tuple[Any, Share]], bar: tqdm) -> State:
        interval = self.recipe.checkpoint_every
        # Only the lead reads its clock. The step passes its request to every host, so all save at the same step.
        is_timed = interval is None and hosts.is_lead()
        deadline = time.monotonic() + 60 * self.recipe.checkpoint_minutes if is_timed else math.inf
        self._throughput.start_timer(time.perf_counter())
        with deferred_signals() as signals:
            unread, is_requested = None, False
            for step, (examples, share) in enumerate(self._input.timed(batches), self.progress.step + 1):
                # After a failed write, the next checkpoint raises its error on every host.
                checkpoint = time.monotonic() >= deadline or self._writer.has_failed
                state, metrics = self.step.dispatch_step(state, share, stop=bool(signals), checkpoint=checkpoint)
                end_time = self._input.watch(metrics.packed)
                # Metrics are read one step late, so that the devices have work while the host waits for them.
                if unread:
                    is_requested = self._count(*unread, bar)
                unread = metrics, end_time, examples.index
                is_due = step in self.recipe.evaluation_steps or (interval is not None and step % interval == 0)
                if is_due or is_requested or (signals and jax.process_count() == 1):
                    self._count(*unread, bar)
                    break
            hosts.on_lead(lambda: self._writer.start_write(state, self.progress, self._flush_logs))
            if received := [number for each in hosts.gather(signals) for number in each]:
                hosts.on_lead(self._writer.finish_write)
        if received:
            tell(f"Saved step {self.progress.step:,} in {self.folder}; run the same command to resume")
            raise Interrupted(received[0])
        return state

    def _count(self, metrics: StepMetrics, end_time: Future[float], index: Any, bar: tqdm) -> bool:
        """Records a step, and returns whether any host requested a stop or a checkpoint."""
        values = metrics.fetch_values()
        stop, checkpoint, finite = values.pop("stop"), values.pop("checkpoint"), values.pop("finite")
        self._throughput.add_step(values.pop("image_count"), end_time.result())
        self.progress.add_step(values if finite else None)
        step = self.progress.step
        if finite:
            images_per_second = self._throughput.get_recent_rate()
            bar.set_postfix_str(f"loss {values['loss']:.3f}, {images_per_second:,.1f} images/s", refresh=False)
        else:
            self._skips.add(step, [self.image_names[row] for share in hosts.gather(index) for row in share])
        bar.update()
        if step % self.recipe.log_every == 0 or step == self.recipe.steps:
            timings = {
                "images_per_second": round(self._throughput.take_mean_rate(), 3),
                "input_wait": round(self._input.take_share(), 4),
            }
            self._log({"epoch": step / self.feed.steps_per_epoch, **self.progress.take_means(), **timings})
        return bool(stop or checkpoint)

    def _evaluate(self, state: State) -> None:
        scores = self.validator.score(state.model_variables())
        # The model directory must not hold weights from a step that has no checkpoint.
        hosts.on_lead(self._writer.finish_write)
        score = scores[self.recipe.metric] if self.validator.selects_best else None  # with None the latest weights win
        self._log(headline(scores))
        shown = [
            name for name in dict.fromkeys((self.recipe.metric, "AP", "AP50", "mask_AP", "mask_AP50")) if name in scores
        ]
        tell(f"Step {self.progress.step:,}: {', '.join(f'{name} {decimals(scores[name])}' for name in shown)}")
        if self.progress.is_best(score):
            self.validator.keep_latest()
        self.progress.add_score(score)
        hosts.on_lead(lambda: self._checkpoints.update(self.progress))
        hosts.on_lead(self._flush_logs)

    def _out_of_patience(self) -> bool:
        return self.recipe.patience is not None and self.progress.since_gain >= self.recipe.patience

    def _open_logs(self) -> None:
        self._logs = Logs(self.folder, self.progress.rows)

    def _log(self, values: Row) -> None:
        row = {"step": self.progress.step, **values, "time": round(time.time(), 3)}
        self.progress.rows.append(row)
        if self._logs:
            self._logs.add(row)
            if self.on_metrics:
                self.on_metrics(dict(row))

    def _flush_logs(self) -> None:
        assert self._logs is not None
        self._logs.flush()
