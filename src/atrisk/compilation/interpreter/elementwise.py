"""NumPy functions for JAX's elementwise primitives. All of them broadcast their operands."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from atrisk.compilation.interpreter.program import NumpyFunction

# The primitives that cost about one machine instruction for each element.
CHEAP_FUNCTIONS: dict[str, NumpyFunction] = {
    "abs": np.abs,
    "add": np.add,
    "add_any": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "clamp": lambda lower, x, upper: np.minimum(np.maximum(x, lower), upper),
    "conj": np.conj,
    "eq": np.equal,
    "floor": np.floor,
    "ge": np.greater_equal,
    "gt": np.greater,
    "imag": np.imag,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "or": np.bitwise_or,
    "real": np.real,
    "shift_left": np.left_shift,
    "sign": np.sign,
    "square": np.square,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}

_EXPENSIVE_FUNCTIONS: dict[str, NumpyFunction] = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "atanh": np.arctanh,
    "cbrt": np.cbrt,
    "cos": np.cos,
    "cosh": np.cosh,
    "exp": np.exp,
    "exp2": np.exp2,
    # These two compare in the order of a sort, where NaN is greatest.
    "le_to": lambda x, y: (x <= y) | np.isnan(y),
    "lt_to": lambda x, y: (x < y) | (np.isnan(y) & ~np.isnan(x)),
    "log": np.log,
    "log2": np.log2,
    "nextafter": np.nextafter,
    "population_count": lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")).astype(x.dtype),
    "pow": np.power,
    "rem": np.fmod,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}

_SCIPY_FUNCTION_NAMES = {
    "digamma": "digamma",
    "erf": "erf",
    "erf_inv": "erfinv",
    "erfc": "erfc",
    "igamma": "gammainc",
    "igammac": "gammaincc",
    "lgamma": "gammaln",
    "logistic": "expit",
    "polygamma": "polygamma",
    "regularized_incomplete_beta": "betainc",
}


def find_elementwise_function(equation: JaxprEqn) -> NumpyFunction | None:
    """Return the NumPy function that evaluates `equation`, or None unless it is elementwise."""
    name = equation.primitive.name
    if name in _BUILDERS:
        return _BUILDERS[name](equation)
    if name in _SCIPY_FUNCTION_NAMES:
        return _import_special_function(_SCIPY_FUNCTION_NAMES[name])
    return CHEAP_FUNCTIONS.get(name) or _EXPENSIVE_FUNCTIONS.get(name)


def _import_special_function(name: str) -> NumpyFunction:
    from scipy import special  # SciPy is slow to import

    return getattr(special, name)


def _get_dtypes(equation: JaxprEqn) -> tuple[np.dtype, np.dtype]:
    """Return the dtypes of the first operand of `equation` and of its result."""
    operand_type: Any = equation.invars[0].aval
    result_type: Any = equation.outvars[0].aval
    return operand_type.dtype, result_type.dtype


def _build_division(equation: JaxprEqn) -> NumpyFunction:
    if _get_dtypes(equation)[0].kind in "iu":
        return lambda x, y: (x - np.fmod(x, y)) // y  # XLA rounds a quotient towards zero
    return np.divide


def _build_conversion(equation: JaxprEqn) -> NumpyFunction:
    operand_dtype, result_dtype = _get_dtypes(equation)
    if operand_dtype.kind == "c" and result_dtype.kind not in "bc":
        return lambda x: x.real.astype(result_dtype)
    if operand_dtype.kind != "f" or result_dtype.kind not in "iu":
        return lambda x: x.astype(result_dtype)
    integer_range = np.iinfo(result_dtype)

    def convert_with_saturation(x: np.ndarray) -> np.ndarray:
        integers = np.where(x > integer_range.min, x, integer_range.min).astype(result_dtype)
        integers = np.where(x >= integer_range.max, integer_range.max, integers)
        return np.where(np.isnan(x), 0, integers)

    return convert_with_saturation


def _build_bitcast(equation: JaxprEqn) -> NumpyFunction | None:
    operand_dtype, result_dtype = _get_dtypes(equation)
    is_same_size = operand_dtype.itemsize == result_dtype.itemsize
    return operator.methodcaller("view", result_dtype) if is_same_size else None


def _build_selection(equation: JaxprEqn) -> NumpyFunction:
    if len(equation.invars) == 3:
        return lambda condition, if_false, if_true: np.where(condition, if_true, if_false)
    return lambda index, *choices: np.choose(index, choices, mode="clip")


def _build_rounding(equation: JaxprEqn) -> NumpyFunction:
    if equation.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return np.rint
    return lambda x: np.where(np.abs(np.fmod(x, 1)) == 0.5, x + np.sign(x) / 2, np.rint(x))


def _build_integer_power(equation: JaxprEqn) -> NumpyFunction:
    exponent = equation.params["y"]
    return np.square if exponent == 2 else lambda x: np.power(x, exponent)


def _build_right_shift(equation: JaxprEqn) -> NumpyFunction:
    dtype = _get_dtypes(equation)[0]
    kind = "u" if equation.primitive.name == "shift_right_logical" else "i"
    shift_dtype = np.dtype(f"{kind}{dtype.itemsize}")
    return lambda x, count: (x.view(shift_dtype) >> count.view(shift_dtype)).view(dtype)


def _build_log1p_or_expm1(equation: JaxprEqn) -> NumpyFunction:
    # NumPy's versions lose all relative accuracy near 0 for a complex argument.
    name = equation.primitive.name
    is_complex = _get_dtypes(equation)[0].kind == "c"
    return _import_special_function(name) if is_complex else getattr(np, name)


def _build_polynomial(equation: JaxprEqn) -> NumpyFunction | None:
    def evaluate_polynomial(x: np.ndarray, *coefficients: np.ndarray) -> np.ndarray:
        return reduce(lambda total, coefficient: total * x + coefficient, coefficients[::-1])

    return evaluate_polynomial if len(equation.invars) > 2 else None


def _combine_complex_parts(real_part: np.ndarray, imaginary_part: np.ndarray) -> np.ndarray:
    """Return real_part + i imaginary_part, without the NaN of multiplying i by infinity."""
    shape = np.broadcast_shapes(real_part.shape, imaginary_part.shape)
    complex_array = np.empty(shape, np.result_type(real_part, np.complex64))
    complex_array.real = real_part
    complex_array.imag = imaginary_part
    return complex_array


_BUILDERS: dict[str, Callable[[JaxprEqn], NumpyFunction | None]] = {
    "bitcast_convert_type": _build_bitcast,
    "complex": lambda _: _combine_complex_parts,
    "convert_element_type": _build_conversion,
    "div": _build_division,
    "expm1": _build_log1p_or_expm1,
    "integer_pow": _build_integer_power,
    "log1p": _build_log1p_or_expm1,
    "polynomial": _build_polynomial,
    "round": _build_rounding,
    "select_n": _build_selection,
    "shift_right_arithmetic": _build_right_shift,
    "shift_right_logical": _build_right_shift,
}
