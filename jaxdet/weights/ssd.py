"""The names of SSD300's layers in torchvision."""

import re
from collections.abc import Mapping

import numpy as np

from jaxdet.weights import vgg

SOURCE = "torchvision"
RELEASED = {"ssd300_vgg16": ("ssd:torchvision", "b556d3b4", 25.1)}
_HEADS = {"classes": "classification_head", "background": "background_head", "deltas": "regression_head"}
_POOL4 = 23  # torchvision's backbone restarts its count of layers here


def adapted(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays, with the background's filters, which come first for each default box, apart from the classes'."""
    arrays = {name.replace("scale_weight", "l2_norm.weight"): array for name, array in state.items()}
    for name, array in state.items():
        if re.fullmatch(r"head\.classification_head\.module_list\.\d+(\.1)?\.(weight|bias)", name):
            boxes = state[name.replace("classification", "regression")].shape[-1] // 4
            by_box = array.reshape(*array.shape[:-1], boxes, -1)
            arrays[name] = by_box[..., 1:].reshape(*array.shape[:-1], -1)
            arrays[name.replace("classification", "background")] = np.ascontiguousarray(by_box[..., 0])
    return arrays


def count_classes(state: Mapping[str, np.ndarray], layer: str = "0") -> int:
    """The number of class outputs, without the background."""
    classes, background = (state[f"{head_layer(part, layer)}.bias"] for part in ("classes", "background"))
    return len(classes) // len(background)


def head_layer(part: str, layer: str) -> str:
    """torchvision's name for a layer of the head that predicts `part`."""
    return f"head.{_HEADS[part]}.module_list.{layer}"


def torch_layer(layer: str) -> str:
    """torchvision's name for one of our layers."""
    part, _, name = layer.partition("/")
    if part == "neck":
        return "backbone.l2_norm" if name == "l2_norm" else f"backbone.extra.{int(name[5]) - 1}.{2 * int(name[7])}"
    if part != "backbone":
        return head_layer(name, part.removeprefix("heads_"))
    if name in ("fc6", "fc7"):
        return f"backbone.extra.0.7.{1 if name == 'fc6' else 3}"
    number = int(vgg.torch_layer(name).removeprefix("features."))
    return f"backbone.features.{number}" if number < _POOL4 else f"backbone.extra.0.{number - _POOL4}"
