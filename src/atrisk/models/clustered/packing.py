"""Concatenation of clusters into fixed-size batches, without padding each to the largest."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from atrisk.compilation.batching import pad_last_axis, round_up_to_power_of_two
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.frailties.sufficient_statistics import SegmentIndex
from atrisk.models.parametric.batches import BatchIndices


def pack_clusters(
    dataset: SurvivalDataset, target_row_count: int, cluster_classes: np.ndarray
) -> Iterator[tuple[BatchIndices, np.ndarray, int]]:
    """Concatenate whole clusters of `dataset` into padded batches, and yield a tuple for each.

    The tuple holds the batch's row indices, one row index of each of its clusters (-1 for padding),
    and the integer in `cluster_classes` that all its clusters share. A batch has at most
    `target_row_count` rows, unless one cluster has more.
    """
    (cluster_indices,) = dataset.cluster_codes_by_level.values()
    cluster_sizes = np.bincount(cluster_indices)
    row_capacities = np.maximum(1 << np.ceil(np.log2(cluster_sizes)).astype(int), target_row_count)
    batch_class_keys = row_capacities + (cluster_classes << 32)
    for batch_class_key in np.unique(batch_class_keys).tolist():
        cluster_class, row_capacity = divmod(batch_class_key, 1 << 32)
        is_in_batch_class = batch_class_keys == batch_class_key
        cluster_count = is_in_batch_class.sum()
        class_row_indices = np.flatnonzero(is_in_batch_class[cluster_indices])
        class_row_indices = class_row_indices[np.argsort(cluster_indices[class_row_indices])]
        cluster_offsets = np.append(0, cluster_sizes[is_in_batch_class].cumsum())
        row_capacity = min(row_capacity, max(round_up_to_power_of_two(len(class_row_indices)), 256))
        cluster_capacity = _round_up_cluster_count(
            cluster_count * min(row_capacity / len(class_row_indices), 1)
        )

        batch_boundaries = [0]
        while batch_boundaries[-1] < cluster_count:
            end_offset = cluster_offsets[batch_boundaries[-1]] + row_capacity
            max_batch_end_cluster = np.searchsorted(cluster_offsets, end_offset, "right") - 1
            batch_boundaries.append(
                min(max_batch_end_cluster, batch_boundaries[-1] + cluster_capacity)
            )
        for start, stop in pairwise(batch_boundaries):
            batch_rows = class_row_indices[cluster_offsets[start] : cluster_offsets[stop]]
            segment_indices = pad_last_axis(
                _compute_run_indices(cluster_indices[batch_rows]),
                row_capacity,
                cluster_capacity - 1,
            )
            segment_index = SegmentIndex(segment_indices, cluster_capacity)
            indices = BatchIndices(
                pad_last_axis(batch_rows, row_capacity)[None], None, (segment_index,)
            )
            first_rows = pad_last_axis(
                class_row_indices[cluster_offsets[start:stop]], cluster_capacity
            )
            yield indices, first_rows, cluster_class


def _compute_run_indices(codes: np.ndarray) -> np.ndarray:
    """Return, for each entry of `codes`, the index of its run of equal values."""
    return np.append(0, (codes[1:] != codes[:-1]).cumsum()).astype(np.int32)


def _round_up_cluster_count(count: float) -> int:
    """Round `count` up to the next power of two P or, above 512, to a multiple of P / 8.

    Batches then have few distinct shapes, which limits JIT recompilation.
    """
    rounding_step = round_up_to_power_of_two(count) // (8 if count > 512 else 1)
    return math.ceil(count / rounding_step) * rounding_step
