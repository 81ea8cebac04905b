"""The Clayton copula."""

from collections.abc import Sequence
from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax

from atrisk.copulas.family import MAX_PARAMETER, Number, TailDependence
from atrisk.copulas.kernel import PointFunction, RootFunction
from atrisk.copulas.stirling_kernel import (
    ASYMPTOTIC_THRESHOLD,
    StirlingKernel,
    compute_asymptotic_excess,
)
from atrisk.numerics.extended_range import ExtendedFloat, build_degree_array, compute_finite_log
from atrisk.numerics.polynomials import PolynomialBasis, SiblingPolynomials
from atrisk.numerics.special import (
    expm1_quotient,
    exprel,
    log1p_quotient,
    log1prel,
    log_exprel,
    log_rising_factorial,
)


class Clayton(StirlingKernel):
    """The Clayton copula, with generator psi(t) = (1 + t)^(-1 / theta).

    Its frailty is gamma. As a survival copula it makes late events more dependent than early ones.

    Args:
        theta: The dependence parameter, from 0 (independence) to 1e6. With two members it can be
            as low as -1. For a negative value the generator is (1 - t)^(-1 / theta), and the
            region u^-theta + v^-theta <= 1 has probability 0.
    """

    independence = 0.0
    ranges: ClassVar = {"theta": (0.0, MAX_PARAMETER)}
    min_bivariate_theta = -1.0

    def generator(self, t: Array) -> Array:
        signed_t = jnp.maximum(jnp.sign(self.theta) * t, -1.0)
        return jnp.exp(-jnp.log1p(signed_t) / self.theta)

    def exponent(self, t: Array) -> Array:
        return log1p_quotient(self.theta, t)

    def inverse_exponent(self, cumhaz: Array) -> Array:
        return expm1_quotient(self.theta, cumhaz)

    @property
    def tau(self) -> Number:
        return self.theta / (self.theta + 2)

    @property
    def tail_dependence(self) -> TailDependence:
        lower_tail_dependence = jnp.where(self.theta > 0, 2 ** (-1 / jnp.asarray(self.theta)), 0.0)
        return TailDependence(lower_tail_dependence, 0.0)

    # The kernel uses t = (exp(theta H) - 1) / theta, which is smooth through theta = 0. That t
    # overflows in the tail, so the point is H itself.

    def invert_cumhaz(self, cumhaz: Array) -> tuple[Array, Array]:
        return cumhaz, self.theta * cumhaz

    def to_log_generator_argument(self, point: Array) -> Array:
        return compute_finite_log(point) + log_exprel(self.theta * point)

    def from_log_generator_argument(self, log_t: Array) -> Array:
        asymptotic_excess = compute_asymptotic_excess(log_t + jnp.log(self.theta))
        cumhaz_shift = asymptotic_excess / jnp.where(asymptotic_excess > 0, self.theta, 1.0)
        return cumhaz_shift + log1p_quotient(self.theta, jnp.exp(log_t - asymptotic_excess))

    def sum_generator_arguments(self, points: Array) -> Array:
        # For large theta H the -1 in t is lost to rounding, so shifting every H by a constant
        # shifts the result by that constant.
        max_encoded_argument, theta = lax.stop_gradient((points.max(0), self.theta))
        is_asymptotic = theta * max_encoded_argument > ASYMPTOTIC_THRESHOLD
        cumhaz_shift = jnp.where(
            is_asymptotic, max_encoded_argument - ASYMPTOTIC_THRESHOLD / theta, 0.0
        )
        shifted_encoded_arguments = points - cumhaz_shift
        t = (shifted_encoded_arguments * exprel(self.theta * shifted_encoded_arguments)).sum(0)
        is_in_support = ~jnp.asarray(len(points) == 2 and self.theta * t <= -1)
        t = jnp.where(is_in_support, t, 0.0)
        return jnp.where(is_in_support, cumhaz_shift + t * log1prel(self.theta * t), jnp.inf)

    def cumhaz(self, point: Array) -> Array:
        return point

    def log_frailty_rate(self, cumhaz: Array) -> Array:
        return self.theta * cumhaz

    def build_moment_function(self, order: int) -> PointFunction:
        degree = build_degree_array(order, 3)
        log_moment_coefficients = log_rising_factorial(degree, jnp.asarray(self.theta))
        return lambda point: ExtendedFloat.exp(
            log_moment_coefficients - (1 + degree * self.theta) * point
        )

    def build_root_function(self, basis: PolynomialBasis) -> RootFunction:
        compute_log_expectation = super().build_root_function(basis)

        def compute_bivariate_log_likelihood(
            point: Array, event_count: Array, sibling_groups: Sequence[SiblingPolynomials]
        ) -> Array:
            # A corner of an interval can be outside the support. Its gradient must stay finite.
            is_outside_support = point == jnp.inf
            finite_encoded_argument = jnp.where(is_outside_support, 1.0, point)
            log_likelihood = compute_log_expectation(
                finite_encoded_argument, event_count, sibling_groups
            )
            return jnp.where(is_outside_support, -jnp.inf, log_likelihood)

        return compute_bivariate_log_likelihood if basis.degree <= 2 else compute_log_expectation
