"""The region proposal network (Ren et al., 2015): its head, its loss, and the proposals that it gives."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet import losses, ops
from jaxdet.nn.features import Features, widened
from jaxdet.nn.layers import Conv, Maps, apply_shared
from jaxdet.nn.regions.sampling import Samples
from jaxdet.structures import Proposals

_THINNEST = 1e-3  # pixels; a box that was clipped to less is no proposal


class ProposalHead(nn.Module):
    """`depth` 3x3 layers, then at each position every anchor's objectness, followed by every anchor's deltas."""

    anchors: int
    channels: int
    depth: int

    @nn.compact
    def __call__(self, x: Maps, on_map: Bool[Array, "n s s 1"] | None = None) -> Maps:
        """With `on_map`, `x` holds windows cut from the maps, and only their centres are computed."""
        init = nn.initializers.normal(0.01)
        for layer in range(self.depth):
            if on_map is not None:
                x, on_map = x.replace(values=jnp.where(on_map, x.values, 0)), on_map[:, 1:-1, 1:-1]
            x = Conv(self.channels, padding=None if on_map is None else 0, kernel_init=init, name=f"conv{layer}")(x)
            x = x.map(nn.relu)
        outputs = {"objectness": self.anchors, "deltas": 4 * self.anchors}
        parts = [
            Conv(count, 1, kernel_init=init, full_precision=True, name=name)(x).values
            for name, count in outputs.items()
        ]
        return x.replace(values=jnp.concatenate(parts, axis=-1))


class AnchorOutputs(NamedTuple):
    """The head's predictions for some anchors."""

    logits: Float[Array, "*b n"]
    deltas: Float[Array, "*b n 4"]


def score_all(head: ProposalHead, maps: Sequence[Features]) -> list[AnchorOutputs]:
    """The predictions for every anchor of each map. They pass no gradient; `score_sampled` does."""
    outputs = jax.lax.stop_gradient([each.values for each in apply_shared(head, maps)])
    return [_by_anchor(values.reshape(len(values), -1, values.shape[-1])) for values in outputs]


def score_sampled(head: ProposalHead, maps: Sequence[Features], anchors: Int[Array, "b r"]) -> AnchorOutputs:
    """The predictions for a few anchors, numbered through all the maps, from a window around each.

    The loss reads only a few hundred anchors, so this spares the backward pass the head's work at all the others.
    """
    cells, own = jnp.divmod(anchors, head.anchors)
    windows, on_map = (jax.lax.collapse(each, 0, 2) for each in _windows(maps, cells, head.depth))
    outputs = head(Features.whole(windows), on_map[..., None]).values
    found, own = _by_anchor(outputs.reshape(*anchors.shape, 1, -1)), jax.nn.one_hot(own, head.anchors, dtype=bool)
    return AnchorOutputs(found.logits.sum(axis=-1, where=own), found.deltas.sum(axis=-2, where=own[..., None]))


def _by_anchor(outputs: Float[Array, "*b cells channels"]) -> AnchorOutputs:
    (*batch, _, channels), outputs = outputs.shape, widened(outputs)
    logits, deltas = outputs[..., : channels // 5], outputs[..., channels // 5 :]
    return AnchorOutputs(logits.reshape(*batch, -1), deltas.reshape(*batch, -1, 4))


def _windows(
    maps: Sequence[Features], cells: Int[Array, "b r"], reach: int
) -> tuple[Float[Array, "b r s s c"], Bool[Array, "b r s s"]]:
    """The features up to `reach` from each cell, and which of them lie on the image."""
    offsets, cells = jnp.arange(-reach, reach + 1), cells[..., None, None]
    take = jax.vmap(lambda table, rows: table.at[rows].get(mode="fill", fill_value=0))
    windows, on_map = jnp.zeros((), maps[0].values.dtype), jnp.array(False)
    for each in maps:
        (_, height, width, _), size = each.values.shape, each.size.T[..., None, None, None]
        rows, columns = cells // width + offsets[:, None], cells % width + offsets
        inside = (rows >= 0) & (rows < size[0]) & (columns >= 0) & (columns < size[1])
        inside &= (cells >= 0) & (cells < height * width)
        windows += take(jax.lax.collapse(each.values, 1, 3), jnp.where(inside, rows * width + columns, height * width))
        on_map, cells = on_map | inside, cells - height * width
    return windows, on_map


def proposal_losses(found: AnchorOutputs, samples: Samples) -> dict[str, Float[Array, "*b r"]]:
    """Each sampled anchor's logistic loss, and each positive one's smooth L1 loss; 0 for the others."""
    entropy = jax.nn.softplus(jnp.where(samples.positive, -found.logits, found.logits))
    misfit = losses.smooth_l1_loss(found.deltas, ops.encode_boxes(samples.targets, samples.boxes), beta=1 / 9)
    return {
        "objectness": jnp.where(samples.valid, entropy, 0),
        "proposal_box": misfit.sum(axis=-1, where=samples.positive[..., None]),
    }


def select_proposals(
    found: Sequence[AnchorOutputs],
    anchors: Sequence[Proposals],
    size: Int[Array, "2"],
    *,
    candidates: int,
    iou_threshold: float | int,
    count: int,
) -> Proposals:
    """One image's best `count` boxes, after NMS among the best `candidates` of each level."""
    best = []
    for level, (outputs, grid) in enumerate(zip(found, anchors, strict=True)):
        logits, rows = ops.top_k(jnp.where(grid.valid, outputs.logits, -jnp.inf), min(candidates, len(grid.valid)))
        best.append((outputs.deltas[rows], grid.boxes[rows], logits, grid.valid[rows], jnp.full_like(rows, level)))
    deltas, boxes, logits, valid, levels = map(jnp.concatenate, zip(*best, strict=True))
    boxes = ops.clip_boxes(ops.decode_boxes(deltas, boxes), size)
    valid &= ~(boxes[:, 2:] - boxes[:, :2] < _THINNEST).any(axis=1)
    kept, real = ops.nms(boxes, logits, iou_threshold=iou_threshold, max_detections=count, labels=levels, valid=valid)
    return Proposals(jnp.where(real[:, None], boxes[kept], 0), real)
