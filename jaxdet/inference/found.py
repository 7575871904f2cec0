"""What a detector found in one image."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy.typing import ArrayLike
from PIL import Image

from jaxdet.errors import UserError
from jaxdet.inference.drawing import draw_attention, draw_detections, jpeg_bytes
from jaxdet.inference.masks import Masks


@dataclass(frozen=True, eq=False)
class Found:
    """Detections by falling score. Boxes are `x0, y0, x1, y1` in the upright image's pixels."""

    boxes: Float[np.ndarray, "n 4"]
    scores: Float[np.ndarray, "n"]
    labels: Int[np.ndarray, "n"]
    names: list[str]
    overflow: bool  # the model's `max_detections` may have left out some that pass the threshold
    image: UInt8[np.ndarray, "h w 3"] = field(repr=False)
    # DETR's: for each detection, the share of its attention on each cell of a grid over the image.
    attention: Float[np.ndarray, "n rows columns"] | None = field(default=None, repr=False)
    masks: Masks | None = field(default=None, repr=False)  # booleans of shape [n, h, w], built when they are asked for
    keypoints: Float[np.ndarray, "n points 2"] | None = field(default=None, repr=False)  # x, y
    quads: Float[np.ndarray, "n 4 2"] | None = field(default=None, repr=False)  # corners x, y, clockwise

    def __len__(self) -> int:
        return len(self.scores)

    def draw(self) -> Image.Image:
        """The image with the detections on it."""
        return draw_detections(
            self.image, self.boxes, self.labels, self.names, self.scores, self.masks, self.keypoints, self.quads
        )

    def draw_attention(self) -> Image.Image:
        """A sheet of the best twelve detections, each on a copy of the image that is lit where the model looked."""
        if self.attention is None:
            raise UserError("there are no attention maps; only DETR has them, and not when it searches in tiles")
        return draw_attention(self.image, self.attention, self.boxes, self.labels, self.names, self.scores)

    def take(self, rows: ArrayLike) -> "Found":
        """The detections that `rows` selects: integer indices, or a boolean mask with a value for each detection."""
        rows = np.atleast_1d(rows)
        if rows.dtype == bool and rows.shape != (len(self),):
            raise UserError(f"the boolean mask has the shape {list(rows.shape)}, but there are {len(self)} detections")
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
            raise UserError(f"`rows` must be integer indices or a boolean mask, not {rows.dtype} {list(rows.shape)}")
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(int)
        fields = ("boxes", "scores", "labels", "attention", "masks", "keypoints", "quads")
        columns = {name: column[rows] for name in fields if (column := getattr(self, name)) is not None}
        return replace(self, names=[self.names[row] for row in rows], **columns)

    def _repr_jpeg_(self) -> bytes:
        return jpeg_bytes(self.draw())
