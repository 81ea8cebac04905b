"""Conversion of text columns to numbers, with errors for ambiguous decimal marks."""

import re
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.row_violations import RowViolation, raise_for_violations
from atrisk.io.column_types import ColumnType
from atrisk.io.hints import (
    DATE_UNIT_HINT,
    MAX_SUGGESTED_CODES,
    format_category_hint,
    format_missing_hint,
    format_option,
)

DECIMAL_SAMPLE_ROW_COUNT = 1000  # the number of rows from which decimal marks are inferred
NUMBER_PATTERN = re.compile(r"(?i)[+-]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?|inf|infinity)")
# Matches a number, a date, a price or a detection limit such as <0.5.
_NUMBER_LIKE_PATTERN = re.compile(r"[<>=~≤≥$€£+-]* ?[.,]?\d[^A-Za-z]*$")
_RANGE_BOUND_PATTERN = r" ?\d+(?:[.,]\d+)?%? ?"
_RANGE_LABEL_PATTERN = re.compile(  # <65, 75+, 65-74 or 65-<75
    rf"[<>≤≥]=? ?-?{_RANGE_BOUND_PATTERN}|{_RANGE_BOUND_PATTERN}\+|"
    rf"[>≥]?=?{_RANGE_BOUND_PATTERN}[-\N{{EN DASH}}] ?[<≤]?=?{_RANGE_BOUND_PATTERN}"
)
_DECIMAL_OR_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1.250 or 1,250
_GROUPED_NUMBER_PATTERNS = {  # numbers with thousands separators, keyed by decimal mark
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"),
}
_MAX_NUMERIC_FACTOR_LEVELS = 10
_MAX_INTEGER_LEVELS_WITH_RANGES = 5  # as in 0, 1, 2, 3, 4, 5+


class DecimalMarks(NamedTuple):
    """The interpretation of "." and "," in the numbers of one table.

    Attributes:
        unambiguous: The mark that cannot be a thousands separator, or "" if both can be.
        observed: The marks that are used as a decimal mark somewhere in the table.
        is_declared: Whether the user declared the mark, so that the other separates thousands.
    """

    unambiguous: str
    observed: str
    is_declared: bool = False


DEFAULT_DECIMAL_MARKS = DecimalMarks(unambiguous=".", observed="")


def find_decimal_marks(cells: Iterable[object]) -> str:
    """Return which of "." and "," occur in `cells` as an unambiguous decimal mark, as a string.

    For example, the point is unambiguous in 1.25, but may separate thousands in 1.250.
    """
    distinct_cell_texts = {str(cell).strip() for cell in cells}
    return "".join(
        mark for mark in ".," if any(_has_decimal_mark(text, mark) for text in distinct_cell_texts)
    )


def infer_decimal_marks(
    sample: pd.DataFrame, separator: str, declared_mark: str | None
) -> DecimalMarks:
    """Return how "." and "," are interpreted in the numbers of a table.

    The user's `declared_mark` takes precedence. Otherwise the decimal mark is inferred from the
    rows in `sample` and the field `separator`.
    """
    if declared_mark:
        return DecimalMarks(declared_mark, declared_mark, is_declared=True)
    observed_marks = find_decimal_marks(sample.to_numpy().ravel())
    unambiguous_mark = "." if separator == "," and observed_marks != "," else ""
    if not observed_marks and separator != ";":
        observed_marks = "."
    return DecimalMarks(unambiguous_mark, observed_marks)


class NumberParser(NamedTuple):
    """A parser for the numeric text columns of one table.

    Attributes:
        decimal_marks: The interpretation of "." and ",".
        row_labels: The labels that identify rows in error messages.
        missing_codes: The user's missing-value codes, which a hint must repeat.
        accepts_decimal_option: Whether hints may suggest the `decimal` option of `Source`.
    """

    decimal_marks: DecimalMarks
    row_labels: pd.Index
    missing_codes: Sequence[object]
    accepts_decimal_option: bool

    def parse_column(self, text: pd.Series, column_type: ColumnType) -> pd.Series | None:
        """Convert the stripped `text` column to floats, with "true" as 1 and "false" as 0.

        Return None if the column is categorical rather than numeric, and `column_type` permits a
        factor. Otherwise raise a DataError for a cell that is not an unambiguous number.
        """
        value_indices, unique_text = pd.factorize(text)
        cells = [cell.replace("\N{MINUS SIGN}", "-") for cell in unique_text.tolist()]

        def expand_to_rows(values: Iterable[float]) -> pd.Series:
            value_lookup = np.array([*values, np.nan])  # a missing cell has index -1
            return pd.Series(value_lookup[value_indices], text.index, name=text.name)

        def raise_for_invalid_cells(cell_mask: Iterable[bool], message: str, hint: str) -> None:
            violation = RowViolation(expand_to_rows(cell_mask).to_numpy() == 1, message, hint)
            raise_for_violations([violation], {str(text.name): text.to_numpy()}, self.row_labels)

        if all(cell.lower() in ("true", "false") for cell in cells):
            return expand_to_rows(cell.lower() == "true" for cell in cells)
        cells, is_invalid = self._remove_thousands_separators(cells)
        if any(is_invalid):
            if column_type in (ColumnType.CATEGORY, ColumnType.EVENT):
                return None
            if column_type is ColumnType.INFERRED:
                row_counts = np.bincount(value_indices + 1)[1:]
                if not _is_measurement_column(cells, row_counts):
                    return None
            hint = self._format_invalid_number_hint(unique_text[is_invalid].tolist())
            if column_type is ColumnType.INFERRED:
                hint += f" {format_category_hint(text.name)}"
            message = f"have something other than a plain number in {text.name!r}"
            raise_for_invalid_cells(is_invalid, message, hint)
        if ambiguous_mark := self._find_ambiguous_mark(cells):
            raise_for_invalid_cells(
                (ambiguous_mark in cell for cell in cells),
                f"have a number in {text.name!r} whose {ambiguous_mark!r} could mark "
                "decimals or thousands",
                self._format_ambiguous_mark_hint(ambiguous_mark),
            )
        numbers = [float(cell.replace(",", ".")) for cell in cells]
        if column_type is ColumnType.CATEGORY and len(set(numbers)) < len(numbers):
            return None  # conversion would merge labels such as 250.0 and 250.00
        return expand_to_rows(numbers)

    def _remove_thousands_separators(self, cells: list[str]) -> tuple[list[str], list[bool]]:
        """Return `cells` without thousands separators, and a mask of the non-numeric cells.

        Separators are removed only if the user specified the `decimal` option.
        """
        if not self.decimal_marks.is_declared:
            return cells, [not NUMBER_PATTERN.fullmatch(cell) for cell in cells]
        decimal_mark = self.decimal_marks.unambiguous
        thousands_separator = _get_other_decimal_marks(decimal_mark)
        grouped_number_pattern = _GROUPED_NUMBER_PATTERNS[decimal_mark]
        cells = [
            cell.replace(thousands_separator, "")
            if grouped_number_pattern.fullmatch(cell)
            else cell
            for cell in cells
        ]
        return cells, [
            not NUMBER_PATTERN.fullmatch(cell) or thousands_separator in cell for cell in cells
        ]

    def _find_ambiguous_mark(self, cells: list[str]) -> str | None:
        """Return "." or "," if it could mark either decimals or thousands in `cells`, or None."""
        for mark in _get_other_decimal_marks(self.decimal_marks.unambiguous):
            cells_with_mark = [cell for cell in cells if mark in cell]
            # In a column that also has 980, 1.010 is ambiguous whatever the other columns hold.
            is_decimal_mark = mark in self.decimal_marks.observed and len(cells_with_mark) == len(
                cells
            )
            if not cells_with_mark or is_decimal_mark:
                continue
            if all(map(_DECIMAL_OR_THOUSANDS_PATTERN.fullmatch, cells_with_mark)):
                return mark
        return None

    def _format_ambiguous_mark_hint(self, mark: str) -> str:
        if not self.accepts_decimal_option:
            return "Convert the column to numbers."
        return (
            f"If it marks decimals, use {format_option('decimal', mark)}. If it marks "
            f"thousands, use {format_option('decimal', _get_other_decimal_marks(mark))}."
        )

    def _format_invalid_number_hint(self, invalid_cells: list[str]) -> str:
        for mark, pattern in _GROUPED_NUMBER_PATTERNS.items():
            if self.accepts_decimal_option and all(map(pattern.fullmatch, invalid_cells)):
                return f"To read thousands separators, use {format_option('decimal', mark)}."
        hint = f"Write numbers without units or thousands separators. {DATE_UNIT_HINT}"
        if len(invalid_cells) <= MAX_SUGGESTED_CODES:
            hint += f" {format_missing_hint(invalid_cells, self.missing_codes)}"
        return hint


def _get_other_decimal_marks(mark: str) -> str:
    """Return "," if `mark` is ".", "." if it is ",", and both as ".," if `mark` is empty."""
    return ".,".replace(mark, "")


def _has_decimal_mark(text: str, mark: str) -> bool:
    """Return whether `text` is a number in which `mark` can only be the decimal mark."""
    return bool(
        mark in text
        and NUMBER_PATTERN.fullmatch(text)
        and not _DECIMAL_OR_THOUSANDS_PATTERN.fullmatch(text)
    )


def _is_measurement_column(cells: list[str], row_counts: np.ndarray) -> bool:
    """Return whether a text column holds numeric measurements rather than category labels.

    `cells` are its distinct values, and `row_counts` their frequencies. It is numeric if most rows,
    or many distinct values, resemble numbers. Ranges such as <65 count as categories when alone or
    with a few integers, and as detection limits when mixed with other numbers.
    """
    is_number_like = np.array([bool(_NUMBER_LIKE_PATTERN.match(cell)) for cell in cells])
    number_like_cells = list(compress(cells, is_number_like))
    non_range_cells = [
        cell for cell in number_like_cells if not _RANGE_LABEL_PATTERN.fullmatch(cell)
    ]
    has_ranges = len(non_range_cells) < len(number_like_cells)
    has_few_levels = len(non_range_cells) <= _MAX_INTEGER_LEVELS_WITH_RANGES
    if has_ranges and has_few_levels and all(map(str.isdecimal, non_range_cells)):
        return False
    if len(number_like_cells) > _MAX_NUMERIC_FACTOR_LEVELS and is_number_like.mean() >= 0.5:
        return True
    return bool(2 * row_counts[is_number_like].sum() >= row_counts.sum())
