"""Parametric regression under left and right truncation."""

import math

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.reference import (
    read_reference_dataset,
)


def test_recovers_parameters_with_age_as_time_scale():
    rng = np.random.default_rng(0)
    entry = rng.uniform(60, 80, 40_000)
    x = rng.normal(size=40_000)
    age = 85 * ((entry / 85) ** 9 + rng.exponential(size=len(x)) * np.exp(-0.4 * x)) ** (1 / 9)
    data = {"entry": entry, "age": np.minimum(age, entry + 10), "died": age < entry + 10, "x": x}
    fit = ar.fit("Surv(age, died) ~ x", data, scale="ph", entry="entry")
    assert abs(fit.coef["x"] - 0.4) < 3 * fit.se["x"]
    assert abs(fit.estimates["shape"] - 9) < 3 * fit.baseline.loc["shape", "se"]


def test_lower_bound_is_clipped_to_entry_time():
    clipped_data = read_reference_dataset("retinopathy_late_visits")
    unclipped_data = clipped_data.assign(
        lower=clipped_data.lower * (clipped_data.lower > clipped_data.entry)
    )
    assert (unclipped_data.lower < unclipped_data.entry).any()
    formula = "Interval(lower, upper) ~ risk"
    expected = ar.fit(formula, clipped_data, entry="entry").loglik
    assert ar.fit(formula, unclipped_data, entry="entry").loglik == expected


def test_recovers_gompertz_with_decreasing_hazard():
    cumhaz = np.random.default_rng(0).exponential(size=1000)
    time = np.where(cumhaz < 2, -2000 * np.log1p(-np.minimum(cumhaz, 1.99) / 2), np.inf)
    data = {"time": np.minimum(time, 9000), "event": time < 9000, "entry": 0}
    table = ar.fit("Surv(time, event) ~ 1", data, dist="gompertz", entry="entry").baseline
    assert (np.abs(table.estimate - [math.log(1e-3), -5e-4]) < 3 * table.se).all()


@pytest.mark.parametrize("name", ["channing", "mgus2", "myeloma"])
@pytest.mark.parametrize("knots", [2, pytest.param(5, marks=pytest.mark.slow)])
def test_spline_improves_on_weibull_under_left_truncation(name, knots):
    data = read_reference_dataset(name)
    formula = "Surv(time, event) ~ 1"
    spline_fit = ar.fit(formula, data, entry="entry", scale="ph", dist="spline", knots=knots)
    weibull_fit = ar.fit(formula, data, entry="entry", scale="ph")
    assert spline_fit.loglik > weibull_fit.loglik


@pytest.mark.parametrize(
    "dist",
    ["weibull"]
    + [
        pytest.param(name, marks=pytest.mark.slow)
        for name in (
            "exponential",
            "lognormal",
            "loglogistic",
            "gamma",
            "gengamma",
            "piecewise",
            "spline",
        )
    ],
)
def test_right_truncation_corrects_attenuated_coefficient(dist):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    right_truncation_times = rng.uniform(0, 6, 1500)
    data = pd.DataFrame(
        {"time": rng.exponential(np.exp(0.5 * x)), "x": x, "limit": right_truncation_times}
    )
    truncated_data = data[data.time <= data.limit].head(1000)
    adjusted_fit = ar.fit("Surv(time, 1) ~ x", truncated_data, dist=dist, right_truncation="limit")
    naive_fit = ar.fit("Surv(time, 1) ~ x", truncated_data, dist=dist, right_truncation=None)
    assert abs(adjusted_fit.coef["x"]) > abs(naive_fit.coef["x"]) + 2 * naive_fit.se["x"]
    assert adjusted_fit.contributions().log_denominator.max() <= 0


def test_raises_when_right_truncation_leaves_scale_unidentified():
    with pytest.raises(ar.ConvergenceError, match=r"no finite maximum.*right truncation"):
        ar.fit(
            "Surv(time, event) ~ group", read_reference_dataset("aids"), right_truncation="limit"
        )
