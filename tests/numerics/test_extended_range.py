"""Sums of extended-range numbers."""

import math

import jax
import jax.numpy as jnp
import pytest

from atrisk.numerics.extended_range import ExtendedFloat


def test_sum_exceeds_float64_range():
    terms = ExtendedFloat.exp(jnp.array([5000.0, 5000.0 + math.log(3), -5000.0]))
    assert terms.sum().log() == pytest.approx(5000 + math.log(4), rel=1e-15)


def test_zero_term_keeps_its_derivative_and_does_not_underflow_other_terms():
    def compute_log_sum(x, scale):  # log(x e^scale + e^-1000)
        return ExtendedFloat(jnp.stack([x, 1.0]), jnp.array([scale, -1000.0])).sum().log()

    assert compute_log_sum(0.0, 1000.0) == -1000
    assert jax.grad(compute_log_sum)(0.0, -997.0) == pytest.approx(math.exp(3))
