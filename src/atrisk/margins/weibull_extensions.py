"""The threshold (three-parameter) Weibull distribution, and a mixture of two Weibulls."""

import math

import jax.numpy as jnp
from jax import Array, lax

from atrisk.margins.base import HazardMargin, TailMargin, positive
from atrisk.margins.log_cumhaz import log_cdf_from_log_cumhaz
from atrisk.numerics.special import log

_MAX_LOG_CUMHAZ = 300.0  # keeps the gradient of a component with no survivors finite


class ThresholdWeibull(HazardMargin):
    """The distribution with H(t) = ((t - threshold) / exp(log_scale))^shape after `threshold`."""

    log_scale: Array | float
    shape: Array | float = positive()
    threshold: Array | float = positive()

    def log_cumhaz(self, t: Array) -> Array:
        return self.shape * (log(t - self.threshold) - self.log_scale)

    def log_hazard(self, t: Array) -> Array:
        is_in_support = t > self.threshold
        log_duration = log(jnp.where(is_in_support, t - self.threshold, 1.0))
        log_hazard = log(self.shape) + self.shape * (log_duration - self.log_scale) - log_duration
        return jnp.where(is_in_support, log_hazard, -jnp.inf)

    def support(self) -> tuple[Array | float, Array | float]:
        return lax.stop_gradient(self.threshold), math.inf


class MixtureWeibull(TailMargin):
    """The mixture of two Weibull distributions, of which the first has the odds exp(log_odds)."""

    log_odds: Array | float
    first_log_scale: Array | float
    second_log_scale: Array | float
    first_shape: Array | float = positive()
    second_shape: Array | float = positive()

    def log_tail_probability(self, t: Array) -> tuple[Array, Array]:
        first_log_cumhaz, second_log_cumhaz = self._compute_log_cumhazes(t)
        log_cdf = self._log_weighted_mean(
            log_cdf_from_log_cumhaz(first_log_cumhaz), log_cdf_from_log_cumhaz(second_log_cumhaz)
        )
        log_survival = self._log_weighted_mean(
            -jnp.exp(first_log_cumhaz), -jnp.exp(second_log_cumhaz)
        )
        is_upper_tail = log_survival < log_cdf
        return jnp.where(is_upper_tail, log_survival, log_cdf), is_upper_tail

    def log_prob(self, t: Array) -> Array:
        first_log_cumhaz, second_log_cumhaz = self._compute_log_cumhazes(t)
        first_term = log(self.first_shape) + first_log_cumhaz - jnp.exp(first_log_cumhaz)
        second_term = log(self.second_shape) + second_log_cumhaz - jnp.exp(second_log_cumhaz)
        return self._log_weighted_mean(first_term, second_term) - log(t)

    def _compute_log_cumhazes(self, t: Array) -> tuple[Array, Array]:
        """Return the log cumulative hazard of each of the two components at the times `t`."""
        first_log_cumhaz = self.first_shape * (log(t) - self.first_log_scale)
        second_log_cumhaz = self.second_shape * (log(t) - self.second_log_scale)
        return jnp.minimum(first_log_cumhaz, _MAX_LOG_CUMHAZ), jnp.minimum(
            second_log_cumhaz, _MAX_LOG_CUMHAZ
        )

    def _log_weighted_mean(self, first_log_value: Array, second_log_value: Array) -> Array:
        """Return the log of the mean of two values, weighted by the components' probabilities."""
        log_normaliser = jnp.logaddexp(self.log_odds, 0.0)
        return jnp.logaddexp(self.log_odds + first_log_value, second_log_value) - log_normaliser
