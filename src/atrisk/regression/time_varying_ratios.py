"""The hazard or odds ratios of time-varying terms, at chosen times or in each period."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.numeric_options import parse_nonnegative_numbers
from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import MAIN_MATRIX_NAME, Covariates
from atrisk.errors import ModelError
from atrisk.formula.term_structure import ModelTerm, list_model_terms
from atrisk.inference.fitted_model import FittedModel
from atrisk.prediction.predictor import Predictor

_QUARTILE_PROBABILITIES = 0.25, 0.5, 0.75
_MAX_TIME_COUNT = 50


class EffectTime(NamedTuple):
    """A time or period for which a table shows the ratios of a time-varying term.

    Attributes:
        label: Its text, such as "at time 12".
        time: The time at which the ratios are evaluated.
        period: The bounds (start, stop] within which they are constant, or None.
    """

    label: str
    time: float
    period: tuple[float, float] | None = None


def list_time_varying_terms(fit: FittedModel) -> list[ModelTerm]:
    """Return the terms of the formula of `fit` that its option `time_varying` names."""
    varying_columns = set(fit.predictor.time_varying_columns)
    if not varying_columns:
        return []
    model_terms = list_model_terms(fit._reader.encoders[MAIN_MATRIX_NAME])
    return [term for term in model_terms if varying_columns.intersection(term.labels)]


def parse_effect_times(fit: FittedModel, times: ArrayLike | None) -> list[float]:
    """Return the validated option `times` of a table of `fit`.

    The default is the quartiles of the event times, rounded to the fewest digits, from two, that
    keep them distinct. The result is empty if `fit` has no smoothly time-varying term.
    """
    model_terms = list_time_varying_terms(fit)
    if all(fit.predictor.get_cut_times(term.labels[0]) for term in model_terms):
        if times is not None:
            raise ModelError(
                'times= applies only to a time_varying term of the form "log(t)", "t" or "spline".'
            )
        return []
    if times is not None:
        parsed_times = np.unique(parse_nonnegative_numbers("times", times))
        if not 0 < len(parsed_times) <= _MAX_TIME_COUNT or not parsed_times.all():
            raise ModelError(f"times= needs from 1 to {_MAX_TIME_COUNT} times above 0.")
        return list(map(float, parsed_times))
    quartiles = np.unique(estimate_event_time_quantiles(fit, _QUARTILE_PROBABILITIES))
    for digit_count in itertools.count(2):
        rounded_times = sorted({float(f"{time:.{digit_count}g}") for time in quartiles})
        if len(rounded_times) == len(quartiles):
            break
    return rounded_times


def estimate_event_time_quantiles(fit: FittedModel, probabilities: ArrayLike) -> np.ndarray:
    """Return the quantiles at `probabilities` of the positive event times of `fit`.

    If the rows are not in memory, they are approximated from the model's baseline hazard.
    """
    event_times = fit.predictor.get_baseline_times()
    if fit.has_rows:
        dataset = fit.get_dataset()
        lower, upper, _ = dataset.records
        event_times = (lower + upper)[dataset.has_event] / 2
    log_times = np.log(event_times[event_times > 0])
    log_quantiles = np.quantile(log_times, np.asarray(probabilities, float))
    return np.asarray(np.exp(log_quantiles))


def list_effect_times(fit: FittedModel, term: ModelTerm, times: list[float]) -> list[EffectTime]:
    """Return the periods of the time-varying `term` of `fit`, or `times` if it is smooth."""
    cut_times = fit.predictor.get_cut_times(term.labels[0])
    if not cut_times:
        return [EffectTime(f"at time {time:.10g}", time) for time in times]
    periods = [
        EffectTime(f"time {start:.10g} to {stop:.10g}", stop, (start, stop))
        for start, stop in itertools.pairwise([0.0, *cut_times])
    ]
    last_cut = cut_times[-1]
    return [*periods, EffectTime(f"after time {last_cut:.10g}", 2 * last_cut, (last_cut, math.inf))]


def depends_on_reference_row(fit: FittedModel) -> bool:
    """Return whether a time-varying ratio of `fit` depends on the row at which it is evaluated."""
    return not fit.predictor.uses_partial_likelihood and fit.predictor.scale == "ph"


def has_ratios_at_times(fit: FittedModel) -> bool:
    """Return whether `estimate_log_ratios_at_time` gives the ratio that `fit` names.

    It does not for a mixture, or if the reference row needs means of rows that are not in memory.
    """
    if not fit.interpretation.has_named_ratio:
        return False
    variables = (variable for term in list_time_varying_terms(fit) for variable in term.variables)
    return (
        fit.has_rows
        or not depends_on_reference_row(fit)
        or all(variable.levels for variable in variables)
    )


def build_reference_row(fit: FittedModel) -> Covariates:
    """Return a row in the first stratum of `fit`, with indicators at 0 and other columns' means.

    Every column is 0 if the fitted rows are not in memory.
    """
    if not fit.has_rows:
        zero_matrices = {
            name: pd.DataFrame(0.0, [0], list(encoder.column_names))
            for name, encoder in fit._reader.encoders.items()
        }
        return Covariates(1, zero_matrices, None, None)
    covariates = fit.get_dataset().covariates
    matrices = {
        name: matrix.mean().where(~matrix.isin([0, 1]).all(), 0.0).to_frame().T
        for name, matrix in covariates.matrices.items()
    }
    offset = None if covariates.offset is None else covariates.offset.mean(keepdims=True)
    return Covariates(1, matrices, offset, None)


def add_to_row(row: Covariates, differences: pd.Series) -> Covariates:
    """Return `row` with `differences`, indexed by column name, added in each design matrix."""
    matrices = {
        name: matrix + differences.reindex(matrix.columns, fill_value=0.0)
        for name, matrix in row.matrices.items()
    }
    return row._replace(matrices=matrices)


def estimate_log_ratios_at_time(
    fit: FittedModel, time: float, differences: pd.DataFrame
) -> CurveEstimates:
    """Return the log hazard or odds ratios of `fit` at `time`, with shape (rows, 1).

    Each row of `differences` is added to the design matrix's columns in `build_reference_row`, and
    compared with that row. Under a random effect the ratios are conditional.
    """
    predictor = fit.predictor.to_conditional()
    reference = build_reference_row(fit)
    compared_rows = [add_to_row(reference, row) for _, row in differences.iterrows()]
    if predictor.scale == "po":
        reference_odds, *compared_odds = (
            _estimate_log_odds(predictor, time, row) for row in (reference, *compared_rows)
        )
        log_ratios = [
            CurveEstimates(
                odds.value - reference_odds.value, odds.loadings - reference_odds.loadings
            )
            for odds in compared_odds
        ]
    else:
        request = PredictionRequest.from_options("hazard", [time], None, 0.95)
        log_ratios = [
            predictor.estimate_log_hazard_ratios(request, row, reference) for row in compared_rows
        ]
    ratio_estimates = np.concatenate([ratio.value for ratio in log_ratios])
    return CurveEstimates(ratio_estimates, np.concatenate([ratio.loadings for ratio in log_ratios]))


def _estimate_log_odds(predictor: Predictor, time: float, row: Covariates) -> CurveEstimates:
    """Return the log odds of an event by `time` that `predictor` gives for the one `row`."""
    request = PredictionRequest.from_options("cumhaz", [time], None, 0.95)
    log_cumhaz = predictor.estimate_curves(request, row, np.zeros(1), None)
    cumhaz = np.exp(log_cumhaz.value)
    risk = -np.expm1(-cumhaz)
    derivative = cumhaz / risk
    return CurveEstimates(np.log(risk) + cumhaz, log_cumhaz.loadings * derivative[..., None])
