"""Prediction for members of fitted clusters, with intervals for their cluster-specific curves."""

import math
from collections.abc import Callable

import numpy as np

from atrisk.core.prediction import CurveEstimates
from atrisk.models.parametric.curves import SurvivalCurves
from atrisk.models.parametric.posterior_curves import PosteriorCurves
from atrisk.prediction.effect_posteriors import EffectPosteriors


def estimate_posterior_curves(
    evaluate_request: Callable[[SurvivalCurves], tuple[np.ndarray, np.ndarray]],
    curves: PosteriorCurves,
    loadings: np.ndarray,
    critical_value: float,
) -> CurveEstimates:
    """Return a quantity of `curves`, with an interval for its value at the cluster's own effect.

    The distances from the posterior median to the posterior quantiles are combined in quadrature
    with the sampling error of the parameters, which keeps the posterior's skewness.

    Args:
        evaluate_request: Returns the log of the quantity for some curves, and its gradient.
        curves: The curves, averaged over the posterior of each row's random effect.
        loadings: The sampling errors of the arguments of that gradient, with shape (rows,
            arguments, factors).
        critical_value: The normal quantile of the interval.
    """

    def evaluate_at_quantile(normal_score: float) -> tuple[np.ndarray, np.ndarray]:
        shifts = curves.posteriors.compute_quantiles(math.erfc(-normal_score / math.sqrt(2)) / 2)
        return evaluate_request(curves._replace(posteriors=EffectPosteriors.from_constants(shifts)))

    log_estimates, _ = evaluate_request(curves)
    medians, gradients = evaluate_at_quantile(0.0)
    sampling_errors = np.linalg.norm(gradients @ loadings, axis=-1)
    quantiles = [evaluate_at_quantile(sign * critical_value)[0] for sign in (-1, 1)]
    bounds = []
    for sign, extremum in ((-1, np.minimum), (1, np.maximum)):
        quantile = extremum(*quantiles)
        distances = np.hypot(quantile - medians, critical_value * sampling_errors)
        bound = np.where(np.isfinite(medians), medians + sign * distances, quantile)
        bounds.append(extremum(bound, log_estimates))
    lower_values, upper_values = (evaluate_at_quantile(score)[0] for score in (-1.0, 1.0))
    spreads = np.where(lower_values == upper_values, 0.0, (upper_values - lower_values) / 2)
    standard_errors = np.hypot(spreads, sampling_errors)
    return CurveEstimates(log_estimates, standard_errors[..., None], (bounds[0], bounds[1]))
