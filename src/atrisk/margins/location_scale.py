"""Distributions of the form log T = mu + sigma * w, where w has a standard distribution."""

import jax.numpy as jnp
from jax import Array

from atrisk.margins.base import TailMargin, positive
from atrisk.numerics import tail_probabilities
from atrisk.numerics.special import log, log1p


class _LocationScale(TailMargin):
    """A distribution whose log time has location `mu` and scale `sigma`."""

    mu: Array | float = 0.0
    sigma: Array | float = positive(default=1.0)

    def _standardise_time(self, t: Array) -> Array:
        return (log(t) - self.mu) / self.sigma

    def _log_jacobian(self, t: Array) -> Array:
        """Return log dt/dw at `t`, where w is the standardised log time."""
        return jnp.log(self.sigma) + log(t)


class LogNormal(_LocationScale):
    """The lognormal distribution, under which log T is normal.

    Args:
        mu: The mean of log T.
        sigma: The standard deviation of log T, which is positive.
    """

    def log_tail_probability(self, t: Array) -> tuple[Array, Array]:
        return tail_probabilities.normal_log_tail(self._standardise_time(t))

    def log_prob(self, t: Array) -> Array:
        w = self._standardise_time(t)
        return tail_probabilities.normal_log_density(w) - self._log_jacobian(t)


class LogLogistic(_LocationScale):
    """The log-logistic distribution, with survival S(t) = 1 / (1 + exp((log t - mu) / sigma)).

    Args:
        mu: The log of the median.
        sigma: The scale of log T, which is positive.
    """

    def log_tail_probability(self, t: Array) -> tuple[Array, Array]:
        w = self._standardise_time(t)
        tail_log_odds = jnp.where(w > 0, -w, w)
        return tail_log_odds - log1p(jnp.exp(tail_log_odds)), w > 0

    def log_prob(self, t: Array) -> Array:
        log_tail, is_upper_tail = self.log_tail_probability(t)
        w = self._standardise_time(t)
        return 2 * log_tail + jnp.where(is_upper_tail, w, -w) - self._log_jacobian(t)


class GeneralisedGamma(_LocationScale):
    """The generalised gamma distribution, in the parameterisation of Prentice (1974).

    Args:
        mu: The location of log T.
        sigma: The scale of log T, which is positive.
        Q: The shape, of either sign. The distribution is lognormal at Q = 0, Weibull at Q = 1, and
            gamma at Q = sigma.
    """

    Q: Array | float = 0.0

    def log_tail_probability(self, t: Array) -> tuple[Array, Array]:
        return tail_probabilities.log_gamma_log_tail(self._standardise_time(t), jnp.asarray(self.Q))

    def log_prob(self, t: Array) -> Array:
        w = self._standardise_time(t)
        log_density = tail_probabilities.log_gamma_log_density(w, jnp.asarray(self.Q))
        return log_density - self._log_jacobian(t)


class Gamma(TailMargin):
    """The gamma distribution, with density proportional to t^(shape - 1) exp(-t / scale).

    Args:
        shape: The shape, which is positive.
        scale: The scale, which is positive. The mean is shape * scale.
    """

    shape: Array | float = positive()
    scale: Array | float = positive(1.0)

    def _to_generalised_gamma(self) -> GeneralisedGamma:
        sigma = self.shape**-0.5
        return GeneralisedGamma(mu=log(self.shape * self.scale), sigma=sigma, Q=sigma)

    def log_tail_probability(self, t: Array) -> tuple[Array, Array]:
        return self._to_generalised_gamma().log_tail_probability(t)

    def log_prob(self, t: Array) -> Array:
        return self._to_generalised_gamma().log_prob(t)
