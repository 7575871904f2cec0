from my_package.grid import Grid

from jaxdet.config import base_config
from jaxdet.config.recipes import on_narrow_resnet, short_run


def get_config():
    config = base_config()
    config.image_size = 96
    config.model = {"family": Grid, "anchor_side": 24.0, "max_detections": 100}
    on_narrow_resnet(config)
    short_run(config, batch_size=8, learning_rate=3e-3, epochs=0.5)
    return config
