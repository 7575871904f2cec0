"""Resolves the image names in a split's labels to files.

Names that share a label directory and a written directory form a group. A group is resolved as a whole, because its
other members show where an image belongs: a file in another directory is then not a substitute for a missing one.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from jaxdet.data.folders import name_key
from jaxdet.data.images import is_image
from jaxdet.data.problems import Problem, listing
from jaxdet.data.reading.labels import NO_SPLIT, Entry, split_of
from jaxdet.data.reading.lookup import Place
from jaxdet.data.reading.path_index import DirectoryKeys, PathIndex, get_directory_keys, get_stem_key

_MAX_CANDIDATES = 100  # more files than this fit a name equally well only if nothing identifies the right one
_OTHER_SUFFIX = "an image whose suffix is not the one in the labels, matched by its stem"
_OTHER_DIRECTORY = "an image that was matched in a subdirectory of the one that holds the others"
_OUTSIDE = "read at the absolute path in the labels, although the dataset has an image of that name; --images chooses"


class _Match(NamedTuple):
    files: list[Path]  # more than one if the name is ambiguous
    strength: tuple[bool, bool, int]  # the name is exact; found without a search; the number of shared directories


@dataclass
class _Group:
    label_directory: Path
    written_directory: str
    is_named_after_image: bool  # each label file has its image's stem
    names: dict[int, str] = field(default_factory=dict)  # the file names to resolve, by entry index
    image_directories: set[Path] = field(default_factory=set)  # of the members that are resolved


class Resolution(NamedTuple):
    """The result of `resolve_images`."""

    paths: list[Path | None]  # for each entry
    ambiguous: set[int]  # the indices of the entries that `problems` reports for fitting several files
    problems: list[Problem]


def resolve_images(entries: Sequence[Entry], place: Place, split: str) -> Resolution:
    """Finds each entry's image by its name, then by its percent-decoded name, then by its `other_name`."""
    result = Resolution([entry.path for entry in entries], set(), [])
    strengths: dict[int, tuple[object, ...]] = {}
    spellings = (lambda e: e.name, lambda e: unquote(e.name) if "%" in e.name else None, lambda e: e.other_name)
    for attempt, get_name in enumerate(spellings):
        pending = [index for index, path in enumerate(result.paths) if path is None and index not in result.ambiguous]
        if not any(get_name(entries[index]) for index in pending):
            continue
        groups = _group_entries(entries, [get_name(entry) for entry in entries], result)
        resolver = _GroupResolver(place, split, groups, result.problems)
        for group in groups:
            for index, (files, strength) in resolver.resolve_group(group).items():
                if len(files) > 1:
                    result.ambiguous.add(index)
                    text = f"the image {entries[index].name} could be any of {listing(files)}"
                    result.problems.append(
                        Problem(str(entries[index].source), f"{text}; name its folder, or pass --images")
                    )
                else:
                    result.paths[index], strengths[index] = files[0], (-attempt, *strength)
    _release_weaker_claims(result.paths, strengths)
    for index, (_, is_exact, *_) in strengths.items():
        if not is_exact and (path := result.paths[index]) and _has_other_suffix(path, entries[index].name):
            result.problems.append(Problem(str(path), _OTHER_SUFFIX, "warning"))
    return result


def _group_entries(entries: Sequence[Entry], names: Sequence[str | None], result: Resolution) -> list[_Group]:
    groups: dict[tuple[str, str, bool], _Group] = {}
    for index, (entry, name, path) in enumerate(zip(entries, names, result.paths, strict=True)):
        if not name or index in result.ambiguous:
            continue
        directory, file_name = os.path.split(name.replace("\\", "/"))
        label_directory, label_name = os.path.split(entry.source)
        is_named = bool(directory) and name_key(label_name.rpartition(".")[0]) == get_stem_key(file_name)
        if (key := (label_directory, directory, is_named)) not in groups:
            groups[key] = _Group(Path(label_directory), directory, is_named)
        if path is None:
            groups[key].names[index] = file_name
        else:
            groups[key].image_directories.add(path.parent)
    return list(groups.values())


def _release_weaker_claims(paths: list[Path | None], strengths: dict[int, tuple[object, ...]]) -> None:
    """A file that one name fits better than another belongs to the first, and the second's image is missing."""
    if len(distinct := set(strengths.values())) <= 1 and len(strengths) == sum(path is not None for path in paths):
        return
    claims = defaultdict(list)
    for index, path in enumerate(paths):
        if path is not None:
            claims[path].append(index)
    ranks = {strength: rank for rank, strength in enumerate(sorted(distinct))}  # type: ignore[type-var]
    for indices in claims.values():
        claim_ranks = [ranks[strengths[index]] if index in strengths else len(ranks) for index in indices]
        best_rank = max(claim_ranks)
        for index, rank in zip(indices, claim_ranks, strict=True):
            if rank < best_rank:
                paths[index] = None


class _GroupResolver:
    def __init__(self, place: Place, split: str, groups: Sequence[_Group], problems: list[Problem]) -> None:
        self._place, self._split, self._problems = place, split, problems
        self._written_directories = {self._get_written_keys(group) for group in groups}
        self._label_directories = {self._get_label_keys(group) for group in groups}

    def resolve_group(self, group: _Group) -> dict[int, _Match]:
        """Tries the likely directories, then ever wider searches, and stops at the first that finds any member."""
        if not group.names:
            return {}
        place, near = self._place, group.label_directory
        inside, beside = place.likely_folders(near, self._split)
        ancestors = [base for base in (near, *near.parents) if base.is_relative_to(place.root)] or [place.root]
        for likely, scopes in ((inside, [place.images] if place.images else ancestors), (beside, beside)):
            matches = self._match_in_directories(group, self._list_candidate_directories(group, likely))
            if matches or group.image_directories:
                return matches | self._search_subdirectories(group, matches, likely)
            for scope in scopes:
                if matches := self._search_images(group, group.names, scope, likely):
                    return matches
        return {}

    def _list_candidate_directories(self, group: _Group, likely: list[Path]) -> list[Path]:
        written = group.written_directory
        if not written:
            return likely
        as_written = [] if self._place.images else [group.label_directory / written]
        below_likely = [] if os.path.isabs(written) else [directory / written for directory in likely]
        directories = [Path(os.path.normpath(path)) for path in as_written + below_likely if os.path.isdir(path)]
        return list(dict.fromkeys(directories + (likely if group.is_named_after_image else [])))

    def _match_in_directories(self, group: _Group, directories: list[Path]) -> dict[int, _Match]:
        """Uses the directory that holds most of the group, and those that precede it."""
        found: list[dict[int, _Match]] = []
        for directory in directories:
            matches = {index: self._match_in_directory(name, directory) for index, name in group.names.items()}
            found.append({index: match for index, match in matches.items() if match.files})
            if len(found[-1]) == len(group.names):
                break
        counts = [len(matches) for matches in found]
        combined: dict[int, _Match] = {}
        for matches in found[: counts.index(max(counts)) + 1] if found else ():
            combined |= {
                index: match
                for index, match in matches.items()
                if index not in combined or match.strength > combined[index].strength
            }
        if found and os.path.isabs(group.written_directory) and directories[0] == Path(group.written_directory):
            self._report_local_copies([match.files[0] for match in found[0].values()])
        return combined

    def _match_in_directory(self, name: str, directory: Path) -> _Match:
        if os.path.isfile(path := os.path.join(directory, name)):
            return _Match([Path(path)], (True, True, 0))
        files = _keep_closest(self._place.get_images_by_stem(directory).get(get_stem_key(name), []), name, [])
        return _Match(files, (False, True, 0))

    def _report_local_copies(self, files: list[Path]) -> None:
        if self._place.is_whole_directory and files and not files[0].is_relative_to(root := self._place.root):
            index = self._place.get_image_index(root)
            self._problems += [
                Problem(str(f), _OUTSIDE, "warning") for f in files if index.find_files(name_key(f.stem))[1]
            ]

    def _search_subdirectories(
        self, group: _Group, matches: dict[int, _Match], likely: list[Path]
    ) -> dict[int, _Match]:
        """Looks for the remaining members only under the directories that hold the others."""
        remaining = {index: name for index, name in group.names.items() if index not in matches}
        if not remaining:
            return {}
        found: dict[int, _Match] = {}
        for directory in sorted(group.image_directories | {match.files[0].parent for match in matches.values()}):
            for index, match in self._search_images(group, remaining, directory, likely).items():
                found[index] = match
                del remaining[index]
                if match.files[0].parent != directory:
                    self._problems.append(Problem(str(match.files[0]), _OTHER_DIRECTORY, "warning"))
        return found

    def _search_images(
        self, group: _Group, names: dict[int, str], scope: Path, likely: list[Path]
    ) -> dict[int, _Match]:
        index = self._place.get_image_index(scope)
        written_keys, label_keys = self._get_written_keys(group), self._get_label_keys(group)
        top = self._place.images or (self._place.root if scope.is_relative_to(self._place.root) else scope)
        has_split_directory = any(split_of(directory / "_", top) == self._split for directory in likely)
        matches = {}
        for entry_index, name in names.items():
            stem = get_stem_key(name)
            depth, files = index.find_files(stem, written_keys)
            evidence = [(written_keys, depth, self._written_directories)]
            if is_matched_by_label_directory := not depth:
                depth, files = index.find_files(stem, label_keys)
                evidence.append((label_keys, depth, self._label_directories))
            if len(files) > _MAX_CANDIDATES:
                continue
            for keys, shared_count, known in evidence:
                files = _drop_contradicted(files, keys, shared_count, known, index, group.label_directory)
            files = [file for file in files if not self._belongs_to_other_labels(file, label_keys)]
            if is_matched_by_label_directory:
                other_split = (top, self._split) if has_split_directory and self._split != NO_SPLIT else None
                files = [
                    file for file in files if file.parent in likely or not _is_another_image(file, name, other_split)
                ]
            if files := _keep_closest(files, name, likely):
                matches[entry_index] = _Match(files, (files[0].name == name, False, depth))
        return matches

    def _belongs_to_other_labels(self, file: Path, label_keys: DirectoryKeys) -> bool:
        """Whether `file` is to other labels what clip1/frames/0.jpg is to those in clip1/gt, for labels in clip2/gt."""
        if not file.is_relative_to(root := self._place.root):
            return False
        file_keys = get_directory_keys(file.parent.parts[len(root.parts) :])
        for level, (label_key, file_key) in enumerate(zip(label_keys[::-1], file_keys[::-1], strict=False), 1):
            if label_key != file_key:
                return (*label_keys[:-level], *file_keys[-level:]) in self._label_directories
        return False

    @staticmethod
    def _get_written_keys(group: _Group) -> DirectoryKeys:
        return get_directory_keys(group.written_directory.split("/"))

    def _get_label_keys(self, group: _Group) -> DirectoryKeys:
        return get_directory_keys(group.label_directory.parts[len(self._place.root.parts) :])


def _drop_contradicted(
    files: list[Path],
    keys: DirectoryKeys,
    depth: int,
    known: set[DirectoryKeys],
    index: PathIndex,
    label_directory: Path,
) -> list[Path]:
    """Drops the `files`, which share `depth` directories with `keys`, that are shown to be other images.

    The next directory differs, as cam1 does from cam2. That is a contradiction if a cam2 with images exists, or if the
    labels, whose directories are `known`, also name cam1.
    """
    if depth >= len(keys):
        return files
    if any(directory != label_directory for directory in index.find_directories(keys[: depth + 1])):
        return []

    def is_named_by_other_labels(file: Path) -> bool:
        actual = get_directory_keys(file.parent.parts)[depth : depth + 1]
        return actual != keys[depth : depth + 1] and (*keys[:depth], *actual, *keys[depth + 1 :]) in known

    return [file for file in files if not is_named_by_other_labels(file)]


def _has_other_suffix(file: Path, name: str) -> bool:
    return is_image(written := PurePosixPath(name)) and written.suffix.lower() != file.suffix.lower()


def _is_another_image(file: Path, name: str, split_under: tuple[Path, str] | None) -> bool:
    """Whether a file only shares the stem of a missing image: it is its mask, or is another split's "0001.jpg"."""
    if file.parent.name.lower().startswith("segmentation") and file.suffix.lower() == ".png":
        return not name.lower().endswith(".png")
    if _has_other_suffix(file, name):
        return True
    return split_under is not None and split_of(file, split_under[0]) not in (split_under[1], NO_SPLIT)


def _keep_closest(files: list[Path], name: str, likely: list[Path]) -> list[Path]:
    """Prefers a likelier directory, and then a closer spelling."""
    if len(files) <= 1:
        return files
    ranks = [
        (
            -likely.index(file.parent) if file.parent in likely else -len(likely),
            name_key(file.name) == name_key(name),
            name in (file.name, file.stem),
        )
        for file in files
    ]
    best_rank = max(ranks)
    return [file for file, rank in zip(files, ranks, strict=True) if rank == best_rank]
