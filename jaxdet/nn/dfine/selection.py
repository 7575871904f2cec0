"""Query selection: the cells that score highest become the decoder's queries."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdet import ops
from jaxdet.nn.dfine.cells import Cells
from jaxdet.nn.features import widened
from jaxdet.nn.layers import Dense
from jaxdet.nn.lowering import stored
from jaxdet.nn.transformer import Perceptron

RARE = nn.initializers.constant(math.log(0.01 / 0.99))  # a class bias that starts every score near 0.01
_MARGIN = 0.01  # cells this near the image's edge propose nothing


class Queries(NamedTuple):
    """What the decoder starts from."""

    content: "Float[Array, 'b q c']"
    boxes: "Float[Array, 'b q 4']"  # centres and sides
    valid: "Bool[Array, 'b q']"


def shifted(boxes: Float[Array, "*n 4"], change: Float[Array, "*n 4"] | float) -> Float[Array, "*n 4"]:
    """Centres and sides in 0..1, with `change` added to their logits."""
    return nn.sigmoid(jnp.log(jnp.clip(boxes, 1e-5, 1) / jnp.clip(1 - boxes, 1e-5, 1)) + change)


class Selection(nn.Module):
    """Scores every cell, and gives the best with a first box and class logits."""

    num_classes: int
    queries: int

    @nn.compact
    def __call__(self, cells: Cells) -> tuple[Queries, Float[Array, "b q classes"]]:
        (anchors, on_image), channels = cells.anchors(), cells.values.shape[-1]
        usable = ((anchors > _MARGIN) & (anchors < 1 - _MARGIN)).all(axis=-1, keepdims=True)
        embed, norm = Dense(channels, name="embed"), nn.LayerNorm(1e-5, name="norm")
        classify = Dense(self.num_classes, bias_init=RARE, name="classes")

        embedded = norm(embed(jnp.where(usable, cells.values, 0))).astype(cells.values.dtype)
        scores = stored(jax.lax.stop_gradient(classify(embedded))).max(axis=-1)
        best, chosen = jax.vmap(lambda each: ops.top_k(each, self.queries))(jnp.where(on_image, scores, -jnp.inf))

        # Scoring the few chosen cells again spares a backward pass over all of them.
        values, anchors, usable = (jax.vmap(lambda a, i: a[i])(x, chosen) for x in (cells.values, anchors, usable))
        content = norm(widened(embed(jnp.where(usable, values, 0))))
        boxes = jnp.where(usable, shifted(anchors, Perceptron((channels, channels, 4), name="box")(content)), 1)
        return Queries(content.astype(values.dtype), boxes, best != -jnp.inf), classify(content)
