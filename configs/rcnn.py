"""R-CNN with VGG-16 on 224 px crops, from selective search: the paper's VOC recipe.

    python scripts/train.py --config=configs/rcnn.py --data=VOC2007/

It fine-tunes on 128 regions a step (Girshick et al., "Rich Feature Hierarchies for Accurate Object Detection and
Semantic Segmentation", 2014). With VGG-16 it has 66.0 mAP on VOC 2007's test images (Table 1 of Girshick,
"Fast R-CNN", 2015). jaxdet has not run it in full. A prediction is 2,000 passes through VGG-16: use an accelerator.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import on_narrow_resnet, on_resnet18, short_run, vgg


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 384
    config.backbone_weights = "timm/vgg16.tv_in1k"
    config.proposals.update(source="selective_search", mode="fast", count=2000)
    config.model = {
        "family": "rcnn",
        "backbone": vgg(16, frozen_stages=0),
        "level": 4,
        "head_channels": 4096,
        "head_dropout": 0.5,
        "samples": 64,
        "positive_fraction": 0.25,
        "positive_iou": 0.5,
        "least_iou": 0.0,
        "score_threshold": 0.05,
        "nms_iou": 0.3,
        "max_detections": 100,
        "svm_samples": 128,
        "svm_negative_iou": 0.3,
        "regression_iou": 0.6,
        "crop_side": 224,
        "context": 16,
    }
    config.train.update(optimizer="sgd", batch_size=2, base_batch_size=2, learning_rate=1e-3, weight_decay=5e-4)
    config.train.update(epochs=28.0, drops=(2 / 7, 4 / 7, 6 / 7), clip_norm=35.0)
    config.train.validate_on = "test"
    return config


def small(config: ConfigDict) -> None:
    """ResNet-18 on 64 px crops of 500 proposals, to fine-tune on a few hundred images on a laptop."""
    on_resnet18(config)
    config.model.head_dropout = 0.0
    config.image_size = 384
    config.resize.max_canvases = 2
    config.proposals.count = 500
    config.model.update(head_channels=512, crop_side=64, context=5, samples=16, svm_samples=32)
    short_run(config, batch_size=4, learning_rate=1e-3, epochs=12.0, backbone_rate=0.2)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    on_narrow_resnet(config)
    config.model.head_dropout = 0.0
    config.image_size = 96
    config.proposals.update(mode="single", count=32)
    config.model.update(level=3, head_channels=128, crop_side=32, context=2, samples=16, svm_samples=16)
    short_run(config, batch_size=8, learning_rate=3e-3, epochs=0.5, evaluations=2)


VARIANTS = {"small": small, "shapes": shapes}
