"""ResNet (He et al., 2016), with the bottleneck's stride on its 3x3 layer, as torchvision's and timm's weights have."""

from typing import Literal

import flax.linen as nn

from jaxdet.config.bounds import Count, NotNegative
from jaxdet.nn.activations import relu
from jaxdet.nn.blocks import NormTerms, precompute_norm_terms
from jaxdet.nn.deformable import DeformableConv, predicts_offsets
from jaxdet.nn.features import Features
from jaxdet.nn.layers import Conv
from jaxdet.nn.lowering import stored
from jaxdet.nn.norms import BatchNorm, Mode
from jaxdet.nn.pooling import max_pool

BLOCKS = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


class ResNet(nn.Module):
    """Returns the four stages' outputs, C2 to C5, at strides 4 to 32."""

    depth: Literal[10, 18, 34, 50, 101, 152] = 50
    width: Count = 64
    dilate_last: bool = False  # keeps C5 at stride 16, as in DETR-DC5
    deformable_stages: Literal[0, 1, 2, 3, 4] = 0  # the last so many have deformable 3x3 layers; DCNv2 has 3
    frozen_stages: Literal[0, 1, 2, 3, 4, 5] = 2  # counting the stem
    frozen_norm: bool = True
    norm_epsilon: NotNegative = 1e-5

    @nn.compact
    def __call__(self, x: Features, mode: Mode) -> list[Features]:
        terms = {} if mode.train and not self.frozen_norm else precompute_norm_terms(self, self.norm_epsilon)
        x = self._layer(x, mode, terms, "stem", self.width, 7, stride=2).map(relu)
        x = max_pool(x, 3, 2)
        stages = []
        for stage, blocks in enumerate(BLOCKS[self.depth]):
            for block in range(blocks):
                dilated = self.dilate_last and stage == 3
                stride = 2 if stage > 0 and block == 0 and not dilated else 1
                dilation = 2 if dilated and block > 0 else 1
                x = self.block(x, mode, terms, f"stage{stage + 1}_{block}", self.width * 2**stage, stride, dilation)
            stages.append(x)
        return stages

    @nn.compact
    def block(
        self, x: Features, mode: Mode, terms: NormTerms, name: str, width: int, stride: int, dilation: int
    ) -> Features:
        """One residual block. As a method of its own, it is what `train.remat` computes again."""
        basic, bottleneck = [(width, 3, stride), (width, 3, 1)], [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        y = x
        for number, layer in enumerate(basic if self.depth < 50 else bottleneck, 1):
            y = self._layer(y if number == 1 else y.map(relu), mode, terms, f"{name}_{number}", *layer, dilation)
        if y.values.shape != x.values.shape or stride != 1:
            x = self._layer(x, mode, terms, f"{name}_shortcut", y.values.shape[-1], 1, stride)
        return (x + y).map(relu).map(stored)

    @nn.nowrap
    def _layer(
        self,
        x: Features,
        mode: Mode,
        terms: NormTerms,
        name: str,
        channels: int,
        side: int,
        stride: int,
        dilation: int = 1,
    ) -> Features:
        deformable = side == 3 and _stage(name) > 4 - self.deformable_stages
        kind = DeformableConv if deformable else Conv
        conv = kind(channels, side, stride, dilation, use_bias=False, name=f"{name}_conv")
        if terms and not deformable:
            return conv(x, *terms[f"{name}_norm"])
        return BatchNorm(self.frozen_norm, self.norm_epsilon, name=f"{name}_norm")(conv(x), mode)

    @nn.nowrap
    def is_frozen(self, path: str) -> bool:
        """Whether training leaves the parameter at `path`, such as `stage1_0_2_conv/kernel`, as it is."""
        early = _stage(path) < self.frozen_stages and not predicts_offsets(path)
        return early or (self.frozen_norm and "_norm/" in path)


def _stage(name: str) -> int:
    return 0 if name.startswith("stem") else int(name.removeprefix("stage")[0])


PART = ResNet
