"""Inverse probability weighting (IPW)."""

import numpy as np

from atrisk.causal.data.regimes import Regime
from atrisk.causal.estimation.point_estimate import PointEstimate
from atrisk.causal.estimation.sandwich import compute_weight_influence, is_sandwich_available
from atrisk.causal.estimation.weights import get_cumulative_weights
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.numerics.arrays import Array


def compute_weighted_outcomes(
    fits: NuisanceFits, regime: Regime, horizon: int
) -> tuple[Array, Array]:
    """Return two arrays: each subject's outcome by visit index `horizon`, and its IPW weight.

    The weight is 0 for a subject who was censored or deviated from `regime`.
    """
    study = fits.study
    outcomes = np.zeros(study.subject_count)
    weights = np.zeros(study.subject_count)
    for step, (follower_indices, _, bounded_weights) in enumerate(
        get_cumulative_weights(fits, regime)[: horizon + 1]
    ):
        outcomes[follower_indices] = study.outcomes[step][follower_indices]
        weights[: study.at_risk_counts[step]] = 0
        weights[follower_indices] = bounded_weights
    return outcomes, fits.weights * weights


def estimate_ipw(fits: NuisanceFits, regime: Regime, horizon: int) -> PointEstimate:
    """Estimate the mean outcome, scaled from 0 to 1, under `regime` at step `horizon` by IPW."""
    outcomes, weights = compute_weighted_outcomes(fits, regime, horizon)
    mean_outcome = float(weights @ outcomes / weights.sum()) if weights.any() else np.nan

    def compute_influence() -> Array:
        return weights * (outcomes - mean_outcome)

    def compute_sandwich_influence() -> Array:
        influence = compute_influence() / weights.mean()
        # A subject's weight enters the estimate only at the step where its follow-up ends.
        log_weight_gradients = [
            influence[follower_indices]
            * ((follower_indices >= fits.study.at_risk_counts[step + 1]) | (step == horizon))
            for step, follower_indices in enumerate(regime.follower_indices[: horizon + 1])
        ]
        return influence + compute_weight_influence(fits, regime, log_weight_gradients)

    has_sandwich = is_sandwich_available(fits, uses_outcomes=False, uses_weights=True)
    sandwich_function = compute_sandwich_influence if has_sandwich else None
    return PointEstimate(mean_outcome, compute_influence, sandwich_function)
