"""The second-order expansion of an integral over intervals, against differentiating the rule."""

import jax
import numpy as np
import pytest

from atrisk import frailties
from atrisk.compilation.runtime import jit
from atrisk.frailties.sufficient_statistics import FrailtyStatistics, SegmentIndex


@pytest.mark.parametrize("family", [frailties.Gamma, frailties.LogNormal])
@pytest.mark.slow
def test_expansion_has_the_gradient_and_hessian_of_the_integral(family):
    # One cluster with an exact event, two intervals and a record without an interval. Only packed
    # records are expanded.
    def compute_derivatives(x, is_packed):
        def compute_log_integral(x):
            log_increments = jax.numpy.append(x[2:], np.inf)
            statistics = FrailtyStatistics(
                np.ones(1),
                x[1:2],
                log_increments[None] if is_packed else log_increments[:, None],
                SegmentIndex(np.zeros(3, np.int32), 1) if is_packed else SegmentIndex(),
            )
            frailty = family.from_unchecked_parameters(x[0])
            return frailty.log_marginal_likelihood(statistics, 8, 96)[0]

        value, gradient = jax.value_and_grad(compute_log_integral)(x)
        return value, gradient, jax.hessian(compute_log_integral)(x)

    kernel = jit(compute_derivatives, static_argnums=1, returns_numpy=True)
    x = np.array([0.8, 1.7, -1.0, 0.4])
    for actual, expected in zip(kernel(x, True), kernel(x, False), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12, equal_nan=False)
