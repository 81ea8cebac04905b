"""A design matrix of covariates and factor indicators, which stores the factors as codes."""

from collections.abc import Sequence

import numpy as np


class EffectDesign:
    """The linear map from coefficients to the rows' linear predictors.

    The coefficients are those of `covariates`, of shape (terms, rows), and then one for each level
    of each array in `factor_codes`.
    """

    def __init__(self, covariates: np.ndarray, factor_codes: Sequence[np.ndarray]) -> None:
        self._covariates = covariates
        self._factor_codes = factor_codes
        self.level_counts = [int(codes.max()) + 1 for codes in factor_codes]
        self.coefficient_count = len(covariates) + sum(self.level_counts)
        self._factor_starts = np.cumsum([len(covariates), *self.level_counts])[:-1]

    def multiply(self, coefficients: np.ndarray) -> np.ndarray:
        """Return each row's linear predictor at `coefficients`."""
        row_values: np.ndarray = coefficients[: len(self._covariates)] @ self._covariates
        for start, codes in zip(self._factor_starts, self._factor_codes, strict=True):
            row_values += coefficients[start:][codes]
        return row_values

    def multiply_transposed(self, row_values: np.ndarray) -> np.ndarray:
        """Return by coefficient the sum of `row_values` times its column of the design."""
        level_sums = [np.bincount(codes, row_values) for codes in self._factor_codes]
        return np.concatenate([self._covariates @ row_values, *level_sums])

    def sum_squares(self, row_weights: np.ndarray) -> np.ndarray:
        """Return by coefficient the sum of `row_weights` times the square of its column."""
        level_sums = [np.bincount(codes, row_weights) for codes in self._factor_codes]
        return np.concatenate([self._covariates**2 @ row_weights, *level_sums])
