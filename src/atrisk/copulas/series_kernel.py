"""The kernel of an arbitrary generator, computed from its power series and a numerical inverse."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from atrisk.compilation.runtime import trace_once
from atrisk.copulas.base import Copula
from atrisk.copulas.kernel import Kernel, LinkFunction, NodeCoordinates, PointFunction
from atrisk.errors import ModelError
from atrisk.numerics import series, taylor
from atrisk.numerics.extended_range import (
    LOG_ZERO,
    ExtendedFloat,
    build_degree_array,
    compute_factorials,
    compute_powers,
)
from atrisk.numerics.float_array import FloatArray
from atrisk.numerics.nan_masking import mask_invalid
from atrisk.numerics.polynomials import Polynomial
from atrisk.numerics.roots import invert_increasing_function
from atrisk.numerics.stacking import StackedObjects

# The series of parent^-1(child(t)) is computed in float64, on coefficients as small as 1 / order!.
MAX_NESTED_ORDER = 160

# Validity is checked at these cumulative hazards, for derivatives up to this order.
_PROBE_CUMHAZ = np.geomspace(1e-4, 30, 16)
_MAX_PROBE_ORDER = 6
_PROBE_TOLERANCE = 1e-6
# Several hundred rounding errors, so that the response to it bounds the actual rounding error.
_PROBE_JITTER = 1e-13
_MAX_PROBE_ERROR = 0.1  # a probe with a larger bound is excluded from the nesting check


class LinkSeries(NamedTuple):
    """The Taylor series of the nesting function g, which solves parent(g(x)) = child(x).

    parent and child are the series of two nested copulas' generators. x and g are rescaled to
    prevent overflow.

    Attributes:
        link_powers: Entry (n, k) is the coefficient of x^n in g(x)^k.
        child_coefficients: The rescaled series of the child, which bounds the rounding error of g.
        log_argument_scale: The log of the unit in which x is measured.
        log_link_scale: The log of the unit in which g is measured.
    """

    link_powers: Array
    child_coefficients: Array
    log_argument_scale: Array
    log_link_scale: Array


@dataclass(frozen=True)
class SeriesKernel(Kernel):
    """A kernel that differentiates any generator by Taylor arithmetic.

    Its `point` arguments hold log t, where t is the generator's argument.

    Attributes:
        copulas: The copula of each node.
        node_count: The number of nodes.
        jitter: The simulated relative rounding error that is passed to `taylor.expand`.
        source: A kernel that has these nodes, and their indices in it, to share its probe points.
        rounding_perturbation: The `jitter` with which a second evaluation estimates rounding error.
        error_safety_factor: The multiplier of that estimate.
    """

    copulas: StackedObjects[Copula]
    node_count: int
    jitter: float = 0.0
    source: tuple[SeriesKernel, np.ndarray] | None = None

    rounding_perturbation: ClassVar[float] = 3e-16
    error_safety_factor: ClassVar[float] = 1.0
    encoded_zero_argument = LOG_ZERO
    nesting_requirement = (
        "parent^-1(child(t)) must have derivatives of alternating sign, which within one family "
        "means that the child is at least as dependent as its parent"
    )

    @property
    def requirement(self) -> str:
        return "the generator must decrease from 1 at t = 0, with derivatives of alternating sign"

    def _expand_method[S: FloatArray](self, method_name: str, argument: S, order: int) -> S:
        """Return the Taylor series, up to `order`, of each copula's method `method_name`.

        `argument` holds the Taylor coefficients of the method's input.
        """

        def call_method(t: Array) -> Array:
            return self.copulas.map(lambda copula, x: getattr(copula, method_name)(x), t)

        return taylor.expand(call_method, argument[: order + 1], order + 1, self.jitter)

    def _expand_generator(self, point: Array, order: int) -> ExtendedFloat:
        """Return the Taylor coefficients in x of the generator psi(t - x), up to degree `order`.

        `point` is log t. The coefficients are positive.
        """
        return self._expand_method("generator", build_decreasing_series(point), order)

    def _compute_cumhaz_and_log_hazard(self, point: Array) -> tuple[Array, Array]:
        """Return the cumulative hazard H = -log psi(t) and log dH/dt, where `point` is log t."""
        coefficients = self._expand_generator(point, 1)
        return -coefficients[0].log(), (coefficients[1] / coefficients[0]).log()

    def invert_cumhaz(self, cumhaz: Array) -> tuple[Array, Array]:
        # log t needs H > 0. The jittered floor differs, which exposes a result that depends on it.
        min_cumhaz = 1e-99 if self.jitter else 1e-100
        cumhaz = jnp.where(cumhaz <= 0, min_cumhaz, cumhaz)
        initial_log_t = jnp.log(cumhaz)
        if hasattr(self.copulas.first, "generator_inv"):
            user_inverse_t = self.copulas.map(
                lambda copula, u: copula.generator_inv(u),  # type: ignore[attr-defined]
                jnp.exp(-cumhaz),
            )
            user_inverse_log_t = jnp.log(user_inverse_t)
            initial_log_t = jnp.where(
                jnp.isfinite(user_inverse_log_t), user_inverse_log_t, initial_log_t
            )

        # The root search and its derivative call this function too, and it is traced only once.
        compute_cumhaz_and_log_hazard = trace_once(self._compute_cumhaz_and_log_hazard)

        def compute_cumhaz_and_derivative(point: Array) -> tuple[Array, Array]:
            trial_cumhaz, log_hazard = compute_cumhaz_and_log_hazard(point)
            return trial_cumhaz, jnp.exp(log_hazard + point)

        point = invert_increasing_function(compute_cumhaz_and_derivative, cumhaz, initial_log_t)
        final_cumhaz, log_hazard = compute_cumhaz_and_log_hazard(point)
        return mask_invalid(self._is_root(final_cumhaz, cumhaz), point), -log_hazard

    def _is_root(self, cumhaz: Array, target_cumhaz: Array) -> Array | bool:
        """Return whether a converged search for `target_cumhaz` that ended at `cumhaz` is valid."""
        return True

    def to_log_generator_argument(self, point: Array) -> Array:
        return point

    def from_log_generator_argument(self, log_t: Array) -> Array:
        return log_t

    def sum_generator_arguments(self, points: Array) -> Array:
        return logsumexp(points, axis=0)

    def cumhaz(self, point: Array) -> Array:
        return -self._expand_generator(point, 0)[0].log()

    def build_moment_function(self, order: int) -> PointFunction:
        return lambda point: (
            self._expand_generator(point, order) * compute_factorials(order)
        ).normalise()

    def _expand_link(
        self, parent: SeriesKernel, point: Array, parent_point: Array, order: int
    ) -> LinkSeries:
        """Return the power series, up to `order`, of the g that solves parent(g(x)) = child(x).

        The child's generator is expanded at log t = `point`, and the parent's at `parent_point`. x
        and g are scaled so that both series have a linear coefficient of 1, and the child's has no
        larger coefficient.
        """
        child_series = self._expand_generator(point, order)
        parent_series = parent._expand_generator(parent_point, order)
        normalised_child_series = (child_series / child_series[1]).normalise()
        log_coefficient_growth_rates = normalised_child_series.scale[2:] / (
            build_degree_array(order, 3)[2:] - 1
        )
        log_argument_scale = -log_coefficient_growth_rates.max(0)
        log_link_scale = log_argument_scale + (child_series[1] / parent_series[1]).log()

        def rescale_series(coefficients: ExtendedFloat, log_factor: Array) -> Array:
            rescaled_coefficients = (
                coefficients[1:] / coefficients[1] * compute_powers(log_factor, order - 1)
            )
            return rescaled_coefficients.pad(1, 0).to_array()

        child_coefficients = rescale_series(child_series, log_argument_scale)
        parent_coefficients = rescale_series(parent_series, log_link_scale)
        link_powers = series.solve_inner_powers(child_coefficients, parent_coefficients)
        return LinkSeries(link_powers, child_coefficients, log_argument_scale, log_link_scale)

    def build_link_function(
        self, parent: Self, order: int, theta_difference: Array | None
    ) -> LinkFunction:
        if order > MAX_NESTED_ORDER:
            raise ModelError(
                f"A nested {type(self.copulas.first).__name__} needs derivatives of order {order}: "
                "one for each leaf, and more if some are interval-censored. The limit is "
                f"{MAX_NESTED_ORDER}, except in a tree that is all Clayton, Gumbel, Frank, Joe or "
                "AMH."
            )

        def apply_link(child_coordinates: NodeCoordinates, polynomial: Polynomial) -> ExtendedFloat:
            # Faa di Bruno: w^n becomes the sum over k of n! / k! * [x^n] g(x)^k * w^k.
            link_series = self._expand_link(
                parent, child_coordinates.point, child_coordinates.parent_point, order
            )
            link_powers = link_series.link_powers
            if self.jitter and type(self.copulas.first) is type(parent.copulas.first):
                # At equal parameters the rounding errors of g can cancel in the value and remain
                # in its derivatives, so the jittered evaluation always includes one such error.
                is_nonlinear_term = (build_degree_array(order, 4) > 1) & (
                    build_degree_array(order, 3) == 1
                )
                child_coefficient_magnitudes = jnp.abs(link_series.child_coefficients)[:, None]
                link_powers += self.jitter * is_nonlinear_term * child_coefficient_magnitudes
            child_degree_multipliers = compute_factorials(order) * compute_powers(
                -link_series.log_argument_scale, order
            )
            if isinstance(polynomial, ExtendedFloat):
                degree = build_degree_array(order, 3)
                triangular_link_powers = ExtendedFloat.where(
                    degree[:, None] >= degree,
                    ExtendedFloat.from_array(link_powers),
                    ExtendedFloat.from_mask(False),
                )
                coefficients = (
                    (polynomial * child_degree_multipliers)[:, None] * triangular_link_powers
                ).sum()
            else:  # a monomial, given by its degree
                link_power_row = jnp.take_along_axis(link_powers, polynomial[None, None], 0)[0]
                coefficients = ExtendedFloat.from_array(
                    link_power_row
                ) * child_degree_multipliers.take_along_leading_axis(polynomial)
            return (
                coefficients
                * compute_powers(link_series.log_link_scale, order)
                / compute_factorials(order)
            )

        return apply_link

    @cached_property
    def _probe_points(self) -> Array:
        """The log generator arguments at which validity is checked, with shape (nodes, probes)."""
        if self.source is not None:
            source_kernel, node_indices = self.source
            return source_kernel._probe_points[node_indices]
        cumhaz = jnp.broadcast_to(_PROBE_CUMHAZ, (self.node_count, len(_PROBE_CUMHAZ)))
        return self.invert_cumhaz(cumhaz)[0]

    def _bound_probe_errors(self) -> Array | float:
        """Return a bound on the rounding error of the cumulative hazard H at each probe point.

        It is relative to min(H, 1), and is large or NaN where the generator's formula cancels.
        """
        jittered_cumhaz = replace(self, jitter=_PROBE_JITTER).cumhaz(self._probe_points)
        return jnp.abs(jittered_cumhaz - _PROBE_CUMHAZ) / np.minimum(_PROBE_CUMHAZ, 1.0)

    def _is_conclusive(self, *checked_values: Array) -> Array | bool:
        """Return whether a parameter check that finds no fault in `checked_values` passes.

        The checks are written so that NaN is not a fault, and by default it passes.
        """
        return True

    def is_valid(self, leaf_count: Array, order: int) -> Array:
        order = min(order, _MAX_PROBE_ORDER)
        cumhaz_at_zero = self.cumhaz(jnp.full((self.node_count, 1), -1e5))
        coefficients = self._expand_generator(self._probe_points, order)
        has_negative_coefficient = (coefficients.mantissa < 0) & (
            build_degree_array(order, 3) <= leaf_count
        )
        has_nonzero_cumhaz_at_zero = jnp.abs(cumhaz_at_zero) > _PROBE_TOLERANCE
        is_generator_unnormalised = jnp.isfinite(cumhaz_at_zero) & has_nonzero_cumhaz_at_zero
        is_invalid = is_generator_unnormalised | has_negative_coefficient.any((0, 2))[:, None]
        return ~is_invalid & self._is_conclusive(cumhaz_at_zero, coefficients.mantissa)

    def has_accurate_derivatives(self) -> Array:
        """Return whether the generator's derivative in its parameters is insensitive to rounding.

        It is tested near a cumulative hazard of 1. Near independence, a formula can have an
        accurate value and an inaccurate derivative.
        """
        point = lax.stop_gradient(self._probe_points[:, _PROBE_CUMHAZ.searchsorted(1.0), None])

        def compute_derivative(jitter: float) -> Array:
            def compute_perturbed_cumhaz(step: Array) -> Array:
                perturbed_copulas = self.copulas.map_traced_parameters(
                    lambda parameter: parameter + step
                )
                return type(self)(perturbed_copulas, self.node_count, jitter).cumhaz(point)

            return jax.jvp(compute_perturbed_cumhaz, (0.0,), (1.0,))[1]

        rounding_error = jnp.abs(
            compute_derivative(self.rounding_perturbation) - compute_derivative(0.0)
        )
        return ~(rounding_error > _PROBE_TOLERANCE).any() & self._is_conclusive(rounding_error)

    def is_valid_nesting(self, parent: Self, order: int) -> Array:
        order = min(order, _MAX_PROBE_ORDER)
        link_series = self._expand_link(parent, self._probe_points, parent._probe_points, order)
        # Where a generator cancels, the two series are expanded at different cumulative hazards,
        # and the link's coefficients have an error of the size of that difference.
        probe_errors = self._bound_probe_errors() + parent._bound_probe_errors()
        tolerances = _PROBE_TOLERANCE + probe_errors
        min_link_coefficients = -tolerances * jnp.abs(link_series.child_coefficients)
        link_coefficients = link_series.link_powers[:, 1]
        is_negative = link_coefficients < min_link_coefficients
        is_invalid = (is_negative & (probe_errors < _MAX_PROBE_ERROR)).any((0, 2))[:, None]
        return ~is_invalid & self._is_conclusive(link_coefficients)


def build_decreasing_series(log_constant: Array) -> ExtendedFloat:
    """Return the Taylor coefficients [exp(log_constant), -1] of x -> exp(log_constant) - x."""
    constant_term = ExtendedFloat.exp(log_constant[None])
    linear_term = ExtendedFloat.from_array(-jnp.ones_like(log_constant))[None]
    return ExtendedFloat.concatenate([constant_term, linear_term])
