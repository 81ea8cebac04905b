"""The frailty distribution with finite support."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.frailties.base import Frailty, Number
from atrisk.frailties.sufficient_statistics import FrailtyStatistics
from atrisk.numerics.extended_range import LOG_ZERO, ExtendedFloat, compute_finite_log
from atrisk.numerics.stacking import as_array


class Discrete(Frailty):
    """The frailty distribution that takes finitely many values.

    Args:
        points: The vector of finite, non-negative values. A cluster with frailty 0 has no events.
        probs: The probability of each of `points`. The probabilities sum to 1.

    Raises:
        ModelError: If `points` and `probs` are not non-empty vectors of equal length.
    """

    points: Any
    probs: Any

    title = "discrete"
    requirement = "points and probs must be non-negative, and probs must sum to 1"
    parameter_ndim = 1

    def __post_init__(self) -> None:
        vars(self).update({name: as_array(value) for name, value in vars(self).items()})
        super().__post_init__()

    def is_valid(self) -> Array:
        is_in_range = (self.points >= 0) & (self.points < jnp.inf) & (self.probs >= 0)
        return is_in_range.all() & (jnp.abs(self.probs.sum() - 1) < 1e-9)

    def log_marginal_likelihood(
        self, statistics: FrailtyStatistics, max_event_count: int, node_count: int
    ) -> Array:
        # At z = 0 the log-likelihood has no derivatives, so use the expansion to second order:
        # likelihood = exp(log_coefficient) * z^event_count * exp(-z * decay_rate).
        event_count = statistics.event_count + statistics.interval_count
        decay_rate = statistics.cumhaz
        log_zero_frailty_coefficient = jnp.zeros(())
        if (log_increments := statistics.log_increments) is not None:
            finite_log_increments = jnp.where(log_increments == jnp.inf, 0.0, log_increments)
            log_zero_frailty_coefficient = statistics.segment_index.sum(finite_log_increments)
            increments = jnp.exp(jnp.where(log_increments < 300, log_increments, -jnp.inf))
            decay_rate += statistics.segment_index.sum(increments) / 2

        def compute_weighted_likelihood(z: Array, probability: Array) -> ExtendedFloat:
            is_positive = z > 0
            z_power = jnp.select([event_count == n for n in range(3)], [1.0, z, z * z], 0.0)
            likelihood_near_zero_frailty = z_power * jnp.exp(
                -jnp.where(is_positive, 0.0, z) * decay_rate
            )
            log_z = jnp.log(jnp.where(is_positive, z, 1.0))
            log_likelihood = statistics.log_conditional_likelihood(log_z)
            linear_scale_factor = jnp.where(is_positive, 1.0, likelihood_near_zero_frailty)
            log_scale_factor = jnp.where(is_positive, log_likelihood, log_zero_frailty_coefficient)
            return ExtendedFloat.from_array(probability * linear_scale_factor) * ExtendedFloat.exp(
                log_scale_factor
            )

        weighted_likelihoods = jax.vmap(compute_weighted_likelihood)(self.points, self.probs)
        return weighted_likelihoods.sum_preserving_derivatives().log()

    def discretize(self) -> tuple[Array, Array]:
        sort_indices = jnp.argsort(self.points)
        return compute_finite_log(self.points)[sort_indices], jnp.log(self.probs)[sort_indices]

    def log_quantile(self, p: Array, log_probs: Array | None = None) -> Array:
        log_frailties, prior_log_probs = self.discretize()
        cdf = jnp.exp(prior_log_probs if log_probs is None else log_probs).cumsum()
        return log_frailties[jnp.searchsorted(cdf[:-1], p)]

    def sample_log_frailties(self, rng: np.random.Generator, sample_count: int) -> np.ndarray:
        frailties = rng.choice(np.asarray(self.points), sample_count, p=np.asarray(self.probs))
        return np.log(frailties, out=np.full(sample_count, LOG_ZERO), where=frailties > 0)

    @property
    def tau(self) -> Number:
        """Kendall's tau between two members. Two clusters with frailty 0 count as a tie."""
        pairwise_differences = self.points - self.points[:, None]
        pairwise_sums = self.points + self.points[:, None]
        relative_differences = pairwise_differences / jnp.where(
            pairwise_sums > 0, pairwise_sums, 1.0
        )
        return self.probs @ relative_differences**2 @ self.probs

    @property
    def moments(self) -> tuple[Number, Number]:
        mean = self.probs @ self.points
        return mean, self.probs @ (self.points - mean) ** 2
