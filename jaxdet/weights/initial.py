"""The weights that training starts from."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxdet.config import load_config
from jaxdet.detectors import Detector, build, flatten, mismatches, nest, random_variables, settings_of, variable_shapes
from jaxdet.errors import UserError
from jaxdet.inference.model_folder import Model
from jaxdet.messages import say
from jaxdet.nn.deformable import predicts_offsets
from jaxdet.weights.hub import hub_file
from jaxdet.weights.torch_files import from_torch, iterate_without_prefixes, mapping_of, read_state_dict, torch_names


def initial_variables(
    module: Detector, config: ConfigDict, *, class_names: Sequence[str], init: Model | None = None
) -> dict[str, Any]:
    """Those of `init`, or else the config's ImageNet backbone, with random values for the rest. NumPy arrays."""
    shapes = variable_shapes(module)
    if init is not None:
        return nest(_fine_tuned(module, shapes, config.seed, class_names, init))
    loaded = _backbone(module, shapes, config.backbone_weights) if config.backbone_weights else {}
    return nest(random_variables(module, config.seed, shapes.keys() - loaded.keys()) | loaded)


def init_variables(config: ConfigDict | str, *, num_classes: int, seed: int | None = None) -> dict[str, Any]:
    """The variables to start training `jaxdet.build(config, num_classes=num_classes)` from.

    Unlike `module.init`, this loads the config's pretrained backbone, or the model that its `init` names.

    Args:
        config: a name such as `"retinanet:small"`, a file, or a config.
        num_classes: the number of classes, whose layers start from random values.
        seed: of the random values. The default is the config's.

    Returns:
        Flax variables, as nested dictionaries of NumPy arrays.
    """
    from jaxdet.inference.loading import load_model  # that module imports this package

    config = load_config(config, {} if seed is None else {"seed": seed})
    init = load_model(config.init) if config.init else None
    class_names = [f"class {index}" for index in range(num_classes)]
    return initial_variables(build(config, num_classes=num_classes), config, class_names=class_names, init=init)


def _is_pretrained(path: str) -> bool:
    return path.split("/")[1] == "backbone" and not predicts_offsets(path)


def _backbone(module: Detector, shapes: Mapping[str, Any], source: str) -> dict[str, np.ndarray]:
    if re.search(r"\.(weights|conv\.\d+)$", source):
        return mapping_of("darknet").backbone_variables(module, Path(source))
    mapping = mapping_of(settings_of(module).get("backbone", {}).get("kind"))
    if not hasattr(mapping, "torch_layer"):
        raise UserError('backbone_weights works only with jaxdet\'s backbones that timm also has; set it to ""')
    if hasattr(mapping, "check_source"):
        mapping.check_source(source, settings_of(module)["backbone"])
    wanted = {path: shape for path, shape in shapes.items() if _is_pretrained(path)}
    theirs = torch_names(wanted, lambda layer: mapping.torch_layer(layer.removeprefix("backbone/")))
    local = Path(source).is_file() or Path(source).suffix in (".safetensors", ".pth", ".pt", ".bin", ".ckpt")
    saved = read_state_dict(Path(source) if local else hub_file(source, "model.safetensors", "pytorch_model.bin"))
    state = max(iterate_without_prefixes(saved), key=lambda state: len(state.keys() & theirs.values()))
    if hasattr(mapping, "derived"):  # layers that are cut from the classifier
        state |= mapping.derived(state, theirs.values())
    state = {name: from_torch(array) for name, array in state.items() if not name.startswith(mapping.CLASSIFIER)}
    if faults := mismatches({theirs[path]: shape for path, shape in wanted.items()}, state):
        raise UserError(
            f"backbone_weights {source} does not fit model.backbone: {faults}. "
            "Name weights of the same depth, such as --config.backbone_weights=timm/resnet34.tv_in1k"
        )
    return {path: state[name] for path, name in theirs.items()}


def _fine_tuned(
    module: Detector, shapes: Mapping[str, Any], seed: int, class_names: Sequence[str], init: Model
) -> dict[str, np.ndarray]:
    given = {path: np.asarray(array) for path, array in flatten(init.variables).items()}
    by_class = [f"params/{path}" for path in module.class_parameters]
    loaded = {
        path: given[path]
        for path, wanted in shapes.items()
        if path in given and path not in by_class and given[path].shape == wanted.shape
    }
    # A backbone is of no use in part, and its frozen layers could never learn.
    if not loaded or any(map(_is_pretrained, shapes.keys() - loaded.keys())):
        raise UserError("the model to fine-tune has another backbone than the config; leave out --config to keep it")
    variables = random_variables(module, seed, shapes.keys() - loaded.keys()) | loaded

    slots = {init.class_names[label]: slot for slot, label in enumerate(init.slot_classes) if label >= 0}
    shared = {label: slots[name] for label, name in enumerate(class_names) if name in slots}
    for path in filter(given.__contains__, by_class):
        old = given[path].reshape(*given[path].shape[:-1], -1, init.module.num_classes)
        new = variables[path].reshape(*shapes[path].shape[:-1], -1, module.num_classes).copy()
        if old.shape[:-1] == new.shape[:-1]:
            new[..., list(shared)] = old[..., list(shared.values())]
            variables[path] = loaded[path] = new.reshape(shapes[path].shape)

    kept = [class_names[label] for label in shared] if all(path in loaded for path in by_class) else []
    fresh = [name for name in class_names if name not in kept]
    say(f"Classes that keep their weights: {', '.join(kept) or 'none'}. Starting fresh: {', '.join(fresh) or 'none'}.")
    for words, paths in (("Not loaded, as the model has none that fit", shapes), ("Not used from the model", given)):
        if layers := sorted({path.partition("/")[2].rsplit("/", 1)[0] for path in paths if path not in loaded}):
            say(f"{words}: {', '.join(layers)}.")
    return variables
