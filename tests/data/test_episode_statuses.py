"""The status column of split episodes agrees with their event indicator."""

import pandas as pd
import pytest

import atrisk as ar

SUBJECTS = {"id": [1, 2, 3], "time": [5, 5, 5], "status": ["relapse", "alive", "death"]}


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_episodes_before_an_event_have_the_censored_status(dtype):
    subjects = pd.DataFrame(SUBJECTS).astype({"status": dtype})
    episodes = ar.split_episodes(subjects, [2], event='status != "alive"')
    assert episodes["status"].tolist() == ["alive", "relapse", "alive", "alive", "alive", "death"]
    assert subjects["status"].tolist() == SUBJECTS["status"]


def test_merged_episodes_have_the_censored_status():
    doses = {"id": [3], "time": [1], "dose": [10]}
    episodes = ar.merge_episodes(SUBJECTS, doses, event='status != "alive"')
    assert episodes["status"].tolist() == ["relapse", "alive", "alive", "death"]


def test_status_is_repeated_if_censored_rows_have_several():
    episodes = ar.split_episodes(SUBJECTS, [2], event='status == "relapse"')
    assert episodes["status"].tolist() == ["relapse", "relapse", "alive", "alive", "death", "death"]


def test_original_condition_gives_the_original_incidence():
    cohort = ar.datasets.load("mgus")
    event = 'outcome != "censored"'
    episodes = ar.split_episodes(cohort, [70, 80], time="exit_age", event=event, start="age")
    curve = ar.curve(f"Surv(start, stop, {event}) ~ 1", episodes, cause="outcome")
    expected = ar.curve(f"Surv(exit_age, {event}) ~ 1", cohort, entry="age", cause="outcome")
    pd.testing.assert_frame_equal(curve.predict(times=85), expected.predict(times=85))


def test_ambiguous_event_error_names_the_column():
    with pytest.raises(ar.DataError, match='status == "relapse"'):
        ar.split_episodes(SUBJECTS, [2], event="status")
