"""Weighted Gram matrices, and their inversion under collinearity."""

import numpy as np
from scipy.linalg import lapack

from atrisk.causal.numerics.arrays import Array

# A column is aliased if the earlier columns leave less than this proportion of its variance.
ALIASING_TOLERANCE = 1e-10
BLOCK_ELEMENT_COUNT = 30_000  # fits in the CPU cache


def compute_gram_matrix(x: Array, weights: Array, block_stride: int = 1) -> Array:
    """Return `x.T @ diag(weights) @ x`, estimated from every `block_stride`-th block of rows."""
    column_count = x.shape[1]
    block_size = max(BLOCK_ELEMENT_COUNT // column_count, 256)
    gram_matrix = np.zeros((column_count, column_count))
    used_row_count = 0
    for start in range(0, len(x), block_size * block_stride):
        rows = slice(start, start + block_size)
        weighted_rows = x[rows] * np.sqrt(weights[rows, None])
        gram_matrix += weighted_rows.T @ weighted_rows
        used_row_count += len(weighted_rows)
    return gram_matrix * (len(x) / max(used_row_count, 1))


def invert_information(information: Array) -> Array:
    """Return the inverse of `information`, with a zero row and column for each aliased column.

    A column is aliased if the columns before it determine it. R's `glm` drops the same columns.
    """
    min_pivots = ALIASING_TOLERANCE * information.diagonal() + 1e-200
    retained_indices = np.arange(len(information))
    submatrix = information
    while len(retained_indices):
        cholesky_factor, failed_pivot = lapack.dpotrf(submatrix, lower=True)
        is_aliased = cholesky_factor.diagonal() ** 2 <= min_pivots[retained_indices]
        if failed_pivot:
            is_aliased[failed_pivot - 1] = True
        elif not is_aliased.any():
            break
        retained_indices = np.delete(retained_indices, np.argmax(is_aliased))
        submatrix = information[np.ix_(retained_indices, retained_indices)]
    inverse = np.zeros_like(information)
    if len(retained_indices):
        inverse_cholesky_factor = lapack.dtrtri(cholesky_factor, lower=True)[0]
        if submatrix is information:
            return inverse_cholesky_factor.T @ inverse_cholesky_factor
        inverse[np.ix_(retained_indices, retained_indices)] = (
            inverse_cholesky_factor.T @ inverse_cholesky_factor
        )
    return inverse
