"""Measures of how well the nuisance models fit the observed data."""

import numpy as np
import pandas as pd

from atrisk.causal.data.layout import add_time_column
from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.estimation.monte_carlo import simulate_cohort
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.numerics.families import LINEAR


def compute_log_likelihoods(fits: NuisanceFits) -> pd.Series:
    """Return the fitted log-likelihood of each column given its past, or NaN if it has no model."""
    fits.options.validate_not_stratified("the likelihood of the whole cohort")
    log_likelihoods = [
        np.nan if factor.is_empirical else _compute_log_likelihood(fits, factor)
        for factor in fits.study.likelihood_factors
    ]
    return pd.Series(log_likelihoods, name="loglik")


def _compute_log_likelihood(fits: NuisanceFits, factor: Factor) -> float:
    """Return the weighted log-likelihood of `factor`, with normal errors if it is continuous."""
    study = fits.study
    weights = study.weights[: factor.at_risk_count] * study.get_contribution_mask(factor)
    is_continuous_outcome = factor.role == "outcome" and not study.has_binary_outcome
    if not is_continuous_outcome and study.get_family(factor) is not LINEAR:
        levels = study.get_response_codes(factor).astype(int)
        probabilities = fits.predict_probabilities(factor)[levels, np.arange(len(weights))]
        return float(weights @ np.log(probabilities))
    scale = study.outcome_scale if is_continuous_outcome else 1
    variance = np.average((fits.compute_residuals(factor) * scale) ** 2, weights=weights)
    basis = study.get_dose_basis(factor)
    is_logarithmic = basis is not None and basis.is_logarithmic
    log_jacobian = -weights @ study.get_model_response(factor) if is_logarithmic else 0
    with np.errstate(divide="ignore"):
        return float(log_jacobian - weights.sum() * (np.log(2 * np.pi * variance) + 1) / 2)


def compare_natural_course(fits: NuisanceFits, draws: int) -> pd.DataFrame:
    """Tabulate observed means against those of `draws` subjects simulated without intervention.

    The observed means are weighted for censoring.
    """
    study = fits.study
    simulation = simulate_cohort(fits, None, draws)
    weights = fits.weights
    risk = 0.0
    survival_probability = 1.0
    table_rows = []
    for factor in study.likelihood_factors:
        observed_values = study.get_observed_values(factor)
        visit_number = study.layout.visits[factor.step].number
        weights = weights[: factor.at_risk_count]
        if factor.role == "censoring":
            weights = weights / fits.predict_probabilities(factor)[1]
        elif factor.role == "outcome":
            risk += survival_probability * np.average(observed_values, weights=weights)
            survival_probability *= (
                weights[: study.at_risk_counts[factor.step + 1]].sum() / weights.sum()
            )
            scaled_means = np.array([risk, simulation.outcome_means[factor.step]])
            means = study.outcome_offset + study.outcome_scale * scaled_means
            table_rows.append([factor.name, visit_number, *means])
        elif factor.role != "competing" and not factor.is_empirical:
            summary_columns = study.history.variables[factor.name].to_summary_columns(
                observed_values
            )
            for label, column in summary_columns.items():
                observed_mean = np.average(column, weights=weights)
                table_rows.append(
                    [label, visit_number, observed_mean, simulation.column_means[label]]
                )
    table = pd.DataFrame(table_rows, columns=["variable", "visit", "observed", "simulated"])
    return add_time_column(table, study.layout)
