"""EAST with rotated boxes on ResNet-50, at 720 px: the paper's ICDAR 2015 recipe.

    python scripts/train.py --config=configs/east.py --data=icdar2015/

The recipe is Adam on 24 crops of 512 px, with the rate divided by ten every 27,300 steps (Zhou et al., "EAST: An
Efficient and Accurate Scene Text Detector", 2017). The paper publishes F 0.782 on ICDAR 2015's test images, with a
doubled PVANet as the backbone. jaxdet has not run it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config
from jaxdet.config.recipes import on_narrow_resnet, on_resnet18, resnet, short_run


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 720
    config.resize.max_aspect = 16 / 9
    config.generated = "text"
    config.backbone_weights = "timm/resnet50.tv_in1k"
    config.model = {
        "family": "east",
        "backbone": resnet(50, frozen_stages=0, frozen_norm=False),
        "neck": {"kind": "merging", "channels": 32},
        "shrink": 0.3,
        "entropy_weight": 1.0,
        "dice_weight": 0.0,
        "geometry_weight": 1.0,
        "angle_weight": 10.0,
        "cell_threshold": 0.8,
        "candidates": 2000,
        "nms_iou": 0.2,
        "max_detections": 100,
    }
    config.augment.update(flip=0.0, square=512, windows=1.0)
    config.train.update(optimizer="adamw", weight_decay=0.0, batch_size=24, base_batch_size=24, learning_rate=1e-3)
    config.train.update(epochs=1966.0, drops=(1 / 3, 2 / 3), metric="F")  # 81,900 steps on ICDAR's 1,000 images
    config.train.validate_on = "test"
    return config


def small(config: ConfigDict) -> None:
    """ResNet-18 on small crops at the photos' own scale, to fine-tune on a few hundred images on a laptop."""
    on_resnet18(config)
    config.resize.max_canvases = 2
    config.model.update(dice_weight=1.0, angle_weight=20.0, cell_threshold=0.5)
    config.augment.update(square=224, scale=(0.8, 1.25), colour=0.2)
    short_run(config, batch_size=4, learning_rate=2e-3, epochs=40.0, min_steps=2000, backbone_rate=0.1, evaluations=2)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated text from scratch; any run with no --data gets it."""
    on_narrow_resnet(config)
    config.image_size = 128
    config.model.neck.channels = 16
    config.model.update(dice_weight=1.0, angle_weight=20.0, cell_threshold=0.5)
    config.augment.update(square=0, windows=0.0)
    short_run(config, batch_size=8, learning_rate=5e-3, epochs=0.5, evaluations=2)


VARIANTS = {"small": small, "shapes": shapes}
