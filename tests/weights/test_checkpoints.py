"""State dicts inside training scripts' checkpoints, under prefixes, and in shards."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxdet import UserError
from jaxdet.weights.importing import import_weights
from jaxdet.weights.pth import _find_state_dict, _View
from jaxdet.weights.torch_files import _CHECKPOINT_KEYS, find_hub_weights, read_state_dict
from tests.weights.test_importing import CONFIG, saved, state_dict

WEIGHTS, OTHER = ({"conv.weight": _View(key, np.dtype("f4"), 0, (1,), (1,))} for key in "01")
OPTIMIZER = {"state": {0: {"momentum_buffer": OTHER["conv.weight"]}}, "param_groups": [{"lr": 0.1}]}


@pytest.mark.parametrize(
    "checkpoint",
    [
        WEIGHTS,
        {"epoch": 3, "model_state_dict": WEIGHTS, "optimizer_state_dict": OPTIMIZER, "loss": OTHER["conv.weight"]},
        {"my_network": WEIGHTS, "sgd": OPTIMIZER},
        {"ema": {"module": WEIGHTS, "updates": 7}},
        {"state_dict": OTHER, "state_dict_ema": WEIGHTS},
        {"model": "retinanet", "state_dict": WEIGHTS, "callbacks": {"best": OTHER}},
    ],
)
def test_the_state_dict_is_found_in_a_checkpoint(checkpoint):
    assert _find_state_dict(checkpoint, _CHECKPOINT_KEYS) is WEIGHTS


def test_two_unknown_state_dicts_are_ambiguous():
    with pytest.raises(UserError, match="teacher, student"):
        _find_state_dict({"teacher": WEIGHTS, "student": OTHER}, _CHECKPOINT_KEYS)


@pytest.mark.parametrize("prefix", ["model.", "module._orig_mod.", "wrapper.detector."])
def test_a_common_prefix_changes_nothing(prefix, tmp_path):
    expected = import_weights(CONFIG, saved(tmp_path, state_dict()))
    actual = import_weights(CONFIG, saved(tmp_path, {prefix + name: array for name, array in state_dict().items()}))
    jax.tree.map(np.testing.assert_array_equal, actual.variables, expected.variables)


def test_weights_that_are_not_finite_are_rejected(tmp_path):
    state = state_dict()
    state["backbone.body.conv1.weight"][0, 0, 0, 0] = np.nan
    with pytest.raises(UserError, match=r"not finite .* backbone\.body\.conv1\.weight"):
        import_weights(CONFIG, saved(tmp_path, state))


def test_shards_are_fetched_and_joined(tmp_path):
    state, requested = state_dict(), []
    weight_map = {name: f"part{index % 2}.safetensors" for index, name in enumerate(state)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))

    def get_file(name):
        requested.append(name)
        if part := {key: state[key] for key, shard in weight_map.items() if shard == name}:
            safetensors.numpy.save_file(part, tmp_path / name)
        return tmp_path / name

    np.testing.assert_equal(read_state_dict(find_hub_weights(get_file)), state)
    assert "pytorch_model.bin" not in requested


def test_an_index_cannot_name_a_file_outside_its_directory(tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "../other.safetensors"}}))
    with pytest.raises(UserError, match="same directory"):
        find_hub_weights(tmp_path.joinpath)
