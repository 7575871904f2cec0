"""CenterNet with ResNet-18 and deformable up-convolutions at 512 px: the paper's COCO recipe.

    python scripts/train.py --config=configs/centernet.py --data=coco/

The recipe is 140 epochs of Adam (Zhou et al., "Objects as Points", 2019). Its authors publish 28.1 AP on COCO's
validation images, with no test-time augmentation (their model zoo, ctdet_coco_resdcn18). jaxdet has not run it in full.
"""

from ml_collections import ConfigDict

from jaxdet.config import base_config, recipes
from jaxdet.config.points import on_resnet18_pyramid
from jaxdet.config.recipes import on_narrow_resnet, resnet, short_run


def get_config() -> ConfigDict:
    config = base_config()
    config.image_size = 512
    config.resize.update(max_aspect=1.0, max_canvases=1)
    config.backbone_weights = "timm/resnet18.tv_in1k"
    config.model = {
        "family": "centernet",
        "backbone": resnet(18, frozen_stages=0, frozen_norm=False),
        "neck": {"kind": "upconv", "widths": (256, 128, 64), "deformable": True},
        "head_channels": 64,
        "min_overlap": 0.3,
        "size_weight": 0.1,
        "offset_weight": 1.0,
        "score_threshold": 0.01,
        "max_detections": 100,
    }
    config.augment.update(scale=(0.77, 1.67), colour=0.4)  # the paper's 0.6 to 1.3 scale the window, not the image
    config.train.update(optimizer="adamw", weight_decay=0.0, epochs=140.0, drops=(90 / 140, 120 / 140))
    config.train.update(batch_size=128, base_batch_size=128, learning_rate=5e-4)
    return config


def resnet101(config: ConfigDict) -> None:
    """ResNet-101, with a published COCO AP of 34.6."""
    config.model.backbone.depth = 101
    config.backbone_weights = "timm/resnet101.tv_in1k"
    config.train.update(batch_size=96, base_batch_size=96, learning_rate=3.75e-4)


def dla34(config: ConfigDict) -> None:
    """DLA-34 with deformable up-aggregation, with a published COCO AP of 36.3, or 37.4 after 230 epochs."""
    config.model.backbone = {"kind": "dla", "width": 16, "frozen_norm": False}
    config.model.neck = {"kind": "dla_up", "deformable": True}
    config.model.head_channels = 256
    config.backbone_weights = "timm/dla34.in1k"


def hourglass(config: ConfigDict) -> None:
    """Hourglass-104 from random weights. The published COCO AP of 40.3 started from a trained ExtremeNet."""
    config.model.backbone = recipes.hourglass()
    config.model.neck = None
    config.model.head_channels = 256
    config.backbone_weights = ""
    config.train.update(batch_size=24, base_batch_size=24, learning_rate=2.5e-4, epochs=50.0, drops=(0.8,))


def small(config: ConfigDict) -> None:
    """ResNet-18 and a light pyramid, to fine-tune on a few hundred images on a laptop."""
    on_resnet18_pyramid(config)
    config.resize.max_aspect = 1333 / 800
    config.model.update(size_weight=0.5, score_threshold=0.05)
    config.train.update(epochs=10.0, min_steps=500)


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    on_narrow_resnet(config)
    config.image_size = 128
    config.model.neck.widths = (64, 32, 32)
    config.model.head_channels = 32
    config.augment.update(scale=(1.0, 1.0), colour=0.0)
    short_run(config, batch_size=8, learning_rate=4e-3, epochs=2.0, evaluations=2)


VARIANTS = {"resnet101": resnet101, "dla34": dla34, "hourglass": hourglass, "small": small, "shapes": shapes}
