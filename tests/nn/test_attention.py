from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import dot_product_attention

from jaxdet.nn import attention


def create_inputs(query_count, key_count, mask_rows, dtype):
    """The second image has no visible key, as a padding image has none."""
    rng = np.random.default_rng(0)
    arrays = [jnp.asarray(rng.normal(size=(2, count, 2, 8)), dtype) for count in (query_count, key_count, key_count)]
    mask = (rng.random((2, mask_rows, key_count)) < 0.6) & np.array([True, False])[:, None, None]
    mask[0, :, 0] = True
    return arrays, jnp.asarray(mask)


def assert_equals_reference(arrays, mask, tolerance):
    def compute_gradients(function, arrays):
        def compute_loss(arrays):
            result = function(*arrays).astype(jnp.float32)
            return jnp.sin(result[0]).sum(), result

        return jax.jit(jax.grad(compute_loss, has_aux=True))(arrays)

    gradients, result = compute_gradients(lambda *arrays: attention.compute_attention(*arrays, mask)[0], arrays)
    reference = partial(dot_product_attention, mask=mask[:, None])
    with jax.default_matmul_precision("highest"):
        expected_gradients, expected = compute_gradients(reference, [each.astype(jnp.float32) for each in arrays])
    assert np.isfinite(result).all()
    for actual, desired in zip([*gradients, result[0]], [*expected_gradients, expected[0]], strict=True):
        np.testing.assert_allclose(np.float32(actual), desired, atol=tolerance)


@pytest.mark.parametrize("mask_rows", [1, 5])
def test_attention_equals_the_reference(mask_rows, lowering_target):
    assert_equals_reference(*create_inputs(5, 7, mask_rows, jnp.float32), 1e-5)


def test_fused_attention_gets_even_lengths_and_no_empty_row(monkeypatch):
    calls = []

    def replace_cudnn(queries, keys, values, mask, implementation):
        calls.append((implementation, mask.shape))
        return jnp.where(mask.any(axis=-1).all(), dot_product_attention(queries, keys, values, mask=mask), jnp.nan)

    monkeypatch.setattr(attention, "has_cudnn_attention", lambda: True)
    monkeypatch.setattr(jax.nn, "dot_product_attention", replace_cudnn)
    assert_equals_reference(*create_inputs(5, 7, 1, jnp.bfloat16), 0.05)
    assert calls == [("cudnn", (2, 1, 6, 8))]


@pytest.mark.accelerator
@pytest.mark.parametrize(("query_count", "key_count", "mask_rows"), [(100, 391, 1), (37, 37, 37)])
def test_attention_on_the_accelerator_equals_the_reference(query_count, key_count, mask_rows):
    assert_equals_reference(*create_inputs(query_count, key_count, mask_rows, jnp.bfloat16), 0.08)


def test_dropout_on_the_weights_has_the_gradient_of_autodiff():
    arrays, _ = create_inputs(5, 7, 1, jnp.float32)
    factors = jnp.float32(np.random.default_rng(1).random((2, 2, 5, 7)) < 0.7) / 0.7

    def compute_reference(queries, keys, values):
        weights = jax.nn.softmax(jnp.einsum("bnhd,bmhd->bhnm", queries, keys) / np.sqrt(8))
        return jnp.einsum("bhnm,bmhd->bnhd", weights * factors, values)

    def compute_gradients(function):
        return jax.jit(jax.value_and_grad(lambda arrays: jnp.sin(function(*arrays)).sum()))(arrays)

    actual = compute_gradients(lambda *arrays: attention.compute_attention(*arrays, None, factors)[0])
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-4), actual, compute_gradients(compute_reference))
