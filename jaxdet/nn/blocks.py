"""The convolution, batch norm and activation that most backbones are made of."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxdet.nn.features import Features
from jaxdet.nn.layers import Conv
from jaxdet.nn.norms import Activation, Affine, BatchNorm, Mode, apply_activation, compute_terms
from jaxdet.nn.windows import Padding, Pair
from jaxdet.platforms import is_accelerator_target

NormTerms = dict[str, jax.Array]  # by norm's name, its gain and its offset as the rows of a [2, c] array


class ConvNorm(nn.Module):
    """`Conv` with no bias, `BatchNorm`, then the `activation` if there is one."""

    channels: int
    side: int | Pair = 3
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    padding: Padding = None
    activation: Activation = None
    frozen: bool = False
    epsilon: float = 1e-5
    momentum: float = 0.9

    @nn.compact
    def __call__(self, x: Features, mode: Mode, *, affine: Affine = None) -> Features:
        geometry = self.side, self.stride, self.dilation, self.groups, self.padding
        conv = Conv(self.channels, *geometry, use_bias=False, name="conv")
        norm = BatchNorm(self.frozen, self.epsilon, self.momentum, name="norm")
        if norm.uses_batch_statistics(mode) or not is_accelerator_target():
            return norm(conv(x), mode, self.activation, affine)
        return apply_activation(conv(x, *norm.terms(self.channels, x.size, mode)), self.activation, affine)


def precompute_norm_terms(module: nn.Module, epsilon: float | int) -> NormTerms:
    """On an accelerator, the gain and the offset of each of `module`'s own batch norms, from its stored statistics.

    One kernel computes them all, where each norm would launch its own. The result is empty on other targets.
    """
    if module.is_initializing() or not is_accelerator_target():
        return {}
    params, statistics = module.variables["params"], module.variables["batch_stats"]
    norms = {name: {**params[name], **statistics[name]} for name in statistics}
    joined = jax.tree.map(lambda *vectors: jnp.concatenate(vectors), *norms.values())
    terms = jnp.stack(compute_terms(joined["scale"], joined["bias"], joined["mean"], joined["var"], epsilon))
    parts = jax.lax.split(jax.lax.optimization_barrier(terms), [len(norm["mean"]) for norm in norms.values()], axis=1)
    return dict(zip(norms, parts, strict=True))
