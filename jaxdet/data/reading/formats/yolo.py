"""YOLO: a text file for each image. A data.yaml, Darknet's obj.data, or the folders alone give the splits."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxdet.data.folders import child, name_key
from jaxdet.data.images import is_image
from jaxdet.data.parsing import read_lines
from jaxdet.data.problems import Problem
from jaxdet.data.reading.formats.yolo_description import Description, describe, list_existing_paths, resolve
from jaxdet.data.reading.formats.yolo_names import ClassNames
from jaxdet.data.reading.formats.yolo_rows import read_rows
from jaxdet.data.reading.image_resolver import resolve_images
from jaxdet.data.reading.labels import NO_SPLIT, Entry, Labels, split_of, split_role
from jaxdet.data.reading.lookup import Place
from jaxdet.data.reading.unused_files import find_text_label_files, report_unused_label_files
from jaxdet.errors import UserError

_LAST_IMAGES = re.compile(r"(.*[/\\]|)images(?=$|[/\\][^.]*$)")
_NOT_LABELS = re.compile(r"classes|labels|readme.*|licen[sc]e.*|notes|(train|val|test|default)[a-z]*")
_OTHER_LABEL_DIRECTORIES = ("Label", "Annotations")


def read(files: Sequence[Path], place: Place) -> dict[str, Labels]:
    """Reads the data set that `files` describe; with none, the one that the folders imply."""
    description = describe(files, place)
    reader = _Reader(place, description, ClassNames(description, place))
    splits: dict[str, Labels] = defaultdict(Labels)
    for split, sources in description.splits.items():
        for source in sources:
            reader.add_source(source, split, splits)
    if not description.splits:
        reader.add_folders(splits)
    for labels in splits.values():
        labels.labelled = any(entry.source in reader.paired for entry in labels.entries)
        labels.problems += reader.orphans(labels)
    unused = reader.find_unused_label_files(splits)
    for split, labels in splits.items():
        reader.report_unlabeled_directories(split, labels, unused)
    reader.report_missing_sources(splits, has_unused_labels=bool(unused))
    report_unused_label_files(place, unused, "as no split has their images")
    reader.class_names.declare_classes(splits)
    return dict(splits)


@dataclass
class _Reader:
    place: Place
    description: Description
    class_names: ClassNames
    paired: set[Path] = field(default_factory=set)
    has_lists: bool = False
    _missing_sources: list[tuple[str, str]] = field(default_factory=list)  # each with its split
    _sources_by_path: dict[Path, str] = field(default_factory=dict)
    _texts: dict[Path, dict[str, list[Path]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Both ask the disk, and give the same answer for every image of a folder.
        self._label_folders = functools.cache(_label_folders)
        self._resolve = functools.cache(resolve)

    def add_source(self, source: str, split: str, splits: dict[str, Labels]) -> None:
        """Adds a folder of images, or a file that lists them."""
        bases, path = self.description.bases, self._resolve_source(source)
        twin = resolve(_LAST_IMAGES.sub(r"\1labels", source, count=1), bases) if _LAST_IMAGES.match(source) else None
        if path and path.is_dir() and (images := list(filter(is_image, self.place.files(path)))):
            for image in images:
                elsewhere = [twin / image.parent.relative_to(path)] if twin and self.place.images else []
                self._add(image, elsewhere + self._label_folders(image.parent), splits[split])
        elif folder := twin or (path if path and path.is_dir() else None):
            self._add_by_label(folder, split, splits[split])  # the images lie elsewhere, or are missing
        elif path is None:
            self._missing_sources.append((source, split))
        else:
            self.has_lists = True
            with splits[split].reading(path):
                self._add_listed(path, split, splits[split])

    def add_folders(self, splits: dict[str, Labels]) -> None:
        """Adds every image, in the split that its folders name."""
        root = self.place.root
        inside = self.place.images or root
        beside = self.place.likely_folders(root, NO_SPLIT)[1]
        for home in (inside, *beside):
            if images := list(filter(is_image, self.place.files(home))):
                for image in images:
                    below = image.parent.relative_to(home)
                    twins = self._label_folders(image.parent if home == root else root / "images" / below)
                    self._add(image, [*twins, root / below, root / "labels" / below], splits[split_of(image, home)])
                return
        raise UserError(f"found no images under {inside}; pass their folder as --images")

    def orphans(self, labels: Labels) -> list[Problem]:
        """The label files in a split's folders that no image has."""
        files = [file for folder in labels.places for file in self._list_texts(folder)]
        files = [file for file in files if file not in self.paired and not _NOT_LABELS.fullmatch(file.stem.lower())]
        if self.has_lists:  # a list may leave images out on purpose
            paths, ambiguous, _ = resolve_images([Entry(file.stem, file) for file in files], self.place, NO_SPLIT)
            files = [file for index, file in enumerate(files) if not paths[index] and index not in ambiguous]
        text = "pairs with no image" + ("" if labels.entries else "; if they lie elsewhere, pass --images")
        return [Problem(str(file), text, "broken") for file in files]

    def find_unused_label_files(self, splits: dict[str, Labels]) -> dict[Path, list[Path]]:
        """Returns the label files that are neither read nor reported, by directory."""
        directory = self.place.root
        if not self.place.is_whole_directory:  # a data.yaml may lie in a home directory, far above its files
            bases = self.description.bases
            images = {entry.path.parent for labels in splits.values() for entry in labels.entries if entry.path}
            used = images | {file.parent for file in self.paired}
            used = {path for path in used if any(map(path.is_relative_to, bases))}
            if not used or not any(map((directory := Path(os.path.commonpath(used))).is_relative_to, bases)):
                return {}
        reported = {problem.file for labels in splits.values() for problem in labels.problems}
        files = self.place.files(directory)
        return find_text_label_files(file for file in files if file not in self.paired and str(file) not in reported)

    def report_unlabeled_directories(self, split: str, labels: Labels, unused: dict[Path, list[Path]]) -> None:
        """Reports each directory of images without any label file, in a split that has some."""
        stems: dict[Path, set[str]] = defaultdict(set)
        labeled_directories = set()
        for entry in labels.entries if labels.labelled else ():
            assert entry.path is not None
            if entry.source in self.paired:
                labeled_directories.add(entry.path.parent)
            else:
                stems[entry.path.parent].add(name_key(entry.path.stem))
        if not (unlabeled := [directory for directory in stems if directory not in labeled_directories]):
            return
        unused_stems = {
            directory: {name_key(file.stem) for file in files}
            for directory, files in unused.items()
            if split_role(split_of(files[0], self.place.root)) in (None, split_role(split))
        }
        for directory in unlabeled:
            if other := next((other for other, names in unused_stems.items() if names <= stems[directory]), None):
                expected = self._label_folders(directory)[0]
                text = (
                    f"its images have no label files in {expected}, but {other} has their names; move or remove those"
                )
                labels.problems.append(Problem(str(directory), text))
            else:
                labels.warn(directory, "a directory in which no image has a label file, so all count as background")

    def report_missing_sources(self, splits: dict[str, Labels], *, has_unused_labels: bool) -> None:
        """Roboflow lists a val and a test directory even if it exports neither, so those alone are warnings."""
        for source, split in self._missing_sources:
            text = f"lists {source} for split {split!r}, but there is no such file or folder"
            role, has_other_sources = split_role(split), len(self.description.splits[split]) > 1
            if not has_other_sources and (role == "test" or (role == "val" and not has_unused_labels)):
                self.place.warn(self.description.file, text)
            else:
                splits[split].problems.append(Problem(str(self.description.file), text))

    def _resolve_source(self, source: str) -> Path | None:
        images = self.place.images
        paths = list_existing_paths(source, [images]) if images else []
        paths = [path for path in paths if images and path.is_relative_to(images)]
        paths = paths or list_existing_paths(source, self.description.bases)
        if not paths:
            return None
        path, root, file = paths[0], self.place.root, self.description.file
        if not images and not path.is_relative_to(root):
            copies = list_existing_paths(source, [root])
            if copy := next((copy for copy in copies if copy.is_relative_to(root) and copy != root), None):
                self.place.warn(file, f"{source} is {path}, which is read, and not {copy}; edit the file to read that")
        other = self._sources_by_path.setdefault(path, source)
        if os.path.normpath(other) != os.path.normpath(source) and not images and not self._is_literal(source, other):
            raise UserError(f"{file}: {other} and {source} are not both there as written, and only {path} fits either")
        return path

    def _is_literal(self, *sources: str) -> bool:
        return all(any(os.path.exists(base / source) for base in self.description.bases) for source in sources)

    def _add_listed(self, list_file: Path, split: str, labels: Labels) -> None:
        names = list(dict.fromkeys(name.replace("\\", "/") for name in read_lines(list_file)))
        bases = (list_file.parent, *self.description.bases)
        folders = [self._resolve(os.path.dirname(name) or ".", bases, least=1) for name in names]
        entries = [Entry(name, list_file) for name in names]
        for entry, folder in zip(entries, folders, strict=True):
            if folder and not self.place.images and os.path.isfile(path := folder / os.path.basename(entry.name)):
                entry.path = path
        images, ambiguous, problems = resolve_images(entries, self.place, split)
        labels.problems += problems
        for index, (name, folder, image) in enumerate(zip(names, folders, images, strict=True)):
            if image:
                as_listed = self._label_folders(folder) if folder else []
                self._add(image, as_listed + self._label_folders(image.parent), labels)
            elif index not in ambiguous:
                labels.problems.append(Problem(str(list_file), f"no image {name}; --images gives its folder", "broken"))

    def _add_by_label(self, folder: Path, split: str, labels: Labels) -> None:
        files = [file for file in self.place.files(folder) if file.suffix.lower() == ".txt"]
        labels.places.update(dict.fromkeys([folder, *(file.parent for file in files)]))
        images, _, problems = resolve_images([Entry(file.stem, file) for file in files], self.place, split)
        labels.problems += problems
        for file, image in zip(files, images, strict=True):
            if image:
                self._add(image, [file.parent], labels)

    def _add(self, image: Path, folders: Sequence[Path], labels: Labels) -> None:
        key = name_key(image.stem)
        candidates = next(filter(None, (self._index_texts(folder).get(key) for folder in folders)), [])
        label = next((file for file in candidates if file.stem == image.stem), None)
        if label is None:  # another spelling, unless that is the exact name of another image
            siblings = self.place.get_images_by_stem(image.parent)[key] if candidates else []
            label = next((file for file in candidates if all(file.stem != other.stem for other in siblings)), None)
        entry = Entry(image.name, label or self.description.file, relative=True, path=image)
        if label:
            self.paired.add(label)
            names = self.class_names.get_names(label.parent)
            entry.shapes = read_rows(label, names, self.description.keypoint_shape, labels)
        labels.places.update(dict.fromkeys([label.parent] if label else folders))
        labels.entries.append(entry)

    def _list_texts(self, folder: Path) -> list[Path]:
        return [file for files in self._index_texts(folder).values() for file in files]

    def _index_texts(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._texts:
            texts = self._texts[folder] = defaultdict(list)
            for file in self.place.files(folder) if folder.is_dir() else ():
                if file.suffix.lower() == ".txt" and file.parent == folder:
                    texts[name_key(file.stem)].append(file)
        return self._texts[folder]


def _label_folders(folder: Path) -> list[Path]:
    """Where the labels of a folder's images may lie: under "labels" in place of the last "images", or beside them."""
    parts = folder.parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() in ("images", "jpegimages"):
            base, below = Path(*parts[:index]), parts[index + 1 :]
            if labels := child(base, "Labels"):
                return [labels.joinpath(*below), folder]
            others = filter(None, (child(base, name) for name in _OTHER_LABEL_DIRECTORIES))
            return [base.joinpath("labels", *below), folder, *(other.joinpath(*below) for other in others)]
    return [folder]
