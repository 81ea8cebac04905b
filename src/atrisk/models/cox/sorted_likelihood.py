"""The partial likelihood of right-censored rows in one stratum, evaluated in order of time."""

from functools import partial

import numpy as np

from atrisk.core.lazy import LazyValue
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.cox.partial_likelihood import PartialLikelihood, RiskSetSums
from atrisk.nonparametric.risk_sets import sort_approximately
from atrisk.numerics.moments import list_column_chunks
from atrisk.numerics.threads import run_concurrently


class SortedPartialLikelihood(PartialLikelihood):
    """A `PartialLikelihood` whose rows are sorted by time, so that risk sets are suffixes of them.

    Their totals are then cumulative sums, which read memory sequentially and cover all covariates
    in one call. Arrays by row are in the sorted order, except the result of `compute_row_scores`.

    Attributes:
        row_order: The index in the dataset of each sorted row.
        get_unsorted_likelihood: Returns the likelihood in the dataset's order, built on first use.
    """

    def __init__(self, dataset: SurvivalDataset, design: WhitenedDesignMatrix, ties: str) -> None:
        """Sort the rows of `dataset`, which has no delayed entry or strata.

        `design` holds the whitening transformation, and `ties` is "Efron" or "Breslow".
        """
        times = dataset.records.lower
        row_order = sort_approximately(times)
        sorted_times = times[row_order]
        if (sorted_times[1:] < sorted_times[:-1]).any():
            row_order = row_order[np.argsort(sorted_times, kind="stable")]
        covariates = dataset.covariates.matrices[MAIN_MATRIX_NAME].to_numpy(float).T
        _, self.design_matrix = run_concurrently(
            partial(super().__init__, dataset, np.empty((0, len(dataset))), ties, row_order),
            partial(_sort_and_whiten, covariates, row_order, design),
            covariates.size,
        )
        self.row_order = row_order
        self.get_unsorted_likelihood = LazyValue(
            lambda: PartialLikelihood(dataset, design.matrix[1:], ties)
        )
        stop_indices = self.risk_sets.stop_indices
        self._first_row_indices = np.flatnonzero(stop_indices > np.append(0, stop_indices[:-1]))

    def compute_row_scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the weighted score residuals at `coefficients`, in the dataset's row order."""
        return self.get_unsorted_likelihood().compute_row_scores(coefficients)

    def _compute_mean_products(
        self, risk_set_sums: RiskSetSums, variance_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        covariate_count = len(self.design_matrix)
        first_rows = self._first_row_indices
        tied_sets = self.tied_set_indices
        scales = np.sqrt(variance_weights) / risk_set_sums.total_risks
        gram_matrix = np.zeros((covariate_count, covariate_count))
        tied_set_totals = np.empty((covariate_count, len(tied_sets)))
        later_totals = np.zeros(covariate_count)
        for chunk in reversed(list_column_chunks(self.design_matrix)):
            # Column k of `suffix_totals` sums the last k + 1 rows of the chunk, and all later rows.
            suffix_totals = (
                self.design_matrix[:, chunk][:, ::-1] * risk_set_sums.row_risks[chunk][::-1]
            )
            suffix_totals[:, 0] += later_totals
            suffix_totals.cumsum(1, out=suffix_totals)
            later_totals = suffix_totals[:, -1]
            last_row = chunk.start + suffix_totals.shape[1] - 1
            start, stop = first_rows.searchsorted([chunk.start, chunk.stop])
            set_totals = suffix_totals.take(last_row - first_rows[start:stop], axis=1, mode="clip")
            if len(tied_sets):
                tied_chunk = slice(*tied_sets.searchsorted([start, stop]))
                tied_set_totals[:, tied_chunk] = set_totals[:, tied_sets[tied_chunk] - start]
            set_totals *= scales[start:stop]
            gram_matrix += set_totals @ set_totals.T
        if not len(tied_sets):
            return gram_matrix, tied_set_totals, tied_set_totals

        tied_rows = self.tied_row_indices
        tied_terms = self.design_matrix.take(tied_rows, axis=1) * risk_set_sums.row_risks[tied_rows]
        group_starts = self.tied_row_groups.searchsorted(np.arange(len(tied_sets)))
        tied_event_totals = np.add.reduceat(tied_terms, group_starts, axis=1)
        tied_total_risks = risk_set_sums.total_risks[tied_sets]
        return gram_matrix, tied_set_totals / tied_total_risks, tied_event_totals / tied_total_risks


def _sort_and_whiten(
    covariates: np.ndarray, row_order: np.ndarray, design: WhitenedDesignMatrix
) -> np.ndarray:
    """Return `covariates`, of shape (terms, rows), in `row_order` and whitened as in `design`."""
    design_matrix = covariates.take(row_order, axis=1, mode="clip")
    whitening_matrix = design.unwhitening_matrix[1:, 1:].T.copy()
    for chunk in list_column_chunks(design_matrix):
        centred_chunk: np.ndarray = design_matrix[:, chunk] - design.means[:, None]
        output_chunk: np.ndarray = design_matrix[:, chunk]
        np.matmul(whitening_matrix, centred_chunk, out=output_chunk)
    return design_matrix
