"""Estimation of the Fine-Gray model for one cause."""

from functools import partial

import numpy as np
import pandas as pd

from atrisk.core.lazy import LazyValue
from atrisk.core.links import IDENTITY_LINK
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.covariance import compute_covariance_factor, compute_sandwich_factor
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.inference.training_state import TrainingState
from atrisk.models.cox.estimation import build_problem, maximise_problem
from atrisk.models.fine_gray.baseline import estimate_baseline
from atrisk.models.fine_gray.censoring_weights import CensoringWeights
from atrisk.models.fine_gray.diagnostics import FineGrayDiagnostics
from atrisk.models.fine_gray.predictor import FineGrayPredictor
from atrisk.models.fine_gray.pseudo_likelihood import PseudoLikelihood
from atrisk.models.fine_gray.risk_sets import SubdistributionRiskSets
from atrisk.nonparametric.start_time import MIN_STABLE_RISK_SET_SIZE
from atrisk.prediction.eventless_groups import EventlessGroups
from atrisk.regression.result import Fit

VARIANCE_NOTES = {
    "estimated_weights": "Standard errors allow for the estimation of the censoring weights",
    "known_weights": "Standard errors treat the censoring weights as known",
    "information": "Standard errors are from the inverse information, and ignore the weighting",
}


def fit_fine_gray(
    dataset: SurvivalDataset,
    censoring_weights: CensoringWeights,
    variance: str,
    eventless_groups: EventlessGroups | None,
) -> Fit:
    """Fit the subdistribution hazard of the events of `dataset`, with its `censoring_weights`.

    `variance` is a key of `VARIANCE_NOTES`. Any `eventless_groups` get a negligible hazard.
    """
    covariates = dataset.covariates.matrices[MAIN_MATRIX_NAME]
    design = WhitenedDesignMatrix.from_covariates(covariates)
    term_names = list(covariates.columns)
    term_count = len(term_names)
    risk_sets = SubdistributionRiskSets(dataset, censoring_weights)
    likelihood = PseudoLikelihood(
        dataset, design.matrix[1:], risk_sets, variance == "estimated_weights"
    )
    problem, start = build_problem(likelihood, dataset, design, eventless_groups)
    solution = maximise_problem(problem, start, dataset, design)

    jacobian = design.unwhitening_matrix[1:, 1:]
    whitened_covariance_factor = compute_covariance_factor(solution)
    coefficient_influence = None
    if is_robust := variance != "information":
        risk_totals = likelihood.compute_risk_totals(solution.x)
        row_scores = likelihood.compute_row_scores(risk_totals, likelihood.design_matrix)
        unit_scores = SamplingUnits.from_dataset(dataset).sum_by_unit(row_scores)
        whitened_covariance_factor = compute_sandwich_factor(solution, unit_scores)
        coefficient_influence = jacobian @ solution.covariance @ unit_scores
    coefficients = jacobian @ solution.x
    covariance_factor = jacobian @ whitened_covariance_factor

    baseline = LazyValue(
        partial(estimate_baseline, dataset, likelihood, solution.x, design, coefficient_influence)
    )
    contributions = partial(_tabulate_contributions, dataset, likelihood, solution.x)
    roles = [ParameterRole.EFFECT] * term_count
    links = [IDENTITY_LINK] * term_count
    return Fit.from_training(
        FineGrayPredictor("Breslow", coefficients, covariance_factor, baseline),
        Parameters(term_names, roles, links, coefficients, covariance_factor),
        TrainingState(
            dataset, {MAIN_MATRIX_NAME: design}, problem, solution, jacobian, contributions
        ),
        is_robust,
        notes=[VARIANCE_NOTES[variance], *_describe_unstable_weights(risk_sets, censoring_weights)],
        build_diagnostics=partial(FineGrayDiagnostics, likelihood),
    )


def _describe_unstable_weights(
    risk_sets: SubdistributionRiskSets, censoring_weights: CensoringWeights
) -> list[str]:
    """Return a note if a competing event in `risk_sets` precedes most entries and has few at risk.

    Such a row represents a large part of the population, so its `censoring_weights` are large.
    """
    if censoring_weights.ranks.entry is None:
        return []
    row_indices = risk_sets.retained_row_indices
    stop_ranks = censoring_weights.ranks.stop[row_indices]
    at_risk_counts = censoring_weights.at_risk_counts[censoring_weights.stop_points[row_indices]]
    is_unstable = (at_risk_counts < MIN_STABLE_RISK_SET_SIZE) & (
        stop_ranks < np.median(censoring_weights.ranks.entry)
    )
    if not is_unstable.any():
        return []
    last_time = censoring_weights.ranks.times[stop_ranks[is_unstable].max()]
    return [
        f"A competing event at {last_time:g} had fewer than {MIN_STABLE_RISK_SET_SIZE} rows at "
        "risk, so the weights are unstable. Compare a fit of the follow-up after that time"
    ]


def _tabulate_contributions(
    dataset: SurvivalDataset, likelihood: PseudoLikelihood, coefficients: np.ndarray
) -> pd.DataFrame:
    """Tabulate the log numerator and denominator in `likelihood` of each row of `dataset`.

    `coefficients` refer to the whitened design matrix. Both columns are 0 without an event.
    """
    risk_totals = likelihood.compute_risk_totals(coefficients)
    log_denominators = np.log(risk_totals.set_risks) + risk_totals.log_shift
    return dataset.tabulate_records().assign(
        weight=dataset.row_weights,
        log_numerator=(risk_totals.log_risks + risk_totals.log_shift) * dataset.has_event,
        log_denominator=likelihood.risk_sets.select_at_event(log_denominators),
    )
