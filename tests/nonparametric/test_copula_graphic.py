"""The copula-graphic estimator of survival under dependent censoring."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.dependent_censoring import (
    THETA_BY_COPULA,
    sample_copula_pairs,
    simulate_dropout_trial,
)

GROUPED_FORMULA = "Surv(time, event) ~ x"
POOLED_FORMULA = "Surv(time, event) ~ 1"


@pytest.fixture(scope="module")
def data():
    return simulate_dropout_trial(0, 2000, max_entry_time=0.4)


def test_clayton_curve_matches_hand_calculation():
    # Clayton(2) has phi(u) = u^-2 - 1. Of 4 rows, events take 1 to 3/4 and, after a dropout, 2/4
    # to 1/4. So phi(S) is 7/9, and then 7/9 + 12.
    rows = {"time": [1, 2, 3, 4], "event": [1, 0, 1, 0]}
    options = {"censoring_copula": "clayton", "tau": 0.5, "administrative": False}
    curve = ar.curve(POOLED_FORMULA, rows, **options)
    np.testing.assert_allclose(curve.tidy()["estimate"], [3 / 4, (1 + 7 / 9 + 12) ** -0.5])
    assert "Clayton copula joins event and dropout" in curve.summary()


@pytest.mark.parametrize(("copula", "tau"), [("frank", 0), ("clayton", 1e-10), ("gumbel", 1e-10)])
def test_equals_kaplan_meier_at_independence(data, copula, tau):
    tied_data = data.assign(time=np.ceil(data.time * 50) / 50)
    kaplan_meier = ar.curve(GROUPED_FORMULA, tied_data, entry="entry")
    options = {"censoring_copula": copula, "tau": tau, "administrative": False}
    copula_graphic = ar.curve(GROUPED_FORMULA, tied_data, entry="entry", **options)
    pd.testing.assert_frame_equal(copula_graphic.tidy(), kaplan_meier.tidy(), rtol=1e-6)
    for kind in ("survival", "rmst"):
        pd.testing.assert_frame_equal(
            *(curve.predict(kind, times=1, given=0.3) for curve in (copula_graphic, kaplan_meier))
        )


def test_standard_errors_equal_infinitesimal_jackknife():
    data = simulate_dropout_trial(1, 40)
    data["time"] = np.ceil(data["time"] * 20) / 20

    def predict_with_weights(weights):
        options = {"tau": 0.6, "censoring_copula": "clayton", "administrative": "z > 1"}
        curve = ar.curve(POOLED_FORMULA, data.assign(w=weights), weights="w", **options)
        requests = [("survival", 0), ("survival", 0.3), ("rmst", 0.3)]
        return pd.concat(curve.predict(kind, times=0.8, given=given) for kind, given in requests)

    unweighted_predictions = predict_with_weights(1.0)
    derivatives = [
        (predict_with_weights(1 + step)["estimate"] - unweighted_predictions["estimate"]) / 1e-7
        for step in 1e-7 * np.eye(40)
    ]
    expected = np.linalg.norm(derivatives, axis=0)
    np.testing.assert_allclose(unweighted_predictions["std.error"], expected, rtol=1e-5)


def test_recovers_true_survival_where_kaplan_meier_is_biased():
    rng = np.random.default_rng(2)
    row_count = 30_000
    survival_probabilities = sample_copula_pairs(rng, "frank", THETA_BY_COPULA["frank"], row_count)
    event_time, dropout_time = -np.log(survival_probabilities)
    entry = rng.uniform(-0.3, 0.5, row_count).clip(0)
    end_time = rng.uniform(0.5, 3, row_count)
    time = np.min([event_time, dropout_time, end_time], axis=0)
    columns = {"time": time, "event": time == event_time, "entry": entry, "end": end_time}
    data = pd.DataFrame(columns)[time > entry]

    curve = ar.curve(POOLED_FORMULA, data, entry="entry", administrative="time >= end", tau=0.5)
    predictions = curve.predict(times=[0.5, 1, 1.5])
    errors = predictions["estimate"] - np.exp(-predictions["time"])
    assert (abs(errors) < 2.5 * predictions["std.error"]).all()
    kaplan_meier = ar.curve(POOLED_FORMULA, data, entry="entry")
    assert kaplan_meier.predict(times=1)["estimate"][0] > np.exp(-1) + 0.1


@pytest.mark.parametrize("administrative", [None, 1, 'reason == "end"'])
def test_administrative_censoring_is_not_counted_as_dropout(data, administrative):
    data = data.assign(time=data.time.clip(upper=1), event=data.event * (data.time < 1))
    data["reason"] = np.select([data.event == 1, data.time == 1], [None, "end"], "lost")
    summary = ar.curve(POOLED_FORMULA, data, tau=0.4, administrative=administrative).summary()
    dropout_count = (data.reason == "lost").sum()
    assert f"{dropout_count} rows dropped out; {(data.time == 1).sum()} censored" in summary
    assert "2,000 rows" in summary


def test_rejects_unsupported_options_and_data(data):
    with pytest.raises(ar.ModelError, match="Give Kendall's tau"):
        ar.curve(GROUPED_FORMULA, data, censoring_copula="frank", administrative=False)
    with pytest.raises(ar.ModelError, match="assumes independent censoring"):
        ar.curve(GROUPED_FORMULA, data, tau=0.2, administrative=False).logrank()
    with pytest.raises(ar.ModelError, match="follow-up ended"):
        ar.curve("Interval(time, time + 1) ~ 1", data, tau=0.2)
    rows = {"entry": [0, 0, 2, 2], "time": [1, 2, 3, 5], "event": [1, 0, 1, 0]}
    with pytest.raises(ar.DataError, match="Everybody at risk at 2 drops out"):
        ar.curve(POOLED_FORMULA, rows, entry="entry", tau=0.2, administrative=False)
