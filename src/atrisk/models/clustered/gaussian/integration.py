"""Each cluster's likelihood, integrated over its standardised Gaussian effects.

Adaptive Gauss-Hermite quadrature is centred and scaled by each cluster's Laplace approximation. An
inner level is integrated within each node of the outer level. Each cluster uses rules of increasing
order until two consecutive ones agree.
"""

import functools
import itertools
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from atrisk.models.clustered.gaussian.conditional_likelihood import (
    ConditionalLikelihood,
    build_summation_matrix,
    find_run_starts,
)
from atrisk.models.clustered.gaussian.laplace import fit_laplace_approximation

MAX_EFFECTS = 3
# The keys of these three tables are numbers of effects.
_QUADRATURE_ORDERS = {
    1: (16, 24, 40, 80, 160, 400, 1200, 4000, 12000),
    2: (7, 10, 14, 20, 28, 42, 64, 96, 160, 280, 480),
    3: (6, 8, 11, 15, 20, 27, 36, 50),
}
# These bound the error of the lower order. That of the higher order, which is used, is far smaller.
_CONVERGENCE_TOLERANCES = {1: 1e-8, 2: 1e-6, 3: 3e-6}
# In standard deviations. A posterior tail can decay as slowly as exp(-z).
_MAX_NODE_MAGNITUDES = {1: 36, 2: 24, 3: 24}
_MAX_BATCH_ENTRIES = 2**21  # rows times nodes


class QuadratureError(Exception):
    """A cluster's integral is not finite, or has not converged at the highest order."""


class QuadratureRule(NamedTuple):
    """A product Gauss-Hermite rule, with weights divided by the standard normal density."""

    nodes: np.ndarray  # the vectors (1, z), with shape (1 + effects, outer nodes, inner nodes)
    outer_log_weights: np.ndarray
    inner_log_weights: np.ndarray


class EffectPosterior(NamedTuple):
    """The posterior of a batch of clusters' random effects, as quadrature node probabilities."""

    cluster_indices: np.ndarray  # among the clusters passed to `iterate_posteriors`
    row_indices: np.ndarray  # among the rows passed to `iterate_posteriors`
    likelihood: ConditionalLikelihood  # of these clusters only
    affine_maps: np.ndarray  # as in `LaplaceApproximation`
    nodes: np.ndarray  # as in `QuadratureRule`
    outer_probabilities: np.ndarray  # (clusters, outer nodes)
    inner_probabilities: np.ndarray | None  # (units, outer, inner nodes), given the outer node
    log_integrals: np.ndarray  # (clusters,)

    def compute_node_probabilities(self) -> np.ndarray:
        """Return the posterior probability of each quadrature node, for each innermost group.

        The shape is (groups, outer-level nodes, inner-level nodes).
        """
        group_outer_node_probabilities = self.outer_probabilities[
            self.likelihood.unit_cluster_indices, :, None
        ]
        return group_outer_node_probabilities * (
            1 if self.inner_probabilities is None else self.inner_probabilities
        )

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior means and raw second moments of each group's standardised effects.

        The shapes are (groups, effects) and (groups, effects, effects).
        """
        nodes = self.nodes.reshape(len(self.nodes), -1)
        probabilities = self.compute_node_probabilities().reshape(len(self.affine_maps), -1)
        node_products: np.ndarray = nodes * nodes[:, None]
        node_moments = np.tensordot(probabilities, node_products, (1, 2))
        effect_node_cross_moments = self.affine_maps @ node_moments
        return effect_node_cross_moments[
            ..., 0
        ], effect_node_cross_moments @ self.affine_maps.swapaxes(1, 2)


def iterate_posteriors(
    likelihood: ConditionalLikelihood, min_order: int = 0
) -> Iterator[EffectPosterior]:
    """Yield the random effect posteriors of `likelihood`'s clusters, as their integrals converge.

    Each has at least `min_order` nodes on the axis of each effect.

    Raises:
        QuadratureError: If an integral is not finite, or does not converge.
    """
    effect_count = len(likelihood.loadings)
    outer_effect_count = effect_count - likelihood.is_nested
    affine_maps, log_determinants = fit_laplace_approximation(likelihood)
    cluster_sizes = np.bincount(likelihood.unit_cluster_indices[likelihood.row_unit_indices])
    is_unconverged = np.ones(len(cluster_sizes), bool)
    previous_estimates = np.full((len(cluster_sizes), 1 + outer_effect_count), np.nan)

    orders = _QUADRATURE_ORDERS[effect_count]
    for order in orders[max(bisect_left(orders, min_order) - 1, 0) :]:
        quadrature_rule = _build_quadrature_rule(order, effect_count, likelihood.is_nested)
        unconverged_clusters = np.flatnonzero(is_unconverged)
        batch_numbers = (
            cluster_sizes[unconverged_clusters].cumsum()
            * quadrature_rule.nodes[0].size
            // _MAX_BATCH_ENTRIES
        )
        for clusters in np.split(unconverged_clusters, np.flatnonzero(np.diff(batch_numbers)) + 1):
            batch_likelihood, rows = likelihood.select_clusters(clusters)
            batch_affine_maps = affine_maps[np.isin(likelihood.unit_cluster_indices, clusters)]
            log_terms, inner_probabilities = _compute_log_quadrature_terms(
                batch_likelihood, batch_affine_maps, quadrature_rule
            )
            log_integrals, outer_probabilities = _normalize_log_terms(log_terms)
            log_integrals += log_determinants[clusters]
            if not np.isfinite(log_integrals).all():
                raise QuadratureError

            # Two integrals can agree by chance, so the posterior means must agree too.
            posterior_means = (
                outer_probabilities @ quadrature_rule.nodes[1 : 1 + outer_effect_count, :, 0].T
            )
            estimates = np.column_stack([log_integrals, posterior_means / 10])
            estimate_changes = np.abs(estimates - previous_estimates[clusters])
            is_converged = (estimate_changes < _CONVERGENCE_TOLERANCES[effect_count]).all(1)
            previous_estimates[clusters] = estimates
            is_unconverged[clusters] = ~is_converged
            if not is_converged.any():
                continue

            converged_likelihood, converged_rows = batch_likelihood.select_clusters(
                np.flatnonzero(is_converged)
            )
            is_group_converged = is_converged[batch_likelihood.unit_cluster_indices]
            if inner_probabilities is not None:
                inner_probabilities = inner_probabilities[is_group_converged]
            yield EffectPosterior(
                cluster_indices=clusters[is_converged],
                row_indices=rows[converged_rows],
                likelihood=converged_likelihood,
                affine_maps=batch_affine_maps[is_group_converged],
                nodes=quadrature_rule.nodes,
                outer_probabilities=outer_probabilities[is_converged],
                inner_probabilities=inner_probabilities,
                log_integrals=log_integrals[is_converged],
            )
        if not is_unconverged.any():
            return
    raise QuadratureError


@functools.cache
def _build_quadrature_rule(order: int, effect_count: int, is_nested: bool) -> QuadratureRule:
    """Return the product Gauss-Hermite rule with `order` nodes on each of `effect_count` axes.

    Nodes far from the origin, whose weight is negligible, are dropped. If `is_nested`, the last
    axis is the inner level's effect.
    """
    z, weights = roots_hermitenorm(order)
    is_node_in_range = np.abs(z) < _MAX_NODE_MAGNITUDES[effect_count]
    z, weights = z[is_node_in_range], weights[is_node_in_range]
    log_weights = np.log(weights / np.sqrt(2 * np.pi)) + z * z / 2
    node_index_grid = np.array(
        list(itertools.product(range(len(z)), repeat=effect_count - is_nested))
    )
    # The corners add nothing.
    node_index_grid = node_index_grid[
        np.linalg.norm(z[node_index_grid], axis=1) < 1.05 * z.max() + 1
    ]
    inner_axes = [z] if is_nested else []
    nodes = np.array(np.broadcast_arrays(1.0, *z[node_index_grid].T[..., None], *inner_axes))
    return QuadratureRule(nodes, log_weights[node_index_grid].sum(1), log_weights)


def compute_shift_coefficients(
    likelihood: ConditionalLikelihood, affine_maps: np.ndarray
) -> np.ndarray:
    """Return the matrix that maps a quadrature node to each row's total random effect.

    A node is a vector (1, z) with one z per effect. `affine_maps` takes it to each group's
    standardised effects, which `likelihood.loadings` weights. The shape is (rows, 1 + effects).
    """
    row_affine_maps = affine_maps.transpose(1, 2, 0).take(likelihood.row_unit_indices, -1)
    return (likelihood.loadings[:, None] * row_affine_maps).sum(0).T


def _normalize_log_terms(log_terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-sum-exp and the softmax of `log_terms`, along the last axis."""
    log_maximum = np.maximum(log_terms.max(-1, keepdims=True), -1e300)
    scaled_terms = np.exp(log_terms - log_maximum)
    scaled_term_sum = scaled_terms @ np.ones((log_terms.shape[-1], 1))
    scaled_terms *= 1 / np.maximum(scaled_term_sum, 1.0)
    return (np.log(scaled_term_sum) + log_maximum)[..., 0], scaled_terms


def _compute_log_prior(affine_maps: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the standard normal log density, up to a constant, of `affine_maps @ nodes`.

    That product holds each group's standardised random effects at each quadrature node.
    """
    return np.tensordot(affine_maps.swapaxes(1, 2) @ affine_maps, nodes * nodes[:, None] / -2)


def _compute_log_quadrature_terms(
    likelihood: ConditionalLikelihood, affine_maps: np.ndarray, quadrature_rule: QuadratureRule
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the log summands of each cluster's quadrature, and the inner nodes' probabilities.

    The summands have shape (clusters, outer nodes). The probabilities are posterior, given the
    outer node, and are None with one cluster level. `affine_maps` takes the nodes of
    `quadrature_rule` to random effects.
    """
    nodes = quadrature_rule.nodes.reshape(len(quadrature_rule.nodes), -1)
    shift_coefficients = compute_shift_coefficients(likelihood, affine_maps)
    group_summation_matrix = build_summation_matrix(likelihood.row_unit_indices)
    logliks = np.empty((len(affine_maps), nodes.shape[1]))
    for first_node in range(0, nodes.shape[1], likelihood.node_batch_size):
        node_slice = slice(first_node, first_node + likelihood.node_batch_size)
        loglik_batches = likelihood.evaluate_nodes(
            shift_coefficients, nodes[:, node_slice], with_derivatives=False
        )
        logliks[:, node_slice] = group_summation_matrix @ np.vstack(
            [row_logliks for _, row_logliks in loglik_batches]
        )
    # A hazard overflows at extreme nodes, and its NaN is taken as a probability of 0. If such a
    # node mattered, two orders would not agree.
    np.fmax(logliks, -np.inf, out=logliks)
    logliks = logliks.reshape(len(affine_maps), *quadrature_rule.nodes.shape[1:])

    outer_nodes = quadrature_rule.nodes[..., 0]
    if not likelihood.is_nested:
        log_prior = _compute_log_prior(affine_maps, outer_nodes)
        return logliks[..., 0] + log_prior + quadrature_rule.outer_log_weights, None
    group_log_integrals, inner_probabilities = _normalize_log_terms(
        logliks
        + _compute_log_prior(affine_maps[:, -1:], quadrature_rule.nodes)
        + quadrature_rule.inner_log_weights
    )
    outer_affine_maps = affine_maps[find_run_starts(likelihood.unit_cluster_indices), :-1]
    outer_log_terms = (
        _compute_log_prior(outer_affine_maps, outer_nodes) + quadrature_rule.outer_log_weights
    )
    cluster_summation_matrix = build_summation_matrix(likelihood.unit_cluster_indices)
    return cluster_summation_matrix @ group_log_integrals + outer_log_terms, inner_probabilities
