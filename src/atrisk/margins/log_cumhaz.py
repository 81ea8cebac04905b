"""The conversion from a log cumulative hazard to a log cdf, as a JAX primitive."""

import jax.numpy as jnp
from jax import Array

from atrisk.numerics.primitives import define_primitive
from atrisk.numerics.special import exprel, log1mexp, reciprocal

# Below this value, the log cumulative hazard and the log cdf are equal to rounding error.
NEGLIGIBLE_LOG_CUMHAZ = -50.0


def _compute_log_cdf(log_cumhaz: Array) -> Array:
    """Return log(1 - exp(-H)) from log H, without underflow or overflow."""
    is_cumhaz_negligible = log_cumhaz < NEGLIGIBLE_LOG_CUMHAZ
    is_cdf_one = log_cumhaz > 7  # exp(-H) underflows
    log_cdf = log1mexp(-jnp.exp(jnp.where(is_cumhaz_negligible | is_cdf_one, 0.0, log_cumhaz)))
    return jnp.where(is_cumhaz_negligible, log_cumhaz, jnp.where(is_cdf_one, 0.0, log_cdf))


def _compute_log_cdf_jvp(tangent: Array, _: Array, log_cumhaz: Array) -> Array:
    """Return `tangent` times the derivative of the log cdf in log H, which is H / (exp(H) - 1)."""
    is_cdf_one = log_cumhaz > 6.55  # exp(H) is close to overflow
    derivative = reciprocal(exprel(jnp.exp(jnp.where(is_cdf_one, 0.0, log_cumhaz))))
    return jnp.where(is_cdf_one, 0.0, derivative) * tangent


# The explicit derivative rule gives a much smaller program than differentiating the formula.
log_cdf_from_log_cumhaz = define_primitive(
    "log_cdf_from_log_cumhaz", _compute_log_cdf, _compute_log_cdf_jvp
)
