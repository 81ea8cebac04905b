"""The quadrature over a cluster's lognormal frailty."""

import numpy as np
import pytest
from scipy import integrate, stats

from atrisk.models.cox.frailty.lognormal_moments import compute_posterior_moments


@pytest.mark.parametrize("theta", [1e-6, 0.3, 4.0, 64.0])
def test_posterior_moments_match_fine_grid(theta):
    event_counts = np.array([0, 0, 1, 2, 2, 500.0])
    cumulative_hazards = np.array([1e-3, 5, 1e-4, 0.3, 80, 300])
    moments = compute_posterior_moments(event_counts, cumulative_hazards, theta)
    grid = np.linspace(-9, 9, 100_001) * theta**0.5
    log_integrand = event_counts[:, None] * grid - cumulative_hazards[:, None] * np.exp(grid)
    log_integrand += stats.norm.logpdf(grid, scale=theta**0.5) - moments.log_integral[:, None]
    total_probability, mean, second_moment = (
        integrate.simpson(np.exp(log_integrand + power * grid), x=grid) for power in range(3)
    )
    np.testing.assert_allclose(total_probability, 1, rtol=1e-9)
    np.testing.assert_allclose(moments.mean, mean, rtol=1e-7)
    np.testing.assert_allclose(moments.variance + moments.mean**2, second_moment, rtol=1e-6)
