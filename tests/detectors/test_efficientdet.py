"""What EfficientDet does besides agreeing with effdet: padding, stochastic depth, and weights that would mislead."""

import re

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import jaxdet
from jaxdet import UserError
from jaxdet.config import load_config
from jaxdet.detectors import nest, variable_shapes
from jaxdet.nn import Features, Mode
from jaxdet.nn.backbones.efficientnet import EfficientNet
from jaxdet.weights import initial_variables
from jaxdet.weights.importing import import_weights
from tests.detectors.test_retinanet import batch_on

TINY = {"model.backbone.width": 0.1, "model.neck.channels": 8, "model.head_depth": 1}


def randomised(shapes):
    rng = np.random.default_rng(0)

    def random(path, shape):
        if len(shape) > 1:
            return rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape)
        return rng.uniform(0.5, 1.5, shape) if path.endswith(("var", "scale", "weights")) else rng.normal(0, 0.2, shape)

    return nest({path: random(path, like.shape).astype(np.float32) for path, like in shapes.items()})


@pytest.mark.full
def test_the_canvas_changes_neither_losses_nor_detections():
    tensorflow = {"model.backbone.padding": "tensorflow", "model.neck.padding": "tensorflow", "model.neck.max_level": 7}
    fields = TINY | tensorflow | {"model.pad_to_square": True}
    module = jaxdet.build(load_config("efficientdet:shapes", fields), num_classes=2)
    variables = randomised(variable_shapes(module))

    @jax.jit
    def results(batch):
        losses, _ = module.apply(variables, batch, method="loss", mutable=["batch_stats"])
        return losses, module.apply(variables, batch.images, batch.size, method="detect")

    tight, loose = (results(batch_on(canvas, (True, True))) for canvas in ((64, 64), (96, 160)))
    assert tight[1].valid.sum() > 20
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-3, atol=1e-3), tight, loose)


def test_stochastic_depth_skips_later_blocks_more_and_keeps_their_mean():
    backbone, keys, seen = EfficientNet(), jax.random.split(jax.random.key(0), 4000), []

    def record(call, args, kwargs, context):
        if context.method_name == "block":
            seen.append(args[-1].ravel())
        return call(*args, **kwargs) if context.module.name is None and context.method_name == "__call__" else args[0]

    x = Features.whole(jnp.zeros((4000, 1, 1, 3)))
    with flax.linen.intercept_methods(record):
        backbone.apply({}, x, Mode(True), keys, 0.2)
    np.testing.assert_allclose((np.array(seen) == 0).mean(axis=1), 0.2 * np.arange(16) / 16, atol=0.02)
    np.testing.assert_allclose(np.mean(seen, axis=1), 1, atol=0.03)


@pytest.mark.slow
def test_a_skipped_block_is_its_shortcut():
    x, kept = Features.whole(jax.random.normal(jax.random.key(0), (2, 4, 4, 8))), jnp.arange(2.0).reshape(2, 1, 1, 1)
    block = jax.jit(
        lambda x: EfficientNet(0.1).init_with_output(jax.random.key(0), x, Mode(), 1, 1, kept, method="block")
    )
    y = block(x)[0].values
    assert np.array_equal(y[0], x.values[0]) and not np.array_equal(y[1], x.values[1])


@pytest.mark.parametrize(
    ("config", "source", "message"),
    [
        ("efficientdet:shapes", "timm/tf_efficientnet_b0.ns_jft_in1k", "--config.model.backbone.padding=tensorflow"),
        ("efficientdet", "timm/efficientnet_b0.ra_in1k", "--config.model.backbone.norm_epsilon=1e-05"),
        ("efficientdet", "timm/tf_efficientnet_b0.ap_in1k", "AdvProp"),
    ],
)
def test_backbone_weights_of_another_form_are_refused(config, source, message):
    config = load_config(
        config, TINY | {"backbone_weights": source, "model.backbone.depth": 0.1, "model.neck.repeats": 1}
    )
    with pytest.raises(UserError, match=re.escape(message)):
        initial_variables(jaxdet.build(config, num_classes=1), config, class_names="a")


@pytest.mark.parametrize(
    ("name", "message"),
    [("tf_efficientdet_d0_ap-d0cdbd0a", "AdvProp"), ("other", "does not hold efficientdet as effdet")],
)
def test_other_files_are_refused(tmp_path, name, message):
    safetensors.numpy.save_file({"conv1.weight": np.zeros(3, np.float32)}, file := tmp_path / f"{name}.safetensors")
    with pytest.raises(UserError, match=message):
        import_weights("efficientdet", file)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model.anchor_widths": "1.0,2.0"}, "one number each for every shape"),
        ({"model.backbone": {"kind": "resnet"}, "model.stochastic_depth": 0.2}, "only with an EfficientNet"),
    ],
)
def test_settings_that_do_not_go_together_are_named(fields, message):
    with pytest.raises(UserError, match=message):
        variable_shapes(jaxdet.build(load_config("efficientdet", fields), num_classes=1))
