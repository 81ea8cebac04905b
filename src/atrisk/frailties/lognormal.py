"""The lognormal frailty distribution."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.frailties.base import ContinuousFrailty, Number
from atrisk.numerics.tail_probabilities import normal_log_density


class LogNormal(ContinuousFrailty):
    """The frailty distribution under which log z is normal with mean 0.

    Args:
        sigma: The standard deviation of log z, from 0 (independence) to 20.
    """

    sigma: Number

    title = "lognormal"
    requirement = "sigma must be between 0 and 20"

    def is_valid(self) -> Array:
        return jnp.asarray((self.sigma >= 0) & (self.sigma <= 20))

    @property
    def log_frailty_scale(self) -> Number:
        return self.sigma

    def log_density(self, w: Array) -> Array:
        return normal_log_density(w)

    def sample_log_frailties(self, rng: np.random.Generator, sample_count: int) -> np.ndarray:
        return float(self.sigma) * rng.standard_normal(sample_count)

    @property
    def tau(self) -> Number:
        # The ratio of two independent frailties is lognormal too.
        log_frailty_ratios, log_probs = LogNormal(self.sigma * 2**0.5).discretize()
        return jnp.exp(log_probs) @ jnp.tanh(log_frailty_ratios / 2) ** 2

    @property
    def moments(self) -> tuple[Number, Number]:
        return jnp.exp(self.sigma**2 / 2), jnp.exp(self.sigma**2) * jnp.expm1(self.sigma**2)
