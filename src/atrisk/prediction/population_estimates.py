"""The table of `standardise`: a population's mean curve under each covariate setting."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from atrisk.core.prediction import PredictionRequest
from atrisk.core.row_violations import RowViolation
from atrisk.data.covariates import CovariateReader, Covariates
from atrisk.prediction.new_data import NewData, build_table, read_complete_rows
from atrisk.prediction.predictor import Predictor
from atrisk.prediction.sampling_design import SamplingDesign
from atrisk.prediction.standardisation import Population, standardise_curves


def tabulate_population_estimates(
    predictor: Predictor,
    request: PredictionRequest,
    population: NewData,
    *,
    reader: CovariateReader,
    sampling_design: SamplingDesign,
    cluster_columns: Sequence[str],
    covariate_settings: Sequence[Mapping[str, Any]],
    contrast: str | None,
    given: float,
    is_random_sample: bool | None,
) -> pd.DataFrame:
    """Return the table of `Fit.standardise` for `request`, with rows for `covariate_settings`.

    `reader` encodes the covariates of `population` for `predictor`. `sampling_design` and
    `cluster_columns` are those of the fit. `is_random_sample` is whether `population` is a sample,
    whose variation adds to the variance; None decides that from its rows. `contrast` and `given`
    are as in `Fit.standardise`.
    """
    population_table = build_table(
        reader, population, optional_columns=sampling_design.population_columns
    )
    sampling_design.validate_one_row_per_subject(population_table)
    row_options: dict[str, float | str] = {"given": given, "weights": 1.0}
    if sampling_design.weight_column and population_table.has_column(sampling_design.weight_column):
        row_options["weights"] = sampling_design.weight_column
    first_setting_rows = read_complete_rows(
        reader, population_table.assign_constants(covariate_settings[0]), **row_options
    )
    start_times = first_setting_rows.option_values["given"]
    weights = first_setting_rows.option_values["weights"]
    sampling_units = sampling_design.find_sampling_units(
        population_table, first_setting_rows.is_complete, weights, is_random_sample, cluster_columns
    )
    normalised_weights = weights / weights.sum()

    @lru_cache(maxsize=1)  # besides the first setting's design matrices, retain only the latest
    def read_covariates(setting_index: int) -> Covariates:
        setting_table = population_table.assign_constants(covariate_settings[setting_index])
        setting_rows = read_complete_rows(reader, setting_table, **row_options)
        violation = RowViolation(
            setting_rows.is_complete != first_setting_rows.is_complete,
            "lack a value for a setting",
            "Every setting is averaged over the same rows. Fill in their missing values, or "
            "drop them.",
        )
        population_table.raise_for_violations([violation], {})
        return setting_rows.covariates

    def build_population(setting_index: int) -> Population:
        covariates = (
            read_covariates(setting_index) if setting_index else first_setting_rows.covariates
        )
        return Population(covariates, start_times, normalised_weights, sampling_units)

    # Under left truncation, the strata of a Cox model can start at different times. All
    # settings are then conditioned on the latest of those.
    conditioning_times = np.zeros(0)
    for index in range(len(covariate_settings)):
        row_conditioning_times = predictor.get_conditioning_times(
            build_population(index).covariates, start_times
        )
        conditioning_times = np.union1d(conditioning_times, row_conditioning_times)
    latest_conditioning_time = conditioning_times[-1]
    if len(conditioning_times) > 1 and not start_times.any():
        predictor = predictor.with_default_start(latest_conditioning_time)

    request, estimates = standardise_curves(
        predictor, request, build_population, len(covariate_settings), contrast
    )
    reported_settings = covariate_settings if contrast is None else covariate_settings[1:]
    setting_tables = [
        request.tabulate_estimates(estimate, {name: (value,) for name, value in setting.items()})
        for estimate, setting in zip(estimates, reported_settings, strict=True)
    ]
    population_estimates = pd.concat(setting_tables, ignore_index=True)
    if latest_conditioning_time:
        population_estimates.insert(len(covariate_settings[0]), "given", latest_conditioning_time)
    return population_estimates.assign(n=first_setting_rows.covariates.row_count)
