"""Finds the image that a file name in a results file refers to."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from jaxdet.data.folders import name_key
from jaxdet.data.problems import listing
from jaxdet.errors import UserError


class ImageNameIndex:
    """A split's image names. Either side may have more leading directories than the other."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._exact: dict[str, list[int]] = defaultdict(list)
        # By normalized components: of the whole name, and of each trailing part of it. Then the same without suffixes.
        self._whole: dict[tuple[bool, tuple[str, ...]], list[int]] = defaultdict(list)
        self._trailing: dict[tuple[bool, tuple[str, ...]], list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            self._exact[name].append(index)
            for keep_suffix in (True, False):
                parts = _split_name(name, keep_suffix=keep_suffix)
                self._whole[keep_suffix, parts].append(index)
                for start in range(len(parts)):
                    self._trailing[keep_suffix, parts[start:]].append(index)

    def find_image(self, name: str, index_by_id: int) -> int:
        """Returns the index of the one image that fits `name`, or raises `UserError`.

        `index_by_id` is the image with the detection's `image_id`, or -1. It is accepted only if it has the same base
        name and no other image fits better.
        """
        candidates = self._exact.get(name) or self._list_candidates(name)
        if len(candidates) == 1:
            return candidates[0]
        has_same_base_name = index_by_id >= 0 and _split_name(self._names[index_by_id])[-1:] == _split_name(name)[-1:]
        if has_same_base_name and not candidates:  # the directories are another machine's
            return index_by_id
        if candidates:
            raise UserError(f"fits several images, {listing(self._names[index] for index in candidates)}")
        raise UserError(f"is not in the labels, whose images are {listing(self._names)}")

    def _list_candidates(self, name: str) -> list[int]:
        """The images that share the most trailing components with `name`, and differ from it in none."""
        # Equal suffixes first. Then a suffix on only one side, and then different ones.
        for keep_own_suffix, keep_suffix in ((True, True), (True, False), (False, True), (False, False)):
            parts = _split_name(name, keep_suffix=keep_own_suffix)
            candidates = self._whole.get((keep_suffix, parts)) or self._trailing.get((keep_suffix, parts))
            for start in range(1, len(parts)):
                candidates = candidates or self._whole.get((keep_suffix, parts[start:]))
            if candidates:
                return candidates
        return []


def _split_name(name: str, *, keep_suffix: bool = True) -> tuple[str, ...]:
    path = PurePosixPath(name_key(name).replace("\\", "/"))
    return path.parts if keep_suffix else (*path.parts[:-1], path.stem)
