"""A primitive that makes `vmap` call a function of many rows once, with all the rows.

By default `vmap` adds a batch axis to each operation on a single row, so no loop can process the
rows in blocks that fit the CPU cache. `jax.custom_batching` could, but has no reverse mode.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from atrisk.numerics.primitives import (
    compute_sparse_jvp,
    has_closure_tracer,
    register_implementation,
)

# Takes `shared_count` leaves that are common to all rows, and then the leaves of the rows.
type FlatFunction = Callable[..., Array]


def apply_rowwise(function: Callable[[Any, Any], Array], shared_arguments: Any, rows: Any) -> Array:
    """Return `function(shared_arguments, rows)`, merging `vmap` axes into the row axis.

    `function` must return one number for each row, independent of the other rows.
    """
    leaves, tree_structure = jax.tree.flatten((shared_arguments, rows))

    def call_with_leaves(*leaves: Array) -> Array:
        return function(*jax.tree.unflatten(tree_structure, leaves))

    # A tracer in the closure of `function` may itself be batched, which the primitive cannot see.
    if has_closure_tracer(call_with_leaves, *leaves):
        return call_with_leaves(*leaves)
    shared_count = len(jax.tree.leaves(shared_arguments))
    return _rowwise_primitive.bind(
        *map(jnp.asarray, leaves), function=call_with_leaves, shared_count=shared_count
    )


def _call_function(*leaves: Array, function: FlatFunction, shared_count: int) -> Array:
    return function(*leaves)


def _infer_output_type(*leaves: Any, function: FlatFunction, shared_count: int) -> Any:
    return jax.make_jaxpr(function)(*leaves).out_avals[0]


def _apply_rowwise_batching_rule(
    leaves: Sequence[Array], batch_axes: Sequence[Any], *, function: FlatFunction, shared_count: int
) -> Any:
    """Return the result of the row-wise `function(*leaves)` under `vmap`, and its batch axis.

    `leaves` are pytree leaves batched along `batch_axes`, of which the first `shared_count` are
    common to all rows. Unless one of those is batched, the batch axis is merged into the row axis.
    """
    batch_size = next(
        leaf.shape[axis] for leaf, axis in zip(leaves, batch_axes, strict=True) if axis is not None
    )
    if batch_size == 0 or any(axis is not None for axis in batch_axes[:shared_count]):
        return jax.vmap(function, tuple(batch_axes))(*leaves), 0
    batch_first_leaves = jax.vmap(lambda *x: x, tuple(batch_axes))(*leaves)[shared_count:]
    merged_rows = [leaf.reshape(-1, *leaf.shape[2:]) for leaf in batch_first_leaves]
    row_results = function(*leaves[:shared_count], *merged_rows)
    return row_results.reshape(batch_size, -1), 0


def _compute_jvp(
    leaves: Sequence[Array], tangents: Sequence[Any], *, function: FlatFunction, shared_count: int
) -> Any:
    """Return `function(*leaves)` and its Jacobian-vector product with `tangents`.

    `shared_count` is unused, but is a parameter of the primitive.
    """
    return compute_sparse_jvp(function, leaves, tangents)


_rowwise_primitive = Primitive("atrisk_rowwise")
register_implementation(_rowwise_primitive, _call_function)
_rowwise_primitive.def_impl(_call_function)
_rowwise_primitive.def_abstract_eval(_infer_output_type)
ad.primitive_jvps[_rowwise_primitive] = _compute_jvp
batching.primitive_batchers[_rowwise_primitive] = _apply_rowwise_batching_rule
