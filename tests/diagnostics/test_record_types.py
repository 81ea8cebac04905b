"""Model checks with start-stop rows, rounded times and sampling weights."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize

import atrisk as ar
from tests.support.rounded_cohorts import (
    FORMULA,
    simulate_rounded_cohort,
    simulate_survey,
    simulate_visits,
)

START_STOP_FORMULA = "Surv(start, stop, event) ~ x"


def get_statuses(fit):
    return fit.check().table.set_index("check")["status"].to_dict()


def get_proportional_hazards_p_value(fit):
    return fit.check().table.set_index("check")["p.value"]["proportional hazards"]


@pytest.mark.parametrize("cluster", [None, "id", "centre"])
def test_start_stop_rows_are_not_checked_as_delayed_entry(cluster):
    data = simulate_visits(0).eval("centre = id % 30").sample(frac=1, random_state=0)
    statuses = get_statuses(ar.fit(START_STOP_FORMULA, data, dist="cox", cluster=cluster))
    assert statuses.keys() == {"records", "proportional hazards", "influence"}


def test_delayed_entry_among_start_stop_rows_needs_subject_ids():
    data = simulate_visits(0, max_entry=4)
    statuses = get_statuses(ar.fit(START_STOP_FORMULA, data, dist="cox"))
    assert statuses["selection"] == statuses["quasi-independence"] == "not run"
    statuses = get_statuses(ar.fit(START_STOP_FORMULA, data, dist="cox", cluster="id"))
    assert statuses["quasi-independence"] == "ok"


def test_start_stop_delayed_entry_matches_entry_option():
    data = simulate_rounded_cohort(0, 300, "none")
    data["start"] = np.random.default_rng(1).uniform(size=len(data))
    data = data.query("start < time")
    result = ar.fit("Surv(start, time, event) ~ x + z", data, dist="cox").check()
    expected = ar.fit(FORMULA, data, dist="cox", entry="start").check()
    pd.testing.assert_frame_equal(result.table, expected.table)


@pytest.mark.parametrize(
    "options",
    [
        {"dist": "cox"},
        {"scale": "ph"},
        pytest.param({"dist": "spline", "knots": 1}, marks=pytest.mark.slow),
    ],
)
def test_rounded_times_are_flagged_as_rounding_only(options):
    result = ar.fit(FORMULA, simulate_rounded_cohort(0, 10_000), **options).check()
    assert result.flagged == ["rounding"]
    assert "Interval(lower, upper)" in result.findings[1]
    assert result.details["rounding"]["refitted"]["x"] == pytest.approx(0.7, abs=0.03)
    assert json.loads(json.dumps(result.to_dict()))["details"]["rounding"][0]["label"]
    non_proportional_fit = ar.fit(FORMULA, simulate_rounded_cohort(1, shape_effect=0.4), **options)
    assert "proportional hazards" in non_proportional_fit.check().flagged


def test_cox_proportional_hazards_p_values_are_uniform_on_rounded_times():
    fits = (ar.fit(FORMULA, simulate_rounded_cohort(seed), dist="cox") for seed in range(40))
    assert (
        stats.kstest([get_proportional_hazards_p_value(fit) for fit in fits], "uniform").pvalue
        > 0.01
    )


def test_grouped_cox_estimate_is_complementary_log_log_regression():
    data = simulate_rounded_cohort(0, 300).assign(start=lambda rows: 1.0 * (rows.index % 4 == 0))
    data = data.query("start < time")
    periods = data.merge(pd.DataFrame({"period": range(1, 10)}), "cross")
    periods = periods.query("start < period <= time").eval("failed = event & (period == time)")

    def compute_negative_loglik(parameters):
        eta = periods[["x", "z"]].to_numpy() @ parameters[:2] + parameters[periods["period"] + 1]
        return -np.where(periods["failed"], np.log(-np.expm1(-np.exp(eta))), -np.exp(eta)).sum()

    expected = minimize(compute_negative_loglik, np.zeros(11)).x[:2]
    details = ar.fit(FORMULA, data, dist="cox", entry="start").check().details
    np.testing.assert_allclose(details["rounding"]["refitted"], expected, atol=1e-5)


def test_fine_rounding_is_not_flagged():
    data = simulate_rounded_cohort(0, rounding="none").assign(
        time=lambda rows: np.ceil(12 * rows["time"])
    )
    assert get_statuses(ar.fit(FORMULA, data, dist="cox"))["rounding"] == "ok"


@pytest.mark.parametrize("dist", ["cox", "weibull"])
def test_checks_ignore_scale_of_sampling_weights(dist):
    data = simulate_survey(0)
    options = {"dist": dist, "weights": "weight", "weight_type": "sampling"}
    small_weight_fit, large_weight_fit = (
        ar.fit(FORMULA, data.assign(weight=scale * data["weight"]), **options)
        for scale in (1e-3, 9e3)
    )
    expected = large_weight_fit.check()
    result = small_weight_fit.check()
    pd.testing.assert_frame_equal(result.table, expected.table)
    for name, table in result.details.items():
        pd.testing.assert_frame_equal(table, expected.details[name])
    for kind in ("martingale", "deviance", "score", "dfbetas"):
        np.testing.assert_allclose(
            small_weight_fit.residuals(kind), large_weight_fit.residuals(kind), atol=1e-6
        )


def test_weighted_proportional_hazards_check_rejects_only_under_violation():
    options = {"dist": "cox", "weights": "weight"}
    assert get_proportional_hazards_p_value(ar.fit(FORMULA, simulate_survey(0), **options)) > 0.05
    assert (
        get_proportional_hazards_p_value(
            ar.fit(FORMULA, simulate_survey(0, shape_effect=1.5), **options)
        )
        < 0.05
    )
