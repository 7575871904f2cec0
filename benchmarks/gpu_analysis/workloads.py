"""A config's training step and `detect`, with synthetic batches whose objects are distributed like COCO's."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from object_counts import sample_objects

from jaxdet import detectors
from jaxdet.data.feed import Feed
from jaxdet.data.memory import table_from_examples
from jaxdet.data.proposals import ProposalRule
from jaxdet.data.resize import ResizeRule
from jaxdet.training.optimizer import Schedule
from jaxdet.training.recipe import Recipe
from jaxdet.training.state import State
from jaxdet.training.step import Share, train_step

CLASS_COUNT, OBJECT_CAPACITY = 80, 96
_IMAGE_WIDTH = 640  # before the resize, as in most of COCO
_STEPS_PER_EPOCH = 1000  # only the learning rate depends on it


@dataclass(frozen=True)
class Workload:
    """`function(weights, batch)`, for each of `batches`."""

    function: Callable
    create_weights: Callable  # from Flax variables
    module: detectors.Detector
    batches: list
    canvas: tuple[int, int]
    donate_argnums: tuple[int, ...]

    def create_arguments(self, *, initialize):
        """The argument list for each batch, with random weights if `initialize` and zeros otherwise."""
        shapes = detectors.variable_shapes(self.module)
        if initialize:
            variables = detectors.random_variables(self.module, 0, shapes)
        else:
            variables = {path: np.zeros(like.shape, like.dtype) for path, like in shapes.items()}
        weights = self.create_weights(detectors.nest(variables))
        return [(weights, batch) for batch in self.batches]


def create_workload(config, task, *, batch_size, batch_count, square, dtype=jnp.bfloat16):
    """The work of one device.

    Args:
        config: a loaded config. Of several `augment.sizes`, the largest is used.
        task: "train" is the trainer's step, from the resize and the augmentation to the update. "detect" is the
            network and the decoding.
        batch_size: images in each batch.
        batch_count: how many different batches to generate.
        square: whether the images are square, instead of filling the recipe's largest canvas.
        dtype: the type of the activations.
    """
    module = detectors.build(config, num_classes=CLASS_COUNT).clone(dtype=dtype)
    image_shape = round(_IMAGE_WIDTH / (1 if square else config.resize.max_aspect)), _IMAGE_WIDTH
    staged = [_stage_batch(config, module, seed, batch_size, image_shape, task) for seed in range(batch_count)]

    if task == "train":
        recipe = Recipe.from_config(config, steps_per_epoch=_STEPS_PER_EPOCH)

        def run_step(state, inputs):
            return train_step(module, recipe, state, *inputs)

        batches = [(Share(each, np.ones(batch_size, bool)), Schedule.from_recipe(recipe)) for each in staged]
        return Workload(
            run_step, functools.partial(State.create, module, recipe=recipe), module, batches, staged[0].canvas, (0,)
        )

    def run_detect(variables, batch):
        proposals = () if batch.proposals is None else (batch.proposals,)
        return module.apply(variables, batch.images, batch.size, *proposals, method="detect")

    batches = list(map(jax.jit(lambda each: replace(each.prepare(), key=None, objects=None)), staged))
    return Workload(run_detect, dict, module, batches, staged[0].canvas, ())


def _stage_batch(config, module, seed, batch_size, image_shape, task):
    """One batch from the trainer's own input pipeline, padded to `OBJECT_CAPACITY`."""
    rng = np.random.default_rng(seed)
    examples = []
    for boxes, labels, valid in zip(*sample_objects(seed, batch_size, *image_shape, OBJECT_CAPACITY), strict=True):
        example = {"image": rng.integers(256, size=(*image_shape, 3), dtype=np.uint8)}
        example |= {"boxes": boxes[valid], "labels": labels[valid]}
        if module.mask_side:  # each is a triangle
            example["masks"] = [[[x0, y0, x1, y0, x1, y1]] for x0, y0, x1, y1 in boxes[valid].tolist()]
        examples.append(example)
    table = table_from_examples(examples, split="train", class_names=list(map(str, range(CLASS_COUNT))))

    proposals = None
    if ProposalRule.from_config(config):
        corners = rng.uniform(size=(batch_size, config.proposals.count, 2, 2)) * image_shape[::-1]
        proposals = list(np.sort(corners, axis=2).reshape(batch_size, -1, 4))
    augment = config.augment.to_dict() if task == "train" else {}
    feed = Feed(
        table,
        ResizeRule.from_config(config).fitted_to(table.sizes, 1),
        augment=augment | {"sizes": tuple(sorted(augment.get("sizes", ()))[-1:])},
        batch_size=batch_size,
        seed=seed,
        proposals=proposals,
        proposal_count=config.proposals.count,
        **{name: getattr(module, name) for name in ("mask_side", "num_keypoints", "keypoint_mirror", "has_quads")},
    )
    [staged] = feed.batches(0, 1)

    def pad_objects(values):
        return np.pad(
            values, [(0, OBJECT_CAPACITY - size if axis == 2 else 0) for axis, size in enumerate(values.shape)]
        )

    return replace(staged, objects=jax.tree.map(pad_objects, staged.objects))
