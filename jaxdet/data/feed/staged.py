"""A batch as it leaves the host, and its form as an element of a `tf.data.Dataset`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, UInt8, UInt32

from jaxdet.data.augment import Augmentation, augment_example
from jaxdet.data.canvases import Shape
from jaxdet.data.resize import ResizeRule
from jaxdet.structures import Batch, Objects, Proposals

_ARRAY_FIELDS = ("pixels", "staged_size", "size", "image_valid", "index", "keys")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Staged:
    """A batch as it leaves the host. An example has one tile, or four where mosaics are on."""

    pixels: "UInt8[np.ndarray, 'b tiles h w 3']"
    staged_size: "Int[np.ndarray, 'b tiles 2']"  # the part of `pixels` that is the image
    size: "Int[np.ndarray, 'b tiles 2']"  # after a plain resize
    objects: Objects  # by tile, with coordinates as shares of the image's sides and masks in 0..255
    proposals: Proposals | None  # likewise
    image_valid: "Bool[np.ndarray, 'b']"
    index: "Int[np.ndarray, 'b']"
    keys: "UInt32[np.ndarray, 'b 2 2']"

    canvas: Shape = field(metadata={"static": True})
    rule: ResizeRule = field(metadata={"static": True})
    augmentation: Augmentation = field(metadata={"static": True})
    keypoint_mirror: tuple[int, ...] = field(default=(), metadata={"static": True})

    def prepare(self) -> Batch:
        """Resizes and augments each example. Call it inside a compiled function."""
        own = jax.tree.map(jnp.asarray, self)
        keys = jax.random.wrap_key_data(own.keys, impl="threefry2x32")
        one = partial(
            augment_example,
            augmentation=self.augmentation,
            canvas=self.canvas,
            rule=self.rule,
            keypoint_mirror=self.keypoint_mirror,
        )
        images, size, objects, proposals = jax.vmap(one)(
            keys[:, 0], own.pixels, own.staged_size, own.size, own.objects, own.proposals
        )
        return Batch(images, size, own.image_valid, own.index, keys[:, 1], objects, proposals)

    def to_dict(self) -> dict[str, Any]:
        """Returns the batch as nested NumPy arrays. Fields that are None are omitted; `settings` is JSON."""
        element = {name: getattr(self, name) for name in _ARRAY_FIELDS}
        for name in ("objects", "proposals"):
            if (container := getattr(self, name)) is not None:
                element[name] = {key: column for key, column in vars(container).items() if column is not None}
        settings = _encode_settings(self.canvas, self.rule, self.augmentation, self.keypoint_mirror)
        return element | {"settings": np.array(settings, object)}

    @classmethod
    def from_dict(cls, element: Mapping[str, Any]) -> "Staged":
        """Converts an element of `create_tf_dataset(...).as_numpy_iterator()`, or the result of `to_dict`."""
        return cls(
            **{name: element[name] for name in _ARRAY_FIELDS},
            objects=Objects(**element["objects"]),
            proposals=Proposals(**element["proposals"]) if "proposals" in element else None,
            **_decode_settings(np.asarray(element["settings"]).item()),
        )


@lru_cache
def _encode_settings(canvas: Shape, rule: ResizeRule, augmentation: Augmentation, mirror: tuple[int, ...]) -> bytes:
    settings = {"canvas": canvas, "rule": asdict(rule), "augmentation": asdict(augmentation), "keypoint_mirror": mirror}
    return json.dumps(settings, default=lambda numpy_scalar: numpy_scalar.item()).encode()


@lru_cache
def _decode_settings(encoded: bytes) -> dict[str, Any]:
    settings = json.loads(encoded)
    return {
        "canvas": tuple(settings["canvas"]),
        "rule": ResizeRule(**settings["rule"]),
        "augmentation": Augmentation(**settings["augmentation"]),
        "keypoint_mirror": tuple(settings["keypoint_mirror"]),
    }
