"""Forward-mode derivative rules for expensive elementwise functions of few inputs.

By default JAX stores every iteration of a loop for the gradient, and then reruns the loop for each
direction of a Hessian. These decorators compute the partial derivatives once for each input, to
any order, and apply the chain rule to them.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def differentiate_elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an elementwise `function(*inputs)` so that its derivatives use forward mode."""
    wrapped_function = differentiate_elementwise_with_data(lambda inputs, _: function(*inputs))
    return lambda *inputs: wrapped_function(inputs, ())


def differentiate_elementwise_with_data(
    function: Callable[[Any, Any], Any],
) -> Callable[[Any, Any], Any]:
    """Wrap an elementwise `function(inputs, data)` so that its derivatives use forward mode.

    `inputs` is a sequence of arrays. `data` is a pytree that is not differentiated.
    """
    function = jax.jit(function)  # traced once, however many times a likelihood calls it

    def compute_value_and_partials(inputs: tuple[Array, ...], data: Any) -> tuple[Any, Any]:
        def compute_directional_derivative(*tangents: Array) -> tuple[Any, Any]:
            return jax.jvp(lambda *x: function(x, data), tuple(inputs), tangents)

        identity_matrix = jnp.eye(len(inputs))
        basis_tangents = [
            jnp.multiply.outer(identity_matrix[index], jnp.ones_like(x))
            for index, x in enumerate(inputs)
        ]
        return jax.vmap(compute_directional_derivative, out_axes=(None, 0))(*basis_tangents)

    get_value_and_partials_function = functools.cache(
        lambda: differentiate_elementwise_with_data(compute_value_and_partials)
    )

    def compute_jvp(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
        def apply_chain_rule(partials: Array) -> Any:
            return sum(partials[index] * tangent for index, tangent in enumerate(tangents[0]))

        value, partials = get_value_and_partials_function()(*primals)
        return value, jax.tree.map(apply_chain_rule, partials)

    wrapped_function = jax.custom_jvp(lambda inputs, data: function(inputs, data))
    wrapped_function.defjvp(compute_jvp)
    return wrapped_function
