"""Validation of a model directory's contents: the schema of `model.json`, and finite weights."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from jaxdet.errors import UserError

_Pixels = Annotated[int, msgspec.Meta(ge=1, le=2**16)]


class _Resize(msgspec.Struct):
    size: _Pixels
    max_size: _Pixels
    antialias: bool
    canvases: list[tuple[_Pixels, _Pixels]] = []
    rounding: Literal["torchvision", "detr"] = "torchvision"
    fit: Literal["keep", "stretch", "shrink"] = "keep"
    whole_levels: bool = False
    value_range: Annotated[list[float], msgspec.Meta(max_length=2)] = []


class _Proposals(msgspec.Struct):
    source: str
    count: Annotated[int, msgspec.Meta(ge=1)]
    mode: str


class _Description(msgspec.Struct):
    """The detector's own settings, in `model`, are checked against its fields when it is built."""

    model: dict[str, Any]
    resize: _Resize
    class_names: Annotated[list[str], msgspec.Meta(min_length=1)]
    slots: list[Annotated[int, msgspec.Meta(ge=-1)]]
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)]
    metric: str
    config_name: str
    held_out: list[str]
    proposals: _Proposals | None = None


def check_description(saved: Any) -> None:
    """Raises `UserError`, naming the field, unless `saved` is a valid `model.json`."""
    try:
        description = msgspec.convert(saved, _Description)
    except msgspec.ValidationError as error:
        raise UserError(f"model.json is invalid: {error}") from None
    class_count, used = len(description.class_names), set(description.slots) - {-1}
    if used != set(range(class_count)):
        raise UserError(
            f"model.json has {class_count} class_names, so its slots must use each index from 0 to {class_count - 1} "
            f"and no other, but they use {len(used)} indices up to {max(used, default=-1)}"
        )


def check_finite(arrays: Mapping[str, np.ndarray], source: str) -> None:
    """Raises `UserError` if an array holds NaN or an infinity. `source` names their file."""
    if names := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise UserError(
            f"{source} has values that are not finite (NaN or infinity) in {len(names)} arrays, such as {names[0]}; "
            "its training diverged or the file is damaged"
        )
