"""Values and gradients of the checkpointed loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from atrisk.numerics.loops import map_row_blocks, scan_with_checkpoints


def test_checkpointed_scan_returns_carry_outputs_and_gradient():
    # At x = 1, the product of 1 + x / n over n = 1, ..., 200 telescopes to 201.
    def compute_product_by_scan(x):
        return scan_with_checkpoints(
            lambda product, index: (product * (1 + x / (index + 1)), index), 1.0, 200
        )

    product, indices = compute_product_by_scan(1.0)
    assert product == pytest.approx(201)
    np.testing.assert_array_equal(indices, np.arange(200))
    expected_gradient = 201 * sum(1 / k for k in range(2, 202))
    assert jax.grad(lambda x: compute_product_by_scan(x)[0])(1.0) == pytest.approx(
        expected_gradient
    )


@pytest.mark.parametrize("row_count", [1, 4, 5, 13])
def test_row_blocks_cover_each_row_once(row_count):
    rows = jnp.arange(2.0 * row_count).reshape(row_count, 2)

    def compute_row_sums(rows):
        return map_row_blocks(lambda block: block.sum(0), rows, 4, None)

    np.testing.assert_array_equal(compute_row_sums(rows), rows.sum(1))
    gradient = jax.grad(lambda rows: compute_row_sums(rows).sum())(rows)
    np.testing.assert_array_equal(gradient, np.ones_like(rows))
