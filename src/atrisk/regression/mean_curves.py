"""A model's curves averaged over fitted rows, for comparison with nonparametric estimates."""

import numpy as np

from atrisk.core.prediction import PredictionRequest
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.fitted_model import FittedModel
from atrisk.prediction.predictor import Predictor


def compute_mean_count(fit: FittedModel, row_indices: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the expected number of recurrent events by each of `times` under `fit`.

    It is averaged over the training rows `row_indices`.
    """
    predictor = fit.predictor.to_conditional() if fit.predictor.has_random_effect else fit.predictor
    mean_frailty = float(fit.frailty.moments[0]) if fit.frailty is not None else 1.0
    return mean_frailty * _average_over_risk_sets(predictor, fit.get_dataset(), row_indices, times)


def compute_mean_survival(
    fit: FittedModel, row_indices: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return the survival at `times` under `fit`, averaged over the training rows `row_indices`.

    It is conditional on survival to `times[0]`.
    """
    dataset = fit.get_dataset()

    def average_survival(evaluation_times: np.ndarray) -> np.ndarray:
        cumhaz = _compute_cumhaz(fit.predictor, dataset, row_indices, evaluation_times, times[0])
        return np.average(np.exp(-cumhaz), axis=0, weights=dataset.row_weights[row_indices])

    if dataset.records.entry is None:
        survival = average_survival(times)
    else:
        survival = np.exp(-_average_over_risk_sets(fit.predictor, dataset, row_indices, times))
    if (
        dataset.right_truncation_times is None
        or (max_truncation_time := dataset.right_truncation_times[row_indices].max()) == np.inf
    ):
        return survival
    # The nonparametric curve is conditional on an event by the last right-truncation time.
    survival_at_truncation = average_survival(np.array([max_truncation_time]))
    return (survival - survival_at_truncation) / (1 - survival_at_truncation)


def _compute_cumhaz(
    predictor: Predictor,
    dataset: SurvivalDataset,
    row_indices: np.ndarray,
    times: np.ndarray,
    given: float,
) -> np.ndarray:
    """Return the cumulative hazard of `predictor` from the time `given` to each of `times`.

    The result has shape (rows, times), for the rows `row_indices` of `dataset`.
    """
    covariates = dataset.covariates.select_rows(row_indices)
    request = PredictionRequest.from_options("cumhaz", times, None, 0.95)
    start_times = np.full(len(row_indices), given)
    return np.exp(predictor.estimate_curves(request, covariates, start_times, None).value)


def _average_over_risk_sets(
    predictor: Predictor, dataset: SurvivalDataset, row_indices: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return at `times` the integral of the mean hazard of `predictor` among the rows at risk.

    The rows are `row_indices` of `dataset`. A nonparametric cumulative hazard estimates this.
    """
    lower, upper, entry = (np.asarray(field)[row_indices, None] for field in dataset.records)
    midpoints = (times[1:] + times[:-1]) / 2
    exit_times = np.where(upper < np.inf, upper, lower)
    is_at_risk = (entry < midpoints) & (midpoints <= exit_times)
    at_risk_weights = dataset.row_weights[row_indices, None] * is_at_risk
    cumhaz_increments = np.diff(_compute_cumhaz(predictor, dataset, row_indices, times, times[0]))
    weighted_increment_sums = np.where(is_at_risk, at_risk_weights * cumhaz_increments, 0).sum(0)
    mean_cumhaz_increments = weighted_increment_sums / np.maximum(at_risk_weights.sum(0), 1e-300)
    return np.append(0, mean_cumhaz_increments.cumsum())
