"""Classification of rows by event type: competing causes, or dropout as a second event."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from atrisk.data.study_end import detect_study_end
from atrisk.data.survival_dataset import EventTypes, SurvivalDataset
from atrisk.errors import DataError, ModelError, format_items
from atrisk.formula.expression import Expression
from atrisk.formula.factors import as_factor
from atrisk.formula.parser import Formula
from atrisk.io.event_labels import BOOLEAN_LABELS
from atrisk.io.hints import format_column_name
from atrisk.numerics.tied_times import TIE_TOLERANCE

MAX_CAUSE_COUNT = 20
DROPOUT = "dropout"  # the label of an event type
_INDICATOR_BY_LABEL = {"1.0": 1, "1": 1, "0.0": 0, "0": 0, **BOOLEAN_LABELS}
_CONDITION_SYNTAX_CHARACTERS = frozenset("=<>(&|~`")


def parse_end_reason(option: Any) -> Expression | None:
    """Parse `option`, the value of `cause=` or `administrative=`, as a column or a condition.

    Return None if it is not a string.
    """
    if np.ndim(option):
        raise ModelError("cause and administrative take the name of a column, not its values.")
    if not isinstance(option, str):
        return None
    if _CONDITION_SYNTAX_CHARACTERS.isdisjoint(option):
        return Expression.from_option(option)
    return Expression(option)


def _validate_only_right_censoring(dataset: SurvivalDataset, analysis_name: str) -> None:
    """Raise ModelError, naming `analysis_name`, unless `dataset` has only right censoring."""
    if not dataset.has_only_right_censoring:
        raise ModelError(
            f"{analysis_name} needs the time at which each row's follow-up ended. Write "
            "Surv(time, event), with no right truncation."
        )


def classify_dropouts(
    dataset: SurvivalDataset, administrative: str | float | None
) -> SurvivalDataset:
    """Return `dataset` with dropout as a second event type, distinct from administrative censoring.

    `administrative` identifies the rows censored by the end of the study: a column or condition
    (already evaluated in `dataset.end_reasons`), the time at which the study ends, False for no
    rows, or None to detect that time from the data. Other censored rows are dropouts.
    """
    _validate_only_right_censoring(dataset, "Informative censoring")
    if dataset.is_start_stop:
        raise ModelError(
            "Informative censoring takes one row for each subject. Write Surv(time, event), "
            "with entry= for delayed entry."
        )
    time, _, entry = dataset.records
    is_censored = ~dataset.has_event & (time > (0 if entry is None else entry))
    is_administrative, administrative_criterion_text = _find_administrative_rows(
        dataset, administrative, is_censored
    )
    is_dropout = is_censored & ~is_administrative
    description = (
        f"{is_dropout.sum():,} rows dropped out; "
        f"{(is_censored & is_administrative).sum():,} censored independently"
    )
    if administrative_criterion_text:
        description += f" ({administrative_criterion_text})"
    event_type_codes = np.where(is_dropout, 1, np.where(dataset.has_event, 0, -1))
    return replace(
        dataset, event_types=EventTypes(["event", DROPOUT], event_type_codes, description)
    )


def _find_administrative_rows(
    dataset: SurvivalDataset, administrative: Any, is_censored: np.ndarray
) -> tuple[np.ndarray, str]:
    """Return (a mask of the administratively censored rows, text that describes the criterion).

    The criterion is the indicator `dataset.end_reasons`, if set. Otherwise `administrative` is the
    study's end time, False for no rows, or None to detect it among the rows that `is_censored`
    marks.
    """
    if (end_reasons := dataset.end_reasons) is not None:
        is_administrative = _decode_administrative_flags(dataset, end_reasons, is_censored)
        return is_administrative, f"by {end_reasons.name}"
    if administrative is None:
        return detect_study_end(dataset, is_censored)
    if isinstance(administrative, bool | np.bool_) and not administrative:
        return np.zeros(len(dataset), bool), "administrative=False"
    if np.asarray(administrative).dtype.kind not in "iuf" or np.ndim(administrative) != 0:
        raise ModelError(
            "administrative must be the time at which the study ends; a column or condition that "
            "marks the rows censored by its end, as in 'reason == \"end\"'; or False if every "
            "censored row dropped out."
        )
    if not administrative > 0:
        raise ModelError(
            f"A study cannot end at administrative={administrative!r}. The time must be positive."
        )
    is_administrative = dataset.records.lower >= administrative * (1 - TIE_TOLERANCE)
    return is_administrative, f"from time {administrative:g}"


def _decode_administrative_flags(
    dataset: SurvivalDataset, indicator_column: pd.Series, is_censored: np.ndarray
) -> np.ndarray:
    """Convert `indicator_column` (0/1 or yes/no) to a mask of administratively censored rows.

    Raise DataError if a row of `dataset` in the mask `is_censored` has any other value.
    """
    label_indices, labels = pd.factorize(indicator_column)
    label_indicators = [_INDICATOR_BY_LABEL.get(str(label).casefold(), -1) for label in labels]
    # a missing flag has the code -1.
    administrative_indicators = np.array([*label_indicators, -1])[label_indices]
    dataset.raise_for_rows(
        is_censored & (administrative_indicators < 0),
        "are censored, and do not say whether by the end of the study",
        "administrative takes 0/1, true/false or yes/no, or a condition such as "
        "'reason == \"end\"'. If the column is the time at which the study ends, write "
        "'time >= end'.",
        **{str(indicator_column.name): indicator_column.to_numpy(object)},
    )
    return administrative_indicators == 1


def classify_causes(dataset: SurvivalDataset) -> SurvivalDataset:
    """Return `dataset` with its event types set to the competing causes in its `cause` column."""
    if (causes := dataset.end_reasons) is None:
        raise ModelError('cause must name the column of event types, as in cause="status".')
    _validate_only_right_censoring(dataset, "An analysis of competing risks")
    is_event = dataset.records.is_exact
    dataset.raise_for_rows(
        is_event & causes.isna().to_numpy(),
        "have an event with no cause",
        'Assign them a separate cause, such as "unknown".',
        **{str(causes.name): causes.to_numpy(object)},
    )
    cause_factor = as_factor(causes[is_event]).cat.remove_unused_categories().cat
    cause_labels = cause_factor.categories.tolist()
    if not 2 <= len(cause_labels) <= MAX_CAUSE_COUNT:
        raise DataError(
            f"Competing risks need 2 to {MAX_CAUSE_COUNT} causes, and among the events "
            f"{causes.name!r} holds {format_items(cause_labels) or 'none'}. The response must "
            'count every cause as an event, as in Surv(time, status != "censored").'
        )
    cause_codes = np.full(len(dataset), -1)
    cause_codes[is_event] = cause_factor.codes
    return replace(dataset, event_types=EventTypes(cause_labels, cause_codes))


@contextmanager
def add_cause_hint(formula: Formula, cause: str | None) -> Iterator[None]:
    """Add a hint to a DataError about the event column of `formula`, if that column is `cause`."""
    try:
        yield
    except DataError as error:
        event = formula.response.get("event")
        if event is None or event.name != cause or cause not in str(error):
            raise
        raise DataError(
            f"{error}\nWith cause={cause!r}, the response must count every cause as an event: "
            f"write {format_column_name(cause)} != the censored value in Surv()."
        ) from None
