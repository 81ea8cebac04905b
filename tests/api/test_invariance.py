"""Invariance of fits to units, row order, row splitting and the representation of weights."""

import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import atrisk as ar
from tests.support.reference import read_reference_dataset

FAST_DISTRIBUTIONS = ["cox", "weibull", "gompertz", "spline", "piecewise", "loglogistic"]
SLOW_DISTRIBUTIONS = [
    pytest.param(dist, marks=pytest.mark.slow)
    for dist in ("exponential", "lognormal", "gamma", "gengamma")
]
pytestmark = pytest.mark.parametrize("dist", [*FAST_DISTRIBUTIONS, *SLOW_DISTRIBUTIONS])

# Every fit has start-stop rows and weights, so that each distribution compiles once.
LUNG = read_reference_dataset("lung").assign(start=0.0, n=1)


def fit_model(data, dist):
    return ar.fit("Surv(start, time, event) ~ age + sex + ecog", data, dist=dist, weights="n")


@cache
def fit_original_data(dist):
    return fit_model(LUNG, dist)


def assert_fits_equivalent(actual, expected, covariate_scales=1, log_jacobian=0):
    """Assert that two fits have equal coefficients, standard errors and log-likelihoods.

    The estimates of `actual` are first multiplied by `covariate_scales`, and `log_jacobian` is
    added to its log-likelihood.
    """
    standardised_errors = (actual.coef * covariate_scales - expected.coef) / expected.se
    np.testing.assert_allclose(standardised_errors, 0, atol=1e-5)
    np.testing.assert_allclose(actual.se * covariate_scales, expected.se, rtol=1e-5)
    assert actual.loglik + log_jacobian == pytest.approx(expected.loglik, abs=1e-6)


@settings(max_examples=5)
@example(-8, 6, 1e6, 0)
@example(8, -6, 0, 0)
@given(st.floats(-8, 8), st.floats(-6, 6), st.floats(-1e6, 1e6), st.integers(0, 9))
def test_fit_is_invariant_to_units_and_row_order(
    dist, log10_time_scale, log10_age_scale, age_shift, seed
):
    age_scale = 10**log10_age_scale
    rescaled_data = LUNG.assign(
        time=LUNG.time * 10**log10_time_scale, age=(LUNG.age + age_shift) * age_scale
    )
    log_jacobian = LUNG.event.sum() * log10_time_scale * math.log(10) * (dist != "cox")
    actual = fit_model(rescaled_data.sample(frac=1, random_state=seed), dist)
    assert_fits_equivalent(actual, fit_original_data(dist), [age_scale, 1, 1], log_jacobian)


@settings(max_examples=5)
@given(st.integers(0, 99))
def test_fit_is_invariant_to_splitting_rows(dist, seed):
    split_times = np.floor(LUNG.time * np.random.default_rng(seed).random(len(LUNG)))
    split_rows = pd.concat([LUNG.assign(time=split_times, event=0), LUNG.assign(start=split_times)])
    assert_fits_equivalent(fit_model(split_rows, dist), fit_original_data(dist))


@settings(max_examples=5)
@given(st.integers(0, 99))
def test_frequency_weights_match_duplicated_rows(dist, seed):
    counts = np.random.default_rng(seed).integers(0, 4, len(LUNG))
    weighted_fit = fit_model(LUNG.assign(n=counts), dist)
    duplicated_fit = fit_model(LUNG.loc[LUNG.index.repeat(counts)], dist)
    assert_fits_equivalent(weighted_fit, duplicated_fit)
    assert weighted_fit.bic == pytest.approx(duplicated_fit.bic)
