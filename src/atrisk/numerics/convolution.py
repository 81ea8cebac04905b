"""Polynomial multiplication in float64 along the first axis, with a fast transpose rule.

The transpose of a sum of shifted slices is a cross-correlation, which JAX's default rule computes
three times slower. A primitive can define the faster rule and, unlike `jax.custom_vjp`, still
supports forward mode.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from atrisk.numerics.primitives import register_implementation

_MAX_UNROLL_FACTOR = 8
_correlate_primitive = Primitive("atrisk_correlate")


def multiply_polynomials(longer: Array, shorter: Array, length: int) -> Array:
    """Return the first `length` coefficients of the product of two polynomials.

    `longer` and `shorter` hold their coefficients along the first axis. The other axes must have
    equal shapes.
    """
    kernel = jnp.flip(shorter, 0)
    return _correlate_primitive.bind(longer, kernel, offset=len(shorter) - 1, length=length)


def pad_leading_axis(array: Array, before: int, after: int, fill_value: float = 0.0) -> Array:
    """Pad the first axis of `array` with `fill_value`, `before` and `after` times at its ends.

    A negative count truncates.
    """
    return lax.pad(array, fill_value, [(before, after, 0)] + [(0, 0, 0)] * (array.ndim - 1))


def _compute_correlation(signal: Array, kernel: Array, *, offset: int, length: int) -> Array:
    """Return the sum over j of signal[k + j - offset] * kernel[j], for each k below `length`."""
    signal = pad_leading_axis(signal, offset, length + len(kernel) - 1 - len(signal) - offset)

    def add_term(index: Array, partial_sum: Array) -> Array:
        shifted_signal = lax.dynamic_slice_in_dim(
            signal, index, length, allow_negative_indices=False
        )
        kernel_coefficient = lax.dynamic_index_in_dim(kernel, index, allow_negative_indices=False)
        return partial_sum + shifted_signal * kernel_coefficient

    # XLA fuses the unrolled terms into one vectorised loop. With at least two iterations it cannot
    # also fuse the computation of `signal`, which it would then repeat for each term.
    iteration_count = max(math.ceil(len(kernel) / _MAX_UNROLL_FACTOR), 2)
    unroll_factor = math.ceil(len(kernel) / iteration_count)
    kernel = pad_leading_axis(kernel, 0, iteration_count * unroll_factor - len(kernel))
    signal = pad_leading_axis(signal, 0, length + len(kernel) - 1 - len(signal))
    zeros = jnp.zeros((length, *signal.shape[1:]))
    return lax.fori_loop(0, len(kernel), add_term, zeros, unroll=unroll_factor)


def _transpose_correlation(
    cotangent: Any, signal: Any, kernel: Any, *, offset: int, length: int
) -> tuple[Any, Any]:
    """Transpose the cross-correlation of `signal` with `kernel`, for reverse-mode derivatives.

    Return the cotangents of (`signal`, `kernel`) from the output's `cotangent`, with None for the
    constant operand. `offset` and `length` are as in `_compute_correlation`.
    """
    if isinstance(cotangent, ad.Zero):
        return None, None
    if ad.is_undefined_primal(signal):
        signal_cotangent = _correlate_primitive.bind(
            cotangent,
            jnp.flip(kernel, 0),
            offset=len(kernel) - 1 - offset,
            length=signal.aval.shape[0],
        )
        return signal_cotangent, None
    kernel_length = kernel.aval.shape[0]
    return None, _correlate_primitive.bind(signal, cotangent, offset=offset, length=kernel_length)


def _apply_correlation_batching_rule(
    operands: tuple[Array, ...], batch_axes: tuple[int | None, ...], **params: int
) -> Any:
    """Cross-correlate the (signal, kernel) `operands`, which `vmap` batches along `batch_axes`.

    `params` holds the offset and the output length. Return the result and its batch axis.
    """
    operands_with_axes = list(zip(operands, batch_axes, strict=True))
    batch_size = next(x.shape[axis] for x, axis in operands_with_axes if axis is not None)
    batch_first_operands = [
        jnp.broadcast_to(x, (batch_size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in operands_with_axes
    ]
    # XLA vectorises over the last axis, so that should be the longest.
    output_axis = (
        batch_first_operands[0].ndim - 1 if batch_size > batch_first_operands[0].shape[-1] else 1
    )
    aligned_operands = [jnp.moveaxis(x, 0, output_axis) for x in batch_first_operands]
    return _correlate_primitive.bind(*aligned_operands, **params), output_axis


_correlate_primitive.def_abstract_eval(
    lambda signal, kernel, offset, length: signal.update(shape=(length, *signal.shape[1:]))
)
register_implementation(_correlate_primitive, _compute_correlation)
ad.defjvp(
    _correlate_primitive,
    lambda tangent, signal, kernel, **params: _correlate_primitive.bind(tangent, kernel, **params),
    lambda tangent, signal, kernel, **params: _correlate_primitive.bind(signal, tangent, **params),
)
ad.primitive_transposes[_correlate_primitive] = _transpose_correlation
batching.primitive_batchers[_correlate_primitive] = _apply_correlation_batching_rule
