"""The Joe copula."""

from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from atrisk.copulas.discrete_frailty_kernel import (
    DiscreteFrailtyKernel,
    compute_log_exprel_increment,
)
from atrisk.copulas.family import MAX_PARAMETER, Number, TailDependence
from atrisk.copulas.kernel import PointFunction
from atrisk.numerics.extended_range import (
    LOG_ZERO,
    ExtendedFloat,
    build_degree_array,
    compute_powers,
)
from atrisk.numerics.special import (
    complement_cumhaz,
    complement_log_cumhaz,
    exprel,
    log,
    log_exprel,
    log_or_zero,
)


class Joe(DiscreteFrailtyKernel):
    """The Joe copula, with generator psi(t) = 1 - (1 - exp(-t))^(1 / theta).

    Its frailty has the Sibuya distribution. As a survival copula it makes early events dependent
    and late events almost independent.

    Args:
        theta: The dependence parameter, from 1 (independence) to 1e6.
    """

    independence = 1.0
    ranges: ClassVar = {"theta": (1.0, MAX_PARAMETER)}
    encoded_zero_argument = LOG_ZERO

    def laplace_transform(self, t: Array) -> Array:
        return -jnp.expm1(-complement_cumhaz(t) / self.theta)

    def exponent(self, t: Array) -> Array:
        return complement_cumhaz(complement_cumhaz(t) / self.theta)

    def inverse_exponent(self, cumhaz: Array) -> Array:
        return complement_cumhaz(complement_cumhaz(cumhaz) * self.theta)

    @property
    def tail_dependence(self) -> TailDependence:
        return TailDependence(0.0, 2 - 2 ** (1 / self.theta))

    # The point is log t. The formulas are Frank's, with u replaced by the reversed cumulative
    # hazard v = -log(1 - u).

    def invert_cumhaz(self, cumhaz: Array) -> tuple[Array, Array]:
        is_cumhaz_zero = cumhaz == 0
        log_reversed_cumhaz = _compute_log_reversed_cumhaz(cumhaz)
        log_derivative = jnp.exp(log_reversed_cumhaz) - cumhaz + self.log_frailty_rate(cumhaz)
        log_derivative_at_origin = jnp.where(self.theta > 1, -jnp.inf, 0.0)
        point = jnp.where(
            is_cumhaz_zero, LOG_ZERO, complement_log_cumhaz(log(self.theta) + log_reversed_cumhaz)
        )
        return point, jnp.where(is_cumhaz_zero, log_derivative_at_origin, log_derivative)

    def to_log_generator_argument(self, point: Array) -> Array:
        return point

    def from_log_generator_argument(self, log_t: Array) -> Array:
        return log_t

    def sum_generator_arguments(self, points: Array) -> Array:
        return logsumexp(points, axis=0)

    def cumhaz(self, point: Array) -> Array:
        return jnp.exp(complement_log_cumhaz(complement_log_cumhaz(point) - log(self.theta)))

    def log_frailty_rate(self, cumhaz: Array) -> Array:
        return self._log_rate_from_reversed_cumhaz(_compute_log_reversed_cumhaz(cumhaz))

    def _log_rate_from_reversed_cumhaz(self, log_reversed_cumhaz: Array) -> Array:
        return -log_reversed_cumhaz - log_exprel(self.theta * jnp.exp(log_reversed_cumhaz))

    def build_moment_function(self, order: int) -> PointFunction:
        # For k >= 1 the k-th factorial moment is (1 - u) (theta - 1) ... ((k - 1) theta - 1) / r^k.
        degree = build_degree_array(order, 3)
        recurrence_factors = ExtendedFloat.from_array(
            jnp.where(degree < 2, 1.0, (degree - 1) * self.theta - 1)
        )
        moment_coefficients = lax.associative_scan(ExtendedFloat.__mul__, recurrence_factors)

        def compute_moments(point: Array) -> ExtendedFloat:
            log_reversed_cumhaz = complement_log_cumhaz(
                jnp.where(point > LOG_ZERO / 2, point, -40.0)
            ) - log(self.theta)
            log_rate = self._log_rate_from_reversed_cumhaz(log_reversed_cumhaz)
            moments = (
                moment_coefficients
                * compute_powers(-log_rate, order)
                * ExtendedFloat.exp(-jnp.exp(log_reversed_cumhaz))
            )
            return ExtendedFloat.where(degree == 0, ExtendedFloat.exp(-self.cumhaz(point)), moments)

        return compute_moments

    def log_link_derivative(
        self, parent: Self, point: Array, x: Array, theta_difference: Number
    ) -> tuple[Array, Array]:
        log_radius = lax.stop_gradient(point)
        log_t = log_radius + jnp.log(jnp.exp(point - log_radius) - x)
        t = jnp.exp(log_t)
        # -log(1 - exp(-t)), by a formula that is accurate on each side of |t| = 1.
        is_small_t = log_t.real < 0
        log_reciprocal_cdf_small_t = -log_t - jnp.log(exprel(-jnp.where(is_small_t, t, 0.0)))
        log_reciprocal_cdf_large_t = -jnp.log1p(-jnp.exp(-jnp.where(is_small_t, 1.0, t)))
        log_reciprocal_cdf = jnp.where(
            is_small_t, log_reciprocal_cdf_small_t, log_reciprocal_cdf_large_t
        )
        exprel_argument_step = theta_difference / self.theta * log_reciprocal_cdf
        return compute_log_exprel_increment(
            parent.theta / self.theta * log_reciprocal_cdf, exprel_argument_step
        ), log_radius


def _compute_log_reversed_cumhaz(cumhaz: Array) -> Array:
    """Return the log reversed cumulative hazard, log(-log(1 - u)), where u = exp(-cumhaz)."""
    return complement_log_cumhaz(log_or_zero(cumhaz))
