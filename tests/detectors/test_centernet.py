"""CenterNet against the paper's definitions, worked in plain loops."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxdet
from jaxdet import Batch, UserError, ops
from jaxdet.config import load_config
from jaxdet.config.recipes import hourglass
from jaxdet.detectors import nest, variable_shapes
from jaxdet.detectors.centernet import CenterNet, Maps
from tests.detectors.ceilings import SIDE, as_logits, assert_same_rows, ceiling, coco_val
from tests.exporting.models import loops, random_detector
from tests.ops.plain_heatmaps import plain_heatmaps, plain_peaks

# The second and third share a cell and a class, the fourth is in the crowd, and the last is the crowd.
BOXES = np.float32([[2, 3, 58, 44], [9, 9, 25, 27], [6, 12, 30, 22], [48, 2, 56, 11], [44, 0, 58, 16]])
LABELS, SIZE, LIMIT = np.array([1, 0, 0, 1, 0]), (45, 58), 20


def plain_boxes(maps, size, limit, above):
    """Rows of box, class and logit."""
    logits, sizes, offsets = maps
    rows = []
    for logit, label, x, y in plain_peaks(logits[: -(-size[0] // 4), : -(-size[1] // 4)], limit, above):
        centre, half = np.add((x, y), offsets[y, x]), np.maximum(sizes[y, x], 0) / 2
        rows.append([*np.clip(4 * np.r_[centre - half, centre + half], 0, [*size[::-1], *size[::-1]]), label, logit])
    return np.reshape(rows, (-1, 6))


@pytest.fixture(scope="module")
def run():
    """Two stacks see one image on a larger canvas of noise, beside a filler."""
    fields = {"model.backbone": hourglass(widths=(4,), blocks=(1,)), "model.head_channels": 8}
    module = jaxdet.build(load_config("centernet:hourglass", fields | {"model.max_detections": LIMIT}), num_classes=2)
    rng = np.random.default_rng(0)

    def random(path, shape):
        if len(shape) == 4:
            return rng.normal(0, np.prod(shape[:3]) ** -0.5, shape)
        return rng.uniform(0.5, 1.5, shape) if "var" in path or "scale" in path else rng.normal(0.2, 0.2, shape)

    variables = nest({path: np.float32(random(path, like.shape)) for path, like in variable_shapes(module).items()})
    objects = ops.batch_objects([BOXES] * 2, [LABELS] * 2, ignore=[np.arange(5) == 4] * 2, capacity=6)
    images = rng.integers(0, 256, (2, 96, 64, 3), np.uint8)
    batch = Batch(images, np.tile(SIZE, (2, 1)), np.array([True, False]), np.arange(2), None, objects)

    def everything(variables, batch):
        inputs = variables, batch.images, batch.valid_size
        trained = module.apply(*inputs, train=True, mutable="batch_stats")[0][0]
        losses = module.apply(variables, batch, method="loss", mutable="batch_stats")[0]
        first = jax.tree.map(lambda x: x[0], (trained, module.apply(*inputs)[0][-1]))
        return *first, losses, module.apply(*inputs, method="detect")

    return jax.device_get(jax.jit(everything)(variables, batch))


@pytest.mark.slow
def test_the_losses_are_the_papers_averaged_over_the_stacks(run):
    stacks, _, losses, _ = run
    centres, sizes = (BOXES[:4, :2] + BOXES[:4, 2:]) / 8, (BOXES[:4, 2:] - BOXES[:4, :2]) / 4
    radii = [np.roots([4, -2 * (w + h), 0.7 * w * h]).min() for w, h in sizes]
    targets = plain_heatmaps(centres, LABELS[:4], radii, (12, 15, 2))
    focal = size_error = offset_error = 0
    for maps in stacks:
        for y, x, label in itertools.product(*map(range, targets.shape)):
            p, target = 1 / (1 + np.exp(-maps.logits[y, x, label])), targets[y, x, label]
            if target == 1:
                focal -= (1 - p) ** 2 * np.log(p)
            elif y >= 4 or x < 11:
                focal -= (1 - target) ** 4 * p**2 * np.log(1 - p)
        for centre, size in zip(centres, sizes, strict=True):
            x, y = centre.astype(int)
            size_error += np.abs(maps.sizes[y, x] - size).mean()
            offset_error += np.abs(maps.offsets[y, x] - centre % 1).mean()
    assert len(stacks) == 2
    assert_allclose(losses["heatmap"], (focal / 2, 3), rtol=1e-4)
    assert_allclose(losses["size"], (0.1 * size_error / 2, 4), rtol=1e-4)
    assert_allclose(losses["offset"], (offset_error / 2, 4), rtol=1e-4)


@pytest.mark.slow
def test_detections_are_the_last_stacks_highest_peaks(run):
    _, maps, _, found = run
    expected = plain_boxes(maps, SIZE, LIMIT, -np.inf)
    assert_same_rows(np.c_[found.boxes[0], found.labels[0]], expected[:, :5])
    assert_allclose(found.scores[0], 1 / (1 + np.exp(-expected[:, 5])), rtol=1e-5)
    assert found.valid.sum(axis=1).tolist() == [LIMIT, 0]
    assert found.overflow.tolist() == [True, False]


@pytest.mark.real_data
def test_its_own_targets_decode_to_cocos_boxes(shared_data):
    module, table = CenterNet(num_classes=80), coco_val(shared_data)

    @jax.jit
    def perfect(size, objects):
        targets = module.targets(objects, size, 4, (SIDE // 4, SIDE // 4))
        columns, rows = jnp.where((objects.valid & ~objects.ignore)[:, None], targets.cells, SIDE).T
        blank = jnp.zeros((SIDE // 4, SIDE // 4, 2))
        sizes, offsets = (blank.at[rows, columns].set(each, mode="drop") for each in (targets.sizes, targets.offsets))
        return Maps(as_logits(targets.heatmaps), sizes, offsets)

    decode = jax.jit(module.decode, static_argnums=2)
    scores = ceiling(
        table,
        perfect,
        lambda maps, size: decode(maps, size, 4),
        lambda maps, size: plain_boxes(maps, size, 100, np.log(0.01 / 0.99))[:, :5],
    )
    assert scores["AP50"] > 0.9


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"model.neck": None}, "give this backbone a neck"), ({"model.neck.widths": (4, 4, 4, 4)}, "give at most 3")],
)
def test_a_wrong_neck_is_named(changes, message):
    config = load_config("centernet:shapes").unlock()
    config.update_from_flattened_dict(changes)
    with pytest.raises(UserError, match=message):
        variable_shapes(jaxdet.build(config, num_classes=1))


@pytest.mark.full
def test_dla_and_its_neck_export_to_onnx(tmp_path):
    """The contract test sees only the ResNet. `export` runs the file, and raises unless it agrees with the model."""
    config = load_config("centernet:dla34", {"image_size": 64, "model.backbone.width": 2, "model.head_channels": 8})
    jaxdet.export(random_detector(config), tmp_path / "model.onnx", format="onnx")
    assert loops(tmp_path / "model.onnx") == 0
