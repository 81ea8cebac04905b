"""Small-sample corrections of sandwich errors, for joint tests and for effects in subgroups.

A sandwich estimate is too small in a direction that few rows determine, such as the tail of a
spline, and its eigenvalues are more dispersed than the true ones. A joint test inverts it, so it is
dominated by the smallest. `validation/effect_coverage.py` measures the size of the corrected tests.
"""

import numpy as np
import pandas as pd

from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.covariance import compute_covariance_factor
from atrisk.inference.fitted_model import FittedModel


def compute_independence_factor(fit: FittedModel) -> np.ndarray | None:
    """Return a factor of the covariance that `fit` would have if its model held for every row.

    It is the inverse information, times Kish's design effect for any sampling weights, with a row
    for each parameter. It is None unless the standard errors are robust, or if a file lacked it.
    """
    training_state = fit.training_state
    if not fit.robust or training_state is None:
        return fit._saved_independence_factor
    model_factor = training_state.jacobian @ compute_covariance_factor(training_state.solution)
    if fit.census.weight_type == "sampling":
        weights = training_state.dataset.row_weights
        model_factor *= np.sqrt(weights @ weights / weights.sum())
    later_parameter_count = len(fit.parameters.names) - len(model_factor)  # of a second stage
    return np.pad(model_factor, ((0, later_parameter_count), (0, 0)))


def count_independent_units(fit: FittedModel) -> float:
    """Return the number of outermost clusters of `fit`, or else its number of observations."""
    return fit.census.cluster_count or fit.census.sample_size


def compute_corrected_factor(
    fit: FittedModel, indices: list[int], contrast_matrix: np.ndarray
) -> np.ndarray:
    """Return a covariance factor of `contrast_matrix` times the parameters of `fit` at `indices`.

    It is corrected only for two or more contrasts under robust standard errors. Each eigenvalue
    relative to `compute_independence_factor` is raised to 1, or to the largest if that is smaller.
    The covariance is then multiplied by G / (G - p), for G independent units and p parameters.
    """
    robust_factor: np.ndarray = contrast_matrix @ fit.parameters.covariance_factor[indices]
    if not fit.robust or len(contrast_matrix) == 1:
        return robust_factor
    if (independence_factor := compute_independence_factor(fit)) is not None:
        contrast_factor = contrast_matrix @ independence_factor[indices]
        triangular_factor = np.linalg.qr(contrast_factor.T, mode="r").T
        relative_factor = np.linalg.lstsq(triangular_factor, robust_factor)[0]
        directions, singular_values, _ = np.linalg.svd(relative_factor, full_matrices=False)
        raised_values = np.maximum(singular_values, min(singular_values[0], 1.0))
        robust_factor = triangular_factor @ directions * raised_values
    unit_count = count_independent_units(fit)
    variance_multiplier = unit_count / max(unit_count - fit.n_params, 1)
    return robust_factor * float(np.sqrt(variance_multiplier))


def count_event_units(dataset: SurvivalDataset, row_mask: np.ndarray) -> float:
    """Return Kish's effective number of independent units among the events in `row_mask`."""
    event_weights = dataset.row_weights * (dataset.has_event & row_mask)
    unit_weights = SamplingUnits.from_dataset(dataset).sum_by_unit(event_weights[None])
    return float(event_weights.sum() ** 2 / np.vdot(unit_weights, unit_weights))


def apply_t_correction(
    coefficients: pd.DataFrame, unit_counts: np.ndarray, level: float
) -> pd.DataFrame:
    """Return `coefficients`, rows of `Fit.tidy`, corrected for sandwich errors from few units.

    For a row with G in `unit_counts`, the variance is multiplied by G / (G - 1), and the p-value
    and the interval at `level` use Student's t with G - 1 degrees of freedom. A row with an
    infinite estimate keeps its profile likelihood bound.
    """
    from scipy.special import stdtr, stdtrit  # SciPy is slow to import

    degrees_of_freedom = np.maximum(unit_counts - 1, 1)
    estimates = coefficients["estimate"]
    standard_errors = coefficients["std.error"] * np.sqrt(1 + 1 / degrees_of_freedom)
    statistics = estimates / standard_errors
    half_widths = standard_errors * stdtrit(degrees_of_freedom, (1 + level) / 2)
    corrected_columns = {
        "std.error": standard_errors,
        "statistic": statistics,
        "p.value": 2 * stdtr(degrees_of_freedom, -statistics.abs()),
        "conf.low": estimates - half_widths,
        "conf.high": estimates + half_widths,
    }
    return coefficients.assign(**corrected_columns).where(
        estimates.abs() < np.inf, coefficients, axis=0
    )
