"""Maximisation and profile intervals of a likelihood in the random intercepts' standard deviations.

The likelihood is an even function of each, so a variance of 0 is an ordinary stationary point.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from atrisk.core.confidence_level import CRITICAL_VALUE_95
from atrisk.errors import ConvergenceError
from atrisk.optimize.newton import Derivatives
from atrisk.optimize.profile import find_profile_crossing

DIFFERENCE_STEP = 2e-3
_MAX_SIGMA = 8.0
_MAX_ITERATIONS = 50
_MAX_STEP_HALVINGS = 12
_MAX_STEP_LENGTH = 0.5
_GAIN_TOLERANCE = 1e-7  # in the log-likelihood
_PROFILE_GAIN_TOLERANCE = 1e-2  # the last gain is extrapolated, with a far smaller error

type LogLikelihood = Callable[[np.ndarray], float]


def differentiate_loglik(
    compute_loglik: LogLikelihood, sigmas: np.ndarray, loglik: float, is_free: np.ndarray
) -> Derivatives:
    """Return finite-difference derivatives of `compute_loglik`, which is `loglik` at `sigmas`.

    They are with respect to the standard deviations that `is_free` marks.
    """
    steps = DIFFERENCE_STEP * np.eye(len(sigmas))[is_free]
    upper_logliks = np.array([compute_loglik(sigmas + step) for step in steps])
    lower_logliks = np.array([compute_loglik(sigmas - step) for step in steps])
    differences = np.diag(upper_logliks + lower_logliks - 2 * loglik)
    for row_index, column_index in combinations(range(len(steps)), 2):
        corner_loglik = compute_loglik(sigmas + steps[row_index] + steps[column_index])
        differences[row_index, column_index] = differences[column_index, row_index] = (
            corner_loglik - upper_logliks[row_index] - upper_logliks[column_index] + loglik
        )
    gradient = (upper_logliks - lower_logliks) / (2 * DIFFERENCE_STEP)
    return Derivatives(loglik, gradient, differences / DIFFERENCE_STEP**2)


def maximise_loglik(
    compute_loglik: LogLikelihood,
    sigmas: np.ndarray,
    is_free: np.ndarray,
    tolerance: float = _GAIN_TOLERANCE,
) -> tuple[np.ndarray, float]:
    """Return the maximiser and the maximum of `compute_loglik`, by Newton's method from `sigmas`.

    Only the entries that `is_free` marks change. The search ends at a gain below `tolerance`.
    """
    loglik = compute_loglik(sigmas)
    for _ in range(_MAX_ITERATIONS):
        _, gradient, hessian = differentiate_loglik(compute_loglik, sigmas, loglik, is_free)
        eigenvalues, eigenvectors = np.linalg.eigh(-hessian)
        step = np.zeros(len(sigmas))
        step[is_free] = eigenvectors @ (gradient @ eigenvectors / (np.abs(eigenvalues) + 1e-6))
        gain = gradient @ step[is_free] / 2
        if gain < tolerance and eigenvalues.min() > -1e-2:
            return np.abs(sigmas + step * (np.abs(step) < _MAX_STEP_LENGTH)), loglik + gain
        if eigenvalues.min() < 0:  # move away from a minimum, such as one at a variance of 0
            direction = eigenvectors[:, 0]
            step[is_free] += 0.1 * direction * (1 if gradient @ direction >= 0 else -1)
        step /= max(np.abs(step).max() / _MAX_STEP_LENGTH, 1)
        for halving_count in range(_MAX_STEP_HALVINGS):
            candidate_sigmas = np.abs(sigmas + step / 2**halving_count)
            candidate_loglik = compute_loglik(candidate_sigmas)
            if candidate_loglik > loglik:
                break
        else:  # the gain is below the error of the derivatives
            return sigmas, loglik
        sigmas, loglik = candidate_sigmas, candidate_loglik
        if sigmas[is_free].max() > _MAX_SIGMA:
            break
    raise ConvergenceError(
        "The data do not determine the variances of the random intercepts. Times within a level "
        "may be (nearly) identical, as when rows are duplicated."
    )


def compute_profile_interval(
    compute_loglik: LogLikelihood,
    estimates: np.ndarray,
    index: int,
    standard_error: float,
) -> tuple[float, float]:
    """Return the 95% profile likelihood interval for the standard deviation `estimates[index]`.

    `estimates` maximises `compute_loglik`. The `standard_error` scales the first trial values.
    """
    max_loglik = compute_loglik(estimates)
    is_free = np.arange(len(estimates)) != index
    maxima = {float(estimates[index]): (estimates, max_loglik)}

    def compute_distance_to_bound(sigma: float) -> float:
        """Return the critical value minus the root of the likelihood ratio at `sigma`."""
        if sigma not in maxima:
            nearest_sigmas, _ = maxima[min(maxima, key=lambda known: abs(known - sigma))]
            maxima[sigma] = maximise_loglik(
                compute_loglik,
                np.where(is_free, nearest_sigmas, sigma),
                is_free,
                _PROFILE_GAIN_TOLERANCE,
            )
        return CRITICAL_VALUE_95 - max(2 * (max_loglik - maxima[sigma][1]), 0) ** 0.5

    estimate = float(estimates[index])
    distances = 2.5 * (standard_error or 0.1) * 2.0 ** np.arange(12)
    lower_trials = [*(estimate - distances[distances < estimate]), 0.0]
    upper_trials = [*(estimate + distances[estimate + distances < _MAX_SIGMA]), _MAX_SIGMA]
    tolerance = 1e-3 * distances[0]
    lower, upper = (
        find_profile_crossing(compute_distance_to_bound, estimate, trials, tolerance)
        for trials in (lower_trials, upper_trials)
    )
    return lower or 0.0, upper or np.inf
