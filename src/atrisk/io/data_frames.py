"""Conversion of in-memory data frames and column mappings to pandas."""

from collections.abc import Collection, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from atrisk.errors import DataError
from atrisk.io.arrow import convert_arrow_column
from atrisk.io.headers import normalize_column_name


def convert_to_pandas(data: Any, expected_names: Collection[str]) -> pd.DataFrame:
    """Convert `data`, a mapping of columns or any data frame that narwhals supports, to pandas.

    Only the columns named in `expected_names` are guaranteed to keep their values.
    """
    if type(data) is pd.DataFrame:
        return data
    if not isinstance(data, pd.DataFrame | Mapping):
        return _convert_with_narwhals(data, expected_names)
    try:
        return pd.DataFrame(data)
    except ValueError as error:
        raise DataError(f"Cannot build a data frame from the columns: {error}.") from None


def _convert_with_narwhals(data: Any, expected_names: Collection[str]) -> pd.DataFrame:
    """Convert the data frame `data` to pandas, copying only the columns in `expected_names`.

    Other columns are filled with False, since only their names are needed, to suggest spellings.
    """
    try:
        frame = nw.from_native(data)
    except TypeError:
        raise DataError(
            f"data must be a data frame or the path of a file, not a {type(data).__name__}."
        ) from None
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    normalized_names = set(map(normalize_column_name, expected_names))
    columns = {}
    for name in frame.columns:
        if normalize_column_name(name) in normalized_names:
            columns[name] = _convert_narwhals_column(frame[name])
        else:  # only the name is used, in spelling suggestions
            columns[name] = np.zeros(len(frame), bool)
    return pd.DataFrame(columns)


def _convert_narwhals_column(column: Any) -> Any:
    """Convert the narwhals series `column` to an array, preserving categories and integers."""
    if column.implementation.is_pyarrow():
        return convert_arrow_column(column.to_native())
    if column.dtype == nw.Enum:
        return pd.Categorical(column.to_list(), column.dtype.categories)
    if column.dtype == nw.Categorical:
        return pd.Categorical(column.to_list())
    if column.dtype.is_integer() and column.null_count():
        return pd.array(column.to_list())  # floats would merge long identifiers
    return column.to_numpy() if column.dtype.is_numeric() else pd.Series(column.to_list())
