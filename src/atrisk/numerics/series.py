"""Arithmetic on truncated power series.

A series is a `FloatArray` with its coefficients along the first axis. Trailing zeros are
not stored, so constant and linear series are cheap. Results are truncated to `term_count`
coefficients. Functions of a series have the names of their scalar counterparts.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.numerics.convolution import multiply_polynomials, pad_leading_axis
from atrisk.numerics.extended_range import build_degree_array, convolve
from atrisk.numerics.float_array import FloatArray
from atrisk.numerics.loops import scan_with_checkpoints
from atrisk.numerics.special import exprel, log1prel, sum_leading_axis

_MAX_UNROLLED_TERMS = 13


def build_constant[S: FloatArray](value: float, like: S) -> S:
    """Return the constant `value` as a power series that broadcasts against the series `like`."""
    return like.from_array(np.full([1] * len(like.shape), value))


def add[S: FloatArray](x: S, y: S) -> S:
    """Return the sum of the power series `x` and `y`, which may have different lengths."""
    term_count = max(len(x), len(y))
    return x.resize(term_count) + y.resize(term_count)


def multiply[S: FloatArray](x: S, y: S, term_count: int) -> S:
    """Return the product of the power series `x` and `y`, up to `term_count` coefficients."""
    shorter, longer = sorted([x, y], key=len)
    if len(shorter) == 1:
        return longer * shorter
    return convolve(longer.resize(min(len(x) + len(y) - 1, term_count)), shorter)


def _solve_recurrence[S: FloatArray](
    x: S, weight: Callable[[Any, np.ndarray], Any], term_count: int
) -> S:
    """Return up to `term_count` coefficients of a power series y, defined by the series `x`.

    y[0] = 1, and n y[n] is the sum over j >= 1 of `weight(n, j)` x[j] y[n - j]. The differential
    equation of each elementary function gives a recurrence of this form.
    """
    constant_one = x.from_mask(np.ones((1, *x.shape[1:]), bool))
    if len(x) == 1:
        return constant_one
    j = build_degree_array(len(x) - 1, len(x.shape))[1:]
    if term_count <= 3:  # enough for a root search or a pair, and quicker to trace than a loop
        terms = [constant_one, x[1:2].multiply_mantissa(weight(1.0, j[:1]))]
        if term_count == 3:
            products = x[1:] * x.concatenate(terms[::-1][: len(j)])
            terms.append(products.multiply_mantissa(weight(2.0, j) / 2).sum().normalise()[None])
        return x.concatenate(terms)

    def compute_next_coefficient(previous_coefficients: S, index: Array) -> tuple[S, S]:
        n = index + 1.0
        # `previous_coefficients` holds y[n - 1], y[n - 2], ...
        weighted_products = (x[1:] * previous_coefficients).multiply_mantissa(weight(n, j) / n)
        coefficient = weighted_products.sum().normalise()
        return x.concatenate([coefficient[None], previous_coefficients[:-1]]), coefficient

    _, higher_coefficients = scan_with_checkpoints(
        compute_next_coefficient, constant_one.resize(len(x) - 1), term_count - 1
    )
    return x.concatenate([constant_one, higher_coefficients])


def _replace_constant_term[S: FloatArray](constant_term: S, x: S) -> S:
    return constant_term if len(x) == 1 else x.concatenate([constant_term, x[1:]])


def exp[S: FloatArray](x: S, term_count: int) -> S:
    """Return exp(x) for the power series `x`, up to `term_count` coefficients."""
    constant_term = x.exp(jnp.clip(x[:1].to_array(), -1e12, 1e12))
    return constant_term * _solve_recurrence(x, lambda n, j: j, term_count)


def log[S: FloatArray](x: S, term_count: int) -> S:
    """Return log(x) for the power series `x`, up to `term_count` coefficients."""
    log_series = _solve_recurrence(x / x[:1], lambda n, j: j - n * (n != j), term_count)
    return _replace_constant_term(x.from_array(x[:1].log()), log_series)


def _correct_constant_term[S: FloatArray](x: S, quotient: Callable[[Array], Array], result: S) -> S:
    """Return `result`, the series of f(x), with an accurate constant term for x near 0.

    There the constant term is recomputed as x * `quotient(x)`, where `quotient(x)` is f(x) / x.
    """
    x_constant_term = x[:1].to_array()
    is_small = jnp.abs(x_constant_term) < 0.5
    accurate_constant_term = x[:1] * x.from_array(
        quotient(jnp.where(is_small, x_constant_term, 0.0))
    )
    return _replace_constant_term(x.where(is_small, accurate_constant_term, result[:1]), result)


def expm1[S: FloatArray](x: S, term_count: int) -> S:
    """Return exp(x) - 1 for the power series `x`, up to `term_count` coefficients."""
    return _correct_constant_term(x, exprel, add(exp(x, term_count), build_constant(-1.0, x)))


def log1p[S: FloatArray](x: S, term_count: int) -> S:
    """Return log(1 + x) for the power series `x`, up to `term_count` coefficients."""
    return _correct_constant_term(x, log1prel, log(add(x, build_constant(1.0, x)), term_count))


def _expand_quotient[S: FloatArray](
    x: S,
    a: S,
    quotient: Callable[[Array], Array],
    function: Callable[[S, int], S],
    derivative: S,
    term_count: int,
) -> S:
    """Return `function(a x) / a` for the power series `x`, up to `term_count` coefficients.

    `a` is a constant, and `derivative` is the series of the result's derivative in x. `quotient(u)`
    is the scalar function(u) / u, which replaces the division where a x is small.
    """
    a_times_x = (a * x[:1]).to_array()
    is_small = jnp.abs(a_times_x) < 0.5
    constant_term_near_zero = x[:1] * x.from_array(quotient(jnp.where(is_small, a_times_x, 0.0)))
    constant_one = build_constant(1.0, x)
    numerator = function(x.where(is_small, constant_one, a * x[:1]), 1)
    constant_term = x.where(
        is_small,
        constant_term_near_zero,
        numerator / x.where(is_small, constant_one, a),
    )
    return _integrate_derivative(constant_term, derivative, x, term_count)


def _integrate_derivative[S: FloatArray](
    constant_term: S, derivative: S, x: S, term_count: int
) -> S:
    """Return f(x) for the power series `x`, up to `term_count` coefficients.

    `constant_term` is f(x[0]), and `derivative` is the power series f'(x).
    """
    if len(x) == 1:
        return constant_term
    n = x.from_array(build_degree_array(term_count - 1, len(x.shape))[1:])
    x_derivative = x[1:] * n[: len(x) - 1]
    integrand = multiply(x_derivative, derivative[: term_count - 1], term_count - 1)
    return x.concatenate([constant_term, integrand / n[: len(integrand)]])


def log1p_quotient[S: FloatArray](a: S, x: S, term_count: int) -> S:
    """Return log(1 + a x) / a for the power series `x`, up to `term_count` coefficients.

    `a` is a constant series, which may be 0.
    """
    derivative = reciprocal(add(a * x, build_constant(1.0, x)), term_count)
    return _expand_quotient(x, a, log1prel, log1p, derivative, term_count)


def expm1_quotient[S: FloatArray](a: S, x: S, term_count: int) -> S:
    """Return (exp(a x) - 1) / a for the power series `x`, up to `term_count` coefficients.

    `a` is a constant series, which may be 0.
    """
    return _expand_quotient(x, a, exprel, expm1, exp(a * x, term_count), term_count)


def expand_power_integral[S: FloatArray](a: S, b: S, x: S, term_count: int) -> S:
    """Return the integral of (1 + a s)^(b / a) over s from 0 to the power series `x`.

    `a` and `b` are constant series. The result has up to `term_count` coefficients.
    """
    # Composing `expm1_quotient` with `log1p_quotient` would cancel where b is small relative to a.
    log_quotient_series = log1p_quotient(a, x, term_count)
    constant_term = expm1_quotient(a + b, log_quotient_series[:1], 1)
    return _integrate_derivative(
        constant_term, exp(b * log_quotient_series, term_count), x, term_count
    )


def _compute_relative_power[S: FloatArray](x: S, exponent: Array | float, term_count: int) -> S:
    """Return (x / x[0]) ** `exponent` for the power series `x`, up to `term_count` coefficients."""
    return _solve_recurrence(x / x[:1], lambda n, j: exponent * j - (n - j), term_count)


def power[S: FloatArray](x: S, exponent: Array | float, term_count: int) -> S:
    """Return x ** `exponent` for the power series `x`, up to `term_count` coefficients.

    The constant term of `x` must be positive.
    """
    return x.exp(exponent * x[:1].log()) * _compute_relative_power(x, exponent, term_count)


def reciprocal[S: FloatArray](x: S, term_count: int) -> S:
    """Return 1 / x for the power series `x`, up to `term_count` coefficients."""
    return _compute_relative_power(x, -1.0, term_count) / x[:1]


def expand_integer_power[S: FloatArray](x: S, exponent: int, term_count: int) -> S:
    """Return x ** `exponent` for the power series `x`, up to `term_count` coefficients.

    Repeated squaring allows a constant term of either sign.
    """
    if exponent < 0:
        return expand_integer_power(reciprocal(x, term_count), -exponent, term_count)
    if exponent == 0:
        return build_constant(1.0, x)
    half_exponent_power = expand_integer_power(x, exponent // 2, term_count)
    even_power = multiply(half_exponent_power, half_exponent_power, term_count)
    return multiply(even_power, x, term_count) if exponent % 2 else even_power


def logistic[S: FloatArray](x: S, term_count: int) -> S:
    """Return 1 / (1 + exp(-x)) for the power series `x`, up to `term_count` coefficients."""
    return reciprocal(add(exp(-x, term_count), build_constant(1.0, x)), term_count)


def tanh[S: FloatArray](x: S, term_count: int) -> S:
    """Return tanh(x) for the power series `x`, up to `term_count` coefficients."""
    numerator = expm1(x * build_constant(2.0, x), term_count)
    denominator = add(numerator, build_constant(2.0, x))
    return multiply(numerator, reciprocal(denominator, term_count), term_count)


def compute_power_matrix(coefficients: Array) -> Array:
    """Return the matrix M, where M[n, k] is the coefficient of s^n in g(s)^k.

    `coefficients` holds the series g, in float64 along the first axis.
    """
    term_count = len(coefficients)

    def compute_next_power(current_power: Array, _: Array) -> tuple[Array, Array]:
        return multiply_polynomials(current_power, coefficients, term_count), current_power

    is_constant_term = build_degree_array(term_count - 1, coefficients.ndim) == 0
    constant_one = jnp.broadcast_to(is_constant_term, coefficients.shape).astype(float)
    _, power_coefficients = scan_with_checkpoints(compute_next_power, constant_one, term_count)
    return power_coefficients.swapaxes(0, 1)


def solve_inner_powers(composed: Array, outer: Array) -> Array:
    """Solve outer(g(s)) = composed(s) for the power series g, and return its powers.

    Element [n, k] of the result is the coefficient of s^n in g(s)^k. `composed` and `outer` hold
    float64 coefficients along the first axis, with constant term 0 and linear coefficient 1.
    """
    term_count = len(outer)
    if term_count <= _MAX_UNROLLED_TERMS:
        return _solve_inner_powers_unrolled(composed, outer)
    degree = build_degree_array(term_count - 1, outer.ndim)

    def compute_next_row(
        carry: tuple[Array, Array], index: Array
    ) -> tuple[tuple[Array, Array], Array]:
        # g^k = g * g^(k-1) determines the new row except for the coefficient of g itself, which
        # is the residual of the composition. `previous_rows` holds the previous rows, newest first.
        inner_coefficients, previous_rows = carry
        row = pad_leading_axis(
            sum_leading_axis(inner_coefficients[1:, None] * previous_rows), 1, -1
        )
        coefficient = composed[index + 1] - sum_leading_axis(outer * row)
        row = jnp.where(degree == 1, coefficient, row)
        inner_coefficients = jnp.where(degree == index + 1, coefficient, inner_coefficients)
        return (inner_coefficients, jnp.concatenate([row[None], previous_rows[:-1]])), row

    first_row = jnp.broadcast_to(degree == 0, outer.shape).astype(float)[None]
    previous_rows = jnp.concatenate([first_row, jnp.zeros((term_count - 2, *outer.shape))])
    _, rows = scan_with_checkpoints(
        compute_next_row, (jnp.zeros_like(outer), previous_rows), term_count - 1
    )
    return jnp.concatenate([first_row, rows])


def _solve_inner_powers_unrolled(composed: Array, outer: Array) -> Array:
    """Return the coefficient of s^n in g(s)^k at [n, k], where outer(g(s)) = composed(s).

    This is `solve_inner_powers` with its loop unrolled, which skips the 5/6 of terms that are zero.
    """
    term_count = len(outer)
    rows = [jnp.ones_like(outer[:1])]  # rows[n - 1] holds M[n, 1], ..., M[n, n]
    for n in range(2, term_count):
        products = (pad_leading_axis(rows[j][:1] * rows[n - 2 - j], 0, j) for j in range(n - 1))
        higher_power_coefficients = sum(products, jnp.zeros(()))
        coefficient = composed[n] - sum_leading_axis(outer[2 : n + 1] * higher_power_coefficients)
        rows.append(jnp.concatenate([coefficient[None], higher_power_coefficients]))
    padded_rows = [pad_leading_axis(row, 1, term_count - 1 - len(row)) for row in rows]
    return jnp.stack([pad_leading_axis(rows[0], 0, term_count - 1), *padded_rows])
