"""A fallback that is traced and compiled only if a running program needs it.

Both branches of a `lax.cond` are traced and compiled in advance. Here the rare branch is a host
callback, with derivative and batching rules that defer the transformed function in the same way.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from atrisk.compilation.runtime import jit
from atrisk.errors import ModelError
from atrisk.numerics.primitives import (
    fix_other_arguments,
    has_closure_tracer,
    register_implementation,
)

type _FlatFunction = Callable[..., Sequence[Array]]
type _FlaggedFunction = Callable[..., tuple[Any, Array]]


def call_with_fallback(
    function: Callable[[Any], tuple[Array, Array]], fallback: Callable[[Any], Array], inputs: Any
) -> Array:
    """Return the values of `function(inputs)`, or `fallback(inputs)` if it reports a failure.

    `function` returns float64 values and a scalar failure flag. `fallback` returns values of the
    same shape, and its closure may hold no tracer that the closure of `function` does not. If it
    raises `ModelError` when the program runs, the values are NaN.
    """
    structure: Any
    leaves, structure = jax.tree.flatten(inputs)

    def call_function(*leaves: Array) -> tuple[Array, Array]:
        return function(structure.unflatten(leaves))

    # A callback cannot read the tracers in a closure.
    if has_closure_tracer(call_function, *leaves):
        return fallback(inputs)
    values, has_failed = _discard_derivatives_on_failure(call_function)(*leaves)
    (fallback_values,) = _callback_primitive.bind(
        has_failed,
        *leaves,
        function=lambda *leaves: [fallback(structure.unflatten(leaves))],
        output_shapes=(values.shape,),
        tangent_indices=(),
    )
    return jnp.where(has_failed, fallback_values, values)


def _discard_derivatives_on_failure(function: _FlaggedFunction) -> _FlaggedFunction:
    """Wrap `function`, which returns outputs and a failure flag, to be constant where it fails.

    Without this, reverse mode would multiply a zero cotangent by the NaNs of a failed evaluation.
    """

    def compute_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Any, Any]:
        indices = [index for index, x in enumerate(tangents) if not isinstance(x, SymbolicZero)]

        @jax.jit  # traced once, so that every call returns the same pytree structure
        def linearize(*primals: Array) -> tuple[Any, Array]:
            outputs, linear_function, has_failed = jax.linearize(
                fix_other_arguments(function, primals, indices),
                *(primals[index] for index in indices),
                has_aux=True,
            )
            return (outputs, linear_function), has_failed

        # The recursion gives higher derivatives the same protection.
        (outputs, linear_function), has_failed = _discard_derivatives_on_failure(linearize)(
            *primals
        )
        masked_tangents = (jnp.where(has_failed, 0.0, tangents[index]) for index in indices)
        flag_tangent = np.zeros((), jax.dtypes.float0)
        return (outputs, has_failed), (linear_function(*masked_tangents), flag_tangent)

    wrapped_function = jax.custom_jvp(function)
    wrapped_function.defjvp(compute_jvp, symbolic_zeros=True)
    return wrapped_function


# The primitive takes a flag and operands, and gives zeros if the flag is false. Otherwise it gives
# `function(*operands)`. With `tangent_indices`, the last operands are the tangents of the operands
# at those indices, and it gives the Jacobian-vector product of `function`.
_callback_primitive = Primitive("atrisk_callback")
_callback_primitive.multiple_results = True


def _apply_tangents(function: _FlatFunction, tangent_indices: Sequence[int]) -> _FlatFunction:
    """Return the function of all operands that the primitive's two parameters describe."""

    def compute_output_tangents(*operands: Array) -> Sequence[Array]:
        primals, tangents = operands[: -len(tangent_indices)], operands[-len(tangent_indices) :]
        partial_function = fix_other_arguments(function, primals, tangent_indices)
        return jax.jvp(partial_function, tuple(primals[i] for i in tangent_indices), tangents)[1]

    return compute_output_tangents if tangent_indices else function


def _call_on_host(
    is_needed: Array,
    *operands: Array,
    function: _FlatFunction,
    output_shapes: Sequence[tuple[int, ...]],
    tangent_indices: Sequence[int],
) -> list[Array]:
    """Return the outputs of `function` from a host callback, or zeros unless `is_needed`."""
    get_kernel = functools.cache(lambda: jit(_apply_tangents(function, tangent_indices)))
    operand_types = [(operand.shape, operand.dtype) for operand in operands]

    # Arrays are passed as bytes, because JAX may have 64-bit types off in the callback's thread.
    def run_kernel(*operand_bytes: Any) -> list[np.ndarray]:
        arrays = [
            np.asarray(data).ravel().view(dtype).reshape(shape)
            for data, (shape, dtype) in zip(operand_bytes, operand_types, strict=True)
        ]
        try:
            with jax.core.eval_context():
                outputs = [np.array(output, order="C") for output in get_kernel()(*arrays)]
        except ModelError:
            outputs = [np.full(shape, np.nan) for shape in output_shapes]
        return [output[..., None].view(np.uint8) for output in outputs]

    def call_back() -> list[Array]:
        byte_types = [jax.ShapeDtypeStruct((*shape, 8), np.uint8) for shape in output_shapes]
        operand_bytes = [
            x.astype(np.uint8) if x.dtype == bool else lax.bitcast_convert_type(x, np.uint8)
            for x in operands
        ]
        output_bytes = jax.pure_callback(run_kernel, byte_types, *operand_bytes)
        return [lax.bitcast_convert_type(data, np.float64) for data in output_bytes]

    return lax.cond(is_needed, call_back, lambda: [jnp.zeros(shape) for shape in output_shapes])


def _infer_output_types(*_: Any, output_shapes: Sequence[tuple[int, ...]], **__: Any) -> list[Any]:
    return [jax.core.ShapedArray(shape, np.float64) for shape in output_shapes]


def _compute_callback_jvp(
    primals: Sequence[Array], tangents: Sequence[Any], **parameters: Any
) -> tuple[Any, Any]:
    """Return the primitive's outputs at `primals`, and their derivatives along `tangents`."""
    nonzero_tangents = {i: x for i, x in enumerate(tangents[1:]) if not isinstance(x, ad.Zero)}
    output_tangents = _callback_primitive.bind(
        *primals,
        *nonzero_tangents.values(),
        function=_apply_tangents(parameters["function"], parameters["tangent_indices"]),
        output_shapes=parameters["output_shapes"],
        tangent_indices=tuple(nonzero_tangents),
    )
    return _callback_primitive.bind(*primals, **parameters), output_tangents


def _transpose_callback(
    cotangents: Sequence[Any],
    is_needed: Array,
    *operands: Any,
    function: _FlatFunction,
    output_shapes: Sequence[tuple[int, ...]],
    tangent_indices: Sequence[int],
) -> list[Array | None]:
    """Return the operands' cotangents of a Jacobian-vector product, from its `cotangents`."""
    primal_count = len(operands) - len(tangent_indices)

    def compute_input_cotangents(*arguments: Array) -> Sequence[Array]:
        partial_function = fix_other_arguments(function, arguments[:primal_count], tangent_indices)
        _, pullback = jax.vjp(partial_function, *(arguments[i] for i in tangent_indices))
        return list(pullback(list(arguments[primal_count:])))

    input_cotangents = _callback_primitive.bind(
        is_needed,
        *operands[:primal_count],
        *map(ad.instantiate_zeros, cotangents),
        function=compute_input_cotangents,
        output_shapes=tuple(np.shape(operands[index]) for index in tangent_indices),
        tangent_indices=(),
    )
    tangents_and_cotangents = zip(operands[primal_count:], input_cotangents, strict=True)
    primal_cotangents: list[Array | None] = [None] * (1 + primal_count)
    return primal_cotangents + [
        cotangent if ad.is_undefined_primal(tangent) else None
        for tangent, cotangent in tangents_and_cotangents
    ]


def _apply_callback_batching_rule(
    arguments: Sequence[Array],
    batch_axes: Sequence[int | None],
    *,
    function: _FlatFunction,
    output_shapes: Sequence[tuple[int, ...]],
    tangent_indices: Sequence[int],
) -> tuple[Any, list[int]]:
    """Return the primitive's outputs for `arguments` batched along `batch_axes`, and their axes.

    One callback evaluates the whole batch, if any element needs it.
    """
    is_needed, *operands = jax.vmap(lambda *x: x, tuple(batch_axes))(*arguments)
    primal_count = len(operands) - len(tangent_indices)
    # A primal is batched if its tangent is, so that the result is still a Jacobian-vector product.
    primal_axes = [
        0 if axis is not None or index in tangent_indices else None
        for index, axis in enumerate(batch_axes[1 : 1 + primal_count])
    ]
    for index, axis in enumerate(primal_axes):
        if axis is None:
            operands[index] = arguments[1 + index]
    outputs = _callback_primitive.bind(
        is_needed.any(),
        *operands,
        function=jax.vmap(function, tuple(primal_axes), axis_size=len(is_needed)),
        output_shapes=tuple((len(is_needed), *shape) for shape in output_shapes),
        tangent_indices=tangent_indices,
    )
    return outputs, [0] * len(outputs)


register_implementation(_callback_primitive, _call_on_host)
_callback_primitive.def_abstract_eval(_infer_output_types)
ad.primitive_jvps[_callback_primitive] = _compute_callback_jvp
ad.primitive_transposes[_callback_primitive] = _transpose_callback
batching.primitive_batchers[_callback_primitive] = _apply_callback_batching_rule
