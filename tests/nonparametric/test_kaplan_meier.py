"""The Kaplan-Meier and Nelson-Aalen estimators, against R and hand calculations."""

import numpy as np
import pytest

import atrisk as ar
from tests.support.nonparametric_curves import POOLED_FORMULA, build_verified_reference_curve
from tests.support.reference import R_SURVIVAL_RESULTS, assert_curves_match, read_reference_dataset


def test_curve_with_delayed_entry_matches_r():
    curve, predictions, expected = build_verified_reference_curve("channing_kaplan_meier")
    np.testing.assert_allclose(
        predictions[["std.error", "conf.low", "conf.high"]].T,
        [expected["curve"][key] for key in ("greenwood_se", "lower95", "upper95")],
    )
    assert curve.predict("median")["estimate"].item() == pytest.approx(expected["median"])
    # R's summary gives the number at risk at the next time in the data, so count it directly.
    residents = read_reference_dataset("channing")
    assert list(predictions["n.risk"]) == [
        ((residents.entry < time) & (time <= residents.time)).sum() for time in predictions.time
    ]


def test_grouped_curves_match_r(lung):
    curve = ar.curve("Surv(time, event) ~ sex", lung)
    expected = R_SURVIVAL_RESULTS["kaplan_meier"]
    assert_curves_match(curve.predict, expected, [100, 365, 700], 600)
    np.testing.assert_allclose(curve.predict("rmst", times=600)["std.error"], expected["rmst_se"])
    cumhaz_errors = curve.predict("cumhaz", times=[100, 365, 700])["std.error"]
    np.testing.assert_allclose(cumhaz_errors, R_SURVIVAL_RESULTS["nelson_aalen_se"])


def test_steps_match_hand_calculation():
    # 1 of 5 fails at 0 and 1 of 4 at 2; the one censored at 2 is still at risk then. 1 of 2 at 3.
    curve = ar.curve(POOLED_FORMULA, {"time": [2, 0, 3, 2, 5], "event": [1, 1, 1, 0, 0]})
    table = curve.tidy()[["time", "n.risk", "n.event", "n.censor", "estimate"]]
    np.testing.assert_allclose(table, [[0, 5, 1, 0, 0.8], [2, 4, 1, 1, 0.6], [3, 2, 1, 1, 0.3]])
    assert curve.predict("rmst", times=4)["estimate"].item() == pytest.approx(1.6 + 0.6 + 0.3)
    assert curve.predict("quantile", p=0.4)["estimate"].item() == pytest.approx(2.5)
    assert curve.predict(times=[5, 6])["estimate"].isna().tolist() == [False, True]


def test_rows_with_zero_entry_time_are_at_risk_at_zero():
    data = {"entry": [0, 0, 1], "time": [2, 3, 4], "event": [1, 0, 1]}
    predictions = ar.curve(POOLED_FORMULA, data, entry="entry").predict(times=[0, 1, 2])
    assert predictions["n.risk"].tolist() == [2, 2, 3]


def test_rejects_hazard_rate_prediction(lung):
    with pytest.raises(ar.ModelError, match="no hazard rate"):
        ar.curve(POOLED_FORMULA, lung).predict("hazard", times=1)
