"""Validation errors that list the invalid rows with their values."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from atrisk.errors import DataError

_MAX_REPORTED_ROWS = 5


class RowViolation(NamedTuple):
    """The result of checking one validation rule on every row.

    Attributes:
        mask: A boolean NumPy or JAX array that is true for the rows that violate the rule.
        message: The phrase that completes "3 of 10 rows ...", such as "have a negative time".
        hint: A sentence that tells the user how to correct the rows.
    """

    mask: Any
    message: str
    hint: str


def raise_for_violations(
    violations: Sequence[RowViolation], columns: Mapping[str, Any], row_labels: Any = None
) -> None:
    """Raise a DataError for the first of `violations` that applies to any row.

    The message lists the first invalid rows with their values in `columns`. It identifies rows by
    `row_labels`, or by zero-based index if `row_labels` is None.
    """
    for violation in violations:
        row_indices = np.flatnonzero(violation.mask)
        if len(row_indices) == 0:
            continue
        lines = [f"{len(row_indices)} of {np.size(violation.mask)} rows {violation.message}."]
        for index in row_indices[:_MAX_REPORTED_ROWS].tolist():
            row_label = index if row_labels is None else row_labels[index]
            value_texts = (
                f"{name}={_get_scalar(column, index)!r}" for name, column in columns.items()
            )
            lines.append(f"  row {row_label}: {', '.join(value_texts)}")
        if len(row_indices) > _MAX_REPORTED_ROWS:
            lines.append("  ...")
        raise DataError("\n".join([*lines, violation.hint]))


def _get_scalar(column: Any, index: int) -> object:
    """Return element `index` of the flattened `column` as a Python object."""
    value = np.ravel(column)[index]
    return value.item() if isinstance(value, np.generic) else value
