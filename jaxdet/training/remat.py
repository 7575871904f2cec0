"""Rematerialisation for any detector: its parts keep only their inputs, and run again in the backward pass."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxdet.platforms import is_cpu_target

_inside = ContextVar("inside", default=False)  # parts of a rematerialised part are left as they are


def recomputing() -> AbstractContextManager[None]:
    """While tracing, rematerialises each of a detector's own submodules, such as its neck or a head.

    Where a module has a compact method called `block`, each call of that is rematerialised instead, which saves more.
    """

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module, method = context.module, context.method_name
        whole = method == "__call__" and module.scope and len(module.path) == 1 and not hasattr(module, "block")
        if (whole or method == "block") and not _inside.get():
            return _apply(module, method, args, kwargs)
        return call(*args, **kwargs)

    return nn.intercept_methods(intercept)


def _apply(module: nn.Module, method: str, args: Any, kwargs: Any) -> Any:
    unbound, variables = module.unbind()
    leaves, structure = jax.tree.flatten((args, kwargs))

    def pure(variables: Any, arrays: dict[int, jax.Array]) -> Any:
        args, kwargs = jax.tree.unflatten(structure, [arrays.get(place, leaf) for place, leaf in enumerate(leaves)])
        token = _inside.set(True)
        try:
            return unbound.apply(variables, *args, method=method, mutable=["batch_stats"], **kwargs)
        finally:
            _inside.reset(token)

    arrays = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
    rematerialize = _recomputed if is_cpu_target() else jax.checkpoint
    outputs, changed = rematerialize(pure)(variables, arrays)
    for name, values in changed.get("batch_stats", {}).items():
        module.put_variable("batch_stats", name, values)
    # A custom gradient gives even whole numbers, such as the maps' sizes, a tangent, which `psum` cannot take.
    return jax.tree.map(lambda x: x if _is_float(x) else jax.lax.stop_gradient(x), outputs)


def _recomputed(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """As `jax.checkpoint`, which saves no memory on a CPU: XLA there recomputes every part before any is needed."""

    def backward(saved: Any, cotangents: Any) -> Any:
        variables, arrays = saved
        # Reading the incoming gradient is what makes the recomputation wait for it.
        sample = sum(leaf.ravel()[0] for leaf in jax.tree.leaves(cotangents[0]) if _is_float(leaf))
        arrays = jax.tree.map(lambda x: jnp.where(jnp.isnan(sample), jnp.nan, x) if _is_float(x) else x, arrays)
        return jax.vjp(function, variables, arrays)[1](cotangents)

    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda *inputs: (function(*inputs), inputs), backward)
    return wrapped


def _is_float(values: Any) -> bool:
    return jnp.issubdtype(values.dtype, jnp.floating)
