"""Polynomial multiplication under JAX's transformations."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from atrisk.numerics.convolution import multiply_polynomials


@pytest.mark.parametrize(
    ("longer_length", "shorter_length", "product_length"), [(5, 3, 7), (30, 14, 20), (2, 1, 4)]
)
def test_product_matches_numpy_and_finite_differences(
    longer_length, shorter_length, product_length
):
    rng = np.random.default_rng(0)
    longer = rng.random((longer_length, 2))
    shorter = rng.random((shorter_length, 2))
    compute_product = jax.jit(lambda x, y: multiply_polynomials(x, y, product_length))
    full_product = np.convolve(longer[:, 1], shorter[:, 1])
    expected = np.r_[full_product, np.zeros(product_length)][:product_length]
    np.testing.assert_allclose(compute_product(longer, shorter)[:, 1], expected)

    batch = np.array([longer, longer, 2 * longer])
    batch_products = jax.vmap(compute_product, (0, None))(batch, shorter)
    np.testing.assert_allclose(batch_products[2, :, 1], 2 * expected)
    check_grads(compute_product, (longer, shorter), order=2)
