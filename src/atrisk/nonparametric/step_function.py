"""The base class of nonparametric survival curves, represented by cumulative hazard increments."""

from abc import ABC, abstractmethod

import numpy as np

from atrisk.core.prediction import CurveEstimates, PredictionRequest, compute_step_quantiles
from atrisk.errors import ModelError
from atrisk.nonparametric.interval_scales import DEFAULT_CONF_TYPE, apply_interval_scale
from atrisk.numerics.tied_times import TIE_TOLERANCE, count_times_up_to


class StepFunction(ABC):
    """A survival curve that is multiplied by exp(-hazard) within each interval (lower, upper].

    Attributes:
        lower: The lower bound of each step's interval, equal to `upper` for an exact time.
        upper: The upper bound of each step's interval, in increasing order.
        hazard: The cumulative hazard increment of each step, infinite if survival falls to 0.
        loglik: The maximised nonparametric log-likelihood.
    """

    lower: np.ndarray
    upper: np.ndarray
    hazard: np.ndarray
    loglik: float

    @abstractmethod
    def compute_variance(self, coefficients: np.ndarray) -> float:
        """Return the variance of `coefficients @ hazard`, excluding infinite increments."""

    @abstractmethod
    def compute_cumhaz_variance(self, start_index: int, stop_indices: np.ndarray) -> np.ndarray:
        """Return the variance of `hazard[start_index:stop].sum()` for each of `stop_indices`."""

    def compute_row_derivatives(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the derivative of `coefficients @ hazard` with respect to each row's weight."""
        raise NotImplementedError

    def compute_estimates(
        self,
        request: PredictionRequest,
        given: float,
        follow_up_end: float,
        conf_type: str = DEFAULT_CONF_TYPE,
    ) -> CurveEstimates:
        """Return the log-scale estimates for `request`, conditional on survival to time `given`.

        Estimates after `follow_up_end` are NaN, unless survival has reached 0. Confidence intervals
        for probabilities and quantiles use the scale `conf_type`.

        Raises:
            ModelError: If `request` is for a hazard rate, or `given` is inside a step's interval.
        """
        start_index = int(count_times_up_to(self.upper, given)) if given else 0
        if request.target == "hazard":
            raise ModelError(
                "A nonparametric curve is a step function, so it has no hazard rate. Use fit() "
                'with dist="spline" to estimate one.'
            )
        if self._is_inside_step(given):
            raise ModelError(
                f"The curve is not identifiable at given={given:g}, which is inside an interval "
                f"that contains events. Use given={self.lower[start_index]:g} or "
                f"given={self.upper[start_index]:g}."
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            if request.target == "quantile":
                return self._estimate_log_quantiles(request, start_index, conf_type)
            if request.target == "rmst":
                estimates = self._estimate_log_rmst(start_index, given, request.points)
            else:
                scale = DEFAULT_CONF_TYPE if request.kind == "cumhaz" else conf_type
                estimates = self._estimate_log_cumhaz_at_times(request, start_index, scale)
        end_index = count_times_up_to(self.upper, follow_up_end)
        has_survivors = self.hazard[start_index:end_index].sum() < np.inf
        is_after_follow_up = request.points > follow_up_end * (1 + TIE_TOLERANCE)
        return estimates.mask_with_nan(is_after_follow_up & has_survivors)

    def estimate_log_cumhaz(self, start_index: int, stop_indices: np.ndarray) -> CurveEstimates:
        """Return the log of `hazard[start_index:stop].sum()` for each of `stop_indices`."""
        cumhaz = np.append(0, self.hazard[start_index:].cumsum())[stop_indices - start_index]
        return _to_log_estimates(cumhaz, self.compute_cumhaz_variance(start_index, stop_indices))

    def _is_inside_step(self, times: np.ndarray | float) -> np.ndarray:
        """Return whether each of `times` is strictly inside a Turnbull interval with mass."""
        next_step_lower_bounds = np.append(self.lower, np.inf)[count_times_up_to(self.upper, times)]
        return next_step_lower_bounds * (1 + TIE_TOLERANCE) < times

    def _estimate_log_quantiles(
        self, request: PredictionRequest, start_index: int, conf_type: str
    ) -> CurveEstimates:
        """Return the log survival time quantiles at the probabilities in `request`.

        The curve's first `start_index` hazard increments are excluded. The confidence bounds invert
        pointwise intervals on the scale `conf_type`.
        """
        stop_indices = np.arange(start_index, np.searchsorted(self.upper, np.inf)) + 1
        log_cumhaz = self.estimate_log_cumhaz(start_index, stop_indices)
        log_cumhaz = apply_interval_scale(log_cumhaz, conf_type, request.critical_value)
        return compute_step_quantiles(
            self.upper[stop_indices - 1], log_cumhaz, request.points, request.critical_value
        )

    def _estimate_log_cumhaz_at_times(
        self, request: PredictionRequest, start_index: int, conf_type: str
    ) -> CurveEstimates:
        """Return the log cumulative hazard from step `start_index` to each time in `request`.

        Its confidence bounds come from the scale `conf_type` of survival.
        """

        def estimate_up_to(stop_indices: np.ndarray) -> CurveEstimates:
            estimates = self.estimate_log_cumhaz(start_index, stop_indices)
            return apply_interval_scale(estimates, conf_type, request.critical_value)

        stop_indices = count_times_up_to(self.upper, request.points)
        is_inside_step = self._is_inside_step(request.points)
        estimates_before_step = estimate_up_to(stop_indices)
        if not is_inside_step.any():
            return estimates_before_step
        # The curve is not identifiable inside a step, so the confidence interval covers the values
        # on both sides of the step.
        estimates_after_step = estimate_up_to(stop_indices + is_inside_step)
        lower_bound = estimates_before_step.compute_confidence_bounds(request.critical_value)[0]
        upper_bound = np.fmax(
            estimates_after_step.compute_confidence_bounds(request.critical_value)[1],
            estimates_after_step.value,
        )
        return estimates_before_step.mask_with_nan(is_inside_step)._replace(
            explicit_bounds=(lower_bound, upper_bound)
        )

    def _estimate_log_rmst(
        self, start_index: int, given: float, times: np.ndarray
    ) -> CurveEstimates:
        """Return the log restricted mean survival time from `given` to each of `times`.

        `start_index` is the first step after `given`.
        """
        restricted_means = []
        variances = []
        for time in times:
            restricted_mean, coefficients = self.differentiate_rmst(start_index, given, time)
            restricted_means.append(restricted_mean)
            variances.append(self.compute_variance(coefficients))
        return _to_log_estimates(np.array(restricted_means), np.array(variances))

    @np.errstate(divide="ignore", invalid="ignore")
    def differentiate_rmst(
        self, start_index: int, given: float, time: float
    ) -> tuple[float, np.ndarray]:
        """Return the restricted mean from `given` to `time`, and minus its gradient in `hazard`.

        `start_index` is the first step after `given`. The probability mass of each step is
        distributed uniformly over its interval.
        """
        lower = self.lower[start_index:]
        upper = self.upper[start_index:]
        survival = np.exp(-np.append(0, self.hazard[start_index:].cumsum()))
        time_inside_step = np.clip(time - lower, 0, upper - lower)
        proportion_of_step_elapsed = np.where(
            time_inside_step > 0, time_inside_step / (upper - lower), 0.0
        )
        # The expected time lost before `time`, given an event in each step.
        expected_time_lost = (
            np.maximum(time - upper, 0) + time_inside_step * proportion_of_step_elapsed / 2
        )
        time_lost_bounds = np.concatenate([[time - given], expected_time_lost, [0]])
        survival_curve_areas = survival * -np.diff(time_lost_bounds)
        remaining_areas = survival_curve_areas[:0:-1].cumsum()[::-1]
        return survival_curve_areas.sum(), np.append(np.zeros(start_index), remaining_areas)


def _to_log_estimates(values: np.ndarray, variances: np.ndarray) -> CurveEstimates:
    """Convert one curve's positive `values` and their `variances` to log-scale estimates."""
    return CurveEstimates.from_positive_values(values[None], np.sqrt(variances)[None, :, None])
