"""The device's side of prediction: resize, then detect, over the local devices."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, UInt8

from jaxdet.data.resize import ResizeRule, pad_images, resize
from jaxdet.detectors import Detector
from jaxdet.heap import settled
from jaxdet.structures import Detections, Proposals

Shape = tuple[int, int]
_EACH, _ALL = PartitionSpec("devices"), PartitionSpec()
_SMALL_IMAGE_SIDE = 640


class HostImage(NamedTuple):
    """An image that is ready to be batched."""

    original: UInt8[np.ndarray, "h w 3"]
    pixels: UInt8[np.ndarray, "rows columns 3"]  # `original` itself, unless the host had to shrink it
    staging_shape: Shape
    size: Shape  # on its canvas
    canvas: Shape
    proposals: Float[np.ndarray, "p 4"] | None  # on its canvas, padded with empty boxes

    @property
    def batch_key(self) -> tuple[Shape, bool, int]:
        """Images with equal keys may share a batch, which is padded to the largest of their staging shapes.

        The second item decides which axis `resample` scales first, and so its rounding. The third keeps large images
        from adding padding to small ones.
        """
        size_class = ((max(self.staging_shape) - 1) // _SMALL_IMAGE_SIDE).bit_length()
        return self.canvas, self.staging_shape[0] <= self.canvas[0], size_class


class DeviceBatch(NamedTuple):
    """Staged images, sharded over `mesh`."""

    mesh: Mesh
    canvas: Shape
    pixels: UInt8[Array, "b rows columns 3"]
    staged_sizes: Int[Array, "b 2"]
    sizes: Int[Array, "b 2"]
    proposals: Proposals | None


class CompiledModel:
    """Resizing compiles apart from the network, so that a new size of photo does not compile the network again."""

    def __init__(self, module: Detector, variables: Mapping[str, Any], rule: ResizeRule) -> None:
        self._rule, self._variables = rule, variables
        self._placed: dict[Mesh, Any] = {}
        self._network = cache(partial(_network, module))

    def with_variables(self, variables: Mapping[str, Any]) -> Self:
        """The same compiled functions with other weights."""
        other = copy.copy(self)
        other._variables, other._placed = variables, {}
        return other

    def transfer_batch(self, images: Sequence[HostImage], batch_size: int) -> DeviceBatch:
        """Pads up to `batch_size` images of one `batch_key` into a batch, and starts copying it to the devices."""
        mesh = _create_mesh(min(batch_size, jax.local_device_count()))
        row_count = -(-batch_size // mesh.size) * mesh.size
        height, width = map(max, zip(*(image.staging_shape for image in images), strict=True))
        pixels = pad_images([image.pixels for image in images], (height, width), row_count)
        staged_sizes, sizes = np.ones((2, row_count, 2), np.int32)
        staged_sizes[: len(images)] = [image.pixels.shape[:2] for image in images]
        sizes[: len(images)] = [image.size for image in images]
        proposals = None
        if given := [image.proposals for image in images if image.proposals is not None]:
            boxes = np.pad(np.stack(given), [(0, row_count - len(images)), (0, 0), (0, 0)])
            proposals = Proposals(boxes, (boxes[..., 2:] > boxes[..., :2]).all(-1))  # type: ignore[arg-type]
        arrays = jax.device_put((pixels, staged_sizes, sizes, proposals), NamedSharding(mesh, _EACH))
        return DeviceBatch(mesh, images[0].canvas, *arrays)

    def detect(self, batch: DeviceBatch, room: int = 1) -> Detections:
        """Starts detection. Rows of the result past the last image are padding.

        `room` multiplies the detector's capacity for candidates.
        """
        mesh, images = batch.mesh, batch.pixels
        if mesh not in self._placed:
            self._placed[mesh] = jax.device_put(self._variables, NamedSharding(mesh, _ALL))
        if self._rule.fit != "shrink":  # or else they are on their canvas already
            resizer = _resizer(batch.canvas, self._rule.antialias, self._rule.whole_levels, mesh)
            images = resizer(images, batch.staged_sizes, batch.sizes)
        inputs = (images, batch.sizes) if batch.proposals is None else (images, batch.sizes, batch.proposals)
        return self._network(room, mesh)(self._placed[mesh], settled(inputs))


@cache
def _create_mesh(device_count: int) -> Mesh:
    return Mesh(np.array(jax.local_devices()[:device_count]), "devices")


def _network(module: Detector, room: int, mesh: Mesh) -> Callable:
    return _mapped(partial(_detect, module if room == 1 else module.with_room(room)), (_ALL, _EACH), mesh)


def _detect(module: Detector, variables: Mapping[str, Any], inputs: tuple[Any, ...]) -> Any:
    return module.apply(variables, *inputs, method="detect")


@cache
def _resizer(canvas: Shape, antialias: bool, whole_levels: bool, mesh: Mesh) -> Callable:
    one = partial(resize, canvas=canvas, antialias=antialias, whole_levels=whole_levels)
    return _mapped(jax.vmap(one), (_EACH,) * 3, mesh)


def _mapped(function: Callable, specs: tuple[PartitionSpec, ...], mesh: Mesh) -> Callable:
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=_EACH, check_vma=False))
