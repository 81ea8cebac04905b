"""Conversion between the `obs` arrays of a compiled model and each leaf's censoring interval."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.core.records import Records
from atrisk.errors import DataError, ModelError, format_items
from atrisk.likelihood.leaves import CellOrConstant, CellReference, Leaf
from atrisk.numerics.stacking import as_array


class ObservationReader:
    """The mapping from the cells of a row of `obs` to the time bounds and entry times of `leaves`.

    Attributes:
        sources: For "lower", "upper", "entry" and "censored", every leaf's cell or constant.
        time_cells: The cell that identifies each leaf.
        row_ndim: The number of axes of one row.
        row_shape: The smallest row shape that contains all referenced cells.
    """

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self.sources = {
            field: [getattr(leaf, field) for leaf in leaves]
            for field in ("lower", "upper", "entry", "censored")
        }
        cell_indices = [
            source.index
            for field_sources in self.sources.values()
            for source in field_sources
            if isinstance(source, CellReference)
        ]
        axis_counts = set(map(len, cell_indices))
        if len(axis_counts) != 1 or axis_counts == {0}:
            raise ModelError(
                "Every leaf must index obs with the same number of axes: all obs[i], or all "
                "obs[i, j]."
            )
        self.row_ndim = axis_counts.pop()
        self.leaf_count = len(leaves)
        self.time_cells = [leaf.time_cell for leaf in leaves]
        indices = np.array(cell_indices)
        # Cells with negative indices come after those with nonnegative ones.
        self.row_shape = tuple((indices.max(0) + 1).clip(0) - indices.min(0).clip(max=0))
        self._has_delayed_entry = any(source != 0 for source in self.sources["entry"])

    def read_records(self, rows: Any, censored_mask: Any) -> Records:
        """Return each leaf's event-time bounds and entry time, with shape (leaves, rows).

        `rows` and the optional right-censoring flags `censored_mask` are NumPy or JAX arrays whose
        last axis indexes the rows.
        """
        xp = rows.__array_namespace__()
        lower = _gather_values(self.sources["lower"], rows, "obs")
        if self.sources["upper"] == self.sources["lower"]:
            upper = lower
        else:
            upper = _gather_values(self.sources["upper"], rows, "obs")
        censoring_flags = [_gather_values(self.sources["censored"], rows, "obs")]
        if censored_mask is not None:
            if not all(isinstance(source, CellReference) for source in self.sources["lower"]):
                raise ModelError("With censored_mask, every leaf needs a cell for obs= or lower=.")
            censoring_flags.append(
                _gather_values(self.sources["lower"], censored_mask, "censored_mask")
            )
        for flags in censoring_flags:
            upper = xp.where(flags == 1, xp.inf, xp.where(flags == 0, upper, xp.nan))
        if not self._has_delayed_entry:
            return Records(lower, upper, None)
        return Records(lower, upper, _gather_values(self.sources["entry"], rows, "obs"))

    def read_numpy_records(self, rows: np.ndarray, censored_mask: np.ndarray | None) -> Records:
        """Return each leaf's event-time bounds and entry time, with shape (leaves, rows).

        `rows` and the optional right-censoring indicators `censored_mask` are NumPy arrays whose
        first axis indexes the rows.
        """
        arrays = jax.tree.map(lambda array: np.moveaxis(array, 0, -1), (rows, censored_mask))
        return self.read_records(*arrays)

    def flatten_batch(self, obs: Any, censored_mask: Any) -> tuple[Any, Any, tuple[int, ...]]:
        """Return `obs` and `censored_mask` with one batch axis, and the original batch shape."""
        row_ndim = self.row_ndim
        rows = as_array(obs).astype(float, copy=False)
        censoring_flags = None if censored_mask is None else as_array(censored_mask)
        for name, array in (("obs", rows), ("censored_mask", censoring_flags)):
            if array is not None and array.ndim < row_ndim:
                raise DataError(
                    f"The model indexes {row_ndim} axes, but {name} has shape {array.shape}."
                )
        batch_shape = rows.shape[:-row_ndim]

        def flatten_array(array: Any) -> Any:
            row_shape = array.shape[-row_ndim:]
            broadcast_array = array.__array_namespace__().broadcast_to(
                array, batch_shape + row_shape
            )
            return broadcast_array.reshape(math.prod(batch_shape), *row_shape)

        if censoring_flags is None:
            return flatten_array(rows), None, batch_shape
        shape_error = DataError(
            f"censored_mask has shape {censoring_flags.shape} and obs has shape {rows.shape}. "
            "Give one flag for each cell, or one row of flags for all rows."
        )
        if np.greater(censoring_flags.shape[-row_ndim:], rows.shape[-row_ndim:]).any():
            raise shape_error
        try:
            return flatten_array(rows), flatten_array(censoring_flags), batch_shape
        except ValueError:
            raise shape_error from None

    def get_leaf_index(self, cell: CellReference) -> int:
        """Return the index of the only leaf whose event time is `cell`, an element of `obs`."""
        if self.time_cells.count(cell) != 1:
            raise ModelError(
                f"{cell} is not the time of exactly one leaf. The leaves' times are in "
                f"{format_items(map(str, self.time_cells))}."
            )
        return self.time_cells.index(cell)

    def to_observations(self, times: Array) -> Array:
        """Arrange exact `times` of shape (rows, leaves) as rows of `obs`, with 0 in other cells."""
        leaf_index_by_cell = np.full(self.row_shape, self.leaf_count)
        leaf_bounds = zip(self.sources["lower"], self.sources["upper"], strict=True)
        for leaf_index, bounds in enumerate(leaf_bounds):
            for cell in (bound for bound in bounds if isinstance(bound, CellReference)):
                if leaf_index_by_cell[cell.index] < leaf_index:
                    raise ModelError(f"Two leaves share {cell}. Give each leaf a separate cell.")
                leaf_index_by_cell[cell.index] = leaf_index
        return jnp.pad(times, ((0, 0), (0, 1)))[:, leaf_index_by_cell]

    def count_possibly_bounded_leaves(self, survival: bool, has_censored_mask: bool) -> int:
        """Return how many leaves could have two finite bounds on their cumulative hazard.

        `survival` is whether the copula applies to survival functions, and `has_censored_mask` is
        whether the caller passes right-censoring indicators.
        """
        return sum(
            (upper != lower and upper != np.inf)
            if survival
            else (has_censored_mask or upper != lower or entry != 0 or censored != 0)
            for lower, upper, entry, censored in zip(*self.sources.values(), strict=True)
        )


def _gather_values(sources: Sequence[CellOrConstant], rows: Any, argument_name: str) -> Any:
    """Return the value of each of `sources` in each row, with shape (sources, rows).

    A source is a cell reference or a constant. The last axis of `rows` indexes the rows, and
    `argument_name` names that array in error messages.
    """
    xp = rows.__array_namespace__()
    *row_shape, row_count = rows.shape
    is_cell_reference = np.array([isinstance(source, CellReference) for source in sources])
    constants = np.array(
        [0.0 if isinstance(source, CellReference) else source for source in sources]
    )[:, None]
    if not is_cell_reference.any():
        return xp.broadcast_to(constants, (len(sources), row_count))
    placeholder_cell_index = (0,) * len(row_shape)
    cell_indices = np.array(
        [
            source.index if isinstance(source, CellReference) else placeholder_cell_index
            for source in sources
        ]
    )
    is_out_of_bounds = ((cell_indices >= row_shape) | (cell_indices < np.negative(row_shape))).any(
        1
    )
    if is_out_of_bounds.any():
        raise DataError(
            f"The model reads {sources[is_out_of_bounds.argmax()]}, but a row of {argument_name} "
            f"has shape {tuple(row_shape)}. The leading axes must index rows, and the trailing "
            "axes their cells."
        )
    values_by_cell = rows.reshape(-1, row_count)
    flat_indices = np.ravel_multi_index(cell_indices.T, row_shape, mode="wrap")
    source_values = (
        values_by_cell
        if np.array_equal(flat_indices, np.arange(len(values_by_cell)))
        else values_by_cell[flat_indices]
    )
    return (
        source_values
        if is_cell_reference.all()
        else xp.where(is_cell_reference[:, None], source_values, constants)
    )
