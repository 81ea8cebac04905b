"""The Weibull distribution, and the exponential distribution, which is its case of shape 1."""

import jax.numpy as jnp
from jax import Array

from atrisk.margins.base import HazardMargin, Margin, positive
from atrisk.numerics.special import log


class _PowerHazard(HazardMargin):
    """A distribution whose cumulative hazard is proportional to t^shape."""

    shape: Array | float = positive()

    def log_hazard(self, t: Array) -> Array:
        return log(self.shape) + self.log_cumhaz(t) - log(t)


class Weibull(_PowerHazard):
    """The Weibull distribution, with survival S(t) = exp(-(t / scale)^shape).

    Args:
        shape: The shape, which is positive. The hazard increases if it is above 1.
        scale: The time at which the cumulative hazard is 1, which is positive.
    """

    scale: Array | float = positive(1.0)

    def log_cumhaz(self, t: Array) -> Array:
        return self.shape * (log(t) - jnp.log(self.scale))


class WeibullPH(_PowerHazard):
    """The Weibull distribution with survival S(t) = exp(-exp(log_rate) t^shape).

    This proportional hazards parameterisation also covers rates whose `scale` would overflow.
    """

    log_rate: Array | float = 0.0

    def log_cumhaz(self, t: Array) -> Array:
        return self.log_rate + self.shape * log(t)


class Exponential(Margin):
    """The exponential distribution, with survival S(t) = exp(-rate * t).

    Args:
        rate: The constant hazard, which is positive.
    """

    rate: Array | float = positive()

    def log_survival(self, t: Array) -> Array:
        return -self.rate * t
