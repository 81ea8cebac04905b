"""Maximum likelihood estimation of a Cox model from left- and interval-censored times."""

from functools import partial
from typing import ClassVar

import numpy as np

from atrisk.core.lazy import LazyValue
from atrisk.core.links import IDENTITY_LINK
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.inference.covariance import compute_covariance_factor, compute_sandwich_factor
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.inference.training_state import TrainingState
from atrisk.models.cox.estimation import build_problem, maximise_problem
from atrisk.models.cox.interval.baseline_estimation import estimate_step_baseline
from atrisk.models.cox.interval.diagnostics import IntervalCoxDiagnostics, IntervalRowDiagnostics
from atrisk.models.cox.interval.predictor import IntervalCoxPredictor
from atrisk.models.cox.interval.profile_likelihood import ProfileLikelihood
from atrisk.prediction.eventless_groups import EventlessGroups
from atrisk.regression.infinite_estimates import fit_allowing_infinite_estimates
from atrisk.regression.result import Fit
from atrisk.regression.spec import ModelSpec

MAX_STRATA = 100
# Each stratum adds baseline parameters, which bias the coefficients away from 0 if it is small.
MIN_MEAN_STRATUM_SIZE = 30


class IntervalCoxSpec(ModelSpec):
    """A Cox model for independent rows, of which some are left- or interval-censored."""

    allows_events_at_zero: ClassVar[bool] = True

    def fit(self, dataset: SurvivalDataset, robust: bool) -> Fit:
        _validate_strata(dataset)
        return fit_allowing_infinite_estimates(dataset, partial(_fit_model, dataset, robust))


def _fit_model(dataset: SurvivalDataset, robust: bool, groups: EventlessGroups | None) -> Fit:
    """Return the interval-censored Cox fit to `dataset`, with sandwich errors if `robust`.

    The hazard of any eventless `groups` is 0 to rounding error.
    """
    covariates = dataset.covariates.matrices[MAIN_MATRIX_NAME]
    term_names = list(covariates.columns)
    term_count = len(term_names)
    design = WhitenedDesignMatrix.from_covariates(covariates)
    likelihood = ProfileLikelihood(dataset, design.matrix[1:])
    problem, start = build_problem(likelihood, dataset, design, groups)
    solution = maximise_problem(problem, start, dataset, design)

    units = SamplingUnits.from_dataset(dataset) if robust else None
    if units is None:
        whitened_covariance_factor = compute_covariance_factor(solution)
    else:
        unit_scores = units.sum_by_unit(likelihood.compute_row_scores(solution.x))
        whitened_covariance_factor = compute_sandwich_factor(solution, unit_scores)
    jacobian = design.unwhitening_matrix[1:, 1:]
    coefficients = jacobian @ solution.x
    covariance_factor = jacobian @ whitened_covariance_factor

    get_steps = LazyValue(
        lambda: estimate_step_baseline(dataset, likelihood, solution, design, units)
    )
    training_state = TrainingState(
        dataset,
        {MAIN_MATRIX_NAME: design},
        problem,
        solution,
        jacobian,
        lambda: IntervalRowDiagnostics(dataset, likelihood, solution.x).tabulate_contributions(),
    )
    roles = [ParameterRole.EFFECT] * term_count
    links = [IDENTITY_LINK] * term_count
    return Fit.from_training(
        IntervalCoxPredictor.from_steps(coefficients, covariance_factor, get_steps),
        Parameters(term_names, roles, links, coefficients, covariance_factor),
        training_state,
        robust,
        build_diagnostics=partial(IntervalCoxDiagnostics, likelihood=likelihood),
    )


def _validate_strata(dataset: SurvivalDataset) -> None:
    """Raise `ModelError` if `dataset` has too many strata for a baseline hazard in each."""
    stratum_count = len(dataset.stratum_labels)
    subject_count = dataset.data_summary.sample_size
    max_stratum_count = int(np.clip(subject_count // MIN_MEAN_STRATUM_SIZE, 1, MAX_STRATA))
    if stratum_count > max_stratum_count:
        raise ModelError(
            f"With interval censoring, a Cox model takes up to {MAX_STRATA} strata of at least "
            f"{MIN_MEAN_STRATUM_SIZE} subjects on average, since small strata bias its "
            f"coefficients. There are {stratum_count:,} strata for {subject_count:,.0f} subjects. "
            'Merge strata, or use dist="spline" with + (1 | group).'
        )
