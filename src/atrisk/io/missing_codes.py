"""Replacement of default and user-declared missing-value codes by NaN."""

import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from atrisk.io.number_parsing import NUMBER_PATTERN

# The codes of text files and workbooks. "none" is excluded because it is a common factor level.
DEFAULT_MISSING_CODES = (
    *(".", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "--", "'--"),
    *("[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Not Reported]"),
    *("[Unknown]", "[Discrepancy]", "[Pending]"),
)
_PLUS_MINUS_GRADE_LABELS = {
    "+",
    "++",
    "+-",
    "-+",
}  # in a column with any of these, "--" is a factor level


def strip_text(column: pd.Series, missing_codes: Collection[str] = ()) -> pd.Series:
    """Strip and Unicode-normalise `column`, with NaN for blank cells and `missing_codes`."""
    value_indices, unique_values = pd.factorize(column)
    labels = [unicodedata.normalize("NFC", str(value).strip()) for value in unique_values.tolist()]
    missing_labels = {"", *map(str.lower, missing_codes)}
    if missing_codes and not _PLUS_MINUS_GRADE_LABELS.isdisjoint(labels):
        missing_labels.discard("--")
    masked_labels = [np.nan if label.lower() in missing_labels else label for label in labels]
    label_lookup = np.array([*masked_labels, np.nan], object)  # a missing cell has index -1
    return pd.Series(label_lookup[value_indices], column.index, dtype=object, name=column.name)


def mask_missing_codes(column: pd.Series, missing_codes: Sequence[object]) -> pd.Series:
    """Return `column` with NaN where it equals one of `missing_codes`, as a number or as text."""
    missing_code_keys = set(map(_build_comparison_key, missing_codes))
    possibly_missing_values = column.dropna()
    if (
        possibly_missing_values.dtype.kind == "f"
    ):  # prefilter, since a key for every distinct float is slow
        numeric_codes = [float(key) for key in missing_code_keys if isinstance(key, Decimal)]
        equals_code_as_float32 = possibly_missing_values.astype(np.float32).isin(
            np.array(numeric_codes, np.float32)
        )
        possibly_missing_values = possibly_missing_values[equals_code_as_float32]
    values_matching_codes = [
        value
        for value in possibly_missing_values.unique()
        if _build_comparison_key(value) in missing_code_keys
    ]
    missing_mask = column.isin(values_matching_codes)
    if column.dtype.kind in "iu":
        column = column.convert_dtypes()  # nullable integers: floats would merge long identifiers
    return column.mask(missing_mask)


def _build_comparison_key(value: object) -> object:
    """Normalise `value` to a Decimal if it is numeric, and otherwise to case-folded text."""
    # Stata stores a code such as 99.9 in single precision.
    if isinstance(value, float) and abs(value) < 2**24 and float(np.float32(value)) == value:
        value = np.float32(value)
    # A date in a datetime column prints with the time of midnight.
    text = str(value).strip().casefold().removesuffix(" 00:00:00")
    return Decimal(text.replace(",", ".")) if NUMBER_PATTERN.fullmatch(text) else text
