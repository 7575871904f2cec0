"""Choosing and renaming classes without editing the labels."""

import dataclasses
import difflib
from collections.abc import Mapping, Sequence

import numpy as np

from jaxdet.data.problems import listing
from jaxdet.data.reading.assembly import category_ids
from jaxdet.data.table import Table
from jaxdet.errors import UserError


def chosen_classes(names: Sequence[str], classes: Sequence[str] | None, rename: Mapping[str, str]) -> tuple[str, ...]:
    """The classes that are left after renaming and then choosing, in the order of `classes` if it is given."""
    _check_known("--rename", list(rename), names)
    renamed = list(dict.fromkeys(rename.get(name, name) for name in names))
    _check_known("--classes", classes or (), renamed)
    return tuple(dict.fromkeys(classes or renamed))


def with_classes(table: Table, class_names: tuple[str, ...], rename: Mapping[str, str]) -> Table:
    """The table with only these classes. Every image stays. A merged class has the id of its first member."""
    renamed = tuple(rename.get(name, name) for name in table.class_names)
    if renamed == class_names:
        return dataclasses.replace(table, class_names=class_names)
    indices = {name: index for index, name in enumerate(class_names)}
    labels = np.array([indices.get(name, -1) for name in renamed], np.int32)[table.labels]
    ids = dict(zip(renamed[::-1], table.category_ids[::-1], strict=True))
    kept_ids = tuple(ids[name] for name in class_names)
    return dataclasses.replace(table, class_names=class_names, category_ids=kept_ids, labels=labels).keep(labels >= 0)


def add_classes(table: Table, class_names: Sequence[str]) -> Table:
    """Returns the table with those of `class_names` that it lacks appended to its classes."""
    all_names = tuple(dict.fromkeys((*table.class_names, *class_names)))
    ids = category_ids(all_names, dict(zip(table.class_names, table.category_ids, strict=True)))
    return dataclasses.replace(table, class_names=all_names, category_ids=ids)


def _check_known(flag: str, given: Sequence[str], names: Sequence[str]) -> None:
    for name in given:
        if name not in names:
            close = difflib.get_close_matches(name, names, 1)
            advice = f"did you mean {close[0]!r}?" if close else f"its classes are {listing(map(repr, names), 30)}"
            raise UserError(f"{flag}: the data set has no class {name!r}; {advice}")
