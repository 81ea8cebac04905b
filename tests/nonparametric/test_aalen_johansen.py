"""The Aalen-Johansen estimator of the cumulative incidence under competing risks."""

import json

import numpy as np
import pytest

import atrisk as ar
from tests.support.competing_risks import AGE_SCALE_RESPONSE, RESPONSE, pivot_by_cause, read_mgus
from tests.support.reference import R_SURVIVAL_RESULTS


def test_incidence_matches_hand_calculation():
    # At time 2, one of 3 rows has cause a: 1/3. Then a row enters, and at time 3 one of 3 has
    # cause b: 2/3 * 1/3. At time 5 the last row has cause a, which adds the remaining 4/9.
    data = {"entry": [0, 0, 0, 2.5], "time": [2, 3, 4, 5], "event": [1, 1, 0, 1]}
    data["reason"] = ["a", "b", None, "a"]
    curve = ar.curve("Surv(time, event) ~ 1", data, entry="entry", cause="reason")
    predictions = curve.predict(times=[1, 2, 4, 9])
    expected = [[0, 1 / 3, 1 / 3, 7 / 9], [0, 0, 2 / 9, 2 / 9]]
    np.testing.assert_allclose(pivot_by_cause(predictions).T, expected)
    assert predictions["std.error"][1] == pytest.approx((2 / 27) ** 0.5)  # binomial
    np.testing.assert_allclose(curve.predict(times=5, given=2)["estimate"], [2 / 3, 1 / 3])
    assert curve.tidy()["n.event"].tolist() == [1, 1, 1]
    assert json.loads(json.dumps(curve.to_dict()))["estimator"] in curve.summary()


def test_incidence_and_standard_errors_match_r():
    curve = ar.curve(f"{RESPONSE} ~ sex", read_mgus(), cause="status")
    predictions = curve.predict(times=[12, 120, 300])
    expected = R_SURVIVAL_RESULTS["aalen_johansen"]
    np.testing.assert_allclose(pivot_by_cause(predictions), expected["risk"])
    np.testing.assert_allclose(pivot_by_cause(predictions, "std.error"), expected["risk_se"])


def test_left_truncated_incidence_matches_r():
    curve = ar.curve(f"{AGE_SCALE_RESPONSE} ~ 1", read_mgus(), cause="status", entry="entry")
    actual = pivot_by_cause(curve.predict(times=[720, 900, 1080]))
    np.testing.assert_allclose(actual, R_SURVIVAL_RESULTS["aalen_johansen_entry"]["risk"])


def test_rejects_cause_coded_as_censoring():
    with pytest.raises(ar.DataError, match=r"holds 'death'.*every cause as an event"):
        ar.curve('Surv(months, status == "death") ~ 1', read_mgus(), cause="status")


def test_rejects_event_with_missing_cause():
    data = read_mgus()
    data["reason"] = data.status.mask(data.index == 3)
    with pytest.raises(ar.DataError, match=r"an event with no cause.\n  row 3"):
        ar.curve(f"{RESPONSE} ~ 1", data, cause="reason")


def test_rejects_interval_censoring():
    with pytest.raises(ar.ModelError, match="follow-up ended"):
        ar.curve("Interval(months, months + 1) ~ 1", read_mgus(), cause="status")


def test_rejects_survival_prediction():
    with pytest.raises(ar.ModelError, match='"risk" of each cause'):
        ar.curve(f"{RESPONSE} ~ 1", read_mgus(), cause="status").predict("survival", times=3)
