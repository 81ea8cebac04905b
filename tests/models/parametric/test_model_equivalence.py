"""Specifications that define the same model give the same fit."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar

FORMULA = "Surv(time, event) ~ age + sex + ecog"


def test_weibull_aft_and_ph_are_equivalent(lung):
    aft_fit = ar.fit(FORMULA, lung)
    ph_fit = ar.fit(FORMULA, lung, scale="PH")
    np.testing.assert_allclose(ph_fit.coef, -aft_fit.coef * aft_fit.estimates["shape"])
    assert ph_fit.loglik == pytest.approx(aft_fit.loglik, rel=1e-14)


def test_censored_row_with_negligible_hazard_leaves_loglik_unchanged(lung):
    extended_data = pd.concat([lung, lung.head(1).assign(age=-1e5, event=0)])
    assert ar.fit(FORMULA, extended_data).loglik == pytest.approx(ar.fit(FORMULA, lung).loglik)


def test_row_censored_at_time_zero_leaves_loglik_unchanged(lung):
    extended_data = pd.concat([lung, lung.head(3).assign(time=0, event=0)])
    assert ar.fit(FORMULA, extended_data).loglik == pytest.approx(ar.fit(FORMULA, lung).loglik)


def test_missing_interval_bounds_mean_zero_and_infinity(lung):
    lower = lung.time.where(lung.time > 60)
    upper = lung.time.clip(lower=60).where(lung.event == 1)
    missing_bounds_fit = ar.fit("Interval(a, b) ~ sex", lung.assign(a=lower, b=upper))
    explicit_bounds_fit = ar.fit(
        "Interval(a, b) ~ sex", lung.assign(a=lower.fillna(0), b=upper.fillna(np.inf))
    )
    assert missing_bounds_fit.loglik == pytest.approx(explicit_bounds_fit.loglik)
    assert missing_bounds_fit.records["left-censored"] == (lung.time <= 60).sum()


def test_stratified_ph_fit_equals_separate_fits(lung):
    stratified_fit = ar.fit("Surv(time, event) ~ strata(sex)", lung, scale="ph")
    separate_fits = [
        ar.fit("Surv(time, event) ~ 1", stratum, scale="ph") for _, stratum in lung.groupby("sex")
    ]
    assert stratified_fit.loglik == pytest.approx(sum(fit.loglik for fit in separate_fits))


@pytest.mark.parametrize("dist", ["weibull", "cox"])
def test_replicated_rows_match_frequency_weights(lung, dist):
    # Enough rows for several batches, and for an initial optimisation on a subsample.
    replicated_fit = ar.fit(FORMULA, lung.loc[lung.index.repeat(600)], dist=dist)
    weighted_fit = ar.fit(FORMULA, lung.assign(n=600), dist=dist, weights="n")
    assert replicated_fit.loglik == pytest.approx(weighted_fit.loglik, rel=1e-11)
    np.testing.assert_allclose(
        [replicated_fit.coef, replicated_fit.se], [weighted_fit.coef, weighted_fit.se], rtol=1e-5
    )
