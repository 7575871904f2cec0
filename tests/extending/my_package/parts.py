import flax.linen as nn

from jaxdet import ops
from jaxdet.nn import Conv, ConvNorm


class Plain(nn.Module):
    """A backbone: five layers, each of which halves the map."""

    channels: int

    @nn.compact
    def __call__(self, x, mode):
        maps = [x := ConvNorm(self.channels, stride=2, name=f"layer{n}")(x, mode).map(nn.relu) for n in range(5)]
        return maps[1:]


class OneLevel(nn.Module):
    """A neck: the map at stride 8 alone."""

    channels: int

    @nn.compact
    def __call__(self, stages, mode):
        return {3: Conv(self.channels, name="p3")(stages[1])}


def squared_giou(boxes, targets):
    """A box loss that presses harder on poor boxes."""
    return (1 - ops.aligned_giou(boxes, targets)) ** 2
