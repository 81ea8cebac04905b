"""JAX loops and conditionals that bound the memory of reverse-mode differentiation."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from atrisk.numerics.nan_masking import is_any_in_batch

_MAX_SCAN_LENGTH_WITHOUT_CHECKPOINTS = 128
_SAVED_RESIDUAL_NAME = "saved_residual"
_GPU_BLOCK_SIZE_FACTOR = 64
_MAX_UNBATCHED_ELEMENTS = 2**17
_MAX_BATCH_ELEMENTS = 2**14  # with their tangents, this many elements fit in the CPU cache


def scan_with_checkpoints[Carry](
    body: Callable[[Carry, Array], tuple[Carry, Any]], initial_carry: Carry, length: int
) -> tuple[Carry, Any]:
    """Scan `body(carry, index)` over range(`length`), and return the last carry and the outputs.

    Unlike `lax.scan`, a long loop stores only about sqrt(length) carries for its gradient.
    """
    if length <= _MAX_SCAN_LENGTH_WITHOUT_CHECKPOINTS:
        return lax.scan(body, initial_carry, jnp.arange(length))

    @jax.checkpoint
    def run_step_if_in_range(carry: Carry, index: Array) -> tuple[Carry, Any]:
        new_carry, output = body(carry, jnp.minimum(index, length - 1))
        carry = jax.tree.map(lambda new, old: jnp.where(index < length, new, old), new_carry, carry)
        return carry, output

    segment_length = math.isqrt(length - 1) + 1
    scan_segment = jax.checkpoint(
        lambda carry, indices: lax.scan(run_step_if_in_range, carry, indices)
    )
    indices_by_segment = jnp.arange(segment_length**2).reshape(segment_length, segment_length)
    final_carry, outputs = lax.scan(scan_segment, initial_carry, indices_by_segment)
    return final_carry, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:length], outputs)


def compute_if_needed(is_needed: Array, compute_scalar: Callable[[], Array]) -> Array:
    """Return `compute_scalar()` if `is_needed`, and otherwise 0 without evaluating it.

    The gradient is computed with the value, so an enclosing loop stores no other residuals.
    `jax.checkpoint` would save as much memory, but would compile and run everything twice.
    """
    closed_jaxpr = jax.make_jaxpr(compute_scalar)()
    differentiable_inputs = {
        i: x for i, x in enumerate(closed_jaxpr.consts) if _is_differentiable(x)
    }
    constant_inputs = {
        i: x for i, x in enumerate(closed_jaxpr.consts) if i not in differentiable_inputs
    }

    def evaluate_jaxpr(
        differentiable_inputs: dict[int, Array], constant_inputs: dict[int, Any]
    ) -> Array:
        closure_values = [x for _, x in sorted((differentiable_inputs | constant_inputs).items())]
        return jax.core.eval_jaxpr(closed_jaxpr.jaxpr, closure_values)[0]

    def call_if_needed(
        function: Callable[..., Any], zero_outputs: Any, is_needed: Array, *inputs: Any
    ) -> Any:
        outputs = lax.cond(is_any_in_batch(is_needed), function, lambda *_: zero_outputs, *inputs)
        return jax.tree.map(lambda x: jnp.where(is_needed, x, 0.0), outputs)

    def compute_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        zero_outputs = jnp.zeros(()), jax.tree.map(jnp.zeros_like, primals[1])
        value, gradient = call_if_needed(jax.value_and_grad(evaluate_jaxpr), zero_outputs, *primals)
        tangent_terms = (
            jnp.vdot(gradient[index], tangents[1][index]) for index in differentiable_inputs
        )
        return value, sum(tangent_terms, jnp.zeros(()))

    conditional_function = jax.custom_jvp(
        lambda *inputs: call_if_needed(evaluate_jaxpr, jnp.zeros(()), *inputs)
    )
    conditional_function.defjvp(compute_jvp)
    return conditional_function(is_needed, differentiable_inputs, constant_inputs)


def _is_differentiable(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer) and value.dtype == float


def save_for_backward_pass(array: Array) -> Array:
    """Return `array`, tagged so that `jax.checkpoint` in `map_row_blocks` saves it for gradients.

    Use this for arrays that are small but expensive to recompute.
    """
    return checkpoint_name(array, _SAVED_RESIDUAL_NAME)


def get_device_block_size(cpu_block_size: int) -> int:
    """Return `cpu_block_size` on a CPU, and a multiple that saturates the device on a GPU."""
    is_cpu = jax.default_backend() == "cpu"
    return cpu_block_size if is_cpu else _GPU_BLOCK_SIZE_FACTOR * cpu_block_size


def map_row_blocks(
    function: Callable[[Any], Any], rows: Any, max_block_size: int, used_row_count: Array | None
) -> Any:
    """Apply `function` to blocks of `rows`, and return arrays with one element for each row.

    `rows` is a pytree with rows on the first axis. `function` receives up to `max_block_size` rows
    on the last axis. Blocks that start at or after `used_row_count` are skipped and give zeros.

    A block's intermediate arrays fit in the CPU cache, and the gradient recomputes them, which is
    faster than loading them from memory.
    """
    row_count = len(jax.tree.leaves(rows)[0])
    block_count = math.ceil(row_count / max_block_size)
    block_size = math.ceil(row_count / block_count)

    def evaluate_block(start_row: Array | int) -> Any:
        row_block = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start_row, block_size), rows)
        return function(jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), row_block))

    checkpoint_policy = jax.checkpoint_policies.save_only_these_names(_SAVED_RESIDUAL_NAME)

    @partial(jax.checkpoint, policy=checkpoint_policy)
    def evaluate_block_if_used(start_row: Array) -> Any:
        if used_row_count is None:
            return evaluate_block(start_row)
        jitted_function = jax.jit(evaluate_block)  # traced once for both the shapes and the branch
        zero_outputs = jax.tree.map(jnp.zeros_like, jitted_function.eval_shape(start_row))
        return lax.cond(
            start_row < used_row_count, jitted_function, lambda _: zero_outputs, start_row
        )

    if block_count == 1:
        return evaluate_block(0)
    block_outputs = lax.map(evaluate_block_if_used, block_size * jnp.arange(block_count))
    return jax.tree.map(lambda x: concatenate_row_blocks(x, row_count), block_outputs)


def concatenate_row_blocks(block_values: Array, row_count: int) -> Array:
    """Return the values of `row_count` rows from `block_values`, of shape (blocks, block size)."""
    # `dynamic_slice` clamps its start index, so the last block overlaps the previous one.
    overlap_row_count = block_values.size - row_count
    return jnp.append(block_values[:-1], block_values[-1, overlap_row_count:])


def map_quadrature_nodes(
    function: Callable[[Array], Any], nodes: Any, elements_per_node: int
) -> Any:
    """Map `function` over the first axis of the quadrature `nodes`, in batches if there are many.

    `elements_per_node` is the size of the intermediate arrays for one node.
    """
    node_count = len(nodes)
    if node_count * elements_per_node <= _MAX_UNBATCHED_ELEMENTS:
        return jax.vmap(function)(nodes)
    max_batch_size = max(_MAX_BATCH_ELEMENTS // elements_per_node, 1)
    batch_count = math.ceil(node_count / max_batch_size)
    batch_size = math.ceil(node_count / batch_count)
    # Repeat the last node, because a partial batch would compile `function` a second time.
    padded_nodes = nodes[np.minimum(np.arange(batch_count * batch_size), node_count - 1)]
    outputs = lax.map(jax.checkpoint(function), jnp.asarray(padded_nodes), batch_size=batch_size)
    return jax.tree.map(lambda x: x[:node_count], outputs)
