"""The mean cumulative function of recurrent events."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure

import atrisk as ar
from tests.support.nonparametric_curves import RECURRENT_FORMULA, simulate_recurrent_events
from tests.support.reference import read_reference_dataset

pytestmark = pytest.mark.filterwarnings("ignore::atrisk.EmptyRiskSetWarning")


@pytest.fixture(scope="module")
def cgd_curve():
    return ar.curve(RECURRENT_FORMULA, read_reference_dataset("cgd"), cluster="id")


@pytest.mark.parametrize(
    ("response", "options"),
    [("Surv(start, stop, event)", {}), ("Surv(stop, event)", {"entry": "start"})],
)
def test_estimate_equals_mean_event_count(response, options):
    data, event_counts = simulate_recurrent_events()
    curve = ar.curve(f"{response} ~ 1", data, cluster="unit", **options)
    expected = [event_counts.mean(), event_counts.std() / 60**0.5]
    for table in (curve.predict(times=1), curve.predict("cumhaz", times=1), curve.tidy()):
        np.testing.assert_allclose(table[["estimate", "std.error"]].iloc[-1], expected)


def test_estimate_matches_r(cgd_curve):
    # survfit(Surv(start, stop, event) ~ treat, cgd, cluster=id, robust=TRUE)
    table = cgd_curve.predict("mcf", times=[100, 300])
    expected = [
        [0.24664224664, 0.8929715592, 0.03174603175, 0.27948020662],
        [0.06544297297, 0.1681891790, 0.02208864580, 0.07302112744],
    ]
    np.testing.assert_allclose(table[["estimate", "std.error"]].T, expected)


def test_estimate_by_cause_equals_mean_event_count_of_that_cause():
    data, _ = simulate_recurrent_events()
    curve = ar.curve("Surv(start, stop, event) ~ 1", data, cluster="unit", cause="cause")
    event_counts = data.pivot_table("event", "unit", "cause", "sum", fill_value=0)
    expected = [event_counts.mean(), event_counts.std(ddof=0) / 60**0.5]
    np.testing.assert_allclose(curve.predict("mcf", times=1)[["estimate", "std.error"]].T, expected)
    assert "mean count" in curve.summary()
    with pytest.raises(ar.ModelError, match="first event"):
        curve.predict("risk", times=1)


def test_summary_plot_and_report_describe_mean_count(cgd_curve, tmp_path):
    assert str(cgd_curve).startswith("Mean cumulative function")
    groups = json.loads(json.dumps(cgd_curve.to_dict()))["groups"]
    assert [group["n"] for group in groups] == [65, 63]
    ax = cgd_curve.plot(ax=Figure().add_subplot())
    assert ax.get_ylabel() == "Mean cumulative number of events"
    assert ax.lines[0].get_ydata()[[0, -1]].tolist() == [0, cgd_curve.tidy().estimate.max()]
    cgd_curve.report(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert "Mean cumulative function" in html
    assert not any(phrase in html for phrase in ("median", "Kaplan", "survival function"))


@pytest.mark.parametrize("kind", ["survival", "risk", "rmst", "median", "quantile"])
def test_rejects_single_event_predictions(cgd_curve, kind):
    with pytest.raises(ar.ModelError, match="time to the first event"):
        cgd_curve.predict(kind, times=100)
