"""Quantiles, means and restricted mean survival times of smooth survival curves."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from atrisk.errors import ModelError
from atrisk.models.parametric.curves import SurvivalCurves
from atrisk.numerics.quadrature.tanh_sinh import generate_tanh_sinh_levels

_QUADRATURE_LEVELS = range(3, 11)
_MAX_LOG_DURATION = 690.0  # a longer duration is treated as infinite
_MAX_LOG_CUMHAZ = 7.0  # survival underflows to 0 at this value


def solve_log_times(
    curves: SurvivalCurves, curve_indices: np.ndarray, target_cumhaz: np.ndarray
) -> np.ndarray:
    """Return the log time at which each survival curve's cumulative hazard is `target_cumhaz`.

    `curve_indices` selects from `curves`, one for each target. The result is infinite if the
    cumulative hazard stays below the target, and NaN if the root finder fails.
    """
    from scipy.optimize.elementwise import bracket_root, find_root  # slow to import

    def compute_log_cumhaz_error(
        log_duration: np.ndarray, indices: np.ndarray, log_target_cumhaz: np.ndarray
    ) -> np.ndarray:
        log_duration, indices, log_target_cumhaz = np.broadcast_arrays(
            log_duration, indices.astype(int), log_target_cumhaz
        )
        duration = np.exp(np.clip(log_duration, -_MAX_LOG_DURATION, _MAX_LOG_DURATION))
        times = curves.start_times[indices] + duration
        log_cumhaz = curves.evaluate(indices.ravel(), times.ravel())[0].reshape(indices.shape)
        # NaN results from overflow, at times where the cumulative hazard is far above any target.
        log_cumhaz = np.where(np.isnan(log_cumhaz), np.inf, log_cumhaz)
        return np.arcsinh(np.clip(log_cumhaz - log_target_cumhaz, -1e300, 1e300))

    root_finder_arguments = curve_indices, np.log(target_cumhaz)
    zero_log_durations = np.zeros(len(curve_indices))
    bracket = bracket_root(
        compute_log_cumhaz_error,
        zero_log_durations - 2,
        zero_log_durations + 2,
        factor=3,
        args=root_finder_arguments,
        maxiter=6,
    ).bracket
    root = find_root(
        compute_log_cumhaz_error, bracket, args=root_finder_arguments, tolerances={"xatol": 1e-13}
    )
    is_target_unreachable = (
        compute_log_cumhaz_error(zero_log_durations + _MAX_LOG_DURATION, *root_finder_arguments) < 0
    )
    has_converged = root.success & (np.abs(root.f_x) < 1e-4)
    log_durations = np.where(has_converged, root.x, np.where(is_target_unreachable, np.inf, np.nan))
    log_start_times: np.ndarray = np.log(curves.start_times[curve_indices])
    return np.logaddexp(log_start_times, log_durations)


def compute_log_quantiles(
    curves: SurvivalCurves, curve_indices: np.ndarray, probabilities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return log event time quantiles, and their gradients in the parameters of `curves`.

    Element i is the `probabilities[i]` quantile of the survival curve `curve_indices[i]`. The
    gradient is NaN where the quantile is not finite.
    """
    log_times = solve_log_times(curves, curve_indices, -np.log1p(-probabilities))
    is_finite = np.isfinite(log_times)
    times = np.where(is_finite, np.exp(log_times), curves.start_times[curve_indices] + 1)
    log_cumhaz, gradients = curves.evaluate(curve_indices, times)
    log_hazard, _ = curves.evaluate(curve_indices, times, is_hazard=True)
    # By implicit differentiation, with d(log t) / d(log H) = H / (t h).
    log_time_derivatives = np.where(is_finite, np.exp(log_cumhaz - log_hazard - log_times), np.nan)
    return log_times, -gradients * log_time_derivatives[:, None]


def compute_log_restricted_means(
    curves: SurvivalCurves,
    curve_indices: np.ndarray,
    end_times: np.ndarray,
    breakpoints: Sequence[float],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log restricted mean survival time up to `end_times`, and its gradient.

    There is one result for each of `curve_indices`. The integral is split at `breakpoints`, the
    times at which the hazard is not smooth.
    """
    start_times = curves.start_times[curve_indices]
    integration_boundaries = [
        np.clip(time, start_times, end_times) for time in (0.0, *breakpoints, np.inf)
    ]
    integrals = np.zeros(())
    for lower, upper in pairwise(integration_boundaries):
        integrals = integrals + _integrate_survival(curves, curve_indices, lower, upper)
    restricted_means = integrals[:, 0]
    return np.log(restricted_means), integrals[:, 1:] / np.where(
        restricted_means > 0, restricted_means, 1.0
    )[:, None]


def compute_log_means(
    curves: SurvivalCurves, breakpoints: Sequence[float], log_medians: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log mean time from the start of each of `curves` to the event, and its gradient.

    An infinite mean has a NaN gradient. The integral is split at `breakpoints`, and at
    `log_medians`, which may be approximate and by default are computed.
    """
    curve_indices = np.arange(len(curves.start_times))
    if log_medians is None:
        log_medians = solve_log_times(curves, curve_indices, np.full(len(curve_indices), np.log(2)))

    def compute_log_tail_integrands(log_time: float) -> tuple[np.ndarray, np.ndarray]:
        """Return log(t S(t)) of each curve at t = exp(`log_time`), and an array of gradients."""
        times = np.full(len(curve_indices), np.exp(log_time))
        log_cumhaz, gradients = curves.evaluate(curve_indices, times)
        return log_time - np.exp(np.fmin(log_cumhaz, _MAX_LOG_CUMHAZ)), gradients

    last_log_integrands, tail_gradients = compute_log_tail_integrands(_MAX_LOG_DURATION)
    earlier_log_integrands, _ = compute_log_tail_integrands(_MAX_LOG_DURATION - 10)
    has_negligible_tail = last_log_integrands < log_medians - 25
    has_negligible_tail &= np.isfinite(log_medians)
    is_divergent = last_log_integrands > earlier_log_integrands - 1e-9
    if not (has_negligible_tail | is_divergent).all():
        raise ModelError(
            "The survival curve decreases so slowly that its mean cannot be computed accurately. "
            'Predict "median" or "rmst".'
        )
    log_means = np.full(len(curve_indices), np.inf)
    gradients = np.full_like(tail_gradients, np.nan)
    if len(indices := curve_indices[has_negligible_tail]):
        split_times = np.maximum(np.exp(log_medians[indices]), max(breakpoints, default=0.0))
        log_restricted_means, log_restricted_gradients = compute_log_restricted_means(
            curves, indices, split_times, breakpoints
        )
        restricted_means: np.ndarray = np.exp(log_restricted_means)[:, None]
        integrals = _integrate_survival(curves, indices, split_times, None)
        means: np.ndarray = restricted_means + integrals[:, :1]
        log_means[indices] = np.log(means[:, 0])
        gradients[indices] = (
            restricted_means * log_restricted_gradients + integrals[:, 1:]
        ) / means
    return log_means, gradients


def _map_nodes_to_times(
    nodes: np.ndarray, lower: np.ndarray, upper: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Map `nodes` in (0, 1) to times from `lower` to `upper`, or to infinity if that is None.

    Returns the times and their derivatives in the nodes, each with shape (intervals, nodes).
    """
    if upper is not None:
        widths: np.ndarray = (upper - lower)[:, None]
        return lower[:, None] + widths * nodes, np.broadcast_to(widths, (len(lower), len(nodes)))
    complements = np.maximum(1 - nodes, 1e-4)
    log_times: np.ndarray = np.log(lower)[:, None] + nodes / complements
    times = np.exp(np.minimum(log_times, _MAX_LOG_DURATION))
    return times, np.where(log_times < _MAX_LOG_DURATION, times, 0.0) / complements**2


def _integrate_survival(
    curves: SurvivalCurves, curve_indices: np.ndarray, lower: np.ndarray, upper: np.ndarray | None
) -> np.ndarray:
    """Integrate each survival curve in `curve_indices` from `lower` to `upper` (None: infinity).

    The result has a row for each curve: the integral, then its gradient in the parameters of
    `curves`. The tanh-sinh quadrature step is halved until convergence.
    """
    unconverged_indices = np.arange(len(curve_indices))
    for level, (nodes, weights) in enumerate(generate_tanh_sinh_levels(_QUADRATURE_LEVELS, 4)):
        times, time_derivatives = _map_nodes_to_times(
            nodes, lower[unconverged_indices], None if upper is None else upper[unconverged_indices]
        )
        node_curve_indices = curve_indices[unconverged_indices].repeat(len(nodes))
        log_cumhaz, gradients = curves.evaluate(node_curve_indices, times.ravel())
        if upper is None:  # NaN results from overflow, far into the tail
            log_cumhaz = np.fmin(log_cumhaz, _MAX_LOG_CUMHAZ)
        cumhaz = np.exp(np.minimum(log_cumhaz, _MAX_LOG_CUMHAZ))[:, None]
        log_survival_gradients = np.where(cumhaz < 800, -cumhaz * gradients, 0)
        integrands = np.exp(-cumhaz) * np.hstack([np.ones_like(cumhaz), log_survival_gradients])
        quadrature_sums = np.einsum(
            "cn,cnk->ck", weights * time_derivatives, integrands.reshape(*times.shape, -1)
        )
        if level == 0:
            integrals = quadrature_sums
            continue
        integral_changes = np.abs(quadrature_sums[:, 0] - integrals[unconverged_indices, 0] / 2)
        integrals[unconverged_indices] = integrals[unconverged_indices] / 2 + quadrature_sums
        has_converged = integral_changes <= 1e-8 * integrals[unconverged_indices, 0]
        unconverged_indices = unconverged_indices[~has_converged]
        if not len(unconverged_indices):
            return integrals
    end_time = np.inf if upper is None else upper[unconverged_indices[0]]
    raise ModelError(
        f"The restricted mean up to {end_time:g} cannot be computed "
        "accurately. Choose a time nearer to those in the data."
    )
