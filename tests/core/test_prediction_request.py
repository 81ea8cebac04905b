"""Tests of prediction requests, their links and their estimates."""

import numpy as np
import pytest

from atrisk.core import links
from atrisk.core.prediction import CurveEstimates, PredictionRequest, compute_step_quantiles
from atrisk.errors import ModelError


@pytest.mark.parametrize(
    "link",
    [
        links.IDENTITY_LINK,
        links.LOG_LINK,
        links.LOGIT_LINK,
        links.LOG_LOG_LINK,
        links.COMPLEMENTARY_LOG_LOG_LINK,
    ],
)
def test_inverse_link_derivative_matches_finite_difference(link):
    x = np.linspace(-2, 2, 9)
    expected = (link.inverse(x + 1e-6) - link.inverse(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(link.inverse_derivative(x), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("kind", "times", "p", "level", "message_pattern"),
    [
        ("survival", None, None, 0.95, "takes times="),
        ("quantile", 1, None, 0.95, "takes p="),
        ("median", None, 0.5, 0.95, "takes neither times= nor p="),
        ("quantile", None, 1, 0.95, "strictly between 0 and 1, not 1"),
        ("risk", -1, None, 0.95, "times takes finite numbers"),
        ("risk", range(2_000_000), None, 0.95, "times has 2,000,000 values"),
        ("risk", 1, None, 95, "level must be a probability"),
    ],
)
def test_rejects_invalid_options(kind, times, p, level, message_pattern):
    with pytest.raises(ModelError, match=message_pattern):
        PredictionRequest.from_options(kind, times, p, level)


def test_survival_interval_is_computed_on_log_cumulative_hazard_scale():
    # log H = 0 with loadings (0.3, 0.4), so its standard error is 0.5.
    estimates = CurveEstimates(np.zeros((1, 1)), np.array([[[0.3, 0.4]]]))
    request = PredictionRequest.from_options("survival", 1, None, 0.95)
    row = request.tabulate_estimates(estimates, {}).iloc[0]
    assert row["estimate"] == pytest.approx(np.exp(-1))
    assert row["std.error"] == pytest.approx(0.5 * np.exp(-1))
    assert row["conf.low"] == pytest.approx(np.exp(-np.exp(0.5 * 1.959964)))
    assert row["conf.high"] == pytest.approx(np.exp(-np.exp(-0.5 * 1.959964)))


def test_step_quantile_is_midpoint_of_interval_at_exact_probability():
    # Survival is 0.75, 0.5 and 0.25 from times 1, 2 and 4. It equals 0.5 on [2, 4).
    log_cumhaz = np.log(-np.log([[0.75, 0.5, 0.25]]))
    estimates = CurveEstimates(log_cumhaz, np.zeros((1, 3, 1)))
    quantiles = compute_step_quantiles(
        np.array([1.0, 2.0, 4.0]), estimates, np.array([0.4, 0.5, 0.9]), 2.0
    )
    np.testing.assert_allclose(np.exp(quantiles.value), [[2, 3, np.nan]])
