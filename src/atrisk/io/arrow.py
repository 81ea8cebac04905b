"""Readers for Parquet, Feather and Arrow data that preserve categorical columns."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from atrisk.errors import DataError
from atrisk.io.contents import TableContents

ARROW_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".feather": "feather",
    ".arrow": "feather",
}

# The explicit levels of a categorical column, or the order of levels inferred from its values.
type CategoryLevels = pd.Index | Literal["stored", "sorted"]


def read_arrow_file(path: Path) -> TableContents:
    """Read the Parquet or Feather file at `path`, and number its rows from 1."""
    try:
        import pandas.core.arrays.arrow.extension_types  # noqa: F401 (registers period types)
        import pyarrow
        import pyarrow.feather
        import pyarrow.parquet
    except ImportError:
        raise DataError(f"Reading {path} needs pyarrow. Run: pip install pyarrow") from None
    file_format = ARROW_FORMATS[path.suffix.lower()]
    try:
        if file_format == "parquet":
            table = pyarrow.parquet.ParquetFile(path).read()
            levels_by_column = read_parquet_categories(path)
        else:
            table = pyarrow.feather.read_table(path)
            levels_by_column = _get_schema_categories(table.schema)
        columns = dict(enumerate(map(convert_arrow_column, table.columns)))
    except (pyarrow.ArrowException, TypeError) as error:
        raise DataError(
            f"Cannot read {path} as a {file_format.capitalize()} file: {error}"
        ) from None
    frame = pd.DataFrame(columns, copy=False).set_axis(table.column_names, axis=1)
    pandas_metadata = table.schema.pandas_metadata or {}
    for index_metadata in pandas_metadata.get("index_columns", []):
        # pandas stores a named index as a column, but a RangeIndex only as metadata.
        if isinstance(index_metadata, dict) and index_metadata["name"] not in (
            None,
            *table.column_names,
        ):
            frame[index_metadata["name"]] = index_metadata["start"] + index_metadata[
                "step"
            ] * np.arange(len(frame))
    frame = restore_categories(frame, levels_by_column)
    return TableContents(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)))


def convert_arrow_column(column: Any) -> pd.Series:
    """Convert the Arrow chunked array `column` to a series, preserving dictionary order."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        dictionary_array = column.unify_dictionaries().combine_chunks()
        dictionary_values = convert_arrow_column(pa.chunked_array([dictionary_array.dictionary]))
        level_codes, levels = pd.factorize(dictionary_values)
        dictionary_indices = dictionary_array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        row_codes = np.append(level_codes, -1)[dictionary_indices]
        return pd.Series(pd.Categorical.from_codes(row_codes, levels))
    if pa.types.is_integer(column.type) and column.null_count:  # floats would merge long integers
        dtype = pd.UInt64Dtype() if pa.types.is_uint64(column.type) else pd.Int64Dtype()
        return pd.Series(column.to_pandas(types_mapper=lambda _: dtype))
    return pd.Series(column.to_pandas(date_as_object=False))


def read_parquet_categories(path: str | Path) -> dict[str, CategoryLevels]:
    """Return the levels of each categorical column of the Parquet file `path`, keyed by name.

    Arrow restores only dictionaries of strings, so other categoricals are read from metadata.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(path)
    if encoded_schema := (metadata.metadata or {}).get(b"ARROW:schema"):
        schema_buffer = pa.py_buffer(base64.b64decode(encoded_schema))
        return _get_schema_categories(pa.ipc.read_schema(schema_buffer))
    return _get_schema_categories(pq.read_schema(path))


def restore_categories(
    frame: pd.DataFrame, categories: Mapping[str, CategoryLevels]
) -> pd.DataFrame:
    """Return `frame` with each column named in `categories` converted to a pandas categorical.

    `categories` maps a column name to an index of its levels, to "sorted" (the observed values in
    ascending order), or to "stored" (the level order that the column already has).
    """
    frame = frame.copy(deep=False)
    for name, levels in categories.items():
        if name in frame.columns:
            column = frame[name].astype("category")
            if isinstance(levels, pd.Index):
                column = column.cat.set_categories(levels)
            elif levels == "sorted":
                column = column.cat.set_categories(column.cat.categories.sort_values())
            frame[name] = column
    return frame


def _get_schema_categories(schema: Any) -> dict[str, CategoryLevels]:
    """Return the levels, by name, of each column that the Arrow `schema` marks as categorical."""
    import pyarrow as pa

    column_metadata = (schema.pandas_metadata or {}).get("columns", [])
    levels_by_column: dict[str, CategoryLevels] = {
        column["name"]: "stored"
        for column in column_metadata
        if column["pandas_type"] == "categorical"
    }
    for field in schema:
        metadata = field.metadata or {}
        if encoded_levels := metadata.get(b"_PL_ENUM_VALUES2"):
            levels_by_column[field.name] = _decode_polars_levels(encoded_levels)
        elif pa.types.is_dictionary(field.type):
            # A polars Categorical sorts alphabetically, but is stored in order of appearance.
            levels_by_column[field.name] = "sorted" if b"_PL_CATEGORICAL2" in metadata else "stored"
    return levels_by_column


def _decode_polars_levels(encoded_levels: bytes) -> pd.Index:
    """Parse the `encoded_levels` of a polars Enum, in the format `<byte count>;<level>...`."""
    levels = []
    while encoded_levels:
        byte_count, _, encoded_levels = encoded_levels.partition(b";")
        levels.append(encoded_levels[: int(byte_count)].decode())
        encoded_levels = encoded_levels[int(byte_count) :]
    return pd.Index(levels)
