"""The BB3 and BB7 copulas, which have dependence in both tails."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from atrisk.copulas.clayton import Clayton
from atrisk.copulas.family import MAX_PARAMETER, Family, Number, TailDependence
from atrisk.copulas.joe import Joe
from atrisk.numerics.special import expm1_quotient, log1p_quotient


class BB3(Family):
    """The BB3 copula, with generator psi(t) = exp(-(log(1 + delta t) / delta)^(1 / theta)).

    It equals Clayton(delta) at theta = 1, and Gumbel(theta) at delta = 0.

    Args:
        theta: The parameter that sets the upper tail dependence, from 1 to 10.
        delta: The Clayton parameter, from 0 to 100.
    """

    theta: Number
    delta: Number

    ranges: ClassVar = {"theta": (1.0, 10.0), "delta": (0.0, 100.0)}

    def exponent(self, t: Array) -> Array:
        return log1p_quotient(self.delta, t) ** (1 / self.theta)

    def inverse_exponent(self, cumhaz: Array) -> Array:
        return expm1_quotient(self.delta, cumhaz**self.theta)

    @property
    def tail_dependence(self) -> TailDependence:
        clayton_lower_tail_dependence = Clayton(self.delta).tail_dependence.lower
        lower_tail_dependence = jnp.where(
            self.theta == 1, clayton_lower_tail_dependence, self.delta > 0
        )
        return TailDependence(lower_tail_dependence, 2 - 2 ** (1 / self.theta))


class BB7(Family):
    """The BB7 copula, with generator psi(t) = 1 - (1 - (1 + delta t)^(-1 / delta))^(1 / theta).

    It equals Clayton(delta) at theta = 1, and Joe(theta) at delta = 0.

    Args:
        theta: The parameter that sets the upper tail dependence, from 1 to 1e6.
        delta: The parameter that sets the lower tail dependence, from 0 to 1e6.
    """

    theta: Number
    delta: Number

    ranges: ClassVar = {"theta": (1.0, MAX_PARAMETER), "delta": (0.0, MAX_PARAMETER)}

    def laplace_transform(self, t: Array) -> Array:
        return Joe(self.theta).laplace_transform(log1p_quotient(self.delta, t))

    def exponent(self, t: Array) -> Array:
        return Joe(self.theta).exponent(log1p_quotient(self.delta, t))

    def inverse_exponent(self, cumhaz: Array) -> Array:
        return expm1_quotient(self.delta, Joe(self.theta).inverse_exponent(cumhaz))

    @property
    def tail_dependence(self) -> TailDependence:
        return TailDependence(Clayton(self.delta).tail_dependence.lower, 2 - 2 ** (1 / self.theta))
