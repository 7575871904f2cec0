"""`stored/format_N` was written by the release that brought format N. Never write one again."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
import safetensors.numpy

import jaxdet
from jaxdet import UserError
from jaxdet.config import load_config
from jaxdet.detectors import flatten, nest, variable_shapes
from jaxdet.inference import load_model, save_model
from jaxdet.inference.model_folder import FORMAT_VERSION
from jaxdet.nn import Conv

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / f"format_{FORMAT_VERSION}", tmp_path / "model")


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_opens_and_detects_what_it_did(version):
    folder = STORED / f"format_{version}"
    found, expected = jaxdet.load(folder)(folder / "image.png"), json.loads((folder / "found.json").read_text())
    assert found.names == expected["names"] and len(found) > 0
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=0.01)
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-4)


@pytest.mark.slow
def test_bfloat16_moves_the_best_score_slightly(folder):
    exact, quick = (jaxdet.load(folder, precision=name)(folder / "image.png") for name in ("float32", "bfloat16"))
    assert 0 < abs(quick.scores[0] - exact.scores[0]) < 0.02
    with pytest.raises(UserError, match="choose from float32, bfloat16"):
        jaxdet.load(folder, precision="half")


def test_saving_loses_nothing(folder, tmp_path):
    save_model(load_model(folder), tmp_path / "run/model")
    again = load_model(tmp_path / "run")
    new, old = (flatten(json.loads((each / "model.json").read_text())) for each in (tmp_path / "run/model", folder))
    assert {name: new[name] for name in old} == old  # settings that were added since are saved too
    np.testing.assert_equal(flatten(again.variables), safetensors.numpy.load_file(folder / "weights.safetensors"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f'"format_version": {FORMAT_VERSION}', '"format_version": 99', "format version 99, .* upgrade jaxdet"),
        ('"family": "retinanet"', '"family": "antigravity"', "model.family is 'antigravity'"),
        ('"head_depth": 1', '"head_depth": 2', "do not fit its settings: params/classifier/conv1/bias is missing"),
        ('"class_names"', '"names"', "missing required field `class_names`"),
        ("}", "", "damaged"),
    ],
)
def test_an_edited_description_is_refused(folder, old, new, message):
    (folder / "model.json").write_text((folder / "model.json").read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        jaxdet.load(folder)


def test_cut_weights_and_wrong_paths_are_named(folder):
    (folder / "weights.safetensors").write_bytes((folder / "weights.safetensors").read_bytes()[:-9])
    for path, message in [
        (folder, "damaged"),
        (folder / "none", "no such folder"),
        (folder / "weights.safetensors", "is a file"),
        (folder.parent.parent, "holds no model.json"),
    ]:
        with pytest.raises(UserError, match=message):
            jaxdet.load(path)


def test_overrides_change_settings_but_not_the_network(folder):
    model = load_model(folder, overrides={"model.max_detections": "7", "image_size": "128"})
    assert (model.module.max_detections, model.resize.resized(10, 10)) == (7, (128, 128))
    with pytest.raises(UserError, match="do not fit the changed settings"):
        load_model(folder, overrides={"model.head_depth": 3})


class Halving(nn.Module):
    channels: int

    @nn.compact
    def __call__(self, x, mode):
        return [x := Conv(self.channels, stride=2)(x) for _ in range(5)][1:]


def test_a_users_own_part_needs_its_config(folder):
    config = load_config("retinanet:shapes").unlock()
    config.model.backbone = {"kind": Halving, "channels": 3}
    module = jaxdet.build(config, num_classes=4)
    variables = nest({path: np.ones(s.shape, np.float32) for path, s in variable_shapes(module).items()})
    save_model(replace(load_model(folder), module=module, variables=variables), folder)
    with pytest.raises(UserError, match=r"model\.backbone is not part of jaxdet; pass the config"):
        jaxdet.load(folder)
    assert jaxdet.load(folder, config).module == module


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"threshold": 50}, r"<= 1\.0 - at `\$\.threshold`"),
        ({"threshold": "0.4"}, r"got `str` - at `\$\.threshold`"),
        ({"class_names": ["a", "b", "c", "d", "e", "f", "g"]}, "7 class_names"),
        ({"class_names": "cat"}, "class_names"),
        ({"slots": [0, -2]}, "slots"),
        ({"resize": {"size": 0, "max_size": 64, "antialias": False}}, r"resize\.size"),
        ({"resize": {"size": 64, "max_size": 64, "antialias": False, "fit": "pad"}}, r"resize\.fit"),
        ({"held_out": None}, "held_out"),
    ],
)
def test_an_invalid_field_is_rejected_by_name(folder, changes, message):
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | changes))
    with pytest.raises(UserError, match=message):
        load_model(folder)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_rejected(folder, value):
    arrays = safetensors.numpy.load_file(folder / "weights.safetensors")
    name = min(arrays)
    arrays[name].flat[0] = value
    safetensors.numpy.save_file(arrays, folder / "weights.safetensors")
    with pytest.raises(UserError, match=f"not finite .* {name}"):
        load_model(folder)


@pytest.mark.slow
def test_a_detector_pickles_after_it_has_predicted(folder):
    detector = jaxdet.load(folder)
    expected = detector(folder / "image.png")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(detector))(folder / "image.png").boxes, expected.boxes)
