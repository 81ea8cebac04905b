"""Reading the rows that a fit predicts for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.core.row_violations import RowViolation
from atrisk.core.types import DataLike
from atrisk.data.covariates import CovariateReader, Covariates
from atrisk.data.response import to_float_array
from atrisk.errors import DataError, ModelError
from atrisk.io.column_types import ColumnType
from atrisk.io.source import Source
from atrisk.io.table import Table

type NewData = DataLike | pd.Series | list[Mapping[str, Any]] | Table


class CompleteRows(NamedTuple):
    """The rows of a table that have every value that a prediction needs."""

    is_complete: np.ndarray  # by row of the table
    covariates: Covariates
    option_values: dict[str, np.ndarray]  # by complete row, for options such as "given"


def build_table(
    reader: CovariateReader,
    data: NewData | None,
    *options: float | str,
    optional_columns: Sequence[str] = (),
) -> Table:
    """Return the new `data` of a prediction as a `Table` of the columns that are needed.

    Those are the covariates of `reader`, each of `options` that is a column name and not a number,
    and any `optional_columns` present. `data` may also be a list of rows, a single row of scalars,
    or None if no column is required.
    """
    if isinstance(data, Table):
        return data
    required_columns = [*reader.columns, *(name for name in options if isinstance(name, str))]
    if data is None:
        if required_columns:
            raise ModelError(f"Give the rows to predict for, with the columns {required_columns}.")
        data = {}
    source = Source.from_data(_convert_rows_to_frame(data))
    missing_codes = list(dict.fromkeys([*source.missing, *reader.missing_codes]))
    return Table(replace(source, missing=missing_codes), [*required_columns, *optional_columns])


def _convert_rows_to_frame(data: Any) -> DataLike:
    """Return a list of rows or a single row of scalars as a data frame, and other `data` as is."""
    if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        return pd.DataFrame(data)
    if isinstance(data, pd.Series | Mapping) and not any(map(np.ndim, dict(data).values())):
        row_label = data.name if isinstance(data, pd.Series) else 0
        return pd.DataFrame([dict(data)], index=[row_label])
    return data


def read_complete_rows(
    reader: CovariateReader, table: Table, **options: float | str
) -> CompleteRows:
    """Return the rows of `table` without missing values, with covariates encoded by `reader`.

    Each of `options`, such as `given`, is a number or a column name, and is read for each row.
    """
    covariate_columns = reader.read_values(table)
    option_values = {name: _read_option(table, name, value) for name, value in options.items()}
    missing_masks = [
        *reader.compute_missing_masks(covariate_columns).values(),
        *map(np.isnan, option_values.values()),
    ]
    is_complete = ~np.array(missing_masks).any(axis=0)
    if not is_complete.any():
        raise DataError(f"Every row has a missing value in one of {reader.columns}.")
    covariates, _ = reader.encode_rows(table, covariate_columns, is_complete)
    complete_option_values = {name: values[is_complete] for name, values in option_values.items()}
    return CompleteRows(is_complete, covariates, complete_option_values)


def _read_option(table: Table, option_name: str, value: float | str) -> np.ndarray:
    """Return the option `option_name` for each row of `table`, as an array of numbers.

    `value` is a constant or the name of a column.
    """
    if isinstance(value, str):
        column = to_float_array(table.read_column(value, ColumnType.NUMBER))
        hint = f"{option_name} takes non-negative numbers."
        violation = RowViolation(column < 0, f"have a negative {value!r}", hint)
        table.raise_for_violations([violation], {value: column})
        return column
    is_infinite_until = option_name == "until" and np.array_equal(value, np.inf)
    return np.full(
        len(table.row_labels),
        np.inf if is_infinite_until else parse_nonnegative_number(option_name, value),
    )


def read_cluster_codes(table: Table, column: str, is_used: np.ndarray, hint: str) -> np.ndarray:
    """Return integer codes of the cluster `column`, for the rows of `table` marked by `is_used`.

    Raise DataError with `hint` if one of those rows has no cluster.
    """
    codes = pd.factorize(table.read_column(column, ColumnType.IDENTIFIER))[0]
    violation = RowViolation(is_used & (codes < 0), f"have no {column!r}", hint)
    table.raise_for_violations([violation], {})
    return codes[is_used]


def validate_output_size(
    row_count: int, count_per_row: int, option_name: str, max_output_rows: int
) -> None:
    """Raise ModelError if `row_count` * `count_per_row` exceeds `max_output_rows`.

    The message names `option_name`, the option that determines `count_per_row`.
    """
    if row_count * count_per_row > max_output_rows:
        raise ModelError(
            f"{row_count:,} rows with {count_per_row:,} {option_name} each make "
            f"{row_count * count_per_row:,} results, and the limit is {max_output_rows:,}. "
            f"Use fewer {option_name}, or call it on part of the rows at a time."
        )
