"""Signed floating-point numbers with an unlimited exponent range.

The terms of a copula likelihood span thousands of orders of magnitude. Logarithms would cover that
range, but cannot represent a term that is exactly zero and has a nonzero derivative, as occurs
when a nested copula has its parent's parameter. A number is therefore stored as
`mantissa * exp(scale)`, and only the mantissa is differentiated.
"""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from atrisk.numerics.convolution import pad_leading_axis
from atrisk.numerics.float_array import FloatArray
from atrisk.numerics.primitives import define_primitive
from atrisk.numerics.special import log, sum_leading_axis

# The scale of a zero that has no derivative. Finite, so that differences of scales are never NaN.
LOG_ZERO = -1e30
_ZERO_SCALE_PENALTY = 2.0**50  # subtracted from the scale of a zero when scales are ranked
_DERIVATIVE_LOG_HEADROOM = 200  # how far the scale of a zero may exceed that of a sum
_MAX_EXP_ARGUMENT = 709.0
_MAX_TERMS_FOR_SLICING = 16  # slices run faster than a gather, but each slice adds compile time

# exp(x - c) at c = x: the value is 1, and the derivatives are those of an exponential.
_compute_exp_mantissa = define_primitive(
    "exp_mantissa",
    lambda x: jnp.where(jnp.isnan(x), x, 1.0),
    lambda tangent, value, x: value * tangent,
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExtendedFloat(FloatArray):
    """An array of extended-range numbers `mantissa * exp(scale)`. The fields have equal shapes."""

    scale: Array

    @classmethod
    def from_array(cls, values: ArrayLike) -> Self:
        mantissa = jnp.asarray(values, float)
        return cls(mantissa, jnp.zeros_like(mantissa)).normalise()

    @classmethod
    def exp(cls, exponent: Array) -> Self:
        return cls(_compute_exp_mantissa(exponent), lax.stop_gradient(exponent))

    @classmethod
    def from_mask(cls, mask: ArrayLike) -> Self:
        return cls(jnp.asarray(mask, float), jnp.where(mask, 0.0, LOG_ZERO))

    def pad(self, before: int, after: int) -> Self:
        return type(self)(
            pad_leading_axis(self.mantissa, before, after),
            pad_leading_axis(self.scale, before, after, LOG_ZERO),
        )

    def multiply_mantissa(self, factor: ArrayLike) -> Self:
        return type(self)(self.mantissa * factor, self.scale)

    def perturb(self, relative_errors: np.ndarray) -> Self:
        return type(self)(self.mantissa, self.scale + relative_errors * (1 + jnp.abs(self.scale)))

    def multiply_by_powers(self, log_base: Array) -> ExtendedFloat:
        """Multiply element k of the first axis by exp(k * `log_base`), for every k.

        `log_base` must be constant under differentiation.
        """
        exponents = build_degree_array(len(self) - 1, len(self.shape))
        return ExtendedFloat(self.mantissa, self.scale + exponents * log_base)

    def __neg__(self) -> Self:
        return type(self)(-self.mantissa, self.scale)

    def __mul__(self, other: ExtendedFloat) -> Self:
        return type(self)(self.mantissa * other.mantissa, self.scale + other.scale)

    def __truediv__(self, other: ExtendedFloat) -> Self:
        return type(self)(self.mantissa / other.mantissa, self.scale - other.scale)

    def __add__(self, other: ExtendedFloat) -> Self:
        # A zero determines the common scale only when both terms are zero.
        is_self_nonzero = self.mantissa != 0
        is_other_nonzero = other.mantissa != 0
        common_scale = jnp.where(
            is_self_nonzero == is_other_nonzero,
            jnp.maximum(self.scale, other.scale),
            jnp.where(is_self_nonzero, self.scale, other.scale),
        )
        return type(self)(
            self.to_relative_array(common_scale) + other.to_relative_array(common_scale),
            common_scale,
        )

    def compute_max_scale(self) -> Array:
        """Return the largest `scale` along the first axis, among the nonzero elements if any.

        Each element is `mantissa * exp(scale)`.
        """
        # A zero that carries a derivative must not make the nonzero terms underflow.
        scales_with_zeros_ranked_last = self.scale - jnp.where(
            self.mantissa == 0, _ZERO_SCALE_PENALTY, 0.0
        )
        max_scale = scales_with_zeros_ranked_last.max(0)
        is_all_zero = max_scale < -_ZERO_SCALE_PENALTY / 2
        return jnp.where(is_all_zero, max_scale + _ZERO_SCALE_PENALTY, max_scale)

    def sum(self) -> Self:
        if len(self) == 1:
            return self[0]
        common_scale = self.compute_max_scale()
        return type(self)(sum_leading_axis(self.to_relative_array(common_scale)), common_scale)

    def compute_derivative_safe_scale(self) -> Array:
        """Return a log scale for the first axis, relative to which no derivative overflows.

        It can exceed `compute_max_scale`, because an element that is exactly zero can have a
        derivative far larger than every value.
        """
        return jnp.maximum(self.compute_max_scale(), self.scale.max(0) - _DERIVATIVE_LOG_HEADROOM)

    def sum_preserving_derivatives(self) -> ExtendedFloat:
        """Sum over the first axis, without overflow in the derivatives of terms that are zero."""
        common_scale = self.compute_derivative_safe_scale()
        return ExtendedFloat(sum_leading_axis(self.to_relative_array(common_scale)), common_scale)

    def to_relative_array(self, reference_scale: ArrayLike) -> Array:
        """Return this array divided by exp(`reference_scale`), in float64."""
        # The upper bound prevents 0 * inf for a zero with a large scale.
        return self.mantissa * jnp.exp(jnp.minimum(self.scale - reference_scale, _MAX_EXP_ARGUMENT))

    def to_array(self) -> Array:
        return self.to_relative_array(0.0)

    def log(self) -> Array:
        return jnp.log(self.mantissa) + self.scale

    def normalise(self) -> Self:
        """Return an equal array with mantissas of -1, 0 or 1, which moves magnitudes to `scale`.

        This keeps the mantissas from overflowing in a loop.
        """
        magnitude = jnp.abs(lax.stop_gradient(self.mantissa))
        magnitude = jnp.where(magnitude == 0, 1.0, magnitude)
        return type(self)(self.mantissa / magnitude, self.scale + log(magnitude))


def build_degree_array(order: int, ndim: int) -> np.ndarray:
    """Return the floats 0, 1, ..., `order` along the first axis of an `ndim`-dimensional array."""
    return np.arange(order + 1.0).reshape(-1, *[1] * (ndim - 1))


def compute_factorials(order: int) -> ExtendedFloat:
    """Return the factorials of 0, ..., `order`, with shape (order + 1, 1, 1)."""
    return ExtendedFloat.exp(lax.lgamma(build_degree_array(order, 3) + 1))


def compute_finite_log(x: Array) -> Array:
    """Return log(x), with the finite value `LOG_ZERO` and a zero derivative where x is 0."""
    return jnp.where(x == 0, LOG_ZERO, log(jnp.where(x == 0, 1.0, x)))


def compute_powers(log_base: Array, order: int) -> ExtendedFloat:
    """Return exp(`log_base`) to the powers 0, ..., `order`, along a new first axis."""
    return ExtendedFloat.exp(build_degree_array(order, log_base.ndim + 1) * log_base)


def convolve[S: FloatArray](longer: S, shorter: S) -> S:
    """Multiply the polynomials `longer` and `shorter`, keeping len(`longer`) coefficients.

    Coefficients run along the first axis.
    """
    max_shift = len(shorter) - 1
    padded_longer = longer.pad(max_shift, 0)
    if len(shorter) <= _MAX_TERMS_FOR_SLICING:
        shifts = range(len(shorter))
        shifted_coefficients = longer.concatenate(
            [
                padded_longer[None, max_shift - shift : len(padded_longer) - shift]
                for shift in shifts
            ]
        )
    else:
        shifted_coefficients = padded_longer[
            max_shift - np.arange(len(shorter))[:, None] + np.arange(len(longer))
        ]
    return (shifted_coefficients * shorter[:, None]).sum()
