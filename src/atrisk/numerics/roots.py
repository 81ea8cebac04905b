"""Numerical inversion of an increasing function, differentiable to any order."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from atrisk.numerics.loops import save_for_backward_pass
from atrisk.numerics.primitives import compute_sparse_jvp, register_implementation
from atrisk.numerics.special import reciprocal

_MAX_ITERATIONS = 100


class _BracketState(NamedTuple):
    """The loop state of a bracketed Newton search: `x` lies between `lower` and `upper`."""

    x: Array
    lower: Array
    upper: Array
    is_done: Array
    iteration: Array


def invert_increasing_function(
    function: Callable[[Array], tuple[Array, Array]], target: Array, initial_guess: Array
) -> Array:
    """Solve function(x) = `target` elementwise, and return x, or NaN where no root is found.

    `function` must be positive and increasing, and returns its value and its derivative.
    """
    # The arrays in the closure of `function` become explicit, and the search gets constant copies.
    jaxpr = jax.make_jaxpr(function)(initial_guess)
    closure_values = list(map(jnp.asarray, jaxpr.consts))
    constant_closure_values = lax.stop_gradient(closure_values)
    open_jaxpr = jaxpr.jaxpr

    def compute_residual(x: Array, target: Array, *closure_values: Array) -> Array:
        value, _ = jax.core.eval_jaxpr(open_jaxpr, closure_values, x)
        return value - target

    root = _search_root(
        lambda x: jax.core.eval_jaxpr(open_jaxpr, constant_closure_values, x),
        *lax.stop_gradient((target, initial_guess)),
    )
    return _implicit_root_primitive.bind(
        root, jnp.asarray(target), *closure_values, function=compute_residual
    )


def _search_root(
    function: Callable[[Array], Sequence[Array]], target: Array, initial_guess: Array
) -> Array:
    """Return the root for `invert_increasing_function`, whose arguments must be constant here."""

    def take_step(search_state: _BracketState) -> _BracketState:
        x = search_state.x
        value, derivative = function(x)
        is_above_target = value > target
        lower = jnp.where(is_above_target, search_state.lower, x)
        upper = jnp.where(is_above_target, x, search_state.upper)
        # Apply Newton's method to log(function), which is nearly linear for most generators.
        max_step_size = 2 + jnp.abs(x)
        newton_x = x + jnp.clip(
            jnp.log(target / value) * value / derivative, -max_step_size, max_step_size
        )
        # Reject a step that leaves the bracket, or that crosses most of it, since such steps can
        # cycle on a sigmoid function. Bisect instead, or double x while the bracket is unbounded.
        is_in_bracket = (newton_x >= lower) & (newton_x <= upper)
        use_newton = is_in_bracket & (jnp.abs(newton_x - x) <= 0.75 * (upper - lower))
        bisection_x = jnp.clip((lower + upper) / 2, x - max_step_size, x + max_step_size)
        next_x = jnp.where(use_newton, newton_x, bisection_x)
        has_converged = jnp.abs(next_x - x) < jnp.where(use_newton, 1e-8, 1e-14 * max_step_size)
        # A target below the function's rounding error is only approached asymptotically.
        has_stalled = (jnp.abs(value - target) < 1e-14) & (derivative < 1e-6 * jnp.abs(value))
        return _BracketState(
            x=jnp.where(search_state.is_done | has_stalled, x, next_x),
            lower=lower,
            upper=upper,
            is_done=search_state.is_done | has_converged | has_stalled,
            iteration=search_state.iteration + 1,
        )

    def should_continue(search_state: _BracketState) -> Array:
        return ~search_state.is_done.all() & (search_state.iteration < _MAX_ITERATIONS)

    infinity = jnp.full_like(initial_guess, jnp.inf)
    is_finite = jnp.isfinite(target)
    initial_state = _BracketState(initial_guess, -infinity, infinity, ~is_finite, jnp.asarray(0))
    final_state = lax.while_loop(should_continue, take_step, initial_state)
    return save_for_backward_pass(
        jnp.where(final_state.is_done & is_finite, final_state.x, jnp.nan)
    )


# Returns its first operand x, with the derivatives that keep the residual at zero.
# `function(x, *other_operands)` returns that residual. This is quicker to trace than
# `lax.custom_root`, and NumPy can evaluate it.
_implicit_root_primitive = Primitive("atrisk_implicit_root")


def _compute_root_jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, function: Callable[..., Any]
) -> tuple[Array, Any]:
    """Return the root and its tangent, by the implicit function theorem."""
    root = _implicit_root_primitive.bind(*primals, function=function)
    parameters = primals[1:]
    _, residual_tangent = compute_sparse_jvp(partial(function, root), parameters, tangents[1:])
    # The derivative that steers the search can be less precise than this one.
    _, derivative = jax.jvp(lambda x: function(x, *parameters), (root,), (jnp.ones_like(root),))
    return root, residual_tangent * -reciprocal(derivative)


def _apply_root_batching_rule(
    operands: Sequence[Array], batch_axes: Sequence[int | None], *, function: Callable[..., Any]
) -> tuple[Array, int]:
    """Return the root for `operands` that are batched along `batch_axes`, and its batch axis."""
    roots = jax.vmap(lambda root, *_: root, tuple(batch_axes))(*operands)
    batched_function = jax.vmap(function, (0, *batch_axes[1:]))
    return _implicit_root_primitive.bind(roots, *operands[1:], function=batched_function), 0


register_implementation(_implicit_root_primitive, lambda root, *_, function: root)
_implicit_root_primitive.def_abstract_eval(lambda root, *_, function: root)
ad.primitive_jvps[_implicit_root_primitive] = _compute_root_jvp
batching.primitive_batchers[_implicit_root_primitive] = _apply_root_batching_rule
