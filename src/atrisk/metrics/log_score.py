"""The log-likelihood of censored and truncated records under predicted distributions."""

from collections.abc import Callable

import numpy as np

from atrisk.data.groupings import encode_grouping
from atrisk.errors import DataError
from atrisk.metrics.estimates import Estimate
from atrisk.metrics.sample import EvaluationSample

type RowFunction = Callable[[np.ndarray], np.ndarray]  # from a time for each row, to its value

_ROUNDING_TOLERANCE = 1e-9  # of a predicted probability


def estimate_mean_log_score(sample: EvaluationSample, scores: np.ndarray) -> Estimate:
    """Return the weighted mean of `scores` per row of `sample`, or per start-stop subject."""
    dataset = sample.dataset
    unit_weights = weights = dataset.row_weights
    if dataset.is_start_stop:
        subject_codes = encode_grouping(
            dataset.cluster_codes_by_level, list(dataset.cluster_codes_by_level)
        )
        unit_weights = weights / np.bincount(subject_codes)[subject_codes]
    total_weight = unit_weights.sum()
    mean_score = float(weights @ scores / total_weight)
    if not np.isfinite(mean_score):
        return Estimate(mean_score, np.full(len(scores), np.nan), "identity")
    influence = (weights * scores - unit_weights * mean_score) / total_weight
    return Estimate(mean_score, influence, "identity")


@np.errstate(divide="ignore", invalid="ignore")
def compute_log_scores(
    sample: EvaluationSample,
    compute_cumulative_hazards: RowFunction,
    compute_hazards: RowFunction,
    horizon: float,
) -> np.ndarray:
    """Return the log-likelihood of each row of `sample`, conditional on its truncation.

    The functions are called with times from `sample.given` to `horizon`, at which exact and
    right-censored records are censored. Other records must have no finite bound beyond it.
    """
    dataset = sample.dataset
    lower, upper, entry = dataset.records
    truncation_times = dataset.right_truncation_times

    def evaluate(times: np.ndarray) -> np.ndarray:
        cumulative_hazards = compute_cumulative_hazards(np.clip(times, sample.given, horizon))
        return np.where(times < np.inf, cumulative_hazards, np.inf)

    lower_values = evaluate(lower)
    entry_values = np.zeros(len(lower)) if entry is None else evaluate(entry)
    scores = entry_values - lower_values
    if entry is not None:
        scores[entry >= horizon] = 0.0
    if (is_exact := (lower == upper) & (lower <= horizon)).any():
        hazards = compute_hazards(np.where(is_exact, lower, horizon))
        scores += np.where(is_exact, np.log(hazards), 0.0)
    if not dataset.has_only_right_censoring:
        if sample.last_bound > horizon:
            raise DataError(
                f"The records have bounds up to {sample.last_bound:g}, and the predictions end "
                f"at {horizon:g}. Extend times."
            )
        if truncation_times is not None:
            upper = np.minimum(upper, truncation_times)
            scores -= np.log(-np.expm1(entry_values - evaluate(truncation_times)))
        log_probabilities = np.log(-np.expm1(lower_values - evaluate(upper)))
        scores += np.where(is_exact, 0.0, log_probabilities)
    return np.where(np.isnan(scores), -np.inf, scores)  # NaN is from a survival probability of 0


@np.errstate(divide="ignore", invalid="ignore")
def compute_interpolated_log_scores(
    sample: EvaluationSample,
    times: np.ndarray,
    risks: np.ndarray,
    competing_risks: np.ndarray | None,
) -> np.ndarray:
    """Return the log-likelihood of each row of `sample`, with constant hazards between `times`.

    `risks` and `competing_risks` have shape (times, rows), and are measured from `sample.given`.
    """
    increments = np.diff(risks, axis=0, prepend=0.0)
    total_risks, other_increments = risks, np.zeros((1, 1))
    if competing_risks is not None:
        total_risks = risks + competing_risks
        other_increments = np.diff(competing_risks, axis=0, prepend=0.0)
    is_decreasing = np.minimum(increments, other_increments).min(axis=0) < -_ROUNDING_TOLERANCE
    sample.dataset.raise_for_rows(
        is_decreasing | (total_risks[-1] > 1 + _ROUNDING_TOLERANCE),
        "have risks that decrease with time, or that sum to more than 1",
        "A likelihood needs a distribution, and risks are 1 minus survival. metrics.brier_score "
        "evaluates each time and cause separately.",
        risk=total_risks[-1],
    )
    increments, other_increments = np.maximum(increments, 0), np.maximum(other_increments, 0)
    knots = np.append(sample.given, times)
    row_indices = np.arange(risks.shape[1])
    # A risk that rounds to 1 stands for the nearest lower probability.
    cumulative_hazards = -np.log1p(-np.minimum(total_risks, np.nextafter(1, 0)))
    hazard_increments = np.maximum(np.diff(cumulative_hazards, axis=0, prepend=0.0), 0)
    hazards = hazard_increments / np.diff(knots)[:, None]

    def compute_cumulative_hazards(row_times: np.ndarray) -> np.ndarray:
        pieces = np.searchsorted(times, row_times)
        remaining_times = times[pieces] - row_times
        piece_hazards: np.ndarray = hazards[pieces, row_indices]
        return cumulative_hazards[pieces, row_indices] - piece_hazards * remaining_times

    def compute_hazards(row_times: np.ndarray) -> np.ndarray:
        cause_increments = np.where(sample.has_target_event, increments, other_increments)
        cause_hazards = hazards * cause_increments / (increments + other_increments)
        return cause_hazards[np.searchsorted(times, row_times), row_indices]

    return compute_log_scores(sample, compute_cumulative_hazards, compute_hazards, times[-1])
