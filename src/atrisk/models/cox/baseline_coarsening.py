"""Coarsening of Cox baseline hazards, which hides individual subjects and changes no inference.

An exact increment is its event count over the total risk of its risk set, and its gradient holds
the set's mean covariates. Differences between consecutive sets reveal the subjects who left in
between. So only totals over blocks of events are kept, with rounded proportions inside each.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import numpy as np

from atrisk.errors import ModelError
from atrisk.inference.covariance import compute_matrix_factor
from atrisk.models.cox.baseline import Baseline, HazardIncrements, SubjectCounts
from atrisk.models.cox.baseline_errors import (
    BaselineErrors,
    IndependentErrors,
    JackknifeErrors,
    SegmentErrors,
)
from atrisk.nonparametric.follow_up import FollowUpPeriods

MIN_SUBJECTS = 5  # in a stratum whose baseline is saved
MAX_ROBUST_STRATA = 1_000  # the robust covariance has an entry for each pair of strata
_MIN_EVENTS_PER_ROUNDING_BLOCK = 10
_MIN_EVENTS_PER_VARIANCE_SEGMENT = 3
_PROPORTION_ROUNDING_LOG_STEP = 0.2  # an increment's relative standard error is about 1
_SEGMENT_GROWTH_FACTOR = 1.5  # of the count of blocks, from the start of one segment to the next
_MAX_VARIANCE_SEGMENTS = 256


def find_public_strata(baselines: Sequence[Baseline]) -> np.ndarray:
    """Return a boolean mask of the strata with enough subjects to be saved without disclosure.

    `baselines` holds the baseline hazard of each competing cause.
    """
    stratum_sizes = [
        cast(SubjectCounts, baseline.subject_counts).by_stratum for baseline in baselines
    ]
    return np.max(stratum_sizes, axis=0) >= MIN_SUBJECTS


def coarsen_baselines(baselines: Sequence[Baseline], is_public: np.ndarray) -> list[Baseline]:
    """Return `baselines`, one per cause, rounded so that they reveal no individual subject.

    `is_public` is a boolean mask of the strata that are large enough to keep.
    """
    coarse_baselines = [_coarsen_increments(baseline) for baseline in baselines]
    if isinstance(baselines[0].errors, JackknifeErrors):
        segment_errors = _summarise_jackknife(baselines, coarse_baselines, is_public)
        coarse_baselines = [
            baseline._replace(errors=errors)
            for baseline, errors in zip(coarse_baselines, segment_errors, strict=True)
        ]
    return [_select_strata(baseline, is_public) for baseline in coarse_baselines]


def _assign_event_blocks(baseline: Baseline, min_events: int) -> np.ndarray:
    """Group consecutive hazard increments into blocks, and return each increment's block index.

    A block lies within one stratum and has at least `min_events` events, unless the stratum has
    fewer.
    """
    cumulative_events = np.append(0, cast(SubjectCounts, baseline.subject_counts).events.cumsum())
    is_block_start = np.zeros(len(baseline.stratum_indices), bool)
    stratum_bounds = baseline.stratum_bounds
    for start, stop in pairwise(stratum_bounds):
        is_block_start[start : min(start + 1, stop)] = True
        while start < stop:
            start = np.searchsorted(cumulative_events, cumulative_events[start] + min_events)
            if start < stop and cumulative_events[stop] - cumulative_events[start] >= min_events:
                is_block_start[start] = True
    return is_block_start.cumsum() - 1


def _round_on_log_scale(values: np.ndarray, log_step: np.ndarray | float) -> np.ndarray:
    """Round `values` so that their logarithms are multiples of `log_step`."""
    return np.exp(np.round(np.log(values) / log_step) * log_step)


def _normalise_by_group(values: np.ndarray, group_codes: np.ndarray) -> np.ndarray:
    """Return each of `values` as a proportion of its group's total."""
    return values / np.bincount(group_codes, values)[group_codes]


def _round_hazard_proportions(
    exact_proportions: np.ndarray,
    null_model_proportions: np.ndarray,
    block_starts: np.ndarray,
    block_codes: np.ndarray,
) -> np.ndarray:
    """Round each hazard increment's proportion of its block of consecutive increments.

    `exact_proportions` are those to round. Their ratios to `null_model_proportions`, those
    without covariates, are rounded on a log scale, and each rounding error is carried to the
    block's next increment. `block_starts` holds each block's first index, and `block_codes` each
    increment's block index.
    """
    ranks_in_block = np.arange(len(block_codes)) - block_starts[block_codes]
    rounded_proportions = np.empty(len(block_codes))
    rounding_errors = np.zeros(len(block_starts))
    for rank_in_block in range(ranks_in_block.max() + 1):
        increment_indices = np.flatnonzero(ranks_in_block == rank_in_block)
        error_adjusted_proportions = (
            exact_proportions[increment_indices] + rounding_errors[block_codes[increment_indices]]
        )
        reference_proportions = null_model_proportions[increment_indices]
        ratios_to_reference = (
            np.maximum(error_adjusted_proportions, exact_proportions[increment_indices] / 2)
            / reference_proportions
        )
        rounded_proportions[increment_indices] = reference_proportions * _round_on_log_scale(
            ratios_to_reference, _PROPORTION_ROUNDING_LOG_STEP
        )
        rounding_errors[block_codes[increment_indices]] = (
            error_adjusted_proportions - rounded_proportions[increment_indices]
        )
    return rounded_proportions


def _coarsen_increments(baseline: Baseline) -> Baseline:
    """Return `baseline` with rounded hazard increments, gradients and variances.

    Rounding nearly preserves the totals over blocks of consecutive events, and hides individual
    subjects.
    """
    block_codes = _assign_event_blocks(baseline, _MIN_EVENTS_PER_ROUNDING_BLOCK)
    at_risk, event_counts, _ = cast(SubjectCounts, baseline.subject_counts)
    event_times, hazard, negative_gradient = baseline.increments
    block_starts = np.flatnonzero(np.diff(block_codes, prepend=-1))
    # The step is a tenth of one subject's proportion of the block's largest risk set.
    rounding_log_steps = 0.1 / np.maximum.reduceat(np.maximum(at_risk, 1), block_starts)

    def sum_by_block(increment_values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(increment_values, block_starts)

    # The exact shift would reveal the total risk of one risk set.
    rounded_log_shift = round(baseline.log_shift)
    hazard_scale_factor = np.exp(rounded_log_shift - baseline.log_shift)
    null_model_proportions = _normalise_by_group(event_counts / at_risk, block_codes)
    exact_proportions = _normalise_by_group(hazard, block_codes)
    rounded_proportions = _round_hazard_proportions(
        exact_proportions, null_model_proportions, block_starts, block_codes
    )
    block_hazard_totals = _round_on_log_scale(
        hazard_scale_factor * sum_by_block(hazard), rounding_log_steps
    )
    coarse_hazard = block_hazard_totals[block_codes] * _normalise_by_group(
        rounded_proportions, block_codes
    )

    # Large risk sets dominate a block's mean covariates. A small block gets the overall mean.
    block_gradient_totals = sum_by_block(at_risk[:, None] * negative_gradient)
    covariate_means = block_gradient_totals / sum_by_block(at_risk * hazard)[:, None]
    covariate_means[sum_by_block(at_risk) < MIN_SUBJECTS] = 0
    coarse_gradient = coarse_hazard[:, None] * covariate_means[block_codes]

    baseline_errors = baseline.errors
    if isinstance(baseline_errors, IndependentErrors):
        exact_variance_totals = hazard_scale_factor**2 * sum_by_block(baseline_errors.variance)
        block_variance_totals = _round_on_log_scale(exact_variance_totals, rounding_log_steps)
        variance_proportions = _normalise_by_group(coarse_hazard**2 / event_counts, block_codes)
        baseline_errors = IndependentErrors(
            block_variance_totals[block_codes] * variance_proportions,
            baseline_errors.stratum_bounds,
        )
    return baseline._replace(
        increments=HazardIncrements(event_times, coarse_hazard, coarse_gradient),
        at_risk=at_risk,
        event_totals=event_counts,
        log_shift=float(rounded_log_shift),
        errors=baseline_errors,
        subject_counts=None,
    )


def assign_variance_segments(baseline: Baseline, max_segments_per_stratum: int) -> np.ndarray:
    """Group consecutive hazard increments into segments, and return each one's segment index.

    A stratum has at most `max_segments_per_stratum` segments. They are short near both ends of
    follow-up, where the variance changes fast.
    """
    block_codes = _assign_event_blocks(baseline, _MIN_EVENTS_PER_VARIANCE_SEGMENT)
    stratum_first_indices = baseline.stratum_bounds[baseline.stratum_indices]
    stratum_last_indices = baseline.stratum_bounds[baseline.stratum_indices + 1] - 1
    block_ranks_from_start = block_codes - block_codes[stratum_first_indices] + 1
    block_ranks_from_end = block_codes[stratum_last_indices] - block_codes + 1
    rank_log_odds = np.log(block_ranks_from_start / block_ranks_from_end)
    max_rank_log_odds = -rank_log_odds[stratum_first_indices]
    log_odds_bin_widths = np.maximum(
        np.log(_SEGMENT_GROWTH_FACTOR), 2.001 * max_rank_log_odds / max_segments_per_stratum
    )
    bin_indices = np.floor((rank_log_odds + max_rank_log_odds) / log_odds_bin_widths)
    is_bin_start = np.diff(bin_indices, prepend=-1) != 0
    is_stratum_start = np.diff(stratum_first_indices, prepend=-1) != 0
    return (is_bin_start | is_stratum_start).cumsum() - 1


def _summarise_jackknife(
    exact_baselines: Sequence[Baseline],
    coarse_baselines: Sequence[Baseline],
    is_public: np.ndarray,
) -> list[BaselineErrors]:
    """Return each cause's robust errors in a form that holds no row-level data.

    The result keeps the jackknife covariance of the coefficients and of sums of consecutive hazard
    increments. It is computed from `exact_baselines`, and scaled to their rounded versions,
    `coarse_baselines`. `is_public` is a boolean mask of the strata to include.
    """
    from scipy import sparse

    if (stratum_count := int(is_public.sum())) > MAX_ROBUST_STRATA:
        raise ModelError(
            f"A robust Cox fit with {stratum_count:,} strata can be saved only with exact=True. "
            f"The limit is {MAX_ROBUST_STRATA:,}."
        )
    max_segments_per_stratum = max(
        _MAX_VARIANCE_SEGMENTS // max(stratum_count * len(exact_baselines), 1), 1
    )
    influence_submatrices = []
    segment_codes_by_cause = []
    row_counts = []  # of each cause's coefficients, and then of its segments
    for exact_baseline, coarse_baseline in zip(exact_baselines, coarse_baselines, strict=True):
        jackknife_errors = cast(JackknifeErrors, exact_baseline.errors)
        segment_codes = assign_variance_segments(exact_baseline, max_segments_per_stratum)
        stratum_bounds = exact_baseline.stratum_bounds
        coefficient_count, unit_count = jackknife_errors.coefficient_loadings.shape
        segment_influences = []
        for stratum_index in np.flatnonzero(is_public).tolist():
            increment_slice = slice(*stratum_bounds[stratum_index : stratum_index + 2])
            stratum_segment_codes = segment_codes[increment_slice]
            for segment_code in np.unique(stratum_segment_codes):
                segment_total_gradient = (stratum_segment_codes == segment_code) * np.exp(
                    coarse_baseline.log_shift - exact_baseline.log_shift
                )
                unit_codes, (unit_influences,), _ = jackknife_errors.project_gradient(
                    stratum_index, segment_total_gradient[None]
                )
                segment_influences.append(
                    sparse.csr_array(
                        (unit_influences, unit_codes, [0, len(unit_influences)]), (1, unit_count)
                    )
                )
        influence_submatrices += [
            sparse.csr_array(jackknife_errors.coefficient_loadings),
            *segment_influences,
        ]
        segment_codes_by_cause.append(segment_codes)
        row_counts += [coefficient_count, len(segment_influences)]

    influence_matrix = sparse.vstack(influence_submatrices)
    covariance = (influence_matrix @ influence_matrix.T).toarray()
    standard_errors = np.sqrt(covariance.diagonal())
    standard_errors[standard_errors == 0] = 1.0
    joint_covariance_factor = standard_errors[:, None] * compute_matrix_factor(
        covariance / np.outer(standard_errors, standard_errors)
    )
    loading_submatrices = np.split(joint_covariance_factor, np.cumsum(row_counts)[:-1])
    return [
        SegmentErrors(
            coefficient_loadings,
            segment_loadings,
            segment_codes,
            _normalise_by_group(_approximate_robust_variance(baseline), segment_codes),
            baseline.stratum_bounds,
        )
        for baseline, segment_codes, coefficient_loadings, segment_loadings in zip(
            coarse_baselines,
            segment_codes_by_cause,
            loading_submatrices[::2],
            loading_submatrices[1::2],
            strict=True,
        )
    ]


def _approximate_robust_variance(baseline: Baseline) -> np.ndarray:
    """Return each hazard increment's binomial variance, nearly 0 if all at risk have the event."""
    survivor_fractions = np.maximum(1 - baseline.event_totals / baseline.at_risk, 1e-6)
    return baseline.increments.hazard**2 / baseline.event_totals * survivor_fractions


def _select_strata(baseline: Baseline, is_public: np.ndarray) -> Baseline:
    """Return `baseline` with only the strata that are true in the boolean mask `is_public`.

    If there are none, the result has one unlabelled stratum without hazard increments.
    """
    is_public_increment = is_public[baseline.stratum_indices]
    public_labels = [baseline.stratum_labels[index] for index in np.flatnonzero(is_public).tolist()]
    empty_risk_intervals = baseline.follow_up.empty_risk_intervals
    is_public_interval = empty_risk_intervals["strata"].isin(public_labels)
    follow_up = FollowUpPeriods(
        start_times=baseline.follow_up.start_times[is_public] if public_labels else np.zeros(1),
        end_times=baseline.follow_up.end_times[is_public] if public_labels else np.zeros(1),
        empty_risk_intervals=empty_risk_intervals[is_public_interval],
    )
    public_baseline = baseline._replace(
        increments=baseline.increments.select_subset(is_public_increment),
        stratum_indices=(is_public.cumsum() - 1)[baseline.stratum_indices[is_public_increment]],
        at_risk=baseline.at_risk[is_public_increment],
        event_totals=baseline.event_totals[is_public_increment],
        stratum_labels=public_labels or [""],
        follow_up=follow_up,
        stable_start_times=baseline.stable_start_times[is_public] if public_labels else np.zeros(1),
        is_omitted=not public_labels,
    )
    errors = baseline.errors
    if isinstance(errors, SegmentErrors):
        errors = SegmentErrors(
            errors.coefficient_loadings,
            errors.segment_loadings,
            np.unique(errors.segment_indices[is_public_increment], return_inverse=True)[1],
            errors.variance_proportions[is_public_increment],
            public_baseline.stratum_bounds,
        )
    else:
        variance = cast(IndependentErrors, errors).variance[is_public_increment]
        errors = IndependentErrors(variance, public_baseline.stratum_bounds)
    return public_baseline._replace(errors=errors)
