"""Regressions with sampling weights and frequency weights."""

import pickle

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.weighted_cohorts import COHORT_FORMULA, COHORT_ROW, simulate_cohort


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [  # coefficients, robust standard errors and log-likelihood of coxph in R survival 3.8
        (
            COHORT_FORMULA,
            {},
            [0.3221091583, 0.02878950452, 0.1246678691, 0.007821976983, -2555.936277],
        ),
        (
            f"{COHORT_FORMULA} + strata(site)",
            {"entry": "entry", "cluster": "family"},
            [0.2174765487, 0.02538444115, 0.1050163266, 0.007807341866, -2152.009233],
        ),
        (
            COHORT_FORMULA,
            {"weights": "count", "robust": True},
            [0.3286708722, 0.02861885185, 0.122745304, 0.007850872505, -2532.071377],
        ),
    ],
)
def test_weighted_cox_matches_coxph(formula, options, expected):
    data = simulate_cohort().eval("count = weight.round()", engine="python")
    fit = ar.fit(formula, data, dist="cox", **{"weights": "weight"} | options)
    np.testing.assert_allclose([*fit.coef, *fit.se, fit.loglik], expected, rtol=1e-6)
    assert fit.robust
    assert "Sampling weights" in str(fit)


@pytest.mark.parametrize("dist", ["cox", "weibull", "piecewise"])
def test_results_are_invariant_to_scale_of_sampling_weights(dist):
    data = simulate_cohort()

    def compute_results(weight_scale):
        scaled_data = data.assign(weight=weight_scale * data.weight.round())
        fit = ar.fit(
            COHORT_FORMULA, scaled_data, dist=dist, weights="weight", weight_type="sampling"
        )
        tables = [
            fit.predict(COHORT_ROW, "rmst", times=1),
            fit.predict(COHORT_ROW, "median"),
            fit.standardise(scaled_data, times=1),
            fit.tidy(),
            fit.glance().drop(columns="logLik"),
        ]
        return np.concatenate(
            [table.select_dtypes("number").to_numpy().ravel() for table in tables]
        )

    np.testing.assert_allclose(compute_results(100), compute_results(0.01), rtol=1e-6)


@pytest.mark.parametrize("dist", ["cox", "weibull"])
@pytest.mark.parametrize("options", [{}, {"robust": True}, {"cluster": "family"}])
def test_frequency_weights_match_repeated_rows(dist, options):
    data = simulate_cohort().assign(count=lambda frame: frame.weight.round().astype(int))
    repeated_rows = data.loc[data.index.repeat(data["count"])]
    weighted_fit = ar.fit(
        COHORT_FORMULA, data, dist=dist, weights="count", weight_type="frequency", **options
    )
    expected = ar.fit(COHORT_FORMULA, repeated_rows, dist=dist, **options)
    np.testing.assert_allclose(
        [weighted_fit.coef, weighted_fit.se], [expected.coef, expected.se], 1e-6
    )
    pd.testing.assert_frame_equal(
        weighted_fit.standardise(data, times=1).drop(columns="n"),
        expected.standardise(repeated_rows, times=1).drop(columns="n"),
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(entry, time, event) ~ x", {"weights": "weight"}, 'Sampling weights.*cluster="id"'),
        (COHORT_FORMULA, {"weight_type": "sampling"}, "needs a column of weights"),
        (
            COHORT_FORMULA,
            {"weights": "weight", "weight_type": "samplng"},
            "Did you mean 'sampling'",
        ),
        (
            COHORT_FORMULA,
            {"weights": "weight", "weight_type": "sampling", "robust": False},
            "need robust",
        ),
    ],
)
def test_conflicting_weight_options_are_rejected(formula, options, message):
    with pytest.raises(ar.ModelError, match=message):
        ar.fit(formula, simulate_cohort(), dist="cox", **options)


@pytest.mark.slow
def test_one_fractional_partition_makes_all_weights_sampling_weights():
    import dask.dataframe as dd

    data = simulate_cohort(row_count=600)
    data["weight"] = data.weight.round().mask(data.index == 599, 2.5)
    expected = ar.fit(COHORT_FORMULA, data, weights="weight")
    fit = ar.fit(COHORT_FORMULA, dd.from_pandas(data, npartitions=3), weights="weight")
    assert fit.census.weight_type == "sampling"
    np.testing.assert_allclose([*fit.se, fit.aic], [*expected.se, expected.aic], rtol=1e-6)
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()
