"""The names of RetinaNet's layers in torchvision."""

import re
from collections.abc import Mapping

import numpy as np

from jaxdet.weights import fpn

SOURCE = "torchvision"
RELEASED = {
    "retinanet_resnet50_fpn": ("retinanet:torchvision", "eeacb38b", 36.4),
    "retinanet_resnet50_fpn_v2": ("retinanet:torchvision_v2", "5905b1c5", 41.5),
}
_TOWERS = {"classifier": ("classification_head", "cls_logits"), "regressor": ("regression_head", "bbox_reg")}


def adapted(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays under their present names. Released files have older ones, from before layers became blocks."""
    return {_current_name(name): array for name, array in state.items()}


def _current_name(name: str) -> str:
    name = fpn.current_name(name)
    return re.sub(r"_head\.conv\.(\d)\.(weight|bias)$", lambda old: f"_head.conv.{int(old[1]) // 2}.0.{old[2]}", name)


def count_classes(state: Mapping[str, np.ndarray]) -> int:
    """The number of class outputs."""
    anchors = len(state["head.regression_head.bbox_reg.bias"]) // 4
    return len(state["head.classification_head.cls_logits.bias"]) // anchors


def torch_layer(layer: str) -> str:
    """torchvision's name for one of our layers."""
    part, _, name = layer.partition("/")
    if part not in _TOWERS:
        return fpn.body_layer(layer, min_level=3)
    head, output = _TOWERS[part]
    return f"head.{head}.{output}" if name == "output" else f"head.{head}.conv.{name[4:]}.{int('norm' in name)}"
