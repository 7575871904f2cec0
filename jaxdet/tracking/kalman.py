"""Constant-velocity Kalman filters for boxes.

Their noise is diagonal, so each of a box's four coordinates is a filter of its own, with a position and a rate. That
gives the result of the usual 8x8 matrices with no product or inverse.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdet.ops import convert_boxes

SIZES = (False, False, True, True)  # which coordinates are not the centre
_TINY = 1e-6


class Estimate(NamedTuple):
    """What is believed of some boxes' coordinates. Each field is `[boxes, 4]`, and rates are per frame."""

    position: Array
    rate: Array
    variance: Array
    covariance: Array  # of the position and its rate
    rate_variance: Array


class Noise(NamedTuple):
    """Variances, which broadcast against an estimate's fields."""

    measurement: Array | float
    first_position: Array | float
    first_rate: Array | float
    position_drift: Array | float  # added in each frame
    rate_drift: Array | float


@dataclass(frozen=True)
class BoxFilter:
    """The filter's steps. Its own coordinates and noise leave a box where it was last seen."""

    def coordinates(self, boxes: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
        """What is filtered: the centre, and two positive numbers for the size."""
        return convert_boxes(boxes, source="xyxy", target="cxcywh")

    def boxes(self, coordinates: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
        """The inverse of `coordinates`."""
        return convert_boxes(coordinates, source="cxcywh", target="xyxy")

    def noise(self, coordinates: Float[Array, "n 4"]) -> Noise:
        """The variances for boxes at these coordinates."""
        return Noise(0.0, 0.0, 0.0, 1.0, 0.0)

    def start(self, measured: Float[Array, "n 4"]) -> Estimate:
        """Boxes seen once, which are taken to be at rest."""
        noise, zero = self.noise(measured), jnp.zeros_like(measured)
        return Estimate(measured, zero, zero + noise.first_position, zero, zero + noise.first_rate)

    def predict(self, old: Estimate) -> Estimate:
        """One frame later. A box stops shrinking before it would vanish."""
        noise = self.noise(old.position)
        rate = jnp.where(jnp.array(SIZES) & (old.position + old.rate <= 0), 0, old.rate)
        variance = old.variance + 2 * old.covariance + old.rate_variance + noise.position_drift
        covariance = old.covariance + old.rate_variance
        return Estimate(old.position + rate, rate, variance, covariance, old.rate_variance + noise.rate_drift)

    def correct(self, old: Estimate, measured: Float[Array, "n 4"]) -> Estimate:
        """After a measurement of each box."""
        spread, error = self._spread(old), measured - old.position
        gain, rate_gain = old.variance / spread, old.covariance / spread
        kept = self.noise(old.position).measurement / spread  # 1 - gain, without the cancellation
        return Estimate(
            old.position + gain * error,
            old.rate + rate_gain * error,
            kept * old.variance,
            kept * old.covariance,
            old.rate_variance - rate_gain * old.covariance,
        )

    def squared_distance(self, estimate: Estimate, measured: Float[Array, "k 4"]) -> Float[Array, "k n"]:
        """The squared Mahalanobis distance of each measurement from each estimate."""
        return ((measured[:, None] - estimate.position) ** 2 / self._spread(estimate)).sum(axis=-1)

    def _spread(self, estimate: Estimate) -> Array:
        return jnp.maximum(estimate.variance + self.noise(estimate.position).measurement, _TINY**2)


@dataclass(frozen=True)
class AreaFilter(BoxFilter):
    """SORT's: centre, area and aspect ratio, with fixed variances. The aspect ratio has no rate."""

    def coordinates(self, boxes: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
        x, y, width, height = super().coordinates(boxes).T
        return jnp.stack([x, y, width * height, width / jnp.maximum(height, _TINY)], axis=-1)

    def boxes(self, coordinates: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
        x, y, area, aspect = coordinates.T
        width = jnp.sqrt(area * aspect)
        return super().boxes(jnp.stack([x, y, width, area / jnp.maximum(width, _TINY)], axis=-1))

    def noise(self, coordinates: Float[Array, "n 4"]) -> Noise:
        first_rate, rate_drift = jnp.array([1e4, 1e4, 1e4, 0]), jnp.array([1e-2, 1e-2, 1e-4, 0])
        return Noise(jnp.array([1.0, 1, 10, 10]), 10.0, first_rate, 1.0, rate_drift)


@dataclass(frozen=True)
class SizeFilter(BoxFilter):
    """Centre, width and height, with deviations that are shares of the box's size, stated for 30 frames a second."""

    frame_rate: float = 30.0
    measurement: float = 0.05
    position_drift: float = 0.025
    rate_drift: float = 0.002
    first_rate: float = 0.0625

    def scale(self, coordinates: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
        """The length that each coordinate's deviations are shares of."""
        return jnp.tile(coordinates[:, 2:], 2)

    def noise(self, coordinates: Float[Array, "n 4"]) -> Noise:
        # Drift is a random walk, so its variance grows with the frame's length; so does the unit of the rates.
        unit, length = self.scale(coordinates) ** 2, 30 / self.frame_rate
        return Noise(
            self.measurement**2 * unit,
            (2 * self.measurement) ** 2 * unit,
            self.first_rate**2 * length**2 * unit,
            self.position_drift**2 * length * unit,
            self.rate_drift**2 * length**3 * unit,
        )


@dataclass(frozen=True)
class AspectFilter(SizeFilter):
    """DeepSORT's: centre, aspect ratio and height."""

    def coordinates(self, boxes: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
        x, y, width, height = super().coordinates(boxes).T
        return jnp.stack([x, y, width / jnp.maximum(height, _TINY), height], axis=-1)

    def boxes(self, coordinates: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
        x, y, aspect, height = coordinates.T
        return super().boxes(jnp.stack([x, y, aspect * height, height], axis=-1))

    def scale(self, coordinates: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
        # A walker's stride changes the aspect ratio far more than the height.
        aspect, height = coordinates.T[2:]
        return jnp.stack([height, height, 3 * aspect, height], axis=-1)
