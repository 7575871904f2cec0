"""D-FINE (Peng et al., "D-FINE: Redefine Regression Task in DETRs as Fine-grained Distribution Refinement", 2024)."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real

from jaxdet import ops
from jaxdet.config.bounds import Count, Counts, Natural, NotNegative, Positive, Share
from jaxdet.detectors import Detector, Losses
from jaxdet.errors import UserError
from jaxdet.losses.refinement import Refinements, match_heads, refinement_loss
from jaxdet.losses.sets import centred_shares
from jaxdet.matching.queries import DRAWS, Noised, noised_queries, too_few_queries, unite
from jaxdet.nn import ConvNorm, Features, Mode
from jaxdet.nn.backbones.hgnetv2 import HGNetV2
from jaxdet.nn.dfine.cells import Cells
from jaxdet.nn.dfine.decoder import Decoder
from jaxdet.nn.dfine.selection import Queries, Selection, shifted
from jaxdet.nn.necks.hybrid import HybridEncoder
from jaxdet.ops.edges import EdgeBins
from jaxdet.structures import Batch, Detections, Objects


class Outputs(NamedTuple):
    """Every head's predictions. The last head's are final."""

    found: Refinements  # the first head is the selection's
    denoised: Refinements  # of the denoising queries, if any were given


class DFINE(Detector, kw_only=True):
    """A backbone, a hybrid encoder whose best cells become queries, and a decoder that refines their boxes' edges."""

    backbone: nn.Module = HGNetV2()
    neck: nn.Module = HybridEncoder()
    channels: Count = 256
    heads: Count = 8
    hidden: Count = 1024
    decoder_layers: Count = 3
    queries: Count = 300
    points: Counts = (3, 6, 3)  # that each head samples on each level
    bins: Count = 32
    bin_reach: Positive = 0.5
    bin_curvature: Positive = 4.0

    denoising: Natural = 100  # pairs of queries
    label_noise: Share = 0.25
    box_noise: NotNegative = 1.0
    l1_weight: NotNegative = 5.0  # in the matching cost and in the loss alike
    giou_weight: NotNegative = 2.0
    fgl_weight: NotNegative = 0.15
    ddf_weight: NotNegative = 1.5

    @property
    def class_parameters(self) -> tuple[str, ...]:  # type: ignore[override]
        heads = ["selection/classes", *(f"decoder/classes{number}" for number in range(self.decoder_layers))]
        return *(f"{head}/{leaf}" for head in heads for leaf in ("kernel", "bias")), *["labels"] * bool(self.denoising)

    @property
    def edge_bins(self) -> EdgeBins:
        """The offsets that an edge's distribution is over."""
        return EdgeBins(self.bins, self.bin_reach, self.bin_curvature)

    @nn.compact
    def __call__(
        self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False, noised: Noised | None = None
    ) -> Outputs:
        mode, pixels = (
            Mode(train, self.axis_name),
            Features.from_images(images, size, dtype=self.dtype, mean=0, deviation=1),
        )
        levels = list(self.neck(self.backbone(pixels, mode), mode).values())
        self._check(len(levels))
        for level, x in enumerate(levels):
            if x.values.shape[-1] != self.channels:
                levels[level] = ConvNorm(self.channels, 1, name=f"projection{level}")(x, mode)
        cells = Cells.of(levels)
        chosen, logits = Selection(self.num_classes, self.queries, name="selection")(cells)

        queries, group = jax.lax.stop_gradient(chosen), jnp.full(chosen.valid.shape, -1)
        if self.denoising:
            labels = self.param("labels", nn.initializers.normal(1.0), (self.channels, self.num_classes))
            if noised is not None:
                content = jnp.asarray(labels, chosen.content.dtype).T[noised.labels]
                more = Queries(content, shifted(jax.vmap(centred_shares)(noised.boxes, size), 0.0), noised.weight > 0)
                queries, group = jax.tree.map(lambda *x: jnp.concatenate(x, 1), (queries, group), (more, noised.group))
        shape = self.decoder_layers, self.heads, self.hidden, self.points, self.edge_bins
        decoded = Decoder(self.num_classes, *shape, name="decoder")(queries, group, cells)

        found, denoised = decoded.split(self.queries)
        found = found.after(logits, ops.convert_boxes(chosen.boxes, source="cxcywh", target="xyxy"))
        return Outputs(*(jax.vmap(Refinements.scaled)(each, size) for each in (found, denoised)))

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        size = batch.valid_size
        objects = replace(batch.objects, valid=batch.objects.valid & batch.image_valid[:, None])
        noised = jax.vmap(self._noised)(batch.key, objects, size) if self.denoising else None
        found, denoised = self(batch.images, size, train=True, noised=noised)

        match = partial(match_heads, l1_cost=self.l1_weight, giou_cost=self.giou_weight)
        own, failed = jax.vmap(match)(found, objects, size)
        weight = jnp.where(failed[:, None], jnp.nan, found.valid)
        terms = self._terms(found, own, jax.vmap(unite)(own), weight, objects, size)
        if noised is not None:
            own = jnp.broadcast_to(noised.target[:, None], denoised.logits.shape[:3])
            more = self._terms(denoised, own, noised.target, noised.weight, objects, size)
            terms |= {f"denoising_{name}": term for name, term in more.items()}
        return terms

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        return jax.vmap(self._ranked)(self(images, size).found, size)

    @nn.nowrap
    def shortfall(self, most_objects: int) -> str | None:
        return too_few_queries(most_objects, self.queries)

    @nn.nowrap
    def _check(self, levels: int) -> None:
        if self.channels % self.heads:
            raise UserError(f"model.channels is {self.channels}; it must be a multiple of model.heads")
        if len(self.points) != levels:
            raise UserError(f"model.points is {self.points}; it must have a number for each of the {levels} levels")
        if self.bins % 2 or self.bins < 4:
            raise UserError(f"model.bins is {self.bins}; it must be even, and 4 or more")

    @nn.nowrap
    def _noised(self, key: Array, objects: Objects, size: Int[Array, "2"]) -> Noised:
        draws = jax.random.uniform(key, (2 * self.denoising, DRAWS))
        noise = {"label_noise": self.label_noise, "box_noise": self.box_noise}
        return noised_queries(draws, objects, size, num_classes=self.num_classes, **noise)

    @nn.nowrap
    def _terms(
        self,
        found: Refinements,
        own: Int[Array, "b heads q"],
        shared: Int[Array, "b q"],
        weight: Float[Array, "b q"],
        objects: Objects,
        size: Int[Array, "b 2"],
    ) -> Losses:
        terms = jax.vmap(partial(refinement_loss, bins=self.edge_bins))(found, own, shared, objects, size)
        hit, missed = weight * (shared >= 0), weight * (shared < 0)
        # Distillation weighs the matched and the unmatched by the roots of their numbers in the whole batch.
        counts = jnp.stack([hit.sum(), missed.sum()])
        roots = jnp.sqrt(jax.lax.psum(counts, self.axis_name) if self.axis_name else counts)
        shares = self.ddf_weight * roots / jnp.maximum(roots.sum(), 1)
        return {
            "classification": ((weight * terms.varifocal).sum(), (weight * (own[:, -1] >= 0)).sum()),
            "l1": (self.l1_weight * (hit * terms.l1).sum(), counts[0]),
            "giou": (self.giou_weight * (hit * terms.giou).sum(), counts[0]),
            "fgl": (self.fgl_weight * (hit * terms.fgl).sum(), counts[0]),
            "ddf_matched": (shares[0] * (hit * terms.ddf).sum(), counts[0]),
            "ddf_unmatched": (shares[1] * (missed * terms.ddf).sum(), counts[1]),
        }

    @nn.nowrap
    def _ranked(self, found: Refinements, size: Int[Array, "2"]) -> Detections:
        logits, places = ops.top_k(jnp.where(found.valid[:, None], found.logits[-1], -jnp.inf), self.queries)
        boxes = ops.clip_boxes(found.boxes[-1][places // self.num_classes], size)
        return Detections(
            boxes=jnp.maximum(boxes, jnp.tile(boxes[:, :2], 2)),  # nothing keeps opposite edges from crossing
            scores=nn.sigmoid(logits),
            labels=places % self.num_classes,
            valid=logits > -jnp.inf,
            overflow=jnp.array(False),  # as many are returned as there are queries
        )


PART = DFINE
