"""The exact partial likelihood for tied events, which is also conditional logistic regression."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.models.cox.conditional_bernoulli import (
    ConditionalMoments,
    compute_conditional_moments,
)
from atrisk.models.cox.partial_likelihood import PartialLikelihood
from atrisk.optimize.newton import Derivatives

MAX_TIED_RISK_SET_ROWS = 20_000_000  # summed over the event times that have ties
MAX_RISK_SET_ROWS = 500_000  # at one such time
_ROWS_PER_BATCH = 2**12  # so that a batch's arrays fit in the CPU cache


class _RiskSetBatch(NamedTuple):
    """Risk sets of similar sizes, padded to the same number of rows."""

    set_indices: np.ndarray  # of shape (sets,)
    row_indices: np.ndarray  # of shape (sets, rows), with -1 for padding


class ExactPartialLikelihood(PartialLikelihood):
    """The log partial likelihood of Cox's discrete logistic model, as in R's `ties="exact"`.

    The factor for d tied events is the probability of those rows among all subsets of d rows of the
    risk set. The inherited methods for the baseline hazard follow Breslow, as R does.
    """

    def __init__(self, dataset: SurvivalDataset, design_matrix: np.ndarray) -> None:
        """Index the risk sets of `dataset`. `design_matrix` has shape (coefficients, rows)."""
        if not dataset.has_count_weights:
            raise ModelError(
                'ties="exact" counts subsets of subjects, so weights must be whole numbers with '
                'weight_type="frequency". For other weights, use ties="efron".'
            )
        super().__init__(dataset, design_matrix, "Breslow")
        risk_sets = self.risk_sets
        is_tied_set = self.event_totals > 1
        self._is_tied_event = self.is_event & (self.select_at_stop(is_tied_set) > 0)
        self._untied_likelihood = copy.copy(self)
        self._untied_likelihood.is_event = self.is_event & ~self._is_tied_event
        self._untied_likelihood.event_totals = self.event_totals * ~is_tied_set
        # The factor of a risk set in which every subject has the event is 1.
        has_survivors = risk_sets.sum_by_risk_set(self.weights) > self.event_totals
        self._has_only_events = is_tied_set & ~has_survivors
        self._batches = self._build_batches(np.flatnonzero(is_tied_set & has_survivors))

    def __call__(self, coefficients: np.ndarray) -> Derivatives:
        """Return the log partial likelihood at `coefficients`, with its gradient and Hessian."""
        loglik, gradient, hessian = PartialLikelihood.__call__(
            self._untied_likelihood, coefficients
        )
        linear_predictor = self.compute_linear_predictor(coefficients)
        for batch, covariates, moments in self._iterate_moments(linear_predictor):
            counts, is_event = self._get_counts_and_events(batch)
            event_log_risks = counts * is_event * linear_predictor[batch.row_indices]
            loglik += float(event_log_risks.sum() - moments.log_constants.sum())
            residuals = counts * (is_event - moments.event_probabilities)
            gradient = gradient + np.tensordot(residuals, covariates)
            hessian = hessian - moments.information
        return Derivatives(loglik, gradient, hessian)

    def compute_row_scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the weighted score residuals at `coefficients`, of shape (coefficients, rows)."""
        scores = PartialLikelihood.compute_row_scores(self._untied_likelihood, coefficients)
        linear_predictor = self.compute_linear_predictor(coefficients)
        for batch, covariates, moments in self._iterate_moments(linear_predictor):
            counts, is_event = self._get_counts_and_events(batch)
            probabilities = moments.event_probabilities
            # Centring at this mean allows for the estimation of the risk set's baseline odds.
            variances = counts * np.maximum(probabilities * (1 - probabilities), 1e-100)
            means = (variances / variances.sum(1, keepdims=True))[:, None] @ covariates
            residuals = counts * (is_event - probabilities)
            np.add.at(scores.T, batch.row_indices, residuals[:, :, None] * (covariates - means))
        return scores

    def compute_event_log_denominators(self, linear_predictor: np.ndarray) -> np.ndarray:
        """Return by event time the log denominator at `linear_predictor`, per tied event."""
        log_denominators = super().compute_event_log_denominators(linear_predictor)
        event_sums = self.risk_sets.sum_by_last_risk_set(
            self.weights * linear_predictor, self.is_event
        )
        log_denominators = np.where(
            self._has_only_events, event_sums / self.event_totals, log_denominators
        )
        for batch, _, moments in self._iterate_moments(linear_predictor):
            event_counts = self.event_totals[batch.set_indices]
            log_denominators[batch.set_indices] = moments.log_constants / event_counts
        return log_denominators

    def _get_counts_and_events(self, batch: _RiskSetBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return the subject count of each row of `batch`, and whether its event is in that set."""
        row_indices = batch.row_indices
        is_last_set = self.risk_sets.stop_indices[row_indices] == batch.set_indices[:, None] + 1
        return self.weights[row_indices] * (row_indices >= 0), self.is_event[
            row_indices
        ] & is_last_set

    def _iterate_moments(
        self, linear_predictor: np.ndarray
    ) -> Iterator[tuple[_RiskSetBatch, np.ndarray, ConditionalMoments]]:
        """Yield each batch, its covariates of shape (sets, rows, coefficients), and its moments."""
        row_covariates = np.ascontiguousarray(self.design_matrix.T)
        for batch in self._batches:
            row_indices = batch.row_indices
            covariates = row_covariates[row_indices]
            counts = self.weights[row_indices] * (row_indices >= 0)
            event_counts = self.event_totals[batch.set_indices]
            moments = compute_conditional_moments(
                linear_predictor[row_indices], counts, event_counts, covariates
            )
            yield batch, covariates, moments

    def _build_batches(self, set_indices: np.ndarray) -> list[_RiskSetBatch]:
        """Return the rows of the risk sets `set_indices`, in batches of sets of similar size."""
        from scipy import sparse  # slow to import

        risk_sets = self.risk_sets
        row_count = len(self.weights)
        set_sizes = risk_sets.sum_by_risk_set(np.ones(row_count))[set_indices].astype(int)
        if set_sizes.sum() > MAX_TIED_RISK_SET_ROWS or set_sizes.max(initial=0) > MAX_RISK_SET_ROWS:
            raise ModelError(
                f"The risk sets with tied events have {set_sizes.sum():,} rows in total, and up to "
                f'{set_sizes.max():,} each. The limits for ties="exact" are '
                f'{MAX_TIED_RISK_SET_ROWS:,} and {MAX_RISK_SET_ROWS:,}. Use ties="efron".'
            )
        if not len(set_indices):
            return []
        # Each row belongs to a consecutive range of the sets. Transposing lists the rows by set.
        stop_ranks = np.searchsorted(set_indices, risk_sets.stop_indices)
        start_ranks = np.zeros_like(stop_ranks)
        if risk_sets.start_indices is not None:
            start_ranks = np.searchsorted(set_indices, risk_sets.start_indices)
        range_lengths = stop_ranks - start_ranks
        row_bounds = np.append(0, range_lengths.cumsum()).astype(np.int32)
        set_ranks = np.arange(row_bounds[-1], dtype=np.int32)
        set_ranks += np.repeat((start_ranks - row_bounds[:-1]).astype(np.int32), range_lengths)
        membership = sparse.csr_array(
            (np.ones(len(set_ranks), bool), set_ranks, row_bounds), (row_count, len(set_indices))
        ).tocsc()

        batches = []
        order = np.argsort(-set_sizes, kind="stable")
        start = 0
        while start < len(order):
            offsets = np.arange(set_sizes[order[start]])
            ranks = order[start : start + max(_ROWS_PER_BATCH // len(offsets), 1)]
            row_indices = membership.indices.take(
                membership.indptr[ranks, None] + offsets, mode="clip"
            )
            row_indices[offsets >= set_sizes[ranks, None]] = -1
            batches.append(_RiskSetBatch(set_indices[ranks], row_indices))
            start += len(ranks)
        return batches
