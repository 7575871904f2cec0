"""What the YOLO configs share."""

from typing import Any

from ml_collections import ConfigDict

from jaxdet.config import recipes
from jaxdet.config.defaults import base_config


def yolo_config(image_size: int, model: dict[str, Any]) -> ConfigDict:
    """Darknet's recipe for COCO: images stretched to a square, and 500,000 steps of 64 images."""
    config = base_config()
    config.image_size = image_size
    config.model = model | {"score_threshold": 0.005, "candidates": 1000, "nms_iou": 0.45, "max_detections": 100}
    config.model.update(suppression="iou", diou_power=0.6)
    config.resize.update(fit="stretch", max_aspect=1.0)
    config.augment.update(scale=(1.0, 1.4), colour=0.4)
    config.train.update(optimizer="sgd", batch_size=64, base_batch_size=64, learning_rate=1e-3, weight_decay=5e-4)
    config.train.update(epochs=270.0, drops=(0.8, 0.9), warmup_steps=1000, clip_norm=100.0)
    return config


def anchors(*shapes: tuple[float, float]) -> tuple[float, ...]:
    """Widths and heights in turn, as `model.anchors` takes them."""
    return tuple(float(side) for shape in shapes for side in shape)


YOLOV3_ANCHORS = anchors((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326))


def short_run(config: ConfigDict, image_size: int, *, batch_size: int, learning_rate: float, epochs: float) -> None:
    """A few minutes on a CPU: AdamW, a weight average, light augmentation, and anchors from the data."""
    config.image_size = image_size
    config.augment.update(scale=(1.0, 1.25), colour=0.2, mosaic=0.0, sizes=())
    kept = {"momentum": 0.9, "clip_norm": config.train.clip_norm}
    recipes.short_run(config, batch_size=batch_size, learning_rate=learning_rate, epochs=epochs, **kept)
    if "cluster_anchors" in config.model:
        config.model.cluster_anchors = True


def on_resnet(config: ConfigDict, *, epochs: float) -> None:
    """A short run at 256 px on ImageNet's ResNet-18, as Darknet's own backbones cannot be downloaded by name."""
    short_run(config, 256, batch_size=8, learning_rate=1e-3, epochs=epochs)
    recipes.on_resnet18(config)
    config.train.backbone_rate = 0.2


def on_shapes(config: ConfigDict, image_size: int, *, learning_rate: float = 3e-3, epochs: float) -> None:
    """A short run from scratch on the generated shapes, which need no augmentation but flips."""
    short_run(config, image_size, batch_size=16, learning_rate=learning_rate, epochs=epochs)
    config.augment.update(scale=(1.0, 1.0), colour=0.0)
    config.train.update(evaluations=2, checkpoint_minutes=2.0)
