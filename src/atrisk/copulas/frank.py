"""The Frank copula."""

from collections.abc import Sequence
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.compilation.runtime import jit
from atrisk.copulas.discrete_frailty_kernel import (
    DiscreteFrailtyKernel,
    compute_log_convergence_radius,
    compute_log_exprel_increment,
)
from atrisk.copulas.family import Number, TailDependence
from atrisk.copulas.kernel import PointFunction, RootFunction
from atrisk.copulas.stirling_kernel import compute_asymptotic_excess
from atrisk.numerics.extended_range import ExtendedFloat, build_degree_array, compute_powers
from atrisk.numerics.polynomials import PolynomialBasis, SiblingPolynomials
from atrisk.numerics.special import (
    complex_log1prel,
    expm1_quotient,
    exprel,
    log,
    log1p,
    log1p_quotient,
    log1prel,
    reciprocal,
)

_MAX_THETA = 300.0  # exp(2 theta) is finite, as derivatives require; Kendall's tau is 0.987


class Frank(DiscreteFrailtyKernel):
    """The Frank copula, with generator psi(t) = -log(1 - (1 - exp(-theta)) exp(-t)) / theta.

    Its frailty has the logarithmic distribution. Early and late events are equally dependent.

    Args:
        theta: The dependence parameter, from 0 (independence) to 300. With two members it can be
            as low as -300, which gives negative dependence.
    """

    independence = 0.0
    ranges: ClassVar = {"theta": (0.0, _MAX_THETA)}
    min_bivariate_theta = -_MAX_THETA

    def laplace_transform(self, t: Array) -> Array:
        # Near t = 0, 1 - (1 - exp(-theta)) exp(-t) cancels, so compute it as a sum.
        is_t_near_zero = (t < 1) & (self.theta > 1)
        theta = jnp.maximum(self.theta, 1.0)
        psi_at_small_t = -jnp.log(jnp.exp(-theta - t) - jnp.expm1(-t)) / theta
        negative_expm1_ratio = expm1_quotient(-self.theta, 1.0) * jnp.exp(
            -jnp.where(is_t_near_zero, 1.0, t)
        )
        return jnp.where(
            is_t_near_zero, psi_at_small_t, log1p_quotient(-self.theta, negative_expm1_ratio)
        )

    def exponent(self, t: Array) -> Array:
        one_minus_psi = log1p_quotient(self.theta, expm1_quotient(self.theta, 1.0) * -jnp.expm1(-t))
        is_psi_near_one = one_minus_psi < 0.5
        log_psi_near_one = jnp.log1p(-jnp.where(is_psi_near_one, one_minus_psi, 0.0))
        return -jnp.where(is_psi_near_one, log_psi_near_one, jnp.log(self.laplace_transform(t)))

    def inverse_exponent(self, cumhaz: Array) -> Array:
        numerator = expm1_quotient(-self.theta, -jnp.expm1(-cumhaz))
        return jnp.log1p(numerator / expm1_quotient(self.theta, jnp.exp(-cumhaz)))

    @property
    def tail_dependence(self) -> TailDependence:
        return TailDependence(0.0, 0.0)

    @property
    def tau(self) -> Number:
        return _compute_tau(self.theta)

    # The point is t. Above the asymptotic threshold t - H is constant, so the excess is subtracted
    # before a formula is evaluated, and added to its result.

    def invert_cumhaz(self, cumhaz: Array) -> tuple[Array, Array]:
        asymptotic_excess = compute_asymptotic_excess(cumhaz)
        u = jnp.exp(asymptotic_excess - cumhaz)
        # 1 - u cancels for a small H. Five terms of its series are much cheaper than expm1.
        clipped_cumhaz = jnp.minimum(cumhaz, 1.0)
        taylor_approximation = clipped_cumhaz * (
            1
            - clipped_cumhaz
            / 2
            * (1 - clipped_cumhaz / 3 * (1 - clipped_cumhaz / 4 * (1 - clipped_cumhaz / 5)))
        )
        one_minus_u = jnp.where(clipped_cumhaz < 2e-3, taylor_approximation, 1 - u)
        cumhaz_derivative = exprel(self.theta * u)  # dH/dt
        expm1_t = one_minus_u * exprel(self.theta * (u - 1)) * reciprocal(cumhaz_derivative * u)
        return asymptotic_excess + log1p(expm1_t), -log(cumhaz_derivative)

    def log_link_derivative(
        self, parent: Self, point: Array, x: Array, theta_difference: Number
    ) -> tuple[Array, Array]:
        expm1_ratio_at_origin = exprel(-jnp.asarray(self.theta))
        log_radius = compute_log_convergence_radius(point, jnp.exp(-self.theta))
        t = point - jnp.exp(log_radius) * x
        negative_expm1_ratio = expm1_ratio_at_origin * jnp.exp(-t)
        is_t_near_zero = jnp.abs(self.theta * negative_expm1_ratio) > 0.5
        exp_minus_theta_u = jnp.where(is_t_near_zero, jnp.exp(-self.theta - t) - jnp.expm1(-t), 1.0)
        u_at_small_t = -jnp.log(exp_minus_theta_u) / jnp.where(is_t_near_zero, self.theta, 1.0)
        log1p_argument = jnp.where(is_t_near_zero, 0.0, -self.theta * negative_expm1_ratio)
        u = jnp.where(
            is_t_near_zero, u_at_small_t, negative_expm1_ratio * complex_log1prel(log1p_argument)
        )
        return compute_log_exprel_increment(parent.theta * u, theta_difference * u), log_radius

    def _compute_expm1_ratios(self, point: Array) -> tuple[Array, Array, Array]:
        """Return (c * -expm1(-theta u) / theta, c * expm1(theta u) / theta, log c).

        u is the generator's value at t = `point`. The scale factor c prevents underflow at large t.
        """
        asymptotic_excess = compute_asymptotic_excess(point + jnp.minimum(self.theta, 0.0))
        expm1_t = jnp.expm1(point - asymptotic_excess)
        expm1_ratio_at_origin = exprel(-jnp.asarray(self.theta))
        negative_expm1_ratio = expm1_ratio_at_origin * reciprocal(expm1_t + 1)
        positive_expm1_ratio = expm1_ratio_at_origin * reciprocal(expm1_t + jnp.exp(-self.theta))
        return negative_expm1_ratio, positive_expm1_ratio, asymptotic_excess

    def _invert_expm1_ratio(
        self, negative_expm1_ratio: Array, positive_expm1_ratio: Array
    ) -> Array:
        """Return the generator's value u, by inverting one of two functions of u.

        `negative_expm1_ratio` is -expm1(-theta u) / theta, and `positive_expm1_ratio` is
        expm1(theta u) / theta. The sign of theta selects the one that inverts without cancellation.
        """
        stable_expm1_ratio = jnp.where(self.theta < 0, negative_expm1_ratio, positive_expm1_ratio)
        return stable_expm1_ratio * log1prel(
            jnp.where(self.theta < 0, -self.theta, self.theta) * stable_expm1_ratio
        )

    def cumhaz(self, point: Array) -> Array:
        negative_expm1_ratio, positive_expm1_ratio, asymptotic_excess = self._compute_expm1_ratios(
            point
        )
        return asymptotic_excess - log(
            self._invert_expm1_ratio(negative_expm1_ratio, positive_expm1_ratio)
        )

    def log_frailty_rate(self, cumhaz: Array) -> Array:
        return cumhaz - log(exprel(self.theta * jnp.exp(-cumhaz)))

    def build_moment_function(self, order: int) -> PointFunction:
        # For k >= 1 the k-th factorial moment is (k - 1)! theta^(k - 1) positive_expm1_ratio^k.
        degree = build_degree_array(order, 3)
        recurrence_factors = ExtendedFloat.from_array(
            jnp.where(degree < 2, 1.0, (degree - 1) * self.theta)
        )
        moment_coefficients = lax.associative_scan(ExtendedFloat.__mul__, recurrence_factors)

        def compute_moments(point: Array) -> ExtendedFloat:
            _, positive_expm1_ratio, asymptotic_excess = self._compute_expm1_ratios(point)
            moments = moment_coefficients * compute_powers(
                log(positive_expm1_ratio) - asymptotic_excess, order
            )
            return ExtendedFloat.where(degree == 0, ExtendedFloat.exp(-self.cumhaz(point)), moments)

        return compute_moments

    def build_root_function(self, basis: PolynomialBasis) -> RootFunction:
        return (
            self._compute_bivariate_log_likelihood
            if basis.degree <= 2
            else super().build_root_function(basis)
        )

    def _compute_bivariate_log_likelihood(
        self, point: Array, event_count: Array, sibling_groups: Sequence[SiblingPolynomials]
    ) -> Array:
        """Return the log absolute derivative of the generator, of order `event_count` <= 2.

        `point` is the generator's argument, and `sibling_groups` is unused. The closed forms used
        here also hold for theta < 0, where the copula has no frailty representation.
        """
        negative_expm1_ratio, positive_expm1_ratio, asymptotic_excess = self._compute_expm1_ratios(
            point
        )
        second_derivative_factor = jnp.where(
            event_count == 2, positive_expm1_ratio * reciprocal(negative_expm1_ratio), 1.0
        )
        derivative = positive_expm1_ratio * second_derivative_factor
        probability = self._invert_expm1_ratio(negative_expm1_ratio, positive_expm1_ratio)
        return log(jnp.where(event_count == 0, probability, derivative)) - asymptotic_excess


@jit
def _compute_tau(theta: Array) -> Array:
    """Return Kendall's tau of the Frank copula with the parameter `theta`."""
    # 1 - 4 (1 - D(theta)) / theta, where D is the Debye function, by Gauss-Legendre quadrature.
    # In the integral of x/2 coth(x/2) - 1, the leading terms cancel analytically.
    nodes, weights = np.polynomial.legendre.leggauss(96)
    unit_interval_nodes = (nodes + 1) / 2
    x = theta[..., None] * unit_interval_nodes
    is_x_small = jnp.abs(x) < 0.05
    safe_x = jnp.where(is_x_small, 1.0, x)
    taylor_approximation = x / 12 - x**3 / 720 + x**5 / 30240
    integrand = jnp.where(is_x_small, taylor_approximation, 0.5 / jnp.tanh(safe_x / 2) - 1 / safe_x)
    return 2 * jnp.sum(weights * unit_interval_nodes * integrand, -1)
