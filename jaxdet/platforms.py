"""The lowering target: the platform whose implementation of each layer and op is traced."""

from contextlib import AbstractContextManager
from typing import Literal, get_args

import jax

from jaxdet.errors import UserError

Target = Literal["cpu", "gpu", "tpu", "portable"]
TARGETS: tuple[Target, ...] = get_args(Target)

# Unlike a ContextVar, this is part of jit's cache key, so a jitted op is traced again for another target.
_forced_target = jax.make_user_context(None)


def lowered_for(target: Target) -> AbstractContextManager[None]:
    """Selects the lowering target for the code that this thread traces inside the context.

    Every target computes the same function, and runs on any backend. Enter the context outside `jax.grad`, because
    backward rules read the target too.

    Args:
        target: `"cpu"`, `"gpu"`, `"tpu"`, or `"portable"`, which uses only the primitives that exporters support.
    """
    if target not in TARGETS:
        raise UserError(f"the lowering target must be one of {', '.join(map(repr, TARGETS))}, not {target!r}")
    return _forced_target(target)


def get_target() -> Target:
    """The target that `lowered_for` selected, or else JAX's default backend. An unknown backend gets `"portable"`."""
    target = _forced_target.value or jax.default_backend()
    return target if target in TARGETS else "portable"


def is_cpu_target() -> bool:
    """Whether the lowering target is `"cpu"`."""
    return get_target() == "cpu"


def is_accelerator_target() -> bool:
    """Whether the lowering target is `"gpu"` or `"tpu"`."""
    return get_target() in ("gpu", "tpu")


def has_cudnn_attention() -> bool:
    """Whether the target is `"gpu"` and the default device runs cuDNN's fused attention: NVIDIA Ampere or later."""
    if get_target() != "gpu" or "cuda" not in (device := jax.local_devices()[0]).client.platform_version:
        return False
    return float(device.compute_capability) >= 8
