"""Residuals and scores of a parametric fit, from each row's fitted cumulative hazard."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from atrisk.diagnostics.base import RowDiagnostics
from atrisk.diagnostics.scores import ScoreContributions
from atrisk.inference.fitted_model import FittedModel
from atrisk.models.parametric.curves import RowCurves
from atrisk.models.parametric.posterior_curves import PosteriorCurves
from atrisk.models.parametric.predictor import ParametricPredictor

_MAX_PERIOD_COUNT = 6
_SUBINTERVALS_PER_PERIOD = 3  # within each, the gradient of the log hazard is treated as constant
_MAX_LOG_CUMHAZ = 300
_BATCH_SIZE = 2**13
# With more events, the observed information is as accurate as the expected, and far cheaper.
_MAX_EXPECTED_INFORMATION_EVENTS = 20_000


class DiagnosticCurves(NamedTuple):
    """The survival curve of each fitted row, and the chain rule for its gradient."""

    curves: RowCurves | PosteriorCurves
    design_matrices: list[np.ndarray]  # (rows, columns), for each entry of a curve's gradient
    covariance_factor: np.ndarray  # of the coefficients of all those columns


class HazardInterval(NamedTuple):
    """Each row's cumulative hazard from `start` to `end`, with the gradient of its log.

    Both are 0 for a row whose likelihood does not involve this interval.
    """

    start: np.ndarray
    end: np.ndarray
    cumhaz: np.ndarray
    log_gradients: np.ndarray  # (rows, predictors): the gradient of the log of `cumhaz`


class ParametricRows(RowDiagnostics):
    """Residuals and score tests for the rows of a parametric fit.

    A row's log-likelihood is -A + log(1 - exp(-B)) - log(1 - exp(-C)), with the cumulative hazards
    A from entry to its lower censoring bound (`survival_interval`), B between its bounds
    (`event_interval`), and C from entry to any right-truncation time (`truncation_interval`). An
    exact time has its log hazard as the second term. Only a right-truncated row has the third.
    """

    def __init__(self, fit: FittedModel) -> None:
        dataset = fit.get_dataset()
        self.dataset = dataset
        self.row_count = len(dataset)
        self.lower, self.upper, entry = dataset.records
        self.entry = np.zeros(self.row_count) if entry is None else entry
        self.right_truncation_times = (
            np.full(self.row_count, np.inf)
            if dataset.right_truncation_times is None
            else dataset.right_truncation_times
        )
        self.is_right_truncated = self.right_truncation_times < np.inf
        self._is_exact = dataset.record_type_codes == 0
        self._is_right_censored = dataset.record_type_codes == 1
        self._is_interval_censored = dataset.record_type_codes > 1
        self._has_expected_information = (
            dataset.has_only_right_censoring
            and self._is_exact.sum() <= _MAX_EXPECTED_INFORMATION_EVENTS
        )

        self._predictor = cast(ParametricPredictor, fit.predictor)
        self._curves, self._design_matrices, self._covariance_factor = self._build_curves()
        self.survival_interval = self._build_hazard_interval(
            self.entry, self.lower, self.lower > self.entry
        )
        self.event_interval = self._build_hazard_interval(
            self.lower, self.upper, self._is_interval_censored
        )
        self.truncation_interval = self._build_hazard_interval(
            self.entry, self.right_truncation_times, self.is_right_truncated
        )

    def _build_curves(self) -> DiagnosticCurves:
        curves, matrices = self._predictor.build_row_curves(self.dataset.covariates, self.entry)
        return DiagnosticCurves(curves, matrices, self._predictor.covariance_factor)

    def compute_cumhaz(
        self, row_indices: np.ndarray, times: np.ndarray | float, *, from_entry: bool
    ) -> np.ndarray:
        """Return the cumulative hazard of each of `row_indices` up to `times`.

        It accumulates from the row's entry time if `from_entry`, and otherwise from time 0.
        """
        curves = self._curves
        if not from_entry:
            curves = curves.with_start_times(np.zeros_like(self.entry))
        log_cumhaz, _ = curves.evaluate(row_indices, np.broadcast_to(times, row_indices.shape))
        return np.exp(np.minimum(log_cumhaz, _MAX_LOG_CUMHAZ))

    def compute_inclusion_probabilities(self) -> np.ndarray:
        """Return each row's probability, given entry, of an event by its right-truncation time."""
        return np.where(self.is_right_truncated, -np.expm1(-self.truncation_interval.cumhaz), 1.0)

    def compute_log_selection_probabilities(self) -> np.ndarray:
        entry_cumhaz = self.compute_cumhaz(np.arange(self.row_count), self.entry, from_entry=False)
        return np.log(self.compute_inclusion_probabilities()) - entry_cumhaz

    def compute_martingale_residuals(self) -> np.ndarray:
        """Return each row's martingale residual, generalised to intervals (Farrington 2000).

        It is the derivative of the row's log-likelihood in the log of a hazard multiplier.
        """
        truncation_scores = _compute_interval_score(self.truncation_interval.cumhaz)
        return self._event_scores - truncation_scores - self.survival_interval.cumhaz

    def compute_interval_deviances(self) -> np.ndarray:
        cumhaz_before_interval = self.survival_interval.cumhaz
        interval_cumhaz = self.event_interval.cumhaz
        # The saturated model multiplies each row's hazard by the factor that fits it best.
        saturated_log_survival = np.where(
            cumhaz_before_interval > 0,
            -np.log1p(interval_cumhaz / cumhaz_before_interval)
            * cumhaz_before_interval
            / interval_cumhaz,
            0.0,
        )
        saturated_loglik = saturated_log_survival - np.log1p(
            cumhaz_before_interval / interval_cumhaz
        )
        return saturated_loglik + cumhaz_before_interval - np.log(-np.expm1(-interval_cumhaz))

    def compute_cox_snell_residuals(self) -> np.ndarray:
        """Return each row's Cox-Snell residual, conditional on its selection under truncation.

        An interval-censored row has the expected value over its interval.
        """
        lower, upper = self.compute_cumhaz_bounds()
        with np.errstate(invalid="ignore"):
            mean_cumhaz_in_interval = 1 - _compute_interval_score(np.minimum(upper - lower, 700))
            return lower + np.where(self._is_interval_censored, mean_cumhaz_in_interval, 0.0)

    def compute_cumhaz_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's cumulative hazard at the (lower, upper) bounds of its event time.

        The hazard is conditional on the row being sampled under truncation, so its cumulative value
        at the true event time has a unit exponential distribution.
        """
        lower = self.survival_interval.cumhaz
        upper = np.where(self._is_right_censored, np.inf, lower + self.event_interval.cumhaz)
        max_cumhaz = np.where(self.is_right_truncated, self.truncation_interval.cumhaz, np.inf)
        inclusion_probabilities = self.compute_inclusion_probabilities()

        def condition_cumhaz_on_selection(cumhaz: np.ndarray) -> np.ndarray:
            event_probability_before_truncation = -np.expm1(np.fmin(cumhaz - max_cumhaz, 0))
            return cumhaz - np.log(event_probability_before_truncation / inclusion_probabilities)

        with np.errstate(divide="ignore", invalid="ignore"):
            return condition_cumhaz_on_selection(lower), condition_cumhaz_on_selection(upper)

    @cached_property
    def period_boundaries(self) -> np.ndarray:
        """The times that divide follow-up into periods with equal numbers of events."""
        has_event = ~self._is_right_censored
        midpoints = (self.lower + self.upper)[has_event] / 2
        probabilities = np.arange(1, _MAX_PERIOD_COUNT) / _MAX_PERIOD_COUNT
        event_weights = self.dataset.row_weights[has_event]
        weights = None if self.dataset.weights is None else event_weights / event_weights.min()
        quantiles = np.quantile(midpoints, probabilities, method="inverted_cdf", weights=weights)
        return np.unique(quantiles[quantiles < midpoints.max()])

    @property
    def period_count(self) -> int:
        """The number of periods that `period_boundaries` defines."""
        return len(self.period_boundaries) + 1

    def compute_period_scores(self) -> ScoreContributions:
        """Return each row's scores for the goodness-of-fit test of the baseline hazard.

        The parameters are the coefficients, then a hazard multiplier for each follow-up period.
        """
        return self._compute_scores(np.zeros((0, self.row_count)), np.ones(self.period_count))

    def compute_test_scores(self, x: np.ndarray, trend: bool) -> tuple[ScoreContributions, int]:
        # The period multipliers count as parameters of the model, so that a misspecified baseline
        # hazard is not attributed to `x`.
        period_trend_values = np.linspace(-1, 1, self.period_count) ** trend
        test_scores = self._compute_scores(x, period_trend_values)
        if self._has_expected_information:
            expected_information = self._compute_expected_information(x, period_trend_values)
            test_scores = test_scores._replace(curvature=expected_information)
        return test_scores, len(test_scores.information) - len(x)

    @cached_property
    def _event_scores(self) -> np.ndarray:
        """The derivative of each row's event term in the log of a hazard multiplier."""
        return self._is_exact + _compute_interval_score(self.event_interval.cumhaz)

    def _build_hazard_interval(
        self, start: np.ndarray, end: np.ndarray, row_mask: np.ndarray
    ) -> HazardInterval:
        """Evaluate the cumulative hazard from `start` to `end`, for the rows in `row_mask`."""
        cumhaz = np.zeros(self.row_count)
        log_gradients = np.zeros((self.row_count, len(self._design_matrices)))
        if len(rows := np.flatnonzero(row_mask)):
            curves = self._curves.with_start_times(start)
            log_cumhaz, log_gradients[rows] = curves.evaluate(rows, end[rows])
            cumhaz[rows] = np.exp(np.minimum(log_cumhaz, _MAX_LOG_CUMHAZ))
        return HazardInterval(start, end, cumhaz, log_gradients)

    @cached_property
    def _period_start_cumhaz(self) -> np.ndarray:
        """Each row's cumulative hazard from entry to each period, with shape (periods, rows).

        It is 0 for a period that starts after every interval of the row has ended.
        """
        last_times = np.where(self._is_right_censored, self.lower, self.upper)
        last_times = np.where(self.is_right_truncated, self.right_truncation_times, last_times)
        cumhaz = np.zeros((self.period_count, self.row_count))
        for index, time in enumerate(self.period_boundaries, 1):
            rows = np.flatnonzero(time < last_times)
            cumhaz[index, rows] = self.compute_cumhaz(rows, time, from_entry=True)
        return cumhaz

    @np.errstate(over="ignore")
    def _compute_period_proportions(self, interval: HazardInterval, rows: slice) -> np.ndarray:
        """Return the proportion of the cumulative hazard of `interval` in each follow-up period.

        The shape is (periods, rows), for the slice `rows`.
        """
        period_starts = np.append(0, self.period_boundaries)[:, None]
        cumhaz = self._period_start_cumhaz[:, rows]
        if interval is self.event_interval:
            cumhaz = cumhaz - self.survival_interval.cumhaz[rows]
        cumulative_proportions = cumhaz / np.maximum(interval.cumhaz[rows], 1e-300)
        cumulative_proportions.clip(0, 1, out=cumulative_proportions)
        cumulative_proportions *= period_starts > interval.start[rows]
        np.maximum(
            cumulative_proportions, period_starts >= interval.end[rows], out=cumulative_proportions
        )
        return np.diff(cumulative_proportions, axis=0, append=1)

    def _compute_expected_information(
        self, added_columns: np.ndarray, period_trend_values: np.ndarray
    ) -> np.ndarray:
        """Return the expected information matrix for a score test of the terms `added_columns`.

        Their effects are multiplied by `period_trend_values`, one for each follow-up period. It
        replaces the observed information, which cannot separate those effects from the model's
        parameters if the events are at a few tied times.
        """
        period_count = self.period_count
        period_edges = np.array([0, *self.period_boundaries, self.lower.max()])
        grid = subdivide_intervals(period_edges, _SUBINTERVALS_PER_PERIOD)
        information = np.zeros(1)
        for index, (grid_start, grid_end) in enumerate(pairwise(grid)):
            start = np.maximum(self.entry, grid_start)
            end = np.minimum(self.lower, grid_end)
            interval = self._build_hazard_interval(start, end, start < end)
            period_indicator = np.eye(period_count)[index // _SUBINTERVALS_PER_PERIOD]
            gradients = np.vstack(
                [
                    self._apply_chain_rule(interval.log_gradients, slice(None)),
                    np.broadcast_to(period_indicator[:, None], (period_count, self.row_count)),
                    added_columns * (period_trend_values @ period_indicator),
                ]
            )
            expected_events = self.dataset.row_weights * interval.cumhaz
            information = information + gradients * expected_events @ gradients.T
        return information

    def _compute_scores(
        self, added_columns: np.ndarray, period_trend_values: np.ndarray
    ) -> ScoreContributions:
        """Return each row's scores and their information matrix, for score tests on the hazard.

        The parameters are the coefficients, a hazard multiplier for each follow-up period, and the
        effects of `added_columns`, which are multiplied by each period's `period_trend_values`.

        The information is the observed information for parameters that add to the hazard. It needs
        no second derivatives, and controls the type I error better than the scores' outer product.
        """

        def stack_gradients(
            interval: HazardInterval, log_gradients: np.ndarray, rows: slice
        ) -> np.ndarray:
            proportions = self._compute_period_proportions(interval, rows)
            added_gradients = added_columns[:, rows] * (period_trend_values @ proportions)
            coefficient_gradients = self._apply_chain_rule(log_gradients, rows)
            return np.vstack([coefficient_gradients, proportions, added_gradients])

        parameter_count = self._covariance_factor.shape[1] + self.period_count + len(added_columns)
        row_scores = np.empty((parameter_count, self.row_count))
        information = np.zeros((parameter_count, parameter_count))
        survival, truncation = self.survival_interval, self.truncation_interval
        has_right_truncation = truncation.cumhaz.any()
        for start in range(0, self.row_count, _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            weights = self.dataset.row_weights[rows]
            event_scores = self._event_scores[rows]
            event_gradients = stack_gradients(self.event_interval, self._event_gradients, rows)
            scores = event_scores * event_gradients
            scores -= survival.cumhaz[rows] * stack_gradients(
                survival, survival.log_gradients, rows
            )
            if has_right_truncation:
                scores -= _compute_interval_score(truncation.cumhaz[rows]) * stack_gradients(
                    truncation, truncation.log_gradients, rows
                )
                # Right truncation subtracts from the observed information, which is then too noisy.
                information += scores * weights @ scores.T
            else:
                curvatures = event_scores * (event_scores + self.event_interval.cumhaz[rows])
                information += event_gradients * (weights * curvatures) @ event_gradients.T
            np.multiply(weights, scores, out=row_scores[:, rows])
        return ScoreContributions(row_scores, information)

    @cached_property
    def _event_gradients(self) -> np.ndarray:
        """The `log_gradients` of `event_interval`, or those of the log hazard at an exact time."""
        event_gradients = self.event_interval.log_gradients.copy()
        if len(rows := np.flatnonzero(self._is_exact)):
            _, event_gradients[rows] = self._curves.evaluate(rows, self.lower[rows], is_hazard=True)
        return event_gradients

    def _apply_chain_rule(self, predictor_gradients: np.ndarray, rows: slice) -> np.ndarray:
        """Convert the gradients of `rows` in the linear predictors to those in the coefficients.

        `predictor_gradients` has shape (all rows, predictors). The result has shape (coefficients,
        rows), in the basis where the estimates are uncorrelated.
        """
        matrix_gradient_pairs = zip(self._design_matrices, predictor_gradients[rows].T, strict=True)
        term_gradients = np.vstack(
            [matrix[rows].T * gradient for matrix, gradient in matrix_gradient_pairs]
        )
        return self._covariance_factor.T @ term_gradients


def subdivide_intervals(edges: np.ndarray, subinterval_count: int) -> np.ndarray:
    """Return a grid with `subinterval_count` equal steps between each two adjacent `edges`."""
    fractional_edge_indices = (
        np.arange(subinterval_count * (len(edges) - 1) + 1) / subinterval_count
    )
    return np.interp(fractional_edge_indices, range(len(edges)), edges)


def _compute_interval_score(cumhaz: np.ndarray) -> np.ndarray:
    """Return the derivative of log(1 - exp(-cumhaz)) in log(cumhaz), or 0 where `cumhaz` is 0."""
    return cumhaz * np.exp(-cumhaz) / np.maximum(-np.expm1(-cumhaz), 1e-300)
