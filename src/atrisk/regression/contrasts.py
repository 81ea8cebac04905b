"""Comparisons of two covariate settings: hazard or time ratios, and contrasts of curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.confidence_level import compute_critical_value
from atrisk.core.hypothesis_tests import compute_normal_p_values
from atrisk.core.links import LOG_LINK
from atrisk.core.numeric_options import parse_nonnegative_number
from atrisk.core.prediction import CurveEstimates, PredictionRequest
from atrisk.data.covariates import MAIN_MATRIX_NAME, Covariates
from atrisk.data.sampling_units import SamplingUnits
from atrisk.errors import ModelError, format_items, parse_choice
from atrisk.inference.fitted_model import FittedModel
from atrisk.inference.parameters import Parameters
from atrisk.prediction.predictor import Predictor
from atrisk.prediction.standardisation import Population, standardise_curves
from atrisk.regression.covariate_settings import (
    Setting,
    assign_setting,
    encode_settings,
    fill_with_zeros,
    list_modifying_columns,
    validate_settings,
)

CONTRAST_COLUMNS = ["quantity", "time", "estimate", "std.error", "conf.low", "conf.high", "p.value"]
_CONTRAST_KINDS = "ratio", "survival", "risk", "rmst", "cumhaz", "mcf"


class ContrastOptions(NamedTuple):
    """The keyword arguments of `Fit.contrast`, which documents them."""

    times: ArrayLike | None
    kind: str | None
    given: float
    effect: str
    level: float


class _SettingPair(NamedTuple):
    """Two covariate settings, as rows from `encode_settings`."""

    compared: Covariates
    reference: Covariates
    set_columns: Sequence[str]  # the data columns that have a value
    unset_columns: Sequence[str]  # the model's other data columns


def tabulate_contrasts(
    fit: FittedModel, compared: Setting, reference: Setting, options: ContrastOptions
) -> pd.DataFrame:
    """Return the table of `Fit.contrast` for the settings `compared` and `reference`."""
    reader = fit._reader
    validate_settings(reader, compared, reference)
    changed_columns = [name for name in compared if compared[name] != reference[name]]
    _validate_modifiers_are_set(fit, changed_columns, compared)
    setting_rows = encode_settings(reader, [compared, reference])
    settings = _SettingPair(
        setting_rows.select_rows(slice(0, 1)),
        setting_rows.select_rows(slice(1, 2)),
        list(compared),
        [name for name in reader.columns if name not in compared],
    )
    fit._select_predictor(options.effect)  # validates `effect`
    if options.times is None and options.given:
        raise ModelError("given= applies only to contrasts at times=, as in times=[12, 24].")
    contrast_tables = []
    for kind in _list_kinds(fit, settings, options):
        if kind == "ratio":
            contrast_tables.append(_tabulate_ratios(fit, settings, options))
        else:
            contrast_tables += _tabulate_curve_contrasts(fit, settings, kind, options)
    contrast_table = pd.concat(contrast_tables, ignore_index=True)
    if fit.predictor.is_net_survival and options.times is not None:
        contrast_table["estimand"] = "net"
    return contrast_table[
        [name for name in (*CONTRAST_COLUMNS, "given", "estimand") if name in contrast_table]
    ]


def _validate_modifiers_are_set(fit: FittedModel, columns: Sequence[str], setting: Setting) -> None:
    """Raise ModelError if the effect of `columns` in `fit` depends on a column not in `setting`."""
    modifying_columns = list_modifying_columns(fit._reader, columns)
    if unset_columns := [name for name in modifying_columns if name not in setting]:
        raise ModelError(
            f"The effect of {format_items(columns)} depends on {format_items(unset_columns)}. Give "
            "those a value in both settings, or average over them with standardise()."
        )


def _list_kinds(fit: FittedModel, settings: _SettingPair, options: ContrastOptions) -> list[str]:
    """Return `options.kind` in a list, or else the kinds that `fit` defines for `settings`."""
    if options.kind is not None:
        return [parse_choice("kind", options.kind, *_CONTRAST_KINDS)]
    if options.times is None or fit._sampling.is_cause_specific:
        return ["ratio"]
    ratio_kinds = ["ratio"] if _are_in_same_stratum(settings) else []
    if ratio_kinds and settings.unset_columns and not _has_subject_rows(fit):
        return ratio_kinds
    if fit.predictor.models_subdistribution:
        return [*ratio_kinds, "risk"]
    if fit._is_event_rate_model:
        return [*ratio_kinds, "mcf"]
    return [*ratio_kinds, "survival", "risk", "rmst"]


def _are_in_same_stratum(settings: _SettingPair) -> bool:
    strata = settings.compared.get_stratum_indices(), settings.reference.get_stratum_indices()
    return np.array_equal(*strata)


def _has_subject_rows(fit: FittedModel) -> bool:
    """Return whether the fitted rows of `fit` are in memory, and are not start-stop rows."""
    return fit.has_rows and not fit.get_dataset().is_start_stop


@np.errstate(invalid="ignore")
def combine_coefficients(parameters: Parameters, weights: pd.DataFrame) -> CurveEstimates:
    """Return linear combinations of `parameters`, with shape (rows of `weights`, 1).

    Each column of `weights` is named after a parameter. An infinite estimate affects only the
    combinations that give it a weight, whose standard errors are NaN.
    """
    indices = pd.Index(parameters.names).get_indexer(weights.columns)
    is_finite = np.isfinite(parameters.values[indices])
    weight_matrix = weights.to_numpy(float)
    contributions = np.where(weight_matrix == 0, 0.0, weight_matrix * parameters.values[indices])
    combined_estimates = contributions.sum(1, keepdims=True)
    loadings = weight_matrix[:, is_finite] @ parameters.covariance_factor[indices[is_finite]]
    loadings = np.where(np.isfinite(combined_estimates), loadings, np.nan)
    return CurveEstimates(combined_estimates, loadings[:, None])


def _tabulate_ratios(
    fit: FittedModel, settings: _SettingPair, options: ContrastOptions
) -> pd.DataFrame:
    """Return the hazard or time ratio between `settings`, with a row for each of any times."""
    if not _are_in_same_stratum(settings):
        raise ModelError(
            "The settings are in different strata, which have no constant ratio. Compare their "
            "survival with times=."
        )
    interpretation = fit.interpretation
    compared = fill_with_zeros(fit._reader, settings.compared)
    reference = fill_with_zeros(fit._reader, settings.reference)
    compared_matrix = compared.matrices[MAIN_MATRIX_NAME]
    differences = compared_matrix - reference.matrices[MAIN_MATRIX_NAME].to_numpy()
    differences = differences.loc[:, differences.any()]
    is_constant = has_constant_ratio(fit, list(differences.columns))
    if options.times is None and not is_constant:
        raise ModelError("The effects change with time. Give times=, as in times=[12, 24].")
    request = PredictionRequest(
        "ratio", "linear", LOG_LINK, np.zeros(1), compute_critical_value(options.level)
    )
    if options.times is not None:
        request = PredictionRequest.from_options("hazard", options.times, None, options.level)
    if is_constant:
        ratio_name = interpretation.ratio_name
        log_offset_ratio = 0.0
        if compared.offset is not None and reference.offset is not None:
            log_offset_ratio = float(compared.offset[0] - reference.offset[0])
        return _tabulate_constant_ratio(
            fit, ratio_name, differences, log_offset_ratio, request, options.level
        )
    predictor, _ = fit._select_predictor(options.effect)
    modifying_columns = _list_hazard_ratio_modifiers(fit, predictor)
    if unset_columns := [name for name in settings.unset_columns if name in modifying_columns]:
        raise ModelError(
            f"The hazard ratio changes with time and can depend on {format_items(unset_columns)}. "
            "Give those a value in both settings."
        )
    log_ratios = predictor.estimate_log_hazard_ratios(request, compared, reference)
    return _tabulate_contrast("hazard ratio", request, log_ratios)


def _list_hazard_ratio_modifiers(fit: FittedModel, predictor: Predictor) -> Sequence[str]:
    """Return the data columns of `fit` that may not cancel from a hazard ratio of `predictor`."""
    if predictor.uses_partial_likelihood:
        return []
    reader = fit._reader
    is_mixture = predictor.has_random_effect or predictor.has_cure_fraction
    if predictor.scale != "ph" or is_mixture or not predictor.time_varying_columns:
        return reader.columns
    # A covariate that only multiplies the cumulative hazard cancels.
    shape_terms = [terms for name, terms in reader.terms.items() if name != MAIN_MATRIX_NAME]
    return [
        *(name for terms in shape_terms for name in terms.columns),
        *(name for expression in reader.strata for name in expression.columns),
    ]


def has_constant_ratio(fit: FittedModel, matrix_columns: Sequence[str]) -> bool:
    """Return whether the effects of the `matrix_columns` of `fit` are the same at all times."""
    if fit.interpretation.is_constant:
        return True
    predictor = fit.predictor
    is_any_time_varying = not set(matrix_columns).isdisjoint(predictor.time_varying_columns)
    has_constant_hazard_ratios = predictor.scale == "ph" and fit.interpretation.has_named_ratio
    return has_constant_hazard_ratios and not is_any_time_varying


def _tabulate_constant_ratio(
    fit: FittedModel,
    ratio_name: str,
    differences: pd.DataFrame,
    log_offset_ratio: float,
    request: PredictionRequest,
    level: float,
) -> pd.DataFrame:
    """Return the ratio `ratio_name` of `fit` at each time of `request`, at confidence `level`.

    The settings differ by the one row `differences` in the design matrix, and by
    `log_offset_ratio` in the offset.
    """
    value, loadings, _ = combine_coefficients(fit.parameters, differences)
    time_count = len(request.points)
    log_ratios = CurveEstimates(
        value.repeat(time_count, 1) + log_offset_ratio, loadings.repeat(time_count, 1)
    )
    contrast_table = _tabulate_contrast(ratio_name, request, log_ratios)
    if fit.profiled_estimates.indices and differences.shape[1] == 1 and not log_offset_ratio:
        # An infinite or penalised coefficient has a profile likelihood interval and test.
        coefficient = fit.tidy(level).set_index("term").loc[differences.columns[0]]
        bounds = coefficient[["conf.low", "conf.high"]].to_numpy(float) * differences.iloc[0, 0]
        contrast_table["conf.low"], contrast_table["conf.high"] = np.exp(np.sort(bounds))
        contrast_table["p.value"] = coefficient["p.value"]
    return contrast_table


def _tabulate_curve_contrasts(
    fit: FittedModel, settings: _SettingPair, kind: str, options: ContrastOptions
) -> list[pd.DataFrame]:
    """Return tables of the difference and the ratio of the prediction `kind` between `settings`."""
    predictor, _ = fit._select_predictor(options.effect)
    request = PredictionRequest.from_options(
        fit._resolve_kind(kind, predictor), options.times, None, options.level
    )
    fit._validate_survival_is_defined(request)
    request = request._replace(averages_hazards=fit._is_event_rate_model)
    given = parse_nonnegative_number("given", options.given)
    request.validate_conditioning_time(given)
    populations = _build_populations(fit, settings, given)
    # Under left truncation the strata can start at different times, and the latest applies to all.
    conditioning_time = max(
        predictor.get_conditioning_times(population.covariates, population.given).max()
        for population in populations
    )
    if not given:
        predictor = predictor.with_default_start(conditioning_time)
    contrast_tables = []
    for contrast in ("difference", "ratio"):
        contrast_request, [estimates] = standardise_curves(
            predictor, request, populations.__getitem__, 2, contrast
        )
        contrast_table = _tabulate_contrast(f"{kind} {contrast}", contrast_request, estimates)
        contrast_tables.append(
            contrast_table.assign(given=conditioning_time) if conditioning_time else contrast_table
        )
    return contrast_tables


def _build_populations(fit: FittedModel, settings: _SettingPair, given: float) -> list[Population]:
    """Return the populations of the reference and the compared setting, known to survive `given`.

    Each is one row if the settings are complete, and otherwise the fitted rows of `fit`.
    """
    setting_rows = settings.reference, settings.compared
    if not settings.unset_columns:
        return [Population(row, np.full(1, given), np.ones(1), None) for row in setting_rows]
    if not _has_subject_rows(fit):
        raise ModelError(
            f"Give {format_items(settings.unset_columns)} a value in both settings, or average "
            "over a population with standardise(). This fit has no table of subjects to average."
        )
    _validate_modifiers_are_set(fit, settings.set_columns, dict.fromkeys(settings.set_columns))
    dataset = fit.get_dataset()
    weights = dataset.row_weights / dataset.row_weights.sum()
    units = SamplingUnits.from_dataset(dataset, bool(fit.predictor.cluster_columns))
    start_times = np.full(len(dataset), given)
    return [
        Population(assign_setting(dataset.covariates, row), start_times, weights, units)
        for row in setting_rows
    ]


def _tabulate_contrast(
    quantity: str, request: PredictionRequest, estimates: CurveEstimates
) -> pd.DataFrame:
    """Return the rows for `estimates` of `quantity`, with p-values for 0 on their link scale."""
    with np.errstate(all="ignore"):
        z_scores = (estimates.value / estimates.standard_error).ravel()
    contrast_table = request.tabulate_estimates(estimates, {"quantity": [quantity]})
    contrast_table["p.value"] = compute_normal_p_values(z_scores)
    return contrast_table
