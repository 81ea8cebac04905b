"""Gray's (1988) test that groups have the same cumulative incidence of one cause.

A group's score is its observed minus expected events, where its risk set is enlarged by the factor
(1 - F) / S to represent the rows with competing events. F is its cumulative incidence, and S its
all-cause survival. Unless a function says otherwise, arrays have shape (groups, event times).
"""

import numpy as np

from atrisk.errors import ModelError
from atrisk.nonparametric.influence import RobustVariance
from atrisk.nonparametric.logrank import LogrankScores
from atrisk.nonparametric.logrank_corrections import (
    compute_deficit_covariance,
    compute_inflation_factors,
)
from atrisk.nonparametric.risk_sets import RiskSets
from atrisk.nonparametric.weighted_records import WeightedRecords

MAX_GROUPS = 50
MAX_CELLS = 6_000_000  # groups times rows


def compute_gray_scores(
    weighted_rows: WeightedRecords,
    event_mask: np.ndarray,
    group_indices: np.ndarray,
    stratum_indices: np.ndarray,
    rho: float,
) -> LogrankScores:
    """Return each group's score for the events in `event_mask`, with the scores' covariance.

    `group_indices` and `stratum_indices` have a value for each of `weighted_rows`. An event time
    has the weight (1 - F)**`rho`, for the pooled cumulative incidence F. The covariance is Gray's
    or, if `weighted_rows` have sampling units, that of the infinitesimal jackknife.
    """
    group_count = int(group_indices.max()) + 1
    row_count = len(event_mask)
    if group_count > MAX_GROUPS or group_count * row_count > MAX_CELLS:
        raise ModelError(
            f"Gray's test takes up to {MAX_GROUPS} groups and {MAX_CELLS:,} groups times rows, and "
            f"there are {group_count} groups and {row_count:,} rows. Merge groups."
        )
    scores = np.zeros(group_count)
    covariance = np.zeros((group_count, group_count))
    row_derivatives = np.zeros((group_count, row_count))
    residuals = np.zeros(row_count)
    for stratum_index in np.unique(stratum_indices[event_mask]):
        row_mask = stratum_indices == stratum_index
        stratum = _StratumCurves(
            weighted_rows.select_rows(row_mask),
            event_mask[row_mask],
            group_indices[row_mask],
            group_count,
            rho,
        )
        scores += stratum.compute_scores()
        if weighted_rows.units is None:
            covariance += stratum.compute_covariance()
        else:
            row_derivatives[:, row_mask], residuals[row_mask] = stratum.differentiate_scores()
    if (units := weighted_rows.units) is None:
        return LogrankScores(scores, covariance)

    # The small-sample corrections are those of the robust log-rank test.
    records = weighted_rows.records._replace(
        upper=np.where(event_mask, weighted_rows.records.upper, np.inf)
    )
    risk_sets = RiskSets(records.lower, event_mask, records.entry, stratum_indices)
    event_weights = risk_sets.sum_by_last_risk_set(weighted_rows.weights, event_mask)
    event_rates = event_weights / risk_sets.sum_by_risk_set(weighted_rows.weights, split_count=1)
    leverages = RobustVariance(risk_sets, units).compute_leverages(
        weighted_rows.weights, event_rates
    )
    influences = np.array([units.compute_influences(row) for row in row_derivatives])
    covariance = (influences * compute_inflation_factors(leverages)) @ influences.T
    cause_rows = weighted_rows._replace(records=records)
    covariance += compute_deficit_covariance(cause_rows, units, group_indices, residuals)
    return LogrankScores(scores, covariance)


def _divide_or_zero(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Return `numerators / denominators`, or 0 where a denominator is not positive."""
    return numerators / np.where(denominators > 0, denominators, np.inf)


def _shift_to_previous_time(time_series: np.ndarray, first_value: float) -> np.ndarray:
    """Return `time_series` at the previous event time, which is `first_value` before the first."""
    return np.insert(time_series[..., :-1], 0, first_value, axis=-1)


def _sum_over_later_times(time_series: np.ndarray) -> np.ndarray:
    """Return at each event time the sum of `time_series` over the strictly later event times."""
    return time_series.sum(-1, keepdims=True) - time_series.cumsum(-1)


class _StratumCurves:
    """The groups' curves in one stratum, at the times of the events of every cause."""

    def __init__(
        self,
        weighted_rows: WeightedRecords,
        event_mask: np.ndarray,
        group_indices: np.ndarray,
        group_count: int,
        rho: float,
    ) -> None:
        """Estimate the curves, from the arguments that `compute_gray_scores` documents."""
        records = weighted_rows.records
        self._risk_sets = risk_sets = RiskSets(records.lower, records.is_exact, records.entry)
        self._event_mask = event_mask
        self._competing_mask = records.is_exact & ~event_mask
        self._group_masks = group_indices == np.arange(group_count)[:, None]

        def sum_events(row_values: np.ndarray, row_mask: np.ndarray) -> np.ndarray:
            return np.array(
                [
                    risk_sets.sum_by_last_risk_set(row_values, row_mask & m)
                    for m in self._group_masks
                ]
            )

        def sum_at_risk(row_values: np.ndarray) -> np.ndarray:
            return np.array(
                [risk_sets.sum_by_risk_set(row_values * m, 1) for m in self._group_masks]
            )

        # Row counts decide where a sum of weights is exactly 0.
        unit_weights = np.ones(len(event_mask))
        row_counts = sum_at_risk(unit_weights)
        at_risk = sum_at_risk(weighted_rows.weights) * (row_counts > 0)
        events = sum_events(weighted_rows.weights, event_mask)
        competing_events = sum_events(weighted_rows.weights, self._competing_mask)
        step_survival = 1 - _divide_or_zero(events + competing_events, at_risk)
        step_survival[
            (row_counts > 0) & (row_counts == sum_events(unit_weights, records.is_exact))
        ] = 0
        self._survival = step_survival.cumprod(1)
        self._prior_survival = _shift_to_previous_time(self._survival, 1)
        # Rows that enter after their group's survival reaches 0 represent nobody.
        is_represented = self._prior_survival > 0
        self._at_risk = at_risk * is_represented
        self._events = events * is_represented
        self._competing_events = competing_events * is_represented

        incidence = (self._prior_survival * _divide_or_zero(self._events, self._at_risk)).cumsum(1)
        self._enlargements = _divide_or_zero(1 - incidence, self._survival)
        self._prior_enlargements = _shift_to_previous_time(self._enlargements, 1)
        self._enlarged_at_risk = self._at_risk * self._prior_enlargements
        self._sample_sizes = _divide_or_zero(self._at_risk, self._prior_survival)  # the uncensored
        total_events = self._events.sum(0)
        self._pooled_hazard = _divide_or_zero(total_events, self._enlarged_at_risk.sum(0))
        self._pooled_increments = _divide_or_zero(total_events, self._sample_sizes.sum(0))
        self._pooled_incidence = self._pooled_increments.cumsum()
        self._prior_complement = 1 - _shift_to_previous_time(self._pooled_incidence, 0)
        self._time_weights = self._prior_complement.clip(0) ** rho

    def compute_scores(self) -> np.ndarray:
        """Return each group's weighted sum of observed minus expected events."""
        return (self._events - self._enlarged_at_risk * self._pooled_hazard) @ self._time_weights

    def compute_covariance(self) -> np.ndarray:
        """Return Gray's estimate of the covariance of the scores under the null hypothesis."""
        group_count = len(self._group_masks)
        total_size = self._sample_sizes.sum(0)
        total_events = self._events.sum(0)
        size_proportions = _divide_or_zero(self._sample_sizes, total_size)
        null_hazard = self._pooled_increments / np.where(
            self._prior_complement == 0, np.inf, self._prior_complement
        )
        covariance = np.zeros((group_count, group_count))
        for index, indicator in enumerate(np.eye(group_count)):
            at_risk = self._at_risk[index]
            prior_survival = self._prior_survival[index]
            competing_events = self._competing_events[index]
            direct_effects = (indicator[:, None] - size_proportions) * self._sample_sizes[index]
            direct_effects *= self._time_weights
            later_effects = _sum_over_later_times(direct_effects * null_hazard)
            null_enlargements = _divide_or_zero(1 - self._pooled_incidence, self._survival[index])

            tie_factors = 1 - _divide_or_zero(
                (total_events - 1).clip(0), total_size * prior_survival - 1
            )
            variances = tie_factors * _divide_or_zero(
                prior_survival * self._pooled_increments, at_risk
            )
            event_effects = direct_effects + (1 - null_enlargements) * later_effects
            covariance += (event_effects * variances) @ event_effects.T

            tie_factors = 1 - _divide_or_zero((competing_events - 1).clip(0), at_risk - 1)
            variances = tie_factors * _divide_or_zero(
                prior_survival**2 * competing_events, at_risk**2
            )
            competing_effects = null_enlargements * later_effects
            covariance += (competing_effects * variances) @ competing_effects.T
        return covariance

    def differentiate_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores' derivatives in the row weights, and the rows' martingale residuals.

        The shapes are (groups, rows) and (rows,). The weights of the event times are held fixed.
        """
        risk_sets = self._risk_sets
        derivatives = np.zeros(self._group_masks.shape)
        residuals = self._event_mask.astype(float)
        proportions = _divide_or_zero(self._enlarged_at_risk, self._enlarged_at_risk.sum(0))
        for index, group_mask in enumerate(self._group_masks):
            at_risk = self._at_risk[index]
            null_rates = self._pooled_hazard * self._prior_enlargements[index]
            residuals -= group_mask * risk_sets.sum_by_row(null_rates)

            is_score_group = np.arange(len(proportions))[:, None] == index
            direct_effects = (is_score_group - proportions) * self._time_weights * (at_risk > 0)
            # An event changes the group's enlargement factor at every later time.
            later_effects = _sum_over_later_times(
                direct_effects * self._pooled_hazard * self._sample_sizes[index]
            )
            later_effects *= _divide_or_zero(self._prior_survival[index], at_risk)
            later_effects *= self._survival[index] > 0
            competing_effects = -later_effects * self._enlargements[index]
            event_effects = later_effects + competing_effects
            compensators = direct_effects * null_rates
            compensators += event_effects * _divide_or_zero(self._events[index], at_risk)
            compensators += competing_effects * _divide_or_zero(
                self._competing_events[index], at_risk
            )

            cumulative_compensators = np.pad(compensators.cumsum(1), [(0, 0), (1, 0)])
            stop_indices = risk_sets.stop_indices[group_mask]
            derivatives[:, group_mask] = -cumulative_compensators[:, stop_indices]
            if risk_sets.start_indices is not None:
                start_indices = risk_sets.start_indices[group_mask]
                derivatives[:, group_mask] += cumulative_compensators[:, start_indices]
            for row_mask, jumps in (
                (group_mask & self._event_mask, direct_effects + event_effects),
                (group_mask & self._competing_mask, competing_effects),
            ):
                derivatives[:, row_mask] += jumps[:, risk_sets.stop_indices[row_mask] - 1]
        return derivatives, residuals
