"""Estimation of the baseline subdistribution hazard and its sampling error."""

from itertools import pairwise

import numpy as np

from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.covariance import compute_matrix_factor
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.cox.baseline import (
    Baseline,
    HazardIncrements,
    SubjectCounts,
    find_stratum_bounds,
)
from atrisk.models.cox.baseline_coarsening import assign_variance_segments
from atrisk.models.cox.baseline_errors import IndependentErrors, SegmentErrors
from atrisk.models.fine_gray.pseudo_likelihood import PseudoLikelihood, RiskTotals
from atrisk.nonparametric.follow_up import FollowUpPeriods

_MAX_SEGMENTS = 256
_MAX_INFLUENCE_ELEMENTS = 2**25  # segments times sampling units


def estimate_baseline(
    dataset: SurvivalDataset,
    likelihood: PseudoLikelihood,
    coefficients: np.ndarray,
    design: WhitenedDesignMatrix,
    coefficient_influence: np.ndarray | None,
) -> Baseline:
    """Return the weighted Breslow estimate for `dataset`, at the maximum of `likelihood`.

    `coefficients` refer to the whitened `design`. `coefficient_influence` holds each sampling
    unit's influence on the reported coefficients, or is None for model-based errors.
    """
    risk_totals = likelihood.compute_risk_totals(coefficients)
    observed_sets = likelihood.risk_sets.observed
    inverse_jacobian = np.linalg.inv(design.unwhitening_matrix[1:, 1:])
    hazard = risk_totals.hazard_increments
    means = likelihood.compute_means(risk_totals, likelihood.design_matrix)
    negative_gradient = (means * hazard).T @ inverse_jacobian

    stratum_count = len(dataset.stratum_labels)
    row_counts = np.ones(len(dataset)) if dataset.weight_type == "sampling" else dataset.row_weights
    subject_counts = SubjectCounts(
        observed_sets.sum_by_risk_set(row_counts),
        observed_sets.sum_by_last_risk_set(row_counts, likelihood.risk_sets.is_event),
        np.bincount(dataset.stratum_indices, row_counts, stratum_count),
    )
    stratum_bounds = find_stratum_bounds(observed_sets.stratum_indices, stratum_count)
    baseline = Baseline(
        increments=HazardIncrements(likelihood.risk_sets.event_times, hazard, negative_gradient),
        stratum_indices=observed_sets.stratum_indices,
        at_risk=observed_sets.sum_by_risk_set(dataset.row_weights),
        event_totals=likelihood.event_totals,
        covariate_means=-design.unwhitening_matrix[0, 1:] @ inverse_jacobian,
        log_shift=float(risk_totals.log_shift),  # an integer, which anonymisation leaves unchanged
        stratum_labels=dataset.stratum_labels,
        follow_up=FollowUpPeriods.from_dataset(dataset),
        errors=IndependentErrors(hazard / risk_totals.set_risks, stratum_bounds),
        subject_counts=subject_counts,
        stable_start_times=np.zeros(stratum_count),
    )
    if coefficient_influence is None:
        return baseline

    units = SamplingUnits.from_dataset(dataset)
    max_segments = min(_MAX_SEGMENTS, _MAX_INFLUENCE_ELEMENTS // units.unit_count)
    segment_indices = assign_variance_segments(baseline, max(max_segments // stratum_count, 1))
    loadings = _compute_loadings(
        likelihood, risk_totals, segment_indices, units, coefficient_influence
    )
    # These depend on no covariate, so a saved model can keep them.
    null_variances = subject_counts.events / likelihood.risk_sets.sum_by_risk_set(row_counts) ** 2
    segment_variances = np.bincount(segment_indices, null_variances)
    errors = SegmentErrors(
        loadings[: len(coefficients)],
        loadings[len(coefficients) :],
        segment_indices,
        null_variances / segment_variances[segment_indices],
        stratum_bounds,
    )
    return baseline._replace(errors=errors)


def _compute_loadings(
    likelihood: PseudoLikelihood,
    risk_totals: RiskTotals,
    segment_indices: np.ndarray,
    units: SamplingUnits,
    coefficient_influence: np.ndarray,
) -> np.ndarray:
    """Return a factor F of the covariance FF' of the coefficients and the segments' hazards.

    A segment is a run of the hazard increments in `risk_totals` with the same one of
    `segment_indices`. `coefficient_influence` has shape (coefficients, sampling `units`).
    """
    coefficient_count = len(coefficient_influence)
    segment_bounds = np.flatnonzero(np.diff(segment_indices, prepend=-1, append=-1))
    influences = np.empty((coefficient_count + len(segment_bounds) - 1, units.unit_count))
    influences[:coefficient_count] = coefficient_influence
    for index, (start, stop) in enumerate(pairwise(segment_bounds), coefficient_count):
        is_in_segment = np.zeros(len(segment_indices))
        is_in_segment[start:stop] = 1
        row_influence = likelihood.compute_hazard_influence(risk_totals, is_in_segment)
        influences[index] = units.sum_by_unit(row_influence[None])[0]
    covariance = influences @ influences.T
    standard_errors = np.sqrt(covariance.diagonal())
    standard_errors[standard_errors == 0] = 1.0
    correlation = covariance / np.outer(standard_errors, standard_errors)
    return standard_errors[:, None] * compute_matrix_factor(correlation)
