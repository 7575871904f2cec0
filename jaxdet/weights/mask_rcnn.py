"""The names and layouts of Mask R-CNN's layers in torchvision: Faster R-CNN's, and the mask head's."""

import re
from collections.abc import Mapping

import numpy as np

from jaxdet.weights import faster_rcnn

SOURCE, count_classes = faster_rcnn.SOURCE, faster_rcnn.count_classes
RELEASED = {
    "maskrcnn_resnet50_fpn": ("mask_rcnn:torchvision", "bf2d0c1e", 37.9),
    "maskrcnn_resnet50_fpn_v2": ("mask_rcnn:torchvision_v2", "73cbd019", 47.4),
}
_DOUBLING, _CLASSES = "roi_heads.mask_predictor.conv5_mask", "roi_heads.mask_predictor.mask_fcn_logits"


def adapted(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays under their present names, and in our layouts, with no mask for the background."""
    arrays = {_current_name(name): array for name, array in faster_rcnn.adapted(state).items()}
    arrays[f"{_DOUBLING}.weight"] = np.moveaxis(arrays[f"{_DOUBLING}.weight"], -1, 0)
    arrays[f"{_CLASSES}.weight"] = arrays[f"{_CLASSES}.weight"][0, 0, :, 1:]
    arrays[f"{_CLASSES}.bias"] = arrays[f"{_CLASSES}.bias"][1:]
    return arrays


def _current_name(name: str) -> str:
    return re.sub(r"mask_head\.mask_fcn(\d)", lambda old: f"mask_head.{int(old[1]) - 1}.0", name)


def torch_layer(layer: str) -> str:
    """torchvision's name for one of our layers."""
    return {"mask_head/doubling": _DOUBLING, "mask_head/classes": _CLASSES}.get(layer) or faster_rcnn.torch_layer(layer)
