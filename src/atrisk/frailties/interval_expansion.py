"""The second-order expansion of a frailty integral over interval-censored records.

Differentiating the quadrature repeats each record's special functions at every node for every
direction of the Hessian. Here they are differentiated once, and combined by Louis's (1982)
identity. The expansion has the integral's value, gradient and Hessian, but no higher derivatives.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from atrisk.frailties.sufficient_statistics import FrailtyStatistics
from atrisk.margins.log_cumhaz import log_cdf_from_log_cumhaz
from atrisk.numerics.quadrature.trapezoid import TrapezoidRule


def expand_log_integral(
    quadrature: TrapezoidRule,
    log_density: Callable[[Array], Array],
    parameter: Array,
    scale: Array,
    statistics: FrailtyStatistics,
) -> Array:
    """Return the log integral of each cluster, as a quadratic in changes of its arguments.

    Args:
        quadrature: The rule for the integral over the standardised log frailty, as a constant.
        log_density: Maps `parameter` to the log density of that variable at the rule's points.
        parameter: The frailty distribution's parameter.
        scale: The log frailty divided by the standardised log frailty.
        statistics: The sufficient statistics of the clusters, with intervals.
    """
    segments = statistics.segment_index
    nodes = quadrature.points
    probabilities = jax.nn.softmax(quadrature.log_terms, axis=0)
    cumhaz, log_increments, constant_scale = lax.stop_gradient(
        (statistics.cumhaz, statistics.log_increments, scale)
    )
    frailties = jnp.exp(constant_scale * nodes)
    record_nodes = segments.broadcast_to_records(nodes)
    record_derivatives, record_curvatures = _differentiate_twice(
        log_cdf_from_log_cumhaz, log_increments + constant_scale * record_nodes
    )
    prior_derivatives, prior_curvatures = _differentiate_twice(
        log_density, lax.stop_gradient(parameter)
    )

    # Each change has the value 0, and carries the derivatives of its argument.
    parameter_change, scale_change, cumhaz_change, increment_changes = (
        argument - lax.stop_gradient(argument)
        for argument in (
            parameter,
            scale,
            statistics.cumhaz,
            jnp.where(jnp.isinf(log_increments), 0.0, statistics.log_increments),
        )
    )

    def average_nodes(values: Array) -> Array:
        return (probabilities * values).sum(0)

    log_frailty_derivatives = (
        statistics.event_count - cumhaz * frailties + segments.sum(record_derivatives)
    )
    linear_terms = (
        prior_derivatives * parameter_change
        + nodes * log_frailty_derivatives * scale_change
        - frailties * cumhaz_change
        + segments.sum(record_derivatives * increment_changes)
    )
    weighted_curvatures = segments.broadcast_to_records(probabilities) * record_curvatures
    curvature_moments = [(weighted_curvatures * record_nodes**power).sum(0) for power in range(3)]
    record_terms = (
        curvature_moments[0] * increment_changes * increment_changes
        + 2 * curvature_moments[1] * increment_changes * scale_change
        + curvature_moments[2] * scale_change * scale_change
    )
    mean_quadratic_term = (
        average_nodes(prior_curvatures) * parameter_change * parameter_change
        - average_nodes(nodes * nodes * frailties) * cumhaz * scale_change * scale_change
        - 2 * average_nodes(nodes * frailties) * scale_change * cumhaz_change
        + segments.sum(record_terms)
    )
    mean_linear_term = average_nodes(linear_terms)
    deviations = linear_terms - mean_linear_term
    second_order_term = (mean_quadratic_term + average_nodes(deviations * deviations)) / 2
    return quadrature.compute_log_integral() + mean_linear_term + second_order_term


def _differentiate_twice(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """Return the first and second derivatives at `x` of `function`, which is elementwise."""

    def compute_derivative(x: Array) -> Array:
        return jax.jvp(function, (x,), (jnp.ones_like(x),))[1]

    return jax.jvp(compute_derivative, (x,), (jnp.ones_like(x),))
