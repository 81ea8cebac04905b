"""Whitened design matrices, which make a fit's conditioning independent of covariate units."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from atrisk.core.lazy import LazyValue
from atrisk.errors import DataError, format_items
from atrisk.numerics.moments import Moments, list_column_chunks

_MIN_RESIDUAL_VARIANCE = 1e-11  # of a standardised term, given the earlier terms


@dataclass(frozen=True)
class WhitenedDesignMatrix:
    """Covariates transformed to have mean 0, variance 1 and no correlation.

    Attributes:
        rows: The value of `matrix`, or a function that computes it on first use.
        unwhitening_matrix: The matrix that maps coefficients of `matrix` to those of the intercept
            and the original terms.
        standard_deviations: The standard deviation of each original term.
        means: The mean of each original term.
    """

    rows: np.ndarray | LazyValue[np.ndarray]
    unwhitening_matrix: np.ndarray
    standard_deviations: np.ndarray
    means: np.ndarray

    @property
    def matrix(self) -> np.ndarray:
        """An intercept and then the whitened terms, with shape (1 + terms, rows)."""
        return self.rows() if isinstance(self.rows, LazyValue) else self.rows

    @staticmethod
    def from_covariates(
        covariates: pd.DataFrame, moments: Moments | None = None
    ) -> WhitenedDesignMatrix:
        """Build the design matrix of `covariates`, centred, scaled and decorrelated.

        `moments` holds the means and covariance to use, by default those of `covariates`. Raise
        DataError if a term is constant or collinear with others.
        """
        _, means, covariance = moments or Moments.from_values(covariates.to_numpy(float).T)
        standard_deviations = np.sqrt(np.diagonal(covariance))
        term_names = covariates.columns
        is_constant = standard_deviations <= 1e-13 * np.abs(means)
        if is_constant.any():
            raise DataError(
                f"{term_names[is_constant][0]!r} is the same in every row used. Remove it from the "
                "formula."
            )
        correlation = covariance / np.outer(standard_deviations, standard_deviations)
        whitening_matrix = _compute_whitening_matrix(correlation, term_names) / standard_deviations
        coefficient_transform = np.eye(len(term_names) + 1)
        coefficient_transform[1:, 1:] = whitening_matrix.T
        coefficient_transform[0, 1:] = -whitening_matrix @ means
        empty_design = WhitenedDesignMatrix(
            np.empty(0), coefficient_transform, standard_deviations, means
        )
        lazy_rows = LazyValue(lambda: empty_design.transform_covariates(covariates).matrix)
        return replace(empty_design, rows=lazy_rows)

    def transform_covariates(self, covariates: pd.DataFrame) -> WhitenedDesignMatrix:
        """Return the design matrix of new `covariates`, whitened as this matrix's rows were."""
        covariate_values = covariates.to_numpy(float).T
        whitening_matrix = self.unwhitening_matrix[1:, 1:].T.copy()
        matrix = np.empty((len(covariate_values) + 1, covariate_values.shape[1]))
        matrix[0] = 1.0
        for chunk in list_column_chunks(covariate_values):
            centred_chunk: np.ndarray = covariate_values[:, chunk] - self.means[:, None]
            output_chunk: np.ndarray = matrix[1:, chunk]
            np.matmul(whitening_matrix, centred_chunk, out=output_chunk)
        return replace(self, rows=matrix)

    def without_rows(self) -> WhitenedDesignMatrix:
        """Return the whitening transformation alone, with a `matrix` of no data rows."""
        return replace(self, rows=np.empty((len(self.unwhitening_matrix), 0)))

    def compute_term_changes(self, direction: np.ndarray) -> np.ndarray:
        """Return how much adding `direction` to the coefficients changes the linear predictor.

        The result has length 1 + terms. Its first element is the absolute change in the mean. The
        others are the standard deviations of the change in each original term's contribution.
        """
        term_changes = (self.unwhitening_matrix @ direction)[1:] * self.standard_deviations
        changes: np.ndarray = np.append(direction[0], term_changes)
        return np.abs(changes)

    def spans_vectors(self, vectors: np.ndarray) -> bool:
        """Return whether all `vectors` are linear combinations of the intercept and the terms.

        `vectors` has shape (vectors, data rows).
        """
        coefficients = vectors @ self.matrix.T / self.matrix.shape[1]
        residuals = vectors - coefficients @ self.matrix
        return bool((residuals.std(1) <= 1e-4 * vectors.std(1) + 1e-12).all())

    def has_matching_moments(self, other: WhitenedDesignMatrix) -> bool:
        """Return whether each term of the matrix `other` has the mean and variance of one here."""
        mean_differences: np.ndarray = other.means[:, None] - self.means
        scale_differences: np.ndarray = (
            other.standard_deviations[:, None] - self.standard_deviations
        )
        moment_distances = np.hypot(mean_differences, scale_differences)
        return bool(
            (moment_distances <= 1e-9 * np.hypot(self.means, self.standard_deviations)).any(1).all()
        )


def _compute_whitening_matrix(correlation: np.ndarray, term_names: pd.Index) -> np.ndarray:
    """Return the inverse Cholesky factor of the covariates' `correlation` matrix.

    Raise DataError if a covariate is collinear with earlier ones, naming them from `term_names`.
    """
    with suppress(np.linalg.LinAlgError):
        cholesky_factor = np.linalg.cholesky(correlation)
        if (cholesky_factor.diagonal() ** 2 >= _MIN_RESIDUAL_VARIANCE).all():
            return np.tril(np.linalg.inv(cholesky_factor))
    whitening_matrix = np.eye(len(term_names))  # repeat by column, to find the collinear terms
    for j in range(1, len(term_names)):
        projection = whitening_matrix[:j, :j] @ correlation[:j, j]
        regression_coefficients = projection @ whitening_matrix[:j, :j]
        residual_variance = 1 - projection @ projection
        if residual_variance < _MIN_RESIDUAL_VARIANCE:
            collinear_terms = term_names[:j][np.abs(regression_coefficients) > 1e-4]
            raise DataError(
                f"{term_names[j]!r} is collinear with {format_items(collinear_terms)}, so their "
                "effects are not identifiable. Remove one of them from the formula."
            )
        whitening_matrix[j, :j] = -regression_coefficients
        whitening_matrix[j] /= np.sqrt(residual_variance)
    return whitening_matrix


def describe_separation(terms: list[str]) -> str:
    """Return the error message for `terms` whose maximum likelihood estimates are infinite."""
    return (
        f"There is no finite estimate for {format_items(terms)}: the likelihood increases as it "
        "diverges (separation). A group has no events, or the terms predict the order of the "
        'events. Merge levels, remove the term, or use dist="cox" with firth=True.'
    )
