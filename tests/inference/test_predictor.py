import io
import threading
from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from jaxdet import Detections, UserError
from jaxdet.data.resize import ResizeRule
from jaxdet.detectors import Detector
from jaxdet.inference import Model, Predictor
from jaxdet.inference.batching import group_into_batches, restore_order
from jaxdet.inference.compiled import CompiledModel
from jaxdet.platforms import lowered_for


class Brightness(Detector):
    """Finds the middle of the image once for each slot, with scores that follow its first pixel."""

    def detect(self, images, size):
        count = len(images)
        box = jnp.tile(size[:, ::-1], 2) * jnp.array([0.25, 0.25, 0.75, 1.0])
        scores = self.get_variable("params", "gain") * images[:, 0, 0, :1] / 255 * jnp.array([1, 0.8, 0.6])
        labels = jnp.tile(jnp.arange(3), (count, 1))
        return Detections(jnp.tile(box[:, None], (1, 3, 1)), scores, labels, labels >= 0, jnp.ones(count, bool))


@pytest.fixture(scope="module")
def predictor():
    variables = {"params": {"gain": np.float32(1)}}
    return Predictor(Model(Brightness(num_classes=3), variables, ResizeRule(32, 64, False), ("a", "b"), (1, -1, 0)))


def grey(height, width, value=255):
    return np.full((height, width, 3), value, np.uint8)


@pytest.mark.parametrize(
    ("batch_size", "target"),
    [(1, "cpu"), (3, "gpu"), *(pytest.param(size, "cpu", marks=pytest.mark.slow) for size in (None, 3, 6))],
)
def test_mixed_shapes_come_back_in_order_in_their_own_pixels(predictor, batch_size, target):
    shapes = [(33, 77), (90, 41), (50, 50), (1, 1), (31, 100)] * 2
    images = (grey(*shape, 255 - 10 * index) for index, shape in enumerate(shapes))
    with lowered_for(target):
        found = list(predictor.stream(images, threshold=0, batch_size=batch_size))
    np.testing.assert_allclose([each.scores[0] * 255 for each in found], range(255, 155, -10), atol=1e-3)
    np.testing.assert_allclose(
        [each.boxes[0] for each in found], [[w / 4, h / 4, w * 0.75, h] for h, w in shapes], atol=0.01
    )


def test_slots_become_classes_and_the_threshold_applies(predictor):
    every, best = predictor(grey(40, 40)), predictor(grey(40, 40), threshold=0.7)
    assert (every.names, every.labels.tolist(), every.overflow) == (["b", "a"], [1, 0], True)
    assert (best.names, best.overflow) == (["b"], False)
    assert predictor(grey(40, 40, 0)).boxes.shape == (0, 4)
    with pytest.raises(UserError, match="scores run from 0 to 1"):
        predictor(grey(40, 40), threshold=50)


def test_paths_pil_images_arrays_and_lists(predictor, tmp_path):
    Image.fromarray(grey(30, 50, 200)).save(tmp_path / "a.png")
    found = predictor([str(tmp_path / "a.png"), Image.open(tmp_path / "a.png"), grey(30, 50, 200)])
    assert [each.scores.tolist() for each in found] == [predictor(tmp_path / "a.png").scores.tolist()] * 3
    assert predictor([]) == [] and len(predictor(np.stack([grey(30, 50)] * 2))) == 2
    assert Image.open(io.BytesIO(found[0]._repr_jpeg_())).size == found[0].draw().size


def test_new_sizes_and_new_weights_do_not_compile(predictor, caplog):
    for shape in [(40, 5000), (1500, 2000), (100, 100)]:
        predictor(grey(*shape))
    halved = predictor.with_variables({"params": {"gain": np.float32(0.5)}})
    with jax.log_compiles():
        found = [halved(grey(*shape), threshold=0) for shape in [(40, 8000), (6000, 8400), (1, 1)]]
    assert "Compiling" not in caplog.text
    assert [round(float(each.scores[0]), 3) for each in found] == [0.5] * 3


class Checksum(Brightness):
    """Scores an image by a position-weighted mean of its resized pixels."""

    def detect(self, images, size):
        weights = jnp.sin(jnp.arange(images[0].size)).reshape(images.shape[1:])
        scores = jnp.abs((images * weights).mean((1, 2, 3)))[:, None] * jnp.ones(3)
        return replace(super().detect(images, size), scores=scores)


def test_an_images_result_does_not_depend_on_its_batch(predictor):
    model = replace(predictor.model, module=Checksum(num_classes=3), resize=ResizeRule(330, 330, True))
    rng = np.random.default_rng(0)
    small, similar, large = (rng.integers(0, 256, (side, side, 3), np.uint8) for side in (90, 300, 600))
    stream = Predictor(model).stream
    alone, in_batch = (next(stream(images, threshold=0, batch_size=3)) for images in ([small], [small, large, similar]))
    assert alone.scores.tobytes() == in_batch.scores.tobytes()


def test_an_image_that_fills_its_staging_shape_is_not_copied_on_the_host(predictor, monkeypatch):
    image, transferred, device_put = grey(800, 800), [], jax.device_put
    monkeypatch.setattr(jax, "device_put", lambda tree, *to: transferred.append(tree) or device_put(tree, *to))
    predictor(image)
    assert np.shares_memory(transferred[0][0], image)


def test_an_accelerator_target_transfers_and_decodes_while_a_batch_is_computed(predictor, monkeypatch):
    second_transferred, first_decoded, calls = threading.Event(), threading.Event(), Counter()

    def wrap_method(owner, name, on_call):
        original = getattr(owner, name)

        def wrapper(*arguments):
            calls[name] += 1
            on_call(calls[name])
            return original(*arguments)

        monkeypatch.setattr(owner, name, wrapper)

    def block_dispatch(call_count):
        assert {1: second_transferred, 2: first_decoded}[call_count].wait(60)

    wrap_method(CompiledModel, "transfer_batch", lambda call_count: call_count == 2 and second_transferred.set())
    wrap_method(Predictor, "_found", lambda _: first_decoded.set())
    wrap_method(CompiledModel, "detect", block_dispatch)
    with lowered_for("gpu"):
        assert len(list(predictor.stream([grey(40, 40)] * 2, batch_size=1))) == 2


def test_a_rare_key_waits_only_max_delay_items_for_its_batch():
    batches = list(group_into_batches("abaaacaaa", str, batch_size=2, max_delay=3))
    assert [list(batch) for batch in batches] == [[0, 2], [3, 4], [1], [6, 7], [5], [8]]
    assert "".join(restore_order(batches)) == "abaaacaaa"


class Cramped(Brightness):
    """Needs as much room as its image's first pixel says, and scores the room that it has."""

    room: int = 1

    def detect(self, images, size):
        found, short = super().detect(images, size), images[:, 0, 0, 0] > self.room
        scores = jnp.zeros_like(found.scores).at[:, 0].set(self.room / 100)
        return replace(found, scores=scores, overflow=short, extras={"needs_room": short})

    def with_room(self, times):
        return self.clone(room=times * self.room)


def test_an_image_that_needs_more_room_gets_it_or_says_so(predictor, lowering_target):
    rule = ResizeRule(32, 64, False, fit="shrink")
    cramped = Predictor(replace(predictor.model, module=Cramped(num_classes=3), resize=rule))
    found = cramped([grey(20 + need, 30, need) for need in (3, 1, 17, 16, 1)], threshold=0.005)
    assert [round(100 * each.scores[0]) for each in found] == [4, 1, 16, 16, 1]
    assert [each.overflow for each in found] == [False, False, True, False, False]
    np.testing.assert_allclose([each.boxes[0, 3] for each in found], [23, 21, 37, 36, 21])
