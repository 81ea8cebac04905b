"""Elementary functions whose direct JAX implementation loses precision, range or speed."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.numerics.primitives import define_primitive

# For |x| below this, the second derivative of f(x) / x has lost three digits to cancellation,
# and the Taylor series in this module are exact to rounding error.
_TAYLOR_SERIES_THRESHOLD = 0.01
_MANTISSA_BITS = 52


def evaluate_polynomial(coefficients: Sequence[float] | np.ndarray, x: Array) -> Array:
    """Evaluate a polynomial at `x` by Horner's rule. `coefficients` starts with the constant."""
    result = jnp.asarray(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


def log_rising_factorial(n: np.ndarray, theta: Any) -> Any:
    """Return the log of the rising factorial 1 (1 + theta) ... (1 + (n - 1) theta).

    `n` must be 0, 1, 2, ... along its first axis. The result is a JAX array if `theta` is one.
    """
    factors_minus_one = np.maximum(n - 1, 0) * theta
    return factors_minus_one.__array_namespace__().log1p(factors_minus_one).cumsum(0)


# 1 / x. JAX's derivative rule forms x^-2 and then x^-3, which overflow long before 1 / x does.
reciprocal = define_primitive(
    "reciprocal", lambda x: 1 / x, lambda tangent, value, x: -value * (tangent * value)
)


def _compute_vectorised_log(x: Array, x_minus_one: Array) -> Array:
    """Return log(x) using only operations that XLA vectorises. `x_minus_one` is used near x = 1."""
    # With f = reduced_argument, x = 2^exponent (1 + f), 1 + f is in [sqrt(1/2), sqrt(2)], and
    # log(1 + f) = 2 atanh(f / (2 + f)).
    bits = lax.bitcast_convert_type(x, np.int64)
    exponent = (bits - np.sqrt(0.5).view(np.int64)) >> _MANTISSA_BITS
    is_near_one = exponent == 0
    mantissa = lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), np.float64)
    reduced_argument = jnp.where(is_near_one, x_minus_one, mantissa - 1)
    atanh_series = evaluate_polynomial(
        2 / np.arange(1, 23, 2), jnp.square(reduced_argument / (2 + reduced_argument))
    )
    numerator = (
        exponent.astype(np.int32) * math.log(2) * (2 + reduced_argument)
        + reduced_argument * atanh_series
    )
    numerator = jnp.where(
        x > 0, jnp.where(x < np.inf, numerator, x), jnp.where(x == 0, -np.inf, np.nan)
    )
    # Divide last: XLA duplicates cheap operations in each consumer, but stores a quotient.
    return numerator / (2 + reduced_argument)


# These agree with JAX's to a few ulps, and are vectorised on a CPU, which XLA's are not.
log = define_primitive(
    "log",
    jnp.log,
    lambda tangent, _, x: tangent * reciprocal(x),
    cpu_function=lambda x: _compute_vectorised_log(x, x - 1),
)
log1p = define_primitive(
    "log1p",
    jnp.log1p,
    lambda tangent, _, x: tangent * reciprocal(1 + x),
    cpu_function=lambda x: _compute_vectorised_log(1 + x, x),
)

# Replace subnormal numbers, which are too imprecise for a logarithm, by 0. XLA does so on a CPU.
flush_subnormals = define_primitive(
    "flush_subnormals",
    lambda x: jnp.where(jnp.abs(x) < np.finfo(float).tiny, 0.0, x),
    lambda tangent, _, x: tangent,
    cpu_function=lambda x: x,
)


def _define_quotient(
    name: str,
    numerator: Callable[[Array], Array],
    numerator_derivative: Callable[[Array, Array], Array],
    taylor_coefficients: list[float],
) -> Callable[[Array], Array]:
    """Define the JAX primitive `name` for `numerator(x) / x`, and return a function that calls it.

    The quotient is 1 at x = 0, where `taylor_coefficients` is its Taylor series.
    `numerator_derivative(x, quotient)` returns the derivative of `numerator`.
    """
    derivative_coefficients = [k * coefficient for k, coefficient in enumerate(taylor_coefficients)]

    def compute_tangent(tangent: Array, value: Array, x: Array) -> Array:
        is_small = jnp.abs(x) < _TAYLOR_SERIES_THRESHOLD
        series_derivative = evaluate_polynomial(
            derivative_coefficients[1:], jnp.where(is_small, x, 0.0)
        )
        derivative_minus_quotient = numerator_derivative(x, value) - value
        closed_form_derivative = derivative_minus_quotient * reciprocal(jnp.where(is_small, 1.0, x))
        return jnp.where(is_small, series_derivative, closed_form_derivative) * tangent

    def compute_quotient(x: Array) -> Array:
        # Complex division by a subnormal number overflows, where those are not flushed to zero.
        return jnp.where(jnp.abs(x) < 1e-300, 1.0, numerator(x) / x)

    return define_primitive(name, compute_quotient, compute_tangent)


# exprel(x) = (exp(x) - 1) / x and log1prel(x) = log(1 + x) / x
_EXPREL_COEFFICIENTS = [1 / math.factorial(k + 1) for k in range(8)]
_LOG1PREL_COEFFICIENTS = [(-1) ** k / (k + 1) for k in range(10)]
exprel = _define_quotient(
    "exprel", jnp.expm1, lambda x, quotient: 1 + x * quotient, _EXPREL_COEFFICIENTS
)
log1prel = _define_quotient(
    "log1prel", log1p, lambda x, _: reciprocal(1 + x), _LOG1PREL_COEFFICIENTS
)
complex_log1prel = _define_quotient(
    "complex_log1prel", jnp.log1p, lambda x, _: 1 / (1 + x), _LOG1PREL_COEFFICIENTS
)


def log_or_zero(cumhaz: Array) -> Array:
    """Return log(`cumhaz`), or 0 with a finite gradient where the cumulative hazard is 0.

    A zero cumulative hazard means that nothing was observed, so any finite value is valid.
    """
    return log(jnp.where(cumhaz == 0, 1.0, cumhaz))


def log1mexp(x: Array) -> Array:
    """Return log(1 - exp(x)) for x <= 0, without cancellation (Maechler 2012)."""
    is_near_zero = x > -math.log(2)
    return jnp.where(
        is_near_zero,
        log(-jnp.expm1(jnp.where(is_near_zero, x, -1.0))),
        log1p(-jnp.exp(jnp.where(is_near_zero, -1.0, x))),
    )


def sum_leading_axis(array: Array) -> Array:
    """Sum `array` over its first axis."""
    # XLA would fuse `sum` with the computation of `array` into a slow loop, but not a dot product.
    return jnp.tensordot(jnp.ones(len(array)), array, 1)


def log_exprel(x: Array) -> Array:
    """Return log((exp(x) - 1) / x) for real or complex x, without overflow."""
    is_large = x.real > 30
    large_x = jnp.where(is_large, x, 30.0)
    small_x = jnp.where(is_large, 0.0, x)
    asymptotic_value = large_x - jnp.log(large_x) - jnp.exp(-large_x)
    return jnp.where(is_large, asymptotic_value, jnp.log(exprel(small_x)))


def complement_cumhaz(x: Array) -> Array:
    """Return -log(1 - exp(-x)), the cumulative hazard of the probability 1 - exp(-x).

    Unlike `log1mexp`, this uses only operations that `taylor.expand` supports.
    """
    is_small = x < math.log(2)
    small_x = jnp.where(is_small, x, 0.5)
    large_x = jnp.where(is_small, 1.0, x)
    return -jnp.where(is_small, jnp.log(-jnp.expm1(-small_x)), jnp.log1p(-jnp.exp(-large_x)))


def complement_log_cumhaz(log_x: Array) -> Array:
    """Return log(y), where exp(-x) + exp(-y) = 1 and x = exp(`log_x`).

    This converts log(-log p) to log(-log(1 - p)), even if x or y underflows.
    """
    is_small = log_x < -40
    is_large = log_x > 3.7
    closed_form_value = log(-log1mexp(-jnp.exp(jnp.where(is_small | is_large, 0.0, log_x))))
    asymptotic_value = jnp.where(
        is_small, log(-jnp.minimum(log_x, -1.0)), -jnp.exp(jnp.minimum(log_x, 69.0))
    )
    return jnp.where(is_small | is_large, asymptotic_value, closed_form_value)


# `jax.jit` records the names of the next three functions in a jaxpr, where `taylor.expand`
# recognises them and substitutes series that are exact at a = 0.


@jax.jit
def log1p_quotient(a: Array | float, x: Array) -> Array:
    """Return log(1 + a x) / a, which is x at a = 0."""
    return x * log1prel(a * x)


@jax.jit
def expm1_quotient(a: Array | float, x: Array) -> Array:
    """Return (exp(a x) - 1) / a, which is x at a = 0."""
    return x * exprel(a * x)


@jax.jit
def power_integral(a: Array | float, b: Array | float, x: Array) -> Array:
    """Return the integral of (1 + a s)^(b / a) over s from 0 to x."""
    return expm1_quotient(a + b, log1p_quotient(a, x))
