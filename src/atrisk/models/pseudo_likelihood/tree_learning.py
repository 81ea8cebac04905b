"""Estimation of a copula's nesting structure from pairwise Kendall's taus."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.cluster.hierarchy import linkage

from atrisk.compilation.runtime import jit
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.tree_batching import IndexedNode
from atrisk.models.clustered.copula_parameterization import (
    CopulaParameterization,
    compute_node_parameters,
)
from atrisk.models.pseudo_likelihood.pseudo_observations import PseudoObservations
from atrisk.models.pseudo_likelihood.trees import IndexTree

_MAX_JACKKNIFE_GROUPS = 50


def learn_tree(
    parameterization: CopulaParameterization, observations: PseudoObservations
) -> IndexTree:
    """Return a nesting structure for the columns of `observations`, as tuples of their indices.

    It is the average-linkage clustering of pairwise Kendall's taus, estimated in the copula family
    `parameterization`. A node is merged into its parent unless its tau is significantly higher.
    """
    column_count = len(observations.column_names)
    taus = _estimate_jackknife_taus(parameterization, observations)
    distances = 1 - taus.mean(axis=-1)[np.triu_indices(column_count, 1)]
    merged_node_pairs = linkage(distances, "average")[:, :2].astype(int)

    # Nodes are numbered as in `linkage`: the columns, followed by the merges. A node's pairs are
    # the pairs of columns whose lowest common ancestor it is.
    leaves_by_node = [[column] for column in range(column_count)]
    parent_by_node: dict[int, int] = {}
    tau_sums: dict[int, np.ndarray] = {}
    pair_counts: dict[int, int] = {}
    for node, (left_child, right_child) in enumerate(merged_node_pairs.tolist(), column_count):
        pair_indices = np.ix_(leaves_by_node[left_child], leaves_by_node[right_child])
        pair_taus = taus[pair_indices].reshape(-1, taus.shape[-1])
        tau_sums[node] = pair_taus.sum(axis=0)
        pair_counts[node] = len(pair_taus)
        leaves_by_node.append(leaves_by_node[left_child] + leaves_by_node[right_child])
        parent_by_node |= {left_child: node, right_child: node}

    def compute_z_score(node: int) -> float:
        """Return the mean tau of `node` minus its parent's, over the jackknife standard error."""
        parent = parent_by_node[node]
        tau_differences = (
            tau_sums[node] / pair_counts[node] - tau_sums[parent] / pair_counts[parent]
        )
        standard_error = tau_differences.std() * (len(tau_differences) - 1) ** 0.5
        return tau_differences.mean() / (standard_error + 1e-12)

    # The linkage selects the largest of many differences, so the threshold grows with their number.
    z_threshold = 1.5 + 1.6 * np.sqrt(np.log(column_count))
    while non_root_nodes := tau_sums.keys() & parent_by_node.keys():
        least_significant_node = min(non_root_nodes, key=compute_z_score)
        if compute_z_score(least_significant_node) > z_threshold:
            break
        new_parent = parent_by_node.pop(least_significant_node)
        tau_sums[new_parent] += tau_sums.pop(least_significant_node)
        pair_counts[new_parent] += pair_counts.pop(least_significant_node)
        parent_by_node |= {
            child: new_parent
            for child in parent_by_node
            if parent_by_node[child] == least_significant_node
        }

    def build_subtree(node: int) -> IndexTree:
        children = [child for child, parent in parent_by_node.items() if parent == node]
        children.sort(key=lambda child: min(leaves_by_node[child]))
        return tuple(child if child < column_count else build_subtree(child) for child in children)

    root = 2 * column_count - 2
    return build_subtree(root)


def _estimate_jackknife_taus(
    parameterization: CopulaParameterization, observations: PseudoObservations
) -> np.ndarray:
    """Return delete-a-group jackknife estimates of Kendall's tau for each pair of columns.

    The shape is (columns, columns, groups). Each estimate maximises the pair's likelihood on a
    grid, refined by parabolic interpolation.
    """
    grid = parameterization.build_initial_coordinates() * np.sinh(np.linspace(0, 5, 41))
    grid_taus = compute_node_parameters(parameterization, np.eye(len(grid)), grid)[0][:, -1]
    column_count = len(observations.column_names)
    group_count = min(_MAX_JACKKNIFE_GROUPS, observations.row_count)
    group_indices = np.random.default_rng(0).permutation(observations.row_count) % group_count
    taus = np.zeros((column_count, column_count, group_count))
    for first_column, second_column in itertools.combinations(range(column_count), 2):
        cumhaz = observations.cumhaz.T[[first_column, second_column]]
        has_event = observations.has_event.T[[first_column, second_column]]
        group_logliks = np.asarray(
            _sum_group_logliks(
                parameterization, group_count, grid, cumhaz, has_event, group_indices
            )
        )
        total_logliks = group_logliks.sum(axis=1, keepdims=True)
        jackknife_logliks = np.nan_to_num(total_logliks - group_logliks, nan=-1e300)
        best_grid_index = np.clip(jackknife_logliks.sum(axis=1).argmax(), 1, len(grid) - 2)
        left_loglik, centre_loglik, right_loglik = jackknife_logliks[
            best_grid_index - 1 : best_grid_index + 2
        ]
        curvature = np.maximum(2 * centre_loglik - left_loglik - right_loglik, 1e-9)
        parabola_vertex = best_grid_index + np.clip(
            (right_loglik - left_loglik) / (2 * curvature), -2, 2
        )
        pair_taus = np.interp(parabola_vertex, np.arange(len(grid)), grid_taus)
        taus[first_column, second_column] = taus[second_column, first_column] = pair_taus
    return taus


@partial(jit, static_argnums=(0, 1))
def _sum_group_logliks(
    parameterization: CopulaParameterization,
    group_count: int,
    grid: Array,
    cumhaz: Array,
    has_event: Array,
    group_indices: Array,
) -> Array:
    """Return a bivariate copula's log-likelihood, summed within each jackknife group of rows.

    `cumhaz` and `has_event` hold two columns' cumulative hazards and event indicators, and
    `group_indices` each row's group. The result has shape (len(grid), group_count), where `grid`
    holds parameter values of the copula family `parameterization`.
    """

    def sum_logliks_at_grid_point(coordinate: Array) -> Array:
        node = IndexedNode(parameterization.build_copula([coordinate]), [0, 1], [], 2)
        logliks = NestedCopulaEvaluator.from_tree(node).compute_log_partial(cumhaz, has_event)
        return jnp.zeros(group_count).at[group_indices].add(logliks)

    return jax.lax.map(sum_logliks_at_grid_point, grid)
