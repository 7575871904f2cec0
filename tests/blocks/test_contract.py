"""What every building block promises: transformations, accelerators, empty and 16-bit inputs, clear errors.

The default tier lowers a few blocks, `slow` lowers them all, and `full` compiles and runs each in all these ways.
"""

import functools
import inspect
import operator
import subprocess
import sys
from dataclasses import replace

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from numpy.testing import assert_allclose

from jaxdet import UserError, losses, matching, ops
from tests.blocks.examples import plain_corners, random_boxes, random_rotated

BLOCKS = {
    name: getattr(package, name)
    for package in (ops, matching, losses)
    for name in package.__all__
    if hasattr(getattr(package, name), "__wrapped__")
}
OPTIONS = {
    "source": "xyxy",
    "target": "cxcywh",
    "grid_shape": (2, 3),
    "k": 5,
    "iou_threshold": 0.3,
    "score_threshold": 0.1,
    "max_detections": 8,
    "max_candidates": 10,
    "max_distance": 0.7,
    "output_size": (2, 1),
    "spatial_scale": 1 / 16,
    "spatial_scales": (1 / 8, 1 / 16),
    "sampling_ratio": 2,
    "aligned": True,
    "positive": 0.5,
    "negative": 0.4,
    "count": 8,
    "positive_fraction": 0.5,
    "beta": 1.0,
    "level_shapes": ((3, 4), (2, 2)),
    "level_samples": (2, 1),
    "side": 3,
    "edge": "left",
    "num_classes": 3,
}
CASES = {name: (name, {}) for name in BLOCKS} | {
    "nms tiled": ("nms", {"form": "tiled"}),
    "roi_align adaptive": ("roi_align", {"sampling_ratio": None}),
}
every_case = pytest.mark.parametrize("case", CASES)
QUICK_CASES = ("box_iou", "hungarian", "match_by_threshold", "nms", "roi_align", "sigmoid_focal_loss")
every_case_and_target = pytest.mark.parametrize(
    ("case", "lowering_target"),
    [
        pytest.param(case, target, marks=() if case in QUICK_CASES and target == "gpu" else pytest.mark.slow)
        for case in CASES
        for target in ("cpu", "gpu")
    ],
    indirect=["lowering_target"],
)


def example(case, seed=0, n=20, m=6):
    """A block with its options bound, and its arrays: `n` boxes or anchors, and `m` objects."""
    name, options = CASES[case]
    rng = np.random.default_rng(seed)
    boxes, others, kind = random_boxes(seed, n, "clustered"), random_boxes(seed, n), rng.integers(3, size=n)
    uniform = functools.partial(rng.random, dtype=np.float32)
    arrays = {
        **dict.fromkeys(["boxes", "a", "anchors", "cell"], boxes),
        **dict.fromkeys(["b", "targets", "distances"], others),
        **dict.fromkeys(["logits", "predictions", "deltas"], uniform((n, 4))),
        **dict.fromkeys(["scores", "losses", "sizes", "ratios"], uniform(n) + 0.05),
        **dict.fromkeys(["valid", "anchor_valid"], rng.random(n) < 0.8),
        **dict.fromkeys(["size", "stride"], np.float32([200, 300]) + seed),
        "points": others[:, :2],
        "labels": kind,
        "shapes": np.float32([[12, 16], [40, 30], [70, 90]]) + seed,
        "masks": np.full((n, 4, 5), 0.5, np.float32) + 0.4 * np.sin(np.arange(5, dtype=np.float32) + seed),
        "mask_boxes": boxes + 3,
        "features": uniform((12, 18, 4)),
        "cost": uniform((n, m)),
        "key": np.uint32([0, seed]),
        "matches": matching.Matches(kind * 0, (kind == 0) & (m > 0), kind == 1),
        "objects": ops.pad_objects(others[:m][seed:], kind[:m][seed:], ignore=kind[:m][seed:] == 2, capacity=m),
    }
    if "focal" in name or name == "dice_loss":
        arrays["targets"] = uniform((n, 4)) * (uniform((n, 4)) < 0.5)
    if name == "multilevel_roi_align":
        arrays["features"] = [uniform((24, 36, 4)), arrays["features"]]
    elif name == "dice_loss":
        arrays["valid"] = uniform((n, 4)) < 0.8
    elif name == "deformable_attention":
        arrays |= {"values": uniform((16, 2, 4)), "locations": uniform((n, 2, 3, 2)), "attention": uniform((n, 2, 3))}
    elif name == "deform_conv2d":
        arrays |= {"offsets": 2 * uniform((11, 17, 8)), "mask": uniform((11, 17, 4))}
        arrays |= {"kernel": uniform((2, 2, 4, 3)), "bias": uniform(3)}
        del arrays["stride"]
    elif name == "deform_roi_pool":
        arrays |= {"offsets": uniform((n, 2, 3, 2)) - 0.5, "mask": uniform((n, 2, 3))}
    elif name == "match_template":
        arrays |= {"image": uniform((7, 9, 3)), "template": uniform((3, 2, 3))}
    elif name == "draw_heatmaps":
        arrays |= {"points": 2 * uniform((n, 2)), "radii": 2 * uniform(n)}
    elif name == "corner_pool":
        arrays["features"] = uniform((n, 4, 3))
    elif name == "associative_embedding_loss":
        arrays["embeddings"] = uniform((n, 2))
    elif name == "find_peaks":
        arrays["heatmaps"] = uniform((n, 4, 3))
    elif name in ("rotated_to_quads", "rotated_iou", "rotated_nms"):
        arrays |= {key: random_rotated(seed + i, n) for i, key in enumerate(["boxes", "a", "b"])}
    elif name == "locality_aware_nms":
        arrays |= {"boxes": random_rotated(seed, 3 * n).reshape(3, n, 5), "scores": uniform((3, n))}
        arrays["valid"] = uniform((3, n)) < 0.8
    elif "quad" in name or name == "enclosing_boxes":
        arrays |= {key: np.float32(plain_corners(random_rotated(seed + i, n))) for i, key in enumerate(["quads", "b"])}
        arrays |= {"a": arrays["quads"], "image": uniform((30, 40, 3))}
    elif name == "match_by_shrinking":
        arrays["objects"] = replace(arrays["objects"], quads=np.float32(plain_corners(4 * random_rotated(seed, m))))
    elif name == "set_loss":
        del arrays["cost"]
    parameters = inspect.signature(BLOCKS[name]).parameters
    options = {key: value for key, value in (OPTIONS | {"level_sizes": (n,)} | options).items() if key in parameters}
    return lambda arrays: BLOCKS[name](**arrays, **options), {key: arrays[key] for key in parameters if key in arrays}


def is_float(leaf):
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def cast(tree, dtype):
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if is_float(leaf) else leaf, tree)


def with_gradients(function):
    def total(arrays):
        result = function(arrays)
        return sum((leaf.sum() for leaf in jax.tree.leaves(result) if is_float(leaf)), 0.0), result

    def both(arrays):
        gradients, result = jax.grad(total, has_aux=True, allow_int=True)(arrays)
        return result, [leaf for leaf in jax.tree.leaves(gradients) if is_float(leaf)]

    return both


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def sharded(function, in_specs=None):
    mesh, rows = Mesh(jax.devices()[:2], "devices"), PartitionSpec("devices")
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=in_specs or rows, out_specs=rows))


def assert_close(actual, expected, tolerance=1e-4):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.isfinite(np.float32(a)).all()
        assert_allclose(np.float32(a), np.float32(b), rtol=tolerance, atol=tolerance)


@every_case_and_target
def test_lowers_for_accelerators_with_gradients_inside_shard_map(case, lowering_target):
    function, arrays = example(case)
    mapped = sharded(jax.vmap(with_gradients(function)))
    text = jax.export.export(mapped, platforms=["cuda", "tpu"])(stack([arrays] * 4)).mlir_module()
    assert "callback" not in text


@pytest.mark.parametrize(
    "case", [case if case == "select_detections" else pytest.param(case, marks=pytest.mark.full) for case in CASES]
)
@pytest.mark.slow
def test_mapping_changes_nothing(case):
    function = with_gradients(example(case)[0])
    images = [example(case, seed)[1] for seed in range(4)]
    expected = stack(list(map(jax.jit(function), images)))
    for mapped in (jax.jit(jax.vmap(function)), jax.pmap(function), sharded(jax.vmap(function))):
        assert_close(mapped(stack(images)), expected)


@pytest.mark.full
@every_case
def test_any_one_argument_may_differ_between_devices(case):
    function, arrays = example(case)
    for name in arrays:

        def one(value, name=name):
            result = with_gradients(function)({**arrays, name: jax.tree.map(operator.itemgetter(0), value)})
            return jax.tree.map(operator.itemgetter(None), result)

        shapes = jax.eval_shape(sharded(one), stack([arrays[name]] * 2))
        assert {leaf.shape[0] for leaf in jax.tree.leaves(shapes)} == {2}


@pytest.mark.full
@every_case
def test_16_bits_act_as_32(case):
    function, arrays = example(case)
    for dtype in (jnp.float16, jnp.bfloat16):
        narrow = cast(arrays, dtype)
        result, gradients = jax.jit(with_gradients(function))(narrow)
        assert_close(result, function(cast(narrow, np.float32)), 1e-2 if "roi" in case or "conv" in case else 1e-5)
        assert all(np.isfinite(np.float32(gradient)).all() for gradient in gradients)


@pytest.mark.full
@every_case
def test_64_bit_mode(case):
    function, arrays = example(case)
    expected = function(arrays)
    jax.config.update("jax_enable_x64", True)
    try:
        for dtype in (np.float32, np.float64):
            result, _ = jax.jit(with_gradients(function))(cast(arrays, dtype))
            if case != "sample_balanced":
                assert_close(result, expected, 1e-3)
    finally:
        jax.config.update("jax_enable_x64", False)


@every_case_and_target
def test_empty_inputs(case, lowering_target):
    for n, m in ((0, 0), (0, 6), (20, 0)):
        function, arrays = example(case, n=n, m=m)
        if n and not {"objects", "cost"} & set(arrays):
            continue
        result = function(arrays)
        if case == "top_k":
            assert np.isneginf(result[0]).all()
        else:
            assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
        if hasattr(result, "positive"):
            assert not np.any(result.positive)


@every_case
def test_a_wrong_shape_is_named(case):
    function, arrays = example(case)
    for name in set(arrays) - {"key"}:
        wrong = jax.tree.map(lambda leaf: np.stack([leaf] * 3, axis=-1)[..., None], arrays[name])
        with pytest.raises(UserError, match=rf"\b{name}\b"):
            function({**arrays, name: wrong})


@pytest.mark.parametrize(
    ("case", "name", "value"),
    [
        ("nms", "max_detections", 0),
        ("nms", "form", "gpu"),
        ("corner_pool", "edge", "up"),
        ("sigmoid_focal_loss", "alpha", -1),
        ("top_k", "k", jnp.array(3)),
        ("convert_boxes", "source", "ltrb"),
        ("roi_align", "output_size", (7, 7, 7)),
        ("roi_align", "sampling_ratio", 1.5),
        ("multilevel_roi_align", "spatial_scales", (1 / 16, 1 / 8)),
        ("match_by_threshold", "negative", 0.6),
        ("match_atss", "level_sizes", (3, 4)),
        ("encode_boxes", "weights", (1, 1)),
        ("grid_points", "grid_shape", (2, 3, 4)),
    ],
)
def test_a_wrong_option_is_named(case, name, value, monkeypatch):
    monkeypatch.setitem(CASES, case, (case, {name: value}))
    function, arrays = example(case)
    with pytest.raises(UserError, match=f"`{name}`"):
        function(arrays)


def test_importing_loads_only_jax_and_jaxtyping():
    script = """
import sys, jax, jax.numpy, jaxtyping
before = {name.split(".")[0] for name in sys.modules}
import jaxdet.ops, jaxdet.matching, jaxdet.losses
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized()
print(*{name.split(".")[0] for name in sys.modules} - before - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["jaxdet"]


@pytest.mark.parametrize(
    ("case", "n", "m"), [("nms", 100_000, 0), ("nms tiled", 100_000, 0), ("match_by_threshold", 200_000, 1500)]
)
@pytest.mark.slow
def test_large_problems_need_little_memory(case, n, m, monkeypatch, lowering_target):
    monkeypatch.setitem(OPTIONS, "max_detections", n)
    function, arrays = example(case, n=n, m=m)
    assert jax.jit(function).lower(arrays).compile().memory_analysis().temp_size_in_bytes < 500e6
