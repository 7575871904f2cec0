"""The names of FCOS's layers in torchvision."""

from collections.abc import Mapping

import numpy as np

from jaxdet.weights import fpn

SOURCE = "torchvision"
RELEASED = {"fcos_resnet50_fpn": ("fcos:torchvision", "99b0c9b7", 39.2)}
_TOWERS = {"classifier": ("classification_head", "cls_logits"), "regressor": ("regression_head", "bbox_reg")}


def adapted(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays under their present names, with the centre-ness as the fifth output of the distances' layer."""
    arrays = {fpn.current_name(name): array for name, array in state.items()}
    for leaf in ("weight", "bias"):
        distances, centreness = (f"head.regression_head.{layer}.{leaf}" for layer in ("bbox_reg", "bbox_ctrness"))
        arrays[distances] = np.concatenate([arrays[distances], arrays.pop(centreness)], axis=-1)
    return arrays


def count_classes(state: Mapping[str, np.ndarray]) -> int:
    """The number of class outputs."""
    return len(state["head.classification_head.cls_logits.bias"])


def torch_layer(layer: str) -> str:
    """torchvision's name for one of our layers."""
    part, _, name = layer.partition("/")
    if part in ("backbone", "neck"):
        return fpn.body_layer(layer, min_level=3)
    if part not in _TOWERS:
        return "level_scales"  # which torchvision lacks
    head, output = _TOWERS[part]
    return f"head.{head}.{output}" if name == "output" else f"head.{head}.conv.{3 * int(name[4:]) + ('norm' in name)}"
