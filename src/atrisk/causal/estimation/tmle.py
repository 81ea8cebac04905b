"""Targeted maximum likelihood (TMLE), and iterated g-computation, which omits the targeting."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from atrisk.causal.data.regimes import Regime
from atrisk.causal.estimation.outcome_regression import (
    RegressionStep,
    build_step_response,
    fit_outcome_step,
)
from atrisk.causal.estimation.point_estimate import PointEstimate
from atrisk.causal.estimation.sandwich import compute_regression_influence, is_sandwich_available
from atrisk.causal.estimation.weights import get_cumulative_weights
from atrisk.causal.learners.training import MIN_PROBABILITY
from atrisk.causal.nuisance.fits import ConstantPredictor, FittedModel, NuisanceFits
from atrisk.causal.numerics.arrays import Array, expit
from atrisk.causal.numerics.design_matrix import DesignMatrix
from atrisk.causal.numerics.families import LINEAR, LOGISTIC, Family
from atrisk.causal.numerics.glm import maximise_likelihood
from atrisk.errors import ConvergenceError


def estimate_tmle(fits: NuisanceFits, regime: Regime, horizon: int) -> PointEstimate:
    """Estimate the mean outcome, scaled from 0 to 1, under `regime` at step `horizon` by TMLE."""
    return run_iterated_regression(fits, [regime], horizon, np.ones((1, 1)))[0]


def estimate_gcomp(fits: NuisanceFits, regime: Regime, horizon: int) -> PointEstimate:
    """Estimate the mean outcome under `regime` at step `horizon` by iterated g-computation.

    The outcome is scaled from 0 to 1.
    """
    return run_iterated_regression(fits, [regime], horizon, None)[0]


def run_iterated_regression(
    fits: NuisanceFits, regimes: Sequence[Regime], horizon: int, targeting_terms: Array | None
) -> list[PointEstimate]:
    """Return the mean outcome under each of `regimes` at visit `horizon`, by iterated regression.

    `targeting_terms` holds the covariates of TMLE's fluctuation model, with a row for each regime.
    If it is None, there is no targeting, which gives g-computation.
    """
    steps_by_regime: list[list[RegressionStep]] = [[] for _ in regimes]
    targeting_cache_key = None if targeting_terms is None else (targeting_terms.tobytes(), *regimes)
    for step_index in range(horizon, -1, -1):
        for regime, regression_steps in zip(regimes, steps_by_regime, strict=True):
            y = build_step_response(
                fits.study,
                step_index,
                regression_steps[0].predictions if regression_steps else None,
            )
            family, fit, regime_design = fit_outcome_step(
                fits,
                regime,
                step_index,
                y,
                response_key=(regime, horizon, targeting_cache_key) if regression_steps else None,
                warm_start=regression_steps[0].fit if regression_steps else None,
            )
            regression_step = RegressionStep(
                fit, regime_design, y, _predict_logit(family, fit, regime_design)
            )
            regression_steps.insert(0, regression_step)
            if targeting_terms is None:
                continue
            regression_step.weights = get_cumulative_weights(fits, regime)[step_index]
            observed_logits = regression_step.logits
            if regime.is_modified_policy:  # otherwise a follower's treatment is the regime's
                regression_step.observed_design = fits.plan.get_outcome_regression(
                    step_index
                ).observed_design
                observed_logits = _predict_logit(family, fit, regression_step.observed_design)
            regression_step.follower_logits = observed_logits[
                regression_step.weights.follower_indices
            ]
        if targeting_terms is not None:
            _apply_targeting(
                fits, [regression_steps[0] for regression_steps in steps_by_regime], targeting_terms
            )
    return [
        _average_predictions(fits, regime, regression_steps)
        for regime, regression_steps in zip(regimes, steps_by_regime, strict=True)
    ]


def _predict_logit(family: Family, fit: FittedModel, design: DesignMatrix) -> Array:
    """Return the logit of the mean that `fit` predicts for each row of `design`.

    If `family` is linear, the mean is first clipped to lie strictly between 0 and 1.
    """
    if family is LINEAR:
        return logit(np.clip(fit.predict_mean(design), MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    return fit.predict_logit(design)


def _apply_targeting(
    fits: NuisanceFits, steps: list[RegressionStep], targeting_terms: Array
) -> None:
    """Apply TMLE's fluctuation to the logits of `steps`, one for each regime, in place.

    Afterwards the followers' weighted residuals are orthogonal to the columns of `targeting_terms`.
    """
    fluctuation_data = []
    for step, regime_terms in zip(steps, targeting_terms, strict=True):
        if step.weights and not isinstance(step.fit, ConstantPredictor):
            follower_indices = step.weights.follower_indices
            x = np.full((len(follower_indices), len(regime_terms)), regime_terms)
            weights = fits.weights[follower_indices] * step.weights.bounded_weights
            fluctuation_data.append(
                (x, step.response[follower_indices], weights, step.follower_logits)
            )
    if not fluctuation_data:
        return
    x, y, weights, offset = (
        fluctuation_data[0]
        if len(fluctuation_data) == 1
        else map(np.concatenate, zip(*fluctuation_data, strict=True))
    )
    if targeting_terms.size == 1:
        logit_shifts = np.array([_solve_logit_shift(y, weights, offset)])
    elif solution := maximise_likelihood(
        LOGISTIC, x, y, weights, np.zeros(x.shape[1]), offset=offset, tolerance=fits.tolerance
    ):
        logit_shifts = targeting_terms @ solution.coefficients
    else:
        raise ConvergenceError("The targeting step did not converge. Simplify the outcome model.")
    for step, logit_shift in zip(steps, logit_shifts, strict=True):
        step.logits += logit_shift
        step.follower_logits += logit_shift


def _solve_logit_shift(y: Array, weights: Array, offset: Array) -> float:
    """Return the constant c for which `expit(offset + c)` has the same weighted mean as `y`.

    Newton's method is safeguarded by bisection, so it converges however extreme the logits are.
    """
    weighted_successes = float(weights @ y)
    weighted_failures = float(weights @ (1 - y))
    if weighted_successes <= 0 or weighted_failures <= 0:
        return (
            0.0
            if weighted_successes == weighted_failures
            else math.copysign(math.inf, weighted_successes - weighted_failures)
        )
    target_logit = math.log(weighted_successes) - math.log(weighted_failures)
    lower_bound = target_logit - offset.max()
    upper_bound = target_logit - offset.min()
    logit_shift = min(max(0.0, lower_bound), upper_bound)
    for _ in range(200):
        mean = expit(offset + logit_shift)
        weighted_mean = weights * mean
        weighted_residual_sum = weighted_successes - weighted_mean.sum()
        if weighted_residual_sum > 0:
            lower_bound = logit_shift
        else:
            upper_bound = logit_shift
        newton_step = weighted_residual_sum / max(float(weighted_mean @ (1 - mean)), 1e-200)
        if abs(newton_step) < 1e-7:
            return float(logit_shift + newton_step)
        logit_shift = (
            logit_shift + newton_step
            if lower_bound < logit_shift + newton_step < upper_bound
            else (lower_bound + upper_bound) / 2
        )
        if upper_bound - lower_bound < 1e-12:
            break
    return float(logit_shift)


def _average_predictions(
    fits: NuisanceFits, regime: Regime, steps: list[RegressionStep]
) -> PointEstimate:
    """Return the mean outcome under `regime`, with its influence curves.

    It is the weighted mean prediction of the earliest of the iterated regressions `steps`.
    """
    weights = fits.weights
    predictions = steps[0].predictions
    mean_outcome = float(weights @ predictions / weights.sum())

    def compute_efficient_influence() -> Array:
        influence = predictions - mean_outcome
        for step in steps:
            if step.weights:
                weighted_residuals = (
                    step.weights.bounded_weights * step.compute_follower_residuals()
                )
                influence[step.weights.follower_indices] += weighted_residuals
        return weights * influence

    def compute_sandwich_influence() -> Array:
        return weights * (predictions - mean_outcome) + compute_regression_influence(
            fits, regime, steps
        )

    is_targeted = steps[0].weights is not None
    has_sandwich = is_sandwich_available(fits, uses_outcomes=True, uses_weights=is_targeted)
    sandwich_function = compute_sandwich_influence if has_sandwich else None
    return PointEstimate(
        mean_outcome,
        compute_efficient_influence if is_targeted else sandwich_function,
        sandwich_function,
    )
