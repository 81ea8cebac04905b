"""Conversion of person-period (long) data, with a row per subject and visit, to wide data."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from atrisk.causal.data.layout import Layout, Visit
from atrisk.causal.numerics.arrays import Array
from atrisk.core.row_violations import RowViolation
from atrisk.errors import DataError, ModelError
from atrisk.io.column_types import ColumnType
from atrisk.io.table import Table

MAX_VISITS = 500


class PersonPeriodTable:
    """Validated long data. `row_indices[i, t]` is the row of subject i at visit t, or -1."""

    def __init__(
        self, data: Any, column_names: Iterable[str | None], id_name: str, time_name: str
    ) -> None:
        self._table = Table(data, [id_name, time_name, *filter(None, column_names)])
        ids = self._table.read_column(id_name, ColumnType.IDENTIFIER)
        times = self._table.read_column(time_name, ColumnType.NUMBER)
        self._key_columns = {id_name: ids.to_numpy(), time_name: times.to_numpy()}
        self._raise_for_rows(
            ids.isna() | times.isna(),
            f"have no {id_name!r} or no {time_name!r}",
            "Fill in the missing values.",
        )
        self._subject_indices, distinct_ids = pd.factorize(ids)
        self.subject_labels = [f"of {id_name} {subject_id}" for subject_id in distinct_ids]
        visit_numbers, distinct_times = pd.factorize(times, sort=True)
        visit_count = len(distinct_times)
        self.time_name = time_name
        self.visit_times: list[float] = [
            int(time) if time % 1 == 0 else time for time in distinct_times.tolist()
        ]
        hint = f"{time_name!r} must hold scheduled visits that everybody shares, such as 0, 30, 60."
        if visit_count > MAX_VISITS:
            raise DataError(
                f"There are {visit_count} visits, over the {MAX_VISITS} allowed. {hint}"
            )
        subject_visit_keys = pd.Series(self._subject_indices * visit_count + visit_numbers)
        self._raise_for_rows(
            subject_visit_keys.duplicated(keep=False),
            "share their person and visit",
            "Keep one row for each.",
        )
        self.row_indices = np.full((len(distinct_ids), visit_count), -1)
        self.row_indices[self._subject_indices, visit_numbers] = np.arange(len(ids))
        self._raise_for_rows(
            (visit_numbers > 0) & (self.row_indices[self._subject_indices, visit_numbers - 1] < 0),
            "come after a visit that this person has no row for",
            f"{hint} Add a row for a missed visit, or drop the rows after it to censor there.",
        )

    @property
    def notes(self) -> list[str]:
        """Messages for the user on how ambiguous column values were interpreted."""
        return list(self._table.notes.values())

    def _raise_for_rows(
        self, mask: Any, message: str, hint: str, columns: Mapping[str, Any] | None = None
    ) -> None:
        """Raise `DataError` with `message` and `hint` if the row `mask` has any true entry.

        The error shows those rows' id, time and values in `columns`.
        """
        displayed_columns = {**self._key_columns, **(columns or {})}
        self._table.raise_for_violations(
            [RowViolation(np.asarray(mask), message, hint)], displayed_columns
        )

    def raise_for_visits(self, mask: Array, message: str, hint: str, name: str) -> None:
        """Raise `DataError` with `message` and `hint` if `mask` has any true entry.

        `mask` has the shape (subjects, visits). The error shows those rows' values in column
        `name`.
        """
        row_mask = np.isin(np.arange(len(self._subject_indices)), self.row_indices[mask])
        values = self._table.read_column(name, ColumnType.INFERRED).to_numpy()
        self._raise_for_rows(row_mask, message, hint, {name: values})

    def split_by_visit(self, name: str) -> list[pd.Series]:
        """Return column `name` as one series per visit, missing where a subject has no row."""
        values = self._table.read_column(name, ColumnType.INFERRED).array
        return [pd.Series(values.take(rows, allow_fill=True)) for rows in self.row_indices.T]

    def find_changed_rows(self, name: str, column_type: ColumnType = ColumnType.INFERRED) -> Array:
        """Return a mask of the rows whose value of `name` differs from the subject's first one.

        The column is read as `column_type`. A missing value does not count as a change.
        """
        codes = pd.factorize(self._table.read_column(name, column_type))[0]
        return (codes >= 0) & (codes != codes[self.row_indices[self._subject_indices, 0]])

    def read_constant_column(
        self, name: str, column_type: ColumnType = ColumnType.INFERRED
    ) -> pd.Series:
        """Return each subject's value of column `name`, raising if it varies over time."""
        column = self._table.read_column(name, column_type)
        self._raise_for_rows(
            self.find_changed_rows(name, column_type),
            f"differ in {name!r} from the person's first row",
            "Give each person one value. List time-varying columns in covariates.",
            {name: column.to_numpy()},
        )
        return column.iloc[self.row_indices[:, 0]].reset_index(drop=True)


def read_long_sampling_table(
    data: Any, id_name: str, time_name: str, weights: str | None, cluster: str | None
) -> Table:
    """Return the columns `weights` and `cluster` of long `data`, with one row per subject.

    `id_name` and `time_name` name the subject and visit columns.
    """
    table = PersonPeriodTable(data, (weights, cluster), id_name, time_name)
    column_types = {weights: ColumnType.NUMBER, cluster: ColumnType.IDENTIFIER}
    columns = {
        name: table.read_constant_column(name, column_type)
        for name, column_type in column_types.items()
        if name
    }
    return Table(pd.DataFrame(columns).set_axis(table.subject_labels), ())


def convert_to_wide(
    table: PersonPeriodTable,
    *,
    baseline: list[str],
    covariates: list[str],
    treatment: str,
    censoring: str | None,
    competing: str | None,
    outcome: str,
    is_survival: bool,
    end_time: float | None,
) -> tuple[pd.DataFrame, Layout]:
    """Return `table` as wide data, with columns named like "L_0", and the layout of that data.

    The keywords name the columns of each role, as in `Study.from_long`. `is_survival` is whether
    the outcome is an event indicator, and `end_time` the end of the last interval.
    """
    wide_columns: dict[str, Any] = {name: table.read_constant_column(name) for name in baseline}
    time_varying_names = filter(None, [*covariates, treatment, censoring, competing, outcome])
    visit_values_by_name = {name: table.split_by_visit(name) for name in time_varying_names}
    is_treatment_varying = table.find_changed_rows(treatment).any()
    last_visit_number = len(table.visit_times) - 1

    if not is_survival:
        _validate_outcome_is_not_event(table, visit_values_by_name[outcome], outcome)
    elif not censoring:
        _validate_no_intermittent_outcome(
            table, visit_values_by_name, covariates, outcome, competing
        )

    def add_column(name: str, visit_number: int) -> str:
        """Add the values of `name` at visit `visit_number`, and return the wide column's name."""
        wide_name = f"{name}_{visit_number}"
        if wide_name in baseline:
            raise ModelError(
                f"{wide_name!r} is the study's name for {name!r} at visit {visit_number}. "
                "Rename that baseline column, or leave it out if it holds the same values."
            )
        wide_columns[wide_name] = visit_values_by_name[name][visit_number]
        return wide_name

    def add_inferred_censoring(name: str, is_at_risk: Array, is_censored: Array) -> str | None:
        """Add a column `name` that holds `is_censored` for the subjects who are `is_at_risk`.

        Return its name, made unique with underscores, or None if no subject is censored.
        """
        while name in wide_columns:
            name += "_"
        wide_columns[name] = np.where(is_at_risk, is_censored, np.nan)
        return name if (is_at_risk & is_censored).any() else None

    visits = []
    for visit_number, time in enumerate(table.visit_times):
        has_row = table.row_indices[:, visit_number] >= 0
        has_next_row = np.ones_like(has_row)
        if visit_number < last_visit_number:
            has_next_row = table.row_indices[:, visit_number + 1] >= 0
        has_outcome = is_survival or visit_number == last_visit_number
        event_columns = [
            visit_values_by_name[name][visit_number] for name in (outcome, competing) if name
        ]
        has_event = np.any([event_column == 1 for event_column in event_columns], axis=0)
        is_uncensored = (
            has_event | event_columns[0].notna().to_numpy() if has_outcome else has_next_row
        )
        aliases = {name: add_column(name, visit_number) for name in covariates}
        aliases[treatment] = add_column(treatment, visit_number if is_treatment_varying else 0)
        aliases |= {name: add_column(name, visit_number) for name in (censoring, competing) if name}
        aliases[outcome] = add_column(outcome, visit_number if has_outcome else last_visit_number)
        censoring_column = (
            aliases[censoring]
            if censoring
            else add_inferred_censoring(f"censored_{visit_number}", has_row, ~is_uncensored)
        )
        visits.append(
            Visit(
                visit_number,
                covariates=tuple(aliases[name] for name in covariates),
                treatment=aliases[treatment] if is_treatment_varying or visit_number == 0 else None,
                censoring=censoring_column,
                competing=competing and aliases[competing],
                outcome=aliases[outcome] if has_outcome else None,
                aliases=aliases,
                recorded_time=time,
                time_name=table.time_name,
            )
        )
        if not is_survival or censoring:
            continue
        # A subject whose last row is event-free was lost after that outcome. Censoring before the
        # outcome would keep the interval's events but not its survivors, and inflate the hazard.
        is_event_free = is_uncensored & ~has_event
        if lost_to_follow_up_column := add_inferred_censoring(
            f"lost_{visit_number}", is_event_free, ~has_next_row
        ):
            visits.append(
                Visit(
                    visit_number,
                    censoring=lost_to_follow_up_column,
                    aliases=aliases,
                    recorded_time=time,
                    time_name=table.time_name,
                )
            )
    layout = Layout(tuple(baseline), tuple(visits), is_survival, _resolve_end_time(table, end_time))
    return pd.DataFrame(wide_columns).set_axis(table.subject_labels), layout


def _resolve_end_time(table: PersonPeriodTable, end_time: float | None) -> float:
    """Validate and return `end_time`, the end of follow-up after the last visit in `table`.

    If it is None, the last interval is as long as the one before.
    """
    *earlier_times, last_time = table.visit_times
    if end_time is None:
        return last_time + (last_time - earlier_times[-1] if earlier_times else 1)
    if not (isinstance(end_time, int | float | np.number) and last_time < end_time < np.inf):
        raise ModelError(
            f"end_time must be a number after the last {table.time_name!r}, {last_time:g}, not "
            f"{end_time!r}."
        )
    return end_time


def _validate_outcome_is_not_event(
    table: PersonPeriodTable, outcomes_by_visit: list[pd.Series], name: str
) -> None:
    """Raise if the outcome `name` is binary and every 1 before the last visit ends follow-up.

    Such a column is an event indicator. As a final outcome, its events would count as censoring.
    """
    if outcomes_by_visit[0].dtype.kind != "f":
        return
    outcome_matrix = np.column_stack(outcomes_by_visit)
    is_recorded = ~np.isnan(outcome_matrix)
    is_early_event = outcome_matrix == 1
    is_early_event[:, -1] = False
    is_followed_after_event = is_early_event[:, :-1] & is_recorded[:, 1:]
    if np.isin(outcome_matrix[is_recorded], (0, 1)).all() and not is_followed_after_event.any():
        table.raise_for_visits(
            is_early_event,
            f"end a person's follow-up early with a 1 in {name!r}, as an event does",
            "For the risk of an event, pass survival=True (--survival). If only the last visit's "
            "outcome counts, leave it empty at the other visits.",
            name,
        )


def _validate_no_intermittent_outcome(
    table: PersonPeriodTable,
    visit_values_by_name: dict[str, list[pd.Series]],
    covariates: list[str],
    outcome: str,
    competing: str | None,
) -> None:
    """Raise if `covariates` or `outcome` are recorded after a visit with a missing outcome.

    Without a censoring column, a missing outcome means that the subject was censored.
    """

    def match_any_column(
        names: Iterable[str | None], predicate: Callable[[pd.Series], pd.Series]
    ) -> Array:
        """Return a (subjects, visits) mask of where `predicate` holds for any of `names`."""
        masks = [
            np.column_stack([*map(predicate, visit_values_by_name[name])]) for name in names if name
        ]
        return np.any(masks, axis=0)

    has_event = match_any_column([outcome, competing], lambda column: column == 1)
    had_event = has_event.cumsum(axis=1) > 0
    is_measured = match_any_column([*covariates, outcome], pd.Series.notna)
    is_measured_later = is_measured.cumsum(axis=1) < is_measured.sum(axis=1, keepdims=True)
    table.raise_for_visits(
        match_any_column([outcome], pd.Series.isna) & ~had_event & is_measured_later,
        f"have no value in {outcome!r}, though the person is seen again",
        "Write 0 if they had no event in that interval, or drop their later rows to censor there.",
        outcome,
    )
