"""Taylor expansion of a JAX function, by interpreting its jaxpr in power series arithmetic."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from atrisk.errors import ModelError
from atrisk.numerics import series, special
from atrisk.numerics.float_array import FloatArray

# Series rules by operation name. The last argument, n, is the number of terms.
_UNARY_RULES: dict[str, Callable[[FloatArray, int], FloatArray]] = {
    "abs": lambda x, n: x.where(x.mantissa[:1] < 0, -x, x),
    "cbrt": lambda x, n: series.power(x, 1 / 3, n),
    "exp": series.exp,
    "exp2": lambda x, n: series.exp(x * series.build_constant(math.log(2), x), n),
    "expm1": series.expm1,
    "log": series.log,
    "log1p": series.log1p,
    "logistic": series.logistic,
    "neg": lambda x, n: -x,
    "rsqrt": lambda x, n: series.power(x, -0.5, n),
    "sqrt": lambda x, n: series.power(x, 0.5, n),
    "square": lambda x, n: series.multiply(x, x, n),
    "tanh": series.tanh,
}
_BINARY_RULES: dict[str, Callable[[FloatArray, FloatArray, int], FloatArray]] = {
    "add": lambda x, y, n: series.add(x, y),
    "div": lambda x, y, n: series.multiply(x, series.reciprocal(y, n), n),
    "max": lambda x, y, n: _select_series(_compare_series(x, y) > 0, y, x),
    "min": lambda x, y, n: _select_series(_compare_series(x, y) > 0, x, y),
    "mul": series.multiply,
    "pow": lambda x, y, n: series.exp(series.multiply(y, series.log(x, n), n), n),
    "sub": lambda x, y, n: series.add(x, -y),
}
_RULES_BY_SPECIAL_FUNCTION: dict[Any, Callable[..., FloatArray]] = {
    special.expm1_quotient: series.expm1_quotient,
    special.log1p_quotient: series.log1p_quotient,
    special.power_integral: series.expand_power_integral,
}
_SPECIAL_FUNCTION_RULES = {
    function.__name__: rule for function, rule in _RULES_BY_SPECIAL_FUNCTION.items()
}
_COMPARISON_PRIMITIVES = {"eq", "ge", "gt", "le", "lt", "ne"}
_LAYOUT_PRIMITIVES = {
    "broadcast_in_dim",
    "concatenate",
    "copy",
    "reshape",
    "rev",
    "slice",
    "squeeze",
    "stack",
    "transpose",
}
_INDEXING_PRIMITIVES = {"dynamic_slice", "gather"}
# For each call primitive, the parameter that holds the jaxpr of the called function.
_CALL_JAXPR_PARAMETERS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


def expand[S: FloatArray](
    function: Callable[[Array], Array], argument: S, term_count: int, jitter: float = 0.0
) -> S:
    """Return the first `term_count` coefficients of `function` applied to the series `argument`.

    `function` must preserve the shape of its argument. `jitter` perturbs every operand by about
    that relative amount. At a few ulps, this changes the result noticeably only if the formula
    suffers from cancellation.

    Raises:
        ModelError: If `function` applies an operation that has no series rule to its argument.
    """
    shape = argument.shape[1:]
    closed_jaxpr = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, float))
    interpreter = _SeriesInterpreter(type(argument), term_count, jitter)
    (output,) = interpreter.evaluate_jaxpr(closed_jaxpr, [argument])
    output_series = _broadcast_series(interpreter.to_series(output), shape).resize(term_count)
    if not jitter:
        return output_series
    return argument.concatenate([output_series[:1], interpreter.add_jitter(output_series[1:])])


def _broadcast_series[S: FloatArray](operand: S, shape: tuple[int, ...]) -> S:
    """Broadcast the coefficients of the series `operand` to `shape`."""
    if operand.shape[1:] == shape:
        return operand
    # Append axes, because a parameter that varies between tree nodes has only the leading axis.
    return operand.rearrange(lambda x: lax.broadcast_in_dim(x, (len(x), *shape), range(x.ndim)))


def _compare_series(x: FloatArray, y: FloatArray) -> Array:
    """Return an array whose sign is that of the constant term of the power series `x` - `y`."""
    return (x[0] - y[0]).mantissa


def _select_series(case_indices: Array, *cases: FloatArray) -> FloatArray:
    """Select elementwise among the series `cases` by `case_indices`, like `lax.select_n`."""
    term_count = max(map(len, cases))
    selected_series, *other_cases = (case.resize(term_count) for case in cases)
    for index, case in enumerate(other_cases, 1):
        selected_series = case.select_branch(case_indices == index, case, selected_series)
    return selected_series


def _merge_axes_to_front(operand: FloatArray, axes: Sequence[int]) -> FloatArray:
    """Flatten `axes` of the power series `operand` into one new first axis.

    `axes` does not count the axis of the coefficients, which becomes the second axis.
    """
    source_axes = [axis + 1 for axis in axes]
    transposed = operand.rearrange(lambda x: jnp.moveaxis(x, source_axes, range(len(axes))))
    return transposed.rearrange(lambda x: x.reshape(-1, *x.shape[len(axes) :]))


def _compute_dot_general(
    left: FloatArray, right: FloatArray, dimension_numbers: Any, term_count: int
) -> FloatArray:
    """Apply `lax.dot_general` with `dimension_numbers` to the power series `left` and `right`.

    The result has up to `term_count` coefficients.
    """

    def move_axes_first(operand: FloatArray, axes: Sequence[int]) -> FloatArray:
        source_axes = [axis + 1 for axis in axes]
        return operand.rearrange(lambda x: jnp.moveaxis(x, source_axes, range(1, len(axes) + 1)))

    (left_contracting, right_contracting), (left_batch, right_batch) = dimension_numbers
    left = move_axes_first(left, (*left_contracting, *left_batch))
    right = move_axes_first(right, (*right_contracting, *right_batch))
    common_ndim = 1 + len(left_contracting) + len(left_batch)
    shape = left.shape[1:] + right.shape[common_ndim:]
    right = right.rearrange(lambda x: jnp.expand_dims(x, range(common_ndim, len(left.shape))))
    product = series.multiply(
        _broadcast_series(left, shape), _broadcast_series(right, shape), term_count
    )
    return _merge_axes_to_front(product, range(len(left_contracting))).sum()


def _get_operation_name(equation: Any) -> str:
    """Return the name of the operation in the jaxpr `equation`, by which its series rule is found.

    This is the name of the called function if that has a rule, and otherwise of the primitive.
    """
    function_name = equation.params.get("name")
    return function_name if function_name in _SPECIAL_FUNCTION_RULES else equation.primitive.name


def _bind_primitive(equation: Any, *operands: Any) -> Any:
    """Apply the primitive of `equation` to the ordinary arrays `operands`."""
    return equation.primitive.bind(*operands, **equation.params)


class _SeriesInterpreter[S: FloatArray]:
    """A jaxpr interpreter whose values are ordinary arrays or series of `term_count` terms.

    The series are instances of `series_class`.
    """

    def __init__(self, series_class: type[S], term_count: int, jitter: float) -> None:
        self.series_class = series_class
        self.term_count = term_count
        self.jitter = jitter
        self.rng = np.random.default_rng(0)

    def to_series(self, operand: Any) -> S:
        """Return `operand` if it is a series, and otherwise the constant series of that array."""
        if isinstance(operand, self.series_class):
            return operand
        return self.series_class.from_array(lax.expand_dims(operand, [0]))

    def add_jitter(self, operand: FloatArray) -> Any:
        """Perturb each coefficient of `operand` by a random relative error of about `jitter`."""
        if not self.jitter:
            return operand
        noise = self.rng.normal(0, self.jitter, (len(operand), *[1] * (len(operand.shape) - 1)))
        return operand.perturb(noise)

    def evaluate_jaxpr(self, program: core.Jaxpr, arguments: Sequence[Any]) -> list[Any]:
        """Return the outputs of `program` for `arguments`, each a series or an array."""
        jaxpr = program.jaxpr
        values_by_variable = dict(zip(jaxpr.constvars, program.consts, strict=True))
        values_by_variable.update(zip(jaxpr.invars, arguments, strict=True))

        def read_variable_or_literal(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values_by_variable[atom]

        for equation in jaxpr.eqns:
            operands = [read_variable_or_literal(atom) for atom in equation.invars]
            if parameter_name := _CALL_JAXPR_PARAMETERS.get(_get_operation_name(equation)):
                outputs = self.evaluate_jaxpr(equation.params[parameter_name], operands)
            elif any(isinstance(operand, FloatArray) for operand in operands):
                outputs = [self._evaluate_equation(equation, operands)]
            else:
                outputs = jax.tree.leaves(_bind_primitive(equation, *operands))
            values_by_variable.update(zip(equation.outvars, outputs, strict=True))
        return [read_variable_or_literal(atom) for atom in jaxpr.outvars]

    def _evaluate_equation(self, equation: Any, operands: list[Any]) -> FloatArray | Array:
        """Evaluate the jaxpr `equation` in power series arithmetic, and return its output.

        At least one of `operands` is a power series, and the others are arrays.
        """
        operation_name = _get_operation_name(equation)
        output_type = equation.outvars[0].aval
        term_count = self.term_count

        def broadcast_and_jitter_operands() -> list[FloatArray]:
            return [
                self.add_jitter(_broadcast_series(self.to_series(x), output_type.shape))
                for x in operands
            ]

        def merge_reduced_axes() -> FloatArray:
            return _merge_axes_to_front(operands[0], equation.params["axes"])

        if operation_name == "pow" and not isinstance(operands[1], FloatArray):
            return series.power(broadcast_and_jitter_operands()[0], operands[1], term_count)
        if operation_name in _UNARY_RULES:
            return _UNARY_RULES[operation_name](broadcast_and_jitter_operands()[0], term_count)
        if operation_name in _BINARY_RULES:
            left, right = broadcast_and_jitter_operands()
            return _BINARY_RULES[operation_name](left, right, term_count)
        if operation_name in _SPECIAL_FUNCTION_RULES:
            return _SPECIAL_FUNCTION_RULES[operation_name](
                *broadcast_and_jitter_operands(), term_count
            )
        if operation_name == "integer_pow":
            return series.expand_integer_power(
                broadcast_and_jitter_operands()[0], equation.params["y"], term_count
            )
        if operation_name in _COMPARISON_PRIMITIVES:
            left, right = (
                _broadcast_series(self.to_series(x), output_type.shape) for x in operands
            )
            difference = _compare_series(left, right)
            return _bind_primitive(equation, difference, jnp.zeros_like(difference))
        if operation_name == "select_n":
            cases = [_broadcast_series(self.to_series(x), output_type.shape) for x in operands[1:]]
            return _select_series(operands[0], *cases)
        if operation_name == "convert_element_type" and output_type.dtype == np.float64:
            return operands[0]
        if (
            operation_name == "stop_gradient"
        ):  # gives a constant, such as the shift in softmax and logsumexp
            operand: FloatArray = operands[0]
            return lax.stop_gradient(operand[0].to_array())
        if operation_name in ("is_finite", "sign"):
            return _bind_primitive(equation, operands[0].mantissa[0])
        if operation_name == "reduce_sum":
            return self.add_jitter(merge_reduced_axes()).sum()
        if operation_name == "reduce_prod":
            stacked_factors = self.add_jitter(merge_reduced_axes())
            factors = (stacked_factors[index] for index in range(len(stacked_factors)))
            return functools.reduce(lambda x, y: series.multiply(x, y, term_count), factors)
        if operation_name in ("reduce_max", "reduce_min"):
            series_to_reduce = merge_reduced_axes()
            signed_constant_terms = series_to_reduce[:, :1].to_array() * (
                1 if operation_name == "reduce_max" else -1
            )
            return series_to_reduce.take_along_leading_axis(signed_constant_terms.argmax(0))
        if operation_name == "dot_general":
            left, right = (
                self.add_jitter(_broadcast_series(self.to_series(x), atom.aval.shape))
                for x, atom in zip(operands, equation.invars, strict=True)
            )
            dimension_numbers = equation.params["dimension_numbers"]
            return _compute_dot_general(left, right, dimension_numbers, term_count)
        if operation_name in _INDEXING_PRIMITIVES and not any(
            isinstance(x, FloatArray) for x in operands[1:]
        ):
            indexed_series: FloatArray = operands[0]
            indices = operands[1:]
            return indexed_series.rearrange(
                jax.vmap(lambda x: _bind_primitive(equation, x, *indices))
            )
        if operation_name in _LAYOUT_PRIMITIVES:
            return self._apply_layout_primitive(equation, operands)
        raise ModelError(
            f"The generator applies {operation_name!r} to its argument, and atrisk has no power "
            "series for that operation. Write it with arithmetic, sums, matrix products, powers, "
            "exp, expm1, log and log1p."
        )

    def _apply_layout_primitive(self, equation: Any, operands: list[Any]) -> FloatArray:
        """Apply the jaxpr `equation` to each coefficient of the power series `operands`.

        `equation` must only reorder or copy elements, as a reshape does.
        """
        padded_operands = [
            _broadcast_series(self.to_series(x), atom.aval.shape).resize(self.term_count)
            for x, atom in zip(operands, equation.invars, strict=True)
        ]
        apply_to_coefficients = jax.vmap(lambda *arrays: _bind_primitive(equation, *arrays))
        stored_term_count = max(len(x) for x in operands if isinstance(x, FloatArray))
        return jax.tree.map(apply_to_coefficients, *padded_operands)[:stored_term_count]
