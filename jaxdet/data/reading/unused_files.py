"""Finds the label files and images in a dataset's directory that no split uses."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from urllib.parse import unquote

from jaxdet.data.folders import name_key
from jaxdet.data.images import is_image
from jaxdet.data.parsing import read_start
from jaxdet.data.problems import Problem
from jaxdet.data.reading.lookup import Place
from jaxdet.data.reading.path_index import get_stem_key

_NUMBER_ROW = re.compile(rb"\s*(?:[-+]?[\d.][\d.eE+-]*[ \t,;]+){4}[-+]?[\d.]")
_SAMPLE_SIZE = 20  # files in each directory


def find_text_label_files(files: Iterable[Path]) -> dict[Path, list[Path]]:
    """Returns the text files that hold rows of numbers, by directory. A large directory is judged by a sample."""
    texts = defaultdict(list)
    for file in files:
        if file.suffix.lower() == ".txt":
            texts[file.parent].append(file)
    found = {}
    for directory, candidates in texts.items():
        if sample := [file for file in candidates[:_SAMPLE_SIZE] if _NUMBER_ROW.match(read_start(file))]:
            found[directory] = sample + candidates[_SAMPLE_SIZE:]
    return found


def report_unused_label_files(place: Place, files_by_directory: dict[Path, list[Path]], reason: str) -> None:
    """Records one warning for each directory."""
    for directory, files in files_by_directory.items():
        place.warn(f"{directory} ({len(files):,}, such as {files[0].name})", f"label files that are not read, {reason}")


def find_unlisted_images(place: Place, split: str, used_paths: Collection[Path]) -> list[Path]:
    """Returns the images beside those of a split that neither it nor another split has."""
    directories = {path.parent for path in used_paths}
    files = place.files(place.images or place.root)
    unused = [file for file in files if file not in used_paths and file.parent in directories and is_image(file)]
    if not unused:
        return []
    other_names = (name for other, names in place.listed_names.items() if other != split for name in names)
    other_stems = {get_stem_key(spelling) for name in other_names for spelling in {name, unquote(name)}}
    return [file for file in unused if name_key(file.stem) not in other_stems]


def find_unused_image_directories(place: Place, used_paths: Iterable[Path]) -> list[Problem]:
    """Reports the directories with images of which no split has any. VOC's masks are not such images."""
    if not place.is_whole_directory:
        return []
    used_directories = {path.parent for path in used_paths}
    counts: dict[Path, int] = defaultdict(int)
    for file in filter(is_image, place.files(place.images or place.root)):
        if file.parent not in used_directories and not file.parent.name.lower().startswith("segmentation"):
            counts[file.parent] += 1
    return [
        Problem(str(path), f"holds {count:,} image(s) that no split uses", "warning") for path, count in counts.items()
    ]
