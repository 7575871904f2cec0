"""R-FCN's head (Dai et al., 2016): score maps that are each sensitive to one part of an object, and their vote."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdet import ops
from jaxdet.nn.features import Features, widened
from jaxdet.nn.layers import Conv
from jaxdet.nn.regions.boxes import RegionOutputs


class ScoreMaps(nn.Module):
    """A map for each of `bins` by `bins` parts of each class, of the background, and of the four deltas."""

    num_classes: int
    channels: int
    bins: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        x = Conv(self.channels, 1, kernel_init=nn.initializers.lecun_normal(), name="reduction")(x).map(nn.relu)
        banks = []
        for name, count in {"classes": self.num_classes, "background": 1, "deltas": 4}.items():
            init = nn.initializers.normal(0.01)
            maps = Conv(self.bins**2 * count, 1, kernel_init=init, full_precision=True, name=name)(x).values
            banks.append(maps.reshape(*maps.shape[:3], -1, count))
        # The weights have the classes last, and the pooling wants the bins last.
        return x.replace(values=jax.lax.collapse(widened(jnp.concatenate(banks, axis=-1)).swapaxes(3, 4), 3))


def vote(
    maps: Features, boxes: Float[Array, "b r 4"], valid: Bool[Array, "b r"], *, level: int, bins: int
) -> RegionOutputs:
    """Pools each bin of each region from that bin's own maps, and averages over the bins."""
    pool = partial(ops.ps_roi_align, output_size=bins, spatial_scale=2.0**-level, sampling_ratio=2)
    votes = jax.vmap(pool)(maps.values, boxes, valid=valid, map_size=maps.size).mean(axis=(2, 3))
    return RegionOutputs(votes[..., :-4], votes[..., -4:, None])
