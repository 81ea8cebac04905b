"""Robust standard errors of predictions, under sampling weights and clusters."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.weighted_cohorts import (
    COHORT_FORMULA,
    COHORT_ROW,
    compute_jackknife_error,
    simulate_cohort,
)


@pytest.mark.parametrize("analysis", ["cox", "competing cox", "competing weibull"])
def test_robust_predictions_are_the_infinitesimal_jackknife(analysis):
    data = simulate_cohort(row_count=90, family_size=9, resolution=0)
    options = {"weights": "weight", "cluster": "family", "entry": "entry"}
    formula = f"{COHORT_FORMULA} + strata(site)" if "cox" in analysis else "Surv(time, event) ~ x"

    def compute_predictions(weighted_data):
        if analysis == "cox":
            fit = ar.fit(formula, weighted_data, dist="cox", **options)
        else:
            dist = analysis.removeprefix("competing ")
            fit = ar.competing(formula, weighted_data, cause="cause", dist=dist, **options)
        tables = [
            fit.predict(COHORT_ROW, "risk", times=[0.4, 1.5], given=0.1),
            fit.standardise(
                data, "risk", times=1, at={"x": [0, 1]}, contrast="ratio", sampled=False
            ),
        ]
        if analysis == "cox":
            tables += [fit.predict(data.head(3), "rmst", times=1.5, given=0.1)]
            tables += [fit.standardise(data, "rmst", times=1.5, sampled=False)]
        return pd.concat(tables, ignore_index=True)

    expected = compute_jackknife_error(compute_predictions, data)
    np.testing.assert_allclose(compute_predictions(data)["std.error"], expected, rtol=1e-4)


def test_robust_baseline_under_efron_ties_is_the_infinitesimal_jackknife():
    data = simulate_cohort(row_count=60, family_size=6, resolution=0.5)

    def compute_baseline(weighted_data):
        fit = ar.fit(
            "Surv(time, event) ~ 1", weighted_data, dist="cox", weights="weight", cluster="family"
        )
        return fit.predict(kind="cumhaz", times=[0.5, 1, 2])

    expected = compute_jackknife_error(compute_baseline, data)
    np.testing.assert_allclose(compute_baseline(data)["std.error"], expected, rtol=1e-6)


def test_single_cluster_stratum_has_model_based_standard_error():
    data = simulate_cohort(row_count=1200, family_size=100, resolution=0)
    row = COHORT_ROW | {"family": 3}
    robust_error, model_based_error = (
        ar.fit(f"{COHORT_FORMULA} + strata(family)", data, dist="cox", cluster=cluster)
        .predict(row, times=0.5)["std.error"]
        .item()
        for cluster in ("family", None)
    )
    assert robust_error == pytest.approx(model_based_error, rel=0.15)
