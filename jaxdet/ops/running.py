"""Results that accumulate along the rows or columns of a map, corner pooling among them."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdet.ops.arguments import building_block, check_choice
from jaxdet.platforms import is_cpu_target


def running[Tree](combine: Callable[[Tree, Tree], Tree], elements: Tree, *, axis: int, reverse: bool = False) -> Tree:
    """`lax.associative_scan`, which a CPU computes more quickly as one pass in order."""

    def in_order(elements: Any) -> Any:
        lines = jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), elements)

        def step(state: tuple[Any, Array], line: Any) -> tuple[tuple[Any, Array], Any]:
            so_far, begun = state
            so_far = jax.tree.map(partial(jnp.where, begun), combine(so_far, line), line)
            return (so_far, jnp.array(True)), so_far

        start = jax.tree.map(lambda x: x[0], lines), jnp.array(False)
        return jax.tree.map(lambda x: jnp.moveaxis(x, 0, axis), jax.lax.scan(step, start, lines, reverse=reverse)[1])

    as_a_tree = partial(jax.lax.associative_scan, combine, reverse=reverse, axis=axis)
    return in_order(elements) if is_cpu_target() else as_a_tree(elements)


@building_block
def corner_pool(
    features: Float[Array, "h w c"],
    *,
    edge: Literal["top", "left", "bottom", "right"],
    map_size: Int[Array, "2"] | None = None,
) -> Float[Array, "h w c"]:
    """Corner pooling (arXiv:1808.01244): each cell's maximum over the cells for which it could be that `edge` of a box.

    For `"top"` those are itself and all below it, and for `"left"` itself and all to its right. The gradient goes to
    the maximum, and among equals to the farthest. On a padded map, `map_size` gives the real rows and columns; the
    padding is not read, and is 0 in the result.

    >>> ops.corner_pool([[[2], [3], [1], [9]]], edge="left", map_size=[1, 3]).ravel().tolist()
    [3.0, 3.0, 1.0, 0.0]
    """
    check_choice("edge", edge, ("top", "left", "bottom", "right"))
    if features.size == 0:
        return features
    height, width, _ = features.shape
    rows, columns = (height, width) if map_size is None else map_size
    real = (jnp.arange(height) < rows)[:, None, None] & (jnp.arange(width) < columns)[:, None]
    axis, reverse = int(edge in ("left", "right")), edge in ("top", "left")
    features = jnp.where(real, features, jnp.finfo(features.dtype).min)  # finite, as an ONNX file masks by multiplying
    return jnp.where(real, running(_larger, features, axis=axis, reverse=reverse), 0)


def _larger(earlier: Array, later: Array) -> Array:
    """`maximum` would share the gradient among equals, and unevenly along a run of them."""
    return jnp.where((earlier >= later) | jnp.isnan(earlier), earlier, later)
