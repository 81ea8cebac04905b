"""Conversion of Stata and SPSS columns with value labels to numbers or factors."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from atrisk.errors import DataError, format_items
from atrisk.io.column_types import ColumnType
from atrisk.io.event_labels import BOOLEAN_LABELS, classify_event_label, format_condition_hint
from atrisk.io.hints import format_column_name, format_missing_hint, format_option


def apply_value_labels(
    column: pd.Series,
    value_labels: Mapping[Any, str],
    column_type: ColumnType,
    missing_codes: Sequence[object],
) -> pd.Series:
    """Decode the Stata or SPSS `column` with `value_labels`, which maps numeric codes to text.

    The result is a factor of labels, or numbers if `column_type` requires them. Raise a DataError
    if an event column's labels are ambiguous, or if only some codes have labels, in which case it
    suggests adding those codes to `missing_codes`.
    """
    codes = sorted(column.dropna().unique().tolist())
    labels_by_code = {code: value_labels[code].strip() for code in codes if code in value_labels}
    if (
        not labels_by_code
        or column_type is ColumnType.IDENTIFIER
        or not pd.api.types.is_numeric_dtype(column)
    ):
        return column
    is_fully_labelled = len(labels_by_code) == len(codes)
    booleans_by_code = {
        code: BOOLEAN_LABELS.get(label.casefold()) for code, label in labels_by_code.items()
    }
    has_boolean_labels = is_fully_labelled and None not in booleans_by_code.values()
    if column_type is ColumnType.NUMBER and has_boolean_labels:
        return column.map(booleans_by_code)
    if column_type is ColumnType.NUMBER and (is_fully_labelled or set(codes) <= {0, 1}):
        return column
    if column_type is ColumnType.EVENT and not has_boolean_labels:
        for censored_code, event_code in ((0, 1), (1, 2)):
            if set(codes) <= {censored_code, event_code} and _is_higher_code_event(
                value_labels.get(censored_code, ""), value_labels.get(event_code, "")
            ):
                return column.map({censored_code: "censored", event_code: "event"})
    if not is_fully_labelled:
        hint = format_missing_hint((f"{code:.15g}" for code in labels_by_code), missing_codes)
        raise DataError(
            f"Column {column.name!r} has labels for only some values: "
            f"{_format_labels(labels_by_code)}. {hint} If they are valid numbers, use "
            f"{format_option('labels', False)}."
        )
    levels = list(dict.fromkeys(labels_by_code.values()))
    if column_type is ColumnType.EVENT and not has_boolean_labels:
        hint = format_condition_hint(format_column_name(column.name), levels)
        raise DataError(
            f"{column.name!r} has the value labels {_format_labels(labels_by_code)}, which are "
            f"ambiguous as an event indicator. {hint}"
        )
    return column.map(labels_by_code).astype(pd.CategoricalDtype(levels))


def _format_labels(labels: Mapping[Any, str]) -> str:
    return format_items(f"{code:g} = {label}" for code, label in labels.items())


def _is_higher_code_event(lower_label: str, higher_label: str) -> bool:
    """Return whether the value labels of a binary column imply that its higher code is the event.

    `lower_label` and `higher_label` are the labels of the two codes, such as "alive" and "dead".
    """
    lower_label = lower_label.strip().casefold()
    higher_label = higher_label.strip().casefold()
    lower_code_indicator = BOOLEAN_LABELS.get(lower_label, classify_event_label(lower_label))
    higher_code_indicator = BOOLEAN_LABELS.get(higher_label, classify_event_label(higher_label))
    if lower_code_indicator == 1 or higher_code_indicator == 0:
        return False
    lower_label_negates_higher = lower_label in (f"no {higher_label}", f"not {higher_label}")
    return lower_code_indicator == 0 or higher_code_indicator == 1 or lower_label_negates_higher
