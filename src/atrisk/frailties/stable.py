"""The positive stable frailty distribution."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from atrisk.copulas import Family, Gumbel
from atrisk.frailties.base import Number
from atrisk.frailties.discretization import discretize_positive_stable
from atrisk.frailties.laplace import LaplaceTransformFrailty, log_stirling_polynomial
from atrisk.margins.log_cumhaz import log_cdf_from_log_cumhaz
from atrisk.numerics.continuous_variates import sample_log_stable
from atrisk.numerics.special import log_or_zero


class Stable(LaplaceTransformFrailty):
    """The positive stable frailty distribution, with Laplace transform exp(-t^alpha).

    Its mean is infinite for alpha < 1. Proportional hazards remain proportional marginally.

    Args:
        alpha: The stability index, from 1e-6 to 1 (independence). Kendall's tau is 1 - alpha.
    """

    alpha: Number

    title = "positive stable"
    requirement = "alpha must be between 1e-6 and 1"

    def is_valid(self) -> Array:
        return jnp.asarray((self.alpha >= 1e-6) & (self.alpha <= 1))

    @property
    def copula(self) -> Family:
        return Gumbel(1 / self.alpha)

    def exponent(self, cumhaz: Array) -> Array:
        return jnp.where(cumhaz == 0, 0.0, jnp.exp(self.alpha * log_or_zero(cumhaz)))

    def log_transform_derivative(
        self, event_count: Array, cumhaz: Array, max_event_count: int
    ) -> Array:
        log_cumhaz = log_or_zero(cumhaz)
        log_polynomial_argument = jnp.log(self.alpha) + self.alpha * log_cumhaz
        log_stirling_sum = log_stirling_polynomial(
            1.0, 1 - self.alpha, event_count, log_polynomial_argument, max_event_count
        )
        log_derivative = log_stirling_sum - event_count * log_cumhaz - self.exponent(cumhaz)
        return jnp.where((cumhaz == 0) & (event_count > 0), jnp.inf, log_derivative)

    def log_mean_among_survivors(self, cumhaz: Array) -> Array:
        return jnp.log(self.alpha) + (self.alpha - 1) * jnp.log(cumhaz)

    def log_marginal_cumhaz_increment(self, cumhaz: Array, log_increment: Array) -> Array:
        # With start = cumhaz and end = start + increment, the difference of their powers is
        # end^alpha * (1 - exp(-alpha * log(end / start))), which does not cancel.
        log_start_cumhaz = log_or_zero(cumhaz)
        log_relative_increment = log_increment - log_start_cumhaz
        log_log_cumhaz_ratio = jnp.where(
            log_relative_increment < -50,
            log_relative_increment,
            jnp.log(jnp.logaddexp(0.0, jnp.maximum(log_relative_increment, -50))),
        )
        log_end_cumhaz = jnp.logaddexp(log_start_cumhaz, log_increment)
        log_increment_fraction = log_cdf_from_log_cumhaz(jnp.log(self.alpha) + log_log_cumhaz_ratio)
        log_marginal_increment = self.alpha * log_end_cumhaz + log_increment_fraction
        return jnp.where(cumhaz == 0, self.alpha * log_increment, log_marginal_increment)

    def discretize(self) -> tuple[Array, Array]:
        alpha = jnp.minimum(self.alpha, 1 - 1e-12)
        grid, log_probs = discretize_positive_stable(alpha, 0.0, 20 * (1 - alpha))
        return grid, log_probs - logsumexp(log_probs)

    def sample_log_frailties(self, rng: np.random.Generator, sample_count: int) -> np.ndarray:
        return sample_log_stable(rng, np.zeros(sample_count), float(self.alpha))

    @property
    def moments(self) -> tuple[Number, Number]:
        return jnp.where(self.alpha < 1, jnp.inf, 1.0), jnp.where(self.alpha < 1, jnp.inf, 0.0)
