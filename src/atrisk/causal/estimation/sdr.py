"""The sequentially doubly robust (SDR) estimator."""

import numpy as np

from atrisk.causal.data.regimes import Regime
from atrisk.causal.estimation.outcome_regression import build_step_response, fit_outcome_step
from atrisk.causal.estimation.point_estimate import PointEstimate
from atrisk.causal.estimation.weights import get_step_density_ratios
from atrisk.causal.nuisance.fits import NuisanceFits


def estimate_sdr(fits: NuisanceFits, regime: Regime, horizon: int) -> PointEstimate:
    """Estimate the mean outcome, scaled from 0 to 1, under `regime` at step `horizon` by SDR.

    Each step regresses a pseudo-outcome that is unbiased if, at each later step, either the outcome
    model or the weight models are correct.
    """
    pseudo_outcomes = np.empty(0)
    for step in range(horizon, -1, -1):
        y = build_step_response(fits.study, step, pseudo_outcomes if step < horizon else None)
        response_cache_key = (regime, horizon, "sdr") if step < horizon else None
        _, fit, regime_design = fit_outcome_step(
            fits, regime, step, y, response_cache_key, is_sdr=True
        )
        adherent_indices, density_ratios = get_step_density_ratios(fits, regime)[step]
        pseudo_outcomes = fit.predict_mean(regime_design).copy()
        fitted_values = fit.predict_mean(fits.plan.get_outcome_regression(step).observed_design)
        pseudo_outcomes[adherent_indices] += density_ratios * (
            y[adherent_indices] - fitted_values[adherent_indices]
        )
    weights = fits.weights
    mean_outcome = float(weights @ pseudo_outcomes / weights.sum())
    return PointEstimate(mean_outcome, lambda: weights * (pseudo_outcomes - mean_outcome))
