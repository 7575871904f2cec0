"""The named YOLOs and the imported ones, against Darknet's own definitions and OpenCV's reading of them."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxdet
from jaxdet.config import load_config
from jaxdet.inference import Predictor
from jaxdet.weights.darknet import import_darknet
from jaxdet.weights.darknet_cfg import read_cfg
from jaxdet.weights.darknet_files import stored_layers
from tests.detectors import darknet_models as models

CONFIGS = {
    "yolov1": "yolov1:darknet",
    "yolov1-tiny": "yolov1:tiny",
    "yolov2": "yolov2",
    "yolov2-tiny": "yolov2:tiny",
    "yolov3": "yolov3",
    "yolov3-spp": "yolov3:spp",
    "yolov3-tiny": "yolov3:tiny",
    "yolov4": "yolov4",
    "yolov4-tiny": "yolov4:tiny",
}
QUICK = ("yolov2-tiny", "yolov4-tiny")
pytestmark = pytest.mark.real_data


def assert_close(ours, theirs, label):
    assert np.std(theirs) > 1e-3
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    print(f"{label}: {error:.0e}")
    assert error < 2e-5


def assert_equals_opencv(model, image, theirs, label):
    grids = {scores[..., 0].size: (found, boxes, scores) for found, boxes, scores in models.decoded(model, image)}
    assert sorted(grids) == sorted(map(len, theirs))
    for rows in theirs:
        found, boxes, scores = grids[len(rows)]
        corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
        assert_close(boxes.reshape(-1, 4), corners * np.tile(image.shape[1::-1], 2), f"{label} boxes")
        assert_close(jax.nn.sigmoid(found.objectness).ravel(), rows[:, 4], f"{label} objectness")
        kept = rows[:, 5:] > 0  # OpenCV always suppresses within a [region] layer
        assert kept.mean() > 0.2
        assert_close(scores.reshape(len(rows), -1)[kept], rows[:, 5:][kept], f"{label} scores")


def defined(shared_data, name):
    return shared_data / "darknet_cfg" / f"{name}.cfg"


@pytest.mark.parametrize("name", CONFIGS)
def test_a_named_config_has_its_definitions_layers_and_size(shared_data, name):
    imported, rule = read_cfg(defined(shared_data, name))
    config = load_config(CONFIGS[name])
    named = jaxdet.build(config, num_classes=imported.num_classes)
    ours, theirs = ([layer.shapes for layer in stored_layers(module)] for module in (named, imported))
    assert ours == theirs
    assert (config.image_size, config.resize.fit) == (rule.size, rule.fit)
    if name.startswith(("yolov3", "yolov4")):
        ours, theirs = ({head._own_anchors().tobytes(): head for head in each.heads} for each in (named, imported))
        options = "centre_scale", "match_iou", "ignore_iou", "box_loss", "box_weight"
        assert all(getattr(ours[key], option) == getattr(theirs[key], option) for key in theirs for option in options)


@pytest.mark.peer
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.full) for name in list(CONFIGS)[2:]]
)
def test_named_and_imported_models_equal_opencv(shared_data, peer, tmp_path, name):
    # A [region] layer's `thresh` steers Darknet's training, but OpenCV zeroes the scores under it.
    text, image = (
        re.sub(r"\nthresh ?= ?\.6", "\nthresh=0", defined(shared_data, name).read_text()),
        models.photo(64, 96),
    )
    cfg, weights, layers = models.write_model(tmp_path, text, version=(0, 1, 0) if "v2" in name else (0, 2, 5))
    theirs = peer("darknet", {name: (text, str(weights), image)})[name]
    learned = sum(sum(array.size for array in (arrays[:2] + arrays[4:])) for _, _, arrays in layers)
    for label, source in (("named", load_config(CONFIGS[name])), ("imported", cfg)):
        model = import_darknet(source, weights)
        assert sum(array.size for array in jax.tree.leaves(model.variables["params"])) == learned
        assert_equals_opencv(model, image, theirs, f"{name} {label}")
    weights.unlink()


@pytest.mark.peer
def test_every_kind_of_layer_equals_opencv(peer, tmp_path):
    cfg, weights, _ = models.write_model(tmp_path, models.EVERY_LAYER)
    image = models.photo(64, 96)
    theirs = peer("darknet", {"": (models.EVERY_LAYER, str(weights), image)})[""]
    assert_equals_opencv(import_darknet(cfg, weights), image, theirs, "every layer")


@pytest.mark.peer
@pytest.mark.full
def test_tiny_yolov1_equals_opencv_up_to_the_head_that_it_cannot_read(shared_data, peer, tmp_path):
    text, image = defined(shared_data, "yolov1-tiny").read_text(), models.photo(448, 448)
    cfg, weights, _ = models.write_model(tmp_path, text)
    (theirs,) = peer("darknet", {"": (text.partition("[detection]")[0], str(weights), image)})[""]
    for label, source in (("named", load_config("yolov1:tiny")), ("imported", cfg)):
        ((found, _, _),) = models.decoded(import_darknet(source, weights), image)
        assert_close(models.as_detection_layer(found), theirs.ravel(), f"yolov1-tiny {label}")


@pytest.mark.full
def test_a_narrow_yolov1_equals_a_plain_loop(shared_data, tmp_path):
    text, image = defined(shared_data, "yolov1").read_text(), models.photo(448, 448)
    text = re.sub(r"filters=(\d+)", lambda found: f"filters={int(found[1]) // 16}", text)
    cfg, weights, layers = models.write_model(tmp_path, text)
    fields = {"model.backbone.width": 1 / 16, "model.head_channels": (64,) * 4, "model.local": 16}
    for label, source in (("named", load_config("yolov1:darknet", fields)), ("imported", cfg)):
        ((found, _, _),) = models.decoded(import_darknet(source, weights), image)
        assert_close(models.as_detection_layer(found), models.plain_first_yolo(layers, image), f"yolov1 {label}")


def test_yolo_fastest_scores_as_in_opencv(shared_data):
    folder = shared_data / "weights" / "yolo_fastest"
    names = (folder / "coco.names").read_text().splitlines()
    model = import_darknet(folder / "yolo-fastest-1.1.cfg", folder / "yolo-fastest-1.1.weights", names)
    assert (names[3], model.class_names[3]) == ("motorbike", "motorcycle")
    model = replace(model, module=model.module.clone(suppression="iou"))  # OpenCV has no distance term
    scores = jaxdet.evaluate(Predictor(model), data=shared_data / "coco")
    assert (scores["AP"], scores["AP50"]) == pytest.approx((0.139, 0.292), abs=0.005)
