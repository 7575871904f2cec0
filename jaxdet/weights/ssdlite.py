"""The names of SSDLite's layers in torchvision."""

from collections.abc import Mapping

import numpy as np

from jaxdet.nn.backbones.mobilenet_v3 import STAGES
from jaxdet.weights import ssd
from jaxdet.weights.ssd import SOURCE, adapted

__all__ = ["SOURCE", "adapted", "count_classes", "torch_layer"]

RELEASED = {"ssdlite320_mobilenet_v3_large": ("ssdlite:torchvision", "a79551df", 21.3)}
_DEPTHWISE = {"scoring": "classes", "placing": "deltas"}
_GATE = {"squeeze": ".fc1", "excite": ".fc2"}


def count_classes(state: Mapping[str, np.ndarray]) -> int:
    """The number of class outputs, without the background."""
    return ssd.count_classes(state, "0.1")


def torch_layer(layer: str) -> str:
    """torchvision's name for one of our layers."""
    part, name, *kind = layer.split("/")
    inner = f".{int(kind == ['norm'])}" if kind else ""
    if part == "backbone":
        return f"backbone.features.{_backbone_layer(name)}{inner}"
    if part == "neck":
        return f"backbone.extra.{int(name[5]) - 2}.{name[7]}{inner}"
    level = part.removeprefix("heads_")
    return ssd.head_layer(_DEPTHWISE[name], f"{level}.0{inner}") if kind else ssd.head_layer(name, f"{level}.1")


def _backbone_layer(name: str) -> str:
    """torchvision cuts the backbone in two after C4, which is the expansion layer of the last stage's first block."""
    if name in ("stem", "last"):
        return "0.0" if name == "stem" else "1.3"
    *place, part = name.removeprefix("stage").split("_")
    stage, block = map(int, place)
    layers = ["expand"] * (stage > 0) + ["depthwise"] + ["gate"] * STAGES[stage].excite + ["project"]
    layer = f"{layers.index('gate' if part in _GATE else part)}{_GATE.get(part, '')}"
    number = 1 + sum(len(earlier.expansions) for earlier in STAGES[:stage]) + block
    if stage < 5:
        return f"0.{number}.block.{layer}"
    if block == 0:
        return f"0.{number}" if part == "expand" else f"1.0.{layer}"
    return f"1.{block}.block.{layer}"
