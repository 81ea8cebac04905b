"""Adapt the grids of the integrals in `radial_integral` to the mass of their integrands."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.radial_integral import (
    RadialIntegrator,
    RadialRecords,
    RadialRule,
    SaddlePointUpdate,
)
from atrisk.numerics.quadrature.adaptive_trapezoid import (
    CHUNK_SIZE,
    MAX_CHUNK_COUNT,
    AdaptiveGrid,
    merge_chunks,
)

_MAX_ITERATIONS = 40
# At independence, or where a child's theta equals its parent's, the derivative's integrand has a
# heavier tail than the value's. A second stage therefore widens the grid to cover parameters that
# are larger by this offset at each level.
_COPULA_PARAMETER_OFFSET = 1e-4
_INITIAL_STAGE, _OFFSET_STAGE, _CONVERGED_STAGE = range(3)


class _AdaptationState(NamedTuple):
    """The loop state of `adapt_quadrature_rule`."""

    rule: RadialRule
    initial_stage_rule: RadialRule  # the last rule of the initial stage
    stage: Array
    iteration: Array


def adapt_quadrature_rule(
    evaluator: NestedCopulaEvaluator, records: RadialRecords
) -> tuple[RadialRule, Array]:
    """Adapt a quadrature rule to one row's interval-censored probability under a copula.

    `evaluator` is the copula tree, and `records` holds the row's censoring intervals. Return the
    rule and whether the adaptation converged. Neither result is differentiable.
    """
    records = lax.stop_gradient(records)

    def run_iteration(state: _AdaptationState) -> _AdaptationState:
        offset_parameter_stack = evaluator.stack.detach_parameters(
            state.stage * _COPULA_PARAMETER_OFFSET
        )
        integrator = RadialIntegrator(evaluator, offset_parameter_stack)

        def compute_log_probability(
            log_weight_offsets: list[Array],
        ) -> tuple[Array, list[SaddlePointUpdate]]:
            rule = _replace_weight_offsets(state.rule, iter(log_weight_offsets))
            log_probability, _, saddle_point_updates = integrator.compute_log_probability(
                records, rule, approximate=True
            )
            return log_probability, saddle_point_updates

        log_weight_offsets = [
            rule.log_weight_offsets for rule in _iterate_quadrature_rules(state.rule)
        ]
        integral_proportions, saddle_point_updates = jax.grad(
            compute_log_probability, has_aux=True
        )(log_weight_offsets)
        rule, has_converged = _refine_quadrature_rule(
            state.rule,
            state.initial_stage_rule,
            state.stage == _OFFSET_STAGE,
            zip(integral_proportions, saddle_point_updates, strict=True),
        )
        # The offset can move the parameters out of range, and then the grid needs no widening.
        is_finite = jnp.isfinite(integral_proportions[0].sum())
        rule = _select_tree(is_finite, rule, state.rule)
        initial_stage_rule = _select_tree(
            state.stage == _INITIAL_STAGE, rule, state.initial_stage_rule
        )
        stage = state.stage + jnp.where(is_finite, has_converged, state.stage == _OFFSET_STAGE)
        iteration = jnp.where(is_finite, state.iteration + 1, _MAX_ITERATIONS)
        return _AdaptationState(rule, initial_stage_rule, stage, iteration)

    initial_integrator = RadialIntegrator(evaluator, evaluator.stack.detach_parameters())
    initial_rule = _build_initial_rule(initial_integrator, records)
    final_state = lax.while_loop(
        lambda state: (state.stage < _CONVERGED_STAGE) & (state.iteration < _MAX_ITERATIONS),
        run_iteration,
        _AdaptationState(initial_rule, initial_rule, jnp.zeros((), int), jnp.zeros((), int)),
    )
    return final_state.rule, final_state.stage == _CONVERGED_STAGE


def _build_initial_rule(integrator: RadialIntegrator, records: RadialRecords) -> RadialRule:
    """Return the initial quadrature rule of `integrator` for one row's censoring intervals.

    `records` holds those intervals. Each copula node's grid is centred on its typical frailty (the
    cumulative hazard divided by the generator's argument), and extends in both directions until the
    integrand should be negligible.
    """
    log_t_start, log_t_end = records.log_t.T
    log_t_end = jnp.where(records.degree > 0, log_t_end, 0.0)
    kernel = integrator.kernel
    cumhaz = kernel.cumhaz(kernel.from_log_generator_argument(log_t_end[:, None]))[:, 0]
    grid_centre = np.log(integrator.derivative_order) + log_t_end - jnp.log(cumhaz)
    grid_lower = jnp.minimum(jnp.maximum(log_t_start, log_t_end - 15), grid_centre) - 3
    grid_upper = grid_centre + 4 + 37 / jnp.maximum(records.degree, 1)
    grid = AdaptiveGrid(grid_lower, grid_centre, grid_upper, integrator.compute_step_size(records))
    zeros = jnp.zeros((len(log_t_end), MAX_CHUNK_COUNT * CHUNK_SIZE))
    saddle_point = zeros + (integrator.derivative_order - records.degree)[:, None]
    children = [
        _build_initial_rule(child, child_records)
        for child, child_records in zip(integrator.children, records.children, strict=True)
    ]
    return RadialRule(grid, saddle_point, saddle_point, zeros, children)


def _iterate_quadrature_rules(rule: RadialRule) -> Iterator[RadialRule]:
    """Yield the quadrature `rule`, and those of its descendant copula nodes, in pre-order."""
    yield rule
    for child in rule.children:
        yield from _iterate_quadrature_rules(child)


def _replace_weight_offsets(rule: RadialRule, offsets: Iterator[Array]) -> RadialRule:
    """Return a copy of the quadrature `rule` with new `log_weight_offsets`.

    `offsets` yields one array for `rule` and one for each of its descendants, in pre-order.
    """
    return rule._replace(
        log_weight_offsets=next(offsets),
        children=[_replace_weight_offsets(child, offsets) for child in rule.children],
    )


def _select_tree[Tree](condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """Return the pytree `if_true` where `condition` holds, and otherwise `if_false`."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def _refine_quadrature_rule(
    rule: RadialRule,
    initial_stage_rule: RadialRule,
    is_offset_stage: Array,
    proportions_and_saddle_updates: Iterator[tuple[Array, SaddlePointUpdate]],
) -> tuple[RadialRule, Array]:
    """Return an improved quadrature rule, and whether `rule` had already converged.

    `proportions_and_saddle_updates` yields a pair for `rule` and each of its descendants, in
    pre-order: each grid point's proportion of the integral, and the saddle point update.
    `is_offset_stage` marks the second stage of adaptation, at slightly increased copula parameters.
    The new grids then also cover those of `initial_stage_rule`, the result of the first stage.
    """
    integral_proportions, saddle_point_update = next(proportions_and_saddle_updates)
    integral_proportions = jnp.abs(integral_proportions)
    saddle_point, variance, standardised_step = map(merge_chunks, saddle_point_update)
    grid, has_converged = rule.grid.adapt_to_integrand(integral_proportions)
    grid = _select_tree(is_offset_stage, grid.merge_range(initial_stage_rule.grid), grid)
    has_converged &= ((standardised_step < 1) | (integral_proportions < 1e-8)).all()

    old_grid_points = rule.grid.compute_nodes_and_weights()[0]
    new_grid_points = jnp.minimum(
        grid.compute_nodes_and_weights()[0],
        old_grid_points[:, rule.grid.chunk_count * CHUNK_SIZE - 2, None],
    )
    interpolate = jax.vmap(jnp.interp)
    saddle_point = interpolate(new_grid_points, old_grid_points, saddle_point)
    variance = interpolate(new_grid_points, old_grid_points, variance)
    refined_child_rules = []
    for child_rule, initial_stage_child_rule in zip(
        rule.children, initial_stage_rule.children, strict=True
    ):
        refined_child_rule, has_child_converged = _refine_quadrature_rule(
            child_rule, initial_stage_child_rule, is_offset_stage, proportions_and_saddle_updates
        )
        refined_child_rules.append(refined_child_rule)
        has_converged &= has_child_converged
    refined_rule = RadialRule(
        grid, saddle_point, variance, rule.log_weight_offsets, refined_child_rules
    )
    return refined_rule, has_converged
