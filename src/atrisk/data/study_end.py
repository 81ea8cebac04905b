"""Detection of a common end of the study (administrative censoring) from the censoring times.

A common end leaves a point mass of censored rows at the longest follow-up. Rounding also makes
ties there, and a cap on follow-up makes a point mass although earlier rows reached the end of the
study too. Both cases raise an error where the data reveal them.
"""

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError
from atrisk.numerics.tied_times import TIE_TOLERANCE

_EARLIER_CENSORING_TIME_COUNT = 20  # earlier censoring times that show how many ties rounding makes
_POINT_MASS_SIGNIFICANCE_LEVEL = 0.005
_MIN_TIME_BIN_COUNT = 8
_MAX_TIME_BIN_COUNT = 40
_MIN_DROPOUTS_PER_BIN = 5
_IRLS_ITERATION_COUNT = 10
_MIN_HAZARD_JUMP_Z_SCORE = 4.0  # allows for multiple testing over all bins
_MIN_LOG_HAZARD_JUMP = 0.3  # in a large sample, smaller jumps can be misfit of the smooth trend


def detect_study_end(dataset: SurvivalDataset, censored_mask: np.ndarray) -> tuple[np.ndarray, str]:
    """Detect administrative censoring from a spike of censored rows at the longest follow-up.

    `censored_mask` marks the censored rows of `dataset`. Return (a mask of those censored by the
    end of the study, text that states that time). Raise DataError if there is no spike, or if a
    jump in the censoring hazard suggests earlier administrative censoring too.
    """
    time, _, entry = dataset.records
    row_count = len(dataset)
    frequency_weights = (
        dataset.row_weights if dataset.weight_type == "frequency" else np.ones(row_count)
    )
    intervals_by_time_scale = {"time": (np.zeros(row_count) if entry is None else entry, time)}
    if entry is not None and entry.any():
        intervals_by_time_scale["follow-up"] = (np.zeros(row_count), time - entry)

    tie_tolerance = TIE_TOLERANCE * time.max()
    is_administrative = np.zeros(row_count, bool)
    time_scales_with_point_mass = {}
    for scale_name, (start, stop) in intervals_by_time_scale.items():
        is_censored_at_max_time = censored_mask & (stop >= stop.max() - tie_tolerance)
        is_censored_earlier = censored_mask & ~is_censored_at_max_time & ~is_administrative
        _, time_indices = np.unique(
            np.round(stop[is_censored_earlier] / tie_tolerance), return_inverse=True
        )
        tie_counts = np.bincount(time_indices, frequency_weights[is_censored_earlier])
        if (is_censored_at_max_time & ~is_administrative).any() and _is_point_mass(
            frequency_weights @ is_censored_at_max_time, tie_counts
        ):
            is_administrative |= is_censored_at_max_time
            time_scales_with_point_mass[f"at the longest {scale_name}, {stop.max():g}"] = (
                start,
                stop,
            )
    if censored_mask.any() and not time_scales_with_point_mass:
        raise _build_ambiguous_censoring_error(
            f"The {censored_mask.sum():,} censored rows have no point mass at the longest follow-up"
        )

    for description, (start, stop) in time_scales_with_point_mass.items():
        jump_time = _find_hazard_jump(
            start, stop, censored_mask & ~is_administrative, frequency_weights
        )
        if jump_time is not None:
            raise _build_ambiguous_censoring_error(
                f"Censored rows are tied {description}, but the censoring rate also jumps near "
                f"{jump_time:.3g}, as it does when entry is staggered and follow-up is capped"
            )
    return is_administrative, ", and ".join(time_scales_with_point_mass)


def _build_ambiguous_censoring_error(reason: str) -> DataError:
    """Return the error for when dropout cannot be distinguished from administrative censoring.

    Its message states `reason`, and asks for the `administrative` option.
    """
    return DataError(
        f"{reason}. So the data do not distinguish dropout from administrative censoring, and "
        "confusing the two biases the estimates. Give administrative= as a column or condition "
        'that marks the end of the study, as in administrative="time >= end"; as the time at which '
        "it ends for all rows; or as administrative=False if every censored row dropped out."
    )


def _is_point_mass(final_tie_count: float, earlier_tie_counts: np.ndarray) -> bool:
    """Return whether significantly more rows are censored at the last time than at earlier times.

    `final_tie_count` is the number censored at the last time, and `earlier_tie_counts` the number
    at each earlier time. Each distinct time has one row by definition, so the binomial test counts
    only additional rows.
    """
    from scipy.special import betainc  # SciPy is slow to import

    excess_tie_counts = np.maximum(earlier_tie_counts[-_EARLIER_CENSORING_TIME_COUNT:] - 1, 0)
    if not len(excess_tie_counts):
        return True
    if final_tie_count <= 1:
        return False
    earlier_excess_tie_count = len(excess_tie_counts) * max(
        excess_tie_counts.mean(), excess_tie_counts[-1]
    )
    null_probability = 1 / (len(excess_tie_counts) + 1)
    p_value = betainc(final_tie_count - 1, earlier_excess_tie_count + 1, null_probability)
    return bool(p_value < _POINT_MASS_SIGNIFICANCE_LEVEL)


def _find_hazard_jump(
    start: np.ndarray, stop: np.ndarray, dropout_mask: np.ndarray, frequency_weights: np.ndarray
) -> float | None:
    """Return a time at which the dropout hazard jumps above its smooth trend, or None.

    Rows are at risk in (`start`, `stop`] with `frequency_weights`, and `dropout_mask` marks the
    dropouts. The trend is a Poisson regression on time bins, cubic in log time, and each bin
    boundary has a score test for a jump.
    """
    bin_count = min(
        _MAX_TIME_BIN_COUNT, int(frequency_weights @ dropout_mask) // _MIN_DROPOUTS_PER_BIN
    )
    if bin_count < _MIN_TIME_BIN_COUNT:
        return None
    dropout_times = stop[dropout_mask]
    dropout_counts = frequency_weights[dropout_mask]
    quantile_probabilities = np.linspace(0, 1, bin_count + 1)[1:]
    bin_edges = np.unique(
        np.quantile(
            dropout_times, quantile_probabilities, method="inverted_cdf", weights=dropout_counts
        )
    )
    if len(bin_edges) < _MIN_TIME_BIN_COUNT:
        return None

    # The first bin is excluded, since the hazard can vary without bound inside it.
    observed_dropouts = np.bincount(np.searchsorted(bin_edges, dropout_times), dropout_counts)[1:]
    time_at_risk = np.diff(
        [
            frequency_weights @ (np.minimum(stop, bin_edge) - np.minimum(start, bin_edge))
            for bin_edge in bin_edges
        ]
    )
    log_time = np.log(bin_edges[1:] + bin_edges[:-1])
    cubic_trend_design_matrix = np.vander((log_time - log_time.mean()) / log_time.std(), 4)
    expected_dropouts = observed_dropouts
    for _ in range(_IRLS_ITERATION_COUNT):
        sqrt_weights = np.sqrt(expected_dropouts)
        trend_basis = np.linalg.qr(sqrt_weights[:, None] * cubic_trend_design_matrix)[0]
        working_response = sqrt_weights * (
            np.log(expected_dropouts / time_at_risk) + observed_dropouts / expected_dropouts - 1
        )
        expected_dropouts = time_at_risk * np.exp(
            trend_basis @ (trend_basis.T @ working_response) / sqrt_weights
        )

    hazard_jump_design_matrix = sqrt_weights[:, None] * np.tri(len(observed_dropouts))[:, 1:]
    hazard_jump_design_matrix -= trend_basis @ (trend_basis.T @ hazard_jump_design_matrix)
    jump_fisher_information = np.square(hazard_jump_design_matrix).sum(0)
    jump_scores = (observed_dropouts - expected_dropouts) / sqrt_weights @ hazard_jump_design_matrix
    is_large_hazard_jump = jump_scores > _MIN_LOG_HAZARD_JUMP * jump_fisher_information
    z_scores = np.where(is_large_hazard_jump, jump_scores / np.sqrt(jump_fisher_information), 0)
    return (
        float(bin_edges[1 + z_scores.argmax()])
        if z_scores.max() > _MIN_HAZARD_JUMP_Z_SCORE
        else None
    )
