"""Estimation of a Cox model with crossed or nested Gaussian random intercepts."""

import copy
from functools import partial
from typing import Any

import numpy as np

from atrisk.core.hypothesis_tests import HypothesisTest
from atrisk.core.lazy import LazyValue
from atrisk.core.links import IDENTITY_LINK
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.covariance import compute_matrix_factor
from atrisk.inference.dependence import build_dependence_table
from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.models.clustered.summary import RandomEffectSummary
from atrisk.models.cox.baseline_estimation import estimate_baseline
from atrisk.models.cox.diagnostics import CoxDiagnostics
from atrisk.models.cox.estimation import fit_cox, tabulate_contributions
from atrisk.models.cox.frailty.lognormal import LognormalObjective
from atrisk.models.cox.frailty.summary import build_frailty_distribution
from atrisk.models.cox.frailty.variance_profile import VarianceProfile
from atrisk.models.cox.mixed.intercepts import InterceptEstimator, read_random_factors
from atrisk.models.cox.mixed.likelihood import (
    IntegratedLikelihood,
    LaplaceLikelihood,
    QuadratureLikelihood,
)
from atrisk.models.cox.mixed.predictor import MixedCoxPredictor
from atrisk.models.cox.mixed.variance_search import (
    DIFFERENCE_STEP,
    compute_profile_interval,
    differentiate_loglik,
    maximise_loglik,
)
from atrisk.models.cox.partial_likelihood import PartialLikelihood
from atrisk.optimize.newton import OptimizeResult
from atrisk.regression.result import Fit

_INITIAL_SIGMA = 0.5
_BOUNDARY_LOGLIK_TOLERANCE = 1e-6  # a variance is 0 unless it gains more than this


def fit_mixed_cox(dataset: SurvivalDataset, ties: str, use_laplace: bool) -> Fit:
    """Fit a Cox model with a Gaussian random intercept for each cluster level of `dataset`.

    `ties` is "Efron" or "Breslow". With `use_laplace`, the fit is that of R's coxme, whose standard
    errors treat the variances as known.
    """
    factors = read_random_factors(dataset)
    independent_fit = fit_cox(dataset, ties, robust=False)
    independent_state = independent_fit.get_training_state()
    design = independent_state.designs[MAIN_MATRIX_NAME]
    jacobian = independent_state.jacobian
    coefficient_count = len(jacobian)
    partial_likelihood = PartialLikelihood(dataset, design.matrix[1:], ties)

    # The likelihoods take the factors in order of decreasing level count.
    factor_order = np.argsort([-factor.level_count for factor in factors], kind="stable")
    factor_ranks = factor_order.argsort()
    sorted_codes = [factors[index].codes for index in factor_order]
    likelihood_arguments = partial_likelihood, sorted_codes, independent_state.solution.x
    likelihood: IntegratedLikelihood[Any] = (
        LaplaceLikelihood(*likelihood_arguments)
        if use_laplace
        else QuadratureLikelihood(*likelihood_arguments)
    )
    sorted_sigmas = _estimate_sigmas(likelihood)
    loglik, maximum = likelihood.maximise_at(sorted_sigmas)
    if not use_laplace:
        for codes in sorted_codes[1:]:
            single_loglik = _maximise_single_factor(
                partial_likelihood, codes, independent_state.solution
            )
            loglik = max(loglik, single_loglik)
    whitened_coefficients = maximum.parameters[:coefficient_count]
    coefficients = jacobian @ whitened_coefficients

    sigmas = sorted_sigmas[factor_ranks]
    coefficient_loadings, sorted_sigma_loadings = _compute_sigma_loadings(likelihood, sorted_sigmas)
    sigma_loadings = sorted_sigma_loadings[factor_ranks]
    theta_loadings = 2 * sigmas[:, None] * sigma_loadings
    coefficient_factor = jacobian @ np.hstack(
        [
            maximum.compute_covariance_factor(coefficient_count),
            coefficient_loadings * (not use_laplace),
        ]
    )
    names = [factor.name for factor in factors]
    parameters = Parameters(
        [*independent_fit.coef.index, *(f"theta[{name}]" for name in names)],
        [ParameterRole.EFFECT] * coefficient_count + [ParameterRole.DEPENDENCE] * len(names),
        [IDENTITY_LINK] * (coefficient_count + len(names)),
        np.append(coefficients, sigmas**2),
        np.vstack([coefficient_factor, np.pad(theta_loadings, [(0, 0), (coefficient_count, 0)])]),
    )

    def compute_intervals() -> dict[str, Any]:
        sigma_bounds = [
            compute_profile_interval(
                lambda trial_sigmas: likelihood.maximise_at(trial_sigmas).loglik,
                sorted_sigmas,
                rank,
                float(np.linalg.norm(sorted_sigma_loadings[rank])),
            )
            for rank in factor_ranks
        ]
        theta_low, theta_high = np.square(sigma_bounds).T
        return {"theta_low": theta_low, "theta_high": theta_high}

    def estimate_intercepts() -> list[np.ndarray]:
        estimates = LaplaceLikelihood(*likelihood_arguments).estimate_intercepts(sorted_sigmas)
        factor_estimates = np.hsplit(np.array(estimates), np.cumsum(likelihood.level_counts)[:-1])
        return [factor_estimates[rank] for rank in factor_ranks]

    theta_se = np.linalg.norm(theta_loadings, axis=1)
    dependence_summary = RandomEffectSummary(
        title="normal effects",
        estimates=build_dependence_table(names, sigmas**2, theta_se, np.nan, np.nan, sigmas == 0),
        compute_intervals=compute_intervals,
        independence_test=HypothesisTest.from_chi_squared(
            "Against independence",
            2 * (loglik - independent_fit.loglik),
            len(names),
            is_on_boundary=True,
        ),
        is_null_on_boundary=True,
        theta_definition="the variance on the log hazard",
        random_effect_estimator=InterceptEstimator(dataset, factors, sigmas, estimate_intercepts),
        structures=frozenset({"lognormal"}),
        special_cases=frozenset({"lognormal"}),
    )

    # The baseline hazard and the contributions treat the estimated intercepts as offsets.
    offset_likelihood = copy.copy(partial_likelihood)
    offset = 0 if partial_likelihood.offset is None else partial_likelihood.offset
    offset_likelihood.offset = offset + likelihood.compute_row_effects(maximum)
    training_state = independent_state._replace(
        problem=None,
        solution=independent_state.solution._replace(value=loglik),
        compute_contributions=partial(
            tabulate_contributions, dataset, offset_likelihood, whitened_coefficients
        ),
    )
    predictor = MixedCoxPredictor(
        ties,
        coefficients,
        np.linalg.qr(coefficient_factor.T, mode="r").T,
        LazyValue(
            partial(estimate_baseline, dataset, offset_likelihood, whitened_coefficients, design)
        ),
        LazyValue(partial(build_frailty_distribution, "lognormal", float(sigmas @ sigmas))),
        list(dataset.cluster_codes_by_level),
        groupings=[factor.columns for factor in factors],
        variances=sigmas**2,
    )
    level_texts = [f"{factor.level_count:,} of {factor.name}" for factor in factors]
    notes = [f"Levels with a random intercept: {', '.join(level_texts)}"]
    if use_laplace:
        notes.append("Penalised fit: the coefficients' standard errors treat theta as known")
    return Fit.from_training(
        predictor, parameters, training_state, False, dependence_summary, notes, CoxDiagnostics
    )


def _estimate_sigmas(likelihood: IntegratedLikelihood[Any]) -> np.ndarray:
    """Return the standard deviations that maximise `likelihood`, exactly 0 at the boundary."""
    factor_count = len(likelihood.level_counts)
    sigmas, max_loglik = maximise_loglik(
        lambda trial_sigmas: likelihood.maximise_at(trial_sigmas).loglik,
        np.full(factor_count, _INITIAL_SIGMA),
        np.ones(factor_count, bool),
    )
    for index in np.flatnonzero(sigmas < _INITIAL_SIGMA):
        boundary_sigmas = sigmas * (np.arange(factor_count) != index)
        if likelihood.maximise_at(boundary_sigmas).loglik > max_loglik - _BOUNDARY_LOGLIK_TOLERANCE:
            sigmas = boundary_sigmas
    return sigmas


def _maximise_single_factor(
    likelihood: PartialLikelihood, cluster_codes: np.ndarray, independent_solution: OptimizeResult
) -> float:
    """Return the maximum log-likelihood with random intercepts for `cluster_codes` alone.

    It is computed by quadrature, and bounds that of a model with further factors from below.
    `independent_solution` maximises the partial `likelihood`.
    """
    profile = VarianceProfile(
        LognormalObjective(likelihood, cluster_codes),
        independent_solution.x,
        independent_solution.covariance,
    )
    return profile.compute_loglik(profile.estimate_sigma())


def _compute_sigma_loadings(
    likelihood: IntegratedLikelihood[Any], sigmas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the errors that estimating `sigmas` gives the whitened coefficients, and their own.

    Both multiply the same standard normal variables, one for each factor of `likelihood`. A
    standard deviation that is estimated as 0 is treated as known.
    """
    coefficients_by_sigmas = {}

    def compute_loglik(trial_sigmas: np.ndarray) -> float:
        loglik, evaluation = likelihood.maximise_at(trial_sigmas)
        coefficients = evaluation.parameters[: likelihood.covariate_count]
        coefficients_by_sigmas[tuple(trial_sigmas)] = coefficients
        return loglik

    is_free = sigmas > 0
    hessian = differentiate_loglik(compute_loglik, sigmas, compute_loglik(sigmas), is_free).hessian
    sigma_loadings = np.zeros((len(sigmas), len(sigmas)))
    sigma_loadings[np.ix_(is_free, is_free)] = compute_matrix_factor(np.linalg.pinv(-hessian))
    coefficient_changes = np.zeros((likelihood.covariate_count, len(sigmas)))
    for index in np.flatnonzero(is_free):
        step = DIFFERENCE_STEP * (np.arange(len(sigmas)) == index)
        coefficient_changes[:, index] = (
            coefficients_by_sigmas[tuple(sigmas + step)]
            - coefficients_by_sigmas[tuple(sigmas - step)]
        )
    return coefficient_changes / (2 * DIFFERENCE_STEP) @ sigma_loadings, sigma_loadings
