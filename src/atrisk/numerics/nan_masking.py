"""Mark invalid results with NaN, because compiled code cannot raise exceptions."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap


def mask_invalid(is_valid: Array | bool, values: Array) -> Array:
    """Return `values` where `is_valid`, and NaN with NaN derivatives elsewhere."""
    # Selecting NaN with `jnp.where` would give invalid elements a zero derivative.
    return values * jnp.where(is_valid, 1.0, jnp.nan)


@jax.custom_jvp
def mask_invalid_derivatives(is_valid: Array, values: Array) -> Array:
    """Return `values` unchanged, with NaN derivatives where `is_valid` is false."""
    return values


mask_invalid_derivatives.defjvps(
    None, lambda tangent, _, is_valid, values: mask_invalid(is_valid, tangent)
)


@custom_vmap
def is_any_in_batch(flags: Array) -> Array:
    """Return whether any element of the boolean array `flags` is true, across `vmap` axes too.

    The result is unbatched, so a `lax.cond` on it still skips a branch that no row needs.
    """
    return flags.any()


is_any_in_batch.def_vmap(lambda axis_size, is_batched, flags: (is_any_in_batch(flags), False))
