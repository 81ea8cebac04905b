"""Batched integration over the real line, with a trapezoid rule fitted to each integrand's peak.

For a smooth integrand that is negligible at both ends, the error decreases exponentially with the
number of nodes. Unlike Gauss-Hermite quadrature, this holds however skewed the integrand is.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from atrisk.numerics.loops import map_quadrature_nodes
from atrisk.numerics.nan_masking import mask_invalid

_LOG_INTEGRAND_DROP = 30.0  # the range ends where the log integrand is this far below its peak
# In cycles per step. The quadrature error is the integrand's Fourier amplitude at frequency 1,
# which is about the amplitude at this frequency to the power 2.5.
_ERROR_CHECK_FREQUENCY = 0.4
_MAX_ROOT_ITERATIONS = 80


class TrapezoidRule(NamedTuple):
    """The nodes, log summands and error status of trapezoid quadrature for a batch of integrals."""

    points: Array  # (nodes, integrals)
    log_terms: Array  # log(weight * integrand), of shape (nodes, integrals)
    is_accurate: Array  # whether each integral passed the error checks

    def compute_log_integral(self) -> Array:
        """Return the log of each integral, or NaN where it failed the error checks."""
        return mask_invalid(self.is_accurate, logsumexp(self.log_terms, axis=0))


def integrate_unimodal(
    log_integrand: Callable[[Any, Array], Array],
    arguments: Any,
    mode_guess: Array,
    node_count: int,
    max_step: Array | None = None,
) -> TrapezoidRule:
    """Integrate the unimodal exp(`log_integrand(arguments, x)`) over x, to about eleven digits.

    `mode_guess` starts the search for each mode. `max_step` is a node spacing known to resolve all
    features of the integrand. Without it, the error check is stricter.
    """
    detached_integrand = partial(log_integrand, lax.stop_gradient(arguments))
    log_peak, lower, upper = _find_integration_range(
        detached_integrand, lax.stop_gradient(mode_guess)
    )
    step = (upper - lower) / (node_count - 1)
    points = lower + step * np.arange(node_count).reshape(-1, *[1] * lower.ndim)
    elements_per_node = max(np.size(leaf) for leaf in jax.tree.leaves((arguments, mode_guess)))
    log_integrand_values = map_quadrature_nodes(
        partial(log_integrand, arguments), points, elements_per_node
    )

    relative_integrand_values = jnp.exp(lax.stop_gradient(log_integrand_values) - log_peak)
    fourier_amplitude = _compute_fourier_amplitude(relative_integrand_values)
    is_step_small_enough = (
        fourier_amplitude < 2e-6
        if max_step is None
        else (fourier_amplitude < 5e-5) & (step <= max_step)
    )
    endpoint_value = jnp.maximum(relative_integrand_values[0], relative_integrand_values[-1])
    are_tails_negligible = endpoint_value < np.exp(3 - _LOG_INTEGRAND_DROP)
    return TrapezoidRule(
        points, log_integrand_values + jnp.log(step), is_step_small_enough & are_tails_negligible
    )


def _compute_fourier_amplitude(values: Array) -> Array:
    """Return the Fourier amplitude of the integrand `values`, divided by their sum over axis 0.

    The amplitude is at `_ERROR_CHECK_FREQUENCY`, and indicates the error of the trapezoid rule.
    """
    phases = 2 * np.pi * _ERROR_CHECK_FREQUENCY * np.arange(len(values))
    fourier_basis = np.array([np.ones(len(values)), np.cos(phases), np.sin(phases)])
    value_sum, cosine_sum, sine_sum = jnp.tensordot(fourier_basis, values, 1)
    return jnp.hypot(cosine_sum, sine_sum) / value_sum


def _find_integration_range(
    log_integrand: Callable[[Array], Array], mode_guess: Array
) -> tuple[Array, Array, Array]:
    """Return the maximum value of `log_integrand`, and the lower and upper limits of integration.

    The search for the maximum starts at `mode_guess`. The integrand is negligible at the limits.
    """

    def compute_gradient(x: Array) -> Array:
        return _compute_value_and_derivative(log_integrand, x)[1]

    mode, curvature = _find_root(
        compute_gradient,
        mode_guess,
        lambda gradient, hessian: gradient * gradient < -0.01 * hessian,
    )
    log_peak = log_integrand(mode)
    search_directions = np.array([-1.0, 1.0]).reshape(2, *[1] * mode.ndim)

    def compute_integration_limit_residual(log_distances_from_mode: Array) -> Array:
        log_integrand_drop = log_peak - jax.vmap(log_integrand)(
            mode + search_directions * jnp.exp(log_distances_from_mode)
        )
        return -jnp.log(jnp.maximum(log_integrand_drop / _LOG_INTEGRAND_DROP, 1e-6))

    # Start from the distance that is exact for a Gaussian integrand.
    squared_distance_from_mode = jnp.where(curvature < 0, -2 * _LOG_INTEGRAND_DROP / curvature, 1.0)
    initial_log_distance = jnp.log(squared_distance_from_mode) / 2
    log_distances_from_mode, _ = _find_root(
        compute_integration_limit_residual,
        jnp.stack([initial_log_distance, initial_log_distance]),
        lambda residual, _: jnp.abs(residual) < 0.05,
    )
    return (
        log_peak,
        mode - jnp.exp(log_distances_from_mode[0]),
        mode + jnp.exp(log_distances_from_mode[1]),
    )


def _compute_value_and_derivative(
    function: Callable[[Array], Array], x: Array
) -> tuple[Array, Array]:
    return jax.jvp(function, (x,), (jnp.ones_like(x),))


class _RootSearchState(NamedTuple):
    """The loop state of `_find_root`: the root lies between `lower` and `upper`."""

    x: Array
    derivative: Array
    lower: Array
    upper: Array
    step_size: Array
    is_done: Array
    iteration: Array


def _find_root(
    function: Callable[[Array], Array],
    initial_x: Array,
    has_converged: Callable[[Array, Array], Array],
) -> tuple[Array, Array]:
    """Return a root of the elementwise, decreasing `function`, and the derivative at that root.

    The search stops when `has_converged(value, derivative)`. A NaN value is treated as an overflow,
    with the root lying towards x = 0.
    """

    def take_step(state: _RootSearchState) -> _RootSearchState:
        x = state.x
        value, derivative = _compute_value_and_derivative(function, x)
        is_below_root = jnp.where(jnp.isnan(value), x < 0, value > 0)
        lower = jnp.where(is_below_root, x, state.lower)
        upper = jnp.where(is_below_root, state.upper, x)
        # Newton steps do not shrink where the function is exponential. There, double the step
        # until the root is bracketed, and then bisect.
        newton_x = x - value / derivative
        is_in_bracket = (newton_x > lower) & (newton_x < upper)
        use_newton = is_in_bracket & (jnp.abs(newton_x - x) < 0.7 * state.step_size)
        x_after_doubled_step = x + jnp.where(is_below_root, 2, -2) * state.step_size
        fallback_x = jnp.where(upper - lower < np.inf, (lower + upper) / 2, x_after_doubled_step)
        next_x = jnp.where(use_newton, newton_x, fallback_x)
        is_done = has_converged(value, derivative)
        return _RootSearchState(
            x=jnp.where(is_done, x, next_x),
            derivative=derivative,
            lower=lower,
            upper=upper,
            step_size=jnp.abs(next_x - x),
            is_done=is_done,
            iteration=state.iteration + 1,
        )

    def should_continue(state: _RootSearchState) -> Array:
        return ~state.is_done.all() & (state.iteration < _MAX_ROOT_ITERATIONS)

    ones = jnp.ones_like(initial_x)
    initial_state = _RootSearchState(
        x=initial_x,
        derivative=ones,
        lower=-np.inf * ones,
        upper=np.inf * ones,
        step_size=2 * ones,
        is_done=ones < 0,
        iteration=jnp.zeros((), int),
    )
    final_state = lax.while_loop(should_continue, take_step, initial_state)
    return final_state.x, final_state.derivative
