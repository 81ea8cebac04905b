"""Estimation of a Cox model with a shared gamma or lognormal frailty."""

import copy

import numpy as np

from atrisk.core.lazy import LazyValue
from atrisk.core.links import IDENTITY_LINK
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.models.cox.baseline_estimation import estimate_baseline
from atrisk.models.cox.diagnostics import CoxDiagnostics
from atrisk.models.cox.estimation import fit_cox, tabulate_contributions
from atrisk.models.cox.frailty.gamma import GammaObjective
from atrisk.models.cox.frailty.lognormal import LognormalObjective
from atrisk.models.cox.frailty.objective import FrailtyObjective
from atrisk.models.cox.frailty.penalised import LaplaceObjective
from atrisk.models.cox.frailty.summary import summarise_frailty
from atrisk.models.cox.frailty.variance_profile import VarianceProfile
from atrisk.models.cox.partial_likelihood import PartialLikelihood
from atrisk.models.cox.predictor import CoxPredictor
from atrisk.regression.result import Fit


def fit_cox_frailty(
    dataset: SurvivalDataset, ties: str, distribution: str, use_laplace: bool
) -> Fit:
    """Fit a Cox model with a shared frailty whose `distribution` is "gamma" or "lognormal".

    `ties` is "Efron" or "Breslow". With `use_laplace`, the fit maximises a penalised partial
    likelihood as R does, and the standard errors treat the frailty variance as known.
    """
    ((cluster_column, cluster_codes),) = dataset.cluster_codes_by_level.items()
    independent_fit = fit_cox(dataset, ties, robust=False)
    independent_training_state = independent_fit.get_training_state()
    design = independent_training_state.designs[MAIN_MATRIX_NAME]
    jacobian = independent_training_state.jacobian
    coefficient_count = len(jacobian)
    likelihood = PartialLikelihood(dataset, design.matrix[1:], ties)
    objective = _build_objective(likelihood, cluster_codes, distribution, use_laplace)
    independent_solution = independent_training_state.solution
    variance_profile = VarianceProfile(
        objective, independent_solution.x, independent_solution.covariance
    )
    sigma = variance_profile.estimate_sigma()
    objective_maximum = variance_profile.maximise_at(sigma)
    whitened_coefficients = objective_maximum.parameters[:coefficient_count]
    coefficients = jacobian @ whitened_coefficients
    loglik = objective.compute_loglik(objective_maximum)

    conditional_covariance_factor = objective_maximum.compute_covariance_factor(coefficient_count)
    sigma_loadings = variance_profile.compute_loadings(sigma, objective_maximum)
    covariance_factor = np.zeros((coefficient_count + 1, coefficient_count + 1))
    covariance_factor[:-1, :-1] = jacobian @ conditional_covariance_factor
    covariance_factor[:-1, -1] = 0 if use_laplace else jacobian @ sigma_loadings[:-1]
    covariance_factor[-1, -1] = 2 * sigma * sigma_loadings[-1]

    # The baseline hazard and the contributions treat the estimated log frailties as offsets.
    frailty_offset_likelihood = copy.copy(likelihood)
    row_log_frailties = objective_maximum.log_frailties[cluster_codes]
    offset = 0 if likelihood.offset is None else likelihood.offset
    frailty_offset_likelihood.offset = offset + row_log_frailties
    frailties = np.exp(objective_maximum.log_frailties)

    def compute_cluster_totals() -> tuple[np.ndarray, np.ndarray]:
        linear_predictor = frailty_offset_likelihood.compute_linear_predictor(whitened_coefficients)
        risk_set_sums = frailty_offset_likelihood.compute_risk_set_sums(linear_predictor)
        expected_events = frailty_offset_likelihood.compute_expected_events(risk_set_sums)
        return objective.event_counts, objective.sum_by_cluster(expected_events) / frailties

    dependence_summary = summarise_frailty(
        distribution=distribution,
        sigma=sigma,
        sigma_se=sigma_loadings[-1],
        loglik_gain=loglik - independent_fit.loglik,
        compute_sigma_interval=lambda: variance_profile.compute_interval(sigma),
        dataset=dataset,
        compute_cluster_totals=compute_cluster_totals,
    )
    parameters = Parameters(
        [*independent_fit.coef.index, f"theta[{cluster_column}]"],
        [*[ParameterRole.EFFECT] * coefficient_count, ParameterRole.DEPENDENCE],
        [IDENTITY_LINK] * (coefficient_count + 1),
        np.append(coefficients, dependence_summary.estimates["theta"]),
        covariance_factor,
        reports_conditional_errors=distribution == "gamma" and not use_laplace,
    )
    training_state = independent_training_state._replace(
        problem=None,
        solution=independent_training_state.solution._replace(value=loglik),
        compute_contributions=lambda: tabulate_contributions(
            dataset, frailty_offset_likelihood, whitened_coefficients
        ),
    )
    baseline = LazyValue(
        lambda: estimate_baseline(dataset, frailty_offset_likelihood, whitened_coefficients, design)
    )
    square_covariance_factor = np.linalg.qr(covariance_factor[:-1].T, mode="r").T
    predictor = CoxPredictor(
        ties,
        coefficients,
        square_covariance_factor,
        baseline,
        dependence_summary.get_frailty,
        [cluster_column],
    )
    notes = []
    if use_laplace:
        notes.append("Penalised fit: the coefficients' standard errors treat theta as known")
    if parameters.reports_conditional_errors:
        notes.append("se treats theta as known, as in R. Intervals and p-values do not")
    return Fit.from_training(
        predictor, parameters, training_state, False, dependence_summary, notes, CoxDiagnostics
    )


def _build_objective(
    likelihood: PartialLikelihood, cluster_codes: np.ndarray, distribution: str, use_laplace: bool
) -> FrailtyObjective:
    """Return the objective function of a Cox model with a "gamma" or "lognormal" frailty.

    `distribution` names the frailty, `likelihood` is the partial likelihood without it, and
    `cluster_codes` holds each row's cluster. `use_laplace` selects Laplace's approximation, and
    affects only a lognormal frailty.
    """
    if distribution == "gamma":
        return GammaObjective(likelihood, cluster_codes)
    if use_laplace:
        return LaplaceObjective(likelihood, cluster_codes)
    return LognormalObjective(likelihood, cluster_codes)
