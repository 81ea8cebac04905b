"""Partitioned Parquet as a Dask frame whose columns have the types that they were written with."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from atrisk.core.types import StrPath
from atrisk.errors import DataError
from atrisk.io.arrow import CategoryLevels, read_parquet_categories, restore_categories


def read_partitioned_parquet(paths: Sequence[StrPath]) -> tuple[Any, dict[str, CategoryLevels]]:
    """Return the Dask frame of the files at `paths`, and the levels of its categorical columns."""
    import dask.dataframe as dd
    import pyarrow as pa
    import pyarrow.dataset as ds

    patterns = [os.path.expanduser(path) for path in paths]
    try:
        files = [file for path in patterns for file in (glob.glob(path) if "*" in path else [path])]
        source = patterns[0] if os.path.isdir(patterns[0]) else sorted(files)
        if not (dataset := ds.dataset(source)).files:
            raise DataError("no file matches")
        options = {"partitioning": _infer_partitioning(source, dataset)}
        frame = dd.read_parquet(patterns, blocksize="64MiB", dataset=options)
        return frame, read_parquet_categories(dataset.files[0])
    except (OSError, ValueError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {patterns[0]} as Parquet: {error}") from None


def _infer_partitioning(source: str | list[str], dataset: Any) -> dict[str, Any] | None:
    """Return the hive partitioning of `source`, whose files make up the unpartitioned `dataset`.

    Dask would make every partition column categorical, so that year=2020 would be a factor, and
    would read site=01 as a number. These columns get the types that they were written with.
    """
    import pyarrow as pa
    import pyarrow.dataset as ds

    partition_names = re.findall(r"([^/=]+)=[^/]*/", dataset.files[0])
    if set(partition_names) <= set(
        dataset.schema.names
    ):  # polars also stores the columns in each file
        return None
    columns = (dataset.schema.pandas_metadata or {}).get("columns", [])
    text_column_names = {
        column["name"] for column in columns if column["pandas_type"] in ("unicode", "object")
    }
    text_column_names.update(re.findall(r"([^/=]+)=0\d+/", "\n".join(dataset.files)))
    fields = [
        field.with_type(pa.string()) if field.name in text_column_names else field
        for field in ds.dataset(source, partitioning="hive").schema
        if field.name not in dataset.schema.names
    ]
    return {"flavor": "hive", "schema": pa.schema(fields)}


def unify_categories(frame: Any, categories: Mapping[str, CategoryLevels], client: Any) -> Any:
    """Return the Dask `frame` with the same levels of each categorical column in every partition.

    `categories` names further columns to make categorical, with their levels. Unknown levels
    cost one pass over those columns on `client`.
    """
    import dask.dataframe as dd
    from dask.delayed import delayed

    levels = {name: categories[name] for name in categories if name in frame.columns}
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and not frame[name].cat.known:
            levels.setdefault(name, "stored")
    if columns_with_unknown_levels := [name for name in levels if isinstance(levels[name], str)]:
        tasks = [
            delayed(_get_levels)(partition)
            for partition in frame[columns_with_unknown_levels].to_delayed()
        ]
        levels_by_partition = client.compute(tasks, sync=True)
        for name in columns_with_unknown_levels:
            merged_levels = _merge_levels([partition[name] for partition in levels_by_partition])
            levels[name] = (
                merged_levels.sort_values() if levels[name] == "sorted" else merged_levels
            )
    if not levels:
        return frame
    meta = restore_categories(dd.dispatch.make_meta(frame), levels)
    return frame.map_partitions(restore_categories, levels, meta=meta)


def _get_levels(partition: pd.DataFrame) -> dict[Any, pd.Index]:
    """Return the categorical levels of each column of `partition`."""
    return {name: column.astype("category").cat.categories for name, column in partition.items()}


def _merge_levels(indexes: Sequence[pd.Index]) -> pd.Index:
    """Merge the categorical levels in `indexes`, one for each partition.

    The result is the longest index if it holds every level, and otherwise their sorted union.
    """
    longest_index = max(indexes, key=len)
    indexes_with_extra_levels = [index for index in indexes if not index.isin(longest_index).all()]
    if not indexes_with_extra_levels:
        return longest_index
    return longest_index.append(indexes_with_extra_levels).unique().sort_values()
