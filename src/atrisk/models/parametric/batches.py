"""Batches of independent units (single rows or clusters), and the likelihood of single rows.

A batch is a rectangular array of shape (slots, units), where a slot is a position within a unit.
Each cell holds one row of the dataset, or padding. Clusters may instead be packed end to end, with
the shape (1, rows).
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from atrisk.compilation.batching import compute_batch_size, split_indices
from atrisk.core.records import Records
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.frailties.sufficient_statistics import SegmentIndex
from atrisk.margins import Margin
from atrisk.margins.base import NARROW_INTERVAL_WIDTH
from atrisk.margins.transformed import ProportionalHazardsMargin
from atrisk.models.parametric.excess_hazard import compute_excess_log_likelihoods
from atrisk.models.parametric.families import RegressionFamily


class PaddedRecords(NamedTuple):
    """The observed and truncation times of a batch, of shape (rows per cluster, clusters).

    The arrays are NumPy or JAX. Padding is censored at time 0, so it contributes nothing to the
    likelihood.
    """

    lower: Any
    upper: Any
    entry: Any  # the left-truncation time, or None
    right_truncation_times: Any  # the right-truncation time, or None
    start: Any = None  # the start of time at risk, where that is not a truncation time
    background_hazards: Any = None  # of an excess hazard model

    @staticmethod
    def from_dataset(dataset: SurvivalDataset, indices: BatchIndices) -> PaddedRecords:
        """Gather the observed and truncation times of the rows of `dataset` at `indices`."""

        def gather_times(times: np.ndarray | None, fill_value: float) -> np.ndarray | None:
            return None if times is None else indices.gather_rows(times, fill_value)

        lower = gather_times(dataset.records.lower, 0.0)
        upper = gather_times(dataset.records.upper, np.inf)
        entry = gather_times(dataset.records.entry, 0.0)
        right_truncation_times = gather_times(dataset.right_truncation_times, np.inf)
        if dataset.is_start_stop and indices.segment_indices:
            return PaddedRecords(lower, upper, None, right_truncation_times, entry)
        background_hazards = gather_times(dataset.background_hazards, 0.0)
        return PaddedRecords(lower, upper, entry, right_truncation_times, None, background_hazards)

    @property
    def observed(self) -> Records:
        """Each event time's (lower, upper) censoring bounds, and the start of its time at risk."""
        return Records(self.lower, self.upper, self.start)

    @property
    def truncation_bounds(self) -> Records | None:
        """The bounds within which each event must fall to be sampled, or None if untruncated."""
        if self.entry is None and self.right_truncation_times is None:
            return None
        xp = self.lower.__array_namespace__()
        entry = xp.zeros_like(self.lower) if self.entry is None else self.entry
        return Records(
            entry,
            xp.full_like(entry, np.inf)
            if self.right_truncation_times is None
            else self.right_truncation_times,
        )


class BatchIndices(NamedTuple):
    """The positions in the dataset of the rows of a batch."""

    rows: np.ndarray  # (rows per cluster, clusters): a row index, or -1 for padding
    row_slice: slice | None = None  # the same indices as a slice, if they are consecutive
    segment_indices: tuple[SegmentIndex, ...] = ()  # for each cluster level, if clusters are packed

    def gather_rows(self, values: np.ndarray, fill_value: float | None = None) -> np.ndarray:
        """Rearrange `values` from the shape (..., rows) to (..., rows per cluster, clusters).

        Padding takes `fill_value`, or by default copies a real row, whose predictors are valid.
        """
        if self.row_slice is not None:
            return values[..., None, self.row_slice]
        batch_values = np.take(values, self.rows, axis=-1)
        return (
            batch_values
            if fill_value is None
            else np.where(self.rows >= 0, batch_values, fill_value)
        )


class BatchParameters(NamedTuple):
    """The distribution family of a batch, and the parameter values of each of its rows."""

    family: RegressionFamily
    predictors: Sequence[Array]  # the linear predictor of each of the family's parameters
    dependence: Sequence[Array]  # the parameters of the copula or the random effect
    segment_indices: tuple[SegmentIndex, ...] = ()  # for each cluster level, if clusters are packed
    event_types: Array | None = None  # the codes of `EventTypes`, if there are several types
    background_hazards: Array | None = None  # added to the hazard of the family

    def build_margin(
        self, predictor_index: int | None = None, shift: Array | None = None
    ) -> Margin:
        """Build each row's event time distribution, with the random effect `shift`, if given.

        `shift` is added to the linear predictor at `predictor_index`, or to the log hazard if that
        is None.
        """
        family = self.family
        if shift is None:
            return family.build_margin(self.predictors)
        if predictor_index is None:
            shifted_margin = ProportionalHazardsMargin(family.build_margin(self.predictors), shift)
            return shifted_margin.with_typical_time(family.typical_time)
        predictors = list(self.predictors)
        predictors[predictor_index] = predictors[predictor_index] + shift
        return family.build_margin(predictors)


class ClusterLikelihood(Protocol):
    """A method for computing the joint probability of the event times in each cluster.

    An independent row counts as a cluster. Instances must be hashable, as JAX compiles the
    likelihood once for each instance, family and batch shape.
    """

    def log_probability(
        self, parameters: BatchParameters, records: Records, is_selection: bool, /
    ) -> Array:
        """Return each cluster's log-likelihood under the distributions that `parameters` define.

        `records` holds the bounds of each row's event time: its censoring bounds, or with
        `is_selection` its truncation bounds. The result has shape (clusters,).
        """

    def build_refinement(self) -> ClusterLikelihood | None:
        """Return a slower, more accurate likelihood to use if this one gives NaN, or else None."""


class Batch(NamedTuple):
    """The rows or clusters that one call of a compiled likelihood function evaluates."""

    cluster_likelihood: ClusterLikelihood
    indices: BatchIndices
    first_row_indices: np.ndarray  # the index of one row of each unit, or -1 for padding


class IntervalFlags(NamedTuple):
    """Which kinds of event time interval occur in the data, so that JAX compiles only those."""

    has_intervals: bool  # whether any record is a bounded interval
    has_narrow_intervals: bool  # whether any is too narrow for a difference of probabilities

    @staticmethod
    def from_bounds(lower: np.ndarray | None, upper: np.ndarray | None) -> IntervalFlags:
        """Return whether any time interval has finite nonzero width, and whether any is narrow.

        The intervals run from `lower` (0 if None) to `upper` (infinity if None). A narrow one is
        too short for its probability to be computed accurately by subtraction.
        """
        if upper is None:
            return IntervalFlags(False, False)
        lower = np.zeros(()) if lower is None else lower
        is_interval = (lower < upper) & (upper < np.inf)
        if not is_interval.any():
            return IntervalFlags(False, False)
        is_narrow = is_interval & (lower > upper * (1 - NARROW_INTERVAL_WIDTH))
        return IntervalFlags(True, bool(is_narrow.any()))


class IndependentLikelihood(NamedTuple):
    """The `ClusterLikelihood` in which each row is an independent unit."""

    censoring_interval_flags: IntervalFlags  # of the observed records
    truncation_interval_flags: IntervalFlags  # of the truncation intervals

    @staticmethod
    def from_dataset(dataset: SurvivalDataset) -> IndependentLikelihood:
        """Build the likelihood for the kinds of censoring and truncation in `dataset`."""
        lower, upper, entry = dataset.records
        return IndependentLikelihood(
            IntervalFlags.from_bounds(lower, upper),
            IntervalFlags.from_bounds(entry, dataset.right_truncation_times),
        )

    def compute_row_log_probabilities(
        self, margin: Margin, records: Records, is_selection: bool
    ) -> Array:
        """Return each row's log-likelihood under the event time distribution `margin`.

        `records` holds the bounds of each event time: its censoring bounds, or with `is_selection`
        its truncation bounds.
        """
        lower, upper, start = records
        has_intervals, has_narrow_intervals = (
            self.truncation_interval_flags if is_selection else self.censoring_interval_flags
        )
        if is_selection:
            if has_intervals:
                return margin.log_interval_probability(lower, upper, has_narrow_intervals)
            return -margin.cumhaz(lower)
        log_likelihoods = margin.log_record_likelihood(
            lower, upper if has_intervals else None, records.is_exact, has_narrow_intervals
        )
        return log_likelihoods if start is None else log_likelihoods + margin.cumhaz(start)

    def log_probability(
        self, parameters: BatchParameters, records: Records, is_selection: bool
    ) -> Array:
        """Return each row's log-likelihood under the distributions that `parameters` define.

        `records` holds the (1, rows) bounds of the event times: their censoring bounds, or with
        `is_selection` their truncation bounds.
        """
        margin = parameters.build_margin()
        if is_selection or parameters.background_hazards is None:
            return self.compute_row_log_probabilities(margin, records, is_selection)[0]
        return compute_excess_log_likelihoods(
            margin, records, parameters.background_hazards, *self.censoring_interval_flags
        )[0]

    def build_refinement(self) -> None:
        """Return None: this likelihood is exact, so it has no more accurate version."""
        return None


def generate_row_batches(dataset: SurvivalDataset, stride: int = 1) -> Iterator[Batch]:
    """Yield every `stride`-th row of `dataset`, in batches of independent rows."""
    likelihood = IndependentLikelihood.from_dataset(dataset)
    row_indices = np.arange(0, len(dataset), stride)
    for indices in split_indices(row_indices, compute_batch_size(len(dataset))):
        is_contiguous = stride == 1 and indices[-1] >= 0
        row_slice = slice(indices[0], indices[-1] + 1) if is_contiguous else None
        yield Batch(likelihood, BatchIndices(indices[None], row_slice), indices)
