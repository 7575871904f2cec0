"""jaxdet's work on a case, through the trainer's step and the predictor that the commands use."""

import itertools
from dataclasses import replace

import numpy as np

from comparison.cases import CLASSES, RATE, Job, detected, family_of, trained


def imported(name, fields, folder):
    """The config `name` with the weights that torchvision saved. Its peer does not clip gradients."""
    from jaxdet.config import load_config
    from jaxdet.weights.importing import import_weights

    config = load_config(name, fields | {"train.clip_norm": None})
    return config, import_weights(config, folder / "weights.safetensors")


def untrained(name, fields, folder, classes=CLASSES):
    """The config `name` with random weights, for a family that has no peer."""
    from jaxdet import detectors
    from jaxdet.config import load_config
    from jaxdet.inference import Model
    from jaxdet.weights.initial import initial_variables

    config = load_config(name, fields | {"backbone_weights": ""})
    module = detectors.build(config, num_classes=classes)
    return config, Model(module, initial_variables(module, config, class_names=()), resize=None, class_names=())


def jobs(case):
    from jaxdet.cli.process import tune_process

    tune_process()
    from jaxdet.data.resize import ResizeRule
    from jaxdet.training.devices import activation_dtype

    short, long = sorted((case.height, case.width))
    fields = {"image_size": short, "resize.max_aspect": long / short}
    fields |= {"train.learning_rate": RATE, "train.average_decay": None}
    config, model = family_of(case.family).ours(fields, case.folder)
    model = replace(
        model,
        module=model.module.clone(dtype=activation_dtype(case.precision)),
        resize=ResizeRule.from_config(config),
        # The peers keep detections of the outputs that COCO does not name.
        class_names=tuple(map(str, range(model.module.num_classes))),
        slots=None,
    )
    return _training(case, config, model) if case.train else _predicting(case, model)


def _predicting(case, model):
    from jaxdet.inference import Predictor

    predictor, decoded = Predictor(model), case.decoded()

    def pasted(all_found):
        """Masks become pixels only when they are asked for."""
        return [(found, found.masks is not None and np.asarray(found.masks)) for found in all_found]

    def describe(outputs):
        first, _ = outputs[0]
        return detected(first.boxes, first.scores)

    return {
        "photo": Job(lambda: pasted([predictor(case.photo, threshold=0)]), describe),
        "batch": Job(lambda: pasted(predictor.stream(decoded, threshold=0, batch_size=case.batch)), describe),
    }


def _create_batch(module, images, boxes, labels, valid):
    import jax

    from jaxdet import Batch, Objects

    # Where the peer's first output is the background, jaxdet has one class fewer.
    objects = Objects(boxes, (labels - CLASSES) % module.num_classes, valid, np.zeros_like(valid))
    if module.has_quads:
        objects = replace(objects, quads=boxes[..., [[0, 1], [2, 1], [2, 3], [0, 3]]])
    if points := module.num_keypoints:  # each is at its box's center
        centers = np.dstack([(boxes[..., :2] + boxes[..., 2:]) / 2, valid])
        objects = replace(objects, keypoints=centers[:, :, None].repeat(points, 2))
    if side := module.mask_side:  # each fills its box
        objects = replace(objects, masks=np.ones((*labels.shape, side, side), np.float32), has_mask=valid)
    count = len(images)
    sizes, keys = np.tile(images.shape[1:3], (count, 1)), jax.random.split(jax.random.key(0), count)
    return Batch(images, sizes, np.ones(count, bool), np.arange(count), keys, objects)


def _training(case, config, model):
    import jax

    from jaxdet.training.devices import AXIS, MappedStep
    from jaxdet.training.recipe import Recipe
    from jaxdet.training.state import State

    batches = itertools.cycle([_create_batch(model.module, *arrays) for arrays in case.create_batches()])
    module, recipe = model.module.clone(axis_name=AXIS), Recipe.from_config(config, steps_per_epoch=1000)
    step = MappedStep(module, recipe)
    state, metrics = step.place(State.create(module, model.variables, recipe)), {}

    def train():
        nonlocal state, metrics
        state, metrics = step(state, next(batches))

    def wait():
        jax.block_until_ready(state)
        assert metrics["finite"], "a step that is not finite skips the update"

    def describe(_):
        return trained(metrics["loss"], metrics["gradient_norm"], sum(each.size for each in state.params.values()))

    return {"train": Job(train, describe, wait)}


def product(side, device, precision):
    """A product of two square matrices."""
    import jax

    matrix, multiply = jax.numpy.ones((side, side), precision), jax.jit(jax.numpy.matmul)
    return lambda: multiply(matrix, matrix).block_until_ready()
