"""Maximum partial likelihood estimation of a Cox model with time-varying effects."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from atrisk.core.lazy import LazyValue
from atrisk.core.links import IDENTITY_LINK
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError, format_items
from atrisk.inference.covariance import compute_covariance_factor, compute_sandwich_factor
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.inference.training_state import TrainingState
from atrisk.models.cox.time_varying.baseline import estimate_time_varying_baseline
from atrisk.models.cox.time_varying.diagnostics import TimeVaryingDiagnostics
from atrisk.models.cox.time_varying.likelihood import TimeVaryingLikelihood
from atrisk.models.cox.time_varying.predictor import TimeVaryingCoxPredictor
from atrisk.models.cox.time_varying.time_basis import TimeBasis
from atrisk.numerics.moments import Moments
from atrisk.optimize.newton import Derivatives, OptimizationError
from atrisk.optimize.problem import OptimizationProblem
from atrisk.regression.result import Fit
from atrisk.regression.time_varying import TimeForm


def fit_time_varying_cox(
    dataset: SurvivalDataset, forms_by_term: Mapping[str, TimeForm], ties: str, robust: bool
) -> Fit:
    """Fit a Cox model to `dataset`, in which the terms of `forms_by_term` vary with time.

    `ties` is "Efron" or "Breslow". With `robust`, the covariance is the sandwich estimate.
    """
    basis = TimeBasis.from_dataset(dataset, forms_by_term)
    designs = _build_designs(dataset, basis)
    likelihood = TimeVaryingLikelihood(dataset, basis, ties)
    coefficient_names = basis.coefficient_names
    whitening = _build_whitening(likelihood)
    jacobian = whitening.unwhitening_matrix[1:, 1:]

    def compute_derivatives(coordinates: np.ndarray) -> Derivatives:
        return likelihood(jacobian @ coordinates).change_basis(jacobian)

    lower_bounds = np.full(len(coefficient_names), -np.inf)
    mean_weight = float(dataset.row_weights.mean())
    problem = OptimizationProblem(
        compute_derivatives, lower_bounds, np.zeros(len(coefficient_names), bool), mean_weight
    )
    try:
        solution = problem.maximise(np.zeros(len(coefficient_names)))
    except OptimizationError as error:
        raise _build_convergence_error(error, whitening, coefficient_names) from None

    coefficients = jacobian @ solution.x
    covariance_factor = jacobian @ compute_covariance_factor(solution)
    jackknife = None
    if robust:
        units = SamplingUnits.from_dataset(dataset)
        risk_set_terms = likelihood.compute_terms(coefficients, likelihood.covariates)
        row_scores = likelihood.compute_row_scores(risk_set_terms, likelihood.covariates)
        unit_scores = units.sum_by_unit(jacobian.T @ row_scores)
        covariance_factor = jacobian @ compute_sandwich_factor(solution, unit_scores)
        jackknife = units, jacobian @ solution.covariance @ unit_scores

    baseline = LazyValue(
        partial(estimate_time_varying_baseline, dataset, likelihood, coefficients, jackknife)
    )
    compute_contributions = partial(_tabulate_contributions, dataset, likelihood, coefficients)
    roles = [ParameterRole.EFFECT] * len(coefficient_names)
    return Fit.from_training(
        TimeVaryingCoxPredictor(ties, coefficients, covariance_factor, baseline, basis=basis),
        Parameters(
            coefficient_names,
            roles,
            [IDENTITY_LINK] * len(coefficient_names),
            coefficients,
            covariance_factor,
        ),
        TrainingState(dataset, designs, problem, solution, jacobian, compute_contributions),
        robust,
        build_diagnostics=partial(TimeVaryingDiagnostics, likelihood=likelihood),
    )


def _build_designs(dataset: SurvivalDataset, basis: TimeBasis) -> dict[str, WhitenedDesignMatrix]:
    """Return the design matrix of `dataset`, and the columns of each function of time in `basis`.

    A model is nested in another whose matrices of the same names span its own.
    """
    matrix = dataset.covariates.matrices[MAIN_MATRIX_NAME]
    designs = {MAIN_MATRIX_NAME: WhitenedDesignMatrix.from_covariates(matrix)}
    for function_index, function in enumerate(basis.functions[1:], start=1):
        column_indices = basis.column_indices[basis.function_indices == function_index]
        columns = matrix.iloc[:, column_indices]
        designs[f"{function.label} {function.knots}"] = WhitenedDesignMatrix.from_covariates(
            columns
        )
    return designs


def _build_whitening(likelihood: TimeVaryingLikelihood) -> WhitenedDesignMatrix:
    """Return a transformation that decorrelates the covariates of `likelihood`, without rows.

    Their covariance is approximated by treating the columns as independent of the event times.
    """
    row_values, function_values, function_indices = likelihood.covariates
    event_proportions = likelihood.event_totals / likelihood.event_totals.sum()
    function_moments = (function_values.T * event_proportions) @ function_values
    column_covariance = row_values.T @ row_values / len(row_values)
    covariance = column_covariance * function_moments[np.ix_(function_indices, function_indices)]
    moments = Moments(len(row_values), np.zeros(len(covariance)), covariance)
    empty_frame = pd.DataFrame(row_values[:0], columns=likelihood.basis.coefficient_names)
    return WhitenedDesignMatrix.from_covariates(empty_frame, moments)


def _tabulate_contributions(
    dataset: SurvivalDataset, likelihood: TimeVaryingLikelihood, coefficients: np.ndarray
) -> pd.DataFrame:
    """Tabulate each row's log numerator and denominator in `likelihood`, at `coefficients`."""
    risk_set_terms = likelihood.compute_terms(coefficients, likelihood.covariates)
    mean_log_denominators = risk_set_terms.log_denominators / likelihood.event_totals
    log_numerators, log_denominators = np.zeros((2, len(dataset)))
    log_numerators[likelihood.event_rows] = risk_set_terms.event_linear_predictors
    log_denominators[likelihood.event_rows] = mean_log_denominators[likelihood.event_set_indices]
    return dataset.tabulate_records().assign(
        weight=dataset.row_weights, log_numerator=log_numerators, log_denominator=log_denominators
    )


def _build_convergence_error(
    error: OptimizationError, whitening: WhitenedDesignMatrix, coefficient_names: list[str]
) -> ConvergenceError:
    """Return an error that lists those of `coefficient_names` that diverged in `error`.

    `whitening` maps the optimiser's coordinates to the coefficients.
    """
    if error.direction is None:
        return ConvergenceError("The partial likelihood overflows. Check for extreme offsets.")
    changes = whitening.compute_term_changes(np.append(0, error.direction))[1:]
    divergent_names = [
        coefficient_names[index] for index in np.flatnonzero(changes >= 0.1 * changes.max())
    ]
    return ConvergenceError(
        f"There is no finite estimate for {format_items(divergent_names)}. In some period a group "
        "has no events, or the term is constant within every risk set. Use fewer cut times or a "
        "simpler form in time_varying=, merge levels, or remove the term."
    )
