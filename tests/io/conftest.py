import pandas as pd
import pytest

from tests.support.input_files import simulate_cohort


@pytest.fixture
def cohort():
    return simulate_cohort()


@pytest.fixture
def dated_eyes(eyes):
    """Return the retinopathy data with `time` in days, and dates `born`, `start` and `end`."""
    start_date = pd.Timestamp("2001-01-01") + pd.to_timedelta(eyes.id, "D")
    follow_up_days = (30 * eyes.time).round()
    birth_date = start_date - pd.to_timedelta(9000 + 7 * eyes.id, "D")
    return eyes.assign(
        time=follow_up_days,
        born=birth_date,
        start=start_date,
        end=start_date + pd.to_timedelta(follow_up_days, "D"),
    )
