"""Segment sums along the last axis, and their transpose, a gather.

XLA scatters six times faster when the other axes are merged into one. Only a primitive can also
merge the axes that `vmap` adds.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from atrisk.numerics.primitives import register_implementation

_sum_primitive = Primitive("atrisk_segment_sum")
_gather_primitive = Primitive("atrisk_segment_gather")


def segment_sum(values: Array, segment_ids: Array, segment_count: int) -> Array:
    """Sum `values` by `segment_ids` along the last axis, giving shape (..., segment_count)."""
    return _sum_primitive.bind(values, segment_ids, length=segment_count)


def gather_segments(segment_values: Array, segment_ids: Array) -> Array:
    """Return `segment_values[..., segment_ids]`, the value of each element's segment."""
    return _gather_primitive.bind(segment_values, segment_ids, length=len(segment_ids))


def _compute_segment_sum(values: Array, segment_ids: Array, *, length: int) -> Array:
    value_matrix = values.reshape(-1, len(segment_ids)).T
    zeros = jnp.zeros((length, value_matrix.shape[1]), values.dtype)
    sums = zeros.at[segment_ids].add(value_matrix, mode="promise_in_bounds")
    return sums.T.reshape(*values.shape[:-1], length)


def _compute_segment_gather(values: Array, segment_ids: Array, *, length: int) -> Array:
    return values.at[..., segment_ids].get(mode="promise_in_bounds")


def _register_linear_rules(
    primitive: Primitive, function: Callable[..., Array], transpose_primitive: Primitive
) -> None:
    """Register the evaluation, differentiation and batching rules of the JAX `primitive`.

    `function` is its linear implementation, and `transpose_primitive` is its transpose.
    """

    def apply_batching_rule(operands: Any, batch_axes: Any, *, length: int) -> tuple[Array, int]:
        values, segment_ids = operands
        return primitive.bind(jnp.moveaxis(values, batch_axes[0], 0), segment_ids, length=length), 0

    def compute_tangent(tangent: Array, values: Array, segment_ids: Array, *, length: int) -> Array:
        return primitive.bind(tangent, segment_ids, length=length)

    def apply_transpose(
        cotangent: Any, values: Any, segment_ids: Array, *, length: int
    ) -> tuple[Any, None]:
        cotangent = ad.instantiate_zeros(cotangent)
        return transpose_primitive.bind(cotangent, segment_ids, length=values.aval.shape[-1]), None

    primitive.def_abstract_eval(lambda x, _, length: x.update(shape=(*x.shape[:-1], length)))
    register_implementation(primitive, function)
    ad.defjvp(primitive, compute_tangent, None)
    ad.primitive_transposes[primitive] = apply_transpose
    batching.primitive_batchers[primitive] = apply_batching_rule


_register_linear_rules(_sum_primitive, _compute_segment_sum, _gather_primitive)
_register_linear_rules(_gather_primitive, _compute_segment_gather, _sum_primitive)
