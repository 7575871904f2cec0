import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdet.nn import BatchNorm, Conv, ConvNorm, Features, Mode, activations, apply_shared
from jaxdet.nn.features import inside
from jaxdet.nn.heads import Tower
from jaxdet.nn.layers import Dense
from jaxdet.nn.lowering import lowered_for, winograd_tile
from jaxdet.nn.pooling import max_pool


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_close(ours, theirs, tolerance=2e-5):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance * np.abs(b).max())


def value_and_gradients(function, *arguments):
    def both(*arguments):
        value, pull = jax.vjp(function, *arguments)
        return value, pull(jax.tree.map(lambda leaf: normal(*leaf.shape, seed=7), value))

    return jax.jit(both)(*arguments)


@pytest.mark.parametrize(
    ("shape", "channels", "side", "stride", "tile"),
    [
        ((2, 13, 18, 64), 8, 3, 1, 4),
        ((1, 15, 19, 160), 160, 3, 1, 2),
        ((2, 5, 6, 4), 8, 3, 1, None),
        ((2, 5, 6, 4), 8, 3, 2, None),
        ((2, 5, 6, 4), 8, 1, 2, None),
        ((2, 9, 12, 3), 8, 7, 2, None),
    ],
)
def test_every_lowering_is_the_plain_convolution(shape, channels, side, stride, tile, lowering_target):
    assert winograd_tile(int(np.prod(shape[:3])), shape[3], channels) == (tile if lowering_target == "cpu" else None)
    x, params = normal(*shape), {"kernel": normal(side, side, shape[3], channels), "bias": normal(channels)}
    size = jnp.tile(jnp.array(shape[1:3]), (shape[0], 1))
    ours, plain = Conv(channels, side, stride), nn.Conv(channels, (side, side), stride, side // 2)
    assert_close(
        value_and_gradients(lambda p, x: ours.apply({"params": p}, Features(x, size)).values, params, x),
        value_and_gradients(lambda p, x: plain.apply({"params": p}, x), params, x),
    )


@pytest.mark.parametrize(
    ("channels", "sides", "stride", "dilation", "groups", "edges"),
    [
        (2, (3, 3), 1, 2, 1, (2, 2)),
        (2, (2, 2), 1, 1, 1, (0, 1)),
        (2, (3, 3), 1, 1, 1, (0, 0)),
        (2, (3, 3), 1, 1, 1, (3, 3)),
        (2, (1, 3), 2, 1, 1, (1, 1)),
        (4, (3, 3), 2, 1, 2, (1, 1)),
        (6, (3, 3), 1, 1, 6, (1, 1)),
        (6, (3, 3), 2, 1, 6, (1, 1)),
        (6, (3, 3), 2, 1, 6, (0, 0)),
        (6, (5, 5), 2, 1, 6, (2, 2)),
        (6, (2, 3), 3, 2, 6, (5, 0)),
        (12, (5, 5), 1, 2, 6, (4, 4)),
    ],
)
@pytest.mark.slow
def test_any_window_and_grouping_on_a_padded_map_equals_flax(channels, sides, stride, dilation, groups, edges):
    x, params = normal(2, 9, 8, 6), {"kernel": normal(*sides, 6 // groups, channels), "bias": normal(channels)}
    plain = nn.Conv(channels, sides, stride, (edges,) * 2, kernel_dilation=dilation, feature_group_count=groups)
    expected = value_and_gradients(lambda p, x: plain.apply({"params": p}, x), params, x)
    _, rows, columns, _ = expected[0].shape

    def ours(params, x):
        padded = Features(jnp.pad(x, ((0, 0), (0, 3), (0, 2), (0, 0)), constant_values=9), jnp.array([[9, 8]] * 2))
        return Conv(channels, sides, stride, dilation, groups, edges).apply({"params": params}, padded)

    assert jax.jit(ours)(params, x).size.tolist() == [[rows, columns]] * 2
    assert_close(value_and_gradients(lambda p, x: ours(p, x).values[:, :rows, :columns], params, x), expected)


@pytest.mark.parametrize(("stride", "dilation"), [(2, 1), (1, 3)])
def test_a_wide_layer_on_a_small_map_equals_flax(stride, dilation):
    x, params = normal(2, 7, 10, 256), {"kernel": normal(3, 3, 256, 256), "bias": normal(256)}
    ours, plain = Conv(256, 3, stride, dilation), nn.Conv(256, (3, 3), stride, dilation, kernel_dilation=dilation)
    assert_close(
        value_and_gradients(lambda p, x: ours.apply({"params": p}, Features.whole(x)).values, params, x),
        value_and_gradients(lambda p, x: plain.apply({"params": p}, x), params, x),
    )


@pytest.mark.parametrize("name", ["relu", "silu"])
def test_activations_equal_jaxs_own(name, lowering_target):
    x = normal(3, 5, 7).round(1)  # with zeros
    assert_close(value_and_gradients(getattr(activations, name), x), value_and_gradients(getattr(jax.nn, name), x))


def test_a_tower_over_joined_padded_levels_equals_each_image_alone():
    tower = Tower(5, depth=1, norm="group")
    params = {
        "conv0": {"kernel": normal(3, 3, 64, 64)},
        "norm0": {"scale": normal(64), "bias": normal(64, seed=1)},
        "output": {"kernel": normal(3, 3, 64, 5), "bias": normal(5)},
    }
    maps, sizes = [normal(2, 14, 11, 64), normal(2, 7, 6, 64)], np.array([[[14, 11], [9, 6]], [[7, 6], [5, 3]]])

    def joined(params, maps):
        levels = apply_shared(tower.bind({"params": params}), list(map(Features, maps, jnp.asarray(sizes))))
        return [x.values[i, :h, :w] for x, size in zip(levels, sizes, strict=True) for i, (h, w) in enumerate(size)]

    def alone(params, x):
        x = nn.Conv(64, (3, 3), use_bias=False).apply({"params": params["conv0"]}, x[None])
        x = nn.GroupNorm(epsilon=1e-5).apply({"params": params["norm0"]}, x)
        return nn.Conv(5, (3, 3)).apply({"params": params["output"]}, nn.relu(x))[0]

    def apart(params, maps):
        return [
            alone(params, x[i, :h, :w]) for x, size in zip(maps, sizes, strict=True) for i, (h, w) in enumerate(size)
        ]

    assert_close(value_and_gradients(joined, params, maps), value_and_gradients(apart, params, maps), 1e-4)


@pytest.mark.parametrize("target", ["cpu", "gpu", "portable"])
@pytest.mark.parametrize(
    ("side", "stride", "edges"), [(3, 2, (1, 1)), (2, 2, (0, 1)), (2, 2, (0, 0)), (5, 1, (2, 2)), (2, 1, (0, 1))]
)
def test_max_pool_equals_flax(target, side, stride, edges):
    x = normal(2, 9, 8, 3).round()  # with ties
    with lowered_for(target):
        ours = value_and_gradients(lambda x: max_pool(Features.whole(x), side, stride, edges).values, x)
    assert_close(ours, value_and_gradients(lambda x: nn.max_pool(x, (side,) * 2, (stride,) * 2, (edges,) * 2), x))


def test_batch_norm_spans_devices_and_leaves_out_padding(lowering_target):
    x, size = 3 * normal(2, 1, 4, 5, 3) + 2, np.array([[[4, 5]], [[2, 3]]])
    variables = jax.jit(
        lambda: BatchNorm().init(jax.random.key(0), Features(jnp.array(x[0]), jnp.array(size[0])), Mode())
    )()

    def device(x, size):
        y, changed = BatchNorm().apply(variables, Features(x, size), Mode(True, "devices"), mutable="batch_stats")
        return y.values, changed

    y, changed = jax.pmap(device, "devices")(x, size)
    real = np.concatenate([x[0].reshape(-1, 3), x[1, 0, :2, :3].reshape(-1, 3)])
    assert_close(np.asarray(y)[0], (x[0] - real.mean(0)) / np.sqrt(real.var(0) + 1e-5))
    stored = {name: np.asarray(values)[1] for name, values in changed["batch_stats"].items()}
    assert_close(stored, {"mean": 0.1 * real.mean(0), "var": 0.9 + 0.1 * real.var(0, ddof=1)})


def test_batch_norm_gradients_across_devices_equal_autodiff_on_the_valid_pixels(lowering_target):
    x, size = 3 * normal(2, 1, 4, 5, 3) + 2, np.array([[[4, 5]], [[2, 3]]])
    params, statistics = {"scale": normal(3), "bias": normal(3, seed=1)}, {"mean": normal(3), "var": np.ones(3)}
    mask = np.stack([inside(jnp.array(each), 4, 5)[..., None] for each in size])
    weights = normal(*x.shape, seed=2) * mask

    def compute_device_loss(params, x, size, weights):
        variables, mode = {"params": params, "batch_stats": statistics}, Mode(True, "devices")
        y, _ = BatchNorm().apply(variables, Features(x, size), mode, nn.silu, mutable="batch_stats")
        return (y.values * weights).sum()

    def compute_reference_loss(params, x):
        mean, variance = (moment(x, (0, 1, 2, 3), where=mask) for moment in (jnp.mean, jnp.var))
        return (nn.silu((x - mean) / jnp.sqrt(variance + 1e-5) * params["scale"] + params["bias"]) * weights).sum()

    mapped = jax.pmap(jax.grad(compute_device_loss, (0, 1)), "devices", in_axes=(None, 0, 0, 0))
    by_params, by_x = jax.device_get(mapped(params, x, size, weights))
    expected = jax.jit(jax.grad(compute_reference_loss, (0, 1)))(params, x)
    assert_close((jax.tree.map(lambda each: each.sum(0), by_params), by_x), expected)


@pytest.mark.parametrize("activation", [nn.relu, nn.silu, None])
def test_frozen_conv_norm_masks_padding_for_the_next_layer(activation, lowering_target):
    x, kernel = normal(1, 6, 7, 4), normal(3, 3, 4, 4)
    norm, statistics = (
        {"scale": normal(4), "bias": normal(4, seed=1)},
        {"mean": normal(4, seed=2), "var": np.full(4, 2.0)},
    )

    def apply_padded(params, x):
        features = Features(jnp.pad(x, ((0, 0), (0, 3), (0, 2), (0, 0)), constant_values=9), jnp.array([[6, 7]]))
        variables = {"params": params, "batch_stats": {"norm": statistics}}
        for _ in range(2):
            features = ConvNorm(4, activation=activation, frozen=True).apply(variables, features, Mode(True))
        return features.values[:, :6, :7]

    def apply_reference(params, x):
        for _ in range(2):
            x = nn.Conv(4, (3, 3), use_bias=False).apply({"params": params["conv"]}, x)
            x = nn.BatchNorm(True).apply({"params": params["norm"], "batch_stats": statistics}, x)
            x = activation(x) if activation else x
        return x

    params = {"conv": {"kernel": kernel}, "norm": norm}
    assert_close(value_and_gradients(apply_padded, params, x), value_and_gradients(apply_reference, params, x))


def test_the_affine_step_after_batch_norm_has_the_gradient_of_autodiff(lowering_target):
    x, size = jnp.array(normal(2, 4, 5, 3)), jnp.array([[4, 5], [4, 5]])
    params, affine = {"scale": normal(3), "bias": normal(3, seed=1)}, (np.float32([-1.5]), np.float32([0.3]))

    def apply_fused(params, affine, x):
        variables = {"params": params, "batch_stats": {"mean": jnp.zeros(3), "var": jnp.ones(3)}}
        return BatchNorm().apply(variables, Features(x, size), Mode(True), nn.relu, affine, mutable=True)[0].values

    def apply_reference(params, affine, x):
        normalized = (x - x.mean((0, 1, 2))) / jnp.sqrt(x.var((0, 1, 2)) + 1e-5)
        return nn.relu(normalized * params["scale"] + params["bias"]) * affine[0] + affine[1]

    arguments = params, affine, x
    assert_close(value_and_gradients(apply_fused, *arguments), value_and_gradients(apply_reference, *arguments))


def test_replacing_values_drops_the_precomputed_mask(lowering_target):
    features = Features(jnp.ones((1, 2, 2, 1)), jnp.array([[1, 2]])).map(nn.relu)
    assert features.map(lambda values: values + 1).masked().ravel().tolist() == [2, 2, 0, 0]
    assert features.replace(size=jnp.array([[2, 1]])).masked().ravel().tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(("dtype", "expected_count"), [(jnp.float32, 2), (jnp.bfloat16, 0)])
def test_float32_box_layers_have_full_precision_on_a_tpu(dtype, expected_count):
    def apply_heads():
        x = Features.whole(jnp.zeros((1, 4, 4, 8), dtype))
        layers = (Tower(4, depth=1, full_precision=True), x), (Dense(4), x.values)
        return [layer.init_with_output(jax.random.key(0), inputs)[0] for layer, inputs in layers]

    with lowered_for("tpu"):
        assert str(jax.make_jaxpr(apply_heads)()).count("precision=(Precision.HIGHEST") == expected_count


def test_accelerators_get_the_native_convolution():
    x = Features(jnp.zeros((1, 32, 32, 64)), jnp.array([[32, 32]]))

    def trace():
        return str(jax.make_jaxpr(lambda: Conv(64).init_with_output(jax.random.key(0), x))())

    assert "conv_general_dilated" not in trace()
    with lowered_for("portable"):
        assert "conv_general_dilated" in trace()
