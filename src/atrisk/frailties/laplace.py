"""Frailty distributions defined by their Laplace transform, which is the generator of a copula."""

from abc import abstractmethod
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from atrisk.copulas import Family
from atrisk.frailties.base import Frailty, Number
from atrisk.frailties.sufficient_statistics import FrailtyStatistics
from atrisk.numerics.extended_range import ExtendedFloat, build_degree_array
from atrisk.numerics.stirling import StirlingTable


class LaplaceTransformFrailty(Frailty):
    """A frailty distribution whose Laplace transform has closed-form derivatives.

    Without interval censoring, a cluster's likelihood is one derivative of the transform.
    """

    @property
    @abstractmethod
    def copula(self) -> Family:
        """The survival copula that this frailty induces among the event times of a cluster."""

    @abstractmethod
    def exponent(self, cumhaz: Array) -> Array:
        """Evaluate the Laplace exponent, which is the marginal cumulative hazard.

        Args:
            cumhaz: The cumulative hazard at a frailty of 1.

        Returns:
            -log E[exp(-z cumhaz)].
        """

    @abstractmethod
    def log_transform_derivative(
        self, event_count: Array, cumhaz: Array, max_event_count: int
    ) -> Array:
        """Evaluate the log absolute derivative of the Laplace transform for each cluster.

        Args:
            event_count: The integer order of the derivative.
            cumhaz: The argument of the transform.
            max_event_count: An upper bound on `event_count`.

        Returns:
            log E[z^event_count exp(-z cumhaz)].
        """

    def log_marginal_likelihood(
        self, statistics: FrailtyStatistics, max_event_count: int, node_count: int
    ) -> Array:
        if statistics.log_increments is not None:
            raise TypeError(
                "Interval-censored records require the frailty's copula, with "
                f"{PopulationAveragedMargins.__name__} as its margins."
            )
        event_count = statistics.event_count.astype(int)
        return self.log_transform_derivative(event_count, statistics.cumhaz, max_event_count)

    @property
    def tau(self) -> Number:
        return self.copula.tau


class PopulationAveragedMargins(NamedTuple):
    """The margins of a cluster's members after integrating out the frailty.

    The frailty's copula and these margins define the joint distribution of the cluster.
    """

    frailty: LaplaceTransformFrailty
    conditional_margins: Any

    def cumhaz(self, t: Array, survival: bool) -> Array:
        """Return the cumulative hazard at `t`, with the frailty integrated out.

        `survival` is passed to the conditional margins, where it selects -log S(t) over -log F(t).
        """
        conditional_cumhaz = self.conditional_margins.cumhaz(t, survival)
        is_infinite = conditional_cumhaz == jnp.inf
        marginal_cumhaz = self.frailty.exponent(jnp.where(is_infinite, 1, conditional_cumhaz))
        return jnp.where(is_infinite, conditional_cumhaz, marginal_cumhaz)

    def log_cumhaz_derivative(self, t: Array, is_exact: Array, survival: bool) -> Array:
        """Return the log hazard at `t`, with the frailty integrated out, or 0 if not `is_exact`.

        `survival` is passed to the conditional margins, where it selects -log S(t) over -log F(t).
        """
        conditional_cumhaz = jnp.where(is_exact, self.conditional_margins.cumhaz(t, survival), 1.0)
        log_mean_frailty = self.frailty.log_mean_among_survivors(conditional_cumhaz)
        log_hazard_ratio = jnp.where(is_exact, log_mean_frailty, 0.0)
        return (
            self.conditional_margins.log_cumhaz_derivative(t, is_exact, survival) + log_hazard_ratio
        )


def log_stirling_polynomial(
    step: Number, offset: Number, degree: Array, log_x: Array, max_degree: int
) -> Array:
    """Return the log of the sum over k of S(`degree`, k) x^k, elementwise, where x = exp(`log_x`).

    S holds the generalised Stirling numbers whose recurrence has the parameters `step` and `offset`
    (see `StirlingTable`). `max_degree` is a static upper bound on `degree`.
    """
    coefficients = StirlingTable(step, offset, max_degree).get_row(degree[None])
    polynomial_terms = coefficients * ExtendedFloat.exp(build_degree_array(max_degree, 3) * log_x)
    return polynomial_terms.sum_preserving_derivatives().log()[0]
