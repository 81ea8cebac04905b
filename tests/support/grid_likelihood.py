"""Reference likelihoods of Weibull models with Gaussian effects, integrated on a uniform grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

QUADRATURE_GRID = np.linspace(-7, 7, 141)
GRID_LOG_WEIGHTS = stats.norm.logpdf(QUADRATURE_GRID) + np.log(0.1)


def compute_row_logliks(rows, eta, shape, record_type="exact"):
    """Return the Weibull log-likelihood of each of `rows`, with cumulative hazard e^eta t^shape.

    The last axis of the linear predictor `eta` indexes the rows. `record_type` is "exact" for the
    columns `time` and `event`, "interval" for `lower` and `upper`, or "entry" for survival to
    `entry`.
    """

    def compute_cumhaz(column):
        return np.exp(eta) * rows[column].to_numpy() ** shape

    if record_type == "entry":
        return -compute_cumhaz("entry")
    if record_type == "interval":
        lower_cumhaz = np.maximum(compute_cumhaz("lower"), compute_cumhaz("entry"))
        log_probability = np.log(-np.expm1(lower_cumhaz - compute_cumhaz("upper")))
        return np.nan_to_num(log_probability) - lower_cumhaz
    log_hazard = eta + np.log(shape * rows["time"].to_numpy() ** (shape - 1))
    return rows["event"].to_numpy() * log_hazard - compute_cumhaz("time")


def integrate_clusters(data, row_logliks, log_weights=GRID_LOG_WEIGHTS):
    """Return the marginal log-likelihood of each cluster `id` of `data`, by quadrature.

    `row_logliks` has shape (nodes, rows), and `log_weights` has the log weight of each node.
    """
    cluster_logliks = pd.DataFrame(row_logliks.T).groupby(data["id"].to_numpy()).sum()
    return logsumexp(cluster_logliks + log_weights, axis=1)


def assert_is_maximum(fit, compute_loglik):
    """Assert that `fit` has the maximum and the curvature of `compute_loglik(*estimates)`.

    A step of h standard errors along a column of the covariance must lower it by h^2 / 2.
    """
    estimates = fit.estimates.to_numpy()
    covariance = fit.covariance.to_numpy()
    max_loglik = compute_loglik(*estimates)
    assert max_loglik == pytest.approx(fit.loglik, abs=1e-6)
    for covariance_column, variance in zip(covariance, covariance.diagonal(), strict=True):
        loglik_decreases = [
            max_loglik - compute_loglik(*(estimates + step * covariance_column / variance**0.5))
            for step in (-0.01, 0.01)
        ]
        np.testing.assert_allclose(loglik_decreases, 0.01**2 / 2, 0.03)
