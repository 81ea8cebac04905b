"""The length of each subject's follow-up, and validation of the wide data against it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from atrisk.causal.data.layout import Layout
from atrisk.causal.numerics.arrays import Array
from atrisk.core.row_violations import RowViolation
from atrisk.errors import DataError, format_items
from atrisk.io.table import Table


def compute_follow_up(
    table: Table, columns: Mapping[str, pd.Series], layout: Layout, censored_when: object
) -> Array:
    """Validate the wide-format `columns` of `table`, and return each subject's follow-up length.

    Each visit in `layout` adds 1 to the length if the subject remains uncensored, and 1 more if the
    subject also remains event-free. `censored_when` is the value that marks censoring.
    """
    tracker = _RiskSetTracker(table, columns, layout, censored_when)
    follow_up_lengths = np.zeros(len(table.row_labels), np.int16)
    for name in layout.baseline:
        tracker.validate_column(name)
    for visit in layout.visits:
        for name in filter(None, (*visit.covariates, visit.treatment)):
            tracker.validate_column(name)
        if visit.censoring:
            tracker.apply_censoring(visit.censoring)
        if not tracker.is_at_risk.any():
            raise DataError(
                f"Nobody is still followed after {visit.label}. End the study earlier. "
                "If 1 in the censoring columns means still observed, pass censored_when=0."
            )
        follow_up_lengths += tracker.is_at_risk
        if visit.outcome and layout.is_survival:
            tracker.apply_events(visit.outcome, visit.competing)
        elif visit.outcome:
            tracker.validate_column(visit.outcome)
        follow_up_lengths += tracker.is_at_risk
    return follow_up_lengths


class _RiskSetTracker:
    """Tracks which subjects are at risk, censored or had an event, as columns are read in order."""

    def __init__(
        self, table: Table, columns: Mapping[str, pd.Series], layout: Layout, censored_when: object
    ) -> None:
        self._table = table
        self._columns = columns
        self._layout = layout
        self._censored_when = censored_when
        subject_count = len(table.row_labels)
        self.is_at_risk = np.ones(subject_count, bool)
        self._is_censored = np.zeros(subject_count, bool)
        self._had_event = np.zeros(subject_count, bool)
        self._had_competing_event = np.zeros(subject_count, bool)
        self._censoring_columns: list[str] = []

    def validate_column(
        self, name: str, may_follow_censoring: Any = np.False_, may_be_missing: Any = np.False_
    ) -> None:
        """Raise unless column `name` is finite for subjects at risk, and missing after censoring.

        The masks `may_follow_censoring` and `may_be_missing` exempt rows from those checks.
        """
        column = self._columns[name]
        column_description = self._layout.describe_column(name)
        is_present = column.notna().to_numpy()
        has_value_after_censoring = is_present & self._is_censored & ~may_follow_censoring
        if has_value_after_censoring.any():
            first_row = np.argmax(has_value_after_censoring)
            censoring_column = next(
                censoring_name
                for censoring_name in self._censoring_columns
                if _parse_censoring(self._columns[censoring_name], self._censored_when)[first_row]
            )
            opposite_code = 1 if self._censored_when == 0 else 0
            self._raise_for_rows(
                has_value_after_censoring,
                f"have a value in {column_description} after being censored",
                f"{self._censored_when!r} in a censoring column is read as newly censored. If it "
                f"means still observed, pass censored_when={opposite_code}. Otherwise check that "
                "the columns are listed in time order, and leave everything after censoring empty.",
                censoring_column,
                name,
            )
        self._raise_for_rows(
            self.is_at_risk & ~(is_present | may_be_missing),
            f"have no value in {column_description} while still at risk",
            "Mark them as censored in the interval before, or fill the value in: for a covariate, "
            "carry the last value forward or impute it, and add a missingness indicator.",
            *self._censoring_columns[-1:],
            name,
        )
        if column.dtype.kind == "f":
            self._raise_for_rows(
                np.isinf(column.to_numpy()) & self.is_at_risk,
                f"have an infinite value in {column_description}",
                "Replace it with a finite value.",
                name,
            )

    def apply_censoring(self, name: str) -> None:
        """Validate the censoring column `name`, and remove the censored from the risk set."""
        is_marked_censored = _parse_censoring(self._columns[name], self._censored_when)
        if self._columns[name].dtype.kind == "f":
            self._validate_binary(name, "Code it 1 for newly censored and 0 for still observed.")
        self.validate_column(name, may_follow_censoring=is_marked_censored)
        self._censoring_columns.append(name)
        self._is_censored |= self.is_at_risk & is_marked_censored
        self.is_at_risk &= ~is_marked_censored

    def apply_events(self, outcome: str, competing: str | None) -> None:
        """Validate the columns `outcome` and `competing`, and end follow-up at either event."""
        hint = "A list as outcome means survival: each column is 1 once the event has happened."
        self._validate_binary(outcome, hint)
        column_description = self._layout.describe_column(outcome)
        outcome_values = self._columns[outcome].to_numpy()
        has_competing_event = np.zeros_like(self.is_at_risk)
        if competing:
            self._validate_binary(competing, "Code it 1 once the competing event has happened.")
            # Either event excludes the other, whose value may then be missing.
            self.validate_column(competing, may_be_missing=outcome_values == 1)
            has_competing_event = self.is_at_risk & (self._columns[competing].to_numpy() == 1)
        self.validate_column(outcome, may_be_missing=has_competing_event)
        self._had_competing_event |= has_competing_event
        self._raise_for_rows(
            self._had_event & (outcome_values == 0),
            f"return to 0 in {column_description} after having had the event",
            f"{hint} After the event, keep it at 1 or leave it empty.",
            outcome,
        )
        self._raise_for_rows(
            self._had_competing_event & (outcome_values == 1),
            f"have the event in {column_description} with or after a competing event",
            "Keep only the earlier event.",
            competing,
            outcome,
        )
        self._had_event |= self.is_at_risk & (outcome_values == 1)
        self.is_at_risk &= ~(self._had_event | has_competing_event)

    def _validate_binary(self, name: str, hint: str) -> None:
        """Raise with `hint` if column `name` has a value other than 0, 1 or missing."""
        values = self._columns[name].to_numpy()
        is_invalid = (values != 0) & (values != 1) & ~np.isnan(values)
        message = f"have something other than 0 or 1 in {self._layout.describe_column(name)}"
        self._raise_for_rows(is_invalid, message, hint, name)

    def _raise_for_rows(
        self, mask: Array, message: str, hint: str, *column_names: str | None
    ) -> None:
        """Raise `DataError` with `message` and `hint` if the row `mask` has any true entry.

        The error shows those rows' values in `column_names`.
        """
        if mask.any():
            displayed_columns = {
                self._layout.get_source_name(name): self._columns[name].to_numpy()
                for name in column_names
                if name
            }
            self._table.raise_for_violations([RowViolation(mask, message, hint)], displayed_columns)


def _parse_censoring(column: pd.Series, censored_when: object) -> Array:
    """Return a mask of the rows where the censoring `column` equals `censored_when`.

    A column with the labels "censored" and "uncensored" is read by those labels instead.
    """
    if column.dtype.kind == "f":
        if censored_when not in (0, 1):
            raise DataError(f"{column.name!r} holds numbers, so censored_when must be 0 or 1.")
        return column.to_numpy() == censored_when
    labels = column.cat.categories.tolist()
    if set(labels) <= {"censored", "uncensored"}:  # the coding of R's ltmle
        censored_when = "censored"
    elif len(labels) > 2 or (len(labels) == 2 and censored_when not in labels):
        raise DataError(
            f"The censoring column {column.name!r} holds {format_items(labels)}. Use two labels, "
            "and pass the one that means censored as censored_when."
        )
    return (column == censored_when).to_numpy()
