"""Decides whether a dataset is the one that a run recorded, and restores that run's classes and split."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxdet.data import Dataset, Table, fingerprint
from jaxdet.data.checks import concatenate_training_splits, get_split_settings
from jaxdet.data.classes import add_classes, with_classes
from jaxdet.data.split_selection import select_splits
from jaxdet.detectors import Detector
from jaxdet.training.record import DATA_KEYS, Record
from jaxdet.training.request import Description
from jaxdet.training.source_digest import SourceState

Tables = tuple[Table, Table]  # for training and for validation


def describe_tables(tables: Tables) -> Description:
    """The classes, and each table's size and fingerprint, under `DATA_KEYS`."""
    summaries = [f"{len(table)} images, {len(table.boxes)} objects, hash {fingerprint(table)[:12]}" for table in tables]
    return dict(zip(DATA_KEYS, [list(tables[0].class_names), *summaries], strict=True))


def is_source_unchanged(record: Record, source: SourceState, data_name: str, tables: Tables, module: Detector) -> bool:
    """Whether `tables`, which differ from the recorded ones, come from the same files and data options."""
    if (evidence := record.first_release) is None:
        return source.digest is not None and source.digest == record.source_digest
    if _differs_only_in_unused_columns(record, tables, module):
        return True
    # With no digest on record, the files must be older than the run, and look like its dataset.
    image_count = sum(int(record.data[key].split()[0]) for key in DATA_KEYS[1:])
    return (
        source.change_time is not None
        and source.change_time <= evidence.verified_time
        and evidence.data_name in (None, data_name)
        and list(tables[0].class_names) == record.data["classes"]
        and sum(map(len, tables)) == image_count
    )


def restore_tables(record: Record, dataset: Dataset, config: ConfigDict, tables: Tables) -> Tables:
    """`tables`, with the run's class indices, and with its held-out images, so that none of them is trained on."""
    selection = select_splits(dataset, **get_split_settings(config))
    if selection.holds_out and record.split is not None and list(tables[1].image_names) != record.split["val"]:
        whole, held_out_names = concatenate_training_splits(dataset, selection), set(record.split["val"])
        is_held_out = np.array([name in held_out_names for name in whole.image_names])
        if 0 < is_held_out.sum() < len(whole):
            train, val = whole.take(np.flatnonzero(~is_held_out)), whole.take(np.flatnonzero(is_held_out))
            tables = replace(train, split="train"), replace(val, split="val")
    class_names = record.settings["classes"]
    return _restore_classes(tables[0], class_names), _restore_classes(tables[1], class_names)


def _restore_classes(table: Table, class_names: Sequence[str]) -> Table:
    added = [name for name in table.class_names if name not in class_names]
    missing = [name for name in class_names if name not in table.class_names]
    if not added and not missing and table.class_names == tuple(class_names):
        return table
    if len(added) == len(missing):  # the reader spells them differently
        return with_classes(table, tuple(class_names), dict(zip(added, missing, strict=True)))
    return with_classes(add_classes(table, class_names), tuple(class_names), {})


def _differs_only_in_unused_columns(record: Record, tables: Tables, module: Detector) -> bool:
    """Whether the recorded fingerprints return once some columns that `module` does not train on are dropped."""
    is_used = {"segmentations": module.mask_side, "keypoints": module.num_keypoints, "quads": module.has_quads}
    unused = [name for name in is_used if not is_used[name] and any(getattr(t, name) is not None for t in tables)]
    subsets = (subset for count in range(len(unused)) for subset in itertools.combinations(unused, count + 1))
    for subset in subsets:
        dropped: dict[str, Any] = dict.fromkeys(subset)
        if describe_tables((replace(tables[0], **dropped), replace(tables[1], **dropped))) == record.data:
            return True
    return False
