"""RetinaNet with ResNet-50 at 800 px: the paper's COCO recipe.

    python scripts/train.py --config=configs/retinanet.py --data=coco/

The recipe is 90,000 steps of 16 images (Lin et al., "Focal Loss for Dense Object Detection", 2017). Its authors
publish 35.7 AP on COCO's validation images (Detectron's model zoo, R-50-FPN 1x). jaxdet has not run it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import on_narrow_resnet, on_resnet18, resnet, short_run


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 800
    config.backbone_weights = "timm/resnet50.tv_in1k"
    config.model = {
        "family": "retinanet",
        "backbone": resnet(50),
        "neck": {"kind": "fpn", "channels": 256, "min_level": 3, "max_level": 7, "p6_from": "c5", "norm": "none"},
        "head_depth": 4,
        "head_norm": "none",
        "anchor_size": 4.0,
        "anchor_scales": 3,
        "anchor_ratios": (0.5, 1.0, 2.0),
        "anchor_style": "paper",
        "positive_iou": 0.5,
        "negative_iou": 0.4,
        "focal_alpha": 0.25,
        "focal_gamma": 2.0,
        "box_loss": "smooth_l1",
        "box_weight": 1.0,
        "normalise_by": "batch",
        "score_threshold": 0.05,
        "candidates": 1000,
        "nms_iou": 0.5,
        "max_detections": 100,
    }
    config.train.update(optimizer="sgd", batch_size=16, learning_rate=0.01, epochs=12.2, clip_norm=35.0)
    return config


def small(config: ConfigDict) -> None:
    """ResNet-18 and a light head, to fine-tune on a few hundred images on a laptop."""
    _light(config)
    on_resnet18(config)
    config.image_size = 256
    config.resize.max_canvases = 2
    config.model.neck.update(channels=96, max_level=6)
    # The anchors run from 20 pixels to the whole image. In a short run, the boxes are slower to learn than the classes.
    config.model.update(anchor_size=2.5, box_weight=4.0)
    config.augment.update(scale=(0.8, 1.25), colour=0.2)
    short_run(config, batch_size=4, learning_rate=2e-3, epochs=8.0, min_steps=400, backbone_rate=0.15, clip_norm=20.0)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    _light(config)
    on_narrow_resnet(config)
    config.image_size = 128
    config.model.neck.update(channels=64, max_level=5)
    config.model.update(anchor_size=2.0, box_weight=2.0)
    short_run(config, batch_size=16, learning_rate=3e-3, epochs=1.0)


def _light(config: ConfigDict) -> None:
    """What short runs on small images share."""
    config.model.update(head_depth=2, head_norm="group", box_loss="giou")
    config.model.neck.p6_from = "p5"


def torchvision(config: ConfigDict) -> None:
    """The model of torchvision's retinanet_resnet50_fpn weights, which have a published COCO AP of 36.4."""
    config.model.backbone.norm_epsilon = 0.0
    config.model.neck.p6_from = "p5"
    config.model.update(anchor_style="torchvision", box_loss="l1", normalise_by="image", max_detections=300)


def torchvision_v2(config: ConfigDict) -> None:
    """The model of torchvision's retinanet_resnet50_fpn_v2 weights, which have a published COCO AP of 41.5."""
    config.model.backbone.frozen_norm = False
    config.model.update(anchor_style="torchvision", head_norm="group", box_loss="giou")
    config.model.update(normalise_by="image", max_detections=300)


VARIANTS = {"small": small, "shapes": shapes, "torchvision": torchvision, "torchvision_v2": torchvision_v2}
