"""D-FINE against transformers, on random weights that it saved. Run with `-s` to see the differences."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxdet
from jaxdet import Batch, Objects, ops
from jaxdet.config import load_config
from jaxdet.detectors import flatten, nest
from jaxdet.matching.queries import DRAWS
from jaxdet.nn import Features, Mode
from jaxdet.weights import dfine, initial_variables
from jaxdet.weights.torch_files import from_torch, torch_names
from tests.detectors.test_detr_parity import relative

pytestmark = [pytest.mark.peer, pytest.mark.real_data]


def hgnet(stem, widths, channels, blocks, layers, affine=True, levels=3):
    return {
        "stem_channels": [3, *stem],
        "stage_in_channels": [stem[1], *channels[:3]],
        "stage_mid_channels": widths,
        "stage_out_channels": channels,
        "stage_num_blocks": blocks,
        "stage_numb_of_layers": layers,
        "use_learnable_affine_block": affine,
        "out_indices": [2, 3, 4][-levels:],
    }


NARROW = {"d_model": 16, "decoder_attention_heads": 2, "decoder_ffn_dim": 24, "decoder_layers": 2, "num_labels": 3}
NARROW |= {"encoder_attention_heads": 2, "encoder_ffn_dim": 24, "num_queries": 12, "num_denoising": 10}
KINDS = {
    # As X: a wider encoder than decoder, another curvature, and no affine blocks.
    "projected": {
        "backbone": hgnet([4, 4], [4] * 4, [8, 8, 12, 12], [1, 1, 1, 1], [1, 1, 1, 1], affine=False),
        "settings": NARROW
        | {"encoder_hidden_dim": 8, "decoder_in_channels": [8] * 3, "decoder_n_points": [1, 3, 2], "depth_mult": 0.0},
        "curvature": 8,
    },
    # As N: two levels, and batch norm that trains throughout. Its heads are saved under both of their names.
    "two_levels": {
        "backbone": hgnet([16, 16], [16] * 4, [32, 32, 48, 48], [1, 1, 2, 1], [1, 2, 2, 1], levels=2),
        "settings": NARROW
        | {"encoder_hidden_dim": 16, "decoder_in_channels": [16] * 2, "encoder_in_channels": [48, 48]}
        | {"num_feature_levels": 2, "encode_proj_layers": [1], "decoder_n_points": 3, "decoder_layers": 3}
        | {"depth_mult": 0.34, "hidden_expansion": 1.4, "freeze_backbone_batch_norms": False}
        | {"tie_word_embeddings": False},
        "curvature": 4,
    },
}
S = {
    "backbone": hgnet([16, 16], [16, 32, 64, 128], [64, 256, 512, 1024], [1, 1, 2, 1], [3] * 4),
    "settings": {"decoder_layers": 3, "decoder_n_points": [3, 6, 3], "hidden_expansion": 0.5, "depth_mult": 0.34}
    | {"num_labels": 80},
    "curvature": 4,
}


@pytest.fixture
def photos(shared_data):
    return sorted((shared_data / "coco").rglob("val*/*.jpg"))


@pytest.fixture
def dtype(kind):
    """Where batch norm trains throughout, float32's rounding alone moves the gradients by 1e-2."""
    with jax.enable_x64(kind == "two_levels"):
        yield jnp.result_type(float)


@pytest.mark.parametrize("kind", ["projected", pytest.param("two_levels", marks=pytest.mark.full)])
def test_outputs_and_each_loss_and_its_gradient_agree(kind, dtype, peer, photos, tmp_path):
    size, rng = (64, 448), np.random.default_rng(0)  # wide enough to have cells within the anchors' margin
    images = np.stack([Image.open(photo).convert("RGB").resize(size[::-1]) for photo in photos[:2]])
    corners = rng.uniform(0, 0.6, (2, 4, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(0.1, 0.4, corners.shape)], -1) * np.tile(size[::-1], 2)
    labels, keys = rng.integers(3, size=(2, 4)), jax.random.split(jax.random.key(0))
    # Two groups of four objects use 16 of the 20 denoising queries.
    draws = np.stack([jax.random.uniform(key, (20, DRAWS))[:16] for key in keys])
    inputs = {"images": images, "boxes": boxes, "labels": labels, "draws": draws}
    theirs = peer("dfine", {"folder": tmp_path, "size": size, "batch": inputs, **KINDS[kind]})["trained"]
    assert theirs["united"] > labels.size  # the heads disagree, so the union matters

    detector = jaxdet.load(tmp_path)
    module = detector.module.clone(dtype=dtype)
    variables = {path: np.asarray(array, dtype) for path, array in flatten(detector.variables).items()}
    objects = Objects(boxes.astype(dtype), labels, labels >= 0, labels < 0)
    objects = jax.tree.map(lambda x: np.concatenate([np.zeros_like(x[:, :2]), x], axis=1), objects)
    padded = np.pad(images, [(0, 0), (0, 32), (0, 32), (0, 0)], constant_values=255)  # which the peer does not get
    batch = Batch(padded, np.tile(size, (2, 1)), np.ones(2, bool), np.arange(2), keys, objects)

    def loss(params, variables, batch, chosen):
        losses, kept = module.apply(
            nest(variables | params),
            batch,
            method="loss",
            mutable=["batch_stats", "intermediates"],
            capture_intermediates=lambda part, method: not part.path and method == "__call__",
        )
        terms = {name: total / jnp.maximum(count, 1) for name, (total, count) in losses.items()}
        value = sum(chosen[name.removesuffix("_matched").removesuffix("_unmatched")] * terms[name] for name in terms)
        return value, kept["intermediates"]["__call__"][0].found

    trained = {p: a for p, a in variables.items() if p[:7] == "params/" and module.parameter_group(p[7:]) != "frozen"}
    names, errors = torch_names(trained, dfine.torch_layer), {}
    differentiate = jax.jit(jax.value_and_grad(loss, has_aux=True))
    for term, (expected, slopes) in theirs["terms"].items():
        (value, found), grads = differentiate(trained, variables, batch, {n: float(n == term) for n in theirs["terms"]})
        slopes = dfine.adapted({name: from_torch(slope) for name, slope in slopes.items()})
        pairs = [(np.ravel(grads[path]), slopes[name].ravel()) for path, name in names.items()]
        errors[term] = relative(value, expected)
        errors[f"{term} gradient"] = relative(*map(np.concatenate, zip(*pairs, strict=True)))
    shares = ops.convert_boxes(found.boxes / np.tile(size[::-1], 2), source="xyxy", target="cxcywh")
    errors |= {"logits": relative(found.logits, theirs["logits"]), "boxes": relative(shares, theirs["pred_boxes"])}
    print({name: f"{error:.1e}" for name, error in errors.items()})
    assert len(errors) == 22 and all(error < 1e-3 for error in errors.values()), errors

    empty = replace(batch, image_valid=np.array([True, False]), objects=replace(objects, valid=objects.ignore))
    (value, _), grads = differentiate(trained, variables, empty, dict.fromkeys(theirs["terms"], 1.0))
    assert all(np.isfinite(array).all() for array in (value, *grads.values()))


@pytest.mark.full
def test_the_published_architecture_predicts_the_same_from_a_file(peer, photos, tmp_path):
    theirs = peer("dfine", {"folder": tmp_path, "size": (640, 640), "photo": photos[0], **S})["found"]
    detector = jaxdet.load(tmp_path)
    assert detector.module == jaxdet.build("dfine:small", num_classes=80)
    found = detector(photos[0], threshold=0)
    boxes = np.clip(theirs["boxes"], 0, np.tile(found.image.shape[1::-1], 2))
    # Near ties may change places, so each detection is compared with the nearest of its class.
    gaps = np.abs(boxes[:, None] - found.boxes).max(axis=-1) + 1e3 * (theirs["labels"][:, None] != found.labels)
    near = gaps.min(axis=1) < 0.5
    error = relative(found.scores[gaps.argmin(axis=1)][near], theirs["scores"][near])
    print(f"{near.sum()} of {len(near)} within half a pixel; their scores differ by {error:.1e}")
    assert len(found) == 300 and near.mean() > 0.95 and error < 1e-3


@pytest.mark.full
def test_timms_backbone_loads_and_agrees(peer, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 75, 100, 3), np.uint8)
    theirs = peer("hgnetv2", (tmp_path / "b0.safetensors", pixels))
    config = load_config("dfine:n", {"backbone_weights": str(tmp_path / "b0.safetensors")})
    module = jaxdet.build(config, num_classes=1)
    variables = {
        kind: arrays["backbone"] for kind, arrays in initial_variables(module, config, class_names=["a"]).items()
    }
    ours = jax.jit(lambda *inputs: module.backbone.apply(*inputs, Mode()))(
        variables, Features.whole(jnp.float32(pixels / 255))
    )
    assert relative(ours[-1].values, theirs) < 1e-4
