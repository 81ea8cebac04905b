"""A partitioned table on a Dask cluster, and the mapping of a function over its chunks."""

import itertools
import math
import os
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from atrisk.distributed.parquet import read_partitioned_parquet, unify_categories
from atrisk.errors import DataError, ModelError
from atrisk.io.arrow import CategoryLevels
from atrisk.io.source import Source
from atrisk.io.table import find_column_index

CLUSTER_HASH_COLUMN = "_key"  # added to the partitions of clustered data
_LARGE_FILE_BYTES = 2**28  # a larger Parquet file is read in partitions
_CHUNK_ROWS = 2**18  # a larger partition is processed in chunks of about this size


def is_partitioned(data: object, include_large_file: bool) -> bool:
    """Return whether `data` is a Dask frame, or a directory, pattern or list of Parquet files.

    With `include_large_file`, a single Parquet file above `_LARGE_FILE_BYTES` counts too.
    """
    if isinstance(data, Source):
        if is_partitioned(data.data, include_large_file):
            raise ModelError(
                "Partitioned data does not support the options of Source. Recode it in Dask."
            )
        return False
    if isinstance(data, list | tuple):
        return bool(data) and all(_is_parquet_path(path) for path in data)
    if not isinstance(data, str | os.PathLike):
        return _is_dask_collection(data)
    path = Path(data).expanduser()
    if os.path.isfile(path):
        should_test_file_size = include_large_file and _is_parquet_path(path)
        return should_test_file_size and path.stat().st_size > _LARGE_FILE_BYTES
    if os.path.isdir(path):
        return any(itertools.chain(path.glob("*.parquet"), path.glob("*=*")))
    return _is_parquet_path(path) and "*" in str(path)


def _is_parquet_path(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() in (".parquet", ".pq")


def _is_dask_collection(data: object) -> bool:
    """Return whether `data` implements Dask's collection protocol, without importing Dask."""
    return hasattr(type(data), "__dask_graph__")


class PartitionedTable:
    """The columns that a model needs from a Dask frame or Parquet files, held on a Dask cluster.

    Attributes:
        column_labels: The frame's label for each requested column name.
    """

    def __init__(self, data: Any, columns: Sequence[str], cluster_column: str | None) -> None:
        """Select `columns` of `data`, keeping rows with equal `cluster_column` in one partition."""
        try:
            import dask.dataframe  # noqa: F401
            import distributed
        except ImportError as error:
            raise DataError(
                "Partitioned data needs Dask. Install atrisk with its dask extra: "
                'pip install ".[dask]"'
            ) from error
        from atrisk.distributed.local_cluster import get_local_client

        categories: dict[str, CategoryLevels] = {}
        if not _is_dask_collection(data):
            paths = data if isinstance(data, list | tuple) else [data]
            data, categories = read_partitioned_parquet(paths)
        available_names = list(map(str, data.columns))
        self.column_labels: dict[str, Hashable] = {
            name: data.columns[find_column_index(name, available_names)] for name in columns
        }
        frame = data[list(dict.fromkeys(self.column_labels.values()))]
        try:
            self._client = distributed.get_client()
        except ValueError:
            self._client = get_local_client()
        frame = unify_categories(frame, categories, self._client)
        if cluster_column:
            cluster_labels = frame[self.column_labels[cluster_column]]
            hashes = cluster_labels.map_partitions(_hash_cluster_labels, meta=("key", "uint64"))
            with self._client.as_current():
                frame = frame.assign(**{CLUSTER_HASH_COLUMN: hashes}).shuffle(CLUSTER_HASH_COLUMN)
                # The reference keeps the shuffled partitions in the workers' memory.
                frame = self._persisted_frame = self._client.persist(frame)
        self._delayed_partitions = frame.to_delayed()

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without the client and the data of this process."""
        return {"column_labels": self.column_labels, "_delayed_partitions": None}

    def __len__(self) -> int:
        """Return the number of partitions."""
        return len(self._delayed_partitions)

    def map_chunks[T](
        self, function: Callable[[pd.DataFrame], T], split_partitions: bool = True
    ) -> list[T]:
        """Return the result of `function` on each non-empty chunk of rows, in order.

        Without `split_partitions`, each partition is one chunk. `function` must be stateless,
        because Dask reruns the tasks of a worker that fails.
        """
        from dask.delayed import delayed

        if self._delayed_partitions is None:
            raise ModelError(
                "This operation needs the partitioned data, which a pickled fit does not hold. "
                "Fit it again."
            )
        delayed_function = delayed(function, traverse=False, pure=False)
        tasks = [
            delayed(_apply_to_chunks, pure=False)(delayed_function, partition, split_partitions)
            for partition in self._delayed_partitions
        ]
        return list(itertools.chain.from_iterable(self._client.compute(tasks, sync=True)))


def _hash_cluster_labels(labels: pd.Series) -> pd.Series:
    """Hash `labels` so that two labels that could be read as one cluster have the same hash.

    Numbers are hashed as floats. Text is hashed without case, punctuation or leading zeros.
    """
    if labels.dtype.kind in "iuf":
        return pd.util.hash_pandas_object(labels.astype(float), index=False)
    normalised_labels = labels.astype(str).str.casefold().str.replace(r"^[\W0]+|\W", "", regex=True)
    return pd.util.hash_pandas_object(normalised_labels, index=False)


def _apply_to_chunks[T](
    function: Callable[[pd.DataFrame], T], partition: pd.DataFrame, split_partition: bool
) -> list[T]:
    """Split `partition` into chunks of rows, and return the result of `function` on each.

    The rows of a statistical cluster stay together. If `split_partition` is false, the whole
    partition is one chunk.
    """
    row_count = len(partition)
    if not row_count:
        return []
    chunk_count = math.ceil(row_count / _CHUNK_ROWS)
    if chunk_count == 1 or not split_partition:
        return [function(partition)]
    if CLUSTER_HASH_COLUMN in partition:
        chunk_indices = (partition[CLUSTER_HASH_COLUMN].to_numpy() >> 20) % chunk_count
        return [function(partition[chunk_indices == index]) for index in np.unique(chunk_indices)]
    chunk_size = math.ceil(row_count / chunk_count)
    chunk_starts = range(0, row_count, chunk_size)
    return [function(partition.iloc[start : start + chunk_size]) for start in chunk_starts]
