"""The kernel of built-in families that have no Stirling table, or that are mixed in one tree."""

from dataclasses import dataclass
from typing import Self, cast

import jax.numpy as jnp
from jax import Array

from atrisk.copulas.family import Family
from atrisk.copulas.series_kernel import LinkSeries, SeriesKernel, build_decreasing_series
from atrisk.numerics import series
from atrisk.numerics.extended_range import ExtendedFloat, build_degree_array, compute_powers


@dataclass(frozen=True)
class ClosedFormKernel(SeriesKernel):
    """A power series kernel that uses a `Family`'s closed-form inverse and parameter ranges."""

    @property
    def requirement(self) -> str:
        return cast(Family, self.copulas.first).requirement

    def _expand_generator(self, point: Array, order: int) -> ExtendedFloat:
        return self._expand_method("laplace_transform", build_decreasing_series(point), order)

    def _expand_exponent(self, point: Array, order: int) -> ExtendedFloat:
        """Return the Taylor coefficients in x of -log psi(t - x), up to degree `order`.

        psi is the copula's generator, and `point` is log t.
        """
        return self._expand_method("exponent", build_decreasing_series(point), order)

    def _compute_cumhaz_and_log_hazard(self, point: Array) -> tuple[Array, Array]:
        coefficients = self._expand_exponent(point, 1)
        return coefficients[0].to_array(), (-coefficients[1]).log()

    def invert_cumhaz(self, cumhaz: Array) -> tuple[Array, Array]:
        if not _has_closed_form_inverse(self):
            return super().invert_cumhaz(cumhaz)
        log_cumhaz = jnp.log(jnp.where(cumhaz <= 0, 1e-290, cumhaz))  # log t needs H > 0
        t_series = self._expand_method("inverse_exponent", build_decreasing_series(log_cumhaz), 1)
        point = t_series[0].log()
        log_derivative = (-t_series[1]).log()
        # If t is proportional to H^p near 0 with p > 1, then dt/dH at H = 0 is exactly 0, and not
        # its value at the floor of 1e-290.
        log_elasticity = log_derivative + log_cumhaz - point
        has_zero_derivative = (cumhaz <= 0) & (log_elasticity > 1e-11)
        return point, jnp.where(has_zero_derivative, -jnp.inf, log_derivative)

    def cumhaz(self, point: Array) -> Array:
        return self._expand_exponent(point, 0)[0].to_array()

    def _expand_link(
        self, parent: SeriesKernel, point: Array, parent_point: Array, order: int
    ) -> LinkSeries:
        if not _has_closed_form_inverse(parent):
            return super()._expand_link(parent, point, parent_point, order)
        cumhaz_series = self._expand_exponent(point, order)
        link_series = -parent._expand_method("inverse_exponent", cumhaz_series, order)
        # Scale x so that no coefficient of either series exceeds its linear coefficient.
        nonlinear_degrees = build_degree_array(order, 3)[2:]
        normalised_series_pair = [(x / x[1]).normalise() for x in (link_series, cumhaz_series)]
        log_coefficient_growth_rates = [
            jnp.where(x.mantissa[2:] == 0, -point, x.scale[2:] / (nonlinear_degrees - 1))
            for x in normalised_series_pair
        ]
        log_argument_scale = -jnp.maximum(*log_coefficient_growth_rates).max(0)
        link_coefficients, child_coefficients = (
            (x[1:] * compute_powers(log_argument_scale, order - 1)).pad(1, 0).to_array()
            for x in normalised_series_pair
        )
        return LinkSeries(
            series.compute_power_matrix(link_coefficients),
            child_coefficients,
            log_argument_scale,
            log_argument_scale + link_series[1].log(),
        )

    def _bound_probe_errors(self) -> float:
        return 0.0  # the formulas of the built-in families do not cancel

    def is_valid(self, leaf_count: Array, order: int) -> Array:
        return self.copulas.map(lambda family, n: cast(Family, family).is_in_range(n), leaf_count)

    def has_accurate_derivatives(self) -> Array:
        return jnp.asarray(True)

    def is_valid_nesting(self, parent: Self, order: int) -> Array:
        is_same_family = type(self.copulas.first) is type(parent.copulas.first)
        if is_same_family and [*vars(self.copulas.first)] == ["theta"]:
            child_theta = vars(self.copulas.broadcast())["theta"]
            parent_theta = vars(parent.copulas.broadcast())["theta"]
            return jnp.asarray(child_theta >= parent_theta)
        return super().is_valid_nesting(parent, order)


def _has_closed_form_inverse(kernel: SeriesKernel) -> bool:
    return cast(Family, kernel.copulas.first).has_closed_form_inverse
