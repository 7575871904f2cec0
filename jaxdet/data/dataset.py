"""Opening a data set, whatever form it comes in."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxdet.data.classes import add_classes, chosen_classes, with_classes
from jaxdet.data.concatenation import concatenate_tables
from jaxdet.data.memory import class_names_of, table_from_examples
from jaxdet.data.problems import Problem, listing, report
from jaxdet.data.reading.assembly import assemble, find_normalized_boxes, joined_classes
from jaxdet.data.reading.class_names import apply_reserved_labels
from jaxdet.data.reading.formats.tfds import TfdsData
from jaxdet.data.reading.labels import NO_SPLIT, class_name, split_role
from jaxdet.data.reading.layout import read_labels
from jaxdet.data.reading.lookup import Place
from jaxdet.data.sources import local_copy
from jaxdet.data.table import Table
from jaxdet.errors import UserError
from jaxdet.messages import warn

PathLike = str | os.PathLike[str]
Loader = Callable[[str], tuple[Table, list[Problem]]]
GENERATED = ("shapes", "text")
_GENERIC_NAMES = ("data", "dataset", "obj", "annotations")


@dataclass
class Dataset:
    """A data set's splits. Their classes are joined by name, and a split's images are opened on first use."""

    name: str
    class_names: tuple[str, ...]
    origins: Mapping[str, str]  # for each split, where its labels come from
    load: Loader = field(repr=False)
    folder: Path | None = None  # of the label files
    rename: Mapping[str, str] = field(default_factory=dict)
    skip_broken: bool = False
    label_paths: Sequence[Path] = field(default=(), repr=False)  # the files and directories that the reader searched
    problems: Sequence[Problem] = field(default=(), repr=False)  # those that belong to no one split
    members: Sequence["Dataset"] = field(default=(), repr=False)  # of a dataset that combines several
    place: Place | None = field(default=None, repr=False)  # of a dataset on disk
    _loaded: dict[str, tuple[Table, list[Problem]]] = field(default_factory=dict, repr=False)

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits, by the data set's own names."""
        return tuple(self.origins)

    def find(self, split: str) -> str | None:
        """The data set's own name for a split, such as "valid" or "val2017" for "val"."""
        if split in self.splits:
            return split
        found = [name for name in self.splits if split.lower() in (name.lower(), name.lower().rstrip("0123456789"))]
        if not found and split.isalpha() and (role := split_role(split)):
            found = [name for name in self.splits if split_role(name) == role]
        if len(found) > 1:
            raise UserError(f"{self.name}: {split!r} could be {listing(found)}; name one, or pass its file as --data")
        return found[0] if found else None

    def inspect(self, split: str) -> tuple[Table, list[Problem]]:
        """What is sound in a split, and every problem with it. `split` is one of `splits`."""
        if split not in self._loaded:
            table, problems = self.load(split)
            if self.skip_broken:
                problems = [_skipped(problem) if problem.severity == "broken" else problem for problem in problems]
            self._loaded[split] = with_classes(table, self.class_names, self.rename), problems
        return self._loaded[split]

    def get_loaded_tables(self) -> list[Table]:
        """Returns the tables of the splits that have been inspected."""
        return [table for table, _ in self._loaded.values()]

    def table(self, split: str) -> Table:
        """One split. Prints its warnings, and raises one error for all the problems that make it unusable."""
        name = self.find(split)
        if name is None and len(self.splits) == 1 and (split == NO_SPLIT or self.splits == (NO_SPLIT,)):
            name = self.splits[0]
            if split != NO_SPLIT:
                warn(f"{self.name} has no splits, so {split!r} is all of it, with any images that were trained on")
        if name is None:
            raise UserError(f"{self.name} has no split {split!r}; it has {listing(self.splits, 20)}")
        table, problems = self.inspect(name)
        report([*self.problems, *problems])
        if not table.labelled:
            warn(f"split {name!r} has no labels; looked in {self.origins[name]}")
        return table


def open_dataset(
    data: Any,
    *,
    images: PathLike | None = None,
    data_dir: PathLike | None = None,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    skip_broken: bool = False,
    trust_size: str | None = None,
    with_images: bool = True,
) -> Dataset:
    """Opens a data set.

    Args:
        data: A folder, zip, annotation file or data.yaml, local or at `gs://`; `"tfds:NAME"`; `"shapes"` or
            `"text"`, with `generated:` before it if a folder has that name; a sequence of examples (see
            `memory.table_from_examples`); or a mapping from split to examples. A list of paths combines their
            datasets, split by split.
        images: The images' folder, if they lie elsewhere.
        data_dir: Where TFDS keeps its data sets.
        classes: The classes to keep, by their names after `rename`.
        rename: New names by old. Classes that are given one name are merged.
        skip_broken: Leaves out images that are missing or unreadable, with a warning.
        trust_size: `"image"` or `"labels"`: which size the boxes were drawn on, where the two differ.
        with_images: False neither finds nor opens the images, and takes the sizes as declared, or 0. Formats whose
            boxes are relative to the image still need them.
    """
    if trust_size not in (None, "image", "labels"):
        raise UserError(f'trust_size is "image" or "labels", not {trust_size!r}')
    if isinstance(data, Dataset):
        return data
    sources = list_sources(data)
    if len(sources) > 1 and len(set(map(os.path.realpath, sources))) < len(sources):
        raise UserError(f"--data names one dataset twice: {listing(sources)}")
    members = [_open_source(source, images, data_dir, with_images, trust_size) for source in sources]
    dataset = members[0] if len(members) == 1 else _combine_datasets(members)
    dataset.rename = {class_name(old): class_name(new) for old, new in (rename or {}).items()}
    dataset.skip_broken = skip_broken
    chosen = [class_name(name) for name in ([classes] if isinstance(classes, str) else classes or ())]
    dataset.class_names = chosen_classes(dataset.class_names, chosen, dataset.rename)
    return dataset


def list_sources(data: Any) -> list[Any]:
    """Returns the datasets that the argument `data` of `open_dataset` names."""
    is_path_list = isinstance(data, list | tuple) and data and all(isinstance(item, str | os.PathLike) for item in data)
    return list(data) if is_path_list else [data]


def _open_source(
    data: Any, images: PathLike | None, data_dir: PathLike | None, with_images: bool, trust_size: str | None
) -> Dataset:
    if isinstance(data, str) and data.removeprefix("generated:") in GENERATED and not os.path.exists(data):
        return _open_generated(data.removeprefix("generated:"))
    if isinstance(data, str) and data.startswith("tfds:"):
        return _open_tfds(data.removeprefix("tfds:"), data_dir)
    if isinstance(data, str | os.PathLike):
        return _open_files(data, images, with_images, trust_size)
    return _open_examples(data if isinstance(data, Mapping) else {NO_SPLIT: data})


def _combine_datasets(members: Sequence[Dataset]) -> Dataset:
    """Joins splits by role, so that one member's "valid" and another's "val" are one split."""
    class_names = tuple(dict.fromkeys(name for member in members for name in member.class_names))
    names = dict.fromkeys(split_role(split) or split for member in members for split in member.splits)
    if NO_SPLIT in names and len(names) > 1:  # a member without splits is trained on
        names = dict.fromkeys("train" if name == NO_SPLIT else name for name in names)
    parts = {name: [(member, split) for member in members for split in _match_splits(member, name)] for name in names}
    has_unique_names = len({member.name for member in members}) == len(members)

    def load(name: str) -> tuple[Table, list[Problem]]:
        loaded = [(member, *member.inspect(split)) for member, split in parts[name]]
        problems = [problem for _, _, member_problems in loaded for problem in member_problems]
        if any(table.labelled for _, table, _ in loaded):  # unlabeled images would count as background
            text = f"its split {name!r} has no labels, so it is left out of the combined split"
            problems += [Problem(member.name, text, "warning") for member, table, _ in loaded if not table.labelled]
            loaded = [part for part in loaded if part[1].labelled]
        prefixes = [member.name if has_unique_names else str(index) for index, (member, *_) in enumerate(loaded, 1)]
        table = concatenate_tables([table for _, table, _ in loaded], split=name, prefixes=prefixes)
        return add_classes(table, class_names), problems

    return Dataset(
        "+".join(member.name for member in members),
        class_names,
        {name: listing(member.origins[split] for member, split in parts[name]) for name in names},
        load,
        problems=[problem for member in members for problem in member.problems],
        label_paths=[path for member in members for path in member.label_paths],
        members=members,
    )


def _match_splits(member: Dataset, name: str) -> list[str]:
    """Returns the splits that `member` contributes to the combined split `name`."""
    substitutes = {"train": [["trainval"], [NO_SPLIT]], "trainval": [["train", "val"], [NO_SPLIT]]}
    for names in ([name], *substitutes.get(name, ())):
        if splits := [split for split in member.splits if (split_role(split) or split) in names]:
            return splits
    return []


def _open_generated(name: str) -> Dataset:
    from jaxdet.data.shapes import shapes_table
    from jaxdet.data.text import text_table

    generate = {"shapes": shapes_table, "text": text_table}[name]
    origins = dict.fromkeys(("train", "val"), f"the generated {name}")
    return Dataset(name, generate("val").class_names, origins, lambda split: (generate(split), []))


def _skipped(problem: Problem) -> Problem:
    return Problem(f"{problem.file} ({problem.text})", "skipped", "warning")


def _open_files(data: PathLike, images: PathLike | None, with_images: bool, trust_size: str | None) -> Dataset:
    folder = local_copy(images) if images else None
    if folder and not folder.is_dir():
        raise UserError(f"--images: {images} is not a folder")
    place, splits = read_labels(local_copy(data), folder)
    class_names = joined_classes(splits)
    for split, labels in splits.items():
        apply_reserved_labels(labels, class_names)
        place.listed_names[split] = [name for e in labels.entries for name in (e.name, e.other_name) if name]

    def load(split: str) -> tuple[Table, list[Problem]]:
        loaded = assemble(split, splits[split], class_names, place, with_images=with_images, trust_size=trust_size)
        del splits[split]  # the table is far smaller
        return loaded

    if not any(labels.entries for labels in splits.values()):
        report(dict.fromkeys([*place.problems, *(item for labels in splits.values() for item in labels.problems)]))
        raise UserError(f"found no labelled images in {data}")
    origins = {split: listing(labels.places) or str(data) for split, labels in splits.items()}
    path = Path(os.path.abspath(data))
    name = path.parent.name if path.stem.lower() in _GENERIC_NAMES and path.suffix else path.stem
    label_paths = [path for labels in splits.values() for path in labels.places]
    problems = list(dict.fromkeys(place.problems))
    return Dataset(
        name, class_names, origins, load, place.root, label_paths=label_paths, problems=problems, place=place
    )


def _open_tfds(name: str, data_dir: PathLike | None) -> Dataset:
    source = TfdsData(name, data_dir)
    return Dataset(
        name.replace("/", "_"), source.class_names, dict.fromkeys(source.splits, str(source.folder)), source.load
    )


def _open_examples(splits: Mapping[str, Any]) -> Dataset:
    if not splits or not all(
        hasattr(own, "__iter__") and not isinstance(own, str | Mapping) for own in splits.values()
    ):
        raise UserError('data is a path, a sequence of examples, or {"train": examples, "val": examples}')
    examples = {split: list(own) for split, own in splits.items()}
    names = class_names_of(example for own in examples.values() for example in own)

    def load(split: str) -> tuple[Table, list[Problem]]:
        table = table_from_examples(examples[split], split=split, class_names=names)
        return table, find_normalized_boxes(table, [f"the {split} examples"] * len(table))

    return Dataset("examples", names, dict.fromkeys(examples, "the examples"), load)
