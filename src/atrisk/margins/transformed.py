"""Transformations of a margin: accelerated failure time, proportional hazards and mixture cure."""

import jax.numpy as jnp
from jax import Array, lax

from atrisk.margins.base import HazardMargin, Margin, TailMargin
from atrisk.numerics.special import log1p


class AcceleratedTimeMargin(HazardMargin):
    """The distribution of T * exp(log_ratio), where T has the distribution `base`."""

    base: Margin
    log_ratio: Array | float

    def log_cumhaz(self, t: Array) -> Array:
        return self.base.log_cumhaz(t * jnp.exp(-self.log_ratio))

    def log_hazard(self, t: Array) -> Array:
        return self.base.log_hazard(t * jnp.exp(-self.log_ratio)) - self.log_ratio

    def support(self) -> tuple[Array | float, Array | float]:
        minimum, maximum = self.base.support()
        time_ratio = lax.stop_gradient(jnp.exp(self.log_ratio))
        return minimum * time_ratio, maximum * time_ratio

    def is_valid(self) -> Array:
        return self.base.is_valid()


class ProportionalHazardsMargin(HazardMargin):
    """The distribution whose hazard is that of `base` multiplied by exp(log_ratio)."""

    base: Margin
    log_ratio: Array | float

    def log_cumhaz(self, t: Array) -> Array:
        return self.base.log_cumhaz(t) + self.log_ratio

    def log_hazard(self, t: Array) -> Array:
        return self.base.log_hazard(t) + self.log_ratio

    def log_cumhaz_increment(self, lower: Array, upper: Array, may_be_narrow: bool = True) -> Array:
        return self.base.log_cumhaz_increment(lower, upper, may_be_narrow) + self.log_ratio

    def support(self) -> tuple[Array | float, Array | float]:
        return self.base.support()

    def is_valid(self) -> Array:
        return self.base.is_valid()


class Cured(TailMargin):
    """The mixture cure model, with survival p + (1 - p) S(t) for a cure probability p.

    Args:
        base: The distribution of the event time among the uncured, whose survival function is S.
        log_odds: The log odds of cure, log(p / (1 - p)).
    """

    base: Margin
    log_odds: Array | float

    def _log_uncured_probability(self) -> Array:
        return -_log_add_exp(jnp.zeros(()), self.log_odds)

    def log_tail_probability(self, t: Array) -> tuple[Array, Array]:
        log_cdf = self._log_uncured_probability() + self.base.log_cdf(t)
        log_relative_survival = _log_add_exp(self.base.log_survival(t), self.log_odds)
        log_survival = self._log_uncured_probability() + log_relative_survival
        is_upper_tail = log_survival < log_cdf
        return jnp.where(is_upper_tail, log_survival, log_cdf), is_upper_tail

    def log_prob(self, t: Array) -> Array:
        return self._log_uncured_probability() + self.base.log_prob(t)

    def log_interval_probability(
        self, lower: Array, upper: Array, may_be_narrow: bool = True
    ) -> Array:
        # At late times the mixture's survival is constant to rounding error, but the base's is not.
        log_base_probability = self.base.log_interval_probability(lower, upper, may_be_narrow)
        log_probability = self._log_uncured_probability() + log_base_probability
        return jnp.where(upper < jnp.inf, log_probability, -self.cumhaz(lower))

    def support(self) -> tuple[Array | float, Array | float]:
        return self.base.support()[0], jnp.inf

    def is_valid(self) -> Array:
        return self.base.is_valid()


def _log_add_exp(a: Array, b: Array | float) -> Array:
    """Return log(exp(a) + exp(b)) without overflow."""
    larger = jnp.where(a > b, a, b)
    smaller = jnp.where(a > b, b, a)
    return larger + log1p(jnp.exp(smaller - larger))
