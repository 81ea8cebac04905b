"""The scope in which atrisk calls JAX: float64, the compilation cache and a fork check.

The scope is thread-local and leaves the caller's settings as they were. Every JAX operation must
run inside it, so use `jit` from this module, and `jax_scope` on a function that calls JAX eagerly.
Outside the scope, convert a JAX array to NumPy before any arithmetic, which may be in float32.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Hashable
from typing import Any, cast

import jax
import numpy as np
from jax.extend.core import Jaxpr, get_opaque_trace_state
from jax.extend.core.primitives import jit_p

from atrisk.compilation.cache import use_compilation_cache
from atrisk.compilation.execution import evaluate_if_cheap
from atrisk.compilation.interruption import install_interruptible_compiler, wait_until_ready
from atrisk.compilation.startup import raise_if_forked
from atrisk.errors import ModelError

_KERNEL_PREFIX = "atrisk_kernel_"
_MAX_TRACE_COUNT = 256  # for each kernel

_thread_state = threading.local()
with jax.core.eval_context():
    _EAGER_TRACE_STATE = get_opaque_trace_state()


def _is_eager() -> bool:
    """Return whether JAX is evaluating operations, and not tracing or transforming them."""
    return get_opaque_trace_state() == _EAGER_TRACE_STATE


def is_in_jax_scope() -> bool:
    """Return whether this thread is inside a function decorated with `jax_scope`."""
    return getattr(_thread_state, "is_active", False)


def _call_in_scope(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    """Call `function(*arguments, **options)` in float64 and with the compilation cache.

    Raise `ModelError` if JAX is tracing the call in float32.
    """
    if not jax.enable_x64.value:
        if not _is_eager():
            raise ModelError(
                "atrisk computes in float64, but was called under jax.jit, jax.grad or jax.vmap "
                "with jax_enable_x64 off, which traces in float32. Create the arrays and call the "
                "transformed function inside `with jax.enable_x64(True):`."
            )
    elif is_in_jax_scope():
        return function(*arguments, **options)
    raise_if_forked()
    was_in_jax_scope = is_in_jax_scope()
    _thread_state.is_active = True
    try:
        with jax.enable_x64(True), use_compilation_cache():
            return function(*arguments, **options)
    finally:
        _thread_state.is_active = was_in_jax_scope


def jax_scope[F: Callable[..., Any]](function: F) -> F:
    """Run `function` in float64 and with the compilation cache, whatever the caller has set."""

    # cloudpickle copies this closure with a user's class, so it refers to no thread-local state.
    @functools.wraps(function)
    def call_in_jax_scope(*arguments: Any, **options: Any) -> Any:
        return _call_in_scope(function, arguments, options)

    return cast(F, call_in_jax_scope)


def jit(
    function: Callable[..., Any],
    *,
    static_argnums: int | tuple[int, ...] = (),
    static_argnames: str | tuple[str, ...] = (),
    returns_numpy: bool = False,
) -> Callable[..., Any]:
    """Return `function` as a kernel: traced once as by `jax.jit`, and compiled only if that pays.

    Until then NumPy evaluates it, also under a caller's eager `jax.grad`, `jax.hessian` or
    `jax.vmap`. Under a caller's `jax.jit` it is part of the caller's program. It runs inside
    `jax_scope`. `static_argnums` or `static_argnames` are as for `jax.jit`. With `returns_numpy`,
    a call outside any transformation returns NumPy arrays. That is faster, but Ctrl-C cannot
    interrupt it, so it suits a kernel of bounded cost.
    """

    @functools.wraps(function)
    def call_function(*arguments: Any, **options: Any) -> Any:
        return function(*arguments, **options)

    call_function.__name__ = _KERNEL_PREFIX + getattr(function, "__name__", "")
    parameter_names = list(inspect.signature(function).parameters)
    static_names = {
        *np.atleast_1d(static_argnames).tolist(),
        *(parameter_names[index] for index in np.atleast_1d(static_argnums)),
    }
    static_indices = [index for index, name in enumerate(parameter_names) if name in static_names]
    jitted_function = jax.jit(call_function, static_argnums=static_indices)
    traces: dict[Hashable, tuple[Jaxpr, Any]] = {}

    @functools.wraps(function)
    def call_kernel(*arguments: Any, **options: Any) -> Any:
        if not _is_eager():
            return jitted_function(*arguments, **options)
        static_values = [x for index, x in enumerate(arguments) if index in static_indices]
        static_values += [item for item in options.items() if item[0] in static_names]
        leaves, structure = jax.tree.flatten(
            (
                [x for index, x in enumerate(arguments) if index not in static_indices],
                {name: x for name, x in options.items() if name not in static_names},
            )
        )
        key = (structure, *static_values, *map(type, static_values), *map(jax.typeof, leaves))
        if (trace := traces.get(key)) is None:
            if len(traces) >= _MAX_TRACE_COUNT:
                traces.clear()
            traced = jitted_function.trace(*arguments, **options)
            trace = traces[key] = traced.jaxpr, traced.out_tree
        jaxpr, output_structure = trace
        if (outputs := evaluate_if_cheap(jaxpr, leaves)) is None:
            result = jitted_function(*arguments, **options)
            return jax.tree.map(np.asarray, result) if returns_numpy else wait_until_ready(result)
        return output_structure.unflatten(outputs if returns_numpy else jax.device_put(outputs))

    return jax_scope(call_kernel)


def trace_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` as a subprogram of a kernel, which its calls and derivatives share."""
    return jax.jit(function)


def _evaluate_jit_primitive(*arguments: Any, **parameters: Any) -> Any:
    """Evaluate JAX's `jit` primitive, choosing NumPy or XLA if its program derives from a kernel.

    A derivative or a batched version of a kernel keeps the kernel's name, and its backward pass
    runs after the kernel has returned, so only the primitive can intercept it.
    """
    if not parameters["name"].startswith(_KERNEL_PREFIX):
        return _evaluate_with_xla(*arguments, **parameters)
    if (outputs := evaluate_if_cheap(parameters["jaxpr"], arguments)) is not None:
        return jax.device_put(outputs)
    with use_compilation_cache():
        return wait_until_ready(_evaluate_with_xla(*arguments, **parameters))


_evaluate_with_xla = jit_p.impl
jit_p.def_impl(_evaluate_jit_primitive)
install_interruptible_compiler()


def apply_jax_scope_to_methods[T: type](cls: T) -> T:
    """Make the public methods and properties that `cls` defines run inside `jax_scope`.

    They then use float64 and the compilation cache. Return `cls`.
    """
    field_names = getattr(cls, "__dataclass_fields__", ())
    for name, member in list(vars(cls).items()):
        if name.startswith("_") or name in field_names:
            continue
        if inspect.isfunction(member):
            setattr(cls, name, jax_scope(member))
        elif isinstance(member, property) and member.fget is not None:
            setattr(cls, name, member.getter(jax_scope(member.fget)))
    return cls
