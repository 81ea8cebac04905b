"""The posterior distribution of a frailty, given a cluster's records or its delayed entry."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from atrisk.compilation.runtime import jit
from atrisk.frailties.base import Frailty
from atrisk.frailties.sufficient_statistics import FrailtyStatistics
from atrisk.numerics.loops import map_quadrature_nodes

_QUANTILE_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def _discretize_posteriors(frailty: Frailty, statistics: FrailtyStatistics) -> tuple[Array, Array]:
    """Discretise each cluster's posterior frailty, from the prior `frailty` and its `statistics`.

    Return the grid of log frailties, and log probabilities of shape (grid size, clusters).
    """
    log_frailties, log_prior = frailty.discretize()
    element_count = max(np.size(leaf) for leaf in jax.tree.leaves(statistics))
    log_likelihoods = map_quadrature_nodes(
        statistics.log_conditional_likelihood, log_frailties, element_count
    )
    return log_frailties, jax.nn.log_softmax(log_prior[:, None] + log_likelihoods, axis=0)


def _compute_mean_and_sd(log_frailties: Array, log_probs: Array) -> Array:
    """Return the frailty's mean and standard deviation, stacked along a last axis.

    `log_probs` holds the log probability of each value of the grid `log_frailties`, on its first
    axis.
    """
    mean, second_moment = (jnp.exp(log_probs.T + k * log_frailties).sum(-1) for k in (1, 2))
    return jnp.stack([mean, jnp.sqrt(jnp.maximum(second_moment - mean * mean, 0.0))], axis=-1)


@jit
def summarise_posteriors(frailty: Frailty, statistics: FrailtyStatistics, level: float) -> Array:
    """Summarise each cluster's posterior frailty, in an array of shape (clusters, 4).

    The columns are the mean, the standard deviation, and the bounds of the equal-tailed interval
    with probability `level`.
    """
    log_frailties, log_probs = _discretize_posteriors(frailty, statistics)
    quantile_levels = (1 + np.array([-1, 1]) * level) / 2
    log_interval_bounds = jax.vmap(lambda column: frailty.log_quantile(quantile_levels, column))(
        log_probs.T
    )
    # With no cumulative hazard the posterior is the prior, whose mean may be infinite.
    has_infinite_mean = (statistics.cumhaz == 0)[:, None] & jnp.isinf(frailty.moments[0])
    moments = jnp.where(has_infinite_mean, jnp.inf, _compute_mean_and_sd(log_frailties, log_probs))
    return jnp.hstack([moments, jnp.exp(log_interval_bounds)])


@jit
def sum_posterior_probabilities(
    frailty: Frailty, statistics: FrailtyStatistics, weights: Array
) -> Array:
    """Return the posterior probabilities on the grid of `frailty.discretize`, summed over clusters.

    `statistics` holds the clusters' data, and `weights` the weight of each cluster.
    """
    _, log_probs = _discretize_posteriors(frailty, statistics)
    return jnp.exp(log_probs) @ weights


@jit
def _compute_population_summaries(
    frailty: Frailty, entrant_masses: Array | None, has_untruncated_clusters: bool
) -> Array:
    """Return the frailty's mean, standard deviation and quantiles, before and after truncation.

    Row 0 describes the prior `frailty`. Row 1 describes the clusters that entered the study, whose
    unnormalised probabilities on the frailty's grid are `entrant_masses` (None without truncation).
    `has_untruncated_clusters` is true if any cluster had no delayed entry.
    """
    log_frailties, log_prior = frailty.discretize()
    mean, variance = frailty.moments
    source_quantiles = jnp.exp(frailty.log_quantile(_QUANTILE_LEVELS, log_prior))
    source_population_summary = jnp.array([mean, variance**0.5, *source_quantiles])
    if entrant_masses is None:
        return jnp.stack([source_population_summary, source_population_summary])
    log_probs = jnp.log(entrant_masses / entrant_masses.sum())
    has_infinite_mean = has_untruncated_clusters & jnp.isinf(mean)
    moments = jnp.where(has_infinite_mean, jnp.inf, _compute_mean_and_sd(log_frailties, log_probs))
    entrant_quantiles = jnp.exp(frailty.log_quantile(_QUANTILE_LEVELS, log_probs))
    return jnp.stack([source_population_summary, jnp.append(moments, entrant_quantiles)])


def build_population_table(
    frailty: Frailty, entrant_masses: np.ndarray | None, has_untruncated_clusters: bool
) -> pd.DataFrame:
    """Tabulate the frailty's moments and quantiles in the source population and among entrants.

    `entrant_masses` holds the unnormalised probability of each grid value among the clusters that
    entered the study, or is None without left truncation. `has_untruncated_clusters` says whether
    any cluster had no delayed entry.
    """
    columns = ["mean", "sd", *(f"{level:.0%}" for level in _QUANTILE_LEVELS)]
    population_summaries = _compute_population_summaries(
        frailty, entrant_masses, has_untruncated_clusters
    )
    return pd.DataFrame(np.array(population_summaries), ["source", "entrants"], columns)
