"""The integral over a cluster's lognormal frailty, and the frailty's posterior moments.

The integrand is log-concave in the log frailty, so the trapezoid rule converges geometrically
between the two points where its logarithm is `_MAX_LOG_INTEGRAND_DROP` below the maximum.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import wrightomega

_MAX_LOG_INTEGRAND_DROP = 28.0
_NODE_SPACING_IN_STANDARD_DEVIATIONS = 0.75
# exp(-exp(t)) is bounded only for |Im t| < pi / 2, whatever the variance.
_MAX_NODE_SPACING = 0.35
_CLUSTERS_PER_CHUNK = 1024  # the nodes of this many clusters fit in the CPU cache


class PosteriorMoments(NamedTuple):
    """By cluster, the log marginal likelihood and the posterior mean and variance of its frailty.

    The likelihood of a frailty z is `z**event_count * exp(-z * cumulative_hazard)`.
    """

    log_integral: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def compute_posterior_moments(
    event_counts: np.ndarray, cumulative_hazards: np.ndarray, theta: float
) -> PosteriorMoments:
    """Return each cluster's log marginal likelihood, and posterior frailty mean and variance.

    `event_counts` and `cumulative_hazards` are totals by cluster, and the log frailty's prior is
    normal with mean 0 and variance `theta`. The integrals are accurate to about 1e-10.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        log_scaled_cumhaz = np.log(theta * cumulative_hazards)
        wright_omega = wrightomega(log_scaled_cumhaz + theta * event_counts)
        # The two forms are equal, and the first avoids cancellation in a large cluster.
        log_frailty_mode = np.where(
            wright_omega > 1,
            np.log(wright_omega) - log_scaled_cumhaz,
            theta * event_counts - wright_omega,
        )
    expected_events_at_mode = wright_omega / theta
    lower_offsets, upper_offsets = _find_integration_bounds(expected_events_at_mode, theta)
    squared_node_density = (
        expected_events_at_mode + 1 / theta
    ) / _NODE_SPACING_IN_STANDARD_DEVIATIONS**2 + _MAX_NODE_SPACING**-2
    node_counts = (upper_offsets - lower_offsets) * np.sqrt(squared_node_density)

    moment_integrals = np.empty((3, len(log_frailty_mode)))
    for start in range(0, len(log_frailty_mode), _CLUSTERS_PER_CHUNK):
        cluster_slice = slice(start, start + _CLUSTERS_PER_CHUNK)
        step_count = int(node_counts[cluster_slice].max()) + 1
        node_spacing = (upper_offsets[cluster_slice] - lower_offsets[cluster_slice]) / step_count
        quadrature_nodes = (
            lower_offsets[cluster_slice] + node_spacing * np.arange(step_count + 1)[:, None]
        )
        expm1_offsets = np.expm1(quadrature_nodes)
        integrand_values = np.exp(
            expected_events_at_mode[cluster_slice] * (quadrature_nodes - expm1_offsets)
            - quadrature_nodes**2 / (2 * theta)
        )
        for power in range(3):
            moment_integrals[power, cluster_slice] = node_spacing * integrand_values.sum(0)
            integrand_values *= expm1_offsets

    first_moment, second_moment = moment_integrals[1:] / moment_integrals[0]
    log_integrand_at_mode = (
        event_counts * log_frailty_mode
        - expected_events_at_mode
        - log_frailty_mode**2 / (2 * theta)
    )
    return PosteriorMoments(
        log_integrand_at_mode + np.log(moment_integrals[0] / np.sqrt(2 * np.pi * theta)),
        np.exp(log_frailty_mode) * (1 + first_moment),
        np.exp(2 * log_frailty_mode) * (second_moment - first_moment**2),
    )


def _find_integration_bounds(expected_events_at_mode: np.ndarray, theta: float) -> np.ndarray:
    """Return the lower and upper quadrature limits, as offsets t from each log frailty's mode.

    At them the log integrand is at least `_MAX_LOG_INTEGRAND_DROP` below its maximum. With log
    frailty variance `theta`, the drop is `expected_events_at_mode * (exp(t) - 1 - t) + t^2 / (2 *
    theta)`. It is convex, so Newton's method from outside a root stays outside.
    """
    upper_offsets = np.sqrt(2 * _MAX_LOG_INTEGRAND_DROP / (expected_events_at_mode + 1 / theta))
    with np.errstate(divide="ignore", over="ignore"):
        upper_offsets = np.minimum(
            upper_offsets,
            np.log1p(_MAX_LOG_INTEGRAND_DROP / expected_events_at_mode + upper_offsets),
        )
        lower_offsets = -np.minimum(
            np.sqrt(2 * _MAX_LOG_INTEGRAND_DROP * theta),
            1 + _MAX_LOG_INTEGRAND_DROP / expected_events_at_mode,
        )
    integration_bounds = np.array([lower_offsets, upper_offsets])
    for _ in range(3):
        expm1_offsets = np.expm1(integration_bounds)
        log_integrand_drop = expected_events_at_mode * (
            expm1_offsets - integration_bounds
        ) + integration_bounds**2 / (2 * theta)
        integration_bounds -= (log_integrand_drop - _MAX_LOG_INTEGRAND_DROP) / (
            expected_events_at_mode * expm1_offsets + integration_bounds / theta
        )
    return integration_bounds
