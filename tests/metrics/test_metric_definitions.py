"""The metrics against direct sums, numerical derivatives and equivalent layouts of the data."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk import metrics
from atrisk.metrics import pair_sums

RESPONSE = "Surv(time, status != 0)"
CAUSE = {"cause": "status", "of": 1}
CURVES = {"risks": ["risk_2", "risk_4"], "times": [2, 4]}
METRIC_OPTIONS = {
    "concordance": {"score": "risk_2", "weighting": "uno", "tau": 4},
    "auc": CURVES,
    "brier_score": CURVES,
    "integrated_brier_score": CURVES,
    "calibration": CURVES,
    "calibration_curve": CURVES | {"method": "spline", "groups": 3},
    "log_likelihood": CURVES,
}


def simulate_rows(row_count=40):
    """Return rows with tied times and risks, two causes, delayed entry and weights."""
    rng = np.random.default_rng(3)
    risk = rng.integers(1, 9, row_count) / 20
    entry = rng.choice([0, 0, 1, 2], row_count)
    time = entry + np.ceil(rng.exponential(0.7 / risk))
    status = rng.choice([0, 1, 1, 1, 2], row_count)
    columns = {"entry": entry, "time": time, "status": status, "risk_2": risk, "risk_4": 2 * risk}
    return pd.DataFrame(columns).assign(count=rng.integers(1, 4, row_count), id=range(row_count))


@pytest.mark.parametrize(("item_count", "value_count"), [(1, 1), (2, 2), (75, 6), (333, 10**6)])
def test_pair_sums_equal_direct_sums(item_count, value_count, monkeypatch):
    monkeypatch.setattr(pair_sums, "_BLOCK_SIZE", 32)
    rng = np.random.default_rng(0)
    steps, scores = rng.integers(value_count, size=(2, item_count))
    case_weights, control_weights = rng.normal(size=(2, item_count))
    ranks = pair_sums.rank_scores(scores)
    sums = pair_sums.sum_ordered_pairs(steps, ranks, case_weights, control_weights)
    is_pair = steps[:, None] < steps
    signs = np.sign(scores[:, None] - scores) * is_pair
    expected = [
        signs @ control_weights,
        is_pair @ control_weights,
        case_weights @ signs,
        case_weights @ is_pair,
    ]
    actual = [sums.case_signs, sums.case_totals, sums.control_signs, sums.control_totals]
    np.testing.assert_allclose(actual, np.array(expected)[:, sums.order], atol=1e-11)
    assert sums.tied_score == pytest.approx(
        case_weights @ (is_pair & (signs == 0)) @ control_weights
    )


def test_brier_score_after_delayed_entry():
    # At time 1, one of two rows fails: mass 1/2. The two at risk at time 3 have 1/4 each.
    data = {"entry": [0, 0, 2], "time": [1, 5, 4], "status": [1, 0, 1]}
    table = metrics.brier_score(RESPONSE, data, risks=[0.8, 0.2, 0.4], times=3, entry="entry")
    assert table["estimate"][0] == pytest.approx(0.2**2 / 2 + 0.2**2 / 4 + 0.4**2 / 4)


def test_follow_up_may_end_at_the_horizon():
    data = {"time": [1, 5, 5], "status": [1, 0, 0]}
    table = metrics.brier_score(RESPONSE, data, risks=[0.8, 0.2, 0.4], times=5)
    assert table["estimate"][0] == pytest.approx((0.2**2 + 0.2**2 + 0.4**2) / 3)


def test_competing_events_are_controls_in_the_concordance():
    # The case at 2 outranks the competing event and the case at 3, but not the survivor. The case
    # at 3 outranks only the competing event.
    data = {"time": [1, 2, 3, 4], "status": [2, 1, 1, 0]}
    table = metrics.concordance(RESPONSE, data, score=[1, 3, 2, 4], **CAUSE)
    assert table["estimate"][0] == pytest.approx(3 / 5)


def test_log_likelihood_of_each_record_type():
    # The hazard is 1. The rows are exact, right-censored and interval-censored after entry at 1.
    data = {"lower": [2, 3, 2], "upper": [2, np.inf, 3], "entry": [0, 0, 1]}
    risks = np.tile(-np.expm1([-1.0, -3.0]), (3, 1))
    table = metrics.log_likelihood(
        "Interval(lower, upper)", data, risks=risks, times=[1, 3], entry="entry"
    )
    assert table["estimate"][0] == pytest.approx((-2 - 3 + np.log(np.exp(-1) - np.exp(-2))) / 3)


def test_log_likelihood_of_competing_causes():
    # The causes have hazards 1/4 and 3/4.
    data = {"time": [1, 2, 5], "status": [1, 2, 0]}
    risks = np.full(3, -np.expm1(-3))
    table = metrics.log_likelihood(
        RESPONSE, data, risks=risks / 4, competing_risks=risks * 3 / 4, times=3, **CAUSE
    )
    assert table["estimate"][0] == pytest.approx((np.log(1 / 4) + np.log(3 / 4) - 6) / 3)


@pytest.mark.parametrize("name", METRIC_OPTIONS)
def test_frequency_weights_equal_repeated_rows(name):
    data, options = simulate_rows(), METRIC_OPTIONS[name] | {"entry": "entry"}
    weighted = getattr(metrics, name)(RESPONSE, data, weights="count", **options)
    repeated = getattr(metrics, name)(
        RESPONSE, data.loc[data.index.repeat(data["count"])], **options
    )
    pd.testing.assert_frame_equal(weighted.drop(columns="n"), repeated.drop(columns="n"))


@pytest.mark.parametrize("name", sorted(METRIC_OPTIONS.keys() - {"calibration_curve"}))
def test_splitting_rows_changes_nothing(name):
    data, options = simulate_rows(), METRIC_OPTIONS[name] | {"cluster": "id"}
    midpoints = data["time"] / 2
    split = pd.concat(
        [data.assign(entry=0, time=midpoints, status=0), data.assign(entry=midpoints)]
    )
    whole = getattr(metrics, name)(RESPONSE, data, **options)
    parts = getattr(metrics, name)("Surv(entry, time, status != 0)", split, **options)
    pd.testing.assert_frame_equal(whole.drop(columns="n"), parts.drop(columns="n"))


@pytest.mark.parametrize("name", ["concordance", "auc", "integrated_brier_score", "calibration"])
def test_standard_errors_are_the_infinitesimal_jackknife(name):
    data = simulate_rows(30)
    options = METRIC_OPTIONS[name] | CAUSE | {"entry": "entry", "weights": "weight"}

    def evaluate(log_factors):
        weighted_data = data.assign(weight=1.1 * data["count"] * np.exp(log_factors))
        return getattr(metrics, name)(RESPONSE, weighted_data, **options)

    table = evaluate(0)
    differences = [evaluate(step)["estimate"] - table["estimate"] for step in 1e-5 * np.eye(30)]
    correction = 1 if name == "concordance" else np.sqrt(30 / 29)
    expected = np.linalg.norm(differences, axis=0) / 1e-5 * correction
    np.testing.assert_allclose(table["std.error"], expected, rtol=1e-3)


def test_calibration_groups_are_kaplan_meier_estimates():
    data = simulate_rows(80).assign(risk=lambda rows: np.where(rows["risk_2"] > 0.25, 0.6, 0.3))
    table = metrics.calibration_curve(RESPONSE, data, risks="risk", times=3)
    expected = ar.curve(f"{RESPONSE} ~ risk", data).predict("risk", times=3)
    np.testing.assert_allclose(table["predicted"], [0.3, 0.6])
    np.testing.assert_allclose(table["estimate"], expected["estimate"])


def test_differences_are_paired():
    data = simulate_rows().assign(reversed=lambda rows: -rows["risk_2"])
    first, second = metrics.concordance(RESPONSE, data, score=["risk_2", "reversed"]).iloc
    assert second["difference"] == pytest.approx(1 - 2 * first["estimate"])
    assert second["difference.std.error"] == pytest.approx(2 * first["std.error"])


def test_given_equals_restarting_the_clock():
    data = simulate_rows()
    survivors = data[data["time"] > 1].assign(time=lambda rows: rows["time"] - 1)
    table = metrics.auc(RESPONSE, data, risks="risk_2", times=4, given=1)
    expected = metrics.auc(RESPONSE, survivors, risks="risk_2", times=3)
    np.testing.assert_allclose(
        table[["estimate", "std.error"]], expected[["estimate", "std.error"]]
    )


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ("Interval(entry, time)", {}, "Use metrics.log_likelihood"),
        (RESPONSE, {"weighting": "harrell", "entry": "entry"}, 'Use weighting="uno"'),
        (RESPONSE, {"weighting": "harrell", **CAUSE}, 'Use weighting="uno"'),
        (RESPONSE, {"cause": "status"}, "cause of interest"),
        (RESPONSE, {"of": 1}, "needs the column of causes"),
        (RESPONSE, {"tau": 0.5}, "No pair of rows is comparable"),
        (f"{RESPONSE} ~ count", {}, "only the response"),
    ],
)
def test_invalid_concordance_is_refused(response, options, message):
    with pytest.raises(ar.AtriskError, match=message):
        metrics.concordance(response, simulate_rows(), score="risk_2", **options)


@pytest.mark.parametrize(
    ("risks", "times", "message"),
    [
        ("count", 2, "not between 0 and 1"),
        ("risk_2", [2, 4], r"must have shape \(40, 2\)"),
        (np.full(40, np.nan), 2, "missing value in risks"),
        ("risk_2", 1000, "No row is under observation"),
    ],
)
def test_invalid_risks_are_refused(risks, times, message):
    data = simulate_rows().assign(status=lambda rows: rows["status"] * (rows["time"] < 6))
    with pytest.raises(ar.DataError, match=message):
        metrics.brier_score(RESPONSE, data, risks=risks, times=times)


def test_empty_risk_set_is_refused():
    data = {"entry": [0, 2, 2], "time": [1, 5, 3], "status": [1, 0, 1]}
    with pytest.raises(ar.DataError, match="Set given="):
        metrics.auc(RESPONSE, data, risks=[0.1, 0.2, 0.3], times=4, entry="entry")
