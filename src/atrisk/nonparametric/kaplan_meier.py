"""The Kaplan-Meier and Nelson-Aalen estimators."""

from functools import cached_property

import numpy as np

from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.core.records import Records
from atrisk.nonparametric.influence import IndependentUnits, InfluenceTerm, RobustVariance
from atrisk.nonparametric.interval_scales import DEFAULT_CONF_TYPE
from atrisk.nonparametric.risk_sets import RiskSets
from atrisk.nonparametric.step_function import StepFunction
from atrisk.numerics.tied_times import TIE_TOLERANCE, count_times_up_to


class KaplanMeier(StepFunction):
    """The product-limit estimator of survival, with the Nelson-Aalen cumulative hazard.

    Variances are robust if `units` are given, and otherwise Greenwood's and Aalen's.

    Attributes:
        event_weights: The total weight of the events at each event time.
        at_risk_weights: The total weight of each risk set.
        greenwood_variances: Greenwood's variance of each hazard increment.
        hazard_derivative: The derivative of each hazard increment with respect to the event rate.
        robust_variance: The calculator of robust variances, or None without `units`.
    """

    def __init__(
        self, records: Records, weights: np.ndarray, units: IndependentUnits | None = None
    ) -> None:
        self.records = records
        self.weights = weights
        self.risk_sets = risk_sets = RiskSets(records.lower, records.is_exact, records.entry)
        self.robust_variance = None if units is None else RobustVariance(risk_sets, units)
        self.lower = self.upper = risk_sets.event_times

        event_weights = risk_sets.sum_by_last_risk_set(weights, records.is_exact)
        # The subtraction can leave a rounding error, so row counts decide where it is exactly 0.
        survivor_weights = risk_sets.sum_by_risk_set(weights, split_count=1) - event_weights
        all_ones_weights = np.ones(len(weights))
        survivor_weights *= risk_sets.sum_by_risk_set(
            all_ones_weights
        ) > risk_sets.sum_by_last_risk_set(all_ones_weights, records.is_exact)
        has_survivors = survivor_weights > 0
        self.event_weights = event_weights
        self.at_risk_weights = event_weights + survivor_weights

        with np.errstate(divide="ignore"):
            event_odds = event_weights / survivor_weights
        self.hazard = np.log1p(event_odds)
        self.hazard_derivative = np.where(has_survivors, 1 + event_odds, 0.0)
        self.greenwood_variances = np.where(has_survivors, event_odds / self.at_risk_weights, 0.0)
        event_loglik = event_weights @ np.log(event_weights / self.at_risk_weights)
        survivor_cumhaz = survivor_weights[has_survivors] @ self.hazard[has_survivors]
        self.loglik = float(event_loglik - survivor_cumhaz)

    def compute_variance(self, coefficients: np.ndarray) -> float:
        return self._product_limit.compute_variance(coefficients)

    def compute_cumhaz_variance(self, start_index: int, stop_indices: np.ndarray) -> np.ndarray:
        return self._product_limit.compute_cumhaz_variance(start_index, stop_indices)

    def compute_row_derivatives(self, coefficients: np.ndarray) -> np.ndarray:
        influence_term = self.differentiate_rates(coefficients * self.hazard_derivative)
        return influence_term.compute_row_totals(self.risk_sets)

    def compute_estimates(
        self,
        request: PredictionRequest,
        given: float,
        follow_up_end: float,
        conf_type: str = DEFAULT_CONF_TYPE,
    ) -> CurveEstimates:
        """Return the log-scale estimates for `request`, conditional on survival to time `given`.

        The cumulative hazard is Nelson-Aalen's. Estimates after `follow_up_end` are NaN, unless
        survival has reached 0. `conf_type` is the scale of the intervals for probabilities.
        """
        if request.kind == "cumhaz":
            return self._nelson_aalen.compute_estimates(request, given, follow_up_end)
        return super().compute_estimates(request, given, follow_up_end, conf_type)

    def differentiate_rates(
        self, coefficients: np.ndarray, event_mask: np.ndarray | None = None
    ) -> InfluenceTerm:
        """Differentiate `coefficients @ event_rates` with respect to the row weights.

        An event rate is the weight of the events at one time divided by the weight at risk. With
        `event_mask`, only the events of those rows count.
        """
        if event_mask is None:
            event_mask = self.records.is_exact
            event_weights = self.event_weights
        else:
            event_weights = self.risk_sets.sum_by_last_risk_set(self.weights, event_mask)
        event_jump_sizes = coefficients / self.at_risk_weights
        jumps = event_mask * np.append(0, event_jump_sizes)[self.risk_sets.stop_indices]
        return InfluenceTerm(jumps, event_jump_sizes * event_weights / self.at_risk_weights)

    def count_at_risk(self, times: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the number at risk at each of `times`, with frequency weights `counts` by row."""
        sorted_times, time_indices = np.unique(times * (1 - TIE_TOLERANCE), return_inverse=True)

        def count_at_or_after(row_times: np.ndarray) -> np.ndarray:
            bin_indices = sorted_times.searchsorted(row_times, "right")
            bin_counts = np.bincount(bin_indices, counts, len(times) + 1)
            return bin_counts[:0:-1].cumsum()[::-1][time_indices]

        stop, _, entry = self.records
        # Rows that enter at time 0 are at risk at time 0.
        not_yet_entered_counts = (
            0 if entry is None else count_at_or_after(np.where(entry > 0, entry, -1))
        )
        return count_at_or_after(stop) - not_yet_entered_counts

    def count_censored(self, counts: np.ndarray) -> np.ndarray:
        """Return the number censored from each event time to the next.

        `counts` holds each row's frequency weight.
        """
        is_censored = ~self.records.is_exact
        step_indices = count_times_up_to(self.upper, self.records.lower[is_censored])
        return np.bincount(step_indices, counts[is_censored], len(self.upper) + 1)[1:]

    @cached_property
    def _nelson_aalen(self) -> StepFunction:
        """The Nelson-Aalen estimate, whose increments are events divided by the number at risk."""
        event_rates = self.event_weights / self.at_risk_weights
        if self.robust_variance is None:
            variances = event_rates / self.at_risk_weights
            return _IndependentIncrements(self.upper, event_rates, variances)
        return _RobustIncrements(self, self.robust_variance, event_rates, np.ones(len(event_rates)))

    @cached_property
    def _product_limit(self) -> StepFunction:
        """The Kaplan-Meier estimate, whose hazard increments are -log(1 - events / at risk)."""
        if self.robust_variance is None:
            return _IndependentIncrements(self.upper, self.hazard, self.greenwood_variances)
        return _RobustIncrements(self, self.robust_variance, self.hazard, self.hazard_derivative)


class _IndependentIncrements(StepFunction):
    """A step function whose `hazard` increments at `times` are independent, with `variances`."""

    def __init__(self, times: np.ndarray, hazard: np.ndarray, variances: np.ndarray) -> None:
        self.lower = self.upper = times
        self.hazard = hazard
        self._variances = variances

    def compute_variance(self, coefficients: np.ndarray) -> float:
        return float(coefficients**2 @ self._variances)

    def compute_cumhaz_variance(self, start_index: int, stop_indices: np.ndarray) -> np.ndarray:
        return np.append(0, self._variances[start_index:].cumsum())[stop_indices - start_index]


class _RobustIncrements(StepFunction):
    """A survival step function with cumulative `hazard` increments and robust variances.

    Each increment is a function of the ratio of events to number at risk in the Kaplan-Meier
    `curve`, and `hazard_derivative` is its derivative with respect to that ratio.
    """

    def __init__(
        self,
        curve: KaplanMeier,
        robust_variance: RobustVariance,
        hazard: np.ndarray,
        hazard_derivative: np.ndarray,
    ) -> None:
        self.lower = self.upper = curve.upper
        self.hazard = hazard
        self._curve = curve
        self._robust_variance = robust_variance
        self._hazard_derivative = hazard_derivative

    def compute_variance(self, coefficients: np.ndarray) -> float:
        influence_term = self._curve.differentiate_rates(coefficients * self._hazard_derivative)
        return self._robust_variance.compute_variance(influence_term)

    def compute_cumhaz_variance(self, start_index: int, stop_indices: np.ndarray) -> np.ndarray:
        step_indices = np.arange(len(self.hazard))
        is_step_after_start = step_indices >= start_index
        if len(stop_indices) == 1:
            return np.array(
                [self.compute_variance(is_step_after_start & (step_indices < stop_indices[0]))]
            )
        influence_term = self._curve.differentiate_rates(
            is_step_after_start * self._hazard_derivative
        )
        return self._robust_variance.compute_running_variance([influence_term], [1.0], stop_indices)
