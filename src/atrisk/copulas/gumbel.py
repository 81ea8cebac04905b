"""The Gumbel copula."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax

from atrisk.copulas.family import MAX_PARAMETER, Number, TailDependence
from atrisk.copulas.kernel import PointFunction
from atrisk.copulas.stirling_kernel import StirlingKernel
from atrisk.numerics.extended_range import (
    LOG_ZERO,
    ExtendedFloat,
    build_degree_array,
    compute_powers,
)
from atrisk.numerics.special import log, log_or_zero
from atrisk.numerics.stirling import StirlingTable


class Gumbel(StirlingKernel):
    """The Gumbel copula, with generator psi(t) = exp(-t^(1 / theta)).

    Its frailty is positive stable. As a survival copula it makes early events more dependent than
    late ones.

    Args:
        theta: The dependence parameter, from 1 (independence) to 1e6.
    """

    independence = 1.0
    ranges: ClassVar = {"theta": (1.0, MAX_PARAMETER)}
    encoded_zero_argument = LOG_ZERO

    def exponent(self, t: Array) -> Array:
        return t ** (1 / self.theta)

    def inverse_exponent(self, cumhaz: Array) -> Array:
        return cumhaz**self.theta

    @property
    def tau(self) -> Number:
        return 1 - 1 / self.theta

    @property
    def tail_dependence(self) -> TailDependence:
        return TailDependence(0.0, 2 - 2 ** (1 / self.theta))

    # The kernel uses t = H^theta / theta, and the point is log(H^theta).

    def invert_cumhaz(self, cumhaz: Array) -> tuple[Array, Array]:
        is_cumhaz_zero = cumhaz == 0
        log_cumhaz = log_or_zero(cumhaz)
        has_zero_derivative = is_cumhaz_zero & (self.theta > 1)
        log_derivative = jnp.where(has_zero_derivative, -jnp.inf, (self.theta - 1) * log_cumhaz)
        return jnp.where(is_cumhaz_zero, LOG_ZERO, self.theta * log_cumhaz), log_derivative

    def to_log_generator_argument(self, point: Array) -> Array:
        return point - log(self.theta)

    def from_log_generator_argument(self, log_t: Array) -> Array:
        return log_t + log(self.theta)

    def sum_generator_arguments(self, points: Array) -> Array:
        max_log_argument = lax.stop_gradient(points.max(0))
        return max_log_argument + log(jnp.exp(points - max_log_argument).sum(0))

    def cumhaz(self, point: Array) -> Array:
        return jnp.exp(point / self.theta)

    def log_frailty_rate(self, cumhaz: Array) -> Array:
        return self.theta * log_or_zero(cumhaz)

    def _build_root_table(self, order: int) -> StirlingTable:
        """Return the generalised Stirling numbers S(n, k) for n <= `order`.

        Row n holds the polynomial coefficients in the closed form of the generator's n-th
        derivative.
        """
        # 1 - 1 / theta would lose precision for a theta near 1.
        return StirlingTable(1.0, (self.theta - 1) / self.theta, order)

    def build_derivative_function(self, order: int) -> PointFunction:
        stirling_row = self._build_root_table(order).get_last_row()

        def compute_derivative(point: Array) -> ExtendedFloat:
            derivative_prefactor = ExtendedFloat.exp(
                -order * self.to_log_generator_argument(point) - self.cumhaz(point)
            )
            derivative_terms = stirling_row * compute_powers(
                point / self.theta - log(self.theta), order
            )
            return derivative_terms.sum_preserving_derivatives() * derivative_prefactor

        return compute_derivative

    def build_moment_function(self, order: int) -> PointFunction:
        stirling_table = self._build_root_table(order)
        log_theta = log(self.theta)

        def compute_moments(point: Array) -> ExtendedFloat:
            log_rate = jnp.where(point > LOG_ZERO / 2, point, 0.0)
            log_moment_scales = build_degree_array(order, 3) * (log_theta - log_rate) - self.cumhaz(
                point
            )
            return stirling_table.evaluate_row_polynomials(
                log_rate / self.theta - log_theta, log_moment_scales
            )

        return compute_moments
