"""The Turnbull estimator and its generalised log-rank test."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import atrisk as ar
from atrisk.core.records import Records
from atrisk.nonparametric.turnbull import Turnbull
from tests.support.nonparametric_curves import POOLED_FORMULA, build_verified_reference_curve
from tests.support.reference import read_reference_dataset

INTERVAL_FORMULA = "Interval(lower, upper) ~ 1"
GROUPED_INTERVAL_FORMULA = "Interval(lower, upper) ~ group"


def simulate_interval_censored_rows(
    rng, subject_count, has_delayed_entry=False, has_right_truncation=False, log_hazard_ratio=0.0
):
    """Return the observable rows of `subject_count` Weibull times, inspected at five visits.

    A tenth of the times are exact. `log_hazard_ratio` is that of group 1 against group 0.
    """
    group = rng.integers(2, size=subject_count)
    entry = rng.uniform(-1, 0.7, subject_count).clip(0) * has_delayed_entry
    time = rng.weibull(1.5, subject_count) * np.exp(-log_hazard_ratio * group / 1.5)
    visit_times = (entry[:, None] + rng.uniform(0.1, 0.8, (subject_count, 5)).cumsum(1)).round(2)
    lower = np.where(visit_times < time[:, None], visit_times, 0).max(1)
    upper = np.where(visit_times >= time[:, None], visit_times, np.inf).min(1)
    is_exact = rng.random(subject_count) < 0.1
    lower[is_exact] = upper[is_exact] = time[is_exact]
    is_truncated = has_right_truncation & (rng.random(subject_count) < 0.5)
    right_truncation_time = np.where(is_truncated, visit_times[:, 2], np.inf)
    columns = {
        "lower": lower,
        "upper": upper,
        "entry": entry,
        "limit": right_truncation_time,
        "group": group,
    }
    return pd.DataFrame(columns)[(time > entry) & (time <= right_truncation_time)]


def test_curve_matches_r():
    curve, _, expected = build_verified_reference_curve("bcdeter_turnbull")
    np.testing.assert_allclose(
        curve.tidy()[["lower", "time", "mass"]].T, list(expected["support"].values()), rtol=1e-6
    )
    predictions = curve.predict(times=[38.5, 38, 39])
    inside_step, before_step, after_step = predictions.to_dict("records")
    assert math.isnan(inside_step["estimate"])
    assert inside_step["conf.low"] == after_step["conf.low"]
    assert inside_step["conf.high"] == before_step["conf.high"]


def test_equals_kaplan_meier_for_exact_times():
    residents = read_reference_dataset("channing")
    upper = np.where(residents.event, residents.time, np.inf)
    records = Records(residents.time.to_numpy(float), upper, residents.entry.to_numpy(float))
    curve = Turnbull(records, None, np.ones(len(residents)))
    expected = ar.curve(POOLED_FORMULA, residents, entry="entry").tidy()
    log_cumhaz = curve.estimate_log_cumhaz(0, 1 + np.arange(len(expected)))
    survival = np.exp(-np.exp(log_cumhaz.value[0]))
    standard_errors = -log_cumhaz.standard_error[0] * survival * np.log(survival)
    np.testing.assert_allclose(survival, expected["estimate"], rtol=1e-7)
    np.testing.assert_allclose(standard_errors, expected["std.error"], rtol=1e-6)


def test_right_truncation_equals_reverse_time_kaplan_meier():
    aids = read_reference_dataset("aids")
    curve = ar.curve(POOLED_FORMULA, aids, right_truncation="limit")
    reverse_curve = ar.curve("Surv(8.9 - limit, 9 - time, event) ~ 1", aids)
    times = np.arange(1.1, 7)
    actual = curve.predict("risk", times=times)[["estimate", "std.error"]]
    expected = reverse_curve.predict(times=9 - times)[["estimate", "std.error"]]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@given(
    seed=st.integers(0, 999), has_delayed_entry=st.booleans(), has_right_truncation=st.booleans()
)
def test_estimate_maximises_likelihood(seed, has_delayed_entry, has_right_truncation):
    rng = np.random.default_rng(seed)
    data = simulate_interval_censored_rows(rng, 150, has_delayed_entry, has_right_truncation)
    curve = ar.curve(INTERVAL_FORMULA, data, entry="entry", right_truncation="limit")
    # Check optimality by brute force, over support points at and just after every time in the data.
    endpoints = data[["lower", "upper", "entry", "limit"]].to_numpy()
    support_points = np.unique(np.minimum(endpoints, 98))
    support_points = np.append(support_points, support_points + 1e-9)
    lower, upper, entry, right_truncation_time = endpoints.T[..., None]
    is_in_truncation_window = (entry < support_points) & (support_points <= right_truncation_time)
    is_exact_time = (lower == upper) & (support_points == upper)
    is_in_censoring_interval = (
        (lower < support_points) & (support_points <= upper) | is_exact_time
    ) & is_in_truncation_window
    steps = curve.tidy()
    mass = np.zeros(len(support_points))
    mass[[np.argmax(support_points == time) for time in steps.time]] = steps.mass
    mass[support_points.argmax()] += 1 - mass.sum()
    assert np.log(
        is_in_censoring_interval @ mass / (is_in_truncation_window @ mass)
    ).sum() == pytest.approx(curve.loglik)
    gradient = (
        1 / (is_in_censoring_interval @ mass) @ is_in_censoring_interval
        - 1 / (is_in_truncation_window @ mass) @ is_in_truncation_window
    )
    assert gradient.max() < 1e-5


def test_frequency_weights_equal_repeated_rows():
    cracks = read_reference_dataset("cracks")
    weighted_steps = ar.curve(INTERVAL_FORMULA, cracks, weights="count").tidy()
    repeated_row_steps = ar.curve(
        INTERVAL_FORMULA, cracks.loc[cracks.index.repeat(cracks["count"])]
    ).tidy()
    np.testing.assert_allclose(weighted_steps, repeated_row_steps)
    # All 167 parts have the same inspection times, so each estimate is a binomial proportion.
    survival = weighted_steps["estimate"]
    np.testing.assert_allclose(
        weighted_steps["std.error"], np.sqrt(survival * (1 - survival) / 167)
    )


def test_standard_error_is_nan_when_maximum_is_not_unique():
    data = {"lower": [4, 3, 0, 0, 1], "upper": [6, 3, 2, np.inf, 3], "limit": [8, 6, 5, np.inf, 4]}
    curve = ar.curve(INTERVAL_FORMULA, data, right_truncation="limit")
    for times in ([3], np.arange(3, 13)):
        assert np.isnan(curve.predict(times=times)["std.error"][0])


def test_single_innermost_interval_has_all_mass():
    curve = ar.curve(INTERVAL_FORMULA, {"lower": [0, 4, 4, 4], "upper": [np.inf, np.inf, 6, 5]})
    assert curve.predict(times=[4, 5])["estimate"].tolist() == [1, 0]


def test_rejects_unconnected_observation_windows(lung):
    with pytest.raises(ar.DataError, match="No row's observation window"):
        ar.curve("Surv(time, 1) ~ 1", lung, right_truncation="time")


def test_logrank_approximates_parametric_likelihood_ratio_test():
    rng = np.random.default_rng(0)
    data = simulate_interval_censored_rows(rng, 400, has_delayed_entry=True, log_hazard_ratio=0.6)
    logrank = ar.curve(GROUPED_INTERVAL_FORMULA, data, entry="entry").logrank()
    null_fit = ar.fit(INTERVAL_FORMULA, data, entry="entry")
    grouped_fit = ar.fit(GROUPED_INTERVAL_FORMULA, data, entry="entry")
    assert logrank.statistic == pytest.approx(ar.lrtest(null_fit, grouped_fit).statistic, rel=0.15)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::atrisk.EmptyRiskSetWarning")
def test_confidence_intervals_and_logrank_have_nominal_error_rates():
    times = np.array([0.5, 1.0, 1.5])
    true_survival = np.exp(-(times**1.5))
    is_covered = []
    is_rejected = []
    for seed in range(1000):
        rng = np.random.default_rng(seed)
        data = simulate_interval_censored_rows(rng, 400, has_delayed_entry=True)
        table = ar.curve(INTERVAL_FORMULA, data, entry="entry").predict(times=times)
        is_covered.append(
            (table["conf.low"] < true_survival) & (true_survival < table["conf.high"])
        )
        logrank = ar.curve(GROUPED_INTERVAL_FORMULA, data, entry="entry").logrank()
        is_rejected.append(logrank.p_value < 0.05)
    coverage = np.mean(is_covered, axis=0)
    rejection_rate = np.mean(is_rejected)
    print(f"coverage {coverage}, size {rejection_rate}")
    assert (np.abs(coverage - 0.955) < 0.025).all()
    assert 0.035 < rejection_rate < 0.065
