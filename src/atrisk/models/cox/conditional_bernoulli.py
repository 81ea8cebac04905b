"""The distribution of which rows of a risk set have the event, given the number of events.

With risks r, its normalising constant is the sum over all subsets of d rows of the product of their
risks. If rows have events independently with odds c * r, that sum is the probability of d events
times prod(1 + c * r) / c**d. Choosing c so that d is the mean makes the probability large, and the
inverse Fourier transform of its characteristic function then has no cancellation. The transform
needs at most about 20 frequencies for an error of 1e-16, whatever the number of tied events.
"""

from typing import NamedTuple

import numpy as np

_LOG_TOLERANCE = 38.0  # probabilities below exp(-38) = 3e-17 are neglected
_MAX_ITERATIONS = 100


class ConditionalMoments(NamedTuple):
    """The log normalising constants of some risk sets, with their derivatives.

    Attributes:
        log_constants: Of shape (sets,).
        event_probabilities: The probability of each row having the event, of shape (sets, rows).
        information: The sum over sets of the covariance of the events' total covariates.
    """

    log_constants: np.ndarray
    event_probabilities: np.ndarray
    information: np.ndarray


def compute_conditional_moments(
    log_risks: np.ndarray, counts: np.ndarray, event_counts: np.ndarray, covariates: np.ndarray
) -> ConditionalMoments:
    """Return the normalising constants and moments of a batch of risk sets.

    Args:
        log_risks: The linear predictor, of shape (sets, rows).
        counts: The number of subjects that each row represents, or 0 for padding.
        event_counts: The number of events in each set, strictly between 0 and its subject count.
        covariates: Of shape (sets, rows, coefficients).
    """
    log_odds_shifts = _find_log_odds_shifts(log_risks, counts, event_counts)
    log_odds = np.where(counts > 0, log_risks + log_odds_shifts[:, None], -np.inf)
    log_normalisers = np.logaddexp(0, log_odds)
    probabilities = np.exp(log_odds - log_normalisers)
    complements = np.exp(-log_normalisers)
    variances = (counts * probabilities * complements).sum(1)
    frequencies, quadrature_weights = _build_quadrature_rule(variances, counts.sum(1))

    # These arrays have the shape (sets, frequencies, rows).
    tilted_probabilities = np.exp(1j * frequencies)[:, :, None] * probabilities[:, None]
    factors = tilted_probabilities + complements[:, None]
    tilted_probabilities /= factors
    if counts.max() > 1:
        factors **= counts[:, None]
    phases = np.exp(-1j * frequencies * event_counts[:, None])
    integrand = quadrature_weights * phases * factors.prod(-1)
    count_probabilities = integrand.real.sum(1)
    integrand /= count_probabilities[:, None]

    event_probabilities = (integrand[:, None] @ tilted_probabilities)[:, 0].real
    squared_probabilities = (integrand[:, None] @ np.square(tilted_probabilities))[:, 0].real
    weighted_covariates = counts[:, :, None] * covariates
    mean_totals = event_probabilities[:, None] @ weighted_covariates
    deviations = tilted_probabilities @ weighted_covariates - mean_totals
    between_information = np.tensordot(deviations * integrand[:, :, None], deviations, [(0, 1)] * 2)
    row_variances = (event_probabilities - squared_probabilities)[:, :, None]
    within_information = np.tensordot(weighted_covariates * row_variances, covariates, [(0, 1)] * 2)
    log_constants = (
        np.log(count_probabilities)
        + (counts * log_normalisers).sum(1)
        - event_counts * log_odds_shifts
    )
    information = between_information.real + within_information
    return ConditionalMoments(log_constants, event_probabilities, information)


def _find_log_odds_shifts(
    log_risks: np.ndarray, counts: np.ndarray, event_counts: np.ndarray
) -> np.ndarray:
    """Return by set a shift of `log_risks` to log odds whose mean event count is `event_counts`.

    The means are accurate to 0.1, by Newton's method safeguarded by bisection.
    """
    event_log_odds = np.log(event_counts / (counts.sum(1) - event_counts))
    max_log_risks = np.where(counts > 0, log_risks, -np.inf).max(1)
    lower_shifts = event_log_odds - max_log_risks
    upper_shifts = event_log_odds - np.where(counts > 0, log_risks, np.inf).min(1)
    relative_risks = np.exp(np.minimum(log_risks - max_log_risks[:, None], 0))
    shifts = lower_shifts - np.log((counts * relative_risks).sum(1) / counts.sum(1))
    for _ in range(_MAX_ITERATIONS):
        probabilities = 1 / (1 + np.exp(np.minimum(-log_risks - shifts[:, None], 700)))
        expected_counts = counts * probabilities
        excess_counts = expected_counts.sum(1) - event_counts
        has_converged = ~(np.abs(excess_counts) > 0.1)
        if has_converged.all():
            break
        lower_shifts = np.where(excess_counts < 0, shifts, lower_shifts)
        upper_shifts = np.where(excess_counts > 0, shifts, upper_shifts)
        variances = (expected_counts * (1 - probabilities)).sum(1)
        newton_shifts = shifts - excess_counts / np.maximum(variances, 1e-100)
        is_bracketed = (lower_shifts < newton_shifts) & (newton_shifts < upper_shifts)
        next_shifts = np.where(is_bracketed, newton_shifts, (lower_shifts + upper_shifts) / 2)
        shifts = np.where(has_converged, shifts, next_shifts)
    return shifts


def _build_quadrature_rule(
    variances: np.ndarray, subject_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequencies and weights of the inverse transform, of shape (sets, frequencies).

    `variances` and `subject_counts` are the variance and the maximum of each set's event count.
    Negative frequencies are omitted, since they contribute the complex conjugates.
    """
    # A rule of m points adds the probabilities of the counts that differ by multiples of m, which
    # Bernstein's inequality bounds. An odd m avoids the frequency pi, where a factor can be 0.
    bernstein_offset = _LOG_TOLERANCE / 3
    max_deviations = bernstein_offset + np.sqrt(
        bernstein_offset**2 + 2 * _LOG_TOLERANCE * variances
    )
    half_sizes = np.ceil(np.minimum(max_deviations, subject_counts) / 2)[:, None]
    rule_sizes = 2 * half_sizes + 1
    # The characteristic function is at most exp(-variance * (1 - cos(frequency))).
    min_cosines = 1 - _LOG_TOLERANCE / np.maximum(variances - 1, _LOG_TOLERANCE / 2)
    last_indices = np.minimum(half_sizes, np.arccos(min_cosines)[:, None] * rule_sizes / 2 / np.pi)
    indices = np.arange(int(last_indices.max()) + 1)
    is_used = indices <= last_indices
    weights = np.where(indices > 0, 2, 1) * is_used / rule_sizes
    return 2 * np.pi * indices * is_used / rule_sizes, weights
