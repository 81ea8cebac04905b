"""The kernel of an arbitrary generator in plain float64, which is NaN where that is not enough."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from atrisk.copulas.series_kernel import SeriesKernel
from atrisk.numerics.extended_range import ExtendedFloat
from atrisk.numerics.float_array import PlainFloat
from atrisk.numerics.nan_masking import mask_invalid
from atrisk.numerics.special import log, reciprocal

# Within these bounds, a coefficient's derivatives do not overflow, and a term that underflowed is
# negligible.
_MIN_COEFFICIENT = 1e-200
_MAX_COEFFICIENT = 1e200
_MIN_LOG_UNIT = -115.0  # a smaller t stands for 0


@dataclass(frozen=True)
class PlainSeriesKernel(SeriesKernel):
    """A `SeriesKernel` that expands the generator in float64, and not in extended range.

    A result is NaN if a coefficient is out of range, and a parameter check fails unless it is
    conclusive. `SeriesKernel` then decides.
    """

    # Both exceed those of `SeriesKernel`, so that a row that it could reject is passed to it.
    rounding_perturbation = 1e-14
    error_safety_factor = 100.0

    def _expand_scaled_generator(self, point: Array, order: int) -> tuple[Array, Array]:
        """Return the Taylor coefficients in x of psi(t - s x) up to degree `order`, and log s.

        `point` is log t. The unit s equals t, so that the coefficients sum to at most psi(0) = 1.
        """
        log_unit = lax.stop_gradient(jnp.where(point > _MIN_LOG_UNIT, point, 0.0))
        argument = PlainFloat(jnp.stack([jnp.exp(point), -jnp.exp(log_unit)]))
        coefficients = self._expand_method("generator", argument, order).mantissa
        magnitudes = jnp.abs(lax.stop_gradient(coefficients))
        is_in_range = (magnitudes > _MIN_COEFFICIENT) & (magnitudes < _MAX_COEFFICIENT)
        # NaN in only an unused coefficient would spare the value, but not the gradient.
        return mask_invalid(is_in_range.all(0), coefficients), log_unit

    def _expand_generator(self, point: Array, order: int) -> ExtendedFloat:
        coefficients, log_unit = self._expand_scaled_generator(point, order)
        return ExtendedFloat.from_array(coefficients).multiply_by_powers(-log_unit)

    def _compute_cumhaz_and_log_hazard(self, point: Array) -> tuple[Array, Array]:
        (value, derivative), log_unit = self._expand_scaled_generator(point, 1)
        # The root search must treat an underflow of the generator as a point above the root.
        cumhaz = jnp.where(jnp.isnan(value), jnp.inf, -log(value))
        return cumhaz, log(derivative * reciprocal(value)) - log_unit

    def cumhaz(self, point: Array) -> Array:
        coefficients, _ = self._expand_scaled_generator(point, 0)
        return -log(coefficients[0])

    def _is_root(self, cumhaz: Array, target_cumhaz: Array) -> Array:
        # A search can end where the generator underflows, far from the root.
        return jnp.abs(cumhaz - target_cumhaz) < 1e-2 * target_cumhaz + 1e-12

    def _is_conclusive(self, *checked_values: Array) -> Array:
        return jnp.stack([jnp.isfinite(values).all() for values in checked_values]).all()

    def correct_inverse(self, cumhaz: Array, point: Array) -> tuple[Array, Array]:
        """Return `invert_cumhaz(cumhaz)` by one Newton step from the nearby solution `point`."""
        trial_cumhaz, log_hazard = self._compute_cumhaz_and_log_hazard(point)
        # Where H is below the rounding error, the bounded step exposes a result that depends on t.
        step = jnp.clip((cumhaz - trial_cumhaz) * jnp.exp(-log_hazard - point), -1.0, 1.0)
        return point + step, -self._compute_cumhaz_and_log_hazard(point + step)[1]
