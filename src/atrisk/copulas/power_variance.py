"""The copula of a power variance frailty."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from atrisk.copulas.clayton import Clayton
from atrisk.copulas.family import MAX_PARAMETER, Family, Number, TailDependence
from atrisk.numerics.special import power_integral


class PowerVariance(Family):
    """The copula with generator psi(t) = exp(-((1 + a t)^alpha - 1) / (alpha a)).

    Here a = theta / (1 - alpha), and the frailty has mean 1. Kendall's tau is below 1 - alpha.

    Args:
        theta: The variance of the frailty, from 0 (independence) to 1e6.
        alpha: The index, from 0 to below 1. The copula is Clayton at 0 and inverse Gaussian at 1/2.
    """

    theta: Number
    alpha: Number

    ranges: ClassVar = {"theta": (0.0, MAX_PARAMETER), "alpha": (0.0, 1 - 1e-12)}

    @property
    def _argument_scale(self) -> Array:
        """The factor a = theta / (1 - alpha) that multiplies t in the generator."""
        # Python's division would raise at alpha = 1, before the range is checked.
        return jnp.divide(self.theta, 1 - self.alpha)

    def exponent(self, t: Array) -> Array:
        return power_integral(self._argument_scale, -self.theta, t)

    def inverse_exponent(self, cumhaz: Array) -> Array:
        return power_integral(self.alpha * self._argument_scale, self.theta, cumhaz)

    @property
    def tail_dependence(self) -> TailDependence:
        clayton_lower_tail_dependence = Clayton(self.theta).tail_dependence.lower
        return TailDependence(jnp.where(self.alpha == 0, clayton_lower_tail_dependence, 0), 0.0)
