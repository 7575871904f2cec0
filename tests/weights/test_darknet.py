"""Importing Darknet's files: what is read, and what is refused."""

import json
import re
from functools import partial

import jax
import numpy as np
import pytest

import jaxdet
from benchmarks.darknet_cases import write_weights
from jaxdet import UserError
from jaxdet.cli import main
from jaxdet.config import load_config
from jaxdet.detectors import flatten, variable_shapes
from jaxdet.training.inputs import read_config
from jaxdet.weights import initial_variables
from jaxdet.weights.darknet import import_darknet
from jaxdet.weights.darknet_cfg import read_cfg
from tests.blocks.examples import plain_iou
from tests.detectors import darknet_models as models
from tests.detectors.darknet_models import EVERY_LAYER, FIRST_YOLO, ONE_HEAD, conv, definition, write_model


def assert_same(first, second):
    assert (first.module, first.resize) == (second.module, second.resize)
    jax.tree.map(np.testing.assert_array_equal, first.variables, second.variables)


@pytest.mark.slow
def test_the_command_writes_a_folder_that_predicts(tmp_path, capsys):
    cfg, weights, _ = write_model(tmp_path, ONE_HEAD)
    (tmp_path / "names").write_bytes("\ufeffcône\r\n010\r\n\r\n".encode())
    flags = ["import_weights", f"--config={cfg}", f"--weights={weights}", f"--output={tmp_path / 'out'}"]
    assert main([*flags, "--config.image_size=64"]) == 1
    assert "does not apply to a .cfg file" in capsys.readouterr().err
    assert main([*flags, f"--names={tmp_path / 'names'}"]) == 0

    detector = jaxdet.load(tmp_path / "out")
    assert_same(detector.model, import_darknet(cfg, weights))
    assert json.loads((tmp_path / "out" / "model.json").read_text("utf-8"))["model"]["layers"][1].startswith(
        "[maxpool]"
    )
    ((_, boxes, scores),) = models.decoded(detector.model, models.photo(64, 96))
    found = detector(models.photo(64, 96))
    *place, label = np.unravel_index(scores.argmax(), scores.shape)
    assert (found.names[0], found.scores[0]) == (["cône", "010"][label], pytest.approx(scores.max()))
    np.testing.assert_allclose(found.boxes[0], boxes[tuple(place)].clip(0, [96, 64, 96, 64]), atol=1e-3)


def test_local_and_connected_layers_equal_a_plain_loop(tmp_path):
    cfg, weights, layers = write_model(tmp_path, FIRST_YOLO)
    model, image = import_darknet(cfg, weights), models.photo(64, 96)
    ((found, _, _),) = models.decoded(model, image)
    np.testing.assert_allclose(models.as_detection_layer(found), models.plain_first_yolo(layers, image), atol=1e-5)
    with pytest.raises(UserError, match="only images stretched to 64 rows and 96 columns"):
        models.decoded(model, models.photo(96, 96))

    # The oldest files have a short header, and their connected layers transposed.
    for kind, _, arrays in layers:
        if kind == "connected":
            arrays[1] = arrays[1].reshape(len(arrays[1]), -1).T
    write_weights(weights, layers, version=(0, 1, 0))
    weights.write_bytes(np.int32(2000).tobytes() + weights.read_bytes()[4:])
    assert_same(import_darknet(cfg, weights), model)


def test_grey_input_and_uneven_shortcuts(tmp_path):
    layers = conv(3, 1, 1, "linear", ""), conv(5, 1, 1, "linear", ""), "[shortcut] from=0", conv(14, 1, 1, "linear", "")
    text = definition(*layers, f"{models.YOLO} mask=0,1", net="width=64 height=32 channels=1")
    cfg, weights, layers = write_model(tmp_path, text)
    model, image = import_darknet(cfg, weights), models.photo(2, 3)

    def apply(number, x):
        bias, kernel = layers[number][2]
        return x @ kernel[:, :, 0, 0].T + bias

    first = apply(0, image @ np.array([[0.299], [0.587], [0.114]]) / 255)
    last = apply(3, apply(1, first) + np.pad(first, ((0, 0), (0, 0), (0, 2)))).reshape(2, 3, 2, 7)
    np.testing.assert_allclose(models.decoded(model, image)[0][0].classes, last[..., 5:], atol=1e-5)


def test_greedynms_has_darknets_fixed_distance_term_and_silu_is_swish(tmp_path):
    cfg, weights, _ = write_model(tmp_path, ONE_HEAD.replace("mask=0,1", "mask=0,1\nnms_kind=greedynms\nbeta_nms=0.9"))
    module = import_darknet(cfg, weights).module
    assert (module.suppression, module.diou_power) == ("diou", 0.6)
    cfg.write_text(re.sub(r"activation=\w+", "activation=silu", cfg.read_text(), count=1))
    assert "activation=swish" in import_darknet(cfg, weights).module.layers[0]


def test_diounms_keeps_what_a_plain_loop_keeps(tmp_path):
    cfg, weights, _ = write_model(tmp_path, ONE_HEAD.replace("mask=0,1", "mask=0,1\nnms_kind=diounms\nbeta_nms=0.5"))
    model, image = import_darknet(cfg, weights), models.photo(32, 32)
    ((_, boxes, scores),) = models.decoded(model, image)
    boxes, scores = boxes.reshape(-1, 4).clip(0, 32), scores.reshape(-1, 2)

    def kept_scores(weight):
        centres, first, second = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, None], boxes
        hulls = np.maximum(first, second)[..., 2:] - np.minimum(first, second)[..., :2]
        apart = np.linalg.norm(centres[:, None] - centres, axis=-1) / np.linalg.norm(hulls, axis=-1)
        clash, kept = plain_iou(boxes, boxes) - weight * apart > 0.45, []
        for row, label in sorted(np.argwhere(scores > 0.005).tolist(), key=lambda place: -scores[*place]):
            if not any(clash[row, other] for other, own in kept if own == label):
                kept.append((row, label))
        return [scores[place] for place in kept]

    found = jax.jit(partial(model.module.apply, method="detect"))(model.variables, image[None], np.array([[32, 32]]))
    assert len(kept_scores(1)) > len(kept_scores(0))
    np.testing.assert_allclose(found.scores[found.valid], kept_scores(1), rtol=1e-5)


@pytest.mark.slow
def test_a_letterbox_is_a_grey_border_on_both_sides(tmp_path):
    cfg, weights, _ = write_model(tmp_path, ONE_HEAD.replace("width=96", "width=64\nletter_box=1"))
    model, image = import_darknet(cfg, weights), models.photo(37, 64)
    assert model.resize.resized(100, 400) == (16, 64)

    def run(module, canvas, size, boxes):
        objects = jaxdet.ops.batch_objects([boxes], [[1]], capacity=1)
        batch = jaxdet.Batch(canvas[None], np.array([size]), np.array([True]), np.arange(1), None, objects)
        apply = partial(module.apply, model.variables)

        def both(batch):
            return apply(batch.images, batch.size, method="detect"), apply(batch, method="loss", mutable=True)[0]

        return jax.device_get(jax.jit(both)(batch))

    box, shift = np.array([[10.0, 5, 30, 25]]), np.array([0, 13, 0, 13])
    by_hand = np.pad(image.astype(np.float32), ((13, 14), (0, 0), (0, 0)), constant_values=127.5)
    expected, expected_losses = run(model.module.clone(letterbox=False), by_hand, (64, 64), box + shift)
    found, losses = run(model.module, np.pad(image, ((0, 27), (0, 32), (0, 0))), (37, 64), box)
    assert found.valid.sum() > 20
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
    np.testing.assert_allclose(found.boxes, (expected.boxes - shift).clip(0, [64, 37, 64, 37]), atol=1e-3)
    np.testing.assert_allclose(jax.tree.leaves(losses), jax.tree.leaves(expected_losses), rtol=1e-4)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "# [yolo] für=1\n; old\n" + text.replace("=", " = ").replace(",", ",  ").replace("\n", "\t\n "),
        lambda text: text.replace("stride=2\n", "stride=2 # was 1\n").replace("40,30", "40,30,").rstrip(),
        lambda text: text.replace("[convolutional]", "[conv]").replace("channels=3", "batch=1\nbatch=64"),
        lambda text: text.replace("pad=1", "pad=1\nxnor=0\nstopbackward=800").replace("num=4", "num=4\njitter=.3"),
    ],
)
def test_a_definition_as_people_save_it(tmp_path, edit):
    (tmp_path / "clean.cfg").write_text(EVERY_LAYER)
    (tmp_path / "saved.cfg").write_bytes(edit(EVERY_LAYER).encode())
    assert read_cfg(tmp_path / "saved.cfg") == read_cfg(tmp_path / "clean.cfg")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[maxpool]", "[lstm]", "line 14, [lstm]: jaxdet has no such layer"),
        ("[yolo]", "[Gaussian_yolo]", "[Gaussian_yolo]: jaxdet has no such layer"),
        ("leaky", "gelu", "activation is 'gelu'; choose from linear"),
        ("filters=4", "filters=4\nantialiasing=1", "line 6, [convolutional]: antialiasing=1 is not supported"),
        ("stride=4", "stride_x=4\nstride_y=2", "stride_x=4 is not supported"),
        ("filters=4", "filters=four", "filters takes whole numbers, not 'four'"),
        ("filters=4", "filters=4\nfilters=8", "line 8: filters is given twice"),
        ("filters=4", "filters 4", "line 7: expected [section] or option=value"),
        ("filters=4", "filters=4\ngroups=2", "layer 0 [convolutional]: 3 inputs and 4 outputs do not divide"),
        ("classes=2", "classes=3", "with classes=3, the layer before it needs filters=16, not 14"),
        ("mask=0,1", "mask=0,4", "mask names anchor 4"),
        ("num=4", "num=5", "num=5 needs 10 numbers in anchors, not 8"),
        ("activation=linear", "activation=leaky", "layer 3 [yolo]: the layer before it must be"),
        ("mask=0,1", "mask=0,1\n[upsample]", "layer 4 [upsample]: it reads layer 3, which holds predictions"),
        ("stride=4", "stride=4\n[route]\nlayers=5", "layer 2 [route]: it reads layer 5, but only layers 0 to 1"),
        ("stride=4", "stride=4\n[route]\nlayers=-1,0", "it joins maps of 8x12x4 and 32x48x4"),
        ("stride=4", "stride=4\n[route]", "it needs layers="),
        ("stride=4", "stride=4\n[reorg]\nstride=3", "cannot divide a 8x12 map"),
        ("stride=4", "stride=4\n[conv]\nsize=9", "its window is larger than its input"),
        ("[net]", "[convolutional]", "does not start with [net]"),
        ("channels=3", "letter_box=1", "letter_box=1 is supported only for a square, not 96x64"),
        ("mask=0,1", "mask=0,1\nnms_kind=diounms\nbeta_nms=high", "beta_nms takes a number, not 'high'"),
        ("channels=3", "channels=4", "channels=4 is not supported"),
        ("width=96", "", "model.width is 0"),
        ("width=96", "width=100000", "model.width is 100000; it must be from 1 to 8,192"),
        ("filters=4", "filters=1e12", "it must be from 1 to 1,048,576"),
        ("size=3", "size=9999", "size is 9999"),
        ("stride=4", "stride=4" + "\n[upsample]\nstride=64" * 3, "layer 3 [upsample]: its map is 32768x49152x4"),
        ("stride=4", "stride=4\n[route]\nlayers=" + "-1," * 33, "more than 32 layers"),
        ("stride=4", "stride=4" + "\n[dropout]" * 3000, "the limit is 2,000"),
        ("stride=4", "stride=4" + "\n" * 2**20, "limit"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_in_a_definition_is_named(tmp_path, old, new, message):
    cfg, weights, _ = write_model(tmp_path, ONE_HEAD)
    cfg.write_text(ONE_HEAD.replace(old, new, 1))
    with pytest.raises(UserError, match=f"model.cfg: .*{re.escape(message)}"):
        import_darknet(cfg, weights)


def test_a_classifier_is_refused(tmp_path):
    with pytest.raises(UserError, match="so it is not a detector"):
        import_darknet(*write_model(tmp_path, definition(conv(4), "[avgpool]"))[:2])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: data[:-4], "does not fit .*model.cfg: it has 792 bytes where 796 are needed, and ends in layer2"),
        (lambda data: data[:100], "ends in layer0"),
        (lambda data: data + b"\0", "797 bytes where 796 are needed, and goes on after the last layer"),
        (lambda data: b"", "has only 0 bytes"),
        (lambda data: b"<!DOCTYPE html><html>Not found", "it may be a failed download"),
        (lambda data: data[:-4] + np.float32("nan").tobytes(), "layer2 has values that are not finite"),
    ],
)
def test_a_fault_in_the_weights_is_named(tmp_path, edit, message):
    cfg, weights, _ = write_model(tmp_path, ONE_HEAD)
    weights.write_bytes(edit(weights.read_bytes()))
    with pytest.raises(UserError, match=f"model.weights.*{message}"):
        import_darknet(cfg, weights)


def test_both_header_sizes(tmp_path):
    old, new = (write_model(tmp_path, ONE_HEAD, f"v{minor}", version=(0, minor, 0))[:2] for minor in (1, 2))
    assert new[1].stat().st_size - old[1].stat().st_size == 4
    assert_same(import_darknet(*old), import_darknet(*new))


@pytest.mark.parametrize(("text", "names", "layer"), [(ONE_HEAD, "ab", "layer2"), (FIRST_YOLO, "abc", "layer5")])
def test_init_alone_keeps_the_size_the_layers_and_the_shared_classes(tmp_path, text, names, layer):
    model = import_darknet(*write_model(tmp_path, text)[:2], list(names))
    config, _ = read_config(None, None, model, shapes=False)
    assert type(model.resize).from_config(config) == model.resize
    module = jaxdet.build(config, num_classes=4)
    old, new = flatten(model.variables), flatten(initial_variables(module, config, class_names="wxbz", init=model))
    for path, array in old.items():
        if f"{layer}/classes" in path:
            np.testing.assert_array_equal(new[path][..., 2::4], array[..., 1 :: len(names)])
        else:
            np.testing.assert_array_equal(new[path], array)


def test_a_named_config_takes_whole_or_partial_files(tmp_path):
    config = load_config("yolo_lite", {"model.backbone.max_stages": 2})
    region = "[region] anchors=1,1,2,2,3,3,4,4,5,5 num=5 classes=7 softmax=1"
    layers = conv(16, more=""), "[maxpool] size=2 stride=2", conv(32, more=""), conv(60, 1, 1, "linear", ""), region
    _, weights, layers = write_model(tmp_path, definition(*layers))
    model = import_darknet(config, weights)
    assert model.module.num_classes == 7

    module, config.backbone_weights = jaxdet.build(config, num_classes=2), str(tmp_path / "lite.conv.3")
    write_weights(config.backbone_weights, layers[:3])
    start = flatten(initial_variables(module, config, class_names="ab"))
    assert start.keys() == variable_shapes(module).keys()
    np.testing.assert_array_equal(start["params/backbone/stage1_0/kernel"], layers[2][2][1].transpose(2, 3, 1, 0))
    write_weights(config.backbone_weights, layers[:1])
    with pytest.raises(UserError, match=r"does not fit the model's first layers.*ends in backbone/stage1_0"):
        initial_variables(module, config, class_names="ab")
    with pytest.raises(UserError, match="not a Darknet layer"):
        import_darknet(load_config("yolov2:small"), weights)
