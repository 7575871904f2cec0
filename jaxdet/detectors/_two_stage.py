"""What the detectors with a region proposal network share. A family adds its features and its head for regions."""

from functools import partial
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, Real

from jaxdet.config.bounds import Count, Natural, NotNegative, Positives, Share
from jaxdet.detectors import Detector, Losses
from jaxdet.errors import UserError
from jaxdet.nn import Features, Mode, regions
from jaxdet.nn.backbones.resnet import ResNet
from jaxdet.nn.dropout import split_keys
from jaxdet.nn.heads import AnchorStyle, anchors_over
from jaxdet.nn.levels import join_levels
from jaxdet.nn.regions import Pyramid, RegionOutputs, Samples
from jaxdet.nn.regions.proposals import ProposalHead, proposal_losses, score_all, score_sampled, select_proposals
from jaxdet.structures import Batch, Detections, Proposals


class Outputs(NamedTuple):
    """The proposals, the maps that they were pooled from, and the head's predictions for them."""

    proposals: Proposals
    maps: Pyramid
    regions: RegionOutputs


class TwoStage(Detector, kw_only=True):
    """The first stage proposes regions from anchors, and the second classifies and refines them. Both train at once."""

    backbone: nn.Module = ResNet()

    anchor_sizes: Positives = (32.0,)  # in pixels, on the finest map; they double with each level above it
    anchor_ratios: Positives = (0.5, 1.0, 2.0)
    anchor_style: AnchorStyle = "paper"
    rpn_channels: Count = 256
    rpn_depth: Natural = 1
    rpn_samples: Count = 256  # anchors in each image, up to half of them positive
    rpn_positive_iou: Share = 0.7
    rpn_negative_iou: Share = 0.3
    rpn_nms_iou: Share = 0.7
    train_candidates: Count = 2000  # at each level, before NMS
    train_proposals: Count = 2000
    candidates: Count = 1000
    proposals: Count = 1000

    samples: Count = 512  # regions in each image
    positive_fraction: Share = 0.25
    positive_iou: Share = 0.5
    negative_iou: Share = 0.5
    box_beta: NotNegative = 1.0  # where the second stage's smooth L1 loss turns linear

    score_threshold: Share = 0.05
    nms_iou: Share = 0.5
    max_detections: Count = 100

    room_per_object: ClassVar[dict[str, int]] = dict.fromkeys(
        ("candidates", "proposals", "train_candidates", "train_proposals"), 4
    )

    def features(self, stages: list[Features], images: Real[Array, "b h w 3"], mode: Mode) -> tuple[Pyramid, Pyramid]:
        """The maps that the first stage reads, and those that the second does."""
        raise NotImplementedError

    def classify(
        self, maps: Pyramid, boxes: Float[Array, "b r 4"], valid: Bool[Array, "b r"], mode: Mode, keys: Array | None
    ) -> RegionOutputs:
        """The second stage. `keys` are for dropout, in training."""
        raise NotImplementedError

    def setup(self) -> None:
        for stage in ("rpn_", ""):
            if (negative := getattr(self, f"{stage}negative_iou")) > getattr(self, f"{stage}positive_iou"):
                raise UserError(
                    f"model.{stage}negative_iou is {negative}; it cannot be above model.{stage}positive_iou"
                )
        self.rpn = ProposalHead(len(self.anchor_sizes) * len(self.anchor_ratios), self.rpn_channels, self.rpn_depth)

    def __call__(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False) -> Outputs:
        mode = Mode(train, self.axis_name)
        _, _, maps, proposals = self._first_stage(images, size, mode)
        return Outputs(proposals, maps, self.classify(maps, proposals.boxes, proposals.valid, mode, None))

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        mode, real = Mode(True, self.axis_name), batch.image_valid[:, None]
        pyramid, anchors, maps, proposals = self._first_stage(batch.images, batch.valid_size, mode)
        anchor_keys, region_keys, head_keys = split_keys(batch.key, 3)

        sample = partial(regions.sample_boxes, positive_iou=self.rpn_positive_iou, negative_iou=self.rpn_negative_iou)
        sample = partial(sample, count=self.rpn_samples, positive_fraction=0.5, rescue=True)
        drawn = jax.vmap(sample)(anchor_keys, join_levels(anchors), batch.objects)
        first = proposal_losses(score_sampled(self.rpn, list(pyramid.values()), drawn.candidate), drawn)

        sample = partial(regions.sample_boxes, positive_iou=self.positive_iou, negative_iou=self.negative_iou)
        sample = partial(sample, count=self.samples, positive_fraction=self.positive_fraction)
        candidates = regions.with_objects(proposals, batch.objects)
        samples = jax.vmap(sample)(region_keys, Proposals(candidates.boxes, candidates.valid & real), batch.objects)
        return averaged(first, drawn.valid) | self.second_losses(maps, samples, batch, head_keys)

    def second_losses(self, maps: Pyramid, samples: Samples, batch: Batch, keys: Key[Array, "b"]) -> Losses:
        """The losses of the sampled regions."""
        found = self.classify(maps, samples.boxes, samples.valid, Mode(True, self.axis_name), keys)
        terms = regions.region_losses(found, samples, beta=self.box_beta)
        return averaged(terms, self.counted(terms, samples.valid))

    @nn.nowrap
    def counted(self, terms: dict[str, Float[Array, "b r"]], valid: Bool[Array, "b r"]) -> Bool[Array, "b r"]:
        """Which samples' losses count."""
        return valid

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        return self.detections(self(images, size), size)

    def detections(self, found: Outputs, size: Int[Array, "b 2"]) -> Detections:
        """What is left of the refined regions after the threshold and NMS."""
        select = partial(
            regions.select_regions,
            score_threshold=self.score_threshold,
            iou_threshold=self.nms_iou,
            max_detections=self.max_detections,
        )
        return jax.vmap(select)(found.regions.scores, found.regions.deltas, found.proposals, size)

    def _first_stage(
        self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], mode: Mode
    ) -> tuple[Pyramid, list[Proposals], Pyramid, Proposals]:
        """The first stage's maps and their anchors, the second stage's maps, and the proposals."""
        x = Features.from_images(images, size, dtype=self.dtype, multiple=32)
        pyramid, maps = self.features(self.backbone(x, mode), images, mode)
        anchors = []
        for level, each in pyramid.items():
            sizes = [side * 2 ** (level - min(pyramid)) for side in self.anchor_sizes]
            grid = anchors_over(each, 2**level, x.size, sizes=sizes, ratios=self.anchor_ratios, style=self.anchor_style)
            anchors.append(Proposals(*grid))
        select = partial(
            select_proposals,
            candidates=self.train_candidates if mode.train else self.candidates,
            iou_threshold=self.rpn_nms_iou,
            count=self.train_proposals if mode.train else self.proposals,
        )
        return pyramid, anchors, maps, jax.vmap(select)(score_all(self.rpn, list(pyramid.values())), anchors, size)


def averaged(terms: dict[str, Float[Array, "b r"]], counted: Bool[Array, "b r"]) -> Losses:
    """Each term's sum over the samples that count, and their number."""
    return {name: (values.sum(where=counted), counted.sum(dtype=jnp.float32)) for name, values in terms.items()}
