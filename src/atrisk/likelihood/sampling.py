"""Exact sampling from any copula tree by conditional inversion, and inversion of its margins."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.likelihood.interval_censoring import scale_tolerance
from atrisk.likelihood.leaf_margins import LeafMargins
from atrisk.likelihood.leaves import Leaf
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.margins.inversion import CUMHAZ_INVERSES
from atrisk.numerics.nan_masking import mask_invalid
from atrisk.numerics.roots import invert_increasing_function
from atrisk.numerics.stacking import StackedObjects, group_indices_by_key

_LOG_DENSITY_TOLERANCE = 1e-8


def sample_cumulative_hazards_in_blocks(
    evaluator: NestedCopulaEvaluator, exponentials: Array
) -> Array:
    """Return `sample_cumulative_hazards(evaluator, exponentials)`, computed in blocks of rows.

    The result is NaN if the parameters of `evaluator` are invalid.
    """
    leaf_count, row_count = exponentials.shape
    max_block_size = max(evaluator.rows_per_block // 2, 1)
    block_count = -(-row_count // max_block_size)
    padded_exponentials = jnp.pad(
        exponentials, ((0, 0), (0, -row_count % block_count)), constant_values=1.0
    )
    blocks = padded_exponentials.reshape(leaf_count, block_count, -1).swapaxes(0, 1)
    cumhaz = lax.map(partial(sample_cumulative_hazards, evaluator), blocks)
    cumhaz = cumhaz.swapaxes(0, 1).reshape(leaf_count, -1)[:, :row_count]
    return evaluator.mask_invalid_parameters(cumhaz)


def compute_conditional_cumhaz(evaluator: NestedCopulaEvaluator, cumhaz: Array) -> Array:
    """Return the exponentials that `sample_cumulative_hazards` transforms to `cumhaz`.

    Each is a leaf's cumulative hazard under the copula `evaluator`, given the previous leaves.
    Arrays have shape (leaves, rows).
    """
    leaf_indices = jnp.arange(len(cumhaz))[:, None]

    def evaluate_leaf(leaf_index: Array) -> Array:
        is_previous = jnp.broadcast_to(leaf_indices < leaf_index, cumhaz.shape)
        is_included = jnp.hstack([is_previous, is_previous | (leaf_indices == leaf_index)])
        log_partials = evaluator.compute_log_partial(
            jnp.where(is_included, jnp.tile(cumhaz, 2), 0.0), jnp.tile(is_previous, 2)
        )
        return jnp.subtract(*jnp.split(log_partials, 2))

    return lax.map(evaluate_leaf, leaf_indices[:, 0])


def sample_cumulative_hazards(evaluator: NestedCopulaEvaluator, exponentials: Array) -> Array:
    """Return cumulative hazards H = -log u, with u sampled from the copula `evaluator`.

    The independent standard `exponentials` are transformed one leaf at a time, conditionally on the
    previous leaves. Arrays have shape (leaves, rows), and the result is NaN for rows that cannot be
    computed accurately.
    """
    leaf_indices = jnp.arange(len(exponentials))[:, None]

    def sample_leaf(
        carry: tuple[Array, Array], leaf_index: Array
    ) -> tuple[tuple[Array, Array], None]:
        # Later leaves have H = 0, which marginalises them out.
        cumhaz, previous_log_density = carry
        # Each row is evaluated twice: with this leaf censored, and with it exact.
        is_exact = jnp.hstack([leaf_indices < leaf_index, leaf_indices <= leaf_index])
        is_exact = jnp.repeat(is_exact, cumhaz.shape[1], 1)

        def compute_log_partials(log_cumhaz: Array) -> list[Array]:
            candidate_cumhaz = jnp.where(leaf_indices == leaf_index, jnp.exp(log_cumhaz), cumhaz)
            return jnp.split(
                evaluator.compute_log_partial(jnp.tile(candidate_cumhaz, 2), is_exact), 2
            )

        def evaluate_conditional_cumhaz(log_cumhaz: Array) -> tuple[Array, Array]:
            log_partial_if_censored, log_partial_if_exact = compute_log_partials(log_cumhaz)
            conditional_cumhaz = previous_log_density - log_partial_if_censored
            derivative = jnp.exp(log_partial_if_exact - log_partial_if_censored + log_cumhaz)
            return conditional_cumhaz, derivative

        log_cumhaz = invert_increasing_function(
            evaluate_conditional_cumhaz, exponentials[leaf_index], jnp.log(exponentials[leaf_index])
        )
        updated_cumhaz = cumhaz.at[leaf_index].set(jnp.exp(log_cumhaz))
        _, log_density = compute_log_partials(log_cumhaz)
        return (updated_cumhaz, log_density), None

    initial_carry = jnp.zeros_like(exponentials), jnp.zeros_like(exponentials[0])
    (cumhaz, _), _ = lax.scan(sample_leaf, initial_carry, leaf_indices[:, 0])
    log_density, log_density_error = evaluator.compute_log_partial_with_error(
        cumhaz, jnp.ones(cumhaz.shape, bool)
    )
    return mask_invalid(
        log_density_error <= scale_tolerance(_LOG_DENSITY_TOLERANCE, log_density), cumhaz
    )


def invert_margins(leaves: Sequence[Leaf], survival: bool, cumhaz: Array) -> Array:
    """Return the times at which the margins of `leaves` reach `cumhaz`, of shape (leaves, rows).

    `cumhaz` is -log S(t) for the survival function S if `survival`, and otherwise -log F(t). The
    result is NaN where no finite time does, or if a margin is invalid.
    """
    inverses = [CUMHAZ_INVERSES.get(type(leaf.margin)) for leaf in leaves]
    index_groups = group_indices_by_key(inverses)
    group_times = []
    for indices in index_groups:
        group_leaves = [leaves[index] for index in indices]
        group_cumhaz = cumhaz if len(index_groups) == 1 else cumhaz[np.array(indices)]
        margins = LeafMargins(group_leaves)
        if (invert := inverses[indices[0]]) is None:
            times = _solve_for_times(margins, survival, group_cumhaz)
        else:
            stacked_margins = StackedObjects.from_instances([leaf.margin for leaf in group_leaves])
            times = invert(stacked_margins.broadcast(), group_cumhaz, survival)
        group_times.append(mask_invalid(margins.is_valid() & jnp.isfinite(times), times))
    if len(index_groups) == 1:
        return group_times[0]
    return jnp.concatenate(group_times)[np.argsort(np.concatenate(index_groups))]


def _solve_for_times(margins: LeafMargins, survival: bool, cumhaz: Array) -> Array:
    """Return the times at which `margins` reach `cumhaz`, by Newton's method.

    `cumhaz` is -log S(t) for the survival function S if `survival`, and otherwise -log F(t).
    """
    support_lower, support_upper = margins.support()
    finite_support_lower = jnp.where(support_lower > -jnp.inf, support_lower, 0.0)
    support_width = jnp.where(support_upper < jnp.inf, support_upper - support_lower, 1.0)

    def map_to_support(x: Array) -> Array:
        """Map a real `x` to a time in the support, whose cumulative hazard increases with `x`."""
        x = x if survival else -x
        time_above_lower_bound = finite_support_lower + support_width * jnp.where(
            support_upper < jnp.inf, jax.nn.sigmoid(x), jnp.exp(x)
        )
        return jnp.where(support_lower > -jnp.inf, time_above_lower_bound, jnp.sinh(x))

    def compute_cumhaz_and_derivative(x: Array) -> tuple[Array, Array]:
        value, derivative = jax.jvp(
            lambda x: margins.cumhaz(map_to_support(x), survival), (x,), (jnp.ones_like(x),)
        )
        # A third-party distribution may return NaN above an upper bound that it does not declare.
        return jnp.where(jnp.isnan(value), jnp.inf if survival else 0.0, value), derivative

    initial_guess = jnp.full_like(cumhaz, -0.5 if survival else 0.5)
    return map_to_support(
        invert_increasing_function(compute_cumhaz_and_derivative, cumhaz, initial_guess)
    )
