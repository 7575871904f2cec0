"""Faster R-CNN with ResNet-50 and a feature pyramid at 800 px: the COCO recipe.

    python scripts/train.py --config=configs/faster_rcnn.py --data=coco/

The recipe is 90,000 steps of 16 images. Its authors publish 36.7 AP on COCO's validation images (Detectron's model
zoo, end-to-end R-50-FPN 1x). jaxdet has not run it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import on_narrow_resnet, on_resnet18, resnet, short_run, vgg


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 800
    config.backbone_weights = "timm/resnet50.tv_in1k"
    config.model = {
        "family": "faster_rcnn",
        "backbone": resnet(50),
        "neck": {
            "kind": "fpn",
            "channels": 256,
            "min_level": 2,
            "max_level": 6,
            "p6_from": "subsampling",
            "norm": "none",
        },
        "anchor_sizes": (32.0,),
        "anchor_ratios": (0.5, 1.0, 2.0),
        "anchor_style": "paper",
        "rpn_channels": 256,
        "rpn_depth": 1,
        "rpn_samples": 256,
        "rpn_positive_iou": 0.7,
        "rpn_negative_iou": 0.3,
        "rpn_nms_iou": 0.7,
        "train_candidates": 2000,
        "train_proposals": 2000,
        "candidates": 1000,
        "proposals": 1000,
        "samples": 512,
        "positive_fraction": 0.25,
        "positive_iou": 0.5,
        "negative_iou": 0.5,
        "pooling": "align",
        "pool_size": 7,
        "canonical_size": 224.0,
        "head_convs": 0,
        "head_layers": 2,
        "head_channels": 1024,
        "head_norm": "none",
        "head_dropout": 0.0,
        "box_beta": 1.0,
        "score_threshold": 0.05,
        "nms_iou": 0.5,
        "max_detections": 100,
    }
    config.train.update(optimizer="sgd", batch_size=16, learning_rate=0.02, epochs=12.2)
    return config


def original(config: ConfigDict) -> None:
    """The paper's form: VGG-16's last map alone at 600 px, nine anchors, RoI max pooling and 300 proposals."""
    config.image_size, config.resize.max_aspect = 600, 1000 / 600
    config.backbone_weights = "timm/vgg16.tv_in1k"
    config.model.backbone = vgg(16)
    config.model.neck = None
    config.model.update(anchor_sizes=(128.0, 256.0, 512.0), rpn_channels=512, train_candidates=12_000, candidates=6000)
    config.model.update(proposals=300, samples=128, pooling="max", head_channels=4096, head_dropout=0.5, nms_iou=0.3)
    # The schedule for VOC 2007: 70,000 single images, with one drop after 50,000.
    config.train.update(batch_size=1, base_batch_size=1, learning_rate=1e-3, weight_decay=5e-4)
    config.train.update(epochs=14.0, drops=(5 / 7,), validate_on="test")


def small(config: ConfigDict) -> None:
    """ResNet-18, a narrow pyramid and fewer regions, to fine-tune on a few hundred images on a laptop."""
    on_resnet18(config)
    config.image_size = 256
    config.resize.max_canvases = 2
    config.model.neck.channels = 64
    config.model.update(anchor_sizes=(16.0,), canonical_size=112.0, rpn_channels=64, head_channels=256, samples=128)
    config.model.update(train_candidates=300, train_proposals=400, candidates=300, proposals=300)
    config.augment.update(scale=(0.8, 1.25), colour=0.2)
    short_run(config, batch_size=4, learning_rate=1e-3, epochs=8.0, backbone_rate=0.2)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    on_narrow_resnet(config)
    config.image_size = 96
    config.model.neck.update(channels=32, max_level=5)
    config.model.update(anchor_sizes=(16.0,), canonical_size=56.0, rpn_channels=32, rpn_samples=64, head_channels=128)
    config.model.update(train_candidates=64, train_proposals=64, candidates=64, proposals=64, samples=32)
    short_run(config, batch_size=8, learning_rate=3e-3, epochs=0.5, evaluations=2)


def torchvision(config: ConfigDict) -> None:
    """The model of torchvision's fasterrcnn_resnet50_fpn weights, which have a published COCO AP of 37.0."""
    config.model.backbone.norm_epsilon = 0.0
    config.model.update(anchor_style="torchvision", pooling="torchvision", box_beta=1 / 9)


def torchvision_v2(config: ConfigDict) -> None:
    """The model of torchvision's fasterrcnn_resnet50_fpn_v2 weights, which have a published COCO AP of 46.7."""
    config.model.backbone.frozen_norm = False
    config.model.neck.norm = "batch"
    config.model.update(anchor_style="torchvision", pooling="torchvision", box_beta=1 / 9)
    config.model.update(rpn_depth=2, head_convs=4, head_layers=1, head_norm="batch")


VARIANTS = {
    "original": original,
    "small": small,
    "shapes": shapes,
    "torchvision": torchvision,
    "torchvision_v2": torchvision_v2,
}
