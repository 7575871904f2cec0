"""Appearance vectors for DeepSORT, from an ImageNet backbone."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real, UInt8

from jaxdet.detectors import flatten, mismatches, nest
from jaxdet.errors import UserError
from jaxdet.nn import Features, Mode
from jaxdet.nn.backbones.resnet import BLOCKS, ResNet
from jaxdet.ops import clip_boxes, roi_align
from jaxdet.weights.hub import hub_file
from jaxdet.weights.resnet import torch_layer
from jaxdet.weights.torch_files import from_torch, read_state_dict, torch_names

DEFAULT_WEIGHTS = "timm/resnet18.tv_in1k"
_CROP, _STRIPES, _STAGE = (128, 64), 4, 2
_BATCH = 4  # boxes to a call, so that one compilation serves any number


class BackboneFeatures:
    """A ResNet's third stage over each box, averaged in four stripes from top to bottom.

    `weights` is a Hugging Face id, or a `.safetensors` or `.pth` file, with timm's and torchvision's layer names. The
    last stage is left out: it tells kinds of things apart, and not one of a kind from another.
    """

    def __init__(self, weights: str = DEFAULT_WEIGHTS) -> None:
        local = Path(weights).suffix in (".safetensors", ".pth")
        state = read_state_dict(Path(weights) if local else hub_file(weights, "model.safetensors"))
        self._backbone = _resnet_of(state)
        blank = np.zeros((1, *_CROP, 3), np.float32)
        shapes = flatten(jax.eval_shape(lambda: self._backbone.init(jax.random.key(0), _as_input(blank), Mode())))
        names = torch_names(shapes, torch_layer)
        arrays = {name: from_torch(state[name]) for name in names.values() if name in state}
        if faults := mismatches({names[path]: shape for path, shape in shapes.items()}, arrays):
            raise UserError(f"{weights} is not a ResNet such as {DEFAULT_WEIGHTS}: {faults}")
        self._variables = jax.device_put(nest({path: arrays[name] for path, name in names.items()}))

    def __call__(self, pixels: UInt8[np.ndarray, "h w 3"], boxes: Real[np.ndarray, "n 4"]) -> Float[np.ndarray, "n d"]:
        """A vector for each box."""
        padded = np.zeros((max(-(-len(boxes) // _BATCH), 1), _BATCH, 4), np.float32)
        padded.reshape(-1, 4)[: len(boxes)] = boxes
        image = jax.device_put(pixels)
        vectors = [_describe(self._backbone, self._variables, _crops(image, some)) for some in padded]
        return np.concatenate(jax.device_get(vectors))[: len(boxes)]


def _resnet_of(state: dict[str, np.ndarray]) -> ResNet:
    blocks = len({name.split(".")[1] for name in state if name.startswith("layer3.")})
    bottleneck = "layer1.0.conv3.weight" in state
    depths = [depth for depth in BLOCKS if BLOCKS[depth][2] == blocks and (depth >= 50) == bottleneck]
    return ResNet(*depths[:1], *np.shape(state.get("bn1.weight", 0)))  # type: ignore[arg-type]


def _as_input(crops: Any) -> Features:
    return Features.from_images(jnp.asarray(crops), jnp.tile(jnp.array(_CROP), (len(crops), 1)), dtype=jnp.float32)


@jax.jit
def _crops(image: UInt8[Array, "h w 3"], boxes: Float[Array, "n 4"]) -> Float[Array, "n rows columns 3"]:
    boxes = clip_boxes(boxes, jnp.array(image.shape[:2]))
    return roi_align(image.astype("float32"), boxes, output_size=_CROP, spatial_scale=1, sampling_ratio=2, aligned=True)


@functools.partial(jax.jit, static_argnums=0)
def _describe(backbone: ResNet, variables: Any, crops: Float[Array, "n rows columns 3"]) -> Float[Array, "n d"]:
    stages: Any = backbone.apply(variables, _as_input(crops), Mode())
    maps = stages[_STAGE].values
    return maps.reshape(len(crops), _STRIPES, -1, maps.shape[-1]).mean(axis=2).reshape(len(crops), -1)
