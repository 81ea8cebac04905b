"""Closed-form inverses of the cumulative hazard, for the margins that have one."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from atrisk.margins.uniform import Uniform
from atrisk.margins.weibull import Exponential, Weibull
from atrisk.numerics.special import log, log1mexp

# Takes a margin, a cumulative hazard H and `survival`. Returns the time t at which H is -log S(t)
# if `survival`, and otherwise -log F(t).
type CumhazInverse = Callable[[Any, Array, bool], Array]


def _invert_uniform(margin: Uniform, cumhaz: Array, survival: bool) -> Array:
    cdf = -jnp.expm1(-cumhaz) if survival else jnp.exp(-cumhaz)
    return margin.low + (margin.high - margin.low) * cdf


def _invert_exponential(margin: Exponential, cumhaz: Array, survival: bool) -> Array:
    return (cumhaz if survival else -log1mexp(-cumhaz)) / margin.rate


def _invert_weibull(margin: Weibull, cumhaz: Array, survival: bool) -> Array:
    return margin.scale * jnp.exp(log(cumhaz if survival else -log1mexp(-cumhaz)) / margin.shape)


# Keyed by exact class, because a subclass can redefine the distribution.
CUMHAZ_INVERSES: dict[type, CumhazInverse] = {
    Uniform: _invert_uniform,
    Exponential: _invert_exponential,
    Weibull: _invert_weibull,
}
