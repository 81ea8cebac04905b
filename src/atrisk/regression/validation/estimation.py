"""External validation, cross-validation and the bootstrap correction for optimism."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.confidence_level import validate_confidence_level
from atrisk.core.types import DataLike
from atrisk.data.row_selection import select_dataset_rows
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import AtriskError, DataError, ModelError, get_choice
from atrisk.metrics.estimates import summarise_estimate
from atrisk.metrics.predictions import parse_horizons
from atrisk.metrics.recalibration import list_group_rows, list_spline_rows
from atrisk.metrics.sample import EvaluationSample, SampleOptions
from atrisk.regression.validation.model import ValidatedModel
from atrisk.regression.validation.resampling import Resample, assign_folds, draw_bootstrap_rows
from atrisk.regression.validation.result import Validation
from atrisk.regression.validation.scoring import (
    MetricKey,
    RowPredictions,
    estimate_metrics,
    predict_rows,
)

MAX_TIME_COUNT = 100
MAX_REFIT_COUNT = 10_000
_DEFAULT_FOLD_COUNT = 10
_DEFAULT_REPLICATE_COUNT = 200
_MIN_REPLICATE_COUNT = 20
_MAX_FAILED_PROPORTION = 0.1
_CURVE_COLUMNS = ["time", "predicted", "estimate", "std.error", "conf.low", "conf.high"]


class MethodOptions(NamedTuple):
    """The options of `Fit.validate` that select and configure the method."""

    method: str | None
    folds: int | None
    replicates: int | None
    seed: int | None

    def resolve_method(self, has_new_data: bool) -> str:
        """Return "external", "cv" or "bootstrap", or raise ModelError if the options conflict."""
        methods = {name: name for name in ("external", "cv", "bootstrap")}
        default_method = "external" if has_new_data else "cv"
        method = get_choice("method", self.method or default_method, methods)
        if has_new_data != (method == "external"):
            raise ModelError(
                'method="external" needs newdata. The methods "cv" and "bootstrap" resample the '
                "fitted rows, and take none."
            )
        for name, count, owner, minimum in (
            ("folds", self.folds, "cv", 2),
            ("replicates", self.replicates, "bootstrap", _MIN_REPLICATE_COUNT),
        ):
            if count is None:
                continue
            if method != owner:
                raise ModelError(f'{name} applies only to method="{owner}".')
            if not isinstance(count, int | np.integer) or not minimum <= count <= MAX_REFIT_COUNT:
                raise ModelError(
                    f"{name} must be an integer from {minimum} to {MAX_REFIT_COUNT:,}, "
                    f"not {count!r}."
                )
        if self.seed is not None and not (
            isinstance(self.seed, int | np.integer) and self.seed >= 0
        ):
            raise ModelError(f"seed must be a non-negative integer, not {self.seed!r}.")
        return method


def validate_model(
    model: ValidatedModel,
    newdata: DataLike | None,
    times: ArrayLike,
    response: str | None,
    sample_options: SampleOptions,
    method_options: MethodOptions,
    level: float,
) -> Validation:
    """Validate `model`. `Fit.validate` documents the other arguments and their fields."""
    validate_confidence_level(level)
    model.validate_kind()
    method = method_options.resolve_method(newdata is not None)
    if newdata is not None:
        dataset, notes = model.read_new_dataset(newdata, response, sample_options)
    else:
        if response is not None or any(sample_options._replace(given=None)):
            raise ModelError(
                "response, cause, entry, weights, weight_type and cluster describe newdata. "
                "Resampling uses those of the fit."
            )
        dataset, notes = model.get_training_dataset(), []
    summary_lines = dataset.data_summary.format_lines()
    if newdata is None:
        all_rows = Resample.from_dataset(dataset, bool(model.fit.predictor.cluster_columns))
        dataset = all_rows.apply_to(dataset)
    sample = model.build_sample(dataset, sample_options.given)
    time_points = np.unique(parse_horizons(times, sample.given))
    if len(time_points) > MAX_TIME_COUNT:
        raise ModelError(f"times has {len(time_points)} values, and the limit is {MAX_TIME_COUNT}.")
    # Under a random effect, a subject's start-stop rows are not separate factors of a likelihood.
    has_log_scores = model.of is None and not (
        dataset.is_start_stop and model.predictor.has_random_effect
    )
    if method == "bootstrap" and dataset.has_only_right_censoring:
        has_log_scores = False
    predictions = predict_rows(model.predictor, sample, time_points, has_log_scores)
    estimates, metric_notes = estimate_metrics(sample, time_points, predictions)
    apparent_values = {key: estimate.value for key, estimate in estimates.items()}
    optimism: dict[MetricKey, float] = {}
    title = "External validation"
    if newdata is None:
        rng = np.random.default_rng(method_options.seed)
        resampler = _Resampler(model, all_rows, dataset, sample, time_points, predictions, rng)
        if method == "cv":
            fold_count = method_options.folds or _DEFAULT_FOLD_COUNT
            title = f"{fold_count}-fold cross-validation"
            predictions = resampler.predict_out_of_fold(fold_count)
            estimates, metric_notes = estimate_metrics(sample, time_points, predictions)
        else:
            replicate_count = method_options.replicates or _DEFAULT_REPLICATE_COUNT
            title = f"Bootstrap validation with {replicate_count:,} replicates"
            optimism, predictions = resampler.estimate_optimism(replicate_count, notes)

    rows = []
    for key, estimate in estimates.items():
        row: dict[str, Any] = {
            "metric": key[0],
            "time": key[1],
            **summarise_estimate(sample, estimate, level),
        }
        if method == "bootstrap":
            for column in ("estimate", "conf.low", "conf.high"):
                row[column] -= optimism.get(key, np.nan)
        rows.append(row if newdata is not None else row | {"apparent": apparent_values.get(key)})
    calibrated_times = [time for name, time in estimates if name == "observed_expected"]
    groups, curve = _tabulate_calibration(sample, time_points, predictions, calibrated_times, level)
    if sample.given:
        notes.append(f"Risks are conditional on being event-free at time {sample.given:g}.")
    cause_text = "" if model.of is None else f", for the cause {model.of!r}"
    return Validation(
        table=pd.DataFrame(rows),
        calibration=groups,
        smooth_calibration=curve,
        method=method,
        level=level,
        heading=[
            f"{title} of the {model.predictor.title} model{cause_text}",
            model.fit.formula,
            *summary_lines,
        ],
        notes=[*notes, *metric_notes],
    )


def _tabulate_calibration(
    sample: EvaluationSample,
    times: np.ndarray,
    predictions: RowPredictions,
    calibrated_times: list[float],
    level: float,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the grouped and smooth calibration curves at those `times` in `calibrated_times`."""
    group_rows, spline_rows = [], []
    for time, risks in zip(times.tolist(), predictions.risks, strict=True):
        if time in calibrated_times:
            outcomes = sample.weight_outcomes(time)
            group_rows += list_group_rows(sample, outcomes, risks, None, level)
            with suppress(DataError):  # the risks can have too few distinct values
                spline_rows += list_spline_rows(sample, outcomes, risks, None, level)
    return (
        pd.DataFrame(group_rows, columns=_CURVE_COLUMNS),
        pd.DataFrame(spline_rows, columns=_CURVE_COLUMNS),
    )


class _Resampler(NamedTuple):
    """Refits `model` to resamples of `all_rows`, which form `dataset`.

    `sample` is the part of `dataset` that is evaluated, and `apparent` holds the predictions of the
    original fit for it at `times`.
    """

    model: ValidatedModel
    all_rows: Resample
    dataset: SurvivalDataset
    sample: EvaluationSample
    times: np.ndarray
    apparent: RowPredictions
    rng: np.random.Generator

    def predict_out_of_fold(self, fold_count: int) -> RowPredictions:
        """Return each row's predictions from the model fitted to the other folds."""
        sample = self.sample
        is_evaluated = sample.dataset.used_row_mask
        has_target_event = np.zeros(len(self.dataset), bool)
        has_target_event[is_evaluated] = sample.has_target_event
        folds = assign_folds(self.dataset, has_target_event, fold_count, self.rng)
        risks = np.empty_like(self.apparent.risks)
        log_scores = None if self.apparent.log_scores is None else np.empty(len(sample.dataset))
        for fold in np.unique(folds[is_evaluated]).tolist():
            is_held_out = folds[is_evaluated] == fold
            fold_sample = replace(
                sample,
                dataset=select_dataset_rows(sample.dataset, is_held_out),
                has_target_event=sample.has_target_event[is_held_out],
            )
            try:
                training_rows = self.all_rows.select_rows(np.flatnonzero(folds != fold))
                predictor = self.model.refit(training_rows)
                predictions = predict_rows(
                    predictor, fold_sample, self.times, log_scores is not None
                )
            except AtriskError as error:
                raise type(error)(f"Without fold {fold + 1} of {fold_count}: {error}") from None
            risks[:, is_held_out] = predictions.risks
            if log_scores is not None:
                log_scores[is_held_out] = predictions.log_scores
        return RowPredictions(risks, log_scores)

    def estimate_optimism(
        self, replicate_count: int, notes: list[str]
    ) -> tuple[dict[MetricKey, float], RowPredictions]:
        """Return the mean optimism of each metric, and out-of-bag predictions for the rows.

        Any failed replicates are reported in `notes`.
        """
        differences = defaultdict(list)
        out_of_bag_risks = self.apparent.risks.copy()
        failure_count = 0
        for _ in range(replicate_count):
            row_indices, cluster_codes = draw_bootstrap_rows(self.dataset, self.rng)
            try:
                replicate_differences, risks = self._evaluate_replicate(row_indices, cluster_codes)
            except AtriskError as error:
                failure_count += 1
                if failure_count > _MAX_FAILED_PROPORTION * replicate_count:
                    raise type(error)(
                        f"More than {_MAX_FAILED_PROPORTION:.0%} of the bootstrap replicates "
                        f"failed. The last error was: {error}"
                    ) from None
                continue
            for key, difference in replicate_differences.items():
                differences[key].append(difference)
            is_drawn = np.bincount(row_indices, minlength=len(self.dataset)) > 0
            is_out_of_bag = ~is_drawn[self.sample.dataset.used_row_mask]
            out_of_bag_risks[:, is_out_of_bag] = risks[:, is_out_of_bag]
        if failure_count:
            notes.append(
                f"{failure_count} of {replicate_count} replicates failed, and are omitted."
            )
        min_count = (1 - _MAX_FAILED_PROPORTION) * replicate_count
        optimism = {
            key: float(np.mean(values))
            for key, values in differences.items()
            if len(values) >= min_count
        }
        return optimism, RowPredictions(out_of_bag_risks, None)

    def _evaluate_replicate(
        self, row_indices: np.ndarray, cluster_codes: np.ndarray | None
    ) -> tuple[dict[MetricKey, float], np.ndarray]:
        """Refit to the rows at `row_indices`, whose clusters have the new `cluster_codes`.

        Return by metric its value on those rows minus that on `sample`, and the risks in `sample`.
        """
        sample, has_log_scores = self.sample, self.apparent.log_scores is not None
        predictor = self.model.refit(self.all_rows.select_rows(row_indices, cluster_codes))
        replicate_dataset = Resample(row_indices, cluster_codes).apply_to(self.dataset)
        replicate_sample = EvaluationSample.from_dataset(
            replicate_dataset, self.model.of, sample.given
        )
        replicate_sample = replace(replicate_sample, last_bound=sample.last_bound)
        estimates = []
        for evaluated_sample in (replicate_sample, sample):
            predictions = predict_rows(predictor, evaluated_sample, self.times, has_log_scores)
            estimates.append(estimate_metrics(evaluated_sample, self.times, predictions).estimates)
        training, test = estimates
        differences = {key: training[key].value - test[key].value for key in training.keys() & test}
        return differences, predictions.risks
