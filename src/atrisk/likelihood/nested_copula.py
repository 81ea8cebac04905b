"""Mixed partial derivatives of a nested Archimedean copula, by recursion from leaves to root.

A leaf enters through its cumulative hazard H = -log u. A *point* is t = psi^-1(u), for the
generator psi, in the coordinate that the node's `Kernel` uses.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.compilation.runtime import jit, trace_once
from atrisk.copulas import Copula
from atrisk.copulas.closed_form_kernel import ClosedFormKernel
from atrisk.copulas.discrete_frailty_kernel import DiscreteFrailtyKernel
from atrisk.copulas.family import Family
from atrisk.copulas.kernel import Kernel, NodeCoordinates
from atrisk.copulas.plain_series_kernel import PlainSeriesKernel
from atrisk.copulas.series_kernel import SeriesKernel
from atrisk.errors import ModelError
from atrisk.likelihood.tree_batching import IndexedNode, NodeStack, PaddedSegments
from atrisk.numerics.differences import evaluate_with_jacobian
from atrisk.numerics.extended_range import ExtendedFloat, build_degree_array
from atrisk.numerics.loops import get_device_block_size, save_for_backward_pass
from atrisk.numerics.nan_masking import mask_invalid, mask_invalid_derivatives
from atrisk.numerics.polynomials import PolynomialBasis, SiblingPolynomials
from atrisk.numerics.special import sum_leading_axis
from atrisk.numerics.stacking import StackedObjects

# Large enough to amortise the overhead of each operation, and small enough for the CPU cache.
_ELEMENTS_PER_BLOCK = 90_000

# Takes a kernel and cumulative hazards, and returns the results of `Kernel.invert_cumhaz`.
type _Inverter = Callable[[Kernel, Array], tuple[Array, Array]]


class _SubtreeStatistics(NamedTuple):
    """The sufficient statistics of the event times under each of a batch of copula nodes.

    `point` is the argument of the node's generator, in the encoding that its `Kernel` uses.
    """

    point: Array
    direct_event_count: Array  # exact leaves directly under each node
    total_event_count: Array  # exact leaves at any depth under each node
    child_polynomials: list[SiblingPolynomials]  # one entry for each child stack
    log_jacobian: Array  # log dt/dH, summed over the exact leaves at any depth


class _ChildContribution(NamedTuple):
    """The terms that child nodes of a nested copula contribute to their parents' likelihood.

    `points` holds their summands of the parent generator's argument, `event_counts` their numbers
    of uncensored times, and `polynomials` their factors in the parent's frailty. The axes are
    (position among siblings, parent, data row), padded where a parent has fewer children.
    """

    points: Array
    event_counts: Array
    polynomials: SiblingPolynomials
    log_jacobian: Array  # of shape (rows,)


class _ParameterCheckResult(NamedTuple):
    """Whether each of a batch of copula nodes has valid parameters, or is validly nested."""

    is_valid: Array  # one flag for each node
    has_stable_derivatives: Array | bool
    format_error: Callable[[int], str]  # takes the index of an invalid node


class NestedCopulaEvaluator:
    """An evaluator of the mixed partial derivatives of a nested copula at fixed parameters.

    `stack` holds the root node. `jitter` is a relative perturbation of intermediate values, which
    is used to estimate rounding error. Without `use_extended_range`, a user-defined generator is
    expanded in plain float64, and results that this cannot give accurately are NaN.
    """

    def __init__(
        self, stack: NodeStack, jitter: float = 0.0, use_extended_range: bool = True
    ) -> None:
        self.stack = stack
        self.jitter = jitter
        self.is_built_in = _is_built_in(stack)
        self.has_specialised_kernel = _has_specialised_kernel(stack)
        self._series_kernel_class: type[SeriesKernel] = (
            ClosedFormKernel
            if self.is_built_in
            else (SeriesKernel if use_extended_range else PlainSeriesKernel)
        )
        # Power series can lose precision to cancellation, in a user-defined generator or in the
        # link between two built-in ones. A second evaluator, with every operand perturbed by a
        # few rounding errors, measures that loss.
        is_numerically_stable = self.has_specialised_kernel or (
            self.is_built_in and not stack.children
        )
        self.perturbed = (
            None
            if is_numerically_stable or jitter
            else NestedCopulaEvaluator(
                stack.detach_parameters(),
                self._series_kernel_class.rounding_perturbation,
                use_extended_range,
            )
        )
        polynomial_basis, self._evaluate_subtrees = self._build_subtree_function(stack)
        self._evaluate_root = self.build_kernel(stack).build_root_function(polynomial_basis)

    @staticmethod
    def from_tree(tree: IndexedNode) -> NestedCopulaEvaluator:
        """Return an evaluator of the nested copula whose root node is `tree`."""
        return NestedCopulaEvaluator(NodeStack.from_nodes([tree]))

    @staticmethod
    def from_function(
        tree: IndexedNode,
        build_tree: Callable[[Any], Any],
        params: Any,
        use_extended_range: bool = True,
    ) -> NestedCopulaEvaluator:
        """Return the evaluator of `tree = build_tree(params)`, for derivatives in `params`.

        Where a child's theta is near its parent's, the derivative in the gap between them can
        exceed all others by hundreds of orders of magnitude. The gaps are therefore differentiated
        in `params` directly, and not through the two thetas.
        """

        def compute_theta_gaps(parameter_values: Any) -> list[Array]:
            return NodeStack.from_nodes([build_tree(parameter_values)]).compute_theta_gaps()

        stack = NodeStack.from_nodes([tree])
        if stack.children and _has_specialised_kernel(stack):
            theta_gaps = evaluate_with_jacobian(compute_theta_gaps, params)
            stack = stack.attach_theta_gaps(iter(theta_gaps))
        return NestedCopulaEvaluator(stack, use_extended_range=use_extended_range)

    def compute_log_partial(self, cumhaz: Array, is_exact: Array) -> Array:
        """Return each row's log |dC / dH_i ... dH_j|, a mixed partial derivative of the copula C.

        `cumhaz` holds each leaf's cumulative hazard H, and `is_exact` marks the leaves in which C
        is differentiated. Both have shape (leaves, rows).
        """
        return self._evaluate_tree(cumhaz, is_exact, lambda kernel, x: kernel.invert_cumhaz(x))

    def _evaluate_tree(self, cumhaz: Array, is_exact: Array, invert: _Inverter) -> Array:
        """Return `compute_log_partial(cumhaz, is_exact)`, with generators inverted by `invert`."""
        root_statistics = self._evaluate_subtrees(cumhaz, is_exact, invert)
        log_expectation = self._evaluate_root(
            root_statistics.point,
            root_statistics.direct_event_count,
            root_statistics.child_polynomials,
        )
        return log_expectation[0] + root_statistics.log_jacobian

    def compute_log_partial_with_error(self, cumhaz: Array, is_exact: Array) -> tuple[Array, Array]:
        """Return each row's log mixed partial derivative of the copula, and its estimated error.

        `cumhaz` holds the leaves' cumulative hazards, and `is_exact` marks those in which the
        copula is differentiated. The error is the absolute error from cancellation.
        """
        points: list[Array] = []

        def invert_and_record(kernel: Kernel, cumhaz: Array) -> tuple[Array, Array]:
            point, log_jacobian = kernel.invert_cumhaz(cumhaz)
            points.append(lax.stop_gradient(point))
            return point, log_jacobian

        def invert_from_recorded_point(kernel: Kernel, cumhaz: Array) -> tuple[Array, Array]:
            if isinstance(kernel, PlainSeriesKernel):
                return kernel.correct_inverse(cumhaz, points.pop(0))
            return kernel.invert_cumhaz(cumhaz)

        log_partial = self._evaluate_tree(cumhaz, is_exact, invert_and_record)
        if self.perturbed is None:
            return log_partial, jnp.zeros_like(log_partial)
        # Differentiation skips a jitted function of constants, without visiting its operations.
        evaluate_perturbed = trace_once(
            partial(self.perturbed._evaluate_tree, invert=invert_from_recorded_point)
        )
        perturbed_log_partial = evaluate_perturbed(lax.stop_gradient(cumhaz), is_exact)
        error = jnp.abs(perturbed_log_partial - lax.stop_gradient(log_partial))
        return log_partial, save_for_backward_pass(
            self._series_kernel_class.error_safety_factor * error
        )

    @property
    def rows_per_block(self) -> int:
        """The number of rows to evaluate at a time."""
        table_element_count = sum(
            len(stack.nodes) * stack.derivative_order**2 for stack in self.stack.list_descendants()
        )
        table_cost_divisor = 16 if self.has_specialised_kernel else 2
        elements_per_row = self.stack.derivative_order + table_element_count // table_cost_divisor
        max_block_elements = get_device_block_size(_ELEMENTS_PER_BLOCK)
        if not self.has_specialised_kernel:
            max_block_elements *= 2  # power series have many small operations, each with overhead
        elif isinstance(self.stack.copulas.first, DiscreteFrailtyKernel):
            max_block_elements //= 2  # a discrete frailty has many intermediate arrays
        return max(max_block_elements // elements_per_row, 1)

    def build_kernel(self, stack: NodeStack, node_indices: np.ndarray | None = None) -> Kernel:
        """Return the `Kernel` that evaluates the generators of the copula nodes in `stack`.

        `node_indices` selects the nodes, and defaults to all of them.
        """
        copulas: StackedObjects[Copula] = (
            stack.copulas if node_indices is None else stack.copulas.take(node_indices)
        )
        if self.has_specialised_kernel and isinstance(kernel := copulas.broadcast(), Kernel):
            return kernel
        node_count = len(stack.nodes if node_indices is None else node_indices)
        return self._series_kernel_class(copulas, node_count, self.jitter)

    def mask_invalid_parameters(self, values: Array) -> Array:
        """Return `values`, or NaN if the parameters do not define a distribution.

        Derivatives are also NaN where a user-defined generator makes them numerically unstable.
        """
        stack = self.stack.detach_parameters()

        @trace_once  # so that differentiation skips its operations
        def check_parameters() -> tuple[Array, Array]:
            check_results = list(self._iterate_parameter_checks(stack, self.build_kernel(stack)))
            validity_flags = [check_result.is_valid.all() for check_result in check_results]
            stability_flags = [result.has_stable_derivatives for result in check_results]
            return jnp.array(validity_flags).all(), jnp.array(stability_flags).all()

        is_valid, are_derivatives_stable = check_parameters()
        if self._series_kernel_class is PlainSeriesKernel:  # extended range must decide
            is_valid &= are_derivatives_stable
        elif not self.is_built_in:
            values = mask_invalid_derivatives(are_derivatives_stable, values)
        return mask_invalid(is_valid, values)

    @staticmethod
    def validate_parameters(tree: IndexedNode) -> None:
        """Raise `ModelError` unless the parameters of `tree`, which must be concrete, are valid."""
        error_formatters: list[Callable[[int], str]] = []

        def compute_validity_flags() -> list[Array]:
            evaluator = NestedCopulaEvaluator.from_tree(tree)
            root_kernel = evaluator.build_kernel(evaluator.stack)
            check_results = list(evaluator._iterate_parameter_checks(evaluator.stack, root_kernel))
            error_formatters[:] = [check_result.format_error for check_result in check_results]
            return [check_result.is_valid for check_result in check_results]

        # Outside `jit`, each operation would be compiled separately.
        validity_flags = jax.device_get(jit(compute_validity_flags)())
        for is_valid, format_error in zip(validity_flags, error_formatters, strict=True):
            if not is_valid.all():
                raise ModelError(format_error(int(is_valid.argmin())))

    def _build_subtree_function(
        self, stack: NodeStack
    ) -> tuple[PolynomialBasis, Callable[[Array, Array, _Inverter], _SubtreeStatistics]]:
        """Return the polynomial basis of the copula nodes in `stack`, and a subtree evaluator.

        The evaluator takes every leaf's cumulative hazard, whether its time is exact, and an
        `_Inverter`. It returns the sufficient statistics of the leaves under each node.
        """
        kernel = self.build_kernel(stack)
        leaf_segments = stack.leaf_segments
        leaf_kernel = self.build_kernel(stack, leaf_segments.parent_indices)
        child_evaluators = [self._build_child_function(stack, *child) for child in stack.children]

        def evaluate_subtrees(
            cumhaz: Array, is_exact: Array, invert: _Inverter
        ) -> _SubtreeStatistics:
            child_contributions = [
                evaluate_child(cumhaz, is_exact, invert) for evaluate_child in child_evaluators
            ]
            member_generator_arguments = [child.points for child in child_contributions]
            row_count = cumhaz.shape[-1]
            event_count = jnp.zeros((len(stack.nodes), row_count), int)
            log_jacobian = jnp.zeros(row_count)
            if len(stack.leaf_indices):
                is_leaf_exact = _select_leaves(is_exact, stack.leaf_indices)
                leaf_cumhaz = _select_leaves(cumhaz, stack.leaf_indices)
                leaf_generator_arguments, leaf_log_jacobians = invert(leaf_kernel, leaf_cumhaz)
                member_generator_arguments.append(
                    leaf_segments.to_padded(leaf_generator_arguments, kernel.encoded_zero_argument)
                )
                event_count = leaf_segments.to_padded(is_leaf_exact, False).sum(0)
                log_jacobian = sum_leading_axis(jnp.where(is_leaf_exact, leaf_log_jacobians, 0.0))
            return _SubtreeStatistics(
                kernel.sum_generator_arguments(jnp.concatenate(member_generator_arguments)),
                event_count,
                sum((child.event_counts.sum(0) for child in child_contributions), event_count),
                [child.polynomials for child in child_contributions],
                sum((child.log_jacobian for child in child_contributions), log_jacobian),
            )

        derivative_order = stack.derivative_order
        return kernel.basis(
            derivative_order, min(leaf_segments.slot_count, derivative_order)
        ), evaluate_subtrees

    def _build_child_function(
        self, parent_stack: NodeStack, stack: NodeStack, segments: PaddedSegments
    ) -> Callable[[Array, Array, _Inverter], _ChildContribution]:
        """Return a function that computes the inputs from child copula nodes to their parents.

        `segments` assigns the nodes of `stack` to those of `parent_stack`. The function takes every
        leaf's cumulative hazard, whether its time is exact, and an `_Inverter`.
        """
        kernel = self.build_kernel(stack)
        parent_kernel = self.build_kernel(parent_stack, segments.parent_indices)
        polynomial_basis, evaluate_subtrees = self._build_subtree_function(stack)
        derivative_order = stack.derivative_order
        compute_parent_polynomial = kernel.build_link_function(
            parent_kernel, derivative_order, stack.theta_gap
        )
        polynomial_one = ExtendedFloat.from_mask(build_degree_array(derivative_order, 4) == 0)
        max_derivative_order_by_slot = segments.compute_slot_maxima(
            [node.derivative_order for node in stack.nodes]
        )

        def evaluate_child(cumhaz: Array, is_exact: Array, invert: _Inverter) -> _ChildContribution:
            subtree_statistics = evaluate_subtrees(cumhaz, is_exact, invert)
            node_cumhaz = kernel.cumhaz(subtree_statistics.point)
            parent_generator_argument, _ = invert(parent_kernel, node_cumhaz)
            polynomial_product = polynomial_basis.compute_product(
                subtree_statistics.direct_event_count,
                subtree_statistics.child_polynomials,
                kernel.log_frailty_magnitude(node_cumhaz),
            )
            polynomial = compute_parent_polynomial(
                NodeCoordinates(node_cumhaz, subtree_statistics.point, parent_generator_argument),
                polynomial_product,
            )
            if isinstance(polynomial_product, ExtendedFloat) or not self.has_specialised_kernel:
                # A structurally zero coefficient can have a nonzero derivative, which would
                # overflow when multiplied by a high moment.
                frailty_powers = build_degree_array(derivative_order, 3)
                degree = subtree_statistics.total_event_count
                can_be_nonzero = (frailty_powers <= degree) & (
                    frailty_powers >= jnp.minimum(degree, 1)
                )
                polynomial = ExtendedFloat.where(
                    can_be_nonzero, polynomial, ExtendedFloat.from_mask(False)
                )
            return _ChildContribution(
                segments.to_padded(parent_generator_argument, parent_kernel.encoded_zero_argument),
                segments.to_padded(subtree_statistics.total_event_count, 0),
                SiblingPolynomials(
                    jax.tree.map(segments.to_padded, polynomial, polynomial_one),
                    max_derivative_order_by_slot,
                ),
                subtree_statistics.log_jacobian,
            )

        return evaluate_child

    def _iterate_parameter_checks(
        self, stack: NodeStack, kernel: Kernel
    ) -> Iterator[_ParameterCheckResult]:
        """Yield whether the copula nodes of `stack` and below have valid parameters and nesting.

        `kernel` evaluates the generators of the nodes of `stack`.
        """

        def format_parameter_error(node_index: int) -> str:
            node = stack.nodes[node_index]
            return (
                f"{_format_copula(node.copula)} is not a copula of {node.derivative_order} "
                f"members: {kernel.requirement}."
            )

        def format_nesting_error(child: NodeStack, segments: PaddedSegments, index: int) -> str:
            parent = stack.nodes[segments.parent_indices[index]]
            return (
                f"{_format_copula(child.nodes[index].copula)} inside "
                f"{_format_copula(parent.copula)} is not a distribution: "
                f"{kernel.nesting_requirement}."
            )

        node_derivative_orders = np.array([[node.derivative_order] for node in stack.nodes])
        yield _ParameterCheckResult(
            kernel.is_valid(jnp.asarray(node_derivative_orders), stack.derivative_order),
            kernel.has_accurate_derivatives(),
            format_parameter_error,
        )
        for child, segments in stack.children:
            child_kernel = self.build_kernel(child)
            parent_kernel = self.build_kernel(stack, segments.parent_indices)
            if isinstance(parent_kernel, SeriesKernel) and isinstance(kernel, SeriesKernel):
                parent_kernel = replace(parent_kernel, source=(kernel, segments.parent_indices))
            yield from self._iterate_parameter_checks(child, child_kernel)
            yield _ParameterCheckResult(
                child_kernel.is_valid_nesting(parent_kernel, child.derivative_order),
                True,
                partial(format_nesting_error, child, segments),
            )


def _list_copulas(root: NodeStack) -> list[Copula]:
    """Return one copula from each batch of same-family nodes (`NodeStack`) in the tree `root`."""
    return [stack.copulas.first for stack in (root, *root.list_descendants())]


def _is_built_in_family(copula: Copula) -> bool:
    return isinstance(copula, Family) and copula.is_built_in


def has_custom_generator(tree: IndexedNode) -> bool:
    """Return whether any node of `tree` has a user-defined generator."""
    return not _is_built_in_family(tree.copula) or any(map(has_custom_generator, tree.child_nodes))


def _is_built_in(root: NodeStack) -> bool:
    """Return whether every node under `root` is of a built-in family."""
    return all(map(_is_built_in_family, _list_copulas(root)))


def _has_specialised_kernel(root: NodeStack) -> bool:
    """Return whether all nodes under `root` are of one built-in family that implements `Kernel`."""
    families = {type(copula) for copula in _list_copulas(root)}
    return _is_built_in(root) and len(families) == 1 and issubclass(families.pop(), Kernel)


def _select_leaves(values: Array, leaf_indices: np.ndarray) -> Array:
    """Return `values[leaf_indices]`, by a slice if possible, as a gather's gradient is slow."""
    if (np.diff(leaf_indices) == 1).all():
        return values[leaf_indices[0] : leaf_indices[-1] + 1]
    return values[leaf_indices]


def _format_copula(value: object) -> str:
    """Format a copula, or one of its parameters, as in "OuterPower(Frank(-1), 2)"."""
    if isinstance(value, Copula):
        arguments = ", ".join(map(_format_copula, vars(value).values()))
        return f"{type(value).__name__}({arguments})"
    is_scalar = isinstance(value, int | float | np.ndarray | Array) and np.ndim(value) == 0
    return f"{value:g}" if is_scalar else "..."
