"""Clusters of any size and row order, padded into a few rectangular layouts.

A unit is a group of rows at any level, such as a centre or a patient. A cluster is an outermost
unit. A slot is a position in a padded cluster, which holds one row or is empty.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from atrisk.compilation.batching import compute_batch_size, split_indices
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError
from atrisk.likelihood.copula_likelihood import count_bounded_leaves
from atrisk.likelihood.tree_batching import MAX_LEAVES
from atrisk.models.parametric.batches import Batch, BatchIndices, ClusterLikelihood, PaddedRecords

# Each layout is compiled separately, which takes about as long as a fit spends on this many slots.
_COMPILATION_COST = 400_000


class ClusterLayout(NamedTuple):
    """The row indices of a set of clusters that are padded to the same nested group sizes.

    `shape` and `max_event_counts` have an entry per cluster level, outermost first.
    """

    shape: tuple[int, ...]  # the number of members of a unit at each level
    row_indices: np.ndarray  # (slots, clusters), with -1 in empty slots
    max_event_counts: tuple[int, ...]  # the most exact events in one unit at each level


def build_layouts(
    level_codes: Mapping[str, np.ndarray], is_exact: np.ndarray
) -> list[ClusterLayout]:
    """Group the clusters by size, and pad each group into one rectangular `ClusterLayout`.

    `level_codes` has each row's group code at each cluster level, and an inner code need be unique
    only within its outer group. `is_exact` marks the rows with an exact event time.
    """
    unit_indices = compute_unit_indices(level_codes)
    cluster_indices = unit_indices[0]
    cluster_count = cluster_indices.max() + 1
    ranks_within_parent = np.array(
        [_rank_within_parent(outer, inner) for outer, inner in pairwise(unit_indices)]
    )

    def compute_cluster_maximum(row_values: np.ndarray) -> np.ndarray:
        cluster_maxima = np.zeros(cluster_count, int)
        np.maximum.at(cluster_maxima, cluster_indices, row_values)
        return cluster_maxima

    def count_max_events(row_unit_indices: np.ndarray) -> np.ndarray:
        unit_event_counts = np.bincount(row_unit_indices[is_exact], minlength=len(row_unit_indices))
        return compute_cluster_maximum(unit_event_counts[row_unit_indices])

    # Both have shape (levels, clusters).
    cluster_shapes = np.array(
        [compute_cluster_maximum(level_ranks + 1) for level_ranks in ranks_within_parent]
    )
    event_counts = np.array(
        [count_max_events(row_unit_indices) for row_unit_indices in unit_indices[:-1]]
    )
    max_padded_size = cluster_shapes.prod(0, dtype=float).max()
    if max_padded_size > MAX_LEAVES:
        raise DataError(
            f"A cluster of {next(iter(level_codes))!r} has {max_padded_size:,.0f} rows once "
            f"each unit in it is padded to the size of its largest. The limit is {MAX_LEAVES:,}."
        )

    layouts = []
    for layout_cluster_indices in _group_clusters_by_size(cluster_shapes, event_counts[0]):
        shape = tuple(cluster_shapes[:, layout_cluster_indices].max(1).tolist())
        cluster_columns = np.full(cluster_count, -1)
        cluster_columns[layout_cluster_indices] = np.arange(len(layout_cluster_indices))
        layout_row_indices = np.flatnonzero(cluster_columns[cluster_indices] >= 0)
        padded_row_positions = np.ravel_multi_index(
            tuple(ranks_within_parent[:, layout_row_indices]), shape
        )
        row_indices = np.full((math.prod(shape), len(layout_cluster_indices)), -1)
        column_indices: np.ndarray = cluster_columns[cluster_indices[layout_row_indices]]
        row_indices[padded_row_positions, column_indices] = layout_row_indices
        max_event_counts = tuple(event_counts[:, layout_cluster_indices].max(1).tolist())
        layouts.append(ClusterLayout(shape, row_indices, max_event_counts))
    return layouts


def split_row_indices(layout: ClusterLayout) -> Iterator[np.ndarray]:
    """Yield `layout.row_indices` in batches of shape (padded cluster size, clusters per batch)."""
    padded_cluster_size, cluster_count = layout.row_indices.shape
    return split_indices(layout.row_indices, compute_batch_size(cluster_count, padded_cluster_size))


def split_into_batches(layout: ClusterLayout, likelihood: ClusterLikelihood) -> Iterator[Batch]:
    """Yield the clusters of `layout` as equal-sized batches, each paired with `likelihood`."""
    for row_indices in split_row_indices(layout):
        yield Batch(likelihood, BatchIndices(row_indices), row_indices[0])


def count_interval_records(dataset: SurvivalDataset, layout: ClusterLayout) -> tuple[int, int]:
    """Return upper bounds on the number of bounded intervals in any cluster of `layout`.

    The first counts the censoring intervals in `dataset`, and the second the truncation intervals.
    """
    records = PaddedRecords.from_dataset(dataset, BatchIndices(layout.row_indices))
    selection = records.truncation_bounds
    return (
        count_bounded_leaves(records.observed, True),
        0 if selection is None else count_bounded_leaves(selection, True),
    )


def compute_unit_indices(level_codes: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Return each row's group index at each cluster level of `level_codes`, outermost first.

    Groups are numbered in the order of their enclosing groups. A last array holds each row's rank
    when the rows are sorted by group.
    """
    row_count = len(next(iter(level_codes.values())))
    row_unit_indices = np.zeros(row_count, int)
    unit_indices = []
    for codes in [*level_codes.values(), np.arange(row_count)]:
        row_unit_indices = np.unique(row_unit_indices * row_count + codes, return_inverse=True)[1]
        unit_indices.append(row_unit_indices)
    return unit_indices


def validate_level_sizes(level_codes: Mapping[str, np.ndarray], check_rows: bool = True) -> None:
    """Raise `DataError` if every group at some cluster level of `level_codes` has one member.

    With `check_rows`, the rows count as the members of the innermost level.
    """
    level_names = [*level_codes, "row"] if check_rows else list(level_codes)
    max_unit_indices = [
        row_unit_indices.max() for row_unit_indices in compute_unit_indices(level_codes)
    ]
    for depth, (level, member) in enumerate(pairwise(level_names)):
        if max_unit_indices[depth] == max_unit_indices[depth + 1]:
            hint = "" if member == "row" else ' List levels outermost first: "centre/patient".'
            raise DataError(
                f"Every {level!r} has just one {member}, so dependence at that level is not "
                f"identified.{hint}"
            )


def _rank_within_parent(outer_indices: np.ndarray, inner_indices: np.ndarray) -> np.ndarray:
    """Return the zero-based position of each row's inner group within its outer group.

    `outer_indices` and `inner_indices` hold each row's group index at two consecutive levels.
    """
    first_inner_indices = np.full(outer_indices.max() + 1, len(inner_indices))
    np.minimum.at(first_inner_indices, outer_indices, inner_indices)
    return inner_indices - first_inner_indices[outer_indices]


def _group_clusters_by_size(shapes: np.ndarray, event_counts: np.ndarray) -> list[np.ndarray]:
    """Partition the cluster indices into groups of similar size, each to be padded to one shape.

    `shapes` (levels, clusters) holds each cluster's largest group size at each nesting level, and
    `event_counts` its number of exact events. Sizes are binned by powers of two, and two bins merge
    if the extra padding costs less time than a separate JIT compilation.
    """

    def count_padded_rows(clusters: np.ndarray) -> int:
        return math.prod(shapes[:, clusters].max(1).tolist())

    def estimate_evaluation_cost(clusters: np.ndarray) -> float:
        return len(clusters) * (
            count_padded_rows(clusters) + event_counts[clusters].max() ** 2 / 32
        )

    log_shapes = np.ceil(np.log2(shapes)).astype(int)
    size_class_codes = np.ravel_multi_index(tuple(log_shapes), [16] * len(shapes))
    size_classes = [
        np.flatnonzero(size_class_codes == code) for code in np.unique(size_class_codes)
    ]
    size_classes.sort(key=count_padded_rows)

    cluster_groups = size_classes[:1]
    for clusters in size_classes[1:]:
        merged_clusters = np.append(cluster_groups[-1], clusters)
        unmerged_evaluation_cost = (
            estimate_evaluation_cost(cluster_groups[-1])
            + estimate_evaluation_cost(clusters)
            + _COMPILATION_COST
        )
        if (
            count_padded_rows(merged_clusters) <= MAX_LEAVES
            and estimate_evaluation_cost(merged_clusters) < unmerged_evaluation_cost
        ):
            cluster_groups[-1] = merged_clusters
        else:
            cluster_groups.append(clusters)
    return cluster_groups
