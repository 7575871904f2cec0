"""One augmented example. Resize, zoom, crop, flips and mosaic are together one resampling of each image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key, Real, UInt8

from jaxdet.config.flip_pairs import FlipPairs, find_undeclared_pairs, get_flipped_labels, parse_flip_pairs
from jaxdet.data.augment.patches import holds_centres, sample_patch
from jaxdet.data.augment.placement import Placement, move_objects, move_proposals, window
from jaxdet.data.augment.squares import sample_square
from jaxdet.data.canvases import Shape
from jaxdet.data.resize import ResizeRule
from jaxdet.errors import UserError
from jaxdet.ops.colour import jitter_colour
from jaxdet.ops.resample import resample
from jaxdet.structures import Objects, Proposals

MEAN_COLOUR = np.array([123, 117, 104], np.float32)  # ImageNet's

_BEFORE_CENTRE = np.array([(True, True), (True, False), (False, True), (False, False)])  # each mosaic tile, in y and x


@dataclass(frozen=True)
class Augmentation:
    """The fields of `config.augment`. These defaults change nothing."""

    flip: float = 0.0
    vertical_flip: float = 0.0
    scale: tuple[float, float] = (1.0, 1.0)
    crop: float = 1.0
    colour: float = 0.0
    mosaic: float = 0.0
    ssd_crop: bool = False
    square: int = 0
    anchor_sampling: float = 0.0
    windows: float = 0.0
    sizes: tuple[int, ...] = ()
    resize_crops: bool = False
    flip_pairs: FlipPairs = ()
    flipped_labels: tuple[int, ...] = ()  # not a setting: each label after a flip, from `bind_classes`

    def __post_init__(self) -> None:
        for field in ("flip", "vertical_flip", "crop", "colour", "mosaic", "anchor_sampling", "windows"):
            if not 0 <= getattr(self, field) <= 1:
                raise UserError(f"config.augment.{field} is {getattr(self, field)}; it must be from 0 to 1")
        if np.shape(self.scale) != (2,) or not 0 < self.scale[0] <= self.scale[1] < math.inf:
            raise UserError(f"config.augment.scale is {self.scale}; it must be a least and a most, such as (0.5, 1.5)")
        if np.ndim(self.sizes) != 1 or not all(size >= 1 and size % 1 == 0 for size in self.sizes):
            raise UserError(f"config.augment.sizes is {self.sizes}; it must be image sizes, such as (320, 352, 384)")
        if self.square < 0 or (self.square and self.ssd_crop):
            raise UserError(f"config.augment.square is {self.square}; it must be 0, or a side with ssd_crop off")
        if self.anchor_sampling + self.windows > 1:
            raise UserError("config.augment.anchor_sampling and windows are chances that must add up to at most 1")
        object.__setattr__(self, "scale", tuple(self.scale))
        object.__setattr__(self, "sizes", tuple(map(int, self.sizes)))
        object.__setattr__(self, "flip_pairs", parse_flip_pairs(self.flip_pairs))
        object.__setattr__(self, "flipped_labels", tuple(self.flipped_labels))

    def bind_classes(self, class_names: Sequence[str]) -> "Augmentation":
        """Resolves `flip_pairs` to labels. Flips are disabled if `class_names` suggest a pair that it omits."""
        flipped_labels = get_flipped_labels(class_names, self.flip_pairs)
        if find_undeclared_pairs(class_names, self.flip_pairs):
            return replace(self, flip=0.0, vertical_flip=0.0)
        return replace(self, flipped_labels=flipped_labels)


def augment_example(
    key: Key[Array, ""],
    pixels: UInt8[Array, "tiles h w 3"],
    staged_size: Int[Array, "tiles 2"],
    size: Int[Array, "tiles 2"],
    objects: Objects,
    proposals: Proposals | None,
    *,
    augmentation: Augmentation,
    canvas: Shape,
    rule: ResizeRule,
    keypoint_mirror: tuple[int, ...] = (),
) -> tuple[Float[Array, "rows columns 3"], Int[Array, "2"], Objects, Proposals | None]:
    """One example on its canvas: the image, its size there, its objects and its proposals.

    Tile 0 is the example, and any others its mosaic partners, with size 0 where absent. `size` is each tile's after a
    plain resize. `objects` and `proposals` are by tile, with coordinates as shares of the tile's sides.
    """
    stretch, frame, patches = rule.fit == "stretch", size[0], None
    if augmentation.ssd_crop or augmentation.square:
        key, *keys = jax.random.split(key, len(pixels) + 1)
        if side := augmentation.square:
            by_anchor, windows = augmentation.anchor_sampling, augmentation.windows
            sample = partial(sample_square, side=side, anchor_sampling=by_anchor, windows=windows)
            patches = jax.vmap(sample)(jnp.stack(keys), size, objects)
            stretch, frame, size = True, side * (frame > 0), side * (size > 0)
        else:
            patches = jax.vmap(sample_patch)(jnp.stack(keys), staged_size, objects)
        kept = holds_centres(patches[:, None], objects.boxes) | objects.ignore
        if augmentation.square:
            objects = replace(objects, ignore=objects.ignore | ~kept)
        else:
            objects = replace(objects, valid=objects.valid & kept)
        if not stretch:  # the patch keeps its shape, and is as large as fits in the image's place
            shares = (patches[:, 2:] - patches[:, :2])[:, ::-1]
            size = size * shares / shares.max(1, keepdims=True)

    # One draw, because each call to `jax.random` adds to the time spent compiling.
    draws = jax.random.uniform(key, (len(pixels) + 1, 7))
    placement, new_size = _place(size, frame, draws[1:], draws[0, :2], augmentation, stretch)
    if patches is not None:
        placement = placement.around(patches)

    image = jnp.zeros((*canvas, 3))
    if stretch or augmentation.ssd_crop:
        image = jnp.where(window(jnp.zeros(2), new_size, canvas), MEAN_COLOUR, image)
    for tile, (start, end, corner, extent) in enumerate(zip(*placement, strict=True)):
        step = staged_size[tile] / extent
        view = resample(
            pixels[tile],
            staged_size[tile],
            -corner * step,
            step,
            shape=canvas,
            antialias=rule.antialias,
            whole_levels=rule.whole_levels,
        )
        if augmentation.colour:
            view = jitter_colour(view, augmentation.colour * (2 * draws[0, 2:6] - 1))
        image = jnp.where(window(start, end, canvas), view, image)
    if augmentation.flipped_labels:  # two flips are a rotation, which mirrors nothing
        is_mirrored = placement.extent.prod(-1, keepdims=True) < 0
        flipped_labels = jnp.asarray(augmentation.flipped_labels, objects.labels.dtype)[objects.labels]
        objects = replace(objects, labels=jnp.where(is_mirrored, flipped_labels, objects.labels))
    proposals = proposals and move_proposals(proposals, placement)
    return image, new_size.astype(jnp.int32), move_objects(objects, placement, patches, keypoint_mirror), proposals


def _place(
    size: Real[Array, "tiles 2"],
    frame: Int[Array, "2"],
    draws: Float[Array, "tiles 7"],
    centre_draw: Float[Array, "2"],
    augmentation: Augmentation,
    stretch: bool,
) -> tuple[Placement, Float[Array, "2"]]:
    zoom_draw, crop_draw, shift_draw, flip_draw = jnp.split(draws, [1, 3, 5], axis=1)
    (least, most), share = augmentation.scale, 1 - (1 - augmentation.crop) * crop_draw
    zoomed = jnp.maximum(jnp.round(size * (least + (most - least) * zoom_draw)), 1)
    # Stretching enlarges a crop to the size that the whole image would have had.
    if stretch:
        kept, zoomed = zoomed, jnp.round(zoomed / share)
    else:
        enlarged = jnp.round(zoomed / share.max(axis=1, keepdims=True)) if augmentation.resize_crops else zoomed
        kept, zoomed = jnp.minimum(jnp.ceil(enlarged * share), zoomed), enlarged

    # A mosaic's tiles meet at a centre. A lone image is the first tile, with the centre at its far corner.
    tiled, far_corner = (size[1:] > 0).any(), jnp.minimum(kept[0], frame)
    if stretch:  # an image that is too small for the frame lies anywhere in it
        far_corner = jnp.minimum(far_corner + jnp.floor(centre_draw * (frame - far_corner + 1)), frame)
    centre = jnp.where(tiled, jnp.ceil(frame * (0.25 + 0.5 * centre_draw)), far_corner)
    new_size = jnp.where(tiled | stretch, frame, centre)
    before = _BEFORE_CENTRE[: len(size)]
    shown = jnp.minimum(kept, jnp.where(before, centre, new_size - centre)) * (size > 0)
    start = jnp.where(before, centre - shown, centre)

    corner = start - jnp.minimum(jnp.floor(shift_draw * (zoomed - shown + 1)), zoomed - shown)
    mirrored = flip_draw < np.array([augmentation.vertical_flip, augmentation.flip])
    return Placement(start, start + shown, corner + mirrored * zoomed, jnp.where(mirrored, -zoomed, zoomed)), new_size
