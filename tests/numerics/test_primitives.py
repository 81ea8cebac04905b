"""Custom derivative rules inside JAX loops."""

import jax
import numpy as np
import pytest

from atrisk.numerics import special
from atrisk.numerics.extended_range import ExtendedFloat


@pytest.mark.parametrize(
    ("function", "x", "expected_hessian"),
    [
        # The sum of f(k x)^2 over k = 3 and 7 has second derivative 2 sum of k^2 (f'^2 + f f'').
        (special.log, 1.0, 2 * (2 - np.log(21))),
        (special.exprel, 0.0, 116 * (1 / 4 + 1 / 3)),
        (special.log1prel, 0.0, 116 * (1 / 4 + 2 / 3)),
        (lambda x: ExtendedFloat.exp(x).to_array(), 0.0, 116 * 2),
    ],
)
def test_second_derivative_is_correct_inside_scan(function, x, expected_hessian):
    def compute_sum_of_squares(x):
        values = jax.lax.map(jax.checkpoint(lambda k: function(k * x)), np.array([3.0, 7.0]))
        return values @ values

    assert jax.hessian(compute_sum_of_squares)(x) == pytest.approx(expected_hessian, rel=1e-12)
