"""Censoring intervals on the cumulative hazard scale and on the scale of a copula generator."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from atrisk.copulas.kernel import Kernel
from atrisk.numerics.nan_masking import mask_invalid
from atrisk.numerics.special import log1mexp

# Below this relative width, subtracting an interval's endpoints loses significant digits, so the
# width is computed by Gauss-Legendre quadrature instead.
_NARROW_RELATIVE_WIDTH = 0.02
_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(4)


class VectorisedMargins(Protocol):
    """The marginal distributions of a copula's leaves, on arrays of shape (leaves, rows)."""

    def cumhaz(self, t: Array, survival: bool, /) -> Array:
        """Return the cumulative hazard -log S(`t`) if `survival`, and otherwise -log F(`t`).

        `survival` is whether the copula applies to survival functions S or to CDFs F.
        """
        ...

    def log_cumhaz_derivative(self, t: Array, is_exact: Array, survival: bool, /) -> Array:
        """Return log |dH/dt| at the uncensored times `t`, marked by `is_exact`, and 0 elsewhere.

        H is -log S(t) for the survival function S if `survival`, and otherwise -log F(t).
        """
        ...


class HazardIntervals(NamedTuple):
    """Censoring intervals (start, end] of the cumulative hazard H, with shape (leaves, rows).

    `end` is inf for an exact or one-sided observation. `quadrature_nodes` and
    `log_quadrature_weights` have an additional leading axis, and integrate over H within the
    intervals that are too narrow for `end - start` to be accurate.
    """

    start: Array
    end: Array
    is_exact: Array
    quadrature_nodes: Array
    log_quadrature_weights: Array

    @staticmethod
    def from_times(
        margins: VectorisedMargins,
        lower: Array,
        upper: Array,
        is_exact: Array,
        survival: bool,
        may_be_narrow: bool = True,
    ) -> HazardIntervals:
        """Transform the time intervals (`lower`, `upper`] by the cumulative hazard of `margins`.

        `is_exact` marks uncensored times. The cumulative hazard is -log S(t) if `survival`, and
        otherwise -log F(t). Unless `may_be_narrow`, there are no quadrature nodes.
        """
        start_cumhaz = margins.cumhaz(lower if survival else upper, survival)
        end_cumhaz = margins.cumhaz(upper if survival else lower, survival)
        end_cumhaz = jnp.where(is_exact, jnp.inf, end_cumhaz)
        if not may_be_narrow:
            no_nodes = jnp.zeros((0, *start_cumhaz.shape))
            return HazardIntervals(start_cumhaz, end_cumhaz, is_exact, no_nodes, no_nodes)
        is_narrow = _is_narrow(start_cumhaz, end_cumhaz)
        time_interval_width = jnp.where(is_narrow, upper - lower, 1.0)

        def transform_legendre_node(legendre_node: Array) -> tuple[Array, Array]:
            time = jnp.where(
                is_narrow, lower + time_interval_width * (legendre_node + 1) / 2, lower
            )
            cumhaz = jnp.where(is_narrow, margins.cumhaz(time, survival), 1.0)
            return cumhaz, margins.log_cumhaz_derivative(time, is_narrow, survival) + jnp.log(
                time_interval_width
            )

        cumhaz_nodes, log_jacobians = lax.map(transform_legendre_node, _LEGENDRE_NODES)
        log_weights = log_jacobians + np.log(_LEGENDRE_WEIGHTS / 2)[:, None, None]
        return HazardIntervals(start_cumhaz, end_cumhaz, is_exact, cumhaz_nodes, log_weights)

    @property
    def is_bounded(self) -> Array:
        """Whether each censoring interval of cumulative hazard has a finite upper limit, `end`."""
        return self.end != jnp.inf

    @property
    def is_narrow(self) -> Array:
        """Whether each interval is so narrow that `end - start` would lose significant digits."""
        return _is_narrow(self.start, self.end)

    def to_generator_scale(self, kernel: Kernel) -> tuple[Array, Array, Array]:
        """Transform one row's intervals of cumulative hazard H to t = psi^-1(exp(-H)).

        psi is the copula generator that `kernel` evaluates. Return log t at `start`, log dt/dH at
        `start`, and the log of the interval's width in t, which is NaN where it is inaccurate.
        """
        finite_end_cumhaz = jnp.where(self.is_bounded, self.end, 2 * self.start + 1)
        cumhaz = jnp.column_stack([self.start, finite_end_cumhaz, *self.quadrature_nodes])
        encoded_generator_arguments, log_jacobians = kernel.invert_cumhaz(cumhaz)
        log_t_start, log_t_end = kernel.to_log_generator_argument(
            encoded_generator_arguments[:, :2]
        ).T
        is_wide = log_t_end - log_t_start > 1e-5
        if not len(self.quadrature_nodes):
            log_width = log_t_end + log1mexp(log_t_start - log_t_end)
            return log_t_start, log_jacobians[:, 0], mask_invalid(is_wide, log_width)
        log_width_by_quadrature = logsumexp(
            log_jacobians[:, 2:] + self.log_quadrature_weights.T, axis=1
        )
        # Quadrature fails across a discontinuity in the hazard. It then differs from the
        # subtraction of the endpoints by more than the subtraction's rounding error.
        rounding_error = 1e-13 * (
            1 + jnp.abs(log_t_end) + finite_end_cumhaz * jnp.exp(log_jacobians[:, 1] - log_t_end)
        )
        width_discrepancy = jnp.abs(
            jnp.exp(log_width_by_quadrature - log_t_end) + jnp.expm1(log_t_start - log_t_end)
        )
        is_quadrature_consistent = width_discrepancy < rounding_error
        use_quadrature = self.is_narrow & is_quadrature_consistent
        log_width_by_subtraction = log_t_end + log1mexp(
            jnp.where(use_quadrature, -1.0, log_t_start - log_t_end)
        )
        is_accurate = use_quadrature | is_wide
        log_width = mask_invalid(
            is_accurate,
            jnp.where(use_quadrature, log_width_by_quadrature, log_width_by_subtraction),
        )
        return log_t_start, log_jacobians[:, 0], log_width


def _is_narrow(start_cumhaz: Array, end_cumhaz: Array) -> Array:
    return end_cumhaz - start_cumhaz < _NARROW_RELATIVE_WIDTH * start_cumhaz
