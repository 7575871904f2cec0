"""Where a dataset's files are, and in which directories its images usually lie."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from jaxdet.data.folders import child, is_junk, list_files, name_key
from jaxdet.data.images import is_image
from jaxdet.data.problems import Problem
from jaxdet.data.reading.path_index import PathIndex

_IMAGE_FOLDERS = ("Images", "JPEGImages")
# Outputs of version 0.1.0, which kept no manifest: those of `predict`, and those beside a run's run.json.
_PREDICTION_SUFFIX, _RUN_FILE, _RUN_DIRECTORIES = ".detections.jpg", "run.json", ("pictures", "checkpoints", "model")


@dataclass
class Place:
    """Where a data set lies: the folder of its labels, and of its images if the user gave one."""

    root: Path
    images: Path | None = None
    is_whole_directory: bool = False  # the user named `root` itself, so all its files should be used
    problems: list[Problem] = field(default_factory=list)  # those that belong to no one split
    generated_files: set[Path] = field(default_factory=set)  # jaxdet's outputs, which `files` has left out
    listed_names: dict[str, list[str]] = field(default_factory=dict, repr=False)  # of images, by split
    _listings: dict[Path, list[Path]] = field(default_factory=dict, repr=False)
    _indices: dict[Path, PathIndex] = field(default_factory=dict, repr=False)
    _images_by_stem: dict[Path, dict[str, list[Path]]] = field(default_factory=dict, repr=False)
    _likely: dict[tuple[Path, str], tuple[list[Path], list[Path]]] = field(default_factory=dict, repr=False)

    def warn(self, file: object, text: str) -> None:
        """Records a warning about the whole dataset."""
        self.problems.append(Problem(str(file), text, "warning"))

    def files(self, folder: Path) -> list[Path]:
        """Every file under a folder, other than jaxdet's outputs, listed once."""
        if folder not in self._listings:
            files = list_files(
                folder,
                on_generated=self.generated_files.add,
                on_unreadable=lambda directory: self.warn(directory, "permission denied, so its files are not read"),
            )
            runs = [file.parent for file in files if file.name == _RUN_FILE and (file.parent / "checkpoints").is_dir()]
            prefixes = tuple(f"{run / name}{os.sep}" for run in runs for name in _RUN_DIRECTORIES)
            self._listings[folder] = [
                file for file in files if not (str(file).startswith(prefixes) or file.name.endswith(_PREDICTION_SUFFIX))
            ]
        return self._listings[folder]

    def get_image_index(self, directory: Path) -> PathIndex:
        """Returns the index of the images anywhere under `directory`."""
        if directory not in self._indices:
            self._indices[directory] = PathIndex(filter(is_image, self.files(directory)), directory)
        return self._indices[directory]

    def get_images_by_stem(self, directory: Path) -> dict[str, list[Path]]:
        """Returns the images directly in `directory`, by the `name_key` of their stems."""
        if directory not in self._images_by_stem:
            images = self._images_by_stem[directory] = defaultdict(list)
            for name in sorted(os.listdir(directory)) if os.access(directory, os.R_OK) else ():
                if not is_junk(name) and is_image(path := directory / name):
                    images[name_key(path.stem)].append(path)
        return self._images_by_stem[directory]

    def likely_folders(self, near: Path, split: str) -> tuple[list[Path], list[Path]]:
        """The usual homes of the images for labels in `near`, best first: inside the data set, and beside it."""
        if (near, split) not in self._likely:
            bases = [base for base in (near, *near.parents) if base.is_relative_to(self.root)]
            mirrored = self._find_mirrored_directories(near, bases)
            if self.images:
                self._likely[near, split] = (mirrored or _homes(self.images, split), [])
            else:
                inside = [folder for base in (bases[:1] if mirrored else bases) for folder in _homes(base, split)]
                beside = [folder for folder in _homes(self.root.parent, split) if folder != self.root.parent]
                self._likely[near, split] = (list(dict.fromkeys(inside + mirrored)), beside)
        return self._likely[near, split]

    def _find_mirrored_directories(self, near: Path, bases: list[Path]) -> list[Path]:
        """Returns directories such as JPEGImages/clip1 for the labels in Annotations/clip1."""
        mirrored = []
        for base in reversed(bases[1:]) if self.images else bases[1:]:
            parts = near.relative_to(base).parts
            for top in [self.images] if self.images else filter(None, (child(base, name) for name in _IMAGE_FOLDERS)):
                mirrored += [top.joinpath(*tail) for tail in (parts, parts[1:]) if tail]
        return [directory for directory in dict.fromkeys(mirrored) if os.path.isdir(directory)]


def _homes(base: Path, split: str) -> list[Path]:
    parents = [*filter(None, (child(base, name) for name in _IMAGE_FOLDERS)), base]
    name = split.replace("-dev", "").capitalize()  # COCO's test-dev is part of its test images
    of_split = [folder for parent in parents if (folder := child(parent, name))]
    nested = [folder for parent in of_split if (folder := child(parent, "Images"))]
    return [*of_split, *nested, base, *parents[:-1]]
