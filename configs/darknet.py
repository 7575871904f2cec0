"""A network written as Darknet's layers: the family of the models that `import_weights` reads from a .cfg file.

    python scripts/import_weights.py --config=yolo.cfg --weights=yolo.weights --output=models/yolo
    python scripts/train.py --init=models/yolo --data=cells/

The second command trains the imported layers by the variant `small`. The layers here are only an example, with two
scales, and have no published score.
"""

from ml_collections import ConfigDict

from jaxdet.config.yolo import on_shapes, short_run, yolo_config


def get_config() -> ConfigDict:
    return yolo_config(416, _model(416, channels=32))


def small(config: ConfigDict) -> None:
    """Fine-tunes an imported model, given with --init, on a few hundred images on a laptop."""
    short_run(config, 320, batch_size=8, learning_rate=2e-3, epochs=8.0)
    config.train.evaluations = 2


def shapes(config: ConfigDict) -> None:
    """A narrow model that learns the generated shapes from scratch; any run with no --data gets it."""
    on_shapes(config, 64, epochs=1.2)
    config.model.update(_model(64, channels=16))


def _model(size: int, channels: int) -> dict:
    def conv(factor: int, side: int = 3, stride: int = 1) -> str:
        return f"[convolutional] filters={factor * channels} size={side} stride={stride} pad=1 {hidden}"

    hidden, output = "batch_normalize=1 activation=leaky", "[convolutional] activation=linear"
    anchors = ",".join(f"{size * share:g}" for share in (0.1, 0.1, 0.2, 0.2, 0.3, 0.3, 0.5, 0.5))
    yolo = f"[yolo] anchors={anchors} num=4 scale_x_y=1.1 iou_thresh=0.3 iou_loss=ciou"
    backbone = conv(1, 3, 2), conv(2, 3, 2), conv(4, 3, 2), conv(4), "[shortcut] from=-2", conv(8, 3, 2), conv(4, 1)
    coarse = conv(8), output, f"{yolo} mask=2,3"
    fine = "[route] layers=-4", "[upsample]", "[route] layers=-1,4", conv(4), output, f"{yolo} mask=0,1"
    image = {"height": size, "width": size, "grey": False, "letterbox": False}
    return {"family": "darknet", "layers": backbone + coarse + fine, **image}


VARIANTS = {"small": small, "shapes": shapes}
