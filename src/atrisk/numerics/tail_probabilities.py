"""Log tail probabilities of the normal and log-gamma distributions, with exact derivatives.

JAX's implementations lose precision for probabilities near 1, underflow, or have no second
derivative.

The log-gamma distribution is that of w = log(q^2 G) / q, where G is gamma with shape 1 / q^2
(Prentice 1974). Its mode is 0, and it passes smoothly through the standard normal at q = 0.
"""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.numerics.elementwise import differentiate_elementwise
from atrisk.numerics.primitives import define_primitive
from atrisk.numerics.special import evaluate_polynomial, exprel, log

_LOG_SQRT_2PI = math.log(2 * math.pi) / 2
_TERM_COUNT = 32  # of both the Gauss-Legendre rule and the incomplete gamma series
_LOG_DENSITY_DROP = 38.0  # integration stops where the log density has decreased by this much
_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(_TERM_COUNT)
_STIRLING_COEFFICIENTS = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
# The asymptotic series in 1 / z^2 of z times the normal Mills ratio.
_MILLS_RATIO_COEFFICIENTS = [(-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(11)]


def normal_log_density(z: Array) -> Array:
    """Return the log density of the standard normal distribution at `z`."""
    return -z * z / 2 - _LOG_SQRT_2PI


def normal_log_tail(z: Array) -> tuple[Array, Array]:
    """Return log P(Z > |z|) for a standard normal Z, and whether that is the upper tail at `z`."""
    is_upper = z > 0
    absolute_z = jnp.where(is_upper, z, -z)
    is_large = absolute_z > 15
    large_z = jnp.where(is_large, absolute_z, 15.0)
    mills_ratio = evaluate_polynomial(_MILLS_RATIO_COEFFICIENTS, 1 / large_z / large_z) / large_z
    erfc_tail_probability = lax.erfc(jnp.where(is_large, 0.0, absolute_z) / math.sqrt(2)) / 2
    log_mills_ratio_or_tail = log(jnp.where(is_large, mills_ratio, erfc_tail_probability))
    return log_mills_ratio_or_tail + jnp.where(
        is_large, normal_log_density(absolute_z), 0.0
    ), is_upper


@functools.cache
def _get_exp_remainder(order: int) -> Callable[[Array], Array]:
    """Return a primitive for the derivative of (exp(u) - 1 - u) / u^2 of the given `order`.

    These explicit derivatives compile to shorter programs than automatic differentiation gives.
    """
    coefficients = [math.perm(k, order) / math.factorial(k + 2) for k in range(order, order + 12)]

    def compute_value(u: Array) -> Array:
        is_small = jnp.abs(u) < 0.25
        divisor = jnp.where(is_small, 1.0, u)
        numerator = jnp.exp(divisor) - (order < 2) - divisor * (order < 1)
        for k in range(1, min(order, 2) + 1):  # Leibniz's rule for u^2 times the quotient
            leibniz_factor = math.perm(order, k) * (2 * divisor) ** (2 - k)
            numerator -= leibniz_factor * _get_exp_remainder(order - k)(u)
        series_value = evaluate_polynomial(coefficients, u)
        return jnp.where(is_small, series_value, numerator / divisor) / divisor

    def compute_tangent(tangent: Array, value: Array, u: Array) -> Array:
        return _get_exp_remainder(order + 1)(u) * tangent

    return define_primitive(f"exp_remainder{order}", compute_value, compute_tangent)


@differentiate_elementwise
def _compute_stirling_error(q: Array) -> Array:
    """Return log Gamma(a) minus Stirling's approximation to it, at the shape a = 1 / q^2."""
    is_large_shape = q * q < 0.1
    # The asymptotic series needs a >= 10, so a smaller shape is shifted by 10 and corrected.
    gamma_shape = 1 / jnp.where(is_large_shape, 1.0, q * q)
    inverse_shape = jnp.where(is_large_shape, q * q, 1 / (gamma_shape + 10))
    rising_factorial = math.prod((gamma_shape + k for k in range(1, 10)), start=gamma_shape)
    shape_shift_correction = (
        (gamma_shape + 9.5) * jnp.log(gamma_shape + 10)
        - (gamma_shape - 0.5) * jnp.log(gamma_shape)
        - 10
        - jnp.log(rising_factorial)
    )
    series_sum = evaluate_polynomial(_STIRLING_COEFFICIENTS, inverse_shape * inverse_shape)
    stirling_error = inverse_shape * series_sum + jnp.where(
        is_large_shape, 0.0, shape_shift_correction
    )
    return lax.optimization_barrier(stirling_error)  # otherwise XLA recomputes it for each w


def log_gamma_log_density(w: Array, q: Array | float) -> Array:
    """Return the log density at `w` of the log-gamma distribution with shape parameter `q`."""
    return -w * w * _get_exp_remainder(0)(q * w) - _compute_stirling_error(q) - _LOG_SQRT_2PI


def _is_in_series_region(w: Array, q: Array) -> Array:
    """Return whether the log-gamma tail probability at `w` is computed by a power series.

    `q` is the shape parameter. Elsewhere, the probability is computed by quadrature.
    """
    return jnp.exp(q * w) <= jnp.maximum(4 * q * q, 0.3)


def _compute_log_density_decrease(
    distance: Array, curvature: Array, outward_q: Array, decay_rate: Array
) -> Array:
    """Return the decrease of the log-gamma log density over `distance`, away from the mode.

    `decay_rate` and `curvature` are its first two derivatives at distance 0. `outward_q` is the
    shape parameter q, negated in the lower tail.
    """
    nonlinear_decay_rate = curvature * distance * _get_exp_remainder(0)(outward_q * distance)
    return (nonlinear_decay_rate + decay_rate) * distance


def _find_integration_width(curvature: Array, outward_q: Array, decay_rate: Array) -> Array:
    """Return the distance into a log-gamma tail at which the density becomes negligible.

    There the log density has decreased by `_LOG_DENSITY_DROP`. At distance 0, that decrease has the
    slope `decay_rate` and the second derivative `curvature`. `outward_q` is the shape parameter q,
    negated in the lower tail.
    """

    def take_newton_step(_: Array, width: Array) -> Array:
        log_density_drop = _compute_log_density_decrease(width, curvature, outward_q, decay_rate)
        residual = log_density_drop - _LOG_DENSITY_DROP
        return width - residual / (curvature * width * exprel(outward_q * width) + decay_rate)

    # Start at the root of the quadratic approximation.
    sqrt_discriminant = jnp.hypot(decay_rate, jnp.sqrt(2 * _LOG_DENSITY_DROP * curvature))
    initial_width = 2 * _LOG_DENSITY_DROP / (decay_rate + sqrt_discriminant)
    return lax.fori_loop(0, 3, take_newton_step, initial_width)


@differentiate_elementwise
def _compute_log_mills_ratio(w: Array, q: Array) -> Array:
    """Return log(tail probability / density) at `w` for the log-gamma distribution of shape `q`."""
    use_series = _is_in_series_region(w, q)
    exp_qw = jnp.exp(q * w)
    outward_q = jnp.where(w > 0, q, -q)
    decay_rate = jnp.where(w > 0, w, -w) * exprel(q * w)
    # Both methods run for every element, so the unused one gets arguments that keep it finite.
    outward_q = jnp.where(use_series, 0.0, outward_q)
    decay_rate = jnp.where(use_series, 1.0, decay_rate)
    series_argument = jnp.where(use_series, exp_qw, 0.0)
    curvature = jnp.where(use_series, 1.0, exp_qw)
    integration_width = _find_integration_width(
        *lax.stop_gradient((curvature, outward_q, decay_rate))
    )

    # One loop accumulates the Gauss-Legendre sum and the power series in Horner's form.
    def add_terms(
        partial_sums: tuple[Array, Array], scan_input: Array
    ) -> tuple[tuple[Array, Array], None]:
        quadrature_sum, series_sum = partial_sums
        node, weight, k = scan_input
        distance = integration_width * (node + 1) / 2
        density = jnp.exp(
            -_compute_log_density_decrease(distance, curvature, outward_q, decay_rate)
        )
        quadrature_sum = quadrature_sum + weight / 2 * density
        series_sum = 1 + series_sum * series_argument / (1 + k * q * q)
        return (quadrature_sum, series_sum), None

    scan_inputs = jnp.column_stack(
        [_LEGENDRE_NODES, _LEGENDRE_WEIGHTS, np.arange(_TERM_COUNT, 0, -1)]
    )
    initial_sums = jnp.zeros_like(integration_width), jnp.ones_like(integration_width)
    (quadrature_sum, series_sum), _ = lax.scan(add_terms, initial_sums, scan_inputs)
    return log(jnp.where(use_series, jnp.abs(q) * series_sum, integration_width * quadrature_sum))


def log_gamma_log_tail(w: Array, q: Array) -> tuple[Array, Array]:
    """Return the log of a log-gamma tail probability at `w`, and whether it is the upper tail.

    `q` is the shape parameter. The tail is chosen so that its probability is not close to 1.
    """
    is_upper = jnp.where(_is_in_series_region(w, q), q < 0, w > 0)
    return log_gamma_log_density(w, q) + _compute_log_mills_ratio(w, q), is_upper
