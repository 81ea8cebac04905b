"""Two-stage estimation of a copula with Cox margins."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import atrisk as ar
from tests.support.clayton_clusters import sample_clayton_pairs, simulate_censored_clusters
from tests.support.clustered_times import simulate_nested_copula_data

FORMULA = "Surv(time, event) ~ x"


@pytest.mark.slow
def test_covariance_matches_jackknife():
    data = simulate_censored_clusters(sample_clayton_pairs(1, [2.0] * 250))
    options = {"dist": "cox", "copula": "clayton", "cluster": "id"}
    fit = ar.fit(FORMULA, data, **options)
    marginal_fit = ar.fit(FORMULA, data, dist="cox", cluster="id")
    np.testing.assert_allclose([fit.coef, fit.se], [marginal_fit.coef, marginal_fit.se])
    jackknife_estimates = [
        ar.fit(FORMULA, data[data["id"] != cluster], **options).estimates for cluster in range(250)
    ]
    expected = np.cov(jackknife_estimates, rowvar=False) * 249**2 / 250
    np.testing.assert_allclose(fit.covariance, expected, 0.12)
    assert abs(fit.theta - 2) < 3 * fit.dependence["theta_se"].item()
    assert "two stages" in fit.summary()


def test_matches_kaplan_meier_margins_without_covariates(eyes):
    formula = "Surv(time, event) ~ strata(treated)"
    fit = ar.fit(formula, eyes, dist="cox", copula="clayton", cluster="id")
    wide_data = eyes.pivot(index="id", columns="treated", values=["time", "event"])
    wide_data = wide_data.set_axis(["time0", "time1", "event0", "event1"], axis=1)
    copula_fit = ar.fit_copula(wide_data, ["time0", "time1"], events=["event0", "event1"])
    columns = ["theta", "theta_se"]
    np.testing.assert_allclose(fit.dependence[columns], copula_fit.table[columns], 0.02)


@pytest.mark.slow
def test_fits_and_simulates_nested_copula():
    data = simulate_nested_copula_data(0, "gumbel", 300)
    fit = ar.fit(FORMULA, data, dist="cox", copula="gumbel", cluster="centre/patient")
    assert (np.abs(fit.theta - [1.3, 2.0]) < 3 * fit.dependence["theta_se"]).all()
    pair = pd.DataFrame({"x": 3.0, "centre": [1, 1], "patient": [1, 1]})
    times = fit.simulate(pair, draws=2000, seed=0)["time"].to_numpy().reshape(2, -1)
    assert stats.kendalltau(*times)[0] == pytest.approx(fit.tau["patient"], abs=0.04)
