"""Splitting follow-up into episodes, and merging time-varying covariates and recurrent events."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.command_line import run_json_command

SUBJECTS = pd.DataFrame(
    {
        "id": [7, 8, 9],
        "time": [10.0, 4.0, 6.0],
        "status": ["dead", "alive", "dead"],
        "dose": [1.0, 2.0, np.nan],
        "wait": [3.0, np.nan, 6.0],
    }
)
MEASUREMENTS = pd.DataFrame(
    {
        "id": [7, 7, 9, 8, 9, 9],
        "day": [5.0, 2.0, 1.0, -1.0, 6.0, 2.0],
        "dose": [4.0, 3.0, 5.0, 6.0, 7.0, np.nan],
    }
)


def test_split_assigns_an_event_at_a_cut_to_the_earlier_episode():
    episodes = ar.split_episodes(SUBJECTS, [6, 2], event="status", id="subject")
    columns = ["subject", "start", "stop", "event", "episode"]
    assert episodes[columns].to_numpy().tolist() == [
        [1, 0, 2, 0, 1],
        [1, 2, 6, 0, 2],
        [1, 6, 10, 1, 3],
        [2, 0, 2, 0, 1],
        [2, 2, 4, 0, 2],
        [3, 0, 2, 0, 1],
        [3, 2, 6, 1, 2],
    ]


def test_split_makes_no_episode_from_rounding_error_and_keeps_missing_rows():
    rows = {"entry": [0.3, 0, 0], "time": [0.1 + 0.2 + 0.3, np.nan, 1], "event": [1, 0, np.nan]}
    episodes = ar.split_episodes(rows, [0.1 + 0.2, 0.6], start="entry", id="subject")
    assert episodes.subject.tolist() == [1, 2, 3, 3, 3]
    assert episodes.event.isna().tolist() == [False, False, True, True, True]


@pytest.mark.parametrize("seed", range(3))
def test_splitting_does_not_change_a_fit(seed):
    rng = np.random.default_rng(seed)
    heart = ar.datasets.load("heart")
    cuts = rng.choice(heart.stop, 8)
    episodes = ar.split_episodes(heart, cuts, time="stop", start="start")
    fit, split_fit = (
        ar.fit("Surv(start, stop, event) ~ age + transplant", rows, dist="cox", cluster="id")
        for rows in (heart, episodes)
    )
    np.testing.assert_allclose(split_fit.tidy().iloc[:, 1:], fit.tidy().iloc[:, 1:], rtol=1e-7)


def test_merge_carries_values_forward_and_ignores_those_at_the_end():
    episodes = ar.merge_episodes(
        SUBJECTS, MEASUREMENTS, onsets={"operated": "wait"}, event="status", update_time="day"
    )
    np.testing.assert_array_equal(
        episodes[["id", "start", "stop", "event", "dose", "operated"]],
        [
            [7, 0, 2, 0, 1, 0],
            [7, 2, 3, 0, 3, 0],
            [7, 3, 5, 0, 3, 1],
            [7, 5, 10, 1, 4, 1],
            [8, 0, 4, 0, 6, 0],
            [9, 0, 1, 0, np.nan, 0],
            [9, 1, 6, 1, 5, 0],
        ],
    )


def test_merge_marks_and_counts_recurrent_events():
    recurrences = {"id": [7, 8, 7, 9, 9], "time": [6, 4, 2, 0.5, 8]}
    subjects = SUBJECTS.assign(entry=[0, 0, 1])
    episodes = ar.merge_episodes(subjects, recurrences=recurrences, event=None, start="entry")
    columns = ["id", "start", "stop", "recurrence", "prior_recurrences"]
    assert episodes[columns].to_numpy().tolist() == [
        [7, 0, 2, 1, 0],
        [7, 2, 6, 1, 1],
        [7, 6, 10, 0, 2],
        [8, 0, 4, 1, 0],
        [9, 1, 6, 0, 1],
    ]


def test_merge_rebuilds_the_heart_transplant_rows():
    heart = ar.datasets.load("heart")
    subjects = heart.groupby("id").last().reset_index()
    subjects["wait"] = subjects.start.where(subjects.start > 0)
    episodes = ar.merge_episodes(
        subjects.drop(columns="start"), onsets={"operated": "wait"}, time="stop"
    )
    columns = ["id", "start", "stop", "event"]
    np.testing.assert_array_equal(episodes[columns], heart[columns])
    np.testing.assert_array_equal(episodes.operated, heart.start > 0)


def test_factor_is_missing_before_its_first_measurement():
    stages = {"id": [7, 7], "time": [1, 2], "stage": pd.Categorical(["II", "I"], ["II", "I"])}
    episodes = ar.merge_episodes(SUBJECTS.head(1), stages, event="status")
    assert episodes.stage.cat.codes.tolist() == [-1, 0, 1]


def test_rows_of_unknown_subjects_are_reported():
    with pytest.warns(UserWarning, match=r"3 of 6 rows have an 'id' that is not in subjects"):
        ar.merge_episodes(SUBJECTS.head(2), MEASUREMENTS, event="status", update_time="day")


@pytest.mark.parametrize(
    ("subjects", "measurements", "message"),
    [
        (SUBJECTS.assign(id=7), MEASUREMENTS, "share their 'id'"),
        (SUBJECTS.assign(time=-1), MEASUREMENTS, "negative or infinite time"),
        (SUBJECTS.assign(stop=1), MEASUREMENTS, "two columns named 'stop'"),
        (SUBJECTS, MEASUREMENTS.assign(day=1), "conflicting values of 'dose'"),
        (SUBJECTS, MEASUREMENTS.assign(day=np.nan), "no finite 'day'"),
        (SUBJECTS, MEASUREMENTS.assign(id="007"), "Write the identifiers alike"),
    ],
)
def test_invalid_tables_are_refused(subjects, measurements, message):
    with pytest.raises(ar.DataError, match=message):
        ar.merge_episodes(subjects, measurements, event="status", update_time="day")


def test_split_reads_dates_and_conditions_from_a_file(tmp_path):
    path = tmp_path / "subjects.csv"
    path.write_text(
        "enrolled,last,status\n2020-01-01,2020-03-01,relapse\n2020-02-01,2020-02-11,lost\n"
    )
    episodes = ar.split_episodes(path, [30], time="days(enrolled, last)", event='status != "lost"')
    assert episodes[["start", "stop", "event", "status"]].to_numpy().tolist() == [
        [0, 30, 0, "relapse"],
        [30, 60, 1, "relapse"],
        [0, 10, 0, "lost"],
    ]


def test_too_many_episodes_are_refused():
    rows = {"time": np.ones(30_000), "event": np.ones(30_000)}
    with pytest.raises(ar.ModelError, match="the limit is 20,000,000"):
        ar.split_episodes(rows, np.linspace(0, 1, 1_000))


def test_commands_equal_the_functions(tmp_path):
    subjects_path, measurements_path = tmp_path / "subjects.csv", tmp_path / "doses.parquet"
    SUBJECTS.to_csv(subjects_path, index=False)
    MEASUREMENTS.to_parquet(measurements_path)
    merge_options = ["--covariates", measurements_path, "--update-time", "day"]
    merged = run_json_command("merge", subjects_path, "--event", "status", *merge_options)
    split = run_json_command("split", subjects_path, "--event", "status", "--cuts", "2,6")
    expected_merged = ar.merge_episodes(SUBJECTS, MEASUREMENTS, event="status", update_time="day")
    expected_split = ar.split_episodes(SUBJECTS, [2, 6], event="status")
    for result, expected in ((merged, expected_merged), (split, expected_split)):
        episodes = pd.DataFrame(result["episodes"])
        assert list(episodes) == list(expected)
        np.testing.assert_array_equal(episodes.astype(float), expected)
