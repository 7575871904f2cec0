"""Ahead-of-time compilation for an H100, with XLA's GPU compiler and no GPU."""

import functools
import importlib.util
import mmap
from pathlib import Path

import jax
from jax.experimental import topologies

DEVICE_NAME = "NVIDIA H100 80GB HBM3"
# Autotuning and the size query of CUB's sort both run on a device.
_COMPILER_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_cub_radix_sort": False}


@functools.cache
def create_compile_only_device():
    """An H100 that accepts compilation but not execution. Its description comes from inside JAX's CUDA plugin."""
    try:
        directory = Path(importlib.util.find_spec("jax_plugins.xla_cuda13").origin).parent
    except (AttributeError, ModuleNotFoundError):
        raise SystemExit('The GPU compiler is missing. Run `pip install "jax[cuda13]"`; it needs no GPU.') from None
    with open(directory / "xla_cuda_plugin.so", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        last_field = f'device_description_str: "{DEVICE_NAME}"'.encode()
        if (offset := data.find(last_field)) < 0:
            raise SystemExit(f"{file.name} has no description of an {DEVICE_NAME}; install another version of JAX.")
        description = data[data.rfind(b"gpu_device_info", 0, offset) : offset] + last_field
    return topologies.get_topology_desc(platform="cuda", target_config=description.decode(), topology="1x1x1").devices[
        0
    ]


def compile_for_gpu(function, arguments, donate_argnums=()):
    """Compiles `function` for the shapes and types of `arguments`."""
    sharding = jax.NamedSharding(jax.sharding.Mesh([create_compile_only_device()], "device"), jax.P())
    abstract = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), arguments)
    return jax.jit(function, donate_argnums=donate_argnums).lower(*abstract).compile(_COMPILER_OPTIONS)


def get_memory_bytes(compiled):
    """The arguments, the results that do not reuse a donated argument, and the scratch space."""
    memory = compiled.memory_analysis()
    new_output_bytes = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return memory.argument_size_in_bytes + new_output_bytes + memory.temp_size_in_bytes
