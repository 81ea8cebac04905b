"""The base kernel of the families whose frailty is a positive integer: AMH, Frank and Joe."""

from abc import abstractmethod
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.copulas.family import Number
from atrisk.copulas.kernel import NodeCoordinates, PowerLinkFunction
from atrisk.copulas.stirling_kernel import StirlingKernel
from atrisk.numerics import series
from atrisk.numerics.extended_range import (
    ExtendedFloat,
    build_degree_array,
    compute_factorials,
    compute_finite_log,
    compute_powers,
)
from atrisk.numerics.polynomials import FallingFactorialBasis
from atrisk.numerics.special import log_exprel, sum_leading_axis


class DiscreteFrailtyKernel(StirlingKernel):
    """The likelihood operations of a copula family whose frailty w is a positive integer.

    Polynomials in w are stored in the basis of falling factorials, w (w - 1) ... (w - k + 1). By
    default, a `point` argument is the generator's argument t itself.
    """

    basis = FallingFactorialBasis

    def to_log_generator_argument(self, point: Array) -> Array:
        return compute_finite_log(point)

    def from_log_generator_argument(self, log_t: Array) -> Array:
        return jnp.exp(log_t)

    def sum_generator_arguments(self, points: Array) -> Array:
        return sum_leading_axis(points)

    @abstractmethod
    def log_link_derivative(
        self, parent: Self, point: Array, x: Array, theta_difference: Number
    ) -> tuple[Array, Array]:
        """Return log h'(t - R x) and log R, for the nesting function h(t) = parent^-1(child(t)).

        Here child is this copula's generator, and parent that of `parent`. `point` encodes t, and
        `x` is complex with abs(x) < 1. The radius R, which has no gradient, is at most the distance
        from t to the nearest singularity of h. `theta_difference` is `theta - parent.theta`.
        """

    def build_power_link_function(
        self, parent: Self, order: int, theta_difference: Array | None
    ) -> PowerLinkFunction:
        # Falling factorials are positive only at integers, so converting them to monomials would
        # cancel. Cauchy's integral formula gives the series of h instead, and Faa di Bruno's
        # formula gives the polynomial.
        fft_size = 1 << (8 * order).bit_length()
        contour_radius = np.exp(-32 / fft_size)  # the aliasing error is exp(-32) of a coefficient
        contour = contour_radius * np.exp(
            -2j * np.pi * build_degree_array(fft_size // 2, 3) / fft_size
        )
        centre_and_contour_points = np.r_[0 * contour[:1], contour]
        degree = build_degree_array(order, 3)
        contour_scales = contour_radius ** np.maximum(degree - 1, 0)

        def apply_power_link(child_coordinates: NodeCoordinates) -> ExtendedFloat:
            log_derivatives, log_radius = self.log_link_derivative(
                parent,
                child_coordinates.point,
                jnp.asarray(centre_and_contour_points),
                self._get_theta_difference(parent, theta_difference),
            )
            log_centre_derivative = log_derivatives[0].real
            relative_derivative_changes = jnp.expm1(log_derivatives[1:] - log_centre_derivative)
            derivative_series = jnp.fft.irfft(relative_derivative_changes, fft_size, axis=0)[
                1:order
            ]
            # Integrate h' term by term. The constant term is 0 and the linear term is 1.
            zero_coefficient = 0 * derivative_series[:1]
            link_series = jnp.concatenate(
                [zero_coefficient, 1 + zero_coefficient, derivative_series / degree[2:]]
            )
            coefficients = series.compute_power_matrix(link_series / contour_scales)[order]
            coefficient_scales = compute_powers(log_centre_derivative + log_radius, order)
            coefficient_scales = coefficient_scales * ExtendedFloat.exp(-order * log_radius)
            bell_polynomials = (
                ExtendedFloat.from_array(coefficients)
                * coefficient_scales
                * compute_factorials(order)[order]
                / compute_factorials(order)
            )
            return ExtendedFloat.where(degree > 0, bell_polynomials, ExtendedFloat.from_mask(False))

        return apply_power_link


def compute_log_exprel_increment(x: Array, step: Array) -> Array:
    """Return f(x + step) - f(x) for complex arrays, where f(x) = log((exp(x) - 1) / x).

    A small `step` uses the midpoint rule, so that at `step` = 0 the derivative in `x` is exactly 0
    and has no cancellation error.
    """
    _, midpoint_approximation = jax.jvp(log_exprel, (x + step / 2,), (step,))
    return jnp.where(
        jnp.abs(step) < 1e-6, midpoint_approximation, log_exprel(x + step) - log_exprel(x)
    )


def compute_log_convergence_radius(t: Array, complement: Number) -> Array:
    """Return the log radius of convergence of a Taylor series at `t`, with no gradient.

    The radius is the distance to the singularity s that solves (1 - complement) exp(-s) = 1.
    `complement` is capped just below 1, which keeps the radius and the series' derivatives finite.
    """
    return lax.stop_gradient(jnp.log(t - jnp.log1p(-jnp.minimum(complement, 1 - 1e-4))))
