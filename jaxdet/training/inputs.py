"""From the arguments of `train` to a checked config, model and data. Nothing here compiles."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
from ml_collections import ConfigDict

from jaxdet import detectors
from jaxdet.config import load_config
from jaxdet.data import Dataset, Table, open_dataset
from jaxdet.data.augment import Augmentation
from jaxdet.data.checks import get_split_settings, read_training_tables
from jaxdet.data.feed import Feed
from jaxdet.data.feed.construction import create_feed
from jaxdet.data.mask_crops import mask_problems
from jaxdet.data.problems import report
from jaxdet.data.proposals import SELECTIVE_SEARCH, ProposalRule
from jaxdet.data.resize import ResizeRule
from jaxdet.data.split_selection import select_splits
from jaxdet.errors import UserError
from jaxdet.inference import Model, load_model
from jaxdet.inference.proposals import check_taken
from jaxdet.training.hosts import tell
from jaxdet.training.recipe import check_fields

type ConfigSpec = str | os.PathLike[str] | ConfigDict


@dataclass(frozen=True)
class Data:
    """A data set, ready to train on."""

    name: str
    train: Table
    val: Table
    held_out: bool  # whether `val` was taken from the training images
    rule: ResizeRule
    proposals: ProposalRule | None
    feed: Feed
    selects_best: bool = True  # whether the scores on `val` choose the checkpoint


def read_config(
    spec: ConfigSpec | None, overrides: Mapping[str, Any] | None, init: Any, *, shapes: bool
) -> tuple[ConfigDict, Model | None]:
    """The config, and the model to fine-tune. Given only that model, the config is its family's `:small`."""
    if spec is None and init is None:
        raise UserError("give a config, such as --config=retinanet:small, or a model to fine-tune with --init")
    model = _read_model(init, spec)
    settings = None
    if spec is None and model is not None:
        settings = detectors.settings_of(model.module)
        if settings["family"] not in detectors.families():
            raise UserError("the model to fine-tune is not one of jaxdet's families; give its config too")
        spec = f"{settings['family']}:small"
        if (rule := model.resize).fit == "stretch":  # its anchors, and perhaps its weights, are for that one size
            kept = {f"resize.{name}": getattr(rule, name) for name in ("fit", "antialias", "whole_levels")}
            overrides = {
                **kept,
                "image_size": rule.size,
                "resize.max_aspect": rule.max_size / rule.size,
                **(overrides or {}),
            }
    if model is not None and model.resize.value_range:  # its weights are for images scaled by that range
        overrides = {"resize.value_range": model.resize.value_range, **(overrides or {})}
    if overrides and "train.epochs" in overrides:
        overrides = {"train.min_steps": 0, **overrides}
    config = load_config(spec, overrides, shapes=shapes, model=settings)  # type: ignore[arg-type]

    # Mistakes in these should not wait for the data to be read.
    check_fields(config)
    Augmentation(**config.augment)
    ResizeRule.from_config(config)
    module, proposals = detectors.build(config, num_classes=1), ProposalRule.from_config(config)
    check_taken(proposals, module)
    if config.train.metric.startswith("mask_") and not module.mask_side:
        raise UserError(f"train.metric is {config.train.metric}, but this detector gives no masks; choose AP")
    if config.train.batch_size % jax.process_count():
        raise UserError(
            f"train.batch_size is {config.train.batch_size}; make it a multiple of {jax.process_count()} hosts"
        )
    if shapes:
        what = "a reduced model" if config.name.endswith(":shapes") and settings is None else "this model"
        source = f"the generated {config.generated}"
        tell(f"No --data was given, so {what} trains on {source}. Pass --data=FOLDER for real data.")
    if model is None and config.init:
        model = load_model(config.init)
    before, now = (rule and rule.source for rule in (model and model.proposals, proposals))
    if now == SELECTIVE_SEARCH and before not in (None, now):
        tell(
            "The model to fine-tune was trained on a file's proposals, and this run uses selective search. "
            "--config.proposals.source=FILE gives it a file's."
        )
    return config, model


def _read_model(init: Any, spec: ConfigSpec | None) -> Model | None:
    if not isinstance(init, str | os.PathLike):
        return getattr(init, "model", init)  # a predictor's, a `Model`, or None
    try:
        return load_model(init)
    except UserError:
        if spec is None:
            raise
        return load_model(init, spec)  # type: ignore[arg-type]  # it may have parts that only the config defines


def open_data(data: Any, config: ConfigDict, options: Mapping[str, Any]) -> Dataset:
    """Opens a dataset. With no `data`, it is the config's generated one."""
    return open_dataset(f"generated:{config.generated}" if data is None else data, **options)


def read_data(
    data: Any, config: ConfigDict, options: Mapping[str, Any], *, tables: tuple[Table, Table] | None = None
) -> Data:
    """Opens and checks a dataset, and fits the canvases to it. `tables` replaces the ones that it reads."""
    dataset = open_data(data, config, options)
    train, val = tables or read_training_tables(dataset, config)
    rule = ResizeRule.from_config(config).fitted_to(train.sizes, config.resize.max_canvases)
    module, proposals = detectors.build(config, num_classes=1), ProposalRule.from_config(config)
    if module.mask_side:
        report(mask_problems(train) + mask_problems(val, needs_masks=config.train.metric.startswith("mask_")))
    if proposals:
        proposals.for_table(val)  # so that a fault shows now, and not at the first evaluation
    feed = create_feed(config, train, rule, proposals)
    selection = select_splits(dataset, **get_split_settings(config))
    return Data(dataset.name, train, val, selection.holds_out, rule, proposals, feed, selection.selects_best)
