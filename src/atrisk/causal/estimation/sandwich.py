"""The derivative of an estimate in each subject's weight, through every GLM that it depends on.

This is the infinitesimal jackknife, or the sandwich of the stacked estimating equations. Unlike the
efficient influence curve, it remains valid when a model is misspecified or weights are bounded.
Reverse-mode differentiation computes it with one more pass over each model. Each gradient here is
the number of subjects times the derivative of the estimate in an intermediate quantity.
"""

import numpy as np

from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.data.regimes import Regime
from atrisk.causal.estimation.density_ratios import fit_shift_classifier
from atrisk.causal.estimation.outcome_regression import RegressionStep
from atrisk.causal.estimation.weights import get_cumulative_weights
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.nuisance.pooling import PooledModel
from atrisk.causal.numerics.arrays import Array, expit
from atrisk.causal.numerics.glm import GLM


def is_sandwich_available(fits: NuisanceFits, *, uses_outcomes: bool, uses_weights: bool) -> bool:
    """Return whether all models in `fits` that an estimator uses are GLMs, as the sandwich needs.

    `uses_outcomes` includes the outcome models, and `uses_weights` those of treatment and
    censoring.
    """
    model_roles = ["outcome"] if uses_outcomes else []
    if uses_weights:
        model_roles += ["treatment", "censoring"]
    return not fits.options.uses_lmtp_algorithm and fits.plan.flexible_roles.isdisjoint(model_roles)


def compute_regression_influence(
    fits: NuisanceFits, regime: Regime, steps: list[RegressionStep]
) -> Array:
    """Return each subject's influence on an estimate through its fitted nuisance models.

    These are the iterated outcome regressions `steps` and, if they are targeted, the fluctuations
    and the treatment and censoring models.
    """
    influence = np.zeros(fits.study.subject_count)
    prediction_gradient = fits.weights
    log_weight_gradients = []
    for step in steps:
        link_derivative = step.predictions * (1 - step.predictions)
        logit_gradient = prediction_gradient[: len(link_derivative)] * link_derivative
        response_gradient = np.zeros(len(step.response))
        # Without a separate observed design, both sets of logits accumulate into one array.
        follower_logit_gradient = (
            logit_gradient if step.observed_design is None else np.zeros(len(link_derivative))
        )
        if step.weights is not None:
            follower_indices = step.weights.follower_indices
            residual_gradient = fits.weights[follower_indices] * step.weights.bounded_weights
            targeted_mean = expit(step.follower_logits)
            bernoulli_variance = targeted_mean * (1 - targeted_mean)
            targeting_information = residual_gradient @ bernoulli_variance
            residual_gradient *= (
                logit_gradient.sum() / targeting_information if targeting_information > 0 else 0
            )
            follower_logit_gradient[follower_indices] -= residual_gradient * bernoulli_variance
            response_gradient[follower_indices] = residual_gradient
            log_weight_gradients.append(residual_gradient * step.compute_follower_residuals())
            influence[follower_indices] += log_weight_gradients[-1]
        if isinstance(fit := step.fit, GLM):
            coefficient_gradient = step.regime_design.multiply_transposed(logit_gradient)
            if step.observed_design is not None:
                coefficient_gradient += step.observed_design.multiply_transposed(
                    follower_logit_gradient
                )
            regression_response_gradient = fit.weights * fit.compute_response_gradient(
                coefficient_gradient
            )
            influence[: len(step.response)] += regression_response_gradient * (
                step.response - fit.fitted_values
            )
            response_gradient += regression_response_gradient
        prediction_gradient = response_gradient
    return influence + compute_weight_influence(fits, regime, log_weight_gradients)


def compute_weight_influence(
    fits: NuisanceFits, regime: Regime, log_weight_gradients: list[Array]
) -> Array:
    """Return each subject's influence on an estimate through the treatment and censoring models.

    `log_weight_gradients` holds, for each visit, the gradient of the estimate with respect to the
    log weights of the subjects who follow `regime`.
    """
    study = fits.study
    influence = np.zeros(study.subject_count)
    log_ratio_gradient = np.zeros(study.subject_count)
    pooled_gradients: dict[PooledModel, Array] = {}

    def add_fit_influence(fit: GLM, coefficient_gradient: Array, subject_indices: Array) -> None:
        residual_gradient_products = (fit.y - fit.fitted_values) * fit.compute_response_gradient(
            coefficient_gradient
        )
        row_influence = fit.weights * residual_gradient_products.reshape(
            len(subject_indices), -1
        ).sum(axis=1)
        influence[:] += np.bincount(subject_indices, row_influence, study.subject_count)

    for step in reversed(range(len(log_weight_gradients))):
        follower_indices, unbounded_weights, bounded_weights = get_cumulative_weights(fits, regime)[
            step
        ]
        log_ratio_gradient[follower_indices] += log_weight_gradients[step] * (
            unbounded_weights == bounded_weights
        )
        at_risk_gradient = log_ratio_gradient[: study.at_risk_counts[step]]
        for role in ("treatment", "censoring"):
            if (factor := fits.catalog.find_factor(role, step)) is None:
                continue
            if role == "treatment" and step in fits.catalog.classifier_factors:
                classifier = fit_shift_classifier(fits, regime, step)
                if classifier and isinstance(classifier.fit, GLM):
                    model_gradient = classifier.observed_design.multiply_transposed(
                        at_risk_gradient
                    )
                    add_fit_influence(classifier.fit, model_gradient, classifier.subject_indices)
                continue
            logit_gradient = (_differentiate_log_ratio(fits, regime, factor) * at_risk_gradient).T
            if pooled_factor := fits.plan.selector.get_pooled_factor(factor):
                for stratum in pooled_factor.strata:
                    if (model := stratum.model) is not None:
                        stratum_design = model.fit.x[stratum.stacked_rows]
                        model_gradient = stratum_design.T @ logit_gradient[stratum.subject_indices]
                        pooled_gradients[model] = pooled_gradients.get(model, 0) + model_gradient
            elif isinstance(fit := fits.fit_factor(factor, regime), GLM):
                add_fit_influence(fit, fit.x.T @ logit_gradient, np.arange(len(fit.weights)))
    for model, model_gradient in pooled_gradients.items():
        add_fit_influence(fits.fit_pooled_model(model), model_gradient, model.subject_indices)
    return influence


def _differentiate_log_ratio(fits: NuisanceFits, regime: Regime, factor: Factor) -> Array:
    """Return the gradient of each subject's log weight in the linear predictors of one model.

    The weight is the density ratio of `regime`, and the model is that of the treatment or censoring
    `factor`. The result has the shape (linear predictors, subjects).
    """
    probabilities = fits.predict_probabilities(factor, regime)
    if factor.role == "treatment" and regime.rules[factor.step].is_modified_policy:
        # The numerator sums the probabilities of the levels that the rule maps to the observed one.
        preimage_mask = regime.preimage_masks[factor.step]
        probabilities = probabilities[: len(preimage_mask)] * preimage_mask
        probabilities /= np.maximum(probabilities.sum(axis=0), 1e-300)
    non_reference_levels = np.arange(1, len(probabilities))[:, None]
    return probabilities[1:] - (fits.study.get_observed_values(factor) == non_reference_levels)
