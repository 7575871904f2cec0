"""Finds files by stem and trailing directories, in time that does not depend on how many share the stem."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from jaxdet.data.folders import name_key
from jaxdet.data.images import is_image

DirectoryKeys = tuple[str, ...]  # the `name_key` of each directory in a path, innermost first


def get_directory_keys(parts: Sequence[str]) -> DirectoryKeys:
    """Returns the keys of a directory's `parts`, without those that name no directory."""
    return tuple(name_key(part) for part in reversed(parts) if part not in ("", "/", ".", ".."))


def get_stem_key(name: str) -> str:
    """Returns the key of a file name or path without its image suffix. Any other dot is part of the stem."""
    path = PurePosixPath(name.replace("\\", "/"))
    return name_key(path.stem if is_image(path) else path.name)


class PathIndex:
    """An index of `files`, which lie under `root`."""

    def __init__(self, files: Iterable[Path], root: Path) -> None:
        self._files: dict[tuple[str, DirectoryKeys], list[Path]] = defaultdict(list)
        self._directories: dict[DirectoryKeys, set[Path]] = defaultdict(set)
        suffixes_by_directory: dict[Path, list[DirectoryKeys]] = {}
        for file in files:
            if (directory := file.parent) not in suffixes_by_directory:
                keys = get_directory_keys(directory.parts[max(len(root.parts) - 1, 0) :])
                suffixes_by_directory[directory] = [keys[:depth] for depth in range(len(keys) + 1)]
                for suffix in suffixes_by_directory[directory]:
                    self._directories[suffix].add(directory)
            stem = name_key(file.stem)
            for suffix in suffixes_by_directory[directory]:
                self._files[stem, suffix].append(file)

    def find_files(self, stem: str, directories: DirectoryKeys = ()) -> tuple[int, list[Path]]:
        """Returns the largest number of `directories` that a file with the key `stem` shares, and those files."""
        depth = 0
        while depth < len(directories) and (stem, directories[: depth + 1]) in self._files:
            depth += 1
        return depth, self._files.get((stem, directories[:depth]), [])

    def find_directories(self, directories: DirectoryKeys) -> set[Path]:
        """Returns the directories that directly hold an indexed file, and whose path ends in `directories`."""
        return self._directories.get(directories, set())
