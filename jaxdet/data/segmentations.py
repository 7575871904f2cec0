"""Objects' polygons and masks, decoded only when asked for."""

from collections.abc import Sequence
from typing import Any, TypedDict, overload

import msgspec

from jaxdet.data.parsing import decode_json


class _RunLengths(TypedDict):
    size: list[int]
    counts: str | list[int]


# Some tools write one polygon without the list around it, or an empty string for none.
Segmentation = list[list[float] | float] | _RunLengths | str | None


def polygons_or_mask(stored: Any) -> tuple[Any, int]:
    """A `Shape.segmentation` as COCO's polygons or RLE, or None; and how many polygons were too short to keep."""
    value = stored() if callable(stored) else stored
    if isinstance(value, msgspec.Raw):
        value = decode_json(value, Segmentation)
    if not value or isinstance(value, str):
        return None, 0
    if isinstance(value, dict):
        return value, 0
    polygons = [part for part in (value if isinstance(value[0], list) else [value]) if isinstance(part, list) and part]
    kept = [part for part in polygons if len(part) >= 6 and not len(part) % 2]
    return kept or None, len(polygons) - len(kept)


class Segmentations(Sequence[Any]):
    """For each object, COCO's polygons or RLE, or None. If `sound`, all have one and none needs checking."""

    def __init__(self, stored: Sequence[Any], *, sound: bool = False) -> None:
        self.stored, self.sound = stored, sound

    def __len__(self) -> int:
        return len(self.stored)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Segmentations": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Segmentations(self.stored[index])
        return polygons_or_mask(self.stored[index])[0]
