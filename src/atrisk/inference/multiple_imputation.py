"""Rubin's rules, which combine the estimates from multiply imputed datasets."""

import numpy as np
import pandas as pd

from atrisk.core.confidence_level import validate_confidence_level


def _combine_degrees_of_freedom(
    imputation_df: np.ndarray, missing_fraction: np.ndarray, complete_data_df: float
) -> np.ndarray:
    """Return Barnard and Rubin's (1999) degrees of freedom.

    `imputation_df` is their large-sample value, `missing_fraction` is the fraction of the variance
    that is due to imputation, and `complete_data_df` is their value without missing data.
    """
    shrinkage = (complete_data_df + 1) / (complete_data_df + 3)
    observed_data_df = shrinkage * complete_data_df * (1 - missing_fraction)
    return 1 / (1 / imputation_df + 1 / observed_data_df)


@np.errstate(divide="ignore", invalid="ignore")
def pool_scalars(
    estimates: np.ndarray, standard_errors: np.ndarray, complete_data_df: float, level: float
) -> pd.DataFrame:
    """Pool `estimates` and their `standard_errors`, both of shape (imputations, quantities).

    Return a row for each quantity, with the columns estimate, std.error, statistic, df, p.value,
    conf.low and conf.high at confidence `level`, and fmi, the fraction of missing information.
    `complete_data_df` is the residual degrees of freedom of one fit.
    """
    from scipy.special import stdtr, stdtrit  # SciPy is slow to import

    imputation_count = len(estimates)
    pooled_estimates = estimates.mean(0)
    between_variance = (1 + 1 / imputation_count) * estimates.var(0, ddof=1)
    total_variance = np.square(standard_errors).mean(0) + between_variance
    missing_fraction = np.where(total_variance == 0, 0.0, between_variance / total_variance)
    imputation_df = (imputation_count - 1) / np.square(missing_fraction)
    df = _combine_degrees_of_freedom(imputation_df, missing_fraction, complete_data_df)
    standard_error = np.sqrt(total_variance)
    statistic = pooled_estimates / standard_error
    half_width = stdtrit(df, (1 + validate_confidence_level(level)) / 2) * standard_error
    return pd.DataFrame(
        {
            "estimate": pooled_estimates,
            "std.error": standard_error,
            "statistic": statistic,
            "df": df,
            "p.value": 2 * stdtr(df, -np.abs(statistic)),
            "conf.low": pooled_estimates - half_width,
            "conf.high": pooled_estimates + half_width,
            "fmi": missing_fraction + (1 - missing_fraction) * 2 / (df + 3),
        }
    )


@np.errstate(divide="ignore")
def compute_pooled_wald_test(
    estimates: np.ndarray, within_covariance: np.ndarray, complete_data_df: float
) -> tuple[float, float, float]:
    """Return the F statistic D1 of Li et al. (1991), its denominator df and its p-value.

    It tests that the mean of `estimates`, of shape (imputations, coefficients), is 0.
    `within_covariance` is the mean of their covariance matrices, and `complete_data_df` is the
    residual degrees of freedom of one fit.
    """
    from scipy.special import fdtrc  # SciPy is slow to import

    imputation_count, df = estimates.shape
    whitened_estimates = np.linalg.solve(np.linalg.cholesky(within_covariance), estimates.T)
    mean_between_variance = whitened_estimates.var(1, ddof=1).mean()
    variance_increase = (1 + 1 / imputation_count) * mean_between_variance
    statistic = np.square(whitened_estimates.mean(1)).mean() / (1 + variance_increase)
    between_df = df * (imputation_count - 1)
    if df > 1 and between_df > 4:
        imputation_df = 4 + (between_df - 4) * (1 + (1 - 2 / between_df) / variance_increase) ** 2
    else:
        imputation_df = between_df * (1 + 1 / df) * (1 + 1 / variance_increase) ** 2 / 2
    missing_fraction = variance_increase / (1 + variance_increase)
    residual_df = _combine_degrees_of_freedom(imputation_df, missing_fraction, complete_data_df)
    return float(statistic), float(residual_df), float(fdtrc(df, residual_df, statistic))
