"""Two-stage estimation of a copula with Cox margins.

The first stage fits the margins under independence. The second fits the copula given the margins.
"""

from dataclasses import replace
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from atrisk.core.links import IDENTITY_LINK
from atrisk.core.records import Records
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError
from atrisk.inference.covariance import compute_matrix_factor
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.models.clustered.copula import CopulaDependence
from atrisk.models.cox.diagnostics import CoxDiagnostics
from atrisk.models.cox.estimation import fit_cox
from atrisk.models.cox.partial_likelihood import PartialLikelihood, RiskSetSums
from atrisk.models.cox.predictor import CoxPredictor
from atrisk.models.parametric.batches import BatchParameters, ClusterLikelihood, PaddedRecords
from atrisk.models.parametric.dependence import FitState
from atrisk.models.parametric.families import Exponential
from atrisk.models.parametric.likelihood import InMemoryLikelihood
from atrisk.nonparametric.hazard_influence import compute_baseline_hazard_influence
from atrisk.optimize.newton import OptimizationError, OptimizeResult
from atrisk.optimize.problem import OptimizationProblem
from atrisk.regression.result import Fit

_TWO_STAGE_SUMMARY_NOTE = (
    "Fitted in two stages. The likelihood is the margins' partial one times the copula's"
)


def fit_two_stage(dataset: SurvivalDataset, ties: str, dependence: CopulaDependence) -> Fit:
    """Fit a marginal Cox model to `dataset`, and then the copula specified by `dependence`.

    `ties` is "Efron" or "Breslow". The sandwich standard errors account for both stages.
    """
    marginal_fit = fit_cox(dataset, ties, robust=True, weights_count_clusters=True)
    marginal_training_state = marginal_fit.get_training_state()
    marginal_solution = marginal_training_state.solution
    design_matrix = marginal_training_state.designs[MAIN_MATRIX_NAME].matrix[1:]
    partial_likelihood = PartialLikelihood(dataset, design_matrix, ties)
    linear_predictor = partial_likelihood.compute_linear_predictor(marginal_solution.x)
    risk_set_sums = partial_likelihood.compute_risk_set_sums(linear_predictor)
    expected_events = partial_likelihood.compute_expected_events(risk_set_sums)

    copula_likelihood = _build_copula_likelihood(
        dataset, dependence, expected_events / dataset.row_weights, partial_likelihood.is_event
    )
    problem, solution = _maximise_copula_likelihood(dataset, dependence, copula_likelihood)
    copula_parameters = solution.x[1:]

    marginal_scores = partial_likelihood.compute_row_scores(marginal_solution.x)
    coefficient_influence = marginal_solution.covariance @ marginal_scores
    copula_scores = _compute_adjusted_scores(
        dataset,
        partial_likelihood,
        risk_set_sums,
        coefficient_influence,
        copula_likelihood,
        solution.x,
    )
    copula_influence = solution.covariance[1:, 1:] @ copula_scores
    units = SamplingUnits.from_dataset(dataset, weights_count_clusters=True)
    influence = units.sum_by_unit(np.vstack([coefficient_influence, copula_influence]))
    joint_covariance_factor = compute_matrix_factor(influence @ influence.T)
    coefficient_count = len(marginal_solution.x)
    coefficient_covariance_factor = (
        marginal_training_state.jacobian @ joint_covariance_factor[:coefficient_count]
    )
    copula_covariance_factor = joint_covariance_factor[coefficient_count:]

    loglik_gain_over_independence = solution.value + expected_events.sum()
    fit_state = FitState(
        copula_likelihood, problem, solution, solution.x, loglik_gain_over_independence
    )
    dependence_summary = dependence.build_summary(fit_state, copula_covariance_factor)
    copula_estimates, copula_jacobian = dependence.to_reported_parameters(copula_parameters)
    parameter_roles = [ParameterRole.EFFECT] * coefficient_count
    parameter_roles += [ParameterRole.DEPENDENCE] * len(copula_estimates)
    parameters = Parameters(
        [*marginal_fit.coef.index, *dependence.parameter_names],
        parameter_roles,
        [IDENTITY_LINK] * len(parameter_roles),
        np.append(marginal_fit.coef, copula_estimates),
        np.vstack([coefficient_covariance_factor, copula_jacobian @ copula_covariance_factor]),
    )
    loglik = marginal_solution.value + loglik_gain_over_independence
    training_state = marginal_training_state._replace(
        problem=None, solution=marginal_solution._replace(value=loglik)
    )
    marginal_predictor = cast(CoxPredictor, marginal_fit.predictor)
    predictor = CoxPredictor(
        ties,
        marginal_predictor.coefficients,
        coefficient_covariance_factor,
        marginal_predictor.get_baseline,
        cluster_columns=dependence.levels,
        copula=(dependence.build_sampler(), copula_parameters),
    )
    return Fit.from_training(
        predictor,
        parameters,
        training_state,
        True,
        dependence_summary,
        [_TWO_STAGE_SUMMARY_NOTE],
        CoxDiagnostics,
    )


def _build_copula_likelihood(
    dataset: SurvivalDataset, dependence: CopulaDependence, cumhaz: np.ndarray, is_event: np.ndarray
) -> InMemoryLikelihood:
    """Return the likelihood of the copula `dependence` for the clusters of `dataset`.

    Each row's time is replaced by its fitted `cumhaz`, which has an exponential distribution of
    rate 1 and is censored unless `is_event`. The parameters are the log of that rate, followed by
    those of the copula.
    """
    records = Records(cumhaz, np.where(is_event, cumhaz, np.inf))
    covariates = dataset.covariates._replace(offset=None)
    transformed_dataset = replace(dataset, records=records, covariates=covariates)
    intercept_design = WhitenedDesignMatrix.from_covariates(pd.DataFrame(index=range(len(dataset))))
    return dependence.build_likelihood(Exponential("ph"), [intercept_design], transformed_dataset)


def _maximise_copula_likelihood(
    dataset: SurvivalDataset, dependence: CopulaDependence, likelihood: InMemoryLikelihood
) -> tuple[OptimizationProblem, OptimizeResult]:
    """Maximise `likelihood` over the parameters of the copula `dependence`.

    The first parameter, the log rate of the exponential margins, is fixed at 0. Return the
    optimisation problem and its solution.
    """
    initial_values = np.append(0.0, dependence.build_initial_coordinates())
    is_fixed = np.arange(len(initial_values)) == 0
    lower_bounds = np.append(-np.inf, dependence.lower_bounds)
    problem = OptimizationProblem(likelihood, lower_bounds, is_fixed, dataset.row_weights.mean())
    try:
        return problem, problem.maximise(initial_values)
    except OptimizationError:
        raise ConvergenceError(
            f"The data do not determine the copula. {dependence.convergence_hint}"
        ) from None


def _compute_adjusted_scores(
    dataset: SurvivalDataset,
    partial_likelihood: PartialLikelihood,
    risk_set_sums: RiskSetSums,
    coefficient_influence: np.ndarray,
    copula_likelihood: InMemoryLikelihood,
    parameters: np.ndarray,
) -> np.ndarray:
    """Return each row's influence on the copula's score, of shape (copula parameters, rows).

    It includes the row's influence through the Cox coefficients (`coefficient_influence`) and the
    baseline hazard (from `partial_likelihood` and `risk_set_sums`). The score is that of
    `copula_likelihood` at `parameters`.
    """
    score_derivatives = np.zeros((len(parameters) - 1, len(dataset)))
    batch_results = copula_likelihood.map_batches(_differentiate_copula_score, parameters)
    for (_, batch_indices, first_row_indices), (_, derivatives) in batch_results:
        row_indices = batch_indices[0]
        is_data_row = row_indices >= 0
        weighted_derivatives = derivatives * dataset.row_weights[first_row_indices]
        score_derivatives[:, row_indices[is_data_row]] = weighted_derivatives[:, is_data_row]

    expected_events = partial_likelihood.compute_expected_events(risk_set_sums)
    baseline_derivatives = (
        score_derivatives
        * risk_set_sums.row_risks
        / np.where(expected_events > 0, expected_events, np.inf)
    )
    row_influence, increment_derivatives = compute_baseline_hazard_influence(
        partial_likelihood.risk_sets,
        partial_likelihood.is_event,
        dataset.row_weights,
        risk_set_sums.row_risks,
        baseline_derivatives,
    )
    design_matrix = partial_likelihood.design_matrix
    hazard_gradients = partial_likelihood.compute_hazard_gradients(risk_set_sums, design_matrix)
    coefficient_derivatives = (
        score_derivatives @ design_matrix.T
        - increment_derivatives @ hazard_gradients.increment_gradients.T
    )
    row_influence += coefficient_derivatives @ coefficient_influence
    contributions = copula_likelihood.compute_contributions(parameters)
    row_influence[:, contributions.first_row_indices] += contributions.scores[1:]
    return row_influence


def _differentiate_copula_score(
    cluster_likelihood: ClusterLikelihood, parameters: BatchParameters, records: PaddedRecords
) -> tuple[float, jax.Array]:
    """Return 0.0, and the derivative of the copula's score in each row's log cumulative hazard.

    The score is that of `cluster_likelihood` at `parameters`, for the observed times `records`. The
    0.0 tells `map_batches` that the result needs no numerical refinement.
    """

    def compute_loglik(log_hazards: jax.Array, copula_parameters: jax.Array) -> jax.Array:
        substituted_parameters = parameters._replace(
            predictors=[log_hazards], dependence=list(copula_parameters)
        )
        return cluster_likelihood.log_probability(
            substituted_parameters, records.observed, False
        ).sum()

    mixed_second_derivatives = jax.jacfwd(jax.grad(compute_loglik), 1)(
        parameters.predictors[0], jnp.stack(list(parameters.dependence))
    )
    return 0.0, jnp.moveaxis(mixed_second_derivatives, -1, 0)
