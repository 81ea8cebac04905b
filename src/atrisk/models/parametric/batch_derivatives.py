"""The log-likelihood of one batch of units, with its exact gradient and Hessian.

JAX differentiates with respect to `eta`, the linear predictors that have covariates, and the few
`shared_parameters`, which are the same in every row. NumPy then applies the chain rule through the
covariates, so one compiled kernel serves any formula and any data.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.compilation.runtime import jit
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.frailties.sufficient_statistics import SegmentIndex
from atrisk.models.parametric.batches import (
    Batch,
    BatchParameters,
    ClusterLikelihood,
    PaddedRecords,
)
from atrisk.models.parametric.families import RegressionFamily
from atrisk.optimize.newton import Derivatives

# A function to evaluate on each batch. The evaluator of the batch determines its arguments.
type BatchQuery = Callable[..., Any]


class KernelInputs(NamedTuple):
    """The arguments of the compiled likelihood functions that are constant during a fit."""

    family: RegressionFamily
    records: PaddedRecords
    segment_indices: tuple[SegmentIndex, ...]
    unit_weights: Any
    tangents: Any  # the directions in `eta` by which the Hessian is multiplied
    event_types: Any = None


class KernelSignature(NamedTuple):
    """The static argument of the compiled likelihood functions: each value causes a compilation."""

    cluster_likelihood: ClusterLikelihood
    has_covariates: tuple[bool, ...]  # for each linear predictor

    def build_parameters(
        self, eta: Array, shared_parameters: Array, inputs: KernelInputs
    ) -> BatchParameters:
        """Return the distribution and dependence parameters of each row of the batch.

        `eta` holds the linear predictors that have covariates. `shared_parameters` holds the
        parameters that are the same in every row. `inputs` supplies the family and clusters.
        """
        varying_parameter_iterator = iter(eta)
        shared_parameter_iterator = iter(shared_parameters)
        parameter_values = [
            next(varying_parameter_iterator if is_varying else shared_parameter_iterator)
            for is_varying in self.has_covariates
        ]
        parameter_values.extend(shared_parameter_iterator)
        family_parameter_count = 1 + len(inputs.family.parameters)
        return BatchParameters(
            inputs.family,
            parameter_values[:family_parameter_count],
            parameter_values[family_parameter_count:],
            inputs.segment_indices,
            inputs.event_types,
            inputs.records.background_hazards,
        )

    def compute_log_probabilities(
        self, eta: Array, shared_parameters: Array, inputs: KernelInputs
    ) -> tuple[Array, Array]:
        """Return the log probabilities of the observed times, and of selection under truncation.

        Each has one element per row or cluster of the data in `inputs`. `eta` holds the linear
        predictors that have covariates, and `shared_parameters` are the same in every row.
        """
        parameters = self.build_parameters(eta, shared_parameters, inputs)
        likelihood = self.cluster_likelihood
        log_numerator = likelihood.log_probability(parameters, inputs.records.observed, False)
        if (selection := inputs.records.truncation_bounds) is None:
            return log_numerator, jnp.zeros_like(log_numerator)
        return log_numerator, likelihood.log_probability(parameters, selection, True)


@partial(jit, static_argnums=0, returns_numpy=True)
def _compute_hessian_products(
    signature: KernelSignature, eta: Array, shared_parameters: Array, inputs: KernelInputs
) -> tuple[Array, ...]:
    """Return the log-likelihood of the batch in `inputs`, with its first and second derivatives.

    The tuple holds the log-likelihood, its gradients in the linear predictors `eta` and in
    `shared_parameters` (those equal in every row), and the directional derivatives of those two
    gradients. The directions are `inputs.tangents`, and then each shared parameter.
    """
    tangent_count = len(inputs.tangents)

    def compute_log_likelihood(eta: Array, shared_parameters: Array) -> Array:
        return (
            jnp.subtract(*signature.compute_log_probabilities(eta, shared_parameters, inputs))
            @ inputs.unit_weights
        )

    def compute_gradient(eta: Array, shared_parameters: Array) -> tuple[tuple[Array, Array], Array]:
        loglik, gradient = jax.value_and_grad(compute_log_likelihood, (0, 1))(
            eta, shared_parameters
        )
        return gradient, loglik

    eta_tangents = jnp.concatenate(
        [
            jnp.broadcast_to(inputs.tangents, (tangent_count, *eta.shape)),
            jnp.zeros((len(shared_parameters), *eta.shape)),
        ]
    )
    shared_tangents = jnp.eye(len(eta_tangents), len(shared_parameters), -tangent_count)
    gradient, hessian_products, loglik = jax.vmap(
        lambda *tangents: jax.jvp(
            compute_gradient, (eta, shared_parameters), tangents, has_aux=True
        ),
        out_axes=(None, 0, None),
    )(eta_tangents, shared_tangents)
    return loglik, *gradient, *hessian_products


@partial(jit, static_argnums=0, returns_numpy=True)
def _compute_unit_gradients(
    signature: KernelSignature, eta: Array, shared_parameters: Array, inputs: KernelInputs
) -> tuple[Array, ...]:
    """Return the log-likelihood terms and gradients of each row or cluster in `inputs`.

    The tuple holds the log probability of the observed times, the log probability of selection
    under truncation, and the weighted log-likelihood's gradients in the linear predictors `eta` and
    in `shared_parameters` (those equal in every row).
    """

    def compute_weighted_logliks(eta: Array, shared_parameters: Array) -> tuple[Array, Any]:
        log_probabilities = signature.compute_log_probabilities(eta, shared_parameters, inputs)
        return jnp.subtract(*log_probabilities) * inputs.unit_weights, log_probabilities

    logliks, apply_jvp, log_probabilities = jax.linearize(
        compute_weighted_logliks, eta, shared_parameters, has_aux=True
    )
    eta_gradient, _ = jax.linear_transpose(apply_jvp, eta, shared_parameters)(
        jnp.ones_like(logliks)
    )
    shared_jacobian = jax.vmap(partial(apply_jvp, jnp.zeros_like(eta)), out_axes=1)(
        jnp.eye(len(shared_parameters))
    )
    return *log_probabilities, eta_gradient, shared_jacobian


@partial(jit, static_argnums=(0, 1), returns_numpy=True)
def _evaluate_query(
    query: BatchQuery,
    signature: KernelSignature,
    eta: Array,
    shared_parameters: Array,
    inputs: KernelInputs,
) -> Any:
    parameters = signature.build_parameters(eta, shared_parameters, inputs)
    return query(signature.cluster_likelihood, parameters, inputs.records)


class LikelihoodContributions(NamedTuple):
    """The log-likelihood terms and the score of each independent unit (a row or a cluster)."""

    first_row_indices: np.ndarray  # the index of one row of each unit
    log_numerator: np.ndarray  # the log probability of the unit's records
    log_denominator: np.ndarray  # the log probability of its selection into the data
    scores: np.ndarray  # (parameters, units), weighted

    def select_units(self, selector: np.ndarray) -> LikelihoodContributions:
        """Return the contributions of the units in `selector`, a mask or an array of indices."""
        return LikelihoodContributions(*(field[..., selector] for field in self))


class SupportsBatchEvaluation(Protocol):
    """An evaluator of the log-likelihood of one batch.

    In each method, `coefficients` belong to the linear predictors that have covariates, and
    `shared_parameters` are the same in every row. Derivatives are in that order.
    """

    # Whether a predictor without covariates is one number in `shared_parameters`.
    supports_shared_predictors: ClassVar[bool]
    batch: Batch
    total_weight: float  # the sum of the weights of the rows

    def __init__(
        self,
        family: RegressionFamily,
        matrices: Sequence[np.ndarray],
        has_covariates: tuple[bool, ...],
        dataset: SurvivalDataset,
        batch: Batch,
        /,
    ) -> None:
        """Gather the rows of `batch` from `dataset`, to evaluate their likelihood under `family`.

        `has_covariates` says whether each linear predictor has covariates. `matrices` holds the
        (columns, rows) design matrix of each one that does.
        """

    def compute_derivatives(
        self, coefficients: np.ndarray, shared_parameters: np.ndarray, is_large_step: bool, /
    ) -> Derivatives:
        """Return the batch's weighted log-likelihood with its gradient and Hessian.

        `coefficients` multiply covariates, and `shared_parameters` are the same in every row.
        `is_large_step` means that they are far from those of the previous call.
        """

    def compute_contributions(
        self, coefficients: np.ndarray, shared_parameters: np.ndarray, /
    ) -> LikelihoodContributions:
        """Return the log-likelihood terms and the score of each row or cluster of the batch.

        `coefficients` multiply covariates, and `shared_parameters` are the same in every row.
        """

    def evaluate_query(
        self, query: BatchQuery, coefficients: np.ndarray, shared_parameters: np.ndarray, /
    ) -> Any:
        """Return the result of the function `query`, called on this batch's data and parameters.

        `coefficients` multiply covariates, and `shared_parameters` are the same in every row.
        """


class BatchEvaluator:
    """An evaluator of one batch's log-likelihood and derivatives, by JAX autodifferentiation."""

    supports_shared_predictors: ClassVar[bool] = True

    def __init__(
        self,
        family: RegressionFamily,
        matrices: Sequence[np.ndarray],
        has_covariates: tuple[bool, ...],
        dataset: SurvivalDataset,
        batch: Batch,
    ) -> None:
        indices = batch.indices
        self.batch = batch
        self.total_weight = float(indices.gather_rows(dataset.row_weights, 0.0).sum())
        self._has_covariates = has_covariates

        self._refinement_level = 0
        self._likelihoods_by_accuracy = [batch.cluster_likelihood]
        while (
            refined_likelihood := self._likelihoods_by_accuracy[-1].build_refinement()
        ) is not None:
            self._likelihoods_by_accuracy.append(refined_likelihood)

        # (columns, slots, units).
        batch_matrices = [indices.gather_rows(matrix) for matrix in matrices]
        self._matrices = [matrix.reshape(len(matrix), -1) for matrix in batch_matrices]
        coefficient_boundaries = np.cumsum([0, *map(len, matrices)]).tolist()
        self._coefficient_slices = [
            slice(start, stop) for start, stop in pairwise(coefficient_boundaries)
        ]
        offset = dataset.covariates.offset
        self._offset = None if offset is None else indices.gather_rows(offset)
        self._eta_shape = (len(matrices), *indices.rows.shape)

        # The Hessian needs one forward pass for each slot of each predictor, or else one for each
        # coefficient. Use whichever is fewer.
        eta_count_per_unit = len(matrices) * len(indices.rows)
        coefficient_count = coefficient_boundaries[-1]
        self._uses_slot_tangents = (
            eta_count_per_unit <= coefficient_count and not indices.segment_indices
        )
        if self._uses_slot_tangents:
            tangents = np.eye(eta_count_per_unit).reshape(
                eta_count_per_unit, *self._eta_shape[:2], 1
            )
        else:
            tangents = np.zeros((coefficient_count, *self._eta_shape))
            for index, matrix in enumerate(batch_matrices):
                tangents[self._coefficient_slices[index], index] = matrix

        unit_weights = dataset.row_weights[batch.first_row_indices] * (batch.first_row_indices >= 0)
        event_types = dataset.event_types and indices.gather_rows(dataset.event_types.codes, -1)
        records = PaddedRecords.from_dataset(dataset, indices)
        self._kernel_inputs = KernelInputs(
            family, records, indices.segment_indices, unit_weights, tangents, event_types
        )

    def compute_derivatives(
        self, coefficients: np.ndarray, shared_parameters: np.ndarray, is_large_step: bool
    ) -> Derivatives:
        """Return the batch's weighted log-likelihood with its gradient and Hessian.

        `coefficients` multiply covariates, and `shared_parameters` are the same in every row. If
        they are far from the previous call's (`is_large_step`), a coarser quadrature rule is tried.
        """
        if is_large_step:
            self._refinement_level = max(self._refinement_level - 1, 0)
        kernel_outputs = self._evaluate_with_refinement(
            _compute_hessian_products, coefficients, shared_parameters
        )
        loglik, eta_gradient, shared_gradient, eta_hessian_products, shared_hessian_products = (
            kernel_outputs
        )
        tangent_count = len(eta_hessian_products) - len(shared_parameters)
        coefficient_count = len(coefficients)
        hessian = np.empty((coefficient_count + len(shared_parameters),) * 2)
        hessian[:coefficient_count, :coefficient_count] = self._compute_coefficient_hessian(
            eta_hessian_products[:tangent_count]
        )
        hessian[coefficient_count:, :coefficient_count] = self._apply_chain_rule(
            eta_hessian_products[tangent_count:]
        )
        hessian[:coefficient_count, coefficient_count:] = hessian[
            coefficient_count:, :coefficient_count
        ].T
        hessian[coefficient_count:, coefficient_count:] = shared_hessian_products[tangent_count:]
        gradient = np.append(self._apply_chain_rule(eta_gradient), shared_gradient)
        return Derivatives(float(loglik), gradient, hessian)

    def compute_contributions(
        self, coefficients: np.ndarray, shared_parameters: np.ndarray
    ) -> LikelihoodContributions:
        """Return the log-likelihood terms and the score of each row or cluster of the batch.

        `coefficients` multiply covariates, and `shared_parameters` are the same in every row.
        """
        kernel_outputs = self._evaluate_with_refinement(
            _compute_unit_gradients, coefficients, shared_parameters
        )
        log_numerator, log_denominator, eta_gradient, shared_jacobian = kernel_outputs
        row_scores_by_predictor = [
            matrix.reshape(len(matrix), *gradient.shape) * gradient
            for matrix, gradient in zip(self._matrices, eta_gradient, strict=True)
        ]
        scores = np.concatenate(
            [predictor_scores.sum(1) for predictor_scores in row_scores_by_predictor]
        )
        if segment_indices := self.batch.indices.segment_indices:
            clusters = segment_indices[0]
            scores = np.array(
                [
                    np.bincount(clusters.cluster_indices, row_scores, clusters.cluster_count)
                    for row_scores in scores
                ]
            )
        scores = np.concatenate([scores, shared_jacobian.T])
        padded_contributions = LikelihoodContributions(
            self.batch.first_row_indices, log_numerator, log_denominator, scores
        )
        return padded_contributions.select_units(self.batch.first_row_indices >= 0)

    def evaluate_query(
        self, query: BatchQuery, coefficients: np.ndarray, shared_parameters: np.ndarray
    ) -> Any:
        """Return `query(cluster_likelihood, parameters, records)` for this batch, compiled by JAX.

        `parameters` is built from the covariate `coefficients` and the `shared_parameters` of all
        rows. `query` must return a tuple, whose first element is NaN to request finer quadrature.
        """
        kernel = partial(_evaluate_query, query)
        return self._evaluate_with_refinement(kernel, coefficients, shared_parameters)

    def _compute_linear_predictors(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the linear predictors, with shape (predictors, rows per cluster, clusters)."""
        eta = np.empty(self._eta_shape)
        for index, matrix in enumerate(self._matrices):
            predictor_coefficients = coefficients[self._coefficient_slices[index]]
            np.matmul(predictor_coefficients, matrix, out=eta[index].reshape(-1))
        if self._offset is not None:
            eta[0] += self._offset
        return eta

    def _evaluate_with_refinement(
        self, kernel: Callable[..., Any], coefficients: np.ndarray, shared_parameters: np.ndarray
    ) -> Any:
        """Return the outputs of the compiled likelihood function `kernel` on this batch.

        `coefficients` multiply covariates, and `shared_parameters` are the same in every row. While
        the first output contains NaN, `kernel` is rerun with a finer quadrature rule, if there is
        one. The rule persists between calls, so the objective stays smooth over short steps.
        """
        eta = self._compute_linear_predictors(coefficients)
        for level in range(self._refinement_level, len(self._likelihoods_by_accuracy)):
            signature = KernelSignature(self._likelihoods_by_accuracy[level], self._has_covariates)
            kernel_outputs = kernel(signature, eta, shared_parameters, self._kernel_inputs)
            if not np.isnan(kernel_outputs[0]).any():
                self._refinement_level = level
                break
        return kernel_outputs

    def _apply_chain_rule(self, eta_gradients: np.ndarray) -> np.ndarray:
        """Convert gradients in the linear predictors to gradients in the coefficients.

        The shape changes from (..., predictors, rows per cluster, clusters) to (..., coefficients).
        """
        padded_row_count = self._matrices[0].shape[1]
        flat_gradients = eta_gradients.reshape(*eta_gradients.shape[:-2], padded_row_count)
        coefficient_gradients = [
            flat_gradients[..., index, :] @ matrix.T for index, matrix in enumerate(self._matrices)
        ]
        return np.concatenate(coefficient_gradients, axis=-1)

    def _compute_coefficient_hessian(self, hessian_products: np.ndarray) -> np.ndarray:
        """Return the log-likelihood's Hessian with respect to the regression coefficients.

        `hessian_products` holds the Hessian with respect to the linear predictors, multiplied by
        each direction in `KernelInputs.tangents`.
        """
        if not self._uses_slot_tangents:
            return self._apply_chain_rule(hessian_products)
        # The products are each unit's Hessian in `eta`, of shape
        # (predictors, slots, predictors, slots, units).
        unit_hessians = hessian_products.reshape(len(self._matrices), -1, *self._eta_shape)
        hessian_blocks = []
        for unit_hessian, matrix in zip(unit_hessians, self._matrices, strict=True):
            batch_matrix = matrix.reshape(len(matrix), *self._eta_shape[1:])
            mixed_derivatives = np.einsum("jvmu,cju->cvmu", unit_hessian, batch_matrix)
            hessian_blocks.append(self._apply_chain_rule(mixed_derivatives))
        return np.concatenate(hessian_blocks)
