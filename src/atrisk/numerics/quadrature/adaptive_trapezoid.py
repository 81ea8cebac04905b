"""Trapezoid rules on the real line whose range adapts until it covers the integrand.

A grid holds several rules, one in each row. The compiled program has a fixed capacity of
`MAX_CHUNK_COUNT` chunks of nodes, but evaluates only as many chunks as the widest rule needs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

CHUNK_SIZE = 32  # the number of nodes in a chunk
MAX_CHUNK_COUNT = 64  # the maximum number of chunks in a rule
# Nodes are evenly spaced to about this distance from the centre. Beyond it, the spacing grows in
# proportion to the distance.
_UNIFORM_SPACING_RADIUS = 24.0
# A node that contributes a smaller proportion of the integral than this is dropped.
_NEGLIGIBLE_INTEGRAL_PROPORTION = 1e-18
# A rule is truncated, and must be extended, if an end node contributes more than this.
_MAX_ENDPOINT_PROPORTION = 1e-16


class AdaptiveGrid(NamedTuple):
    """A batch of trapezoid quadrature grids, each from `low` to `high` and densest at `centre`.

    Each field has one element for each quadrature rule in the batch.
    """

    low: Array
    centre: Array
    high: Array
    step: Array  # the node spacing at the centre, exceeded only if there are too few chunks

    def _to_uniform_coordinate(self, x: Array) -> Array:
        """Apply the arcsinh transform under which the quadrature nodes are evenly spaced to `x`."""
        return _UNIFORM_SPACING_RADIUS * jnp.arcsinh((x - self.centre) / _UNIFORM_SPACING_RADIUS)

    @property
    def chunk_count(self) -> Array:
        """The number of `CHUNK_SIZE`-node chunks that the widest quadrature rule needs."""
        transformed_grid_widths = self._to_uniform_coordinate(
            self.high
        ) - self._to_uniform_coordinate(self.low)
        required_chunk_count = (transformed_grid_widths / self.step).max() / CHUNK_SIZE
        return jnp.clip(jnp.ceil(jnp.nan_to_num(required_chunk_count)), 1, MAX_CHUNK_COUNT).astype(
            int
        )

    def compute_nodes_and_weights(self) -> tuple[Array, Array]:
        """Return the quadrature nodes and weights, each of shape (rules, maximum node count)."""
        transformed_low = self._to_uniform_coordinate(self.low)[:, None]
        transformed_high = self._to_uniform_coordinate(self.high)[:, None]
        spacing = (transformed_high - transformed_low) / (self.chunk_count * CHUNK_SIZE - 1)
        node_indices = jnp.minimum(
            jnp.arange(MAX_CHUNK_COUNT * CHUNK_SIZE), self.chunk_count * CHUNK_SIZE
        )
        sinh_argument = (transformed_low + spacing * node_indices) / _UNIFORM_SPACING_RADIUS
        return self.centre[:, None] + _UNIFORM_SPACING_RADIUS * jnp.sinh(
            sinh_argument
        ), spacing * jnp.cosh(sinh_argument)

    def adapt_to_integrand(self, proportions: Array) -> tuple[AdaptiveGrid, Array]:
        """Return a grid adapted to the integrand, and whether this grid already covered it.

        `proportions` holds each node's proportion of the integral, with shape (rules, nodes).
        """
        nodes, weights = self.compute_nodes_and_weights()
        is_node_non_negligible = proportions > _NEGLIGIBLE_INTEGRAL_PROPORTION
        is_truncated_below = proportions[:, 0] > _MAX_ENDPOINT_PROPORTION
        is_truncated_above = (
            proportions[:, self.chunk_count * CHUNK_SIZE - 1] > _MAX_ENDPOINT_PROPORTION
        )
        grid_width = self.high - self.low
        support_low = jnp.where(is_node_non_negligible, nodes - 3 * weights, jnp.inf).min(1)
        support_high = jnp.where(is_node_non_negligible, nodes + 3 * weights, -jnp.inf).max(1)
        adapted_grid = AdaptiveGrid(
            jnp.where(is_truncated_below, self.low - grid_width, support_low),
            jnp.take_along_axis(nodes, (proportions / weights).argmax(1)[:, None], 1)[:, 0],
            jnp.where(is_truncated_above, self.high + grid_width, support_high),
            self.step,
        )
        # A rule with no significant node shrinks, so that it does not increase the chunk count.
        minimal_grid = self._replace(low=self.centre - self.step, high=self.centre + self.step)
        new_grid = jax.tree.map(
            lambda adapted, minimal: jnp.where(is_node_non_negligible.any(1), adapted, minimal),
            adapted_grid,
            minimal_grid,
        )
        return new_grid, ~(is_truncated_below | is_truncated_above).any()

    def merge_range(self, other: AdaptiveGrid) -> AdaptiveGrid:
        """Return a grid that spans both this grid and `other`, with the spacing of `other`."""
        return other._replace(
            low=jnp.minimum(self.low, other.low), high=jnp.maximum(self.high, other.high)
        )


def split_into_chunks(array: Array) -> Array:
    """Split the quadrature nodes along axis 1 of `array` into chunks of `CHUNK_SIZE`.

    The shape changes from (quadrature rules, nodes) to (chunks, quadrature rules, `CHUNK_SIZE`).
    """
    return array.reshape(len(array), MAX_CHUNK_COUNT, CHUNK_SIZE).swapaxes(0, 1)


def merge_chunks(array: Array) -> Array:
    """Concatenate the chunks of quadrature nodes in `array`, which inverts `split_into_chunks`.

    The shape changes from (chunks, quadrature rules, `CHUNK_SIZE`) to (quadrature rules, nodes).
    """
    return array.swapaxes(0, 1).reshape(-1, MAX_CHUNK_COUNT * CHUNK_SIZE)


def scan_chunks[Carry](
    body: Callable[[Carry, Any], tuple[Carry, Any]],
    initial_carry: Carry,
    inputs: Any,
    used_chunk_count: Array,
) -> tuple[Carry, Any]:
    """Run `lax.scan(body, initial_carry, inputs)`, but only for `used_chunk_count` iterations.

    `inputs` has chunks of quadrature nodes along its first axis. Return the final carry and the
    stacked outputs, which are zero for the skipped chunks.
    """
    jitted_body = jax.jit(body)  # traced once for both the shapes and the branch

    @jax.checkpoint
    def run_body_if_used(carry: Carry, indexed_chunk: tuple[Array, Any]) -> tuple[Carry, Any]:
        index, chunk = indexed_chunk
        zeros = jax.tree.map(jnp.zeros_like, jitted_body.eval_shape(carry, chunk)[1])
        is_chunk_used = index < used_chunk_count
        return lax.cond(is_chunk_used, jitted_body, lambda carry, _: (carry, zeros), carry, chunk)

    return lax.scan(run_body_if_used, initial_carry, (jnp.arange(MAX_CHUNK_COUNT), inputs))
