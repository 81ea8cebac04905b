"""Residuals that allow for each row's censoring and truncation."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from atrisk.data.summary import RECORD_TYPES
from atrisk.diagnostics.base import ModelDiagnostics, RowDiagnostics
from atrisk.errors import ModelError, parse_choice
from atrisk.inference.fitted_model import FittedModel
from atrisk.inference.parameters import ParameterRole


def compute_residuals(
    diagnostics: ModelDiagnostics, kind: str = "martingale"
) -> pd.Series | pd.DataFrame:
    """Return the residuals named `kind` of the fit in `diagnostics`. See `Fit.residuals`."""
    vector_residual_functions: dict[str, Callable[[RowDiagnostics], np.ndarray]] = {
        "martingale": lambda rows: rows.compute_martingale_residuals(),
        "deviance": _compute_deviance_residuals,
        "cox-snell": lambda rows: rows.compute_cox_snell_residuals(),
        "quantile": _compute_quantile_residuals,
    }
    table_residual_functions: dict[str, Callable[[ModelDiagnostics], pd.DataFrame]] = {
        "score": _compute_score_residuals,
        "dfbeta": _compute_dfbeta,
        "dfbetas": compute_dfbetas,
        "schoenfeld": _compute_schoenfeld_residuals,
        "scaled-schoenfeld": _compute_scaled_schoenfeld_residuals,
    }
    valid_kinds = *vector_residual_functions, *table_residual_functions
    kind = parse_choice("residual", str(kind).replace("_", "-"), *valid_kinds)
    if kind in table_residual_functions:
        return table_residual_functions[kind](diagnostics)
    residuals = vector_residual_functions[kind](diagnostics.build_row_diagnostics())
    return pd.Series(residuals, diagnostics.fit.get_dataset().row_labels, name=kind)


def compute_dfbetas(diagnostics: ModelDiagnostics) -> pd.DataFrame:
    """Return the dfbeta residuals of the fit in `diagnostics`, divided by the standard errors."""
    dfbeta = _compute_dfbeta(diagnostics)
    return dfbeta.div(diagnostics.fit.parameters.compute_standard_errors(*ParameterRole).to_numpy())


def _compute_deviance_residuals(rows: RowDiagnostics) -> np.ndarray:
    """Return deviance residuals, for a saturated model with a hazard multiplier for each row."""
    dataset = rows.dataset
    martingale_residuals = rows.compute_martingale_residuals()
    if dataset.right_truncation_times is not None:
        raise ModelError('Deviance residuals do not support right truncation. Use "quantile".')
    is_exact = dataset.record_type_codes == RECORD_TYPES.index("exact")
    is_interval = dataset.record_type_codes >= RECORD_TYPES.index("left-censored")
    with np.errstate(all="ignore"):
        half_deviances = -martingale_residuals - np.where(
            is_exact, np.log(rows.compute_cox_snell_residuals()), 0.0
        )
        if is_interval.any():
            half_deviances = np.where(
                is_interval, rows.compute_interval_deviances(), half_deviances
            )
    return np.sign(martingale_residuals) * np.sqrt(2 * np.maximum(half_deviances, 0))


def _compute_quantile_residuals(rows: RowDiagnostics) -> np.ndarray:
    """Return randomised quantile residuals (Dunn and Smyth 1996), with a fixed seed.

    Each is the normal score of an event time drawn between the censoring bounds of its row.
    """
    from scipy.special import ndtri_exp  # slow to import

    lower_cumhaz, upper_cumhaz = rows.compute_cumhaz_bounds()
    uniform_draws = np.random.default_rng(0).uniform(size=len(lower_cumhaz))
    with np.errstate(invalid="ignore"):
        log_survival_ratio = np.fmin(lower_cumhaz - upper_cumhaz, 0)
        log_survival = np.log1p(uniform_draws * np.expm1(log_survival_ratio)) - lower_cumhaz
        return -ndtri_exp(log_survival)


def _compute_score_residuals(diagnostics: ModelDiagnostics) -> pd.DataFrame:
    """Return each row's or cluster's unweighted score, with respect to `Fit.estimates`."""
    fit = diagnostics.fit
    scores, first_row_indices = _compute_unit_scores(diagnostics)
    is_free = fit.get_training_state().solution.is_free
    jacobian = _compute_estimate_jacobian(fit)[:, is_free]
    # Normalising the rows stops the pseudo-inverse from discarding parameters of a small scale.
    jacobian_row_norms = np.maximum(np.linalg.norm(jacobian, axis=1, keepdims=True), 1e-300)
    weighted_scores = (
        np.linalg.pinv((jacobian / jacobian_row_norms).T) @ scores[is_free] / jacobian_row_norms
    )
    weights = fit.get_dataset().row_weights[first_row_indices]
    return _tabulate_by_unit(fit, weighted_scores / weights, first_row_indices)


def _compute_dfbeta(diagnostics: ModelDiagnostics) -> pd.DataFrame:
    """Return the approximate change in each estimate due to each row or cluster.

    That is the estimate minus its value without the row or cluster, to first order.
    """
    fit = diagnostics.fit
    scores, first_row_indices = _compute_unit_scores(diagnostics)
    covariance = fit.get_training_state().solution.covariance
    estimate_changes = _compute_estimate_jacobian(fit) @ covariance @ scores
    estimate_changes[~np.isfinite(fit.parameters.values)] = np.nan
    return _tabulate_by_unit(fit, estimate_changes, first_row_indices)


def _compute_schoenfeld_residuals(diagnostics: ModelDiagnostics) -> pd.DataFrame:
    return diagnostics.build_row_diagnostics().compute_schoenfeld_residuals()


def _compute_scaled_schoenfeld_residuals(diagnostics: ModelDiagnostics) -> pd.DataFrame:
    """Return scaled Schoenfeld residuals (Grambsch and Therneau 1994).

    Their local mean estimates each coefficient as a function of time.
    """
    fit = diagnostics.fit
    residuals = _compute_schoenfeld_residuals(diagnostics)
    training_state = fit.get_training_state()
    scaled_covariance = (
        fit.census.event_weight
        * training_state.jacobian
        @ training_state.solution.covariance
        @ training_state.jacobian.T
    )
    return (residuals @ scaled_covariance + fit.coef.to_numpy()).set_axis(residuals.columns, axis=1)


def _compute_unit_scores(diagnostics: ModelDiagnostics) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted score of each row or cluster, and the index of its first row.

    The scores have shape (parameters, rows or clusters), in the optimiser's coordinates.
    """
    problem = diagnostics.fit.get_training_state().problem
    if problem is None:
        raise ModelError("The fit does not maximise a single likelihood, so it has no scores.")
    return diagnostics.compute_unit_scores(problem)


def _compute_estimate_jacobian(fit: FittedModel) -> np.ndarray:
    """Return the Jacobian of `fit.estimates` with respect to the optimiser's coordinates."""
    parameters = fit.parameters
    link_derivatives = [
        link.inverse_derivative(value)
        for link, value in zip(parameters.links, parameters.values, strict=True)
    ]
    return np.array(link_derivatives, float)[:, None] * fit.get_training_state().jacobian


def _tabulate_by_unit(
    fit: FittedModel, values: np.ndarray, first_row_indices: np.ndarray
) -> pd.DataFrame:
    """Return the residuals `values` of `fit` as a table with a row for each data row or cluster.

    `values` has shape (parameters, rows or clusters). `first_row_indices` holds the first data row
    of each, which determines its label.
    """
    dataset = fit.get_dataset()
    dependence = fit.dependence_summary
    index = dataset.row_labels[first_row_indices]
    if dependence and dependence.is_within_clusters and dataset.cluster_codes is not None:
        index = dataset.cluster_labels[dataset.cluster_codes[first_row_indices]]
    return pd.DataFrame(values.T, index, fit.parameters.names)
