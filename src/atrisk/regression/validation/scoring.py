"""The predictions of a fitted model for validation rows, and every metric that applies to them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from atrisk.core.prediction import PredictionRequest
from atrisk.data.covariates import Covariates
from atrisk.errors import AtriskError, DataError, ModelError
from atrisk.metrics.concordance_index import estimate_concordance
from atrisk.metrics.estimates import Estimate
from atrisk.metrics.horizon_metrics import (
    HorizonMetric,
    estimate_auc,
    estimate_brier_score,
    estimate_scaled_brier_score,
)
from atrisk.metrics.log_score import (
    compute_interpolated_log_scores,
    compute_log_scores,
    estimate_mean_log_score,
)
from atrisk.metrics.predictions import validate_baseline_risks
from atrisk.metrics.recalibration import (
    estimate_calibration_slope,
    estimate_observed_expected_ratio,
)
from atrisk.metrics.sample import EvaluationSample
from atrisk.prediction.predictor import Predictor

type MetricKey = tuple[str, float]  # the name of a metric, and its time

_DIAGONAL_BLOCK_SIZE = 128  # the rows that are each evaluated at all of their times
_EVENTS_PER_PIECE = 20
_MAX_PIECE_COUNT = 10
_MAX_RISK_BEFORE_ENTRY = 0.01
_LOG_HAZARD_DECIMALS = 11  # rounding keeps the risks of equal covariates tied


class RowPredictions(NamedTuple):
    """The `risks` of rows, of shape (times, rows), and their log-likelihoods if computed."""

    risks: np.ndarray
    log_scores: np.ndarray | None


class MetricEstimates(NamedTuple):
    """The `estimates` of the metrics, and `notes` on those that were omitted."""

    estimates: dict[MetricKey, Estimate]
    notes: list[str]


def predict_rows(
    predictor: Predictor, sample: EvaluationSample, times: np.ndarray, needs_log_scores: bool
) -> RowPredictions:
    """Return the predictions of `predictor` at `times` for the rows of `sample`."""
    covariates = sample.dataset.covariates
    given = sample.given
    if predictor.models_subdistribution and given:  # its risks cannot be conditional
        early_risks = -np.expm1(-_predict(predictor, "risk", covariates, np.array([given]), 0.0))
        if early_risks.mean() > _MAX_RISK_BEFORE_ENTRY:
            raise ModelError(
                f"A Fine-Gray model has no risks conditional on being event-free at {given:g}. "
                "Validate a model of the cause-specific hazards."
            )
        given = 0.0
    risks = -np.expm1(-_predict(predictor, "risk", covariates, times, given))
    if np.isnan(risks).any():
        time = times[np.isnan(risks).any(axis=1)].min()
        raise ModelError(
            f"The model has no prediction at time {time:g} for some rows, since that is outside "
            "the follow-up of the rows that it was fitted to. Choose other times."
        )
    log_scores = _predict_log_scores(predictor, sample, times.max()) if needs_log_scores else None
    return RowPredictions(risks, log_scores)


def estimate_metrics(
    sample: EvaluationSample, times: np.ndarray, predictions: RowPredictions
) -> MetricEstimates:
    """Return every metric of `predictions` at the increasing `times` that is valid for `sample`."""
    result = MetricEstimates({}, [])
    horizon = float(times[-1])

    def add_metric(name: str, time: float, estimate_metric: Callable[[], Estimate]) -> None:
        try:
            result.estimates[name, time] = estimate_metric()
        except DataError as error:
            result.notes.append(f"{name} is omitted. {error}")

    def estimate_index(weighting: str) -> Estimate:
        return estimate_concordance(sample, predictions.risks[-1], weighting, horizon)[0]

    if sample.dataset.has_only_right_censoring:
        outcomes_by_time = [sample.weight_outcomes(time) for time in times.tolist()]
        if not (sample.has_competing_risks or sample.has_delayed_entry):
            add_metric("harrell_concordance", horizon, partial(estimate_index, "harrell"))
        add_metric("uno_concordance", horizon, partial(estimate_index, "uno"))
        metrics: dict[str, HorizonMetric] = {
            "auc": estimate_auc,
            "brier_score": estimate_brier_score,
            "scaled_brier_score": estimate_scaled_brier_score,
            "observed_expected": partial(estimate_observed_expected_ratio, sample),
            "calibration_slope": estimate_calibration_slope,
        }
        try:
            validate_baseline_risks(sample, predictions.risks)
        except AtriskError as error:
            result.notes.append(f"The AUC, Brier score and calibration are omitted. {error}")
            metrics = {}
        for name, estimate_metric in metrics.items():
            for outcomes, risks in zip(outcomes_by_time, predictions.risks, strict=True):
                add_metric(name, outcomes.time, partial(estimate_metric, outcomes, risks))
    else:
        horizon = sample.last_bound
        result.notes.append(
            "Under interval censoring or right truncation, only the log-likelihood is valid."
        )
    if predictions.log_scores is not None:
        mean_score = estimate_mean_log_score(sample, predictions.log_scores)
        result.estimates["log_likelihood", horizon] = mean_score
    return result


@np.errstate(over="ignore")
def _predict(
    predictor: Predictor, kind: str, covariates: Covariates, times: np.ndarray, given: float
) -> np.ndarray:
    """Return the hazard if `kind` is "hazard", or else -log(1 - risk), with shape (times, rows)."""
    request = PredictionRequest.from_options(kind, times, None, 0.95)
    request = request._replace(needs_standard_errors=False)
    batch_size = max(predictor.max_batch_cells // len(times), 1)
    batches = []
    for start in range(0, covariates.row_count, batch_size):
        batch = covariates.select_rows(slice(start, start + batch_size))
        start_times = np.full(batch.row_count, given)
        batches.append(predictor.estimate_curves(request, batch, start_times, None).value)
    return np.exp(np.concatenate(batches).round(_LOG_HAZARD_DECIMALS).T)


def _predict_log_scores(
    predictor: Predictor, sample: EvaluationSample, horizon: float
) -> np.ndarray:
    """Return each row's log-likelihood, with right-censored records censored at `horizon`."""
    covariates = sample.dataset.covariates
    if not sample.dataset.has_only_right_censoring:
        horizon = sample.last_bound
    if predictor.get_step_times(covariates) is not None:
        return _predict_piecewise_log_scores(predictor, sample, horizon)

    def predict_at_row_times(kind: str, row_times: np.ndarray) -> np.ndarray:
        blocks = []
        for start in range(0, len(row_times), _DIAGONAL_BLOCK_SIZE):
            block = slice(start, start + _DIAGONAL_BLOCK_SIZE)
            block_covariates = covariates.select_rows(block)
            values = _predict(predictor, kind, block_covariates, row_times[block], sample.given)
            blocks.append(values.diagonal().copy())
        return np.concatenate(blocks)

    return compute_log_scores(
        sample,
        partial(predict_at_row_times, "cumhaz"),
        partial(predict_at_row_times, "hazard"),
        horizon,
    )


def _predict_piecewise_log_scores(
    predictor: Predictor, sample: EvaluationSample, horizon: float
) -> np.ndarray:
    """Return each row's log-likelihood up to `horizon`, under a smoothed step function.

    The hazard is constant between quantiles of the steps of `predictor`. The knots do not depend
    on the outcomes in `sample`, so the score stays proper.
    """
    covariates = sample.dataset.covariates
    step_times = np.asarray(predictor.get_step_times(covariates))
    step_times = step_times[(step_times > sample.given) & (step_times <= horizon)]
    piece_count = int(np.clip(len(step_times) // _EVENTS_PER_PIECE, 2, _MAX_PIECE_COUNT))
    knot_indices = np.arange(1, piece_count) * len(step_times) // piece_count - 1
    inner_knots = np.unique(step_times[knot_indices[knot_indices >= 0]])
    knots = np.append(inner_knots, horizon)
    cumulative_hazards = _predict(predictor, "risk", covariates, knots, sample.given)
    if not sample.dataset.has_only_right_censoring and len(inner_knots):
        # The estimate's tail can be infinite or undefined, so the mean earlier hazard continues.
        extension = (horizon - sample.given) / (inner_knots[-1] - sample.given)
        last_values = cumulative_hazards[-1]
        extended_values = cumulative_hazards[-2] * extension
        cumulative_hazards[-1] = np.where(np.isfinite(last_values), last_values, extended_values)
    return compute_interpolated_log_scores(sample, knots, -np.expm1(-cumulative_hazards), None)
