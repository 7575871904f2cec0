"""A dense head's predictions, as one pytree of rows for each level of a pyramid."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxdet import losses, ops
from jaxdet.platforms import is_accelerator_target

# Every class's score starts at 0.01, so that the background does not swamp the first steps.
PRIOR_LOGIT = math.log(0.01 / 0.99)


def join_levels[Level](levels: Sequence[Level], axis: int = 1) -> Level:
    """Every level's rows together. The default `axis` is that of a batch's rows."""
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis), *levels)


def sum_focal_loss(
    logits: Sequence[Float[Array, "_ classes"]],
    labels: Int[Array, "n"],
    included: Bool[Array, "n"],
    *,
    alpha: float,
    gamma: float,
) -> Float[Array, ""]:
    """One image's focal loss, summed over the `included` rows of every level's `logits`. Background has label -1."""

    def sum_rows(logits: Array, labels: Array, included: Array) -> Array:
        targets = jax.nn.one_hot(labels, logits.shape[1])
        return losses.sigmoid_focal_loss(logits, targets, alpha=alpha, gamma=gamma).sum(where=included[:, None])

    if not is_accelerator_target():
        return sum_rows(jnp.concatenate(logits), labels, included)
    # The loss and its gradient each read a level's 16-bit logits once, and no float32 array of their size is written.
    boundaries = np.cumsum([len(level) for level in logits[:-1]], dtype=int)
    per_level = map(jax.checkpoint(sum_rows), logits, jnp.split(labels, boundaries), jnp.split(included, boundaries))
    return sum(per_level, jnp.zeros(()))


def best_of_each_level[Level](
    levels: Sequence[Level], scores: Sequence[Float[Array, "_ classes"]], count: int
) -> tuple[Level, Float[Array, "k"], Int[Array, "k"]]:
    """The row, score and class of each of the `count` highest `scores` at every level of one image."""

    def gather_candidates(level: Level, scores: Array, ranking: tuple[Array, Array]) -> tuple[Level, Array, Array]:
        highest, indices = (each[: scores.size] for each in ranking)
        rows, labels = jnp.divmod(indices, scores.shape[1])
        return jax.tree.map(lambda column: column[rows], level), highest, labels

    if is_accelerator_target():
        rankings = _rank_levels_together(scores, count)
    else:
        rankings = [ops.top_k(each, min(count, each.size)) for each in scores]
    return join_levels(list(map(gather_candidates, levels, scores, rankings)), axis=0)


def _rank_levels_together(scores: Sequence[Float[Array, "_ classes"]], count: int) -> list[tuple[Array, Array]]:
    """`ops.top_k(level, count)` for each level, with the sorts of all levels batched into the same kernels."""
    row_count, class_count = max(map(len, scores)), scores[0].shape[1]
    maxima = [jnp.pad(level.max(axis=1), (0, row_count - len(level)), constant_values=-jnp.inf) for level in scores]
    # A level's best scores lie in the rows with the highest maxima. Sorted rows keep ties at the lower index.
    rows = jnp.sort(jax.vmap(partial(ops.top_k, k=min(count, row_count)))(jnp.stack(maxima))[1])
    shortlists = [level.at[own].get(mode="fill", fill_value=-jnp.inf) for level, own in zip(scores, rows, strict=True)]
    highest, indices = jax.vmap(partial(ops.top_k, k=count))(jnp.stack(shortlists))
    indices = jnp.take_along_axis(rows, indices // class_count, axis=1) * class_count + indices % class_count
    return list(zip(highest, indices, strict=True))
