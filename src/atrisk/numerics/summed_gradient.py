"""Reverse-mode derivatives of a sum over rows, in the same pass as the rows' values.

In general the gradient needs a second pass, which recomputes each block of rows, because the rows'
cotangents are unknown during the first. Here the first pass also differentiates the sum of the
rows. If the cotangents turn out to be one broadcast scalar, as for a sum or a mean, there is no
second pass. Otherwise JAX removes the unused derivative before it compiles the program.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from atrisk.numerics.loops import concatenate_row_blocks
from atrisk.numerics.primitives import (
    compute_sparse_jvp,
    has_closure_tracer,
    register_implementation,
)

type RowFunction = Callable[[Any, Any], Array]


def is_compiling_gradient(parameters: Any) -> bool:
    """Return whether JAX is tracing a reverse-mode derivative in `parameters`, to compile it."""
    # The class is private to JAX. If it is renamed, gradients take a second pass.
    type_names = {type(leaf).__name__ for leaf in jax.tree.leaves(parameters)}
    return "LinearizeTracer" in type_names and isinstance(lax.iota(int, 1), jax.core.Tracer)


def apply_with_summed_gradient(
    function: RowFunction, parameters: Any, rows: Any, max_block_size: int
) -> Array:
    """Return `function(parameters, rows)`, with a one-pass gradient of its sum in `parameters`.

    `function` returns one number for each row, independent of the other rows, and is differentiated
    on blocks of up to `max_block_size` rows. `rows` is a pytree with rows on the first axis. Call
    this only if `is_compiling_gradient(parameters)`, or the unused derivative would be evaluated.
    """
    row_count = len(jax.tree.leaves(rows)[0])
    block_count = math.ceil(row_count / max_block_size)
    block_size = math.ceil(row_count / block_count)
    start_rows = block_size * np.arange(block_count)

    def slice_block(arrays: Any, start_row: Array | int) -> Any:
        return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start_row, block_size), arrays)

    if has_closure_tracer(function, parameters, slice_block(rows, 0)):
        return function(parameters, rows)

    @jax.jit
    def compute_values_and_gradient(parameters: Any, rows: Any, weights: Array) -> Any:
        def add_block(gradient: Any, start_row: Array) -> tuple[Any, Array]:
            row_block = slice_block(rows, start_row)
            values, pullback = jax.vjp(lambda x: function(x, row_block), parameters)
            # The last block overlaps the previous one, whose rows must not count twice.
            is_new_row = jnp.arange(block_size) >= start_row + block_size - row_count
            (block_gradient,) = pullback(slice_block(weights, start_row) * is_new_row)
            return jax.tree.map(jnp.add, gradient, block_gradient), values

        zeros = jax.tree.map(jnp.zeros_like, parameters)
        gradient, block_values = lax.scan(add_block, zeros, start_rows)
        return concatenate_row_blocks(block_values, row_count), gradient

    def compute_jvp(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
        has_row_tangent = not all(isinstance(x, SymbolicZero) for x in jax.tree.leaves(tangents[1]))
        tangents = jax.tree.map(_instantiate_zeros, tangents)
        if has_row_tangent:
            return jax.jvp(function, primals, tangents)
        values, summed_gradient = compute_values_and_gradient(*primals, jnp.ones(row_count))
        leaves, structure = jax.tree.flatten((*primals, summed_gradient, tangents[0]))
        return values, _row_tangent_primitive.bind(
            *leaves, structure=structure, function=function, compute_vjp=compute_values_and_gradient
        )

    wrapped_function = jax.custom_jvp(lambda parameters, rows: function(parameters, rows))
    wrapped_function.defjvp(compute_jvp, symbolic_zeros=True)
    return wrapped_function(parameters, rows)


def _instantiate_zeros(tangent: Any) -> Any:
    return np.zeros(tangent.shape, tangent.dtype) if isinstance(tangent, SymbolicZero) else tangent


def _is_broadcast_scalar(array: Any) -> bool:
    """Return whether the program being traced computes `array` by broadcasting a scalar."""
    equation = getattr(array, "parent", None)  # private to JAX; without it the result is False
    if equation is None or equation.primitive.name not in ("broadcast_in_dim", "reshape"):
        return False
    operand = equation.in_tracers[0]
    return not operand.shape or _is_broadcast_scalar(operand)


# The tangents of `function(parameters, rows)`. The operands are the leaves of (parameters, rows,
# summed gradient, parameter tangents), and `structure` is the structure of that tuple.
_row_tangent_primitive = Primitive("atrisk_row_tangent")


def _compute_row_tangents(*leaves: Array, structure: Any, function: RowFunction, **_: Any) -> Array:
    parameters, rows, _, tangents = structure.unflatten(leaves)
    return jax.jvp(lambda x: function(x, rows), (parameters,), (tangents,))[1]


def _infer_output_type(*leaves: Any, structure: Any, **_: Any) -> Any:
    first_row_array = jax.tree.leaves(structure.unflatten(leaves)[1])[0]
    return jax.core.ShapedArray(first_row_array.shape[:1], np.float64)


def _transpose_row_tangents(
    cotangent: Any, *leaves: Any, structure: Any, compute_vjp: Callable[..., Any], **_: Any
) -> list[Array | None]:
    """Return the cotangents of the operands `leaves`, from the rows' `cotangent`."""
    parameters, rows, summed_gradient, _ = structure.unflatten(leaves)
    cotangent = ad.instantiate_zeros(cotangent)
    if _is_broadcast_scalar(cotangent):
        gradient_leaves = [cotangent[0] * x for x in jax.tree.leaves(summed_gradient)]
    else:
        gradient_leaves = jax.tree.leaves(compute_vjp(parameters, rows, cotangent)[1])
    cotangents = [None] * (len(leaves) - len(gradient_leaves)) + gradient_leaves
    return [
        leaf_cotangent if ad.is_undefined_primal(leaf) else None
        for leaf, leaf_cotangent in zip(leaves, cotangents, strict=True)
    ]


def _differentiate_row_tangents(
    leaves: Sequence[Array], tangents: Sequence[Any], **parameters: Any
) -> Any:
    return compute_sparse_jvp(partial(_compute_row_tangents, **parameters), leaves, tangents)


def _batch_row_tangents(
    leaves: Sequence[Array], batch_axes: Sequence[int | None], **parameters: Any
) -> tuple[Array, int]:
    return jax.vmap(partial(_compute_row_tangents, **parameters), tuple(batch_axes))(*leaves), 0


register_implementation(_row_tangent_primitive, _compute_row_tangents)
_row_tangent_primitive.def_abstract_eval(_infer_output_type)
ad.primitive_jvps[_row_tangent_primitive] = _differentiate_row_tangents
ad.primitive_transposes[_row_tangent_primitive] = _transpose_row_tangents
batching.primitive_batchers[_row_tangent_primitive] = _batch_row_tangents
