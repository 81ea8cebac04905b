"""The likelihood of a batch of clusters under Gaussian effects, and its derivatives.

The score is the posterior mean of the conditional score, given the effects. The Hessian is the
posterior mean of the conditional Hessian, plus the posterior variance of that score (Louis 1982).
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array

from atrisk.core.records import Records
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.models.clustered.gaussian.conditional_likelihood import (
    ConditionalLikelihood,
    GaussianKernelSignature,
    build_summation_matrix,
    find_run_starts,
)
from atrisk.models.clustered.gaussian.integration import (
    EffectPosterior,
    QuadratureError,
    compute_shift_coefficients,
    iterate_posteriors,
)
from atrisk.models.parametric.batch_derivatives import LikelihoodContributions
from atrisk.models.parametric.batches import Batch, PaddedRecords
from atrisk.models.parametric.families import RegressionFamily
from atrisk.optimize.newton import Derivatives

_NEGLIGIBLE_PROBABILITY = 1e-15


class GaussianBatchEvaluator:
    """The log-likelihood and its derivatives for a batch of clusters with Gaussian random effects.

    It has the interface of `BatchEvaluator`. `matrices` holds the design matrices of the family's
    linear predictors, and then those of each effect's loading (its multiplier in each row). Every
    parameter is a coefficient of one of them, so `shared_parameters` arguments are unused.
    """

    supports_shared_predictors: ClassVar[bool] = False

    def __init__(
        self,
        family: RegressionFamily,
        matrices: Sequence[np.ndarray],
        varies_by_row: tuple[bool, ...],
        dataset: SurvivalDataset,
        batch: Batch,
    ) -> None:
        (rows,) = batch.indices.rows
        self.batch = batch
        self.total_weight = float(dataset.row_weights[rows].sum())
        self._family = family
        self._design = np.vstack([matrix[:, rows] for matrix in matrices])  # (coefficients, rows)
        coefficient_counts = [len(matrix) for matrix in matrices]
        self._matrix_indices = np.repeat(np.arange(len(matrices)), coefficient_counts)
        offset = dataset.covariates.offset
        self._offset = 0.0 if offset is None else offset[rows]
        records = PaddedRecords.from_dataset(dataset, batch.indices)
        self._records = PaddedRecords(*(times if times is None else times[0] for times in records))
        self._cluster_weights = dataset.row_weights[batch.first_row_indices]

    def _build_conditional_likelihoods(
        self, coefficients: np.ndarray
    ) -> tuple[ConditionalLikelihood, ConditionalLikelihood]:
        """Return the likelihoods, given the effects, of the observed times and of the truncation.

        Both are evaluated at `coefficients`. Without truncation, the second has probability 1.
        """
        signature: GaussianKernelSignature = self.batch.cluster_likelihood  # type: ignore[assignment]
        is_coefficient_in_matrix = (
            self._matrix_indices == np.arange(self._matrix_indices[-1] + 1)[:, None]
        )
        predictors = (coefficients * is_coefficient_in_matrix) @ self._design
        predictors[0] += self._offset
        family_predictor_count = 1 + len(self._family.parameters)
        shifts_log_hazard = signature.predictor_index is None
        group_segment_index, *outer_segment_indices = self.batch.indices.segment_indices
        observed_likelihood = ConditionalLikelihood(
            signature=signature,
            family=self._family,
            inputs=np.pad(predictors[:family_predictor_count], ((0, shifts_log_hazard), (0, 0))),
            loadings=predictors[family_predictor_count:],
            records=self._records.observed,
            row_unit_indices=group_segment_index.cluster_indices,
            unit_cluster_indices=(
                outer_segment_indices[0].cluster_indices
                if outer_segment_indices
                else np.arange(group_segment_index.cluster_count)
            ),
            is_nested=bool(outer_segment_indices),
        )
        untruncated_records = Records(
            np.zeros_like(predictors[0]), np.full_like(predictors[0], np.inf)
        )
        truncation_likelihood = observed_likelihood._replace(
            signature=signature._replace(is_selection=True),
            records=self._records.truncation_bounds or untruncated_records,
        )
        return observed_likelihood, truncation_likelihood

    @np.errstate(all="ignore")
    def _integrate_clusters(
        self, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the log integrals over the effects, scores and Hessian at `coefficients`.

        The log integrals, of shape (2, clusters), are each cluster's log probability of its
        observed times and of its truncation condition, or all NaN if the quadrature fails. The
        scores (coefficients, clusters) and the Hessian are those of the weighted log-likelihood.
        """
        cluster_count = len(self._cluster_weights)
        log_integrals = np.zeros((2, cluster_count))
        scores = np.zeros((len(coefficients), cluster_count))
        hessian = np.zeros((len(coefficients), len(coefficients)))
        observed_likelihood, truncation_likelihood = self._build_conditional_likelihoods(
            coefficients
        )
        likelihoods = (
            [observed_likelihood]
            if self._records.truncation_bounds is None
            else [observed_likelihood, truncation_likelihood]
        )
        try:
            for index, likelihood in enumerate(likelihoods):
                sign = (-1) ** index
                for posterior in iterate_posteriors(likelihood):
                    clusters = posterior.cluster_indices
                    weights = self._cluster_weights[clusters]
                    design = self._design[:, posterior.row_indices]
                    cluster_scores, hessian_term = _compute_louis_derivatives(
                        posterior, design, self._matrix_indices, weights
                    )
                    log_integrals[index, clusters] = posterior.log_integrals
                    scores[:, clusters] += sign * weights * cluster_scores
                    hessian += sign * hessian_term
        except QuadratureError:
            log_integrals[:] = np.nan
        return log_integrals, scores, hessian

    def compute_derivatives(
        self, coefficients: np.ndarray, shared_parameters: np.ndarray, is_long_step: bool
    ) -> Derivatives:
        """Return the batch's log-likelihood, gradient and Hessian at `coefficients`.

        `shared_parameters` and `is_long_step` are unused.
        """
        (log_numerators, log_denominators), scores, hessian = self._integrate_clusters(coefficients)
        loglik = float((log_numerators - log_denominators) @ self._cluster_weights)
        return Derivatives(loglik, scores.sum(1), hessian)

    def compute_contributions(
        self, coefficients: np.ndarray, shared_parameters: np.ndarray
    ) -> LikelihoodContributions:
        """Return each cluster's log-likelihood numerator, denominator and score at `coefficients`.

        The denominator is the probability of the truncation condition. `shared_parameters` is
        unused.
        """
        (log_numerators, log_denominators), scores, _ = self._integrate_clusters(coefficients)
        return LikelihoodContributions(
            self.batch.first_row_indices, log_numerators, log_denominators, scores
        )

    @np.errstate(all="ignore")
    def evaluate_query(
        self, function: Callable[..., Any], coefficients: np.ndarray, shared_parameters: np.ndarray
    ) -> Any:
        """Return `function(observed, truncation_bounds)` at `coefficients`.

        The arguments are the `ConditionalLikelihood` of the observed times and of the truncation
        condition. `shared_parameters` is unused.
        """
        return function(*self._build_conditional_likelihoods(coefficients))


def _compute_louis_derivatives(
    posterior: EffectPosterior, design: np.ndarray, matrix_indices: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cluster's score and the weighted sum of their Hessians, by Louis's identity.

    The scores have shape (coefficients, clusters), and `weights` has one entry per cluster.
    `design` has shape (coefficients, rows). `matrix_indices` gives the design matrix of each
    coefficient.
    """
    likelihood, affine_maps = posterior.likelihood, posterior.affine_maps
    group_cluster_indices = likelihood.unit_cluster_indices
    coefficient_count = len(design)
    # Each coefficient changes one input, in proportion to one entry of the vector (1, effects): the
    # 1 for a predictor's coefficient, and its own effect for a loading's.
    family_predictor_count = 1 + len(likelihood.family.parameters)
    is_loading_coefficient = matrix_indices >= family_predictor_count
    input_indices = np.where(is_loading_coefficient, likelihood.shifted_input_index, matrix_indices)
    effect_multiplier_indices = np.maximum(matrix_indices - family_predictor_count + 1, 0)
    loading_affine_maps = affine_maps[
        :, effect_multiplier_indices[is_loading_coefficient] - 1
    ].swapaxes(0, 1)

    score_matrix = _build_score_matrix(likelihood, design, input_indices)
    shift_coefficients = compute_shift_coefficients(likelihood, affine_maps)
    node_probabilities = posterior.compute_node_probabilities()
    mean_scores = np.zeros((coefficient_count, len(weights)))
    hessian = np.zeros((coefficient_count, coefficient_count))
    hessian_moments = np.zeros(())
    for node_indices in _iterate_outer_node_batches(posterior):
        nodes = posterior.nodes[:, node_indices].reshape(len(posterior.nodes), -1)
        probabilities = node_probabilities[:, node_indices].reshape(len(affine_maps), -1)
        outer_probabilities = posterior.outer_probabilities[:, node_indices]
        outer_weights = outer_probabilities * weights[:, None]
        gradients, batch_moments = _compute_conditional_derivatives(
            likelihood, shift_coefficients, nodes, probabilities
        )
        hessian_moments = hessian_moments + batch_moments
        scores = score_matrix @ gradients.reshape(-1, nodes.shape[1])
        scores = scores.reshape(coefficient_count, *probabilities.shape)
        scores[is_loading_coefficient] *= loading_affine_maps @ nodes
        if posterior.inner_probabilities is not None:
            # Given the outer effect, units are independent, so their score variances add.
            inner_probabilities = posterior.inner_probabilities[:, node_indices]
            hessian += _sum_outer_products(
                scores, probabilities * weights[group_cluster_indices, None]
            )
            scores = scores.reshape(coefficient_count, *inner_probabilities.shape)
            scores = np.einsum("puoi,uoi->puo", scores, inner_probabilities)
            hessian -= _sum_outer_products(scores, outer_weights[group_cluster_indices])
            cluster_summation_matrix = build_summation_matrix(group_cluster_indices)
            scores = np.array([cluster_summation_matrix @ group_scores for group_scores in scores])
        mean_scores += np.einsum("pco,co->pc", scores, outer_probabilities)
        hessian += _sum_outer_products(scores, outer_weights)

    # Add the mean conditional Hessian. Each row's map takes (1, z) to (1, effects).
    row_affine_maps = np.pad(affine_maps.transpose(1, 2, 0), ((1, 0), (0, 0), (0, 0)))
    row_affine_maps = row_affine_maps.take(likelihood.row_unit_indices, -1)
    row_affine_maps[0, 0] = 1
    row_weights = weights[group_cluster_indices[likelihood.row_unit_indices]]
    for matrix_index in np.unique(matrix_indices):
        coefficient_indices = np.flatnonzero(matrix_indices == matrix_index)
        predictor_hessian_moments = hessian_moments[input_indices[coefficient_indices[0]]]
        mapped_hessian_moments = np.einsum(
            "lijr,ir->ljr",
            predictor_hessian_moments,
            row_affine_maps[effect_multiplier_indices[coefficient_indices[0]]],
        )
        row_hessians = np.einsum("ljr,ejr->ler", mapped_hessian_moments, row_affine_maps)
        row_hessians = row_hessians[input_indices, effect_multiplier_indices]
        hessian[coefficient_indices] += (design[coefficient_indices] * row_weights) @ (
            row_hessians * design
        ).T
    return mean_scores, hessian - _sum_outer_products(mean_scores, weights)


def _build_score_matrix(
    likelihood: ConditionalLikelihood, design: np.ndarray, input_indices: np.ndarray
) -> csr_array:
    """Return the sparse matrix that turns per-row predictor derivatives into per-group scores.

    It maps (predictor, row) to (coefficient, group). `design` has shape (coefficients, rows), and
    `input_indices` gives the predictor that each coefficient changes.
    """
    row_count = len(likelihood.row_unit_indices)
    csr_row_offsets = np.arange(len(design))[:, None] * row_count + find_run_starts(
        likelihood.row_unit_indices
    )
    column_indices = (input_indices[:, None] * row_count + np.arange(row_count)).ravel()
    shape = csr_row_offsets.size, len(likelihood.inputs) * row_count
    return csr_array(
        (design.ravel(), column_indices, np.append(csr_row_offsets, design.size)), shape
    )


def _compute_conditional_derivatives(
    likelihood: ConditionalLikelihood,
    shift_coefficients: np.ndarray,
    nodes: np.ndarray,
    probabilities: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's log-likelihood gradients at quadrature `nodes`, and Hessian moments.

    Each node is a vector v = (1, z), which adds `shift_coefficients @ v` to a linear predictor.
    Derivatives are in the predictors `likelihood.inputs`, and the gradients have shape (inputs,
    rows, nodes). The moments are the means of Hessian * v v' under the posterior `probabilities`
    (groups, nodes), with shape (inputs, inputs, len(v), len(v), rows).
    """
    input_count, row_count = likelihood.inputs.shape
    node_products = (nodes * nodes[:, None]).reshape(-1, nodes.shape[1])
    all_gradients = np.empty((input_count, row_count, nodes.shape[1]))
    hessian_moments = np.empty((input_count, input_count, len(node_products), row_count))
    derivative_batches = likelihood.evaluate_nodes(shift_coefficients, nodes, with_derivatives=True)
    for rows, (_, gradients, hessians) in derivative_batches:
        row_probabilities = probabilities[likelihood.row_unit_indices[rows]]
        batch_hessian_moments = node_products @ (hessians * row_probabilities).mT
        if not np.isfinite(
            batch_hessian_moments
        ).all():  # a hazard can overflow at nodes that have no weight
            has_posterior_mass = row_probabilities > _NEGLIGIBLE_PROBABILITY
            gradients = np.where(has_posterior_mass, gradients, 0.0)
            batch_hessian_moments = (
                node_products @ (np.where(has_posterior_mass, hessians, 0.0) * row_probabilities).mT
            )
        all_gradients[:, rows] = gradients
        hessian_moments[..., rows] = batch_hessian_moments
    moment_shape = input_count, input_count, len(nodes), len(nodes), row_count
    return all_gradients, hessian_moments.reshape(moment_shape)


def _iterate_outer_node_batches(posterior: EffectPosterior) -> Iterator[np.ndarray]:
    """Yield batches of the indices of outer-level quadrature nodes with non-negligible mass."""
    indices = np.flatnonzero(posterior.outer_probabilities.max(0) > _NEGLIGIBLE_PROBABILITY)
    batch_size = max(posterior.likelihood.node_batch_size // posterior.nodes.shape[2], 1)
    for start in range(0, len(indices), batch_size):
        yield indices[start : start + batch_size]


def _sum_outer_products(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the sum of `weights` times s s', over the vectors s on the first axis of `scores`."""
    scaled_scores = (scores * np.sqrt(weights)).reshape(len(scores), -1)
    return scaled_scores @ scaled_scores.T
