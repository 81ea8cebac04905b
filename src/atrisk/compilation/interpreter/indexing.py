"""NumPy functions for JAX's primitives that index by computed positions.

They follow XLA's operation semantics: a slice that starts out of range is moved into range, except
that a scatter omits it, and a gather can replace it with a fill value.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn
from jax.lax import GatherScatterMode

from atrisk.compilation.interpreter.program import NumpyFunction
from atrisk.compilation.interpreter.structural import FunctionBuilder, get_shape


def _clamp_slices(
    starts: Sequence[np.ndarray], sizes: Sequence[int], shape: Sequence[int]
) -> tuple[slice, ...]:
    """Return slices of `sizes` from `starts`, moved where needed to fit in an array of `shape`."""
    slices = []
    for start, size, length in zip(starts, sizes, shape, strict=True):
        clamped_start = max(min(int(start), length - size), 0)
        slices.append(slice(clamped_start, clamped_start + size))
    return tuple(slices)


def _build_dynamic_slice(equation: JaxprEqn) -> NumpyFunction:
    sizes = equation.params["slice_sizes"]
    return lambda operand, *starts: operand[_clamp_slices(starts, sizes, operand.shape)]


def _update_dynamic_slice(
    operand: np.ndarray, update: np.ndarray, *starts: np.ndarray
) -> np.ndarray:
    updated_operand = np.array(operand)
    updated_operand[_clamp_slices(starts, update.shape, operand.shape)] = update
    return updated_operand


class _WindowIndexer(NamedTuple):
    """Converts the start indices of a gather or scatter to positions in the flattened operand.

    The "windows" array is a gather's result or a scatter's updates. Its axes are the batch axes of
    the start indices, interleaved with the axes of one window.
    """

    max_starts: np.ndarray  # for each component of a start index
    start_strides: np.ndarray  # the operand's stride, for each component
    batch_shape: tuple[int, ...]  # the shape of the windows array, with 1 on each window axis
    offsets: np.ndarray  # the position of each element relative to its start; it broadcasts

    @staticmethod
    def from_dimension_numbers(
        dimension_numbers: Sequence[Sequence[int]],
        operand_shape: tuple[int, ...],
        windows_shape: tuple[int, ...],
    ) -> _WindowIndexer:
        """Build the indexer of a gather or scatter, whose `dimension_numbers` have one layout."""
        window_axes, collapsed_axes, indexed_axes, operand_batch_axes, index_batch_axes = (
            dimension_numbers
        )
        rank = len(operand_shape)
        strides = np.array([math.prod(operand_shape[axis + 1 :]) for axis in range(rank)], int)
        batch_axes = [axis for axis in range(len(windows_shape)) if axis not in window_axes]
        omitted_axes = {*collapsed_axes, *operand_batch_axes}
        sliced_axes = [axis for axis in range(rank) if axis not in omitted_axes]

        coordinates = np.indices(windows_shape, sparse=True)
        offsets = np.zeros((1,) * len(windows_shape), int)
        window_sizes = np.ones(rank, int)
        for operand_axis, window_axis in zip(sliced_axes, window_axes, strict=True):
            offsets = offsets + coordinates[window_axis] * strides[operand_axis]
            window_sizes[operand_axis] = windows_shape[window_axis]
        for operand_axis, index_axis in zip(operand_batch_axes, index_batch_axes, strict=True):
            offsets = offsets + coordinates[batch_axes[index_axis]] * strides[operand_axis]
        max_starts: np.ndarray = operand_shape - window_sizes
        return _WindowIndexer(
            max_starts[list(indexed_axes)],
            strides[list(indexed_axes)],
            tuple(size if axis in batch_axes else 1 for axis, size in enumerate(windows_shape)),
            offsets,
        )

    def compute_positions(self, starts: np.ndarray) -> np.ndarray:
        """Return the flat position of each element of the windows at `starts`, moved into range."""
        clamped_starts: np.ndarray = np.minimum(np.maximum(starts, 0), self.max_starts, dtype=int)
        return (clamped_starts @ self.start_strides).reshape(self.batch_shape) + self.offsets

    def is_in_range(self, starts: np.ndarray) -> np.ndarray:
        """Return whether each window at `starts` fits in the operand, with `batch_shape`."""
        is_component_in_range: np.ndarray = (starts >= 0) & (starts <= self.max_starts)
        return is_component_in_range.all(-1).reshape(self.batch_shape)


def _build_gather(equation: JaxprEqn) -> NumpyFunction:
    indexer = _WindowIndexer.from_dimension_numbers(
        equation.params["dimension_numbers"],
        get_shape(equation.invars[0]),
        get_shape(equation.outvars[0]),
    )
    has_fill_value = equation.params["mode"] == GatherScatterMode.FILL_OR_DROP

    def gather_windows(operand: np.ndarray, starts: np.ndarray) -> np.ndarray:
        windows = operand.take(indexer.compute_positions(starts))
        if not has_fill_value:
            return windows
        fill_value = np.asarray(equation.params["fill_value"], operand.dtype)
        return np.where(indexer.is_in_range(starts), windows, fill_value)

    return gather_windows


def _build_scatter(update_at: NumpyFunction, equation: JaxprEqn) -> NumpyFunction | None:
    """Return a scatter that calls `update_at(flat_array, positions, updates)` to write in place."""
    if equation.primitive.name == "scatter" and equation.params["update_jaxpr"] is not None:
        return None
    indexer = _WindowIndexer.from_dimension_numbers(
        equation.params["dimension_numbers"],
        get_shape(equation.invars[0]),
        get_shape(equation.invars[2]),
    )
    omits_out_of_range = equation.params["mode"] != GatherScatterMode.CLIP

    def scatter_windows(operand: np.ndarray, starts: np.ndarray, updates: np.ndarray) -> np.ndarray:
        positions = indexer.compute_positions(starts)
        if omits_out_of_range:
            positions = np.where(indexer.is_in_range(starts), positions, -1)
        flat_result = np.append(operand, operand.dtype.type())  # its last element is discarded
        update_at(flat_result, positions.ravel(), updates.ravel())
        return flat_result[:-1].reshape(operand.shape)

    return scatter_windows


INDEXING_BUILDERS: dict[str, FunctionBuilder] = {
    "dynamic_slice": _build_dynamic_slice,
    "dynamic_update_slice": lambda _: _update_dynamic_slice,
    "gather": _build_gather,
    "scatter": partial(_build_scatter, np.put),
    "scatter-add": partial(_build_scatter, np.add.at),
    "scatter-max": partial(_build_scatter, np.maximum.at),
    "scatter-min": partial(_build_scatter, np.minimum.at),
    "scatter-mul": partial(_build_scatter, np.multiply.at),
    "scatter-sub": partial(_build_scatter, np.subtract.at),
}
