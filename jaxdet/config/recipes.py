"""What the built-in configs share: their backbones' settings, and how their short runs train."""

from typing import Any

from ml_collections import ConfigDict


def resnet(depth: int, **changes: Any) -> dict[str, Any]:
    """A `model.backbone` for ImageNet weights. Its stem, its first stage and its batch norm do not train."""
    network = {"kind": "resnet", "depth": depth, "width": 64, "dilate_last": False, "norm_epsilon": 1e-5}
    return network | {"deformable_stages": 0, "frozen_stages": 2, "frozen_norm": True} | changes


def vgg(depth: int, **changes: Any) -> dict[str, Any]:
    """A `model.backbone` for ImageNet weights. Its first two stages do not train."""
    network = {"kind": "vgg", "depth": depth, "width": 64, "batch_norm": False, "atrous_fc": False}
    return network | {"fc_stride": 1, "frozen_stages": 2} | changes


def hourglass(**changes: Any) -> dict[str, Any]:
    """A `model.backbone` that trains from random weights: Hourglass-104, unless `changes` say otherwise."""
    levels = {"widths": (256, 256, 384, 384, 384, 512), "blocks": (2, 2, 2, 2, 2, 4)}
    return {"kind": "hourglass", "stacks": 2, **levels, "unit": "residual", "stride": 4} | changes


def efficientnet(number: int, *, tensorflow: bool = False, **changes: Any) -> dict[str, Any]:
    """A `model.backbone` for timm's `efficientnet_b0` to `_b7`, or with `tensorflow` for their `tf_` forms."""
    widths, depths = (1.0, 1.0, 1.1, 1.2, 1.4, 1.6, 1.8, 2.0), (1.0, 1.1, 1.2, 1.4, 1.8, 2.2, 2.6, 3.1)
    network = {"kind": "efficientnet", "width": widths[number], "depth": depths[number], "norm_momentum": 0.9}
    form = {"padding": "tensorflow" if tensorflow else "pytorch", "norm_epsilon": 1e-3 if tensorflow else 1e-5}
    return network | form | {"frozen_stages": 0, "frozen_norm": False} | changes


def on_resnet18(config: ConfigDict, **changes: Any) -> None:
    """Replaces the backbone with ImageNet's ResNet-18, which a laptop can fine-tune."""
    config.model.backbone = resnet(18, **changes)
    config.backbone_weights = "timm/resnet18.tv_in1k"


def on_narrow_resnet(config: ConfigDict, **changes: Any) -> None:
    """Replaces the backbone with a small one that trains from random weights."""
    config.model.backbone = resnet(10, width=16, frozen_stages=0, frozen_norm=False) | changes
    config.backbone_weights = ""


def short_run(config: ConfigDict, *, batch_size: int, learning_rate: float, epochs: float, **train: Any) -> None:
    """A few minutes on small images: AdamW on a cosine schedule, and a weight average. `train` sets other fields."""
    config.resize.antialias = True
    config.train.update(batch_size=batch_size, base_batch_size=batch_size, learning_rate=learning_rate, epochs=epochs)
    config.train.update(optimizer="adamw", weight_decay=0.05, schedule="cosine", warmup_steps=50, clip_norm=10.0)
    config.train.update(average_decay=0.98, evaluations=4, checkpoint_minutes=2.0, validate_on="val")
    config.train.update(**train)
