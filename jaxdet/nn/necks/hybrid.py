"""RT-DETR's hybrid encoder (Zhao et al., arXiv:2304.08069), with the fusion blocks that D-FINE gives it."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from jaxdet.config.bounds import Count, Natural
from jaxdet.errors import UserError
from jaxdet.nn.blocks import ConvNorm
from jaxdet.nn.features import Features
from jaxdet.nn.layers import Conv
from jaxdet.nn.norms import BatchNorm, Mode
from jaxdet.nn.pooling import upsample
from jaxdet.nn.products import matmul
from jaxdet.nn.transformer import EncoderLayer


class HybridEncoder(nn.Module):
    """Attention within C5, then convolutions down the pyramid and up again. Gives the levels `min_level` to 5."""

    channels: Count = 256
    min_level: Literal[2, 3, 4, 5] = 3
    layers: Natural = 1  # of attention
    heads: Count = 8
    hidden: Count = 1024
    fusion_width: Count = 64
    fusion_depth: Natural = 1

    @nn.compact
    def __call__(self, stages: Sequence[Features], mode: Mode) -> dict[int, Features]:
        if self.channels % 4 or self.channels % self.heads:
            raise UserError(f"model.neck.channels is {self.channels}; it must be a multiple of 4 and of its heads")
        layer = partial(ConvNorm, self.channels)
        fusion = partial(_Fusion, self.channels, self.fusion_width, self.fusion_depth)
        maps = [layer(1, name=f"input{n}")(x, mode) for n, x in enumerate(stages[self.min_level - 2 :])]
        maps[-1] = self._attend(maps[-1])
        for step, n in enumerate(reversed(range(len(maps) - 1))):
            maps[n + 1] = layer(1, name=f"lateral{step}")(maps[n + 1], mode)
            maps[n] = fusion(name=f"top_down{step}")(maps[n + 1], maps[n], mode)
        for n in range(len(maps) - 1):
            below = layer(1, name=f"mix{n}")(maps[n], mode)
            below = layer(stride=2, groups=self.channels, name=f"halve{n}")(below, mode)
            maps[n + 1] = fusion(name=f"bottom_up{n}")(below, maps[n + 1], mode)
        return dict(enumerate(maps, self.min_level))

    @nn.nowrap
    def _attend(self, x: Features) -> Features:
        batch, height, width, channels = x.values.shape
        # Unlike DETR's, these positions count cells from 0 and are not scaled to the image.
        angles = np.indices((height, width)).reshape(2, -1, 1) / 10_000 ** np.linspace(0, 1, channels // 4, False)
        waves = np.concatenate([wave(axis) for axis in angles for wave in (np.sin, np.cos)], axis=1)
        tokens, mask = x.masked().reshape(batch, -1, channels), x.mask.reshape(batch, -1)
        positions, gelu = (
            jnp.broadcast_to(waves.astype(tokens.dtype), tokens.shape),
            partial(nn.gelu, approximate=False),
        )
        for number in range(self.layers):
            layer = EncoderLayer(self.heads, self.hidden, 0.0, gelu, name=f"attention{number}")
            tokens = layer(tokens, positions, mask, None)
        return x.replace(values=tokens.reshape(x.values.shape))


class _Fusion(nn.Module):
    """GELAN's block (Wang et al., arXiv:2402.13616): half the channels pass two stages, and all results are joined."""

    channels: int
    width: int
    depth: int

    @nn.compact
    def __call__(self, other: Features, own: Features, mode: Mode) -> Features:
        layer, width = partial(ConvNorm, activation=nn.silu), self.width
        both = _Join(2 * self.channels, name="input_conv")(other, own)
        both = BatchNorm(name="input_norm")(both, mode, nn.silu)
        x, parts = both.map(lambda values: values[..., self.channels :]), [both]
        for stage in (1, 2):
            main, side = (layer(width, 1, name=f"{path}{stage}")(x, mode) for path in ("main", "side"))
            for number in range(self.depth):
                wide, point = (ConvNorm(width, k, name=f"rep{stage}_{number}_{k}")(main, mode) for k in (3, 1))
                main = (wide + point).map(nn.silu)
            x = layer(width, 3, name=f"merge{stage}")(main + side, mode)
            parts.append(x)
        return layer(self.channels, 1, name="output")(Features.concatenate(parts), mode)


class _Join(nn.Module):
    """A 1x1 convolution of two maps' channels. A coarser `other` is enlarged afterwards, for a quarter of the work."""

    channels: int

    @nn.compact
    def __call__(self, other: Features, own: Features) -> Features:
        inputs = other.values.shape[-1], own.values.shape[-1]
        kernel = self.param("kernel", Conv.kernel_init, (1, 1, sum(inputs), self.channels))
        first, second = jnp.split(jnp.asarray(kernel[0, 0], own.values.dtype), inputs[:1])
        other, own = other.map(partial(matmul, weights=first)), own.map(partial(matmul, weights=second))
        return own + (other if other.values.shape == own.values.shape else upsample(other, like=own))


PART = HybridEncoder
