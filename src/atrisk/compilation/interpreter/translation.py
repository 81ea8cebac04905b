"""Translation of a jaxpr to a NumPy `Program`.

A third of a differentiated jaxpr is broadcasts. They are not evaluated: a `Value` keeps a smaller
shape that NumPy broadcasts to its variable's, and is expanded only where an operation needs that.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive

from atrisk.compilation.interpreter.builder import ProgramBuilder, Value
from atrisk.compilation.interpreter.control_flow import CONTROL_FLOW_BUILDERS
from atrisk.compilation.interpreter.elementwise import CHEAP_FUNCTIONS, find_elementwise_function
from atrisk.compilation.interpreter.indexing import INDEXING_BUILDERS
from atrisk.compilation.interpreter.program import CompilationRequired, NumpyFunction, Program
from atrisk.compilation.interpreter.structural import STRUCTURAL_BUILDERS, get_dtype, get_shape

_CHEAP_SECONDS_PER_ELEMENT = 7e-10
_EXPENSIVE_SECONDS_PER_ELEMENT = 3e-9
_ARRAY_BUILDERS = STRUCTURAL_BUILDERS | INDEXING_BUILDERS
_VIEW_PRIMITIVES = {"dynamic_slice", "reshape", "rev", "slice", "split", "squeeze", "transpose"}
_IDENTITY_PRIMITIVES = {
    "copy",
    "device_put",
    "name",
    "optimization_barrier",
    "stage",
    "stop_gradient",
}
# The parameter that holds the body of each primitive that only calls a jaxpr.
_BODY_PARAMETERS = {
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "eval_jaxpr": "call_jaxpr",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}
_NEUTRAL_OPERANDS = {"add": 0, "add_any": 0, "mul": 1}

_definitions: dict[Primitive, Callable[..., Any]] = {}


def register_definition(primitive: Primitive, function: Callable[..., Any]) -> None:
    """Evaluate `primitive` by tracing `function`, which takes its operands and parameters."""
    _definitions[primitive] = function


def translate_jaxpr(jaxpr: Jaxpr) -> Program:
    """Return the NumPy program that evaluates `jaxpr`. Call it inside `use_budget`."""
    builder = ProgramBuilder([get_shape(variable) for variable in jaxpr.invars])
    outputs = _inline_jaxpr(builder, jaxpr, builder.arguments)
    return builder.build(_expand_values(builder, outputs, jaxpr.outvars))


def _inline_jaxpr(builder: ProgramBuilder, jaxpr: Jaxpr, arguments: Sequence[Value]) -> list[Value]:
    """Add the equations of `jaxpr` on `arguments` to `builder`, and return its outputs."""
    values_by_variable = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, constant in zip(jaxpr.constvars, jaxpr.consts, strict=True):
        values_by_variable[variable] = builder.add_constant(
            np.asarray(constant, _get_numpy_dtype(variable))
        )

    def get_value(atom: Any) -> Value:
        if isinstance(atom, Literal):
            return builder.add_constant(np.asarray(atom.val, _get_numpy_dtype(atom)))
        return values_by_variable[atom]

    for equation in jaxpr.eqns:
        outputs = _translate_equation(builder, equation, list(map(get_value, equation.invars)))
        values_by_variable.update(zip(equation.outvars, outputs, strict=True))
    return list(map(get_value, jaxpr.outvars))


def _get_numpy_dtype(variable: Any) -> np.dtype:
    """Return the dtype of `variable`, or raise `CompilationRequired` if it is a PRNG key's."""
    dtype = get_dtype(variable)
    if not isinstance(dtype, np.dtype):
        raise CompilationRequired
    return dtype


def _translate_equation(
    builder: ProgramBuilder, equation: JaxprEqn, operands: list[Value]
) -> list[Value]:
    """Add `equation` on `operands` to `builder`, and return its outputs."""
    name = equation.primitive.name
    if name == "broadcast_in_dim":
        return [_align_axes(builder, equation, operands[0])]
    if name in _IDENTITY_PRIMITIVES:
        return operands
    if name in _BODY_PARAMETERS:
        return _inline_jaxpr(builder, equation.params[_BODY_PARAMETERS[name]], operands)
    parameters = tuple(equation.params.items())
    if equation.primitive in _definitions:
        operand_types = tuple(operand.aval for operand in equation.invars)
        definition = _trace_definition(equation.primitive, operand_types, parameters)
        return _inline_jaxpr(builder, definition, operands)
    if function := find_elementwise_function(equation):
        if (unchanged_operand := _find_unchanged_operand(builder, equation, operands)) is not None:
            return [unchanged_operand]
        shapes = {operand.shape for operand in operands}
        is_cheap = name in CHEAP_FUNCTIONS
        return builder.add_call(
            function,
            operands,
            [shapes.pop() if len(shapes) == 1 else _broadcast_shapes(*shapes)],
            key=(name, parameters),
            seconds_per_element=(
                _CHEAP_SECONDS_PER_ELEMENT if is_cheap else _EXPENSIVE_SECONDS_PER_ELEMENT
            ),
        )

    is_control_flow = name in CONTROL_FLOW_BUILDERS
    if is_control_flow:
        function = CONTROL_FLOW_BUILDERS[name](equation, translate_jaxpr)
    elif name in _ARRAY_BUILDERS:
        function = _ARRAY_BUILDERS[name](equation)
    output_types = tuple((get_shape(x), _get_numpy_dtype(x)) for x in equation.outvars)
    return builder.add_call(
        function or partial(_evaluate_with_jax, equation),
        _expand_values(builder, operands, equation.invars),
        [shape for shape, _ in output_types],
        key=None if is_control_flow else (name, parameters, output_types),
        seconds_per_element=0 if name in _VIEW_PRIMITIVES else _EXPENSIVE_SECONDS_PER_ELEMENT,
        returns_sequence=equation.primitive.multiple_results,
    )


_broadcast_shapes = lru_cache(1024)(np.broadcast_shapes)


@lru_cache(1024)
def _trace_definition(
    primitive: Primitive, operand_types: tuple[Any, ...], parameters: tuple[tuple[str, Any], ...]
) -> Jaxpr:
    """Return the jaxpr of the registered definition of `primitive`, for `operand_types`."""
    return jax.make_jaxpr(partial(_definitions[primitive], **dict(parameters)))(*operand_types)


def _evaluate_with_jax(equation: JaxprEqn, *operands: np.ndarray) -> Any:
    """Evaluate an `equation` that has no NumPy function, by compiling that one operation."""
    primitive = equation.primitive
    primitive_outputs = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return (
        list(map(np.asarray, primitive_outputs))
        if primitive.multiple_results
        else np.asarray(primitive_outputs)
    )


def _find_unchanged_operand(
    builder: ProgramBuilder, equation: JaxprEqn, operands: list[Value]
) -> Value | None:
    """Return the one of `operands` that the elementwise `equation` equals, as in x * 1, or None."""
    name = equation.primitive.name
    if name == "convert_element_type":
        is_same_dtype = get_dtype(equation.invars[0]) == get_dtype(equation.outvars[0])
        return operands[0] if is_same_dtype else None
    if name == "select_n":
        selector = builder.get_constant(operands[0])
        if selector is not None and selector.size == 1:
            return operands[1 + int(selector.item())]
    elif name in _NEUTRAL_OPERANDS:
        for candidate, other in (operands, operands[::-1]):
            constant = builder.get_constant(candidate)
            if constant is not None and constant.size == 1 and constant == _NEUTRAL_OPERANDS[name]:
                return other
    return None


def _align_axes(builder: ProgramBuilder, equation: JaxprEqn, operand: Value) -> Value:
    """Return `operand` in a shape that NumPy broadcasts as `broadcast_in_dim` `equation` does."""
    shape = [1] * len(equation.params["shape"])
    target_axes = equation.params["broadcast_dimensions"]
    if list(target_axes) != sorted(target_axes):
        raise CompilationRequired
    for axis, size in zip(reversed(target_axes), reversed(operand.shape), strict=False):
        shape[axis] = size
    leading_ones = (1,) * (len(shape) - len(operand.shape))
    if (*leading_ones, *operand.shape) == tuple(shape):
        return operand
    return _add_view(builder, operand, tuple(shape))


def _expand_values(
    builder: ProgramBuilder, values: Sequence[Value], variables: Sequence[Any]
) -> list[Value]:
    """Return `values`, each broadcast to the full shape of its entry in `variables`."""
    return [
        value if value.shape == shape else _add_view(builder, value, shape)
        for value, shape in zip(values, map(get_shape, variables), strict=True)
    ]


def _add_view(builder: ProgramBuilder, value: Value, shape: tuple[int, ...]) -> Value:
    """Return `value` with `shape`: reshaped if it has as many elements, and otherwise broadcast."""
    function: NumpyFunction = partial(np.broadcast_to, shape=shape)
    if math.prod(shape) == math.prod(value.shape):
        function = operator.methodcaller("reshape", shape)
    return builder.add_call(function, [value], [shape], key=shape, seconds_per_element=0)[0]
