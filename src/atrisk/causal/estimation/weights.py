"""Inverse probability weights: a history's density under a regime over its observed density."""

from typing import NamedTuple

import numpy as np

from atrisk.causal.data.regimes import Regime
from atrisk.causal.estimation.density_ratios import compute_classifier_ratio
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.numerics.arrays import Array

MIN_WEIGHT_BOUND_MULTIPLIER = 20


class CumulativeWeights(NamedTuple):
    """A regime's followers after one visit, and their cumulative inverse probability weights.

    It holds the weights both before and after truncation.
    """

    follower_indices: Array
    unbounded_weights: Array
    bounded_weights: Array


def get_weight_bounds(fits: NuisanceFits, regime: Regime) -> list[float]:
    """Return the upper bound on the cumulative weights at each step with enough followers.

    The default is a multiple of the inverse marginal probability of following. The multiple grows
    with the number of followers, so that the bound leaves no bias in large samples.
    """
    options = fits.options
    step_count = regime.supported_step_count
    if options.g_bound is not None or options.uses_lmtp_algorithm:
        return [1 / max(options.g_bound or 0, 1e-100)] * step_count

    def compute_weight_bounds() -> list[float]:
        weights = fits.study.weights
        weight_bounds = []
        inverse_marginal_probability = 1.0
        for step, rows in enumerate(regime.follower_indices[:step_count]):
            eligible_rows = regime.find_eligible_indices(step)
            inverse_marginal_probability *= weights[eligible_rows].sum() / weights[rows].sum()
            weight_bound_multiplier = max(
                MIN_WEIGHT_BOUND_MULTIPLIER, np.sqrt(len(rows)) * np.log(len(rows)) / 5
            )
            weight_bounds.append(weight_bound_multiplier * inverse_marginal_probability)
        return weight_bounds

    return fits.plan.cache.get_or_compute(("bounds", regime), compute_weight_bounds)


def get_cumulative_weights(fits: NuisanceFits, regime: Regime) -> list[CumulativeWeights]:
    """Return, for each visit, the subjects who follow `regime` and their cumulative IPW weights.

    The list ends where too few subjects follow the regime.
    """

    def compute_weights() -> list[CumulativeWeights]:
        weights = []
        cumulative_ratios = np.ones(fits.study.subject_count)
        for step, weight_bound in enumerate(get_weight_bounds(fits, regime)):
            rows = regime.follower_indices[step]
            cumulative_ratios[rows] *= _compute_density_ratio(fits, regime, step, rows)
            unbounded_weights = cumulative_ratios[rows]
            weights.append(
                CumulativeWeights(
                    rows, unbounded_weights, np.minimum(unbounded_weights, weight_bound)
                )
            )
        return weights

    return fits.cache.get_or_compute(("weights", regime), compute_weights)


def get_step_density_ratios(fits: NuisanceFits, regime: Regime) -> list[tuple[Array, Array]]:
    """Return, per visit, the indices of subjects treated as in `regime` and their density ratios.

    A ratio is that step's density of treatment and censoring under `regime` over the observed one.

    The ratios are truncated so that every product of them is bounded. Subjects who left the regime
    earlier affect SDR only through its regressions, where a rare switch of treatment would add much
    variance. Their default bound is the cube root of the number of clusters.
    """
    study = fits.study
    has_default_bound = fits.options.g_bound is None and not fits.options.uses_lmtp_algorithm

    def compute_step_ratios() -> list[tuple[Array, Array]]:
        density_ratios_by_step = []
        cumulative_ratios = np.ones(study.subject_count)
        for step, follower_weight_bound in enumerate(get_weight_bounds(fits, regime)):
            uncensored_count = study.uncensored_counts[step]
            rows = np.flatnonzero(regime.agreement_masks[step][:uncensored_count])
            previous_cumulative_ratios = cumulative_ratios[rows]
            non_follower_weight_bound = (
                study.cluster_count ** (1 / 3) if has_default_bound else follower_weight_bound
            )
            weight_bounds = np.where(
                regime.adherence_masks[step][rows], follower_weight_bound, non_follower_weight_bound
            )
            truncated_density_ratios = np.minimum(
                _compute_density_ratio(fits, regime, step, rows),
                weight_bounds / previous_cumulative_ratios,
            )
            cumulative_ratios = np.ones(uncensored_count)
            cumulative_ratios[rows] = np.maximum(
                previous_cumulative_ratios * truncated_density_ratios, 1
            )
            density_ratios_by_step.append((rows, truncated_density_ratios))
        return density_ratios_by_step

    return fits.cache.get_or_compute(("ratios", regime), compute_step_ratios)


def _compute_density_ratio(fits: NuisanceFits, regime: Regime, step: int, rows: Array) -> Array:
    """Return the density of treatment and censoring under `regime` over the observed density.

    It is for visit index `step` alone. `rows` indexes uncensored subjects whose treatment there is
    possible under `regime`.
    """
    density_ratio = np.ones(len(rows))
    if step in fits.catalog.classifier_factors:
        density_ratio = compute_classifier_ratio(fits, regime, step)[rows]
        if fits.options.uses_lmtp_algorithm:
            return density_ratio  # the classifier accounts for censoring too
    elif treatment_factor := fits.catalog.find_factor("treatment", step):
        probabilities = fits.predict_probabilities(treatment_factor, regime)
        observed_levels = fits.study.get_observed_values(treatment_factor)[rows].astype(int)
        density_ratio = 1 / probabilities[observed_levels, rows]
        if regime.rules[step].is_modified_policy:
            density_ratio *= (probabilities[:, rows] * regime.preimage_masks[step][:, rows]).sum(
                axis=0
            )
    if censoring_factor := fits.catalog.find_factor("censoring", step):
        return density_ratio / fits.predict_probabilities(censoring_factor, regime)[1][rows]
    return density_ratio


def predict_assigned_probability(fits: NuisanceFits, regime: Regime, step: int) -> Array:
    """Return the fitted probability of the treatment that `regime` assigns at `step`.

    It has an entry for each subject at risk who followed the regime at every earlier step.
    """
    factor = fits.catalog.find_factor("treatment", step)
    assert factor is not None
    rows = regime.find_eligible_indices(step)
    assigned_levels = np.broadcast_to(
        regime.assigned_treatments[factor.name], factor.at_risk_count
    )[rows]
    return fits.predict_probabilities(factor, regime)[assigned_levels.astype(int), rows]
