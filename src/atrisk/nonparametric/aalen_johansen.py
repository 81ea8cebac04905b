"""The Aalen-Johansen estimator of cumulative incidence under competing risks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.errors import ModelError
from atrisk.nonparametric.influence import InfluenceTerm
from atrisk.nonparametric.kaplan_meier import KaplanMeier
from atrisk.numerics.tied_times import TIE_TOLERANCE, count_times_up_to


def parse_incidence_request(kind: str, times: ArrayLike | None, level: float) -> PredictionRequest:
    """Return the request for the cumulative incidence at `times`, with confidence `level`.

    Raises:
        ModelError: If `kind` is neither "risk" nor "incidence".
    """
    if str(kind).casefold() not in ("risk", "incidence"):
        raise ModelError(
            f'With competing risks, predict the "risk" of each cause, not {kind!r}. The result of '
            'curve() also has "rmtl", the restricted mean time lost to each cause.'
        )
    return PredictionRequest.from_options("risk", times, None, level)


@np.errstate(divide="ignore", invalid="ignore")
def to_cloglog_estimates(risk: np.ndarray, loadings: np.ndarray) -> CurveEstimates:
    """Transform the probabilities `risk` and their errors to the complementary log-log scale.

    `loadings` expresses the errors as multipliers of standard normal variables. Confidence
    intervals on that scale map back into [0, 1].
    """
    risk = np.minimum(risk, 1.0)
    return CurveEstimates.from_positive_values(-np.log1p(-risk), loadings / (1 - risk[..., None]))


def estimate_cumulative_incidence(
    all_cause_curve: KaplanMeier,
    event_mask: np.ndarray,
    given: float,
    times: np.ndarray,
    follow_up_end: float,
) -> CurveEstimates:
    """Return the cumulative incidence from `given` to `times` of the events in `event_mask`.

    `all_cause_curve` is the curve for an event of any cause. The variance is robust if that curve's
    is, and otherwise by the delta method from the multinomial counts at each time. Estimates after
    `follow_up_end` are NaN, unless all-cause survival has reached 0.
    """
    start_index = count_times_up_to(all_cause_curve.upper, given) if given else 0
    stop_indices = count_times_up_to(all_cause_curve.upper, times)
    at_risk = all_cause_curve.at_risk_weights[start_index:]
    cause_rates = (
        all_cause_curve.risk_sets.sum_by_last_risk_set(all_cause_curve.weights, event_mask)[
            start_index:
        ]
        / at_risk
    )
    survival = np.exp(-np.append(0, all_cause_curve.hazard[start_index:].cumsum()))
    survival_before_step = survival[:-1]
    incidence_increments = survival_before_step * cause_rates
    incidence_by_step = incidence_increments.cumsum()

    def sum_up_to_times(step_values: np.ndarray) -> np.ndarray:
        return np.append(0, step_values.cumsum())[stop_indices - start_index]

    def pad_to_all_steps(step_values: np.ndarray) -> np.ndarray:
        return np.pad(step_values, (start_index, 0))

    risk = sum_up_to_times(incidence_increments)
    if all_cause_curve.robust_variance is None:
        # The variance is a quadratic in `risk`, with coefficients that are cumulative sums.
        greenwood_variances = all_cause_curve.greenwood_variances[start_index:]
        increments_per_at_risk = incidence_increments / at_risk
        linear_variance_terms = greenwood_variances * incidence_by_step + increments_per_at_risk
        constant_variance_terms = (
            greenwood_variances * incidence_by_step** 2
            + increments_per_at_risk
            * (2 * incidence_by_step + survival_before_step - incidence_increments)
        )
        variance = (
            risk**2 * sum_up_to_times(greenwood_variances)
            - 2 * risk * sum_up_to_times(linear_variance_terms)
            + sum_up_to_times(constant_variance_terms)
        )
    else:
        # d risk = sum of survival * d cause_rate - (risk - incidence_by_step) * d hazard.
        hazard_derivative = all_cause_curve.hazard_derivative[start_index:]
        cause_rate_influence = all_cause_curve.differentiate_rates(
            pad_to_all_steps(survival_before_step), event_mask
        )
        incidence_weighted_hazard_influence = all_cause_curve.differentiate_rates(
            pad_to_all_steps(incidence_by_step * hazard_derivative)
        )
        risk_independent_influence = InfluenceTerm(
            cause_rate_influence.jumps + incidence_weighted_hazard_influence.jumps,
            cause_rate_influence.compensator + incidence_weighted_hazard_influence.compensator,
        )
        hazard_influence = all_cause_curve.differentiate_rates(pad_to_all_steps(hazard_derivative))
        variance = all_cause_curve.robust_variance.compute_running_variance(
            [risk_independent_influence, hazard_influence], [1.0, -risk], stop_indices
        )
    standard_errors = np.sqrt(np.maximum(variance, 0))
    estimates = to_cloglog_estimates(risk[None], standard_errors[None, :, None])
    return estimates.mask_with_nan(
        (times > follow_up_end * (1 + TIE_TOLERANCE)) & (survival[-1] > 0)
    )


class IncidenceFunctional(NamedTuple):
    """A weighted sum of cumulative incidence increments, with its gradient by event time."""

    value: float
    cause_rate_gradient: np.ndarray  # with respect to the event rates of the cause
    all_cause_rate_gradient: np.ndarray  # with respect to the event rates of all causes together

    def differentiate_by_row(self, curve: KaplanMeier, event_mask: np.ndarray) -> InfluenceTerm:
        """Return the derivatives in the row weights of the all-cause `curve`.

        `event_mask` marks the events of the cause.
        """
        cause_term = curve.differentiate_rates(self.cause_rate_gradient, event_mask)
        all_cause_term = curve.differentiate_rates(self.all_cause_rate_gradient)
        return InfluenceTerm(
            cause_term.jumps + all_cause_term.jumps,
            cause_term.compensator + all_cause_term.compensator,
        )

    def compute_variance(self, curve: KaplanMeier, event_mask: np.ndarray) -> float:
        """Return the variance, which is robust if that of the all-cause `curve` is.

        `event_mask` marks the events of the cause.
        """
        influence_term = self.differentiate_by_row(curve, event_mask)
        if curve.robust_variance is not None:
            return curve.robust_variance.compute_variance(influence_term)
        # The counts at each event time are multinomial.
        second_moment = curve.weights @ influence_term.jumps**2
        return float(max(second_moment - curve.at_risk_weights @ influence_term.compensator**2, 0))


def compute_incidence_functional(
    curve: KaplanMeier, event_mask: np.ndarray, given: float, time: float, is_time_lost: bool
) -> IncidenceFunctional:
    """Return the cumulative incidence from `given` to `time` of the events in `event_mask`.

    If `is_time_lost`, return the area under it instead. `curve` is that of an event of any cause.
    """
    start_index = count_times_up_to(curve.upper, given) if given else 0
    step_slice = slice(start_index, count_times_up_to(curve.upper, time))
    cause_gradient = np.zeros(len(curve.upper))
    cumhaz = np.append(0, curve.hazard[step_slice].cumsum())
    cause_gradient[step_slice] = np.exp(-cumhaz[:-1])
    if is_time_lost:
        cause_gradient *= np.maximum(time - curve.upper, 0)
    cause_weights = curve.risk_sets.sum_by_last_risk_set(curve.weights, event_mask)
    partial_sums = (cause_gradient * cause_weights / curve.at_risk_weights).cumsum()
    total = partial_sums[-1] if len(partial_sums) else 0.0
    all_cause_gradient = (partial_sums - total) * curve.hazard_derivative
    all_cause_gradient[:start_index] = 0
    return IncidenceFunctional(total, cause_gradient, all_cause_gradient)


def estimate_time_lost(
    all_cause_curve: KaplanMeier,
    event_mask: np.ndarray,
    given: float,
    times: np.ndarray,
    follow_up_end: float,
) -> CurveEstimates:
    """Return the log restricted mean time lost to a cause, from `given` to each of `times`.

    The arguments are those of `estimate_cumulative_incidence`.
    """
    time_lost = np.empty((1, len(times)))
    standard_errors = np.empty((1, len(times), 1))
    for index, time in enumerate(times):
        functional = compute_incidence_functional(all_cause_curve, event_mask, given, time, True)
        time_lost[0, index] = functional.value
        standard_errors[0, index] = functional.compute_variance(all_cause_curve, event_mask) ** 0.5
    start_index = count_times_up_to(all_cause_curve.upper, given) if given else 0
    has_survivors = all_cause_curve.hazard[start_index:].sum() < np.inf
    estimates = CurveEstimates.from_positive_values(time_lost, standard_errors)
    return estimates.mask_with_nan((times > follow_up_end * (1 + TIE_TOLERANCE)) & has_survivors)
