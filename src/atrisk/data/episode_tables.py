"""Reading the tables from which start-stop rows are built, with all of their columns."""

import os
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.row_violations import RowViolation
from atrisk.core.types import DataLike
from atrisk.data.response import read_event_expression, to_float_array
from atrisk.errors import DataError, format_items
from atrisk.formula.expression import Expression
from atrisk.io.column_types import ColumnType
from atrisk.io.hints import format_column_name
from atrisk.io.source import Source
from atrisk.io.table import Table, find_column_index

_MAX_EXACT_INTEGER = 2**53
_COMPARISON_PATTERN = re.compile(r"[=!]=|[<>]|%in%")


class FollowUpTable(NamedTuple):
    """Rows with their periods at risk, and the columns that each of their episodes repeats."""

    table: Table
    other_columns: pd.DataFrame
    start_times: np.ndarray
    stop_times: np.ndarray
    events: np.ndarray | None  # 1, 0 or NaN
    censored_status: tuple[str, Any] | None  # a column of causes, and its value without an event

    def build_episodes(
        self,
        row_indices: np.ndarray,
        start_times: np.ndarray,
        stop_times: np.ndarray,
        added_columns: Mapping[str, np.ndarray | pd.Series],
    ) -> pd.DataFrame:
        """Return a table of the episodes from `start_times` to `stop_times`, with `added_columns`.

        `row_indices` holds the row of each episode, in increasing order. A row's event is assigned
        to its last episode, and the earlier ones have any `censored_status`.
        """
        repeated_columns = self.other_columns.iloc[row_indices].reset_index(drop=True)
        new_columns: dict[str, object] = {"start": start_times, "stop": stop_times}
        if self.events is not None:
            is_last_episode = np.diff(row_indices, append=-1) != 0
            # A missing event stays missing in every episode, so that a fit drops the whole row.
            events = self.events[row_indices] * is_last_episode
            new_columns["event"] = events if np.isnan(events).any() else events.astype(int)
            if self.censored_status is not None:
                # Otherwise the event's condition would also hold in the earlier episodes.
                status_column, status = self.censored_status
                precedes_event = (self.events[row_indices] == 1) & ~is_last_episode
                repeated_columns.loc[precedes_event, status_column] = status
        new_names = pd.Index([*self.other_columns.columns, *new_columns, *added_columns])
        if new_names.has_duplicates:
            raise DataError(
                f"The result would have two columns named "
                f"{format_items(new_names[new_names.duplicated()])}. Rename one in the data."
            )
        return pd.concat([repeated_columns, pd.DataFrame({**new_columns, **added_columns})], axis=1)


def read_follow_up(
    data: DataLike, time: str, event: str | None, start: str | None, id_column: str | None = None
) -> FollowUpTable:
    """Return the validated rows of `data`, which are at risk from `start` (or 0) until `time`.

    `time` and `start` are columns or durations, and `event` is a column or a condition.
    `id_column` identifies subjects.
    """
    expressions = [Expression.from_option(text) for text in (time, start) if text is not None]
    event_expression = None if event is None else _parse_event(event)
    expressions += [event_expression] if event_expression else []
    expected_names = [name for expression in expressions for name in expression.columns]
    input_table, frame = read_all_columns(data, expected_names, id_column)
    stop_times = read_times(input_table, time)
    start_times = np.zeros(len(frame)) if start is None else read_times(input_table, start)
    violations = [
        RowViolation(
            (start_times < 0) | (stop_times < 0) | (stop_times == np.inf),
            "have a negative or infinite time",
            "Check for swapped dates, or for a missing-value code such as -99.",
        ),
        RowViolation(
            stop_times < start_times,
            "stop before their start",
            "A row is at risk in (start, time], and both times must have the same origin.",
        ),
    ]
    input_table.raise_for_violations(violations, {"start": start_times, "time": stop_times})
    events = (
        None if event_expression is None else read_event_expression(event_expression, input_table)
    )
    replaced_names = [
        get_column_name(frame, expression.name)
        for expression in expressions
        if expression.columns == [expression.name]
    ]
    other_columns = frame.drop(columns=replaced_names)
    censored_status = None
    if event_expression is not None and len(event_expression.columns) == 1:
        statuses = frame[get_column_name(frame, event_expression.columns[0])]
        censored_statuses = statuses[events == 0].dropna().unique()
        has_causes = statuses.name in other_columns and statuses[events == 1].nunique() > 1
        if has_causes and len(censored_statuses) == 1:
            censored_status = str(statuses.name), censored_statuses[0]
    return FollowUpTable(
        input_table, other_columns, start_times, stop_times, events, censored_status
    )


def read_all_columns(
    data: DataLike, expected_names: Collection[str], id_column: str | None
) -> tuple[Table, pd.DataFrame]:
    """Return `data` as a `Table` and as a data frame, in which a pandas frame's types are kept.

    A file's header is found by `expected_names` and `id_column`, whose labels are not converted.
    """
    input_table = Table(data, [*expected_names, *([id_column] if id_column else [])])
    if isinstance(data, pd.DataFrame):
        return input_table, data.reset_index(drop=True)
    if not isinstance(Source.from_data(data).data, str | os.PathLike):
        input_table = Table(
            data, input_table.column_names
        )  # only the expected columns were converted
    id_index = id_column and find_column_index(id_column, input_table.column_names)
    columns = {
        name: input_table.read_column(name, ColumnType.IDENTIFIER)
        if index == id_index
        else _read_inferred_column(input_table, name)
        for index, name in enumerate(input_table.column_names)
    }
    return input_table, pd.DataFrame(columns)


def read_times(table: Table, option: str) -> np.ndarray:
    """Return the numeric column or expression `option` of `table`."""
    return to_float_array(Expression.from_option(option).read_values(table, ColumnType.NUMBER))


def get_column_name(frame: pd.DataFrame, name: str) -> str:
    """Return the name of the column of `frame` that matches `name`, which may differ in case."""
    return frame.columns[find_column_index(name, list(map(str, frame.columns)))]


def _parse_event(event: str) -> Expression:
    """Return the expression for `event`: a condition if it has a comparison, or else a column."""
    return Expression(event if _COMPARISON_PATTERN.search(event) else format_column_name(event))


def _read_inferred_column(table: Table, name: str) -> pd.Series:
    """Return the column `name` of `table` as numbers, or as labels if it is not clearly numeric."""
    try:
        column = table.read_column(name, ColumnType.INFERRED)
    except DataError:  # a fit that uses the column reports the ambiguity
        return table.read_column(name, ColumnType.LABEL)
    if column.dtype.kind != "f":
        return column
    if (column.abs() >= _MAX_EXACT_INTEGER).any() and not (column % 1).any():
        return table.read_column(name, ColumnType.IDENTIFIER)  # floats would merge identifiers
    return column.astype(int) if (column % 1 == 0).all() else column
