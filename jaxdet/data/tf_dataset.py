"""The trainer's input pipeline as a `tf.data.Dataset`, for custom training loops."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxdet.data.checks import read_training_tables, split_as_trained
from jaxdet.data.dataset import open_dataset
from jaxdet.data.split_selection import trainable_split
from jaxdet.errors import UserError

if TYPE_CHECKING:
    import tensorflow as tf
    from ml_collections import ConfigDict

_MAX_STEP = 2**62  # within the int64 of `tf.data.Dataset.range`


def create_tf_dataset(
    config: "str | os.PathLike[str] | ConfigDict",
    *,
    data: Any = None,
    split: str = "train",
    overrides: Mapping[str, Any] | None = None,
    start_step: int = 0,
    epochs: int | None = None,
    **data_options: Any,
) -> "tf.data.Dataset":
    """Returns this host's batches as a `tf.data.Dataset`. For the training split they are those of `jaxdet.train`.

    An element is a dictionary of padded uint8 images and their targets. `jaxdet.data.feed.Staged.from_dict` converts
    its NumPy form, and `Staged.prepare` then resizes and augments it on the device.

    Args:
        config: a name such as `"retinanet:small"`, a file, or a config.
        data: what `open_dataset` takes. With none, the config's generated dataset and reduced recipe are used.
        split: the split to read. Only the training split is augmented.
        overrides: values by dotted field, such as `{"train.batch_size": 8}`.
        start_step: the first step, counted from 0. Earlier batches are not read.
        epochs: the number of epochs from step 0. By default the training split repeats, and another split has one.
        data_options: the other arguments of `open_dataset`, such as `classes`.

    Raises:
        UserError: for an invalid argument or dataset, or if TensorFlow cannot be imported.
    """
    # These import Flax, which `import jaxdet.data` must not.
    from jaxdet.config import load_config
    from jaxdet.data.feed.construction import create_feed
    from jaxdet.data.proposals import ProposalRule
    from jaxdet.data.resize import ResizeRule

    if start_step < 0:
        raise UserError(f"start_step is {start_step}; it must be 0 or more")
    if epochs is not None and epochs < 1:
        raise UserError(f"epochs is {epochs}; it must be 1 or more, or None")
    config = load_config(
        os.fspath(config) if isinstance(config, os.PathLike) else config, overrides, shapes=data is None
    )
    dataset = open_dataset(f"generated:{config.generated}" if data is None else data, **data_options)
    # A dataset's only split may have any name, and training holds part of it out.
    training_names = ("train", config.train.train_split)
    is_training = split in training_names or (
        len(dataset.splits) > 1 and (dataset.find(split) or "") == trainable_split(dataset)
    )
    if is_training:
        table, _ = read_training_tables(dataset, config)
    else:
        table = split_as_trained(dataset, split, config.seed)
    rule = ResizeRule.from_config(config).fitted_to(table.sizes, config.resize.max_canvases)
    feed = create_feed(config, table, rule, ProposalRule.from_config(config), augment=is_training)
    stop_step = _MAX_STEP if is_training and epochs is None else (epochs or 1) * feed.steps_per_epoch
    return feed.to_tf_dataset(start_step, stop_step)
