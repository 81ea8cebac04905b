"""Sums over the positive integer frailties of the Frank, Ali-Mikhail-Haq and Joe copulas.

A sum over k = 1, 2, ... of a smooth function is the trapezoid rule of step 1. It keeps its value
under a smooth change of variable k(x) that is the identity near x = 1, so a few hundred nodes,
spaced geometrically beyond the first integers, give the whole sum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln

from atrisk.copulas import AMH, Frank, Joe
from atrisk.frailties.sufficient_statistics import FrailtyStatistics
from atrisk.numerics.extended_range import ExtendedFloat
from atrisk.numerics.loops import map_quadrature_nodes
from atrisk.numerics.special import exprel, log1mexp

_GEOMETRIC_SPACING_START = 20  # the index of the node at which the spacing starts to grow
_TAIL_NODE_COUNT = 40  # these cover a power-law tail, up to log k = 3,000
_MAX_LOG_FRAILTY = 200.0  # the conditional likelihood is constant above this
_MIN_RATIO = 1e-50


class _FrailtyProbabilities(NamedTuple):
    """Probabilities `factors` * exp(`log_values`) at each node, which decay as exp(-`rate` k).

    `factors` holds the terms that vanish at independence, where their logs have no derivatives.
    """

    factors: Array
    log_values: Array
    rate: Array


def _compute_geometric_terms(ratio: Array, log_ratio: Array, log_k: Array) -> _FrailtyProbabilities:
    """Return `ratio`^(k - 1) at k = exp(`log_k`), whose first elements must be 1, 2 and 3."""
    powers = jnp.expm1(jnp.minimum(log_k, _MAX_LOG_FRAILTY))
    factors = jnp.ones(len(log_k)).at[1].set(ratio).at[2].set(ratio * ratio)
    return _FrailtyProbabilities(factors, (powers * log_ratio).at[:3].set(0.0), -log_ratio)


def _compute_logarithmic_probabilities(copula: Frank, log_k: Array) -> _FrailtyProbabilities:
    """Return the probabilities of the Frank `copula`'s frailty at k = exp(`log_k`)."""
    theta = jnp.asarray(copula.theta)
    log_ratio = log1mexp(-jnp.maximum(theta, _MIN_RATIO))
    geometric_terms = _compute_geometric_terms(-jnp.expm1(-theta), log_ratio, log_k)
    return geometric_terms._replace(
        log_values=geometric_terms.log_values - log_k + jnp.log(exprel(-theta))
    )


def _compute_geometric_probabilities(copula: AMH, log_k: Array) -> _FrailtyProbabilities:
    """Return the probabilities of the Ali-Mikhail-Haq `copula`'s frailty at k = exp(`log_k`)."""
    theta = jnp.asarray(copula.theta)
    geometric_terms = _compute_geometric_terms(
        theta, jnp.log(jnp.maximum(theta, _MIN_RATIO)), log_k
    )
    return geometric_terms._replace(log_values=geometric_terms.log_values + jnp.log1p(-theta))


def _compute_sibuya_probabilities(copula: Joe, log_k: Array) -> _FrailtyProbabilities:
    """Return the probabilities of the Joe `copula`'s frailty at k = exp(`log_k`)."""
    alpha = 1 / jnp.asarray(copula.theta)
    k = jnp.exp(jnp.clip(log_k, np.log(2), 7.0))
    # log(Gamma(k - alpha) / Gamma(k + 1)), by its asymptotic series where the difference cancels.
    shifted_log_k = log_k + jnp.log1p(-alpha / 2 * jnp.exp(-log_k))
    series_term = alpha * (1 + alpha) * (2 + alpha) / 24 * jnp.exp(-2 * shifted_log_k)
    asymptotic_value = series_term - (1 + alpha) * shifted_log_k
    log_gamma_ratio = jnp.where(log_k < 7, gammaln(k - alpha) - gammaln(k + 1), asymptotic_value)
    factors = jnp.full(len(log_k), (copula.theta - 1) * alpha).at[0].set(1.0)
    log_values = (log_gamma_ratio - gammaln(2 - alpha)).at[0].set(0.0) + jnp.log(alpha)
    return _FrailtyProbabilities(factors, log_values, jnp.zeros(()))


INTEGER_FRAILTY_PROBABILITIES: dict[type, Callable[[Any, Array], _FrailtyProbabilities]] = {
    Frank: _compute_logarithmic_probabilities,
    AMH: _compute_geometric_probabilities,
    Joe: _compute_sibuya_probabilities,
}


def sum_over_integer_frailty(copula: Any, statistics: FrailtyStatistics, node_count: int) -> Array:
    """Return each cluster's log-likelihood, averaged over the frailty of `copula`.

    The class of `copula` is a key of `INTEGER_FRAILTY_PROBABILITIES`. `statistics` has members on
    its second to last axis. The sum has `node_count` terms, and no error check.
    """
    compute_probabilities = INTEGER_FRAILTY_PROBABILITIES[type(copula)]
    prior_rate = compute_probabilities(copula, jnp.zeros(3)).rate
    # Above the end of the geometric spacing, each summand is negligible or a power law.
    rates = prior_rate + statistics.cumhaz
    log_rates = jnp.where(rates > 0, jnp.log(rates), statistics.log_increments.min(0))
    max_degree = (statistics.event_count + statistics.interval_count).max()
    log_end = lax.stop_gradient(jnp.log(40 + 2 * max_degree) - log_rates.min())
    growth_rate = jnp.maximum(log_end - 2, 0.0) / (
        node_count - _GEOMETRIC_SPACING_START - _TAIL_NODE_COUNT
    )

    def map_to_log_frailty(x: Array) -> Array:
        offsets = x - _GEOMETRIC_SPACING_START
        log_geometric_term = 2 + growth_rate * offsets - jnp.exp(-offsets / 5)
        return jnp.logaddexp(jnp.log(x), log_geometric_term) + jnp.exp(8 + (x - node_count) / 3)

    x = jnp.arange(1.0, node_count + 1)
    log_k, log_k_derivatives = jax.jvp(map_to_log_frailty, (x,), (jnp.ones(node_count),))
    probabilities = compute_probabilities(copula, log_k)
    log_weights = probabilities.log_values + log_k + jnp.log(log_k_derivatives)
    log_likelihoods = map_quadrature_nodes(
        statistics.log_conditional_likelihood,
        jnp.minimum(log_k, _MAX_LOG_FRAILTY),
        statistics.log_increments.size,
    )
    summands = ExtendedFloat.from_array(probabilities.factors[:, None]) * ExtendedFloat.exp(
        jnp.maximum(log_weights[:, None] + log_likelihoods, -1e20)
    )
    return summands.sum_preserving_derivatives().log()
