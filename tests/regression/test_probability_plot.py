"""Plotting positions by hand, and the lines of a probability plot."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import atrisk as ar
from atrisk.regression.probability_plot import list_probability_series


def compute_points(formula, data, **options):
    fit = ar.fit(formula, data, dist="exponential", fixed={"Intercept": np.log(10)}, **options)
    return np.array(list_probability_series(fit, 0.95)[0].points)


def test_exact_times_are_at_the_midpoints_of_weighted_kaplan_meier_jumps():
    # The risk is 1/5 at time 1. Two of three fail at time 3, so it becomes 1 - 4/15.
    data = {"time": [1, 2, 3, 4], "event": [1, 0, 1, 0], "n": [1, 1, 2, 1]}
    points = compute_points("Surv(time, event) ~ 1", data, weights="n")
    np.testing.assert_allclose(points, [[1, 3], [1 / 10, (1 / 5 + 11 / 15) / 2]])


def test_intervals_are_at_their_upper_ends():
    data = {"lower": [0, 2, 5], "upper": [2, 5, np.inf], "n": [1, 3, 6]}
    points = compute_points("Interval(lower, upper) ~ 1", data, weights="n")
    np.testing.assert_allclose(points, [[2, 5], [0.1, 0.4]], atol=1e-8)


def test_truncated_positions_include_the_fitted_unobserved_probability():
    data = {"time": [6, 8], "event": [1, 1], "entry": [5, 5], "limit": [9, 9]}
    conditional_risks = np.array([0.25, 0.75])
    points = compute_points("Surv(time, event) ~ 1", data, entry="entry")
    np.testing.assert_allclose(1 - points[1], np.exp(-0.5) * (1 - conditional_risks))
    points = compute_points("Surv(time, event) ~ 1", data, right_truncation="limit")
    np.testing.assert_allclose(points[1], -np.expm1(-0.9) * conditional_risks, atol=1e-8)


@pytest.mark.parametrize("dist", ["weibull", "lognormal", "loglogistic", "exponential"])
def test_each_stress_level_is_a_straight_line_on_its_own_paper(dist):
    motors = ar.datasets.load("motors")
    fit = ar.fit("Surv(hours, failed) ~ arrhenius(celsius)", motors, dist=dist)
    ax = fit.plot("probability", ax=Figure().add_subplot())
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == [f"celsius={celsius}" for celsius in (150, 170, 190, 220)]
    line = ax.lines[0].get_xydata()
    x, y = ax.transScale.transform(line[(line[:, 1] > 1e-6) & (line[:, 1] < 0.99)]).T
    np.testing.assert_allclose(np.polyval(np.polyfit(x, y, 1), x), y, atol=1e-8)


def test_continuous_covariates_are_rejected():
    fit = ar.fit("Surv(time, event) ~ id", ar.datasets.load("retinopathy"))
    with pytest.raises(ar.ModelError, match="up to 12, and there are 197"):
        fit.plot("probability", ax=Figure().add_subplot())
