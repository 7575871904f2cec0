"""DETR's transformer: positions are added to the queries and keys of every attention, and norms follow each sum."""

import zlib
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdet.nn.attention import compute_attention
from jaxdet.nn.dropout import Keys, dropout
from jaxdet.nn.features import Features, widened
from jaxdet.nn.layers import Dense, Initializer

Tokens = Float[Array, "b n c"]


def sine_positions(x: Features) -> Float[Array, "b h w c"]:
    """Sines and cosines of each cell's row, then of its column, counted from 1 and scaled to 2π over the image."""
    (batch, height, width, channels), extent = x.values.shape, jnp.maximum(x.size, 1)
    periods = 10_000 ** (jnp.arange(channels // 4) / (channels // 4))

    def waves(axis: int, cells: int) -> Float[Array, "b cells half"]:
        angles = (2 * jnp.pi * jnp.arange(1, cells + 1) / extent[:, axis, None])[..., None] / periods
        return jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(batch, cells, -1)

    both = jnp.broadcast_arrays(waves(0, height)[:, :, None], waves(1, width)[:, None])
    return jnp.concatenate(both, axis=-1).astype(x.values.dtype)


class Attention(nn.Module):
    """Multi-head attention. Also returns the weights, averaged over the heads."""

    heads: int
    dropout: float | int = 0.0  # of the weights

    @nn.compact
    def __call__(
        self,
        queries: Tokens,
        keys: Float[Array, "b m c"],
        values: Float[Array, "b m c"],
        mask: Bool[Array, "b m"] | Bool[Array, "b n m"] | None,
        random_keys: Keys = None,
    ) -> tuple[Tokens, Float[Array, "b n m"]]:
        batch, count, channels = queries.shape

        def project_heads(tokens: Array, name: str) -> Float[Array, "b _ heads depth"]:
            return Dense(channels, name=name)(tokens).reshape(batch, -1, self.heads, channels // self.heads)

        visible = None if mask is None else mask.reshape(batch, -1, mask.shape[-1])
        factors = None
        if self.dropout and random_keys is not None:
            ones = jnp.ones((batch, self.heads, count, keys.shape[1]), values.dtype)
            factors = dropout(ones, random_keys, rate=self.dropout, place=_hash_path(self, "weights"))
        mixed, weights = compute_attention(
            project_heads(queries, "query"),
            project_heads(keys, "key"),
            project_heads(values, "value"),
            visible,
            factors,
        )
        return Dense(channels, name="output")(mixed.reshape(batch, count, channels)), widened(weights).mean(axis=1)


def _hash_path(module: nn.Module, name: str) -> int:
    """A number that gives each dropout in a network its own random draws."""
    return zlib.crc32("/".join([*module.path, name]).encode())


class Perceptron(nn.Module):
    """Dense layers of the given widths, with ReLUs between them."""

    widths: tuple[int, ...]
    last_init: Initializer = nn.initializers.zeros_init()

    @nn.compact
    def __call__(self, x: Float[Array, "*rows c"]) -> Float[Array, "*rows k"]:
        for number, width in enumerate(self.widths[:-1]):
            x = nn.relu(Dense(width, name=f"layer{number}")(x))
        return Dense(self.widths[-1], self.last_init, name=f"layer{len(self.widths) - 1}")(x)


class Layer(nn.Module):
    """The steps that encoder and decoder layers are made of."""

    heads: int
    hidden: int
    dropout: float
    activation: Callable[[Array], Array] = nn.relu
    inner_dropout: float | int = 0.0  # of the attention weights and the feed-forward hidden layer

    @nn.nowrap
    def _add(self, x: Tokens, update: Tokens, name: str, keys: Keys) -> Tokens:
        update = dropout(update, keys, rate=self.dropout, place=_hash_path(self, name))
        return nn.LayerNorm(1e-5, x.dtype, name=f"{name}_norm")(x + update)

    @nn.nowrap
    def _attend_to_self(self, x: Tokens, positions: Tokens, mask: Bool[Array, "b ..."] | None, keys: Keys) -> Tokens:
        update, _ = Attention(self.heads, self.inner_dropout, name="self")(x + positions, x + positions, x, mask, keys)
        return self._add(x, update, "self", keys)

    @nn.nowrap
    def _feed_forward(self, x: Tokens, keys: Keys) -> Tokens:
        hidden = self.activation(Dense(self.hidden, name="expand")(x))
        hidden = dropout(hidden, keys, rate=self.inner_dropout, place=_hash_path(self, "expand"))
        return self._add(x, Dense(x.shape[-1], name="contract")(hidden), "final", keys)


class EncoderLayer(Layer):
    """The image's cells attend to each other."""

    @nn.compact
    def __call__(self, x: Tokens, positions: Tokens, mask: Bool[Array, "b n"], keys: Keys) -> Tokens:
        return self._feed_forward(self._attend_to_self(x, positions, mask, keys), keys)


class DecoderLayer(Layer):
    """The queries attend to each other, then to the image. Also returns where in the image each one looked."""

    @nn.compact
    def __call__(
        self,
        x: Tokens,
        positions: Tokens,
        image: Float[Array, "b m c"],
        image_positions: Float[Array, "b m c"],
        mask: Bool[Array, "b m"],
        keys: Keys,
    ) -> tuple[Tokens, Float[Array, "b n m"]]:
        x = self._attend_to_self(x, positions, None, keys)
        attention = Attention(self.heads, self.inner_dropout, name="cross")
        update, weights = attention(x + positions, image + image_positions, image, mask, keys)
        return self._feed_forward(self._add(x, update, "cross", keys), keys), weights
