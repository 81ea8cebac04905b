"""Landmark analysis: the restriction of follow-up to the time after a common start."""

import numpy as np

from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.core.records import Records
from atrisk.core.row_violations import RowViolation
from atrisk.errors import DataError
from atrisk.io.table import Table
from atrisk.numerics.tied_times import TIE_TOLERANCE


def apply_landmark(
    records: Records, is_row_used: np.ndarray, landmark: float, table: Table
) -> tuple[Records, np.ndarray, str]:
    """Left-truncate `records`, which are the rows of `table`, at the time `landmark`.

    Returns:
        The records with entry times of at least `landmark`; the mask `is_row_used` without the rows
        that end by then; and a summary line that counts those rows.

    Raises:
        ModelError: If `landmark` is not a finite number of at least 0.
        DataError: If no used row continues after `landmark`, or the interval of one contains it.
    """
    landmark = parse_nonnegative_number("landmark", landmark)
    lower, upper, entry = records
    entry = np.zeros(len(lower)) if entry is None else entry
    stop_times = np.where(upper < np.inf, upper, lower)
    is_retained = is_row_used & (stop_times > landmark * (1 + TIE_TOLERANCE))
    if not is_retained.any():
        raise DataError(
            f"No row is followed beyond landmark={landmark:g}, since the last time is "
            f"{stop_times[is_row_used].max():g}. Give it on the time scale of the response."
        )
    violation = RowViolation(
        is_retained & (np.maximum(lower, entry) < landmark * (1 - TIE_TOLERANCE)),
        f"may have had their event before or after landmark={landmark:g}",
        "Omit landmark=, and condition the predictions and contrasts with given=.",
    )
    table.raise_for_violations([violation], {"lower": lower, "upper": upper})
    omitted_count = int(is_row_used.sum() - is_retained.sum())
    note = f"Follow-up starts at the landmark {landmark:g}"
    if omitted_count:
        note += f", which leaves out {omitted_count:,} more that end by then"
    return Records(lower, upper, np.maximum(entry, landmark)), is_retained, note
