"""The copula of an inverse Gaussian frailty."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from atrisk.copulas.family import MAX_PARAMETER, Family, Number, TailDependence


class InverseGaussian(Family):
    """The copula with generator psi(t) = exp((1 - sqrt(1 + 2 theta t)) / theta).

    Its frailty is inverse Gaussian with mean 1. Kendall's tau is below 1/2.

    Args:
        theta: The variance of the frailty, from 0 (independence) to 1e6.
    """

    theta: Number

    independence: ClassVar = 0.0
    ranges: ClassVar = {"theta": (0.0, MAX_PARAMETER)}

    def exponent(self, t: Array) -> Array:
        return 2 * t / (1 + jnp.sqrt(1 + 2 * self.theta * t))

    def inverse_exponent(self, cumhaz: Array) -> Array:
        return cumhaz * (1 + self.theta * cumhaz / 2)

    @property
    def tail_dependence(self) -> TailDependence:
        return TailDependence(0.0, 0.0)
