"""Confidence intervals, robust errors, likelihood contributions and tables of a fitted model."""

import math

import numpy as np
import pytest
from scipy.stats import chi2

import atrisk as ar
from tests.support.reference import read_reference_dataset


def fit_regression(data, terms="age + sex", **options):
    return ar.fit(f"Surv(time, event) ~ {terms}", data, **options)


@pytest.mark.parametrize("options", [{}, {"scale": "ph"}, {"dist": "cox"}], ids=str)
def test_profile_endpoints_are_at_the_chi_squared_threshold(lung, options):
    data = lung.head(40)
    full_fit = fit_regression(data, **options)
    confidence_interval = full_fit.confint(0.9, "profile").loc["age"]
    assert confidence_interval.iloc[0] < full_fit.coef["age"] < confidence_interval.iloc[1]
    for confidence_bound in confidence_interval:
        constrained_fit = fit_regression(
            data.assign(fixed_effect=confidence_bound * data.age),
            "sex + offset(fixed_effect)",
            **options,
        )
        assert 2 * (full_fit.loglik - constrained_fit.loglik) == pytest.approx(
            chi2.ppf(0.9, 1), abs=1e-5
        )


def test_profile_interval_of_weibull_shape(lung):
    # T^shape is exponential, with a Jacobian for each event.
    full_fit = fit_regression(lung, scale="ph")
    log_event_times = np.log(lung.time[lung.event == 1])
    for shape in full_fit.confint(method="profile", terms="shape").iloc[0]:
        profile_loglik = fit_regression(
            lung.assign(time=lung.time**shape), dist="exponential"
        ).loglik
        profile_loglik += (math.log(shape) + (shape - 1) * log_event_times).sum()
        assert 2 * (full_fit.loglik - profile_loglik) == pytest.approx(chi2.ppf(0.95, 1), abs=1e-5)


def test_robust_errors_sum_scores_within_subjects():
    heart = read_reference_dataset("heart")
    terms = "age + surgery"
    clustered_fit = ar.fit(f"Surv(start, stop, event) ~ {terms}", heart, scale="ph", cluster="id")
    subjects = heart.groupby("id").last().assign(entry=0)
    subject_fit = ar.fit(
        f"Surv(stop, event) ~ {terms}", subjects, scale="ph", entry="entry", robust=True
    )
    np.testing.assert_allclose(clustered_fit.vcov, subject_fit.vcov, rtol=1e-6)
    assert clustered_fit.test_terms().name == "Wald test"


def test_contributions_match_exponential_closed_form():
    data = {
        "lower": [2, 3, 0, 1, None],
        "upper": [2, None, 4, 5, None],
        "entry": [0, 1, 0, 2, 0],
        "limit": [np.inf, np.inf, 6, np.inf, 1],
        "n": [1, 2, 1, 1, 1],
    }
    options = {"entry": "entry", "right_truncation": "limit", "weights": "n"}
    fit = ar.fit("Interval(lower, upper) ~ 1", data, dist="exponential", scale="ph", **options)
    table = fit.contributions()
    rate = math.exp(fit.estimates["Intercept"])
    survival = np.exp(-rate * np.arange(7))
    assert list(table.kind) == ["exact", "right-censored", "left-censored", "interval-censored"]
    np.testing.assert_allclose(
        np.exp(table.log_numerator),
        [rate * survival[2], survival[3], 1 - survival[4], survival[2] - survival[5]],
    )
    np.testing.assert_allclose(
        np.exp(table.log_denominator), [1, survival[1], 1 - survival[6], survival[2]]
    )
    assert table.loglik.sum() == pytest.approx(fit.loglik)


def test_tidy_has_broom_columns_and_exponentiated_intervals(lung):
    result = fit_regression(lung, dist="cox")
    table = result.tidy(exponentiate=True)
    assert " ".join(table) == "term estimate std.error statistic p.value conf.low conf.high"
    np.testing.assert_allclose(table[["conf.low", "conf.high"]], np.exp(result.confint()))
