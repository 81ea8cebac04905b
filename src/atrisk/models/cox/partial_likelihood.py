"""The Cox partial likelihood, with Efron's or Breslow's method for tied event times."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.nonparametric.risk_sets import RiskSets
from atrisk.numerics.groups import enumerate_group_members
from atrisk.numerics.threads import MIN_THREADED_ELEMENT_COUNT, run_concurrently
from atrisk.optimize.newton import Derivatives

MAX_TIED_EVENTS = 20_000_000
_ALL_ROWS = slice(None)
_ROWS_PER_CHUNK = 2**13  # small enough for the CPU cache
_THREAD_COUNT = 4


class RiskSetSums(NamedTuple):
    """The sums over risk sets that the partial likelihood needs, at one linear predictor.

    Attributes:
        row_risks: Each row's weight times `exp(linear_predictor - log_shift)`.
        log_shift: The constant subtracted from the linear predictor to prevent overflow.
        total_risks: The sum of `row_risks` over each risk set.
        remaining_fractions: Each Efron term's denominator, as a fraction of its set's total risk.
        hazard_increments: The increment of the baseline cumulative hazard at each risk set.
        tie_corrections: By tie group, the part of the increment that its events are not exposed to.
        split_count: The number of splits that limit rounding error in sums over risk sets.
    """

    row_risks: np.ndarray
    log_shift: float
    total_risks: np.ndarray
    remaining_fractions: np.ndarray
    hazard_increments: np.ndarray
    tie_corrections: np.ndarray
    split_count: int


class HazardGradients(NamedTuple):
    """Derivatives of `RiskSetSums` with respect to the coefficients, with one row per covariate.

    Attributes:
        covariate_means: The risk-weighted mean in each risk set, averaged over its Efron terms.
        increment_gradients: Minus the gradient of `hazard_increments`.
        correction_gradients: Minus the gradient of `tie_corrections`.
    """

    covariate_means: np.ndarray
    increment_gradients: np.ndarray
    correction_gradients: np.ndarray


class PartialLikelihood:
    """The log partial likelihood of a dataset, as a function of the coefficients.

    Each event time has one term. Under Efron's method, the d events of a tie group have d terms,
    and in the k-th term their risks are multiplied by 1 - k / d. An integer frequency weight counts
    as that many tied rows. Other weights are averaged over the tied rows, as in R's coxph, so their
    scale does not matter.

    Attributes:
        design_matrix: The covariates, of shape (coefficients, rows).
        event_totals: The weighted number of events at each risk set.
        tied_set_indices: The risk set of each tie group. Empty under Breslow's method.
        tie_group_sizes: The number of Efron terms in each tie group.
        tied_row_indices: The rows whose events belong to a tie group.
        tied_row_groups: The tie group of each row in `tied_row_indices`.
    """

    def __init__(
        self,
        dataset: SurvivalDataset,
        design_matrix: np.ndarray,
        ties: str,
        row_indices: slice | np.ndarray = _ALL_ROWS,
    ) -> None:
        """Build the risk sets from the rows `row_indices` of `dataset`.

        `design_matrix` has shape (coefficients, those rows), and `ties` is "Efron" or "Breslow".
        """

        def select_rows(values: np.ndarray | None) -> np.ndarray | None:
            return values if values is None else values[row_indices]

        stop, upper, entry = dataset.records
        self.design_matrix = np.ascontiguousarray(design_matrix)
        self.offset = select_rows(dataset.covariates.offset)
        self.is_event = (upper < np.inf)[row_indices]
        self.weights = (
            np.ones(len(self.is_event)) if dataset.weights is None else dataset.weights[row_indices]
        )
        stratum_codes = select_rows(dataset.covariates.stratum_indices)
        risk_sets = RiskSets(stop[row_indices], self.is_event, select_rows(entry), stratum_codes)
        self.risk_sets = risk_sets
        self.event_totals = risk_sets.sum_by_last_risk_set(self.weights, self.is_event)

        efron_term_counts = self.event_totals
        if not dataset.has_count_weights:
            efron_term_counts = risk_sets.sum_by_last_risk_set(
                np.ones_like(self.weights), self.is_event
            )
        self.tied_set_indices = np.flatnonzero((efron_term_counts > 1) & (ties == "Efron"))
        tied_event_count = efron_term_counts[self.tied_set_indices].sum()
        if tied_event_count > MAX_TIED_EVENTS:
            raise ModelError(
                f"The weights give {tied_event_count:,.0f} tied events, and the limit for Efron's "
                f'method is {MAX_TIED_EVENTS:,}. Use ties="breslow".'
            )

        tie_group_sizes = efron_term_counts[self.tied_set_indices].astype(int)
        self.tie_group_sizes = tie_group_sizes
        self._efron_term_groups, self._removed_fractions = enumerate_efron_terms(tie_group_sizes)
        mean_weights = self.event_totals[self.tied_set_indices] / tie_group_sizes
        self._efron_term_weights = mean_weights[self._efron_term_groups]

        self.tied_row_indices = np.empty(0, np.intp)
        if len(tie_group_sizes):
            is_tied_stop_index = np.zeros(len(risk_sets) + 1, bool)
            is_tied_stop_index[self.tied_set_indices + 1] = True
            is_tied_event = self.is_event & is_tied_stop_index[risk_sets.stop_indices]
            self.tied_row_indices = np.flatnonzero(is_tied_event)
        tied_row_set_indices = risk_sets.stop_indices[self.tied_row_indices] - 1
        self.tied_row_groups = self.tied_set_indices.searchsorted(tied_row_set_indices)

    def __call__(self, coefficients: np.ndarray) -> Derivatives:
        """Return the log partial likelihood at `coefficients`, with its gradient and Hessian."""
        linear_predictor = self.compute_linear_predictor(coefficients)
        risk_set_sums = self.compute_risk_set_sums(linear_predictor)
        observed_events = self.weights * self.is_event
        zeroth_moments, first_moments, second_moments = self.compute_efron_moments(risk_set_sums)
        variance_weights = self.build_variance_weights(zeroth_moments)

        def sum_over_rows() -> tuple[np.ndarray, np.ndarray]:
            expected_events = self.compute_expected_events(risk_set_sums)
            gradient = self.design_matrix @ (observed_events - expected_events)
            return gradient, _compute_gram_matrix(self.design_matrix, expected_events)

        (hessian, tied_set_means, tied_event_means), (gradient, row_products) = run_concurrently(
            lambda: self._compute_mean_products(risk_set_sums, variance_weights),
            sum_over_rows,
            self.design_matrix.size,
        )
        hessian -= row_products
        if len(self.tied_set_indices):
            tie_cross_products = tied_set_means * first_moments @ tied_event_means.T
            hessian += _compute_gram_matrix(tied_event_means, second_moments)
            hessian -= tie_cross_products + tie_cross_products.T
        log_denominator = self.event_totals @ self.compute_log_denominators(risk_set_sums)
        loglik = observed_events @ linear_predictor - log_denominator
        return Derivatives(float(loglik), gradient, hessian)

    def compute_gradient(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the gradient at `coefficients`, at a fraction of the cost of the Hessian."""
        risk_set_sums = self.compute_risk_set_sums(self.compute_linear_predictor(coefficients))
        expected_events = self.compute_expected_events(risk_set_sums)
        return self.design_matrix @ (self.weights * self.is_event - expected_events)

    def compute_linear_predictor(self, coefficients: np.ndarray) -> np.ndarray:
        """Return each row's linear predictor at `coefficients`, including any offset."""
        linear_predictor: np.ndarray = coefficients @ self.design_matrix
        return linear_predictor if self.offset is None else linear_predictor + self.offset

    def compute_risk_set_sums(self, linear_predictor: np.ndarray) -> RiskSetSums:
        """Return each risk set's total relative hazard and baseline hazard increment.

        `linear_predictor` has an entry per row. The result includes Efron's corrections for ties.
        """
        log_shift = float(linear_predictor.max())
        log_shift -= 300 * bool(log_shift - linear_predictor.min() > 300)
        row_risks = linear_predictor - log_shift
        np.exp(row_risks, out=row_risks)
        row_risks *= self.weights
        total_risks, split_count = self.risk_sets.sum_positive_by_risk_set(row_risks)
        increments = self.event_totals / total_risks
        if not len(self.tied_set_indices):
            no_terms = np.empty(0)
            return RiskSetSums(
                row_risks, log_shift, total_risks, no_terms, increments, no_terms, split_count
            )
        tied_total_risks = total_risks[self.tied_set_indices]
        tied_event_risk_fractions = self._sum_tied_rows(row_risks) / tied_total_risks
        remaining_fractions = (
            1 - self._removed_fractions * tied_event_risk_fractions[self._efron_term_groups]
        )
        increments[self.tied_set_indices] = (
            self._sum_efron_terms(1 / remaining_fractions) / tied_total_risks
        )
        tie_corrections = (
            self._sum_efron_terms(self._removed_fractions / remaining_fractions) / tied_total_risks
        )
        return RiskSetSums(
            row_risks=row_risks,
            log_shift=log_shift,
            total_risks=total_risks,
            remaining_fractions=remaining_fractions,
            hazard_increments=increments,
            tie_corrections=tie_corrections,
            split_count=split_count,
        )

    def compute_log_denominators(self, risk_set_sums: RiskSetSums) -> np.ndarray:
        """Return by event time the partial likelihood's log denominator, from `risk_set_sums`.

        Under Efron's method it is the mean over the tied events' denominators.
        """
        log_denominators = np.log(risk_set_sums.total_risks) + risk_set_sums.log_shift
        if not len(self.tied_set_indices):
            return log_denominators
        log_remaining_fraction_sums = self._sum_efron_terms(
            np.log(risk_set_sums.remaining_fractions)
        )
        tied_set_indices = self.tied_set_indices
        log_denominators[tied_set_indices] += (
            log_remaining_fraction_sums / self.event_totals[tied_set_indices]
        )
        return log_denominators

    def compute_event_log_denominators(self, linear_predictor: np.ndarray) -> np.ndarray:
        """Return by event time the log denominator at `linear_predictor`, per tied event."""
        return self.compute_log_denominators(self.compute_risk_set_sums(linear_predictor))

    def compute_expected_events(self, risk_set_sums: RiskSetSums) -> np.ndarray:
        """Return each row's weight times its cumulative hazard while at risk.

        `risk_set_sums` holds the rows' relative hazards and the baseline hazard increments.
        """
        return self.integrate_increments(
            risk_set_sums, risk_set_sums.hazard_increments, risk_set_sums.tie_corrections
        )

    def integrate_increments(
        self, risk_set_sums: RiskSetSums, increments: np.ndarray, tie_corrections: np.ndarray
    ) -> np.ndarray:
        """Return each row's weighted relative hazard times its sum of `increments` while at risk.

        `increments` has an entry per event time, and `risk_set_sums` holds the relative hazards.
        For a row with a tied event, that time's entry of `tie_corrections` is subtracted from the
        sum.
        """
        row_totals = self.risk_sets.sum_by_row(increments, risk_set_sums.split_count)
        row_totals[self.tied_row_indices] -= tie_corrections[self.tied_row_groups]
        row_totals *= risk_set_sums.row_risks
        return row_totals

    def select_at_stop(self, risk_set_values: np.ndarray) -> np.ndarray:
        """Return by row the entry of `risk_set_values` at the last event time up to its stop time.

        The result is 0 for a row that stops before the first event time.
        """
        return np.append(0, risk_set_values)[self.risk_sets.stop_indices]

    def compute_efron_moments(self, risk_set_sums: RiskSetSums) -> list[np.ndarray]:
        """Return three sums used in Efron's tie correction, for each time with d tied events.

        For `power` 0, 1 and 2, they are the weighted sums over k < d of `(k / d)**power / f**2`,
        where f is the k-th tied event's denominator as a fraction of the untied denominator, from
        `risk_set_sums`.
        """
        if not len(self.tied_set_indices):
            return [np.empty(0)] * 3
        return [
            self._sum_efron_terms(
                self._removed_fractions**power / risk_set_sums.remaining_fractions**2
            )
            for power in range(3)
        ]

    def build_variance_weights(self, zeroth_moments: np.ndarray) -> np.ndarray:
        """Return by event time the numerator of the baseline hazard increment's variance.

        The denominator is the squared total relative hazard of the risk set. The numerator is the
        weighted event count or, at times with Efron ties, `zeroth_moments`: the first result of
        `compute_efron_moments`.
        """
        variance_weights = self.event_totals.copy()
        variance_weights[self.tied_set_indices] = zeroth_moments
        return variance_weights

    def compute_hazard_gradients(
        self, risk_set_sums: RiskSetSums, covariates: np.ndarray
    ) -> HazardGradients:
        """Return risk-set means of `covariates`, and minus the hazard increments' gradients.

        `covariates` has shape (covariates, rows). The gradients are in their coefficients, at
        `risk_set_sums`.
        """
        risk_set_means, tied_event_means = self._compute_weighted_means(risk_set_sums, covariates)
        zeroth_moments, first_moments, second_moments = self.compute_efron_moments(risk_set_sums)
        tied_set_indices = self.tied_set_indices
        tied_risk_set_means = risk_set_means[:, tied_set_indices]
        tied_total_risks = risk_set_sums.total_risks[tied_set_indices]

        covariate_means = risk_set_means.copy()
        weighted_means = (
            tied_risk_set_means * risk_set_sums.hazard_increments[tied_set_indices]
            - tied_event_means * risk_set_sums.tie_corrections
        )
        covariate_means[:, tied_set_indices] = (
            weighted_means * tied_total_risks / self.event_totals[tied_set_indices]
        )
        increment_gradients = risk_set_means * risk_set_sums.hazard_increments
        increment_gradients[:, tied_set_indices] = (
            tied_risk_set_means * zeroth_moments - tied_event_means * first_moments
        ) / tied_total_risks
        correction_gradients = (
            tied_risk_set_means * first_moments - tied_event_means * second_moments
        ) / tied_total_risks
        return HazardGradients(covariate_means, increment_gradients, correction_gradients)

    def build_information_operator(
        self, risk_set_sums: RiskSetSums
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that multiplies a vector with one entry per row by the information.

        The information is minus the Hessian in the rows' linear predictors, evaluated at
        `risk_set_sums`.
        """
        expected_events = self.compute_expected_events(risk_set_sums)

        def multiply_by_information(vector: np.ndarray) -> np.ndarray:
            hazard_gradients = self.compute_hazard_gradients(risk_set_sums, vector[None])
            return expected_events * vector - self.integrate_increments(
                risk_set_sums,
                hazard_gradients.increment_gradients[0],
                hazard_gradients.correction_gradients[0],
            )

        return multiply_by_information

    def compute_row_scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the weighted score residuals at `coefficients`, of shape (coefficients, rows).

        A row's score includes its effect on the risk sets that contain it.
        """
        risk_set_sums = self.compute_risk_set_sums(self.compute_linear_predictor(coefficients))
        observed_events = self.weights * self.is_event
        martingale_residuals = observed_events - self.compute_expected_events(risk_set_sums)
        hazard_gradients = self.compute_hazard_gradients(risk_set_sums, self.design_matrix)
        scores = np.empty_like(self.design_matrix)
        for index, covariate in enumerate(self.design_matrix):
            at_risk_score_terms = self.integrate_increments(
                risk_set_sums,
                hazard_gradients.increment_gradients[index],
                hazard_gradients.correction_gradients[index],
            )
            scores[index] = (
                covariate * martingale_residuals
                - observed_events * self.select_at_stop(hazard_gradients.covariate_means[index])
                + at_risk_score_terms
            )
        return scores

    def _sum_efron_terms(self, term_values: np.ndarray) -> np.ndarray:
        """Return by tied event time the weighted sum of `term_values`.

        `term_values` has an entry for each tied event's factor in Efron's approximation.
        """
        tie_group_count = len(self.tied_set_indices)
        return np.bincount(
            self._efron_term_groups, self._efron_term_weights * term_values, tie_group_count
        )

    def _sum_tied_rows(self, row_values: np.ndarray) -> np.ndarray:
        """Return by tied event time the sum of `row_values` over the rows with an event then."""
        tie_group_count = len(self.tied_set_indices)
        return np.bincount(self.tied_row_groups, row_values[self.tied_row_indices], tie_group_count)

    def _compute_mean_products(
        self, risk_set_sums: RiskSetSums, variance_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the parts of the Hessian that involve the risk sets' mean covariates.

        They are the sum of the means' outer products, with `variance_weights`, and the two results
        of `_compute_weighted_means` at the tied event times.
        """
        means, tied_event_means = self._compute_weighted_means(risk_set_sums, self.design_matrix)
        gram_matrix = _compute_gram_matrix(means, variance_weights)
        return gram_matrix, means[:, self.tied_set_indices], tied_event_means

    def _compute_weighted_means(
        self, risk_set_sums: RiskSetSums, covariates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return hazard-weighted sums of `covariates` over each risk set and its tied events.

        Both are divided by the risk set's total relative hazard in `risk_set_sums`. The shapes are
        (covariates, risk sets) and (covariates, tied event times).
        """
        risk_set_means = np.empty((len(covariates), len(self.risk_sets)))
        tied_event_means = np.empty((len(covariates), len(self.tied_set_indices)))
        tied_total_risks = risk_set_sums.total_risks[self.tied_set_indices]

        def store_covariate_means(index: int) -> None:
            weighted_values = risk_set_sums.row_risks * covariates[index]
            covariate_sums = self.risk_sets.sum_by_risk_set(
                weighted_values, risk_set_sums.split_count
            )
            np.divide(covariate_sums, risk_set_sums.total_risks, out=risk_set_means[index])
            tied_event_means[index] = self._sum_tied_rows(weighted_values) / tied_total_risks

        if covariates.size > MIN_THREADED_ELEMENT_COUNT:
            with ThreadPoolExecutor(_THREAD_COUNT) as executor:
                list(executor.map(store_covariate_means, range(len(covariates))))
        else:
            for index in range(len(covariates)):
                store_covariate_means(index)
        return risk_set_means, tied_event_means


def enumerate_efron_terms(tie_group_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the group index and the fraction k / d of each term in Efron's approximation.

    A group of d tied events, for d in `tie_group_sizes`, has the terms k = 0, ..., d - 1.
    """
    tie_group_indices, ranks_in_tie_group = enumerate_group_members(tie_group_sizes)
    return tie_group_indices, ranks_in_tie_group / tie_group_sizes[tie_group_indices]


def _compute_gram_matrix(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `matrix @ diag(weights) @ matrix.T`, with negative `weights` treated as 0."""
    gram_matrix = np.zeros((len(matrix), len(matrix)))
    for start in range(0, len(weights), _ROWS_PER_CHUNK):
        chunk = slice(start, start + _ROWS_PER_CHUNK)
        chunk_weights: np.ndarray = np.maximum(weights[chunk], 0)
        weight_roots: np.ndarray = np.sqrt(chunk_weights)
        scaled_chunk = matrix[:, chunk] * weight_roots
        gram_matrix += scaled_chunk @ scaled_chunk.T
    return gram_matrix
