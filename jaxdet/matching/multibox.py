"""SSD's assignment (arXiv:1512.02325): default boxes for each object, then the hardest of the others as negatives."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet.matching.chunks import fold_object_chunks
from jaxdet.matching.matches import Matches
from jaxdet.matching.threshold import match_by_threshold
from jaxdet.ops.arguments import Scalar, building_block
from jaxdet.ops.loops import most, varying_like
from jaxdet.ops.overlaps import Corners
from jaxdet.platforms import is_accelerator_target
from jaxdet.structures import Objects


@building_block
def match_multibox(
    anchors: Float[Array, "n 4"],
    objects: Objects,
    *,
    positive: Scalar,
    distinct: bool = True,
    anchor_valid: Bool[Array, "n"] | None = None,
) -> Matches:
    """Each object claims the one anchor that it overlaps most, and the rest match at an IoU of at least `positive`.

    Objects claim in order, and ties go to the first anchor. If `distinct`, an object passes over the anchors that are
    already claimed; otherwise it takes one from its earlier owner, as in torchvision. Ignore regions and
    `anchor_valid` act as in `match_by_threshold`.

    >>> objects = ops.pad_objects([[0, 0, 10, 10], [0, 0, 9, 9]], [7, 3], capacity=4)
    >>> matches = matching.match_multibox([[0, 0, 10, 10], [0, 0, 20, 20], [30, 0, 40, 10]], objects, positive=0.5)
    >>> matching.gather_targets(matches, objects).labels.tolist()
    [7, 3, -1]
    """
    rest = match_by_threshold(
        anchors, objects, positive=positive, negative=positive, rescue=False, anchor_valid=anchor_valid
    )
    if len(anchors) == 0:
        return rest
    anchors, boxes = jax.lax.stop_gradient((anchors, objects.boxes))
    corners = Corners.of(anchors if anchor_valid is None else jnp.where(anchor_valid[:, None], anchors, 0))

    def claim(owners: Array, rows: Array, _: Array) -> Array:
        overlaps = Corners.of(boxes[rows[0]]).iou(corners)
        overlaps = jnp.where(owners < 0, overlaps, 0) if distinct else overlaps
        best = overlaps.argmax()
        return owners.at[best].set(jnp.where(overlaps[best] > 0, rows[0], owners[best]))

    def claim_chunk(owners: Array, rows: Array, row_valid: Array) -> Array:
        overlaps = jnp.where(row_valid[:, None], Corners.of_rows(boxes[rows]).iou(corners), 0)
        choices = (
            _choose_distinct_anchors(jnp.where(owners < 0, overlaps, 0)) if distinct else _choose_anchors(overlaps)
        )
        return owners.at[choices].max(rows, mode="drop")

    start = varying_like(jnp.full(len(anchors), -1, jnp.int32), corners, objects)
    step = claim_chunk if is_accelerator_target() else claim
    owners = fold_object_chunks(step, start, objects.valid & ~objects.ignore, anchor_count=len(anchors))
    claimed = owners >= 0
    return Matches(jnp.where(claimed, owners, rest.index), rest.positive | claimed, rest.negative & ~claimed)


def _choose_anchors(overlaps: Float[Array, "objects n"]) -> Int[Array, "objects"]:
    """Each object's best anchor, or `n` if it overlaps none."""
    return jnp.where(overlaps.max(axis=1) > 0, overlaps.argmax(axis=1), overlaps.shape[1])


def _choose_distinct_anchors(overlaps: Float[Array, "objects n"]) -> Int[Array, "objects"]:
    """Each object's best anchor among those that no earlier object chooses.

    All objects apply that rule at once. Each pass makes at least one more choice final, so the only fixed point is
    the sequential result.
    """
    object_count, anchor_count = overlaps.shape
    rows = jnp.arange(object_count)

    def revise_choices(state: tuple[Array, Array]) -> tuple[Array, Array]:
        first_row = jnp.full(anchor_count, object_count).at[state[0]].min(rows, mode="drop")
        choices = _choose_anchors(jnp.where(first_row < rows[:, None], 0, overlaps))
        return choices, most(choices != state[0])

    state = revise_choices((_choose_anchors(overlaps), jnp.array(True)))
    return jax.lax.while_loop(lambda state: state[1], revise_choices, state)[0]


@building_block
def mine_hard_negatives(losses: Float[Array, "n"], matches: Matches, *, ratio: Scalar = 3, minimum: int = 0) -> Matches:
    """Keeps the negatives with the highest `losses`: `ratio` for each positive. Ties go to the lower index.

    `minimum` keeps that many even so, which lets an image with no objects teach something.

    >>> positive = jnp.array([True, False, False, False])
    >>> matches = matching.Matches(jnp.zeros(4, int), positive, ~positive)
    >>> matching.mine_hard_negatives([9, 1, 3, 2], matches, ratio=2).negative.tolist()
    [False, False, True, True]
    """
    count = jnp.maximum(jnp.floor(ratio * matches.positive.sum()), minimum)
    hardness = jnp.where(matches.negative, _ordered_bits(jax.lax.stop_gradient(losses)), 0)

    # The count is traced, so ranking would sort them all. The last loss to be kept is found bit by bit instead.
    def raised(place: Array, least: Array) -> Array:
        trial = least | (jnp.uint32(1 << 31) >> jnp.uint32(place))
        return jnp.where((hardness >= trial).sum() >= count, trial, least)

    least = jax.lax.fori_loop(0, 32, raised, varying_like(jnp.uint32(0), hardness, count))
    above, tied = hardness > least, matches.negative & (hardness == least)
    return Matches(matches.index, matches.positive, above | (tied & (tied.cumsum() <= count - above.sum())))


def _ordered_bits(values: Float[Array, "n"]) -> Array:
    """Unsigned integers in the order of `values`. A NaN comes last, so that it is kept and shows."""
    values = jnp.where(jnp.isnan(values), jnp.inf, values).astype(jnp.float32)
    bits = jax.lax.bitcast_convert_type(values, jnp.uint32)
    return jnp.where(values < 0, ~bits, bits | jnp.uint32(1 << 31))
