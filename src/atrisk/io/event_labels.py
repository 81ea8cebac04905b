"""Conversion of codes and labels to event indicators, with errors for ambiguous codings."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from atrisk.errors import DataError, format_items
from atrisk.io.hints import format_column_name, format_literal, format_missing_hint
from atrisk.io.missing_codes import DEFAULT_MISSING_CODES

BOOLEAN_LABELS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}

_EVENT_LABELS = (
    *("dead", "death", "died", "deceased", "event", "failed", "failure", "relapse", "relapsed"),
    *("recurrence", "recurred", "progression", "progressed", "recurred/progressed"),
)
_CENSORED_LABELS = (
    *("alive", "living", "survived", "censored", "censor", "no event", "event-free"),
    *("disease-free", "diseasefree", "suspended", "suspension"),
)
_INDICATORS_BY_LABEL = dict.fromkeys(_EVENT_LABELS, 1) | dict.fromkeys(_CENSORED_LABELS, 0)
_MISSING_PLACEHOLDERS = {
    *map(str.casefold, DEFAULT_MISSING_CODES),
    *("-", "?", "missing", "not available", "not reported", "not recorded"),
}
_MAX_SUGGESTED_CONDITIONS = 6


def classify_event_label(label: object) -> int | None:
    """Return 1 if `label` denotes an event, like "dead", 0 if censoring, like "alive", else None.

    Case and a numeric prefix, as in "1:DECEASED", are ignored.
    """
    return _INDICATORS_BY_LABEL.get(re.sub(r"^\d ?[:=.] ?", "", str(label).strip().casefold()))


def is_censoring_name(name: object) -> bool:
    """Return whether the column `name`, such as CDISC's CNSR, implies that 1 means censored."""
    return bool(re.fullmatch(r"(?i)[\w.]*cnsr[\w.]*|(is[_. ]?)?(censored|alive)", str(name)))


def decode_events(
    column: pd.Series, row_labels: pd.Index, expression: str, missing_codes: Sequence[object]
) -> np.ndarray:
    """Convert the event status `column` to 1 (event), 0 (censored) or NaN (missing).

    It may hold 0/1, 1/2, true/false, yes/no or two labels such as dead/alive. Otherwise a DataError
    identifies rows by `row_labels`, and suggests a condition on `expression` (the column's text in
    the formula) or additions to the user's `missing_codes`.
    """
    value_indices, unique_values = pd.factorize(column)
    distinct_values = [
        int(value) if isinstance(value, float) and value.is_integer() else value
        for value in unique_values.tolist()
    ]
    labels = pd.Series([str(value).casefold() for value in distinct_values], dtype=object)
    event_indicators_of_labels = list(map(classify_event_label, distinct_values))
    if (
        None not in event_indicators_of_labels
        and len(set(event_indicators_of_labels)) == labels.nunique()
    ):
        return np.array([*event_indicators_of_labels, np.nan], float)[value_indices]

    numeric_labels = pd.to_numeric(labels, errors="coerce")
    event_indicators = numeric_labels.fillna(labels.map(BOOLEAN_LABELS)).to_numpy(float)
    is_unparsed_label = np.isnan(event_indicators)
    if is_censoring_name(column.name):
        values_coded_zero = list(compress(distinct_values, event_indicators == 0))
        if values_coded_zero or not is_unparsed_label.any():
            event_literal = format_literal(values_coded_zero[0] if values_coded_zero else 0)
            raise DataError(
                f"The name {column.name!r} implies a censoring indicator, not an event indicator. "
                f"Write the event as {expression} == {event_literal}."
            )
    if set(event_indicators) <= {1, 2} and 2 in event_indicators:
        event_indicators = event_indicators - 1
    if set(event_indicators) <= {0, 1}:
        return np.append(event_indicators, np.nan)[value_indices]

    is_ambiguous = ~np.isin(event_indicators, [0, 1])
    ambiguous_rows = row_labels[np.isin(value_indices, np.flatnonzero(is_ambiguous))]
    if numeric_labels.notna().any() and is_unparsed_label.any():
        hint = format_missing_hint(compress(distinct_values, is_unparsed_label), missing_codes)
    elif placeholders := _find_missing_placeholders(distinct_values):
        hint = format_missing_hint(placeholders, missing_codes)
    else:
        hint = format_condition_hint(expression, distinct_values)
    raise DataError(
        f"{column.name!r} holds {format_items(distinct_values)}, which are ambiguous as an event "
        f"indicator (see rows {format_items(ambiguous_rows[:5].tolist())}). Events are coded 0/1, "
        f"1/2, true/false, yes/no or alive/dead. {hint}"
    )


def format_condition_hint(expression: str, values: Sequence[Any]) -> str:
    """Return an error hint that suggests `expression == value` as the definition of the event.

    It lists a condition for each of the column's distinct `values` that may denote the event.
    """
    candidate_event_values = [
        value for value in values if classify_event_label(value) != 0
    ] or values
    candidate_event_values = sorted(
        candidate_event_values, key=lambda value: (classify_event_label(value) != 1, str(value))
    )
    conditions = [f"{expression} == {format_literal(value)}" for value in candidate_event_values]
    hint_heading = "In the formula, write the condition that defines the event:"
    return "\n  ".join([hint_heading, *conditions[:_MAX_SUGGESTED_CONDITIONS]])


def validate_no_missing_placeholders(
    name: str, levels: Sequence[Any], expression: str, missing_codes: Sequence[object]
) -> None:
    """Raise a DataError if the `levels` of column `name` include a label like "not reported".

    `expression`, the formula's condition for an event, would count those rows as events or as
    censored. A label that it quotes is allowed. The error suggests extending `missing_codes`.
    """
    placeholders = [
        label
        for label in _find_missing_placeholders(levels)
        if f'"{label}"' not in expression and f"'{label}'" not in expression
    ]
    if placeholders:
        exclusion_conditions = (
            f"{format_column_name(name)} != {format_literal(label)}" for label in placeholders
        )
        raise DataError(
            f"{name!r} holds {format_items(placeholders)}, which do not say whether a row had the "
            f"event. {format_missing_hint(placeholders, missing_codes)} To count them as censored, "
            f"write the event as:\n  ({expression}) & {' & '.join(exclusion_conditions)}"
        )


def _find_missing_placeholders(levels: Sequence[Any]) -> list[Any]:
    """Return the `levels` that denote a missing event status, such as "not reported"."""
    # With up to two other labels, "unknown" is a missing status. With more, it is a cause.
    placeholders = _MISSING_PLACEHOLDERS
    if len(levels) <= 3:
        placeholders = placeholders | {"unknown"}
    return [label for label in levels if str(label).casefold() in placeholders]
