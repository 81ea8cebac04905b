"""Score tests for terms added to the hazard, adjusted for the estimated nuisance parameters."""

from typing import NamedTuple

import numpy as np

from atrisk.core.hypothesis_tests import HypothesisTest

# A tested direction is dropped as collinear if less than this fraction of its information remains
# after adjusting for the nuisance parameters.
_MIN_INFORMATION_FRACTION = 1e-3
_MIN_EIGENVALUE = 1e-10  # of a correlation matrix, below which it is treated as singular
_MAX_LEVERAGE = 0.75  # a unit that alone determines a parameter has a leverage of 1


class IndependentUnits(NamedTuple):
    """The rows or clusters whose summed scores give the variance of a robust test."""

    codes: np.ndarray  # the unit index of each row
    # Under sampling weights a few units dominate, and the fit shrinks their scores.
    corrects_leverage: bool

    def sum_by_unit(self, scores: np.ndarray) -> np.ndarray:
        """Sum the (parameters, rows) `scores` within each independent row or cluster."""
        unit_score_sums = [np.bincount(self.codes, row_scores) for row_scores in scores]
        return np.reshape(unit_score_sums, (-1, self.codes.max() + 1))


class ScoreContributions(NamedTuple):
    """Each row's contribution to the scores for parameters of the hazard, with their variance."""

    row_scores: np.ndarray  # weighted, with shape (parameters, rows)
    information: np.ndarray  # the covariance matrix of the total scores
    # The negative Jacobian of the total scores, if it differs from `information`.
    curvature: np.ndarray | None = None

    def run_test(
        self,
        name: str,
        tested_indices: np.ndarray,
        nuisance_indices: np.ndarray,
        units: IndependentUnits | None,
    ) -> HypothesisTest | None:
        """Run the chi-squared score test that the parameters at `tested_indices` are zero.

        Args:
            name: The name of the returned test.
            tested_indices: The parameters to test.
            nuisance_indices: The estimated parameters to adjust for.
            units: The units for a robust variance, or None to use `information`.

        Returns:
            The test, or None if the tested parameters are collinear with the nuisance parameters,
            or there are too few `units`.
        """
        curvature = self.information if self.curvature is None else self.curvature
        tested_whitening_matrix = _compute_whitening_matrix(self.information, tested_indices)
        nuisance_whitening_matrix = _compute_whitening_matrix(curvature, nuisance_indices)
        efficient_score_projection = (
            tested_whitening_matrix
            - tested_whitening_matrix
            @ curvature
            @ nuisance_whitening_matrix.T
            @ nuisance_whitening_matrix
        )
        efficient_information = (
            efficient_score_projection @ self.information @ efficient_score_projection.T
        )
        whitening = _compute_inverse_square_root(efficient_information, _MIN_INFORMATION_FRACTION)
        scores = whitening @ efficient_score_projection @ self.row_scores
        if not len(scores):
            return None
        if units is not None:
            unit_scores = units.sum_by_unit(scores)
            degrees_of_freedom, unit_count = unit_scores.shape
            if unit_count <= degrees_of_freedom:
                return None
            leverage_adjusted_scores = unit_scores
            if units.corrects_leverage:
                nuisance_scores = units.sum_by_unit(self.row_scores[nuisance_indices])
                leverages = _compute_leverages(np.vstack([nuisance_scores, unit_scores]))
                leverage_adjusted_scores = unit_scores / (1 - np.minimum(leverages, _MAX_LEVERAGE))
            variance = leverage_adjusted_scores @ leverage_adjusted_scores.T
            whitening = _compute_whitening_matrix(variance, np.arange(degrees_of_freedom))
            scores = whitening @ unit_scores
        return HypothesisTest.from_chi_squared(name, np.square(scores.sum(1)).sum(), len(scores))


def compute_centred_ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mid-ranks of `values`, scaled to lie between -1/2 and 1/2."""
    _, value_indices = np.unique(values, return_inverse=True)
    weight_by_value = np.bincount(value_indices, weights)
    mid_ranks = weight_by_value.cumsum() - weight_by_value / 2
    return (mid_ranks / weight_by_value.sum() - 0.5)[value_indices]


def _compute_leverages(unit_scores: np.ndarray) -> np.ndarray:
    """Return the leverage of each row or cluster, from (parameters, units) scores `unit_scores`."""
    whitening = _compute_whitening_matrix(unit_scores @ unit_scores.T, np.arange(len(unit_scores)))
    return np.square(whitening @ unit_scores).sum(0)


def _compute_whitening_matrix(information: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return W, zero outside the columns `indices`, with `W @ information @ W.T` the identity."""
    variances = information.diagonal()
    indices = indices[variances[indices] > 0]
    standardising_matrix = np.eye(len(information))[indices] / np.sqrt(variances[indices, None])
    correlation = standardising_matrix @ information @ standardising_matrix.T
    return _compute_inverse_square_root(correlation, _MIN_EIGENVALUE) @ standardising_matrix


def _compute_inverse_square_root(matrix: np.ndarray, min_eigenvalue: float) -> np.ndarray:
    """Return a whitening matrix for `matrix`, with a row per eigenvalue above `min_eigenvalue`."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    is_above_min_eigenvalue = eigenvalues > min_eigenvalue
    return (
        eigenvectors[:, is_above_min_eigenvalue] / np.sqrt(eigenvalues[is_above_min_eigenvalue])
    ).T
