"""Regression standardisation: estimates averaged over a population, and their contrasts."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, cast

import numpy as np

from atrisk.core.links import IDENTITY_LINK, LOG_LINK
from atrisk.core.prediction import CurveEstimates, PredictionRequest, compute_step_quantiles
from atrisk.data.covariates import Covariates
from atrisk.data.sampling_units import SamplingUnits
from atrisk.errors import ModelError, get_choice
from atrisk.prediction.predictor import Predictor

_MAX_CHUNK_CELLS = 2**22  # rows times points in one evaluation
_MAX_CACHED_CELLS = 2**22  # loadings of the first setting that contrasts reuse
_INITIAL_GRID_SIZE = 256  # event times at which a step function is evaluated before refinement
_REFINED_GRID_SIZE = 16


class Population(NamedTuple):
    """The rows to average predictions over, with one combination of fixed covariate values."""

    covariates: Covariates
    given: np.ndarray  # the time to which each row is known to have survived
    weights: np.ndarray  # normalised to sum to 1
    units: SamplingUnits | None  # None if the rows are fixed, and not a random sample


def standardise_curves(
    predictor: Predictor,
    request: PredictionRequest,
    build_population: Callable[[int], Population],
    setting_count: int,
    contrast: str | None,
) -> tuple[PredictionRequest, list[CurveEstimates]]:
    """Estimate `request` from `predictor`, averaged over each of `setting_count` populations.

    `build_population(index)` returns the population under one setting of covariate values. They are
    built one at a time to bound memory. A `contrast`, "difference" or "ratio", compares each later
    population with the first.

    Return `request`, with the kind and link of any contrast, and a list of estimates by setting.
    """
    reference_population = build_population(0)
    is_step_quantile = (
        request.target == "quantile"
        and predictor.get_step_times(reference_population.covariates) is not None
    )
    if contrast is None:
        estimate_for_population = _estimate_step_quantiles if is_step_quantile else _estimate_curve
        populations = map(build_population, range(setting_count))
        return request, [
            estimate_for_population(predictor, request, population) for population in populations
        ]

    contrast_link = get_choice(
        "contrast", contrast, {"difference": IDENTITY_LINK, "ratio": LOG_LINK}
    )
    if setting_count < 2:
        raise ModelError('A contrast needs two settings, as in at={"treated": ["no", "yes"]}.')
    if is_step_quantile:
        raise ModelError(
            'The quantiles of a step function have no standard error. Contrast the "rmst".'
        )
    populations = map(build_population, range(1, setting_count))
    contrasts = _estimate_contrasts(
        predictor, request, reference_population, populations, contrast_link is LOG_LINK
    )
    return request._replace(kind=contrast, link=contrast_link), contrasts


@np.errstate(all="ignore")
def _estimate_curve(
    predictor: Predictor, request: PredictionRequest, population: Population
) -> CurveEstimates:
    """Return the estimates of `request` from `predictor`, averaged over `population`.

    They are computed in chunks of times, so they have standard errors but no covariances.
    """

    def estimate_chunk(chunk_request: PredictionRequest) -> CurveEstimates:
        return _estimate_population(predictor, chunk_request, population)

    return _concatenate_chunks(
        _iterate_chunks(estimate_chunk, request, population.covariates.row_count, _MAX_CHUNK_CELLS)
    )


@np.errstate(all="ignore")
def _estimate_contrasts(
    predictor: Predictor,
    request: PredictionRequest,
    reference: Population,
    populations: Iterable[Population],
    is_ratio: bool,
) -> list[CurveEstimates]:
    """Return the contrast of each of `populations` with the population `reference`.

    The quantity compared is the average prediction of `request` by `predictor`. The contrast is a
    log ratio if `is_ratio`, and otherwise a difference.
    """
    reference_cache: dict[bytes, CurveEstimates] = {}  # by the points of a chunk

    def estimate_on_contrast_scale(
        chunk_request: PredictionRequest, population: Population
    ) -> CurveEstimates:
        estimates = _estimate_population(predictor, chunk_request, population)
        value = request.link.inverse(estimates.value)
        loadings = request.link.inverse_derivative(estimates.value)[..., None] * estimates.loadings
        if is_ratio:
            return CurveEstimates.from_positive_values(value, loadings)
        return CurveEstimates(value, loadings)

    def estimate_reference(chunk_request: PredictionRequest) -> CurveEstimates:
        points_key = chunk_request.points.tobytes()
        if points_key in reference_cache:
            return reference_cache[points_key]
        estimates = estimate_on_contrast_scale(chunk_request, reference)
        cached_element_count = sum(cached.loadings.size for cached in reference_cache.values())
        if cached_element_count + estimates.loadings.size <= _MAX_CACHED_CELLS:
            reference_cache[points_key] = estimates
        return estimates

    def estimate_contrast(population: Population) -> CurveEstimates:
        def estimate_chunk(chunk_request: PredictionRequest) -> CurveEstimates:
            reference_estimates = estimate_reference(chunk_request)
            setting_estimates = estimate_on_contrast_scale(chunk_request, population)
            return CurveEstimates(
                setting_estimates.value - reference_estimates.value,
                setting_estimates.loadings - reference_estimates.loadings,
            )

        row_count = population.covariates.row_count
        return _concatenate_chunks(
            _iterate_chunks(estimate_chunk, request, row_count, _MAX_CHUNK_CELLS // 2)
        )

    return list(map(estimate_contrast, populations))


def _iterate_chunks(
    estimate_chunk: Callable[[PredictionRequest], CurveEstimates],
    request: PredictionRequest,
    row_count: int,
    max_elements: int,
) -> Iterator[CurveEstimates]:
    """Yield `estimate_chunk(chunk_request)` for successive slices of the times in `request`.

    The first slice has one time. Later slices are sized so that an array of shape (times,
    `row_count`) or (times, covariance factor columns) has about `max_elements` elements.
    """
    chunk_start = 0
    chunk_size = 1
    while chunk_start < len(request.points):
        points = request.points[chunk_start : chunk_start + chunk_size]
        estimates = estimate_chunk(request._replace(points=points))
        yield estimates
        chunk_start += chunk_size
        chunk_size = 1 + max_elements // max(estimates.loadings.shape[-1], row_count)


def _concatenate_chunks(chunks: Iterable[CurveEstimates]) -> CurveEstimates:
    """Concatenate the estimates in `chunks`, keeping standard errors but not covariances."""
    values, standard_errors = zip(
        *((chunk.value, chunk.standard_error) for chunk in chunks), strict=True
    )
    standard_error = np.concatenate(standard_errors, -1)
    return CurveEstimates(np.concatenate(values, -1), standard_error[..., None])


def _estimate_population(
    predictor: Predictor, request: PredictionRequest, population: Population
) -> CurveEstimates:
    """Return the estimates of `request` from `predictor`, averaged over `population`.

    If the population is a random sample, the standard errors include its sampling variance.
    """
    covariates, given, weights, sampling_units = population
    estimates = predictor.estimate_curves(request, covariates, given, weights)
    if sampling_units is None:
        return estimates
    # Scores have mean 0 given the covariates, so the two sources of error are uncorrelated.
    row_influence = _compute_row_influence(
        predictor, request, population, np.exp(estimates.value[0])
    )
    row_influence = np.where(np.isfinite(estimates.value.T), row_influence.T * weights, 0.0)
    loadings = np.concatenate(
        [estimates.loadings, sampling_units.sum_by_unit(row_influence)[None]], axis=-1
    )
    return estimates._replace(loadings=loadings)


def _compute_row_influence(
    predictor: Predictor,
    request: PredictionRequest,
    population: Population,
    population_value: np.ndarray,
) -> np.ndarray:
    """Return the derivative of log(`population_value`) with respect to each row's weight.

    `population_value` is the prediction of `request.target` by `predictor`, averaged over
    `population`. The result has shape (rows, requested times or probabilities).
    """

    def predict_rows(target: str, times: np.ndarray) -> np.ndarray:
        row_request = request._replace(target=target, points=times, needs_standard_errors=False)
        batch_cells = predictor.max_batch_cells if target == "rmst" else _MAX_CHUNK_CELLS // 4
        batch_size = max(batch_cells // len(times), 1)
        log_prediction_batches = []
        for batch_start in range(0, population.covariates.row_count, batch_size):
            batch_slice = slice(batch_start, batch_start + batch_size)
            covariates = population.covariates.select_rows(batch_slice)
            estimates = predictor.estimate_curves(
                row_request, covariates, population.given[batch_slice], None
            )
            log_prediction_batches.append(estimates.value)
        return np.exp(np.concatenate(log_prediction_batches))

    if request.target == "rmst" or request.averages_hazards:
        return predict_rows(request.target, request.points) / population_value - 1
    times = request.points
    if request.target == "quantile":
        times = np.where(np.isfinite(population_value), population_value, population.given[0] + 1)
    cumhaz = predict_rows("cumhaz", times)
    # Each row's survival divided by the population's, shifted so that neither underflows.
    relative_survival = np.exp(cumhaz.min(0) - cumhaz)
    relative_survival /= population.weights @ relative_survival
    if request.target == "cumhaz":
        return (1 - relative_survival) / population_value
    hazards = predict_rows("hazard", times)
    densities = np.where(relative_survival > 0, relative_survival * hazards, 0)
    if request.target == "hazard":
        return densities / population_value - relative_survival
    return (relative_survival - 1) / (population.weights @ densities * times)


def _estimate_step_quantiles(
    predictor: Predictor, request: PredictionRequest, population: Population
) -> CurveEstimates:
    """Return the log quantiles in `request` of a survival step function, with their intervals.

    The function is the mean prediction of `predictor` over `population`. Evaluating it at every
    event time would take quadratic time, so a coarse grid is refined around the quantiles.
    """
    step_times = cast(np.ndarray, predictor.get_step_times(population.covariates))
    if conditioning_time := predictor.get_conditioning_times(
        population.covariates, population.given
    ).max():
        step_times = step_times[step_times > conditioning_time]
    grid_indices = np.zeros(0, int)
    log_cumhaz = np.zeros(0)
    standard_errors = np.zeros(0)
    new_grid_indices = np.linspace(
        0, len(step_times) - 1, min(len(step_times), _INITIAL_GRID_SIZE)
    ).astype(int)
    while True:
        if len(new_grid_indices):
            grid_request = request._replace(target="cumhaz", points=step_times[new_grid_indices])
            estimates = _estimate_curve(predictor, grid_request, population)
            grid_indices = np.append(grid_indices, new_grid_indices)
            order = grid_indices.argsort()
            grid_indices = grid_indices[order]
            log_cumhaz = np.append(log_cumhaz, estimates.value)[order]
            standard_errors = np.append(standard_errors, estimates.standard_error)[order]
        curve = CurveEstimates(log_cumhaz[None], standard_errors[None, :, None])
        quantiles = compute_step_quantiles(
            step_times[grid_indices], curve, request.points, request.critical_value
        )
        crossing_times = np.exp(
            [quantiles.value, *quantiles.compute_confidence_bounds(request.critical_value)]
        )
        # A crossing on a constant segment is the midpoint of two times, so refine on both sides.
        crossing_grid_indices = np.searchsorted(
            step_times[grid_indices], crossing_times[np.isfinite(crossing_times)]
        )
        bracket_indices = grid_indices[
            np.clip(crossing_grid_indices[:, None] + [-2, -1, 0, 1], 0, len(grid_indices) - 1)
        ]
        refined_grid_indices = np.linspace(
            bracket_indices[:, :-1], bracket_indices[:, 1:], _REFINED_GRID_SIZE
        )
        new_grid_indices = np.setdiff1d(refined_grid_indices.astype(int), grid_indices)
        if not len(new_grid_indices):
            return quantiles
