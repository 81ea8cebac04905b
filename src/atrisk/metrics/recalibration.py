"""Comparison of observed with predicted risks: overall, in groups, and by regression."""

from typing import NamedTuple

import numpy as np

from atrisk.errors import DataError, ModelError
from atrisk.metrics.estimates import Estimate, summarise_estimate
from atrisk.metrics.horizon_metrics import estimate_mean, validate_both_outcomes
from atrisk.metrics.product_limit import HorizonOutcomes, ProductLimit
from atrisk.metrics.sample import EvaluationSample
from atrisk.nonparametric.time_ranks import TimeRanks

MAX_POINT_COUNT = 200
_EVENTS_PER_GROUP = 20
_SPLINE_POINT_COUNT = 50
_KNOT_PROBABILITIES = 0.1, 0.5, 0.9
_MAX_ITERATIONS = 100
_MAX_LOG_HAZARD = 30.0  # beyond this, a risk is 0 or 1 to about 13 digits


class _Regression(NamedTuple):
    """The `coefficients` of a binary regression, and their influence, of shape (columns, rows)."""

    coefficients: np.ndarray
    influence: np.ndarray


def estimate_observed_expected_ratio(
    sample: EvaluationSample, outcomes: HorizonOutcomes, risks: np.ndarray
) -> Estimate:
    """Return the risk of `outcomes` divided by the population mean of `risks` in `sample`."""
    observed = estimate_mean(outcomes, outcomes.is_case)
    if sample.has_delayed_entry:  # the rows that entered have lower risks than the population
        expected = estimate_mean(outcomes, risks)
    else:
        entry_ranks = sample.product_limit.entry_ranks
        weights = sample.dataset.row_weights * (entry_ranks == entry_ranks.min())
        mean_risk = float(np.average(risks, weights=weights))
        expected = Estimate(mean_risk, weights * (risks - mean_risk) / weights.sum())
    if not expected.value:
        raise DataError(f"Every predicted risk at time {outcomes.time:g} is 0.")
    ratio = observed.value / expected.value
    return Estimate(
        ratio, (observed.influence - ratio * expected.influence) / expected.value, "log"
    )


def estimate_calibration_slope(outcomes: HorizonOutcomes, risks: np.ndarray) -> Estimate:
    """Return the coefficient of `risks` in a complementary log-log regression of `outcomes`."""
    log_hazards = _to_log_cumulative_hazards(outcomes, risks)
    design = np.array([np.ones(len(risks)), log_hazards - log_hazards.mean()])
    regression = _fit_regression(outcomes, design)
    return Estimate(float(regression.coefficients[1]), regression.influence[1], "identity")


def list_spline_rows(
    sample: EvaluationSample,
    outcomes: HorizonOutcomes,
    risks: np.ndarray,
    point_count: int | None,
    level: float,
) -> list[dict[str, float]]:
    """Return `point_count` table rows along a smooth calibration curve of `risks`.

    The curve is a restricted cubic spline with three knots, on the complementary log-log scale.
    It spans the 1st to the 99th percentile of `risks`.
    """
    point_count = _validate_point_count(_SPLINE_POINT_COUNT if point_count is None else point_count)
    log_hazards = _to_log_cumulative_hazards(outcomes, risks)
    knots = np.unique(_compute_quantiles(sample, log_hazards, np.array(_KNOT_PROBABILITIES)))

    def build_design(values: np.ndarray) -> np.ndarray:
        columns = [np.ones(len(values)), values - knots.mean()]
        if len(knots) == len(_KNOT_PROBABILITIES):
            cubes = np.maximum(values - knots[:, None], 0) ** 3
            proportion = (knots[2] - knots[1]) / (knots[2] - knots[0])
            columns.append(np.array([-proportion, 1, proportion - 1]) @ cubes / np.ptp(knots) ** 2)
        return np.array(columns)

    regression = _fit_regression(outcomes, build_design(log_hazards))
    lowest, highest = _compute_quantiles(sample, risks, np.array([0.01, 0.99]))
    predicted_risks = np.linspace(lowest, highest, point_count)
    point_designs = build_design(_to_log_cumulative_hazards(outcomes, predicted_risks)).T
    rows = []
    for predicted_risk, design in zip(predicted_risks.tolist(), point_designs, strict=True):
        hazard = np.exp(design @ regression.coefficients)
        influence = hazard * np.exp(-hazard) * (design @ regression.influence)
        summary = summarise_estimate(sample, Estimate(-np.expm1(-hazard), influence), level)
        rows.append({"time": outcomes.time, "predicted": predicted_risk, **summary})
    return rows


def list_group_rows(
    sample: EvaluationSample,
    outcomes: HorizonOutcomes,
    risks: np.ndarray,
    group_count: int | None,
    level: float,
) -> list[dict[str, float]]:
    """Return a table row for each of `group_count` quantile groups of `risks`.

    Equal risks are in one group, so there can be fewer groups.
    """
    dataset = sample.dataset
    if group_count is None:
        counts = dataset.row_weights if dataset.weight_type == "frequency" else 1
        event_count = np.sum(counts * outcomes.is_case)
        group_count = int(np.clip(event_count // _EVENTS_PER_GROUP, 2, 10))
    probabilities = np.arange(1, _validate_point_count(group_count)) / group_count
    group_indices = np.searchsorted(_compute_quantiles(sample, risks, probabilities), risks)
    rows = []
    for group_index in np.unique(group_indices):
        is_member = group_indices == group_index
        if sample.has_delayed_entry:  # a group's own early risk sets are too small
            masses = outcomes.masses * is_member
            if not (total_mass := masses.sum()):
                continue
            observed_risk = float(masses @ outcomes.is_case / total_mass)
            gradient = is_member * (outcomes.is_case - observed_risk) / total_mass
            observed = Estimate(observed_risk, outcomes.compute_influence(gradient))
        else:
            entry_ranks = sample.product_limit.entry_ranks
            masses = dataset.row_weights * is_member * (entry_ranks == entry_ranks.min())
            observed = _estimate_group_risk(sample, is_member, outcomes.time)
        predicted_risk = float(np.average(risks, weights=masses))
        summary = summarise_estimate(sample, observed, level)
        rows.append({"time": outcomes.time, "predicted": predicted_risk, **summary})
    return rows


def _estimate_group_risk(sample: EvaluationSample, is_member: np.ndarray, time: float) -> Estimate:
    """Return the Aalen-Johansen risk by `time` in the rows `is_member`, or NaN if it is unknown."""
    times, stop, entry = sample.ranks
    ranks = TimeRanks(times, stop[is_member], None if entry is None else entry[is_member])
    dataset = sample.dataset
    product_limit = ProductLimit(
        ranks, dataset.row_weights[is_member], dataset.has_event[is_member]
    )
    try:
        outcomes = HorizonOutcomes(product_limit, sample.has_target_event[is_member], time)
    except DataError:  # the group's follow-up ends before `time`
        return Estimate(np.nan, np.full(len(stop), np.nan))
    estimate = estimate_mean(outcomes, outcomes.is_case)
    influence = np.zeros(len(stop))
    influence[is_member] = estimate.influence
    return Estimate(estimate.value, influence)


def _validate_point_count(count: int) -> int:
    """Return `count`, the `groups` option, or raise ModelError if it is out of range."""
    if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_POINT_COUNT:
        raise ModelError(f"groups must be an integer from 1 to {MAX_POINT_COUNT}, not {count!r}.")
    return count


def _compute_quantiles(
    sample: EvaluationSample, values: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Return the quantiles of `values` at `probabilities`, with the row weights of `sample`."""
    weights = sample.dataset.row_weights
    return np.quantile(values, probabilities, weights=weights, method="inverted_cdf")


def _to_log_cumulative_hazards(outcomes: HorizonOutcomes, risks: np.ndarray) -> np.ndarray:
    """Return the complementary log-log of `risks`, which are predictions of `outcomes`."""
    if not risks.all():
        raise DataError(
            f"Some predicted risks at time {outcomes.time:g} are 0, which is infinite on the scale "
            'of the calibration slope. Use calibration_curve with method="groups".'
        )
    # A risk that rounds to 1 stands for the nearest lower probability.
    return np.log(-np.log1p(-np.minimum(risks, np.nextafter(1, 0))))


def _fit_regression(outcomes: HorizonOutcomes, design: np.ndarray) -> _Regression:
    """Fit a complementary log-log regression of `outcomes` on `design`, of shape (columns, rows).

    The log-likelihood is concave, so Newton's method with step halving finds any maximum.
    """
    validate_both_outcomes(outcomes)
    masses, is_case = outcomes.masses, outcomes.is_case

    def evaluate(coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log-likelihood, and by row its derivative and its negative curvature."""
        hazards = np.exp(np.clip(coefficients @ design, -10 * _MAX_LOG_HAZARD, _MAX_LOG_HAZARD))
        risks = -np.expm1(-hazards)
        case_scores = hazards * np.exp(-hazards) / risks
        log_probabilities = np.where(is_case, np.log(risks), -hazards)
        curvatures = np.where(is_case, case_scores * (hazards / risks - 1), hazards)
        return masses @ log_probabilities, np.where(is_case, case_scores, -hazards), curvatures

    coefficients = np.zeros(len(design))
    coefficients[0] = np.log(-np.log1p(-(masses @ is_case)))
    log_likelihood, scores, curvatures = evaluate(coefficients)
    for _ in range(_MAX_ITERATIONS):
        information = (design * masses * curvatures) @ design.T
        if np.linalg.cond(information) > 1e12:
            break
        step = np.linalg.solve(information, design @ (masses * scores))
        if np.abs(step).max() < 1e-9 * (1 + np.abs(coefficients).max()):
            gradients = np.linalg.solve(information, design * scores)
            influence = np.array([outcomes.compute_influence(row) for row in gradients])
            return _Regression(coefficients, influence)
        while (candidate := evaluate(coefficients + step))[0] < log_likelihood - 1e-12:
            step /= 2
        coefficients = coefficients + step
        log_likelihood, scores, curvatures = candidate
    raise DataError(
        f"The calibration slope at time {outcomes.time:g} has no finite estimate: the predicted "
        'risks are constant, or separate the outcomes. Use calibration_curve with method="groups".'
    )
