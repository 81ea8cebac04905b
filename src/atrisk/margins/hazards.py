"""Distributions that are defined by their hazard: Gompertz, piecewise constant and spline."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import jax.numpy as jnp
from jax import Array

from atrisk.margins.base import HazardMargin
from atrisk.numerics.special import exprel, log
from atrisk.numerics.spline_basis import compute_spline_basis


class Gompertz(HazardMargin):
    """The Gompertz distribution, with hazard h(t) = exp(log_rate + shape t).

    Args:
        shape: The slope of the log hazard, of either sign. If it is negative, the event never
            occurs with positive probability.
        log_rate: The log hazard at t = 0.
    """

    shape: Array | float
    log_rate: Array | float = 0.0

    def log_cumhaz(self, t: Array) -> Array:
        # exprel(x) = exp(x) exprel(-x), and exprel cannot overflow at a negative argument.
        x = self.shape * t
        positive_part = jnp.where(x > 0, x, 0.0)
        return self.log_rate + positive_part + log(t * exprel(jnp.where(x > 0, -x, x)))

    def log_cumhaz_increment(self, lower: Array, upper: Array, may_be_narrow: bool = True) -> Array:
        # Under a decreasing hazard H becomes constant to rounding error, so a difference would
        # cancel. The residual lifetime at `lower` is again Gompertz, and needs no difference.
        start = jnp.where(lower > 0, lower, 0.0)
        residual_lifetime = Gompertz(self.shape, self.log_hazard(start)).with_typical_time(
            self.typical_time
        )
        return HazardMargin.log_cumhaz_increment(
            residual_lifetime, jnp.zeros_like(start), upper - start, may_be_narrow=False
        )

    def log_hazard(self, t: Array) -> Array:
        return self.log_rate + self.shape * t


class PiecewiseExponential(HazardMargin):
    """The distribution with a constant hazard on each of (0, cuts[0]], ..., (cuts[-1], inf).

    Args:
        cuts: The positive, strictly increasing times at which the hazard changes.
        log_rates: The log hazard on each interval. It has one more entry than `cuts`.
    """

    cuts: Sequence[Array | float]
    log_rates: Sequence[Array | float]

    def is_valid(self) -> Array:
        return _is_strictly_increasing([0.0, *self.cuts])

    def log_cumhaz(self, t: Array) -> Array:
        def compute_time_at_risk(start: Array | float, end: Array | float) -> Array:
            return jnp.where(t > start, jnp.where(t > end, end, t) - start, 0.0)

        first_log_rate = self.log_rates[0]
        intervals = pairwise([0.0, *self.cuts, jnp.inf])
        relative_cumhaz = sum(
            jnp.exp(log_rate - first_log_rate) * compute_time_at_risk(start, end)
            for log_rate, (start, end) in zip(self.log_rates, intervals, strict=True)
        )
        return first_log_rate + log(relative_cumhaz)

    def log_hazard(self, t: Array) -> Array:
        log_hazard = self.log_rates[0] + jnp.zeros_like(t, float)
        for cut, log_rate in zip(self.cuts, self.log_rates[1:], strict=True):
            log_hazard = jnp.where(t > cut, log_rate, log_hazard)
        return log_hazard


class RoystonParmar(HazardMargin):
    """The distribution whose log cumulative hazard is a natural cubic spline in log t.

    The spline uses the basis of Royston and Parmar (2002) and of flexsurv.

    Args:
        log_knots: The strictly increasing knots in log t, including the two boundary knots.
        gammas: The coefficients of 1, of log t, and of the cubic term of each interior knot. They
            must make the spline increasing.
    """

    log_knots: Sequence[Array | float]
    gammas: Sequence[Array | float]

    def is_valid(self) -> Array:
        return _is_strictly_increasing(self.log_knots)

    def log_cumhaz(self, t: Array) -> Array:
        return self._evaluate_spline(compute_spline_basis(log(t), self.log_knots))

    def log_hazard(self, t: Array) -> Array:
        derivative = self._evaluate_spline(
            compute_spline_basis(log(t), self.log_knots, derivative=True)
        )
        return self.log_cumhaz(t) + log(derivative) - log(t)

    def _evaluate_spline(self, basis: list[Array]) -> Array:
        """Return the spline's value: the sum of the `basis` arrays, weighted by `self.gammas`."""
        spline_terms = (
            gamma * basis_values for gamma, basis_values in zip(self.gammas, basis, strict=True)
        )
        return sum(spline_terms, jnp.zeros(()))


def _is_strictly_increasing(values: Sequence[Array | float]) -> Array:
    return reduce(jnp.logical_and, (a < b for a, b in pairwise(values)), jnp.asarray(True))
