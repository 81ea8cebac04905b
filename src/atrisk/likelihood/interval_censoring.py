"""Copula probabilities of rows with bounded leaves, by inclusion-exclusion or by quadrature.

A leaf is *bounded* if its interval of cumulative hazard has a finite end.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from atrisk.likelihood.adaptive_grid import adapt_quadrature_rule
from atrisk.likelihood.hazard_intervals import HazardIntervals
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.radial_integral import RadialIntegrator
from atrisk.numerics.loops import compute_if_needed
from atrisk.numerics.nan_masking import is_any_in_batch, mask_invalid

# Inclusion-exclusion over m bounded leaves has 2^m terms. Rows with more use quadrature.
MAX_INCLUSION_EXCLUSION_LEAVES = 8


def compute_inclusion_exclusion(
    evaluator: NestedCopulaEvaluator,
    intervals: HazardIntervals,
    max_bounded_leaves: int,
    tolerance: float,
) -> tuple[Array, Array]:
    """Return each row's log probability by inclusion-exclusion, and whether it is accurate.

    The copula `evaluator` is summed, with alternating signs, over the corners of the box that the
    censoring `intervals` form. At most `max_bounded_leaves` intervals in a row have two finite
    ends. A result is accurate if its error is within `tolerance` * max(1, abs(log probability)).
    """
    # Bit i of a corner's index selects the end, and not the start, of the i-th bounded leaf.
    corner_bit_count = min(max_bounded_leaves, MAX_INCLUSION_EXCLUSION_LEAVES)
    is_bounded = intervals.is_bounded
    bounded_leaf_count = is_bounded.sum(0)
    corner_bit_index = jnp.clip(is_bounded.cumsum(0) - 1, 0, corner_bit_count)
    corner_count = 1 << jnp.where(bounded_leaf_count <= corner_bit_count, bounded_leaf_count, 0)

    @jax.checkpoint
    def evaluate_corner(corner_index: Array) -> tuple[Array, Array]:
        is_at_interval_end = is_bounded & (((corner_index >> corner_bit_index) & 1) == 1)
        cumhaz = jnp.where(is_at_interval_end, intervals.end, intervals.start)
        return lax.cond(
            is_any_in_batch(corner_index < corner_count),
            lambda: evaluator.compute_log_partial_with_error(cumhaz, intervals.is_exact),
            lambda: (jnp.zeros(bounded_leaf_count.shape),) * 2,
        )

    corner_indices = jnp.arange(1 << corner_bit_count)
    log_corner_terms, cancellation_errors = lax.map(evaluate_corner, corner_indices)
    is_corner_used = corner_indices[:, None] < corner_count
    relative_corner_terms = jnp.exp(
        jnp.where(is_corner_used, log_corner_terms - log_corner_terms[0], -jnp.inf)
    )
    inclusion_exclusion_signs = 1.0 - 2 * (lax.population_count(corner_indices) & 1)
    signed_sum = inclusion_exclusion_signs @ relative_corner_terms
    # Exact leaves add large logarithms that cancel each other, but whose rounding errors do not.
    term_errors = (
        2e-16 * (8 + jnp.abs(log_corner_terms[0]) + intervals.is_exact.sum(0)) + cancellation_errors
    )
    relative_error = (
        jnp.where(relative_corner_terms > 0, relative_corner_terms * term_errors, 0.0).sum(0)
        / signed_sum
    )
    max_error = scale_tolerance(tolerance, log_corner_terms[0] + jnp.log(signed_sum))
    is_accurate = (
        (bounded_leaf_count <= corner_bit_count) & (signed_sum > 0) & (relative_error <= max_error)
    )
    return log_corner_terms[0] + jnp.log(jnp.where(is_accurate, signed_sum, 1.0)), is_accurate


def scale_tolerance(tolerance: float, value: Array) -> Array:
    """Return the absolute error allowed in `value`, which is `tolerance` * max(1, |`value`|)."""
    return tolerance * jnp.maximum(jnp.abs(value), 1.0)


def integrate_rows(
    evaluator: NestedCopulaEvaluator, intervals: HazardIntervals, row_mask: Array, tolerance: float
) -> Array:
    """Return the log probability of each row's censoring `intervals`, by quadrature.

    `evaluator` is the copula. The result is 0 where `row_mask` is false, and NaN where the error
    exceeds `tolerance`.
    """

    def integrate_row_if_needed(row: tuple[HazardIntervals, Array]) -> Array:
        row_intervals, needs_quadrature = row
        return compute_if_needed(
            needs_quadrature, lambda: _integrate_row(evaluator, row_intervals, tolerance)
        )

    rows = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), (intervals, row_mask))
    return lax.map(integrate_row_if_needed, rows)


def _integrate_row(
    evaluator: NestedCopulaEvaluator, intervals: HazardIntervals, tolerance: float
) -> Array:
    """Return the log probability of one row's censoring `intervals`, by quadrature.

    `evaluator` is the copula. The result is NaN if its error exceeds `tolerance`.
    """
    has_frailty = evaluator.build_kernel(evaluator.stack).has_frailty()
    if has_frailty is not None and len(intervals.start) == 2:
        log_probability, error_estimate = lax.cond(
            has_frailty.all(),
            lambda: _compute_radial_integral(evaluator, intervals),
            lambda: _integrate_bivariate_density(evaluator, intervals),
        )
    else:
        log_probability, error_estimate = _compute_radial_integral(evaluator, intervals)
    return mask_invalid(
        error_estimate <= scale_tolerance(tolerance, log_probability), log_probability
    )


def _compute_radial_integral(
    evaluator: NestedCopulaEvaluator, intervals: HazardIntervals
) -> tuple[Array, Array]:
    """Return the log probability of one row's censoring `intervals`, and an error estimate.

    `RadialIntegrator` computes it from the frailty representation of the copula `evaluator`.
    """
    # On the boundary of the parameter space a series has terms that are exactly zero, and their
    # derivatives can overflow. One rounding error inside the boundary, the terms are nonzero.
    stack_with_interior_parameters = evaluator.stack.map_parameters(
        lambda parameter, depth: parameter * (1 + depth * 2.0**-52)
    )
    node_stack = (
        evaluator.stack if evaluator.has_specialised_kernel else stack_with_interior_parameters
    )
    integrator = RadialIntegrator(evaluator, node_stack)
    records = integrator.transform_intervals(intervals)
    quadrature_rule, has_converged = adapt_quadrature_rule(evaluator, records)
    log_probability, error_estimate, _ = integrator.compute_log_probability(
        records, quadrature_rule
    )
    if not evaluator.has_specialised_kernel:
        perturbed_integrator = RadialIntegrator(
            evaluator.perturbed or evaluator, evaluator.stack.detach_parameters()
        )
        perturbed_records = perturbed_integrator.transform_intervals(lax.stop_gradient(intervals))
        perturbed_log_probability, _, _ = perturbed_integrator.compute_log_probability(
            perturbed_records, quadrature_rule
        )
        # the jitter equals several rounding errors
        error_estimate += jnp.abs(perturbed_log_probability - log_probability) / 4
    return log_probability, lax.stop_gradient(jnp.where(has_converged, error_estimate, jnp.inf))


def _integrate_bivariate_density(
    evaluator: NestedCopulaEvaluator, intervals: HazardIntervals
) -> tuple[Array, Array]:
    """Return the log probability of two censoring `intervals`, and an error estimate.

    The density of the bivariate copula `evaluator` is integrated by Gauss-Legendre quadrature. This
    handles negative dependence, which has no frailty representation.
    """
    cumhaz_width = jnp.where(
        intervals.is_narrow,
        jnp.exp(intervals.log_quadrature_weights).sum(0),
        intervals.end - intervals.start,
    )
    # The integral is over u, which decreases from exp(-start) by this proportion.
    relative_u_decrease = -jnp.expm1(-jnp.where(intervals.is_bounded, cumhaz_width, 1.0))[:, None]
    is_bounded = intervals.is_bounded[:, None]

    def compute_log_integral(node_count: int) -> Array:
        nodes, weights = np.polynomial.legendre.leggauss(node_count)
        cumhaz_increment = -jnp.log1p(-relative_u_decrease * (nodes + 1) / 2)
        cumhaz = intervals.start[:, None] + is_bounded * cumhaz_increment
        log_jacobians = jnp.where(is_bounded, jnp.log(relative_u_decrease) + cumhaz_increment, 0.0)
        log_weights = log_jacobians + np.log(weights / 2)
        grid_indices = np.arange(2)[:, None], np.indices((node_count, node_count)).reshape(2, -1)
        is_leaf_differentiated = jnp.broadcast_to(
            intervals.is_exact[:, None] | is_bounded, (2, node_count**2)
        )
        log_densities = evaluator.compute_log_partial(cumhaz[grid_indices], is_leaf_differentiated)
        return logsumexp(log_densities + log_weights[grid_indices].sum(0))

    log_probability = compute_log_integral(160)
    return log_probability, lax.stop_gradient(jnp.abs(log_probability - compute_log_integral(120)))
