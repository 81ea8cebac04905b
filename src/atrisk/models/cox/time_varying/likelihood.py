"""The partial likelihood of a Cox model whose coefficients are functions of time."""

from typing import NamedTuple

import numpy as np

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.models.cox.partial_likelihood import MAX_TIED_EVENTS, enumerate_efron_terms
from atrisk.models.cox.time_varying.relative_hazards import RelativeHazards
from atrisk.models.cox.time_varying.time_basis import TimeBasis
from atrisk.nonparametric.risk_sets import RiskSets
from atrisk.optimize.newton import Derivatives


class TimeProducts(NamedTuple):
    """Covariates that are each the product of a value by row and a function of time."""

    row_values: np.ndarray  # (rows, covariates)
    function_values: np.ndarray  # (risk sets, functions)
    function_indices: np.ndarray  # by covariate


class RiskSetTerms(NamedTuple):
    """The terms of the partial likelihood by risk set, at one value of the coefficients.

    Under Efron's method, the k-th of d tied events has a denominator D from which the fraction
    f = k / d of the tied events' hazards is removed. Under Breslow's method f is 0.

    Attributes:
        relative_hazards: Each row's relative hazard at each risk set.
        event_risks: The weight times the relative hazard of each event's row, at its event time.
        event_linear_predictors: The linear predictor of each event's row, at its event time.
        log_denominators: The weighted sum of log D.
        increments: The weighted sum of 1 / D, which is the baseline hazard's increment.
        tie_corrections: The weighted sum of f / D: what the tied events are not exposed to.
        variance_terms: The weighted sums of `f**power / D**2`, for `power` 0, 1 and 2.
        covariate_sums: The covariates times the rows' risks, summed over the rows at risk.
        event_covariate_sums: The same sums over the rows with an event.
    """

    relative_hazards: RelativeHazards
    event_risks: np.ndarray
    event_linear_predictors: np.ndarray
    log_denominators: np.ndarray
    increments: np.ndarray
    tie_corrections: np.ndarray
    variance_terms: list[np.ndarray]
    covariate_sums: np.ndarray
    event_covariate_sums: np.ndarray

    def compute_negative_gradient(self, power: int) -> np.ndarray:
        """Return minus the gradient of `increments` if `power` is 0, or of `tie_corrections` if 1.

        The shape is (risk sets, covariates).
        """
        return (
            self.covariate_sums * self.variance_terms[power][:, None]
            - self.event_covariate_sums * self.variance_terms[power + 1][:, None]
        )

    def sum_covariate_means(self) -> np.ndarray:
        """Return by risk set its events' total weight times the risk-weighted covariate means."""
        return (
            self.covariate_sums * self.increments[:, None]
            - self.event_covariate_sums * self.tie_corrections[:, None]
        )


class TimeVaryingLikelihood:
    """The log partial likelihood of a dataset, as a function of the coefficients of a `TimeBasis`.

    Weights enter Efron's method as they do in `PartialLikelihood`.

    Attributes:
        covariates: The centred column and the function of time of each coefficient.
        covariate_means: The mean that was subtracted from the column of each coefficient.
        offset_mean: The mean that was subtracted from the offset.
        event_rows: The indices of the rows with an event.
        event_set_indices: The risk set of each of `event_rows`.
        event_totals: The weighted number of events at each risk set.
    """

    def __init__(self, dataset: SurvivalDataset, basis: TimeBasis, ties: str) -> None:
        """Build the risk sets of `dataset`. `ties` is "Efron" or "Breslow"."""
        stop, _, entry = dataset.records
        self.basis = basis
        self.weights = dataset.row_weights
        self.risk_sets = RiskSets(
            stop, dataset.has_event, entry, dataset.covariates.stratum_indices
        )
        stop_indices = self.risk_sets.stop_indices
        start_indices = self.risk_sets.start_indices
        self.start_indices = np.zeros_like(stop_indices) if start_indices is None else start_indices
        self.event_rows = np.flatnonzero(dataset.has_event)
        self.event_set_indices = stop_indices[self.event_rows] - 1
        self.event_weights = self.weights[self.event_rows]
        self.event_totals = self._sum_over_events(self.event_weights)
        self._build_efron_terms(dataset, ties)

        offset = dataset.covariates.offset
        self.offset_mean = 0.0 if offset is None else float(offset.mean())
        self._centred_offset = 0.0 if offset is None else offset - self.offset_mean
        design_matrix = dataset.covariates.matrices[MAIN_MATRIX_NAME].to_numpy(float)
        columns = design_matrix[:, basis.column_indices]
        self.covariate_means = np.average(columns, axis=0, weights=self.weights)
        self._unit_hazards = RelativeHazards.from_intervals(
            basis,
            self.risk_sets.event_times,
            self.start_indices,
            stop_indices,
            np.zeros((len(dataset), len(basis.functions))),
        )
        self.covariates = TimeProducts(
            np.ascontiguousarray(columns - self.covariate_means),
            self._unit_hazards.function_values,
            basis.function_indices,
        )

    def __call__(self, coefficients: np.ndarray) -> Derivatives:
        """Return the log partial likelihood at `coefficients`, with its gradient and Hessian."""
        set_terms = self.compute_terms(coefficients, self.covariates)
        loglik = (
            self.event_weights @ set_terms.event_linear_predictors
            - set_terms.log_denominators.sum()
        )
        observed_totals = self.event_weights @ self._select_event_covariates(self.covariates)
        gradient = observed_totals - set_terms.sum_covariate_means().sum(0)
        return Derivatives(
            float(loglik), gradient, -self.compute_information(set_terms, self.covariates)
        )

    def compute_terms(self, coefficients: np.ndarray, covariates: TimeProducts) -> RiskSetTerms:
        """Return the likelihood's terms at `coefficients`, with risk-set sums of `covariates`."""
        multipliers = self.basis.compute_multipliers(
            self.covariates.row_values, coefficients, self._centred_offset
        )
        relative_hazards = self._unit_hazards.with_multipliers(multipliers)
        weighted_values = covariates.row_values * self.weights[:, None]
        risk_set_sums = relative_hazards.sum_by_risk_set(
            np.column_stack([self.weights, weighted_values])
        )
        event_functions = relative_hazards.function_values[self.event_set_indices]
        event_linear_predictors = np.vecdot(multipliers[self.event_rows], event_functions)
        event_risks = self.event_weights * np.exp(event_linear_predictors)
        event_covariate_sums = [
            self._sum_over_events(event_risks * event_column)
            for event_column in self._select_event_covariates(covariates).T
        ]
        fractions = self._removed_fractions
        removed_risks = fractions * self._sum_over_events(event_risks)[self._term_set_indices]
        denominators = risk_set_sums[self._term_set_indices, 0] - removed_risks

        def sum_efron_terms(term_values: np.ndarray) -> np.ndarray:
            return np.bincount(self._term_set_indices, self._term_weights * term_values)

        return RiskSetTerms(
            relative_hazards=relative_hazards,
            event_risks=event_risks,
            event_linear_predictors=event_linear_predictors,
            log_denominators=sum_efron_terms(np.log(denominators)),
            increments=sum_efron_terms(1 / denominators),
            tie_corrections=sum_efron_terms(fractions / denominators),
            variance_terms=[sum_efron_terms(fractions**n / denominators**2) for n in range(3)],
            covariate_sums=risk_set_sums[:, 1:]
            * covariates.function_values[:, covariates.function_indices],
            event_covariate_sums=np.column_stack(event_covariate_sums),
        )

    def compute_information(self, set_terms: RiskSetTerms, covariates: TimeProducts) -> np.ndarray:
        """Return the observed information of the coefficients of `covariates`, at `set_terms`."""
        row_values, function_values, function_indices = covariates
        is_nonzero = 1.0 * (function_values != 0)
        first_indices, second_indices = np.nonzero(np.triu(is_nonzero.T @ is_nonzero))
        products = function_values[:, first_indices] * function_values[:, second_indices]
        integrals = self.integrate_hazard(set_terms, products)
        information = np.zeros((len(function_indices), len(function_indices)))
        for first_index, second_index, row_integrals in zip(
            first_indices, second_indices, integrals.T, strict=True
        ):
            is_first, is_second = function_indices == first_index, function_indices == second_index
            block = (row_values[:, is_first].T * row_integrals) @ row_values[:, is_second]
            information[np.ix_(is_first, is_second)] = block
            information[np.ix_(is_second, is_first)] = block.T
        information -= set_terms.covariate_sums.T @ set_terms.compute_negative_gradient(0)
        information += set_terms.event_covariate_sums.T @ set_terms.compute_negative_gradient(1)
        return (information + information.T) / 2

    def integrate_hazard(self, set_terms: RiskSetTerms, integrands: np.ndarray) -> np.ndarray:
        """Return each row's weight times `integrands` integrated over its hazard at `set_terms`.

        The shape changes from (risk sets, columns) to (rows, columns).
        """
        return self._sum_while_at_risk(
            set_terms,
            integrands * set_terms.increments[:, None],
            integrands * set_terms.tie_corrections[:, None],
        )

    def compute_schoenfeld_residuals(
        self, set_terms: RiskSetTerms, covariates: TimeProducts
    ) -> np.ndarray:
        """Return each event's `covariates` minus their risk-set means at `set_terms`.

        The shape is (events, covariates), in the order of `event_rows`.
        """
        risk_set_means = set_terms.sum_covariate_means() / self.event_totals[:, None]
        return self._select_event_covariates(covariates) - risk_set_means[self.event_set_indices]

    def compute_row_scores(self, set_terms: RiskSetTerms, covariates: TimeProducts) -> np.ndarray:
        """Return the weighted scores of `covariates` at `set_terms`, as (covariates, rows)."""
        function_integrals = self.integrate_hazard(set_terms, covariates.function_values)
        scores = self._sum_while_at_risk(
            set_terms,
            set_terms.compute_negative_gradient(0),
            set_terms.compute_negative_gradient(1),
        )
        scores -= covariates.row_values * function_integrals[:, covariates.function_indices]
        event_residuals = self.compute_schoenfeld_residuals(set_terms, covariates)
        scores[self.event_rows] += self.event_weights[:, None] * event_residuals
        return scores.T

    def _sum_while_at_risk(
        self, set_terms: RiskSetTerms, risk_set_values: np.ndarray, tie_corrections: np.ndarray
    ) -> np.ndarray:
        """Return by row the sums of `risk_set_values` times its weighted relative hazard.

        At a row's own event, `tie_corrections` is subtracted from `risk_set_values`. Both have
        shape (risk sets, columns). `set_terms` holds the relative hazards.
        """
        row_sums = self.weights[:, None] * set_terms.relative_hazards.sum_by_row(risk_set_values)
        event_corrections = tie_corrections[self.event_set_indices]
        row_sums[self.event_rows] -= set_terms.event_risks[:, None] * event_corrections
        return row_sums

    def _select_event_covariates(self, covariates: TimeProducts) -> np.ndarray:
        """Return the `covariates` of each event's row at its event time, as (events, columns)."""
        event_functions = covariates.function_values[self.event_set_indices]
        event_values: np.ndarray = covariates.row_values[self.event_rows]
        return event_values * event_functions[:, covariates.function_indices]

    def _sum_over_events(self, event_values: np.ndarray) -> np.ndarray:
        """Return by risk set the sum of `event_values`, which has an entry for each event."""
        return np.bincount(self.event_set_indices, event_values)

    def _build_efron_terms(self, dataset: SurvivalDataset, ties: str) -> None:
        """Store the risk set, removed fraction and weight of each denominator, under `ties`."""
        if ties != "Efron":
            term_counts = np.ones_like(self.event_totals)
        elif not dataset.has_count_weights:
            term_counts = self._sum_over_events(np.ones(len(self.event_rows)))
        else:
            term_counts = self.event_totals
        if term_counts.sum() > MAX_TIED_EVENTS:
            raise ModelError(
                f"There are {term_counts.sum():,.0f} events, and the limit for Efron's method is "
                f'{MAX_TIED_EVENTS:,}. Use ties="breslow".'
            )
        self._term_set_indices, self._removed_fractions = enumerate_efron_terms(
            term_counts.astype(int)
        )
        self._term_weights = (self.event_totals / term_counts)[self._term_set_indices]
