"""The names and layouts of Faster R-CNN's layers in torchvision.

Its first class is the background, so our classes are its others. The background's deltas, which nothing reads, are
left out.
"""

import re
from collections.abc import Mapping

import numpy as np

from jaxdet.weights import fpn

SOURCE = "torchvision"
RELEASED = {
    "fasterrcnn_resnet50_fpn": ("faster_rcnn:torchvision", "258fb6c6", 37.0),
    "fasterrcnn_resnet50_fpn_v2": ("faster_rcnn:torchvision_v2", "dd69338a", 46.7),
}
_PREDICTOR = "roi_heads.box_predictor"
_LAYERS = {
    "rpn/objectness": "rpn.head.cls_logits",
    "rpn/deltas": "rpn.head.bbox_pred",
    "predictor/classes": f"{_PREDICTOR}.cls_score",
    "predictor/background": f"{_PREDICTOR}.background",
    "predictor/deltas": f"{_PREDICTOR}.bbox_pred",
}


def adapted(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays under their present names, and in our layouts."""
    arrays = {_current_name(name): array for name, array in state.items()}
    for leaf in ("weight", "bias"):
        logits, deltas = arrays[f"{_PREDICTOR}.cls_score.{leaf}"], arrays[f"{_PREDICTOR}.bbox_pred.{leaf}"]
        arrays[f"{_PREDICTOR}.background.{leaf}"], arrays[f"{_PREDICTOR}.cls_score.{leaf}"] = np.split(logits, [1], -1)
        arrays[f"{_PREDICTOR}.bbox_pred.{leaf}"] = np.concatenate([deltas[..., 4 + i :: 4] for i in range(4)], -1)
    # It flattens a region with the channels first.
    channels, first = arrays["rpn.head.conv.0.0.weight"].shape[2], arrays["roi_heads.box_head.fc6.weight"]
    arrays["roi_heads.box_head.fc6.weight"] = np.concatenate(first.reshape(channels, -1, first.shape[1]).swapaxes(0, 1))
    return arrays


def _current_name(name: str) -> str:
    name = re.sub(r"^(rpn\.head\.conv)\.(weight|bias)$", r"\1.0.0.\2", fpn.current_name(name))
    return name.replace("box_head.5.", "box_head.fc6.")  # the second model numbers its layers


def count_classes(state: Mapping[str, np.ndarray]) -> int:
    """The number of classes besides the background."""
    return len(state[f"{_PREDICTOR}.cls_score.bias"])


def torch_layer(layer: str) -> str:
    """torchvision's name for one of our layers."""
    part, _, name = layer.partition("/")
    if part in ("backbone", "neck"):
        return fpn.body_layer(layer, min_level=2)
    if name.startswith(("conv", "norm")):
        head = "rpn.head.conv" if part == "rpn" else f"roi_heads.{part}"
        return f"{head}.{name[4:]}.{int('norm' in name)}"
    return _LAYERS.get(layer, f"roi_heads.{part}.{name}")
