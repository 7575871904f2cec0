"""DETR with ResNet-50 at 800 px: the paper's COCO recipe.

    python scripts/train.py --config=configs/detr.py --data=coco/

The recipe is 500 epochs of 64 images a step (Carion et al., "End-to-End Object Detection with Transformers", 2020).
Its authors publish 42.0 AP on COCO val2017 (their repository's model zoo). jaxdet has not run it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import on_narrow_resnet, resnet


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 800
    config.backbone_weights = "timm/resnet50.tv_in1k"
    config.resize.update(antialias=True, whole_levels=True, rounding="detr")
    config.model = {
        "family": "detr",
        "backbone": resnet(50),
        "channels": 256,
        "heads": 8,
        "hidden": 2048,
        "encoder_layers": 6,
        "decoder_layers": 6,
        "queries": 100,
        "dropout": 0.1,
        "inner_dropout": 0.1,
        "box_frame": "image",
        "l1_weight": 5.0,
        "giou_weight": 2.0,
        "no_object_weight": 0.1,
        "auxiliary_losses": True,
    }
    config.augment.update(scale=(0.6, 1.0), crop=0.6, resize_crops=True)
    config.train.update(optimizer="adamw", learning_rate=1e-4, backbone_rate=0.1, weight_decay=1e-4, clip_norm=0.1)
    config.train.update(batch_size=64, base_batch_size=64, epochs=500.0, drops=(0.8,), warmup_steps=0, evaluations=100)
    return config


def r101(config: ConfigDict) -> None:
    """With ResNet-101, which has a published COCO AP of 43.5."""
    config.model.backbone.depth = 101
    config.backbone_weights = "timm/resnet101.tv_in1k"


def dc5(config: ConfigDict) -> None:
    """With ResNet-50's last stage dilated, for twice the resolution, which has a published COCO AP of 43.3."""
    config.model.backbone.dilate_last = True


def small(config: ConfigDict) -> None:
    """Fine-tunes the published ResNet-50 model on a few hundred images."""
    _short(config)
    config.init = "facebook/detr-resnet-50"
    config.image_size = 320
    config.resize.max_canvases = 2
    config.augment.update(scale=(0.8, 1.25), crop=1.0, colour=0.2)
    config.train.update(batch_size=4, base_batch_size=4, learning_rate=1e-4, epochs=12.0, warmup_steps=20)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    _short(config)
    config.image_size = 96
    on_narrow_resnet(config, dilate_last=True)
    config.model.update(channels=64, heads=4, hidden=128, encoder_layers=1, decoder_layers=2, queries=12)
    config.augment.update(scale=(1.0, 1.0), crop=1.0)
    config.train.update(batch_size=16, base_batch_size=16, learning_rate=4e-4, backbone_rate=4.0, epochs=5.0)
    config.train.warmup_steps = 100


def _short(config: ConfigDict) -> None:
    """What short runs share."""
    config.model.update(dropout=0.0, inner_dropout=0.0)
    config.train.update(schedule="cosine", average_decay=0.98, evaluations=4, checkpoint_minutes=2.0)


VARIANTS = {"r101": r101, "dc5": dc5, "small": small, "shapes": shapes}
