"""The Laplace approximation to the posterior of each cluster's standardised Gaussian effects.

Outer effects belong to a cluster. With two levels, each unit also has one inner effect.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from atrisk.models.clustered.gaussian.conditional_likelihood import (
    ConditionalLikelihood,
    find_run_starts,
)

_MAX_ITERATIONS = 60
_NEWTON_DECREMENT_TOLERANCE = 1e-3


class LaplaceApproximation(NamedTuple):
    """The Gaussian approximation to the posterior of each cluster's random effects.

    The effects are distributed as `affine_maps @ (1, z)`, for a standard normal vector z.
    """

    affine_maps: np.ndarray  # (units, effects, 1 + effects)
    log_determinants: np.ndarray  # (clusters,): of the map from z to all of a cluster's effects


class _OuterNewtonIterate(NamedTuple):
    """One Newton iterate of the cluster-level random effects, with clusters on the last axis."""

    effects: np.ndarray
    step: np.ndarray
    log_posterior: np.ndarray
    decrement: np.ndarray  # the squared Newton decrement
    covariance_factor: np.ndarray


class _InnerNewtonIterate(NamedTuple):
    """One Newton iterate of the nested groups' random effects, with groups on the last axis."""

    effects: np.ndarray
    step: np.ndarray
    # Minus the derivative of the conditional mode in each outer effect.
    negative_mode_jacobian: np.ndarray
    standard_deviation: np.ndarray  # given the outer effects


def fit_laplace_approximation(likelihood: ConditionalLikelihood) -> LaplaceApproximation:
    """Return the Laplace approximation to each cluster's random effect posterior.

    Newton's method finds the posterior modes under `likelihood`. A cluster's step is halved until
    its log posterior increases.
    """
    group_cluster_indices = likelihood.unit_cluster_indices
    effect_count = len(likelihood.loadings)
    outer_effect_count = effect_count - likelihood.is_nested
    newton_step_fractions = np.ones(group_cluster_indices[-1] + 1)
    outer_iterate, inner_iterate = _compute_newton_iterates(
        likelihood,
        np.zeros((outer_effect_count, len(newton_step_fractions))),
        np.zeros(len(group_cluster_indices)),
    )
    for _ in range(_MAX_ITERATIONS):
        if not (outer_iterate.decrement > _NEWTON_DECREMENT_TOLERANCE).any():
            break
        trial_outer_iterate, trial_inner_iterate = _compute_newton_iterates(
            likelihood,
            outer_iterate.effects + newton_step_fractions * outer_iterate.step,
            inner_iterate.effects
            + newton_step_fractions[group_cluster_indices] * inner_iterate.step,
        )
        is_step_accepted = trial_outer_iterate.log_posterior >= outer_iterate.log_posterior - 1e-9
        is_step_accepted &= np.isfinite(trial_outer_iterate.decrement)
        outer_field_pairs = zip(trial_outer_iterate, outer_iterate, strict=True)
        inner_field_pairs = zip(trial_inner_iterate, inner_iterate, strict=True)
        outer_iterate = _OuterNewtonIterate(
            *(np.where(is_step_accepted, *pair) for pair in outer_field_pairs)
        )
        inner_iterate = _InnerNewtonIterate(
            *(
                np.where(is_step_accepted[group_cluster_indices], *pair)
                for pair in inner_field_pairs
            )
        )
        newton_step_fractions = np.where(is_step_accepted, 1.0, newton_step_fractions / 2)

    affine_maps = np.zeros((len(group_cluster_indices), effect_count, 1 + effect_count))
    affine_maps[:, :outer_effect_count, 0] = outer_iterate.effects.T[group_cluster_indices]
    affine_maps[:, :outer_effect_count, 1 : 1 + outer_effect_count] = (
        outer_iterate.covariance_factor.T[group_cluster_indices].mT
    )
    if likelihood.is_nested:
        inner_on_outer_slope = -inner_iterate.negative_mode_jacobian[0] * affine_maps[:, 0, 1]
        inner_affine_map = [
            inner_iterate.effects,
            inner_on_outer_slope,
            inner_iterate.standard_deviation,
        ]
        affine_maps[:, 1] = np.transpose(inner_affine_map)
    outer_log_determinants = np.log(np.diagonal(outer_iterate.covariance_factor)).sum(-1)
    inner_log_determinants = np.add.reduceat(
        np.log(inner_iterate.standard_deviation), find_run_starts(group_cluster_indices)
    )
    return LaplaceApproximation(affine_maps, outer_log_determinants + inner_log_determinants)


def _compute_newton_iterates(
    likelihood: ConditionalLikelihood, outer_effects: np.ndarray, inner_effects: np.ndarray
) -> tuple[_OuterNewtonIterate, _InnerNewtonIterate]:
    """Return the outer and inner Newton iterates for the log posterior of the random effects.

    They are evaluated at `outer_effects` (per cluster) and `inner_effects` (per nested group). The
    inner effects are eliminated through a Schur complement. With one cluster level they stay at 0.
    """
    row_group_indices, group_cluster_indices = (
        likelihood.row_unit_indices,
        likelihood.unit_cluster_indices,
    )
    sum_by_group = partial(np.add.reduceat, indices=find_run_starts(row_group_indices), axis=-1)
    sum_by_cluster = partial(
        np.add.reduceat, indices=find_run_starts(group_cluster_indices), axis=-1
    )
    outer_loadings = likelihood.loadings[: len(outer_effects)]
    inner_loadings = likelihood.loadings[-1] * likelihood.is_nested

    predictor_shifts = (
        outer_loadings * outer_effects[:, group_cluster_indices[row_group_indices]]
    ).sum(0)
    predictor_shifts += inner_loadings * inner_effects[row_group_indices]
    effect_predictor_index = likelihood.shifted_input_index
    derivative_batches = likelihood.evaluate_nodes(
        predictor_shifts[:, None], np.ones((1, 1)), with_derivatives=True
    )
    logliks, derivatives, second_derivatives = np.hstack(
        [
            [
                row_logliks,
                gradients[effect_predictor_index],
                hessians[effect_predictor_index, effect_predictor_index],
            ]
            for _, (row_logliks, gradients, hessians) in derivative_batches
        ]
    )[..., 0]
    row_information = np.maximum(-second_derivatives, 0.0)

    inner_gradient = sum_by_group(derivatives * inner_loadings) - inner_effects
    inner_precision = 1 + sum_by_group(row_information * inner_loadings * inner_loadings)
    negative_mode_jacobian = (
        sum_by_group(row_information * outer_loadings * inner_loadings) / inner_precision
    )

    group_gradients = (
        sum_by_group(derivatives * outer_loadings) - negative_mode_jacobian * inner_gradient
    )
    outer_gradient = sum_by_cluster(group_gradients) - outer_effects
    group_information = sum_by_group(row_information * outer_loadings * outer_loadings[:, None])
    group_information -= negative_mode_jacobian * negative_mode_jacobian[:, None] * inner_precision
    prior_precision = np.eye(len(outer_effects))[..., None]
    covariance_factor = _compute_covariance_factors(
        sum_by_cluster(group_information) + prior_precision
    )

    outer_step = np.einsum("ikc,jkc,jc->ic", covariance_factor, covariance_factor, outer_gradient)
    inner_step = inner_gradient / inner_precision - (
        negative_mode_jacobian * outer_step[:, group_cluster_indices]
    ).sum(0)
    log_posterior = sum_by_cluster(sum_by_group(logliks) - inner_effects * inner_effects / 2)
    log_posterior -= (outer_effects * outer_effects).sum(0) / 2
    newton_decrement = (outer_gradient * outer_step).sum(0)
    newton_decrement += sum_by_cluster(inner_gradient * inner_gradient / inner_precision)
    return (
        _OuterNewtonIterate(
            outer_effects, outer_step, log_posterior, newton_decrement, covariance_factor
        ),
        _InnerNewtonIterate(
            inner_effects, inner_step, negative_mode_jacobian, inner_precision**-0.5
        ),
    )


def _compute_covariance_factors(precisions: np.ndarray) -> np.ndarray:
    """Return upper triangular matrices R such that R R' is the inverse of each of `precisions`.

    Both have shape (effects, effects, clusters). Gram-Schmidt runs on all the clusters at once.
    """
    columns: list[np.ndarray] = []
    for basis_vector in np.eye(len(precisions)):
        projection = sum(
            previous_column * np.einsum("i,ijc,jc->c", basis_vector, precisions, previous_column)
            for previous_column in columns
        )
        column = np.broadcast_to(basis_vector[:, None] - projection, precisions.shape[1:])
        columns.append(column / np.sqrt(np.einsum("ic,ijc,jc->c", column, precisions, column)))
    return np.stack(columns, axis=1)
