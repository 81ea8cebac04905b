"""Generalised Stirling numbers, which give the derivatives of most built-in copula generators."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from atrisk.numerics.convolution import pad_leading_axis
from atrisk.numerics.extended_range import ExtendedFloat, build_degree_array, compute_powers
from atrisk.numerics.loops import scan_with_checkpoints

# Up to this order the table is stored. Its entries, at most 2^n n! for step and gap up to 1, then
# also fit in float64. A larger table is streamed, which needs memory linear in the order.
MAX_STORED_ORDER = 128
# Up to this order the entries fit in float64 for any step and gap up to 1e6.
MAX_ORDER_IN_FLOAT64 = 32


class StirlingTable:
    """A table of generalised Stirling numbers S(n, k), for n and k up to `order`.

    S(0, 0) = 1 and S(n + 1, k) = S(n, k - 1) + ((n - k) * step + k * gap) * S(n, k).

    `step` and `gap` have shape (nodes, 1): each node of a copula tree has one table for all data
    rows. With step 0 and gap 1 these are the Stirling numbers of the second kind.
    """

    def __init__(self, step: ArrayLike, gap: ArrayLike, order: int) -> None:
        self.step, self.gap = jnp.broadcast_arrays(jnp.atleast_2d(step), jnp.atleast_2d(gap))
        self.order = order
        self._table: ExtendedFloat | None = (
            None  # (n, k, nodes, 1), or None if the rows are streamed
        )
        if order > MAX_STORED_ORDER:
            return

        def compute_next_row(current_row: Array, n: Array) -> tuple[Array, Array]:
            shifted_row = pad_leading_axis(current_row, 1, -1)
            return shifted_row + self._compute_recurrence_factor(n) * current_row, current_row

        n = build_degree_array(order, 4)
        k = build_degree_array(order, 3)
        first_row = (k == 0) * np.ones(self.step.shape)
        _, self._float_table = lax.scan(compute_next_row, first_row, jnp.arange(order + 1))
        if order <= MAX_ORDER_IN_FLOAT64:
            can_be_nonzero = (k <= n) & (k >= np.minimum(n, 1))
            stirling_numbers = ExtendedFloat.from_array(self._float_table)
            self._table = ExtendedFloat.where(
                can_be_nonzero, stirling_numbers, ExtendedFloat.from_mask(False)
            )
        else:
            _, self._table = self._scan_rows(lambda carry, n, row: (carry, row), None)

    def _compute_recurrence_factor(self, n: Array) -> Array:
        """Return the multiplier of the Stirling number S(`n`, k) in the recurrence for S(n + 1, k).

        k runs along the first axis.
        """
        k = build_degree_array(self.order, 3)
        return (n - k) * self.step + k * self.gap

    def _scan_rows(
        self, visit_row: Callable[[Any, Array, ExtendedFloat], tuple[Any, Any]], initial_carry: Any
    ) -> tuple[Any, Any]:
        """Scan `visit_row(carry, n, row)` over the rows S(n, .) of the Stirling number table.

        The scan starts from `initial_carry`. Return the final carry and the stacked outputs.
        """
        k = build_degree_array(self.order, 3)

        def advance_row(
            row_and_carry: tuple[ExtendedFloat, Any], n: Array
        ) -> tuple[tuple[ExtendedFloat, Any], Any]:
            current_row, carry = row_and_carry
            carry, output = visit_row(carry, n, current_row)
            recurrence_factor = ExtendedFloat.where(
                n + k > 0,
                ExtendedFloat.from_array(self._compute_recurrence_factor(n)),
                ExtendedFloat.from_mask(False),
            )
            next_row = (current_row.pad(1, -1) + recurrence_factor * current_row).normalise()
            return (next_row, carry), output

        first_row = ExtendedFloat.from_mask(
            np.broadcast_to(k == 0, (self.order + 1, *self.step.shape))
        )
        initial_state = first_row, initial_carry
        (_, final_carry), outputs = scan_with_checkpoints(
            advance_row, initial_state, self.order + 1
        )
        return final_carry, outputs

    def get_row(self, n: Array) -> ExtendedFloat:
        """Return the Stirling numbers S(`n`, k), with k along a new first axis.

        `n` holds integers, with shape (copula nodes, data rows).
        """
        if self._table is None:
            return self.sum_weighted_rows(
                ExtendedFloat.from_mask(build_degree_array(self.order, 3) == n)
            )
        node_indices = np.arange(len(self.step))[:, None]
        return self._table.rearrange(lambda x: x[..., 0].swapaxes(0, 1)[:, n, node_indices])

    def get_reversed_rows(self) -> Array:
        """Return S(n, n - j) at the index (j, n), for a stored table of one copula node."""
        j, n = np.indices((self.order + 1, self.order + 1))
        return jnp.where(j <= n, self._float_table[n, np.maximum(n - j, 0), 0, 0], 0.0)

    def get_last_row(self) -> ExtendedFloat:
        """Return the Stirling numbers S(order, k), with shape (order + 1, copula nodes, 1)."""
        return self.get_row(jnp.full(self.step.shape, self.order))

    def sum_weighted_rows(self, weights: ExtendedFloat) -> ExtendedFloat:
        """Return the sum over n of `weights[n]` times the Stirling number S(n, k), for each k.

        n runs along the first axis of `weights`, and k along that of the result.
        """
        if self._table is not None and self.order <= MAX_ORDER_IN_FLOAT64:
            # Add the unit diagonal in extended range: with gap 0 it is the only term, however tiny.
            common_scale = weights.compute_max_scale()
            lower_triangle = jnp.tril(self._float_table[..., 0].transpose(2, 0, 1), -1)
            off_diagonal_sums = jnp.einsum(
                "cnk,ncr->kcr", lower_triangle, weights.to_relative_array(common_scale)
            )
            return (
                weights
                + ExtendedFloat(
                    off_diagonal_sums, jnp.broadcast_to(common_scale, off_diagonal_sums.shape)
                ).normalise()
            )
        if self._table is not None:
            return (weights[:, None] * self._table).sum()

        def add_row(
            partial_sum: ExtendedFloat, n: Array, current_row: ExtendedFloat
        ) -> tuple[ExtendedFloat, None]:
            return partial_sum + weights[n] * current_row, None

        return self._scan_rows(add_row, ExtendedFloat.from_mask(np.zeros(weights.shape, bool)))[0]

    def evaluate_row_polynomials(
        self, log_x: Array, log_factor: Array | float = 0.0
    ) -> ExtendedFloat:
        """Return exp(`log_factor[n]`) times the sum over k of S(n, k) * x^k, for each n.

        S(n, k) are the Stirling numbers, and x = exp(`log_x`). The table must be for one copula
        node, with `step` and `gap` at most 1.
        """
        if self._table is None:
            x_powers = compute_powers(log_x, self.order)
            _, row_sums = self._scan_rows(
                lambda carry, n, row: (carry, (row * x_powers).sum()), None
            )
            return row_sums * ExtendedFloat.exp(log_factor + jnp.zeros(row_sums.shape))

        # Use one float64 matrix product. The sum starts at the lowest power when x < 1 and at the
        # highest otherwise, so terms that underflow are negligible relative to the leading term.
        # With gap 0, the highest power is the only one.
        table = self._float_table[:, :, 0, 0]
        n, power_offset = np.indices(table.shape)
        ascending_exponents = power_offset + (n > 0)
        ascending_coefficients = jnp.where(
            ascending_exponents <= n, table[n, np.minimum(ascending_exponents, n)], 0.0
        )
        descending_coefficients = jnp.where(
            power_offset <= n, table[n, np.maximum(n - power_offset, 0)], 0.0
        )
        use_ascending_powers = (log_x < 0) & (self.gap != 0)
        relative_powers = compute_powers(
            jnp.where(use_ascending_powers, log_x, -log_x), self.order
        ).to_array()[:, 0]
        relative_row_sums = jnp.where(
            use_ascending_powers,
            ascending_coefficients @ relative_powers,
            descending_coefficients @ relative_powers,
        )
        row_degrees = build_degree_array(self.order, 3)
        log_leading_power = (
            jnp.where(use_ascending_powers, np.minimum(row_degrees, 1), row_degrees) * log_x
        )
        return ExtendedFloat.from_array(relative_row_sums[:, None]) * ExtendedFloat.exp(
            log_leading_power + log_factor
        )
