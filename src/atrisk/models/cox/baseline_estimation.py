"""Estimation of a Cox model's baseline hazard and its sampling error, given the coefficients."""

from typing import NamedTuple

import numpy as np

from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.cox.baseline import (
    Baseline,
    HazardIncrements,
    SubjectCounts,
    find_stratum_bounds,
)
from atrisk.models.cox.baseline_errors import (
    BaselineErrors,
    IndependentErrors,
    InfluenceRows,
    JackknifeErrors,
)
from atrisk.models.cox.partial_likelihood import PartialLikelihood, RiskSetSums
from atrisk.nonparametric.follow_up import FollowUpPeriods
from atrisk.nonparametric.kaplan_meier import KaplanMeier
from atrisk.nonparametric.start_time import MIN_STABLE_RISK_SET_SIZE, find_stable_start_time
from atrisk.nonparametric.weighted_records import WeightedRecords
from atrisk.numerics.tied_times import TIE_TOLERANCE


class FollowUpSummary(NamedTuple):
    """The attributes of a `Baseline` that do not depend on the coefficients."""

    stratum_labels: list[str]
    follow_up: FollowUpPeriods
    stable_start_times: np.ndarray


def summarise_follow_up(dataset: SurvivalDataset) -> FollowUpSummary:
    """Return the follow-up in each stratum of `dataset`."""
    start_times = np.zeros(len(dataset.stratum_labels))
    if dataset.records.entry is not None:
        likelihood = PartialLikelihood(dataset, np.empty((0, len(dataset))), "Breslow")
        subject_counts = _count_subjects(dataset, likelihood)
        start_times = _find_stable_start_times(dataset, likelihood, subject_counts)
    return FollowUpSummary(
        dataset.stratum_labels, FollowUpPeriods.from_dataset(dataset), start_times
    )


def estimate_baseline(
    dataset: SurvivalDataset,
    likelihood: PartialLikelihood,
    coefficients: np.ndarray,
    design: WhitenedDesignMatrix,
    jackknife: tuple[SamplingUnits, np.ndarray] | None = None,
) -> Baseline:
    """Estimate the baseline hazard of `dataset`, whose partial likelihood is `likelihood`.

    `coefficients` refer to the whitened design matrix `design`. For robust errors, `jackknife`
    holds the sampling units and each one's influence on the coefficients.
    """
    risk_sets = likelihood.risk_sets
    risk_set_sums = likelihood.compute_risk_set_sums(
        likelihood.compute_linear_predictor(coefficients)
    )
    inverse_jacobian = np.linalg.inv(design.unwhitening_matrix[1:, 1:])
    # Risks are measured relative to the median total, so that squared increments cannot overflow.
    median_total_risk = np.median(risk_set_sums.total_risks)
    hazard_gradients = likelihood.compute_hazard_gradients(risk_set_sums, likelihood.design_matrix)
    increments = HazardIncrements(
        risk_sets.event_times,
        risk_set_sums.hazard_increments * median_total_risk,
        hazard_gradients.increment_gradients.T @ inverse_jacobian * median_total_risk,
    )

    variance_weights = likelihood.build_variance_weights(
        likelihood.compute_efron_moments(risk_set_sums)[0]
    )
    variance = variance_weights * (median_total_risk / risk_set_sums.total_risks) ** 2
    stratum_bounds = find_stratum_bounds(risk_sets.stratum_indices, len(dataset.stratum_labels))
    errors: BaselineErrors = IndependentErrors(variance, stratum_bounds)
    if jackknife is not None:
        units, coefficient_influence = jackknife
        influence_rows = _build_influence_rows(
            dataset, likelihood, risk_set_sums, median_total_risk, units, stratum_bounds
        )
        added_unit_count = max(influence_rows.unit_codes.max() + 1 - units.unit_count, 0)
        coefficient_loadings = np.pad(coefficient_influence, [(0, 0), (0, added_unit_count)])
        errors = JackknifeErrors(coefficient_loadings, influence_rows, variance, stratum_bounds)

    subject_counts = _count_subjects(dataset, likelihood)
    return Baseline(
        increments=increments,
        stratum_indices=risk_sets.stratum_indices,
        at_risk=risk_sets.sum_by_risk_set(likelihood.weights),
        event_totals=likelihood.event_totals,
        covariate_means=-design.unwhitening_matrix[0, 1:] @ inverse_jacobian,
        log_shift=risk_set_sums.log_shift + np.log(median_total_risk),
        stratum_labels=dataset.stratum_labels,
        follow_up=FollowUpPeriods.from_dataset(dataset),
        errors=errors,
        subject_counts=subject_counts,
        stable_start_times=_find_stable_start_times(dataset, likelihood, subject_counts),
    )


def _count_subjects(dataset: SurvivalDataset, likelihood: PartialLikelihood) -> SubjectCounts:
    """Count the subjects at risk, with an event and in each stratum, without sampling weights."""
    risk_sets = likelihood.risk_sets
    frequency_weights = (
        np.ones(len(dataset)) if dataset.weight_type == "sampling" else dataset.row_weights
    )
    at_risk = risk_sets.sum_by_risk_set(frequency_weights)
    stratum_sizes = np.zeros(len(dataset.stratum_labels))
    if dataset.is_start_stop:
        np.maximum.at(stratum_sizes, risk_sets.stratum_indices, at_risk)
    else:
        np.add.at(stratum_sizes, dataset.stratum_indices, frequency_weights)
    event_counts = risk_sets.sum_by_last_risk_set(frequency_weights, likelihood.is_event)
    return SubjectCounts(at_risk, event_counts, stratum_sizes)


def _find_stable_start_times(
    dataset: SurvivalDataset, likelihood: PartialLikelihood, subject_counts: SubjectCounts
) -> np.ndarray:
    """Return by stratum the time on which to condition predictions by default, or 0.

    It is positive if delayed entry makes the first risk sets too small for a stable estimate.
    `likelihood` supplies the risk sets of `dataset`, and `subject_counts` their sizes.
    """
    start_times = np.zeros(len(dataset.stratum_labels))
    entry_times = dataset.records.entry
    if entry_times is None:
        return start_times
    risk_set_strata = likelihood.risk_sets.stratum_indices
    event_times = likelihood.risk_sets.event_times
    last_entry_times = np.zeros(len(start_times))
    np.maximum.at(last_entry_times, dataset.stratum_indices, entry_times)
    may_be_unstable = (subject_counts.at_risk < MIN_STABLE_RISK_SET_SIZE) | (
        subject_counts.at_risk <= subject_counts.events
    )
    may_be_unstable &= event_times <= last_entry_times[risk_set_strata] * (1 + TIE_TOLERANCE)
    may_be_unstable &= subject_counts.by_stratum[risk_set_strata] >= MIN_STABLE_RISK_SET_SIZE
    all_rows = WeightedRecords.from_dataset(dataset, robust=False)
    for stratum_index in np.unique(risk_set_strata[may_be_unstable]):
        rows = all_rows.select_rows(dataset.stratum_indices == stratum_index)
        curve = KaplanMeier(rows.records, rows.weights)
        start_times[stratum_index] = find_stable_start_time(rows, curve)
    return start_times


def _build_influence_rows(
    dataset: SurvivalDataset,
    likelihood: PartialLikelihood,
    risk_set_sums: RiskSetSums,
    risk_scale: float,
    units: SamplingUnits,
    stratum_bounds: np.ndarray,
) -> InfluenceRows:
    """Return each row's at-risk index range, risk score and event term.

    They determine the derivatives of the baseline hazard increments with respect to its log weight.
    The increments are those in `risk_set_sums`, multiplied by `risk_scale`. The result is sorted by
    stratum and then by sampling unit in `units`. `stratum_bounds` holds the index of each stratum's
    first increment.
    """
    risk_sets = likelihood.risk_sets
    row_risks = risk_set_sums.row_risks / risk_scale
    increments_per_event = risk_set_sums.hazard_increments * risk_scale / likelihood.event_totals
    event_jumps = (
        likelihood.weights * likelihood.is_event * likelihood.select_at_stop(increments_per_event)
    )
    # Under Efron's method a tied event is at risk for only part of its own increment.
    tied_total_risks = risk_set_sums.total_risks[likelihood.tied_set_indices]
    tie_corrections = (
        likelihood.compute_efron_moments(risk_set_sums)[1] * (risk_scale / tied_total_risks) ** 2
    )
    tied_rows = likelihood.tied_row_indices
    event_jumps[tied_rows] += row_risks[tied_rows] * tie_corrections[likelihood.tied_row_groups]

    stratum_starts = stratum_bounds[dataset.stratum_indices]
    start_indices = stratum_starts if risk_sets.start_indices is None else risk_sets.start_indices
    influence_rows = InfluenceRows(
        dataset.stratum_indices,
        start_indices - stratum_starts,
        risk_sets.stop_indices - stratum_starts,
        row_risks * units.row_multipliers,
        event_jumps * units.row_multipliers,
        split_single_unit_strata(units, dataset.stratum_indices),
    )
    return influence_rows.select_rows(
        np.lexsort([influence_rows.unit_codes, influence_rows.stratum_indices])
    )


def split_single_unit_strata(units: SamplingUnits, row_strata: np.ndarray) -> np.ndarray:
    """Return each row's sampling unit code, with a new one per row in single-unit strata.

    `units` holds the original sampling units (clusters), and `row_strata` each row's stratum. The
    baseline absorbs the effect common to the rows of such a stratum, so they count as independent.
    """
    reference_unit_codes = np.empty(row_strata.max() + 1, int)
    reference_unit_codes[row_strata] = units.unit_indices
    other_unit_row_counts = np.bincount(
        row_strata, units.unit_indices != reference_unit_codes[row_strata]
    )
    has_single_unit = (other_unit_row_counts == 0)[row_strata]
    return np.where(
        has_single_unit, units.unit_count + has_single_unit.cumsum() - 1, units.unit_indices
    )
