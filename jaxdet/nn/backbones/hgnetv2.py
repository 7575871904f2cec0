"""PP-HGNetV2 (PaddleClas): blocks that chain narrow layers and join all their outputs. The defaults are B0."""

from typing import Any, Literal

import flax.linen as nn

from jaxdet.config.bounds import Counts
from jaxdet.errors import UserError
from jaxdet.nn.blocks import ConvNorm
from jaxdet.nn.features import Features
from jaxdet.nn.lowering import stored
from jaxdet.nn.norms import Affine, Mode
from jaxdet.nn.pooling import max_pool
from jaxdet.nn.windows import Window


class HGNetV2(nn.Module):
    """Returns the four stages' outputs, at strides 4 to 32."""

    stem: Counts = (16, 16)  # its inner and output channels
    widths: Counts = (16, 32, 64, 128)  # of the layers in each stage's blocks
    channels: Counts = (64, 256, 512, 1024)  # of each stage's output
    blocks: Counts = (1, 1, 2, 1)
    layers: Counts = (3, 3, 3, 3)  # in each block
    affine: bool = True  # a learned gain and offset after each ReLU
    frozen_stages: Literal[0, 1, 2, 3, 4, 5] = 0  # counting the stem
    frozen_norm: bool = False

    @nn.compact
    def __call__(self, x: Features, mode: Mode) -> list[Features]:
        for field, count in (("stem", 2), ("widths", 4), ("channels", 4), ("blocks", 4), ("layers", 4)):
            if len(getattr(self, field)) != count:
                raise UserError(f"model.backbone.{field} is {getattr(self, field)}; it must be {count} numbers")
        x, stages = self._stem(x, mode), []
        for stage, blocks in enumerate(self.blocks):
            if stage > 0:
                inputs, name = x.values.shape[-1], f"stage{stage + 1}_down"
                x = ConvNorm(inputs, stride=2, groups=inputs, frozen=self.frozen_norm, name=name)(x, mode)
            for block in range(blocks):
                x = self.block(x, mode, stage, block)
            stages.append(x)
        return stages

    @nn.compact
    def block(self, x: Features, mode: Mode, stage: int, number: int) -> Features:
        """One block. The last two stages' are light: each layer is a 1x1 and a depthwise 5x5."""
        name, width, channels, chain = f"stage{stage + 1}_{number}", self.widths[stage], self.channels[stage], [x]
        for layer in range(self.layers[stage]):
            if stage < 2:
                chain.append(self._layer(chain[-1], mode, f"{name}_{layer}", width, 3))
            else:
                y = ConvNorm(width, 1, frozen=self.frozen_norm, name=f"{name}_{layer}_point")(chain[-1], mode)
                chain.append(self._layer(y, mode, f"{name}_{layer}_depth", width, 5, groups=width))
        y = self._layer(Features.concatenate(chain), mode, f"{name}_squeeze", -(-channels // 2), 1)
        y = self._layer(y, mode, f"{name}_excite", channels, 1)
        return (x + y).map(stored) if number > 0 else y

    @nn.nowrap
    def _stem(self, x: Features, mode: Mode) -> Features:
        inner, outputs = self.stem
        x = self._layer(x, mode, "stem1", inner, 3, stride=2)
        y = self._layer(x, mode, "stem2a", -(-inner // 2), 2, padding=(0, 1))
        y = self._layer(y, mode, "stem2b", inner, 2, padding=(0, 1))
        # The zeros past the edge do win here, over the negative values that the affine step can give.
        padded = Features.whole(Window.of(2, padding=(0, 1)).pad(x.masked()))
        pooled = Features.from_zero_padded(max_pool(padded, 2, 1, padding=0).values, x.size)
        x = self._layer(Features.concatenate([pooled, y]), mode, "stem3", inner, 3, stride=2)
        return self._layer(x, mode, "stem4", outputs, 1)

    @nn.nowrap
    def _layer(self, x: Features, mode: Mode, name: str, channels: int, side: int, **options: Any) -> Features:
        layer = ConvNorm(channels, side, activation=nn.relu, frozen=self.frozen_norm, name=name, **options)
        return layer(x, mode, affine=_Affine(name=f"{name}_affine")() if self.affine else None)

    @nn.nowrap
    def is_frozen(self, path: str) -> bool:
        """Whether training leaves the parameter at `path`, such as `stage1_0_2/conv/kernel`, as it is."""
        stage = 0 if path.startswith("stem") else int(path.removeprefix("stage")[0])
        return stage < self.frozen_stages or (self.frozen_norm and "/norm/" in path)


class _Affine(nn.Module):
    @nn.compact
    def __call__(self) -> Affine:
        gain = self.param("gain", nn.initializers.ones_init(), (1,))
        return gain, self.param("bias", nn.initializers.zeros_init(), (1,))


PART = HGNetV2
