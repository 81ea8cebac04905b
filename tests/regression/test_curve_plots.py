"""Plots of fitted and predicted curves for recurrent events."""

import numpy as np
import pytest

import atrisk as ar
from tests.support.reference import read_reference_dataset


@pytest.mark.parametrize(
    ("term", "options"), [("", {}), ("", {"cluster": "id"}), (" + (1 | id)", {"frailty": "gamma"})]
)
def test_fitted_plot_of_recurrent_events_is_mean_cumulative_function(term, options):
    cgd = read_reference_dataset("cgd")
    fit = ar.fit(f"Surv(start, stop, event) ~ treat{term}", cgd, dist="cox", **options)
    ax = fit.plot("fitted")
    assert ax.get_ylabel() == "Mean cumulative number of events"
    nonparametric_points, fitted_points = (ax.lines[index].get_xydata() for index in (0, 2))
    is_before_day_300 = nonparametric_points[:, 0] < 300
    assert nonparametric_points[is_before_day_300, 1].max() == pytest.approx(0.85, abs=0.1)
    np.testing.assert_allclose(
        fitted_points[is_before_day_300, 1], nonparametric_points[is_before_day_300, 1], atol=0.1
    )


def test_predicted_plot_of_recurrent_events_is_mean_count():
    fit = ar.fit(
        "Surv(start, stop, event) ~ treat", read_reference_dataset("cgd"), dist="cox", cluster="id"
    )
    row = {"treat": "placebo"}
    ax = fit.plot("survival", newdata=row, times=[100, 300])
    expected = fit.predict(row, "cumhaz", times=[100, 300])["estimate"]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected)
