"""The tf.data pipeline: one dataset that maps step numbers to batches. Importing this module imports TensorFlow.

The sampler and the targets come from one NumPy call per step. Files are read, decoded, padded and batched by
TensorFlow's kernels, outside the GIL.
"""

import atexit
import gc
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from jaxdet.data.ahead import get_core_count, get_parallel_batch_count
from jaxdet.data.decoding import END_MARKERS
from jaxdet.data.feed.loading import BatchRequest, Loader
from jaxdet.data.feed.staged import Staged

_PREFETCH_BATCHES = 2


@contextmanager
def _silence_tensorflow_logs() -> Iterator[None]:
    """Keeps TensorFlow's remarks about oneDNN and CUDA off the terminal. JAX reads the same log level."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    level, os.environ["TF_CPP_MIN_LOG_LEVEL"] = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1"), "3"
    try:
        yield
    finally:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = level


with _silence_tensorflow_logs():
    import tensorflow as tf

    # TensorFlow would take the accelerator's memory. It refuses this if the user's own code has already started it.
    with suppress(RuntimeError):
        tf.config.set_visible_devices([], "GPU")
        tf.config.set_visible_devices([], "TPU")


def create_dataset(create_request: Callable[[int], BatchRequest], loader: Loader, start: int, stop: int) -> Any:
    """Returns a `tf.data.Dataset` of the batches of steps `start` to `stop - 1`, in the form of `Staged.to_dict`."""

    def describe_step(step: int) -> dict[str, Any]:
        staged, rows, padded_shape = create_request(int(step))
        return {
            "batch": staged.to_dict(),
            "rows": rows.ravel(),
            "sources": loader.get_sources(rows.ravel()),
            "padded_shape": np.array(padded_shape, np.int32),
        }

    template = describe_step(start)  # every step has the same dtypes and shapes

    @tf.autograph.experimental.do_not_convert
    def load_step(step: tf.Tensor) -> dict[str, Any]:
        request = _call_numpy(describe_step, step, template)
        batch, padded_shape = request["batch"], request["padded_shape"]
        sizes = tf.reshape(batch["staged_size"], [-1, 2])
        pixels = _load_images(loader, request["rows"], request["sources"], sizes, padded_shape)
        return batch | {"pixels": tf.reshape(pixels, [*batch["size"].shape[:2], padded_shape[0], padded_shape[1], 3])}

    options = tf.data.Options()
    options.autotune.enabled = False  # it would fill half of the host's memory with batches
    options.experimental_optimization.apply_default_optimizations = False  # none applies to a single map
    options.threading.private_threadpool_size = get_core_count()
    options.threading.max_intra_op_parallelism = 1
    steps = tf.data.Dataset.range(start, stop)
    batches = steps.map(load_step, num_parallel_calls=get_parallel_batch_count(), deterministic=True)
    return batches.prefetch(_PREFETCH_BATCHES).with_options(options)


def iterate_dataset(
    create_request: Callable[[int], BatchRequest], loader: Loader, start: int, stop: int
) -> Generator[Staged]:
    """Yields the elements of `create_dataset` as `Staged`, without copying them."""
    iterator = create_dataset(create_request, loader, start, stop).as_numpy_iterator()
    try:
        for step in range(start, stop):
            try:
                batch = Staged.from_dict(next(iterator))
            except tf.errors.OpError:
                # TensorFlow's errors do not name the file. Pillow either raises one that does, or decodes the file.
                # An error consumes exactly one element, so the iterator stays at the next step.
                request = create_request(step)
                batch = loader.load_batch(request)
                loader.exclude_from_tensorflow(request.rows)
            yield batch
    finally:
        del iterator  # stops its threads now, even if a traceback keeps this frame alive


def _call_numpy(function: Callable[[Any], Any], argument: tf.Tensor, template: Any) -> Any:
    """Calls `function` from the graph. Its result has the structure, dtypes and shapes of `template`."""
    arrays = tf.nest.flatten(template)
    dtypes = [tf.as_dtype(array.dtype) for array in arrays]
    tensors = tf.numpy_function(lambda value: tf.nest.flatten(function(value)), [argument], dtypes, stateful=False)
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.set_shape(array.shape)
    return tf.nest.pack_sequence_as(template, tensors)


def _load_images(
    loader: Loader, rows: tf.Tensor, sources: tf.Tensor, sizes: tf.Tensor, padded_shape: tf.Tensor
) -> tf.Tensor:
    """Returns the padded images as one matrix of scanlines. Concatenation copies by line, and `tf.pad` by byte."""
    image_count, padded_height, line_bytes = rows.shape[0], padded_shape[0], padded_shape[1] * 3

    def load_with_pillow(some_rows: tf.Tensor) -> tf.Tensor:
        images = tf.numpy_function(loader.load_images, [some_rows, padded_shape], tf.uint8, stateful=False)
        return tf.reshape(images, [-1, line_bytes])

    def pad_lines(pixels: tf.Tensor) -> tf.Tensor:
        height, width = tf.shape(pixels)[0], tf.shape(pixels)[1]
        lines, padding_bytes = tf.reshape(pixels, [height, width * 3]), line_bytes - width * 3
        return tf.cond(
            padding_bytes > 0, lambda: tf.concat([lines, tf.zeros([height, padding_bytes], tf.uint8)], 1), lambda: lines
        )

    def append_image(index: tf.Tensor, parts: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        pixels = _decode_image(sources[index], is_path=loader.has_paths)
        has_expected_size = tf.reduce_all(tf.shape(pixels)[:2] == sizes[index])  # a blank tile's is (0, 0)
        lines = tf.cond(has_expected_size, partial(pad_lines, pixels), lambda: load_with_pillow(rows[index, None]))
        padding = tf.zeros([padded_height - tf.shape(lines)[0], line_bytes], tf.uint8)
        return index + 1, parts.write(2 * index, lines).write(2 * index + 1, padding)

    def load_with_tensorflow() -> tf.Tensor:
        parts = tf.TensorArray(tf.uint8, size=2 * image_count, infer_shape=False, element_shape=[None, None])
        _, parts = tf.while_loop(
            lambda index, _: index < image_count, append_image, (0, parts), parallel_iterations=get_core_count()
        )
        return parts.concat()

    # A batch of large images, which all come from the image cache, is read into its final buffer.
    return tf.cond(tf.reduce_any(sources != b""), load_with_tensorflow, lambda: load_with_pillow(rows))


def _decode_image(source: tf.Tensor, *, is_path: bool) -> tf.Tensor:
    """Decodes a JPEG or PNG image. Returns shape [0, 0, 3] if `source` is empty or the image is truncated."""
    encoded = tf.cond(source != b"", lambda: tf.io.read_file(source), lambda: source) if is_path else source
    length = tf.strings.length(encoded)
    is_complete = tf.reduce_any(
        [
            tf.strings.substr(encoded, tf.maximum(length - len(marker), 0), len(marker)) == marker
            for marker in END_MARKERS.values()
        ]
    )
    # Despite its name `decode_jpeg` decodes PNG too. Only this DCT gives Pillow's pixels.
    return tf.cond(
        is_complete,
        lambda: tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE"),
        lambda: tf.zeros([0, 0, 3], tf.uint8),
    )


@atexit.register
def _destroy_iterators() -> None:
    """Destroys live iterators, including those that users made from a dataset, while their threads can take the GIL.

    An iterator's destructor waits for its NumPy calls, and during interpreter finalization those never return.
    """
    for iterator in [instance for instance in gc.get_objects() if tf.data.Iterator in type(instance).__mro__]:
        vars(iterator).clear()
