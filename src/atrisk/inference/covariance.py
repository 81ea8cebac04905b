"""Factors of the model-based and sandwich covariance matrices, and their design effect."""

import numpy as np

from atrisk.errors import DataError
from atrisk.optimize.newton import OptimizeResult


def compute_covariance_factor(solution: OptimizeResult) -> np.ndarray:
    """Return F such that `F @ F.T` is the inverse of the observed information at `solution`."""
    return compute_matrix_factor(solution.covariance)


def compute_sandwich_factor(solution: OptimizeResult, scores: np.ndarray) -> np.ndarray:
    """Return F such that `F @ F.T` is the sandwich covariance at the maximum `solution`.

    `scores` holds the log-likelihood gradient of each independent row or cluster, with shape
    (parameters, rows or clusters).
    """
    free_parameter_count = solution.is_free.sum()
    if len(scores) and scores.shape[1] <= free_parameter_count:
        raise DataError(
            f"Robust errors for {free_parameter_count} parameters need more clusters than that, "
            f"and there are {scores.shape[1]}. Put the clusters in the formula, or use strata()."
        )
    return solution.covariance @ compute_matrix_factor(scores @ scores.T)


def compute_matrix_factor(matrix: np.ndarray) -> np.ndarray:
    """Return F such that `F @ F.T` is the positive semi-definite `matrix`.

    A row of F is exactly zero where the diagonal of `matrix` is zero.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    has_variance = matrix.diagonal() > 0
    return eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)) * has_variance[:, None]


def compute_design_effect(model_factor: np.ndarray, robust_factor: np.ndarray) -> float:
    """Return the mean eigenvalue of the robust covariance relative to the model-based one.

    Each argument is a factor F of its covariance `F @ F.T`, with one row for each parameter.
    """
    standard_errors = np.linalg.norm(model_factor, axis=1, keepdims=True)
    is_estimated = standard_errors[:, 0] > 0
    if not is_estimated.any():
        return 1.0
    scaled_model_factor = model_factor[is_estimated] / standard_errors[is_estimated]
    scaled_robust_factor = robust_factor[is_estimated] / standard_errors[is_estimated]
    relative_factor, _, rank, _ = np.linalg.lstsq(
        scaled_model_factor, scaled_robust_factor, rcond=1e-7
    )
    return float(np.square(relative_factor).sum() / rank)
