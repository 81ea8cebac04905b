"""Tests of the validation of survival responses."""

import numpy as np
import pytest

import atrisk as ar
from tests.support.input_files import NULL_FORMULA, get_data_summary, simulate_cohort


def test_rejects_counting_process_rows_with_right_truncation(eyes):
    with pytest.raises(ar.DataError, match="start-stop rows that end without the event"):
        ar.fit("Surv(a, time, event) ~ treated", eyes.assign(a=0, b=99), right_truncation="b")


@pytest.mark.parametrize(
    ("event", "intact_row_count", "description"),
    [(0, 0, "are censored"), (0, 40, "are censored"), (1, 0, "have the event")],
)
def test_rejects_times_missing_by_event_status(event, intact_row_count, description):
    cohort = simulate_cohort()
    time = cohort["time"].mask((cohort["event"] == event) & (cohort.index >= intact_row_count))
    with pytest.raises(ar.DataError, match=f"{description} and have no 'time'"):
        ar.curve(NULL_FORMULA, cohort.assign(time=time))


def test_drops_few_rows_with_missing_times():
    cohort = simulate_cohort()
    cohort.loc[cohort.index[cohort["event"] == 0][:3], "time"] = np.nan
    assert get_data_summary(NULL_FORMULA, cohort).dropped_count == 3
