"""Reading of partitioned data in two passes: one draws a pilot sample, and one computes totals.

The pilot sample determines the factor levels and the optimiser's initial values.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from functools import partial, reduce

import numpy as np
import pandas as pd

from atrisk.core.types import DataLike
from atrisk.data.covariates import CovariateReader
from atrisk.data.response import SamplingColumns
from atrisk.data.summary import RECORD_TYPES, DataSummary
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.data.weights import WeightType
from atrisk.distributed.chunk_reader import ChunkReader
from atrisk.distributed.dataset import DistributedDataset, PilotSample
from atrisk.distributed.partitions import CLUSTER_HASH_COLUMN, PartitionedTable
from atrisk.errors import DataError, ModelError
from atrisk.formula.expression import Expression
from atrisk.formula.parser import Formula
from atrisk.formula.size_limits import MAX_COLUMNS
from atrisk.formula.terms import Terms
from atrisk.numerics.moments import Moments

_PILOT_ROWS = 2**16
_MIN_ROWS_PER_PARTITION = 16
_MAX_NUMERIC_LEVELS = 30  # the pilot includes each value of a numeric column with at most this many
_MAX_STRATUM_INDICATORS = 100


def read_pilot_sample(
    formula: Formula,
    data: DataLike,
    sampling_columns: SamplingColumns,
    covariate_reader: CovariateReader,
    cluster_levels: Sequence[str],
    dataset_validator: Callable[[SurvivalDataset], None] | None = None,
) -> PilotSample:
    """Return an in-memory subsample of the partitioned `data`, with totals over all partitions.

    The model's columns are those of `formula`, `sampling_columns` (entry, truncation and weight),
    `covariate_reader` and `cluster_levels`. `dataset_validator` is called on each chunk's dataset.
    """
    _validate_row_wise_expressions(formula, sampling_columns, covariate_reader)
    columns = [
        *formula.columns,
        *covariate_reader.columns,
        *cluster_levels,
        *sampling_columns.columns,
    ]
    table = PartitionedTable(data, columns, cluster_column=next(iter(cluster_levels), None))
    if sampling_columns.weights not in (None, *table.column_labels):
        raise ModelError("For partitioned data, weights= must be a column name, not an expression.")
    reader = ChunkReader(
        formula, sampling_columns, covariate_reader, cluster_levels, table.column_labels
    )

    rows_per_partition = max(_PILOT_ROWS // len(table), _MIN_ROWS_PER_PARTITION)
    subsamples = table.map_chunks(
        partial(_subsample_partition, reader, rows_per_partition), split_partitions=False
    )
    if not sum(map(len, subsamples)):
        raise DataError("No row of the data is complete and has a weight above 0.")
    pilot_rows = pd.concat(subsamples)
    pilot = reader.read_chunk(pilot_rows)
    complete_indices = reader.read_chunk(pilot_rows.reset_index(drop=True)).row_labels
    complete_rows = pilot_rows.iloc[complete_indices]
    reader = reader._replace(
        covariate_reader=pilot.covariate_reader,
        level_example_rows=complete_rows[_find_level_example_rows(reader, complete_rows)],
        dataset_validator=dataset_validator,
    )

    chunk_statistics = table.map_chunks(partial(_summarise_chunk, reader))
    summaries, moments, checksums = zip(*chunk_statistics, strict=True)
    full_dataset = DistributedDataset(
        table=table,
        chunk_reader=reader,
        data_summary=_merge_summaries(summaries, sampling_columns),
        moments=reduce(Moments.pool_with, filter(None, moments)),
        records_checksum=sum(checksums),
    )
    pilot_fields = {field.name: getattr(pilot, field.name) for field in fields(pilot)}
    return PilotSample(**pilot_fields, full_dataset=full_dataset)


def _validate_row_wise_expressions(
    formula: Formula, sampling_columns: SamplingColumns, covariate_reader: CovariateReader
) -> None:
    """Raise `ModelError` if a model expression depends on other rows, as a median does.

    It would differ between chunks. The expressions are the response of `formula`, the entry,
    truncation and weight in `sampling_columns`, and the terms of `covariate_reader`.
    """
    formula_components: list[Expression | Terms] = [
        *formula.response.values(),
        *map(Expression.from_option, filter(None, sampling_columns)),
        *covariate_reader.offsets,
        *covariate_reader.strata,
        *covariate_reader.terms.values(),
    ]
    for component in formula_components:
        if component.is_stateful:
            text = component.name if isinstance(component, Expression) else component.text
            raise ModelError(
                f"{text!r} calls a function that may depend on all the rows, but partitioned data "
                "is read in chunks. Add its result to the data as a column."
            )


def _find_level_example_rows(reader: ChunkReader, frame: pd.DataFrame) -> np.ndarray:
    """Return a mask of the first row of `frame` with each stratum and each categorical value.

    A numeric column counts as categorical if it has at most `_MAX_NUMERIC_LEVELS` values.
    """
    labels = reader.column_labels
    covariate_reader = reader.covariate_reader
    factor_labels = {
        labels[name] for terms in covariate_reader.terms.values() for name in terms.factor_columns
    }
    is_first_row_of_level = np.arange(len(frame)) == 0
    for name in dict.fromkeys([*reader.formula.columns, *covariate_reader.columns]):
        label = labels[name]
        is_factor = label in factor_labels or frame[label].dtype.kind == "O"
        max_levels = MAX_COLUMNS + 1 if is_factor else _MAX_NUMERIC_LEVELS
        is_first_row_of_level |= _find_first_occurrences(frame[[label]], max_levels)
    strata_labels = [labels[name] for term in covariate_reader.strata for name in term.columns]
    if strata_labels:
        is_first_row_of_level |= _find_first_occurrences(frame[strata_labels], MAX_COLUMNS + 1)
    return is_first_row_of_level


def _find_first_occurrences(frame: pd.DataFrame, max_levels: int) -> np.ndarray:
    """Return a mask of the first occurrences of up to `max_levels` distinct rows of `frame`.

    The mask is all False if the leading rows already have more levels, as continuous data does.
    """
    leading_rows = frame.iloc[: 100 * max_levels]
    if (~leading_rows.duplicated()).sum() > max_levels:
        return np.zeros(len(frame), bool)
    is_first_occurrence = ~frame.duplicated().to_numpy()
    return is_first_occurrence & (is_first_occurrence.cumsum() <= max_levels)


def _subsample_partition(
    reader: ChunkReader, target_row_count: int, partition: pd.DataFrame
) -> pd.DataFrame:
    """Return about `target_row_count` rows of `partition`, keeping clusters whole.

    The sample includes every categorical level and stratum in the partition.
    """
    rows = partition[reader.find_usable_rows(partition)]
    stride = max(math.ceil(len(rows) / target_row_count), 1)
    if CLUSTER_HASH_COLUMN in rows:
        cluster_indices = pd.factorize(rows[CLUSTER_HASH_COLUMN])[0]
    else:
        cluster_indices = np.arange(len(rows))
    clusters_covering_levels = cluster_indices[_find_level_example_rows(reader, rows)]
    return rows[
        (cluster_indices % stride == 0) | np.isin(cluster_indices, clusters_covering_levels)
    ]


def _summarise_chunk(
    reader: ChunkReader, chunk: pd.DataFrame
) -> tuple[DataSummary, Moments | None, int]:
    """Return the data summary, covariate moments and response checksum of `chunk`.

    The moments are None if the chunk has no usable row.
    """
    if not reader.find_usable_rows(chunk).any():
        is_missing = reader.find_missing_values(chunk)
        summary = DataSummary(
            records=dict.fromkeys(RECORD_TYPES, 0),
            dropped_count=int(is_missing.any(axis=1).sum()),
            missing_counts={
                str(name): int(count) for name, count in is_missing.sum().items() if count
            },
            total_weight=0.0,
            event_weight=0.0,
            cluster_count=0,
            sampling_columns=reader.sampling_columns,
        )
        return summary, None, 0
    dataset = reader.read_chunk(chunk).with_weight_type(None, robust=False)
    non_reference_stratum_codes = np.arange(
        1, min(len(dataset.stratum_labels), _MAX_STRATUM_INDICATORS + 1)
    )
    stratum_indicators = dataset.stratum_indices == non_reference_stratum_codes[:, None]
    matrices = [matrix.to_numpy(float).T for matrix in dataset.covariates.matrices.values()]
    return (
        dataset.data_summary,
        Moments.from_values(np.vstack([*matrices, stratum_indicators])),
        dataset.response_checksum,
    )


def _merge_summaries(
    summaries: Sequence[DataSummary], sampling_columns: SamplingColumns
) -> DataSummary:
    """Return the sum of the chunks' `summaries`, with sampling weights if any chunk has them."""
    has_sampling_weights = any(summary.weight_type == "sampling" for summary in summaries)
    weight_type: WeightType = "sampling" if has_sampling_weights else "frequency"
    return DataSummary(
        records=_sum_counts(summary.records for summary in summaries),
        dropped_count=sum(summary.dropped_count for summary in summaries),
        missing_counts=_sum_counts(summary.missing_counts for summary in summaries),
        total_weight=sum(summary.total_weight for summary in summaries),
        event_weight=sum(summary.event_weight for summary in summaries),
        cluster_count=sum(summary.cluster_count for summary in summaries),
        sampling_columns=sampling_columns,
        notes=summaries[0].notes,
        weight_type=weight_type if sampling_columns.weights else None,
    )


def _sum_counts(chunk_counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Return the total of `chunk_counts` for each key, including totals of 0."""
    totals = Counter[str]()
    for counts in chunk_counts:
        totals.update(counts)
    return dict(totals)
