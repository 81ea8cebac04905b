"""Integration over the two levels of frailties of a nested Clayton copula.

The root's frailty v is gamma. Given v, a child's frailty w is an exponentially tilted stable
variable, which has no closed-form density and becomes a point mass where the two thetas are equal.
Its Mellin transform is a ratio of gamma functions, so the child's likelihood is sampled on a
uniform grid of log w and integrated as a band-limited function. The weights, one for each pair of
v and w, are the same for all clusters.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp
from scipy.special import roots_legendre

from atrisk.frailties.power_variance import Gamma
from atrisk.frailties.sufficient_statistics import FrailtyStatistics
from atrisk.numerics.elementwise import differentiate_elementwise_with_data
from atrisk.numerics.loops import map_quadrature_nodes
from atrisk.numerics.special import evaluate_polynomial, expm1_quotient, log1p_quotient

# Stirling's series for log Gamma(z) in 1 / z^2, and the shift of z that makes it exact.
_STIRLING_COEFFICIENTS = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156
_STIRLING_SHIFT = 8


class ChildGroups(NamedTuple):
    """Child nodes of a Clayton root, which hold only leaves.

    `theta` is a scalar, or has one value for each node. `statistics` has the shape (nodes,
    clusters), with members before the last axis in `log_increments`.
    """

    theta: Array
    statistics: FrailtyStatistics


def integrate_nested_gamma(
    theta: Array, statistics: FrailtyStatistics, children: Sequence[ChildGroups], node_count: int
) -> Array:
    """Return each cluster's log-likelihood, averaged over the frailties of a nested Clayton copula.

    The root has the positive parameter `theta`, and its own leaves have `statistics`. Each of
    `children` is integrated on `node_count` nodes. There is no error check.
    """

    def to_root_argument(child: ChildGroups, t: Array) -> Array:
        return expm1_quotient(theta, log1p_quotient(child.theta.reshape(-1, 1), t))

    # A child without events or intervals has the likelihood exp(-v t), like a censored leaf.
    root_argument, end_argument = statistics.cumhaz, _sum_upper_endpoints(statistics)
    degree = _count_degree(statistics)
    for child in children:
        child_degrees = _count_degree(child.statistics)
        start_arguments = to_root_argument(child, child.statistics.cumhaz)
        root_argument += jnp.where(child_degrees == 0, start_arguments, 0.0).sum(0)
        end_argument += to_root_argument(child, _sum_upper_endpoints(child.statistics)).sum(0)
        degree += child_degrees.sum(0)

    # The grids end where the integrand has fallen by this log factor. Derivatives amplify the
    # truncation error at a small theta.
    fixed_theta = lax.stop_gradient(theta)
    log_drop = 20 + node_count / 96 + jnp.maximum(-2 * jnp.log(fixed_theta) - 4, 0.0)
    log_centres = lax.stop_gradient(-jnp.log1p(theta * jnp.where(degree > 0, end_argument, 0.0)))
    lower = log_centres.min() - _find_lower_distance(log_drop / (1 + 1 / fixed_theta))
    upper = _find_upper_limit(fixed_theta, degree.max(), log_drop)
    log_v = jnp.linspace(lower, upper, node_count // 2)

    scale = jnp.sqrt(theta)
    log_terms = Gamma(theta).log_density(log_v[:, None] / scale) - jnp.log(scale)
    log_terms += _evaluate_on_grid(statistics._replace(cumhaz=root_argument), log_v)
    for child in children:
        log_terms += _integrate_children(theta, child, log_v, log_centres, log_drop)
    log_integrals = logsumexp(log_terms, axis=0) + jnp.log((upper - lower) / (len(log_v) - 1))
    return jnp.where(degree > 0, log_integrals, -log1p_quotient(theta, root_argument))


def _evaluate_on_grid(statistics: FrailtyStatistics, log_frailties: Array) -> Array:
    """Return the conditional log-likelihoods of `statistics`, with `log_frailties` on axis 0."""
    return map_quadrature_nodes(
        statistics.log_conditional_likelihood, log_frailties, statistics.log_increments.size
    )


def _count_degree(statistics: FrailtyStatistics) -> Array:
    """Return the number of exact events and bounded intervals in each cluster of `statistics`."""
    return statistics.event_count + statistics.interval_count


def _sum_upper_endpoints(statistics: FrailtyStatistics) -> Array:
    """Return the cumulative hazard of `statistics` with each bounded interval at its end."""
    log_increments = lax.stop_gradient(statistics.log_increments)
    increments = jnp.where(log_increments == jnp.inf, 0.0, jnp.exp(log_increments))
    return statistics.cumhaz + increments.sum(-2)


def _find_lower_distance(level: Array) -> Array:
    """Return an upper bound on the positive x at which exp(-x) - 1 + x = `level`."""
    return level + jnp.minimum(jnp.sqrt(2 * level), 1.0)


def _find_upper_limit(variance: Array, degree: Array, log_drop: Array) -> Array:
    """Return the log frailty at which a gamma posterior has fallen by the factor exp(`log_drop`).

    The prior has `variance`, and the likelihood grows no faster than the power `degree`.
    """
    level = log_drop / (1 / variance + degree)
    return jnp.log1p(variance * degree) + jnp.log1p(level + jnp.sqrt(2 * level))


def _integrate_children(
    root_theta: Array, children: ChildGroups, log_v: Array, log_centres: Array, log_drop: Array
) -> Array:
    """Return the summed log-likelihood of `children` at each root frailty, as (`log_v`, clusters).

    The root has the parameter `root_theta`, and each cluster's log frailty is above about
    `log_centres`. The grid ends where the integrand has fallen by the factor exp(`log_drop`).
    """

    def integrate_nodes(nodes: ChildGroups) -> Array:
        theta, statistics = nodes
        degree = _count_degree(statistics)
        fixed_root_theta, fixed_theta = lax.stop_gradient((root_theta, theta))
        end_arguments = jnp.where(degree > 0, _sum_upper_endpoints(statistics), 0.0)
        # A root frailty below its theta pulls the child's much further down.
        pulled_centres = log_centres + (fixed_theta / fixed_root_theta - 1) * jnp.minimum(
            log_centres - jnp.log(fixed_root_theta), 0.0
        )
        centres = -jnp.logaddexp(-pulled_centres, jnp.log(fixed_theta * end_arguments))
        variance = fixed_root_theta + fixed_theta
        distances = _find_lower_distance(log_drop / (1 + jnp.exp(log_centres) / variance))
        lower = lax.stop_gradient((centres - distances).min())
        upper = _find_upper_limit(variance, degree.max(), log_drop)
        log_w = jnp.linspace(lower, jnp.maximum(upper, log_v[-1]), 2 * len(log_v))

        log_likelihoods = _evaluate_on_grid(statistics, log_w)
        log_scales = lax.stop_gradient(log_likelihoods.max(0))
        weights = _compute_conditional_weights((root_theta, theta), (log_v, log_w, log_drop))
        integrals = jnp.tensordot(weights, jnp.exp(log_likelihoods - log_scales), 1)
        # An integral that is below its rounding error can be negative.
        log_integrals = jnp.log(jnp.maximum(jnp.abs(integrals), 1e-100)) + log_scales
        return jnp.where(degree > 0, log_integrals, 0.0).sum(1)

    if not children.theta.ndim:
        return integrate_nodes(children)
    single_nodes = ChildGroups(
        children.theta, jax.tree.map(lambda array: array[:, None], children.statistics)
    )
    return lax.map(jax.checkpoint(integrate_nodes), single_nodes).sum(0)


@differentiate_elementwise_with_data
def _compute_conditional_weights(
    thetas: tuple[Array, Array], grids: tuple[Array, Array, Array]
) -> Array:
    """Return quadrature weights for a child's frailty w given the root's v, with shape (v, w).

    `thetas` holds the copula parameters of the root and of the child. `grids` holds the uniform
    grids of log v and log w, and the log factor by which the integrand falls towards their ends.
    """
    root_theta, theta = thetas
    log_v, log_w, log_drop = grids
    # With c = v / theta, the density of log(w / v) = x is exp(c (1 + x - exp(x))) times the inverse
    # Fourier transform of R(v / root_theta, frequency / alpha) / R(c, frequency), where R is
    # `_compute_scaled_gamma`.
    alpha = root_theta / theta
    step = (log_w[-1] - log_w[0]) / (len(log_w) - 1)
    decay_length = log_drop / jnp.maximum(1 - alpha, 1e-9)
    bandwidth = alpha * (decay_length / 1.5 + jnp.sqrt(2 * decay_length * (5 + 1 / root_theta)))
    max_frequency = lax.stop_gradient(jnp.minimum(np.pi / step, bandwidth))
    nodes, node_weights = _get_legendre_rule(len(log_w))
    frequencies = max_frequency * nodes

    v = jnp.exp(log_v)[:, None]
    log_numerator, numerator = _compute_scaled_gamma(v / root_theta, frequencies / alpha)
    log_denominator, denominator = _compute_scaled_gamma(v / theta, frequencies)
    phases = 1j * frequencies * log_v[:, None]
    transforms = jnp.exp(log_numerator - log_denominator + phases) * numerator / denominator
    angles = frequencies[:, None] * log_w
    fourier_weights = (node_weights * max_frequency * step / np.pi)[:, None]
    inverse_transforms = transforms.real @ (fourier_weights * jnp.cos(angles))
    inverse_transforms += transforms.imag @ (fourier_weights * jnp.sin(angles))
    log_ratios = log_w - log_v[:, None]
    return inverse_transforms * jnp.exp(v / theta * (log_ratios - jnp.expm1(log_ratios)))


def _compute_scaled_gamma(x: Array, y: Array) -> tuple[Array, Array]:
    """Return a and b such that b exp(a) is a constant times Gamma(1 + z) exp(`x`) / `x`^z.

    Here z = `x` - i `y`. The terms of order x log x cancel analytically.
    """
    z = x - 1j * y
    offset = _STIRLING_SHIFT - 1j * y
    reciprocal = 1 / (x + offset)
    stirling_series = reciprocal * evaluate_polynomial(_STIRLING_COEFFICIENTS, reciprocal**2)
    log_ratio = jnp.log1p(offset / x)
    # Gamma(1 + z) = Gamma(1 + z + shift) / ((z + 1) ... (z + shift))
    shift_factor = reciprocal * (z + 1)
    for index in range(2, _STIRLING_SHIFT):
        shift_factor *= reciprocal * (z + index)
    return (z + 0.5) * log_ratio + jnp.log(x) / 2 + 1j * y + stirling_series, 1 / shift_factor


@cache
def _get_legendre_rule(node_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `node_count` nodes and weights of Gauss-Legendre quadrature on (0, 1)."""
    nodes, weights = roots_legendre(node_count)
    return (nodes + 1) / 2, weights / 2
