"""The likelihood of an excess hazard model, whose hazard is added to a known background hazard."""

import jax.numpy as jnp
from jax import Array

from atrisk.core.records import Records
from atrisk.margins import Margin
from atrisk.margins.log_cumhaz import log_cdf_from_log_cumhaz


def compute_excess_log_likelihoods(
    margin: Margin,
    records: Records,
    background_hazards: Array,
    has_intervals: bool,
    has_narrow_intervals: bool,
) -> Array:
    """Return each row's log-likelihood if its hazard is that of `margin` plus a background hazard.

    The background cumulative hazard up to each lower bound in `records` involves no parameter, and
    is omitted. `background_hazards` holds the rate at an exact time, or the mean rate over a
    censoring interval. The two flags are those of `IntervalFlags`.
    """
    lower, upper, _ = records
    is_exact = records.is_exact
    log_excess_hazards = margin.log_cumhaz_derivative(lower, is_exact)
    log_total_hazards = jnp.logaddexp(log_excess_hazards, jnp.log(background_hazards))
    log_likelihoods = jnp.where(is_exact, log_total_hazards, 0.0) - margin.cumhaz(lower)
    if not has_intervals:
        return log_likelihoods
    is_interval = ~is_exact & (upper < jnp.inf)
    log_excess_increments = margin.log_cumhaz_increment(
        lower, jnp.where(is_interval, upper, jnp.inf), has_narrow_intervals
    )
    background_increments = background_hazards * jnp.where(is_interval, upper - lower, 1.0)
    log_total_increments = jnp.logaddexp(
        jnp.where(is_interval, log_excess_increments, 0.0), jnp.log(background_increments)
    )
    log_event_probabilities = log_cdf_from_log_cumhaz(log_total_increments)
    return log_likelihoods + jnp.where(is_interval, log_event_probabilities, 0.0)
