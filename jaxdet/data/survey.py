"""Every split's problems and class counts, for `jaxdet check`."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxdet.data.checks import (
    class_problems,
    concatenate_training_splits,
    create_selected_tables,
    find_flip_problems,
    get_flip_settings,
    get_split_settings,
    overlap_problems,
    split_problems,
)
from jaxdet.data.dataset import Dataset
from jaxdet.data.mask_crops import mask_problems
from jaxdet.data.problems import Problem
from jaxdet.data.reading.unused_files import find_unused_image_directories
from jaxdet.data.split_selection import select_splits
from jaxdet.data.table import Table
from jaxdet.errors import UserError


@dataclass(frozen=True)
class Survey:
    """What is in a data set, and what is wrong with it."""

    problems: list[Problem]  # errors first
    counts: dict[str, dict[str, Any]]  # by split
    train: Table | None  # the sound part of the split that training would use


def survey(dataset: Dataset, config: Any, *, masks: bool = False) -> Survey:
    """Runs training's checks on every split, and stops at none of them. `masks` says that the detector learns them."""
    tables = {split: dataset.inspect(split)[0] for split in dataset.splits}
    problems = [*dataset.problems, *find_flip_problems(dataset, **get_flip_settings(config))]
    train: Table | None = None
    training_names: tuple[str, ...] = ()
    used_names: tuple[str, ...] = ()
    try:
        selection = select_splits(dataset, **get_split_settings(config))
        train = concatenate_training_splits(dataset, selection)
        training_names, used_names = selection.train, selection.names
        problems += class_problems(dataset, *create_selected_tables(dataset, selection, config.seed))
    except UserError as error:
        problems.append(Problem(dataset.name, str(error)))
    # VOC's trainval repeats train and val: of the two forms, the one that is not trained on is no overlap.
    repeated_names = ("train", "val") if "trainval" in used_names else ("trainval",)
    problems += overlap_problems([tables[name] for name in tables if name not in repeated_names or name in used_names])
    for member in dataset.members or [dataset]:
        if member.place is not None:
            paths = (path for table in member.get_loaded_tables() for path in getattr(table.images, "paths", ()))
            problems += find_unused_image_directories(member.place, paths)
    occurrences = Counter(problems)
    for split, table in tables.items():
        problems = split_problems(dataset, split, needs_labels=split in used_names)
        if masks:
            problems += mask_problems(table, needs_masks=split in training_names)
        occurrences |= Counter(problems)
    problems = [problem._replace(times=problem.times * count) for problem, count in occurrences.items()]
    problems.sort(key=lambda problem: (problem.severity == "warning", problem.file))
    return Survey(problems, {split: _counts(table) for split, table in tables.items()}, train)


def counts_text(counts: dict[str, dict[str, Any]]) -> str:
    """The counts as a table with a column for each split."""
    splits = list(counts.values())
    rows = [(key, [own[key] for own in splits]) for key in ("images", "backgrounds", "objects", "ignored")]
    rows += [(f"  {name}", [own["classes"][name] for own in splits]) for name in splits[0]["classes"]]
    width = max(len(name) for name, _ in rows)
    lines = [("", list(counts)), *((name, [f"{count:,}" for count in row]) for name, row in rows)]
    return "\n".join(name.ljust(width) + "".join(f" {cell:>11}" for cell in cells) for name, cells in lines)


def _counts(table: Table) -> dict[str, Any]:
    by_class = np.bincount(table.labels, minlength=len(table.class_names)).tolist()
    return {
        "images": len(table),
        "backgrounds": int((np.diff(table.starts) == 0).sum()),
        "objects": len(table.labels),
        "ignored": int((table.crowd | table.difficult).sum()),
        "classes": dict(zip(table.class_names, by_class, strict=True)),
    }
