"""Detection of discrete margins, whose probability mass must not be used as a density."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.errors import ModelError

# Times at which the distribution function of a count is likely to jump.
PROBE_TIMES = np.unique(np.r_[0.5, np.arange(17), np.geomspace(16, 4096, 48).round()])

# The endpoints of a narrow and a wide interval around a time, as offsets relative to that time.
_RELATIVE_TIME_OFFSETS = np.array([1e-12, -1e-12, 1e-9, -1e-9])
_MIN_CDF_JUMP = 1e-11  # well above the rounding error of a distribution function


def has_jump(cdf: Callable[[Array], Array], t: Array) -> Array:
    """Return whether `cdf`, which is elementwise, is discontinuous at each entry of `t`.

    The probability of an interval around a jump does not shrink with the interval's width.
    """
    t = lax.stop_gradient(t)
    # At 0 the interval is one-sided, as a density may be unbounded just above it.
    endpoints = [
        jnp.where(t == 0, min(offset, 0.0), t + offset * jnp.abs(t))
        for offset in _RELATIVE_TIME_OFFSETS
    ]
    cdf_values = lax.stop_gradient(jax.vmap(cdf)(jnp.stack(endpoints)))
    narrow_interval_probability = cdf_values[0] - cdf_values[1]
    wide_interval_probability = cdf_values[2] - cdf_values[3]
    return (narrow_interval_probability > _MIN_CDF_JUMP) & (
        narrow_interval_probability > 0.99 * wide_interval_probability
    )


def is_declared_discrete(distribution: Any) -> bool:
    """Return whether NumPyro or TensorFlow Probability marks `distribution` as discrete."""
    if any(base.__name__ == "DiscreteDistributionMixin" for base in type(distribution).__mro__):
        return True
    if getattr(getattr(distribution, "support", None), "is_discrete", False):
        return True
    # A transformed distribution or a mixture holds its components as parameters.
    parameters = getattr(distribution, "parameters", None)
    if not isinstance(parameters, dict):
        return False
    components = [*parameters.values(), *(parameters.get("components") or ())]
    return any(is_declared_discrete(x) for x in components if hasattr(x, "log_prob"))


def build_discrete_error(margin_type: type) -> ModelError:
    """Return the error that rejects a discrete margin of `margin_type`."""
    return ModelError(
        f"{margin_type.__name__} is discrete: its distribution function jumps, and a margin needs "
        "a density. Use a continuous margin, and record a count k as an interval, with lower=k "
        "and upper=k + 1."
    )
