"""The delta method for statistics of Cox coefficients and baseline hazard increments."""

from collections.abc import Sequence

import numpy as np

from atrisk.models.cox.baseline_errors import BaselineErrors, JackknifeErrors, Projection


class ErrorPropagator:
    """Computes delta-method errors of statistics of Cox coefficients and baseline hazards.

    There is one Cox fit for each competing cause. In the methods, `coefficient_gradient` has one
    column for each coefficient of each cause in turn, and `increment_gradients` one matrix for each
    cause. All have one row for each statistic.
    """

    def __init__(
        self, baseline_errors: Sequence[BaselineErrors], covariance_factors: Sequence[np.ndarray]
    ) -> None:
        """Store the sampling errors of each cause's Cox fit.

        By cause, `baseline_errors` holds the errors of the baseline hazard, and
        `covariance_factors` a factor F of the coefficients' covariance FF'.
        """
        self._baseline_errors = baseline_errors
        robust_coefficient_loadings = [
            errors.coefficient_loadings
            for errors in baseline_errors
            if errors.coefficient_loadings is not None
        ]
        if robust_coefficient_loadings:
            self._coefficient_loadings = np.vstack(robust_coefficient_loadings)
        else:
            self._coefficient_loadings = _build_block_diagonal(covariance_factors)
        self._coefficient_covariance = self._coefficient_loadings @ self._coefficient_loadings.T

    def _project_gradients(
        self, stratum_index: int, increment_gradients: Sequence[np.ndarray]
    ) -> Projection:
        """Return the statistics' sampling error from all causes' baseline hazards in one stratum.

        `increment_gradients` holds, by cause, the statistics' gradients in the hazard increments.
        """
        projections = [
            errors.project_gradient(stratum_index, gradient)
            for errors, gradient in zip(self._baseline_errors, increment_gradients, strict=True)
        ]
        return Projection(
            projections[0].shared_indices,
            np.sum([projection.shared_loadings for projection in projections], axis=0),
            np.hstack([projection.idiosyncratic_loadings for projection in projections]),
        )

    def compute_standard_errors(
        self,
        stratum_index: int,
        coefficient_gradient: np.ndarray,
        increment_gradients: Sequence[np.ndarray],
        basis_weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the standard errors of statistics that depend on stratum `stratum_index`.

        The gradients have a row per statistic. `coefficient_gradient` is with respect to all
        causes' coefficients, and `increment_gradients` to each cause's baseline hazard increments.
        With `basis_weights`, the latter gradients are `basis_weights @ increment_gradients[cause]`.
        """
        gradient_times_covariance = coefficient_gradient @ self._coefficient_covariance
        variance = (gradient_times_covariance * coefficient_gradient).sum(1)
        if basis_weights is None and isinstance(self._baseline_errors[0], JackknifeErrors):
            # Each projection passes over the rows, so project only a basis of the gradients.
            basis_weights, increment_gradients = _find_row_basis(increment_gradients)
        shared_indices, shared_loadings, idiosyncratic_loadings = self._project_gradients(
            stratum_index, increment_gradients
        )
        cross_covariance = shared_loadings @ self._coefficient_loadings[:, shared_indices].T
        if basis_weights is None:
            variance += np.square(shared_loadings).sum(1) + np.square(idiosyncratic_loadings).sum(1)
        else:
            basis_covariance = shared_loadings @ shared_loadings.T
            basis_covariance += idiosyncratic_loadings @ idiosyncratic_loadings.T
            variance += ((basis_weights @ basis_covariance) * basis_weights).sum(1)
            cross_covariance = basis_weights @ cross_covariance
        variance += 2 * (cross_covariance * coefficient_gradient).sum(1)
        return np.sqrt(np.maximum(variance, 0))

    def compute_loadings(
        self,
        coefficient_gradient: np.ndarray,
        increment_gradients: dict[int, list[np.ndarray]],
        stratum_bounds: Sequence[np.ndarray],
    ) -> np.ndarray:
        """Return the statistics' errors as multipliers of independent standard normal variables.

        The gradients have a row per statistic. `coefficient_gradient` is with respect to the
        coefficients, and `increment_gradients`, by stratum and cause, to the baseline hazard
        increments. `stratum_bounds` holds, by cause, each stratum's first increment index. The
        result's columns are the same variables in every call, so that statistics can be contrasted.
        """
        shared_loadings = coefficient_gradient @ self._coefficient_loadings
        idiosyncratic_column_bounds = np.sum(stratum_bounds, axis=0)
        idiosyncratic_loadings = np.zeros((len(shared_loadings), idiosyncratic_column_bounds[-1]))
        for stratum_index, gradients in increment_gradients.items():
            projection = self._project_gradients(stratum_index, gradients)
            shared_loadings[:, projection.shared_indices] += projection.shared_loadings
            start_column = idiosyncratic_column_bounds[stratum_index]
            stop_column = start_column + projection.idiosyncratic_loadings.shape[1]
            idiosyncratic_loadings[:, start_column:stop_column] = projection.idiosyncratic_loadings
        return np.hstack([shared_loadings, idiosyncratic_loadings])


def _build_block_diagonal(matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Return the block diagonal matrix of `matrices`, without the cost of importing SciPy."""
    block_corners = np.cumsum([(0, 0), *(matrix.shape for matrix in matrices)], axis=0)
    block_diagonal = np.zeros(block_corners[-1])
    for matrix, (top, left), (bottom, right) in zip(
        matrices, block_corners, block_corners[1:], strict=False
    ):
        block_diagonal[top:bottom, left:right] = matrix
    return block_diagonal


def _find_row_basis(blocks: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return weights W and a row basis B such that `np.hstack(blocks)` equals `W @ B`.

    B is returned as a list of matrices with the same column counts as the matrices in `blocks`.
    """
    matrix = np.hstack(blocks)
    row_norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    has_valid_norm = (row_norms > 0) & (row_norms < np.inf)
    normalised_rows = np.divide(matrix, row_norms, np.zeros_like(matrix), where=has_valid_norm)
    left_vectors, singular_values, basis = np.linalg.svd(normalised_rows, full_matrices=False)
    is_nonzero_singular_value = singular_values > 1e-12
    block_stop_indices = np.cumsum([block.shape[1] for block in blocks])
    basis_weights = (
        row_norms
        * left_vectors[:, is_nonzero_singular_value]
        * singular_values[is_nonzero_singular_value]
    )
    return basis_weights, np.split(
        basis[is_nonzero_singular_value], block_stop_indices[:-1], axis=1
    )
