"""What is checked before training, and the two tables that training gets."""

import dataclasses
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxdet.config.flip_pairs import find_undeclared_pairs, get_flipped_labels, parse_flip_pairs
from jaxdet.data.concatenation import concatenate_tables
from jaxdet.data.dataset import Dataset
from jaxdet.data.problems import Problem, listing, report
from jaxdet.data.split_selection import SplitSelection, select_splits, training_splits
from jaxdet.data.splitting import validation_rows
from jaxdet.data.table import Table
from jaxdet.messages import say

_OVERHANG = 0.01  # pixels; YOLO's six decimals alone put boxes a little past the edge
_MIN_EVIDENCE_COUNT, _MIN_EVIDENCE_FRACTION = 5, 0.25  # of overhanging boxes, to suspect their format


def training_tables(
    dataset: Dataset,
    *,
    seed: int,
    flips: bool,
    flip_pairs: Any = (),
    validate_on: str = "val",
    train_split: str = "",
    val_split: str = "",
) -> tuple[Table, Table]:
    """The checked training and validation tables. Holds out part of the first if the dataset has no second.

    Args:
        dataset: the result of `open_dataset`.
        seed: chooses the images that are held out.
        flips: whether the augmentation has flips.
        flip_pairs: as in `config.augment`.
        validate_on, train_split, val_split: as in `config.train`.
    """
    selection = select_splits(dataset, validate_on=validate_on, train_split=train_split, val_split=val_split)
    problems = [problem for split in selection.names for problem in split_problems(dataset, split)]
    problems = [*dataset.problems, *problems]
    if any(problem.severity != "warning" for problem in problems):
        report(problems)
    train, val = create_selected_tables(dataset, selection, seed)
    if selection.val is not None:
        problems += overlap_problems([train, val])
    report(problems + class_problems(dataset, train, val) + find_flip_problems(dataset, flips, flip_pairs))
    if selection.scores_training_images:
        say("The scores are of the training images, so they say how well the model fits and not how it generalises")
    elif selection.holds_out:
        say(f"{dataset.name} has no validation split: holding out {len(val):,} of its images, chosen by seed {seed}")
    elif not selection.selects_best:
        say(f"The scores are of the split {val.split!r}, so the run keeps its last weights and not its best")
    used = (train,) if selection.scores_training_images else (train, val)
    counts = (f"{len(table):,} {table.split} images with {len(table.boxes):,} objects" for table in used)
    say(f"{dataset.name}: {', '.join(counts)}; {len(dataset.class_names)} classes: {listing(dataset.class_names, 8)}")
    return train, val


def read_training_tables(dataset: Dataset, config: Any) -> tuple[Table, Table]:
    """Returns `training_tables` for the settings in `config`."""
    return training_tables(dataset, seed=config.seed, **get_flip_settings(config), **get_split_settings(config))


def get_split_settings(config: Any) -> dict[str, Any]:
    """Returns the keyword arguments of `select_splits`."""
    return {name: config.train[name] for name in ("validate_on", "train_split", "val_split")}


def get_flip_settings(config: Any) -> dict[str, Any]:
    """Returns the arguments `flips` and `flip_pairs`."""
    augment = config.augment
    return {"flips": augment.flip > 0 or augment.vertical_flip > 0, "flip_pairs": augment.flip_pairs}


def concatenate_training_splits(dataset: Dataset, selection: SplitSelection) -> Table:
    """Returns all the images of `selection.train`, before any is held out."""
    tables = [dataset.inspect(split)[0] for split in selection.train]
    return concatenate_tables(tables, split="+".join(selection.train), prefixes=selection.train)


def create_selected_tables(dataset: Dataset, selection: SplitSelection, seed: int) -> tuple[Table, Table]:
    """Returns the training and validation tables, unchecked."""
    train = concatenate_training_splits(dataset, selection)
    if selection.holds_out:
        return hold_out(train, seed)
    return train, train if selection.val is None else dataset.inspect(selection.val)[0]


def split_as_trained(dataset: Dataset, split: str, seed: int) -> Table:
    """A split by name. If the data set has neither, "train" and "val" are the sides of training's seeded split."""
    if split in ("train", "val") and not dataset.find("train") and not dataset.find("val"):
        say(f"{dataset.name} has no split {split!r}: using the one that training makes with seed {seed}")
        return hold_out(dataset.table(training_splits(dataset)[0]), seed)[split == "val"]
    return dataset.table(split)


def hold_out(table: Table, seed: int) -> tuple[Table, Table]:
    """One table as a training and a validation table."""
    held = validation_rows(table, seed)
    train, val = table.take(np.flatnonzero(~held)), table.take(np.flatnonzero(held))
    return dataclasses.replace(train, split="train"), dataclasses.replace(val, split="val")


def split_problems(dataset: Dataset, split: str, *, needs_labels: bool = True) -> list[Problem]:
    """The problems with a split's files and boxes."""
    table, problems = dataset.inspect(split)
    problems = problems + box_problems(table)
    if not table.usable().any() and not any(problem.severity == "error" for problem in problems):
        found = "only empty or ignored objects" if len(table.boxes) else "no labels"
        text = f"found {found} for its {len(table):,} images; looked in {dataset.origins[split]}"
        problems.append(Problem(f"split {split!r}", text, "error" if needs_labels else "warning"))
    return problems


def box_problems(table: Table) -> list[Problem]:
    """By image, the boxes that training clips, merges or leaves out."""
    empty = ~table.visible()
    overhanging = ~empty & (np.abs(table.clipped_boxes() - table.boxes) > _OVERHANG).any(axis=1)
    problems = _find_corners_read_as_sizes(table, overhanging)
    for mask, text in (
        (empty, "a box that is empty or outside the image, left out of training"),
        (overhanging, "a box past the image's edge, clipped for training"),
        (table.find_repeats(), "a duplicate of another object, merged for training and counted twice in scores"),
    ):
        rows, counts = np.unique(table.image_rows()[mask], return_counts=True)
        problems += [Problem(table.image_names[r], text, "warning", int(n)) for r, n in zip(rows, counts, strict=True)]
    return problems


def _find_corners_read_as_sizes(table: Table, overhanging: Bool[np.ndarray, "m"]) -> list[Problem]:
    """Many boxes overhang, and every one would fit its image if its width and height were its far corner."""
    if overhanging.sum() < max(_MIN_EVIDENCE_COUNT, _MIN_EVIDENCE_FRACTION * len(overhanging)):
        return []
    corners, sizes = table.boxes[:, :2], table.boxes[:, 2:] - table.boxes[:, :2]
    if not ((corners >= 0) & (sizes > corners) & (sizes <= table.sizes[table.image_rows(), ::-1] + 1)).all():
        return []
    text = (
        f"{overhanging.sum():,} of its {len(overhanging):,} boxes cross the image's edge, and none would if "
        "[x, y, width, height] were [x0, y0, x1, y1]; write widths and heights, or clip the boxes if they are right"
    )
    return [Problem(f"split {table.split!r}", text)]


def overlap_problems(tables: Sequence[Table]) -> list[Problem]:
    """The images that are in two splits, which makes scores look better than they are."""
    problems = []
    seen: dict[str, tuple[str, str]] = {}
    for table in tables:
        own = list(zip(table.digests(), table.image_names, strict=True))
        for digest, name in own:
            if digest in seen:
                split, other = seen[digest]
                text = f"the same image is in both {split} and {table.split}, which flatters the scores"
                problems.append(Problem(name if name == other else f"{name} = {other}", text, "warning"))
        seen |= {digest: (table.split, name) for digest, name in own}
    return problems


def class_problems(dataset: Dataset, train: Table, val: Table) -> list[Problem]:
    """Classes that a split lacks, or that look like one misspelt."""
    names, problems = dataset.class_names, []
    trained, scored = (set(table.labels[table.usable()].tolist()) for table in (train, val))
    for labels, text in (
        (scored - trained, "a class with no training objects, so it cannot be learnt"),
        (trained - scored, "a class with no validation objects, so it is not scored"),
    ):
        problems += [Problem(repr(names[label]), text, "warning") for label in sorted(labels)]
    spellings = defaultdict(list)
    for name in names:
        spellings[unicodedata.normalize("NFKC", name).casefold().strip()].append(name)
    for alike in spellings.values():
        if len(alike) > 1:
            text = "classes that differ only in case, spacing or encoding; --rename merges them"
            problems.append(Problem(" and ".join(map(repr, alike)), text, "warning"))
    return problems


def find_flip_problems(dataset: Dataset, flips: bool, flip_pairs: Any) -> list[Problem]:
    """Reports the classes that disable flips. Raises `UserError` if `flip_pairs` does not fit the classes."""
    declared = parse_flip_pairs(flip_pairs)
    get_flipped_labels(dataset.class_names, declared)
    if not flips or not (undeclared := find_undeclared_pairs(dataset.class_names, declared)):
        return []
    value = ",".join("=".join(pair) for pair in (*declared, *undeclared))
    text = f'flips are off, as the names suggest mirror images; --config.augment.flip_pairs="{value}" swaps the labels'
    return [Problem(" and ".join(map(repr, pair)), text, "warning") for pair in undeclared]
