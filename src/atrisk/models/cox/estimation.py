"""Maximum partial likelihood estimation of a Cox model for independent rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.lazy import LazyValue
from atrisk.core.links import IDENTITY_LINK
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError, ModelError, format_items
from atrisk.inference.covariance import compute_covariance_factor, compute_sandwich_factor
from atrisk.inference.design_matrix import WhitenedDesignMatrix, describe_separation
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.inference.profiled_estimates import ProfiledEstimates
from atrisk.inference.training_state import TrainingState
from atrisk.models.cox.baseline_estimation import estimate_baseline, summarise_follow_up
from atrisk.models.cox.diagnostics import CoxDiagnostics
from atrisk.models.cox.exact_ties import ExactPartialLikelihood
from atrisk.models.cox.firth import FirthLikelihood
from atrisk.models.cox.partial_likelihood import PartialLikelihood
from atrisk.models.cox.predictor import EXACT_TIES, CoxPredictor
from atrisk.models.cox.sorted_likelihood import SortedPartialLikelihood
from atrisk.numerics.sparse_columns import (
    compute_sparse_moments,
    convert_to_sparse_matrix,
    has_sparse_columns,
)
from atrisk.optimize.newton import Derivatives, OptimizationError, OptimizeResult
from atrisk.optimize.problem import OptimizationProblem
from atrisk.prediction.eventless_groups import EventlessGroups
from atrisk.regression.result import Fit

_SUBSAMPLE_SIZE = 2**14  # for large data, most Newton steps use about this many rows
_MIN_INFORMATION = 1e-8  # of a whitened coefficient, for weights of 1
_EVENTLESS_LOG_HAZARD_RATIO = -30.0
_FIRTH_NOTES = (
    "Firth's correction: intervals and tests use the profile penalised likelihood",
    "The log-likelihood and AIC omit the penalty",
)


class _LikelihoodMaximum(NamedTuple):
    """The `solution` of `problem`, whose coordinates are the coefficients of `design`."""

    design: WhitenedDesignMatrix
    problem: OptimizationProblem
    solution: OptimizeResult
    get_likelihood: Callable[[], PartialLikelihood]  # unpenalised, with a dense design matrix


def fit_cox(
    dataset: SurvivalDataset,
    ties: str,
    robust: bool,
    weights_count_clusters: bool = False,
    *,
    firth: bool = False,
    eventless_groups: EventlessGroups | None = None,
) -> Fit:
    """Fit a Cox model to `dataset`, with sandwich standard errors if `robust`.

    `ties` is "Efron", "Breslow" or "exact". With `weights_count_clusters`, a frequency weight
    counts copies of a whole cluster, rather than of a row within it. With `firth`, the likelihood
    is penalised. With `eventless_groups`, their hazard is 0 to rounding error.
    """
    covariates = dataset.covariates.matrices[MAIN_MATRIX_NAME]
    term_names = list(covariates.columns)
    term_count = len(term_names)
    if has_sparse_columns(covariates) and ties != EXACT_TIES and not firth:
        maximum = _maximise_sparse_likelihood(dataset, ties, eventless_groups)
    else:
        maximum = _maximise_dense_likelihood(dataset, ties, eventless_groups, firth)
    design, problem, solution, get_likelihood = maximum
    unpenalised_loglik = solution.value
    if firth:  # the standard errors are those of the unpenalised information, as in R's coxphf
        unpenalised_loglik, _, hessian = get_likelihood()(solution.x)
        solution = solution._replace(covariance=np.linalg.inv(-hessian))

    jacobian = design.unwhitening_matrix[1:, 1:]
    whitened_covariance_factor = compute_covariance_factor(solution)
    jackknife_inputs = None
    if robust:
        units = SamplingUnits.from_dataset(dataset, weights_count_clusters)
        unit_scores = units.sum_by_unit(get_likelihood().compute_row_scores(solution.x))
        whitened_covariance_factor = compute_sandwich_factor(solution, unit_scores)
        jackknife_inputs = units, jacobian @ solution.covariance @ unit_scores
    coefficients = jacobian @ solution.x
    covariance_factor = jacobian @ whitened_covariance_factor

    baseline = LazyValue(
        lambda: estimate_baseline(dataset, get_likelihood(), solution.x, design, jackknife_inputs)
    )
    predictor = CoxPredictor(
        ties,
        coefficients,
        covariance_factor,
        baseline,
        get_follow_up=LazyValue(lambda: summarise_follow_up(dataset)),
    )
    training_state = TrainingState(
        dataset,
        {MAIN_MATRIX_NAME: design},
        problem,
        solution,
        jacobian,
        lambda: tabulate_contributions(dataset, get_likelihood(), solution.x),
    )
    parameter_roles = [ParameterRole.EFFECT] * term_count
    links = [IDENTITY_LINK] * term_count
    fit = Fit.from_training(
        predictor,
        Parameters(term_names, parameter_roles, links, coefficients, covariance_factor),
        training_state,
        robust,
        build_diagnostics=CoxDiagnostics,
    )
    if not firth:
        return fit
    return replace(
        fit,
        loglik=unpenalised_loglik,
        profiled_estimates=ProfiledEstimates(frozenset(range(term_count)), is_penalised=True),
        notes=[*fit.notes, *_FIRTH_NOTES],
    )


def _maximise_dense_likelihood(
    dataset: SurvivalDataset, ties: str, groups: EventlessGroups | None, firth: bool
) -> _LikelihoodMaximum:
    """Maximise the partial likelihood of `dataset`. The arguments are those of `fit_cox`."""
    design = WhitenedDesignMatrix.from_covariates(dataset.covariates.matrices[MAIN_MATRIX_NAME])
    likelihood: PartialLikelihood
    get_likelihood: LazyValue[PartialLikelihood]
    row_order = None
    if ties == EXACT_TIES:
        likelihood = ExactPartialLikelihood(dataset, design.matrix[1:])
        get_likelihood = LazyValue.from_value(likelihood)
    elif dataset.records.entry is None and dataset.covariates.stratum_indices is None and not firth:
        likelihood = SortedPartialLikelihood(dataset, design, ties)
        get_likelihood = likelihood.get_unsorted_likelihood
        row_order = likelihood.row_order
    else:
        likelihood = PartialLikelihood(dataset, design.matrix[1:], ties)
        get_likelihood = LazyValue.from_value(likelihood)
    problem, start = build_problem(likelihood, dataset, design, groups)
    solution = None
    subsample_stride = len(dataset) // _SUBSAMPLE_SIZE
    if firth:
        # The penalty is undefined for a term without information, so look for one first.
        eigenvalues, eigenvectors = np.linalg.eigh(-likelihood(start).hessian)
        if eigenvalues.min(initial=np.inf) < _MIN_INFORMATION * problem.objective_scale:
            error = OptimizationError(start, np.nan, eigenvectors[:, 0], is_flat=True)
            raise _build_convergence_error(error, design, dataset)
        problem = problem._replace(
            objective=FirthLikelihood(likelihood), has_approximate_hessian=True
        )
    elif ties == EXACT_TIES:  # Efron's estimates are close, and far cheaper
        with suppress(OptimizationError, ModelError):
            efron_likelihood = PartialLikelihood(dataset, likelihood.design_matrix, "Efron")
            start = problem._replace(objective=efron_likelihood).maximise(start).x
    elif subsample_stride > 3 and groups is None:
        subsample = slice(None, None, subsample_stride)
        subsample_rows = subsample if row_order is None else row_order[subsample]
        subsample_likelihood = PartialLikelihood(
            dataset, likelihood.design_matrix[:, subsample], ties, subsample_rows
        )
        with suppress(OptimizationError):
            solution = problem.maximise_with_subsample(
                subsample_likelihood, subsample_stride, start, likelihood.compute_gradient
            )
    solution = solution or maximise_problem(problem, start, dataset, design)
    return _LikelihoodMaximum(design, problem, solution, get_likelihood)


def _maximise_sparse_likelihood(
    dataset: SurvivalDataset, ties: str, groups: EventlessGroups | None
) -> _LikelihoodMaximum:
    """Maximise the partial likelihood of `dataset`, whose terms have sparse columns."""
    from atrisk.models.cox.sparse_likelihood import SparsePartialLikelihood  # imports SciPy

    covariates = dataset.covariates.matrices[MAIN_MATRIX_NAME]
    matrix, centres = convert_to_sparse_matrix(covariates)
    moments = compute_sparse_moments(matrix, centres)
    design = WhitenedDesignMatrix.from_covariates(covariates, moments)
    likelihood = SparsePartialLikelihood(dataset, matrix, design, ties)
    problem, start = build_problem(likelihood, dataset, design, groups)
    problem = problem._replace(first_order_objective=likelihood.compute_first_order)
    solution = maximise_problem(problem, likelihood.approach_maximum(start), dataset, design)
    return _LikelihoodMaximum(design, problem, solution, likelihood.get_dense_likelihood)


def build_problem(
    objective: Callable[[np.ndarray], Derivatives],
    dataset: SurvivalDataset,
    design: WhitenedDesignMatrix,
    groups: EventlessGroups | None,
) -> tuple[OptimizationProblem, np.ndarray]:
    """Return the problem of maximising `objective` over the coefficients of `design`, and a start.

    At the start no term has an effect, except that any `groups` have a negligible hazard.
    """
    term_count = len(design.means)
    problem = OptimizationProblem(
        objective,
        np.full(term_count, -np.inf),
        np.zeros(term_count, bool),
        dataset.data_summary.total_weight / len(dataset),
        allows_flat_directions=groups is not None,
    )
    if groups is None:
        return problem, np.zeros(term_count)
    coefficients = _EVENTLESS_LOG_HAZARD_RATIO * groups.indicator_coefficients[:, 1:].sum(0)
    return problem, np.linalg.solve(design.unwhitening_matrix[1:, 1:], coefficients)


def maximise_problem(
    problem: OptimizationProblem,
    start: np.ndarray,
    dataset: SurvivalDataset,
    design: WhitenedDesignMatrix,
) -> OptimizeResult:
    """Return the maximum of `problem` from `start`, or raise an error naming terms of `dataset`."""
    try:
        return problem.maximise(start)
    except OptimizationError as error:
        raise _build_convergence_error(error, design, dataset) from None


def tabulate_contributions(
    dataset: SurvivalDataset, likelihood: PartialLikelihood, coefficients: np.ndarray
) -> pd.DataFrame:
    """Tabulate each row's log numerator and log denominator in the partial `likelihood`.

    `coefficients` refer to the whitened design matrix. Both columns are 0 for a censored row.
    """
    linear_predictor = likelihood.compute_linear_predictor(coefficients)
    log_denominators = likelihood.select_at_stop(
        likelihood.compute_event_log_denominators(linear_predictor)
    )
    return dataset.tabulate_records().assign(
        weight=dataset.row_weights,
        log_numerator=linear_predictor * likelihood.is_event,
        log_denominator=log_denominators * likelihood.is_event,
    )


def _build_convergence_error(
    error: OptimizationError, design: WhitenedDesignMatrix, dataset: SurvivalDataset
) -> ConvergenceError:
    """Return a `ConvergenceError` that names the model terms behind the optimiser's `error`.

    `design` is the whitened design matrix of `dataset`.
    """
    if error.direction is None:
        return ConvergenceError("The partial likelihood overflows. Check for extreme offsets.")
    term_names = dataset.covariates.matrices[MAIN_MATRIX_NAME].columns
    term_changes = design.compute_term_changes(np.append(0, error.direction))[1:]
    non_converging_terms = [
        name
        for name, change in zip(term_names, term_changes, strict=True)
        if change >= 0.1 * term_changes.max()
    ]
    if not error.is_flat:
        return ConvergenceError(describe_separation(non_converging_terms))
    return ConvergenceError(
        f"The data do not identify the coefficient of {format_items(non_converging_terms)}, "
        "which is constant within every risk set. It may be a stratum variable, or depend only on "
        "time. Remove it from the formula."
    )
