"""The uniform distribution."""

import jax.numpy as jnp
from jax import Array

from atrisk.margins.base import Margin
from atrisk.numerics.special import log, log1p


class Uniform(Margin):
    """The uniform distribution. The defaults are for data that are already on the copula scale.

    Args:
        low: The lower endpoint of the support, which is finite.
        high: The upper endpoint of the support, which is finite and greater than `low`.
    """

    low: Array | float = 0.0
    high: Array | float = 1.0

    has_closed_support = True

    def log_survival(self, t: Array) -> Array:
        return -log1p((t - self.low) / (self.high - t))

    def log_cdf(self, t: Array) -> Array:
        return -log1p((self.high - t) / (t - self.low))

    def log_hazard(self, t: Array) -> Array:
        return -log(self.high - t)

    def log_prob(self, t: Array) -> Array:
        return jnp.zeros_like(t, float) - log(self.high - self.low)

    def support(self) -> tuple[Array | float, Array | float]:
        return self.low, self.high

    def is_valid(self) -> Array:
        return jnp.isfinite(self.high - self.low) & (self.high > self.low)
