"""Heads that score and refine the default boxes of one map."""

import itertools
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdet.nn.blocks import ConvNorm
from jaxdet.nn.features import Features
from jaxdet.nn.layers import Conv
from jaxdet.nn.norms import Mode

# For each default box: the classes' logits, the background's logit, and four deltas.
Outputs = tuple[Float[Array, "b n classes"], Float[Array, "b n 1"], Float[Array, "b n 4"]]


class Head(nn.Module):
    """SSD's: 3x3 filters straight on the map."""

    boxes: int
    classes: int
    backgrounds: int = 1  # the background's logit is the largest of so many (Zhang et al., "S3FD", 2017)

    @nn.compact
    def __call__(self, x: Features, mode: Mode) -> Outputs:
        widths = {"classes": self.classes, "background": self.backgrounds, "deltas": 4}
        classes, background, deltas = _predict(x, 3, self.boxes, **widths)
        return classes, background if self.backgrounds == 1 else background.max(axis=-1, keepdims=True), deltas


class SeparableHead(nn.Module):
    """SSDLite's: a depthwise 3x3 layer for the scores and another for the deltas, each followed by 1x1 filters."""

    boxes: int
    classes: int
    norm_epsilon: float
    norm_momentum: float

    @nn.compact
    def __call__(self, x: Features, mode: Mode) -> Outputs:
        channels = x.values.shape[-1]
        layer = partial(ConvNorm, activation=nn.relu6, epsilon=self.norm_epsilon, momentum=self.norm_momentum)
        scoring, placing = (layer(channels, groups=channels, name=name)(x, mode) for name in ("scoring", "placing"))
        classes, background = _predict(scoring, 1, self.boxes, classes=self.classes, background=1)
        (deltas,) = _predict(placing, 1, self.boxes, deltas=4)
        return classes, background, deltas


class _Filters(nn.Module):
    """A convolution's parameters, without the convolution."""

    @nn.compact
    def __call__(self, side: int, inputs: int, outputs: int) -> tuple[Array, Array]:
        # Small weights start every class equally likely, and every box at its default.
        kernel = self.param("kernel", nn.initializers.normal(0.01), (side, side, inputs, outputs))
        return jnp.asarray(kernel), jnp.asarray(self.param("bias", nn.initializers.zeros_init(), (outputs,)))


def _predict(x: Features, side: int, boxes: int, **widths: int) -> list[Float[Array, "b n _"]]:
    """A convolution for each name in `widths`, with that many outputs a box. Their parameters stay apart, so that
    fine-tuning can keep classes by name, but they run as one layer, which gathers its windows once."""
    counts = [boxes * width for width in widths.values()]
    filters = [_Filters(name=name)(side, x.values.shape[-1], count) for name, count in zip(widths, counts, strict=True)]
    kernel, bias = (jnp.concatenate(parts, axis=-1) for parts in zip(*filters, strict=True))
    layer = Conv(sum(counts), side, full_precision=True, parent=None)
    joined = layer.apply({"params": {"kernel": kernel, "bias": bias}}, x)
    parts = jnp.split(joined.values, list(itertools.accumulate(counts[:-1])), axis=-1)  # type: ignore[union-attr]
    return [part.reshape(len(part), -1, width) for part, width in zip(parts, widths.values(), strict=True)]
