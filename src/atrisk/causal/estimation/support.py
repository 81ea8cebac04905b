"""The effective number of a regime's followers, which determines the variance method."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from atrisk.causal.data.regimes import Regime
from atrisk.causal.estimation.weights import get_cumulative_weights
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.numerics.arrays import Array, compute_effective_size

# The effective numbers of followers and of their clusters for a first-order approximation.
MIN_LARGE_SAMPLE_SIZE = 250
MIN_LARGE_SAMPLE_CLUSTER_COUNT = 100


class Support(NamedTuple):
    """The effective sample size and leverages of a regime's followers, at their worst visit."""

    effective_size: float
    effective_cluster_count: float  # infinite without clusters
    is_large_sample: bool
    has_negligible_truncation: bool  # the bound removes under 1% of the weight
    leverages: Array  # each cluster's largest proportion of the followers' weight


def measure_support(fits: NuisanceFits, regime: Regime, horizon: int) -> Support:
    """Measure the effective sample size and leverage of the followers of `regime`.

    Each measure is taken at its least favourable step up to `horizon`.
    """
    study = fits.study
    effective_sizes = [float(study.subject_count)]
    effective_cluster_counts = []
    retained_weight_proportion = 1.0
    leverages = np.zeros(study.cluster_count)
    for follower_indices, unbounded_weights, bounded_weights in get_cumulative_weights(
        fits, regime
    )[: horizon + 1]:
        weights = study.weights[follower_indices] * bounded_weights
        total_weight = weights.sum()
        effective_sizes.append(compute_effective_size(weights))
        cluster_weights = np.bincount(
            study.clusters[follower_indices], weights, study.cluster_count
        )
        np.maximum(leverages, cluster_weights / total_weight, out=leverages)
        if study.cluster_count < study.subject_count:
            effective_cluster_counts.append(compute_effective_size(cluster_weights))
        total_unbounded_weight = study.weights[follower_indices] @ unbounded_weights
        retained_weight_proportion = min(
            retained_weight_proportion, total_weight / total_unbounded_weight
        )
    effective_size = min(effective_sizes)
    cluster_count = min(effective_cluster_counts, default=np.inf)
    is_large_sample = (
        effective_size >= MIN_LARGE_SAMPLE_SIZE and cluster_count >= MIN_LARGE_SAMPLE_CLUSTER_COUNT
    )
    return Support(
        effective_size, cluster_count, is_large_sample, retained_weight_proportion > 0.99, leverages
    )


def find_weakest_support(supports: Sequence[Support]) -> Support:
    """Return the smallest effective sizes and largest leverages among the regimes' `supports`."""
    return Support(
        min(support.effective_size for support in supports),
        min(support.effective_cluster_count for support in supports),
        all(support.is_large_sample for support in supports),
        all(support.has_negligible_truncation for support in supports),
        np.max([support.leverages for support in supports], axis=0),
    )
