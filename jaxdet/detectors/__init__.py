"""The detector families, one module each. A config names one by its file: `family = "retinanet"`.

A file whose name starts with `_` is not a family.
"""

from jaxdet.detectors._base import Census, Detector, Group, Losses
from jaxdet.detectors._building import build, families, from_settings, settings_of, with_own_parts
from jaxdet.detectors._variables import flatten, mismatches, nest, random_variables, variable_shapes

__all__ = [
    "Census",
    "Detector",
    "Group",
    "Losses",
    "build",
    "families",
    "flatten",
    "from_settings",
    "mismatches",
    "nest",
    "random_variables",
    "settings_of",
    "variable_shapes",
    "with_own_parts",
]
