"""NumPy functions for JAX's primitives that rearrange, reduce or contract array axes.

Each builder takes a jaxpr equation, and returns a function of its operands at their full shapes.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from atrisk.compilation.interpreter.program import NumpyFunction

type FunctionBuilder = Callable[[JaxprEqn], NumpyFunction | None]


def get_shape(variable: Any) -> tuple[int, ...]:
    """Return the array shape of a jaxpr's `variable` or literal."""
    return variable.aval.shape


def get_dtype(variable: Any) -> np.dtype:
    """Return the dtype of a jaxpr's `variable` or literal."""
    return variable.aval.dtype


def _build_reshape(equation: JaxprEqn) -> NumpyFunction:
    shape = get_shape(equation.outvars[0])
    if equation.primitive.name == "reshape" and (axes := equation.params["dimensions"]):
        return lambda x: x.transpose(axes).reshape(shape)
    return operator.methodcaller("reshape", shape)


def _build_slice(equation: JaxprEqn) -> NumpyFunction:
    starts = equation.params["start_indices"]
    strides = equation.params["strides"] or [1] * len(starts)
    stops = equation.params["limit_indices"]
    return operator.itemgetter(tuple(map(slice, starts, stops, strides, strict=True)))


def _build_padding(equation: JaxprEqn) -> NumpyFunction:
    """Return a function of (operand, fill value) that applies `lax.pad`, which may also crop."""
    source_slices = []
    target_slices = []
    lengths = get_shape(equation.invars[0])
    padding_config = equation.params["padding_config"]
    for length, (before, after, interior) in zip(lengths, padding_config, strict=True):
        stride = interior + 1
        first_index = max(-(before // stride), 0)
        count = max(length - first_index - max(-(after // stride), 0), 0)
        target_start = before + first_index * stride
        source_slices.append(slice(first_index, first_index + count))
        target_slices.append(slice(target_start, target_start + count * stride, stride))
    shape = get_shape(equation.outvars[0])

    def pad_array(operand: np.ndarray, fill_value: np.ndarray) -> np.ndarray:
        padded = np.full(shape, fill_value)
        padded[*target_slices] = operand[*source_slices]
        return padded

    return pad_array


def _build_iota(equation: JaxprEqn) -> NumpyFunction:
    shape = get_shape(equation.outvars[0])
    dtype = get_dtype(equation.outvars[0])
    axis = equation.params["dimension"]
    return lambda: np.broadcast_to(np.indices(shape, dtype, sparse=True)[axis], shape)


def _build_reduction(ufunc: np.ufunc, equation: JaxprEqn) -> NumpyFunction:
    axes = tuple(equation.params["axes"])
    return partial(ufunc.reduce, axis=axes, dtype=get_dtype(equation.outvars[0]))


def _build_extremum(ufunc: np.ufunc, equation: JaxprEqn) -> NumpyFunction | None:
    """Return the maximum or minimum by `ufunc`, or None for an empty array, which NumPy rejects."""
    is_empty = 0 in get_shape(equation.invars[0])
    return None if is_empty else _build_reduction(ufunc, equation)


def _build_accumulation(ufunc: np.ufunc, equation: JaxprEqn) -> NumpyFunction:
    axis = equation.params["axis"]
    accumulate = partial(ufunc.accumulate, axis=axis, dtype=get_dtype(equation.outvars[0]))
    if equation.params["reverse"]:
        return lambda x: np.flip(accumulate(np.flip(x, axis)), axis)
    return accumulate


def _build_argument_search(function: NumpyFunction, equation: JaxprEqn) -> NumpyFunction:
    (axis,) = equation.params["axes"]
    return lambda x: function(x, axis).astype(equation.params["index_dtype"])


def _build_sort(equation: JaxprEqn) -> NumpyFunction:
    axis = equation.params["dimension"]
    key_count = equation.params["num_keys"]

    def sort_by_keys(*operands: np.ndarray) -> list[np.ndarray]:
        order = np.lexsort(operands[:key_count][::-1], axis)
        return [np.take_along_axis(operand, order, axis) for operand in operands]

    return sort_by_keys


def _build_contraction(equation: JaxprEqn) -> NumpyFunction:
    """Return a function that computes `lax.dot_general` as one batched matrix product."""
    contracted_axes, batch_axes = equation.params["dimension_numbers"]
    dtype = get_dtype(equation.outvars[0])
    result_shape = get_shape(equation.outvars[0])

    def build_matrix_view(operand_index: int) -> NumpyFunction:
        """Return a function that gives the operand the axes (batch, free, contracted)."""
        shape = get_shape(equation.invars[operand_index])
        batch = list(batch_axes[operand_index])
        contracted = list(contracted_axes[operand_index])
        free = [axis for axis in range(len(shape)) if axis not in batch + contracted]
        sizes = [math.prod(shape[axis] for axis in axes) for axes in (batch, free, contracted)]
        return lambda x: x.transpose(batch + free + contracted).reshape(sizes)

    view_left = build_matrix_view(0)
    view_right = build_matrix_view(1)
    return lambda left, right: np.matmul(
        view_left(left), view_right(right).mT, dtype=dtype
    ).reshape(result_shape)


def _build_split(equation: JaxprEqn) -> NumpyFunction:
    leading_slices = (slice(None),) * equation.params["axis"]
    sizes = equation.params["sizes"]
    indices = [
        (*leading_slices, slice(stop - size, stop))
        for size, stop in zip(sizes, np.cumsum(sizes).tolist(), strict=True)
    ]
    return lambda x: [x[index] for index in indices]


def _build_zeros(equation: JaxprEqn) -> NumpyFunction:
    return partial(np.zeros, get_shape(equation.outvars[0]), get_dtype(equation.outvars[0]))


STRUCTURAL_BUILDERS: dict[str, FunctionBuilder] = {
    "argmax": partial(_build_argument_search, np.argmax),
    "argmin": partial(_build_argument_search, np.argmin),
    "concatenate": lambda equation: lambda *x: np.concatenate(x, equation.params["dimension"]),
    "cumlogsumexp": partial(_build_accumulation, np.logaddexp),
    "cummax": partial(_build_accumulation, np.maximum),
    "cummin": partial(_build_accumulation, np.minimum),
    "cumprod": partial(_build_accumulation, np.multiply),
    "cumsum": partial(_build_accumulation, np.add),
    "dot_general": _build_contraction,
    "empty": _build_zeros,
    "empty2": _build_zeros,
    "iota": _build_iota,
    "pad": _build_padding,
    "reduce_and": partial(_build_reduction, np.bitwise_and),
    "reduce_max": partial(_build_extremum, np.maximum),
    "reduce_min": partial(_build_extremum, np.minimum),
    "reduce_or": partial(_build_reduction, np.bitwise_or),
    "reduce_prod": partial(_build_reduction, np.multiply),
    "reduce_sum": partial(_build_reduction, np.add),
    "reshape": _build_reshape,
    "rev": lambda equation: partial(np.flip, axis=equation.params["dimensions"]),
    "slice": _build_slice,
    "sort": _build_sort,
    "split": _build_split,
    "squeeze": _build_reshape,
    "stack": lambda equation: lambda *x: np.stack(x, equation.params["axis"]),
    "tile": lambda equation: partial(np.tile, reps=equation.params["reps"]),
    "transpose": lambda equation: lambda x: x.transpose(equation.params["permutation"]),
    "unstack": lambda equation: partial(np.unstack, axis=equation.params["axis"]),
}
