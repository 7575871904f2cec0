"""SSD300 with VGG-16: the authors' COCO recipe.

    python scripts/train.py --config=configs/ssd.py --data=coco/

The recipe is 400,000 steps of 32 images, with the zoom-out and crop augmentation (Liu et al., "SSD: Single Shot
MultiBox Detector", 2016, as in their released training script). Its published score is 25.1 AP on COCO's test-dev
images (SSD300*). jaxdet has not run it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import short_run, vgg


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 300
    config.backbone_weights = "timm/vgg16.tv_in1k"
    config.resize.update(fit="stretch", max_aspect=1.0)
    config.model = {
        "family": "ssd",
        "backbone": vgg(16, atrous_fc=True, frozen_stages=0),
        "neck": {"kind": "ssd_extras", "channels": (512, 256, 256, 256), "halvings": 2, "trim": 2, "l2_scale": 20.0},
        "pixel_mean": (0.485, 0.456, 0.406),
        "pixel_deviation": (0.229, 0.224, 0.225),
        "scales": (0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05),
        "ratios": (2.0, 3.0),
        "boxes_per_cell": (4, 6, 6, 6, 4, 4),
        "strides": (8, 16, 32, 64),
        "cap_default_boxes": False,
        "positive_iou": 0.5,
        "distinct_matches": True,
        "negatives_per_positive": 3.0,
        "least_negatives": 3,
        "box_weight": 1.0,
        "score_threshold": 0.01,
        "candidates": 400,
        "nms_iou": 0.45,
        "max_detections": 200,
    }
    config.augment.update(ssd_crop=True, colour=0.4)
    config.train.update(optimizer="sgd", batch_size=32, base_batch_size=32, learning_rate=1e-3, weight_decay=5e-4)
    config.train.update(epochs=108.2, drops=(0.7, 0.9), clip_norm=35.0)
    return config


def ssd512(config: ConfigDict) -> None:
    """SSD512, with a seventh map and smaller default boxes. Its published COCO test-dev AP is 28.8."""
    config.image_size = 512
    config.model.neck.update(channels=(512, 256, 256, 256, 256), halvings=4, trim=1)
    config.model.update(scales=(0.04, 0.1, 0.26, 0.42, 0.58, 0.74, 0.9, 1.06), boxes_per_cell=(4, 6, 6, 6, 6, 4, 4))


def small(config: ConfigDict) -> None:
    """SSD300 with its first three stages frozen, to fine-tune on a few hundred images on a laptop."""
    config.model.backbone.frozen_stages = 3
    config.augment.update(ssd_crop=False, scale=(1.0, 1.3), colour=0.2)  # the crops pay only over long runs
    short_run(config, batch_size=4, learning_rate=5e-4, epochs=12.0, backbone_rate=0.1)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    config.image_size = 64
    config.backbone_weights = ""
    config.model.backbone.update(depth=11, width=8)
    config.model.neck.update(channels=(64,))
    config.model.update(scales=(0.2, 0.36, 0.6, 0.9), boxes_per_cell=(4, 4, 4), strides=(8, 16))
    config.augment.update(ssd_crop=False, colour=0.0)
    short_run(config, batch_size=16, learning_rate=2e-3, epochs=3.0, evaluations=2)


def torchvision(config: ConfigDict) -> None:
    """The model of torchvision's ssd300_vgg16 weights, which have a published COCO AP of 25.1."""
    config.backbone_weights = ""  # timm's VGG expects other pixel values than this model gives it
    config.model.backbone.frozen_stages = 1
    config.model.update(pixel_mean=(0.48235, 0.45882, 0.40784), pixel_deviation=(1 / 255,) * 3)
    config.model.update(cap_default_boxes=True, distinct_matches=False)


VARIANTS = {"ssd512": ssd512, "small": small, "shapes": shapes, "torchvision": torchvision}
