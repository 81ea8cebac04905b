"""The probability of a row with many bounded leaves, as an integral over the copula's frailties.

On the scale of a node's generator, its leaves have proportional hazards given the node's frailty.
Where the frailty's distribution is known, the row is therefore a shared frailty cluster.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from atrisk import copulas, frailties
from atrisk.frailties.integer_valued import INTEGER_FRAILTY_PROBABILITIES, sum_over_integer_frailty
from atrisk.frailties.nested_gamma import ChildGroups, integrate_nested_gamma
from atrisk.frailties.sufficient_statistics import FrailtyStatistics
from atrisk.likelihood.hazard_intervals import HazardIntervals
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.tree_batching import NodeStack
from atrisk.numerics.extended_range import LOG_ZERO

# The copulas whose frailty has a density, of mean 1 and variance theta.
CONTINUOUS_FRAILTIES: dict[type, Callable[[Array], frailties.Frailty]] = {
    copulas.Clayton: frailties.Gamma,
    copulas.InverseGaussian: frailties.InverseGaussian,
}


class FrailtyRule(NamedTuple):
    """The settings of an integral over the frailties of a copula.

    The node counts are for one continuous frailty, one integer frailty, and a nested Clayton
    copula. A continuous frailty's derivatives lose precision as its variance tends to 0, so the
    integral fails below `min_variance`. Without `supports_narrow_intervals` it also fails for an
    interval of relative width below 1e-5, and its program is much smaller.
    """

    continuous_node_count: int
    integer_node_count: int
    nested_node_count: int
    min_variance: float
    supports_narrow_intervals: bool = True


def has_frailty_integral(family: type, level_count: int) -> bool:
    """Return whether `integrate_over_frailties` supports `level_count` levels of `family`."""
    if level_count == 1:
        return family in CONTINUOUS_FRAILTIES or family in INTEGER_FRAILTY_PROBABILITIES
    return level_count == 2 and family is copulas.Clayton


def is_tree_integrable(root: NodeStack) -> bool:
    """Return whether `integrate_over_frailties` supports the copula tree under `root`."""
    family = type(root.copulas.first)
    descendants = root.list_descendants()
    is_one_family = all(type(stack.copulas.first) is family for stack in descendants)
    level_count = 1 + bool(descendants) + (len(descendants) > len(root.children))
    return is_one_family and has_frailty_integral(family, level_count)


def integrate_over_frailties(
    evaluator: NestedCopulaEvaluator, intervals: HazardIntervals, rule: FrailtyRule
) -> tuple[Array, Array]:
    """Return the log probability of each row's censoring `intervals`, and an estimate of its error.

    The copula `evaluator` must satisfy `is_tree_integrable`. The error is infinite or NaN where
    the integral fails under `rule`.
    """
    root = evaluator.stack
    copula: Any = root.copulas.first
    node_statistics, log_jacobian = _compute_statistics(evaluator, root, intervals)
    statistics = jax.tree.map(lambda array: array[0], node_statistics)

    if type(copula) in INTEGER_FRAILTY_PROBABILITIES:
        log_integral, error = _integrate_with_error(
            sum_over_integer_frailty, (copula, statistics), rule.integer_node_count
        )
        has_frailty = copula.theta >= copula.independence
        return log_integral + log_jacobian, jnp.where(has_frailty, error, jnp.inf)

    theta = jnp.asarray(copula.theta)
    if root.children:
        children = []
        for stack, _ in root.children:
            child_statistics, child_log_jacobian = _compute_statistics(evaluator, stack, intervals)
            child_theta = jnp.squeeze(vars(stack.copulas.broadcast())["theta"])
            children.append(ChildGroups(child_theta, child_statistics))
            log_jacobian += child_log_jacobian
        log_integral, error = _integrate_with_error(
            integrate_nested_gamma, (theta, statistics, children), rule.nested_node_count
        )
    else:
        # This quadrature is accurate to about eleven digits, or else NaN.
        log_integral = CONTINUOUS_FRAILTIES[type(copula)](theta).log_marginal_likelihood(
            statistics, root.derivative_order, rule.continuous_node_count
        )
        error = 0 * lax.stop_gradient(log_integral)
    return log_integral + log_jacobian, jnp.where(theta >= rule.min_variance, error, jnp.inf)


def _integrate_with_error(
    integrate: Callable[..., Array], arguments: tuple[Any, ...], node_count: int
) -> tuple[Array, Array]:
    """Return `integrate(*arguments, node_count)`, and its distance from a coarser rule's result."""
    log_integral = integrate(*arguments, node_count)
    coarse_log_integral = integrate(*lax.stop_gradient(arguments), node_count * 13 // 16)
    return log_integral, jnp.abs(lax.stop_gradient(log_integral) - coarse_log_integral)


def _compute_statistics(
    evaluator: NestedCopulaEvaluator, stack: NodeStack, intervals: HazardIntervals
) -> tuple[FrailtyStatistics, Array]:
    """Return the statistics of the leaves directly under each node of `stack`, and a log Jacobian.

    The statistics are on the scale of the generators of `evaluator`, with nodes on the first axis
    and rows of `intervals` on the last. The log Jacobian is each row's sum of log dt/dH.
    """
    row_count = intervals.start.shape[-1]
    if not len(stack.leaf_indices):
        zeros = jnp.zeros((len(stack.nodes), row_count))
        return FrailtyStatistics(zeros, zeros, zeros[:, None] + jnp.inf), zeros[0]
    segments = stack.leaf_segments
    kernel = evaluator.build_kernel(stack, segments.parent_indices)
    leaves: HazardIntervals = jax.tree.map(lambda x: x[..., stack.leaf_indices, :], intervals)
    log_t, log_jacobians, log_widths = jax.vmap(lambda row: row.to_generator_scale(kernel), -1, -1)(
        leaves
    )
    log_t = jnp.where(leaves.start == 0, LOG_ZERO, log_t)
    log_increments = jnp.where(leaves.is_bounded, log_widths, jnp.inf)
    statistics = FrailtyStatistics(
        segments.to_padded(1.0 * leaves.is_exact, 0.0).sum(0),
        segments.to_padded(jnp.exp(log_t), 0.0).sum(0),
        segments.to_padded(log_increments, jnp.inf).swapaxes(0, 1),
    )
    return statistics, jnp.where(leaves.is_exact, log_jacobians, 0.0).sum(0)
