"""Maximisation with a subsample."""

import numpy as np
import pytest

import atrisk as ar


@pytest.mark.parametrize("dist", ["weibull", "cox"])
def test_subsampled_search_finds_full_data_maximum(dist):
    # Most steps use a subsample, which contains few rows of the rare group.
    rng = np.random.default_rng(5)
    x = rng.normal(size=80_000)
    rare_covariate = rng.random(80_000) < 4e-4
    time = rng.weibull(1.5, 80_000) * np.exp(0.3 * x + rare_covariate)
    data = {"time": time, "event": time < 2, "x": x, "rare": rare_covariate}
    training_state = ar.fit("Surv(time, event) ~ x + rare", data, dist=dist).training_state
    expected = training_state.problem.maximise(training_state.solution.x)
    assert training_state.solution.value == pytest.approx(expected.value, abs=1e-7)
    np.testing.assert_allclose(training_state.solution.x, expected.x, atol=1e-7)
    np.testing.assert_allclose(
        training_state.solution.covariance.diagonal(), expected.covariance.diagonal(), 2e-5
    )
