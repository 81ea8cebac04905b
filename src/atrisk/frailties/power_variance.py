"""The power variance frailty distribution, and its gamma and inverse Gaussian special cases."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cache, partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from atrisk import copulas
from atrisk.copulas.decomposition import apply_transitions, build_power_variance
from atrisk.copulas.family import MAX_PARAMETER
from atrisk.frailties.base import ContinuousFrailty, Number
from atrisk.frailties.discretization import discretize_positive_stable
from atrisk.frailties.laplace import LaplaceTransformFrailty, log_stirling_polynomial
from atrisk.frailties.sufficient_statistics import FrailtyStatistics
from atrisk.numerics import tail_probabilities
from atrisk.numerics.elementwise import differentiate_elementwise_with_data
from atrisk.numerics.special import (
    exprel,
    log1p,
    log1p_quotient,
    log_rising_factorial,
    power_integral,
)
from atrisk.numerics.stirling import MAX_ORDER_IN_FLOAT64, MAX_STORED_ORDER, StirlingTable


def _compute_log_reversed_polynomial(inputs: list[Array], degrees: Array, max_degree: int) -> Array:
    """Return the log of the sum over j of S(n, n - j) y^j, for each n in `degrees`.

    `inputs` holds y, and then the gap of the Stirling numbers S if it is not 1/2. Their step is 1.
    """
    y = inputs[0]
    gap = inputs[1] if len(inputs) > 1 else 0.5
    coefficients = StirlingTable(1.0, gap, max_degree).get_reversed_rows()

    def apply_horner_step(partial_sums: Array, coefficient_by_degree: Array) -> tuple[Array, None]:
        return partial_sums * y + coefficient_by_degree[degrees], None

    zeros = jnp.zeros(jnp.broadcast_shapes(y.shape, degrees.shape))
    return jnp.log(lax.scan(apply_horner_step, zeros, coefficients, reverse=True)[0])


@cache
def _build_log_reversed_polynomial(max_degree: int) -> Callable[[list[Array], Array], Array]:
    """Return `_compute_log_reversed_polynomial`, with derivatives that are computed once."""
    return differentiate_elementwise_with_data(
        partial(_compute_log_reversed_polynomial, max_degree=max_degree)
    )


class _PowerVarianceBase(LaplaceTransformFrailty):
    """A power variance distribution with mean 1 and variance `theta`, whose subclass sets alpha."""

    theta: Number

    requirement = f"theta must be between 0 and {MAX_PARAMETER:g}"

    @property
    @abstractmethod
    def _alpha(self) -> Number:
        """The power variance index in [0, 1): 0 for the gamma, and 1/2 for the inverse Gaussian."""

    @property
    def _argument_scale(self) -> Array:
        """The factor a = theta / (1 - alpha) that multiplies t in the Laplace transform."""
        return jnp.divide(self.theta, 1 - self._alpha)

    @property
    def copula(self) -> copulas.Family:
        return copulas.PowerVariance(self.theta, self._alpha)

    def is_valid(self) -> Array:
        return self.copula.is_in_range(3)  # three members exclude negative dependence

    def exponent(self, cumhaz: Array) -> Array:
        return power_integral(self._argument_scale, -self.theta, cumhaz)

    def log_transform_derivative(
        self, event_count: Array, cumhaz: Array, max_event_count: int
    ) -> Array:
        log1p_scaled_cumhaz = log1p(self._argument_scale * cumhaz)
        if max_event_count <= MAX_ORDER_IN_FLOAT64 and np.ndim(self._alpha) == 0:
            # Dividing by the highest power leaves a polynomial that needs no extended range.
            y = self._argument_scale * jnp.exp(-self._alpha * log1p_scaled_cumhaz)
            has_default_gap = isinstance(self, InverseGaussian)
            inputs = [y] if has_default_gap else [y, 1.0 - jnp.asarray(self._alpha)]
            log_polynomial = _build_log_reversed_polynomial(max_event_count)(inputs, event_count)
            log_leading_power = event_count * (self._alpha - 1) * log1p_scaled_cumhaz
            return log_polynomial + log_leading_power - self.exponent(cumhaz)
        log_stirling_sum = log_stirling_polynomial(
            self._argument_scale,
            self.theta,
            event_count,
            self._alpha * log1p_scaled_cumhaz,
            max_event_count,
        )
        return log_stirling_sum - event_count * log1p_scaled_cumhaz - self.exponent(cumhaz)

    def log_mean_among_survivors(self, cumhaz: Array) -> Array:
        return (self._alpha - 1) * log1p(self._argument_scale * cumhaz)

    def log_marginal_cumhaz_increment(self, cumhaz: Array, log_increment: Array) -> Array:
        # The frailty of the survivors is again a power variance distribution, with another scale.
        log1p_scaled_cumhaz = log1p(self._argument_scale * cumhaz)
        log_scaled_increment = log_increment - log1p_scaled_cumhaz
        # Below exp(-100) the exponent is linear, so factor out the rest to prevent underflow.
        log_underflow_rescaling = jnp.minimum(log_scaled_increment + 100, 0.0)
        increment = self.exponent(jnp.exp(log_scaled_increment - log_underflow_rescaling))
        return self._alpha * log1p_scaled_cumhaz + jnp.log(increment) + log_underflow_rescaling

    def sample_log_frailties(self, rng: np.random.Generator, sample_count: int) -> np.ndarray:
        subordinator = build_power_variance(float(self.theta), float(self._alpha))
        return apply_transitions(rng, [subordinator.build_transition()], np.zeros(sample_count))

    @property
    def moments(self) -> tuple[Number, Number]:
        return 1.0, self.theta


class PowerVariance(_PowerVarianceBase):
    """The power variance frailty distribution, with mean 1.

    Its Laplace transform is E[exp(-z t)] = exp(-((1 + a t)^alpha - 1) / (alpha a)), where
    a = theta / (1 - alpha).

    Args:
        theta: The variance, from 0 (independence) to 1e6.
        alpha: The index, from 0 to below 1. The distribution is gamma at 0 and inverse Gaussian
            at 1/2.
    """

    alpha: Number

    title = "power variance"
    requirement = f"{_PowerVarianceBase.requirement}, and alpha from 0 to below 1"

    @property
    def _alpha(self) -> Number:
        return self.alpha

    def discretize(self) -> tuple[Array, Array]:
        # This is a positive stable distribution, exponentially tilted by exp(-z / a). As alpha or a
        # tends to 0 the tilt is too steep for the grid, but the gamma limit is accurate enough.
        alpha = jnp.maximum(self.alpha, 1e-3)
        exponential_tilt_scale = jnp.maximum(self._argument_scale, 1e-4)
        log_coefficient = (alpha - 1) * jnp.log(exponential_tilt_scale) - jnp.log(alpha)
        grid, log_probs = discretize_positive_stable(alpha, log_coefficient, jnp.sqrt(self.theta))
        log_probs -= jnp.exp(grid) / exponential_tilt_scale
        use_gamma = (self.alpha < 1e-3) | (self._argument_scale < 1e-4)
        _, gamma_log_probs = Gamma(self.theta).discretize()
        return grid, jnp.where(use_gamma, gamma_log_probs, log_probs - logsumexp(log_probs))


class _PowerVarianceWithDensity(_PowerVarianceBase, ContinuousFrailty):
    """A power variance frailty with a density, which is integrated by quadrature if necessary.

    Quadrature is used under interval censoring and, except for the gamma, at very large event
    counts.
    """

    @property
    def log_frailty_scale(self) -> Number:
        return jnp.sqrt(self.theta)

    @classmethod
    def requires_quadrature(cls, has_intervals: bool, max_event_count: int) -> bool:
        return has_intervals or (cls is not Gamma and max_event_count > MAX_STORED_ORDER)

    def log_marginal_likelihood(
        self, statistics: FrailtyStatistics, max_event_count: int, node_count: int
    ) -> Array:
        if self.requires_quadrature(False, max_event_count):
            return ContinuousFrailty.log_marginal_likelihood(
                self, statistics, max_event_count, node_count
            )
        statistics_without_intervals = FrailtyStatistics(statistics.event_count, statistics.cumhaz)
        closed_form_log_likelihood = LaplaceTransformFrailty.log_marginal_likelihood(
            self, statistics_without_intervals, max_event_count, node_count
        )
        if statistics.log_increments is None:
            return closed_form_log_likelihood
        # Clusters without intervals get a placeholder integrand that converges quickly.
        has_intervals = statistics.interval_count > 0
        masked_statistics = FrailtyStatistics(
            jnp.where(has_intervals, statistics.event_count, 10.0),
            jnp.where(has_intervals, statistics.cumhaz, 10.0),
            statistics.log_increments,
            statistics.segment_index,
        )
        quadrature_log_likelihood = ContinuousFrailty.log_marginal_likelihood(
            self, masked_statistics, max_event_count, node_count
        )
        return jnp.where(has_intervals, quadrature_log_likelihood, closed_form_log_likelihood)


class Gamma(_PowerVarianceWithDensity):
    """The gamma frailty distribution, with mean 1.

    Args:
        theta: The variance, from 0 (independence) to 1e6.
    """

    title = "gamma"

    @property
    def _alpha(self) -> Number:
        return 0.0

    @property
    def copula(self) -> copulas.Family:
        return copulas.Clayton(self.theta)

    def log_transform_derivative(
        self, event_count: Array, cumhaz: Array, max_event_count: int
    ) -> Array:
        log_rising_factorials = log_rising_factorial(
            np.arange(max_event_count + 1), jnp.asarray(self.theta)
        )
        marginal_cumhaz = log1p_quotient(self.theta, cumhaz)
        return log_rising_factorials[event_count] - (1 + event_count * self.theta) * marginal_cumhaz

    def log_density(self, w: Array) -> Array:
        return tail_probabilities.log_gamma_log_density(w, self.log_frailty_scale)


class InverseGaussian(_PowerVarianceWithDensity):
    """The inverse Gaussian frailty distribution, with mean 1.

    Args:
        theta: The variance, from 0 (independence) to 1e6.
    """

    title = "inverse Gaussian"

    @property
    def _alpha(self) -> Number:
        return 0.5

    def log_density(self, w: Array) -> Array:
        log_z = self.log_frailty_scale * w
        log_normalizer = tail_probabilities.normal_log_density(0 * w)
        return log_normalizer - (log_z + w * w * exprel(log_z) * exprel(-log_z)) / 2
