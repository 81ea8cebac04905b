"""Gaussian random effects in a regression, against integrals on a uniform grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import atrisk as ar
from tests.support.grid_likelihood import (
    GRID_LOG_WEIGHTS,
    QUADRATURE_GRID,
    assert_is_maximum,
    compute_row_logliks,
    integrate_clusters,
)
from tests.support.random_effect_data import simulate_random_effect_data

RANDOM_INTERCEPT_FORMULA = "Surv(time, event) ~ x + (1 | id)"


def test_random_intercept_recovers_true_parameters():
    data = simulate_random_effect_data(14, 300, intercept_sd=0.7)
    fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, scale="ph")
    estimation_errors = fit.estimates - [0.0, 0.5, 1.3, 0.7**2]
    assert (np.abs(estimation_errors) < 3 * np.sqrt(np.diag(fit.covariance))).all()


@pytest.mark.slow
def test_weibull_effects_on_log_time_equal_lognormal_frailty():
    data = simulate_random_effect_data(2, max_entry_time=0.2)
    frailty_fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, frailty="lognormal", entry="entry")
    gaussian_fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, entry="entry")
    shape = frailty_fit.estimates["shape"]
    assert gaussian_fit.loglik == pytest.approx(frailty_fit.loglik, abs=1e-7)
    assert gaussian_fit.theta * shape**2 == pytest.approx(frailty_fit.theta, rel=1e-5)
    np.testing.assert_allclose(gaussian_fit.se, frailty_fit.se, 1e-5)
    assert (
        gaussian_fit.entrants().loc["entrants", "mean"] > 0.02
    )  # truncation selects longer survival
    for quantity in ("survival", "hazard"):
        actual, expected = (
            fit.predict({"x": 1}, quantity, times=[0.5, 3], given=0.2)
            for fit in (gaussian_fit, frailty_fit)
        )
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-5)


@pytest.mark.slow
def test_correlated_slopes_match_grid_integral():
    data = simulate_random_effect_data(3, 40, 8, slope_scale=0.6)
    data = data.assign(x=data["x"] + 1)
    fit = ar.fit("Surv(time, event) ~ x + (1 + x | id)", data, scale="ph")
    nodes = np.array(np.meshgrid(QUADRATURE_GRID[::2], QUADRATURE_GRID[::2])).reshape(2, -1)
    log_prior = stats.norm.logpdf(nodes).sum(0)

    def iterate_log_integrands(
        intercept, beta, shape, intercept_variance, covariance, slope_variance
    ):
        covariance_matrix = [[intercept_variance, covariance], [covariance, slope_variance]]
        node_effects = np.linalg.cholesky(covariance_matrix) @ nodes
        random_intercept, random_slope = node_effects[..., None]
        for _, rows in data.groupby("id"):
            eta = intercept + random_intercept + (beta + random_slope) * rows["x"].to_numpy()
            yield compute_row_logliks(rows, eta, shape).sum(1) + log_prior, node_effects

    def compute_loglik(*parameters):
        return sum(
            logsumexp(cluster_log_integrand, b=0.04)
            for cluster_log_integrand, _ in iterate_log_integrands(*parameters)
        )

    assert_is_maximum(fit, compute_loglik)
    log_integrand, node_effects = next(iterate_log_integrands(*fit.estimates))
    posterior = np.exp(log_integrand - logsumexp(log_integrand))
    mean = node_effects @ posterior
    standard_deviation = (node_effects**2 @ posterior - mean**2) ** 0.5
    effects = fit.effects().xs(data["id"].min())
    assert list(effects.index) == ["Intercept", "x"]
    np.testing.assert_allclose(effects.iloc[:, :2].T, [mean, standard_deviation], 1e-4)
    dependence_table = fit.dependence
    assert (
        (dependence_table["theta_low"] < dependence_table["theta"])
        & (dependence_table["theta"] < dependence_table["theta_high"])
    ).all()
    assert "cov[id: Intercept, x]" in fit.summary()


def test_nested_levels_with_left_truncation_match_grid_integral():
    data = simulate_random_effect_data(4, 80, 3, centre_sd=0.8, max_entry_time=0.03)
    formula = "Surv(time, event) ~ x + (1 | centre/id)"
    fit = ar.fit(formula, data.assign(id=data["id"] % 4), scale="ph", entry="entry")
    grid = QUADRATURE_GRID[::2]
    log_weights = GRID_LOG_WEIGHTS[::2] + np.log(2)

    def compute_loglik(intercept, beta, shape, outer_variance, inner_variance):
        total_random_effect = (outer_variance**0.5 * grid[:, None] + inner_variance**0.5 * grid)[
            ..., None
        ]
        loglik = 0.0
        for record_type, sign in [("exact", 1), ("entry", -1)]:
            for _, centre in data.groupby("centre"):
                log_terms = log_weights.copy()
                for _, rows in centre.groupby("id"):
                    eta = intercept + beta * rows["x"].to_numpy() + total_random_effect
                    group_logliks = compute_row_logliks(rows, eta, shape, record_type).sum(2)
                    log_terms += logsumexp(group_logliks + log_weights, 1)
                loglik += sign * logsumexp(log_terms)
        return loglik

    assert_is_maximum(fit, compute_loglik)
    assert list(fit.theta.index) == ["centre", "id"]
    assert len(fit.effects()) == data["centre"].nunique() + data["id"].nunique()


@pytest.mark.slow
def test_effect_on_shape_matches_grid_integral():
    data = simulate_random_effect_data(5, 40, 10, intercept_sd=0.0)
    data["time"] **= np.exp(np.random.default_rng(0).normal(0, 0.4, 40))[data["id"]]
    fit = ar.fit(RANDOM_INTERCEPT_FORMULA, data, scale="ph", effects_on="shape")

    def compute_loglik(intercept, beta, shape, theta):
        shapes = shape * np.exp(theta**0.5 * QUADRATURE_GRID[:, None])
        row_logliks = compute_row_logliks(data, intercept + beta * data["x"].to_numpy(), shapes)
        return integrate_clusters(data, row_logliks).sum()

    assert_is_maximum(fit, compute_loglik)


def test_large_effects_in_interval_censored_pairs_match_grid_integral():
    # On log time, the effects vary far more than the times within a cluster.
    data = simulate_random_effect_data(13, 150, 2, intercept_sd=3.0, max_entry_time=0.01)
    fit = ar.fit("Interval(lower, upper) ~ x + (1 | id)", data, entry="entry")
    grid = np.linspace(-8, 8, 801)

    def compute_loglik(intercept, beta, shape, theta):
        eta = -shape * (intercept + beta * data["x"].to_numpy() + theta**0.5 * grid[:, None])
        log_numerators, log_denominators = (
            integrate_clusters(
                data, compute_row_logliks(data, eta, shape, record_type), -(grid**2) / 2
            )
            for record_type in ("interval", "entry")
        )
        return (log_numerators - log_denominators).sum()

    assert fit.theta * fit.estimates["shape"] ** 2 > 5
    assert_is_maximum(fit, compute_loglik)
