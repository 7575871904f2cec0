"""`jaxdet.train`: from a config and data to a trained model in a work folder."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from jaxdet import evaluation
from jaxdet.detectors import nest, settings_of, variable_shapes
from jaxdet.errors import UserError
from jaxdet.inference import Model, Predictor, load_model
from jaxdet.training import hosts
from jaxdet.training.checkpoints import Arrays, Checkpoints, fill_state
from jaxdet.training.devices import AXIS, MappedStep, activation_dtype, describe_devices
from jaxdet.training.faults import explained
from jaxdet.training.files import work_path
from jaxdet.training.fitting import untrained_model
from jaxdet.training.hosts import tell
from jaxdet.training.inputs import ConfigSpec, Data, read_config, read_data
from jaxdet.training.loop import Loop
from jaxdet.training.optimizer import Schedule
from jaxdet.training.phases import create_training_feed
from jaxdet.training.progress import Progress, Row
from jaxdet.training.recipe import Recipe
from jaxdet.training.record import Record, write_record
from jaxdet.training.request import Request
from jaxdet.training.resuming import RunFinder
from jaxdet.training.state import State
from jaxdet.training.validation import Validator
from jaxdet.training.workdir import check_hosts_agree, claimed
from jaxdet.weights import initial_variables


@dataclass(frozen=True)
class Run:
    """A finished run."""

    metrics: dict[str, Any]  # the best weights' scores, as in metrics.json
    detector: Predictor = field(repr=False)  # with those weights
    workdir: epath.Path


def train(
    config: ConfigSpec | None = None,
    *,
    data: Any = None,
    workdir: str | os.PathLike[str] | None = None,
    init: str | os.PathLike[str] | Predictor | Model | None = None,
    overrides: Mapping[str, Any] | None = None,
    train_split: str | None = None,
    val_split: str | None = None,
    on_metrics: Callable[[Row], object] | None = None,
    distributed: bool = False,
    **data_options: Any,
) -> Run:
    """Trains a detector, or resumes the same run from its last checkpoint.

    Args:
        config: a name such as `"retinanet:small"`, a file, or a config.
        data: what `jaxdet.data.open_dataset` takes. With none, a reduced model trains on generated shapes or text.
        workdir: the run's folder. By default it is under `runs/`, named after the config and the data.
        init: a model to fine-tune. With no config it implies its family's `:small`.
        overrides: values by dotted field, such as `{"train.epochs": 3}`.
        train_split: the split to train on, such as `"trainval"`. It sets `train.train_split`.
        val_split: the split that is scored and that picks the best weights. It sets `train.val_split`.
        on_metrics: called with each new row of `metrics.jsonl`, on the lead host.
        distributed: first join the other hosts of a TPU pod, or of a Slurm or Open MPI job.
        data_options: the other arguments of `open_dataset`, such as `classes`.

    Raises:
        UserError: for a mistake in the arguments, before anything compiles; or for a fault such as a full disk.
        KeyboardInterrupt: after Ctrl-C or SIGTERM, once a checkpoint is saved.
    """
    if distributed:
        hosts.join()
    splits = {"train.train_split": train_split, "train.val_split": val_split}
    overrides = {**(overrides or {}), **{name: split for name, split in splits.items() if split}}
    requested, start = read_config(config, overrides, init, shapes=data is None)
    if hosts.is_lead():
        describe_devices()

    with explained(batch_size=requested.train.batch_size, accumulate=requested.train.accumulate):
        request = hosts.together(
            lambda: Request.from_command(config, overrides, requested, start, has_init_argument=init is not None)
        )
        finder = RunFinder(request, requested, data, data_options)
        run = finder.resolve_run(None if workdir is None else work_path(workdir))
        checked, folder = run.config, run.directory
        check_hosts_agree(run.settings)
        source = hosts.together(lambda: read_data(finder.dataset, checked, {}, tables=run.tables))
        recipe = Recipe.from_config(checked, steps_per_epoch=source.feed.steps_per_epoch, steps=run.steps)
        model = untrained_model(
            checked,
            source,
            keep_anchors=run.settings["init"] is not None,
            keep_limits="model.max_detections" in request.overridden,
            recorded=run.previous.model if run.previous else None,
            is_resumed=run.previous is not None,
        )
        dtype = activation_dtype(checked.train.precision)
        module = model.module.clone(dtype=dtype, axis_name=AXIS)
        split = _describe_split(source, checked.seed)
        model_settings = settings_of(model.module)
        record = Record(run.settings, request, run.data, finder.source.digest, model_settings, recipe.steps, split)

        with claimed(folder, checked.name, run.previous):
            tell(
                f"{checked.name} in {folder}: {recipe.steps:,} steps of {checked.train.batch_size} images in "
                f"{np.dtype(dtype).name}, at a rate of {recipe.peak_rate:.3g} after {recipe.warmup_steps} of warm-up"
            )
            state, progress = hosts.together(lambda: _starting_point(folder, checked, recipe, model, start))
            if len(set(hosts.gather(progress.step))) > 1:
                raise UserError(f"the hosts see different checkpoints in {folder}; start them again in a minute")
            hosts.on_lead(lambda: write_record(folder, record))

            step, validator = MappedStep(module, recipe), Validator(model, source, folder)
            state = step.place(state)
            feed = create_training_feed(checked, source, recipe)
            loop = Loop(recipe, step, feed, source.train.image_names, validator, folder, progress, on_metrics)
            loop.run(state)
            if not validator.has_best:  # it dates from before this run was resumed
                validator.score(hosts.together(lambda: _best_variables(folder, checked, recipe, model, progress)))
                validator.keep_latest()
            metrics, detector = validator.finish(progress.rows)

    tell(f"The {'best' if source.selects_best else 'last'} weights are from step {progress.best_step:,}:")
    if hosts.is_lead():
        evaluation.announce(metrics)
    tell(f"Use them with --model={folder}, which also holds report.html and pictures/")
    return Run(metrics, detector, folder)


def _starting_point(
    folder: epath.Path, config: ConfigDict, recipe: Recipe, model: Model, init: Model | None
) -> tuple[State, Progress]:
    saved = Checkpoints(folder / "checkpoints").newest()
    if saved is None:
        variables = initial_variables(model.module, config, class_names=model.class_names, init=init)
        return State.create(model.module, variables, recipe), Progress(steps=recipe.steps)

    arrays, progress = saved
    if progress.step > recipe.steps:
        raise UserError(
            f"{folder} holds a run that is at step {progress.step:,}, past the {recipe.steps:,} asked for; "
            "ask for more, or choose another --workdir"
        )
    done = progress.step == recipe.steps
    tell(f"This run has taken all its {recipe.steps:,} steps" if done else f"Resuming from step {progress.step:,}")
    if progress.steps != recipe.steps and not done:
        old = Schedule.from_recipe(replace(recipe, steps=progress.steps)).compute_learning_rate(progress.step - 1)
        new = Schedule.from_recipe(recipe).compute_learning_rate(progress.step)
        tell(
            f"The run's length changes from {progress.steps:,} steps to {recipe.steps:,}. The schedule is laid out "
            f"again over the new length, so the learning rate goes from {old:.3g} to {new:.3g}, and the result will "
            "differ from that of a run of this length from the start."
        )
    progress.steps = recipe.steps
    return _restored(arrays, model, recipe), progress


def _restored(arrays: Arrays, model: Model, recipe: Recipe) -> State:
    blank = jax.tree.map(lambda like: np.empty(like.shape, like.dtype), nest(variable_shapes(model.module)))
    return fill_state(State.create(model.module, blank, recipe), arrays)


def _best_variables(folder: epath.Path, config: ConfigDict, recipe: Recipe, model: Model, progress: Progress) -> Any:
    """From the best checkpoint, or from the saved model if that checkpoint is damaged or gone."""
    saved = Checkpoints(folder / "checkpoints").read(progress.best_step or progress.step)
    if saved is None:
        return load_model(folder / "model", config).variables
    return _restored(saved[0], model, recipe).model_variables()


def _describe_split(data: Data, seed: int) -> dict[str, Any] | None:
    if not data.held_out:
        return None
    return {"seed": seed} | {table.split: list(table.image_names) for table in (data.train, data.val)}
