"""FCOS with ResNet-50 at 800 px: the paper's COCO recipe.

    python scripts/train.py --config=configs/fcos.py --data=coco/

The recipe is 90,000 steps of 16 images (Tian et al., "FCOS: A Simple and Strong Anchor-free Object Detector", 2020).
Its authors publish 38.7 AP on COCO's validation images (their repository, FCOS_imprv_R_50_FPN_1x). jaxdet has not run
it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import on_narrow_resnet, on_resnet18, resnet, short_run


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 800
    config.backbone_weights = "timm/resnet50.tv_in1k"
    config.model = {
        "family": "fcos",
        "backbone": resnet(50),
        "neck": {"kind": "fpn", "channels": 256, "min_level": 3, "max_level": 7, "p6_from": "p5", "norm": "none"},
        "head_depth": 4,
        "level_scales": True,
        "cell_style": "paper",
        "centre_radius": 1.5,
        "reach": 8.0,
        "focal_alpha": 0.25,
        "focal_gamma": 2.0,
        "box_loss": "giou",
        "box_weight": 1.0,
        "weigh_by_centreness": True,
        "score_threshold": 0.05,
        "candidates": 1000,
        "nms_iou": 0.6,
        "max_detections": 100,
    }
    config.train.update(optimizer="sgd", batch_size=16, learning_rate=0.01, epochs=12.2, clip_norm=35.0)
    return config


def small(config: ConfigDict) -> None:
    """ResNet-18 and a light head, to fine-tune on a few hundred images on a laptop."""
    on_resnet18(config)
    config.image_size = 256
    config.resize.max_canvases = 2
    config.model.neck.update(channels=128, max_level=5)
    config.model.update(head_depth=2, box_weight=2.0)
    config.augment.update(scale=(0.8, 1.25), colour=0.2)
    short_run(config, batch_size=4, learning_rate=1e-3, epochs=8.0, min_steps=400, backbone_rate=0.2)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    on_narrow_resnet(config)
    config.image_size = 96
    config.model.neck.update(channels=64, max_level=5)
    config.model.update(head_depth=2, box_weight=2.0)
    short_run(config, batch_size=8, learning_rate=3e-3, epochs=0.5, evaluations=2)


def torchvision(config: ConfigDict) -> None:
    """The model of torchvision's fcos_resnet50_fpn weights, which have a published COCO AP of 39.2."""
    config.model.update(level_scales=False, cell_style="torchvision", weigh_by_centreness=False, score_threshold=0.2)


VARIANTS = {"small": small, "shapes": shapes, "torchvision": torchvision}
