"""Turning another library's detector into a `Model`.

A family imports through the file of its own name here, which gives `adapted`, `count_classes` and `torch_layer`,
`stored_settings` if some of its settings are saved as arrays, `form_of` if its files come in several forms,
`THRESHOLD` if 0.5 does not suit its scores, and `RELEASED` if torchvision has weights for it. One whose
weights are not PyTorch's gives `import_model` instead.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxdet import detectors
from jaxdet.config import load_config
from jaxdet.data.resize import ResizeRule
from jaxdet.detectors import mismatches, nest, variable_shapes
from jaxdet.errors import UserError
from jaxdet.inference.model_folder import Model
from jaxdet.inference.model_schema import check_finite
from jaxdet.messages import say
from jaxdet.weights.coco_names import COCO_NAMES, COCO_SLOTS
from jaxdet.weights.torch_files import from_torch, iterate_without_prefixes, mapping_of, read_state_dict, torch_names

NO_CLASS = ("__background__", "N/A")  # as torchvision's lists of categories write them


def import_weights(config: ConfigDict | str, weights: Path, names: Sequence[str] | None = None) -> Model:
    """The model of `config` with the weights of a PyTorch state dict, or its authors' own files. All must fit."""
    config = load_config(config)
    family = config.model.family
    mapping = mapping_of(family)
    if hasattr(mapping, "import_model"):
        return mapping.import_model(config, weights, names)
    if not hasattr(mapping, "adapted"):
        raise UserError(f"{config.name} has no PyTorch weights to import; `jaxdet models` lists the configs that have")
    saved = {name: from_torch(array) for name, array in read_state_dict(weights).items()}
    missing_names = []
    for state in iterate_without_prefixes(saved):
        try:
            config, module, state = _fit_to_state(config, mapping, state, weights)
            break
        except KeyError as error:
            missing_names.append(error)
    else:
        raise UserError(
            f"{weights} has no array {missing_names[0]}, so it does not hold {family} as {mapping.SOURCE} saves it"
        )

    shapes = variable_shapes(module)
    theirs = torch_names(shapes, mapping.torch_layer)
    if faults := mismatches({theirs[path]: shape for path, shape in shapes.items()}, state):
        raise UserError(f"{weights} does not fit {config.name}: {faults}. `jaxdet models` lists the variants")

    class_names, slots = named_classes(names, module.num_classes)
    check_finite(state, str(weights))
    variables, rule = nest({path: state[name] for path, name in theirs.items()}), ResizeRule.from_config(config)
    threshold = getattr(mapping, "THRESHOLD", Model.threshold)
    return Model(module, variables, rule, class_names, slots, threshold, config_name=config.name)


def _fit_to_state(
    config: ConfigDict, mapping: Any, state: dict[str, np.ndarray], weights: Path
) -> tuple[ConfigDict, detectors.Detector, dict[str, np.ndarray]]:
    """The config and the module that `state` implies, and its arrays. Raises `KeyError` if its names are others."""
    if hasattr(mapping, "stored_settings"):
        config = load_config(config, mapping.stored_settings(state))
    if hasattr(mapping, "form_of"):
        config = load_config(config, mapping.form_of(state, config, weights))
    state = mapping.adapted(state)
    return config, detectors.build(config, num_classes=mapping.count_classes(state)), state


def named_classes(names: Sequence[str] | None, count: int) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The class names, and for each of `count` outputs its class or -1. With no `names`, COCO's if the count fits."""
    by_slot = _names_by_slot(names, count)
    class_names = tuple(name for name in by_slot if name)
    return class_names, tuple(class_names.index(name) if name else -1 for name in by_slot)


def _names_by_slot(names: Sequence[str] | None, count: int) -> Sequence[str | None]:
    # Where a softmax's first output is the background, it is not one of our slots.
    coco = {len(slots): slots for slots in (COCO_SLOTS, COCO_SLOTS[1:], COCO_NAMES)}.get(count)
    if names is None:
        if coco:
            return coco
        say(f"The weights have {count} classes, which will be named by number; --names=FILE names them.")
        return [str(slot) for slot in range(count)]
    if len(names) == count + 1 and names[0] == NO_CLASS[0]:
        names = names[1:]
    if coco and len(names) == len(COCO_NAMES):
        given = iter(names)
        names = [next(given) if used else NO_CLASS[0] for used in coco]
    if len(names) != count:
        raise UserError(
            f"{len(names)} names for {count} class outputs; give one on each line, "
            f"with {NO_CLASS[0]} for an output that is no class, as the first often is"
        )
    if repeated := {name for name in names if names.count(name) > 1 and name not in NO_CLASS}:
        raise UserError(f"these class names are given twice: {', '.join(sorted(repeated))}")
    return [None if name in NO_CLASS else name for name in names]
