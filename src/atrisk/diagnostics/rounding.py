"""Detection of coarsely rounded event times, and their effect on the estimates."""

import numpy as np
import pandas as pd

from atrisk.data.summary import RECORD_TYPES
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.diagnostics.base import RoundedRefit
from atrisk.inference.fitted_model import FittedModel
from atrisk.nonparametric.risk_sets import RiskSets

_MIN_ROUNDING_BIAS_RATIO = 0.25


def find_rounded_times(dataset: SurvivalDataset) -> np.ndarray | None:
    """Return the distinct event times of `dataset` if ties can bias a fit, or else None.

    The bias from rounding is of the order of the probability that two events are tied, and a
    standard error is of the order of 1 / sqrt(events). Their ratio is compared with a threshold.
    """
    if dataset.record_type_codes.max() >= RECORD_TYPES.index("left-censored"):
        return None
    row_frequencies = (
        dataset.row_weights if dataset.weight_type == "frequency" else np.ones(len(dataset))
    )
    risk_sets = RiskSets(dataset.records.lower, dataset.has_event)
    tie_counts = risk_sets.sum_by_last_risk_set(row_frequencies, dataset.has_event)
    rounding_bias_ratio = tie_counts @ (tie_counts - 1) / tie_counts.sum() ** 1.5
    return risk_sets.event_times if rounding_bias_ratio > _MIN_ROUNDING_BIAS_RATIO else None


def tabulate_rounding_shifts(fit: FittedModel, refit: RoundedRefit) -> pd.DataFrame:
    """Tabulate each estimate of `fit` ("fitted") beside that of `refit` ("refitted").

    `refit` allows for rounded event times. "shift" is their difference in standard errors.
    """
    parameters = fit.parameters
    is_finite = np.isfinite(parameters.values[refit.parameter_indices])
    indices = refit.parameter_indices[is_finite]
    refitted_values = refit.parameter_values[is_finite]
    standard_errors = np.linalg.norm(parameters.covariance_factor[indices], axis=1)
    differences = parameters.values[indices] - refitted_values
    shifts_in_standard_errors = differences / np.where(standard_errors > 0, standard_errors, np.inf)
    refitted_estimates = [
        parameters.links[index].inverse(value)
        for index, value in zip(indices, refitted_values, strict=True)
    ]
    table = fit.estimates.iloc[indices].to_frame("fitted")
    return table.assign(
        refitted=np.array(refitted_estimates, float), shift=shifts_in_standard_errors
    )
