"""Data frames in which the indicator columns of a factor with many levels are sparse."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from atrisk.numerics.moments import Moments

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MIN_SPARSE_COLUMN_COUNT = 32  # the indicators of a factor with fewer levels are always dense


def has_sparse_columns(frame: pd.DataFrame) -> bool:
    """Return whether any column of `frame` has a sparse dtype."""
    return frame.shape[1] >= MIN_SPARSE_COLUMN_COUNT and any(
        isinstance(dtype, pd.SparseDtype) for dtype in frame.dtypes
    )


def convert_to_sparse_matrix(frame: pd.DataFrame) -> tuple[csr_array, np.ndarray]:
    """Return `frame` as a sparse matrix of shape (rows, columns), and the centre of each column.

    The centres have been subtracted. That of a dense column is its mean, which prevents
    cancellation in cross products, and that of a sparse column is 0.
    """
    from scipy import sparse  # slow to import

    centres = np.zeros(frame.shape[1])
    column_values = []
    row_indices = []
    for index, (_, column) in enumerate(frame.items()):
        array = column.array
        if isinstance(array, pd.arrays.SparseArray):
            column_values.append(array.sp_values)
            row_indices.append(array.sp_index.indices)
        else:
            centres[index] = column.mean()
            column_values.append(column.to_numpy(float) - centres[index])
            row_indices.append(np.arange(len(frame), dtype=np.int32))
    column_bounds = np.cumsum([0, *map(len, column_values)])
    matrix = sparse.csc_array(
        (np.concatenate(column_values), np.concatenate(row_indices), column_bounds), frame.shape
    )
    return matrix.tocsr(), centres


def compute_sparse_moments(matrix: csr_array, centres: np.ndarray) -> Moments:
    """Return the means and covariance of the columns of `matrix + centres`."""
    row_count = matrix.shape[0]
    centred_means = matrix.sum(0) / row_count
    cross_products = (matrix.T @ matrix).toarray() / row_count
    covariance = cross_products - np.outer(centred_means, centred_means)
    return Moments(row_count, centres + centred_means, covariance)
