"""Predictions from fits to recurrent events."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar


def simulate_recurrent_events():
    """Return start-stop rows of 60 subjects followed to time 1, and their event counts."""
    rng = np.random.default_rng(0)
    arms = np.arange(60) % 2
    event_counts = rng.poisson((3 + 2 * arms) * rng.exponential(size=60))
    rows = []
    for unit, count in enumerate(event_counts):
        stop_times = np.append(np.sort(rng.uniform(size=count)), 1.0)
        for start, stop in zip(np.append(0, stop_times[:-1]), stop_times, strict=True):
            rows.append((unit, arms[unit], start, stop, int(stop < 1), 1 + unit % 3 % 2))
    return pd.DataFrame(
        rows, columns=["unit", "arm", "start", "stop", "event", "cause"]
    ), event_counts


def test_cox_mean_cumulative_function_has_the_standard_error_of_a_mean():
    data, event_counts = simulate_recurrent_events()
    fit = ar.fit("Surv(start, stop, event) ~ 1", data, dist="cox", cluster="unit")
    row = fit.predict(kind="cumhaz", times=1).iloc[0]
    assert (row["estimate"], row["std.error"]) == pytest.approx(
        (event_counts.mean(), event_counts.std() / 60**0.5)
    )


@pytest.mark.parametrize("dist", ["cox", "exponential"])
def test_standardised_mean_cumulative_function_is_the_mean_count(dist):
    data, event_counts = simulate_recurrent_events()
    fit = ar.fit("Surv(start, stop, event) ~ arm", data, dist=dist, cluster="unit")
    subjects = data.drop_duplicates("unit")
    assert fit.standardise(subjects, "cumhaz", times=1).estimate.item() == pytest.approx(
        event_counts.mean()
    )
    with pytest.raises(ar.DataError, match="one row for each subject"):
        fit.standardise(data, "cumhaz", times=1)


@pytest.mark.parametrize("cluster", ["unit", None])
def test_single_event_predictions_are_rejected(cluster, tmp_path):
    data, _ = simulate_recurrent_events()
    formula = "Surv(start, stop, event) ~ arm"
    ar.fit(formula, data, dist="cox", cluster=cluster).save(tmp_path / "model.json")
    fit = ar.load(tmp_path / "model.json")
    assert ("Poisson process" in str(fit)) == (cluster is None)
    for kind, times in {"survival": 1, "risk": 1, "rmst": 1, "median": None}.items():
        for method in (fit.predict, fit.standardise):
            with pytest.raises(ar.ModelError, match="recurrent events"):
                method({"arm": 0}, kind, times=times)
    with pytest.raises(ar.ModelError, match="recurrent events"):
        fit.simulate({"arm": 0})
    with pytest.raises(ar.ModelError, match="do not compete"):
        ar.competing(formula, data, cause="cause", dist="cox", cluster=cluster).predict(
            {"arm": 0}, times=1
        )


def test_mean_count_under_frailty_requires_conditional_effect():
    data, event_counts = simulate_recurrent_events()
    fit = ar.fit("Surv(start, stop, event) ~ (1 | unit)", data, dist="cox", frailty="gamma")
    with pytest.raises(ar.ModelError, match='effect="conditional"'):
        fit.predict(kind="cumhaz", times=1)
    mean_count = fit.predict(kind="mcf", times=1, effect="conditional")["estimate"].item()
    assert mean_count == pytest.approx(event_counts.mean(), rel=1e-4)
