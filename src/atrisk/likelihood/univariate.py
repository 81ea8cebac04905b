"""The likelihood of independent censored, left-truncated event times under one margin."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from atrisk.compilation.runtime import jax_scope
from atrisk.core.records import Records
from atrisk.core.row_violations import RowViolation, raise_for_violations
from atrisk.errors import ModelError
from atrisk.margins import Margin
from atrisk.margins.adapters import DistributionAdapter, prepare_distribution
from atrisk.margins.continuity import PROBE_TIMES, build_discrete_error
from atrisk.numerics.nan_masking import mask_invalid
from atrisk.numerics.stacking import StackedObjects, get_concrete_value


@jax_scope
def log_likelihood(
    margin: Any, *, lower: ArrayLike, upper: ArrayLike, entry: ArrayLike = 0.0
) -> Array:
    """Return the log-likelihood of each event in (`lower`, `upper`], given survival to `entry`.

    Under `jax.jit` or `jax.vmap`, invalid records and parameters give NaN and do not raise.

    Args:
        margin: An `atrisk.margins.Margin`, or a continuous distribution from a JAX library such
            as NumPyro or TensorFlow Probability.
        lower: Lower bounds of the event times, with 0 for left censoring. `lower == upper` is an
            exact time, which contributes a density.
        upper: Upper bounds of the event times, with `inf` for right censoring.
        entry: Left truncation (delayed entry) times, with 0 for none.

    Returns:
        One value for each record, in the broadcast shape of the arguments.

    Raises:
        DataError: If a record is invalid, or outside the support of `margin`.
        ModelError: If `margin` is discrete or not a distribution, or has a parameter out of range.
    """
    time_arrays = jnp.broadcast_arrays(
        *(jnp.asarray(times, float) for times in (lower, upper, entry))
    )
    result_shape = time_arrays[0].shape
    margin_type = type(margin)
    if not isinstance(margin, Margin):
        margin = DistributionAdapter(
            StackedObjects.from_instances([prepare_distribution(margin)]), 1
        )
        time_arrays = tuple(array.reshape(1, -1) for array in time_arrays)
    records = Records(*time_arrays)
    violations = find_record_violations(margin.support(), records)
    log_likelihoods = _compute_unchecked_log_likelihood(margin, records)
    is_discrete = _detect_point_mass(margin, records, log_likelihoods.ndim)
    if np.any(get_concrete_value(is_discrete)):
        raise build_discrete_error(margin_type)
    log_likelihoods = mask_invalid(~is_discrete, log_likelihoods)
    is_valid = (
        margin.is_valid() & ~combine_violation_masks(violations) & jnp.isfinite(log_likelihoods)
    )
    log_likelihoods = mask_invalid(is_valid, log_likelihoods)

    concrete_log_likelihoods = get_concrete_value(log_likelihoods)
    if concrete_log_likelihoods is not None and np.isnan(concrete_log_likelihoods).any():
        if not np.all(get_concrete_value(margin.is_valid())):
            raise build_parameter_range_error(margin)
        times_by_name = {
            name: get_concrete_value(times) for name, times in records._asdict().items()
        }
        raise_for_violations(
            [*violations, build_support_violation(np.isnan(concrete_log_likelihoods))],
            times_by_name,
        )
    return (
        log_likelihoods.reshape(result_shape)
        if isinstance(margin, DistributionAdapter)
        else log_likelihoods
    )


def _detect_point_mass(margin: Margin, records: Records, axis_count: int) -> Array:
    """Return whether `margin` has a point mass at an exact time of `records` or at `PROBE_TIMES`.

    The parameters of `margin` may be arrays with up to `axis_count` axes.
    """
    probe_shape = (1, -1) if isinstance(margin, DistributionAdapter) else (-1, *[1] * axis_count)
    has_point_mass_at_probe_times = margin.has_point_mass(
        jnp.reshape(PROBE_TIMES, probe_shape)
    ).any()
    return (
        has_point_mass_at_probe_times
        | (margin.has_point_mass(records.lower) & records.is_exact).any()
    )


def _compute_unchecked_log_likelihood(margin: Margin, records: Records) -> Array:
    """Return the log-likelihood under `margin` of each observation, without validation.

    `records` holds the event-time bounds and entry times.
    """
    lower, entry = apply_left_truncation(records)
    log_likelihoods = margin.log_record_likelihood(lower, records.upper, records.is_exact)
    return log_likelihoods if entry is None else log_likelihoods + margin.cumhaz(entry)


def apply_left_truncation(records: Records) -> tuple[Array, Array | None]:
    """Return the lower event-time bounds, raised to the entry times, and the entry times.

    Both come from `records`, and in both -inf stands for no bound. The entry times are None if
    `records` has none.
    """
    # A lower bound of 0 means left censoring, even under a margin with mass below 0.
    is_left_censored = (records.lower == 0) & (records.upper > 0) & (records.upper < jnp.inf)
    lower = jnp.where(is_left_censored, -jnp.inf, records.lower)
    if records.entry is None:
        return lower, None
    entry = jnp.where(records.entry == 0, -jnp.inf, records.entry)
    return jnp.where(lower < entry, entry, lower), entry


def find_record_violations(
    support: tuple[Array | float, Array | float], records: Records
) -> list[RowViolation]:
    """Validate the event-time bounds and entry times in `records`.

    `support` holds the lower and upper bounds of the margin's support. Return one `RowViolation`
    for each check, whose mask marks the entries that fail it.
    """
    support_lower, support_upper = support
    is_outside_support = (records.lower > support_upper) | (records.upper < support_lower)
    return [
        build_support_violation(is_outside_support & jnp.isfinite(support_upper)),
        *records.find_violations(jnp.minimum(support_lower, 0.0)),
    ]


def build_support_violation(mask: Any) -> RowViolation:
    """Return the violation that reports the rows in `mask` as outside the margin's support."""
    return RowViolation(
        mask,
        "lie outside their margin's support, or too close to its boundary to compute",
        "Check the units and the margin's parameters. Event times must be above 0, and uniform "
        "data strictly between 0 and 1.",
    )


def build_parameter_range_error(margin: Margin) -> ModelError:
    """Return the error for a `margin` whose parameters are invalid."""
    return ModelError(f"{_format_margin(margin)} has a parameter out of range.")


def _format_margin(value: Any) -> str:
    """Format a margin, or one of its parameters, as in "Weibull(shape=-1.0, scale=2.0)"."""
    if isinstance(value, Margin):
        arguments = (f"{name}={_format_margin(x)}" for name, x in vars(value).items())
        return f"{type(value).__name__}({', '.join(arguments)})"
    return str(value)


def combine_violation_masks(violations: list[RowViolation]) -> Array:
    """Return whether each observation fails any of the validation checks in `violations`."""
    is_invalid = jnp.asarray(False)
    for violation in violations:
        is_invalid |= violation.mask
    return is_invalid
