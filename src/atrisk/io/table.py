"""A uniform interface to the columns of a file or data frame, converted to requested types."""

import copy
import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from atrisk.core.row_violations import RowViolation, raise_for_violations
from atrisk.errors import DataError, format_items, format_suggestion
from atrisk.io.column_types import ColumnType
from atrisk.io.contents import TableContents
from atrisk.io.data_frames import convert_to_pandas
from atrisk.io.dates import convert_to_days
from atrisk.io.factor_levels import build_factor, find_case_variants, strip_categories
from atrisk.io.files import read_file
from atrisk.io.headers import normalize_column_name
from atrisk.io.missing_codes import DEFAULT_MISSING_CODES, mask_missing_codes, strip_text
from atrisk.io.number_parsing import NumberParser
from atrisk.io.source import Source
from atrisk.io.statistical_formats import convert_numeric_dates
from atrisk.io.value_labels import apply_value_labels

_MAX_EXACT_FLOAT_INTEGER = 2**53


class Table:
    """The columns of a file or data frame, each converted on request and indexed from 0.

    Attributes:
        row_labels: The row labels for messages: a data frame's index or a file's row numbers.
        column_names: The column names.
        notes: Descriptions of the assumptions made in converting columns, keyed by topic.
        missing_codes: The missing-value codes that the user declared.
    """

    def __init__(self, data: Any, expected_names: Collection[str]) -> None:
        """Read `data`, a path, data frame or `Source`, for the columns in `expected_names`."""
        self._source = Source.from_data(data)
        contents = _read_contents(self._source, expected_names)
        frame = contents.cells
        if not len(frame):
            raise DataError("The data has no rows.")
        self._frame = frame
        self._decimal_marks = contents.decimal_marks
        self._value_labels = contents.value_labels
        self._text_readers = contents.text_readers
        self._date_units = contents.date_units
        self._is_text = contents.is_text
        self.row_labels = frame.index
        self._column_labels = frame.columns.tolist()  # indexing a list is faster
        self.column_names = list(map(str, self._column_labels))
        self.notes: dict[str, str] = {}
        self.missing_codes = self._source.missing
        self._categorical_names = {
            self.column_names[find_column_index(name, self.column_names)]
            for name in self._source.categorical
        }
        self._range_index = pd.RangeIndex(len(frame))
        self._has_range_index = frame.index.identical(self._range_index)
        self._factor_columns: dict[str, pd.Series] = {}

    def read_column(self, name: str, column_type: ColumnType) -> pd.Series:
        """Return the column `name` as floats or a categorical, according to `column_type`.

        Integer identifiers are not converted, nor are datetimes unless `column_type` is DATE.
        """
        column_index = find_column_index(name, self.column_names)
        is_declared_factor = self.column_names[column_index] in self._categorical_names
        if is_declared_factor and column_type in (ColumnType.INFERRED, ColumnType.CATEGORY):
            column = self._decode_column(column_index, name, ColumnType.CATEGORY).astype("category")
        else:
            column = self._decode_column(column_index, name, column_type)
        if isinstance(column.dtype, pd.CategoricalDtype):
            self._factor_columns[name] = column
        return column

    def get_levels(self, name: str) -> list[Any]:
        """Return the labels that occur in column `name` if it was read as a factor, or else []."""
        if name not in self._factor_columns:
            return []
        return self._factor_columns[name].dropna().unique().tolist()

    def has_column(self, name: str) -> bool:
        """Return whether the table has a column `name`, ignoring case and outer whitespace."""
        return normalize_column_name(name) in map(normalize_column_name, self.column_names)

    def assign_constants(self, values: Mapping[str, Any]) -> Table:
        """Return a copy of the table with a constant column for each name and value in `values`.

        An existing column of the same name is replaced.
        """
        replaced_column_names = set(map(normalize_column_name, values))
        is_column_retained = [
            normalize_column_name(name) not in replaced_column_names for name in self.column_names
        ]
        table = copy.copy(self)
        table._frame = self._frame.iloc[:, is_column_retained].assign(**values)
        table._value_labels = _drop_keys(self._value_labels, values)
        table._text_readers = _drop_keys(self._text_readers, values)
        table._date_units = _drop_keys(self._date_units, values)
        table._factor_columns = {}
        table._column_labels = table._frame.columns.tolist()
        table.column_names = list(map(str, table._column_labels))
        return table

    def select_rows(self, row_indices: np.ndarray) -> Table:
        """Return a copy with only the rows at the zero-based `row_indices`."""
        table = copy.copy(self)
        table._frame = self._frame.iloc[row_indices]
        table.row_labels = self.row_labels[row_indices]
        table._range_index = pd.RangeIndex(len(row_indices))
        table._has_range_index = False
        table._text_readers = {
            name: partial(_read_text_rows, read_text, row_indices)
            for name, read_text in self._text_readers.items()
        }
        table._factor_columns = {}
        return table

    def raise_for_violations(
        self, violations: list[RowViolation], columns: Mapping[str, Any]
    ) -> None:
        """Raise a DataError for the first of `violations` whose mask selects any row.

        Each violation is a mask of invalid rows with a message and a hint. The error lists those
        rows with their values in `columns`, which maps names to arrays.
        """
        raise_for_violations(violations, columns, self.row_labels)

    def _decode_column(self, column_index: int, name: str, column_type: ColumnType) -> pd.Series:
        """Return the column at `column_index`, renamed to `name` and converted to `column_type`.

        Missing-value codes and Stata or SPSS value labels are applied first.
        """
        source_column_name = self.column_names[column_index]
        column = self._frame[self._column_labels[column_index]]
        needs_original_text = column_type in (
            ColumnType.IDENTIFIER,
            ColumnType.DATE,
            ColumnType.CATEGORY,
            ColumnType.LABEL,
        )
        if needs_original_text and source_column_name in self._text_readers:
            column = self._text_readers[source_column_name]()
        if not (self._has_range_index and column.name == name):
            column = pd.Series(column.array, self._range_index, name=name, copy=False)
        if self.missing_codes:
            column = mask_missing_codes(column, self.missing_codes)
        if column_type is ColumnType.DATE:
            if date_unit := self._date_units.get(source_column_name):
                column = convert_numeric_dates(column, date_unit)
            elif column.dtype.kind != "M":
                column = self._normalize_text(column, column_type)
            return convert_to_days(column, self._source.dates, self.row_labels, self.missing_codes)
        if value_labels := self._value_labels.get(source_column_name):
            column = column.infer_objects()
            column = apply_value_labels(column, value_labels, column_type, self.missing_codes)
        return self._convert_dtype(column, column_type)

    def _convert_dtype(self, column: pd.Series, column_type: ColumnType) -> pd.Series:
        """Convert `column`, of any dtype, to the dtype that `column_type` requires."""
        if isinstance(column.dtype, np.dtype) and column.dtype == float:
            return column
        if isinstance(column.dtype, pd.CategoricalDtype) and column_type is not ColumnType.NUMBER:
            return strip_categories(column, column_type)
        if column.dtype == object:
            column = column.infer_objects()
        dtype_kind = column.dtype.kind
        if dtype_kind in "mM" or (dtype_kind in "iub" and column_type is ColumnType.IDENTIFIER):
            return column
        if (
            dtype_kind in "iubf"
        ):  # integers become floats, so that a power in a formula cannot overflow
            is_nullable = not isinstance(column.dtype, np.dtype)
            float_values = (
                column.to_numpy(float, na_value=np.nan) if is_nullable else column.to_numpy(float)
            )
            if (
                column_type is ColumnType.CATEGORY
                and (np.abs(float_values) >= _MAX_EXACT_FLOAT_INTEGER).any()
            ):
                return column.astype("category")
            return pd.Series(float_values, self._range_index, name=column.name, copy=False)
        return self._convert_text(self._normalize_text(column, column_type), column_type)

    def _convert_text(self, text: pd.Series, column_type: ColumnType) -> pd.Series:
        """Convert the stripped `text` to floats or a factor, as `column_type` requires.

        Labels that are merged because they differ only in case are reported in `notes`.
        """
        if column_type not in (ColumnType.IDENTIFIER, ColumnType.LABEL):
            parser = NumberParser(
                self._decimal_marks, self.row_labels, self.missing_codes, self._is_text
            )
            if (numbers := parser.parse_column(text, column_type)) is not None:
                return numbers
        if column_type is ColumnType.INFERRED and (case_variants := find_case_variants(text)):
            text = text.map(lambda label: case_variants.get(label, label))
            canonical_labels = format_items(dict.fromkeys(case_variants.values()))
            note = f"In {text.name}, {format_items(case_variants)} read as {canonical_labels}"
            self.notes[f"case of {text.name}"] = note
        return build_factor(text, column_type)

    def _normalize_text(self, column: pd.Series, column_type: ColumnType) -> pd.Series:
        """Return `column` as stripped text, with NaN for default missing-value codes such as NA.

        For a source other than a text file or workbook, those codes are replaced only if
        `column_type` is NUMBER, DATE or EVENT.
        """
        has_default_missing_codes = self._is_text or column_type in (
            ColumnType.NUMBER,
            ColumnType.DATE,
            ColumnType.EVENT,
        )
        use_default_missing_codes = has_default_missing_codes and self._source.default_missing
        return strip_text(column, DEFAULT_MISSING_CODES if use_default_missing_codes else ())


def find_column_index(name: str, column_names: list[str]) -> int:
    """Return the index of `name` in `column_names`, ignoring case if there is no exact match.

    Raise a DataError unless exactly one column matches.
    """
    matching_indices = [index for index, candidate in enumerate(column_names) if candidate == name]
    if not matching_indices:
        matching_indices = [
            index
            for index, candidate in enumerate(column_names)
            if normalize_column_name(candidate) == normalize_column_name(name)
        ]
    if not matching_indices:
        raise DataError(f"The data has no column {name!r}. {format_suggestion(name, column_names)}")
    if len(matching_indices) > 1:
        raise DataError(
            f"The data has {len(matching_indices)} columns named {name!r}. Rename the others."
        )
    return matching_indices[0]


def _read_contents(source: Source, expected_names: Collection[str]) -> TableContents:
    """Read the file or data frame of `source`, which should have the columns `expected_names`."""
    if isinstance(source.data, str | os.PathLike):
        return read_file(source, expected_names)
    source.validate_options((), "a data frame")
    return TableContents(convert_to_pandas(source.data, expected_names))


def _read_text_rows(read_text: Callable[[], pd.Series], row_indices: np.ndarray) -> pd.Series:
    return read_text().iloc[row_indices]


def _drop_keys[T](mapping: Mapping[str, T], keys: Collection[str]) -> dict[str, T]:
    return {key: value for key, value in mapping.items() if key not in keys}
