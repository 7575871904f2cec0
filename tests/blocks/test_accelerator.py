"""Every building block gives on an accelerator what it gives on the CPU, gradients included."""

import jax
import pytest

from jaxdet.platforms import lowered_for
from tests.blocks.test_contract import assert_close, every_case, example, stack, with_gradients


@pytest.mark.accelerator
@every_case
def test_equals_the_cpu(case):
    assert jax.default_backend() != "cpu", "set JAX_PLATFORMS=cuda,cpu or tpu,cpu"
    function = jax.jit(jax.vmap(with_gradients(example(case)[0])))
    images = stack([example(case, seed)[1] for seed in range(2)])
    with lowered_for("cpu"):
        expected = function(jax.device_put(images, jax.devices("cpu")[0]))
    assert_close(function(images), expected)
