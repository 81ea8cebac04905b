"""A partitioned dataset, and the in-memory pilot sample through which models access it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.records import Records
from atrisk.data.summary import DataSummary
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.data.weights import WeightType
from atrisk.distributed.chunk_reader import ChunkReader
from atrisk.distributed.partitions import PartitionedTable
from atrisk.numerics.moments import Moments


class DistributedDataset(NamedTuple):
    """A partitioned table, with its reader and its statistics over all partitions.

    Attributes:
        table: The partitions.
        chunk_reader: The reader that converts each chunk to a dataset.
        data_summary: The counts of rows, events, clusters and missing values.
        moments: The moments of the columns of each design matrix, then of the stratum indicators.
        records_checksum: The sum of the chunks' checksums, which is independent of the row order.
    """

    table: PartitionedTable
    chunk_reader: ChunkReader
    data_summary: DataSummary
    moments: Moments
    records_checksum: int

    def map_datasets[T](self, function: Callable[[SurvivalDataset], T]) -> list[T]:
        """Return the result of `function` on the dataset of each chunk of rows.

        A chunk is skipped if every row has a missing value or a weight of 0.
        """
        results = self.table.map_chunks(partial(_apply_to_dataset, self.chunk_reader, function))
        return list(chain.from_iterable(results))


@dataclass(frozen=True, eq=False)
class PilotSample(SurvivalDataset):
    """An in-memory subsample of `full_dataset`, whose summary statistics cover all partitions."""

    full_dataset: DistributedDataset = field(kw_only=True)

    is_partitioned: ClassVar[bool] = True

    @property
    def data_summary(self) -> DataSummary:
        """The counts of rows, events, clusters and missing values over all partitions."""
        return self.full_dataset.data_summary

    @property
    def response_checksum(self) -> int:
        """The checksum of the observed times in all partitions."""
        return self.full_dataset.records_checksum

    @cached_property
    def has_recurrent_events(self) -> bool:
        """Whether a subject in any partition stays at risk after an event."""
        return self.is_start_stop and any(self.map_partitions(_has_recurrent_events))

    def with_weight_type(self, requested: WeightType | None, robust: bool) -> PilotSample:
        """Return a copy with the weight type set, for this sample and for every partition.

        The type is `requested` if given, "sampling" if `robust` standard errors are used, and
        otherwise inferred from the data.
        """
        if self.sampling_columns.weights is None:
            return self
        data_summary = self.full_dataset.data_summary
        weight_type = requested or ("sampling" if robust else data_summary.weight_type)
        full_dataset = self.full_dataset._replace(
            chunk_reader=self.full_dataset.chunk_reader._replace(weight_type=weight_type),
            data_summary=data_summary._replace(weight_type=weight_type),
        )
        return replace(self, weight_type=weight_type, full_dataset=full_dataset)

    def map_partitions[T](self, function: Callable[[SurvivalDataset], T]) -> list[T]:
        """Return the result of `function` on each chunk of the full dataset, run on the cluster."""
        return self.full_dataset.map_datasets(function)

    def get_pooled_moments(self, matrix_name: str | None, stratum_count: int) -> Moments:
        """Return the column means and covariances of the design matrix `matrix_name`.

        They cover all partitions, with `stratum_count` stratum indicators as further columns.
        """
        column_indices: list[int] = []
        start = 0
        for name, matrix in self.covariates.matrices.items():
            if name == matrix_name:
                column_indices += range(start, start + matrix.shape[1])
            start += matrix.shape[1]
        column_indices += range(start, start + stratum_count)
        return self.full_dataset.moments.select_variables(np.array(column_indices, int))

    def collect_events(self) -> SurvivalDataset:
        """Return a dataset of the event times and weights of all partitions, for choosing knots."""
        lower, upper, weights = np.hstack(self.map_partitions(_get_event_records))
        return SurvivalDataset.collect_events(
            replace(self, records=Records(lower, upper), weights=weights)
        )


def _has_recurrent_events(dataset: SurvivalDataset) -> bool:
    return dataset.has_recurrent_events


def _get_event_records(dataset: SurvivalDataset) -> np.ndarray:
    """Return a (3, events) array of each event time's lower bound, upper bound and weight."""
    records = dataset.records
    return np.array([records.lower, records.upper, dataset.row_weights])[:, dataset.has_event]


def _apply_to_dataset[T](
    reader: ChunkReader, function: Callable[[SurvivalDataset], T], chunk: pd.DataFrame
) -> list[T]:
    """Return `[function(dataset)]` for the dataset that `reader` reads from `chunk`.

    The list is empty if every row of `chunk` has a missing value or a weight of 0.
    """
    return [function(reader.read_chunk(chunk))] if reader.find_usable_rows(chunk).any() else []
