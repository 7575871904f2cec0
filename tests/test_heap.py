import json
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import json, resource
import jax, jax.numpy as jnp, numpy as np
from jaxdet import heap
from jaxdet.nn.lowering import stored

heap.keep_freed_memory()

@jax.jit
def step(weights, x):
    layers = [jnp.tile(x, (50, 1))]
    for each in weights[:6]:
        layers.append(stored(jnp.tanh(layers[-1] @ each)))
    y = layers.pop()
    for each in weights[:6]:
        y = (y * layers.pop()) @ each
    return [each + 1e-9 * y.sum() for each in weights]

weights, x, pages = [jnp.eye(8)] * 100, np.ones((10_000, 8), np.float32), []
scratch = step.lower(weights, x).compile().memory_analysis().temp_size_in_bytes
for _ in range(30):
    weights = jax.block_until_ready(step(weights, heap.settled(x)))
    pages.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
print(json.dumps([scratch, (pages[-1] - pages[1]) * resource.getpagesize()]))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc's allocator")
def test_later_calls_touch_no_new_copy_of_the_scratch_space(monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    scratch, touched = json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT]))
    assert scratch > 64 * 2**20  # more than any thread's own heap takes
    assert touched < scratch / 2
