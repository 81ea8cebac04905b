"""Accurate reverse-mode derivatives for differences of nearly equal quantities."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

# `jax.jacfwd` is used until the inputs outnumber the outputs by more than this.
_MAX_FORWARD_MODE_EXCESS_INPUTS = 64


def evaluate_with_jacobian(function: Callable[[Any], Any], parameters: Any) -> Any:
    """Return `function(parameters)`, differentiated through its explicit Jacobian.

    Reverse mode sends the cotangent g of `a - b` to `a` as g and to `b` as -g. If both depend on
    one parameter and g is huge, the two cancel only after they have rounded away the other terms
    of that parameter's gradient. In the Jacobian they cancel first, to an exact zero.
    """
    closed_jaxpr, output_shapes = jax.make_jaxpr(function, return_shape=True)(parameters)
    # Tracers in the closure of `function` are inputs too. None marks their positions.
    closure_tracers = [x for x in closed_jaxpr.consts if _is_float_tracer(x)]
    constants = [None if _is_float_tracer(x) else x for x in closed_jaxpr.consts]
    inputs, unflatten_inputs = ravel_pytree((closure_tracers, jax.tree.leaves(parameters)))
    outputs, unflatten_outputs = ravel_pytree(jax.tree.map(jnp.zeros_like, output_shapes))
    if not inputs.size:
        return function(parameters)

    def evaluate_on_flat_inputs(inputs: Array, constants: list[Any]) -> Array:
        closure_values, leaves = unflatten_inputs(inputs)
        closure_iterator = iter(closure_values)
        all_constants = [next(closure_iterator) if x is None else x for x in constants]
        return ravel_pytree(jax.core.eval_jaxpr(closed_jaxpr.jaxpr, all_constants, *leaves))[0]

    def compute_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        use_reverse_mode = inputs.size > outputs.size + _MAX_FORWARD_MODE_EXCESS_INPUTS
        jacobian = (jax.jacrev if use_reverse_mode else jax.jacfwd)(evaluate_on_flat_inputs)(
            *primals
        )
        return evaluate_with_custom_jvp(*primals), jacobian @ tangents[0]

    evaluate_with_custom_jvp = jax.custom_jvp(evaluate_on_flat_inputs)
    evaluate_with_custom_jvp.defjvp(compute_jvp)
    return unflatten_outputs(evaluate_with_custom_jvp(inputs, constants))


def _is_float_tracer(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer) and jnp.issubdtype(value.dtype, jnp.floating)
