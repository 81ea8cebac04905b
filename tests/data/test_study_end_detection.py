"""Informative censoring requires a study end that is declared, or that the data show."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar

FORMULA = "Surv(time, event) ~ x"


def simulate_staggered_entry(seed, row_count=4000, max_follow_up=np.inf, end_range=(0.3, 1.5)):
    """Simulate `row_count` subjects with exponential event and dropout times.

    Administrative censoring times are uniform on `end_range`, and capped at `max_follow_up`.
    """
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=row_count)
    event_time, dropout_time = rng.exponential(size=(2, row_count))
    study_end_time = np.minimum(rng.uniform(*end_range, row_count), max_follow_up)
    time = np.min([event_time, dropout_time, study_end_time], axis=0)
    return pd.DataFrame({"time": time, "event": time == event_time, "x": x, "end": study_end_time})


@pytest.mark.parametrize(
    ("entry_point", "options"),
    [(ar.fit, {"censoring": "~ x"}), (ar.sensitivity, {}), (ar.curve, {"tau": 0.3})],
)
def test_staggered_study_end_is_not_assumed_to_be_dropout(entry_point, options):
    with pytest.raises(ar.DataError, match=r"no point mass.*administrative=False"):
        entry_point(FORMULA, simulate_staggered_entry(0), **options)


@pytest.mark.parametrize("time_resolution", [0.01, 0.05, 0.25])
def test_ties_from_rounding_are_not_detected_as_study_end(time_resolution):
    data = simulate_staggered_entry(0, 20_000)
    data["time"] = np.ceil(data["time"] / time_resolution) * time_resolution
    assert (data["time"] == data["time"].max()).sum() > 3
    with pytest.raises(ar.DataError, match="no point mass"):
        ar.curve(FORMULA, data, tau=0.3)


def test_capped_follow_up_with_staggered_entry_is_rejected():
    with pytest.raises(ar.DataError, match=r"jumps near 0\.[56].*administrative="):
        ar.curve(
            FORMULA, simulate_staggered_entry(0, max_follow_up=1, end_range=(0.6, 1.2)), tau=0.3
        )


@pytest.mark.parametrize("time_resolution", [1e-9, 0.01, 0.1])
def test_common_study_end_is_detected(time_resolution):
    data = simulate_staggered_entry(0, max_follow_up=1, end_range=(2, 3))
    data["time"] = np.ceil(data["time"] / time_resolution) * time_resolution
    detected_end_curve, declared_end_curve = (
        ar.curve(FORMULA, data, tau=0.3, administrative=end_time) for end_time in (None, 1)
    )
    pd.testing.assert_frame_equal(detected_end_curve.tidy(), declared_end_curve.tidy())


def test_large_sampling_weight_is_not_detected_as_study_end():
    data = simulate_staggered_entry(0).assign(weight=1.5)
    data.loc[data["time"].idxmax(), ["event", "weight"]] = False, 500.5
    with pytest.raises(ar.DataError, match="no point mass"):
        ar.fit(FORMULA, data, censoring="~ x", weights="weight")


def test_administrative_false_marks_every_censored_row_as_dropout():
    data = simulate_staggered_entry(0, max_follow_up=1)
    curve = ar.curve(FORMULA, data, tau=0.3, administrative=False)
    assert f"{(~data['event']).sum():,} rows dropped out; 0 censored" in curve.summary()
