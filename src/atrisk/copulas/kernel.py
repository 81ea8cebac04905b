"""The interface between a copula generator and the nested copula evaluator.

Given a node's frailty w, its members are independent, and a member at t = psi^-1(u) has probability
exp(-w t). Differentiating for an exactly observed member multiplies this by w, so a subtree reduces
to a polynomial in w. A kernel converts that polynomial to one in the parent's frailty or, at the
root, takes its expectation. Probabilities are passed as cumulative hazards, H = -log u, which are
accurate in both tails.

Arrays have shape (nodes, rows). A method that returns a function computes its tables once, and the
returned function is then applied to each block of rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from atrisk.numerics.extended_range import ExtendedFloat
from atrisk.numerics.polynomials import (
    MonomialBasis,
    Polynomial,
    PolynomialBasis,
    SiblingPolynomials,
)


class NodeCoordinates(NamedTuple):
    """The value u of the copula at one node of a nested copula tree, in three representations.

    `cumhaz` is -log u. `point` is psi^-1(u) for the node's own generator psi, and `parent_point` is
    the same for its parent's, each on the scale that the family uses, such as t or log t.
    """

    cumhaz: Array
    point: Array
    parent_point: Array


type LinkFunction = Callable[[NodeCoordinates, Polynomial], ExtendedFloat]
type PowerLinkFunction = Callable[[NodeCoordinates], ExtendedFloat]
type PointFunction = Callable[[Array], ExtendedFloat]
type RootFunction = Callable[[Array, Array, Sequence[SiblingPolynomials]], Array]


class Kernel(ABC):
    """The operations on a generator psi that the likelihood of a nested copula needs.

    A *point* represents the generator's argument t = psi^-1(u), in a coordinate and scale that
    each family chooses for numerical stability, such as t or log t.

    Attributes:
        basis: The basis in which polynomials in the frailty are stored.
        encoded_zero_argument: The point at u = 1, where t = 0.
        nesting_requirement: The condition that `is_valid_nesting` checks, as text for an error
            message.
    """

    basis: ClassVar[type[PolynomialBasis]] = MonomialBasis
    encoded_zero_argument: ClassVar[float] = 0.0
    nesting_requirement: ClassVar[str]

    @property
    @abstractmethod
    def requirement(self) -> str:
        """The condition that `is_valid` checks, as text for an error message."""

    @abstractmethod
    def invert_cumhaz(self, cumhaz: Array) -> tuple[Array, Array]:
        """Solve -log psi(t) = `cumhaz` for the argument t of the generator psi.

        Return t on the family's internal scale (such as t or log t), and log dt/d`cumhaz`.
        """

    @abstractmethod
    def to_log_generator_argument(self, point: Array) -> Array:
        """Return log t, where `point` is the kernel's encoding of the generator's argument t.

        At t = 0 the result is a finite substitute for -inf.
        """

    @abstractmethod
    def from_log_generator_argument(self, log_t: Array) -> Array:
        """Return the kernel's encoding of the generator's argument t, given `log_t`."""

    @abstractmethod
    def sum_generator_arguments(self, points: Array) -> Array:
        """Sum the generator arguments t in `points` over the first axis.

        `points` and the result are on the family's internal scale, such as t or log t.
        """

    @abstractmethod
    def cumhaz(self, point: Array) -> Array:
        """Return the cumulative hazard -log psi(t); `point` encodes the generator argument t."""

    @abstractmethod
    def build_moment_function(self, order: int) -> PointFunction:
        """Return a function that computes E[b(w) exp(-w t)] over the frailty w.

        Its input encodes the generator's argument t. Its result's first axis is the degree of the
        basis polynomial b, from 0 to `order`. For b(w) = w^n the moment is |psi^(n)(t)|.
        """

    @abstractmethod
    def build_link_function(
        self, parent: Self, order: int, theta_difference: Array | None
    ) -> LinkFunction:
        """Return a function that integrates this node's frailty out, given `parent`'s frailty.

        The function takes the node's `NodeCoordinates` and a polynomial of degree at most `order`
        in its frailty, and returns a polynomial in the parent's. `theta_difference`, if given,
        equals `theta - parent.theta` and has more accurate derivatives than that subtraction.
        """

    @abstractmethod
    def is_valid(self, leaf_count: Array, order: int) -> Array:
        """Return whether each node's generator defines a copula of dimension `leaf_count`.

        `order` is an upper bound on `leaf_count`.
        """

    @abstractmethod
    def is_valid_nesting(self, parent: Self, order: int) -> Array:
        """Return whether nesting each node's copula in `parent` gives a valid distribution.

        Derivatives are checked up to `order`.
        """

    def build_derivative_function(self, order: int) -> PointFunction:
        """Return a function that computes the generator's absolute derivative of order `order`.

        It takes the generator's argument on the family's internal scale, such as t or log t.
        """
        coefficients = self.basis(order, order).expand_power(jnp.full((1, 1), order))
        compute_moments = self.build_moment_function(order)
        return lambda point: (coefficients * compute_moments(point)).sum_preserving_derivatives()

    def build_power_link_function(
        self, parent: Self, order: int, theta_difference: Array | None
    ) -> PowerLinkFunction:
        """Return `build_link_function` specialised to the polynomial w^`order` in the frailty w.

        The function takes the node's `NodeCoordinates`, and returns the monomial coefficients of a
        polynomial in `parent`'s frailty. `theta_difference` is `theta - parent.theta`, or None.
        """
        apply_link = self.build_link_function(parent, order, theta_difference)
        return lambda child_coordinates: apply_link(
            child_coordinates, jnp.full(child_coordinates.point.shape, order)
        )

    def has_frailty(self) -> Array | None:
        """Return whether each node's generator is the Laplace transform of a frailty.

        That is false under negative dependence. The result is None for a family that cannot have
        negative dependence.
        """
        return None

    def has_accurate_derivatives(self) -> Array | bool:
        """Return whether derivatives with respect to the parameters are accurate after rounding."""
        return True

    def log_frailty_magnitude(self, cumhaz: Array) -> Array | None:
        """Return the approximate log size of the frailty, for scaling, or None if it is unknown.

        `cumhaz` is minus the log of the node's copula value.
        """
        return None

    def build_root_function(self, basis: PolynomialBasis) -> RootFunction:
        """Return a function that computes the log-likelihood at the root of a copula tree.

        From the encoded generator argument t, an event count n and the children's polynomials in
        `basis`, it returns log E[w^n * the product of the polynomials * exp(-w t)] over the frailty
        w.
        """
        compute_moments = self.build_moment_function(basis.degree)

        def compute_log_expectation(
            point: Array, event_count: Array, sibling_groups: Sequence[SiblingPolynomials]
        ) -> Array:
            return basis.compute_log_expectation(
                event_count, sibling_groups, compute_moments(point)
            )

        return compute_log_expectation
