"""The information matrix of a Cox model's random intercepts, in a form that stays sparse.

It is A - U'U. The sparse matrix A holds the expected events that each two levels share, and is the
information given the baseline hazard. U has a row for each risk set, and accounts for estimating
that baseline. In large problems, neighbouring risk sets are merged.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from atrisk.errors import DataError
from atrisk.inference.covariance import compute_matrix_factor
from atrisk.models.cox.partial_likelihood import PartialLikelihood, RiskSetSums

_MAX_EXACT_OPERATIONS = 5e8  # above this, risk sets are merged
_MAX_EXACT_ELEMENTS = 2**22
_MERGED_GROUP_COUNT = 128
_MIN_GROUPS_PER_STRATUM = 4
_MAX_MERGED_ELEMENTS = 2**25  # groups of risk sets times levels
_ELEMENTS_PER_CHUNK = 2**21


def build_indicator_matrix(factor_codes: Sequence[np.ndarray]) -> sparse.csr_array:
    """Return the 0/1 matrix of shape (rows, levels) for all the factors in `factor_codes`."""
    row_count = len(factor_codes[0])
    blocks = [
        sparse.csr_array((np.ones(row_count), (np.arange(row_count), codes)))
        for codes in factor_codes
    ]
    return sparse.hstack(blocks, format="csr")


def sum_shared_values(
    left_matrix: sparse.csr_array, row_values: np.ndarray, right_matrix: sparse.csr_array
) -> sparse.csr_array:
    """Return `left_matrix.T @ diag(row_values) @ right_matrix`."""
    return (left_matrix.T @ (right_matrix * row_values[:, None]).tocsr()).tocsr()


class ScaledInformation:
    """The matrix I + S A S, for a sparse `information` A and the diagonal matrix S of `scales`.

    Levels are eliminated in order, so the factor with the most levels must come first.
    """

    def __init__(self, information: sparse.csr_array, scales: np.ndarray) -> None:
        self._scales = scales
        scaled_information = information * scales[:, None] * scales
        self._matrix = (sparse.eye_array(len(scales)) + scaled_information).tocsc()
        self._factorisation: SuperLU = splu(
            self._matrix, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )

    def compute_log_determinant(self, baseline_factor: np.ndarray | None = None) -> float:
        """Return log det(I + S (A - U'U) S), where U is any `baseline_factor`."""
        log_determinant = np.log(self._factorisation.U.diagonal()).sum()
        if baseline_factor is not None:
            log_determinant += np.linalg.slogdet(self._solve_low_rank(baseline_factor)[1])[1]
        return float(log_determinant)

    def _solve_low_rank(self, baseline_factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return X = (I + S A S)^-1 S U' and I - U S X, where U is `baseline_factor`."""
        scaled_factor = baseline_factor * self._scales
        solutions = self._factorisation.solve(scaled_factor.T)
        return solutions, np.eye(len(scaled_factor)) - scaled_factor @ solutions

    def compute_posterior_variances(
        self, baseline_factor: np.ndarray, first_level_count: int
    ) -> np.ndarray:
        """Return the diagonal of S (I + S (A - U'U) S)^-1 S, where U is `baseline_factor`.

        The first `first_level_count` levels are those of one factor, so they share no rows.
        """
        level_count = len(self._scales)
        inverse_diagonal = np.ones(level_count)
        chunk_size = 1 + _ELEMENTS_PER_CHUNK // level_count
        for start in range(first_level_count, level_count, chunk_size):
            chunk = slice(start, min(start + chunk_size, level_count))
            columns = self._factorisation.solve(np.eye(level_count, chunk.stop - start, -start))
            inverse_diagonal[chunk] = columns[chunk].diagonal()
            # The first factor's entries follow from the diagonal of matrix @ inverse = I.
            products = self._matrix[:first_level_count, chunk] * columns[:first_level_count]
            inverse_diagonal[:first_level_count] -= products.sum(1)
        inverse_diagonal[:first_level_count] /= self._matrix.diagonal()[:first_level_count]
        solutions, capacitance = self._solve_low_rank(baseline_factor)
        inverse_diagonal += (solutions * np.linalg.solve(capacitance, solutions.T).T).sum(1)
        return inverse_diagonal * self._scales**2


class PartialInformation:
    """Computes the information of the partial `likelihood` for the levels of `factor_codes`."""

    def __init__(self, likelihood: PartialLikelihood, factor_codes: Sequence[np.ndarray]) -> None:
        self._likelihood = likelihood
        self._factor_codes = factor_codes
        self._indicators = build_indicator_matrix(factor_codes)
        level_count = self._indicators.shape[1]
        rank = len(likelihood.risk_sets) + len(likelihood.tied_set_indices)
        self._is_exact = (
            rank * level_count * min(rank, level_count) <= _MAX_EXACT_OPERATIONS
            and rank * level_count <= _MAX_EXACT_ELEMENTS
        )
        self._group_indices = np.arange(len(likelihood.risk_sets))
        if not self._is_exact:
            self._group_indices = _group_risk_sets(likelihood, level_count)

    def compute_components(
        self, linear_predictor: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return A and U, where the information at the rows' `linear_predictor` is A - U'U."""
        likelihood = self._likelihood
        risk_sums = likelihood.compute_risk_set_sums(linear_predictor)
        expected_events = likelihood.compute_expected_events(risk_sums)
        information = sum_shared_values(self._indicators, expected_events, self._indicators)
        if not self._is_exact:
            group_events = np.bincount(self._group_indices, likelihood.event_totals)
            group_sums = self._sum_risks(
                risk_sums, risk_sums.hazard_increments, -risk_sums.tie_corrections
            )
            return information, group_sums / np.sqrt(group_events)[:, None]

        # Under Efron's method a risk set has rank 2: the risks of all its rows and of its events.
        tied_indices = likelihood.tied_set_indices
        zeroth_moments, first_moments, second_moments = likelihood.compute_efron_moments(risk_sums)
        tied_risks = risk_sums.total_risks[tied_indices]
        risk_set_weights = np.sqrt(likelihood.build_variance_weights(zeroth_moments))
        first_rows = self._sum_risks(
            risk_sums,
            risk_set_weights / risk_sums.total_risks,
            -first_moments / np.sqrt(zeroth_moments) / tied_risks,
        )
        residual_moments = second_moments - first_moments**2 / zeroth_moments
        second_rows = self._sum_risks(
            risk_sums, np.zeros_like(risk_set_weights), np.sqrt(residual_moments) / tied_risks
        )
        baseline_factor = np.vstack([first_rows, second_rows[tied_indices]])
        if len(baseline_factor) > information.shape[0]:
            baseline_factor = compute_matrix_factor(baseline_factor.T @ baseline_factor).T
        return information, baseline_factor

    def _sum_risks(
        self, risk_sums: RiskSetSums, risk_set_weights: np.ndarray, tie_weights: np.ndarray
    ) -> np.ndarray:
        """Return a weighted sum of the row risks in `risk_sums`, by risk set group and level.

        A row counts with `risk_set_weights` in each risk set that contains it, and also with
        `tie_weights`, by tie group, if its event is tied.
        """
        likelihood = self._likelihood
        risk_sets = likelihood.risk_sets
        group_count = self._group_indices[-1] + 1
        padded_groups = np.append(self._group_indices, group_count)
        cumulative_weights = np.append(0, risk_set_weights.cumsum())
        group_starts = np.searchsorted(padded_groups, padded_groups)
        earlier_weights_in_group = cumulative_weights - cumulative_weights[group_starts]
        group_weights = np.bincount(self._group_indices, risk_set_weights)

        endpoints = [(risk_sets.stop_indices, risk_sums.row_risks)]
        if risk_sets.start_indices is not None:
            endpoints.append((risk_sets.start_indices, -risk_sums.row_risks))
        tied_rows = likelihood.tied_row_indices
        tied_row_groups = padded_groups[risk_sets.stop_indices[tied_rows] - 1]
        tied_row_values = risk_sums.row_risks[tied_rows] * tie_weights[likelihood.tied_row_groups]
        factor_sums = []
        for codes in self._factor_codes:
            risk_changes, level_sums = np.zeros((2, group_count + 1, codes.max() + 1))
            for set_indices, risks in endpoints:
                cells = padded_groups[set_indices], codes
                np.add.at(risk_changes, cells, risks)
                np.add.at(level_sums, cells, risks * earlier_weights_in_group[set_indices])
            np.add.at(level_sums, (tied_row_groups, codes[tied_rows]), tied_row_values)
            risks_after_group = risk_changes[:0:-1].cumsum(0)[::-1]
            factor_sums.append(level_sums[:-1] + group_weights[:, None] * risks_after_group)
        return np.hstack(factor_sums)


def _group_risk_sets(likelihood: PartialLikelihood, level_count: int) -> np.ndarray:
    """Return a non-decreasing group index for each risk set of `likelihood`.

    The groups of a stratum have equal increments of the Nelson-Aalen estimate. Raise `DataError` if
    a matrix of groups by `level_count` levels would be too large.
    """
    risk_sets = likelihood.risk_sets
    stratum_indices = np.unique(risk_sets.stratum_indices, return_inverse=True)[1]
    groups_per_stratum = max(
        _MERGED_GROUP_COUNT // (stratum_indices[-1] + 1), _MIN_GROUPS_PER_STRATUM
    )
    increments = likelihood.event_totals / risk_sets.sum_by_risk_set(likelihood.weights)
    proportions = increments / np.bincount(stratum_indices, increments)[stratum_indices]
    positions = (proportions.cumsum() - proportions / 2) * groups_per_stratum
    group_indices = np.unique(positions.astype(int), return_inverse=True)[1]
    group_count = group_indices[-1] + 1
    if group_count * max(level_count, group_count) > _MAX_MERGED_ELEMENTS:
        raise DataError(
            f"{level_count:,} random intercepts in {stratum_indices[-1] + 1:,} strata need too "
            'much memory for approximation="laplace" and for effects(). Fit without that option, '
            "or use fewer strata."
        )
    return group_indices
