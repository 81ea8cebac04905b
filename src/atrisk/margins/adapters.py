"""The adapter that uses another library's distribution, or any similar object, as a margin."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.errors import ModelError
from atrisk.margins.base import Margin
from atrisk.margins.continuity import build_discrete_error, has_jump, is_declared_discrete
from atrisk.numerics.special import log1mexp
from atrisk.numerics.stacking import StackedObjects

_TAIL_METHOD_NAMES = ("log_survival_function", "log_cdf", "cdf")

# A survival probability computed as 1 - cdf, as in TensorFlow Probability's Weibull, has an
# absolute error near 1e-16. Below the first threshold that loses significant digits, and below the
# second the value is unusable. A finite log below the third cannot come from that subtraction.
_LOG_INACCURATE_PROBABILITY = math.log(1e-6)
_LOG_UNUSABLE_PROBABILITY = math.log(1e-9)
_LOG_MIN_ONE_MINUS_CDF = -37.0


def prepare_distribution(distribution: Any) -> Any:
    """Validate `distribution` as a margin, and return it with float64 parameters.

    Raises:
        ModelError: If `distribution` lacks the required methods, or is declared discrete.
    """
    has_tail_method = any(hasattr(distribution, name) for name in _TAIL_METHOD_NAMES)
    if not hasattr(distribution, "log_prob") or not has_tail_method:
        raise ModelError(
            f"{distribution!r} is not a margin. Use one from atrisk.margins, with its parameters, "
            "or any object with log_prob and one of log_survival_function, log_cdf and cdf."
        )
    if is_declared_discrete(distribution):
        raise build_discrete_error(type(distribution))
    parameter_leaves = jax.tree.leaves(distribution)
    has_float32 = any(getattr(leaf, "dtype", None) == np.float32 for leaf in parameter_leaves)
    return _to_float64(distribution) if has_float32 else distribution


def _to_float64(value: Any) -> Any:
    """Convert a TensorFlow Probability distribution, or one of its parameters, to float64."""
    # The library rounds Python floats to float32, but keeps the originals in `parameters`.
    if hasattr(value, "parameters") and hasattr(value, "copy"):
        return value.copy(**{name: _to_float64(x) for name, x in value.parameters.items()})
    if isinstance(value, list | tuple) and value and all(isinstance(x, int | float) for x in value):
        value = np.array(value)
    is_floating_point = (
        isinstance(value, float | np.ndarray | np.generic | Array)
        and np.result_type(value).kind == "f"
    )
    return jnp.asarray(value, float) if is_floating_point else value


class DistributionAdapter(Margin):
    """A margin that delegates to external distributions of one type.

    Its methods take times of shape (distribution_count, rows), and apply the i-th distribution to
    the times at index i. Without `use_tail_integral`, a survival probability that would need the
    integral of the density is NaN.
    """

    distributions: StackedObjects[Any]
    distribution_count: int
    use_tail_integral: bool = True

    has_closed_support = True

    @cached_property
    def _methods(self) -> dict[str, Callable[[Array], Array] | None]:
        """The results of `_get_method` so far, by method name."""
        return {}

    def _get_method(self, method_name: str) -> Callable[[Array], Array] | None:
        """Return the distributions' method `method_name`, or None if they do not implement it.

        A library's method is slow to trace, so it is traced once for a scalar time.
        """
        if method_name in self._methods:
            return self._methods[method_name]

        def call_method(distribution: Any, t: Array) -> Array:
            return jnp.asarray(getattr(distribution, method_name)(t), float)

        try:  # NumPyro declares methods that many of its distributions do not implement
            method = self.distributions.trace_scalar_function(call_method)
        except AttributeError, NotImplementedError:
            method = None
        self._methods[method_name] = method
        return method

    def _has_method(self, method_name: str) -> bool:
        """Return whether the distributions implement `method_name`."""
        return self._get_method(method_name) is not None

    def _call_method(self, method_name: str, t: Array) -> Array:
        """Evaluate each distribution's method `method_name` at its times in `t`, in float64."""
        method = self._get_method(method_name)
        if method is None:
            raise ModelError(f"{self.distributions.first!r} does not implement {method_name}.")
        return method(t)

    def trace_methods(self) -> None:
        """Trace every method, which raises `JAXTypeError` if one needs concrete parameters."""
        for method_name in ("log_prob", *_TAIL_METHOD_NAMES):
            if method_name != "cdf" or not self._has_method("log_cdf"):
                self._get_method(method_name)

    def _compute_raw_log_cdf(self, t: Array) -> Array:
        """Return the log cdf at `t` from the wrapped distributions, imprecise near cdf = 1."""
        if self._has_method("log_cdf"):
            return self._call_method("log_cdf", t)
        if self._has_method("cdf"):
            return jnp.log(self._call_method("cdf", t))
        return log1mexp(self._call_method("log_survival_function", t))

    def _compute_raw_log_survival(self, t: Array) -> Array:
        """Return the wrapped distributions' log survival at `t`, which may be imprecise if tiny."""
        if self._has_method("log_survival_function"):
            # Where the survival is close to 1, only the cdf has full relative precision.
            use_cdf = self._compute_raw_log_cdf(t) < _LOG_INACCURATE_PROBABILITY
            log_cdf = self._evaluate_masked(use_cdf, self._compute_raw_log_cdf, t)
            log_one_minus_cdf = log1mexp(jnp.where(use_cdf, log_cdf, -1.0))
            return jnp.where(
                use_cdf, log_one_minus_cdf, self._call_method("log_survival_function", t)
            )
        if self._has_method("log_cdf"):
            return log1mexp(self._call_method("log_cdf", t))
        return jnp.log1p(-self._call_method("cdf", t))

    def log_prob(self, t: Array) -> Array:
        return self._call_method("log_prob", t)

    def log_hazard(self, t: Array) -> Array:
        return self.log_prob(t) - self.log_survival(t)

    def log_cdf(self, t: Array) -> Array:
        # Where the cdf is close to 1, only the survival has full relative precision.
        is_cdf_near_one = self._compute_raw_log_cdf(t) > -math.exp(_LOG_INACCURATE_PROBABILITY)
        log_survival = self._evaluate_masked(is_cdf_near_one, self.log_survival, t)
        use_survival = is_cdf_near_one & (log_survival < 0)
        if not self.use_tail_integral:
            use_survival |= is_cdf_near_one & jnp.isnan(log_survival)
        raw_log_cdf = self._evaluate_masked(~use_survival, self._compute_raw_log_cdf, t)
        log_one_minus_survival = log1mexp(jnp.where(use_survival, log_survival, -1.0))
        return jnp.where(use_survival, log_one_minus_survival, raw_log_cdf)

    def log_survival(self, t: Array) -> Array:
        raw_log_survival = self._compute_raw_log_survival(t)
        is_survival_computed_directly = (raw_log_survival < _LOG_MIN_ONE_MINUS_CDF) & (
            raw_log_survival > -jnp.inf
        )
        is_survival_inaccurate = (
            raw_log_survival < _LOG_INACCURATE_PROBABILITY
        ) & ~is_survival_computed_directly
        if not self.use_tail_integral:
            return jnp.where(is_survival_inaccurate, jnp.nan, raw_log_survival)

        @jax.checkpoint
        def compute_corrected_log_survival() -> Array:
            approximate_log_survival = lax.stop_gradient(raw_log_survival)
            _, has_converged = self._integrate_upper_tail(t, approximate_log_survival)
            use_integral = is_survival_inaccurate & has_converged
            is_raw_survival_usable = ~is_survival_inaccurate | (
                approximate_log_survival > _LOG_UNUSABLE_PROBABILITY
            )
            # Each method gets only the times at which it is valid, which keeps the gradient finite.
            log_integral = self._evaluate_masked(
                use_integral,
                lambda t: self._integrate_upper_tail(t, approximate_log_survival)[0],
                t,
            )
            fallback_log_survival = self._evaluate_masked(
                is_raw_survival_usable & ~use_integral, self._compute_raw_log_survival, t
            )
            fallback_log_survival = jnp.where(
                is_raw_survival_usable, fallback_log_survival, jnp.nan
            )
            return jnp.where(use_integral, log_integral, fallback_log_survival)

        return lax.cond(
            is_survival_inaccurate.any(),
            compute_corrected_log_survival,
            lambda: self._compute_raw_log_survival(t),
        )

    def _integrate_upper_tail(
        self, t: Array, approximate_log_survival: Array
    ) -> tuple[Array, Array]:
        """Return the log integral of the density from `t` to infinity, and whether it converged.

        Convergence also requires a small absolute difference between the integral and
        exp(`approximate_log_survival`), the distribution's own survival probability at `t`.
        """
        log_start_density, log_density_derivative = lax.stop_gradient(
            jax.jvp(self.log_prob, (t,), (jnp.ones_like(t),))
        )
        decay_length = jnp.where(log_density_derivative < 0, -1 / log_density_derivative, 1.0)
        # The trapezoid rule in s, with x = t + decay_length * exp(s - exp(-s)). This substitution
        # is accurate for both exponential and power-law tails.
        s = np.arange(-14, 130) / 4
        node_offsets = np.exp(s - np.exp(-s))
        nodes = t[..., None] + decay_length[..., None] * node_offsets

        def compute_log_density(x: Array) -> Array:
            return self.log_prob(x.reshape(len(t), -1)).reshape(nodes.shape)

        log_density_cutoff = log_start_density[..., None] - 100
        is_above_cutoff = lax.stop_gradient(compute_log_density(nodes)) > log_density_cutoff
        log_density = compute_log_density(jnp.where(is_above_cutoff, nodes, t[..., None]))
        relative_density = is_above_cutoff * jnp.exp(log_density - log_start_density[..., None])
        quadrature_terms = relative_density * node_offsets * (1 + np.exp(-s)) / 4
        quadrature_sum = quadrature_terms.sum(-1)
        log_integral = jnp.log(quadrature_sum * decay_length) + log_start_density
        discretization_error = jnp.abs(2 * quadrature_terms[..., ::2].sum(-1) - quadrature_sum)
        survival_discrepancy = jnp.abs(jnp.exp(log_integral) - jnp.exp(approximate_log_survival))
        has_converged = (
            (discretization_error < 1e-6 * quadrature_sum)
            & (quadrature_terms[..., -1] < 1e-12 * quadrature_sum)
            & (survival_discrepancy < 1e-14)
        )
        return log_integral, has_converged

    def has_point_mass(self, t: Array) -> Array:
        return has_jump(lambda x: jnp.exp(self._compute_raw_log_cdf(x)), t)

    def support(self) -> tuple[Array | float, Array | float]:
        zeros = jnp.zeros((self.distribution_count, 1))
        log_cdf_at_zero = lax.stop_gradient(self._compute_raw_log_cdf(zeros))
        return jnp.where(log_cdf_at_zero == -jnp.inf, 0.0, -jnp.inf), math.inf

    def _get_interior_time(self) -> Array | float:
        return 0.5
