"""The likelihood of clusters under a shared frailty, and the batches that evaluate it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jax import Array

from atrisk.compilation.batching import MAX_BATCH_CELLS
from atrisk.core.records import Records
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.frailties import Gamma
from atrisk.frailties.base import ContinuousFrailty
from atrisk.frailties.laplace import LaplaceTransformFrailty
from atrisk.frailties.sufficient_statistics import FrailtyStatistics, SegmentIndex
from atrisk.likelihood.shared_frailty import SharedFrailtyLikelihood, is_laplace_transform_only
from atrisk.models.clustered.frailty_parameterization import FrailtyParameterization
from atrisk.models.clustered.layouts import (
    build_layouts,
    count_interval_records,
    split_into_batches,
)
from atrisk.models.clustered.nested_copula import LOGLIK_TOLERANCE
from atrisk.models.clustered.packing import pack_clusters
from atrisk.models.parametric.batches import (
    Batch,
    BatchParameters,
    IndependentLikelihood,
    PaddedRecords,
)

_QUADRATURE_NODE_COUNTS = 48, 96, 320, 1280  # by refinement level


class PackedFrailtyLikelihood(NamedTuple):
    """The shared frailty likelihood of clusters whose rows are concatenated along one axis."""

    parameterization: FrailtyParameterization
    has_intervals: tuple[bool, bool]  # among the observed records, and among the selection records
    max_event_count: int  # a bound on a cluster's exact events
    refinement_level: int = 0

    def build_refinement(self) -> PackedFrailtyLikelihood | None:
        """Return a copy with more quadrature nodes, or None if that cannot improve the accuracy."""
        next_level = self.refinement_level + 1
        uses_quadrature = self.parameterization.family.requires_quadrature(
            any(self.has_intervals), self.max_event_count
        )
        can_refine = uses_quadrature and next_level < len(_QUADRATURE_NODE_COUNTS)
        return self._replace(refinement_level=next_level) if can_refine else None

    def log_probability(
        self, parameters: BatchParameters, records: Records, is_selection: bool
    ) -> Array:
        """Return each cluster's joint log probability at `parameters`, with shape (clusters,).

        `records` holds a time interval for each row: its truncation interval if `is_selection`, and
        otherwise its observed event time or censoring interval.
        """
        has_intervals = self.has_intervals[is_selection]
        statistics = _compute_statistics(parameters, records, is_selection, has_intervals)
        distribution = self.parameterization.build_distribution(parameters.dependence)
        log_integrals = distribution.log_marginal_likelihood(
            statistics,
            1 if is_selection else self.max_event_count,
            _QUADRATURE_NODE_COUNTS[self.refinement_level],
        )
        if is_selection:
            return log_integrals
        log_hazards = parameters.build_margin().log_cumhaz_derivative(
            records.lower, records.is_exact
        )
        return log_integrals + statistics.segment_index.sum(log_hazards)


class PaddedFrailtyLikelihood(NamedTuple):
    """The `ClusterLikelihood` of interval-censored data, for a frailty with no closed-form density.

    It evaluates the Archimedean copula of the frailty's Laplace transform, on the clusters of one
    `ClusterLayout`.
    """

    parameterization: FrailtyParameterization
    slot_count: int
    interval_counts: tuple[int, int]  # as `count_interval_records` returns
    use_quadrature: bool = False

    @property
    def has_intervals(self) -> tuple[bool, bool]:
        """A pair: whether any event time is interval-censored, and any truncation is bounded."""
        return self.interval_counts[0] > 0, self.interval_counts[1] > 0

    def build_refinement(self) -> PaddedFrailtyLikelihood | None:
        """Return a copy that integrates censoring intervals by quadrature, or None if in use."""
        return None if self.use_quadrature else self._replace(use_quadrature=True)

    def log_probability(
        self, parameters: BatchParameters, records: Records, is_selection: bool
    ) -> Array:
        """Return each cluster's joint log probability at `parameters`, with shape (clusters,).

        `records` holds a time interval for each row: its truncation interval if `is_selection`, and
        otherwise its observed event time or censoring interval.
        """
        likelihood = SharedFrailtyLikelihood(
            self.parameterization.build_distribution(parameters.dependence),
            self.slot_count,
            self.interval_counts[is_selection],
            LOGLIK_TOLERANCE,
            self.use_quadrature,
        )
        return likelihood.log_likelihood(parameters.build_margin(), records)


def build_frailty_batches(
    parameterization: FrailtyParameterization, dataset: SurvivalDataset
) -> Iterator[Batch]:
    """Yield the clusters of `dataset` in batches, each with the likelihood that evaluates it."""
    frailty_class = parameterization.family
    is_exact = dataset.records.is_exact
    observed_censoring_flags, truncation_censoring_flags = IndependentLikelihood.from_dataset(
        dataset
    )
    has_intervals = observed_censoring_flags.has_intervals, truncation_censoring_flags.has_intervals
    if any(has_intervals) and is_laplace_transform_only(frailty_class):
        for layout in build_layouts(dataset.cluster_codes_by_level, is_exact):
            padded_likelihood = PaddedFrailtyLikelihood(
                parameterization, len(layout.row_indices), count_interval_records(dataset, layout)
            )
            yield from split_into_batches(layout, padded_likelihood)
        return

    # Event counts are rounded up to 8, 32, 128 and so on. Stirling numbers cost the square of the
    # count, so the families that need them batch clusters with many events separately.
    event_counts = np.bincount(next(iter(dataset.cluster_codes_by_level.values())), is_exact)
    event_count_bounds = 2 * 4 ** np.ceil(np.log2(np.maximum(event_counts, 8) / 2) / 2).astype(int)
    needs_stirling_numbers = (
        issubclass(frailty_class, LaplaceTransformFrailty) and frailty_class is not Gamma
    )
    if needs_stirling_numbers and event_count_bounds.max() > 32:
        event_count_bounds = np.maximum(event_count_bounds, 32)
    elif needs_stirling_numbers and 8 < event_counts.max() <= 16:
        event_count_bounds[:] = 16  # halves the cost of their polynomials
    else:
        event_count_bounds[:] = event_count_bounds.max()

    # An interval's integrand has a long tail, for which the coarsest rule is seldom enough.
    refinement_level = int(any(has_intervals) and issubclass(frailty_class, ContinuousFrailty))
    cost_per_row = (
        8 if refinement_level else 2 if frailty_class.requires_quadrature(False, 1) else 1
    )
    packed_batches = pack_clusters(dataset, MAX_BATCH_CELLS // cost_per_row, event_count_bounds)
    for indices, first_row_indices, max_event_count in packed_batches:
        likelihood = PackedFrailtyLikelihood(
            parameterization, has_intervals, max_event_count, refinement_level
        )
        yield Batch(likelihood, indices, first_row_indices)


def compute_batch_statistics(
    likelihood: PackedFrailtyLikelihood | PaddedFrailtyLikelihood,
    parameters: BatchParameters,
    records: PaddedRecords,
) -> tuple[float, FrailtyStatistics, FrailtyStatistics | None]:
    """Return 0.0 and two sets of per-cluster frailty sufficient statistics, at `parameters`.

    The first set is for the observed times in `records`. The second is for their truncation
    intervals, or None without truncation. `InMemoryLikelihood.map_batches` calls this with the
    batch's `likelihood`, and interprets the 0.0 as a passed accuracy check.
    """
    observed_statistics = _compute_statistics(
        parameters, records.observed, False, likelihood.has_intervals[0]
    )
    truncation_records = records.truncation_bounds
    if truncation_records is None:
        return 0.0, observed_statistics, None
    truncation_statistics = _compute_statistics(
        parameters, truncation_records, True, likelihood.has_intervals[1]
    )
    return 0.0, observed_statistics, truncation_statistics


def _compute_statistics(
    parameters: BatchParameters, records: Records, is_selection: bool, has_intervals: bool
) -> FrailtyStatistics:
    """Return each cluster's sufficient statistics for its frailty, at `parameters`.

    `records` holds each row's truncation interval if `is_selection`, and otherwise its observed
    event time interval. `has_intervals` is true if any may be left- or interval-censored.
    """
    lower, upper, start = records
    margin = parameters.build_margin()
    segment_index = next(iter(parameters.segment_indices), SegmentIndex())
    is_event = records.is_exact & (not is_selection)
    statistics = FrailtyStatistics.from_records(
        margin, lower, upper if has_intervals else None, is_event, segment_index
    )
    if start is None:
        return statistics
    return statistics._replace(
        cumhaz=segment_index.sum(margin.cumhaz(lower) - margin.cumhaz(start))
    )
