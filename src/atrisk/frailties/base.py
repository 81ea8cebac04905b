"""The base classes of frailty distributions, with quadrature for those that have a density."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, dataclass_transform

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from atrisk.compilation.batching import round_up_to_power_of_two
from atrisk.compilation.runtime import apply_jax_scope_to_methods, jit
from atrisk.errors import ModelError
from atrisk.frailties.discretization import build_log_frailty_grid, compute_bin_edges
from atrisk.frailties.interval_expansion import expand_log_integral
from atrisk.frailties.sufficient_statistics import FrailtyStatistics
from atrisk.margins.log_cumhaz import NEGLIGIBLE_LOG_CUMHAZ
from atrisk.numerics.elementwise import differentiate_elementwise_with_data
from atrisk.numerics.nan_masking import mask_invalid
from atrisk.numerics.pytree import create_without_validation, register_dataclass_pytree
from atrisk.numerics.quadrature import trapezoid
from atrisk.numerics.special import log1mexp
from atrisk.numerics.stacking import promote_fields_to_float64

Number = Array | float

# The number of quadrature nodes for the likelihood of a single member.
_SINGLE_MEMBER_NODE_COUNT = 320

# NumPy inputs are processed in batches of this size, so that one compiled program serves them all.
_INCREMENT_BATCH_SIZE = 512

_MAX_EXPANSION_CELLS = 2**18  # records times nodes, which `expand_log_integral` holds in memory


@dataclass(frozen=True, eq=False)
class Cluster:
    """The root of a model whose leaves share a frailty, created by calling a `Frailty`.

    Attributes:
        frailty: The distribution of the shared frailty.
        children: The leaves. Their margins are conditional on a frailty of 1.
    """

    frailty: Frailty
    children: tuple[Any, ...]


@apply_jax_scope_to_methods
@dataclass_transform(eq_default=False, frozen_default=True)
class Frailty(ABC):
    """The distribution of a shared frailty z >= 0.

    Given z, a cluster's members are independent, and their hazards are multiplied by z. A subclass
    annotates its parameters, which makes it a frozen dataclass and a pytree.

    Attributes:
        title: The distribution's name in summaries.
        requirement: The condition that `is_valid` checks, as text for an error message.
        parameter_ndim: The number of dimensions of each parameter.

    Raises:
        ModelError: If a parameter has the wrong shape.
    """

    title: ClassVar[str]
    requirement: ClassVar[str]
    parameter_ndim: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, frozen=True)
        apply_jax_scope_to_methods(cls)
        register_dataclass_pytree(cls)

    @classmethod
    def from_unchecked_parameters(cls, *parameters: Any) -> Any:
        """Create a distribution without checking the shapes of its parameters.

        Args:
            *parameters: Every parameter, in order. Each may have an extra axis over clusters.

        Returns:
            An instance of this class.
        """
        return create_without_validation(cls, parameters)

    def __post_init__(self) -> None:
        promote_fields_to_float64(self)
        shapes = {np.shape(value) for value in vars(self).values()}
        shape = shapes.pop()
        if shapes or len(shape) != self.parameter_ndim or 0 in shape:
            expected = (
                "lists of equal length" if self.parameter_ndim else "one number for each parameter"
            )
            raise ModelError(f"{type(self).__name__} takes {expected}.")

    def __call__(self, children: Iterable[Any]) -> Cluster:
        """Build the model in which `children` share this frailty.

        Args:
            children: Leaves created by `marginal`.

        Returns:
            The root to return from a model function.

        Raises:
            ModelError: If `children` is not iterable.
        """
        if not isinstance(children, Iterable):
            raise ModelError(f"Give {type(self).__name__} its members as a list: frailty([a, b]).")
        return Cluster(self, tuple(children))

    @abstractmethod
    def is_valid(self) -> Array:
        """Return a boolean array that is true where the parameters are in range."""

    def validate_parameters(self) -> None:
        """Check the parameters, which must not be traced.

        Raises:
            ModelError: If a parameter is out of range.
        """
        if not self.is_valid():
            arguments = ", ".join(str(np.asarray(x).tolist()) for x in vars(self).values())
            raise ModelError(
                f"{type(self).__name__}({arguments}) is not a distribution: {self.requirement}."
            )

    @abstractmethod
    def log_marginal_likelihood(
        self, statistics: FrailtyStatistics, max_event_count: int, node_count: int
    ) -> Array:
        """Integrate each cluster's conditional likelihood over the frailty.

        Args:
            statistics: The sufficient statistics of the clusters.
            max_event_count: An upper bound on the number of events in a cluster.
            node_count: The number of quadrature nodes, if quadrature is required.

        Returns:
            The log marginal likelihood of each cluster, or NaN where `node_count` is too small.
        """

    @classmethod
    def requires_quadrature(cls, has_intervals: bool, max_event_count: int) -> bool:
        """Determine whether `log_marginal_likelihood` uses quadrature.

        Args:
            has_intervals: Whether any record may be left- or interval-censored.
            max_event_count: An upper bound on the number of events in a cluster.

        Returns:
            True for quadrature, and False for a closed form.
        """
        return False

    @abstractmethod
    def discretize(self) -> tuple[Array, Array]:
        """Approximate the distribution by a discrete one, to about three significant digits.

        Returns:
            Increasing values of log z, and the log probability of each.
        """

    @property
    @abstractmethod
    def tau(self) -> Number:
        """Kendall's tau between two members: E[((z - z') / (z + z'))^2] for independent z, z'."""

    @property
    @abstractmethod
    def moments(self) -> tuple[Number, Number]:
        """The mean and the variance of the frailty."""

    def log_quantile(self, p: Any, log_probs: Array | None = None) -> Array:
        """Evaluate the quantile function of log z, on the grid of `discretize`.

        Args:
            p: Probabilities between 0 and 1.
            log_probs: Log probabilities on that grid, such as a posterior's, to use instead of
                this distribution's.

        Returns:
            The log of the frailty's quantile at each of `p`.
        """
        log_frailties, prior_log_probs = self.discretize()
        cdf = jnp.exp(prior_log_probs if log_probs is None else log_probs).cumsum()
        return jnp.interp(p, cdf, compute_bin_edges(log_frailties)[1:])

    def sample_log_frailties(self, rng: np.random.Generator, sample_count: int) -> np.ndarray:
        """Sample log frailties.

        Every built-in distribution has an exact sampler. This default, for a subclass that has
        none, inverts the distribution function of `discretize`.

        Args:
            rng: The random number generator.
            sample_count: The number of samples.

        Returns:
            Independent values of log z, with shape (sample_count,).
        """
        # A power of two limits recompilation.
        uniforms = rng.random(round_up_to_power_of_two(sample_count + 1))
        return np.asarray(_compute_log_quantile(self, uniforms))[:sample_count]

    def _log_member_likelihood(
        self, event_count: float, cumhaz: Array, log_increment: Array | None = None
    ) -> Array:
        """Return the log marginal likelihood of single-member clusters with `event_count` events.

        `cumhaz` is the cumulative hazard at a frailty of 1. `log_increment`, if given, is the log
        of its increment over a censoring interval that contains the event.
        """
        log_increments = None if log_increment is None else log_increment[None]
        statistics = FrailtyStatistics(event_count + 0 * cumhaz, cumhaz, log_increments)
        return self.log_marginal_likelihood(statistics, 1, _SINGLE_MEMBER_NODE_COUNT)

    def log_mean_among_survivors(self, cumhaz: Array) -> Array:
        """Evaluate the log of the mean frailty among survivors.

        Args:
            cumhaz: The cumulative hazard that they have survived, at a frailty of 1.

        Returns:
            log E[z | survival].
        """
        return self._log_member_likelihood(1.0, cumhaz) - self._log_member_likelihood(0.0, cumhaz)

    def log_marginal_cumhaz_increment(self, cumhaz: Array, log_increment: Array) -> Array:
        """Convert a conditional cumulative hazard increment to a marginal one, on the log scale.

        Args:
            cumhaz: The cumulative hazard at the start of an interval, at a frailty of 1.
            log_increment: The log of its increment over the interval.

        Returns:
            The log increment of the population's cumulative hazard over the interval.
        """
        log_start_survival = self._log_member_likelihood(0.0, cumhaz)
        log_interval_probability = self._log_member_likelihood(0.0, cumhaz, log_increment)
        log_end_survival = self._log_member_likelihood(0.0, cumhaz + jnp.exp(log_increment))
        return log_cumhaz_from_tails(
            log_interval_probability - log_start_survival, log_end_survival - log_start_survival
        )

    def compute_marginal_cumhaz_increments(
        self, cumhaz: np.ndarray, increments: np.ndarray
    ) -> np.ndarray:
        """Convert conditional cumulative hazard increments to marginal ones, for NumPy arrays.

        Args:
            cumhaz: The cumulative hazard at the start of each interval, at a frailty of 1. It must
                be broadcastable to `increments`.
            increments: Its increment over each interval, which may be 0.

        Returns:
            The increments of the population's cumulative hazard, with the shape of `increments`.
        """
        flat_cumhaz, flat_increments = (x.ravel() for x in np.broadcast_arrays(cumhaz, increments))
        increment_count = len(flat_increments)
        padded_size = math.ceil(increment_count / _INCREMENT_BATCH_SIZE) * _INCREMENT_BATCH_SIZE
        index_batches = np.minimum(np.arange(padded_size), increment_count - 1).reshape(
            -1, _INCREMENT_BATCH_SIZE
        )
        is_positive = flat_increments > 0
        log_increments = np.log(np.where(is_positive, flat_increments, 1.0))
        log_marginal_increments = [
            _compute_log_marginal_increment(self, flat_cumhaz[indices], log_increments[indices])
            for indices in index_batches
        ]
        return (np.exp(np.ravel(log_marginal_increments)[:increment_count]) * is_positive).reshape(
            increments.shape
        )


@jit
def _compute_log_marginal_increment(frailty: Frailty, cumhaz: Array, log_increment: Array) -> Array:
    return frailty.log_marginal_cumhaz_increment(cumhaz, log_increment)


@jit
def _compute_log_quantile(frailty: Frailty, p: Array) -> Array:
    return frailty.log_quantile(p)


def log_cumhaz_from_tails(log_cdf: Array, log_survival: Array) -> Array:
    """Return log(-log S), from the more precise of `log_cdf` and `log_survival` (log S)."""
    log_complement = log1mexp(jnp.clip(log_cdf, -60, -0.5))
    log_survival = jnp.where(log_cdf < -1, log_complement, log_survival)
    return jnp.where(log_cdf < NEGLIGIBLE_LOG_CUMHAZ, log_cdf, jnp.log(-log_survival))


class ContinuousFrailty(Frailty):
    """A frailty distribution with a density, which is integrated by the trapezoid rule.

    It is defined by the density of w = log z / `log_frailty_scale`, which must tend to the standard
    normal density as `log_frailty_scale` tends to 0.
    """

    @property
    @abstractmethod
    def log_frailty_scale(self) -> Number:
        """The scale parameter of log z."""

    @abstractmethod
    def log_density(self, w: Array) -> Array:
        """Evaluate the log density of the standardised log frailty, which must be concave.

        Args:
            w: Values of log z / `log_frailty_scale`.

        Returns:
            The log density at `w`.
        """

    @classmethod
    def requires_quadrature(cls, has_intervals: bool, max_event_count: int) -> bool:
        return True

    def log_marginal_likelihood(
        self, statistics: FrailtyStatistics, max_event_count: int, node_count: int
    ) -> Array:
        scale = jnp.maximum(self.log_frailty_scale, 1e-100)
        variance = scale * scale
        # The search for the mode starts at the posterior mean under a gamma frailty.
        event_count = statistics.event_count + statistics.interval_count
        log_posterior_shape_ratio = jnp.log1p(variance * event_count)
        initial_mode = (log_posterior_shape_ratio - jnp.log1p(variance * statistics.cumhaz)) / scale
        # Each factor is analytic within pi / 2 of the real axis of log z, which bounds the step.
        max_step = 0.42 / scale
        # Only regression fits concatenate their clusters, and they need only two derivatives.
        uses_expansion = (
            statistics.log_increments is not None
            and statistics.segment_index.cluster_indices is not None
            and statistics.log_increments.size * node_count <= _MAX_EXPANSION_CELLS
            and len(vars(self)) == 1
        )
        arguments = lax.stop_gradient((self, statistics)) if uses_expansion else (self, statistics)
        quadrature = trapezoid.integrate_unimodal(
            _log_integrand, arguments, initial_mode, node_count, max_step
        )
        if uses_expansion:

            def compute_log_density(parameter: Array) -> Array:
                return self.from_unchecked_parameters(parameter).log_density(quadrature.points)

            (parameter,) = vars(self).values()
            return expand_log_integral(
                quadrature, compute_log_density, parameter, scale, statistics
            )
        if statistics.log_increments is not None:
            return quadrature.compute_log_integral()
        # With so few inputs per cluster, elementwise partial derivatives are the fastest.
        inputs = jnp.broadcast_arrays(statistics.cumhaz, *vars(self).values())
        compute_log_integral = _build_elementwise_integral(type(self))
        log_integral = compute_log_integral(inputs, (statistics.event_count, quadrature.points))
        return mask_invalid(quadrature.is_accurate, log_integral)

    def discretize(self) -> tuple[Array, Array]:
        scale = jnp.maximum(self.log_frailty_scale, 1e-100)
        grid = build_log_frailty_grid(scale)
        bin_widths = jnp.diff(compute_bin_edges(grid)) / scale
        log_probs = self.log_density(grid / scale) + jnp.log(bin_widths)
        # A gamma distribution of large variance has mass below any grid. The first bin takes it.
        mass_below_grid = jnp.maximum(-jnp.expm1(logsumexp(log_probs[1:])) - 1e-4, 1e-300)
        log_probs = log_probs.at[0].set(jnp.logaddexp(log_probs[0], jnp.log(mass_below_grid)))
        return grid, log_probs - logsumexp(log_probs)


def _log_integrand(arguments: tuple[ContinuousFrailty, FrailtyStatistics], w: Array) -> Array:
    """Return the log of the frailty's density times each cluster's conditional likelihood.

    `arguments` holds the frailty distribution and the clusters' sufficient statistics. `w` is the
    log frailty divided by `log_frailty_scale`.
    """
    frailty, statistics = arguments
    log_density = frailty.log_density(w)
    return log_density + statistics.log_conditional_likelihood(frailty.log_frailty_scale * w)


@cache
def _build_elementwise_integral(frailty_class: type[ContinuousFrailty]) -> Any:
    """Return a function that integrates cluster likelihoods over a `frailty_class` frailty.

    It takes [cumulative hazards, *frailty parameters], in which it is differentiable, and the
    constants (event counts, quadrature nodes). It returns each cluster's log integral by the
    trapezoid rule, and does not support interval censoring.
    """

    def compute_log_integral(inputs: list[Array], constants: tuple[Array, Array]) -> Array:
        cumhaz, *parameters = inputs
        event_count, nodes = constants
        frailty = frailty_class.from_unchecked_parameters(*parameters)
        log_integrand_values = _log_integrand(
            (frailty, FrailtyStatistics(event_count, cumhaz)), nodes
        )
        return logsumexp(log_integrand_values, axis=0) + jnp.log(nodes[1] - nodes[0])

    return differentiate_elementwise_with_data(compute_log_integral)
