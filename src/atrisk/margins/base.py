"""The base classes of marginal distributions, with exact and censored likelihoods."""

import copy
import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array

from atrisk.compilation.runtime import apply_jax_scope_to_methods
from atrisk.margins.continuity import has_jump
from atrisk.margins.log_cumhaz import NEGLIGIBLE_LOG_CUMHAZ, log_cdf_from_log_cumhaz
from atrisk.numerics.special import flush_subnormals, log, log1mexp
from atrisk.numerics.stacking import promote_fields_to_float64

# The relative width of an interval below which subtracting values at its ends may lose precision.
NARROW_INTERVAL_WIDTH = 1e-3

# The nodes of two-point Gauss-Legendre quadrature on (0, 1).
_GAUSS_NODES = (0.5 - 12**-0.5, 0.5 + 12**-0.5)


def positive(default: Any = dataclasses.MISSING) -> Any:
    """Declare a parameter of a `Margin` subclass that must be greater than zero.

    Args:
        default: The parameter's default value. If omitted, the parameter is required.

    Returns:
        A dataclass field, to assign to the annotated parameter.
    """
    return dataclasses.field(default=default, metadata={"positive": True})


@apply_jax_scope_to_methods
@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(positive,))
class Margin(ABC):
    """The distribution of an event time T.

    A subclass annotates its parameters, which makes it a frozen dataclass, and defines
    `log_survival`. The methods that it defines must be elementwise, and need to be correct only
    strictly inside the support.

    Attributes:
        has_closed_support: Whether the density is defined at the endpoints of the support.
        typical_time: A time at which no method overflows. It replaces masked times.
    """

    has_closed_support: ClassVar[bool] = False
    typical_time: ClassVar[Array | float] = 1.0

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, eq=False, frozen=True)
        apply_jax_scope_to_methods(cls)

    def __post_init__(self) -> None:
        promote_fields_to_float64(self)

    @abstractmethod
    def log_survival(self, t: Array) -> Array:
        """Evaluate the log survival function.

        Args:
            t: Times strictly inside the support.

        Returns:
            log P(T > t).
        """

    def log_cdf(self, t: Array) -> Array:
        """Evaluate the log cumulative distribution function.

        Args:
            t: Times strictly inside the support.

        Returns:
            log P(T <= t).
        """
        return log1mexp(self.log_survival(t))

    def log_cumhaz(self, t: Array) -> Array:
        """Evaluate the log cumulative hazard, which is accurate in both tails.

        Args:
            t: Times strictly inside the support.

        Returns:
            log H(t) = log(-log P(T > t)).
        """
        log_survival = self.log_survival(t)
        is_cumhaz_negligible = log_survival > -math.exp(NEGLIGIBLE_LOG_CUMHAZ)
        log_cumhaz = log(-jnp.where(is_cumhaz_negligible, -1.0, log_survival))
        log_cdf = self._evaluate_masked(is_cumhaz_negligible, self.log_cdf, t)
        return jnp.where(is_cumhaz_negligible, log_cdf, log_cumhaz)

    def log_hazard(self, t: Array) -> Array:
        """Evaluate the log hazard function.

        Args:
            t: Times strictly inside the support.

        Returns:
            log dH/dt, where H is the cumulative hazard.
        """
        t = jnp.asarray(t, float)
        _, log_survival_derivative = jax.jvp(self.log_survival, (t,), (jnp.ones_like(t),))
        return jnp.log(-log_survival_derivative)

    def log_prob(self, t: Array) -> Array:
        """Evaluate the log density.

        Args:
            t: Times strictly inside the support.

        Returns:
            The log of the probability density at `t`.
        """
        return self.log_hazard(t) + self.log_survival(t)

    def support(self) -> tuple[Array | float, Array | float]:
        """Return the lower and upper endpoints of the support, by default 0 and infinity."""
        return 0.0, math.inf

    def is_valid(self) -> Array:
        """Return a boolean array that is true where the parameters are in range."""
        is_valid = jnp.asarray(True)
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if field.metadata.get("positive"):
                value = getattr(self, field.name)
                is_valid &= (value > 0) & (value < math.inf)
        return is_valid

    def has_point_mass(self, t: Array) -> Array:
        """Test the distribution function for discontinuities.

        Args:
            t: The times to test.

        Returns:
            A boolean array, broadcastable to `t`, that is true where the function jumps.
        """
        if type(self).__module__.startswith(f"{__package__}."):
            # A built-in margin is continuous unless it wraps one that is not.
            point_mass_masks = (
                margin.has_point_mass(t) for margin in self._get_nested_margins().values()
            )
            return functools.reduce(jnp.logical_or, point_mass_masks, jnp.asarray(False))
        return has_jump(lambda x: -jnp.expm1(-self.cumhaz(x)), t)

    def with_typical_time(self, typical_time: Array | float) -> Self:
        """Set `typical_time`, for a time unit in which 1 may be far out in a tail.

        Args:
            typical_time: A time in the bulk of the distribution.

        Returns:
            A copy in which this margin and every nested margin have that `typical_time`.
        """
        margin_copy = copy.copy(self)
        for name, margin in self._get_nested_margins().items():
            vars(margin_copy)[name] = margin.with_typical_time(typical_time)
        vars(margin_copy)["typical_time"] = typical_time
        return margin_copy

    def _get_nested_margins(self) -> dict[str, Margin]:
        """Return the parameters that are themselves margins, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Margin)}

    def _get_interior_time(self) -> Array | float:
        """Return a time inside the support at which every method is finite."""
        minimum, maximum = self.support()
        return minimum + jnp.minimum((maximum - minimum) / 2, self.typical_time)

    def _evaluate_masked(self, mask: Array, function: Callable[[Array], Array], t: Array) -> Array:
        """Return `function(t)`, with `t` replaced by a safe time wherever `mask` is false.

        The safe time is inside the support, so the masked results are finite and add no NaN to the
        gradient.
        """
        return function(jnp.where(mask, t, self._get_interior_time()))

    def cumhaz(self, t: Array, survival: bool = True) -> Array:
        """Evaluate the cumulative hazard, or the reversed cumulative hazard.

        Args:
            t: Any times, including those outside the support and at its endpoints.
            survival: Whether to use the survival function, and not the distribution function.

        Returns:
            -log P(T > t) if `survival`, and otherwise -log P(T <= t).
        """
        minimum, maximum = self.support()
        is_interior = (t > minimum) & (t < maximum)
        log_probability = self.log_survival if survival else self.log_cdf
        interior_cumhaz = -flush_subnormals(self._evaluate_masked(is_interior, log_probability, t))
        boundary_cumhaz = jnp.where((t <= minimum) == survival, 0.0, jnp.inf)
        return jnp.where(is_interior, interior_cumhaz, boundary_cumhaz)

    def log_cumhaz_derivative(self, t: Array, is_exact: Array, survival: bool = True) -> Array:
        """Evaluate the log absolute derivative of `cumhaz` at exactly observed event times.

        Args:
            t: Any times.
            is_exact: A boolean array that is true where `t` is an exact event time.
            survival: As in `cumhaz`.

        Returns:
            log |d cumhaz / dt| where `is_exact`, and 0 elsewhere. An exact time outside the support
            gives NaN.
        """
        minimum, maximum = self.support()
        if self.has_closed_support:
            is_in_support = is_exact & (t >= minimum) & (t <= maximum)
            log_density = self._evaluate_masked(is_in_support, self.log_prob, t)
            log_derivative = log_density + self.cumhaz(t, survival)
        else:
            is_in_support = (t > minimum) & (t < maximum)
            log_derivative = self._evaluate_masked(is_in_support, self.log_hazard, t)
            if not survival:
                log_derivative += self.cumhaz(t, False) - self.cumhaz(t)
        return jnp.where(is_exact, jnp.where(is_in_support, log_derivative, jnp.nan), 0.0)

    def log_interval_probability(
        self, lower: Array, upper: Array, may_be_narrow: bool = True
    ) -> Array:
        """Evaluate the log probability of an interval.

        Args:
            lower: The exclusive lower endpoints.
            upper: The inclusive upper endpoints, which exceed `lower` and may be infinite.
            may_be_narrow: As in `log_cumhaz_increment`.

        Returns:
            log P(lower < T <= upper).
        """
        log_increment = self.log_cumhaz_increment(lower, upper, may_be_narrow)
        return log_cdf_from_log_cumhaz(log_increment) - self.cumhaz(lower)

    def log_cumhaz_increment(self, lower: Array, upper: Array, may_be_narrow: bool = True) -> Array:
        """Evaluate the log increment of the cumulative hazard H over an interval.

        Args:
            lower: The lower endpoints.
            upper: The upper endpoints, which may be infinite.
            may_be_narrow: False guarantees that no interval has a relative width below
                `NARROW_INTERVAL_WIDTH`, which skips the quadrature that such intervals need.

        Returns:
            log(H(upper) - H(lower)), which may be infinite.
        """
        minimum, maximum = self.support()
        is_lower_interior = (lower > minimum) & (lower < maximum)
        is_upper_interior = (upper > minimum) & (upper < maximum)
        log_lower_cumhaz = self._evaluate_masked(is_lower_interior, self.log_cumhaz, lower)
        log_upper_cumhaz = self._evaluate_masked(is_upper_interior, self.log_cumhaz, upper)
        log_cumhaz_ratio = jnp.where(
            is_lower_interior & is_upper_interior, log_lower_cumhaz - log_upper_cumhaz, -jnp.inf
        )
        use_quadrature = may_be_narrow & (log_cumhaz_ratio > -NARROW_INTERVAL_WIDTH / 10)
        if may_be_narrow:
            # A ratio this close to 1 has lost precision, so integrate the hazard instead, unless
            # the two results disagree, as they do across a jump in the hazard.
            log_integral = self._log_hazard_integral(lower, upper, use_quadrature)
            quadrature_discrepancy = jnp.abs(
                jnp.exp(log_integral - log_upper_cumhaz) + jnp.expm1(log_cumhaz_ratio)
            )
            use_quadrature &= quadrature_discrepancy <= 1e-12 * (1 + jnp.abs(log_upper_cumhaz))
        safe_log_cumhaz_ratio = jnp.where(use_quadrature, -1.0, log_cumhaz_ratio)
        log_increment = log_upper_cumhaz + log(-jnp.expm1(safe_log_cumhaz_ratio))
        if may_be_narrow:
            log_increment = jnp.where(use_quadrature, log_integral, log_increment)
        boundary_log_increment = jnp.where(upper <= minimum, -jnp.inf, jnp.inf)
        return jnp.where(is_upper_interior, log_increment, boundary_log_increment)

    def _log_hazard_integral(self, lower: Array, upper: Array, mask: Array) -> Array:
        """Return the log integral of the hazard from `lower` to `upper`, where `mask` is true.

        It uses two-point Gauss-Legendre quadrature, which is accurate only for a narrow interval.
        """
        width = jnp.where(mask, upper - lower, 1.0)
        first_log_hazard, second_log_hazard = (
            self._evaluate_masked(mask, self.log_hazard, lower + width * node)
            for node in _GAUSS_NODES
        )
        hazard_ratio = jnp.exp(second_log_hazard - first_log_hazard)
        return log(width / 2) + first_log_hazard + log(1 + hazard_ratio)

    def log_record_likelihood(
        self, lower: Array, upper: Array | None, is_exact: Array, may_be_narrow: bool = True
    ) -> Array:
        """Evaluate the log-likelihood of records, which are exact or censored event times.

        Args:
            lower: The event time of an exact record, and the lower endpoint of a censored one.
            upper: The upper endpoints. None means that every censored record is right-censored,
                which is faster.
            is_exact: A boolean array that is true for exact records.
            may_be_narrow: As in `log_cumhaz_increment`.

        Returns:
            The log density at `lower` where `is_exact`, and log P(lower < T <= upper) elsewhere.
        """
        if upper is None:
            log_probability = -self.cumhaz(lower)
        else:
            upper = jnp.where(is_exact, jnp.inf, upper)
            log_probability = self.log_interval_probability(lower, upper, may_be_narrow)
        return log_probability + self.log_cumhaz_derivative(lower, is_exact)


class HazardMargin(Margin):
    """A margin that is defined by its log cumulative hazard."""

    @abstractmethod
    def log_cumhaz(self, t: Array) -> Array: ...

    def log_survival(self, t: Array) -> Array:
        return -jnp.exp(self.log_cumhaz(t))

    def log_cdf(self, t: Array) -> Array:
        return log_cdf_from_log_cumhaz(self.log_cumhaz(t))


class TailMargin(Margin):
    """A margin that is defined by its density and the smaller of its two tail probabilities."""

    @abstractmethod
    def log_tail_probability(self, t: Array) -> tuple[Array, Array]:
        """Evaluate whichever of the survival and distribution functions is not close to 1.

        Args:
            t: Times strictly inside the support.

        Returns:
            The log probability, and a boolean array that is true where it is log P(T > t) and
            false where it is log P(T <= t).
        """

    @abstractmethod
    def log_prob(self, t: Array) -> Array: ...

    def log_survival(self, t: Array) -> Array:
        log_tail, is_upper_tail = self.log_tail_probability(t)
        return jnp.where(is_upper_tail, log_tail, log1mexp(log_tail))

    def log_cdf(self, t: Array) -> Array:
        log_tail, is_upper_tail = self.log_tail_probability(t)
        return jnp.where(is_upper_tail, log1mexp(log_tail), log_tail)

    def log_cumhaz(self, t: Array) -> Array:
        log_tail, is_upper_tail = self.log_tail_probability(t)
        is_cumhaz_negligible = ~is_upper_tail & (log_tail < NEGLIGIBLE_LOG_CUMHAZ)
        log_complement = log1mexp(jnp.where(is_cumhaz_negligible, -1.0, log_tail))
        log_survival = jnp.where(is_upper_tail, log_tail, log_complement)
        return jnp.where(is_cumhaz_negligible, log_tail, log(-log_survival))

    def log_hazard(self, t: Array) -> Array:
        return self.log_prob(t) - self.log_survival(t)
