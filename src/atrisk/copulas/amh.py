"""The Ali-Mikhail-Haq copula."""

from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.copulas.discrete_frailty_kernel import (
    DiscreteFrailtyKernel,
    compute_log_convergence_radius,
)
from atrisk.copulas.family import Number, TailDependence
from atrisk.copulas.kernel import NodeCoordinates, PointFunction
from atrisk.copulas.stirling_kernel import compute_asymptotic_excess
from atrisk.numerics.extended_range import ExtendedFloat, build_degree_array
from atrisk.numerics.special import log, log1p
from atrisk.numerics.stirling import StirlingTable


class AMH(DiscreteFrailtyKernel):
    """The Ali-Mikhail-Haq copula, with generator psi(t) = (1 - theta) / (exp(t) - theta).

    Its frailty is geometric. Its dependence is weak: Kendall's tau is below 1/3.

    Args:
        theta: The dependence parameter, from 0 (independence) to below 1. With two members it can
            be as low as -1.
    """

    independence = 0.0
    ranges: ClassVar = {"theta": (0.0, 1 - 1e-12)}
    min_bivariate_theta = -1.0

    def _divide_by_complement(self, x: Number) -> Array:
        """Return x / (1 - theta), without raising `ZeroDivisionError` at the invalid theta = 1."""
        return jnp.divide(x, 1 - self.theta)

    def laplace_transform(self, t: Array) -> Array:
        return (1 - self.theta) * jnp.exp(-t) / (1 - self.theta - self.theta * jnp.expm1(-t))

    def exponent(self, t: Array) -> Array:
        return t + jnp.log1p(-self._divide_by_complement(self.theta) * jnp.expm1(-t))

    def inverse_exponent(self, cumhaz: Array) -> Array:
        return jnp.log1p((1 - self.theta) * jnp.expm1(cumhaz))

    @property
    def tail_dependence(self) -> TailDependence:
        return TailDependence(0.0, 0.0)

    def invert_cumhaz(self, cumhaz: Array) -> tuple[Array, Array]:
        # Above the threshold, t - H is constant.
        asymptotic_excess = compute_asymptotic_excess(cumhaz)
        t = log1p((1 - self.theta) * jnp.expm1(cumhaz - asymptotic_excess))
        return asymptotic_excess + t, log1p(-self.theta) + (cumhaz - asymptotic_excess) - t

    def cumhaz(self, point: Array) -> Array:
        return point + log1p(-self._divide_by_complement(self.theta) * jnp.expm1(-point))

    def log_frailty_rate(self, cumhaz: Array) -> Array:
        return cumhaz + log1p(-self.theta)

    def build_moment_function(self, order: int) -> PointFunction:
        # For k >= 1 the k-th factorial moment is k! theta^(k - 1) u exp(t) / r^k.
        degree = build_degree_array(order, 3)
        recurrence_factors = ExtendedFloat.from_array(
            jnp.where(degree < 2, 1.0, degree * self.theta)
        )
        moment_coefficients = lax.associative_scan(ExtendedFloat.__mul__, recurrence_factors)

        def compute_moments(point: Array) -> ExtendedFloat:
            cumhaz = self.cumhaz(point)
            log_moment_scales = (
                np.minimum(degree, 1) * point - cumhaz - degree * self.log_frailty_rate(cumhaz)
            )
            return moment_coefficients * ExtendedFloat.exp(log_moment_scales)

        return compute_moments

    # The link is a Moebius transformation of exp(-t), whose table holds the Lah numbers.

    def _build_link_table(self, theta_difference: Number, order: int) -> StirlingTable:
        return StirlingTable(theta_difference, 2 * theta_difference, order)

    def _compute_log_link_factors(
        self, parent: Self, child_coordinates: NodeCoordinates
    ) -> tuple[Array, Array]:
        return -child_coordinates.parent_point - log(1 - self.theta), child_coordinates.point + log(
            1 - parent.theta
        )

    def log_link_derivative(
        self, parent: Self, point: Array, x: Array, theta_difference: Number
    ) -> tuple[Array, Array]:
        one_minus_theta_ratio = parent._divide_by_complement(1 - self.theta)
        log_radius = compute_log_convergence_radius(point, one_minus_theta_ratio)
        expm1_minus_t = jnp.expm1(jnp.exp(log_radius) * x - point)
        relative_theta_difference = self._divide_by_complement(theta_difference)
        return log1p(relative_theta_difference) - jnp.log1p(
            -relative_theta_difference * expm1_minus_t
        ), log_radius
