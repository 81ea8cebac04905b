"""Reading and validation of a formula's response, with its entry, truncation and weight columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.records import Records
from atrisk.core.row_violations import RowViolation
from atrisk.errors import DataError, ModelError
from atrisk.formula.expression import Expression
from atrisk.formula.parser import Formula
from atrisk.io import event_labels
from atrisk.io.column_types import ColumnType
from atrisk.io.hints import DATE_UNIT_HINT, format_column_name
from atrisk.io.table import Table

# The largest accepted difference between censored rows and events in the proportion without a time.
_MAX_MISSING_PROPORTION_DIFFERENCE = 0.25
# `Records.find_violations` first checks for missing, negative and infinite times.
_ENTRY_VIOLATION_REPORT_ORDER = 3


class SamplingColumns(NamedTuple):
    """The columns or expressions that the options of the same names give."""

    entry: str | None = None
    right_truncation: str | None = None
    weights: str | None = None
    background_hazard: str | None = None

    @property
    def columns(self) -> list[str]:
        """The names of the table columns that the options use."""
        expressions = [Expression.from_option(option) for option in self if option is not None]
        return [name for expression in expressions for name in expression.columns]


class Response(NamedTuple):
    """The response of every row of a table, including the rows with missing values.

    Attributes:
        records: The event-time intervals and entry times. A start-stop row enters at its start.
        right_truncation_times: The time by which each row's event must occur, or None.
        weights: The weight of each row, or None.
        missing_masks: For each column or expression, a mask of the rows that lack it.
        background_hazards: The background hazard of each event and 0 if censored, or None.
    """

    records: Records
    right_truncation_times: np.ndarray | None
    weights: np.ndarray | None
    missing_masks: dict[str, np.ndarray]
    background_hazards: np.ndarray | None


def read_response(
    formula: Formula, table: Table, sampling_columns: SamplingColumns, is_continuous: bool
) -> Response:
    """Read the response of `formula` and the `sampling_columns` from `table`, and validate them.

    An event at time 0 is invalid if the model `is_continuous` or the rows have entry times.
    """
    response_expressions = formula.response
    numeric_columns: dict[str, np.ndarray] = {}  # for error messages
    missing_masks: dict[str, np.ndarray] = {}

    def read_numeric_column(expression: Expression) -> np.ndarray:
        column = expression.read_values(table, ColumnType.NUMBER)
        values = to_float_array(column)
        numeric_columns[str(column.name)] = values
        missing_masks[str(column.name)] = np.isnan(values)
        return values

    def read_option_column(option: str | None) -> np.ndarray | None:
        return None if option is None else read_numeric_column(Expression.from_option(option))

    is_start_stop = "start" in response_expressions
    if is_start_stop and sampling_columns.entry is not None:
        raise ModelError(
            "Start-stop rows already specify when each row is at risk. Leave out entry=, and start "
            "each subject's first row at the entry time."
        )
    start_times = read_numeric_column(response_expressions["start"]) if is_start_stop else None
    if "event" in response_expressions:
        time_expression = response_expressions["stop" if is_start_stop else "time"]
        lower_bounds = read_numeric_column(time_expression)
        event = read_event_expression(response_expressions["event"], table)
        _validate_missing_times(lower_bounds, event, table, time_expression)
        missing_masks[response_expressions["event"].name] = np.isnan(event)
        upper_bounds = np.where(event == 1, lower_bounds, np.inf)
    else:
        # One missing bound means left or right censoring, so only the pair can be missing.
        lower_bounds = read_numeric_column(response_expressions["lower"])
        upper_bounds = read_numeric_column(response_expressions["upper"])
        missing_masks = {
            " and ".join(missing_masks): np.isnan(lower_bounds) & np.isnan(upper_bounds)
        }
        lower_bounds = np.where(np.isnan(lower_bounds), 0, lower_bounds)
        upper_bounds = np.where(np.isnan(upper_bounds), np.inf, upper_bounds)
    entry_times = start_times if is_start_stop else read_option_column(sampling_columns.entry)
    truncation_times = read_option_column(sampling_columns.right_truncation)
    weights = read_option_column(sampling_columns.weights)

    records = Records(lower_bounds, upper_bounds, entry_times)
    violations = _find_time_violations(records, formula, sampling_columns.entry, is_continuous)
    if truncation_times is not None:
        violations += _find_truncation_violations(records, truncation_times, is_start_stop)
        records = records._replace(upper=np.minimum(upper_bounds, truncation_times))
    if weights is not None:
        hint = "A sampling or frequency weight must be finite and at least 0."
        is_invalid_weight = (weights < 0) | (weights == np.inf)
        violations.append(
            RowViolation(is_invalid_weight, "have a negative or infinite weight", hint)
        )
    background_hazards = None
    if sampling_columns.background_hazard is not None:
        rate_expression = Expression.from_option(sampling_columns.background_hazard)
        rates = to_float_array(rate_expression.read_values(table, ColumnType.NUMBER))
        numeric_columns[rate_expression.name] = rates
        # The likelihood of a censored row has no rate, so a missing rate drops no row.
        background_hazards = np.where(records.upper < np.inf, rates, 0.0)
        violations.append(
            RowViolation(
                ~((background_hazards >= 0) & (background_hazards < np.inf)),
                "have an event and a missing, negative or infinite background hazard",
                "Give the population's event rate at the time of the event, per unit of time.",
            )
        )
    is_complete = ~np.any(list(missing_masks.values()), axis=0)
    table.raise_for_violations(
        [violation._replace(mask=violation.mask & is_complete) for violation in violations],
        numeric_columns,
    )
    return Response(records, truncation_times, weights, missing_masks, background_hazards)


def to_float_array(column: pd.Series) -> np.ndarray:
    """Return a float copy of `column`, or raise DataError if its type is not numeric."""
    if column.dtype.kind not in "iuf":
        raise DataError(
            f"{column.name!r} holds {column.dtype} values, not numbers. {DATE_UNIT_HINT}"
        )
    return column.to_numpy(float, copy=True)  # the user may modify the data frame after fitting


def _find_time_violations(
    records: Records, formula: Formula, entry_option: str | None, is_continuous: bool
) -> list[RowViolation]:
    """Return a `RowViolation` (invalid-row mask and message) for each rule on event times.

    `records` holds each row's event-time bounds and entry time. An event at time 0 is invalid if
    the model `is_continuous` or there are entry times. Hints quote `formula` and `entry_option`.
    """
    lower, upper, entry = records
    violations = records.find_violations()
    if entry is not None and "event" in formula.response:
        ends_before_entry = ((lower < entry) | (upper == entry)) & (entry > 0)
        violation = _build_entry_violation(ends_before_entry, formula, entry_option)
        violations.insert(_ENTRY_VIOLATION_REPORT_ORDER, violation)
    if is_continuous or entry is not None:
        hint = (
            "If the event occurred within the first unit of time, give it as interval-censored in "
            "(0, 1] with Interval(lower, upper), or give it a small positive time."
        )
        violations.append(
            RowViolation(upper == 0, "have an event at time 0, before any time at risk", hint)
        )
    return violations


def _build_entry_violation(
    mask: np.ndarray, formula: Formula, entry_option: str | None
) -> RowViolation:
    """Return the `RowViolation` for the rows in `mask`, which end at or before their entry time.

    Its hint quotes the response of `formula` and `entry_option`, the value of `entry=`, which is
    None for `Surv(start, stop, event)`.
    """
    if entry_option is None:
        return RowViolation(
            mask,
            "stop at or before their start",
            "A row is at risk in (start, stop], and both times must have the same origin. Check "
            "whether the two are swapped.",
        )
    time_text, event_text = (expression.text.strip() for expression in formula.response.values())
    entry_expression = Expression.from_option(entry_option)
    entry_text = (
        format_column_name(entry_expression.name)
        if entry_expression.columns == [entry_expression.name]
        else entry_option
    )
    return RowViolation(
        mask,
        "end at or before entry",
        "Both times must have the same origin. If the time is measured from entry, write "
        f"Surv({entry_text} + {time_text}, {event_text}).",
    )


def _find_truncation_violations(
    records: Records, truncation_times: np.ndarray, is_start_stop: bool
) -> list[RowViolation]:
    """Return a `RowViolation` (invalid-row mask and message) for each rule on right truncation.

    Each event-time interval in `records` must allow an event by its time in `truncation_times`. If
    the rows are in counting-process form (`is_start_stop`), a truncated row must end in an event.
    """
    lower, upper, entry = records
    last_event_free_times = lower if entry is None else np.maximum(lower, entry)
    is_after_truncation = np.where(
        records.is_exact, lower > truncation_times, last_event_free_times >= truncation_times
    )
    violations = [
        RowViolation(
            is_after_truncation,
            "have their event after their right-truncation limit",
            "A right-truncated row is observed only if its event occurs by its limit. Both times "
            "must have the same origin. Write Inf for a row with no limit.",
        )
    ]
    if is_start_stop:  # the probability of an event by the limit depends on the later intervals
        violations.append(
            RowViolation(
                (upper == np.inf) & (truncation_times < np.inf),
                "are right-truncated start-stop rows that end without the event",
                "Right truncation needs one row per subject. Write Surv(time, event), with entry=.",
            )
        )
    return violations


def _validate_missing_times(
    time: np.ndarray, event: np.ndarray, table: Table, time_expression: Expression
) -> None:
    """Raise DataError if the proportion of NaN in `time` differs greatly by `event` status (0/1).

    Dropping those rows would bias survival, as when days_to_death is empty for all censored rows.
    The error lists the rows of `table`, and names the column by `time_expression`.
    """
    is_missing = np.isnan(time)
    if not is_missing.any():
        return
    masks_by_event_status = {"are censored": event == 0, "have the event": event == 1}
    row_counts = np.array([mask.sum() for mask in masks_by_event_status.values()])
    if not row_counts.all():
        return
    missing_proportions = (
        np.array([is_missing[mask].sum() for mask in masks_by_event_status.values()]) / row_counts
    )
    pooled_missing_proportion = row_counts @ missing_proportions / row_counts.sum()
    standard_error = np.sqrt(
        pooled_missing_proportion * (1 - pooled_missing_proportion) * (1 / row_counts).sum()
    )
    max_proportion_difference = max(_MAX_MISSING_PROPORTION_DIFFERENCE, 4 * standard_error)
    if (
        np.ptp(missing_proportions) > max_proportion_difference
        or missing_proportions.min() < missing_proportions.max() == 1
    ):
        status_text, mask = list(masks_by_event_status.items())[missing_proportions.argmax()]
        hint = (
            f"The time is missing for {missing_proportions[0]:.0%} of censored rows and "
            f"{missing_proportions[1]:.0%} of events, so dropping those rows would bias the "
            "estimates. Give each censored row its time of last contact. If that is another "
            "column, combine the two with ifelse(event, event_time, last_contact)."
        )
        name = time_expression.name
        violation = RowViolation(mask & is_missing, f"{status_text} and have no {name!r}", hint)
        table.raise_for_violations([violation], {name: time})


def read_event_expression(expression: Expression, table: Table) -> np.ndarray:
    """Evaluate the event `expression` on `table`, and return 1, 0 or NaN for each row."""
    values = expression.read_values(table, ColumnType.EVENT)
    expression_text = expression.text.strip()
    if expression.columns != [expression.name]:
        for name in expression.columns:
            event_labels.validate_no_missing_placeholders(
                name, table.get_levels(name), expression_text, table.missing_codes
            )
    return read_event_indicators(values, table.row_labels, expression_text, table.missing_codes)


def read_event_indicators(
    column: pd.Series,
    row_labels: pd.Index,
    expression_text: str | None = None,
    missing_codes: Sequence[object] = (),
) -> np.ndarray:
    """Return the event status in `column` as 1 (event), 0 (censored) or NaN (missing).

    An error for an invalid value identifies rows by `row_labels`, and suggests a condition on
    `expression_text` (the column's text in the formula) or additions to the user's `missing_codes`.
    """
    expression_text = expression_text or format_column_name(column.name)
    if column.dtype == float and not event_labels.is_censoring_name(column.name):
        values = column.to_numpy()
        if ((values == 0) | (values == 1)).all():
            return values
    return event_labels.decode_events(column, row_labels, expression_text, missing_codes)
