"""PyTorch state dicts: reading them, and turning their arrays into a module's variables."""

import importlib.util
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxdet.detectors import families
from jaxdet.errors import UserError
from jaxdet.weights.pth import read_pth

_LEAVES = {"bias": "bias", "gain": "scale", "mean": "running_mean", "var": "running_var"}
_CHECKPOINT_KEYS = ("model", "state_dict_ema", "state_dict", "model_state_dict", "model_state", "net", "ema", "module")
# The names under which a Hugging Face repository holds its weights, in order of preference.
HUB_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def mapping_of(kind: Any) -> Any:
    """The file here that names the layers of a family or a backbone, or None."""
    name = f"jaxdet.weights.{kind}"
    return importlib.import_module(name) if str(kind).isidentifier() and importlib.util.find_spec(name) else None


def family_mappings() -> dict[str, Any]:
    """Those files, for the families that have one."""
    return {family: mapping for family in families() if (mapping := mapping_of(family))}


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a safetensors file, a state dict or checkpoint from `torch.save`, or an index of such shards."""
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    if path.name.endswith(".index.json"):
        shards = (read_state_dict(path.with_name(shard)) for shard in list_shards(path))
        return {name: array for shard in shards for name, array in shard.items()}
    try:
        state = safetensors.numpy.load_file(path) if path.suffix == ".safetensors" else read_pth(path, _CHECKPOINT_KEYS)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(
            f"{path} is not a whole file of plain tensors ({type(error).__name__}); "
            "save it with torch.save(model.state_dict(), path)"
        ) from error
    # DistributedDataParallel adds the prefix, and torch.compile adds `_orig_mod.` wherever a module was compiled.
    return {
        name.removeprefix("module.").replace("_orig_mod.", ""): array
        for name, array in state.items()
        if "num_batches_tracked" not in name
    }


def list_shards(index: Path) -> list[str]:
    """The names of the files that a sharded checkpoint's index refers to, which are in the index's directory."""
    try:
        shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if any(Path(shard).name != shard or shard.endswith(".json") for shard in shards):
            raise ValueError("a shard is not a weights file in the same directory")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{index} is not the index of a sharded checkpoint ({type(error).__name__}: {error})") from None
    return shards


def find_hub_weights(get_file: Callable[[str], Path]) -> Path:
    """The weights file or index of a repository or directory, with its shards fetched by `get_file` too."""
    path = next((path for path in map(get_file, HUB_WEIGHT_FILES) if path.exists()), None)
    if path is None:
        raise UserError(f"it has no weights file (none of {', '.join(HUB_WEIGHT_FILES)})")
    for shard in list_shards(path) if path.suffix == ".json" else ():
        get_file(shard)
    return path


def iterate_without_prefixes(state: dict[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    """Yields `state`, and then `state` without each further leading component that all its names share."""
    yield state
    while len({name.partition(".")[0] for name in state}) == 1 and all("." in name for name in state):
        state = {name.partition(".")[2]: array for name, array in state.items()}
        yield state


def torch_names(paths: Mapping[str, Any], layer_name: Callable[[str], str]) -> dict[str, str]:
    """Each variable's name in a state dict, given the name there of each layer, such as `neck/p3`."""
    names = {}
    for path in paths:
        layer, _, leaf = path.partition("/")[2].rpartition("/")
        names[path] = f"{layer_name(layer)}.{_LEAVES.get(leaf, 'weight')}"
    return names


def from_torch(array: np.ndarray) -> np.ndarray:
    """An array as float32, with a kernel's axes reordered from OIHW to HWIO, and a matrix transposed."""
    # A view: XLA reorders it several times as fast as NumPy, in the copy that it makes anyway.
    return np.asarray(array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T, np.float32)
