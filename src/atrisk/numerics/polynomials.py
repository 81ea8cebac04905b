"""Products of polynomials in a frailty w, and their expectations.

A polynomial is an `ExtendedFloat` array of shape (degree + 1, nodes, rows), whose coefficients
refer to a `PolynomialBasis`. The nodes are those of a nested copula tree.

Extended-range arithmetic is always safe, but costs an exponential for each term. Products of low
degree therefore use float64, with w measured in a unit equal to its typical size. In that unit, a
coefficient that underflows relative to the largest one cannot affect the result.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from atrisk.numerics.convolution import multiply_polynomials, pad_leading_axis
from atrisk.numerics.extended_range import ExtendedFloat, build_degree_array, convolve
from atrisk.numerics.loops import scan_with_checkpoints
from atrisk.numerics.nan_masking import mask_invalid
from atrisk.numerics.stirling import StirlingTable

# Either coefficients, or the exponents, of shape (nodes, rows), of a single power of w.
Polynomial = ExtendedFloat | Array

_MAX_SINGLE_STAGE_FACTORS = 200  # above this, staging saves more time than it adds in compilation
_PRODUCT_STAGE_COUNT = 3


class SiblingPolynomials(NamedTuple):
    """The polynomials of sibling nodes in a copula tree, which are multiplied together."""

    coefficients: ExtendedFloat  # (degree + 1, siblings, nodes, rows)
    max_degrees: np.ndarray  # (siblings,)


class PolynomialBasis(ABC):
    """A basis for polynomials up to `degree` in the frailty w of a copula node.

    Each polynomial is a product of the child nodes' polynomials and a power of w, whose exponent is
    at most `max_power`.
    """

    # The highest degrees for which float64 suffices. At the root of a tree, the moments give the
    # typical w. Below the root, it is known only to within a factor of 1e9.
    max_float_degree_at_root: ClassVar[int]
    max_float_degree_below_root: ClassVar[int]

    def __init__(self, degree: int, max_power: int) -> None:
        self.degree = degree
        self.max_power = max_power

    @abstractmethod
    def expand_power(self, power: Array) -> ExtendedFloat:
        """Return the coefficients of w**`power` in this polynomial basis, for the frailty w.

        The first axis of the result runs over degrees 0 to `max_power`.
        """

    @abstractmethod
    def _multiply_extended(self, longer: ExtendedFloat, shorter: ExtendedFloat) -> ExtendedFloat:
        """Multiply two extended-range polynomials, keeping len(`longer`) coefficients."""

    @abstractmethod
    def _multiply_float(
        self, longer: Array, shorter: Array, length: int, log_typical_frailty: Array
    ) -> Array:
        """Return `length` float64 coefficients of the polynomial `longer` times `shorter`.

        Their variable, the frailty w, is divided by exp(`log_typical_frailty`) to prevent overflow.
        """

    def compute_product(
        self,
        power: Array,
        sibling_groups: Sequence[SiblingPolynomials],
        log_typical_frailty: Array | None,
    ) -> Polynomial:
        """Multiply w**`power`, for the frailty w, by every polynomial in `sibling_groups`.

        `log_typical_frailty` is the log of the typical w, or None if that is unknown.
        """
        if (
            sibling_groups
            and log_typical_frailty is not None
            and self.degree <= self.max_float_degree_below_root
        ):
            return self._compute_float_product(power, sibling_groups, log_typical_frailty)
        return self._compute_extended_product(power, sibling_groups)

    def compute_log_expectation(
        self, power: Array, sibling_groups: Sequence[SiblingPolynomials], moments: ExtendedFloat
    ) -> Array:
        """Return log E[w**`power` times every polynomial in `sibling_groups`], for the frailty w.

        `moments` holds the expectation of each basis polynomial. The result is NaN on underflow.
        """
        if sibling_groups and self.degree <= self.max_float_degree_at_root:
            log_typical_frailty = self._estimate_log_typical_frailty(moments)
            product = self._compute_float_product(power, sibling_groups, log_typical_frailty)
        else:
            product = self._compute_extended_product(power, sibling_groups)
        expectation = (product * moments).sum()
        # A mantissa near underflow means that the unit was inaccurate and terms may be lost.
        return mask_invalid(expectation.mantissa > 1e-280, expectation.log())

    def _estimate_log_typical_frailty(self, moments: ExtendedFloat) -> Array:
        """Return the log of the frailty's typical size, estimated from its `moments`.

        Dividing the frailty by that size makes its lowest- and highest-order moments equal.
        """
        # Moments are log-convex, so the others are then within a factor of about exp(degree).
        return (moments.scale[-1] - moments.scale[0]) / self.degree

    def _compute_extended_product(
        self, power: Array, sibling_groups: Sequence[SiblingPolynomials]
    ) -> ExtendedFloat:
        """Return w**`power` times every polynomial in `sibling_groups`, for the frailty w.

        The arithmetic is in extended range, so it cannot overflow or underflow.
        """
        product = self.expand_power(power)
        product_degree = self.max_power
        for factor_polynomials, max_degrees in sibling_groups:
            # At its final length the running product would be half padding, so it grows in stages.
            factor_count = len(max_degrees)
            stage_count = _PRODUCT_STAGE_COUNT if factor_count > _MAX_SINGLE_STAGE_FACTORS else 1
            factors_per_stage = math.ceil(factor_count / stage_count)
            for start in range(0, factor_count, factors_per_stage):
                stage_factor_slice = slice(start, start + factors_per_stage)
                product_degree = min(
                    product_degree + int(max_degrees[stage_factor_slice].sum()), self.degree
                )
                product = self._multiply_sequentially(
                    product.resize(product_degree + 1), factor_polynomials[:, stage_factor_slice]
                )
        return product.resize(self.degree + 1)

    def _multiply_sequentially(
        self, product: ExtendedFloat, factors: ExtendedFloat
    ) -> ExtendedFloat:
        """Multiply `product` by each polynomial along the second axis of `factors`."""

        def multiply_factor(product: ExtendedFloat, index: Array) -> tuple[ExtendedFloat, None]:
            return self._multiply_extended(product, factors[:, index]).normalise(), None

        return scan_with_checkpoints(jax.checkpoint(multiply_factor), product, factors.shape[1])[0]

    def _compute_float_product(
        self, power: Array, sibling_groups: Sequence[SiblingPolynomials], log_typical_frailty: Array
    ) -> ExtendedFloat:
        """Return w**`power` times every polynomial in `sibling_groups`, for the frailty w.

        The arithmetic is in float64, with w divided by its typical size,
        exp(`log_typical_frailty`).
        """
        log_typical_frailty = lax.stop_gradient(log_typical_frailty)
        if self.max_power:
            frailty_power_polynomial = SiblingPolynomials(
                self.expand_power(power)[:, None], np.array([self.max_power])
            )
            sibling_groups = [*sibling_groups, frailty_power_polynomial]

        product = None
        product_log_scale = jnp.zeros(())
        for factor_polynomials, max_degrees in sibling_groups:
            rescaled_factors = factor_polynomials.multiply_by_powers(log_typical_frailty)
            factor_log_scales = rescaled_factors.compute_max_scale()
            float_factors = rescaled_factors.to_relative_array(factor_log_scales)
            product_log_scale = product_log_scale + factor_log_scales.sum(0)
            group_product = self._multiply_pairwise(float_factors, max_degrees, log_typical_frailty)
            if product is None:
                product = group_product
            else:
                shorter, longer = sorted([product, group_product], key=len)
                coefficient_count = min(len(longer) + len(shorter) - 2, self.degree) + 1
                product = self._multiply_float(
                    longer, shorter, coefficient_count, log_typical_frailty
                )
        assert product is not None
        scaled_product = ExtendedFloat(
            product[:, 0], jnp.broadcast_to(product_log_scale, product[:, 0].shape)
        )
        return scaled_product.multiply_by_powers(-log_typical_frailty).resize(self.degree + 1)

    def _multiply_pairwise(
        self, factors: Array, max_degrees: np.ndarray, log_typical_frailty: Array
    ) -> Array:
        """Return the product of the polynomials along axis 1 of `factors`, keeping that axis.

        `max_degrees` bounds their degrees. They are multiplied in pairs, the highest degree with
        the lowest, which minimises padding. Their variable is divided by
        exp(`log_typical_frailty`).
        """
        while len(max_degrees) > 1:
            pair_count = math.ceil(len(max_degrees) / 2)
            unpaired_count = len(max_degrees) % 2
            second_operand_degrees = np.pad(max_degrees[pair_count:], (0, unpaired_count))[::-1]
            second_operands = jnp.flip(factors[: second_operand_degrees.max() + 1, pair_count:], 1)
            if unpaired_count:
                polynomial_one = jnp.broadcast_to(
                    build_degree_array(len(second_operands) - 1, 4) == 0,
                    second_operands[:, :1].shape,
                )
                second_operands = jnp.concatenate([polynomial_one, second_operands], axis=1)
            max_degrees = max_degrees[:pair_count] + second_operand_degrees
            coefficient_count = min(int(max_degrees.max()), self.degree) + 1
            factors = self._multiply_float(
                factors[:, :pair_count], second_operands, coefficient_count, log_typical_frailty
            )
        return factors


class MonomialBasis(PolynomialBasis):
    """The monomial basis 1, w, w^2, ..."""

    max_float_degree_at_root = 400
    max_float_degree_below_root = 32

    def expand_power(self, power: Array) -> ExtendedFloat:
        return ExtendedFloat.from_mask(build_degree_array(self.max_power, 3) == power)

    def compute_product(
        self,
        power: Array,
        sibling_groups: Sequence[SiblingPolynomials],
        log_typical_frailty: Array | None,
    ) -> Polynomial:
        return (
            super().compute_product(power, sibling_groups, log_typical_frailty)
            if sibling_groups
            else power
        )

    def compute_log_expectation(
        self, power: Array, sibling_groups: Sequence[SiblingPolynomials], moments: ExtendedFloat
    ) -> Array:
        if sibling_groups:
            return super().compute_log_expectation(power, sibling_groups, moments)
        return moments.take_along_leading_axis(power).log()

    def _multiply_extended(self, longer: ExtendedFloat, shorter: ExtendedFloat) -> ExtendedFloat:
        return convolve(longer, shorter)

    def _multiply_float(
        self, longer: Array, shorter: Array, length: int, log_typical_frailty: Array
    ) -> Array:
        return multiply_polynomials(longer, shorter, length)


class FallingFactorialBasis(PolynomialBasis):
    """The basis 1, w, w (w - 1), ..., in which all terms are positive for an integer frailty w.

    With (w)_k for the falling factorial of degree k, products use (w - i) (w)_k = (w)_(k+1) + (k -
    i) (w)_k. The factor k - i is never negative for a nonzero term, because a multiple of (w)_i has
    no terms below k = i.
    """

    max_float_degree_at_root = 100
    max_float_degree_below_root = 0

    def __init__(self, degree: int, max_power: int) -> None:
        super().__init__(degree, max_power)
        self._stirling_table = StirlingTable(0.0, 1.0, max_power)

    def expand_power(self, power: Array) -> ExtendedFloat:
        return self._stirling_table.get_row(power)

    def _estimate_log_typical_frailty(self, moments: ExtendedFloat) -> Array:
        return jnp.maximum(super()._estimate_log_typical_frailty(moments), 0.0)  # w is at least 1

    def _multiply_extended(self, longer: ExtendedFloat, shorter: ExtendedFloat) -> ExtendedFloat:
        k = build_degree_array(len(longer) - 1, 3)

        def add_term(
            carry: tuple[ExtendedFloat, ExtendedFloat], i: Array
        ) -> tuple[tuple[ExtendedFloat, ExtendedFloat], None]:
            partial_sum, term = carry  # term = longer * (w)_i
            recurrence_factor = ExtendedFloat.where(
                k > i, ExtendedFloat.from_array(k - i), ExtendedFloat.from_mask(False)
            )
            partial_sum = partial_sum + shorter[i] * term
            next_term = (term.pad(1, -1) + recurrence_factor * term).normalise()
            return (partial_sum, next_term), None

        zeros = ExtendedFloat.from_mask(np.zeros(longer.shape, bool))
        (product, _), _ = scan_with_checkpoints(add_term, (zeros, longer), len(shorter))
        return product

    def _multiply_float(
        self, longer: Array, shorter: Array, length: int, log_typical_frailty: Array
    ) -> Array:
        k = build_degree_array(length - 1, longer.ndim)
        inverse_typical_frailty = jnp.exp(-log_typical_frailty)

        def add_term(carry: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], None]:
            partial_sum, term = carry  # term = longer * (w)_i
            partial_sum = partial_sum + shorter[i] * term
            next_term = pad_leading_axis(term, 1, -1) + (k - i) * inverse_typical_frailty * term
            return (partial_sum, next_term), None

        longer = pad_leading_axis(longer, 0, length - len(longer))
        initial_carry = jnp.zeros_like(longer), longer
        (product, _), _ = lax.scan(add_term, initial_carry, jnp.arange(len(shorter)))
        return product
