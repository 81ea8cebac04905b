"""Start-stop rows: splitting follow-up at cut times, and merging time-varying covariates."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.numeric_options import parse_nonnegative_numbers
from atrisk.core.row_violations import RowViolation
from atrisk.core.types import DataLike
from atrisk.data.episode_tables import (
    FollowUpTable,
    get_column_name,
    read_all_columns,
    read_follow_up,
    read_times,
)
from atrisk.errors import DataError, ModelError, format_items
from atrisk.formula.expression import Expression
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table
from atrisk.numerics.groups import enumerate_group_members
from atrisk.numerics.tied_times import TIE_TOLERANCE

MAX_EPISODES = 20_000_000


class _SubjectUpdates(NamedTuple):
    """Values that apply to subjects from given times, in the order of the times."""

    subject_indices: np.ndarray
    times: np.ndarray
    values: pd.Series

    def find_latest(self, subject_indices: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the index of the last update of each of `subject_indices` by `times`, or -1."""
        order = np.argsort(times)
        query_times = times[order] * (1 + TIE_TOLERANCE)
        queries = pd.DataFrame({"subject": subject_indices[order], "time": query_times})
        updates = pd.DataFrame({"subject": self.subject_indices, "time": self.times})
        matches = pd.merge_asof(queries, updates.reset_index(), on="time", by="subject")
        update_indices = np.empty(len(times), int)
        update_indices[order] = matches["index"].fillna(-1)
        return update_indices


def split_episodes(
    data: DataLike,
    cuts: ArrayLike,
    *,
    time: str = "time",
    event: str = "event",
    start: str | None = None,
    id: str | None = None,
) -> pd.DataFrame:
    """Split each row's follow-up at common cut times into start-stop rows, like R's `survSplit`.

    Args:
        data: A data frame, a mapping of columns, or the path of a file.
        cuts: The times at which to split. An event at a cut time belongs to the earlier episode.
        time: The column or duration of the times at which the rows end.
        event: The column or condition of the event indicators.
        start: The column or duration of the entry or start times. By default rows start at 0.
        id: The name of a new column that numbers the rows of `data` from 1, for use as `cluster`.

    Returns:
        A row for each episode, in which the columns start, stop and event replace the three given.
        The column episode numbers the periods between `cuts` from 1. The others are repeated,
        except that if a condition such as `status != "alive"` covers several causes, the episodes
        before an event have the status of the censored rows.

    Raises:
        DataError: If a column is absent, a value is invalid, or a new column's name is in use.
        ModelError: If `cuts` is invalid, or there would be more than 20 million episodes.
    """
    cut_times = np.unique(parse_nonnegative_numbers("cuts", cuts))
    cut_times = cut_times[cut_times > np.append(0, cut_times[:-1]) * (1 + TIE_TOLERANCE)]
    follow_up = read_follow_up(data, time, event, start)
    first_periods = np.searchsorted(cut_times, follow_up.start_times * (1 + TIE_TOLERANCE), "right")
    last_periods = np.searchsorted(cut_times, follow_up.stop_times * (1 - TIE_TOLERANCE))
    is_missing = np.isnan(follow_up.start_times + follow_up.stop_times)
    episode_counts = 1 + np.where(is_missing, 0, np.maximum(last_periods - first_periods, 0))
    if episode_counts.sum() > MAX_EPISODES:
        raise ModelError(
            f"The cuts make {episode_counts.sum():,} episodes, and the limit is {MAX_EPISODES:,}. "
            "Use fewer cuts. For effects that change with time, use time_varying= in fit()."
        )
    row_indices, ranks_in_row = enumerate_group_members(episode_counts)
    periods = first_periods[row_indices] + ranks_in_row
    period_starts = np.append(0, cut_times)[periods]
    start_times = np.where(ranks_in_row > 0, period_starts, follow_up.start_times[row_indices])
    added_columns = {"episode": periods + 1} | ({} if id is None else {id: row_indices + 1})
    stop_times = _find_stop_times(follow_up, row_indices, start_times)
    return follow_up.build_episodes(row_indices, start_times, stop_times, added_columns)


def merge_episodes(
    subjects: DataLike,
    covariates: DataLike | Sequence[DataLike] | None = None,
    *,
    recurrences: DataLike | None = None,
    onsets: Mapping[str, str] | None = None,
    id: str = "id",
    time: str = "time",
    event: str | None = "event",
    start: str | None = None,
    update_time: str | None = None,
) -> pd.DataFrame:
    """Merge time-varying covariates and recurrent events into start-stop rows, like R's `tmerge`.

    A value measured at time t applies after t, so it never predicts an event at t itself.

    Args:
        subjects: A data frame or file with one row for each subject.
        covariates: A table, or a list of tables, with a row for each measurement of a subject. Each
            value is carried forward until the next one that is not missing. Before the first, it is
            the column of the same name in `subjects`, or else missing.
        recurrences: A table with a row for each recurrent event of a subject. The result's column
            recurrence marks the episodes that end in one, and prior_recurrences counts the earlier.
        onsets: New 0/1 columns, each with the column of `subjects` that holds the time at which it
            becomes 1, as in `{"transplanted": "wait"}`. A missing time means never.
        id: The column that identifies subjects in every table.
        time: The column or duration of `subjects` at which follow-up ends.
        event: The column or condition of `subjects` that marks a final event, or None.
        start: The column or duration of `subjects` with entry times. By default they are 0.
        update_time: The column or duration of the times in `covariates` and `recurrences`, on the
            scale of `time`. By default it has the name of `time`.

    Returns:
        A row for each episode, in which the columns start, stop and event replace those given by
        `start`, `time` and `event`. The other columns of `subjects` are repeated.

    Raises:
        DataError: If a column is absent, a value is invalid or missing, a subject has two rows or
            conflicting values at one time, or a new column's name is in use.
    """
    follow_up = read_follow_up(subjects, time, event, start, id)
    subject_ids = _read_subject_ids(follow_up, id)
    covariate_updates: dict[str, _SubjectUpdates] = {}
    for data in _list_tables(covariates):
        updates_by_name = _read_covariate_updates(data, subject_ids, id, update_time or time)
        if repeated_names := covariate_updates.keys() & updates_by_name.keys():
            raise DataError(f"Two covariate tables have {format_items(repeated_names)}. Keep one.")
        covariate_updates |= updates_by_name
    onset_times = {
        name: read_times(Table(subjects, Expression.from_option(option).columns), option)
        for name, option in (onsets or {}).items()
    }
    change_points = [
        (updates.subject_indices, updates.times) for updates in covariate_updates.values()
    ]
    change_points += [(np.arange(len(times)), times) for times in onset_times.values()]
    if recurrences is not None:
        event_counts = _read_recurrences(recurrences, subject_ids, id, update_time or time)
        change_points.append((event_counts.subject_indices, event_counts.times))

    row_indices, start_times = _find_episode_starts(follow_up, change_points)
    stop_times = _find_stop_times(follow_up, row_indices, start_times)
    added_columns: dict[str, np.ndarray | pd.Series] = {}
    for name, updates in covariate_updates.items():
        update_indices = updates.find_latest(row_indices, start_times)
        covariate_values = updates.values
        if name in follow_up.other_columns:
            update_indices = np.where(
                update_indices < 0, len(covariate_values) + row_indices, update_indices
            )
            covariate_values = pd.concat(
                [covariate_values, follow_up.other_columns.pop(name)], ignore_index=True
            )
        added_columns[name] = covariate_values.reindex(update_indices).reset_index(drop=True)
    for name, times in onset_times.items():
        added_columns[name] = 1 * (times[row_indices] <= start_times * (1 + TIE_TOLERANCE))
    if recurrences is not None:
        padded_counts = np.append(event_counts.values, 0)
        prior_counts = padded_counts[event_counts.find_latest(row_indices, start_times)]
        final_counts = padded_counts[event_counts.find_latest(row_indices, stop_times)]
        added_columns["recurrence"] = final_counts - prior_counts
        added_columns["prior_recurrences"] = prior_counts
    return follow_up.build_episodes(row_indices, start_times, stop_times, added_columns)


def _list_tables(tables: Any) -> list[DataLike]:
    """Return `tables`, which is one table, a list or tuple of them, or None, as a list."""
    if tables is None:
        return []
    return list(tables) if isinstance(tables, list | tuple) else [tables]


def _find_episode_starts(
    follow_up: FollowUpTable, change_points: Sequence[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row index and start time of each episode of `follow_up`, sorted by both.

    Each of `change_points` holds row indices and times, which start episodes if within follow-up.
    """
    starts = [(np.arange(len(follow_up.start_times)), follow_up.start_times)]
    for changed_rows, times in change_points:
        is_interior = (times > follow_up.start_times[changed_rows]) & (
            times < follow_up.stop_times[changed_rows] * (1 - TIE_TOLERANCE)
        )
        starts.append((changed_rows[is_interior], times[is_interior]))
    row_indices, start_times = (np.concatenate(arrays) for arrays in zip(*starts, strict=True))
    order = np.lexsort([start_times, row_indices])
    row_indices, start_times = row_indices[order], start_times[order]
    is_later = start_times > np.roll(start_times, 1) * (1 + TIE_TOLERANCE)
    is_distinct = is_later | (np.diff(row_indices, prepend=-1) > 0)
    return row_indices[is_distinct], start_times[is_distinct]


def _find_stop_times(
    follow_up: FollowUpTable, row_indices: np.ndarray, start_times: np.ndarray
) -> np.ndarray:
    """Return the end of each episode: the next of `start_times`, or the end of its row's follow-up.

    `row_indices` holds each episode's row of `follow_up`, in increasing order.
    """
    is_last_episode = np.diff(row_indices, append=-1) != 0
    return np.where(is_last_episode, follow_up.stop_times[row_indices], np.roll(start_times, -1))


def _read_ids(table: Table, id_column: str) -> pd.Index:
    """Return `id_column` of `table` as text, which matches across numeric and text columns."""
    column = table.read_column(id_column, ColumnType.IDENTIFIER)
    hint = "Give each row its subject."
    violation = RowViolation(column.isna().to_numpy(), f"have no {id_column!r}", hint)
    table.raise_for_violations([violation], {})
    if column.dtype.kind == "f" and not (column % 1).any():
        column = column.astype(int)
    return pd.Index(column.astype(str))


def _read_subject_ids(follow_up: FollowUpTable, id_column: str) -> pd.Index:
    """Return `id_column` of `follow_up`, and raise unless each subject has one complete row."""
    subject_ids = _read_ids(follow_up.table, id_column)
    violations = [
        RowViolation(
            subject_ids.duplicated(keep=False),
            f"share their {id_column!r} with another row",
            "Give subjects one row each, and their measurements in covariates.",
        ),
        RowViolation(
            np.isnan(follow_up.start_times + follow_up.stop_times),
            "have no start or end of follow-up",
            "Fill in those times, or drop the subjects.",
        ),
    ]
    follow_up.table.raise_for_violations(violations, {id_column: subject_ids.to_numpy()})
    return subject_ids


def _read_update_rows(
    data: DataLike, subject_ids: pd.Index, id_column: str, time_option: str
) -> tuple[Table, pd.DataFrame, pd.DataFrame]:
    """Read `data`, whose rows are the subjects in `id_column` at the times `time_option`.

    Return its table; its other columns; and the columns subject (an index into `subject_ids`) and
    time for the rows of known subjects, sorted by time and indexed by row number.
    """
    time_columns = Expression.from_option(time_option).columns
    update_table, frame = read_all_columns(data, time_columns, id_column)
    ids = _read_ids(update_table, id_column)
    times = read_times(update_table, time_option)
    hint = "Give each measurement or event its time, or drop the row."
    violation = RowViolation(~np.isfinite(times), f"have no finite {time_option!r}", hint)
    update_table.raise_for_violations([violation], {id_column: ids.to_numpy()})
    subject_indices = subject_ids.get_indexer(ids)
    is_known = subject_indices >= 0
    if not is_known.all():
        message = (
            f"{(~is_known).sum():,} of {len(ids):,} rows have an {id_column!r} that is not in "
            f"subjects ({format_items(ids[~is_known].unique(), 5)})"
        )
        if not is_known.any():
            raise DataError(f"{message}. Write the identifiers alike in every table.")
        warnings.warn(f"{message}, and are left out.", stacklevel=4)
    subject_times = pd.DataFrame({"subject": subject_indices, "time": times})[is_known]
    key_names = [get_column_name(frame, name) for name in (id_column, *time_columns)]
    return (
        update_table,
        frame.drop(columns=key_names),
        subject_times.sort_values("time", kind="stable"),
    )


def _read_covariate_updates(
    data: DataLike, subject_ids: pd.Index, id_column: str, time_option: str
) -> dict[str, _SubjectUpdates]:
    """Return by name the values of each covariate in `data` that are not missing.

    The other arguments are those of `_read_update_rows`.
    """
    update_table, frame, subject_times = _read_update_rows(
        data, subject_ids, id_column, time_option
    )
    updates_by_name = {}
    for name in frame.columns:
        measurements = subject_times.assign(value=frame[name]).dropna().drop_duplicates()
        _raise_for_tied_updates(update_table, measurements, f"conflicting values of {name!r}")
        updates_by_name[name] = _SubjectUpdates(
            measurements["subject"].to_numpy(),
            measurements["time"].to_numpy(),
            measurements["value"].reset_index(drop=True),
        )
    return updates_by_name


def _read_recurrences(
    data: DataLike, subject_ids: pd.Index, id_column: str, time_option: str
) -> _SubjectUpdates:
    """Return each subject's cumulative number of the events in `data`, at each of their times.

    The other arguments are those of `_read_update_rows`.
    """
    recurrence_table, _, subject_times = _read_update_rows(
        data, subject_ids, id_column, time_option
    )
    _raise_for_tied_updates(recurrence_table, subject_times, "several events")
    event_counts = subject_times.groupby("subject").cumcount() + 1
    return _SubjectUpdates(
        subject_times["subject"].to_numpy(), subject_times["time"].to_numpy(), event_counts
    )


def _raise_for_tied_updates(table: Table, updates: pd.DataFrame, description: str) -> None:
    """Raise DataError if two `updates`, indexed by row number in `table`, share a subject and time.

    `description` says what such rows hold, as in "several events".
    """
    is_tied = np.zeros(len(table.row_labels), bool)
    is_tied[updates.index] = updates.duplicated(["subject", "time"], keep=False)
    hint = "Keep one row for each subject and time."
    violation = RowViolation(is_tied, f"give a subject {description} at one time", hint)
    table.raise_for_violations([violation], {})
