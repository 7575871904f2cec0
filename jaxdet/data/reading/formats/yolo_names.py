"""The class names for each directory of YOLO labels. Directories may number their classes differently."""

from collections import Counter
from pathlib import Path

from jaxdet.data.folders import is_junk
from jaxdet.data.problems import listing
from jaxdet.data.reading.class_names import read_class_names
from jaxdet.data.reading.formats.yolo_description import Description
from jaxdet.data.reading.labels import Labels
from jaxdet.data.reading.lookup import Place
from jaxdet.errors import UserError

Names = dict[int, str]  # by the index in a label file
_NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")


class ClassNames:
    """Uses the description's names, or else those of the nearest file such as classes.txt."""

    def __init__(self, description: Description, place: Place) -> None:
        self._description, self._place = description, place
        self._by_directory: dict[Path, Names] = {}
        self._files_by_directory: dict[Path, list[Path]] = {}
        self._by_file: dict[Path, Names] = {}

    def get_names(self, directory: Path) -> Names:
        """Returns the names for the label files in `directory`. They are empty if nothing gives them."""
        if directory not in self._by_directory:
            if self._description.names:
                self._check_agreement(directory)
            self._by_directory[directory] = self._description.names or self._find_nearest_names(directory)
        return self._by_directory[directory]

    def declare_classes(self, splits: dict[str, Labels]) -> None:
        """Sets each split's classes and category ids, once all its rows are read."""
        used = {shape.name for labels in splits.values() for entry in labels.entries for shape in entry.shapes}
        all_names = list(self._by_directory.values()) or [self.get_names(self._place.root)]
        if not any(all_names):
            all_names = [{index: str(index) for index in sorted(map(int, used))}]
        if all_names[0] and not self._description.names and not any(self._by_file.values()):
            self._place.warn(
                self._place.root, "found no class names, so classes are called by number; add a classes.txt"
            )
        for labels in splits.values():
            choices = [
                names for directory in labels.places if (names := self._by_directory.get(directory))
            ] or all_names
            names = choices[0]
            if any(other != names for other in choices):
                names = dict(enumerate(dict.fromkeys(name for other in choices for name in other.values())))
            labels.classes = list(names.values())
            labels.category_ids = {name: index for index, name in reversed(names.items())}
        for name in dict.fromkeys(
            n for names in all_names for n, count in Counter(names.values()).items() if count > 1
        ):
            self._place.warn(repr(name), "a name that two class indices share, so they count as one class")

    def _find_nearest_names(self, directory: Path) -> Names:
        root, count = self._place.root, self._description.class_count
        top = root.parent if root.name.lower() in ("labels", "obj_train_data") else root
        ancestors = [directory, *(parent for parent in directory.parents if parent.is_relative_to(top))]
        files = next(filter(None, map(self._list_name_files, ancestors)), [])
        if not files and self._place.is_whole_directory:
            files = self._find_name_files_in_branches(ancestors)
        choices = [self._read_names(file) for file in files]
        if any(names != choices[0] for names in choices):
            raise UserError(
                f"{listing(files)} give different class names, and none is nearest to the labels in {directory}; "
                "put the right one there"
            )
        if choices and count not in (None, len(choices[0])):
            raise UserError(
                f"{self._description.file}: `nc` is {count}, but {files[0]} names {len(choices[0])} classes"
            )
        return choices[0] if choices else _number_classes(count or 0)

    def _find_name_files_in_branches(self, ancestors: list[Path]) -> list[Path]:
        """Finds a file beside the labels' path, such as day1/images/classes.txt for day1/labels."""
        listings = (self._place.files(ancestor) for ancestor in ancestors if ancestor.is_relative_to(self._place.root))
        return next(filter(None, (list(filter(_is_name_file, files)) for files in listings)), [])

    def _check_agreement(self, directory: Path) -> None:
        """labelImg writes the order that it used to a classes.txt beside the labels."""
        described = self._description.names
        for file in self._list_name_files(directory):
            if file.name.lower() != "classes.txt" or (names := self._read_names(file)) == described:
                continue
            text = f"numbers the classes differently from {self._description.file}"
            if sorted(names.values()) == sorted(described.values()):
                raise UserError(f"{file} {text}; remove the one that does not fit the labels in {directory}")
            if any(described.get(index, name) != name for index, name in names.items()):
                self._place.warn(file, f"{text}, whose names are used")

    def _list_name_files(self, directory: Path) -> list[Path]:
        if directory not in self._files_by_directory:
            files = filter(_is_name_file, directory.iterdir())
            self._files_by_directory[directory] = sorted(file for file in files if file.is_file())
        return self._files_by_directory[directory]

    def _read_names(self, file: Path) -> Names:
        if file not in self._by_file:
            self._by_file[file] = dict(enumerate(read_class_names(file)))
        return self._by_file[file]


def _is_name_file(file: Path) -> bool:
    return (file.name.lower() in _NAME_FILES or file.suffix.lower() == ".names") and not is_junk(file.name)


def _number_classes(count: int) -> Names:
    return {index: str(index) for index in range(count)}
