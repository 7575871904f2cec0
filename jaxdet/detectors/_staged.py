"""The three stages that R-CNN and SPP-net train in. They differ only in how a region gets its features."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, Real

from jaxdet.config.bounds import Count, Share
from jaxdet.detectors import Losses
from jaxdet.detectors._proposed import OnProposals, candidates, whole_images
from jaxdet.nn import Features, Mode, regions
from jaxdet.nn.dropout import split_keys
from jaxdet.nn.features import widened
from jaxdet.nn.layers import Dense
from jaxdet.nn.regions import svms
from jaxdet.structures import Batch, Proposals


class Staged(OnProposals, kw_only=True):
    """A softmax fine-tunes the network. SVMs and box regressors, fitted to its features, then do the detecting.

    The papers run the stages in turn. Here every step advances all three, and no gradient passes between them.
    """

    svm_samples: Count = 128  # regions of each image that the SVMs and regressors see
    svm_negative_iou: Share = 0.3
    regression_iou: Share = 0.6

    class_parameters = tuple(
        f"{layer}/{leaf}" for layer in ("classes", "linear/svms", "linear/regressors") for leaf in ("kernel", "bias")
    )

    def setup(self) -> None:
        self.head = regions.BoxHead(self.head_channels, dropout=self.head_dropout)
        self.classes = Dense(self.num_classes, nn.initializers.normal(0.01))
        self.background = Dense(1, nn.initializers.normal(0.01))
        self.linear = svms.LinearModels(self.num_classes)

    def shared(self, images: Real[Array, "b h w 3"], size: Int[Array, "b 2"]) -> Features:
        """The work that is done once for all of an image's regions."""
        raise NotImplementedError

    def pool5(self, shared: Features, proposals: Proposals, mode: Mode) -> Float[Array, "b r d"]:
        """Each region's convolutional features, of a fixed length."""
        raise NotImplementedError

    def __call__(
        self,
        images: Real[Array, "b h w 3"],
        size: Int[Array, "b 2"],
        train: bool = False,
        proposals: Proposals | None = None,
    ) -> svms.Verdicts:
        shared, proposals = self.shared(images, size), proposals or whole_images(size)
        if self.is_initializing():
            self.classify(shared, proposals)
        return self.judge(shared, proposals)

    def classify(
        self, shared: Features, proposals: Proposals, keys: Key[Array, "b"] | None = None
    ) -> Float[Array, "b r slots"]:
        """The logits of the softmax, which only training uses. The background is last."""
        mode = Mode(True, self.axis_name)
        fc7 = widened(self.head(self.pool5(shared, proposals, mode), proposals.valid, mode, keys))
        return jnp.concatenate([self.classes(fc7), self.background(fc7)], axis=-1)

    def judge(self, shared: Features, proposals: Proposals) -> svms.Verdicts:
        """The linear models' outputs. Even in training their features are prediction's, with no dropout."""
        pool5 = self.pool5(shared, proposals, Mode())
        return self.linear(pool5, self.head(pool5, proposals.valid, Mode()))

    def loss(self, batch: Batch, step: Int[Array, ""] | int = 0) -> Losses:
        shared = self.shared(batch.images, batch.valid_size)
        tuning_keys, dropout_keys, svm_keys = split_keys(batch.key, 3)

        tuning = self._sample(tuning_keys, batch)
        logits = self.classify(shared, Proposals(tuning.boxes, tuning.valid), dropout_keys)
        unmoved = regions.RegionOutputs(logits, jnp.zeros((*tuning.boxes.shape, 1)))
        entropy = regions.region_losses(unmoved, tuning, beta=1.0)["classification"]

        objects = batch.objects
        fitting = jax.vmap(partial(svms.sample_for_svms, count=self.svm_samples))(svm_keys, candidates(batch), objects)
        margins, deltas = self.judge(shared, Proposals(fitting.boxes, fitting.valid))
        hinge = jax.vmap(partial(svms.hinge_losses, negative_iou=self.svm_negative_iou))(margins, fitting, objects)
        misfit = jax.vmap(partial(svms.regression_losses, least_iou=self.regression_iou))(deltas, fitting, objects)

        tuned, fitted = (samples.valid.sum(dtype=jnp.float32) for samples in (tuning, fitting))
        return {"softmax": (entropy.sum(), tuned), "svm": (hinge.sum(), fitted), "box": (misfit.sum(), fitted)}
