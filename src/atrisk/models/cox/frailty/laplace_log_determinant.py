"""The determinant in Laplace's approximation over the clusters' log frailties, in linear time.

The information of the log frailties is a diagonal matrix of expected events, minus a dense matrix
that comes from the risk sets. Scaled by the diagonal, the j-th eigenvalue of the dense matrix is of
order 1 / j^2. So Nystrom's method finds the large eigenvalues (Tropp, Yurtsever, Udell and Cevher
2017), and the others enter through their sum, which follows from the trace.
"""

import copy

import numpy as np
import pandas as pd

from atrisk.errors import DataError
from atrisk.models.cox.partial_likelihood import PartialLikelihood, RiskSetSums

_INITIAL_NYSTROM_RANK = 48
_MAX_RANK_WITHOUT_MEMORY_LIMIT = 192
_MAX_BASIS_ELEMENTS = 3_000**2  # clusters times rank; the memory limit for a larger rank
_LOG_DETERMINANT_TOLERANCE = 2e-4  # twice the error from summing the small eigenvalues


class LaplaceDeterminant:
    """Computes log det(I + theta * information) for the log frailties of a Cox model."""

    def __init__(self, likelihood: PartialLikelihood, cluster_codes: np.ndarray) -> None:
        self._likelihood = likelihood
        self._cluster_codes = cluster_codes
        self._rank = _INITIAL_NYSTROM_RANK  # never decreases, so that the result is smooth in theta

    def compute_log_determinant(self, risk_set_sums: RiskSetSums, theta: float) -> float:
        """Return log det(I + `theta` * H), where H is the log frailties' information matrix.

        `theta` is the variance of the log frailty. `risk_set_sums` holds the partial likelihood's
        sums at the linear predictor where H is evaluated.
        """
        cluster_codes = self._cluster_codes
        expected_events = np.bincount(
            cluster_codes, self._likelihood.compute_expected_events(risk_set_sums)
        )
        cluster_count = len(expected_events)
        cluster_scales = np.sqrt(theta / (1 + theta * expected_events))
        multiply_by_predictor_information = self._likelihood.build_information_operator(
            risk_set_sums
        )
        diagonal_log_determinant = np.log1p(theta * expected_events).sum()

        def multiply_by_dense_matrix(vectors: np.ndarray) -> np.ndarray:
            """Multiply each row of `vectors`, which has an entry per cluster, by `S @ D @ S`.

            D is `diag(expected_events)` minus the log frailties' information matrix, and S is
            `diag(cluster_scales)`.
            """
            scaled_vectors = vectors * cluster_scales
            information_products = [
                np.bincount(cluster_codes, multiply_by_predictor_information(vector[cluster_codes]))
                for vector in scaled_vectors
            ]
            return (scaled_vectors * expected_events - information_products) * cluster_scales

        trace = self._compute_dense_diagonal(risk_set_sums) @ cluster_scales**2
        while 2 * self._rank < cluster_count:
            _validate_basis_size(self._rank, cluster_count)
            random_vectors = np.random.default_rng(0).normal(size=(self._rank, cluster_count))
            basis = np.linalg.qr(multiply_by_dense_matrix(random_vectors).T)[0].T
            eigenvalues = _compute_nystrom_eigenvalues(basis, multiply_by_dense_matrix(basis))
            residual_trace = trace - eigenvalues.sum()
            if abs(residual_trace) * max(eigenvalues.min(), 1e-4) < _LOG_DETERMINANT_TOLERANCE:
                return diagonal_log_determinant + np.log1p(-eigenvalues).sum() - residual_trace
            self._rank *= 2
        identity = np.eye(cluster_count)
        return (
            diagonal_log_determinant
            + np.linalg.slogdet(identity - multiply_by_dense_matrix(identity))[1]
        )

    def _compute_dense_diagonal(self, risk_set_sums: RiskSetSums) -> np.ndarray:
        """Return the diagonal of `diag(expected events)` minus the log frailties' information.

        A cluster's entry is its squared proportion of the total hazard in each event's risk set,
        summed over the events. `risk_set_sums` holds those totals.
        """
        likelihood = self._likelihood
        risk_sets = likelihood.risk_sets
        stop_indices = risk_sets.stop_indices
        start_indices = risk_sets.start_indices
        if start_indices is None:
            start_indices = np.zeros_like(stop_indices)
        zeroth_moments, first_moments, second_moments = likelihood.compute_efron_moments(
            risk_set_sums
        )

        # A cluster's total risk is constant over a segment of risk sets between two of its rows'
        # start and stop indices. One integer key encodes a cluster and the end of a segment.
        key_stride = len(risk_sets) + 1
        cluster_endpoint_keys = (
            self._cluster_codes * key_stride + [stop_indices, start_indices]
        ).ravel()
        segment_keys, endpoint_segment_indices = np.unique(
            cluster_endpoint_keys, return_inverse=True
        )
        segment_cluster_codes, segment_stop_indices = np.divmod(segment_keys, key_stride)
        row_risk_changes = np.append(risk_set_sums.row_risks, -risk_set_sums.row_risks)
        risk_changes = pd.Series(np.bincount(endpoint_segment_indices, row_risk_changes))
        segment_risks = (
            risk_changes[::-1].groupby(segment_cluster_codes[::-1]).cumsum().to_numpy()[::-1]
        )
        is_cluster_start = np.diff(segment_cluster_codes, prepend=-1) != 0
        segment_risk_sets = copy.copy(risk_sets)
        segment_risk_sets.stop_indices = segment_stop_indices
        segment_risk_sets.start_indices = np.where(
            is_cluster_start, segment_stop_indices, np.roll(segment_stop_indices, 1)
        )
        risk_set_weights = (
            likelihood.build_variance_weights(zeroth_moments) / risk_set_sums.total_risks**2
        )
        segment_diagonal_terms = segment_risks**2 * segment_risk_sets.sum_by_row(
            risk_set_weights, split_count=2
        )

        # Efron's method reduces the cluster's risk by a fraction of that of its tied events.
        tied_rows = likelihood.tied_row_indices
        tie_groups = likelihood.tied_row_groups
        tied_segments = endpoint_segment_indices[tied_rows]
        tied_risks = risk_set_sums.row_risks[tied_rows]
        event_risks = np.bincount(tied_segments, tied_risks, len(segment_keys))[tied_segments]
        tie_corrections = (
            second_moments[tie_groups] * event_risks
            - 2 * first_moments[tie_groups] * segment_risks[tied_segments]
        ) * tied_risks
        tied_total_risks = risk_set_sums.total_risks[stop_indices[tied_rows] - 1]
        segment_diagonal_terms += np.bincount(
            tied_segments, tie_corrections / tied_total_risks**2, len(segment_keys)
        )
        return np.bincount(segment_cluster_codes, segment_diagonal_terms)


def _validate_basis_size(rank: int, cluster_count: int) -> None:
    """Raise `DataError` if a basis of shape (`rank`, `cluster_count`) needs too much memory."""
    if rank > _MAX_RANK_WITHOUT_MEMORY_LIMIT and rank * cluster_count > _MAX_BASIS_ELEMENTS:
        raise DataError(
            f"With {cluster_count:,} clusters, the Cox model has too many strata for the Laplace "
            'approximation of a lognormal frailty. Use frailty="gamma", or dist="spline".'
        )


def _compute_nystrom_eigenvalues(basis: np.ndarray, basis_products: np.ndarray) -> np.ndarray:
    """Approximate the largest eigenvalues of a positive semidefinite matrix A.

    `basis` has orthonormal rows, and `basis_products` is `basis @ A`.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(basis_products @ basis.T)
    eigenvalues = np.where(eigenvalues > 1e-12 * eigenvalues.max(), eigenvalues, np.inf)
    low_rank_factor = (eigenvectors / np.sqrt(eigenvalues)).T @ basis_products
    return np.linalg.eigvalsh(low_rank_factor @ low_rank_factor.T)
