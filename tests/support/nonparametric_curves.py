"""Simulated data and curve builders for the tests of nonparametric estimators."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.reference import REFERENCE_DIRECTORY, REFERENCE_FITS

POOLED_FORMULA = "Surv(time, event) ~ 1"
RECURRENT_FORMULA = "Surv(start, stop, event) ~ treat"  # for the cgd reference dataset

# Each estimator's response and options, for the data of `simulate_clustered_rows`.
ESTIMATORS = {
    "kaplan_meier": ("Surv(time, event)", {"entry": "entry"}),
    "aalen_johansen": ("Surv(time, event)", {"entry": "entry", "cause": "cause"}),
    "copula_graphic": (
        "Surv(time, event)",
        {"entry": "entry", "tau": 0.5, "administrative": "time > 1.5"},
    ),
    "turnbull": ("Interval(lower, upper)", {"entry": "entry"}),
    "right_truncated": ("Interval(lower, upper)", {"right_truncation": "limit"}),
}


def build_curve(estimator, data, terms="1", **options):
    """Return the curve of `data` by the `estimator` in `ESTIMATORS`, grouped by `terms`."""
    response, estimator_options = ESTIMATORS[estimator]
    return ar.curve(f"{response} ~ {terms}", data, **estimator_options, **options)


def build_verified_reference_curve(case_name):
    """Estimate the survival curve `REFERENCE_FITS[case_name]`, and assert that it matches.

    Return the curve, its predictions at the reference times, and the case's "extra" dictionary of
    expected values.
    """
    case = REFERENCE_FITS[case_name]
    expected = case["extra"]
    curve = ar.curve(case["formula"], REFERENCE_DIRECTORY / case["data"], **case["options"])
    assert curve.loglik == pytest.approx(case["loglik"], abs=1e-6)
    predictions = curve.predict(times=expected["curve"]["t"])
    np.testing.assert_allclose(predictions["estimate"], expected["curve"]["survival"], rtol=1e-7)
    return curve, predictions, expected


def add_weights_and_entry_times(retinopathy):
    """Return the `retinopathy` data with deterministic "weight" and "entry" columns."""
    entry = np.minimum(retinopathy.id % 7, retinopathy.time // 2)
    return retinopathy.assign(weight=retinopathy.risk / 7, entry=entry)


def simulate_clustered_rows(row_count=90, seed=0):
    """Return `row_count` tied, weighted rows in 12 clusters, a third of them with delayed entry."""
    rng = np.random.default_rng(seed)
    entry = rng.choice([0, 0, 0.25], row_count)
    time = entry + np.ceil(4 * rng.exponential(size=row_count)) / 4
    event = rng.random(row_count) < 0.7
    columns = {
        "entry": entry,
        "time": time,
        "event": event,
        "lower": np.where(event, time - rng.choice([0.25, 0.5], row_count), time).clip(0),
        "upper": np.where(event, time, np.inf),
        "limit": np.where(event & (rng.random(row_count) < 0.4), time + 0.5, np.inf),
        "cause": rng.choice(["a", "b"], row_count),
        "arm": rng.integers(2, size=row_count),
        "site": rng.integers(2, size=row_count),
        "id": rng.integers(12, size=row_count),
        "weight": rng.lognormal(size=row_count),
    }
    return pd.DataFrame(columns)


def simulate_recurrent_events(unit_count=60, seed=0):
    """Return start-stop rows of `unit_count` subjects followed to time 1, and event counts."""
    rng = np.random.default_rng(seed)
    event_counts = rng.poisson(5 * rng.exponential(size=unit_count))
    rows = []
    for unit, event_count in enumerate(event_counts):
        stop_times = np.append(np.sort(rng.uniform(size=event_count)), 1)
        start_times = [0, *stop_times[:-1]]
        rows += [
            (unit, start, stop, stop < 1)
            for start, stop in zip(start_times, stop_times, strict=True)
        ]
    data = pd.DataFrame(rows, columns=["unit", "start", "stop", "event"])
    return data.assign(cause=rng.choice(["a", "b"], len(data))), event_counts
