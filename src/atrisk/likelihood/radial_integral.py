"""The probability of a row with many interval-censored leaves, as a cancellation-free integral.

Given a node's frailty w, its members have probability exp(-w t) g(w), where a bounded leaf of width
d contributes the factor 1 - exp(-w d) to g. For an order K above the number of members,

    g(w) = w^K * the integral over s > 0 of B(s) exp(-w s),

with B positive and smooth. So the node is a mixture, over s, of nodes with K exact leaves at t + s,
which a kernel can average at the root or pass to the parent node. B is the inverse Laplace
transform of g(w) / w^K, computed on a Bromwich contour through the saddle point. The integral over
s (the radial integral) uses the trapezoid rule in log s.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from atrisk.copulas.kernel import Kernel, NodeCoordinates
from atrisk.likelihood.hazard_intervals import HazardIntervals
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.tree_batching import IndexedNode, NodeStack
from atrisk.numerics.extended_range import LOG_ZERO, ExtendedFloat, build_degree_array
from atrisk.numerics.quadrature.adaptive_trapezoid import (
    CHUNK_SIZE,
    AdaptiveGrid,
    scan_chunks,
    split_into_chunks,
)
from atrisk.numerics.special import log1mexp, sum_leading_axis

# Each tree level adds this to K, which makes the integrand almost Gaussian near its saddle point.
_EXTRA_DERIVATIVE_ORDER_PER_LEVEL = 40


class RadialRecords(NamedTuple):
    """One row's censoring intervals, aggregated under each of a batch of copula nodes.

    The intervals are transformed to t, the argument of the node's Archimedean generator.

    They are on the generator scale: t is the argument of the node's generator.
    """

    log_t: Array  # (nodes, 2): with every leaf at the start of its interval, and at the end
    log_parent_t: Array  # log_t, on the scale of the parent's generator
    direct_event_count: Array  # exact leaves directly under each node
    degree: Array  # exact and bounded leaves at any depth under each node
    leaf_log_widths: Array  # for the leaves directly under the nodes
    is_leaf_bounded: Array
    log_jacobian: Array  # log dt/dH, summed over the exact leaves at any depth
    children: list[RadialRecords]


class RadialRule(NamedTuple):
    """The quadrature grids and saddle points with which `RadialIntegrator` integrates one row.

    The arrays have shape (copula nodes, grid points). `children` holds the child nodes' rules.
    """

    grid: AdaptiveGrid
    saddle_point: Array  # the value of w s
    variance: Array  # of w s, under B exponentially tilted by the saddle point
    # Zeros. The gradient with respect to them is each grid point's proportion of the integral.
    log_weight_offsets: Array
    children: list[RadialRule]


class SaddlePointUpdate(NamedTuple):
    """The result of one Newton step for the saddle points of an inverse Laplace transform."""

    saddle_point: Array
    variance: Array
    standardised_step: Array  # the size of the step, in standard deviations


class _MixtureTerms(NamedTuple):
    """The likelihoods of a batch of copula nodes given the parent's frailty w, as finite mixtures.

    Each term is polynomial(w) * exp(-w * exp(`log_shift`)), and comes from one quadrature point.
    """

    polynomials: ExtendedFloat
    log_shift: Array
    relative_error: Array
    error_weights: Array  # signed; the sum weighted by them estimates the trapezoid rule's error


class _ContourValues(NamedTuple):
    """A function f of the frailty w, evaluated along a Bromwich contour w (1 + i y)."""

    log_value: Array  # log f(w)
    ratio: Array  # f(w + i w y) / f(w), with y along the first axis
    relative_error: Array


class RadialIntegrator:
    """A quadrature method for interval-censored probabilities under the copula nodes of `stack`.

    Unlike inclusion-exclusion, it has no cancellation. The module docstring defines the integral.
    `evaluator` supplies the generators, and `parent_kernel` is that of the nodes' parents.
    """

    def __init__(
        self,
        evaluator: NestedCopulaEvaluator,
        stack: NodeStack,
        parent_kernel: Kernel | None = None,
    ) -> None:
        self.stack = stack
        self.parent_kernel = parent_kernel
        self.kernel = evaluator.build_kernel(stack)
        self.leaf_kernel = evaluator.build_kernel(stack, stack.leaf_segments.parent_indices)
        self.children = [
            RadialIntegrator(
                evaluator, child, evaluator.build_kernel(stack, segments.parent_indices)
            )
            for child, segments in stack.children
        ]
        self.level_count: int = 1 + max((child.level_count for child in self.children), default=0)
        max_leaf_count = max(map(_count_leaves, stack.nodes))
        # K.
        self.derivative_order = (
            max_leaf_count + _EXTRA_DERIVATIVE_ORDER_PER_LEVEL * self.level_count
        )

    def transform_intervals(self, intervals: HazardIntervals) -> RadialRecords:
        """Transform one row's censoring `intervals` to each copula node's generator argument."""
        child_records = [child.transform_intervals(intervals) for child in self.children]
        leaf_intervals: HazardIntervals = jax.tree.map(
            lambda x: x[..., self.stack.leaf_indices], intervals
        )
        log_t_starts = log_jacobians = log_widths = jnp.zeros(0)
        if len(self.stack.leaf_indices):
            log_t_starts, log_jacobians, log_widths = leaf_intervals.to_generator_scale(
                self.leaf_kernel
            )
        log_t_ends = jnp.where(
            leaf_intervals.is_bounded, jnp.logaddexp(log_t_starts, log_widths), log_t_starts
        )
        member_log_t = self._pad_member_values(
            jnp.stack([log_t_starts, log_t_ends], 1),
            [child.log_parent_t for child in child_records],
            LOG_ZERO,
        )
        log_t = logsumexp(member_log_t, axis=0)

        # Column 0 sums to the direct event count, and column 1 to the degree.
        leaf_counts = jnp.stack(
            [leaf_intervals.is_exact, leaf_intervals.is_exact | leaf_intervals.is_bounded], 1
        )
        leaf_counts = leaf_counts.astype(float)
        child_leaf_counts = [child.degree[:, None] * np.array([0, 1]) for child in child_records]
        event_count, degree = self._pad_member_values(leaf_counts, child_leaf_counts, 0).sum(0).T

        leaf_log_jacobian = jnp.where(leaf_intervals.is_exact, log_jacobians, 0.0).sum()
        log_jacobian = sum((child.log_jacobian for child in child_records), leaf_log_jacobian)
        log_parent_t = log_t if self.parent_kernel is None else self._map_to_parent_scale(log_t)[1]
        return RadialRecords(
            log_t,
            log_parent_t,
            event_count,
            degree,
            log_widths,
            leaf_intervals.is_bounded,
            log_jacobian,
            child_records,
        )

    def compute_step_size(self, records: RadialRecords) -> Array:
        """Return each copula node's step size for the trapezoid rule, in the log of its variable.

        `records` holds one row's censoring intervals. The step suffices even for a constant
        frailty.
        """
        decay_exponent = self.derivative_order - records.direct_event_count
        if self.parent_kernel is None:
            return 0.6 / jnp.sqrt(decay_exponent)
        # The parent evaluates this integral at complex w, where the integrand oscillates.
        return 0.62 / jnp.sqrt(
            decay_exponent * (1 + decay_exponent / _EXTRA_DERIVATIVE_ORDER_PER_LEVEL)
        )

    def compute_log_probability(
        self, records: RadialRecords, rule: RadialRule, approximate: bool = False
    ) -> tuple[Array, Array, list[SaddlePointUpdate]]:
        """Integrate one row's censoring intervals, `records`, by the quadrature `rule`.

        Call this method on the integrator of the tree's root. Return the log probability, the
        probability's relative error, and a saddle point update for `rule` and each descendant in
        pre-order. With `approximate`, the inverse Laplace transform uses the saddle point
        approximation, which is accurate enough to adapt `rule`.
        """
        mixture, saddle_point_updates = self._compute_mixture(records, rule, approximate)
        chunk_indices = jnp.arange(len(mixture.relative_error))[:, None, None]
        is_chunk_used = chunk_indices < rule.grid.chunk_count
        mixture_terms = ExtendedFloat.where(
            is_chunk_used, mixture.polynomials[:, 0], ExtendedFloat.from_mask(False)
        )
        log_scale = mixture_terms.rearrange(jnp.ravel).compute_max_scale()
        scaled_terms = mixture_terms.to_relative_array(log_scale)
        quadrature_error = jnp.abs((scaled_terms * mixture.error_weights).sum())
        laplace_inversion_error = (jnp.abs(scaled_terms) * mixture.relative_error).sum()
        total_error = quadrature_error + laplace_inversion_error
        log_probability = jnp.log(scaled_terms.sum()) + log_scale + records.log_jacobian
        return (
            log_probability,
            lax.stop_gradient(total_error / scaled_terms.sum()),
            saddle_point_updates,
        )

    def _pad_member_values(
        self, leaf_values: Array, child_values: list[Array], fill_value: float
    ) -> Array:
        """Group the values of leaves and of child nodes by their parent copula node.

        Shapes change from (..., members, points) to (..., slots, nodes, points), where a slot is a
        position among a node's members. Unused slots hold `fill_value`.
        """
        padded_arrays = [
            segments.to_padded(values, fill_value)
            for (_, segments), values in zip(self.stack.children, child_values, strict=True)
        ]
        if len(self.stack.leaf_indices):
            padded_arrays.append(self.stack.leaf_segments.to_padded(leaf_values, fill_value))
        return jnp.concatenate(padded_arrays, axis=-3)

    def _map_to_parent_scale(self, log_t: Array) -> tuple[NodeCoordinates, Array]:
        """Convert `log_t`, the log of a copula node's generator argument, to that of its parent.

        Return the `NodeCoordinates` at `log_t`, and the log of the parent generator's argument.
        """
        assert self.parent_kernel is not None
        generator_argument = self.kernel.from_log_generator_argument(log_t)
        cumhaz = self.kernel.cumhaz(generator_argument)
        parent_generator_argument, _ = self.parent_kernel.invert_cumhaz(cumhaz)
        return NodeCoordinates(
            cumhaz, generator_argument, parent_generator_argument
        ), self.parent_kernel.to_log_generator_argument(parent_generator_argument)

    def _compute_mixture(
        self, records: RadialRecords, rule: RadialRule, approximate: bool
    ) -> tuple[_MixtureTerms, list[SaddlePointUpdate]]:
        """Return each copula node's likelihood as a finite mixture, and updated saddle points.

        `records` holds one row's censoring intervals. The mixture has one term for each grid point
        of the quadrature `rule`. The updates are for `rule` and its descendants, in pre-order. With
        `approximate`, the inverse Laplace transform uses the saddle point approximation.
        """
        child_mixtures = []
        descendant_saddle_point_updates = []
        for child, child_records, child_rule in zip(
            self.children, records.children, rule.children, strict=True
        ):
            child_mixture, child_saddle_point_updates = child._compute_mixture(
                child_records, child_rule, approximate
            )
            child_mixtures.append(child_mixture)
            descendant_saddle_point_updates += child_saddle_point_updates
        if self.parent_kernel is None:
            compute_generator_derivative = self.kernel.build_derivative_function(
                self.derivative_order
            )
        else:
            compute_parent_polynomial = self.kernel.build_power_link_function(
                self.parent_kernel, self.derivative_order, self.stack.theta_gap
            )
        # g(w) / w^K decays as a power of 1 / w that lies between these two.
        max_decay_exponent = (self.derivative_order - records.direct_event_count)[:, None]
        min_decay_exponent = (self.derivative_order - records.degree)[:, None]
        # The mixtures of child nodes can be skewed, and their tails must fit in the aliasing
        # period, which is in standard deviations.
        aliasing_period = 19.0 if self.children else 11.5
        contour_point_count = 36 if self.children else 22

        def evaluate_chunk(
            _: None, grid_chunk: list[Array]
        ) -> tuple[None, tuple[_MixtureTerms, SaddlePointUpdate]]:
            log_s, quadrature_weight, saddle_point, variance, log_weight_offset = grid_chunk
            if approximate:
                contour_step = 1 / max_decay_exponent + 0 * saddle_point
            else:
                contour_step = 2 * np.pi / (aliasing_period * jnp.sqrt(variance))
            contour_imaginary_offsets = (
                build_degree_array(1 if approximate else contour_point_count - 1, 3) * contour_step
            )
            log_frailty = jnp.log(saddle_point) - log_s
            log_likelihood_factor, contour_ratio, laplace_inversion_error = (
                self._evaluate_members_on_contour(
                    records, rule, child_mixtures, log_frailty, contour_imaginary_offsets
                )
            )

            # The Bromwich integral, divided by its integrand at the saddle point.
            log_inversion_kernel = (
                1j * saddle_point * contour_imaginary_offsets
                - max_decay_exponent * jnp.log(1 + 1j * contour_imaginary_offsets)
            )
            integrand = (jnp.exp(log_inversion_kernel) * contour_ratio).real
            bromwich_integral = contour_step * (sum_leading_axis(integrand) - 0.5) / np.pi
            truncation_error = (
                contour_step
                * jnp.abs(contour_ratio[-1])
                * (1 + contour_imaginary_offsets[-1] ** 2) ** (-max_decay_exponent / 2)
            )
            laplace_inversion_error += truncation_error / jnp.abs(bromwich_integral)
            if approximate:
                bromwich_integral = (2 * np.pi * variance) ** -0.5
            log_prefactor = (
                saddle_point
                + jnp.log(saddle_point * quadrature_weight)
                - max_decay_exponent * log_frailty
                + log_likelihood_factor
            )
            mixture_weight = ExtendedFloat.exp(
                log_prefactor + log_weight_offset
            ) * ExtendedFloat.from_array(bromwich_integral)
            saddle_point_update = _update_saddle_point(
                saddle_point, contour_ratio, contour_step, max_decay_exponent, min_decay_exponent
            )

            log_t = jnp.logaddexp(records.log_t[:, :1], log_s)
            if self.parent_kernel is None:
                polynomials = compute_generator_derivative(
                    self.kernel.from_log_generator_argument(log_t)
                )[None]
                log_shift = log_t
                step_halving_error_ratio = jnp.exp(-(np.pi**2) / (2 * quadrature_weight))
            else:
                node_coordinates, log_parent_t = self._map_to_parent_scale(log_t)
                polynomials = compute_parent_polynomial(node_coordinates)
                log_parent_t_start_ratio = jnp.minimum(
                    records.log_parent_t[:, :1] - log_parent_t, -1e-18
                )
                log_shift = log_parent_t + log1mexp(log_parent_t_start_ratio)
                step_halving_error_ratio = jnp.exp(
                    -30 * (rule.grid.step[:, None] / quadrature_weight) ** 2
                )
            # An alternating sum gives the error at twice the step size, and
            # `step_halving_error_ratio` scales that to the actual step size.
            error_weights = jnp.asarray((-1.0) ** np.arange(CHUNK_SIZE)) * (
                1e-6 + step_halving_error_ratio
            )
            mixture_terms = _MixtureTerms(
                polynomials * mixture_weight,
                log_shift,
                jnp.minimum(laplace_inversion_error, 1.0),
                error_weights,
            )
            return None, (mixture_terms, saddle_point_update)

        grid_arrays = (
            *rule.grid.compute_nodes_and_weights(),
            rule.saddle_point,
            rule.variance,
            rule.log_weight_offsets,
        )
        grid_chunks = [split_into_chunks(array) for array in grid_arrays]
        _, (mixture, saddle_point_update) = scan_chunks(
            evaluate_chunk, None, grid_chunks, rule.grid.chunk_count
        )
        return mixture, [saddle_point_update, *descendant_saddle_point_updates]

    def _evaluate_members_on_contour(
        self,
        records: RadialRecords,
        rule: RadialRule,
        child_mixtures: list[_MixtureTerms],
        log_w: Array,
        y: Array,
    ) -> _ContourValues:
        """Return each copula node's conditional likelihood factor at frailties w (1 + i `y`).

        `log_w` is log w. The factor is a product over the node's interval-censored leaves in
        `records`, and over its child nodes, whose likelihoods are `child_mixtures` on the
        quadrature grids of `rule`.
        """
        parent_indices = self.stack.leaf_segments.parent_indices
        # log(w d).
        log_frailty_times_width = records.leaf_log_widths[:, None] + log_w[parent_indices]
        is_bounded = records.is_leaf_bounded[:, None]
        frailty_times_width = jnp.exp(jnp.clip(log_frailty_times_width, -40, 5))
        phase = frailty_times_width * y[:, parent_indices]
        survival_odds = is_bounded / jnp.expm1(frailty_times_width)
        leaf_contour_ratios = 1 + survival_odds * lax.complex(
            2 * jnp.sin(phase / 2) ** 2, jnp.sin(phase)
        )
        leaf_log_values = jnp.where(
            is_bounded,
            log1mexp(-frailty_times_width) + jnp.minimum(log_frailty_times_width + 40, 0),
            0.0,
        )
        child_contour_values = [
            _evaluate_mixture_on_contour(
                mixture,
                child_rule.grid.chunk_count,
                child_records.degree,
                log_w[segments.parent_indices],
                y[:, segments.parent_indices],
            )
            for mixture, child_rule, child_records, (_, segments) in zip(
                child_mixtures, rule.children, records.children, self.stack.children, strict=True
            )
        ]
        child_log_values = [child.log_value for child in child_contour_values]
        child_contour_ratios = [child.ratio for child in child_contour_values]
        child_errors = [child.relative_error for child in child_contour_values]
        return _ContourValues(
            self._pad_member_values(leaf_log_values, child_log_values, 0.0).sum(0),
            self._pad_member_values(leaf_contour_ratios, child_contour_ratios, 1.0).prod(1),
            self._pad_member_values(jnp.zeros_like(frailty_times_width), child_errors, 0.0).sum(0),
        )


def _count_leaves(node: IndexedNode) -> int:
    return len(node.leaf_indices) + sum(map(_count_leaves, node.child_nodes))


def _update_saddle_point(
    saddle_point: Array,
    contour_ratio: Array,
    contour_step: Array,
    max_exponent: Array,
    min_exponent: Array,
) -> SaddlePointUpdate:
    """Take one Newton step towards the saddle point of an inverse Laplace transform's integrand.

    The step starts at `saddle_point` and is clipped to [`min_exponent`, `max_exponent`].
    `contour_ratio[1]` is g(w + i w y) / g(w) at y = `contour_step`, where g(w) is the copula node's
    likelihood factor given its frailty w. It gives the first two derivatives of log g.
    """
    residual = max_exponent - jnp.angle(contour_ratio[1]) / contour_step - saddle_point
    variance = max_exponent - 2 * jnp.log(jnp.abs(contour_ratio[1])) / contour_step**2
    variance = jnp.clip(variance, min_exponent, 2 * max_exponent)
    updated_saddle_point = jnp.clip(
        saddle_point * jnp.exp(residual / variance), min_exponent, max_exponent
    )
    standardised_step = jnp.abs(updated_saddle_point - saddle_point) / jnp.sqrt(variance)
    return SaddlePointUpdate(updated_saddle_point, variance, standardised_step)


def _evaluate_mixture_on_contour(
    mixture: _MixtureTerms, chunk_count: Array, degree: Array, log_w: Array, y: Array
) -> _ContourValues:
    """Return each child node's likelihood factor at the parent's complex frailties w (1 + i y).

    The factor is the sum of the first `chunk_count` chunks of `mixture`. `degree` is the number of
    exact and interval-censored leaves under each child, and `log_w` is log w.
    """
    frailty_powers = build_degree_array(mixture.polynomials.shape[1] - 1, 4)
    complex_powers = jnp.exp(frailty_powers * jnp.log(1 + 1j * y))
    real_and_imaginary_powers = jnp.concatenate([complex_powers.real, complex_powers.imag], axis=1)

    def add_chunk(
        carry: tuple[Array, Array, Array], chunk: _MixtureTerms
    ) -> tuple[tuple[Array, Array, Array], None]:
        # Axes: k is the power of w, j the contour point, c the child, w the frailty, m the term.
        frailty_times_shift = jnp.exp(jnp.minimum(log_w[..., None] + chunk.log_shift[:, None], 25))
        mixture_terms = chunk.polynomials[:, :, None] * ExtendedFloat.exp(
            frailty_powers * log_w[..., None] - frailty_times_shift
        )
        previous_log_scale, contour_sums, error_sums = carry
        log_scale = jnp.maximum(
            mixture_terms.compute_derivative_safe_scale().max(-1), previous_log_scale
        )
        scaled_terms = mixture_terms.to_relative_array(log_scale[..., None])
        real_and_imaginary_parts = jnp.einsum(
            "kcwm,kjcw->jcwm", scaled_terms, real_and_imaginary_powers
        )
        contour_terms = lax.complex(*jnp.split(real_and_imaginary_parts, 2)) * jnp.exp(
            -1j * (frailty_times_shift * y[..., None])
        )
        real_axis_values = lax.stop_gradient(real_and_imaginary_parts[0])
        quadrature_errors = real_axis_values * chunk.error_weights[:, None]
        laplace_inversion_errors = jnp.abs(real_axis_values) * chunk.relative_error[:, None]
        chunk_errors = jnp.stack([quadrature_errors, laplace_inversion_errors])
        rescaling_factor = jnp.exp(previous_log_scale - log_scale)
        contour_sums = contour_sums * rescaling_factor + contour_terms.sum(-1)
        error_sums = error_sums * rescaling_factor + chunk_errors.sum(-1)
        return (log_scale, contour_sums, error_sums), None

    initial_carry = (
        jnp.full_like(log_w, LOG_ZERO),
        jnp.zeros(y.shape, complex),
        jnp.zeros((2, *log_w.shape)),
    )
    (log_scale, contour_sums, error_sums), _ = scan_chunks(
        add_chunk, initial_carry, mixture, chunk_count
    )
    # The factor of a child with no exact or bounded leaf is 1.
    has_frailty_dependent_factor = (degree > 0)[:, None] & (contour_sums[0].real != 0)
    contour_sums = jnp.where(has_frailty_dependent_factor, contour_sums, 1.0)
    real_axis_magnitude = jnp.abs(contour_sums[0].real)
    contour_ratio = contour_sums / contour_sums[0].real
    # Far outside a child's grid, where the parent has no mass, the computed ratio can exceed this
    # bound on the true ratio.
    max_contour_ratio = 2 * (1 + y**2) ** (degree[:, None] / 2)
    contour_ratio *= lax.stop_gradient(jnp.minimum(max_contour_ratio / jnp.abs(contour_ratio), 1.0))
    relative_error = jnp.where(
        has_frailty_dependent_factor,
        jnp.abs(error_sums).sum(0) / real_axis_magnitude + (contour_sums[0].real < 0),
        0.0,
    )
    log_value = jnp.where(degree[:, None] > 0, jnp.log(real_axis_magnitude) + log_scale, 0.0)
    return _ContourValues(log_value, contour_ratio, relative_error)
