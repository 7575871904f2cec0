"""Synthetic objects whose counts and sizes are distributed roughly like COCO's. Only NumPy is needed.

The cost of matching follows the most crowded image of a batch, and the cost of pooling follows the box sizes, so a
benchmark with a fixed number of equal boxes is misleading. Both distributions interpolate the quantiles below.
"""

import numpy as np

# Quantile -> objects in an image. The mean is about 7.3.
COUNT_QUANTILES = {0: 0, 0.01: 0.5, 0.12: 1.5, 0.3: 2.5, 0.5: 4.2, 0.75: 9.2, 0.9: 16, 0.99: 32, 0.999: 52, 1: 93}
# Quantile -> square root of a box's area, as a fraction of the square root of the image's area.
SCALE_QUANTILES = {0: 0.004, 0.1: 0.025, 0.25: 0.05, 0.5: 0.11, 0.75: 0.25, 0.9: 0.5, 1: 1.0}
LOG_ASPECT_RATIO_STD = 0.7


def sample_objects(seed, batch_size, height, width, capacity=96, class_count=80):
    """Samples the objects of a batch of images.

    Args:
        seed: Anything that `np.random.default_rng` accepts.
        batch_size: The number of images, B.
        height: The height of each image, in pixels.
        width: The width of each image, in pixels.
        capacity: The number of rows for each image, N. Larger object counts are clipped to it.
        class_count: Labels are uniform in `0..class_count - 1`.

    Returns:
        `boxes` as float32 `[B, N, 4]` corners inside the image, `labels` as int32 `[B, N]`, and `valid` as bool
        `[B, N]`. The valid rows come first, and the padding rows are zero.
    """
    rng, shape = np.random.default_rng(seed), (batch_size, capacity)
    valid = np.arange(capacity) < np.rint(_sample_from_quantiles(rng, COUNT_QUANTILES, (batch_size, 1)))

    scales = _sample_from_quantiles(rng, SCALE_QUANTILES, (*shape, 1)) * np.sqrt(height * width)
    aspect_factors = np.exp(rng.normal(0, LOG_ASPECT_RATIO_STD, (*shape, 1)) * [0.5, -0.5])
    image_size = np.array([width, height])
    box_sizes = np.clip(scales * aspect_factors, 1, image_size)
    top_left = rng.uniform(size=(*shape, 2)) * (image_size - box_sizes)
    boxes = np.concatenate([top_left, top_left + box_sizes], axis=-1) * valid[..., None]

    labels = rng.integers(class_count, size=shape) * valid
    return boxes.astype(np.float32), labels.astype(np.int32), valid


def _sample_from_quantiles(rng, quantiles, shape):
    return np.interp(rng.uniform(size=shape), list(quantiles), list(quantiles.values()))
