"""The plots of the hazard ratio over time and of Schoenfeld residuals."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import atrisk as ar
from atrisk.data.sampling_units import SamplingUnits
from atrisk.diagnostics.schoenfeld_plot import smooth_residuals

FORMULA = "Surv(time, event) ~ treated + risk"


def fit_eyes(**options):
    """Return a fit with `options` to the retinopathy data."""
    return ar.fit(FORMULA, ar.datasets.load("retinopathy"), **options)


def draw_plot(fit, kind, **options):
    """Return new axes with the plot `kind` of `fit`, drawn with `options`."""
    return fit.plot(kind, ax=Figure().add_subplot(), **options)


@pytest.mark.parametrize("dist", ["cox", "spline"])
def test_hazard_ratio_plot_draws_the_contrast(dist):
    fit = fit_eyes(dist=dist, time_varying={"treated": "log(t)"})
    settings = {"a": {"treated": "yes"}, "b": {"treated": "no"}}
    for options in ({}, settings):
        times, ratios = draw_plot(fit, "hazard_ratio", **options).lines[0].get_data()
        expected = fit.contrast(**settings, times=times, kind="ratio")
        np.testing.assert_allclose(ratios, expected.estimate)


def test_every_time_varying_term_has_a_plot():
    fit = fit_eyes(dist="cox", time_varying={"treated": "spline", "risk": [20]})
    assert list(fit.list_plots())[:2] == ["hazard_ratio", "hazard_ratio:risk"]
    ratios = draw_plot(fit, "hazard_ratio:risk").lines[0].get_ydata()
    np.testing.assert_allclose(np.log(ratios[[0, -1]]), fit.coef.filter(like="period"))
    with pytest.raises(ar.ModelError, match="no time-varying term 'age'"):
        draw_plot(fit, "hazard_ratio", term="age")


def test_schoenfeld_plot_draws_the_scaled_residuals():
    fit = fit_eyes(dist="cox", cluster="id")
    points, _, constant_line, _ = draw_plot(fit, "schoenfeld", term="risk").lines
    np.testing.assert_allclose(points.get_ydata(), fit.residuals("scaled-schoenfeld")["risk"])
    assert (np.diff(points.get_xdata()) >= 0).all()
    assert constant_line.get_ydata()[0] == fit.coef["risk"]


def test_smooth_curve_covers_a_linear_trend_under_weights_and_clusters():
    rng = np.random.default_rng(1)
    positions = np.linspace(-0.5, 0.5, 400)
    cluster_codes = np.arange(400) // 2
    units = SamplingUnits(cluster_codes, 200, np.ones(400))
    is_covered = []
    for _ in range(400):
        errors = rng.normal(size=400) + rng.normal(size=200)[cluster_codes]
        curve = smooth_residuals(positions, positions + errors, rng.uniform(0.5, 2, 400), units)
        is_covered.append(np.abs(curve.estimates - curve.grid) < 1.96 * curve.standard_errors)
    assert np.mean(is_covered) == pytest.approx(0.95, abs=0.02)
