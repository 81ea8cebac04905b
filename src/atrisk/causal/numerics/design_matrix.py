"""A design matrix whose columns can be replaced without copying it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from atrisk.causal.numerics.arrays import Array


@dataclass(eq=False)
class DesignMatrix:
    """The matrix `base`, with the arrays or scalars in `replaced_columns` at their column indices.

    Regimes differ only in their treatment columns, so they all share the memory of `base`.
    """

    base: Array
    replaced_columns: Mapping[int, Any] = field(default_factory=dict)

    def multiply(self, coefficients: Array) -> Array:
        """Return the product of the matrix and `coefficients`."""
        if not self.replaced_columns:
            return self.base @ coefficients
        base_coefficients = coefficients.copy()
        base_coefficients[list(self.replaced_columns)] = 0
        return self.base @ base_coefficients + sum(
            coefficients[index] * column for index, column in self.replaced_columns.items()
        )

    def multiply_transposed(self, values: Array) -> Array:
        """Return the product of the transposed matrix and `values`, which has one entry per row."""
        product = self.base.T @ values
        value_sum = values.sum()
        for index, column in self.replaced_columns.items():
            product[index] = column @ values if np.ndim(column) else column * value_sum
        return product

    def to_dense(self) -> Array:
        """Return the matrix as an array, which is `base` itself if no column is replaced."""
        matrix = np.array(self.base, order="F") if self.replaced_columns else self.base
        for index, column in self.replaced_columns.items():
            matrix[:, index] = column
        return matrix
