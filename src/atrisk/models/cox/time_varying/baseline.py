"""The baseline hazard of a Cox model with time-varying effects, and its sampling error."""

from dataclasses import dataclass, replace

import numpy as np

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.models.cox.baseline import Baseline, HazardIncrements
from atrisk.models.cox.baseline_errors import (
    IndependentErrors,
    InfluenceRows,
    JackknifeErrors,
    Projection,
)
from atrisk.models.cox.baseline_estimation import split_single_unit_strata
from atrisk.models.cox.estimation import fit_cox
from atrisk.models.cox.predictor import CoxPredictor
from atrisk.models.cox.time_varying.likelihood import RiskSetTerms, TimeVaryingLikelihood
from atrisk.models.cox.time_varying.relative_hazards import RelativeHazards
from atrisk.models.cox.time_varying.time_basis import TimeBasis


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeVaryingJackknifeErrors(JackknifeErrors):
    """Robust errors of a baseline hazard, for rows whose relative hazards change with time.

    `rows.risks` holds only the rows' weights, which multiply those relative hazards.

    Attributes:
        basis: The functions of time in the linear predictor.
        event_times: The time of each increment.
        multipliers: Those of the functions in the linear predictor of each of `rows`.
    """

    basis: TimeBasis
    event_times: np.ndarray
    multipliers: np.ndarray

    def project_gradient(self, stratum_index: int, gradient: np.ndarray) -> Projection:
        row_bounds = np.searchsorted(self.rows.stratum_indices, [stratum_index, stratum_index + 1])
        row_slice = slice(*row_bounds)
        influence_rows = self.rows.select_rows(row_slice)
        increment_slice = slice(*self.stratum_bounds[stratum_index : stratum_index + 2])
        relative_hazards = RelativeHazards.from_intervals(
            self.basis,
            self.event_times[increment_slice],
            influence_rows.start_indices,
            influence_rows.stop_indices,
            self.multipliers[row_slice],
        )
        risk_set_derivatives = gradient * self.increment_derivatives[increment_slice]
        padded_gradient = np.pad(gradient, [(0, 0), (1, 0)])
        influence = influence_rows.event_jumps * padded_gradient[:, influence_rows.stop_indices]
        influence -= influence_rows.risks * relative_hazards.sum_by_row(risk_set_derivatives.T).T
        unit_start_indices = np.flatnonzero(np.diff(influence_rows.unit_codes, prepend=-1))
        unit_influence = np.add.reduceat(influence, unit_start_indices, axis=1)
        return Projection(
            influence_rows.unit_codes[unit_start_indices], unit_influence, gradient[:, :0]
        )

    def compute_cumulative_moments(
        self, stratum_index: int, skipped_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError("No prediction is a multiple of the cumulative baseline hazard.")


def estimate_time_varying_baseline(
    dataset: SurvivalDataset,
    likelihood: TimeVaryingLikelihood,
    coefficients: np.ndarray,
    jackknife: tuple[SamplingUnits, np.ndarray] | None,
) -> Baseline:
    """Return the baseline hazard of `dataset` at the mean covariates, given `coefficients`.

    `likelihood` is the partial likelihood. For robust errors, `jackknife` holds the sampling units
    and each one's influence on the coefficients.
    """
    risk_set_terms = likelihood.compute_terms(coefficients, likelihood.covariates)
    null_baseline = _estimate_null_baseline(dataset)
    stratum_bounds = null_baseline.stratum_bounds
    baseline = null_baseline._replace(
        increments=HazardIncrements(
            likelihood.risk_sets.event_times,
            risk_set_terms.increments,
            risk_set_terms.compute_negative_gradient(0),
        ),
        covariate_means=likelihood.covariate_means,
        log_shift=likelihood.offset_mean,
        errors=IndependentErrors(risk_set_terms.variance_terms[0], stratum_bounds),
    )
    if jackknife is None:
        return baseline
    units, coefficient_influence = jackknife
    influence_rows = _build_influence_rows(
        dataset, likelihood, risk_set_terms, units, stratum_bounds
    )
    order = np.lexsort([influence_rows.unit_codes, influence_rows.stratum_indices])
    added_unit_count = max(influence_rows.unit_codes.max() + 1 - units.unit_count, 0)
    errors = TimeVaryingJackknifeErrors(
        coefficient_loadings=np.pad(coefficient_influence, [(0, 0), (0, added_unit_count)]),
        rows=influence_rows.select_rows(order),
        increment_derivatives=risk_set_terms.variance_terms[0],
        stratum_bounds=stratum_bounds,
        basis=likelihood.basis,
        event_times=baseline.increments.time,
        multipliers=risk_set_terms.relative_hazards.multipliers[order],
    )
    return baseline._replace(errors=errors)


def _estimate_null_baseline(dataset: SurvivalDataset) -> Baseline:
    """Return the baseline of `dataset` without terms, for its counts and periods of follow-up."""
    empty_matrix = dataset.covariates.matrices[MAIN_MATRIX_NAME].iloc[:, :0]
    covariates = dataset.covariates._replace(matrices={MAIN_MATRIX_NAME: empty_matrix}, offset=None)
    predictor = fit_cox(replace(dataset, covariates=covariates), "Breslow", robust=False).predictor
    assert isinstance(predictor, CoxPredictor)
    return predictor.get_baseline()


def _build_influence_rows(
    dataset: SurvivalDataset,
    likelihood: TimeVaryingLikelihood,
    risk_set_terms: RiskSetTerms,
    units: SamplingUnits,
    stratum_bounds: np.ndarray,
) -> InfluenceRows:
    """Return the inputs of the derivatives of `risk_set_terms.increments` in each row's log weight.

    `units` holds the sampling units of `dataset`, and `stratum_bounds` the index of each stratum's
    first risk set in `likelihood`.
    """
    set_indices = likelihood.event_set_indices
    increments_per_event = risk_set_terms.increments / likelihood.event_totals
    event_jumps = np.zeros(len(dataset))
    # Under Efron's method a tied event is at risk for only part of its own increment.
    event_jumps[likelihood.event_rows] = (
        likelihood.event_weights * increments_per_event[set_indices]
        + risk_set_terms.event_risks * risk_set_terms.variance_terms[1][set_indices]
    )
    stratum_starts = stratum_bounds[dataset.stratum_indices]
    return InfluenceRows(
        stratum_indices=dataset.stratum_indices,
        start_indices=likelihood.start_indices - stratum_starts,
        stop_indices=likelihood.risk_sets.stop_indices - stratum_starts,
        risks=likelihood.weights * units.row_multipliers,
        event_jumps=event_jumps * units.row_multipliers,
        unit_codes=split_single_unit_strata(units, dataset.stratum_indices),
    )
