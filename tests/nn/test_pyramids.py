"""PAN and NAS-FPN on a padded canvas, beside their papers' figures written out in NumPy on the image alone."""

import jax
import numpy as np
import pytest

import jaxdet
from jaxdet.config import load_config
from jaxdet.config.pyramids import PYRAMIDS
from jaxdet.detectors import flatten, nest, settings_of
from jaxdet.nn import Features, Mode
from jaxdet.nn.necks.nas_fpn import NASFPN
from jaxdet.nn.necks.pan import PAN

SIDES = [(37, 21), (19, 11), (10, 6), (5, 3)]


def run(neck):
    """The stages, the neck's random variables by path, and its levels without their padding."""
    rng = np.random.default_rng(0)
    stages, given = [rng.normal(size=(*size, 3)) for size in SIDES], []
    for number, x in enumerate(stages):
        canvas = np.full((1, 64 >> number, 32 >> number, 3), 100, np.float32)
        canvas[0, : x.shape[0], : x.shape[1]] = x
        given.append(Features(*jax.device_put((canvas, np.array([x.shape[:2]])))))
    shapes = flatten(jax.eval_shape(lambda given: neck.init(jax.random.key(0), given, Mode()), given))
    variables = {
        path: np.float32(
            rng.uniform(0.5, 1, x.shape) if path.endswith(("var", "scale")) else rng.normal(0, 0.3, x.shape)
        )
        for path, x in shapes.items()
    }
    pyramid = jax.jit(lambda *inputs: neck.apply(*inputs, Mode()))(nest(variables), given)
    return stages, variables, {level: unpadded(x) for level, x in pyramid.items()}


def unpadded(x):
    ((rows, columns),) = x.size.tolist()
    return np.asarray(x.values)[0, :rows, :columns]


def convolve(x, kernel, stride=1):
    padded = np.pad(x, [(len(kernel) // 2,) * 2] * 2 + [(0, 0)])
    taps = (padded[i : i + x.shape[0], j : j + x.shape[1]] @ kernel[i, j] for i, j in np.ndindex(kernel.shape[:2]))
    return sum(taps)[::stride, ::stride]


def up(x, factor, like):
    return x.repeat(factor, 0).repeat(factor, 1)[: like.shape[0], : like.shape[1]]


def down(x, factor):
    rows, columns = (range(0, side, factor) for side in x.shape[:2])
    return np.array([[x[i : i + factor, j : j + factor].max(axis=(0, 1)) for j in columns] for i in rows])


def assert_same_levels(ours, expected):
    assert list(ours) == list(expected)
    for level, values in expected.items():
        np.testing.assert_allclose(ours[level], values, atol=1e-5 * np.abs(values).max())


def test_pan():
    (_, c3, c4, c5), variables, ours = run(PAN(channels=4, max_level=6, p6_from="p5"))

    def conv(name, x, stride=1):
        return convolve(x, variables[f"params/{name}/kernel"], stride) + variables[f"params/{name}/bias"]

    m5 = conv("lateral5", c5)
    m4 = conv("lateral4", c4) + up(m5, 2, c4)
    n3 = conv("p3", conv("lateral3", c3) + up(m4, 2, c3))
    n4 = conv("n4", conv("p4", m4) + conv("halve3", n3, 2).clip(0)).clip(0)
    n5 = conv("n5", conv("p5", m5) + conv("halve4", n4, 2).clip(0)).clip(0)
    assert_same_levels(ours, {3: n3, 4: n4, 5: n5, 6: conv("p6", n5, 2)})


@pytest.mark.parametrize(("repeats", "lowest", "highest"), [(2, 3, 5), (1, 2, 6)])
@pytest.mark.slow
def test_nas_fpn(repeats, lowest, highest):
    stages, variables, ours = run(NASFPN(4, repeats, lowest, highest))

    def layer(name, x):
        mean, variance = (variables[f"batch_stats/{name}/norm/{leaf}"] for leaf in ("mean", "var"))
        x = (convolve(x, variables[f"params/{name}/conv/kernel"]) - mean) / np.sqrt(variance + 1e-5)
        return x * variables[f"params/{name}/norm/scale"] + variables[f"params/{name}/norm/bias"]

    def pooled(coarse, fine):
        return coarse + fine / (1 + np.exp(-coarse.max(axis=(0, 1))))

    def cell(number, p3, p4, p5, p6, p7):
        def rcb(name, x):
            return layer(f"cell{number}_{name}", x.clip(0))

        a = rcb("first4", pooled(up(p6, 4, p4), p4))
        b = rcb("second4", p4 + a)
        yield (q3 := rcb("out3", p3 + up(b, 2, p3)))
        yield (q4 := rcb("out4", b + down(q3, 2)))
        yield (q5 := rcb("out5", pooled(down(q4, 2), down(q3, 4)) + p5))
        q7 = rcb("out7", pooled(down(q5, 4), down(b, 8)) + p7)
        yield rcb("out6", pooled(up(q7, 2, p6), down(q5, 2)))
        yield q7

    levels = [layer(f"lateral{level}", stages[level - 2]) for level in range(lowest, 6)]
    while len(levels) < 5:
        levels.append(down(levels[-1], 2))
    for number in range(repeats):
        levels = cell(number, *levels)
    assert_same_levels(ours, dict(zip(range(lowest, highest + 1), levels, strict=False)))


@pytest.mark.parametrize("kind", PYRAMIDS)
def test_a_kind_brings_all_its_fields_with_their_defaults(kind):
    neck = jaxdet.build(load_config("retinanet", {"model.neck.kind": kind}), num_classes=1).neck
    assert settings_of(type(neck)(), "neck") == {"kind": kind, **PYRAMIDS[kind]}


def test_another_kind_keeps_the_shared_fields_and_takes_its_own_in_any_order():
    config = load_config("retinanet:small", {"model.neck.repeats": "5", "model.neck.kind": "nas_fpn"})
    assert config.model.neck.to_dict() == {
        "kind": "nas_fpn",
        "channels": 96,
        "repeats": 5,
        "min_level": 3,
        "max_level": 6,
    }
