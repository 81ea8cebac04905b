"""The base kernel of the families whose nesting reduces to a table of Stirling numbers."""

from abc import abstractmethod
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax

from atrisk.copulas.family import Family, Number
from atrisk.copulas.kernel import Kernel, LinkFunction, NodeCoordinates, PowerLinkFunction
from atrisk.numerics.extended_range import ExtendedFloat, build_degree_array, compute_powers
from atrisk.numerics.polynomials import Polynomial
from atrisk.numerics.stirling import StirlingTable

# Above this value of x, exp(x) + 1 rounds to exp(x). At this value exp(3 x), which occurs in a
# second derivative, is still finite.
ASYMPTOTIC_THRESHOLD = 100.0


class StirlingKernel(Family, Kernel):
    """A one-parameter family whose nesting map parent^-1(child(t)) reduces to a power, x^a.

    With a = parent theta / child theta, the n-th basis polynomial of the child's frailty becomes

        sum over k of S(n, k) * r_parent^k / r_child^n * (the parent's k-th basis polynomial),

    where S holds generalised Stirling numbers that do not depend on the row, and r is the rate
    that `log_frailty_rate` defines.

    Attributes:
        theta: The dependence parameter.
        independence: The value of `theta` at which the members are independent.
    """

    theta: Number

    independence: ClassVar[float]
    nesting_requirement = "a child's theta must be at least its parent's"

    @abstractmethod
    def log_frailty_rate(self, cumhaz: Array) -> Array:
        """Return log r, where 1 / r is the scale of the frailty in the family's nesting formula.

        `cumhaz` is minus the log of the node's copula value.
        """

    def log_frailty_magnitude(self, cumhaz: Array) -> Array:
        return -self.log_frailty_rate(cumhaz)

    def _get_theta_difference(self, parent: Self, theta_difference: Array | None) -> Number:
        """Return `theta_difference`, or `theta - parent.theta` if it is None."""
        return self.theta - parent.theta if theta_difference is None else theta_difference

    def _build_link_table(self, theta_difference: Number, order: int) -> StirlingTable:
        """Return the Stirling numbers S(n, k), n <= `order`, that nest this copula in a parent.

        They convert a polynomial in the child's frailty to one in the parent's. `theta_difference`
        is the child's theta minus the parent's.
        """
        return StirlingTable(self.theta, theta_difference, order)

    def _compute_log_link_factors(
        self, parent: Self, child_coordinates: NodeCoordinates
    ) -> tuple[Array, Array]:
        """Return log a and log b, which scale the Stirling numbers that nest this copula.

        Degree n in the child's frailty contributes S(n, k) a^n b^k to degree k in `parent`'s.
        `child_coordinates` holds the child's copula value, at which a and b are evaluated.
        """
        return self.log_frailty_magnitude(child_coordinates.cumhaz), parent.log_frailty_rate(
            child_coordinates.cumhaz
        )

    def build_link_function(
        self, parent: Self, order: int, theta_difference: Array | None
    ) -> LinkFunction:
        stirling_table = self._build_link_table(
            self._get_theta_difference(parent, theta_difference), order
        )

        def apply_link(child_coordinates: NodeCoordinates, polynomial: Polynomial) -> ExtendedFloat:
            log_child_factor, log_parent_factor = self._compute_log_link_factors(
                parent, child_coordinates
            )
            log_parent_powers = build_degree_array(order, 3) * log_parent_factor
            if isinstance(polynomial, ExtendedFloat):
                coefficients = stirling_table.sum_weighted_rows(
                    polynomial * compute_powers(log_child_factor, order)
                )
                return coefficients * ExtendedFloat.exp(log_parent_powers)
            # The polynomial is a monomial, given by its degree.
            stirling_row = stirling_table.get_row(polynomial)
            return stirling_row * ExtendedFloat.exp(
                polynomial * log_child_factor + log_parent_powers
            )

        return apply_link

    def build_power_link_function(
        self, parent: Self, order: int, theta_difference: Array | None
    ) -> PowerLinkFunction:
        stirling_table = self._build_link_table(
            self._get_theta_difference(parent, theta_difference), order
        )
        stirling_row = stirling_table.get_last_row()

        def apply_power_link(child_coordinates: NodeCoordinates) -> ExtendedFloat:
            log_child_factor, log_parent_factor = self._compute_log_link_factors(
                parent, child_coordinates
            )
            log_stirling_multipliers = (
                order * log_child_factor + build_degree_array(order, 3) * log_parent_factor
            )
            return stirling_row * ExtendedFloat.exp(log_stirling_multipliers)

        return apply_power_link

    def has_frailty(self) -> Array | None:
        return None if self.min_bivariate_theta is None else jnp.asarray(self.theta >= 0)

    def is_valid(self, leaf_count: Array, order: int) -> Array:
        return self.is_in_range(leaf_count)

    def is_valid_nesting(self, parent: Self, order: int) -> Array:
        return jnp.asarray(self.theta >= parent.theta)


def compute_asymptotic_excess(x: Array) -> Array:
    """Return the amount by which `x` exceeds `ASYMPTOTIC_THRESHOLD`, or 0, with no gradient."""
    return lax.stop_gradient(jnp.maximum(x - ASYMPTOTIC_THRESHOLD, 0.0))
