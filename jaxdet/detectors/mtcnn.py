"""MTCNN (Zhang et al., "Joint Face Detection and Alignment Using Multitask Cascaded Convolutional Networks", 2016)."""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, Real

from jaxdet import ops
from jaxdet.config.bounds import Bound, Count, NotNegative, Positive, Share
from jaxdet.detectors import Census, Detector, Group, Losses
from jaxdet.nn.cascade.networks import LANDMARKS, O_NET, P_NET, R_NET, Stage, Verdict
from jaxdet.nn.cascade.samples import Samples, draw_samples, sample_losses
from jaxdet.nn.cascade.search import Candidates, Network, judge, scan_pyramid
from jaxdet.nn.cascade.windows import Mipmap, decode_points, decode_shifts, squared
from jaxdet.structures import Batch, Detections, Objects

_MEGAPIXEL = 1024 * 1024
_ROUNDING = 1e-3  # windows two places apart have an IoU of exactly 0.5, which rounding must not put above it


class MTCNN(Detector, kw_only=True):
    """P-Net slides over an image pyramid, R-Net sifts its windows, and O-Net gives the rest a class and landmarks."""

    width: Positive = 1.0  # times the channels of R-Net and O-Net
    min_size: Annotated[float, Bound(lambda value: value >= 6, "6 or more")] = 20.0  # the smallest window, in pixels
    pyramid_factor: Annotated[float, Bound(lambda value: 0.3 <= value <= 0.95, "from 0.3 to 0.95")] = 0.709

    p_samples: Count = 128  # in each training image
    r_samples: Count = 64
    o_samples: Count = 32
    positive_share: Annotated[float, Bound(lambda value: 0 < value < 0.5, "between 0 and 0.5")] = 0.2
    mined: Count = 1024  # P-Net's best windows in a training image, from which the later networks' samples come
    hard_share: Share = 0.7
    box_weight: NotNegative = 0.5
    landmark_weight: NotNegative = 0.5  # twice this for O-Net
    frozen_landmarks: bool = False  # freezes the layers that O-Net's landmarks depend on; the training data sets it

    p_threshold: Share = 0.6
    r_threshold: Share = 0.7
    score_threshold: Share = 0.7
    candidates: Count = 4096  # room for the windows that pass P-Net, for each megapixel of the canvas
    level_nms_iou: Share = 0.5
    window_nms_iou: Share = 0.7
    nms_iou: Share = 0.7  # over the smaller box's area, not over the union
    max_detections: Count = 2000

    class_parameters = ("onet/classes/kernel", "onet/classes/bias")
    keypoint_mirror: ClassVar[tuple[int, ...]] = (1, 0, 2, 4, 3)

    def setup(self) -> None:
        self.pnet = Stage(P_NET, 1, self.dtype)
        self.rnet = Stage(R_NET.scaled(self.width), 1, self.dtype)
        self.onet = Stage(O_NET.scaled(self.width), self.num_classes, self.dtype)

    def __call__(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"], train: bool = False) -> list[Verdict]:
        """Each network's verdict on each image as a whole, such as a face that is already cut out."""
        mipmaps = jax.vmap(Mipmap.of)(images, size)
        windows = squared(jnp.pad(size[:, ::-1], ((0, 0), (2, 0))).astype(jnp.float32))[:, None]
        return [_verdicts(stage, mipmaps, windows) for stage in (self.pnet, self.rnet, self.onet)]

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        mipmaps = jax.vmap(Mipmap.of)(batch.images, batch.valid_size)
        sample = partial(self._image_samples, self._networks(), batch.images.shape[1:3])
        stages = {"p": self.pnet, "r": self.rnet, "o": self.onet}
        terms = {}
        for name, samples in zip(stages, jax.vmap(sample)(batch.key, mipmaps, batch.objects), strict=True):
            verdicts = _verdicts(stages[name], mipmaps, samples.windows)
            losses = jax.vmap(partial(sample_losses, hard_share=self.hard_share))(verdicts, samples)
            weights = {"class": 1, "box": self.box_weight, "landmarks": self.landmark_weight * (1 + (name == "o"))}
            for task, (total, count) in losses.items():
                terms[f"{name}_{task}"] = weights[task] * total.sum(), count.sum()
        return terms

    def detect(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Detections:
        return jax.vmap(partial(self._image_detections, self._networks()))(images, size)

    @property
    def example_size(self) -> tuple[int, int]:
        return P_NET.side, P_NET.side

    @property
    def num_keypoints(self) -> int:
        return LANDMARKS

    @nn.nowrap
    def fitted_to(self, census: Census) -> Detector:
        """Fine-tuning without landmark labels must not change the layers that compute the landmarks."""
        is_fine_tuning = census.box_sizes is None
        return super().fitted_to(census).clone(frozen_landmarks=is_fine_tuning and not census.has_keypoints)

    @nn.nowrap
    def parameter_group(self, path: str) -> Group:
        network, layer = path.split("/")[:2]
        is_frozen = self.frozen_landmarks and network == "onet" and layer not in ("classes", "shifts")
        return "frozen" if is_frozen else "head"

    @nn.nowrap
    def with_room(self, times: int) -> "MTCNN":
        return self.clone(candidates=times * self.candidates)

    def _networks(self) -> list[Network]:
        """The three as plain functions, which may run inside loops. No gradient passes through a choice of windows."""
        unbound = (stage.unbind() for stage in (self.pnet, self.rnet, self.onet))
        return [partial(stage.apply, jax.lax.stop_gradient(variables)) for stage, variables in unbound]  # type: ignore[misc]

    @nn.nowrap
    def _sift(
        self, networks: list[Network], image: Mipmap, canvas: tuple[int, ...], room: int
    ) -> tuple[Candidates, Candidates, Bool[Array, ""]]:
        """What P-Net and then R-Net pass, and whether P-Net passed more than there was `room` for."""
        pyramid = {"min_size": self.min_size, "factor": self.pyramid_factor, "threshold": self.p_threshold}
        proposed, levels, crowded = scan_pyramid(networks[0], image, canvas, room=room, **pyramid)
        # NMS within each level and then across them, as a loop so that it compiles once.
        ious = jnp.array([self.level_nms_iou + _ROUNDING, self.window_nms_iou], float)
        rounds = ious, jnp.stack([levels, jnp.zeros_like(levels)])
        proposed, _ = jax.lax.scan(lambda left, rule: (left.suppressed(*rule), None), proposed, rounds)

        windows = proposed.next_windows
        verdict = judge(networks[1], R_NET.side, image, windows, proposed.valid)
        scores = verdict.probabilities[:, 0]
        refined = Candidates(windows, scores, verdict.shifts, proposed.valid & (scores > self.r_threshold))
        return proposed, refined.suppressed(self.window_nms_iou), crowded

    @nn.nowrap
    def _image_samples(
        self, networks: list[Network], canvas: tuple[int, ...], key: Key[Array, ""], image: Mipmap, objects: Objects
    ) -> list[Samples]:
        proposed, refined, _ = self._sift(networks, image, canvas, self.mined)
        passed = [(jnp.zeros((0, 4)), jnp.zeros(0, bool))]  # nothing comes before P-Net
        passed += [(each.next_windows, each.valid) for each in (proposed, refined)]
        counts = self.p_samples, self.r_samples, self.o_samples
        draw = partial(draw_samples, positive_share=self.positive_share, min_size=self.min_size)
        return [
            draw(own_key, objects, image.size, *windows, count=count)
            for own_key, windows, count in zip(jax.random.split(key, 3), passed, counts, strict=True)
        ]

    @nn.nowrap
    def _image_detections(
        self, networks: list[Network], pixels: Real[Array, "h w 3"], size: Int[Array, "2"]
    ) -> Detections:
        image, canvas = Mipmap.of(pixels, size), pixels.shape[:2]
        room = self.candidates * math.ceil(math.prod(canvas) / _MEGAPIXEL)
        _, refined, crowded = self._sift(networks, image, canvas, room)

        windows = refined.next_windows
        verdict = judge(networks[2], O_NET.side, image, windows, refined.valid)
        found = ops.select_detections(
            ops.clip_boxes(decode_shifts(verdict.shifts, windows), size),
            verdict.probabilities.max(axis=1),
            labels=verdict.logits.argmax(axis=1),
            valid=refined.valid,
            keypoints=decode_points(verdict.points, windows),
            score_threshold=self.score_threshold,
            iou_threshold=self.nms_iou,
            max_detections=self.max_detections,
            over="smaller",
        )
        return replace(found, overflow=found.overflow | crowded, extras={"needs_room": crowded})


def _verdicts(stage: Stage, images: Mipmap, windows: Float[Array, "b n 4"]) -> Verdict:
    """One network on the windows of a whole batch at once."""
    crops = jax.vmap(partial(Mipmap.crop, side=stage.layout.side))(images, windows)
    verdict = stage(jax.lax.collapse(crops, 0, 2))
    return jax.tree.map(lambda rows: rows.reshape(*windows.shape[:2], *rows.shape[1:]), verdict)


PART = MTCNN
