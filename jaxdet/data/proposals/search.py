"""Selective search (Uijlings et al., "Selective Search for Object Recognition", 2013), through OpenCV."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, UInt8, UInt16
from PIL import Image

from jaxdet.errors import UserError
from jaxdet.extras import import_extra

Mode = Literal["single", "fast", "quality"]  # the paper's three: OpenCV builds 1, 12 or 100 hierarchies of regions
LONGEST_SIDE = 500  # a larger image is shrunk first, which bounds the time; it is the size of PASCAL VOC's photos


def segmentation() -> Any:
    """OpenCV's module of that name."""
    try:
        return import_extra("cv2", extra="proposals", purpose="selective search").ximgproc.segmentation
    except AttributeError:
        raise UserError(
            "selective search needs OpenCV's contrib modules, which the installed OpenCV lacks; run "
            "`pip uninstall opencv-python opencv-python-headless opencv-contrib-python-headless`, "
            'then `pip install "jaxdet[proposals]"`'
        ) from None


def selective_search(pixels: UInt8[np.ndarray, "h w 3"], mode: Mode) -> UInt16[np.ndarray, "p 4"]:
    """Every region's box, best first, in the pixels of the shrunk image. `in_original` scales them back."""
    search = segmentation().createSelectiveSearchSegmentation()
    height, width = _searched_size(pixels.shape[:2])
    shrunk = np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))
    search.setBaseImage(np.ascontiguousarray(shrunk[..., ::-1]))
    {
        "single": search.switchToSingleStrategy,
        "fast": search.switchToSelectiveSearchFast,
        "quality": search.switchToSelectiveSearchQuality,
    }[mode]()
    boxes = search.process()
    boxes[:, 2:] += boxes[:, :2]
    return _ranked(boxes).astype(np.uint16)


def in_original(boxes: UInt16[np.ndarray, "p 4"], size: Sequence[int]) -> Float[np.ndarray, "p 4"]:
    """What `selective_search` found in an image of `size`, in that image's pixels."""
    return (boxes * np.tile(np.divide(size, _searched_size(size))[::-1], 2)).astype(np.float32)


def _searched_size(size: Sequence[int]) -> tuple[int, int]:
    scale = min(1.0, LONGEST_SIDE / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _ranked(boxes: np.ndarray) -> np.ndarray:
    """The paper's order: a region's place, counted from the top of the hierarchy, times a random number.

    OpenCV always finds the same boxes, but orders them with C's rand(), so differently on each call. It does not
    tell their places, for which the order of their areas stands here.
    """
    boxes = np.unique(boxes, axis=0)
    boxes = boxes[np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable")]
    chance = np.random.RandomState(0).random_sample(len(boxes))  # NumPy promises that this stream never changes
    return boxes[np.argsort(chance * np.arange(1, len(boxes) + 1), kind="stable")]
