"""Accuracy of the elementary functions and their derivatives."""

import jax
import mpmath as mp
import numpy as np
import pytest

from atrisk.compilation.runtime import jit
from atrisk.numerics import special


def test_vectorised_log_and_log1p_match_numpy():
    rng = np.random.default_rng(0)
    full_range_inputs = 10 ** rng.uniform(-307, 308, 5000)
    near_one_inputs = 1 + rng.normal(0, 0.2, 5000)
    log_inputs = np.r_[full_range_inputs, near_one_inputs, 0, 1, np.inf, -1]
    log1p_inputs = np.r_[log_inputs, -(10 ** rng.uniform(-300, 0, 5000)), -2, np.nan]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(special.log)(log_inputs), np.log(log_inputs), rtol=1e-15)
        np.testing.assert_allclose(
            jax.jit(special.log1p)(log1p_inputs), np.log1p(log1p_inputs), rtol=1e-15
        )


@pytest.mark.parametrize(
    ("function", "numerator"), [(special.exprel, mp.expm1), (special.log1prel, mp.log1p)]
)
def test_quotients_have_accurate_second_derivatives_near_zero(function, numerator):
    points = np.array([0, 1e-12, -1e-5, 0.0099, 0.0101, -0.0101, -0.7, 30])
    for order in range(3):
        with mp.workdps(120):
            expected = [
                mp.diff(lambda x: numerator(x) / x, mp.mpf(point) + 1e-50, order)
                for point in points
            ]
        actual = jax.vmap(function)(points)
        np.testing.assert_allclose(actual, np.array(expected, float), rtol=1e-11)
        function = jax.grad(function)


def test_complex_quotient_is_one_at_a_subnormal_argument():
    assert jit(special.complex_log1prel)(np.array(1e-310 + 1e-312j)) == 1
