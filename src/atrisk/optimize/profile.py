"""Searches for the endpoints of profile likelihood confidence intervals."""

from collections.abc import Callable, Iterable

import numpy as np

from atrisk.optimize.newton import Derivatives, OptimizeResult

_MAX_ITERATIONS = 100
_MAX_SEARCH_DISTANCE = 1e3  # for parameters on a scale of about 1


def find_profile_crossing(
    compute_loglik_above_threshold: Callable[[float], float],
    value_in_interval: float,
    trial_parameter_values: Iterable[float],
    tolerance: float,
) -> float | None:
    """Return the parameter value at which a profile log-likelihood falls below a threshold.

    Args:
        compute_loglik_above_threshold: Returns the profile log-likelihood minus the threshold.
        value_in_interval: A value inside the confidence interval, such as the estimate.
        trial_parameter_values: Values in order of increasing distance from `value_in_interval`.
            They are consumed only up to the first that is outside the interval.
        tolerance: The absolute tolerance of the returned parameter value.

    Returns:
        The root between the first trial value outside the interval and the value before it, or
        None if all trial values are inside the interval.
    """
    from scipy.optimize import brentq

    for trial_value in trial_parameter_values:
        if compute_loglik_above_threshold(trial_value) < 0:
            return float(
                brentq(
                    compute_loglik_above_threshold, value_in_interval, trial_value, xtol=tolerance
                )
            )
        value_in_interval = trial_value
    return None


def find_coordinate_bound(
    *,
    objective: Callable[[np.ndarray], Derivatives],
    maximise: Callable[[np.ndarray, np.ndarray], OptimizeResult],
    lower: np.ndarray,
    estimate: np.ndarray,
    max_loglik: float,
    index: int,
    covariances: np.ndarray,
    sign: float,
    critical_value: float,
    max_distance: float,
) -> np.ndarray | None:
    """Find an endpoint of the profile interval of parameter `index`, by safeguarded Newton steps.

    Args:
        objective: Returns the log-likelihood and its derivatives.
        maximise: Maximises `objective`, given initial values and a mask of fixed parameters.
        lower: The lower bound of each parameter.
        estimate: The parameters at the maximum.
        max_loglik: The log-likelihood at `estimate`.
        index: The parameter to profile.
        covariances: The covariance of each parameter with that one.
        sign: 1 for the upper endpoint, and -1 for the lower.
        critical_value: The standard normal quantile of the confidence level.
        max_distance: A distance from the estimate that is known to be outside the interval.

    Returns:
        All parameters at the point where the profile log-likelihood is `critical_value**2 / 2`
        below `max_loglik`, or None if the interval is unbounded on that side.
    """
    is_profiled_parameter = np.arange(len(estimate)) == index
    variance = covariances[index]
    # At a bound the gradient is not zero, so the curvature gives no initial distance.
    wald_distance = critical_value * np.sqrt(variance) or 0.1
    distance = min(wald_distance, 0.9 * max_distance, 1 + abs(estimate[index]))
    profile_tangent = covariances / variance if variance else 1.0 * is_profiled_parameter
    x = estimate
    distance_inside_interval = 0.0
    distance_outside_interval = max_distance
    for _ in range(_MAX_ITERATIONS):
        step = estimate[index] + sign * distance - x[index]
        initial_parameters = np.maximum(x + profile_tangent * step, lower)
        if not objective(initial_parameters).is_finite():
            initial_parameters = x + is_profiled_parameter * (initial_parameters - x)
        constrained_solution = maximise(initial_parameters, is_profiled_parameter)
        x = constrained_solution.x
        loglik_below_threshold = (
            max_loglik - constrained_solution.value - critical_value * critical_value / 2
        )
        has_converged = abs(loglik_below_threshold) < 1e-6 + 1e-13 * abs(max_loglik)
        if has_converged or distance_outside_interval - distance_inside_interval < 1e-12:
            break
        if loglik_below_threshold < 0:
            if distance > _MAX_SEARCH_DISTANCE:
                return None
            distance_inside_interval = distance
        else:
            distance_outside_interval = distance
        newton_distance = distance + loglik_below_threshold / min(
            sign * constrained_solution.gradient[index], -1e-12
        )
        if (
            distance_inside_interval
            < newton_distance
            < min(distance_outside_interval, 3 * distance)
        ):
            distance = newton_distance
        else:
            distance = min((distance_inside_interval + distance_outside_interval) / 2, 3 * distance)
    return x
