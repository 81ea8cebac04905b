"""The statistics of a cluster's records that are sufficient for its frailty."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from atrisk.margins.log_cumhaz import log_cdf_from_log_cumhaz
from atrisk.numerics import segments


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SegmentIndex:
    """The assignment to clusters of records (data rows), which occupy an array's last two axes.

    Attributes:
        cluster_indices: The non-decreasing cluster index of each record, for arrays of shape
            (..., 1, records). None means that arrays have shape (..., members, clusters).
        cluster_count: The number of clusters, if `cluster_indices` is given.
    """

    cluster_indices: Any = None
    cluster_count: int = field(default=0, metadata={"static": True})

    def sum(self, record_values: Array) -> Array:
        """Sum `record_values` within each cluster, giving shape (..., clusters)."""
        if self.cluster_indices is None:
            return record_values.sum(-2)
        return segments.segment_sum(
            record_values[..., 0, :], self.cluster_indices, self.cluster_count
        )

    def broadcast_to_records(self, cluster_values: Array) -> Array:
        """Expand `cluster_values`, of shape (..., clusters), to broadcast against the records."""
        if self.cluster_indices is None:
            return cluster_values[..., None, :]
        return segments.gather_segments(cluster_values, self.cluster_indices)[..., None, :]


class FrailtyStatistics(NamedTuple):
    """The sufficient statistics of each cluster, computed at a frailty of 1.

    Given a frailty z, a cluster's likelihood is proportional to

        z^event_count * exp(-z cumhaz) * the product over intervals of (1 - exp(-z increment)).

    Attributes:
        event_count: The number of exactly observed events in each cluster.
        cumhaz: Each cluster's sum of cumulative hazards at its records' lower endpoints.
        log_increments: The log cumulative hazard increment over each record's censoring interval,
            which is inf for an exact or right-censored record. None means that all records are
            such.
        segment_index: The assignment of records to clusters.
    """

    event_count: Any
    cumhaz: Any
    log_increments: Any = None
    segment_index: SegmentIndex = SegmentIndex()

    @staticmethod
    def from_records(
        margin: Any, lower: Array, upper: Array | None, is_exact: Array, segment_index: SegmentIndex
    ) -> FrailtyStatistics:
        """Compute each cluster's statistics from event times between `lower` and `upper`.

        `margin` is their distribution at a frailty of 1, `is_exact` marks the exactly observed
        times, and `segment_index` assigns them to clusters. An `upper` of None means that every
        time is exact or right-censored.
        """
        log_increments = None
        if upper is not None:
            log_increments = margin.log_cumhaz_increment(lower, jnp.where(is_exact, jnp.inf, upper))
        event_count = segment_index.sum(1.0 * is_exact)
        cumhaz = segment_index.sum(margin.cumhaz(lower))
        return FrailtyStatistics(event_count, cumhaz, log_increments, segment_index)

    @property
    def interval_count(self) -> Any:
        """The number of left- and interval-censored records in each cluster."""
        return (
            0
            if self.log_increments is None
            else self.segment_index.sum(1.0 * (self.log_increments != jnp.inf))
        )

    def log_conditional_likelihood(self, log_frailty: Array) -> Array:
        """Return each cluster's log-likelihood given its `log_frailty`, up to a constant."""
        log_likelihood = self.event_count * log_frailty - self.cumhaz * jnp.exp(log_frailty)
        if self.log_increments is None:
            return log_likelihood
        cluster_log_frailty = jnp.broadcast_to(log_frailty, log_likelihood.shape)
        log_increments = self.log_increments + self.segment_index.broadcast_to_records(
            cluster_log_frailty
        )
        return log_likelihood + self.segment_index.sum(log_cdf_from_log_cumhaz(log_increments))
