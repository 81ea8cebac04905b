"""Define elementwise JAX primitives with custom derivative rules.

`jax.custom_jvp` is not sufficient: when JAX differentiates a `scan`, it inlines such a function and
drops the rule, so a second derivative silently differentiates the function's body instead.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla
from jax.typing import ArrayLike

from atrisk.compilation.interpreter.translation import register_definition


def register_implementation(primitive: Primitive, function: Callable[..., Any]) -> None:
    """Make XLA and NumPy evaluate `primitive` as `function` of its operands and parameters."""
    primitive.def_impl(partial(xla.apply_primitive, primitive))
    mlir.register_lowering(primitive, mlir.lower_fun(function, primitive.multiple_results))
    register_definition(primitive, function)


def fix_other_arguments(
    function: Callable[..., Any], arguments: Sequence[Any], indices: Sequence[int]
) -> Callable[..., Any]:
    """Return `function` as a function of the arguments at `indices`, with the other `arguments`."""

    def call_with_replacements(*free_arguments: Any) -> Any:
        replacements = dict(zip(indices, free_arguments, strict=True))
        return function(*(replacements.get(index, x) for index, x in enumerate(arguments)))

    return call_with_replacements


def compute_sparse_jvp(
    function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Any, Any]:
    """Return `jax.jvp(function, primals, tangents)`, skipping the tangents that are `ad.Zero`."""
    indices = [index for index, x in enumerate(tangents) if not isinstance(x, ad.Zero)]
    return jax.jvp(
        fix_other_arguments(function, primals, indices),
        [primals[index] for index in indices],
        [tangents[index] for index in indices],
    )


def has_closure_tracer(function: Callable[..., Any], *arguments: Any) -> bool:
    """Return whether `function(*arguments)` reads a tracer that is not one of `arguments`."""
    closure_values = jax.make_jaxpr(function)(*arguments).consts
    return any(isinstance(value, jax.core.Tracer) for value in closure_values)


def define_primitive(
    name: str,
    function: Callable[[Array], Array],
    jvp_rule: Callable[[Array, Array, Array], Array],
    cpu_function: Callable[[Array], Array] | None = None,
) -> Callable[[ArrayLike], Array]:
    """Register the elementwise `function` as a JAX primitive, and return a function that calls it.

    `jvp_rule(tangent, value, x)` returns the tangent of `value = function(x)`. `cpu_function`, if
    given, replaces `function` in code that XLA compiles for a CPU.
    """
    primitive = Primitive(f"atrisk_{name}")

    def compute_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value = primitive.bind(*primals)
        return value, jvp_rule(tangents[0], value, primals[0])

    primitive.def_abstract_eval(lambda x: x)
    register_implementation(primitive, function)
    if cpu_function:
        cpu_lowering = mlir.lower_fun(cpu_function, multiple_results=False)
        mlir.register_lowering(primitive, cpu_lowering, "cpu")
    ad.primitive_jvps[primitive] = compute_jvp
    batching.defvectorized(primitive)
    return lambda x: primitive.bind(jnp.asarray(x, complex if jnp.iscomplexobj(x) else float))
