"""Tables of generalised Stirling numbers."""

import jax.numpy as jnp
import numpy as np

from atrisk.numerics import stirling
from atrisk.numerics.extended_range import ExtendedFloat


def test_reproduces_stirling_numbers_of_the_second_kind():
    row = stirling.StirlingTable(0.0, 1.0, 5).get_row(jnp.array([[5]])).to_array().ravel()
    np.testing.assert_allclose(row, [0, 1, 15, 25, 10, 1], rtol=1e-14)


def test_rows_computed_on_demand_match_precomputed_table(monkeypatch):
    def evaluate_table_methods():
        table = stirling.StirlingTable(1.0, 0.3, 20)
        weights = ExtendedFloat.exp(jnp.linspace(0, -9, 21)[:, None, None] * jnp.ones(2))
        log_x = jnp.log(jnp.array([[0.01, 70.0]]))
        return [
            table.get_row(jnp.array([[7, 20]])).to_array(),
            table.sum_weighted_rows(weights).to_array(),
            table.evaluate_row_polynomials(log_x).to_array(),
        ]

    expected = evaluate_table_methods()
    monkeypatch.setattr(stirling, "MAX_STORED_ORDER", 0)
    np.testing.assert_allclose(evaluate_table_methods(), expected, rtol=1e-12)
